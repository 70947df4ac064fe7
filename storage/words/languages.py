"""The languages that have a stemmer, and stemming in them."""

import re
import threading

import Stemmer

from storage.words.accents import with_accented_endings
from storage.words.analysis import fold

# fmt: off
STEMMERS = {
    "ar": "arabic", "ca": "catalan", "cs": "czech", "da": "danish", "de": "german", "el": "greek",
    "en": "english", "eo": "esperanto", "es": "spanish", "et": "estonian", "eu": "basque",
    "fa": "persian", "fi": "finnish", "fr": "french", "ga": "irish", "hi": "hindi",
    "hu": "hungarian", "hy": "armenian", "id": "indonesian", "it": "italian", "lt": "lithuanian",
    "nb": "norwegian", "ne": "nepali", "nl": "dutch", "nn": "norwegian", "no": "norwegian",
    "pl": "polish", "pt": "portuguese", "ro": "romanian", "ru": "russian", "sr": "serbian",
    "sv": "swedish", "ta": "tamil", "tr": "turkish", "yi": "yiddish",
}
# fmt: on

STEMMER_VERSION: str = Stemmer.version()
_INSTALLED = frozenset(Stemmer.algorithms())

# Punctuation that writers may as well leave out. Without its apostrophe `we'll` is another word,
# and without its hyphen `1-2` is another number.
_JOINED = re.compile(r"[^\W_]++(?:(?>(?<!\d)[-_]|[-_](?!\d)|'(?=t\Z|[^\W_]{3}))[^\W_]++)++")
_INITIALS = re.compile(r"[^\W\d_](?:\.[^\W\d_])+")
_NO_JOINERS = str.maketrans("", "", "-_'.")


class _Stemmers(threading.local):
    """A Snowball stemmer keeps state as it works, so each thread has its own."""

    def __init__(self) -> None:
        self.by_language: dict[str, Stemmer.Stemmer] = {}


_stemmers = _Stemmers()


def stemmed_languages() -> dict[str, str]:
    """The name of the stemmer for each code that has one."""
    return {code: name for code, name in STEMMERS.items() if name in _INSTALLED}


def language_of(tag: str, default: str = "en") -> str:
    """The name of the stemmer for a tag such as `pt_BR`, else that for the default tag."""
    for candidate in (tag, default):
        name = STEMMERS.get(re.split("[-_]", candidate.lower())[0], "")
        if name in _INSTALLED:
            return name
    return "english"


def stem(word: str, language: str) -> str:
    """Stems a normalised word. Accents go afterwards, since the stemmers' rules need them."""
    if (word.isascii() and not word.isalpha()) or word.isupper():
        return word
    stemmer = _stemmers.by_language.get(language)
    if stemmer is None:
        stemmer = _stemmers.by_language[language] = Stemmer.Stemmer(language, 0)
    return fold(stemmer.stemWord(word) or word)


def root(word: str, language: str) -> str:
    """What the index files a word under: its stem, which `wi-fi` shares with `wifi`."""
    if not word.isalnum() and (_JOINED.fullmatch(word) or _INITIALS.fullmatch(word)):
        word = word.translate(_NO_JOINERS)
    return stem(word, language)


def possible_roots(word: str, language: str) -> set[str]:
    """The roots to search for, since accents may be missing from the query or the document."""
    bare = fold(word)
    others = with_accented_endings(word, language) if bare == word else [bare]
    return {root(spelling, language) for spelling in (word, *others)}
