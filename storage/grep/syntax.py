"""Translating a pattern into the RE2 expression that is run, and locating its syntax errors."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import re2

from storage.errors import Invalid, TooLarge

MAX_PATTERN_LENGTH = 10_000

_MAX_UNICODE_CLASSES = 50
"""RE2 holds the GIL while it parses, and each class such as `\\pL` has hundreds of ranges."""
_MAX_QUOTED_LENGTH = 40

_Token = re.Match[str]
_TOKEN = re.compile(
    r"""\\Q(?P<quoted>.*?)(?:\\E|\Z)
    | \\[pPx]\{[^}]{0,40}\} | \\[pP]\w | \\x\w\w | \\[0-7]{2,3} | \\.
    | (?P<count>\{[0-9]+,?[0-9]*\})
    | \[\^?+\]?+(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*+\]?
    | \(\?P?<\w+> | \(\?(?P<flags>[imsU-]*)[:)]
    | (?P<text>[^\\\[()|^$.*+?{]+) | .""",
    re.S | re.X,
)
_UNICODE_CLASS = re.compile(r"\\[pP]")
_LINE_FEED = re.compile(r"\n|\\(?:n|x0[aA]|x\{0*[aA]\}|012)|\[(?:\\s\\S|\\S\\s)\]")
_CARRIAGE_RETURN = re.compile(r"\r|\\(?:r|x0[dD]|x\{0*[dD]\}|015)")
_ESCAPED_PUNCTUATION = re.compile(r"\\[^0-9A-Za-z]")
_ASCII_RUN = re.compile(r"[ -~]+(?![^\x00-\x7f])")
"""Printable ASCII, without a last letter that a combining mark may change."""
_BYTE_ORDER_MARK = re.compile(r"\ufeff|\\x\{0*(?i:feff)\}")


class Expression(NamedTuple):
    """A pattern in RE2's syntax, with what it needs of the text."""

    source: str
    is_multiline: bool
    """Whether it asks for a line break, and so may match across lines."""
    has_carriage_return: bool
    has_byte_order_mark: bool
    required_strings: Sequence[Sequence[str]]
    """For each alternative, ASCII strings that its every match has, in some case."""
    has_text_anchor: bool = False
    """Whether it tests for the start or the end of the whole text."""
    folds_case: bool = False
    """Whether a flag makes any part of it case-insensitive."""


def translate(pattern: str, *, regex: bool) -> Expression:
    """Translate a literal or a regex, so that its letters match in NFC and in NFD."""
    if not pattern:
        raise Invalid("the pattern is empty")
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise TooLarge(
            f"the pattern has {len(pattern):,} characters, and the limit is {MAX_PATTERN_LENGTH:,}"
        )
    pattern = pattern.replace("\r\n", "\n")
    if not regex:
        source, required = _in_both_forms(pattern, re2.escape), [_ASCII_RUN.findall(pattern)]
        return Expression(source, "\n" in pattern, "\r" in pattern, "\ufeff" in pattern, required)
    if len(_UNICODE_CLASS.findall(pattern)) > _MAX_UNICODE_CLASSES:
        raise TooLarge(f"a regex takes at most {_MAX_UNICODE_CLASSES} classes such as \\pL")
    tokens = list(_TOKEN.finditer(pattern))
    _check_syntax(pattern, tokens)
    _check_word_boundaries(pattern, tokens)
    flags = [token["flags"].partition("-") for token in tokens if token["flags"]]
    return Expression(
        "".join(map(_translate_token, tokens)),
        _asks_for(_LINE_FEED, tokens) or any("s" in enabled for enabled, _, _ in flags),
        _asks_for(_CARRIAGE_RETURN, tokens),
        _asks_for(_BYTE_ORDER_MARK, tokens),
        _required_strings(tokens),
        any(token[0] in (r"\A", r"\z") for token in tokens)
        or any("m" in disabled for _, _, disabled in flags),
        any("i" in enabled for enabled, _, _ in flags),
    )


def compile_re2(source: str, **settings: object) -> Any:
    """Compile an expression over UTF-8 bytes, with some of `re2.Options`. Raises `re2.error`."""
    options = re2.Options()
    for name, value in (settings | {"log_errors": False}).items():
        setattr(options, name, value)
    try:
        return re2.compile(source.encode(), options)
    finally:
        re2.purge()  # Its cache would keep 128 patterns, each with up to 8 MiB of DFA states.


def _translate_token(token: _Token) -> str:
    if token["quoted"] is not None:
        return _in_both_forms(token["quoted"], re2.escape)
    return _in_both_forms(token[0], str) if token["text"] else token[0]


def _in_both_forms(text: str, escape: Callable[[str], str]) -> str:
    """Return an expression for a text, with an alternation wherever NFC and NFD differ."""
    if text.isascii():
        return escape(text)
    starts = [index for index, character in enumerate(text) if not (index and _combines(character))]
    parts = []
    for start, end in pairwise([*starts, len(text)]):
        cluster = text[start:end]
        forms = {cluster, *(unicodedata.normalize(form, cluster) for form in ("NFC", "NFD"))}
        alternation = f"(?:{'|'.join(map(re2.escape, sorted(forms)))})"
        parts.append(alternation if len(forms) > 1 else escape(cluster))
    return "".join(parts)


def _combines(character: str) -> bool:
    """Whether a character is a combining mark, or the vowel or final of a Hangul syllable."""
    return unicodedata.category(character).startswith("M") or "\u1160" <= character <= "\u11ff"


def _asks_for(character: re.Pattern[str], tokens: Sequence[_Token]) -> bool:
    """Whether a regex names a character, other than to exclude it from a class."""
    spellings = (
        token[0].replace("\\" if token["quoted"] else "\\\\", "")
        for token in tokens
        if not token[0].startswith("[^")
    )
    return any(map(character.search, spellings))


def _required_strings(tokens: Sequence[_Token]) -> list[list[str]]:
    """Return each top-level alternative's literal runs that are outside every group and repeat."""
    alternatives = []
    literal, depth = "", 0  # Line feeds stand for everything that is not literal.
    for token in tokens:
        # A repeat after `\Q\E` or `(?i)` applies to what came before it.
        sets_flags = token["flags"] is not None and not _opens_group(token)
        is_transparent = token["quoted"] is not None or (sets_flags and token.start() > 0)
        if not depth and is_transparent:
            return [[]]
        depth += _opens_group(token) - (token[0] == ")")
        if not depth and token[0] == "|":
            alternatives.append(literal)
            literal = ""
        elif token[0] in ("*", "?") or token["count"]:
            literal = (literal[:-1] if literal[-1:].isascii() else literal) + "\n"
        elif not depth and (token["text"] or _ESCAPED_PUNCTUATION.fullmatch(token[0])):
            literal += token["text"] or token[0][1]
        else:
            literal += "\n"
    return list(map(_ASCII_RUN.findall, [*alternatives, literal]))


def _opens_group(token: _Token) -> bool:
    return token[0].startswith("(") and not token[0].endswith(")")


def _check_word_boundaries(pattern: str, tokens: Sequence[_Token]) -> None:
    """Refuse `\\b` beside a letter outside ASCII, where RE2 would silently find no word."""
    for before, after in pairwise(token for token in tokens if token[0][0] not in "()"):
        for boundary, letter in ((before, after[0][0]), (after, before[0][-1])):
            if boundary[0] == r"\b" and letter.isalnum() and not letter.isascii():
                problem = (
                    f"\\b knows only ASCII letters, and is beside {letter!r}: "
                    "write (^|\\PL) before a word, and (\\PL|$) after it"
                )
                raise _invalid_at(pattern, boundary.start(), problem)


def _check_syntax(pattern: str, tokens: Sequence[_Token]) -> None:
    if (error := _syntax_error(pattern)) is None:
        return
    problem, _, fragment = error.partition(": ")
    if problem in ("missing )", "unexpected )"):
        raise _invalid_at(pattern, _unbalanced_parenthesis(tokens), problem)
    # RE2 quotes the error without its position. The shortest prefix that has it ends with it.
    ends = [found.end() for found in re.finditer(f"(?<={re.escape(fragment or pattern)})", pattern)]
    index = bisect_left(
        ends, True, hi=len(ends[1:]), key=lambda end: _syntax_error(pattern[:end]) == error
    )
    position = ends[index] - max(1, len(fragment)) if ends else 0
    if problem == "invalid perl operator" or re.fullmatch(r"\\[1-9]", fragment):
        problem += " (RE2 has no lookaround and no backreferences)"
    raise _invalid_at(pattern, position, problem)


def _syntax_error(pattern: str) -> str | None:
    try:
        compile_re2(pattern, max_mem=2)  # With no memory, RE2 parses and stops.
    except re2.error as error:
        message: str = error.args[0].decode(errors="replace")
        return None if message.startswith("pattern too large") else message
    return None


def _unbalanced_parenthesis(tokens: Sequence[_Token]) -> int:
    unclosed = []
    for token in tokens:
        if _opens_group(token):
            unclosed.append(token.start())
        elif token[0] == ")":
            if not unclosed:
                return token.start()
            unclosed.pop()
    return unclosed[-1] if unclosed else 0


def _invalid_at(pattern: str, position: int, problem: str) -> Invalid:
    quoted = pattern[position : position + _MAX_QUOTED_LENGTH]
    return Invalid(f"the regex is invalid at character {position + 1}, `{quoted}`: {problem}")
