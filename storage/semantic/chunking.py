"""Chunking: split a document into the pieces that are embedded. Offsets are bytes of its body."""

import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from storage.markdown import parser, sections

VERSION = 1
"""Raise this when chunk boundaries change, so that every document is chunked again."""

MAX_CHUNKS = 50_000
"""The limit per document. Without one, a million short headings would take gigabytes."""

_MAX_CONTEXT_BYTES = 200
_BREAKS = [
    re.compile(pattern)
    for pattern in (rb"\n[ \t\r]*\n", rb"\n", r"[.!?] |。|！|？".encode(), rb"[ \t\r]")
]
"""Chunk boundaries, strongest first: between paragraphs, lines, sentences and words."""
_TEXT = re.compile(rb"\S")
_OPAQUE_ID = re.compile(r"\b[0-9a-f][0-9a-f-]{15,}\b", re.IGNORECASE)
"""Matches a UUID, hash or timestamp, which as a title would dominate a short chunk's embedding."""


class ChunkSource(NamedTuple):
    """The title and body of a text to chunk."""

    title: str
    body: bytes


class Chunk(NamedTuple):
    """A span of a document that is embedded as one text."""

    start: int
    end: int
    start_line: int
    end_line: int
    headings: tuple[str, ...]
    """The names of the chunk's section and of its ancestors, outermost first."""
    input: str
    """The model's input: the title and the headings, followed by the text."""


class ChunkLimits(NamedTuple):
    """The maximum size of a chunk, in bytes of text and in tokens of input."""

    text_bytes: int
    tokens: int
    count_tokens: Callable[[str], int]


class _Region(NamedTuple):
    """A heading and the text up to the next heading."""

    start: int
    text_start: int
    end: int
    path: Sequence[sections.Section]


def split_into_chunks(source: ChunkSource, limits: ChunkLimits) -> list[Chunk]:
    """Split a text into chunks, none of which spans a heading. Stops at `MAX_CHUNKS` + 1."""
    return list(islice(_iter_chunks(source, limits), MAX_CHUNKS + 1))


def _iter_chunks(source: ChunkSource, limits: ChunkLimits) -> Iterator[Chunk]:
    body, line, counted_to = source.body, 1, 0
    title = _OPAQUE_ID.sub("", source.title[: 2 * _MAX_CONTEXT_BYTES]).strip()
    for region in _split_regions(body):
        context = _build_context(title, region.path, limits)
        names = tuple(section.name for section in region.path)
        spans = _split_spans(body, region.text_start, region.end, context, limits)
        for index, (start, end) in enumerate(spans):
            text = body[start:end].decode()
            if index == 0 and region.path:
                start = region.start
            line += body.count(b"\n", counted_to, start)
            counted_to = start
            last_line = line + body.count(b"\n", start, end)
            yield Chunk(start, end, line, last_line, names, context + text)


def _split_regions(body: bytes) -> Iterator[_Region]:
    all_sections = sections.parse_sections(body)
    starts = [*(section.start for section in all_sections), len(body)]
    preamble = parser.body_start(body)
    yield _Region(preamble, preamble, starts[0], ())
    for section, end in zip(all_sections, starts[1:], strict=True):
        path = [section]
        while parent := path[0].parent:
            path.insert(0, parent)
        # A heading with no text under it, nor any subsection, is its own text.
        is_bare = end == section.end and not _TEXT.search(body, section.body_start, end)
        yield _Region(section.start, section.start if is_bare else section.body_start, end, path)


def _build_context(title: str, path: Sequence[sections.Section], limits: ChunkLimits) -> str:
    """Return the `title > heading > ...` line that precedes a chunk's text in the model's input."""
    labels = dict.fromkeys(filter(None, [title, *(section.heading for section in path)]))
    max_bytes = min(_MAX_CONTEXT_BYTES, limits.tokens // 2)
    joined = " > ".join(label[:max_bytes] for label in labels).encode()[-max_bytes:]
    return joined.decode(errors="ignore") + "\n\n" if joined else ""


def _split_spans(
    body: bytes, start: int, end: int, context: str, limits: ChunkLimits
) -> Iterator[tuple[int, int]]:
    """Yield the offsets of a region's chunks, without white space at either end."""
    while first := _TEXT.search(body, start, end):
        start = first.start()
        stop = _estimate_end(body, start, end, context, limits)
        while True:
            if _TEXT.search(body, stop, end):
                stop = _choose_break(body, start, min(stop, end - (stop - start) // 4))
            stop = start + len(body[start:stop].rstrip())
            # Splitting a word can increase its token count.
            if (
                _count_tokens(body, start, stop, context, limits) <= limits.tokens
                or stop - start <= 4
            ):
                break
            stop = _align_to_character(body, start, stop - 1)
        yield start, stop
        start = stop


def _estimate_end(body: bytes, start: int, end: int, context: str, limits: ChunkLimits) -> int:
    """Estimate the furthest offset at which a chunk can end within the limits."""
    stop = _align_to_character(body, start, min(end, start + limits.text_bytes))
    while (
        tokens := _count_tokens(body, start, stop, context, limits)
    ) > limits.tokens and stop - start > 4:
        stop = _align_to_character(body, start, start + (stop - start) * limits.tokens // tokens)
    return stop


def _count_tokens(body: bytes, start: int, stop: int, context: str, limits: ChunkLimits) -> int:
    return limits.count_tokens(context + body[start:stop].decode())


def _choose_break(body: bytes, start: int, limit: int) -> int:
    """Choose a chunk boundary: the strongest kind of break in the second half of the span.

    Among equally strong breaks, the one whose next bytes hash lowest wins. This is content-defined
    chunking: the text decides, not its offset, so the old boundaries return soon after an edit.
    """
    for pattern in _BREAKS:
        if offsets := [
            match.end() for match in pattern.finditer(body, (start + limit) // 2, limit)
        ]:
            return min(offsets, key=lambda offset: zlib.crc32(body[offset : offset + 32]))
    return _align_to_character(body, start, limit)


def _align_to_character(body: bytes, start: int, offset: int) -> int:
    """Round an offset down to a UTF-8 boundary, but to at least one character past `start`."""
    step = -1 if offset - start > 4 else 1
    offset = max(offset, start + 1)
    while offset < len(body) and body[offset] & 0xC0 == 0x80:
        offset += step
    return offset
