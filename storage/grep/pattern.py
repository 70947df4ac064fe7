"""Search patterns: a literal string or an RE2 expression, and its matches in a text.

A pattern matches within one line, unless it has a line break. It matches a text that has CRLF line
ends or a byte order mark as it would match the clean text, and its letters match in NFC and NFD.
"""

import re
from bisect import bisect_left, bisect_right
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import re2

from storage.concurrency import batched
from storage.errors import TooLarge
from storage.grep import syntax
from storage.substrings import SQL_FUNCTIONS

_MAX_STEPS = 2**28
"""The most instructions times bytes in one call of RE2, which cannot be interrupted."""
_MAX_NEEDLES = 8
_MAX_NEEDLE_LENGTH = 100
_CRLF = re.compile(b"\r\n")


class Prefilter(NamedTuple):
    """A substring search that rules out most texts, far faster than the pattern could."""

    function: str
    """The name of the test in `SQL_FUNCTIONS`."""
    needles: Sequence[bytes]
    """Every text that has a match passes the test for at least one of these."""
    is_exact: bool = False
    """Whether every text that passes has a match. Cleaning changes no match of printable ASCII."""

    def passes(self, text: bytes) -> bool:
        return any(SQL_FUNCTIONS[self.function](text, needle) for needle in self.needles)


class Match(NamedTuple):
    """A match, as byte offsets into the stored text."""

    start: int
    end: int
    groups: Sequence[bytes]
    """The stored text of each group, from group 0. It is empty if the group took no part."""


class MatchingLine(NamedTuple):
    """A line that has a match, as byte offsets into the clean text, without its line end."""

    start: int
    end: int
    match_start: int


class Pattern:
    """A compiled pattern. Threads may share it, and RE2 releases the GIL while it searches."""

    def __init__(self, source: str, *, regex: bool = False, ignore_case: bool = False) -> None:
        """Compile a pattern, or raise `Invalid` with the position of its error."""
        self._expression = expression = syntax.translate(source, regex=regex)
        try:
            self._regex = syntax.compile_re2(
                f"(?m){expression.source}",
                case_sensitive=not ignore_case,
                never_nl=not expression.is_multiline,
            )
        except re2.error:
            raise TooLarge("the pattern is too large: use fewer or smaller repeat counts") from None
        self.group_count: int = self._regex.groups
        self.group_numbers: Mapping[str, int] = {
            name.decode(): number for name, number in self._regex.groupindex.items()
        }
        sees_one_line = not (expression.is_multiline or expression.has_text_anchor)
        self._max_joined_bytes = _MAX_STEPS // self._regex.programsize if sees_one_line else -1
        folds_case = ignore_case or expression.folds_case
        self.prefilter = _prefilter(source, expression.required_strings, folds_case)

    def find_all(self, body: bytes) -> Iterator[Match]:
        """Yield the matches in a stored text, in order and without overlaps."""
        text = self.clean(body)
        stored_offset = self._offset_map(body)
        position, previous_end = 0, -1
        while found := _search(self._regex, text, position):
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
        text = body if self._expression.has_byte_order_mark else body.removeprefix(BOM_UTF8)
        if self._expression.has_carriage_return or b"\r" not in text:
            return text
        return text.replace(b"\r\n", b"\n")

    def find_lines(self, text: bytes) -> Iterator[MatchingLine]:
        """Yield each line of a clean text that a match touches."""
        position = next_line = 0
        while found := _search(self._regex, text, position):
            start, end = found.span()
            next_line = max(next_line, text.rfind(b"\n", position, start) + 1)
            while next_line <= max(start, end - 1):
                line_end = text.find(b"\n", next_line)
                line_end = len(text) if line_end < 0 else line_end
                yield MatchingLine(next_line, line_end, max(start, next_line))
                next_line = line_end + 1
            position = max(end, start + 1) if self._expression.is_multiline else next_line

    def find_texts(self, bodies: Sequence[bytes], check_deadline: Callable[[], None]) -> list[int]:
        """Return the index of each stored text that has a match."""
        candidates = [
            index
            for index, body in enumerate(bodies)
            if self.prefilter is None or self.prefilter.passes(body)
        ]
        if self.prefilter and self.prefilter.is_exact:
            return candidates
        texts = {index: self.clean(bodies[index]) for index in candidates}
        found = []
        for group in batched(texts, lambda index: len(texts[index]), self._max_joined_bytes):
            check_deadline()
            matching = _search_joined(self._regex, [texts[index] for index in group])
            found += [group[place] for place in matching]
        return found

    def _offset_map(self, body: bytes) -> Callable[[int], int]:
        """Return the function that maps an offset in the clean text to one in the stored text."""
        drops_mark = not self._expression.has_byte_order_mark and body.startswith(BOM_UTF8)
        skipped = len(BOM_UTF8) if drops_mark else 0
        crlfs = () if self._expression.has_carriage_return else _CRLF.finditer(body)
        line_ends = [crlf.start() - skipped - index for index, crlf in enumerate(crlfs)]
        return lambda offset: offset + skipped + bisect_left(line_ends, offset)


def _prefilter(
    source: str, required_strings: Sequence[Sequence[str]], folds_case: bool
) -> Prefilter | None:
    """Return a search for the longest string of each alternative, if each has one."""
    needles = [
        max(strings, key=len, default="")[:_MAX_NEEDLE_LENGTH].encode()
        for strings in required_strings
    ]
    if len(needles) > _MAX_NEEDLES or not all(needles):
        return None
    if folds_case:
        return Prefilter("may_contain_folded", [needle.lower() for needle in needles])
    return Prefilter("contains", needles, is_exact=[each.decode() for each in needles] == [source])


def _search_joined(regex: Any, texts: Sequence[bytes]) -> list[int]:
    """Return the indexes of the texts that match.

    The texts are joined and searched as one, since each call of RE2 must take the GIL again.
    """
    joined = b"\n".join(texts)
    ends = list(accumulate(len(text) + 1 for text in texts))
    indexes, position = [], 0
    while found := _search(regex, joined, position):
        start, end = found.span()
        index = bisect_right(ends, start)
        if start < end or _search(regex, texts[index], 0):  # A separator may add an empty line.
            indexes.append(index)
        position = ends[index]
    return indexes


def _search(regex: Any, text: bytes, position: int) -> Any:
    """Return the next match that starts at a character or at the end of a line, or None."""
    while position <= len(text) and (found := regex.search(text, position)):
        start = found.start()
        if start == len(text):
            return found if text and not text.endswith(b"\n") else None
        if text[start] & 0xC0 != 0x80:  # It is not a continuation byte.
            return found
        position = start + 1
    return None
