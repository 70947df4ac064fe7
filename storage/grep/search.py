"""One page of a search's results: matching lines with their context and sections, or counts."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from itertools import chain, islice, pairwise
from typing import NamedTuple

from storage.concurrency import INLINE_BYTES, map_cooperatively
from storage.documents import Document, DocumentRef
from storage.grep.pattern import MatchingLine, Pattern
from storage.grep.scan import Hit, ScanDeadline, Scanner
from storage.grep.scope import Scope
from storage.markdown.model import DocumentModel
from storage.markdown.sections import unique_names
from storage.read.documents import DocumentReader

_MAX_LINE_BYTES = 1000
"""A longer line is cut to a window around its first match."""
_WINDOW_BYTES = 400
_BYTES_BEFORE_MATCH = 100
_MAX_PAGE_LINES = 10_000
"""A page ends with the match that takes it past this many lines, counting context."""
_ELLIPSIS = "…"


class GrepOutput(StrEnum):
    LINES = "lines"
    KEYS = "keys"
    COUNTS = "counts"


class PageRequest(NamedTuple):
    """Which results to return. `offset` and `limit` count lines, or else documents."""

    output: GrepOutput
    offset: int
    limit: int
    context: int
    max_bytes: int
    """The page ends with the match that takes its lines past this size."""


class Line(NamedTuple):
    number: int
    text: str
    is_match: bool
    section: str | None = None
    """The name of the innermost section that has the line."""


@dataclass(slots=True)
class DocumentMatches:
    ref: DocumentRef
    revision: int
    line_count: int = 0
    """The number of its matching lines that the page covers."""
    lines: list[Line] = field(default_factory=list)


@dataclass(slots=True)
class GrepPage:
    documents: list[DocumentMatches] = field(default_factory=list)
    next_offset: int | None = None
    document_count: int | None = None
    """The number of all matching documents, if the scan went to the end."""
    is_scope_empty: bool = False


async def grep(
    scanner: Scanner,
    documents: DocumentReader,
    scope: Scope,
    pattern: Pattern,
    request: PageRequest,
    seconds: float,
) -> GrepPage:
    """Search a scope. The scan ends with the page, except for a first page of keys or counts."""
    deadline = ScanDeadline(seconds)
    builder = _PageBuilder(pattern, request, deadline)
    page, document_count = builder.page, 0
    counts_all = request.output is not GrepOutput.LINES and not request.offset
    with_texts = request.output is not GrepOutput.KEYS
    async with aclosing(scanner.scan(scope, pattern, deadline, with_texts=with_texts)) as batches:
        async for hits in batches:
            document_count += len(hits)
            if hits and page.next_offset is None:
                async with deadline.enforced():
                    added = await scanner.run(partial(builder.add, hits))
                    await _add_sections([each for each in added if each.lines], documents)
                page.documents += added
            if page.next_offset is not None and not counts_all:
                return page
    page.document_count = document_count
    async with deadline.enforced():
        page.is_scope_empty = not document_count and await scanner.is_empty(scope)
    return page


class _PageBuilder:
    """Turns hits into results, skips those before the offset, and notes when the page is full."""

    def __init__(self, pattern: Pattern, request: PageRequest, deadline: ScanDeadline) -> None:
        self.page = GrepPage()
        self._pattern = pattern
        self._request = request
        self._deadline = deadline
        self._position = 0
        self._size = 0
        self._line_count = 0

    def add(self, hits: Sequence[Hit]) -> list[DocumentMatches]:
        added = []
        for hit in hits:
            if self.page.next_offset is not None:
                break
            matches = DocumentMatches(DocumentRef(hit.collection, hit.key, hit.lang), hit.revision)
            if self._request.output is GrepOutput.LINES:
                self._add_lines(matches, hit.text)
                if not matches.lines:
                    continue
            elif not self._takes_next():
                continue
            elif self._request.output is GrepOutput.COUNTS:
                matches.line_count = sum(1 for _ in self._find_lines(hit.text))
            added.append(matches)
        return added

    def _takes_next(self) -> bool:
        """Move past one result, and return whether it belongs on the page."""
        _, offset, limit, _, max_bytes = self._request
        is_full = self._size > max_bytes or self._line_count >= _MAX_PAGE_LINES
        if is_full or self._position >= offset + limit:
            self.page.next_offset = self._position
            return False
        self._position += 1
        return self._position > offset

    def _find_lines(self, text: bytes) -> Iterator[MatchingLine]:
        for line in self._pattern.find_lines(text):
            self._deadline.check()
            yield line

    def _add_lines(self, matches: DocumentMatches, text: bytes) -> None:
        """Add matching lines. Their context ends at the next match, even one on another page."""
        context, number, counted_to, free_start = self._request.context, 1, 0, 0
        end_of_text = MatchingLine(len(text), len(text), len(text))
        for line, following in pairwise(chain(self._find_lines(text), [end_of_text])):
            if not self._takes_next():
                if self.page.next_offset is not None:
                    return
                free_start = line.end + 1
                continue
            number += text.count(b"\n", counted_to, line.start)
            counted_to = line.start
            before = list(islice(_lines_backwards(text, free_start, line.start), context))
            after = list(islice(_lines_forwards(text, line.end + 1, following.start), context))
            spans = [*reversed(before), (line.start, line.end), *after]
            for shown_number, (start, end) in enumerate(spans, number - len(before)):
                is_match = shown_number == number
                shown = _clip(text, start, end, line.match_start if is_match else start)
                matches.lines.append(Line(shown_number, shown, is_match))
                self._size += len(shown)
            self._line_count += len(spans)
            matches.line_count += 1
            free_start = spans[-1][1] + 1


def _lines_forwards(text: bytes, start: int, stop: int) -> Iterator[tuple[int, int]]:
    while start < stop:
        end = text.find(b"\n", start, stop)
        end = stop if end < 0 else end
        yield start, end
        start = end + 1


def _lines_backwards(text: bytes, start: int, stop: int) -> Iterator[tuple[int, int]]:
    while start < stop:
        end, stop = stop - 1, max(start, text.rfind(b"\n", start, stop - 1) + 1)
        yield stop, end


def _clip(text: bytes, start: int, end: int, focus: int) -> str:
    """Return a line's text. Of a very long line, return the part around the focus."""
    if end - start <= _MAX_LINE_BYTES:
        return text[start:end].decode()
    first = max(start, min(focus - _BYTES_BEFORE_MATCH, end - _WINDOW_BYTES))
    last = first + _WINDOW_BYTES
    window = text[first:last].decode(errors="ignore")  # Either end may split a character.
    return _ELLIPSIS * (first > start) + window + _ELLIPSIS * (last < end)


async def _add_sections(found: Sequence[DocumentMatches], documents: DocumentReader) -> None:
    by_revision = {matches.revision: matches for matches in found}

    def add(document: Document) -> None:
        assert document.body is not None
        assert document.packed_model is not None
        model = DocumentModel.unpack(document.body, document.packed_model)
        headings = [heading for heading in model.headings if not heading.is_nested]
        starts = [heading.line for heading in headings]
        names = [None, *unique_names([heading.text for heading in headings])]
        matches = by_revision[document.revision]
        matches.lines = [
            line._replace(section=names[bisect_right(starts, line.number)])
            for line in matches.lines
        ]

    loaded = await documents.at_revisions(by_revision, with_model=True)
    await map_cooperatively(add, loaded, lambda document: document.size > INLINE_BYTES)
