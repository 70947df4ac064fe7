"""Passages: the pieces of a document that search ranks, embeds and returns.

A passage is consecutive whole blocks within one section. Its size is counted in the characters
that a reader sees, so that markup and multi-byte scripts do not shorten it.

Among equally good boundaries, the one whose next bytes hash lowest wins. This is content-defined
chunking: the old boundaries return soon after an edit, so few passages are embedded again.
"""

import re
import zlib
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

from storage.markdown.model import HIDDEN, Block, BlockKind, DocumentModel

TARGET_CHARACTERS = 900
"""The most visible characters in a passage of several blocks."""
_MAX_BLOCK_FACTOR = 2
"""A block stays whole up to this many times the target size. A longer one is split."""

_BREAKS = [
    re.compile(pattern)
    for pattern in (
        rb"\n[ \t\r]*\n",
        r"[.!?]\0*\s|。|！|？|।|؟".encode(),
        rb"\n",
        rb"[ \t\r]",
    )
]
"""Boundaries within a block, strongest first: empty lines, sentences, lines and words."""
_HASHED_BYTES = 32
_MARKER_BYTES = 4
"""About how many bytes of a list item are its marker, indentation and line end."""
_BLANK_BYTES = HIDDEN + b" \t\r\n"
_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_UNCOUNTED_BYTES = HIDDEN + _CONTINUATION_BYTES
_INTRODUCTIONS = (BlockKind.HEADING, BlockKind.TABLE_HEADER)


class Passage(NamedTuple):
    """A span of a document's body. Offsets are bytes, and lines count from 1."""

    start: int
    """The start of the section's heading in its first passage, and otherwise `text_start`."""
    text_start: int
    """The start of the blocks. It equals `end` if the section has no text of its own."""
    end: int
    start_line: int
    """The line of `text_start`, or of the heading if there is no text."""
    end_line: int
    """The last line, inclusive."""
    heading_path: tuple[int, ...]
    """The indexes in `DocumentModel.headings` of the section and its ancestors, outermost first."""
    table_header: tuple[int, int] | None
    """The span of the table's header, if the passage starts in the middle of a table."""
    link_density: float
    """The share of the visible text that is links, from 0 to 1."""


class _Span(NamedTuple):
    start: int
    end: int
    table_header: tuple[int, int] | None = None
    link_density: float = 0.0


def split_into_passages(
    model: DocumentModel, target_characters: int = TARGET_CHARACTERS
) -> Iterator[Passage]:
    """Yield passages in reading order. They cover all the visible text, and do not overlap."""
    body, blocks = model.body, _BlockPacker(model, target_characters)
    sections = [index for index, heading in enumerate(model.headings) if not heading.is_nested]
    ends = [*(model.headings[index].start for index in sections), len(body)]
    path: tuple[int, ...] = ()
    line, counted_to = 1, 0
    for index, section_end in zip([None, *sections], ends, strict=True):
        heading = None if index is None else model.headings[index]
        if index is not None and heading:
            ancestors = (outer for outer in path if model.headings[outer].level < heading.level)
            path = (*ancestors, index)
        spans = list(blocks.pack(heading.end if heading else 0, section_end))
        if heading and not spans:
            last_line = heading.line + body.count(b"\n", heading.start, heading.end - 1)
            yield Passage(
                heading.start, heading.end, heading.end, heading.line, last_line, path, None, 0.0
            )
        for number, (start, end, table_header, link_density) in enumerate(spans):
            line += body.count(b"\n", counted_to, start)
            counted_to = start
            last_line = line + body.count(b"\n", start, end - 1)
            opening = heading.start if heading and not number else start
            yield Passage(opening, start, end, line, last_line, path, table_header, link_density)


class _BlockPacker:
    """Groups the blocks that have visible text into spans of about the target size."""

    def __init__(self, model: DocumentModel, target: int) -> None:
        self._body = model.body
        self._text = text = model.aligned_text
        self._target = target
        table, width = model.block_table, len(Block._fields)
        kinds, starts, ends, depths, linked = (table[column::width] for column in range(width))
        sizes = [
            len(text[start:end].translate(None, _UNCOUNTED_BYTES).strip())
            for start, end in zip(starts, ends, strict=True)
        ]
        shown = [
            block
            for block, size in enumerate(sizes)
            if size or kinds[block] == BlockKind.TABLE_HEADER
        ]
        self._kinds = [kinds[block] for block in shown]
        self._depths = [depths[block] for block in shown]
        self._starts = [starts[block] for block in shown]
        self._ends = [ends[block] for block in shown]
        self._size_bounds = [0, *accumulate([sizes[block] for block in shown])]
        self._linked_bounds = [0, *accumulate([linked[block] for block in shown])]
        self._table_headers = [
            block for block, kind in enumerate(self._kinds) if kind == BlockKind.TABLE_HEADER
        ]

    def pack(self, start: int, end: int) -> Iterator[_Span]:
        """Yield the spans of the blocks that start in a range of the body."""
        bounds = self._size_bounds
        first, limit = bisect_left(self._starts, start), bisect_left(self._starts, end)
        while first < limit:
            stop = bisect_right(bounds, bounds[first] + self._target, first, limit + 1) - 1
            stop = max(stop, first + 1)
            if stop < limit:
                half_full = bisect_left(bounds, bounds[first] + self._target // 2, first + 1, stop)
                stop = min(range(half_full, stop + 1), key=self._boundary_cost)
                if self._introduces_next(stop - 1):
                    stop = stop - 1 if stop - 1 > first else stop + 1
            span = _Span(
                self._starts[first],
                self._ends[stop - 1],
                self._table_header(first),
                self._link_density(first, stop),
            )
            size = bounds[stop] - bounds[first]
            if size > _MAX_BLOCK_FACTOR * self._target:
                yield from self._split(span, size)
            else:
                yield span
            first = stop

    def _boundary_cost(self, block: int) -> tuple[bool, bool, int]:
        """Rank the boundary before a block. One inside a list, a quote or a table is worse."""
        is_inside = self._depths[block] > 0 or self._kinds[block] == BlockKind.TABLE_ROW
        return (
            self._introduces_next(block - 1),
            is_inside,
            _hash_at(self._text, self._starts[block]),
        )

    def _introduces_next(self, block: int) -> bool:
        """Whether a block belongs with the next, as a table's header or a lead-in does."""
        if self._kinds[block] in _INTRODUCTIONS:
            return True
        return (
            self._text[self._starts[block] : self._ends[block]].rstrip(_BLANK_BYTES).endswith(b":")
        )

    def _table_header(self, block: int) -> tuple[int, int] | None:
        earlier = bisect_left(self._table_headers, block)
        if self._kinds[block] != BlockKind.TABLE_ROW or not earlier:
            return None
        header = self._table_headers[earlier - 1]
        return self._starts[header], self._ends[header]

    def _link_density(self, first: int, stop: int) -> float:
        if not (linked := self._linked_bounds[stop] - self._linked_bounds[first]):
            return 0.0
        start, end = self._starts[first], self._ends[stop - 1]
        visible = end - start - self._text.count(HIDDEN, start, end)
        unlinked = end - start - linked - _MARKER_BYTES * (stop - first)
        return min(max(1 - unlinked / max(visible, 1), 0.0), 1.0)

    def _split(self, span: _Span, size: int) -> Iterator[_Span]:
        """Split a span of `size` characters into pieces of about the target size."""
        text, start = self._text, span.start
        step = max((span.end - start) * self._target // size, 8)
        while span.end - start > step + step // 2:
            end = align_to_character(self._body, start, choose_break(text, start, start + step))
            if text[start:end].strip(_BLANK_BYTES):
                yield span._replace(start=start, end=end)
            start = end
        if text[start : span.end].strip(_BLANK_BYTES):
            yield span._replace(start=start)


def choose_break(text: bytes, start: int, limit: int) -> int:
    """Choose where to end a piece of text: the strongest break in the second half of the span."""
    for pattern in _BREAKS:
        if offsets := [
            match.end() for match in pattern.finditer(text, (start + limit) // 2, limit)
        ]:
            return min(reversed(offsets), key=lambda offset: _hash_at(text, offset))
    return align_to_character(text, start, limit)


def align_to_character(text: bytes, start: int, offset: int) -> int:
    """Round an offset down to a UTF-8 boundary, but to at least one character past `start`."""
    step = -1 if offset - start > 4 else 1
    offset = max(offset, start + 1)
    while offset < len(text) and text[offset] & 0xC0 == 0x80:
        offset += step
    return offset


def _hash_at(text: bytes, offset: int) -> int:
    return zlib.crc32(text[offset : offset + _HASHED_BYTES])
