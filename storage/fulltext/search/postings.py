"""Term lookup: expands a query term in the term dictionary, and reads the postings.

A word expands to its stemmed forms and, in fuzzy search, to the words within an edit distance of
it. A wildcard pattern expands to the words that match it.
"""

import fnmatch
import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from storage.analysis.languages import query_stems
from storage.analysis.related import may_have_related_words
from storage.analysis.tokenizer import fold_accents
from storage.errors import TooLarge
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import Leaf, Pattern, Term, Word
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.segment.arrays import (
    NO_FLOATS,
    NO_INTS,
    Floats,
    Ints,
    Mask,
    PackedStrings,
    cumulative_bounds,
    run_starts,
)
from storage.fulltext.segment.encoding import PositionBlocks, decode_position_sums
from storage.fulltext.segment.format import Segment, TermDictionary, stem_key
from storage.fulltext.segment.related_terms import find_related_terms

MAX_POSTINGS = 20_000_000
"""The most postings that one search may read, which bounds its memory."""

_OTHER_FORM_WEIGHT = 0.7
"""The weight of `replicas` in a search for `replica`."""
_WEIGHT_PER_EDIT = 0.3
"""The factor by which each edit reduces the weight of a fuzzy match."""
_RELATED_WEIGHT = 0.35
"""The weight of `Gartenschlauch` in a search for `Schlauch`."""

_MAX_DECODED_POSITIONS = 20_000
"""A term with more positions than this has only those decoded that a search needs."""

POSITION_BITS = 32
POSITION_MASK = (1 << POSITION_BITS) - 1


class FuzzyMatch(NamedTuple):
    """A word of a term dictionary, with its row there and its edit distance from the query."""

    row: int
    word: str
    edits: int


_LETTER_SETS: WeakKeyDictionary[PackedStrings, tuple[Ints, Ints]] = WeakKeyDictionary()
"""The letters and lengths of each segment's words. The keys are weak, which bounds this cache."""


def find_similar_words(
    words: PackedStrings, word: str, edits: int, deadline: Deadline
) -> list[FuzzyMatch]:
    """Find words by optimal string alignment distance, in which a transposition is one edit.

    One edit adds at most one letter and drops at most one, so comparing lengths and bit sets of
    letters rules out most words before any distance is computed.
    """
    if words not in _LETTER_SETS:
        deadline.charge(len(words.packed))
        _LETTER_SETS[words] = _summarize_words(words)
    letters, lengths = _LETTER_SETS[words]
    deadline.charge(len(letters))
    typed = np.bitwise_or.reduce(_letter_bits(word))
    rows = (np.bitwise_count(letters ^ typed) <= 2 * edits).nonzero()[0]
    letters = letters.take(rows)
    added, dropped = np.bitwise_count(letters & ~typed), np.bitwise_count(typed & ~letters)
    is_near = (np.maximum(added, dropped) <= edits) & (abs(lengths.take(rows) - len(word)) <= edits)
    near = rows[is_near].tolist()
    deadline.charge(PYTHON_STEP * len(near))
    candidates = [words[row].decode() for row in near]
    close = process.extract(word, candidates, scorer=OSA.distance, score_cutoff=edits, limit=None)
    return [FuzzyMatch(near[index], found, int(distance)) for found, distance, index in close]


def _summarize_words(words: PackedStrings) -> tuple[Ints, Ints]:
    """Return the bit set of each word's letters, and its length in characters."""
    continuations = np.flatnonzero(np.frombuffer(words.packed, np.uint8) & 0xC0 == 0x80)
    bounds = words.bounds - continuations.searchsorted(words.bounds)
    letters = np.bitwise_or.reduceat(_letter_bits(words.packed.decode()), bounds[:-1])
    return letters, np.diff(bounds).astype(np.int16)


def _letter_bits(text: str) -> Ints:
    bits: Ints = np.uint32(1) << (np.frombuffer(text.encode("utf-32-le"), "<u4") & 31)
    return bits


class Occurrences(NamedTuple):
    """The locations at which a term or phrase occurs, and the weight of each occurrence."""

    locations: Ints
    """Locations in ascending order. A location is `text << POSITION_BITS | position`."""
    weights: Floats


NO_OCCURRENCES = Occurrences(NO_INTS, NO_FLOATS)


class _Expansion(NamedTuple):
    """One indexed term that a query term expands to."""

    weight: float
    name: str = ""
    """The name to report in `matched_terms`, if it is not the query's own word."""


_TYPED_FORM, _OTHER_FORM = _Expansion(1.0), _Expansion(_OTHER_FORM_WEIGHT)


class _TermRange(NamedTuple):
    """Adjacent terms of a segment, whose postings are read in one slice."""

    segment: Segment
    terms: range


@dataclass(slots=True)
class TermPostings:
    """The postings, from every segment, of all the terms that one query term expands to."""

    texts: Ints
    counts: Ints
    weights: Floats
    _term_ranges: list[_TermRange]
    _expansions: list[_Expansion]
    _expansion_sizes: list[int]
    _range_bounds: Ints
    """The bounds of each term range's postings."""
    _position_count: int
    _decoded: tuple[Ints, Ints] | None = None

    @property
    def nbytes(self) -> int:
        """The approximate memory used, including positions that have not been read yet."""
        is_kept = self._position_count <= _MAX_DECODED_POSITIONS
        position_bytes = 4 * (len(self.texts) + self._position_count) if is_kept else 0
        return 14 * len(self.texts) + position_bytes + 200 * len(self._expansions)

    def locations(self, wanted: Mask, deadline: Deadline) -> Ints:
        """Return the term's locations in the wanted texts, in ascending order."""
        _, locations = self._select(wanted, deadline)
        locations.sort(kind="stable")  # Each term's postings are already sorted.
        return locations

    def occurrences(self, wanted: Mask, deadline: Deadline) -> Occurrences:
        selected, locations = self._select(wanted, deadline)
        weights = self.weights.take(selected).repeat(self.counts.take(selected))
        order = locations.argsort(kind="stable")
        return Occurrences(locations.take(order), weights.take(order))

    def _select(self, wanted: Mask, deadline: Deadline) -> tuple[Ints, Ints]:
        """Return the indexes of the postings in the wanted texts, and their locations."""
        deadline.charge(len(self.texts) + 10 * PYTHON_STEP)
        selected = wanted.take(self.texts).nonzero()[0]
        if not len(selected):
            return selected, selected
        counts = self.counts.take(selected).astype(np.int64)
        ends = counts.cumsum()
        deadline.charge(4 * (total := int(ends[-1])))
        if self._position_count <= _MAX_DECODED_POSITIONS:
            sums, bounds = self._decode_all(deadline)
            firsts = bounds.take(selected)
        else:
            sums, firsts = self._decode_some(selected, counts, deadline)
        indexes = (firsts + counts - ends).repeat(counts)
        indexes += np.arange(1, total + 1)
        locations = (self.texts.take(selected) << POSITION_BITS).repeat(counts)
        locations |= sums.take(indexes) - sums.take(firsts).repeat(counts)
        return selected, locations

    def _decode_all(self, deadline: Deadline) -> tuple[Ints, Ints]:
        """Return `decode_position_sums` of all the postings, and the bounds of each one's share."""
        if self._decoded is None:
            deadline.charge(3 * self._position_count + 10 * PYTHON_STEP * len(self._term_ranges))
            encoded = np.concatenate(list(map(_read_encoded, self._term_ranges)))
            bounds = cumulative_bounds(self.counts).astype(np.uint32)
            self._decoded = decode_position_sums(encoded), bounds
        return self._decoded

    def _decode_some(self, selected: Ints, counts: Ints, deadline: Deadline) -> tuple[Ints, Ints]:
        """Return sums that cover the selected postings, and where each one's share starts.

        Only the term ranges that have one of those postings are read.
        """
        owners = self._range_bounds.searchsorted(selected, side="right") - 1
        needed = owners.take(run_starts(owners))
        starts, ends = self._range_bounds.take(needed), self._range_bounds.take(needed + 1)
        spans = map(slice, starts.tolist(), ends.tolist())
        bounds = cumulative_bounds(np.concatenate([self.counts[span] for span in spans]))
        steps = len(selected) + 10 * len(needed) + 40
        deadline.charge(int(bounds[-1]) // 4 + 4 * int(counts.sum()) + PYTHON_STEP * steps)
        blocks = PositionBlocks(
            [_read_encoded(self._term_ranges[index]) for index in needed.tolist()]
        )
        skipped = starts - cumulative_bounds(ends - starts)[:-1]
        return blocks.decode(
            bounds.take(selected - skipped.take(needed.searchsorted(owners))), counts
        )

    def names(self, wanted: Mask, deadline: Deadline) -> Iterator[tuple[int, str]]:
        """Yield each wanted text that has the term, with the name of the expansion found there."""
        selected = wanted[self.texts].nonzero()[0]
        deadline.charge(len(self.texts) // 2 + PYTHON_STEP * len(selected))
        matches = np.cumsum(self._expansion_sizes).searchsorted(selected, side="right").tolist()
        names = (self._expansions[match].name for match in matches)
        return zip(self.texts[selected].tolist(), names, strict=True)


def _read_encoded(term_range: _TermRange) -> Ints:
    postings = term_range.segment.postings
    bounds = postings.position_bounds
    return postings.positions[
        int(bounds[term_range.terms.start]) : int(bounds[term_range.terms.stop])
    ]


class PostingsReader:
    """Reads postings for one search. It reads each term once, and enforces `MAX_POSTINGS`."""

    def __init__(
        self,
        snapshot: IndexSnapshot,
        *,
        stemming: bool,
        language: str | None,
        searched_languages: tuple[str, ...] | None = None,
    ) -> None:
        """Other forms of a word are looked for in `searched_languages`, or else in all."""
        self._searched_languages = searched_languages or tuple(snapshot.languages)
        self._snapshot = snapshot
        self._stemming = stemming
        self._language = language
        self._by_term: dict[Term, TermPostings] = {}
        self._postings_read = 0

    def postings(self, term: Term, deadline: Deadline) -> TermPostings:
        if postings := self._by_term.get(term):
            return postings
        key = self.cache_key(term)
        if not (postings := self._snapshot.term_cache.get(key)):
            postings = self._read(term, deadline)
            self._snapshot.term_cache.put(key, postings, postings.nbytes)
        self._by_term[term] = postings
        self._postings_read += len(postings.texts)
        return postings

    def cache_key(self, leaf: Leaf) -> Hashable:
        """Return everything that determines which terms of a snapshot the leaf expands to."""
        return leaf, self._stemming, self._language, self._searched_languages

    def _read(self, term: Term, deadline: Deadline) -> TermPostings:
        term_ranges: list[_TermRange] = []
        matches: list[_Expansion] = []
        sizes: list[int] = []
        texts: list[tuple[Ints, int]] = []
        counts: list[Ints] = [np.empty(0, np.uint8)]
        remaining = MAX_POSTINGS - self._postings_read
        stem_keys = self._stem_keys(term)
        for segment, base in zip(self._snapshot.segments, self._snapshot.text_bases, strict=False):
            expansions = self._expand(term, stem_keys, segment.term_dictionary, deadline)
            for terms in consecutive_ranges(sorted(expansions)):
                bounds = segment.postings.term_bounds[terms.start : terms.stop + 1].tolist()
                span = slice(bounds[0], bounds[-1])
                deadline.charge(span.stop - span.start + 20 * PYTHON_STEP)
                if (remaining := remaining - (span.stop - span.start)) < 0:
                    raise TooLarge("the query matches too many words: use fewer or longer ones")
                texts.append((segment.postings.texts[span], base))
                counts.append(segment.postings.counts[span])
                term_ranges.append(_TermRange(segment, terms))
                matches += (expansions[term_id] for term_id in terms)
                sizes += (end - start for start, end in pairwise(bounds))
        weights = np.array([match.weight for match in matches], np.float32).repeat(sizes)
        range_bounds = [0, *accumulate(len(own) for own, _ in texts)]
        all_texts, all_counts = np.empty(range_bounds[-1], np.int64), np.concatenate(counts)
        for (own, base), (start, end) in zip(texts, pairwise(range_bounds), strict=True):
            np.add(own, base, out=all_texts[start:end], dtype=np.int64)
        return TermPostings(
            all_texts,
            all_counts,
            weights,
            term_ranges,
            matches,
            sizes,
            np.array(range_bounds),
            int(all_counts.sum()),
        )

    def _stem_keys(self, term: Term) -> list[bytes]:
        if isinstance(term, Pattern) or not self._stemming:
            return []
        return [
            stem_key(language, stem)
            for language in self._searched_languages
            for stem in query_stems(term.text, self._language or language)
        ]

    def _expand(
        self,
        term: Term,
        stem_keys: list[bytes],
        term_dictionary: TermDictionary,
        deadline: Deadline,
    ) -> dict[int, _Expansion]:
        deadline.charge(20 * PYTHON_STEP * (1 + len(stem_keys)))
        if isinstance(term, Pattern):
            return _expand_pattern(term, term_dictionary, deadline)
        expansions = _expand_fuzzy(term, term_dictionary, deadline) if term.edits else {}
        languages = self._searched_languages
        if self._stemming and may_have_related_words(term.text, languages):
            whole_index = [segment.term_dictionary for segment in self._snapshot.segments]
            related = find_related_terms(
                term.text, languages, term_dictionary, whole_index, deadline
            )
            expansions |= dict.fromkeys(related, _Expansion(_RELATED_WEIGHT))
        for key in stem_keys:
            expansions |= dict.fromkeys(term_dictionary.terms_with_stem(key), _OTHER_FORM)
        for row in term_dictionary.words.equal_to(fold_accents(term.text).encode()):
            expansions[term_dictionary.word_terms.item(row)] = _TYPED_FORM
        return expansions


def _expand_fuzzy(
    word: Word, term_dictionary: TermDictionary, deadline: Deadline
) -> dict[int, _Expansion]:
    close = find_similar_words(term_dictionary.words, fold_accents(word.text), word.edits, deadline)
    return {
        int(term_dictionary.word_terms[row]): _Expansion(
            _WEIGHT_PER_EDIT**edits, f"{word.text}~{found}"
        )
        for row, found, edits in close
    }


def _expand_pattern(
    pattern: Pattern, term_dictionary: TermDictionary, deadline: Deadline
) -> dict[int, _Expansion]:
    rows = term_dictionary.words.starting_with(
        re.split(r"[*?]", pattern.text)[0].encode(errors="replace")
    )
    deadline.charge(PYTHON_STEP * (len(rows) + 10 * len(pattern.text)))
    if not rows:
        return {}
    # fnmatch's expressions do not backtrack, however many stars there are.
    is_match = re.compile(fnmatch.translate(pattern.text.replace("[", "[[]"))).match
    words = map(bytes.decode, term_dictionary.words.to_list(rows))
    terms = term_dictionary.word_terms[rows.start : rows.stop].tolist()
    return {
        term: _Expansion(1.0, word)
        for term, word in zip(terms, words, strict=True)
        if is_match(word)
    }


def consecutive_ranges(numbers: list[int]) -> Iterator[range]:
    """Group sorted numbers into ranges of consecutive ones."""
    start = 0
    for index, number in enumerate(numbers, 1):
        if index == len(numbers) or numbers[index] != number + 1:
            yield range(numbers[start], number + 1)
            start = index
