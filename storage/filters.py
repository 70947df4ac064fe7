"""Filters on meta and timestamps, and the order of meta values.

A filter is parsed into conditions, which alone define what its operators mean. The tables and the
full-text index only look up the documents that have some values.
"""

import heapq
import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from storage import tags
from storage.concurrency import cancellable
from storage.documents import Document
from storage.errors import Invalid, TooLarge

MAX_NAMES = 100
MAX_VALUES = 10_000
META_PREFIX = "meta."
"""Marks a name as that of a meta field, even if a timestamp has the same name."""

TIME_COLUMNS = {"addedAt": "added_at", "updatedAt": "updated_at"}
_COMPARISONS: Mapping[str, Callable[[Any, Any], bool]] = {
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}
_OPERATORS = ("in", "not", "prefix", "contains", *_COMPARISONS, "exists")
_MAX_SECONDS = 2**62
_SORTED_RUN = 10_000

_INTEGER = re.compile(r"[+-]?[0-9]{1,40}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?")
_YEAR_OR_MONTH = re.compile(r"([0-9]{4})(?:[-/]([0-9]{2}))?")
_DATE = re.compile(r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})([Tt ].{1,40})?")
_BASIC_DATE = re.compile(r"([0-9]{4})([0-9]{2})([0-9]{2})([Tt].{1,40})?")

ValueTest = Callable[[str], bool]


@dataclass(frozen=True, slots=True)
class MetaCondition:
    """Holds if a meta field has one of some values or, if it is negated, has none of them."""

    name: str
    values: Sequence[str] | None = None
    """The values, if they can be listed."""
    test: ValueTest | None = None
    """Recognizes the values, if they cannot be listed. With neither, every value counts."""
    is_negated: bool = False
    """It is never set together with `test`."""

    def holds_for(self, document: Document) -> bool:
        found = document.filterable_meta.get(self.name, ())
        if self.values is not None:
            found = [value for value in found if value in self.values]
        return (any(map(self.test, found)) if self.test else bool(found)) != self.is_negated


@dataclass(frozen=True, slots=True)
class TimeCondition:
    """Holds if a timestamp is from `first` to `last`, in Unix seconds."""

    column: str
    """The timestamp's name in the table `documents`, in the index and in `Document`."""
    first: int
    last: int

    def holds_for(self, document: Document) -> bool:
        seconds: int = getattr(document, self.column)
        return self.first <= seconds <= self.last


Condition = MetaCondition | TimeCondition


def parse_filter(filter: Mapping[str, object]) -> list[Condition]:
    """Parse `{name: {operator: operand}}` into conditions that must all hold, or raise.

    A value or a list in place of the operators stands for `in`.
    """
    conditions: list[Condition] = []
    value_count = 0
    for name, given in filter.items():
        operands = given if isinstance(given, dict) else {"in": given}
        value_count += sum(len(value) for value in operands.values() if isinstance(value, list))
        check_size(len(filter), value_count)
        conditions += _parse_operators(name, operands)
    return conditions


def from_filter_meta(filter_meta: Mapping[str, Sequence[str]]) -> list[MetaCondition]:
    """Return the conditions that each meta field has one of its listed values."""
    check_size(len(filter_meta), sum(map(len, filter_meta.values())))
    return [
        MetaCondition(name, tags.filter_values(name, values))
        for name, values in filter_meta.items()
    ]


def check_size(name_count: int, value_count: int) -> None:
    if name_count > MAX_NAMES or value_count > MAX_VALUES:
        raise TooLarge(f"a meta filter takes at most {MAX_NAMES} names and {MAX_VALUES:,} values")


def order_by_values(rows: Sequence[tuple[int, str | None]], *, ascending: bool) -> Iterator[int]:
    """Order documents, each given with each of its values of one meta field. Ties keep their order.

    In either direction, numbers or dates come first, then text, then documents without a value.
    Among dates, a number is a year or a Unix time. Of several values, the one that sorts first
    counts.
    """
    distinct = {value for _, value in rows if value and value.strip()}
    amounts = {value: parse_number(value) for value in cancellable(distinct)}
    if any(
        amounts[value] is None and parse_time(value) is not None for value in cancellable(distinct)
    ):
        amounts = {value: parse_time(value) for value in cancellable(distinct)}
    measured: dict[int, float] = {}
    texts: dict[int, str] = {}
    first = min if ascending else max
    for number, value in cancellable(rows):
        if value is None or value not in amounts:
            continue
        if (amount := amounts[value]) is not None:
            measured[number] = first(amount, measured.get(number, amount))
        else:
            texts[number] = first(text := _fold(value), texts.get(number, text))
    yield from _order_by_key(measured, reverse=not ascending)
    yield from _order_by_key(
        {n: text for n, text in texts.items() if n not in measured}, reverse=not ascending
    )
    yield from {n: None for n, _ in rows if n not in measured and n not in texts}


def _order_by_key(keys: Mapping[int, Any], *, reverse: bool) -> Iterator[int]:
    """Merge short sorted runs, since one long sort would hold the GIL throughout."""
    numbers, key = list(keys), keys.__getitem__
    runs = [
        sorted(numbers[start : start + _SORTED_RUN], key=key, reverse=reverse)
        for start in range(0, len(numbers), _SORTED_RUN)
    ]
    return cancellable(heapq.merge(*runs, key=key, reverse=reverse))


def parse_number(text: str) -> float | None:
    """Parse a decimal number. An integer stays exact, since it may be a long ID."""
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    return number if _DECIMAL.fullmatch(text) and math.isfinite(number := float(text)) else None


def parse_time(text: str) -> float | None:
    """Parse a date, or a Unix time, as Unix seconds. A year, a month or a day means its start."""
    text = text.strip().removeprefix("[[").removesuffix("]]")  # A link to a daily note.
    if period := _YEAR_OR_MONTH.fullmatch(text):
        text_of_day = f"{period[1]}-{period[2] or 1}-1"
    else:
        text_of_day = text
    if date := _DATE.fullmatch(text_of_day) or _BASIC_DATE.fullmatch(text_of_day):
        year, month, day, time = date.groups("")
        clock = time[1:].upper().replace(" ", "").replace("UTC", "Z") or "00"
        with suppress(ValueError):
            moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}")
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return parse_number(text)


def _parse_operators(field: str, given: Mapping[str, object]) -> Iterator[Condition]:
    where = f"the filter on {field[:80]!r}"
    if unknown := [name for name in given if name not in _OPERATORS]:
        raise Invalid(
            f"{where} has the unknown operator {unknown[0][:80]!r}: use {', '.join(_OPERATORS)}"
        )
    operands = {name: operand for name, operand in given.items() if operand is not None}
    if not operands:
        raise Invalid(f"{where} needs a value, or an operator: {', '.join(_OPERATORS)}")
    if field in TIME_COLUMNS:
        yield _parse_time_range(field, operands, where)
        return
    name = field.removeprefix(META_PREFIX)

    def listed(operator_name: str) -> Sequence[str]:
        operand = operands[operator_name]
        items = operand if isinstance(operand, list) else [operand]
        return tags.filter_values(name, [_as_text(item, operator_name, where) for item in items])

    if "exists" in operands:
        if (exists := _as_text(operands["exists"], "exists", where)) not in ("true", "false"):
            raise Invalid(f"{where} takes true or false for exists")
        yield MetaCondition(name, is_negated=exists == "false")
    if "not" in operands and (excluded := listed("not")):
        yield MetaCondition(name, excluded, is_negated=True)
    tests = [
        _make_test(name, operator_name, _as_text(operand, operator_name, where))
        for operator_name, operand in operands.items()
        if operator_name not in ("in", "not", "exists")
    ]

    def passes_all(value: str) -> bool:
        return all(test(value) for test in tests)

    if "in" in operands:
        yield MetaCondition(name, list(filter(passes_all, listed("in"))))
    elif tests:
        yield MetaCondition(name, test=passes_all)


def _as_text(operand: object, operator_name: str, where: str) -> str:
    """Spell an operand as meta has it, where every value is text."""
    if isinstance(operand, str):
        return operand
    if isinstance(operand, int | float):
        return str(operand).lower()
    raise Invalid(f"{where} takes text or a number for {operator_name}")


def _make_test(name: str, operator_name: str, operand: str) -> ValueTest:
    if operator_name == "contains":
        part = _fold(operand.removeprefix("#") if name == tags.TAGS else operand)
        return lambda value: part in _fold(value)
    if operator_name == "prefix":
        prefix = _compose(operand.removeprefix("#").lower() if name == tags.TAGS else operand)
        return lambda value: _compose(value).startswith(prefix)
    compare = _COMPARISONS[operator_name]
    parsed_bounds = [
        (parse, bound)
        for parse in (parse_number, parse_time)
        if (bound := parse(operand)) is not None
    ]

    def is_within_bound(value: str) -> bool:
        """Compare as numbers if both sides are, else as times, else as text that is not blank."""
        for parse, bound in parsed_bounds:
            if (amount := parse(value)) is not None:
                return compare(amount, bound)
        return bool(value.strip()) and compare(value, operand)

    return is_within_bound


def _parse_time_range(field: str, operands: Mapping[str, object], where: str) -> TimeCondition:
    first, last = -_MAX_SECONDS, _MAX_SECONDS
    for name, operand in operands.items():
        if name not in _COMPARISONS:
            raise Invalid(
                f"{where} takes only {', '.join(_COMPARISONS)}: "
                f"for a meta field of that name, write {META_PREFIX}{field}"
            )
        if (seconds := parse_time(text := _as_text(operand, name, where))) is None:
            raise Invalid(
                f"{text[:80]!r} cannot bound {field}: give Unix seconds or an ISO 8601 date"
            )
        seconds = min(max(seconds, -_MAX_SECONDS), _MAX_SECONDS)
        if name in ("gt", "gte"):
            first = max(first, math.ceil(seconds) if name == "gte" else math.floor(seconds) + 1)
        else:
            last = min(last, math.floor(seconds) if name == "lte" else math.ceil(seconds) - 1)
    return TimeCondition(TIME_COLUMNS[field], first, last)


def _compose(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def _fold(text: str) -> str:
    return _compose(text.casefold())
