"""Export: reading a collection page by page, and streaming it as NDJSON or a zip archive."""

import asyncio
import re
import time
import zipfile
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from itertools import accumulate
from typing import Annotated, Literal

from pydantic import Field

from mddbd.operations.base import (
    Access,
    Caller,
    Database,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import MAX_INTEGER, Collection, ContentBudget, DocumentView, FilterMeta
from mddbd.operations.hints import folder_notice, hint_if_unknown
from mddbd.operations.response_budget import reserve
from storage.concurrency import map_cooperatively

_PAGE_DOCUMENTS = 500
_PAGE_BYTES = 2 * 1024 * 1024

_UNSAFE_CHARACTERS = re.compile(r"[^A-Za-z0-9_-]")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)[0-9]", re.IGNORECASE)
_STEM_LENGTH = 160
"""The longest file name stem, which leaves room for a language and a counter in 255 bytes."""
_EARLIEST, _LATEST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58)
_REGULAR_FILE_MODE = 0o100644 << 16

ExportFormat = Literal["ndjson", "zip"]


class ExportDocuments(Request):
    collection: Collection
    filter_meta: FilterMeta = {}
    format: Annotated[ExportFormat, FieldMark.BLANK_IS_ABSENT] = Field(
        "ndjson", description="ndjson: one document per line. zip: an archive of the texts alone."
    )
    cursor: int = Field(
        0, ge=0, le=MAX_INTEGER, description="The tool's next_cursor, to continue from there."
    )
    content_budget: ContentBudget = None


class ExportPage(Result):
    documents: list[DocumentView]
    cursors: list[int]
    """For each document, the cursor that continues after it."""
    next_cursor: int | None
    hint: str | None


@operation(Access.READ)
async def export_documents(request: ExportDocuments, context: OperationContext) -> ExportPage:
    """Stream a collection's documents, in the order in which they were first added."""
    reader, max_bytes = context.store.documents, request.content_budget or _PAGE_BYTES
    sizes = await reader.sizes_after(
        request.cursor, request.collection, request.filter_meta, _PAGE_DOCUMENTS
    )
    totals = zip(sizes, accumulate(sizes.values()), strict=True)
    fitting = [number for number, total in totals if total <= max_bytes]
    numbers = fitting or list(sizes)[:1]
    await reserve(sum(sizes[number] for number in numbers))
    documents = await reader.by_number(
        numbers, with_body=bool(fitting or not request.content_budget)
    )
    has_more = len(numbers) < len(sizes) or len(sizes) == _PAGE_DOCUMENTS
    is_empty = not sizes and not request.cursor
    return ExportPage(
        documents=await map_cooperatively(DocumentView.from_document, documents),
        cursors=[document.number for document in documents],
        next_cursor=numbers[-1] if has_more else None,
        hint=await hint_if_unknown(request.collection, context)
        if is_empty
        else folder_notice(request.collection, context),
    )


class Exporter:
    """Streams an export as bytes, holding one page of documents at a time."""

    def __init__(self, request: ExportDocuments, database: Database, caller: Caller) -> None:
        self.documents = 0
        self._request = request
        self._database = database
        self._caller = caller

    async def chunks(self, first: ExportPage) -> AsyncIterator[bytes]:
        """Yield the export's bytes. After an error a zip lacks its directory, and will not open."""
        archive = _ZipStream() if self._request.format == "zip" else None
        async for documents in self._pages(first):
            self.documents += len(documents)
            if archive:
                yield await asyncio.to_thread(archive.add, documents)
            else:
                yield b"".join(await map_cooperatively(_to_ndjson_line, documents))
        if archive:
            yield await asyncio.to_thread(archive.finish)

    async def _pages(self, page: ExportPage) -> AsyncIterator[Sequence[DocumentView]]:
        yield page.documents
        while page.next_cursor is not None:
            request = self._request.model_copy(update={"cursor": page.next_cursor})
            page = await self._database.call(export_documents, request, self._caller)
            yield page.documents


def _to_ndjson_line(document: DocumentView) -> bytes:
    serializer = document.__pydantic_serializer__
    return serializer.to_json(document, by_alias=True, exclude_none=True) + b"\n"


class _StreamBuffer:
    """An unseekable file, so that `zipfile` never goes back to bytes that were already sent."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def write(self, data: bytes, /) -> int:
        self._pieces.append(data)
        return len(data)

    def flush(self) -> None: ...
    def close(self) -> None: ...
    def drain(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


class _ZipStream:
    """A streaming zip writer. Its methods block, and return the archive's next bytes."""

    def __init__(self) -> None:
        self._buffer = _StreamBuffer()
        self._zip = zipfile.ZipFile(self._buffer, "w")
        self._name_counts = Counter[str]()

    def add(self, documents: Sequence[DocumentView]) -> bytes:
        for document in documents:
            modified = min(max(time.gmtime(document.updated_at)[:6], _EARLIEST), _LATEST)
            entry = zipfile.ZipInfo(self._unique_name(document), modified)
            entry.comment, entry.external_attr = document.id.encode(), _REGULAR_FILE_MODE
            self._zip.writestr(entry, document.content_md or "", zipfile.ZIP_DEFLATED)
        return self._buffer.drain()

    def finish(self) -> bytes:
        self._zip.close()
        return self._buffer.drain()

    def _unique_name(self, document: DocumentView) -> str:
        """Return a safe, unique file name. Keys lose any `~`, so a `~N` suffix cannot collide."""
        stem, lang = (
            _UNSAFE_CHARACTERS.sub("-", document.key[:_STEM_LENGTH]),
            _UNSAFE_CHARACTERS.sub("-", document.lang),
        )
        self._name_counts[folded := f"{stem}.{lang}".lower()] += 1
        if self._name_counts[folded] > 1 or _WINDOWS_DEVICE.fullmatch(stem):
            stem += f"~{self._name_counts[folded]}"
        return f"{stem}.{lang}.md"
