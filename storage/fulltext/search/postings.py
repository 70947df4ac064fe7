"""Finds the terms that a word or a pattern of a query stands for, and reads their postings.

Finds the words of a vocabulary that are a few typing errors from a given one.
"""

import fnmatch
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from storage.analysis.languages import possible_roots
from storage.analysis.tokenizer import fold
from storage.errors import TooLarge
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import Leaf, Pattern, Term, Word
from storage.fulltext.search.snapshot import Snapshot
from storage.fulltext.segment.arrays import (
    NO_FLOATS,
    NO_INTS,
    Floats,
    Ints,
    Mask,
    Strings,
    bounds_of,
)
from storage.fulltext.segment.format import Segment, Vocabulary, stem_key


class CloseWord(NamedTuple):
    row: int
    word: str
    edits: int


class Speller:
    """One error adds at most one letter and drops at most one, which rules out most words."""

    def __init__(self, words: Strings) -> None:
        self._words = words
        continuations = np.flatnonzero(np.frombuffer(words.packed, np.uint8) & 0xC0 == 0x80)
        starts = words.bounds[:-1] - continuations.searchsorted(words.bounds[:-1])
        self._letters = np.bitwise_or.reduceat(_letter_bits(words.packed.decode()), starts)

    def close_to(self, word: str, edits: int, budget: Deadline) -> list[CloseWord]:
        """Swapping two neighbouring letters is one error."""
        budget.spend(len(self._letters))
        typed = np.bitwise_or.reduce(_letter_bits(word))
        added = np.bitwise_count(self._letters & ~typed)
        dropped = np.bitwise_count(typed & ~self._letters)
        rows = np.flatnonzero(np.maximum(added, dropped) <= edits).tolist()
        budget.spend(PYTHON_STEP * len(rows))
        candidates = [self._words[row].decode() for row in rows]
        close = process.extract(
            word, candidates, scorer=OSA.distance, score_cutoff=edits, limit=None
        )
        return [CloseWord(rows[at], found, int(distance)) for found, distance, at in close]


def _letter_bits(text: str) -> Ints:
    bits: Ints = np.uint32(1) << (np.frombuffer(text.encode("utf-32-le"), "<u4") & 31)
    return bits


MAX_POSTINGS = 20_000_000
"""Bounds the memory of one search."""

_OTHER_FORM = 0.7
"""What `replicas` counts for in a search for `replica`."""
_PER_EDIT = 0.3

POSITION_BITS = 32
POSITION_MASK = (1 << POSITION_BITS) - 1


class Occurrences(NamedTuple):
    places: Ints
    """Each is `text << POSITION_BITS | position`, and they are in order."""
    worth: Floats


NO_OCCURRENCES = Occurrences(NO_INTS, NO_FLOATS)


class _Match(NamedTuple):
    worth: float
    name: str = ""
    """How to report it, if not as the query's own word."""


class _Stretch(NamedTuple):
    """Neighbouring terms of a segment, whose postings are read as one."""

    segment: Segment
    terms: range


@dataclass(frozen=True)
class TermPostings:
    """The postings, in every segment, of all that one term of a query stands for."""

    texts: Ints
    counts: Ints
    worth: Floats
    _stretches: list[_Stretch]
    _matches: list[_Match]
    _match_sizes: list[int]

    @property
    def nbytes(self) -> int:
        """Roughly, and with the positions that may yet be read."""
        return 18 * len(self.texts) + 2 * int(self.counts.sum()) + 200 * len(self._matches)

    def places(self, wanted: Mask, budget: Deadline) -> Ints:
        """Where the term occurs in the wanted texts, in order."""
        _, places = self._chosen(wanted, budget)
        places.sort(kind="stable")  # Each word of each segment is in order already.
        return places

    def occurrences(self, wanted: Mask, budget: Deadline) -> Occurrences:
        chosen, places = self._chosen(wanted, budget)
        order = places.argsort(kind="stable")
        return Occurrences(places[order], self.worth[chosen].repeat(self.counts[chosen])[order])

    def _chosen(self, wanted: Mask, budget: Deadline) -> tuple[Ints, Ints]:
        """The postings in the wanted texts, and their places."""
        budget.spend(len(self.texts) + 10 * PYTHON_STEP * len(self._stretches))
        chosen = wanted.take(self.texts).nonzero()[0]
        if not len(chosen):
            return chosen, chosen
        positions, bounds = self._positions
        counts = self.counts[chosen].astype(np.int64)
        ends = counts.cumsum()
        budget.spend(4 * (total := int(ends[-1])))
        places = (self.texts[chosen] << POSITION_BITS).repeat(counts)
        places |= positions[(bounds[1:][chosen] - ends).repeat(counts) + np.arange(total)]
        return chosen, places

    @cached_property
    def _positions(self) -> tuple[Ints, Ints]:
        """Them all, and where those of each posting start."""
        positions = np.concatenate([_positions(stretch) for stretch in self._stretches])
        return positions, bounds_of(self.counts).astype(np.uint32)

    def names(self, wanted: Mask, budget: Deadline) -> Iterator[tuple[int, str]]:
        """Each wanted text that has the term, with the name of the match."""
        chosen = wanted[self.texts].nonzero()[0]
        budget.spend(len(self.texts) // 2 + PYTHON_STEP * len(chosen))
        matches = np.cumsum(self._match_sizes).searchsorted(chosen, side="right").tolist()
        names = (self._matches[match].name for match in matches)
        return zip(self.texts[chosen].tolist(), names, strict=True)


def _positions(stretch: _Stretch) -> Ints:
    postings = stretch.segment.postings
    bounds = postings.position_bounds
    return postings.positions[int(bounds[stretch.terms.start]) : int(bounds[stretch.terms.stop])]


class Lookup:
    """Serves one search, reading each term once."""

    def __init__(self, snapshot: Snapshot, *, stemming: bool, language: str | None) -> None:
        self._snapshot = snapshot
        self._stemming = stemming
        self._language = language
        self._found: dict[Term, TermPostings] = {}
        self._spellers: dict[Strings, Speller] = {}
        self._postings_read = 0

    def postings(self, term: Term, budget: Deadline) -> TermPostings:
        if found := self._found.get(term):
            return found
        key = self.key_of(term)
        if not (found := self._snapshot.terms.get(key)):
            found = self._read(term, budget)
            self._snapshot.terms.put(key, found, found.nbytes)
        self._found[term] = found
        self._postings_read += len(found.texts)
        return found

    def key_of(self, leaf: Leaf) -> Hashable:
        """All that decides which terms of a snapshot the leaf stands for."""
        return leaf, self._stemming, self._language

    def _read(self, term: Term, budget: Deadline) -> TermPostings:
        stretches: list[_Stretch] = []
        matches: list[_Match] = []
        sizes: list[int] = []
        texts: list[Ints] = [NO_INTS]
        counts: list[Ints] = [np.empty(0, np.uint8)]
        room = MAX_POSTINGS - self._postings_read
        stem_keys = self._stem_keys(term)
        for segment, base in zip(self._snapshot.segments, self._snapshot.text_bases, strict=False):
            found = self._match(term, stem_keys, segment.vocabulary, budget)
            for terms in consecutive(sorted(found)):
                bounds = segment.postings.term_bounds[terms.start : terms.stop + 1].tolist()
                span = slice(bounds[0], bounds[-1])
                budget.spend(span.stop - span.start + 20 * PYTHON_STEP)
                if (room := room - (span.stop - span.start)) < 0:
                    raise TooLarge("the query matches too many words: use fewer or longer ones")
                texts.append(np.add(segment.postings.texts[span], base, dtype=np.int64))
                counts.append(segment.postings.counts[span])
                stretches.append(_Stretch(segment, terms))
                matches += (found[each] for each in terms)
                sizes += (end - start for start, end in pairwise(bounds))
        worth = np.array([match.worth for match in matches], np.float32).repeat(sizes)
        return TermPostings(
            np.concatenate(texts), np.concatenate(counts), worth, stretches, matches, sizes
        )

    def _stem_keys(self, term: Term) -> list[bytes]:
        if isinstance(term, Pattern) or not self._stemming:
            return []
        return [
            stem_key(language, root)
            for language in self._snapshot.languages
            for root in possible_roots(term.text, self._language or language)
        ]

    def _match(
        self, term: Term, stem_keys: list[bytes], vocabulary: Vocabulary, budget: Deadline
    ) -> dict[int, _Match]:
        budget.spend(20 * PYTHON_STEP * (1 + len(stem_keys)))
        if isinstance(term, Pattern):
            return _fitting(term, vocabulary, budget)
        found = self._misspelt(term, vocabulary, budget) if term.edits else {}
        for key in stem_keys:
            found |= dict.fromkeys(vocabulary.terms_of_stem(key), _Match(_OTHER_FORM))
        for row in vocabulary.words.equal_to(fold(term.text).encode()):
            found[int(vocabulary.word_terms[row])] = _Match(1.0)
        return found

    def _misspelt(self, word: Word, vocabulary: Vocabulary, budget: Deadline) -> dict[int, _Match]:
        words = vocabulary.words
        if words not in self._spellers:
            budget.spend(len(words.packed))
            self._spellers[words] = Speller(words)
        close = self._spellers[words].close_to(fold(word.text), word.edits, budget)
        return {
            int(vocabulary.word_terms[row]): _Match(_PER_EDIT**edits, f"{word.text}~{found}")
            for row, found, edits in close
        }


def _fitting(pattern: Pattern, vocabulary: Vocabulary, budget: Deadline) -> dict[int, _Match]:
    rows = vocabulary.words.starting_with(
        re.split(r"[*?]", pattern.text)[0].encode(errors="replace")
    )
    budget.spend(PYTHON_STEP * (len(rows) + 10 * len(pattern.text)))
    if not rows:
        return {}
    # fnmatch's expressions do not backtrack, however many stars there are.
    fits = re.compile(fnmatch.translate(pattern.text.replace("[", "[[]"))).match
    words = map(bytes.decode, vocabulary.words.to_list(rows))
    terms = vocabulary.word_terms[rows.start : rows.stop].tolist()
    return {term: _Match(1.0, word) for term, word in zip(terms, words, strict=True) if fits(word)}


def consecutive(numbers: list[int]) -> Iterator[range]:
    start = 0
    for at, number in enumerate(numbers, 1):
        if at == len(numbers) or numbers[at] != number + 1:
            yield range(numbers[start], number + 1)
            start = at
