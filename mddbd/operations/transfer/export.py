"""Export: reading a collection page by page, and streaming it as NDJSON or a zip archive."""

import asyncio
import base64
import re
import time
import zipfile
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from itertools import accumulate
from typing import Annotated, Literal

from pydantic import Field

from mddbd.operations.attachments import (
    AttachmentView,
    GetAttachment,
    get_attachment,
    open_links,
    stream_content,
)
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
from mddbd.operations.fields import (
    MAX_INTEGER,
    Collection,
    ContentBudget,
    DocumentView,
    Filter,
    FilterMeta,
)
from mddbd.operations.hints import folder_notice, hint_if_unknown
from mddbd.operations.response_budget import reserve
from storage.concurrency import map_cooperatively
from storage.errors import NotFound
from storage.filters import parse_filter
from storage.read.attachments import has_any

_PAGE_DOCUMENTS = 500
_PAGE_BYTES = 2 * 1024 * 1024

_UNSAFE_CHARACTERS = re.compile(r"[^A-Za-z0-9_-]")
_UNSAFE_IN_PATHS = re.compile(r"""[\x00-\x1f\\:*?"<>|]""")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)[0-9]", re.IGNORECASE)
_STEM_LENGTH = 160
"""The longest file name stem, which leaves room for a language and a counter in 255 bytes."""
_EARLIEST, _LATEST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58)
_REGULAR_FILE_MODE = 0o100644 << 16

ExportFormat = Literal["ndjson", "zip"]


class ExportDocuments(Request):
    collection: Collection
    filter_meta: FilterMeta = {}
    filter: Filter = {}
    format: Annotated[ExportFormat, FieldMark.BLANK_IS_ABSENT] = Field(
        "ndjson", description="ndjson: one JSON object per line. zip: an archive, without meta."
    )
    attachments: bool | None = Field(
        None, description="Include the files that the documents link to. Default: only in a zip."
    )
    cursor: int = Field(
        0, ge=0, le=MAX_INTEGER, description="The tool's next_cursor, to continue from there."
    )
    content_budget: ContentBudget = None

    @property
    def includes_attachments(self) -> bool:
        """Unless asked for, attachments stay out of NDJSON, where each line is then a document."""
        return self.format == "zip" if self.attachments is None else self.attachments


class ExportPage(Result):
    documents: list[DocumentView]
    cursors: list[int]
    """For each document, the cursor that continues after it."""
    attachments: list[str]
    """The keys of the attachments that these documents link to."""
    next_cursor: int | None
    hint: str | None


class AttachmentLine(Result):
    """An attachment in an NDJSON export. These lines follow those of the documents."""

    collection: str
    key: str
    media_type: str
    size: int
    attachment: str = ""
    """The content, in base64."""


@operation(Access.READ)
async def export_documents(request: ExportDocuments, context: OperationContext) -> ExportPage:
    """Stream a collection's documents, in the order in which they were first added."""
    reader, max_bytes = context.store.documents, request.content_budget or _PAGE_BYTES
    sizes = await reader.sizes_after(
        request.cursor,
        request.collection,
        request.filter_meta,
        _PAGE_DOCUMENTS,
        parse_filter(request.filter),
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
    linked: set[str] = set()
    if request.includes_attachments and await has_any(context.store.reader, request.collection):
        links = await open_links(request.collection, context)
        linked = await links.attachments_of(numbers)
    return ExportPage(
        documents=await map_cooperatively(DocumentView.from_document, documents),
        cursors=[document.number for document in documents],
        attachments=sorted(linked),
        next_cursor=numbers[-1] if has_more else None,
        hint=await hint_if_unknown(request.collection, context)
        if is_empty
        else folder_notice(request.collection, context),
    )


class Exporter:
    """Streams an export as bytes, holding one page of documents or one part of a file at a time."""

    def __init__(self, request: ExportDocuments, database: Database, caller: Caller) -> None:
        self.documents = 0
        self.attachments = 0
        self._request = request
        self._database = database
        self._caller = caller

    async def chunks(self, first: ExportPage) -> AsyncIterator[bytes]:
        """Yield the export's bytes. After an error a zip lacks its directory, and will not open."""
        archive = _ZipStream() if self._request.format == "zip" else None
        linked: set[str] = set()
        async for page in self._pages(first):
            self.documents += len(page.documents)
            linked.update(page.attachments)
            if archive:
                yield await asyncio.to_thread(archive.add, page.documents)
            else:
                yield b"".join(await map_cooperatively(_to_ndjson_line, page.documents))
        encode = archive.add_attachment if archive else _stream_ndjson_line
        async for attachment in self._find_attachments(sorted(linked)):
            self.attachments += 1
            parts = stream_content(attachment, 0, attachment.size, self._database, self._caller)
            async for chunk in encode(attachment, parts):
                yield chunk
        if archive:
            yield await asyncio.to_thread(archive.finish)

    async def _pages(self, page: ExportPage) -> AsyncIterator[ExportPage]:
        yield page
        while page.next_cursor is not None:
            request = self._request.model_copy(update={"cursor": page.next_cursor})
            page = await self._database.call(export_documents, request, self._caller)
            yield page

    async def _find_attachments(self, keys: Sequence[str]) -> AsyncIterator[AttachmentView]:
        for key in keys:
            request = GetAttachment(collection=self._request.collection, key=key)
            try:
                attachment = await self._database.call(get_attachment, request, self._caller)
            except NotFound:
                continue  # It has gone since its documents were read.
            if attachment.key == key:
                yield attachment


async def _stream_ndjson_line(
    attachment: AttachmentView, parts: AsyncIterator[bytes]
) -> AsyncIterator[bytes]:
    """Yield an attachment's line in pieces. Base64 takes three bytes at a time."""
    empty_line = AttachmentLine.model_validate(attachment).model_dump_json(by_alias=True).encode()
    ending, carried = b'"}', b""
    yield empty_line.removesuffix(ending)
    async for part in parts:
        content = carried + part
        whole = len(content) - len(content) % 3
        carried = content[whole:]
        yield base64.b64encode(content[:whole])
    yield base64.b64encode(carried) + ending + b"\n"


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
    """A streaming zip writer. Its methods give the archive's next bytes, and block unless async."""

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

    async def add_attachment(
        self, attachment: AttachmentView, parts: AsyncIterator[bytes]
    ) -> AsyncIterator[bytes]:
        """Add a file under its key. It is not compressed, since nearly every format already is."""
        entry = zipfile.ZipInfo(_UNSAFE_IN_PATHS.sub("-", attachment.key), time.gmtime()[:6])
        entry.external_attr, entry.file_size = _REGULAR_FILE_MODE, attachment.size
        with self._zip.open(entry, "w") as file:
            async for part in parts:
                await asyncio.to_thread(file.write, part)
                yield self._buffer.drain()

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
