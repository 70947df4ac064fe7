"""Document queries: lookup by ref, filtered listings, counts, and bulk reads for the indexers."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from itertools import chain
from typing import NamedTuple, Protocol

from storage import tags
from storage.analysis.translations import fold_lang
from storage.concurrency import Coalescer, batched
from storage.db.engine import Reader, Row, in_chunks, placeholders
from storage.documents import MAX_NAME_BYTES, Document, DocumentRef, check_name, choose_language
from storage.errors import Invalid, TooLarge
from storage.options import StoreOptions
from storage.read import records
from storage.read.records import DocumentRecord, RefResolver, key_variants

MAX_FILTER_NAMES = 100
MAX_FILTER_VALUES = 10_000

_VISIBLE = "d.deleted_at IS NULL AND (d.expires_at IS NULL OR d.expires_at >= ?)"
_HAS_LANG = "instr(replace(lower(trim(d.lang)), '_', '-') || '-', ?) = 1"
_AFTER_ANY_KEY = chr(sys.maxunicode) * MAX_NAME_BYTES["key"]


class DocumentSort(StrEnum):
    KEY = "key"
    ADDED_AT = "addedAt"
    UPDATED_AT = "updatedAt"


# Times are whole seconds, so the order of writing breaks their ties.
_SORT_COLUMNS = {
    DocumentSort.KEY: ("d.key", "d.lang", "d.collection"),
    DocumentSort.ADDED_AT: ("d.added_at", "d.number"),
    DocumentSort.UPDATED_AT: ("d.updated_at", "d.revision"),
}


@dataclass(frozen=True, slots=True)
class Selection:
    """A filter on documents. The default selects every live document."""

    collections: Sequence[str] | None = None
    """The collections to select from, or None for all of them."""
    filter_meta: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """The allowed values of meta fields: AND across fields, and OR within one."""
    key_prefix: str = ""
    deleted: bool = False
    """Whether to select deleted and expired documents that have history, instead of live ones."""
    is_shallow: bool = False
    """Whether to leave out keys that have a `/` after the prefix."""
    langs: Sequence[str] = ()
    """The languages to select, each with its regional variants. Empty selects all."""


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
        self, database: Reader, options: StoreOptions, rederivation: Rederivation | None = None
    ) -> None:
        self._rederivation = rederivation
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
        while not (record := await lookups.get(stored)):
            resolver = await RefResolver.load(self._database, [ref], self._options)
            stored = resolver.resolve(ref)
            lang = choose_language(stored, resolver.live_languages(stored), default)
            stored = stored._replace(lang=lang)
        if not with_model:
            return record.document()
        [document] = await self._with_models([record])
        return document

    async def list_documents(
        self, selection: Selection, sort: DocumentSort, *, ascending: bool, limit: int, offset: int
    ) -> list[Document]:
        """Return one page of the selected documents, without their bodies."""
        condition, parameters = await self._where(selection)
        direction = "ASC" if ascending else "DESC"
        order = ", ".join(f"{column} {direction}" for column in _SORT_COLUMNS[sort])
        rows = await self._database.fetch(
            f"""{records.select(with_body=False)} WHERE d.number IN (
                SELECT d.number FROM documents d WHERE {condition} ORDER BY {order} LIMIT ? OFFSET ?
            ) ORDER BY {order}""",
            (*parameters, limit, offset),
        )
        return await self._documents_from_rows(rows)

    async def sizes_after(
        self, number: int, collection: str, filter_meta: Mapping[str, Sequence[str]], limit: int
    ) -> dict[int, int]:
        """Return the sizes of the next documents after `number`.

        This is keyset pagination by document number, an order that no write or move disturbs.
        """
        check_name("collection", collection)
        filter_meta = _normalize_filter(filter_meta)
        await self.wait_for_meta(Selection([collection], filter_meta))
        # `|| ''` rules out the indexes, with which every page would have to sort all matches.
        terms = ["d.collection || '' = ?"]
        parameters: list[object] = [collection]
        for name, values in filter_meta.items():
            terms.append(
                f"""EXISTS (SELECT 1 FROM document_meta
                WHERE document = d.number AND name = ?
                AND value || '' IN ({placeholders(values)}))"""
            )
            parameters += (name, *values)
        rows = await self._database.fetch(
            f"""SELECT d.number, (SELECT size FROM revisions r WHERE r.revision = d.revision)
            FROM documents d WHERE d.number > ? AND {_VISIBLE} AND {" AND ".join(terms)}
            ORDER BY d.number LIMIT ?""",
            (number, self._now(), *parameters, limit),
        )
        return dict(rows)

    async def count(self, selection: Selection | None = None) -> int:
        condition, parameters = await self._where(selection or Selection())
        [(count,)] = await self._database.fetch(
            f"SELECT count(*) FROM documents d WHERE {condition}", parameters
        )
        return int(count)

    async def keys(self, selection: Selection, limit: int) -> list[str]:
        condition, parameters = await self._where(selection)
        rows = await self._database.fetch(
            f"SELECT DISTINCT d.key FROM documents d WHERE {condition} ORDER BY d.key LIMIT ?",
            (*parameters, limit),
        )
        return [key for (key,) in rows]

    async def keys_around(self, ref: DocumentRef, limit: int) -> list[str]:
        """Return up to `limit` keys on each side of the ref's key, in key order."""
        side = f"SELECT DISTINCT key FROM documents d WHERE collection = ? AND {_VISIBLE} AND key"
        parameters = (ref.collection, self._now(), ref.key, limit)
        before = await self._database.fetch(f"{side} < ? ORDER BY key DESC LIMIT ?", parameters)
        after = await self._database.fetch(f"{side} >= ? ORDER BY key LIMIT ?", parameters)
        return [key for (key,) in chain(reversed(before), after)]

    async def folders(self, selection: Selection, limit: int) -> dict[str, int]:
        """Count the documents under each key prefix that is one `/` deeper than the selection's."""
        condition, parameters = await self._where(selection)
        rest, prefixes = _key_suffix_sql(selection.key_prefix)
        rows = await self._database.fetch(
            f"""SELECT substr(rest, 1, instr(rest, '/')) AS folder, count(*)
            FROM (SELECT {rest} AS rest FROM documents d WHERE {condition}) AS selected
            WHERE instr(rest, '/') > 0 GROUP BY folder ORDER BY folder LIMIT ?""",
            (*prefixes, *parameters, limit),
        )
        return {selection.key_prefix + folder: count for folder, count in rows}

    async def collection_names(self) -> list[str]:
        # A loose index scan: it skips from name to name, where DISTINCT would read every entry.
        first = f"SELECT d.collection FROM documents d WHERE {_VISIBLE}"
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
        condition, parameters = await self._where(selection or Selection())
        rows = await self._database.fetch(
            f"""SELECT collection, count(*), sum(revision_count), sum(meta_count),
                sum(checksum) % 4294967296
            FROM documents d WHERE {condition} GROUP BY collection ORDER BY collection""",
            parameters,
        )
        return [CollectionStats(*row) for row in rows]

    async def numbers(self, selection: Selection) -> list[int]:
        condition, parameters = await self._where(selection)
        rows = await self._database.fetch(
            f"SELECT d.number FROM documents d WHERE {condition} ORDER BY d.number", parameters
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
        if self._rederivation and (reads_meta or selection.filter_meta):
            await self._rederivation.complete(selection.collections)

    async def _where(self, selection: Selection) -> tuple[str, list[object]]:
        clause = self.where_clause(selection)
        await self.wait_for_meta(selection)
        return clause

    def where_clause(self, selection: Selection) -> tuple[str, list[object]]:
        """Return the WHERE condition on `documents d` for a selection, and its parameters."""
        filter_meta = _normalize_filter(selection.filter_meta)
        if selection.deleted and filter_meta:
            raise Invalid("deleted documents cannot be filtered by meta: use a key prefix")
        terms = [f"NOT ({_VISIBLE}) AND d.is_ignored = 0" if selection.deleted else _VISIBLE]
        parameters: list[object] = [self._now()]
        if selection.collections is not None:
            for name in selection.collections:
                check_name("collection", name)
            terms.append(f"d.collection IN ({placeholders(selection.collections)})")
            parameters += selection.collections
        if prefix := selection.key_prefix:
            term, bounds = key_prefix_condition("d.key", prefix)
            terms.append(term)
            parameters += bounds
        if selection.langs:
            lang_prefixes = [f"{fold_lang(lang)}-" for lang in selection.langs]
            terms.append(f"({' OR '.join([_HAS_LANG] * len(lang_prefixes))})")
            parameters += lang_prefixes
        if selection.is_shallow:
            rest, prefixes = _key_suffix_sql(prefix)
            terms.append(f"instr({rest}, '/') = 0")
            parameters += prefixes
        for name, values in filter_meta.items():
            terms.append(
                f"""d.number IN (SELECT document FROM document_meta
                WHERE name = ? AND value IN ({placeholders(values)}))"""
            )
            parameters += (name, *values)
        return " AND ".join(terms), parameters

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
        documents = await self._documents_from_rows(rows, with_model=with_model)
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
    ) -> dict[DocumentRef, DocumentRecord]:
        wanted = ",".join(["(?, ?, ?)"] * len(refs))
        rows = await self._database.fetch(
            f"""WITH wanted (collection, key, lang) AS (VALUES {wanted})
            {records.select(with_body=with_body, with_model=with_model)}
            WHERE {_VISIBLE} AND d.number IN
                (SELECT number FROM wanted JOIN documents USING (collection, key, lang))""",
            (*chain.from_iterable(refs), self._now()),
        )
        return {DocumentRef(*row[1:4]): DocumentRecord.from_row(row) for row in rows}

    async def _documents_from_rows(
        self, rows: Iterable[Row], *, with_model: bool = False
    ) -> list[Document]:
        found = list(map(DocumentRecord.from_row, rows))
        if with_model:
            return await self._with_models(found)
        return [record.document() for record in found]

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


def key_range(prefix: str) -> tuple[str, str]:
    """Return the half-open range of the keys that start with the prefix."""
    return prefix, prefix + _AFTER_ANY_KEY


def key_prefix_condition(column: str, prefix: str) -> tuple[str, list[str]]:
    """Return the SQL condition that a key has the prefix in any normal form, and its parameters."""
    variants = key_variants(prefix)
    ranges = " OR ".join([f"{column} >= ? AND {column} < ?"] * len(variants))
    return f"({ranges})", list(chain.from_iterable(map(key_range, variants)))


def _key_suffix_sql(prefix: str) -> tuple[str, list[object]]:
    """Return the SQL expression for the part of a key after the prefix, and its parameters."""
    variants = key_variants(prefix)
    case = "WHEN substr(d.key, 1, CAST(? AS INT)) = ? THEN substr(d.key, CAST(? AS INT) + 1)"
    parameters: list[object] = [
        value for form in variants for value in (len(form), form, len(form))
    ]
    return f"CASE {' '.join([case] * len(variants))} END", parameters


def _normalize_filter(filter_meta: Mapping[str, Sequence[str]]) -> Mapping[str, Sequence[str]]:
    """Return a meta filter with its values as `document_meta` has them, or raise `TooLarge`."""
    filter_meta = {name: tags.filter_values(name, values) for name, values in filter_meta.items()}
    values = sum(map(len, filter_meta.values()))
    if len(filter_meta) > MAX_FILTER_NAMES or values > MAX_FILTER_VALUES:
        raise TooLarge(
            f"a meta filter takes at most {MAX_FILTER_NAMES} names and {MAX_FILTER_VALUES:,} values"
        )
    return filter_meta
