"""Truncation of tool results to a byte budget.

Every truncated result is marked, and carries a hint that says how to get the rest.
"""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import orjson

Json = dict[str, Any]
Cursor = Callable[[int], Json]
"""Maps the number of items returned to the fields that say where the next page starts."""

_Item = TypeVar("_Item")

NEXT_PAGE_HINT = "the list is cut: call again with next_offset as offset"

_OVERSIZED_HINT = "the longest values are cut: ask for less, or use the REST API to get them whole"
_NEVER_TRUNCATED = frozenset({"collection", "key", "lang", "hint", "next_cursor"})
"""Fields that a client needs intact to make its next call."""
_MIN_HALVED_LENGTH = 16
_MAX_RECORD_FIELDS = 32
"""An object with more fields than this is a mapping of user data, whose entries may be dropped."""


def json_size(value: object) -> int:
    return len(orjson.dumps(value))


def mark_truncated(result: Json, hint: str) -> Json:
    """Return the result with `truncated` set, and the hint appended to any that it has."""
    earlier = f"{result['hint']}; " if "hint" in result else ""
    return result | {"truncated": True, "hint": earlier + hint}


def max_fitting(limit: int, build: Callable[[int], object], budget: int) -> int:
    """Binary-search for the largest n up to `limit` whose `build(n)` fits. Return 0 if none."""
    if json_size(build(limit)) <= budget:
        return limit
    return bisect_right(range(1, limit), budget, key=lambda n: json_size(build(n)))


def longest_prefix(items: Sequence[_Item], budget: int) -> Sequence[_Item]:
    """Return as many leading items as fit in the budget, for a caller that marks the cut itself."""
    return items[: max_fitting(len(items), lambda count: items[:count], budget)]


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
    return _fit(lambda count: build(items[:count]), len(items), NEXT_PAGE_HINT, budget, cursor)


def offset_cursor(offset: int) -> Cursor:
    return lambda count: {"next_offset": offset + count}


def force_fit(result: Json, budget: int) -> Json:
    """Halve the largest value until the result fits: the last resort for one oversized item."""
    result = mark_truncated(orjson.loads(orjson.dumps(result)), _OVERSIZED_HINT)
    while json_size(result) > budget and (smaller := _halve_largest(result)):
        result = smaller
    return result


def truncate_text(text: str, budget: int) -> str:
    """Cut plain text to the budget in UTF-8, ending it with an ellipsis."""
    encoded = text.encode(errors="replace")
    if len(encoded) <= budget:
        return text
    return encoded[: budget - len("…".encode())].decode(errors="ignore") + "…"


def _fit(
    build: Callable[[int], Json], full_length: int, hint: str, budget: int, cursor: Cursor | None
) -> Json:
    def candidate(length: int) -> Json:
        if length >= full_length:
            return build(full_length)
        return mark_truncated(build(length) | (cursor(length) if cursor else {}), hint)

    # An item takes at least one byte, so a huge value is never serialized whole.
    length = max_fitting(min(full_length, budget), candidate, budget)
    return candidate(max(1, length) if cursor else length)


def _length(value: Any) -> int:
    return max(map(len, value.values()), default=0) if isinstance(value, dict) else len(value)


def _prefix(value: Any, length: int) -> Any:
    if isinstance(value, dict):
        return {name: items[:length] for name, items in value.items()}
    return value[:length]


def _halve_largest(value: Any) -> Any:
    """Return the value with its largest part halved, or None if nothing in it can be cut."""
    if isinstance(value, str):
        return value[: len(value) // 2] + "…" if len(value) > _MIN_HALVED_LENGTH else None
    if isinstance(value, list):
        if len(value) > 1:
            return value[: len(value) // 2]
        halved = _halve_largest(value[0]) if value else None
        return None if halved is None else [halved]
    if isinstance(value, dict):
        if len(value) > _MAX_RECORD_FIELDS:
            return dict(list(value.items())[: len(value) // 2])
        for name in sorted(value, key=lambda name: json_size(value[name]), reverse=True):
            if name not in _NEVER_TRUNCATED and (halved := _halve_largest(value[name])):
                return value | {name: halved}
    return None
