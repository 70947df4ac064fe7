"""Query expansion to the indexed words that contain a query's word, which no stemmer finds.

These are compounds, Hebrew words with prefixes, and Turkish words with chains of suffixes.
"""

import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from storage.analysis.compounds import COMPOUNDING_LANGUAGES, Constituent
from storage.analysis.languages import stem, stop_words
from storage.analysis.tokenizer import fold_accents

_HEBREW_WORD = re.compile("[א-ת]{2,}")
_HEBREW_PREFIXES = frozenset(
    conjunction + relative + preposition
    for conjunction in ("", "\u05d5")
    for relative in ("", "ש", "כש")
    for preposition in ("", "ה", "ב", "כ", "ל", "מ", "מה")
)
_HEBREW_ARTICLE = "ה"
_MIN_HEBREW_BASE = 3
_TURKISH_ROOT_LENGTH = 5


class RelatedWords(NamedTuple):
    """A description of the words that are related to a query's word. They have no accents."""

    substrings: Collection[str]
    """Every related word contains one of these."""
    accepts: Callable[[str], bool]


def may_have_related_words(word: str, languages: Iterable[str]) -> bool:
    """Quickly rule out the words for which `related_words` finds none in any of the languages."""
    return not word.isascii() or any(
        language in COMPOUNDING_LANGUAGES or language == "turkish" for language in languages
    )


def related_words(word: str, language: str, has_stem: Callable[[str], bool]) -> RelatedWords | None:
    """Describe the words of a language that are related to a normalized word, if any can be.

    `has_stem` tells whether the index has a word of that language with a given stem.
    """
    folded = fold_accents(word)
    if not folded.isalpha() or folded.isupper() or word in stop_words(language):
        return None
    if _HEBREW_WORD.fullmatch(folded):
        bases = _hebrew_bases(folded)
        forms = {prefix + base for prefix in _HEBREW_PREFIXES for base in bases}
        return RelatedWords(bases, forms.__contains__)
    if language in COMPOUNDING_LANGUAGES:
        constituent = Constituent(word, language, has_stem)
        return RelatedWords(constituent.spellings, constituent.is_part_of)
    if language == "turkish" and len(folded) >= _TURKISH_ROOT_LENGTH:
        # The stemmer cuts one word at different places, depending on its suffixes.
        root = folded[: max(_TURKISH_ROOT_LENGTH, len(stem(word, language)) - 3)]
        return RelatedWords([root], lambda other: other.startswith(root) and other.isalpha())
    return None


def _hebrew_bases(word: str) -> set[str]:
    """Return the word, and what remains of it without each run of letters that may be a prefix."""
    return {word} | {
        base
        for prefix in _HEBREW_PREFIXES
        if len(base := word.removeprefix(prefix))
        >= _MIN_HEBREW_BASE - prefix.endswith(_HEBREW_ARTICLE)
    }
