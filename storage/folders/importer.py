"""Import documents from a source without overwriting edits, and prune those that it has lost.

The provenance of documents: which sources they were imported from, and what each supplied.

Whatever a document holds that no source supplied was written through the API.
"""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import orjson

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Row, Transaction, in_chunks, placeholders
from storage.documents import (
    KEEP,
    Author,
    ChangeKind,
    Delete,
    DocumentRef,
    Meta,
    Move,
    Put,
    WriteResult,
    has_expired,
)
from storage.errors import Failure, Invalid
from storage.folders import state
from storage.folders.state import Bindings
from storage.options import StoreOptions
from storage.read.records import fold_lang, key_variants
from storage.write import idempotency
from storage.write.prepare import PreparedWrite, draft, resolve_addresses, text_size
from storage.write.writer import Writer

UNKNOWN_SOURCE = ""
"""The source of the documents that were imported before sources were recorded."""

_MAX_PER_DOCUMENT = 16
"""Bounds the rows that pile up when every import comes from a new temporary folder."""

_SELECT = """SELECT d.number, d.key, d.lang, d.expires_at, d.deleted_at, d.is_ignored, r.revision,
        r.digest, r.given_meta, d.is_deleted_by_rule,
        EXISTS (SELECT 1 FROM revisions w
            WHERE w.revision IN (r.revision, r.body) AND w.transport = 'watch'),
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
    address: DocumentRef
    is_live: bool
    is_ignored: bool
    is_deleted_by_rule: bool
    is_expired: bool
    """Whether its time ran out before anything deleted it."""
    revision: int
    digest: bytes
    given_meta: Meta
    expires_at: int | None
    is_text_from_watcher: bool
    origins: dict[str, Origin]
    """By source. A document that was moved through the API has none."""
    former_origins: dict[str, Origin]
    """By source, the origins under the keys that it had before it was moved."""

    @property
    def all_origins(self) -> dict[str, Origin]:
        return self.former_origins | self.origins

    def origin_in(self, source: str) -> Origin | None:
        """Return its origin in that source, else in an unrecorded one, under any key."""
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


def source_of(real_path: Path) -> str:
    """Return the name under which imports from a folder or a file are recorded."""
    return bytes(real_path).decode(errors="backslashreplace")


async def load(
    database: Reader, collection: str, keys: Iterable[str], now: float
) -> dict[DocumentRef, Provenance]:
    """Return every translation with one of those exact keys, deleted ones included."""
    found: dict[DocumentRef, Provenance] = {}

    def add(row: Row) -> None:
        number, key, lang, expires_at, deleted_at, is_ignored, revision, digest = row[:8]
        given_meta, is_deleted_by_rule, is_from_watcher = row[8:11]
        if (address := DocumentRef(collection, key, lang)) not in found:
            found[address] = Provenance(
                number=number,
                address=address,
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
            document, is_current = found[address], normalized(spelling) == normalized(key)
            (document.origins if is_current else document.former_origins)[source] = origin

    for chunk in in_chunks(list(set(keys))):
        sql = f"{_SELECT} AND d.key IN ({placeholders(chunk)})"
        await map_cooperatively(add, await database.fetch(sql, (collection, *chunk)))
    return found


async def current_keys(database: Reader, collection: str, keys: Iterable[str]) -> list[str]:
    """Return the keys of the documents that were imported under those keys and now have others."""
    found: list[str] = []
    for chunk in in_chunks(list(set(keys))):
        # The subquery makes the lookup start from the origins, and not scan the collection.
        rows = await database.fetch(
            f"""SELECT (SELECT d.key FROM documents d
                WHERE d.number = o.document AND d.collection = ? AND d.key != o.key)
            FROM import_origins o WHERE o.key IN ({placeholders(chunk)})""",
            (collection, *chunk),
        )
        found += (key for (key,) in rows if key is not None)
    return found


async def keys_from(
    database: Reader, collection: str, sources: Sequence[str], after: str, limit: int
) -> list[str]:
    """Return, in order, the next keys that have an origin in one of the sources."""
    rows = await database.fetch(
        f"""SELECT DISTINCT d.key FROM documents d WHERE d.collection = ? AND d.key > ? AND EXISTS
        (SELECT 1 FROM import_origins WHERE document = d.number AND source IN ({placeholders(sources)}))
        ORDER BY d.key LIMIT ?""",
        (collection, after, *sources, limit),
    )
    return [key for (key,) in rows]


async def save(transaction: Transaction, origins: Mapping[int, Iterable[Origin]]) -> None:
    """Replace all the origins of each document, given by its number."""
    await transaction.execute_many(
        "DELETE FROM import_origins WHERE document = ?", [(number,) for number in origins]
    )
    await transaction.execute_many(
        "INSERT INTO import_origins VALUES (?, ?, ?, ?, ?, ?, ?)",
        [
            (number, *origin[:4], orjson.dumps(origin.given_meta).decode(), origin.expires_at)
            for number, own in origins.items()
            for origin in sorted(own, key=lambda origin: origin.revision)[-_MAX_PER_DOCUMENT:]
        ],
    )


def normalized(key: str) -> str:
    """Return the form that all Unicode spellings of a key share."""
    return unicodedata.normalize("NFC", key)


_INLINE_BYTES = 32 * 1024
_PAGE = 1000


class Source(NamedTuple):
    """Where an import comes from and goes to."""

    name: str
    collection: str
    lang: str | None = None
    overwrite: bool = False
    """Whether edits made through the API may be replaced or deleted."""


class Stored(NamedTuple):
    """What became of one document of a batch."""

    kind: ChangeKind | None = None
    is_kept: bool = False
    """Whether it was left as it is, because importing it would undo an edit, delete or move."""
    error: str | None = None
    warning: str | None = None


class ImportedKey(NamedTuple):
    key: str
    """The key as the source spells it, which a moved document no longer has."""
    is_live: bool
    """Whether the document is live under that key."""
    is_source_known: bool


class Pruned(NamedTuple):
    deleted: list[str]
    edited: list[str]
    """The keys that were kept because they were edited through the API."""
    shared: dict[str, str]
    """The keys that were kept because another source has them, each with that source."""


class Importer:
    def __init__(
        self, database: Reader, writer: Writer, bindings: Bindings, options: StoreOptions
    ) -> None:
        self._database = database
        self._writer = writer
        self._bindings = bindings
        self._options = options

    async def store(
        self, source: Source, puts: Sequence[Put | Failure], author: Author
    ) -> list[Stored]:
        """Make the writes that overwrite no edit, and record their origins, in one commit."""
        if (earlier := await idempotency.find(self._database, author)) is not None:
            return [Stored(kind and ChangeKind(kind), *rest) for kind, *rest in earlier]
        await self._writer.hook.before_write([source.collection], author)
        drafts = await map_cooperatively(
            lambda put: draft(put, author, self._options) if isinstance(put, Put) else put,
            puts,
            is_long=lambda put: isinstance(put, Put) and text_size(put) > _INLINE_BYTES,
        )

        async def procedure(
            transaction: Transaction,
        ) -> tuple[list[Stored], dict[int, WriteResult]]:
            if folder := self._bindings.get(source.collection):
                folder.check_open_to(author)
            results, outcomes = await self._store(transaction, source, drafts)
            await idempotency.save(
                transaction, [(author, list(map(tuple, results)))], self._options
            )
            return results, outcomes

        results, outcomes = await self._writer.run(procedure)
        written_back = self._writer.hook.with_warnings(list(outcomes.values()))
        for index, outcome in zip(outcomes, written_back, strict=True):
            if outcome.warning:
                results[index] = results[index]._replace(warning=outcome.warning)
        return results

    async def page(self, source: Source, after: str) -> tuple[list[ImportedKey], str | None]:
        """List the documents that came from the source or from an unknown one, but for the hidden.

        Returns a page of them, and the key to go on after. A watched collection has none.
        """
        if self._bindings.get(source.collection):
            return [], None
        names = (source.name, UNKNOWN_SOURCE)
        keys = await keys_from(self._database, source.collection, names, after, _PAGE)
        page = [
            ImportedKey(
                origin.key,
                document.is_live and not document.is_moved_from(origin),
                origin.source == source.name,
            )
            for document, origin in await self._imported(self._database, source, keys)
            if not document.is_ignored
        ]
        return page, keys[-1] if len(keys) == _PAGE else None

    async def prune(self, source: Source, lost: Mapping[str, bool], author: Author) -> Pruned:
        """Delete the source's documents with those keys, unless edited or shared with another.

        `lost` says for each key whether its file is ignored, so that its history must be hidden.
        Such a document is deleted even if it was edited or moved.
        """

        async def procedure(transaction: Transaction) -> Pruned:
            if earlier := await idempotency.find(transaction, author):
                return Pruned(*earlier)
            if self._bindings.get(source.collection):
                raise Invalid(f"{source.collection!r} follows a folder, so it cannot be pruned")
            pruned = await self._prune(transaction, source, lost, author)
            await idempotency.save(transaction, [(author, tuple(pruned))], self._options)
            return pruned

        return await self._writer.run(procedure)

    async def _store(
        self, transaction: Transaction, source: Source, drafts: Sequence[PreparedWrite | Failure]
    ) -> tuple[list[Stored], dict[int, WriteResult]]:
        folder = self._bindings.get(source.collection)
        default_lang = folder.lang if folder else self._options.default_language
        resolved = await resolve_addresses(transaction, drafts, self._options)
        writes = [prepared for prepared in resolved if isinstance(prepared, PreparedWrite)]
        keys = [prepared.write.address.key for prepared in writes]
        moved = {} if folder else await self._moved(transaction, source, keys)
        moved_back = await self._move_back(transaction, moved, writes) if source.overwrite else ()
        known = await load(transaction, source.collection, keys, self._options.clock())

        results = [Stored()] * len(drafts)
        admitted: dict[int, _Replacement] = {}
        revealed = []
        for index, (given, prepared) in enumerate(zip(drafts, resolved, strict=True)):
            if isinstance(given, Failure) or isinstance(prepared, Failure):
                results[index] = Stored(error=str(prepared))
                continue
            address = prepared.write.address
            old = known.get(address._replace(lang=address.lang or default_lang))
            if old and folder:  # The user wrote that text in the watched file.
                old = old._replace(is_text_from_watcher=False)
            elsewhere = moved.get(self._identity_of(address))
            if elsewhere and not (old and (old.is_live or source.name in old.origins)):
                if elsewhere.is_deleted_by_rule:  # It returns to the key that it was moved to.
                    old = elsewhere
                    prepared = prepared._replace(write=replace(prepared.write, address=old.address))
                elif elsewhere.is_removed_through_api(source.name) and not source.overwrite:
                    old = elsewhere
            write = _Replacement(prepared, _origin_of(given, source), old)
            if old and write.reveals:
                revealed.append(old.number)
            undoes_a_removal = not folder and write.undoes_a_removal
            if (write.loses_an_edit or undoes_a_removal) and not source.overwrite:
                results[index] = Stored(is_kept=True)
            else:
                admitted[index] = write

        hidden = [write.old.number for write in admitted.values() if write.old and write.reveals]
        await state.set_hidden(transaction, dict.fromkeys(revealed, state.NOT_HIDDEN))
        made = await self._writer.apply_drafts(
            transaction, [write.draft for write in admitted.values()]
        )
        # This reaches only the documents whose write failed, since the rest are no longer deleted.
        await state.set_hidden(transaction, dict.fromkeys(hidden, state.UNTIL_THE_FILE_RETURNS))

        outcomes, new_origins = {}, {}
        for (index, write), outcome in zip(admitted.items(), made, strict=True):
            if isinstance(outcome, Failure):
                results[index] = Stored(error=str(outcome))
                continue
            outcomes[index] = outcome
            kind = ChangeKind.UPDATED if outcome.document.number in moved_back else outcome.kind
            results[index] = Stored(kind, warning=write.warning)
            if changed := write.origins_at(outcome.document.revision):
                new_origins[outcome.document.number] = changed
        await save(transaction, new_origins)
        return results, outcomes

    async def _moved(
        self, database: Reader, source: Source, keys: Iterable[str]
    ) -> dict[DocumentRef, Provenance]:
        """Return the source's documents that were moved from those keys, by their old identity."""
        variants = (variant for key in keys for variant in key_variants(key))
        new_keys = await current_keys(database, source.collection, variants)
        found = await load(database, source.collection, new_keys, self._options.clock())
        return {
            self._identity_of(address._replace(key=origin.key)): document
            for address, document in sorted(found.items(), key=lambda pair: pair[1].number)
            if (origin := document.origin_in(source.name)) and document.is_moved_from(origin)
        }

    async def _move_back(
        self,
        transaction: Transaction,
        moved: Mapping[DocumentRef, Provenance],
        writes: Iterable[PreparedWrite],
    ) -> set[int]:
        """Undo the moves whose old keys are free, and return the numbers of those documents."""
        moves = [
            PreparedWrite(Move(document.address, prepared.write.address.key), prepared.author)
            for prepared in writes
            if (document := moved.get(self._identity_of(prepared.write.address)))
        ]
        made = await self._writer.apply_drafts(transaction, moves) if moves else []
        return {outcome.document.number for outcome in made if isinstance(outcome, WriteResult)}

    def _identity_of(self, address: DocumentRef) -> DocumentRef:
        """Return the form that all the spellings of an address share."""
        lang = fold_lang(address.lang or self._options.default_language)
        return DocumentRef(address.collection, normalized(address.key), lang)

    async def _prune(
        self, transaction: Transaction, source: Source, lost: Mapping[str, bool], author: Author
    ) -> Pruned:
        deletes: list[tuple[Provenance, str]] = []
        edited, shared, hidden, new_origins = [], {}, [], {}
        keys = [variant for key in lost for variant in key_variants(key)]
        keys += await current_keys(transaction, source.collection, keys)
        for document, origin in await self._imported(transaction, source, keys):
            if origin.key not in lost:
                continue
            is_ignored = lost[origin.key]
            if document.is_moved_from(origin) and not is_ignored:
                continue
            others = [other for other in document.all_origins.values() if other is not origin]
            if document.is_live and (sources := document.sources_besides(source.name)):
                shared[origin.key] = sources[0]
                new_origins[document.number] = others
                continue
            if document.is_live and document.is_edited and not (is_ignored or source.overwrite):
                edited.append(origin.key)
                continue
            if document.is_live:
                deletes.append((document, origin.key))
            if is_ignored:
                hidden.append(document.number)
            # The origin stays, so that a rule that is added later still hides this history.
            # It keeps its digest if the API deleted the document, so that this is not undone.
            digest = None if document.is_live else origin.digest
            tombstone = origin._replace(source=source.name, digest=digest)
            new_origins[document.number] = [*others, tombstone]
        drafts = [PreparedWrite(Delete(document.address), author) for document, _ in deletes]
        await self._writer.apply_drafts(transaction, drafts)
        by_rule = (document.number for document, key in deletes if lost[key])
        await state.mark_deleted_by_rule(transaction, by_rule)
        await state.set_hidden(transaction, dict.fromkeys(hidden, state.UNTIL_THE_FILE_RETURNS))
        await save(transaction, new_origins)
        return Pruned([key for _, key in deletes], edited, shared)

    async def _imported(
        self, database: Reader, source: Source, keys: Iterable[str]
    ) -> list[tuple[Provenance, Origin]]:
        lang = fold_lang(source.lang or self._options.default_language)
        known = await load(database, source.collection, keys, self._options.clock())
        return [
            (document, origin)
            for address, document in sorted(known.items())
            if fold_lang(address.lang or "") == lang
            and (origin := document.origin_in(source.name))
            # A live document that this source had deleted was added again through the API.
            and (origin.digest or not document.is_live)
        ]


class _Replacement(NamedTuple):
    """One write of an import, beside the document that it would replace."""

    draft: PreparedWrite
    origin: Origin
    old: Provenance | None

    @property
    def is_file(self) -> bool:
        """A file supplies only the text. A line of an export also sets the meta and the expiry."""
        return isinstance(self.draft.write, Put) and self.draft.write.meta is KEEP

    @property
    def changes(self) -> list[bool]:
        """For each part of a live document that it changes, whether that part had been edited."""
        old, origin = self.old, self.origin
        if not (old and old.is_live):
            return []
        parts = [(origin.digest != old.digest, old.is_text_edited)]
        if not self.is_file:
            parts.append((origin.given_meta != old.given_meta, old.is_meta_edited))
            parts.append((origin.expires_at != old.expires_at, old.is_expiry_edited))
        return [is_edited for differs, is_edited in parts if differs]

    @property
    def loses_an_edit(self) -> bool:
        return any(self.changes)

    @property
    def undoes_a_removal(self) -> bool:
        """Whether it would bring back a key that the API deleted, or moved a document from."""
        old, source = self.old, self.origin.source
        if not (old and old.is_removed_through_api(source)):
            return False
        origin = old.origin_in(source)
        assert origin is not None
        return normalized(origin.key) == normalized(self.origin.key)

    @property
    def reveals(self) -> bool:
        """Whether it is the file of a hidden document, which is therefore no longer ignored."""
        if not (self.old and self.old.is_ignored and self.is_file):
            return False
        sources = self.old.all_origins.keys() - {UNKNOWN_SOURCE}
        return not sources or bool(sources & {self.origin.source, self._parent_source})

    @property
    def warning(self) -> str | None:
        old = self.old
        if old and old.is_live and old.digest != self.origin.digest:
            holders = {origin.source for origin in old.suppliers if origin.digest == old.digest}
            if holders and not holders & {self.origin.source, UNKNOWN_SOURCE}:
                return f"it replaced the text that was imported from {min(holders)}"
        return None

    @property
    def _parent_source(self) -> str:
        """For a file that is named although it is ignored, the source of its folder."""
        return self.origin.source.removesuffix(f"/{self.origin.key}")

    def origins_at(self, revision: int) -> list[Origin] | None:
        """Return the document's origins after the write, or None if they stay as they are."""
        old, origin = self.old, self.origin._replace(revision=revision)
        if not old:
            return [origin]
        is_known = old.suppliers or old.is_text_from_watcher or origin.source in old.former_origins
        if old.is_live and not (self.changes or is_known):
            return None  # It was added through the API, and only happens to be the same.
        if old.origins.get(origin.source) == origin:
            return None
        replaced = (origin.source, UNKNOWN_SOURCE)
        others = (other for other in old.all_origins.values() if other.source not in replaced)
        return [*others, origin]


def _origin_of(prepared: PreparedWrite, source: Source) -> Origin:
    put, content = prepared.write, prepared.content
    assert isinstance(put, Put)
    assert content is not None
    given: Meta = {} if put.meta is KEEP else put.meta
    explicit = {name: given[name] for name in given if given[name] != content.front_meta.get(name)}
    expires_at = put.times.expires_at if put.times else None
    return Origin(source.name, put.address.key, 0, content.digest, explicit, expires_at)
