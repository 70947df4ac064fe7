"""Tell English from other languages, by script and by stop words.

A document's `lang` does not settle it, since text in any language is stored under the default.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from storage.analysis.languages import stemmed_languages, stop_words
from storage.analysis.tokenizer import normalize

_WORD = re.compile(r"(?<![\w./-])[^\W\d_]++(?![\w/-]|\.\w)")
"""A word of prose, and not a part of a name such as `de-DE` or `example.com`."""
_MAX_NON_ASCII_SHARE = 0.15
_MIN_FOREIGN_WORDS = 2
"""A single word proves nothing, as `Los Angeles` and `die casting` show."""
_MIN_WORDS_TO_JUDGE = 100
_MIN_ENGLISH_SHARE = 0.04

_ENGLISH = stop_words("english")
_OTHERS = [stop_words(name) for name in {*stemmed_languages().values()} - {"english"}]
_ONLY_ENGLISH = _ENGLISH.difference(*_OTHERS)


def is_english_tag(lang: str) -> bool:
    """Whether a language tag is English, or says nothing."""
    return re.split("[-_]", lang.lower())[0] in ("en", "eng", "und", "")


def looks_foreign(text: str) -> bool:
    """Whether a text shows signs of another language. Code and lists of names show none."""
    if not text.isascii():
        letters = [letter for letter in unicodedata.normalize("NFKC", text) if letter.isalpha()]
        if sum(not letter.isascii() for letter in letters) > _MAX_NON_ASCII_SHARE * len(letters):
            return True
    words = {word for word in _words(text) if len(word) > 1}
    english = len(words & _ENGLISH)
    return any(
        len(found := words & other) > english and len(found - _ENGLISH) >= _MIN_FOREIGN_WORDS
        for other in _OTHERS
    )


def lacks_english(texts: Sequence[str]) -> bool:
    """Whether long texts have too few English stop words, as in a language that has no list."""
    counts = Counter(word for text in texts for word in _words(text))
    english = sum(counts[word] for word in _ONLY_ENGLISH)
    return counts.total() >= _MIN_WORDS_TO_JUDGE and english < _MIN_ENGLISH_SHARE * counts.total()


def _words(text: str) -> list[str]:
    return list(map(normalize, _WORD.findall(unicodedata.normalize("NFC", text))))
