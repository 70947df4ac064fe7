"""BM25F scoring: finds the documents that match a clause, and scores them.

Phrase and proximity matching are here too. Length normalization (B) is precomputed into each
text's weight by `snapshot`.
"""

import math
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import (
    BooleanClause,
    Clause,
    Leaf,
    Near,
    Pattern,
    Phrase,
    Synonyms,
    Term,
    Word,
    leaf_terms,
)
from storage.fulltext.search.postings import (
    NO_OCCURRENCES,
    POSITION_BITS,
    POSITION_MASK,
    Occurrences,
    PostingsReader,
)
from storage.fulltext.search.snapshot import CorpusStats, IndexSnapshot
from storage.fulltext.segment.arrays import (
    NO_FLOATS,
    NO_INTS,
    Floats,
    Ints,
    Mask,
    join,
    locate,
    sum_by_key,
)

K1 = 2.0
"""BM25's term frequency saturation. It is high because field weights inflate frequencies."""
_SYNONYM_WEIGHT = 0.65
"""The weight of a synonym: a little less than that of another form of the query's word."""
_FAR = 1 << 62
"""A sentinel location, far from every real one."""


class Scores(NamedTuple):
    """The rows that match a clause, in ascending order, and the score of each."""

    rows: Ints
    values: Floats


class Scorer:
    """BM25F: a term's frequencies are weighted by field and length, summed, then saturated.

    Without `saturate`, the sum is scaled by its logarithm instead, which gives TF-IDF.
    """

    def __init__(
        self,
        snapshot: IndexSnapshot,
        stats: CorpusStats,
        reader: PostingsReader,
        deadline: Deadline,
        *,
        saturate: bool,
    ) -> None:
        self._snapshot = snapshot
        self.stats = stats
        self._reader = reader
        self._deadline = deadline
        self._saturate = saturate
        self._scored: dict[Leaf | Synonyms, Scores] = {}

    def score(self, clause: Clause) -> Scores:
        """Score a clause. The returned arrays may be cached, and must not be modified."""
        if isinstance(clause, BooleanClause):
            return self._score_group(clause)
        if (scores := self._scored.get(clause)) is None:
            scores = self._scored[clause] = (
                self._score_synonyms(clause)
                if isinstance(clause, Synonyms)
                else self._score_leaf(clause)
            )
        return scores

    def idf(self, leaf: Leaf | Synonyms) -> float:
        """Return the inverse document frequency (IDF) of a leaf."""
        return self._idf_of_count(len(self.score(leaf).rows))

    def searched_texts(self, rows: Ints) -> Mask:
        """Return a mask of the searched texts that belong to a few rows."""
        texts = self._snapshot.texts_of(rows)
        mask = np.zeros(len(self.stats.text_weights), np.bool_)
        mask[texts] = self.stats.text_weights[texts] > 0
        return mask

    def occurrences(self, leaf: Leaf | Synonyms, texts: Mask) -> Occurrences:
        """Return where a leaf matches in the texts. Only those of synonyms are not in order."""
        if isinstance(leaf, Synonyms):
            typed = self.occurrences(leaf.typed, texts)
            others = [self.occurrences(other, texts) for other in leaf.others]
            return Occurrences(
                join([typed.locations, *(other.locations for other in others)]),
                np.concatenate(
                    [typed.weights, *(_SYNONYM_WEIGHT * other.weights for other in others)]
                ),
            )
        if isinstance(leaf, Phrase):
            return self._phrase_occurrences(leaf, texts)
        if isinstance(leaf, Near):
            return self._near_occurrences(leaf, texts)[0]
        return self._term_occurrences(leaf, texts)

    def match_locations(self, leaf: Leaf, texts: Mask) -> list[tuple[Term, Ints]]:
        """Return each term's locations in the texts, where it is part of a match of the leaf."""
        if isinstance(leaf, Phrase):
            starts = self._phrase_occurrences(leaf, texts).locations
            return [(term, starts + offset) for offset, term in leaf.terms]
        if isinstance(leaf, Near):
            _, locations = self._near_occurrences(leaf, texts)
            return list(zip(dict.fromkeys(leaf.terms), locations, strict=True))
        return [(leaf, self._locations(leaf, texts))]

    def _score_leaf(self, leaf: Leaf) -> Scores:
        key = (self._reader.cache_key(leaf), self.stats.cache_id)
        scores: Scores | None = self._snapshot.term_cache.get(key)
        if scores is None:
            rows, frequencies = self._frequencies(leaf)
            scores = Scores(
                rows, self._idf_of_count(len(rows)) * self._scale_frequencies(frequencies)
            )
            if isinstance(leaf, Word):
                self._snapshot.term_cache.put(key, scores, rows.nbytes + scores.values.nbytes)
        return scores

    def _score_group(self, group: BooleanClause) -> Scores:
        required, optional = Counter(group.must), _sum_weights(group.should)
        if len(optional) == 1 and not required and not group.must_not:
            [(clause, weight)] = optional.items()
            rows, values = self.score(clause)
            return Scores(rows, values * weight)

        row_count = self._snapshot.row_count
        self._deadline.charge(row_count // 2 + 10 * PYTHON_STEP)
        totals = np.zeros(row_count)
        matches = (np.ones if required else np.zeros)(row_count, np.bool_)
        for clause, times in required.items():
            present = np.zeros(row_count, np.bool_)
            present[self._add_to(totals, clause, times)] = True
            matches &= present
        for clause, weight in optional.items():
            rows = self._add_to(totals, clause, weight)
            if not required and isinstance(
                clause, BooleanClause
            ):  # `NOT b` matches and scores nothing
                matches[rows] = True
        if not required:
            matches |= self.stats.rows if group.must_not and not optional else totals > 0
        for clause in group.must_not:
            matches[self.score(clause).rows] = False
        rows = matches.nonzero()[0]
        return Scores(rows, totals.take(rows))

    def _add_to(self, totals: Floats, clause: Clause, weight: float) -> Ints:
        """Add the clause's scores to `totals`, and return the rows that it matches."""
        rows, values = self.score(clause)
        self._deadline.charge(len(rows) + len(totals) // 16)
        np.add.at(totals, rows, values if weight == 1 else values * weight)
        return rows

    def _score_synonyms(self, clause: Synonyms) -> Scores:
        """Score a word and its synonyms with one IDF, or a rare synonym would outrank the word."""
        typed_rows, typed = self._frequencies(clause.typed)
        others = [self._frequencies(leaf) for leaf in clause.others]
        rows, frequencies = sum_by_key(
            join([typed_rows, *(rows for rows, _ in others)]),
            np.concatenate([typed, *(_SYNONYM_WEIGHT * values for _, values in others)]),
            self._snapshot.row_count,
        )
        return Scores(rows, self._idf_of_count(len(rows)) * self._scale_frequencies(frequencies))

    def _frequencies(self, leaf: Leaf) -> tuple[Ints, Floats]:
        """Return the rows that match a leaf, and its weighted term frequency in each."""
        frequencies: Floats
        if isinstance(leaf, Word | Pattern):
            postings = self._reader.postings(leaf, self._deadline)
            texts, frequencies = postings.texts, postings.counts * postings.weights
        else:
            candidates = self._texts_with_all(leaf_terms(leaf))
            if not candidates.any():
                return NO_INTS, NO_FLOATS
            locations, frequencies = self.occurrences(leaf, candidates)
            texts = locations >> POSITION_BITS
        self._deadline.charge(2 * len(texts) + 30 * PYTHON_STEP)
        weighted = frequencies * self.stats.text_weights.take(texts)
        return sum_by_key(self._snapshot.text_rows.take(texts), weighted, self._snapshot.row_count)

    def _texts_with_all(self, terms: Iterable[Term]) -> Mask:
        candidates = self.stats.text_weights > 0
        for term in dict.fromkeys(terms):
            texts = self._reader.postings(term, self._deadline).texts
            self._deadline.charge(len(texts) + len(candidates) // 16)
            present = np.zeros(len(candidates), np.bool_)
            present[texts] = True
            candidates &= present
        return candidates

    def _locations(self, term: Term, texts: Mask) -> Ints:
        return self._reader.postings(term, self._deadline).locations(texts, self._deadline)

    def _term_occurrences(self, term: Term, texts: Mask) -> Occurrences:
        return self._reader.postings(term, self._deadline).occurrences(texts, self._deadline)

    def _phrase_occurrences(self, phrase: Phrase, texts: Mask) -> Occurrences:
        """Match a phrase from its rarest term, reading the rest only in texts that qualify."""
        (offset, term), *others = sorted(
            phrase.terms, key=lambda pair: len(self._reader.postings(pair[1], self._deadline).texts)
        )
        locations, weights = self._term_occurrences(term, texts)
        locations = locations - offset
        for other_offset, term in others:
            if not len(locations):
                return NO_OCCURRENCES
            texts = np.zeros(len(texts), np.bool_)
            texts[(locations + offset) >> POSITION_BITS] = True
            other = self._term_occurrences(term, texts)
            indexes, found = locate(locations + other_offset, other.locations)
            locations = locations[found]
            weights = np.minimum(weights[found], other.weights[indexes[found]])
        return Occurrences(locations, weights)

    def _near_occurrences(self, near: Near, texts: Mask) -> tuple[Occurrences, list[Ints]]:
        """Return where each matching window starts, and each distinct term's location in it."""
        required = Counter(near.terms)
        locations = [self._locations(term, texts) for term in required]
        starts = np.unique(np.concatenate(locations))
        self._deadline.charge(4 * len(starts) * len(locations))
        lasts = [
            np.append(found, [_FAR] * times)[found.searchsorted(starts) + times - 1]
            for found, times in zip(locations, required.values(), strict=True)
        ]
        spans = np.maximum.reduce(lasts) - starts
        close = spans <= min(near.distance, POSITION_MASK // 2)
        weights = np.minimum((len(near.terms) - 1) / np.maximum(spans[close], 1), 1)
        return Occurrences(starts[close], weights), [last[close] for last in lasts]

    def _idf_of_count(self, count: int) -> float:
        return math.log(1 + (self.stats.document_count - count + 0.5) / (count + 0.5))

    def _scale_frequencies(self, frequencies: Floats) -> Floats:
        return _saturate_frequencies(frequencies) if self._saturate else np.log1p(frequencies)


def _saturate_frequencies(frequencies: Floats) -> Floats:
    saturated = frequencies * (K1 + 1)
    saturated /= frequencies + K1
    return saturated


def _sum_weights(weighted: Iterable[tuple[Clause, float]]) -> dict[Clause, float]:
    """Sum the weights of repeated clauses, so that each counts every time but is scored once."""
    weights: dict[Clause, float] = {}
    for clause, weight in weighted:
        weights[clause] = weights.get(clause, 0.0) + weight
    return weights
