"""Replacing literal text, with errors that quote the matches or the nearest lines.

CRLF and LF are equal, and so are the composed and decomposed forms of accented letters.
"""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from rapidfuzz import fuzz, process

from storage.errors import Invalid, TooLarge
from storage.markdown.lines import line_end_at, with_lf_ends
from storage.markdown.sections import Section

_MAX_CANDIDATES = 10
_MAX_REPLACEMENTS = 100_000
_NEAREST_LINES = 3
_MAX_SOUGHT_LINES = 100
_MAX_COMPARED_LINES = 20_000
_MAX_QUOTED_BYTES = 160


class Replaced(NamedTuple):
    body: bytes
    count_replaced: int


def replace(
    body: bytes, find: str, text: str, section: Section | None, *, is_all: bool, max_bytes: int
) -> Replaced:
    """Replace the only match of `find` in a section or the whole body, or with `is_all` each."""
    normalized = with_lf_ends(body)
    start, end = 0, len(normalized)
    if section:
        start, end = (at - body.count(b"\r\n", 0, at) for at in (section.start, section.end))
    forms = (find, unicodedata.normalize("NFC", find), unicodedata.normalize("NFD", find))
    spellings = [with_lf_ends(form.encode()) for form in dict.fromkeys(forms)]
    wanted = next((form for form in spellings if normalized.find(form, start, end) >= 0), None)
    if wanted is None:
        raise _absence_error(normalized, spellings[0], start, end, section)

    # A single match must not overlap another, since either could be meant.
    step, limit = (len(wanted), _MAX_REPLACEMENTS) if is_all else (1, _MAX_CANDIDATES)
    found = list(islice(_occurrences(normalized, wanted, start, end, step), limit + 1))
    if len(found) > 1 and not is_all:
        raise _ambiguity_error(normalized, found, section)
    if len(found) > limit:
        raise TooLarge(f"find occurs more than {limit:,} times: name a section, or make it longer")
    new = with_lf_ends(text.encode())
    if len(body) + len(found) * (len(new) - len(wanted)) > max(max_bytes, len(body)):
        raise TooLarge(f"the text would exceed {max_bytes:,} bytes (MDDB_MAX_DOCUMENT_BYTES)")
    return Replaced(_splice(body, found, len(wanted), new), len(found))


def _splice(body: bytes, offsets: Sequence[int], length: int, new: bytes) -> bytes:
    """Replace spans of a body, whose offsets and length count each line end as one byte."""
    crlfs = [match.start() - index for index, match in enumerate(re.finditer(b"\r\n", body))]
    pieces: list[bytes] = []
    copied, line_stop, with_line_ends = 0, 0, new
    for offset in offsets:
        start, end = (at + bisect_left(crlfs, at) for at in (offset, offset + length))
        if start >= line_stop:
            line_stop = body.find(b"\n", start) + 1 or len(body)
            with_line_ends = new.replace(b"\n", line_end_at(body, start))
        pieces += body[copied:start], with_line_ends
        copied = end
    return b"".join(pieces) + body[copied:]


def _scope(section: Section | None) -> str:
    return f"the section {section.name!r}" if section else "the document"


def _ambiguity_error(text: bytes, found: Sequence[int], section: Section | None) -> Invalid:
    times = f"more than {_MAX_CANDIDATES}" if len(found) > _MAX_CANDIDATES else len(found)
    locations = _quote_lines(text, found[:_MAX_CANDIDATES])
    return Invalid(
        f"find occurs {times} times in {_scope(section)}, at {locations}: "
        f"make it longer{'' if section else ', name a section'}, or set all"
    )


def _absence_error(
    text: bytes, wanted: bytes, start: int, end: int, section: Section | None
) -> Invalid:
    problem = f"find does not occur in {_scope(section)}"
    if elsewhere := list(islice(_occurrences(text, wanted, 0, len(text), 1), _MAX_CANDIDATES)):
        return Invalid(f"{problem}, but at {_quote_lines(text, elsewhere)}")
    nearest = _quote_lines(text, _nearest_lines(text, wanted, start, end))
    hint = f"the nearest is {nearest}" if nearest else "no line is like it, so read it again"
    return Invalid(f"{problem}: it must match exactly, and {hint}")


def _occurrences(text: bytes, wanted: bytes, start: int, end: int, step: int) -> Iterator[int]:
    """Yield the offset of each match that starts at least `step` after the one before."""
    while (start := text.find(wanted, start, end)) >= 0:
        yield start
        start += step


def _nearest_lines(text: bytes, wanted: bytes, start: int, end: int) -> list[int]:
    """Fuzzy-match the first line of `wanted` that is missing, and return the closest offsets."""
    parts = [part.strip() for part in wanted.split(b"\n", _MAX_SOUGHT_LINES) if part.strip()]
    missing = next((part for part in parts if text.find(part, start, end) < 0), None)
    sought = (missing or b"".join(parts[:1]))[:_MAX_QUOTED_BYTES].lower()
    candidates = {}
    for line in text[start:end].split(b"\n", _MAX_COMPARED_LINES):
        if len(line.strip()) * 2 >= len(sought):
            candidates[start] = line[: 8 * _MAX_QUOTED_BYTES].lower()
        start += len(line) + 1
    best = process.extract(
        sought, candidates, scorer=fuzz.partial_ratio, limit=_NEAREST_LINES, score_cutoff=60
    )
    return [at + _fuzzy_match_start(sought, line) for line, _, at in best]


def _fuzzy_match_start(sought: bytes, line: bytes) -> int:
    alignment = fuzz.partial_ratio_alignment(sought, line)
    return alignment.dest_start if alignment else 0


def _quote_lines(text: bytes, offsets: Sequence[int]) -> str:
    def quote(offset: int) -> str:
        start = max(text.rfind(b"\n", 0, offset) + 1, offset - _MAX_QUOTED_BYTES // 4)
        line = text[start : start + _MAX_QUOTED_BYTES].partition(b"\n")[0].decode(errors="ignore")
        number = text.count(b"\n", 0, offset) + 1
        return f"line {number} ({line!r})"

    return ", ".join(map(quote, offsets))
