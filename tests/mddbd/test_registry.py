"""The registry through which a guest process calls operations by name."""

import sys

from mddbd.operations.base import Operation
from mddbd.operations.registry import OPERATIONS


def test_no_two_operations_share_a_name():
    shadowed = [
        f"{name}.{member.name}"
        for name, module in list(sys.modules.items())
        if name.startswith("mddbd.operations.")
        for member in vars(module).values()
        if isinstance(member, Operation) and OPERATIONS[member.name] is not member
    ]
    assert not shadowed
