"""The line ends and blank lines that keep inserted text from merging with its neighbors."""

import re
from bisect import bisect_left
from codecs import BOM_UTF8
from enum import Enum, auto
from typing import NamedTuple

from storage.markdown.model import DocumentModel

BLANK = b" \t\r\n"
LINE = re.compile(rb"[^\r\n]*+")


class Splice(NamedTuple):
    """A byte range, and the text that replaces it."""

    start: int
    end: int
    text: bytes


class LineKind(Enum):
    """What a line is, as far as that decides whether it merges with the next."""

    SELF_CONTAINED = auto()
    """A blank line, an ATX heading or a code fence."""
    UNDERLINE = auto()
    """A thematic break of hyphens, or the underline of a heading."""
    ITEM = auto()
    QUOTE = auto()
    HTML = auto()
    DEFINITION = auto()
    INDENTED = auto()
    ROW = auto()
    TEXT = auto()


_LINE_PATTERN = re.compile(
    rb"(?P<SELF_CONTAINED>\s*+\Z| {0,3}#{1,6}(?:\s|\Z)|\s*+(?:```|~~~))"
    rb"|(?P<UNDERLINE> {0,3}(?:-++|=++)\s*+\Z)"
    rb"|(?P<ITEM>\s*+(?:[-*+]|\d{1,9}[.)])\s)"
    rb"|(?P<QUOTE> {0,3}>)"
    rb"|(?P<HTML>\s*+<[/!A-Za-z])"
    rb"|(?P<DEFINITION> {0,3}\[[^\[\]]++\]:)"
    rb"|(?P<INDENTED>[ \t])"
    rb"|(?P<ROW>\||.*? \| )"
    rb"|(?P<TEXT>)"
)

_MAY_FOLLOW = {
    LineKind.ITEM: {LineKind.ITEM, LineKind.INDENTED},
    LineKind.INDENTED: {LineKind.ITEM, LineKind.INDENTED},
    LineKind.QUOTE: {LineKind.QUOTE},
    LineKind.DEFINITION: {LineKind.DEFINITION, LineKind.INDENTED},
    LineKind.ROW: {LineKind.ROW},
    LineKind.TEXT: {LineKind.TEXT, LineKind.ITEM, LineKind.QUOTE, LineKind.INDENTED},
}
"""The lines that can directly follow each kind of line, besides self-contained ones."""

_MDX_LINE = re.compile(rb"""import .*['"{];?\s*+\Z|export (?:const|default|function) """)
"""An import or export, which MDX reads only with blank lines around it."""
_ENDS_WITH_BLOCK_ID = re.compile(rb"(?<!\S)\^[A-Za-z0-9-]++\s*+\Z")


def with_separators(model: DocumentModel, splice: Splice) -> Splice:
    """Add the line ends and blank lines that keep new text apart from the lines around it."""
    body, (start, end, text) = model.body, splice
    if start == end and not text:
        return splice
    before = body[:start].removeprefix(BOM_UTF8)
    above = _last_line(before) if start > model.content_start else b""
    if text:
        first, _, rest = text.partition(b"\n")
        starts_underlined = classify_line(rest.partition(b"\n")[0]) is LineKind.UNDERLINE
        if _needs_blank_line(above, first, is_underlined=starts_underlined):
            text = b"\n" + text
        if before and not before.endswith((b"\n", b"\r")):
            text = b"\n" + text
        is_empty = body in (b"", BOM_UTF8)
        ends_unfinished = end == len(body) and not is_empty and not body.endswith(b"\n")
        if ends_unfinished:
            text = text.removesuffix(b"\n") if start < end else text
        elif not text.endswith(b"\n"):
            text += b"\n"
        above = _last_line(text)
    below = body[end : next(LINE.finditer(body, end)).end()]
    index = bisect_left(model.headings, end, key=lambda heading: heading.start)
    is_heading = index < len(model.headings) and model.headings[index].start == end
    is_underlined = is_heading and classify_line(below) not in (
        LineKind.SELF_CONTAINED,
        LineKind.ITEM,
    )
    if _needs_blank_line(above, below, is_underlined=is_underlined):
        text += b"\n"
    return Splice(start, end, text)


def _needs_blank_line(above: bytes, below: bytes, *, is_underlined: bool) -> bool:
    """Whether either of two adjacent lines would become part of the other, or change it."""
    if not (above.strip() and below.strip()):
        return False
    if _MDX_LINE.match(above) or _MDX_LINE.match(below):
        return True
    upper, lower = classify_line(above), classify_line(below)
    if upper in (LineKind.SELF_CONTAINED, LineKind.UNDERLINE):
        return False
    if upper is LineKind.HTML:  # An HTML block lasts until a blank line.
        return lower is not LineKind.HTML
    if is_underlined or (upper is LineKind.TEXT and _ENDS_WITH_BLOCK_ID.search(above)):
        return True
    return lower is not LineKind.SELF_CONTAINED and lower not in _MAY_FOLLOW[upper]


def classify_line(line: bytes) -> LineKind:
    match = _LINE_PATTERN.match(line)
    return LineKind[match.lastgroup] if match and match.lastgroup else LineKind.TEXT


def _last_line(text: bytes) -> bytes:
    return text[text.rfind(b"\n", 0, -1) + 1 :].rstrip(BLANK)
