"""Finds the documents that match a clause, and scores them."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import (
    Clause,
    Group,
    Leaf,
    Near,
    Pattern,
    Phrase,
    Synonyms,
    Term,
    Word,
    terms_of,
)
from storage.fulltext.search.postings import (
    NO_OCCURRENCES,
    POSITION_BITS,
    POSITION_MASK,
    Lookup,
    Occurrences,
)
from storage.fulltext.search.snapshot import CorpusStats, Snapshot
from storage.fulltext.segment.arrays import (
    NO_FLOATS,
    NO_INTS,
    Floats,
    Ints,
    Mask,
    join,
    locate,
    spread,
    sum_by,
)

_SATURATION = 2.0
"""BM25's k1, at the top of its usual range because field weights inflate frequencies."""
_NEARBY = 5
"""The most positions between words that gain from being close."""
_NEARBY_GAIN = 0.5
_SYNONYM = 0.65
"""What a synonym counts for: a little less than another form of the word typed."""
_FAR = 1 << 62


class Scores(NamedTuple):
    rows: Ints
    """In order."""
    values: Floats


class Scorer:
    """BM25F: a term's occurrences are weighed by field and length, added up, then saturated."""

    def __init__(
        self,
        snapshot: Snapshot,
        scope: CorpusStats,
        lookup: Lookup,
        budget: Deadline,
        *,
        saturate: bool,
    ) -> None:
        self._snapshot = snapshot
        self.scope = scope
        self._lookup = lookup
        self._budget = budget
        self._saturate = saturate
        self._scored: dict[Leaf, Scores] = {}

    def score(self, clause: Clause) -> Scores:
        """The arrays may be shared, and must not be changed."""
        if isinstance(clause, Group):
            return self._score_group(clause)
        if isinstance(clause, Synonyms):
            return self._score_synonyms(clause)
        if (scores := self._scored.get(clause)) is None:
            scores = self._scored[clause] = self._score_leaf(clause)
        return scores

    def rarity(self, leaf: Leaf) -> float:
        """The inverse document frequency."""
        return self._rarity_of_count(len(self.score(leaf).rows))

    def texts_of(self, rows: Ints) -> Mask:
        """The searched texts of a few rows."""
        starts = self._snapshot.text_rows.searchsorted(rows)
        texts = spread(starts, self._snapshot.text_rows.searchsorted(rows, side="right") - starts)
        mask = np.zeros(len(self.scope.text_weights), np.bool_)
        mask[texts] = self.scope.text_weights[texts] > 0
        return mask

    def closeness(self, pairs: Sequence[tuple[Term, Term]], rows: Ints) -> Floats:
        """What each of the rows, which are in order, gains from having the pairs close together."""
        texts = self.texts_of(rows)
        terms = {term for pair in pairs for term in pair}
        places = {term: self._places(term, texts) for term in terms}
        gains = np.zeros(len(rows))
        for first, second in pairs:
            if not (len(places[first]) and len(places[second])):
                continue
            self._budget.spend(8 * len(places[first]) + 50 * PYTHON_STEP)
            others = np.concatenate(([-_FAR], places[second], [_FAR]))
            after = others.searchsorted(places[first])
            # In the other order they count as one step further apart.
            gaps = np.minimum(others[after] - places[first], places[first] - others[after - 1] + 1)
            close = gaps <= _NEARBY
            found = places[first][close] >> POSITION_BITS
            amounts = self.scope.text_weights[found] / np.maximum(gaps[close], 1) ** 2
            totals = np.bincount(
                rows.searchsorted(self._snapshot.text_rows[found]), amounts, len(rows)
            )
            rarity = min(self.rarity(first), self.rarity(second))
            gains += _NEARBY_GAIN * rarity * _saturated(totals.astype(np.float64))
        return gains

    def marks(self, leaf: Leaf, texts: Mask) -> list[tuple[Term, Ints]]:
        """The places of each term in those texts, where it is part of a match of the leaf."""
        if isinstance(leaf, Phrase):
            starts = self._phrase_occurrences(leaf, texts).places
            return [(term, starts + offset) for offset, term in leaf.terms]
        if isinstance(leaf, Near):
            _, places = self._near_occurrences(leaf, texts)
            return list(zip(dict.fromkeys(leaf.terms), places, strict=True))
        return [(leaf, self._places(leaf, texts))]

    def _score_leaf(self, leaf: Leaf) -> Scores:
        key = (self._lookup.key_of(leaf), self.scope.number)
        scores: Scores | None = self._snapshot.terms.get(key)
        if scores is None:
            rows, frequencies = self._frequencies(leaf)
            scores = Scores(rows, self._rarity_of_count(len(rows)) * self._damp(frequencies))
            if isinstance(leaf, Word):
                self._snapshot.terms.put(key, scores, rows.nbytes + scores.values.nbytes)
        return scores

    def _score_group(self, group: Group) -> Scores:
        required, optional = Counter(group.must), _summed(group.should)
        if len(optional) == 1 and not required and not group.must_not:
            [(clause, factor)] = optional.items()
            rows, values = self.score(clause)
            return Scores(rows, values * factor)

        row_count = self._snapshot.row_count
        self._budget.spend(row_count // 2 + 10 * PYTHON_STEP)
        totals = np.zeros(row_count)
        matches = np.full(row_count, bool(required))
        for clause, times in required.items():
            present = np.zeros(row_count, np.bool_)
            present[self._add_to(totals, clause, times)] = True
            matches &= present
        for clause, factor in optional.items():
            rows = self._add_to(totals, clause, factor)
            if not required and isinstance(clause, Group):  # `NOT b` matches and scores nothing
                matches[rows] = True
        if not required:
            matches |= self.scope.rows if group.must_not and not optional else totals > 0
        for clause in group.must_not:
            matches[self.score(clause).rows] = False
        rows = matches.nonzero()[0]
        return Scores(rows, totals[rows])

    def _add_to(self, totals: Floats, clause: Clause, factor: float) -> Ints:
        """Adds the clause's scores, and returns the rows that it matches."""
        rows, values = self.score(clause)
        self._budget.spend(len(rows) + len(totals) // 16)
        np.add.at(totals, rows, values if factor == 1 else values * factor)
        return rows

    def _score_synonyms(self, clause: Synonyms) -> Scores:
        """They share one rarity, or a rare synonym would outrank the word typed."""
        typed_rows, typed = self._frequencies(clause.typed)
        others = [self._frequencies(leaf) for leaf in clause.others]
        rows, frequencies = sum_by(
            join([typed_rows, *(rows for rows, _ in others)]),
            np.concatenate([typed, *(_SYNONYM * amounts for _, amounts in others)]),
            self._snapshot.row_count,
        )
        return Scores(rows, self._rarity_of_count(len(rows)) * self._damp(frequencies))

    def _frequencies(self, leaf: Leaf) -> tuple[Ints, Floats]:
        amounts: Floats
        if isinstance(leaf, Word | Pattern):
            postings = self._lookup.postings(leaf, self._budget)
            texts, amounts = postings.texts, postings.counts * postings.worth
        else:
            candidates = self._texts_with_all(terms_of(leaf))
            if not candidates.any():
                return NO_INTS, NO_FLOATS
            if isinstance(leaf, Phrase):
                places, amounts = self._phrase_occurrences(leaf, candidates)
            else:
                (places, amounts), _ = self._near_occurrences(leaf, candidates)
            texts = places >> POSITION_BITS
        self._budget.spend(2 * len(texts) + 30 * PYTHON_STEP)
        weighted = amounts * self.scope.text_weights[texts]
        return sum_by(self._snapshot.text_rows[texts], weighted, self._snapshot.row_count)

    def _texts_with_all(self, terms: Iterable[Term]) -> Mask:
        candidates = self.scope.text_weights > 0
        for term in dict.fromkeys(terms):
            texts = self._lookup.postings(term, self._budget).texts
            self._budget.spend(len(texts) + len(candidates) // 16)
            present = np.zeros(len(candidates), np.bool_)
            present[texts] = True
            candidates &= present
        return candidates

    def _places(self, term: Term, texts: Mask) -> Ints:
        return self._lookup.postings(term, self._budget).places(texts, self._budget)

    def _term_occurrences(self, term: Term, texts: Mask) -> Occurrences:
        return self._lookup.postings(term, self._budget).occurrences(texts, self._budget)

    def _phrase_occurrences(self, phrase: Phrase, texts: Mask) -> Occurrences:
        """Starts from the rarest term, and reads the others only in texts that still qualify."""
        (offset, term), *others = sorted(
            phrase.terms, key=lambda each: len(self._lookup.postings(each[1], self._budget).texts)
        )
        places, worth = self._term_occurrences(term, texts)
        places = places - offset
        for other_offset, term in others:
            if not len(places):
                return NO_OCCURRENCES
            texts = np.zeros(len(texts), np.bool_)
            texts[(places + offset) >> POSITION_BITS] = True
            other = self._term_occurrences(term, texts)
            at, found = locate(places + other_offset, other.places)
            places, worth = places[found], np.minimum(worth[found], other.worth[at[found]])
        return Occurrences(places, worth)

    def _near_occurrences(self, near: Near, texts: Mask) -> tuple[Occurrences, list[Ints]]:
        """Where each window starts, and for each distinct term its place in each window."""
        needed = Counter(near.terms)
        places = [self._places(term, texts) for term in needed]
        starts = np.unique(np.concatenate(places))
        self._budget.spend(4 * len(starts) * len(places))
        lasts = [
            np.append(each, [_FAR] * times)[each.searchsorted(starts) + times - 1]
            for each, times in zip(places, needed.values(), strict=True)
        ]
        spans = np.maximum.reduce(lasts) - starts
        close = spans <= min(near.distance, POSITION_MASK // 2)
        worth = np.minimum((len(near.terms) - 1) / np.maximum(spans[close], 1), 1)
        return Occurrences(starts[close], worth), [last[close] for last in lasts]

    def _rarity_of_count(self, count: int) -> float:
        return math.log(1 + (self.scope.size - count + 0.5) / (count + 0.5))

    def _damp(self, frequencies: Floats) -> Floats:
        return _saturated(frequencies) if self._saturate else np.log1p(frequencies)


def _saturated(frequencies: Floats) -> Floats:
    return frequencies * (_SATURATION + 1) / (frequencies + _SATURATION)


def _summed(weighted: Iterable[tuple[Clause, float]]) -> dict[Clause, float]:
    """A word that is repeated counts each time, but is looked up once."""
    factors: dict[Clause, float] = {}
    for clause, factor in weighted:
        factors[clause] = factors.get(clause, 0.0) + factor
    return factors
