"""Batches, jobs and verdicts as tools return them, with the first errors and warnings."""

from mddbd.operations.jobs.watching import Jobs, ListJobs
from mddbd.operations.operation import Result
from mddbd.tools.results.budget import Json, fit_page, marked, most_that_fit
from mddbd.tools.results.plain import as_json


def counts(request: object, result: Result, budget: int) -> Json:
    return _with_first_messages(result, "send smaller batches to see them all", budget)


def verdict(request: object, result: Result, budget: int) -> Json:
    return _with_first_messages(result, "mend these, and validate again", budget)


def jobs(request: ListJobs, result: Jobs, budget: int) -> Json:
    listed = [as_json(each, "errors", "warnings") for each in result.jobs]
    return fit_page(
        lambda some: {"jobs": some, "total": result.total}, listed, request.offset, budget
    )


def _with_first_messages(result: Result, way_out: str, budget: int) -> Json:
    whole = result.model_dump(exclude_none=True)
    lists = {name: whole[name] for name in ("errors", "warnings") if name in whole}
    longest = max(map(len, lists.values()), default=0)

    def with_first(count: int) -> Json:
        cut = whole | {name: messages[:count] for name, messages in lists.items()}
        hint = f"only the first errors and warnings are listed: {way_out}"
        return cut if count == longest else marked(cut, hint)

    return with_first(most_that_fit(longest, with_first, budget))
