"""Revision history, which outlives the deletion of its document."""

from collections.abc import Iterable
from typing import NamedTuple

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Row, in_chunks, placeholders
from storage.documents import Author, Document, DocumentRef, choose_language, has_expired
from storage.errors import NotFound
from storage.options import StoreOptions
from storage.read import deltas, records
from storage.read.records import DocumentRecord, RefResolver, has_equivalents

_ALL_REVISIONS = "r.document = d.number AND d.is_ignored = 0"
_AUTHOR_COLUMNS = ", r.author, r.transport, r.is_self_reported"


class Revision(NamedTuple):
    """One entry in a document's history."""

    document: Document
    """The revision without its body. `updated_at` is when it was created."""
    author: Author


class History(NamedTuple):
    """A summary of a document's history. `length` is the number of revisions."""

    latest: Document
    """The newest revision, without its body."""
    is_deleted: bool
    length: int


class HistoryReader:
    """Reads the revisions of documents, including deleted ones."""

    def __init__(self, database: Reader, options: StoreOptions) -> None:
        self._database = database
        self._options = options

    async def get(self, ref: DocumentRef) -> History:
        """Return a document's history. Without a `lang`, a live translation is preferred."""
        ref.check()
        if has_equivalents(ref):
            resolver = await RefResolver.load(self._database, [ref], self._options)
            ref = resolver.resolve(ref, prefer_live=False)
        rows = await self._database.fetch(
            f"""{records.select(with_body=False)}
            WHERE d.collection = ? AND d.key = ? AND d.is_ignored = 0""",
            ref[:2],
        )
        now = self._options.clock()
        histories = {
            record.lang: History(
                record.document(),
                record.deleted_at is not None or has_expired(record.expires_at, now),
                record.revision_count,
            )
            for record in map(DocumentRecord.from_row, rows)
        }
        live = [lang for lang, history in histories.items() if not history.is_deleted]
        candidates = live if live and ref.lang is None else histories
        return histories[choose_language(ref, candidates, self._options.default_language)]

    async def list_revisions(self, document: Document, limit: int, offset: int) -> list[Revision]:
        """List revisions newest first, starting from the given document's revision."""
        select = records.select(
            with_body=False, revision=_ALL_REVISIONS, extra_columns=_AUTHOR_COLUMNS
        )
        rows = await self._database.fetch(
            f"""{select}
            WHERE d.number = ? AND r.revision <= ? ORDER BY r.revision DESC LIMIT ? OFFSET ?""",
            (document.number, document.revision, limit, offset),
        )
        return [
            Revision(
                DocumentRecord.from_row(tuple(row)).document(),
                Author(name, transport, is_self_reported=bool(is_self_reported)),
            )
            for *row, name, transport, is_self_reported in rows
        ]

    async def at_revision(self, latest: Document, revision: int) -> Document:
        if found := await self._find_newest(latest, "r.revision = ?", revision):
            return found
        raise _not_found(latest, f"revision {revision} not found")

    async def at_time(self, latest: Document, timestamp: int) -> Document:
        """Return the last revision that was created in that Unix second."""
        if found := await self._find_newest(latest, "r.at = ?", timestamp):
            return found
        raise _not_found(latest, f"revision not found for timestamp {timestamp}")

    async def previous_revision(self, document: Document) -> Document | None:
        """Return the revision that precedes the given one, or None."""
        return await self._find_newest(document, "r.revision < ?", document.revision)

    async def load_records(self, numbers: Iterable[int]) -> dict[int, DocumentRecord]:
        """Load documents by number, without texts. Deleted and hidden ones are included."""
        rows = await self._fetch_in(f"{records.select(with_body=False)} WHERE d.number", numbers)
        found = await map_cooperatively(DocumentRecord.from_row, rows)
        return {record.number: record for record in found}

    async def load_revisions(self, revisions: Iterable[int]) -> dict[int, DocumentRecord]:
        """Load revisions with their texts, skipping purged, truncated or hidden ones."""
        select = records.select(with_body=True, revision=_ALL_REVISIONS)
        rows = await self._fetch_in(f"{select} WHERE r.revision", revisions)
        found = await map_cooperatively(DocumentRecord.from_row, rows)
        found = await deltas.with_texts(self._database, found)
        return {record.revision: record for record in found}

    async def revision_sizes(self, revisions: Iterable[int]) -> dict[int, int]:
        select = "SELECT revision, size FROM revisions WHERE revision"
        return dict(await self._fetch_in(select, revisions))

    async def _fetch_in(self, select: str, values: Iterable[int]) -> list[Row]:
        rows = []
        for chunk in in_chunks(list(values)):
            rows += await self._database.fetch(f"{select} IN ({placeholders(chunk)})", chunk)
        return rows

    async def _find_newest(self, document: Document, condition: str, value: int) -> Document | None:
        rows = await self._database.fetch(
            f"""{records.select(with_body=True, revision=_ALL_REVISIONS)}
            WHERE d.number = ? AND {condition} ORDER BY r.revision DESC LIMIT 1""",
            (document.number, value),
        )
        found = await deltas.with_texts(self._database, list(map(DocumentRecord.from_row, rows)))
        return found[0].document() if found else None


def _not_found(latest: Document, problem: str) -> NotFound:
    return NotFound(
        f"{problem} in {latest.ref}, whose latest is {latest.revision}: list its revisions"
    )
