"""Provenance: which sources a document was imported from, and what each supplied.

The table `import_origins` holds it. Whatever a document holds that no source supplied was written
through the API.
"""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Row, Transaction, in_chunks, placeholders
from storage.documents import DocumentRef, Meta, has_expired

UNKNOWN_SOURCE = ""
"""The source of the documents that were imported before sources were recorded."""

_MAX_ORIGINS_PER_DOCUMENT = 16
"""Bounds the rows that pile up when every import comes from a new temporary folder."""

_SELECT = """SELECT d.number, d.key, d.lang, d.expires_at, d.deleted_at, d.is_ignored, r.revision,
        r.digest, r.given_meta, d.is_deleted_by_rule,
        EXISTS (SELECT 1 FROM revisions w
            WHERE w.revision IN (r.revision, r.body) AND w.transport IN ('watch', 'git')),
        o.source, o.key, o.revision, o.digest, o.given_meta, o.expires_at
    FROM documents d JOIN revisions r ON r.revision = d.revision
    LEFT JOIN import_origins o ON o.document = d.number WHERE d.collection = ?"""


class Origin(NamedTuple):
    """What one source last supplied for a document."""

    source: str
    key: str
    """The key as the source spells it."""
    revision: int
    digest: bytes | None
    """The digest of the text. None once the import has deleted the document."""
    given_meta: Meta
    expires_at: int | None


class Provenance(NamedTuple):
    """A document's current state, with its origins."""

    number: int
    ref: DocumentRef
    is_live: bool
    is_ignored: bool
    is_deleted_by_rule: bool
    is_expired: bool
    """Whether the document expired before anything deleted it."""
    revision: int
    digest: bytes
    given_meta: Meta
    expires_at: int | None
    is_text_from_watcher: bool
    origins: dict[str, Origin]
    """The origins under the current key, by source. A document moved through the API has none."""
    former_origins: dict[str, Origin]
    """The origins under the keys that the document had before it was moved, by source."""

    @property
    def all_origins(self) -> dict[str, Origin]:
        return self.former_origins | self.origins

    def origin_in(self, source: str) -> Origin | None:
        """Return the origin in that source, or else in the unknown source, under any key."""
        return self.all_origins.get(source, self.all_origins.get(UNKNOWN_SOURCE))

    def is_moved_from(self, origin: Origin) -> bool:
        return origin.source in self.former_origins

    def is_removed_through_api(self, source: str) -> bool:
        """Whether the API moved it, deleted it or let it expire since the source supplied it."""
        origin = self.origin_in(source)
        if not (origin and origin.digest) or self.is_deleted_by_rule or self.is_text_from_watcher:
            return False
        if self.is_expired:
            return self.expires_at != origin.expires_at
        return not self.is_live or self.is_moved_from(origin)

    @property
    def suppliers(self) -> list[Origin]:
        """The origins whose sources still have the document, as far as is known."""
        return [origin for origin in self.origins.values() if origin.digest]

    @property
    def is_text_edited(self) -> bool:
        is_imported = any(origin.digest == self.digest for origin in self.suppliers)
        return not (is_imported or self.is_text_from_watcher)

    @property
    def is_meta_edited(self) -> bool:
        return self.given_meta not in ([origin.given_meta for origin in self.suppliers] or [{}])

    @property
    def is_expiry_edited(self) -> bool:
        return self.expires_at not in ([origin.expires_at for origin in self.suppliers] or [None])

    @property
    def is_edited(self) -> bool:
        return self.is_text_edited or self.is_meta_edited or self.is_expiry_edited

    def sources_besides(self, source: str) -> list[str]:
        sources = {origin.source for origin in self.all_origins.values() if origin.digest}
        return sorted(sources - {source, UNKNOWN_SOURCE})


def source_name(real_path: Path) -> str:
    """Return the name under which imports from a folder or a file are recorded."""
    return bytes(real_path).decode(errors="backslashreplace")


def normalize_key(key: str) -> str:
    """Return the form that all Unicode spellings of a key share."""
    return unicodedata.normalize("NFC", key)


async def load_provenance(
    database: Reader, collection: str, keys: Iterable[str], now: float
) -> dict[DocumentRef, Provenance]:
    """Return every translation with one of those exact keys, deleted ones included."""
    documents: dict[DocumentRef, Provenance] = {}

    def add(row: Row) -> None:
        number, key, lang, expires_at, deleted_at, is_ignored, revision, digest = row[:8]
        given_meta, is_deleted_by_rule, is_from_watcher = row[8:11]
        if (ref := DocumentRef(collection, key, lang)) not in documents:
            documents[ref] = Provenance(
                number=number,
                ref=ref,
                is_live=deleted_at is None and not has_expired(expires_at, now),
                is_ignored=bool(is_ignored),
                is_deleted_by_rule=bool(is_deleted_by_rule),
                is_expired=has_expired(expires_at, now if deleted_at is None else deleted_at),
                revision=revision,
                digest=digest,
                given_meta=orjson.loads(given_meta),
                expires_at=expires_at,
                is_text_from_watcher=bool(is_from_watcher),
                origins={},
                former_origins={},
            )
        source, spelling, at_revision, supplied, meta, expiry = row[11:]
        if source is not None:
            origin = Origin(source, spelling, at_revision, supplied, orjson.loads(meta), expiry)
            document, is_current = documents[ref], normalize_key(spelling) == normalize_key(key)
            (document.origins if is_current else document.former_origins)[source] = origin

    for chunk in in_chunks(list(set(keys))):
        sql = f"{_SELECT} AND d.key IN ({placeholders(chunk)})"
        await map_cooperatively(add, await database.fetch(sql, (collection, *chunk)))
    return documents


async def find_moved_keys(database: Reader, collection: str, keys: Iterable[str]) -> list[str]:
    """Return the keys of the documents that were imported under those keys and now have others."""
    moved_keys: list[str] = []
    for chunk in in_chunks(list(set(keys))):
        # The subquery makes the lookup start from the origins, and not scan the collection.
        rows = await database.fetch(
            f"""SELECT (SELECT d.key FROM documents d
                WHERE d.number = o.document AND d.collection = ? AND d.key != o.key)
            FROM import_origins o WHERE o.key IN ({placeholders(chunk)})""",
            (collection, *chunk),
        )
        moved_keys += (key for (key,) in rows if key is not None)
    return moved_keys


async def list_imported_keys(
    database: Reader, collection: str, sources: Sequence[str], after: str, limit: int
) -> list[str]:
    """Return, in order, the next keys that have an origin in one of the sources."""
    rows = await database.fetch(
        f"""SELECT DISTINCT d.key FROM documents d WHERE d.collection = ? AND d.key > ? AND EXISTS
        (SELECT 1 FROM import_origins WHERE document = d.number
            AND source IN ({placeholders(sources)}))
        ORDER BY d.key LIMIT ?""",
        (collection, after, *sources, limit),
    )
    return [key for (key,) in rows]


async def save_origins(transaction: Transaction, origins: Mapping[int, Iterable[Origin]]) -> None:
    """Replace all the origins of each document, given by its number."""
    await transaction.execute_many(
        "DELETE FROM import_origins WHERE document = ?", [(number,) for number in origins]
    )
    await transaction.execute_many(
        "INSERT INTO import_origins VALUES (?, ?, ?, ?, ?, ?, ?)",
        [
            (number, *origin[:4], orjson.dumps(origin.given_meta).decode(), origin.expires_at)
            for number, document_origins in origins.items()
            for origin in sorted(document_origins, key=lambda origin: origin.revision)[
                -_MAX_ORIGINS_PER_DOCUMENT:
            ]
        ],
    )
