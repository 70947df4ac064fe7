"""Metadata filters, boosts and facets. All of them apply to every match, not only to one page."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from storage import tags
from storage.analysis.translations import matches_langs
from storage.errors import Invalid
from storage.filters import Condition, TimeCondition, ValueTest, from_filter_meta
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.segment.arrays import Floats, Ints, Mask, cumulative_bounds, join
from storage.fulltext.segment.format import key_label, meta_label
from storage.fulltext.types import FacetCount, Query
from storage.read.records import key_variants

_HASHTAG = re.compile(r"""(?<![^\s("])#([^\s#.,;:!?()"]+)""")
_HASHTAG_BOOST = 10.0
"""Enough for a long tagged note to outrank one that has the word in its title."""


def filter_masks(query: Query, snapshot: IndexSnapshot, deadline: Deadline) -> Iterator[Mask]:
    """Yield a mask of the rows that pass each of the query's filters."""
    for condition in (*from_filter_meta(query.filter_meta), *query.conditions):
        yield _condition_mask(condition, snapshot, deadline)
    if query.langs:
        deadline.charge(snapshot.row_count)
        is_wanted = [matches_langs(lang, query.langs) for lang in snapshot.langs]
        yield np.array(is_wanted, np.bool_)[snapshot.lang_ids]
    if query.key_prefix:
        prefixes = [key_label(prefix) for prefix in key_variants(query.key_prefix)]
        yield snapshot.rows_with_labels(prefixes, as_prefixes=True)
    if query.document_numbers is not None:
        deadline.charge(4 * snapshot.row_count)
        yield np.isin(snapshot.numbers, query.document_numbers)


def best_translations(
    rows: Ints, scores: Floats, preferred_lang: str, snapshot: IndexSnapshot, deadline: Deadline
) -> Mask:
    """Return a mask of the matches in their page's best language. The preferred one wins a tie."""
    deadline.charge(8 * len(rows) + snapshot.row_count)
    pages, scores = snapshot.pages[rows], scores.astype(np.float32)
    best_scores = np.zeros(snapshot.row_count, np.float32)
    np.maximum.at(best_scores, pages, scores)
    lang_count = len(snapshot.langs)
    is_other = np.array([not matches_langs(lang, [preferred_lang]) for lang in snapshot.langs])
    ranks = (np.arange(lang_count) + lang_count * is_other)[snapshot.lang_ids[rows]]
    is_best = scores == best_scores[pages]
    best_ranks = np.full(snapshot.row_count, 2 * lang_count)
    np.minimum.at(best_ranks, pages[is_best], ranks[is_best])
    kept: Mask = ranks == best_ranks[pages]
    return kept


def boost_factors(
    query: Query, rows: Ints, snapshot: IndexSnapshot, deadline: Deadline
) -> Floats | None:
    """Return the score multiplier of each row, or None if the query boosts nothing.

    A `#tag` in the query's text boosts the documents that have that tag.
    """
    hashtags = {f"{tags.TAGS}:{tag}": _HASHTAG_BOOST for tag in _HASHTAG.findall(query.text)}
    if not (query.boost or hashtags):
        return None
    factors = np.ones(len(rows))
    for pair, factor in {**hashtags, **query.boost}.items():
        name, colon, value = pair.partition(":")
        if not colon or not 1e-6 <= abs(factor) <= 1e6:
            raise Invalid(
                f"boost {pair!r}: write name:value, with a factor from 0.000001 to 1000000 "
                "or, to divide, its negative"
            )
        deadline.charge(_lookup_cost(snapshot) + snapshot.row_count)
        labels = [meta_label(name, wanted) for wanted in tags.filter_values(name, [value])]
        boosted = snapshot.rows_with_labels(labels)[rows]
        factors[boosted] *= factor if factor > 0 else -1 / factor
        np.minimum(factors, 1e18, out=factors)
    return factors


def count_facet(
    name: str, rows: Ints, max_values: int, snapshot: IndexSnapshot, deadline: Deadline
) -> list[FacetCount]:
    """Count the rows that have each value of a meta name, the most common value first."""
    deadline.charge(_lookup_cost(snapshot) + snapshot.row_count)
    matches = np.zeros(snapshot.row_count, np.bool_)
    matches[rows] = True
    prefix = meta_label(name)
    totals: Counter[bytes] = Counter()
    for segment, base in snapshot.with_bases():
        labels = segment.labels.names.starting_with(prefix)
        running = cumulative_bounds(matches[base:][segment.labels.rows_with(labels)])
        counts = np.diff(running[cumulative_bounds(segment.labels.sizes(labels))])
        present = counts.nonzero()[0].tolist()
        deadline.charge(len(running) + 2 * PYTHON_STEP * len(present))
        for index in present:
            totals[segment.labels.names[labels[index]]] += int(counts[index])
    ranked = sorted(totals.items(), key=lambda total: (-total[1], total[0]))
    shown = ranked[:max_values] if max_values > 0 else ranked
    return [FacetCount(label.removeprefix(prefix).decode(), count) for label, count in shown]


def _lookup_cost(snapshot: IndexSnapshot) -> int:
    return 10 * PYTHON_STEP * len(snapshot.views)


def _condition_mask(condition: Condition, snapshot: IndexSnapshot, deadline: Deadline) -> Mask:
    deadline.charge(_lookup_cost(snapshot) + snapshot.row_count)
    if isinstance(condition, TimeCondition):
        times = join([getattr(part.doc_values, condition.column) for part in snapshot.segments])
        return (times >= condition.first) & (times <= condition.last)
    if condition.test:
        mask = _tested_mask(condition.name, condition.test, snapshot, deadline)
    elif condition.values is None:
        mask = snapshot.rows_with_labels([meta_label(condition.name)], as_prefixes=True)
    else:
        deadline.charge(_lookup_cost(snapshot) * len(condition.values))
        labels = [meta_label(condition.name, value) for value in condition.values]
        mask = snapshot.rows_with_labels(labels)
    return ~mask if condition.is_negated else mask


def _tested_mask(name: str, test: ValueTest, snapshot: IndexSnapshot, deadline: Deadline) -> Mask:
    """Return a mask of the rows in which some value of a meta name passes the test."""
    prefix = meta_label(name)
    mask = np.zeros(snapshot.row_count, np.bool_)
    for segment, base in snapshot.with_bases():
        labels = segment.labels.names.starting_with(prefix)
        deadline.charge(10 * PYTHON_STEP * len(labels))
        values = (label[len(prefix) :].decode() for label in segment.labels.names.to_list(labels))
        passes = np.fromiter(map(test, values), np.bool_, len(labels))
        rows = segment.labels.rows_with(labels)
        mask[base:][rows[passes.repeat(segment.labels.sizes(labels))]] = True
    return mask
