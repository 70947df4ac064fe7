"""Fitting a result into its bytes. Whatever is cut is marked, with the way to the rest.

Results that a tool returns as REST does, but for cutting one list.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeVar

import orjson

from mddbd.operations.base import Result

Json = dict[str, Any]
Cursor = Callable[[int], Json]
"""Maps the number of items returned to the fields that say where the next page starts."""

_Item = TypeVar("_Item")

LIST_IS_CUT = "the list is cut: call again with next_offset as offset"

_OVERSIZED = "the longest values are cut: ask for less, or use the REST API to get them whole"
_NEVER_CUT = frozenset({"collection", "key", "lang", "hint", "next_cursor"})
"""A client needs these whole to make its next call."""
_SHORTEST_CUT = 16
_RECORD_FIELDS = 32
"""An object with more names than this is a mapping of user data, whose entries may be dropped."""


def size_of(value: object) -> int:
    return len(orjson.dumps(value))


def present(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def most_that_fit(count: int, build: Callable[[int], object], budget: int) -> int:
    """The largest n, up to `count`, whose `build(n)` is within the budget. 0 if there is none."""
    if size_of(build(count)) <= budget:
        return count
    return bisect_right(range(1, count), budget, key=lambda n: size_of(build(n)))


def marked(result: Json, hint: str) -> Json:
    """The result, saying that it is cut and what to do about it."""
    earlier = f"{result['hint']}; " if "hint" in result else ""
    return result | {"truncated": True, "hint": earlier + hint}


def longest_prefix(items: Sequence[_Item], budget: int) -> Sequence[_Item]:
    """Return as many leading items as fit in the budget, for a caller that marks the cut itself."""
    return items[: most_that_fit(len(items), lambda count: items[:count], budget)]


def fit(result: Json, *fields: str, hint: str, budget: int, cursor: Cursor | None = None) -> Json:
    """Truncate the named fields to the greatest length at which the result fits, and mark the cut.

    A field holds a string, a list, or a mapping of lists. All are cut to the same length, and an
    absent field is ignored. With a `cursor`, one item is always kept, so that paging advances.
    """
    values = {name: result[name] for name in fields if name in result}

    def build(length: int) -> Json:
        return result | {name: _prefix(value, length) for name, value in values.items()}

    return _fit(build, max(map(_length, values.values()), default=0), hint, budget, cursor)


def fit_page(
    build: Callable[[Sequence[Json]], Json], items: Sequence[Json], offset: int, budget: int
) -> Json:
    """Build a page from as many leading items as fit, with `next_offset` if any are left out."""
    cursor = offset_cursor(offset)
    return _fit(lambda count: build(items[:count]), len(items), LIST_IS_CUT, budget, cursor)


def offset_cursor(offset: int) -> Cursor:
    return lambda count: {"next_offset": offset + count}


def _fit(
    build: Callable[[int], Json], full_length: int, hint: str, budget: int, cursor: Cursor | None
) -> Json:
    def candidate(length: int) -> Json:
        if length >= full_length:
            return build(full_length)
        return marked(build(length) | (cursor(length) if cursor else {}), hint)

    # An item takes at least one byte, so a huge value is never serialized whole.
    length = most_that_fit(min(full_length, budget), candidate, budget)
    return candidate(max(1, length) if cursor else length)


def _length(value: Any) -> int:
    return max(map(len, value.values()), default=0) if isinstance(value, dict) else len(value)


def _prefix(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {name: items[:length] for name, items in value.items()}
    return value[:length]


def cut_to_fit(result: Json, budget: int) -> Json:
    """Halves the largest value until the result fits, for when one item is too large alone."""
    result = marked(orjson.loads(orjson.dumps(result)), _OVERSIZED)
    while size_of(result) > budget and (smaller := _with_largest_halved(result)):
        result = smaller
    return result


def cut_text(text: str, budget: int) -> str:
    encoded = text.encode(errors="replace")
    if len(encoded) <= budget:
        return text
    return encoded[: budget - len("…".encode())].decode(errors="ignore") + "…"


def _with_largest_halved(value: Any) -> Any:
    """None if nothing in the value can be cut."""
    if isinstance(value, str):
        return value[: len(value) // 2] + "…" if len(value) > _SHORTEST_CUT else None
    if isinstance(value, list):
        if len(value) > 1:
            return value[: len(value) // 2]
        halved = _with_largest_halved(value[0]) if value else None
        return None if halved is None else [halved]
    if isinstance(value, dict):
        if len(value) > _RECORD_FIELDS:
            return dict(list(value.items())[: len(value) // 2])
        for name in sorted(value, key=lambda name: size_of(value[name]), reverse=True):
            if name not in _NEVER_CUT and (halved := _with_largest_halved(value[name])):
                return value | {name: halved}
    return None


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
    return lambda request, result, budget: fit(as_json(result), name, hint=hint, budget=budget)
