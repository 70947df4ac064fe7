"""Every operation that this package declares, by name."""

import importlib
import pkgutil
from collections.abc import Mapping
from typing import Any

from mddbd import operations
from mddbd.operations.base import Operation

OPERATIONS: Mapping[str, Operation[Any, Any]] = {
    each.name: each
    for module in pkgutil.walk_packages(operations.__path__, f"{operations.__name__}.")
    for each in vars(importlib.import_module(module.name)).values()
    if isinstance(each, Operation)
}
