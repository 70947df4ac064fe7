"""Cutting a document into the pieces that are embedded. Offsets are bytes of its body."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from storage.markdown import parser, sections

VERSION = 1
"""Raised when the cuts change, so that every document is cut again."""

MAX_CHUNKS = 50_000
"""Of one document. Without a limit, a million short headings would take gigabytes."""

_MAX_CONTEXT_BYTES = 200
_BREAKS = [
    re.compile(pattern)
    for pattern in (rb"\n[ \t\r]*\n", rb"\n", r"[.!?] |。|！|？".encode(), rb"[ \t\r]")
]
"""Between paragraphs, lines, sentences and words."""
_TEXT = re.compile(rb"\S")
_MEANINGLESS = re.compile(r"\b[0-9a-f][0-9a-f-]{15,}\b", re.IGNORECASE)
"""A UUID, hash or timestamp. Keys, and so titles, often are one, which drowns a short text."""


class Source(NamedTuple):
    title: str
    body: bytes


class Chunk(NamedTuple):
    start: int
    end: int
    start_line: int
    end_line: int
    headings: tuple[str, ...]
    """The names of its section and of those around it, the outermost first."""
    input: str
    """What the model is given: the title and the headings, and then the text."""


class ChunkLimits(NamedTuple):
    """How large a chunk may be."""

    text_bytes: int
    tokens: int
    count_tokens: Callable[[str], int]


class _Region(NamedTuple):
    """A heading, and the text up to the next."""

    start: int
    text_start: int
    end: int
    path: Sequence[sections.Section]


def chunks_of(source: Source, room: ChunkLimits) -> list[Chunk]:
    """No chunk spans a heading. It stops at one more than `MAX_CHUNKS`."""
    return list(islice(_chunks(source, room), MAX_CHUNKS + 1))


def _chunks(source: Source, room: ChunkLimits) -> Iterator[Chunk]:
    body, line, counted_to = source.body, 1, 0
    title = _MEANINGLESS.sub("", source.title[: 2 * _MAX_CONTEXT_BYTES]).strip()
    for region in _regions(body):
        context = _context(title, region.path, room)
        names = tuple(section.name for section in region.path)
        spans = _spans(body, region.text_start, region.end, context, room)
        for place, (start, end) in enumerate(spans):
            text = body[start:end].decode()
            if place == 0 and region.path:
                start = region.start
            line += body.count(b"\n", counted_to, start)
            counted_to = start
            last_line = line + body.count(b"\n", start, end)
            yield Chunk(start, end, line, last_line, names, context + text)


def _regions(body: bytes) -> Iterator[_Region]:
    found = sections.sections(body)
    starts = [*(section.start for section in found), len(body)]
    preamble = parser.body_start(body)
    yield _Region(preamble, preamble, starts[0], ())
    for section, end in zip(found, starts[1:], strict=True):
        path = [section]
        while parent := path[0].parent:
            path.insert(0, parent)
        # A heading with no text under it, nor any subsection, is its own text.
        is_bare = end == section.end and not _TEXT.search(body, section.body_start, end)
        yield _Region(section.start, section.start if is_bare else section.body_start, end, path)


def _context(title: str, path: Sequence[sections.Section], room: ChunkLimits) -> str:
    labels = dict.fromkeys(filter(None, [title, *(section.heading for section in path)]))
    most = min(_MAX_CONTEXT_BYTES, room.tokens // 2)
    joined = " > ".join(label[:most] for label in labels).encode()[-most:]
    return joined.decode(errors="ignore") + "\n\n" if joined else ""


def _spans(
    body: bytes, start: int, end: int, context: str, room: ChunkLimits
) -> Iterator[tuple[int, int]]:
    """Without white space at either end."""
    while first := _TEXT.search(body, start, end):
        start = first.start()
        stop = _reach(body, start, end, context, room)
        while True:
            if _TEXT.search(body, stop, end):
                stop = _best_break(body, start, min(stop, end - (stop - start) // 4))
            stop = start + len(body[start:stop].rstrip())
            # A cut within a word can make more tokens of it.
            if _tokens(body, start, stop, context, room) <= room.tokens or stop - start <= 4:
                break
            stop = _character_start(body, start, stop - 1)
        yield start, stop
        start = stop


def _reach(body: bytes, start: int, end: int, context: str, room: ChunkLimits) -> int:
    """About as far as a chunk may go."""
    stop = _character_start(body, start, min(end, start + room.text_bytes))
    while (tokens := _tokens(body, start, stop, context, room)) > room.tokens and stop - start > 4:
        stop = _character_start(body, start, start + (stop - start) * room.tokens // tokens)
    return stop


def _tokens(body: bytes, start: int, stop: int, context: str, room: ChunkLimits) -> int:
    return room.count_tokens(context + body[start:stop].decode())


def _best_break(body: bytes, start: int, limit: int) -> int:
    """Of the strongest breaks in the later half, the one whose next bytes hash lowest.

    So the text and not its offset decides, and soon after an edit the cuts are the old ones again.
    """
    for pattern in _BREAKS:
        if found := [each.end() for each in pattern.finditer(body, (start + limit) // 2, limit)]:
            return min(found, key=lambda offset: zlib.crc32(body[offset : offset + 32]))
    return _character_start(body, start, limit)


def _character_start(body: bytes, start: int, offset: int) -> int:
    """That at or before the offset, but at least one character past `start`."""
    step = -1 if offset - start > 4 else 1
    offset = max(offset, start + 1)
    while offset < len(body) and body[offset] & 0xC0 == 0x80:
        offset += step
    return offset
