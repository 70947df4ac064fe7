"""An export as bytes, for whoever sends them on: NDJSON, or a zip archive."""

import asyncio
import re
import time
import zipfile
from collections import Counter
from collections.abc import AsyncIterator, Sequence

from mddbd.operations.operation import Caller, Database
from mddbd.operations.transfer.exports import Export, ExportPage, export_documents
from mddbd.operations.views import DocumentView
from storage.concurrency.offload import map_in_turns

_UNSAFE = re.compile(r"[^A-Za-z0-9_-]")
_WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)[0-9]", re.IGNORECASE)
_STEM_LENGTH = 160
"""With the longest language and a count, a name stays within the 255 bytes that disks allow."""
_EARLIEST, _LATEST = (1980, 1, 1, 0, 0, 0), (2107, 12, 31, 23, 59, 58)
_PLAIN_FILE = 0o100644 << 16


class Exporter:
    """Holds one page of documents at a time."""

    def __init__(self, request: Export, database: Database, caller: Caller) -> None:
        self.documents = 0
        self._request = request
        self._database = database
        self._caller = caller

    async def chunks(self, first: ExportPage) -> AsyncIterator[bytes]:
        """If it raises, an archive is left without its directory, and so does not open."""
        archive = _Archive() if self._request.format == "zip" else None
        async for documents in self._pages(first):
            self.documents += len(documents)
            if archive:
                yield await asyncio.to_thread(archive.add, documents)
            else:
                yield b"".join(await map_in_turns(_line, documents))
        if archive:
            yield await asyncio.to_thread(archive.finish)

    async def _pages(self, page: ExportPage) -> AsyncIterator[Sequence[DocumentView]]:
        yield page.documents
        while page.next_cursor is not None:
            request = self._request.model_copy(update={"cursor": page.next_cursor})
            page = await self._database.call(export_documents, request, self._caller)
            yield page.documents


def _line(document: DocumentView) -> bytes:
    serializer = document.__pydantic_serializer__
    return serializer.to_json(document, by_alias=True, exclude_none=True) + b"\n"


class _Spout:
    """A file that cannot seek, so that `zipfile` never goes back to what has been sent."""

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


class _Archive:
    """Its methods block, and return the bytes that come next."""

    def __init__(self) -> None:
        self._spout = _Spout()
        self._zip = zipfile.ZipFile(self._spout, "w")
        self._uses = Counter[str]()

    def add(self, documents: Sequence[DocumentView]) -> bytes:
        for document in documents:
            changed = min(max(time.gmtime(document.updated_at)[:6], _EARLIEST), _LATEST)
            entry = zipfile.ZipInfo(self._name_of(document), changed)
            entry.comment, entry.external_attr = document.id.encode(), _PLAIN_FILE
            self._zip.writestr(entry, document.content_md or "", zipfile.ZIP_DEFLATED)
        return self._spout.drain()

    def finish(self) -> bytes:
        self._zip.close()
        return self._spout.drain()

    def _name_of(self, document: DocumentView) -> str:
        """No key leaves a `~` in a name, so one with a count can be no other document's."""
        stem, lang = _UNSAFE.sub("-", document.key[:_STEM_LENGTH]), _UNSAFE.sub("-", document.lang)
        self._uses[folded := f"{stem}.{lang}".lower()] += 1
        if self._uses[folded] > 1 or _WINDOWS_DEVICE.fullmatch(stem):
            stem += f"~{self._uses[folded]}"
        return f"{stem}.{lang}.md"
