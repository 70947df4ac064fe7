"""The registry of every operation in this package, by name."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from mddbd import operations
from mddbd.operations.base import Operation

OPERATIONS: Mapping[str, Operation[Any, Any]] = {
    member.name: member
    for module in pkgutil.walk_packages(operations.__path__, f"{operations.__name__}.")
    for member in vars(importlib.import_module(module.name)).values()
    if isinstance(member, Operation)
}


def feature_of(name: str) -> str:
    """Return the name of the module or subpackage, directly in this package, of an operation."""
    module = OPERATIONS[name]._run.__module__
    return module.removeprefix(f"{operations.__name__}.").partition(".")[0]
