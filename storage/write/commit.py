"""The commit step: load the documents that writes refer to, plan the changes, and save them.

This is the only code that writes documents, revisions and the change log. It also enforces each
collection's meta schema and revision limit.
"""

import asyncio
import zlib
from collections import defaultdict
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import orjson

from storage.changelog import new_commit_id
from storage.concurrency import map_cooperatively
from storage.db.engine import Parameters, Reader, Transaction, in_chunks, placeholders
from storage.documents import (
    KEEP,
    Author,
    Change,
    Move,
    PriorState,
    Put,
    SetExpiry,
    Update,
    WriteResult,
)
from storage.errors import Failure
from storage.links import paths
from storage.links import rows as link_rows
from storage.markdown.model import VERSION
from storage.options import StoreOptions
from storage.read import records
from storage.read.records import DocumentRecord, ParsedText
from storage.write import meta_schema
from storage.write.meta_schema import MetaSchema
from storage.write.plan import Plan
from storage.write.prepare import PreparedWrite

_SAVE_DOCUMENT = """INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?)
    ON CONFLICT (number) DO UPDATE SET
        key = excluded.key, lang = excluded.lang, link_name = excluded.link_name,
        revision = excluded.revision, added_at = excluded.added_at,
        updated_at = excluded.updated_at, expires_at = excluded.expires_at,
        deleted_at = excluded.deleted_at, revision_count = excluded.revision_count,
        meta_count = excluded.meta_count, checksum = excluded.checksum, is_ignored = 0,
        is_deleted_by_rule = 0, last_front_meta = excluded.last_front_meta"""

# SQLite rewrites the index entries of every column that is set, even to its old value.
_SAVE_NEW_TEXT = """UPDATE documents SET revision = ?, added_at = ?, updated_at = ?, expires_at = ?,
    revision_count = ?, checksum = ?, last_front_meta = ? WHERE number = ?"""
_NEW_TEXT_COLUMNS = itemgetter(4, 5, 6, 7, 9, 11, 13, 0)
"""Picks the parameters of `_SAVE_NEW_TEXT` from those of `_SAVE_DOCUMENT`."""

_SAVE_MODEL = """INSERT INTO models VALUES (?, ?, ?, ?) ON CONFLICT (document) DO UPDATE SET
    body = excluded.body, version = excluded.version, packed = excluded.packed"""

_APPEND_CHANGE = f"""INSERT INTO changes (position, at, kind, document, collection, key, lang,
    old_key, author, transport, is_self_reported, commit_id, microsecond, old_revision, old_lang,
    old_expires_at) VALUES ({placeholders(range(16))})"""

# No lang is empty, so this frees a moved document's key whichever row is saved first.
_RELEASE_KEY = "UPDATE documents SET key = CAST(number AS TEXT), lang = '' WHERE number = ?"

_PROPOSALS_OF = "SELECT proposal FROM proposed_changes WHERE document = ?"
_TEXT_TABLES = ("bodies", "deltas", "compaction_queue")
_PURGE = (
    *(
        f"DELETE FROM {table} WHERE body IN (SELECT body FROM revisions WHERE document = ?)"
        for table in _TEXT_TABLES
    ),
    "DELETE FROM revisions WHERE document = ?",
    "DELETE FROM document_meta WHERE document = ?",
    "DELETE FROM models WHERE document = ?",
    "DELETE FROM import_origins WHERE document = ?",
    "DELETE FROM embedded WHERE document = ?",
    "DELETE FROM chunks WHERE document = ?",
    "DELETE FROM vectors WHERE document = ?",
    # A proposal's note may quote the document.
    f"UPDATE reviews SET note = '' WHERE note != '' AND proposal IN ({_PROPOSALS_OF})",
    f"UPDATE proposals SET note = '', comment = '' WHERE id IN ({_PROPOSALS_OF})",
    "DELETE FROM proposed_changes WHERE document = ?",
    "DELETE FROM documents WHERE number = ?",
)

_OLDEST_KEPT = (
    "(SELECT revision FROM revisions WHERE document = ? ORDER BY revision DESC LIMIT 1 OFFSET ?)"
)
_IS_TRIMMED = f"document = ? AND revision < {_OLDEST_KEPT}"
# A revision that stays may share the body of one that goes.
_HAS_TRIMMED_BODY = f"""body IN (
    SELECT body FROM revisions WHERE {_IS_TRIMMED}
    EXCEPT SELECT body FROM revisions WHERE document = ? AND revision >= {_OLDEST_KEPT})"""

_INLINE_META_CHARACTERS = 1000
"""The most meta that is validated on the event loop. More than this goes to a thread."""


class CollectionRules(NamedTuple):
    """Meta schemas and revision limits by collection. A collection without one is absent."""

    schemas: dict[str, MetaSchema]
    max_revisions: dict[str, int]


class Planned(NamedTuple):
    plan: Plan
    results: list[WriteResult | Failure]
    old_head: int
    max_revisions: dict[str, int]


async def read_rules_and_head(
    database: Reader, collections: Iterable[str]
) -> tuple[CollectionRules, int]:
    """Read the collections' rules and the log's head.

    A commit needs the head anyway, so one query for both makes the rules cost no round trip.
    """
    rules, rows = CollectionRules({}, {}), []
    for chunk in in_chunks(list(collections) or [""]):
        rows += await database.fetch(
            f"""SELECT head, collection, meta_schema, max_revisions
            FROM store LEFT JOIN collection_setup ON collection IN ({placeholders(chunk)})""",
            chunk,
        )
    for _, collection, schema, max_revisions in rows:
        if schema is not None:  # In a thread, since its patterns may need compiling.
            rules.schemas[collection] = await asyncio.to_thread(meta_schema.parse, schema)
        if max_revisions:
            rules.max_revisions[collection] = max_revisions
    return rules, int(rows[0][0])


async def apply(
    transaction: Transaction,
    prepared_writes: Sequence[PreparedWrite | Failure],
    options: StoreOptions,
) -> list[WriteResult | Failure]:
    """Apply every valid write, in a few bulk statements however many writes there are."""
    now = options.clock()
    planned = await _plan(transaction, prepared_writes, options, now)
    await save_plan(transaction, planned, microsecond_of(now))
    return planned.results


async def save_plan(transaction: Transaction, planned: Planned, microsecond: int) -> None:
    """Save a plan. This reads nothing, so `plan_ahead` can record its statements."""
    plan, _, head, max_revisions = planned
    await _save(transaction, plan, head)
    await _append_changes(transaction, plan.changes, microsecond)
    if plan.purged:
        inherited = {number for _, number in plan.inherited}
        await erase_summaries(transaction, list(set(plan.purged) - inherited))
    if max_revisions:
        await trim_histories(transaction, _over_revision_limit(plan, max_revisions))


async def check(
    database: Reader, prepared_writes: Sequence[PreparedWrite | Failure], options: StoreOptions
) -> list[WriteResult | Failure]:
    """Return the results that the writes would have, and save nothing."""
    return (await _plan(database, prepared_writes, options, options.clock())).results


async def append_changes(
    transaction: Transaction, changes: Sequence[tuple[Change, PriorState]], now: float
) -> None:
    """Append changes to the log, and move its head to the last."""
    await _append_changes(transaction, changes, microsecond_of(now))


def microsecond_of(now: float) -> int:
    return int(now % 1 * 1e6)


async def _append_changes(
    transaction: Transaction, changes: Sequence[tuple[Change, PriorState]], microsecond: int
) -> None:
    if changes:
        commit_id = new_commit_id()
        rows = await map_cooperatively(
            lambda logged: _change_row(*logged, commit_id, microsecond), changes
        )
        await transaction.execute_many(_APPEND_CHANGE, rows)
        await transaction.execute_many(
            "UPDATE store SET head = ?, commit_id = ?", [(changes[-1][0].position, commit_id)]
        )


async def save_change_sets(
    transaction: Transaction, change_sets: Sequence[tuple[int, int, str | None]]
) -> None:
    """Record change sets, given the first and last position and the summary of each."""
    await transaction.execute_many(
        "INSERT INTO change_sets (first_position, last_position, summary) VALUES (?, ?, ?)",
        [(first, last, summary) for first, last, summary in change_sets if summary or first < last],
    )


async def erase_summaries(transaction: Transaction, numbers: Sequence[int]) -> None:
    """Erase the summaries that may quote documents whose history is being erased."""
    for chunk in in_chunks(numbers):
        await transaction.execute(
            f"""UPDATE change_sets SET summary = NULL WHERE summary IS NOT NULL AND EXISTS
            (SELECT 1 FROM changes WHERE position BETWEEN first_position AND last_position
                AND document IN ({placeholders(chunk)}))""",
            chunk,
        )


async def save_rederived(transaction: Transaction, reparsed: Collection[DocumentRecord]) -> None:
    """Replace what was derived from the current texts of documents, and log no change."""
    await transaction.execute_many(
        "UPDATE revisions SET heading = ?, front_meta = ?, text_tags = ? WHERE revision = ?",
        [(*_derived_columns(record.content), record.revision) for record in reparsed],
    )
    await _save_documents(transaction, reparsed, {}, [], await read_head(transaction))


async def trim_histories(transaction: Transaction, lengths: Sequence[tuple[int, int]]) -> None:
    """Keep only the newest revisions of some documents.

    `lengths` pairs a document's number with how many to keep: at least 1, and fewer than it has.
    """
    cutoffs = [(number, number, length - 1) for number, length in lengths]
    for table in _TEXT_TABLES:
        await transaction.execute_many(
            f"DELETE FROM {table} WHERE {_HAS_TRIMMED_BODY}", [cutoff * 2 for cutoff in cutoffs]
        )
    await transaction.execute_many(f"DELETE FROM revisions WHERE {_IS_TRIMMED}", cutoffs)
    await transaction.execute_many(
        "UPDATE documents SET revision_count = ? WHERE number = ?",
        [(length, number) for number, length in lengths],
    )


async def read_head(transaction: Transaction) -> int:
    """Read the head of the change log as the transaction sees it."""
    [(head,)] = await transaction.fetch("SELECT head FROM store")
    return int(head)


async def _plan(
    database: Reader,
    prepared_writes: Sequence[PreparedWrite | Failure],
    options: StoreOptions,
    now: float,
) -> Planned:
    valid = [prepared for prepared in prepared_writes if isinstance(prepared, PreparedWrite)]
    collections = {prepared.write.ref.collection for prepared in valid}
    rules, head = await read_rules_and_head(database, collections)
    existing = await load_records(database, valid)
    return await plan_writes(prepared_writes, existing, rules, head, int(now), options)


async def plan_writes(
    prepared_writes: Sequence[PreparedWrite | Failure],
    existing: Iterable[DocumentRecord],
    rules: CollectionRules,
    head: int,
    now: int,
    options: StoreOptions,
) -> Planned:
    schemas, max_revisions = rules
    plan = Plan(existing, head, now, options.default_language, schemas)
    results = await map_cooperatively(
        lambda prepared: plan.apply(prepared) if isinstance(prepared, PreparedWrite) else prepared,
        prepared_writes,
        is_long=lambda prepared: bool(schemas) and _is_slow_to_validate(prepared, schemas),
    )
    return Planned(plan, results, head, max_revisions)


def _is_slow_to_validate(prepared: PreparedWrite | Failure, collections: Container[str]) -> bool:
    if isinstance(prepared, Failure) or prepared.write.ref.collection not in collections:
        return False
    write = prepared.write
    given = write.meta if isinstance(write, Put | Update) and write.meta is not KEEP else {}
    front = prepared.content.front_meta if prepared.content else {}
    values = chain(*given.values(), *front.values())
    return sum(map(len, values)) > _INLINE_META_CHARACTERS


def _over_revision_limit(plan: Plan, max_revisions: Mapping[str, int]) -> list[tuple[int, int]]:
    return [
        (record.number, limit)
        for record in plan.touched.values()
        if 0 < (limit := max_revisions.get(record.collection, 0)) < record.revision_count
    ]


async def load_records(
    database: Reader, prepared_writes: Sequence[PreparedWrite]
) -> list[DocumentRecord]:
    """Load every translation of the keys that the writes refer to, including deleted ones."""
    needs_text: dict[tuple[str, str], bool] = defaultdict(bool)
    for write, _, content, _ in prepared_writes:
        # A write that keeps the text still returns the whole document.
        keeps_text = content is None and isinstance(write, Update | Move | SetExpiry)
        needs_text[write.ref[:2]] |= keeps_text
        if isinstance(write, Move):
            needs_text.setdefault((write.ref.collection, write.new_key), False)
    groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for (collection, key), with_body in needs_text.items():
        groups[collection, with_body].append(key)

    rows = []
    for (collection, with_body), keys in groups.items():
        for chunk in in_chunks(keys):
            rows += await database.fetch(
                f"{records.select(with_body=with_body)} "
                f"WHERE d.collection = ? AND d.key IN ({placeholders(chunk)})",
                (collection, *chunk),
            )
    return await map_cooperatively(DocumentRecord.from_row, rows)


async def _save(transaction: Transaction, plan: Plan, old_head: int) -> None:
    save = transaction.execute_many
    # A body is numbered by the revision that brings it.
    bodies = [(new.body, new.content.text) for new, _ in plan.revisions if new.body == new.revision]
    await save("INSERT INTO bodies VALUES (?, ?)", bodies)
    await save("INSERT INTO compaction_queue VALUES (?, ?)", _replaced_bodies(plan))
    revisions = await map_cooperatively(_revision_row, plan.revisions)
    await save(f"INSERT INTO revisions VALUES ({placeholders(range(13))})", revisions)
    await save("UPDATE revisions SET document = ? WHERE document = ?", plan.inherited)
    moved = {change.document for change, _ in plan.changes if change.old_key is not None}
    await save(_RELEASE_KEY, [(number,) for number in moved])
    for statement in _PURGE:
        await save(statement, [(number,) for number in plan.purged])
    # A document that moved away and back needs its key saved again.
    unmoved = {number: old for number, old in plan.originals.items() if number not in moved}
    await _save_documents(transaction, plan.touched.values(), unmoved, plan.purged, old_head)


def _replaced_bodies(plan: Plan) -> list[tuple[int, int | None]]:
    """Return each body that stops being current, with the one that replaces it, if any."""
    current = {number: record.body for number, record in plan.originals.items()}
    replaced: list[tuple[int, int | None]] = []
    for new, _ in plan.revisions:
        if (old := current.get(new.number, new.body)) != new.body:
            replaced.append((old, new.body))
        current[new.number] = new.body
    return replaced + [(current[number], None) for _, number in plan.inherited]


async def _save_documents(
    transaction: Transaction,
    touched: Collection[DocumentRecord],
    originals: Mapping[int, DocumentRecord],
    purged: Sequence[int],
    old_head: int,
) -> None:
    """Save the rows of `documents`, and those that are derived from each current revision.

    A document keeps its rows of meta and link names if it agrees with its original in their inputs.
    """
    save = transaction.execute_many
    meta = await map_cooperatively(_meta_rows, touched)
    documents = await map_cooperatively(
        lambda pair: _document_row(*pair), zip(touched, map(len, meta), strict=True)
    )
    changed = {
        record.number: (record, rows)
        for record, rows in zip(touched, meta, strict=True)
        if not _has_same_fields(record, originals.get(record.number))
    }
    await save(_SAVE_DOCUMENT, [row for row in documents if row[0] in changed])
    await save(
        _SAVE_NEW_TEXT, [_NEW_TEXT_COLUMNS(row) for row in documents if row[0] not in changed]
    )
    # A document's number is the position at which it was first added.
    outdated = [number for number in changed if number <= old_head]
    await save("DELETE FROM document_meta WHERE document = ?", [(number,) for number in outdated])
    meta_rows = [row for _, rows in changed.values() for row in rows]
    await save("INSERT INTO document_meta VALUES (?, ?, ?)", meta_rows)
    renamed = [record for record, _ in changed.values()]
    await link_rows.save_names(transaction, renamed, [*outdated, *purged])
    await link_rows.save_links(transaction, touched, purged, old_head)

    deleted = [(record.number,) for record in touched if record.deleted_at is not None]
    await save("DELETE FROM models WHERE document = ?", deleted)
    models = [
        (record.number, record.body, VERSION, record.content.packed_model)
        for record in touched
        if record.content.packed_model and record.deleted_at is None
    ]
    await save(_SAVE_MODEL, models)


def _has_same_fields(record: DocumentRecord, old: DocumentRecord | None) -> bool:
    """Whether a write left a live document's key, language, meta and tags as they were."""
    return (
        old is not None
        and (record.key, record.lang, record.deleted_at) == (old.key, old.lang, old.deleted_at)
        and record.deleted_at is None
        and record.given_meta == old.given_meta
        and record.content.front_meta == old.content.front_meta
        and record.content.tags == old.content.tags
    )


def _derived_columns(content: ParsedText) -> tuple[str | None, str, str | None]:
    """Return a revision's `heading`, `front_meta` and `text_tags`."""
    tags = orjson.dumps(content.tags).decode() if content.tags else None
    return content.heading, orjson.dumps(content.front_meta).decode(), tags


def _revision_row(revision: tuple[DocumentRecord, Author]) -> Parameters:
    record, author = revision
    size, digest, *_ = record.content
    heading, front_meta, tags = _derived_columns(record.content)
    given_meta = orjson.dumps(record.given_meta).decode()
    written = (record.revision, record.number, record.updated_at, author.name, author.transport)
    content = (record.body, size, digest, heading, front_meta, given_meta, tags)
    return *written, *content, int(author.is_self_reported)


def _document_row(record: DocumentRecord, meta_count: int) -> Parameters:
    serialized = orjson.dumps((record.key, record.lang, record.meta), option=orjson.OPT_SORT_KEYS)
    return (
        record.number,
        record.collection,
        record.key,
        record.lang,
        record.revision,
        record.added_at,
        record.updated_at,
        record.expires_at,
        record.deleted_at,
        record.revision_count,
        meta_count,
        zlib.crc32(record.content.digest + serialized),
        paths.file_name(record.key),
        None if record.last_front_meta is None else orjson.dumps(record.last_front_meta).decode(),
    )


def _meta_rows(record: DocumentRecord) -> list[Parameters]:
    if record.deleted_at is not None:
        return []
    return [
        (record.number, name, value)
        for name, values in record.filterable_meta.items()
        for value in dict.fromkeys(values)
    ]


def _change_row(change: Change, prior: PriorState, commit_id: int, microsecond: int) -> Parameters:
    position, at, kind, document, collection, key, lang, author, old_key, _ = change
    changed = (position, at, kind.value, document, collection, key, lang, old_key)
    written_by = (author.name, author.transport, int(author.is_self_reported))
    return *changed, *written_by, commit_id, microsecond, *prior
