"""What a search does with meta: filters, boosts and facets, all over every match."""

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

import numpy as np

from storage.errors import Invalid
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.search.snapshot import Snapshot
from storage.fulltext.segment.arrays import Floats, Ints, Mask, bounds_of, join
from storage.fulltext.segment.format import first_value_label, key_label, meta_label
from storage.fulltext.types import FacetCount, Query, Range
from storage.read.records import key_variants

_TIMES = {"addedAt": "added_at", "updatedAt": "updated_at"}
_COMPARISONS = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}
_YEAR_OR_MONTH = re.compile(r"([0-9]{4})(?:[-/]([0-9]{2}))?")


def filters_of(query: Query, snapshot: Snapshot, budget: Deadline) -> Iterator[Mask]:
    """The rows that pass each of the query's filters."""
    for name, values in query.filter_meta.items():
        budget.spend(_lookup_cost(snapshot) * len(values) + snapshot.row_count)
        yield snapshot.rows_labelled([meta_label(name, value) for value in values])
    if query.key_prefix:
        prefixes = [key_label(prefix) for prefix in key_variants(query.key_prefix)]
        yield snapshot.rows_labelled(prefixes, as_prefixes=True)
    if query.among is not None:
        budget.spend(4 * snapshot.row_count)
        yield np.isin(snapshot.numbers, query.among)
    for bounds in query.ranges:
        budget.spend(_lookup_cost(snapshot) + snapshot.row_count)
        yield (
            _in_period(bounds, snapshot)
            if bounds.field in _TIMES
            else _in_range(bounds, snapshot, budget)
        )


def boosts_of(
    boost: Mapping[str, float], rows: Ints, snapshot: Snapshot, budget: Deadline
) -> Floats:
    factors = np.ones(len(rows))
    for pair, factor in boost.items():
        name, colon, value = pair.partition(":")
        if not colon or not 1e-6 <= abs(factor) <= 1e6:
            raise Invalid(
                f"boost {pair!r}: write name:value, with a factor from 0.000001 to 1000000 "
                "or, to divide, its negative"
            )
        budget.spend(_lookup_cost(snapshot) + snapshot.row_count)
        boosted = snapshot.rows_labelled([meta_label(name, value)])[rows]
        factors[boosted] *= factor if factor > 0 else -1 / factor
        np.minimum(factors, 1e18, out=factors)
    return factors


def facet(
    name: str, rows: Ints, max_values: int, snapshot: Snapshot, budget: Deadline
) -> list[FacetCount]:
    budget.spend(_lookup_cost(snapshot) + snapshot.row_count)
    matches = np.zeros(snapshot.row_count, np.bool_)
    matches[rows] = True
    prefix = meta_label(name)
    totals: Counter[bytes] = Counter()
    for segment, base in snapshot.with_bases():
        labels = segment.labels.names.starting_with(prefix)
        running = bounds_of(matches[base:][segment.labels.rows_with(labels)])
        counts = np.diff(running[bounds_of(segment.labels.sizes(labels))])
        present = counts.nonzero()[0].tolist()
        budget.spend(len(running) + 2 * PYTHON_STEP * len(present))
        for at in present:
            totals[segment.labels.names[labels[at]]] += int(counts[at])
    ranked = sorted(totals.items(), key=lambda total: (-total[1], total[0]))
    shown = ranked[:max_values] if max_values > 0 else ranked
    return [FacetCount(label.removeprefix(prefix).decode(), count) for label, count in shown]


def _lookup_cost(snapshot: Snapshot) -> int:
    return 10 * PYTHON_STEP * len(snapshot.parts)


def _limits(bounds: Range) -> list[tuple[Callable[[Any, Any], Any], str]]:
    given = ((compare, getattr(bounds, name)) for name, compare in _COMPARISONS.items())
    return [(compare, limit) for compare, limit in given if limit]


def _in_period(bounds: Range, snapshot: Snapshot) -> Mask:
    times = join([getattr(segment.rows, _TIMES[bounds.field]) for segment in snapshot.segments])
    mask = np.ones(len(times), np.bool_)
    for compare, limit in _limits(bounds):
        if (seconds := _moment(limit)) is None:
            raise Invalid(
                f"{limit!r} cannot bound {bounds.field}: give Unix seconds or an ISO 8601 date"
            )
        mask &= compare(times, seconds)
    return mask


def _in_range(bounds: Range, snapshot: Snapshot, budget: Deadline) -> Mask:
    tests = [_test(compare, limit) for compare, limit in _limits(bounds)]
    prefix = first_value_label(bounds.field)
    mask = np.zeros(snapshot.row_count, np.bool_)
    for segment, base in snapshot.with_bases():
        labels = segment.labels.names.starting_with(prefix)
        budget.spend(4 * PYTHON_STEP * len(labels))
        values = (label[len(prefix) :].decode() for label in segment.labels.names.to_list(labels))
        passes = np.array([all(test(value) for test in tests) for value in values], np.bool_)
        mask[base:][segment.labels.rows_with(labels)] = passes.repeat(segment.labels.sizes(labels))
    return mask


def _test(compare: Callable[[Any, Any], Any], limit: str) -> Callable[[str], bool]:
    """Compares as numbers if both are, else as dates if both are, else as text."""
    readings = [(read, bound) for read in (_number, _date) if (bound := read(limit)) is not None]

    def passes(value: str) -> bool:
        for read, bound in readings:
            if (amount := read(value)) is not None:
                return bool(compare(amount, bound))
        return bool(compare(value, limit))

    return passes


def _moment(text: str) -> float | None:
    """A year or a month stands for its start, as a day does."""
    if period := _YEAR_OR_MONTH.fullmatch(text):
        return _date(f"{period[1]}-{period[2] or '01'}-01")
    seconds = _number(text)
    return _date(text) if seconds is None else seconds


def _number(text: str) -> float | None:
    try:
        number = float(text)
    except ValueError:
        return None
    return number if math.isfinite(number) else None


def _date(text: str) -> float | None:
    try:
        moment = datetime.fromisoformat(text.replace("/", "-"))
    except ValueError:
        return None
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
