"""Document queries: lookup by ref, filtered listings, counts, and bulk reads for the indexers."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from functools import cache, partial
from itertools import chain, islice
from typing import NamedTuple, Protocol, TypeGuard
from unicodedata import normalize

from storage import filters
from storage.concurrency import Coalescer, batched, cancellable, map_cooperatively, offload_if
from storage.db.engine import Reader, Row, in_chunks, placeholders
from storage.documents import (
    Document,
    DocumentRef,
    check_name,
    choose_language,
    has_expired,
)
from storage.errors import Invalid
from storage.filters import Condition, MetaCondition
from storage.options import StoreOptions
from storage.read import deltas, records
from storage.read.cache import RowCache
from storage.read.records import DocumentRecord, RefResolver
from storage.read.selection import (
    VISIBLE,
    Selection,
    check_filterable,
    exact_conditions,
    key_suffix_sql,
    selection_sql,
)

_INLINE_VALUES = 500
"""The most meta values that are compared on the event loop."""


class DocumentSort(StrEnum):
    KEY = "key"
    ADDED_AT = "addedAt"
    UPDATED_AT = "updatedAt"


class MetaSort(NamedTuple):
    """The order of a meta field's values: see `filters.order_by_values`."""

    name: str


# Times are whole seconds, so the order of writing breaks their ties.
_SORT_COLUMNS = {
    DocumentSort.KEY: ("d.key", "d.lang", "d.collection"),
    DocumentSort.ADDED_AT: ("d.added_at", "d.number"),
    DocumentSort.UPDATED_AT: ("d.updated_at", "d.revision"),
}


class CollectionStats(NamedTuple):
    """Totals over the selected documents of one collection."""

    name: str
    documents: int
    revisions: int
    meta_values: int
    checksum: int
    """A 32-bit checksum of every key, lang, text and meta, independent of the write order."""


class Rederivation(Protocol):
    """What a reader needs in order to serve nothing stale: see `storage.write.rederive`."""

    async def reparse(self, records: Sequence[DocumentRecord]) -> list[DocumentRecord]: ...

    async def complete(self, collections: Sequence[str] | None = None) -> None: ...


class DocumentReader:
    """Queries the current revisions of documents.

    A read `with_model` also fills `Document.packed_model`. If none is stored for that text, it has
    the text parsed, unless the reader was made without a `rederivation`.
    """

    def __init__(
        self,
        database: Reader,
        options: StoreOptions,
        rederivation: Rederivation | None = None,
        row_cache: RowCache | None = None,
    ) -> None:
        self._rederivation = rederivation
        self._row_cache = row_cache or RowCache(is_enabled=False)
        self._database = database
        self._options = options
        self._lookups = Coalescer(partial(self._fetch_by_refs, with_body=True))
        self._lookups_without_body = Coalescer(partial(self._fetch_by_refs, with_body=False))
        self._lookups_with_model = Coalescer(
            partial(self._fetch_by_refs, with_body=True, with_model=True)
        )

    async def get(
        self, ref: DocumentRef, *, with_body: bool = True, with_model: bool = False
    ) -> Document:
        """Return a live document, or raise `NotFound`. Concurrent lookups share one query."""
        ref.check()
        lookups = self._lookups if with_body else self._lookups_without_body
        if with_model:
            lookups = self._lookups_with_model
        default = self._options.default_language
        # One lookup serves nearly every read. Only for the rest are the translations listed.
        stored = DocumentRef(ref.collection, ref.key, ref.lang or default)
        while not (record := await self._look_up(stored, lookups)):
            resolver = await RefResolver.load(self._database, [ref], self._options)
            stored = resolver.resolve(ref)
            lang = choose_language(stored, resolver.live_languages(stored), default)
            stored = stored._replace(lang=lang)
        if not with_model:
            return record.document()
        [document] = await self._with_models([record])
        return document

    async def _look_up(
        self, ref: DocumentRef, lookups: Coalescer[DocumentRef, Row]
    ) -> DocumentRecord | None:
        row = await self._row_cache.get((ref, lookups), partial(lookups.get_eagerly, ref))
        record = DocumentRecord.from_row(row) if row else None
        # A document may expire while it is cached.
        return None if record and has_expired(record.expires_at, self._now()) else record

    async def list_documents(
        self,
        selection: Selection,
        sort: DocumentSort | MetaSort,
        *,
        ascending: bool,
        limit: int,
        offset: int,
    ) -> list[Document]:
        """Return one page of the selected documents, without their bodies."""
        if isinstance(sort, MetaSort):
            numbers = await self._order_by_meta(
                selection, sort.name, offset, limit, ascending=ascending
            )
            return await self.by_number(numbers, with_body=False)
        condition, parameters = await self.where(selection)
        direction = "ASC" if ascending else "DESC"
        order = ", ".join(f"{column} {direction}" for column in _SORT_COLUMNS[sort])
        rows = await self._database.fetch(
            f"""{records.select(with_body=False)} WHERE d.number IN (
                SELECT d.number FROM documents d WHERE {condition} ORDER BY {order} LIMIT ? OFFSET ?
            ) ORDER BY {order}""",
            (*parameters, limit, offset),
        )
        return await self._documents_from_rows(rows)

    async def _order_by_meta(
        self, selection: Selection, name: str, offset: int, limit: int, *, ascending: bool
    ) -> list[int]:
        if selection.deleted:
            raise Invalid("deleted documents cannot be sorted by meta")
        condition, parameters = await self.where(selection, reads_meta=True)
        rows = await self._database.fetch(
            f"""SELECT d.number, m.value FROM documents d
            LEFT JOIN document_meta m ON m.document = d.number AND m.name = ?
            WHERE {condition} ORDER BY {", ".join(_SORT_COLUMNS[DocumentSort.KEY])}""",
            (name, *parameters),
        )

        def order() -> list[int]:
            ordered = filters.order_by_values(rows, ascending=ascending)
            return list(islice(ordered, min(offset, len(rows)), min(offset + limit, len(rows))))

        return await offload_if(len(rows) > _INLINE_VALUES, order)

    async def sizes_after(
        self,
        number: int,
        collection: str,
        filter_meta: Mapping[str, Sequence[str]],
        limit: int,
        conditions: Sequence[Condition] = (),
    ) -> dict[int, int]:
        """Return the sizes of the next documents after `number`.

        This is keyset pagination by document number, an order that no write or move disturbs.
        """
        check_name("collection", collection)
        exact = exact_conditions(filter_meta)
        await self.wait_for_meta(Selection([collection], filter_meta, conditions=conditions))
        # `|| ''` rules out the indexes, with which every page would have to sort all matches.
        terms = ["d.collection || '' = ?"]
        parameters: list[object] = [collection]
        for condition in exact:
            terms.append(
                f"""EXISTS (SELECT 1 FROM document_meta
                WHERE document = d.number AND name = ?
                AND value || '' IN ({placeholders(condition.values or ())}))"""
            )
            parameters += (condition.name, *(condition.values or ()))
        sizes: dict[int, int] = {}
        while len(sizes) < limit:
            rows = await self._database.fetch(
                f"""SELECT d.number, (SELECT size FROM revisions r WHERE r.revision = d.revision)
                FROM documents d WHERE d.number > ? AND {VISIBLE} AND {" AND ".join(terms)}
                ORDER BY d.number LIMIT ?""",
                (number, self._now(), *parameters, limit),
            )
            if not (rows and conditions):
                return sizes | dict(rows)
            number = rows[-1][0]
            for document in await self.by_number(dict(rows), with_body=False):
                if all(condition.holds_for(document) for condition in conditions):
                    sizes[document.number] = document.size
        return dict(islice(sizes.items(), limit))

    async def count(self, selection: Selection | None = None) -> int:
        condition, parameters = await self.where(selection or Selection())
        [(count,)] = await self._database.fetch(
            f"SELECT count(*) FROM documents d WHERE {condition}", parameters
        )
        return int(count)

    async def keys(self, selection: Selection, limit: int) -> list[str]:
        condition, parameters = await self.where(selection)
        rows = await self._database.fetch(
            f"SELECT DISTINCT d.key FROM documents d WHERE {condition} ORDER BY d.key LIMIT ?",
            (*parameters, limit),
        )
        return [key for (key,) in rows]

    async def keys_around(self, ref: DocumentRef, limit: int) -> list[str]:
        """Return up to `limit` keys on each side of the ref's key, in key order."""
        side = f"SELECT DISTINCT key FROM documents d WHERE collection = ? AND {VISIBLE} AND key"
        parameters = (ref.collection, self._now(), ref.key, limit)
        before = await self._database.fetch(f"{side} < ? ORDER BY key DESC LIMIT ?", parameters)
        after = await self._database.fetch(f"{side} >= ? ORDER BY key LIMIT ?", parameters)
        return [key for (key,) in chain(reversed(before), after)]

    async def folders(self, selection: Selection, limit: int) -> dict[str, int]:
        """Count the documents under each key prefix that is one `/` deeper than the selection's."""
        condition, parameters = await self.where(selection)
        rest, prefixes = key_suffix_sql(selection.key_prefix)
        rows = await self._database.fetch(
            f"""SELECT substr(rest, 1, instr(rest, '/')) AS folder, count(*)
            FROM (SELECT {rest} AS rest FROM documents d WHERE {condition}) AS selected
            WHERE instr(rest, '/') > 0 GROUP BY folder ORDER BY folder LIMIT ?""",
            (*prefixes, *parameters, limit),
        )
        return {selection.key_prefix + folder: count for folder, count in rows}

    async def collection_names(self) -> list[str]:
        # A loose index scan: it skips from name to name, where DISTINCT would read every entry.
        first = f"SELECT d.collection FROM documents d WHERE {VISIBLE}"
        only = "ORDER BY d.collection LIMIT 1"
        rows = await self._database.fetch(
            f"""WITH RECURSIVE names (name) AS (
                SELECT ({first} {only})
                UNION ALL
                SELECT ({first} AND d.collection > name {only}) FROM names WHERE name IS NOT NULL
            ) SELECT name FROM names WHERE name IS NOT NULL""",
            (self._now(), self._now()),
        )
        return [name for (name,) in rows]

    async def collection_stats(self, selection: Selection | None = None) -> list[CollectionStats]:
        condition, parameters = await self.where(selection or Selection())
        rows = await self._database.fetch(
            f"""SELECT collection, count(*), sum(revision_count), sum(meta_count),
                sum(checksum) % 4294967296
            FROM documents d WHERE {condition} GROUP BY collection ORDER BY collection""",
            parameters,
        )
        return [CollectionStats(*row) for row in rows]

    async def numbers(self, selection: Selection) -> list[int]:
        condition, parameters = await self.where(selection)
        rows = await self._database.fetch(
            f"SELECT d.number FROM documents d WHERE {condition} ORDER BY d.number", parameters
        )
        return [number for (number,) in rows]

    async def numbers_of_keys(self, selection: Selection, keys: Sequence[str]) -> list[int]:
        """Return the numbers of the selected documents with those keys, in any language."""
        condition, parameters = await self.where(selection)
        forms = [*keys, *(normalize(form, key) for key in keys for form in ("NFC", "NFD"))]
        spellings = list(dict.fromkeys(key for key in forms if "\0" not in key)) or [""]
        rows = await self._database.fetch(
            f"""SELECT d.number FROM documents d
            WHERE {condition} AND d.key IN ({", ".join("?" * len(spellings))})""",
            [*parameters, *spellings],
        )
        return [number for (number,) in rows]

    async def expired(self) -> list[int]:
        """Return the numbers of the documents that have expired but are not yet swept."""
        rows = await self._database.fetch(
            "SELECT number FROM documents WHERE expires_at < ? AND deleted_at IS NULL",
            (self._now(),),
        )
        return [number for (number,) in rows]

    async def wait_for_meta(self, selection: Selection, *, reads_meta: bool = False) -> None:
        """Wait until no row of `document_meta` is stale, if the query filters by it or reads it."""
        if self._rederivation and (reads_meta or selection.reads_meta):
            await self._rederivation.complete(selection.collections)

    async def resolve(self, selection: Selection) -> Selection:
        """Evaluate the conditions that SQL cannot, and replace them by the documents that pass.

        Any query does this for itself. It saves time only if a selection serves several queries.
        """
        tested = list(filter(_has_test, selection.conditions))
        if not tested:
            return selection
        check_filterable(selection)
        await self.wait_for_meta(selection)
        others = [condition for condition in selection.conditions if not _has_test(condition)]
        selection = replace(selection, conditions=others)
        for condition in tested:
            where, parameters = self.where_clause(selection)
            rows = await self._database.fetch(
                f"""SELECT d.number, m.value FROM documents d
                JOIN document_meta m ON m.document = d.number WHERE {where} AND m.name = ?""",
                (*parameters, condition.name),
            )
            passing = partial(_find_passing, rows, condition)
            numbers = await offload_if(len(rows) > _INLINE_VALUES, passing)
            selection = replace(selection, numbers=numbers)
        return selection

    async def where(
        self, selection: Selection, *, reads_meta: bool = False
    ) -> tuple[str, list[object]]:
        """Return the WHERE condition on `documents d` for any selection, and its parameters.

        Set `reads_meta` if the rest of the query reads `document_meta`.
        """
        clause = self.where_clause(await self.resolve(selection))
        await self.wait_for_meta(selection, reads_meta=reads_meta)
        return clause

    def where_clause(self, selection: Selection) -> tuple[str, list[object]]:
        """Like `where`, for a selection that is resolved or has no `conditions`. It never waits."""
        return selection_sql(selection, self._now())

    # The methods below serve consumers of the change log. They include documents that have
    # expired but are not yet swept, since the log has no record of that expiry yet.

    async def by_number(
        self, numbers: Iterable[int], *, with_body: bool = True, with_model: bool = False
    ) -> list[Document]:
        """Return the documents with those numbers, in the same order, skipping deleted ones."""
        select = records.select(with_body=with_body or with_model, with_model=with_model)
        wanted = list(numbers)
        rows = await self._fetch_in_chunks(
            f"{select} WHERE d.deleted_at IS NULL AND d.number", wanted
        )
        documents = await self._documents_from_rows(rows, with_model=with_model)
        found = {document.number: document for document in documents}
        return [found[number] for number in wanted if number in found]

    async def at_revisions(
        self, revisions: Iterable[int], *, with_body: bool = True, with_model: bool = False
    ) -> list[Document]:
        """Return those revisions in the same order, skipping purged, truncated or hidden ones."""
        select = records.select(
            with_body=with_body or with_model,
            with_model=with_model,
            revision="r.document = d.number",
        )
        wanted = list(revisions)
        rows = await self._fetch_in_chunks(
            f"{select} WHERE d.is_ignored = 0 AND r.revision", wanted
        )
        stored = list(map(DocumentRecord.from_row, rows))
        if with_body or with_model:
            stored = await deltas.with_texts(self._database, stored)
        documents = await self._to_documents(stored, with_model=with_model)
        found = {document.revision: document for document in documents}
        return [found[revision] for revision in wanted if revision in found]

    async def sizes(self, numbers: Iterable[int]) -> dict[int, int]:
        """Return the size of each document by its number, skipping deleted ones."""
        rows = await self._fetch_in_chunks(
            """SELECT d.number, r.size FROM documents d JOIN revisions r ON r.revision = d.revision
            WHERE d.deleted_at IS NULL AND d.number""",
            list(numbers),
        )
        return dict(rows)

    async def is_any_erased(self, revisions: Sequence[int]) -> bool:
        """Whether one of these distinct revisions has been purged or truncated."""
        counts = await self._fetch_in_chunks(
            "SELECT count(*) FROM revisions WHERE revision", revisions
        )
        return sum(count for (count,) in counts) < len(revisions)

    async def scan(
        self, after_number: int, max_count: int, max_bytes: int, *, with_model: bool = False
    ) -> list[Document]:
        """Return the next batch of documents by number, with bodies, or [] at the end."""
        while rows := await self._database.fetch(
            """SELECT d.number, r.size FROM documents d JOIN revisions r ON r.revision = d.revision
            WHERE d.deleted_at IS NULL AND d.number > ? ORDER BY d.number LIMIT ?""",
            (after_number, max_count),
        ):
            batch = next(batched(rows, lambda row: row[1], max_bytes))
            numbers = [number for number, _ in batch]
            if documents := await self.by_number(numbers, with_model=with_model):
                return documents
        return []

    async def _fetch_by_refs(
        self, refs: Sequence[DocumentRef], *, with_body: bool, with_model: bool = False
    ) -> dict[DocumentRef, Row]:
        wanted = "(d.collection, d.key, d.lang) = (?, ?, ?)"
        if len(refs) > 1:  # For one ref, this join would double the cost of the query.
            values = ",".join(["(?, ?, ?)"] * len(refs))
            wanted = f"""d.number IN (WITH wanted (collection, key, lang) AS (VALUES {values})
                SELECT number FROM wanted JOIN documents USING (collection, key, lang))"""
        select = records.select(with_body=with_body, with_model=with_model)
        rows = await self._database.fetch(
            f"{select} WHERE {wanted} AND {VISIBLE}", (*chain.from_iterable(refs), self._now())
        )
        return {DocumentRef(*row[1:4]): row for row in rows}

    async def _documents_from_rows(
        self, rows: Iterable[Row], *, with_model: bool = False
    ) -> list[Document]:
        found = await map_cooperatively(DocumentRecord.from_row, rows)
        return await self._to_documents(found, with_model=with_model)

    async def _to_documents(
        self, found: Sequence[DocumentRecord], *, with_model: bool
    ) -> list[Document]:
        if with_model:
            return await self._with_models(found)
        return await map_cooperatively(DocumentRecord.document, found)

    async def _with_models(self, found: Sequence[DocumentRecord]) -> list[Document]:
        current = {record.revision: record for record in found}
        stale = [record for record in found if record.content.packed_model is None]
        if stale and self._rederivation:
            for record in await self._rederivation.reparse(stale):
                current[record.revision] = record
        return [record.document(with_model=True) for record in current.values()]

    async def _fetch_in_chunks(self, select: str, values: Sequence[int]) -> list[Row]:
        rows = []
        for chunk in in_chunks(values):
            rows += await self._database.fetch(f"{select} IN ({placeholders(chunk)})", chunk)
        return rows

    def _now(self) -> int:
        return int(self._options.clock())


def _has_test(condition: Condition) -> TypeGuard[MetaCondition]:
    return isinstance(condition, MetaCondition) and condition.test is not None


def _find_passing(rows: Iterable[Row], condition: MetaCondition) -> set[int]:
    """Return the documents that pass a condition's test, given each with each of its values."""
    assert condition.test
    passes = cache(condition.test)
    return {number for number, value in cancellable(rows) if passes(value)}
