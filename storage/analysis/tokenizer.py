"""Turns text into tokens, the same way for documents and for queries.

Text is first cut into chunks at ASCII white space and punctuation, which is done on bytes at the
speed of C. Only distinct chunks then go through the rules below.
"""

import re
import string
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

MAX_WORD_LENGTH = 128
_MAX_PARTS = 8
_MAX_RUN_WITH_NAMES = 512
"""A longer one is data, which could take long to look through."""
_ACRONYM_LENGTHS = range(2, 6)

_IN_CHUNKS = (string.ascii_letters + string.digits + "-_./:@'\\+#").encode()
SPACE_OUT = bytes(byte if byte > 127 or byte in _IN_CHUNKS else 32 for byte in range(256))
"""A table for `bytes.translate`, after which `split()` gives the chunks."""

_MARKS = "".join(c for c in map(chr, range(0x300, 0xFE30)) if unicodedata.category(c)[0] == "M")
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
    "\u1100-\u11ff\u3130-\u318f\uac00-\ud7ff"  # Hangul
    "\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana
    "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)
_INVISIBLE = "\u00ad\u200c\u200d\u2060"
_LETTER = rf"[^\W_{_UNSPACED}]"
_WORD = rf"{_LETTER}+(?:[{_MARKS}{_INVISIBLE}]+{_LETTER}*)*(?:\+\+(?![^\W\d])|#(?![\w#]))?"
_JOINER = r"[-_./:@'\\\u2019\u2010\u2011]+"
_CHARACTER = rf"(?:[\u1100-\u115f][\u1160-\u11ff]+|(?=\w)[{_UNSPACED}])[{_MARKS}\uff9e\uff9f]*"

_WORDS = re.compile(_WORD)
_CHARACTERS = re.compile(_CHARACTER)
_RUNS = re.compile(
    rf"(?P<unspaced>(?:{_CHARACTER})++)"
    rf"|[-_.@]{{0,4}}+(?P<joined>{_WORD}(?:{_JOINER}{_WORD})*+)_{{0,4}}"
)
_AFFIXED = re.compile(
    rf"(?<![\w.@-])(?:--?|[.@])(?=[^\W\d]){_WORD}(?:[-_]{_WORD})*+"  # --force, .env, @timestamp
    rf"|(?<!\w)(?:_++{_WORD}(?:_+{_WORD})*+_*|(?>{_WORD})(?:_+{_WORD})*+_+)"  # _id, class_
)
_EMPHASIS = re.compile(r"_[^_](?:.*[^_])?_")
_VERSION = re.compile(r"(?<![0-9])[0-9]++(?:\.[0-9]++)+")
_ASCII_WORD = re.compile(rb"[A-Za-z0-9]++(?![\x80-\xff+#])")
_NAME_AND_NUMBER = re.compile(r"([^\W\d]+)(\d+)|(\d+)([^\W\d]+)")

_PLAIN_FORMS = str.maketrans("\u2019\u2010", "'-", _INVISIBLE)
# Marks go only where writers leave them out. In й, が or कि they make another letter.
_OPTIONAL_MARKS = re.compile(
    "(?<=[a-z\u03b1-\u03c9])[\u0300-\u036f]+|(?<=\u0435)\u0308|[\u0591-\u05c7\u064b-\u065f\u0640]"
)
_BARE_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "ħ": "h", "æ": "ae", "œ": "oe", "þ": "th"}
)


class Role(Enum):
    WORD = auto()
    """Has a position of its own. Phrases are made of these."""
    WHOLE = auto()
    """Words joined by punctuation, as in `OPS-2217`, at the position of the first."""
    PART = auto()
    """A piece of a word, as `retry` is of `maxRetry`, at the position of that word."""
    AFFIXED = auto()
    """A name with the punctuation at its ends, as in `_id`, `.env` and `--force`."""
    VERSION = auto()
    """A dotted number inside something longer, as `3.11.4` is in `v3.11.4`."""
    SERIES = auto()
    """The start of a dotted number, as `3.11` is of `3.11.4`."""
    ACRONYM = auto()
    """A short word in capitals. It keeps them, which tells `WHO` from `who`."""


class Token(NamedTuple):
    text: str
    """Normalised and in lower case unless it is an acronym, with its accents."""
    position: int
    role: Role


class Run(NamedTuple):
    """A word, a compound, or a stretch of a script that is written without spaces."""

    tokens: list[Token]
    """Their positions count from the start of the run."""
    starts: list[int]
    """For each position, its offset in the text in bytes of UTF-8."""

    @property
    def spelling(self) -> str | None:
        """The text of the token that covers the whole run, if one does."""
        first = self.tokens[0]
        width = 2 if is_unspaced(first.text) else 1
        return first.text if first.role is Role.WHOLE or len(self.starts) <= width else None


def normalise(word: str) -> str:
    if word.isascii():
        return word.lower()[:MAX_WORD_LENGTH]
    composed = unicodedata.normalize("NFKC", word.replace("İ", "i")).casefold()
    return "".join(composed.translate(_PLAIN_FORMS).split())[:MAX_WORD_LENGTH]


def fold(word: str) -> str:
    """A normalised word without its accents."""
    if word.isascii():
        return word
    bare = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", bare).translate(_BARE_LETTERS) or word


def is_unspaced(word: str) -> bool:
    return not word.isascii() and _CHARACTERS.match(word) is not None


def is_one_character(word: str) -> bool:
    """Whether the word is a single character of a script that is indexed in pairs."""
    return not word.isascii() and _CHARACTERS.fullmatch(word) is not None


def first_character(pair: str) -> str:
    """Of a token of an unspaced script, with its marks."""
    character = _CHARACTERS.match(pair)
    return character[0] if character else pair[:1]


def runs(text: str) -> Iterator[Run]:
    offset = read = 0
    for run in _RUNS.finditer(text):
        pieces, starts = [], []
        for piece in (_CHARACTERS if run["unspaced"] else _WORDS).finditer(text, *run.span()):
            offset += len(text[read : piece.start()].encode(errors="replace"))
            read = piece.start()
            pieces.append(piece[0])
            starts.append(offset)
        tokens = _pairs(pieces) if run["unspaced"] else _compound(run["joined"], pieces)
        if not run[0].isalnum() and len(run[0]) <= _MAX_RUN_WITH_NAMES:
            tokens += _names(run[0], run["joined"])
        yield Run(tokens, starts)


def word_end(body: bytes, start: int, characters: int) -> int:
    """Where the word at byte `start` ends. In an unspaced script it has so many `characters`."""
    if plain := _ASCII_WORD.match(body, start):
        return plain.end()
    text = body[start : start + 4 * MAX_WORD_LENGTH].decode(errors="ignore")
    end = 0
    for _ in range(characters):
        if character := _CHARACTERS.match(text, end):
            end = character.end()
    if not end and (word := _WORDS.match(text)):
        end = word.end()
    return start + len(text[:end].encode())


def _pairs(characters: list[str]) -> list[Token]:
    """Each character with the next, and the last alone, so that every one starts a token."""
    return [
        Token(normalise(first + second), position, Role.WORD)
        for position, (first, second) in enumerate(pairwise([*characters, ""]))
    ]


def _compound(whole: str, words: list[str]) -> list[Token]:
    tokens = []
    if len(words) > 1 and len(whole) <= MAX_WORD_LENGTH:
        tokens.append(Token(normalise(whole), 0, Role.WHOLE))
    for position, word in enumerate(words):
        tokens.append(Token(normalise(word), position, Role.WORD))
        if not (word.isalpha() and word[1:].islower()):
            parts = dict.fromkeys(map(normalise, _parts(word)))
            tokens += (Token(part, position, Role.PART) for part in parts if part)
            if word.isupper() and word.isalpha() and len(word) in _ACRONYM_LENGTHS:
                tokens.append(Token(normalise(word).upper(), position, Role.ACRONYM))
    return tokens


def _names(text: str, whole: str | None) -> list[Token]:
    """What punctuation makes of a run besides its `whole`. `text` has that at its ends too."""
    found = [
        (name[0], name.start(), Role.AFFIXED)
        for name in _AFFIXED.finditer(text)
        if not _EMPHASIS.fullmatch(name[0])
    ]
    for version in _VERSION.finditer(text):
        numbers = version[0].split(".", _MAX_PARTS)
        series = (".".join(numbers[:count]) for count in range(2, len(numbers)))
        found += ((each, version.start(), Role.SERIES) for each in series)
        if version[0] != whole:
            found.append((version[0], version.start(), Role.VERSION))
    if not (found and whole):
        return []
    ends = [word.end() for word in _WORDS.finditer(text)]
    return [Token(normalise(name), bisect_right(ends, start), role) for name, start, role in found]


def _parts(word: str) -> list[str]:
    if len(word) > MAX_WORD_LENGTH or word.isdigit():
        return []
    if word[-1] in "+#":
        return [word.rstrip("+#")]
    cuts = [
        at
        for at in range(1, len(word))
        if word[at].isupper() and (word[at - 1].islower() or _starts_capitalised(word, at))
    ]
    if cuts:
        # Many humps mean encoded data, not a name.
        edges = [0, *cuts, len(word)] if len(cuts) < _MAX_PARTS else []
        return [word[start:end] for start, end in pairwise(edges)]
    numbered = _NAME_AND_NUMBER.fullmatch(word)
    return [part for part in numbered.groups() if part] if numbered else []


def _starts_capitalised(word: str, at: int) -> bool:
    """True at the S of `HTTPServer`, but not at the L of `URLs`."""
    following = word[at + 1 : at + 3]
    return len(following) == 2 and following.isalpha() and following.islower()
