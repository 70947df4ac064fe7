"""Finds the stretches of a query that a collection has synonyms for."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from storage.collections.dictionaries import Dictionary
from storage.search.budget import PYTHON_STEP, Budget
from storage.search.queries import wording
from storage.search.queries.wording import Synonymy
from storage.words.analysis import fold
from storage.words.languages import stem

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
    words: Sequence[str], dictionary: Dictionary, language: str | None, budget: Budget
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


def _entries(dictionary: Dictionary, budget: Budget) -> list[_Entry]:
    if dictionary not in _ENTRIES:
        budget.spend(30 * PYTHON_STEP * dictionary.size)
        groups = [(term, *synonyms) for term, synonyms in dictionary.synonyms.items()]
        entries = (_entry(text, group) for group in groups for text in group)
        _ENTRIES[dictionary] = sorted(entries)
    return _ENTRIES[dictionary]


def _entry(text: str, group: tuple[str, ...]) -> _Entry:
    words = tuple(term.text for _, term in wording.sequence(text))
    return _Entry(fold(words[0]), words, text, group)
