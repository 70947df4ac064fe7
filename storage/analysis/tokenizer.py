"""The tokenizer, which is the same for documents and for queries.

It emits words, emoji, compounds and their subwords, and character bigrams for scripts written
without spaces (CJK, Thai and others).

The segment builder first splits text into chunks at ASCII white space and punctuation, which is
done on bytes at the speed of C. Only distinct chunks then go through the rules below.
"""

import re
import string
import unicodedata
from bisect import bisect_right
from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from storage.patterns import compile_lazily

MAX_WORD_LENGTH = 128
_MAX_SUBWORDS = 8
_MAX_RUN_WITH_NAMES = 512
"""A longer run is encoded data, and scanning it for names and versions could be slow."""
_ACRONYM_LENGTHS = range(2, 6)

_CHUNK_BYTES = (string.ascii_letters + string.digits + "-_./:@'\\+#").encode()
SEPARATORS_TO_SPACES = bytes(
    byte if byte > 127 or byte in _CHUNK_BYTES else 32 for byte in range(256)
)
"""A table for `bytes.translate`, after which `split()` gives the chunks."""


def _mark_ranges() -> str:
    """Return the combining marks for a character class, in which ranges are quickest to compile."""
    ranges = []
    # Between these spans are Han, Yi, Hangul and private use, which have no marks.
    for first, end in ((0x300, 0x3400), (0xA500, 0xAC00), (0xFB00, 0xFE30)):
        categories = "".join(map(unicodedata.category, map(chr, range(first, end))))[::2]
        for run in re.finditer("M+", categories):
            ranges.append(f"{chr(first + run.start())}-{chr(first + run.end() - 1)}")
    return "".join(ranges)


_MARKS = _mark_ranges()
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Myanmar, Khmer
    "\u1100-\u11ff\u3130-\u318f\uac00-\ud7ff"  # Hangul
    "\u3040-\u30ff\u31f0-\u31ff\uff66-\uff9f"  # kana
    "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af"  # Han
)
_INVISIBLE = "\u00ad\u200c\u200d\u2060\ufe0e\ufe0f"
_LETTER = rf"[^\W_{_UNSPACED}]"
_WORD = rf"(?:{_LETTER}++[{_MARKS}{_INVISIBLE}]*+)++(?:\+\+(?![^\W\d])|#(?![\w#]))?"
_JOINER = r"[-_./:@'\\\u2019\u2010\u2011]+"
_CHARACTER = rf"(?:[\u1100-\u115f][\u1160-\u11ff]+|(?=\w)[{_UNSPACED}])[{_MARKS}\uff9e\uff9f]*"
_SKIN_TONES = "\U0001f3fb-\U0001f3ff"
_PICTOGRAPH = (
    "[\u2194-\u2199\u21a9\u21aa\u231a\u231b\u2328\u23cf\u23e9-\u23fa\u25aa\u25ab\u25b6\u25c0"
    "\u25fb-\u25fe\u2600-\u2775\u2794-\u27bf\u2934\u2935\u2b05-\u2b07\u2b1b\u2b1c\u2b50\u2b55"
    "\U0001f004\U0001f0cf\U0001f170-\U0001f18f\U0001f191-\U0001f19a\U0001f300-\U0001f6ff"
    "\U0001f7e0-\U0001f7f0\U0001f90c-\U0001f9ff\U0001fa70-\U0001faff]"
    f"[\ufe0e\ufe0f{_SKIN_TONES}\U000e0020-\U000e007f]{{0,8}}+"
)
_EMOJI = rf"[\U0001f1e6-\U0001f1ff]{{2}}|{_PICTOGRAPH}(?:\u200d{_PICTOGRAPH}){{0,7}}+"
"""A flag, or pictographs with their modifiers that zero-width joiners make into one."""

_EMOJIS = compile_lazily(_EMOJI)
_EMOJI_VARIATIONS = re.compile(f"[{_SKIN_TONES}]|(?<=.)[\u2640\u2642]")
_WORDS = compile_lazily(_WORD)
_CHARACTERS = compile_lazily(_CHARACTER)
_RUNS = compile_lazily(
    rf"(?P<unspaced>(?:{_CHARACTER})++)"
    rf"|(?:(?<![\w#/])#(?=[^\W\d])|[-_.@]{{0,4}}+)"
    rf"(?P<joined>{_WORD}(?:{_JOINER}{_WORD})*+)_{{0,4}}"
    rf"|(?P<emoji>{_EMOJI})"
)
_AFFIXED = compile_lazily(
    rf"(?<![\w.@-])(?:--?|[.@#])(?=[^\W\d]){_WORD}(?:[-_]{_WORD})*+"  # --force, .env, #tag
    rf"|(?<!\w)(?:_++{_WORD}(?:_+{_WORD})*+_*|(?>{_WORD})(?:_+{_WORD})*+_+)"  # _id, class_
)
_EMPHASIS = re.compile(r"_[^_](?:.*[^_])?_")
_VERSION = re.compile(r"(?<![0-9])[0-9]++(?:\.[0-9]++)+")
_ASCII_WORD = re.compile(rb"[A-Za-z0-9]++(?![\x80-\xff+#])")
_NAME_AND_NUMBER = re.compile(r"([^\W\d]+)(\d+)|(\d+)([^\W\d]+)")

_PLAIN_FORMS = str.maketrans("\u2019\u2010", "'-", _INVISIBLE)
# Only marks that writers omit are folded. In й, が or कि the mark makes another letter.
_OPTIONAL_MARKS = re.compile(
    "(?<=[a-z\u03b1-\u03c9])[\u0300-\u036f]+|(?<=\u0435)\u0308|[\u0591-\u05c7\u064b-\u065f\u0640]"
    "|\u093c"  # The nukta of Devanagari.
)
_FOLDED_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "ħ": "h", "æ": "ae", "œ": "oe", "þ": "th"}
    | {"\u0901": "\u0902"}  # Hindi writes either sign for a nasal vowel.
    | {
        chr(zero + digit): str(digit)
        for zero in (0x660, 0x6F0, 0x966, 0x9E6)  # Arabic, Persian, Devanagari, Bengali
        for digit in range(10)
    }
)


class TokenType(Enum):
    """What a token represents. Several tokens of different types may share a position."""

    WORD = auto()
    """A word, an emoji or a bigram, which has a position of its own. Phrases are made of these."""
    COMPOUND = auto()
    """Words joined by punctuation, as in `OPS-2217`, at the position of the first word."""
    SUBWORD = auto()
    """A piece of a word, as `retry` is of `maxRetry`, at the position of that word."""
    AFFIXED = auto()
    """A name with the punctuation at its ends, as in `_id`, `.env`, `--force` and `#tag`."""
    VERSION = auto()
    """A dotted number inside something longer, as `3.11.4` is in `v3.11.4`."""
    VERSION_PREFIX = auto()
    """The start of a dotted number, as `3.11` is of `3.11.4`."""
    ACRONYM = auto()
    """A short word in capitals. It keeps them, which tells `WHO` from `who`."""


class Token(NamedTuple):
    text: str
    """The normalized text, with its accents. It is in lower case, except in an acronym."""
    position: int
    kind: TokenType


class Run(NamedTuple):
    """The tokens of a word, of a compound, or of consecutive characters of an unspaced script."""

    tokens: list[Token]
    """Token positions count from the start of the run."""
    starts: list[int]
    """The UTF-8 byte offset in the text of each position."""

    @property
    def spelling(self) -> str | None:
        """The text of the token that covers the whole run, if one does."""
        first = self.tokens[0]
        width = 2 if is_unspaced(first.text) else 1
        return first.text if first.kind is TokenType.COMPOUND or len(self.starts) <= width else None


def normalize(word: str) -> str:
    """Apply NFKC and case folding, drop invisible characters, and truncate to the length limit."""
    if word.isascii():
        return word.lower()[:MAX_WORD_LENGTH]
    composed = unicodedata.normalize("NFKC", word.replace("İ", "i")).casefold()
    return "".join(composed.translate(_PLAIN_FORMS).split())[:MAX_WORD_LENGTH]


def fold_accents(word: str) -> str:
    """Remove the accents from a normalized word."""
    if word.isascii():
        return word
    folded = _OPTIONAL_MARKS.sub("", unicodedata.normalize("NFD", word))
    return unicodedata.normalize("NFC", folded).translate(_FOLDED_LETTERS) or word


def base_emoji(word: str) -> str | None:
    """Return a normalized emoji without its skin tones and gender sign, or None for a word."""
    return (_EMOJI_VARIATIONS.sub("", word) or word) if _EMOJIS.match(word) else None


def is_unspaced(word: str) -> bool:
    """Whether the word is in a script that is written without spaces."""
    return not word.isascii() and _CHARACTERS.match(word) is not None


def is_one_character(word: str) -> bool:
    """Whether the word is a single character of a script that is indexed as bigrams."""
    return not word.isascii() and _CHARACTERS.fullmatch(word) is not None


def first_character(bigram: str) -> str:
    """Return the first character of a bigram, with its combining marks."""
    character = _CHARACTERS.match(bigram)
    return character[0] if character else bigram[:1]


def tokenize_runs(text: str) -> Iterator[Run]:
    """Split text into runs of tokens, in reading order."""
    if text.isascii() and text.isalpha() and text.islower():  # Most words of a query are so.
        yield Run([Token(normalize(text), 0, TokenType.WORD)], [0])
        return
    offset = consumed = 0
    for run in _RUNS.finditer(text):
        pieces, starts = [], []
        piece_pattern = _WORDS if run["joined"] else _CHARACTERS if run["unspaced"] else _EMOJIS
        for piece in piece_pattern.finditer(text, *run.span()):
            offset += len(text[consumed : piece.start()].encode(errors="replace"))
            consumed = piece.start()
            pieces.append(piece[0])
            starts.append(offset)
        if run["emoji"]:
            yield Run([Token(normalize(run[0]), 0, TokenType.WORD)], starts)
            continue
        tokens = _bigrams(pieces) if run["unspaced"] else _word_tokens(run["joined"], pieces)
        if not run[0].isalnum() and len(run[0]) <= _MAX_RUN_WITH_NAMES:
            tokens += _name_tokens(run[0], run["joined"])
        yield Run(tokens, starts)


def find_word_end(body: bytes, start: int, characters: int) -> int:
    """Return the byte offset at which the word that begins at byte `start` ends.

    In an unspaced script, the word is taken to be `characters` long.
    """
    if plain := _ASCII_WORD.match(body, start):
        return plain.end()
    text = body[start : start + 4 * MAX_WORD_LENGTH].decode(errors="ignore")
    end = 0
    for _ in range(characters):
        if character := _CHARACTERS.match(text, end):
            end = character.end()
    if not end and (word := _WORDS.match(text) or _EMOJIS.match(text)):
        end = word.end()
    return start + len(text[:end].encode())


def other_forms(word: str) -> list[tuple[str, TokenType]]:
    """Return the subwords and the acronym that share the position of a word as it is written."""
    subwords = dict.fromkeys(map(normalize, _split_subwords(word)))
    forms = [(subword, TokenType.SUBWORD) for subword in subwords if subword]
    if word.isupper() and word.isalpha() and len(word) in _ACRONYM_LENGTHS:
        forms.append((normalize(word).upper(), TokenType.ACRONYM))
    return forms


def _bigrams(characters: list[str]) -> list[Token]:
    """Pair each character with the next, and emit the last alone, so that each starts a token."""
    return [
        Token(normalize(first + second), position, TokenType.WORD)
        for position, (first, second) in enumerate(pairwise([*characters, ""]))
    ]


def _word_tokens(compound: str, words: list[str]) -> list[Token]:
    tokens = []
    if len(words) > 1 and len(compound) <= MAX_WORD_LENGTH:
        tokens.append(Token(normalize(compound), 0, TokenType.COMPOUND))
    for position, word in enumerate(words):
        tokens.append(Token(normalize(word), position, TokenType.WORD))
        if not (word.isalpha() and word[1:].islower()):
            tokens += [Token(form, position, kind) for form, kind in other_forms(word)]
    return tokens


def _name_tokens(text: str, compound: str | None) -> list[Token]:
    """Return the affixed names and version numbers in a run.

    `text` is the run with the punctuation at its ends, and `compound` is the run without it.
    """
    names = [
        (name[0], name.start(), TokenType.AFFIXED)
        for name in _AFFIXED.finditer(text)
        if not _EMPHASIS.fullmatch(name[0])
    ]
    for version in _VERSION.finditer(text):
        numbers = version[0].split(".", _MAX_SUBWORDS)
        prefixes = (".".join(numbers[:count]) for count in range(2, len(numbers)))
        names += ((prefix, version.start(), TokenType.VERSION_PREFIX) for prefix in prefixes)
        if version[0] != compound:
            names.append((version[0], version.start(), TokenType.VERSION))
    if not (names and compound):
        return []
    ends = [word.end() for word in _WORDS.finditer(text)]
    return [Token(normalize(name), bisect_right(ends, start), kind) for name, start, kind in names]


def _split_subwords(word: str) -> list[str]:
    """Split a word at camelCase boundaries, between letters and digits, or before `++` or `#`."""
    if len(word) > MAX_WORD_LENGTH or word.isdigit():
        return []
    if word[-1] in "+#":
        return [word.rstrip("+#")]
    has_one_case = word.islower() or word.isupper()
    boundaries = [
        index
        for index in range(1, 0 if has_one_case else len(word))
        if word[index].isupper()
        and (word[index - 1].islower() or _starts_capitalized_word(word, index))
    ]
    if boundaries:
        # So many case changes mean encoded data, not a name.
        edges = [0, *boundaries, len(word)] if len(boundaries) < _MAX_SUBWORDS else []
        return [word[start:end] for start, end in pairwise(edges)]
    numbered = _NAME_AND_NUMBER.fullmatch(word)
    return [subword for subword in numbered.groups() if subword] if numbered else []


def _starts_capitalized_word(word: str, index: int) -> bool:
    """Whether a capitalized word starts here: at the S of `HTTPServer`, not the L of `URLs`."""
    following = word[index + 1 : index + 3]
    return len(following) == 2 and following.isalpha() and following.islower()
