"""Results that a tool returns as REST does, but for cutting one list."""

from collections.abc import Callable
from typing import Protocol

from mddbd.operations.operation import Result
from mddbd.tools.results.budget import Json, fit_list, fit_page


class _Paging(Protocol):
    @property
    def offset(self) -> int: ...


def as_json(result: Result, *left_out: str) -> Json:
    return result.model_dump(mode="json", by_alias=True, exclude=set(left_out), exclude_none=True)


def whole(request: object, result: Result, budget: int) -> Json:
    """For a result that is always small."""
    return as_json(result)


def paged(name: str) -> Callable[[_Paging, Result, int], Json]:
    """For a result whose list goes on at `next_offset`."""

    def shape(request: _Paging, result: Result, budget: int) -> Json:
        listing = as_json(result)
        return fit_page(lambda some: listing | {name: some}, listing[name], request.offset, budget)

    return shape


def leading(name: str, hint: str) -> Callable[[object, Result, int], Json]:
    """For a result whose list has no next page."""
    return lambda request, result, budget: fit_list(as_json(result), name, hint, budget)
