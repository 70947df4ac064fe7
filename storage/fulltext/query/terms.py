"""Turns the words of a query, free of operators, into clauses.

Finds the stretches of a query that a collection has synonyms for.
"""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from storage.analysis import tokenizer
from storage.analysis.languages import stem
from storage.analysis.tokenizer import Role, Run, fold
from storage.collections.dictionaries import Dictionary
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import (
    NOTHING,
    Clause,
    Group,
    Leaf,
    Near,
    Pattern,
    Phrase,
    Synonyms,
    Term,
    Word,
    all_of,
    terms_of,
)

MAX_EDITS = 2
OPERATORS = ("AND", "OR", "NOT")

# What a compound counts for, where a word counts for 1.
_TOGETHER = 0.5
"""Its pieces side by side, however they are joined."""
_IDENTIFIER_AS_TYPED = 1.5
_PROSE_AS_TYPED = 0.25
_WITHOUT_AFFIXES = 0.5
"""The `source` of `_source`."""

_TELLING_LENGTH = 3
"""Of the name or the number in an id, if it is to count without the other."""

_PROSE = re.compile(r"(?!.-)[^\W\d_]+(?:[-'][^\W\d_]+)+")
_LARGE_NUMBER = re.compile(r"[1-9][0-9]{3,14}")
"""One that may be written with its thousands set apart."""
_WILDCARD = re.compile(r"([*?]+)")


class Synonymy(NamedTuple):
    """Some neighbouring words of a query, and what means the same."""

    typed: tuple[str, ...]
    others: tuple[Leaf, ...]

    @classmethod
    def of(cls, typed: tuple[str, ...], others: Iterable[str]) -> Self:
        return cls(typed, tuple(_leaf(sequence(text)) for text in others))

    def clause(self, typed: Leaf) -> Synonyms:
        return Synonyms(typed, self.others)


@dataclass(frozen=True, slots=True)
class TermOptions:
    edits: int
    stop_words: frozenset[str]
    synonyms: tuple[Synonymy, ...] = ()

    def loose(self, texts: Sequence[str]) -> list[tuple[Clause, float]]:
        """Clauses of which any may match. Stop words count only if there is nothing else."""
        runs = [run for text in texts for run in tokenizer.runs(text)]
        telling = [run for run in runs if not self._is_stop_word(run)]
        acronyms = self._acronyms(runs, texts) if len(telling) < len(runs) else []
        counted = telling if telling or acronyms else runs
        clauses = [clause for run in counted for clause in self._loose(run)]
        clauses += ((acronym, 1.0) for acronym in acronyms)
        if not self.synonyms:
            return clauses
        widened = [(self._widened(c) if isinstance(c, Term) else c, f) for c, f in clauses]
        return widened + [(clause, 1.0) for clause in self._phrases_with_synonyms(runs)]

    def strict(self, text: str) -> Clause:
        """A clause that needs all of the text, as an operand does."""
        return all_of(*map(self._strict, tokenizer.runs(text)))

    def _is_stop_word(self, run: Run) -> bool:
        return (
            run.tokens[0].text in self.stop_words
            and run.spelling is not None
            and run.tokens[-1].role is not Role.AFFIXED
        )

    def _acronyms(self, runs: Sequence[Run], texts: Sequence[str]) -> list[Word]:
        """The stop words in capitals, unless everything is."""
        if " ".join(texts).isupper():
            return []
        return [
            Word(last.text)
            for run in runs
            if (last := run.tokens[-1]).role is Role.ACRONYM
            and last.text not in OPERATORS
            and self._is_stop_word(run)
        ]

    def _tells(self, piece: str) -> bool:
        """False for the `of` in `out-of-date`, the `s` in `miller's` and the `8` in `UTF-8`."""
        return piece not in self.stop_words and len(piece) > 1

    def _loose(self, run: Run) -> Iterator[tuple[Clause, float]]:
        terms = _terms(run)
        if len(run.tokens) == 1:
            yield self._forgiving(terms[0][1]), 1.0
            if _LARGE_NUMBER.fullmatch(number := run.tokens[0].text):
                yield phrase(f"{int(number):,}"), _TOGETHER
            return
        if len(terms) == 1:
            word = self._forgiving(terms[0][1])
            if not _words(run, Role.AFFIXED):
                yield word, 1.0
            elif word.text not in self.stop_words:
                yield word, _WITHOUT_AFFIXES
        else:
            # The pieces of an identifier share the weight of one word, so the whole comes first.
            each = 1.0 if _is_prose(run) else 1 / len(terms)
            yield Phrase(tuple(terms)), _TOGETHER
            telling = [term for _, term in terms if self._tells(term.text)]
            yield from ((self._forgiving(term), each) for term in telling)
        yield from _as_typed(run)
        parts = [token for token in run.tokens if token.role is Role.PART]
        for _, of_word in groupby(parts, lambda part: part.position):
            yield from self._parts([part.text for part in of_word], 1 / (len(parts) + len(terms)))

    def _parts(self, parts: Sequence[str], each: float) -> Iterator[tuple[Clause, float]]:
        """The parts of one word count side by side, and alone only if they tell."""
        if len(parts) == 1:
            alone = [part for part in parts if part not in self.stop_words]
        else:
            is_id = any(map(str.isdigit, parts))
            alone = [
                p for p in parts if self._tells(p) and (len(p) >= _TELLING_LENGTH or not is_id)
            ]
            # The parts of `S3` are side by side in `it's 3`.
            if not is_id or all(len(part) > 1 or part.isdigit() for part in parts):
                yield Phrase(tuple(enumerate(map(Word, parts)))), _TOGETHER
        yield from ((Word(part), each) for part in alone)

    def _strict(self, run: Run) -> Clause:
        terms = _terms(run)
        if len(terms) == 1:
            return _preferring(self._widened(self._forgiving(terms[0][1])), _as_typed(run))
        # Either is enough, since `e-mail` may be written `email`.
        together = self._widened(Phrase(tuple(terms)))
        either = Group(should=((together, 1.0), *_whole(run)))
        return _preferring(either, _names(run))

    def _widened(self, leaf: Leaf) -> Clause:
        typed = tuple(term.text for term in terms_of(leaf))
        return next((each.clause(leaf) for each in self.synonyms if each.typed == typed), leaf)

    def _phrases_with_synonyms(self, runs: Sequence[Run]) -> Iterator[Clause]:
        terms = _in_sequence(runs)
        words = tuple(term.text for _, term in terms)
        by_words = {each.typed: each for each in self.synonyms}
        for length in sorted(set(map(len, by_words)) - {1}):
            for start in range(len(words) - length + 1):
                if synonymy := by_words.get(words[start : start + length]):
                    yield synonymy.clause(_leaf(terms[start : start + length]))

    def _forgiving(self, term: Term) -> Term:
        """Most of a word must be right, or every short word would match every other."""
        if isinstance(term, Pattern) or tokenizer.is_unspaced(term.text):
            return term
        return Word(term.text, min(self.edits, (len(term.text) - 1) // 2))


def sequence(text: str) -> list[tuple[int, Term]]:
    """The words of a text, each with its position."""
    return _in_sequence(tokenizer.runs(text))


def phrase(text: str) -> Clause:
    runs = list(tokenizer.runs(text))
    if not (terms := _in_sequence(runs)):
        return NOTHING
    return _preferring(_leaf(terms), [name for run in runs for name in _names(run)])


def near(text: str, distance: int) -> Clause:
    terms = tuple(term for _, term in sequence(text))
    return Near(terms, max(distance, 0)) if len(terms) > 1 else all_of(*terms)


def prefix(text: str) -> Clause:
    """Text whose last word is unfinished."""
    terms = sequence(text)
    if not terms:
        return NOTHING
    position, last = terms.pop()
    terms.append((position, Pattern(tokenizer.fold(last.text).rstrip("*") + "*")))
    return Phrase(tuple(terms)) if len(terms) > 1 else terms[0][1]


def pattern(text: str) -> Pattern:
    pieces = (tokenizer.fold(tokenizer.normalise(piece)) for piece in _WILDCARD.split(text))
    return Pattern(re.sub(r"\*+", "*", "".join(pieces)))


def _in_sequence(runs: Iterable[Run]) -> list[tuple[int, Term]]:
    terms, start = [], 0
    for run in runs:
        terms += [(start + position, term) for position, term in _terms(run)]
        start += len(run.starts)
    return terms


def _leaf(terms: Sequence[tuple[int, Term]]) -> Leaf:
    start, first = terms[0]
    return Phrase(tuple((at - start, term) for at, term in terms)) if len(terms) > 1 else first


def _is_prose(run: Run) -> bool:
    """Whether each piece means something alone, as in `boundary-layer` but not `OPS-2217`."""
    first = run.tokens[0].text
    return tokenizer.is_unspaced(first) or _PROSE.fullmatch(first) is not None


def _preferring(needed: Clause, preferred: Sequence[tuple[Clause, float]]) -> Clause:
    return Group(must=(needed,), should=tuple(preferred)) if preferred else needed


def _as_typed(run: Run) -> list[tuple[Clause, float]]:
    return _whole(run) + _names(run)


def _whole(run: Run) -> list[tuple[Clause, float]]:
    weight = _PROSE_AS_TYPED if _is_prose(run) else _IDENTIFIER_AS_TYPED
    return [(whole, weight) for whole in _words(run, Role.WHOLE)]


def _names(run: Run) -> list[tuple[Clause, float]]:
    names = _words(run, Role.AFFIXED) + _words(run, Role.VERSION)
    return [(name, _IDENTIFIER_AS_TYPED) for name in names]


def _words(run: Run, role: Role) -> list[Word]:
    return [Word(token.text) for token in run.tokens if token.role is role]


def _terms(run: Run) -> list[tuple[int, Term]]:
    words = _words(run, Role.WORD)
    if tokenizer.is_unspaced(words[0].text):
        if len(words) == 1:
            return [(0, Pattern(tokenizer.fold(words[0].text) + "*"))]
        words.pop()  # in a document the last character may well be paired with another
    return list(enumerate(words))


_MAX_SYNONYMS = 100
"""Of one word, which may be in many groups."""


class _Entry(NamedTuple):
    first: str
    """The first word, folded."""
    words: tuple[str, ...]
    text: str
    group: tuple[str, ...]


_ENTRIES: WeakKeyDictionary[Dictionary, list[_Entry]] = WeakKeyDictionary()
"""In order. Each list lasts only as long as its dictionary, which bounds them."""


def synonyms_in(
    words: Sequence[str], dictionary: Dictionary, language: str | None, budget: Deadline
) -> tuple[Synonymy, ...]:
    """With a language, a word also has the synonyms of its other forms."""

    def roots(some: Sequence[str]) -> list[str]:
        return [stem(word, language) if language else fold(word) for word in some]

    entries = _entries(dictionary, budget)
    budget.spend(5 * PYTHON_STEP * len(words))
    folded, rooted = list(map(fold, words)), roots(words)
    found: dict[tuple[str, ...], set[str]] = {}
    for start in range(len(words)):
        # A stem starts the forms of its word, but for its last letter, as `happi` does `happy`.
        shared = rooted[start][: max(len(rooted[start]) - 1, 2)]
        for entry in _starting_with({shared, folded[start]}, entries):
            budget.spend(2 * PYTHON_STEP * len(entry.words))
            span = slice(start, start + len(entry.words))
            if roots(entry.words) == rooted[span] or list(map(fold, entry.words)) == folded[span]:
                budget.spend(20 * PYTHON_STEP * len(entry.group))
                found.setdefault(tuple(words[span]), set()).update({*entry.group} - {entry.text})
    return tuple(Synonymy.of(typed, sorted(each)[:_MAX_SYNONYMS]) for typed, each in found.items())


def _starting_with(prefixes: set[str], entries: Sequence[_Entry]) -> Iterator[_Entry]:
    for prefix in prefixes:
        at = bisect_left(entries, prefix, key=lambda entry: entry.first)
        while at < len(entries) and entries[at].first.startswith(prefix):
            yield entries[at]
            at += 1


def _entries(dictionary: Dictionary, budget: Deadline) -> list[_Entry]:
    if dictionary not in _ENTRIES:
        budget.spend(30 * PYTHON_STEP * dictionary.size)
        groups = [(term, *synonyms) for term, synonyms in dictionary.synonyms.items()]
        entries = (_entry(text, group) for group in groups for text in group)
        _ENTRIES[dictionary] = sorted(entries)
    return _ENTRIES[dictionary]


def _entry(text: str, group: tuple[str, ...]) -> _Entry:
    words = tuple(term.text for _, term in sequence(text))
    return _Entry(fold(words[0]), words, text, group)
