"""Search patterns: a literal string or an RE2 expression, and its matches in a text.

A pattern matches within one line, unless it has a line break. It matches a text that has CRLF line
ends or a byte order mark as it would match the clean text, and its letters match in NFC and NFD.
"""

import re
import unicodedata
from bisect import bisect_left
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import re2

from storage.errors import Invalid, TooLarge

MAX_PATTERN_LENGTH = 10_000

_MAX_QUOTED_LENGTH = 40
_MARKS = "\u0300-\u036f\u0653-\u0655\u093c\u09bc\u1160-\u11ff\u3099\u309a"
_TOKEN = re.compile(
    r"""\\Q(?P<quoted>.*?)(?:\\E|\Z)
    | \\[pPx]\{[^}]*\} | \\.
    | \[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]\\])*\]
    | \(\?P?<\w+> | \(\?(?P<flags>[imsU-]+)[:)] | \(\?:
    | (?P<text>[^\\\[()|^$.*+?{]+) | .""",
    re.S | re.X,
)
_LINE_FEED = re.compile(r"\\(?:n|x0[aA]|x\{0*[aA]\}|012)")
_CARRIAGE_RETURN = re.compile(r"\\(?:r|x0[dD]|x\{0*[dD]\}|015)|\r")
_CRLF = re.compile(b"\r\n")


class Match(NamedTuple):
    """A match, as byte offsets into the stored text."""

    start: int
    end: int
    groups: Sequence[bytes]
    """The stored text of each group, from group 0. It is empty if the group took no part."""


class Pattern:
    """A compiled pattern. Threads may share it, and it releases the GIL while it searches."""

    def __init__(self, source: str, *, regex: bool = False, ignore_case: bool = False) -> None:
        """Compile a pattern, or raise `Invalid` with the position of its error."""
        if not source:
            raise Invalid("the pattern is empty")
        if len(source) > MAX_PATTERN_LENGTH:
            raise TooLarge(
                f"the pattern has {len(source):,} characters, and the limit is "
                f"{MAX_PATTERN_LENGTH:,}"
            )
        source = source.replace("\r\n", "\n")
        if regex:
            _check_syntax(source)
            tokens = list(_TOKEN.finditer(source))
            expression = "".join(map(_translate, tokens))
            is_multiline = any(map(_crosses_lines, tokens))
            self._keeps_cr = any(map(_is_carriage_return, tokens))
        else:
            expression, is_multiline, self._keeps_cr = (
                _escape(source),
                "\n" in source,
                "\r" in source,
            )
        self._keeps_bom = "\ufeff" in source or (regex and "feff}" in source.lower())
        try:
            self._regex = _compile(
                f"(?m){expression}", case_sensitive=not ignore_case, never_nl=not is_multiline
            )
        except re2.error:
            raise TooLarge("the pattern is too large: use fewer or smaller repeat counts") from None
        self.group_count: int = self._regex.groups
        self.group_numbers: Mapping[str, int] = {
            name.decode(): number for name, number in self._regex.groupindex.items()
        }

    def find_all(self, body: bytes) -> Iterator[Match]:
        """Yield the matches in a stored text, in order and without overlaps."""
        text = self.clean(body)
        stored_offset = self._offset_map(body)
        position, previous_end = 0, -1
        while found := self._search(text, position):
            start, end = found.span()
            position = end + (start == end)
            if end == previous_end:  # An empty match that touches the last one is no new match.
                continue
            previous_end = end
            spans = map(found.span, range(self.group_count + 1))
            groups = [body[stored_offset(first) : stored_offset(last)] for first, last in spans]
            yield Match(stored_offset(start), stored_offset(end), groups)

    def clean(self, body: bytes) -> bytes:
        """Return the text to search, which has the same lines as the stored text."""
        text = body if self._keeps_bom else body.removeprefix(BOM_UTF8)
        return text if self._keeps_cr or b"\r" not in text else text.replace(b"\r\n", b"\n")

    def _search(self, text: bytes, position: int) -> Any:
        """Return the next match that starts at a character or at the end of a line, or None."""
        while position <= len(text) and (found := self._regex.search(text, position)):
            start = found.start()
            if start == len(text):
                return found if text and not text.endswith(b"\n") else None
            if text[start] & 0xC0 != 0x80:  # It is not a continuation byte.
                return found
            position = start + 1
        return None

    def _offset_map(self, body: bytes) -> Callable[[int], int]:
        """Return the function that maps an offset in the clean text to one in the stored text."""
        skipped = len(BOM_UTF8) if not self._keeps_bom and body.startswith(BOM_UTF8) else 0
        crlfs = () if self._keeps_cr else _CRLF.finditer(body)
        line_ends = [crlf.start() - skipped - index for index, crlf in enumerate(crlfs)]
        return lambda offset: offset + skipped + bisect_left(line_ends, offset)


def _compile(expression: str, **settings: object) -> Any:
    options = re2.Options()
    options.log_errors = False
    for name, value in settings.items():
        setattr(options, name, value)
    try:
        return re2.compile(expression.encode(), options)
    finally:
        re2.purge()  # Its cache would keep 128 patterns, each with up to 8 MiB of DFA states.


def _escape(text: str) -> str:
    """Return an expression that matches a text in either normal form."""
    return "".join(map(_either_form, _characters(text), [re2.escape] * len(text)))


def _characters(text: str) -> list[str]:
    """Split a text into characters in NFC, each with the combining marks that remain."""
    return list(text) if text.isascii() else re.findall(f"(?s).[{_MARKS}]*", text)


def _either_form(character: str, escape: Callable[[str], str] = str) -> str:
    forms = {character, *(unicodedata.normalize(form, character) for form in ("NFC", "NFD"))}
    if len(forms) == 1:
        return escape(character)
    return f"(?:{'|'.join(map(re2.escape, sorted(forms)))})"


def _translate(token: re.Match[str]) -> str:
    if token["quoted"] is not None:
        return _escape(token["quoted"])
    return "".join(map(_either_form, _characters(token[0]))) if token["text"] else token[0]


def _crosses_lines(token: re.Match[str]) -> bool:
    """Whether a token asks for a line break: a line feed, a class that lists one, or `(?s)`."""
    if token["flags"]:
        return "s" in token["flags"].partition("-")[0]
    return not token[0].startswith("[^") and ("\n" in token[0] or _has_escape(token, _LINE_FEED))


def _is_carriage_return(token: re.Match[str]) -> bool:
    return not token[0].startswith("[^") and _has_escape(token, _CARRIAGE_RETURN)


def _has_escape(token: re.Match[str], escape: re.Pattern[str]) -> bool:
    return token["quoted"] is None and bool(escape.search(token[0].replace("\\\\", "")))


def _check_syntax(source: str) -> None:
    if (error := _syntax_error(source)) is None:
        return
    problem, _, fragment = error.partition(": ")
    if problem in ("missing )", "unexpected )"):
        position = _unbalanced_parenthesis(source)
    else:
        # RE2 quotes the error without its position. The shortest prefix that has it ends with it.
        length = bisect_left(
            range(len(source)), True, key=lambda n: _syntax_error(source[:n]) == error
        )
        position = max(0, length - max(1, len(fragment)))
    raise Invalid(
        f"the regex is invalid at character {position + 1}, "
        f"{source[position : position + _MAX_QUOTED_LENGTH]!r}: {problem}"
    )


def _syntax_error(source: str) -> str | None:
    try:
        _compile(source, max_mem=1)  # With no memory, RE2 parses and stops.
    except re2.error as error:
        message: str = error.args[0].decode(errors="replace")
        return None if message.startswith("pattern too large") else message
    return None


def _unbalanced_parenthesis(source: str) -> int:
    unclosed = []
    for token in _TOKEN.finditer(source):
        if token[0].startswith("(") and not token[0].endswith(")"):
            unclosed.append(token.start())
        elif token[0] == ")":
            if not unclosed:
                return token.start()
            unclosed.pop()
    return unclosed[-1] if unclosed else 0
