"""Checking the database and its index, and mending what is derived."""

from typing import TYPE_CHECKING

from mddbd.operations.operation import Access, Nothing, Result, Scope, operation

if TYPE_CHECKING:
    from storage.checks.invariants import Fault


class FaultView(Result):
    fault: str
    repairable: bool
    """If not, only a restore can mend it."""


class Checked(Result):
    faults: list[FaultView]
    repaired: list[str] | None = None


@operation(Access.ADMIN, writes=False)
async def check_database(request: Nothing, scope: Scope) -> Checked:
    """Check the file, every text, what is derived from the texts, and the index."""
    faults = await scope.store.checker.faults()
    if _are_mendable(faults):
        faults += await scope.index.faults()
    return _checked(faults)


@operation(Access.ADMIN, repeatable=False)
async def repair_database(request: Nothing, scope: Scope) -> Checked:
    """Check, rebuild what is derived and wrong, and check again."""
    in_tables = await scope.store.checker.faults()
    if not _are_mendable(in_tables):
        return _checked(in_tables)
    if in_tables:
        await scope.store.checker.mend()
    if in_index := await scope.index.faults():
        await scope.index.rebuild()
    found = [each.description for each in (*in_tables, *in_index)]
    after = await check_database.perform(request, scope) if found else _checked([])
    left = {each.fault for each in after.faults}
    return Checked(faults=after.faults, repaired=[each for each in found if each not in left])


def _are_mendable(faults: "list[Fault]") -> bool:
    return all(each.is_mendable for each in faults)


def _checked(faults: "list[Fault]") -> Checked:
    return Checked(faults=[FaultView(fault=what, repairable=can) for what, can in faults])
