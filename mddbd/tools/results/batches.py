"""Results that list errors and warnings, as tools return them."""

from mddbd.operations.operation import Result
from mddbd.tools.results.budget import Json, marked, most_that_fit


def counts(request: object, result: Result, budget: int) -> Json:
    return _with_first_messages(result, "send smaller batches to see them all", budget)


def verdict(request: object, result: Result, budget: int) -> Json:
    return _with_first_messages(result, "mend these, and validate again", budget)


def _with_first_messages(result: Result, way_out: str, budget: int) -> Json:
    whole = result.model_dump(exclude_none=True)
    lists = {name: whole[name] for name in ("errors", "warnings") if name in whole}
    longest = max(map(len, lists.values()), default=0)

    def with_first(count: int) -> Json:
        cut = whole | {name: messages[:count] for name, messages in lists.items()}
        hint = f"only the first errors and warnings are listed: {way_out}"
        return cut if count == longest else marked(cut, hint)

    return with_first(most_that_fit(longest, with_first, budget))
