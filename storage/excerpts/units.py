"""Cuts a passage into units: sentences, list items, code blocks and table rows.

A unit's text is the Markdown as it is written, so that it can be quoted in an edit. Only bulk that
tells a reader nothing is left out: link targets, comments, attributes, base64 and table padding.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from storage.documents import Document
from storage.lru import LruCache
from storage.markdown.model import Block, BlockKind, DocumentModel
from storage.markdown.parse import load_model
from storage.markdown.passages import align_to_character

ELLIPSIS = "…"

_MIN_SENTENCE_CHARACTERS = 40
"""A shorter sentence stays with its neighbour, which also avoids most splits at abbreviations."""
_MIN_OMITTED_BYTES = 12
_CACHE_BYTES = 12 << 20
_MIN_CACHED_BYTES = 4096
"""The cutter of a shorter text is quick to make again."""
_BYTES_PER_SPAN = 128

_ELLIPSIS = ELLIPSIS.encode()
_DELIMITERS = b"[](){}<>!*_~`%|:+- \t\r\n"
"""The punctuation that stays around the ellipsis when the markup inside it is omitted."""
_COLONS = (":", "：")
_BLOCK_WIDTH = len(Block._fields)
_INVISIBLE = {BlockKind.RULE, BlockKind.DEFINITION, BlockKind.COMMENT, BlockKind.MARKUP}
_PROSE = {BlockKind.PARAGRAPH, BlockKind.LIST_ITEM}
_TABLE = {BlockKind.TABLE_HEADER, BlockKind.TABLE_ROW}
_LISTED = {BlockKind.LIST_ITEM, BlockKind.CODE, BlockKind.MATH, *_TABLE}
"""The kinds of block that a paragraph may introduce."""


_CLOSERS = r"""["')\]*_”’»」』）]{0,4}+"""
_UNAMBIGUOUS_STOPS = "。！？｡؟۔।॥։።፧។။།\u037e"
_THAI_OR_LAO = "[\u0e00-\u0eff]"
_STOP = (
    # An initial, a title such as Dr., an ordinal, or a word in lower case continues the sentence.
    rf"[.!?{_UNAMBIGUOUS_STOPS}](?:(?<=[^.!?]){_CLOSERS}\s*+"
    r"|(?<!\b[^\W\d]\.)(?<!\b[A-Z][a-z]\.)(?<! \d\.)(?<! \d\d\.)"
    rf"{_CLOSERS}\s++(?![a-zß-ÿα-ωа-я]))"
)
_SENTENCE_END = re.compile(_STOP)
_THAI_SENTENCE_END = re.compile(rf" (?<={_THAI_OR_LAO} )(?={_THAI_OR_LAO})|{_STOP}")
"""Thai and Lao end a sentence with a space."""
_THAI_BYTES = re.compile(rb"\xe0[\xb8-\xbb]")
_BASE64 = re.compile(rb"([A-Za-z0-9+/]{16})[A-Za-z0-9+/]{112,}+")
_BASE64_MASK = bytes(bytes([byte]).isalnum() or byte in b"+/" for byte in range(256))
_BASE64_RUN = b"\1" * 128
"""Finding this in a masked text is a test for `_BASE64` that is many times faster."""
_PADDING = re.compile(r"(?<= ) {3,}|(?<=---)-{3,}")


@dataclass(slots=True, eq=False)
class Unit:
    """A piece of a passage. Offsets are bytes of the body, without the trailing white space."""

    start: int
    end: int
    text: str
    kind: int
    """The `BlockKind` of its block."""
    is_continued: bool = False
    """Whether its sentence, code block, list or table goes on in the next unit."""
    lead_in: "Unit | None" = None
    """The unit that introduces it: its table's header, or the sentence before its list or code."""
    announced: "Unit | None" = None
    """The first unit that it introduces, if it is a sentence that ends with a colon."""


class UnitCutter:
    """Cuts passages of one document into units of at most `max_characters`."""

    def __init__(self, model: DocumentModel, max_characters: int) -> None:
        self._body = model.body
        self._max_characters = max_characters
        self._blocks = model.block_table
        self._block_ends = model.block_table[Block._fields.index("end") :: _BLOCK_WIDTH]
        bounds = iter(model.hidden_spans)
        self._long_markup = sorted(
            [span for span in zip(bounds, bounds) if span[1] - span[0] > _MIN_OMITTED_BYTES]  # noqa: B905
        )

    @property
    def nbytes(self) -> int:
        """The approximate memory used."""
        return len(self._body) + 4 * len(self._blocks) + _BYTES_PER_SPAN * len(self._long_markup)

    def cut(self, start: int, end: int) -> list[Unit]:
        """Return the units of a passage. The header of a table that it starts in is a lead-in."""
        units: list[Unit] = []
        lead_in = header = self._find_table_header(start)
        blocks = list(self._visible_blocks(start, end))
        if len(blocks) > 1 and blocks[0][0] == BlockKind.HEADING:  # An excerpt names its heading.
            del blocks[0]
        for kind, block_start, block_end, depth in blocks:
            if not (added := self._cut_block(kind, block_start, block_end)):
                continue
            previous = units[-1] if units else None
            if kind == BlockKind.TABLE_ROW:
                lead_in = header
            elif kind not in _LISTED and not depth:
                lead_in = None
            elif previous and (lead_in is None or lead_in is header):
                lead_in = previous if previous.kind == BlockKind.PARAGRAPH else None
            if kind == BlockKind.TABLE_HEADER:
                header = added[0]
            for unit in added:
                unit.lead_in = lead_in
            if previous and previous is lead_in and previous.text.rstrip("*_").endswith(_COLONS):
                previous.announced = added[0]
            if previous and kind in (BlockKind.LIST_ITEM, BlockKind.TABLE_ROW):
                previous.is_continued = True
            units += added
        return units

    def _visible_blocks(self, start: int, end: int) -> Iterator[tuple[int, int, int, int]]:
        """Yield the kind, the span within the range, and the depth of each block."""
        first = bisect_right(self._block_ends, start) * _BLOCK_WIDTH
        for row in range(first, len(self._blocks), _BLOCK_WIDTH):
            kind, block_start, block_end, depth, _ = self._blocks[row : row + _BLOCK_WIDTH]
            if block_start >= end:
                break
            if kind not in _INVISIBLE:
                yield kind, max(block_start, start), min(block_end, end), depth

    def _find_table_header(self, offset: int) -> Unit | None:
        """Return the header of the table whose rows include an offset."""
        blocks, row = self._blocks, bisect_right(self._block_ends, offset) * _BLOCK_WIDTH
        if row == len(blocks) or blocks[row] != BlockKind.TABLE_ROW:
            return None
        while row and blocks[row] != BlockKind.TABLE_HEADER:
            row -= _BLOCK_WIDTH
        return next(iter(self._cut_block(*blocks[row : row + 3])), None)

    def _cut_block(self, kind: int, start: int, end: int) -> list[Unit]:
        omitted = [] if kind == BlockKind.CODE else self._find_omitted(start, end)
        bounds = [start, end]
        if kind in _PROSE and end - start > 2 * _MIN_SENTENCE_CHARACTERS:
            bounds[1:1] = self._find_sentence_starts(start, end, omitted)
        units = []
        for piece_start, piece_end in pairwise(bounds):
            unit = self._make_unit(kind, piece_start, piece_end, omitted)
            if len(unit.text) > self._max_characters:
                units += self._split(unit, omitted)
            elif unit.text:
                units.append(unit)
        return units

    def _find_omitted(self, start: int, end: int) -> list[tuple[int, int]]:
        """Return the spans to omit from a block: the inside of each long run of markup."""
        markup, body = self._long_markup, self._body
        omitted: list[tuple[int, int]] = []
        first = max(bisect_left(markup, (start,)) - 1, 0)
        for span_start, span_end in markup[first : bisect_left(markup, (end,), first)]:
            if span_end > start:
                span_end = min(span_end, end)
                inside = body[max(span_start, start) : span_end].lstrip(_DELIMITERS)
                inside_start, length = span_end - len(inside), len(inside.rstrip(_DELIMITERS))
                if length >= _MIN_OMITTED_BYTES:
                    omitted.append((inside_start, start := inside_start + length))
        return omitted

    def _find_sentence_starts(
        self, start: int, end: int, omitted: list[tuple[int, int]]
    ) -> Iterator[int]:
        written = self._body[start:end]
        text = written.decode()
        pattern = _THAI_SENTENCE_END if _THAI_BYTES.search(written) else _SENTENCE_END
        previous = 0
        while boundary := pattern.search(text, previous + _MIN_SENTENCE_CHARACTERS):
            if boundary.end() > len(text) - _MIN_SENTENCE_CHARACTERS // 2:
                break
            start += len(text[previous : boundary.end()].encode())
            previous = boundary.end()
            if not omitted or _skip_omitted(start, omitted) == start:
                yield start

    def _make_unit(self, kind: int, start: int, end: int, omitted: list[tuple[int, int]]) -> Unit:
        body = self._body
        written = body[start:end].rstrip()
        end = start + len(written)
        if omitted:
            pieces, position = [], start
            for omitted_start, omitted_end in omitted:
                if start <= omitted_start < end:
                    pieces.append(body[position:omitted_start])
                    position = omitted_end
            written = _ELLIPSIS.join([*pieces, body[position:end]])
        if _BASE64_RUN in written.translate(_BASE64_MASK):
            written = _BASE64.sub(rb"\1" + _ELLIPSIS, written)
        text = written.decode().replace("\r\n", "\n")
        if kind in _TABLE and ("    " in text or "------" in text):
            text = _PADDING.sub("", text)
        return Unit(start, end, text, kind)

    def _split(self, unit: Unit, omitted: list[tuple[int, int]]) -> list[Unit]:
        """Split a long unit between lines, or else between words, or else between characters."""
        body, start, pieces = self._body, unit.start, []
        bytes_per_character = len(unit.text.encode()) / len(unit.text)
        step = int(self._max_characters * bytes_per_character) // 2
        while start < unit.end:
            end, middle = start + step, start + step // 2
            if end + step // 2 >= unit.end:
                end = unit.end
            else:
                end = (
                    body.rfind(b"\n", middle, end) + 1
                    or body.rfind(b" ", middle, end) + 1
                    or align_to_character(body, start, end)
                )
                end = _skip_omitted(end, omitted)
            if (piece := self._make_unit(unit.kind, start, end, omitted)).text:
                piece.is_continued = end < unit.end
                pieces.append(piece)
            start = end
        return pieces


_CUTTERS = LruCache[UnitCutter](_CACHE_BYTES)
"""The cutters of recent hits. The text itself is the key, so an entry is never stale."""


def load_cutter(document: Document, max_characters: int) -> UnitCutter:
    """Return the cutter of a document that has its body."""
    body = document.body or b""
    is_cached = len(body) >= _MIN_CACHED_BYTES
    if not (is_cached and (cutter := _CUTTERS.get((body, max_characters)))):
        cutter = UnitCutter(load_model(body, document.packed_model), max_characters)
        if is_cached:
            _CUTTERS.put((body, max_characters), cutter, cutter.nbytes)
    return cutter


def _skip_omitted(offset: int, omitted: list[tuple[int, int]]) -> int:
    """Move an offset that is inside an omitted span to that span's end."""
    return next((end for start, end in omitted if start < offset < end), offset)
