"""Chunking: the pieces of a document that are embedded. Offsets are bytes of its body.

A chunk is a passage or, if that exceeds the model's limits, a part of one.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from storage.markdown import passages
from storage.markdown.model import DocumentModel
from storage.markdown.parse import load_model
from storage.markdown.passages import Passage, align_to_character, choose_break
from storage.markdown.sections import unique_names

VERSION = 1
"""Raise this only if stored chunks become invalid: every document is then embedded again.

Chunks that were merely cut at other boundaries stay valid, since each records its own offsets.
"""

MAX_CHUNKS = 50_000
"""The limit per document. Without one, a million short headings would take gigabytes."""

_MAX_CONTEXT_BYTES = 200
_MAX_OPENING_BYTES = 80
_BLANK_LINE = re.compile(rb"\n[ \t\r]*\n")
_PASSAGE_SHARE = 0.6
"""A passage's characters over a chunk's bytes, when chunks are set to be larger than passages."""
_TEXT = re.compile(rb"[^\s\0]")
_OPAQUE_ID = re.compile(r"\b[0-9a-f][0-9a-f-]{15,}\b|^\d+$", re.IGNORECASE)
"""Matches a UUID, hash, timestamp or serial number, which as a title only distorts an embedding."""


class ChunkSource(NamedTuple):
    """The title and body of a text to chunk."""

    title: str
    body: bytes
    packed_model: bytes | None = None


class Chunk(NamedTuple):
    """A span of a document that is embedded as one text."""

    start: int
    end: int
    start_line: int
    end_line: int
    headings: tuple[str, ...]
    """The names of the chunk's section and of its ancestors, outermost first."""
    input: str
    """The model's input: the title and the headings, followed by the visible text."""


class ChunkLimits(NamedTuple):
    """The maximum size of a chunk, in bytes of text and in tokens of input."""

    text_bytes: int
    tokens: int
    count_tokens: Callable[[str], int]


def split_into_chunks(source: ChunkSource, limits: ChunkLimits) -> list[Chunk]:
    """Split a text into chunks, none of which spans a heading. Stops at `MAX_CHUNKS` + 1."""
    return list(islice(_iter_chunks(source, limits), MAX_CHUNKS + 1))


def _iter_chunks(source: ChunkSource, limits: ChunkLimits) -> Iterator[Chunk]:
    model = load_model(source.body, source.packed_model)
    body, line, counted_to = source.body, 1, 0
    title = _OPAQUE_ID.sub("", source.title[: 2 * _MAX_CONTEXT_BYTES]).strip()
    sections = [index for index, heading in enumerate(model.headings) if not heading.is_nested]
    texts = [model.headings[index].text for index in sections]
    name_of = dict(zip(sections, unique_names(texts), strict=True))
    for passage in _passages_with_text(model, limits):
        path = passage.heading_path
        context = _build_context([title, *(model.headings[index].text for index in path)], limits)
        names = tuple(name_of[index] for index in path)
        spans = _split_spans(model, passage.text_start, passage.end, context, limits)
        for index, (start, end) in enumerate(spans):
            if not (text := _visible(model, start, end)):
                continue
            if index == 0:
                start = passage.start
            line += body.count(b"\n", counted_to, start)
            counted_to = start
            last_line = line + body.count(b"\n", start, end)
            yield Chunk(start, end, line, last_line, names, context + text)


def _passages_with_text(model: DocumentModel, limits: ChunkLimits) -> Iterator[Passage]:
    """Yield the passages. A heading with no text under it, nor any subsection, is its own text."""
    target = max(passages.TARGET_CHARACTERS, int(limits.text_bytes * _PASSAGE_SHARE))
    bare: Passage | None = None
    for passage in passages.split_into_passages(model, target):
        if bare and bare.heading_path[-1] not in passage.heading_path:
            yield bare
        if passage.text_start < passage.end:
            bare = None
            yield passage
        else:
            bare = passage._replace(text_start=passage.start)
    if bare:
        yield bare


def _build_context(path: Sequence[str], limits: ChunkLimits) -> str:
    """Return the `title > heading > ...` line that precedes a chunk's text in the model's input."""
    labels = dict.fromkeys(filter(None, path))
    max_bytes = min(_MAX_CONTEXT_BYTES, limits.tokens // 2)
    joined = " > ".join(label[:max_bytes] for label in labels).encode()[-max_bytes:]
    return joined.decode(errors="ignore") + "\n\n" if joined else ""


def _split_spans(
    model: DocumentModel, start: int, end: int, context: str, limits: ChunkLimits
) -> Iterator[tuple[int, int]]:
    """Yield the offsets of a passage's chunks, without white space at either end."""
    body, text = model.body, model.aligned_text

    def count_tokens(stop: int) -> int:
        return limits.count_tokens(context + _visible(model, start, stop))

    fits_whole = len(model.visible_text(start, end)) <= limits.text_bytes
    while first := _TEXT.search(text, start, end):
        opening, start = _find_opening_markup(body, start, first.start()), first.start()
        stop = (
            end
            if fits_whole
            else align_to_character(body, start, min(end, start + limits.text_bytes))
        )
        while (tokens := count_tokens(stop)) > limits.tokens and stop - start > 4:
            stop = align_to_character(body, start, start + (stop - start) * limits.tokens // tokens)
        while True:
            if _TEXT.search(text, stop, end):
                stop = choose_break(body, start, min(stop, end - (stop - start) // 4))
            stop = start + len(body[start:stop].rstrip())
            # Splitting a word can increase its token count.
            if count_tokens(stop) <= limits.tokens or stop - start <= 4:
                break
            stop = align_to_character(body, start, stop - 1)
        yield opening, stop
        start = stop


def _find_opening_markup(body: bytes, earliest: int, text_start: int) -> int:
    """Return where the markup that opens a text begins, such as `**`, `[` or a code fence."""
    markup = _BLANK_LINE.split(body[earliest:text_start])[-1].lstrip()
    return text_start - len(markup) if len(markup) <= _MAX_OPENING_BYTES else text_start


def _visible(model: DocumentModel, start: int, end: int) -> str:
    return model.visible_text(start, end).decode(errors="ignore").strip()
