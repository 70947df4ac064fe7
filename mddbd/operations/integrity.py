"""The integrity check of the database and its index, and the repair of derived data."""

from typing import TYPE_CHECKING

from mddbd.operations.base import Access, EmptyRequest, OperationContext, Result, operation

if TYPE_CHECKING:
    from storage.integrity import IntegrityProblem


class IntegrityProblemView(Result):
    fault: str
    repairable: bool
    """Whether a repair can fix the problem. If not, only a restore can."""


class IntegrityReport(Result):
    faults: list[IntegrityProblemView]
    repaired: list[str] | None = None


@operation(Access.ADMIN, writes=False)
async def check_database(request: EmptyRequest, context: OperationContext) -> IntegrityReport:
    """Check the integrity of the database, every text, the derived tables and the index."""
    problems = await context.store.checker.find_problems()
    if _are_repairable(problems):
        problems += await context.index.check()
    return _to_report(problems)


@operation(Access.ADMIN, repeatable=False)
async def repair_database(request: EmptyRequest, context: OperationContext) -> IntegrityReport:
    """Run the integrity check, rebuild any derived data that is wrong, and check again."""
    table_problems = await context.store.checker.find_problems()
    if not _are_repairable(table_problems):
        return _to_report(table_problems)
    if table_problems:
        await context.store.checker.repair()
    if index_problems := await context.index.check():
        await context.index.rebuild()
    found = [problem.description for problem in (*table_problems, *index_problems)]
    after = await check_database.perform(request, context) if found else _to_report([])
    remaining = {problem.fault for problem in after.faults}
    return IntegrityReport(
        faults=after.faults,
        repaired=[description for description in found if description not in remaining],
    )


def _are_repairable(problems: "list[IntegrityProblem]") -> bool:
    return all(problem.is_repairable for problem in problems)


def _to_report(problems: "list[IntegrityProblem]") -> IntegrityReport:
    return IntegrityReport(
        faults=[
            IntegrityProblemView(fault=description, repairable=is_repairable)
            for description, is_repairable in problems
        ]
    )
