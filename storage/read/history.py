"""The revisions of a document, which outlive its deletion."""

from typing import NamedTuple

from storage.db.engine import Reader
from storage.documents import Author, Document, DocumentRef, choose_language, has_expired
from storage.errors import NotFound
from storage.options import StoreOptions
from storage.read import records
from storage.read.records import AddressResolver, Record, has_equivalents

_OF_A_DOCUMENT = "r.document = d.number AND d.is_ignored = 0"
_AUTHOR = ", r.author, r.transport"


class Revision(NamedTuple):
    document: Document
    """Without its body. `updated_at` is when the revision was made."""
    author: Author


class History(NamedTuple):
    latest: Document
    """Without its body."""
    is_deleted: bool
    length: int


class Histories:
    def __init__(self, database: Reader, options: StoreOptions) -> None:
        self._database = database
        self._options = options

    async def of(self, address: DocumentRef) -> History:
        """Without a language, a translation that exists goes before one that was deleted."""
        address.check()
        if has_equivalents(address):
            resolver = await AddressResolver.load(self._database, [address], self._options)
            address = resolver.resolve(address, prefer_live=False)
        rows = await self._database.fetch(
            f"""{records.select(with_body=False)}
            WHERE d.collection = ? AND d.key = ? AND d.is_ignored = 0""",
            address[:2],
        )
        now = self._options.clock()
        every = {
            each.lang: History(
                each.document(),
                each.deleted_at is not None or has_expired(each.expires_at, now),
                each.revision_count,
            )
            for each in map(Record.from_row, rows)
        }
        live = [lang for lang, each in every.items() if not each.is_deleted]
        among = live if live and address.lang is None else every
        return every[choose_language(address, among, self._options.default_language)]

    async def page(self, document: Document, limit: int, offset: int) -> list[Revision]:
        """Newest first, from that revision back."""
        rows = await self._database.fetch(
            f"""{records.select(with_body=False, revision=_OF_A_DOCUMENT, also=_AUTHOR)}
            WHERE d.number = ? AND r.revision <= ? ORDER BY r.revision DESC LIMIT ? OFFSET ?""",
            (document.number, document.revision, limit, offset),
        )
        return [Revision(Record.from_row(row[:-2]).document(), Author(*row[-2:])) for row in rows]

    async def at_revision(self, latest: Document, revision: int) -> Document:
        if found := await self._last(latest, "r.revision = ?", revision):
            return found
        raise _not_found(latest, f"revision {revision} not found")

    async def at_time(self, latest: Document, timestamp: int) -> Document:
        """The last revision that was made in that second."""
        if found := await self._last(latest, "r.at = ?", timestamp):
            return found
        raise _not_found(latest, f"revision not found for timestamp {timestamp}")

    async def before(self, document: Document) -> Document | None:
        return await self._last(document, "r.revision < ?", document.revision)

    async def _last(self, document: Document, condition: str, value: int) -> Document | None:
        rows = await self._database.fetch(
            f"""{records.select(with_body=True, revision=_OF_A_DOCUMENT)}
            WHERE d.number = ? AND {condition} ORDER BY r.revision DESC LIMIT 1""",
            (document.number, value),
        )
        return Record.from_row(rows[0]).document() if rows else None


def _not_found(latest: Document, what: str) -> NotFound:
    return NotFound(
        f"{what} in {latest.address}, whose latest is {latest.revision}: list its revisions"
    )
