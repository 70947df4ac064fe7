"""Query term analysis: turns operator-free query text into weighted clauses, with synonyms."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

from storage.analysis import korean, tokenizer
from storage.analysis.languages import stem
from storage.analysis.tokenizer import Run, TokenType, fold_accents
from storage.collections.dictionaries import Dictionary
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import (
    NOTHING,
    BooleanClause,
    Clause,
    Leaf,
    Near,
    Pattern,
    Phrase,
    Synonyms,
    Term,
    Word,
    all_of,
    any_of,
    leaf_terms,
)

MAX_EDITS = 2
OPERATORS = ("AND", "OR", "NOT")

# Weights of the clauses that a compound expands to, where a plain word weighs 1.
_PHRASE_WEIGHT = 0.5
"""The weight of a compound's pieces as a phrase, however they are joined."""
_PROSE_PHRASE_WEIGHT = 0.2
"""The same for `boundary-layer`, whose pieces already have the full weight of words."""
_EXACT_IDENTIFIER_WEIGHT = 1.5
_EXACT_PROSE_WEIGHT = 0.1
_UNAFFIXED_WEIGHT = 0.5
"""The weight of `source` in a search for `_source`, and of a Korean noun without its particle."""

_MIN_ID_SUBWORD_LENGTH = 3
"""The minimum length at which the letters or the digits of an id match by themselves."""

_PROSE = re.compile(r"(?!.-)[^\W\d_]+(?:[-'][^\W\d_]+)+")
_LARGE_NUMBER = re.compile(r"[1-9][0-9]{3,14}")
"""A number that a document may write with thousands separators."""
_WILDCARD = re.compile(r"([*?]+)")

_MAX_CACHED_LENGTH = 64
_MAX_SYNONYMS = 100
"""The most synonyms used for one word, which may be in many synonym groups."""


class SynonymMatch(NamedTuple):
    """One or more adjacent words of a query, and their synonyms."""

    typed: tuple[str, ...]
    others: tuple[Leaf, ...]

    @classmethod
    def from_texts(cls, typed: tuple[str, ...], others: Iterable[str]) -> Self:
        return cls(typed, tuple(_leaf(positioned_terms(text)) for text in others))

    def clause(self, typed: Leaf) -> Synonyms:
        return Synonyms(typed, self.others)


@dataclass(frozen=True, slots=True)
class TermOptions:
    """The maximum edit distance, stop words and synonyms with which query text is analyzed."""

    edits: int
    stop_words: frozenset[str]
    synonyms: tuple[SynonymMatch, ...] = ()

    def optional_clauses(self, texts: Sequence[str]) -> list[tuple[Clause, float]]:
        """Return weighted clauses of which any may match.

        Stop words are dropped, unless the text has nothing else.
        """
        runs = [run for text in texts for run in _runs(text)]
        non_stop_words = [run for run in runs if not self._is_stop_word(run)]
        acronyms = self._acronyms(runs, texts) if len(non_stop_words) < len(runs) else []
        searched = non_stop_words if non_stop_words or acronyms else runs
        clauses = [clause for run in searched for clause in self._optional_clauses(run)]
        clauses += ((acronym, 1.0) for acronym in acronyms)
        if not self.synonyms:
            return clauses
        expanded = [
            (self._with_synonyms(clause) if isinstance(clause, Term) else clause, weight)
            for clause, weight in clauses
        ]
        return expanded + [(clause, 1.0) for clause in self._phrases_with_synonyms(runs)]

    def required_clause(self, text: str) -> Clause:
        """Return a clause that requires all of the text, for an operand of a boolean query."""
        return all_of(*map(self._required_clause, _runs(text)))

    def _is_stop_word(self, run: Run) -> bool:
        return (
            run.tokens[0].text in self.stop_words
            and run.spelling is not None
            and run.tokens[-1].kind is not TokenType.AFFIXED
        )

    def _acronyms(self, runs: Sequence[Run], texts: Sequence[str]) -> list[Word]:
        """Return the stop words that are in capitals, unless the whole query is."""
        if " ".join(texts).isupper():
            return []
        return [
            Word(last.text)
            for run in runs
            if (last := run.tokens[-1]).kind is TokenType.ACRONYM
            and last.text not in OPERATORS
            and self._is_stop_word(run)
        ]

    def _is_significant(self, piece: str) -> bool:
        """Whether a piece may match alone, unlike `of` in `out-of-date` or `8` in `UTF-8`."""
        return piece not in self.stop_words and len(piece) > 1

    def _optional_clauses(self, run: Run) -> Iterator[tuple[Clause, float]]:
        terms = _run_terms(run)
        if noun := _korean_noun(run):
            if len(noun.text) == 1:
                yield _leaf(terms), 1.0
                yield _noun_clause(noun.text), 1.0 if noun.is_certain else _UNAFFIXED_WEIGHT
                return
            yield _leaf(terms), _PHRASE_WEIGHT
            [run] = tokenizer.tokenize_runs(noun.text)
            terms = _run_terms(run)
        if len(run.tokens) == 1:
            yield self._with_edits(terms[0][1]), 1.0
            if _LARGE_NUMBER.fullmatch(number := run.tokens[0].text):
                yield phrase_clause(f"{int(number):,}"), _PHRASE_WEIGHT
            return
        if len(terms) == 1:
            word = self._with_edits(terms[0][1])
            if not _words_of_type(run, TokenType.AFFIXED):
                yield word, 1.0
            elif word.text not in self.stop_words:
                yield word, _UNAFFIXED_WEIGHT
        else:
            # The pieces of an identifier share the weight of one word, so the whole comes first.
            weight = 1.0 if _is_prose(run) else 1 / len(terms)
            yield Phrase(tuple(terms)), _PROSE_PHRASE_WEIGHT if _is_prose(run) else _PHRASE_WEIGHT
            significant = [term for _, term in terms if self._is_significant(term.text)]
            yield from ((self._with_edits(term), weight) for term in significant)
        yield from _exact_clauses(run)
        subwords = [token for token in run.tokens if token.kind is TokenType.SUBWORD]
        for _, word_subwords in groupby(subwords, lambda subword: subword.position):
            yield from self._subword_clauses(
                [subword.text for subword in word_subwords], 1 / (len(subwords) + len(terms))
            )

    def _subword_clauses(
        self, subwords: Sequence[str], weight: float
    ) -> Iterator[tuple[Clause, float]]:
        """Yield the subwords of one word as a phrase, and the significant ones alone too."""
        if len(subwords) == 1:
            alone = [subword for subword in subwords if subword not in self.stop_words]
        else:
            is_id = any(map(str.isdigit, subwords))
            alone = [
                subword
                for subword in subwords
                if self._is_significant(subword)
                and (len(subword) >= _MIN_ID_SUBWORD_LENGTH or not is_id)
            ]
            # As a phrase, the subwords of `S3` would match `it's 3`.
            if not is_id or all(len(subword) > 1 or subword.isdigit() for subword in subwords):
                yield Phrase(tuple(enumerate(map(Word, subwords)))), _PHRASE_WEIGHT
        yield from ((Word(subword), weight) for subword in alone)

    def _required_clause(self, run: Run) -> Clause:
        terms = _run_terms(run)
        if (noun := _korean_noun(run)) and (noun.is_certain or len(noun.text) > 1):
            return any_of(self._with_synonyms(_leaf(terms)), _noun_clause(noun.text))
        if len(terms) == 1:
            return _with_preferred(
                self._with_synonyms(self._with_edits(terms[0][1])), _exact_clauses(run)
            )
        # Either is enough, since `e-mail` may be written `email`.
        phrase = self._with_synonyms(Phrase(tuple(terms)))
        either = BooleanClause(should=((phrase, 1.0), *_compound_clauses(run)))
        return _with_preferred(either, _name_clauses(run))

    def _with_synonyms(self, leaf: Leaf) -> Clause:
        typed = tuple(term.text for term in leaf_terms(leaf))
        return next((match.clause(leaf) for match in self.synonyms if match.typed == typed), leaf)

    def _phrases_with_synonyms(self, runs: Sequence[Run]) -> Iterator[Clause]:
        terms = _position_terms(runs)
        words = tuple(term.text for _, term in terms)
        by_words = {match.typed: match for match in self.synonyms}
        for length in sorted(set(map(len, by_words)) - {1}):
            for start in range(len(words) - length + 1):
                if synonym_match := by_words.get(words[start : start + length]):
                    yield synonym_match.clause(_leaf(terms[start : start + length]))

    def _with_edits(self, term: Term) -> Term:
        """Allow edits in under half of a word, or every short word would match every other."""
        if isinstance(term, Pattern) or tokenizer.is_unspaced(term.text):
            return term
        return Word(term.text, min(self.edits, (len(term.text) - 1) // 2))


def positioned_terms(text: str) -> list[tuple[int, Term]]:
    """Return the terms of a text, each with its position."""
    return _position_terms(_runs(text))


def phrase_clause(text: str) -> Clause:
    """Return a clause that matches the text as a phrase."""
    runs = list(_runs(text))
    if not (terms := _position_terms(runs)):
        return NOTHING
    return _with_preferred(_leaf(terms), [name for run in runs for name in _name_clauses(run)])


def proximity_clause(text: str, distance: int) -> Clause:
    """Return a proximity clause, or a plain one if the text has fewer than two words."""
    terms = tuple(term for _, term in positioned_terms(text))
    return Near(terms, max(distance, 0)) if len(terms) > 1 else all_of(*terms)


def prefix_clause(text: str) -> Clause:
    """Return a phrase or term whose last word is matched as a prefix."""
    terms = positioned_terms(text)
    if not terms:
        return NOTHING
    position, last = terms.pop()
    terms.append((position, Pattern(tokenizer.fold_accents(last.text).rstrip("*") + "*")))
    return Phrase(tuple(terms)) if len(terms) > 1 else terms[0][1]


def wildcard_pattern(text: str) -> Pattern:
    """Return a wildcard pattern, normalized and accent-folded as indexed words are."""
    pieces = (tokenizer.fold_accents(tokenizer.normalize(piece)) for piece in _WILDCARD.split(text))
    return Pattern(re.sub(r"\*+", "*", "".join(pieces)))


def _runs(text: str) -> Sequence[Run]:
    """Tokenize query text. The parser does so for each word several times, so words are cached."""
    is_short = len(text) <= _MAX_CACHED_LENGTH
    return _cached_runs(text) if is_short else list(tokenizer.tokenize_runs(text))


@lru_cache(maxsize=256)
def _cached_runs(text: str) -> Sequence[Run]:
    return tuple(tokenizer.tokenize_runs(text))


def _position_terms(runs: Iterable[Run]) -> list[tuple[int, Term]]:
    terms, start = [], 0
    for run in runs:
        terms += [(start + position, term) for position, term in _run_terms(run)]
        start += len(run.starts)
    return terms


def _leaf(terms: Sequence[tuple[int, Term]]) -> Leaf:
    start, first = terms[0]
    return (
        Phrase(tuple((position - start, term) for position, term in terms))
        if len(terms) > 1
        else first
    )


def _korean_noun(run: Run) -> korean.Noun | None:
    """Return the run without its particle, if it is a Korean word that may end in one."""
    if not tokenizer.is_unspaced(run.tokens[0].text):
        return None
    return korean.strip_particle("".join(token.text[0] for token in run.tokens))


def _noun_clause(noun: str) -> Clause:
    """Return a clause that matches a Korean noun with any particle or none."""
    if len(noun) > 1:
        return _leaf(positioned_terms(noun))
    return Synonyms(Word(noun), tuple(map(Word, korean.bigrams_with_particles(noun))))


def _is_prose(run: Run) -> bool:
    """Whether each piece means something alone, as in `boundary-layer` but not `OPS-2217`."""
    first = run.tokens[0].text
    return tokenizer.is_unspaced(first) or _PROSE.fullmatch(first) is not None


def _with_preferred(required: Clause, preferred: Sequence[tuple[Clause, float]]) -> Clause:
    """Return a clause that matches as `required` does, and scores higher with `preferred`."""
    return BooleanClause(must=(required,), should=tuple(preferred)) if preferred else required


def _exact_clauses(run: Run) -> list[tuple[Clause, float]]:
    return _compound_clauses(run) + _name_clauses(run)


def _compound_clauses(run: Run) -> list[tuple[Clause, float]]:
    weight = _EXACT_PROSE_WEIGHT if _is_prose(run) else _EXACT_IDENTIFIER_WEIGHT
    return [(compound, weight) for compound in _words_of_type(run, TokenType.COMPOUND)]


def _name_clauses(run: Run) -> list[tuple[Clause, float]]:
    names = _words_of_type(run, TokenType.AFFIXED) + _words_of_type(run, TokenType.VERSION)
    return [(name, _EXACT_IDENTIFIER_WEIGHT) for name in names]


def _words_of_type(run: Run, kind: TokenType) -> list[Word]:
    return [Word(token.text) for token in run.tokens if token.kind is kind]


def _run_terms(run: Run) -> list[tuple[int, Term]]:
    words = _words_of_type(run, TokenType.WORD)
    if tokenizer.is_unspaced(words[0].text):
        if len(words) == 1:
            return [(0, Pattern(tokenizer.fold_accents(words[0].text) + "*"))]
        words.pop()  # In a document, the last character may start a bigram.
    return list(enumerate(words))


class _SynonymEntry(NamedTuple):
    """One word or phrase of a synonym group."""

    first: str
    """The first word, accent-folded. Entries are sorted by it."""
    words: tuple[str, ...]
    text: str
    group: tuple[str, ...]


_SYNONYM_ENTRIES: WeakKeyDictionary[Dictionary, list[_SynonymEntry]] = WeakKeyDictionary()
"""The sorted entries of each dictionary. The keys are weak, which bounds this cache."""


def find_synonyms(
    words: Sequence[str], dictionary: Dictionary, language: str | None, deadline: Deadline
) -> tuple[SynonymMatch, ...]:
    """Find the spans of a query's words that have synonyms in a collection's dictionary.

    If a language is given, a word also has the synonyms of its other forms.
    """

    def stems(forms: Sequence[str]) -> list[str]:
        return [stem(word, language) if language else fold_accents(word) for word in forms]

    entries = _sorted_entries(dictionary, deadline)
    deadline.charge(5 * PYTHON_STEP * len(words))
    folded, stemmed = list(map(fold_accents, words)), stems(words)
    found: dict[tuple[str, ...], set[str]] = {}
    for start in range(len(words)):
        # A stem without its last letter is a prefix of the word's forms: `happi` and `happy`.
        stem_prefix = stemmed[start][: max(len(stemmed[start]) - 1, 2)]
        for entry in _starting_with({stem_prefix, folded[start]}, entries):
            deadline.charge(2 * PYTHON_STEP * len(entry.words))
            span = slice(start, start + len(entry.words))
            if (
                stems(entry.words) == stemmed[span]
                or list(map(fold_accents, entry.words)) == folded[span]
            ):
                deadline.charge(20 * PYTHON_STEP * len(entry.group))
                found.setdefault(tuple(words[span]), set()).update({*entry.group} - {entry.text})
    return tuple(
        SynonymMatch.from_texts(typed, sorted(synonyms)[:_MAX_SYNONYMS])
        for typed, synonyms in found.items()
    )


def _starting_with(prefixes: set[str], entries: Sequence[_SynonymEntry]) -> Iterator[_SynonymEntry]:
    for start in prefixes:
        index = bisect_left(entries, start, key=lambda entry: entry.first)
        while index < len(entries) and entries[index].first.startswith(start):
            yield entries[index]
            index += 1


def _sorted_entries(dictionary: Dictionary, deadline: Deadline) -> list[_SynonymEntry]:
    if dictionary not in _SYNONYM_ENTRIES:
        deadline.charge(30 * PYTHON_STEP * dictionary.size)
        groups = [(term, *synonyms) for term, synonyms in dictionary.synonyms.items()]
        entries = (_make_entry(text, group) for group in groups for text in group)
        _SYNONYM_ENTRIES[dictionary] = sorted(entries)
    return _SYNONYM_ENTRIES[dictionary]


def _make_entry(text: str, group: tuple[str, ...]) -> _SynonymEntry:
    words = tuple(term.text for _, term in positioned_terms(text))
    return _SynonymEntry(fold_accents(words[0]), words, text, group)
