"""Passage scoring: BM25F over the passages of a few documents, from the terms' positions.

A passage is scored with its context. A term in a heading counts for every passage of that section
and its subsections, and one in the title, the path or the meta counts for all the passages.
Two adjacent words of the query that occur close together count as one more term.

The lead, a document's first passage, often answers a question about the document's subject without
repeating its words. So it at least ties with the runner-up, but never overtakes the best.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import Clause, Leaf, Synonyms, Term, weighted_leaves
from storage.fulltext.search.bm25 import Scorer
from storage.fulltext.search.postings import NO_OCCURRENCES, POSITION_BITS, Occurrences
from storage.fulltext.search.snapshot import IndexSnapshot, link_list_factors
from storage.fulltext.segment.arrays import Floats, Ints, Mask, concat_ranges, cumulative_bounds
from storage.fulltext.segment.format import CONTENT, HEADINGS

K1 = 2.0
B = 0.45
"""BM25's term frequency saturation and length normalization, for passages."""
_CONTEXT_WEIGHT = 0.7
"""The factor by which field weights are multiplied in a passage's context."""
_PROXIMITY_WINDOW = 5
"""The most positions between two words that still count as close together."""
_PROXIMITY_WEIGHT = 0.4
_LEAD_SHARE = 0.8
"""A position prior: how much of the gap to the best passage's score the lead makes up."""

_MAX_LEAVES = 64
"""Of a longer query, only the leaves with the highest weight are looked for in passages."""
_MAX_PAIRS = 32
_SHORT_QUERY_TERMS = 4
_MAX_CELLS = 1 << 20
"""The most term frequencies that are held at once."""
_ROUNDING_ERROR = 1e-9
_FAR = 1 << 62


class PassageScores(NamedTuple):
    """The score of every passage of some rows."""

    rows: Ints
    """The rows, in ascending order."""
    bounds: Ints
    values: Floats
    """A passage that is only the heading of its subsections scores -1."""
    occurrences: Mapping[Clause, Occurrences]
    """Where some of the query's leaves occur in the rows."""

    def maxima(self) -> Floats:
        return np.maximum.reduceat(self.values, self.bounds[:-1])

    def best(self, row: int, count: int) -> list[tuple[int, float]]:
        """Return a row's best passages with their scores. If none matches, return its first."""
        index, bounds = bisect_left(self.rows.data, row), self.bounds.data
        values = self.values[bounds[index] : bounds[index + 1]]
        order = (-values).argsort(kind="stable")[:count]
        scores = dict(zip(order.tolist(), values.take(order).tolist(), strict=True))
        lead, lead_score = next(entry for entry in enumerate(values.data) if entry[1] >= 0)
        if lead_score > 0:
            best, *others = scores.values()
            scores[lead] = max(best - (1 - _LEAD_SHARE) * (best - lead_score), *others[:1], 0)
        ranked = sorted(scores.items(), key=lambda entry: -entry[1])[:count]
        return [(passage, score) for passage, score in ranked if score > 0] or ranked[:1]


class _Passages:
    """The passages of some rows, numbered from 0."""

    def __init__(self, snapshot: IndexSnapshot, scorer: Scorer, rows: Ints) -> None:
        table, self._stats = snapshot.passages, scorer.stats
        firsts = table.row_bounds[rows]
        counts = table.row_bounds[rows + 1] - firsts
        ids = concat_ranges(firsts, counts)
        self.bounds = cumulative_bounds(counts)
        self.count = len(ids)
        self._row_firsts = self.bounds[:-1].repeat(counts)
        self._contents = snapshot.text_bounds[rows].repeat(counts)
        self._starts = (self._contents << POSITION_BITS) + table.first_positions.take(ids)
        self._heading_ends = self._starts + table.heading_lengths.take(ids)
        self._section_sizes = table.section_sizes.take(ids)
        lengths = table.lengths.take(ids)
        norms = 1 - B + lengths * (B / self._stats.passage_length)
        self._text_weights = self._stats.field_weights.get(CONTENT, 0.0) / norms
        self.factors = link_list_factors(table.link_percentages.take(ids))
        self.is_only_heading = (lengths == 0) & (self._section_sizes > 1)

    def count_occurrences(self, terms: Sequence[Occurrences]) -> Floats:
        """Return the weighted frequency of each term in each passage, context included."""
        locations = np.concatenate([term.locations for term in terms])
        texts = locations >> POSITION_BITS
        # A row's other texts follow its content, so their locations fall after its last passage.
        passages = self._starts.searchsorted(locations, side="right") - 1
        is_context = texts != self._contents.take(passages)
        is_heading = locations < self._heading_ends.take(passages)
        weights = np.where(
            is_context,
            _CONTEXT_WEIGHT * self._stats.text_weights.take(texts),
            self._text_weights.take(passages),
        )
        weights[is_heading] = _CONTEXT_WEIGHT * self._stats.field_weights.get(HEADINGS, 0.0)
        weights *= np.concatenate([term.weights for term in terms])

        # Each occurrence counts for a range of passages: add it at the start, subtract at the end.
        size = len(terms) * self.count
        cells = np.arange(0, size, self.count).repeat([len(term.locations) for term in terms])
        starts = cells + np.where(is_context, self._row_firsts.take(passages), passages)
        ends = cells + passages + np.where(is_heading, self._section_sizes.take(passages), 1)
        steps = np.bincount(starts, weights, size + 1) - np.bincount(ends, weights, size + 1)
        return steps[:size].cumsum(dtype=np.float64).reshape(len(terms), self.count)


class PassageScorer:
    """Scores passages for one query."""

    def __init__(
        self,
        snapshot: IndexSnapshot,
        scorer: Scorer,
        clauses: Iterable[tuple[Clause, Mask | None]],
        pairs: Sequence[tuple[Term, Term]],
        deadline: Deadline,
    ) -> None:
        """Each of `clauses` is one variant of the query, with its rows, or None for all rows."""
        self._snapshot = snapshot
        self._scorer = scorer
        self._pairs = pairs
        self._deadline = deadline
        self._variants = [(self._weigh_leaves(clause), rows) for clause, rows in clauses]

    @property
    def has_several_terms(self) -> bool:
        return bool(self._pairs) or any(len(weights) > 1 for weights, _ in self._variants)

    def score(self, rows: Ints) -> PassageScores:
        """Score the passages of a few rows, given in ascending order."""
        bounds = self._snapshot.passages.row_bounds
        self._deadline.charge(8 * int((bounds.take(rows + 1) - bounds.take(rows)).sum()))
        passages = _Passages(self._snapshot, self._scorer, rows)
        found: dict[Clause, Occurrences] = {}
        terms, weights = self._find_terms(rows, found)
        scores: Floats = np.zeros(passages.count)
        step = max(_MAX_CELLS // passages.count, 1)
        for first in range(0, len(terms), step):
            batch = terms[first : first + step]
            occurrence_count = sum(len(term.locations) for term in batch)
            self._deadline.charge(2 * len(batch) * passages.count + 10 * occurrence_count)
            frequencies = passages.count_occurrences(batch)
            frequencies /= frequencies + K1
            scores += np.einsum("t,tp->p", weights[first : first + step], frequencies)
        scores[scores < _ROUNDING_ERROR] = 0
        # Rounding hides the order of summation, so that equal passages tie.
        scores = (scores * passages.factors).astype(np.float32)
        scores[passages.is_only_heading] = -1
        return PassageScores(rows, passages.bounds, scores, found)

    def _weigh_leaves(self, clause: Clause) -> dict[Leaf | Synonyms, float]:
        weights: dict[Leaf | Synonyms, float] = {}
        for leaf, weight in weighted_leaves(clause):
            if len(self._scorer.score(leaf).rows):
                weights[leaf] = weights.get(leaf, 0.0) + weight * self._scorer.idf(leaf)
        if len(weights) > _MAX_LEAVES:
            return dict(sorted(weights.items(), key=lambda entry: -entry[1])[:_MAX_LEAVES])
        return weights

    def _find_terms(
        self, rows: Ints, found: dict[Clause, Occurrences]
    ) -> tuple[list[Occurrences], list[float]]:
        """Return the occurrences in the rows of each leaf and pair that has any, and its weight.

        Those that were looked for in all the rows are also put in `found`.
        """
        scorer, texts = self._scorer, self._snapshot.passage_texts(rows)
        weighted: list[tuple[Occurrences, float]] = []
        for weights, variant_rows in self._variants:
            if variant_rows is None:
                found |= {leaf: scorer.occurrences(leaf, texts) for leaf in weights}
                weighted += zip(found.values(), weights.values(), strict=True)
            elif len(own_rows := rows[variant_rows[rows]]):
                own_texts = self._snapshot.passage_texts(own_rows)
                weighted += [
                    (scorer.occurrences(leaf, own_texts), weight)
                    for leaf, weight in weights.items()
                ]
        for pair in self._pairs:
            for term in pair:
                if term not in found:
                    found[term] = scorer.occurrences(term, texts)
            close = self._close_occurrences(found[pair[0]].locations, found[pair[1]].locations)
            weighted.append((close, _PROXIMITY_WEIGHT * min(map(scorer.idf, pair))))
        weighted = [entry for entry in weighted if len(entry[0].locations)]
        return [term for term, _ in weighted], [(K1 + 1) * weight for _, weight in weighted]

    def _close_occurrences(self, firsts: Ints, seconds: Ints) -> Occurrences:
        """Return the first term's locations that are near the second's, weighted by nearness."""
        if not (len(firsts) and len(seconds)):
            return NO_OCCURRENCES
        self._deadline.charge(8 * len(firsts) + 30 * PYTHON_STEP)
        others = np.concatenate(([-_FAR], seconds, [_FAR]))
        after = others.searchsorted(firsts)
        # In the other order they count as one step further apart.
        gaps = np.minimum(others.take(after) - firsts, firsts - others.take(after - 1) + 1)
        close = (gaps <= _PROXIMITY_WINDOW).nonzero()[0]
        return Occurrences(firsts.take(close), np.maximum(gaps.take(close), 1) ** -2.0)


def proximity_pairs(
    sequence: Sequence[Term], stop_lists: Sequence[frozenset[str]]
) -> list[tuple[Term, Term]]:
    """Return the pairs of adjacent terms in a query.

    A short query, such as `is not null`, keeps its stop words, since they matter there.
    """
    if len(sequence) > _SHORT_QUERY_TERMS:
        sequence = [
            term for term in sequence if not all(term.text in stop_list for stop_list in stop_lists)
        ]
    pairs = dict.fromkeys(pair for pair in pairwise(sequence) if pair[0] != pair[1])
    return list(pairs)[:_MAX_PAIRS]
