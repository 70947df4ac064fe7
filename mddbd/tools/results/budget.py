"""Fitting a result into its bytes. Whatever is cut is marked, with the way to the rest."""

from bisect import bisect_right
from collections.abc import Callable, Sequence
from typing import Any

import orjson

Json = dict[str, Any]

LIST_IS_CUT = "the list is cut: call again with next_offset as offset"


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


def fit_page(
    build: Callable[[Sequence[Json]], Json], items: Sequence[Json], offset: int, budget: int
) -> Json:
    """A result that holds the leading items. It holds one at least, so that paging moves on."""

    def page(count: int) -> Json:
        if count >= len(items):
            return build(items)
        cut = build(items[:count]) | {"next_offset": offset + count}
        return marked(cut, LIST_IS_CUT)

    return page(max(1, most_that_fit(len(items), page, budget)))


def fit_list(result: Json, name: str, hint: str, budget: int) -> Json:
    """The result with as much of one list as fits."""
    items = result.get(name, [])

    def leading(count: int) -> Json:
        return result if count == len(items) else marked(result | {name: items[:count]}, hint)

    return leading(most_that_fit(len(items), leading, budget))
