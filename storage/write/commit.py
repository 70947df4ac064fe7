"""The one write path: documents, their revisions and the log change here and nowhere else.

What a collection asks of the writes to it: meta that fits a schema, and a bounded history.
"""

import asyncio
import zlib
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import orjson

from storage.changelog import new_commit_id
from storage.concurrency import map_cooperatively
from storage.db.engine import Parameters, Reader, Transaction, in_chunks, placeholders
from storage.documents import KEEP, Author, Change, Move, Put, SetExpiry, Update, WriteResult
from storage.errors import Failure
from storage.links import queries, resolve
from storage.options import StoreOptions
from storage.read import records
from storage.read.records import Record
from storage.write import meta_schema
from storage.write.meta_schema import MetaSchema
from storage.write.plan import Plan
from storage.write.prepare import PreparedWrite


class Rules(NamedTuple):
    """By collection. One that has no such rule is not listed."""

    schemas: dict[str, MetaSchema]
    max_revisions: dict[str, int]


async def with_head(database: Reader, collections: Iterable[str]) -> tuple[Rules, int]:
    """The rules come in the call that a commit makes anyway, so having none costs nothing."""
    rules, rows = Rules({}, {}), []
    for chunk in in_chunks(list(collections) or [""]):
        rows += await database.fetch(
            f"""SELECT head, collection, meta_schema, max_revisions
            FROM store LEFT JOIN collection_setup ON collection IN ({placeholders(chunk)})""",
            chunk,
        )
    for _, collection, schema, max_revisions in rows:
        if schema is not None:  # Its patterns may have yet to be compiled.
            rules.schemas[collection] = await asyncio.to_thread(meta_schema.parse, schema)
        if max_revisions:
            rules.max_revisions[collection] = max_revisions
    return rules, int(rows[0][0])


_SAVE_DOCUMENT = """INSERT INTO documents VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0, ?)
    ON CONFLICT (number) DO UPDATE SET
        key = excluded.key, lang = excluded.lang, link_name = excluded.link_name,
        revision = excluded.revision, added_at = excluded.added_at,
        updated_at = excluded.updated_at, expires_at = excluded.expires_at,
        deleted_at = excluded.deleted_at, revision_count = excluded.revision_count,
        meta_count = excluded.meta_count, checksum = excluded.checksum, is_ignored = 0,
        is_deleted_by_rule = 0, last_front_meta = excluded.last_front_meta"""

# No lang is empty, so this frees a moved document's key whichever row is saved first.
_VACATE = "UPDATE documents SET key = CAST(number AS TEXT), lang = '' WHERE number = ?"

_PURGE = (
    "DELETE FROM bodies WHERE body IN (SELECT body FROM revisions WHERE document = ?)",
    "DELETE FROM revisions WHERE document = ?",
    "DELETE FROM document_meta WHERE document = ?",
    "DELETE FROM import_origins WHERE document = ?",
    "DELETE FROM embedded WHERE document = ?",
    "DELETE FROM chunks WHERE document = ?",
    "DELETE FROM vectors WHERE document = ?",
    "DELETE FROM documents WHERE number = ?",
)

_CUT = "(SELECT revision FROM revisions WHERE document = ? ORDER BY revision DESC LIMIT 1 OFFSET ?)"
_BEFORE_THE_CUT = f"document = ? AND revision < {_CUT}"
# A revision that stays may share the body of one that goes.
_TRIM_BODIES = f"""DELETE FROM bodies WHERE body IN (
    SELECT body FROM revisions WHERE {_BEFORE_THE_CUT}
    EXCEPT SELECT body FROM revisions WHERE document = ? AND revision >= {_CUT})"""

_INLINE_META_CHARACTERS = 1000


async def apply(
    transaction: Transaction, drafts: Sequence[PreparedWrite | Failure], options: StoreOptions
) -> list[WriteResult | Failure]:
    """Make every write that can be made, in a few statements however many there are."""
    sound = [each for each in drafts if isinstance(each, PreparedWrite)]
    collections = {each.write.address.collection for each in sound}
    (schemas, max_revisions), head = await with_head(transaction, collections)
    named = await _named_by(transaction, sound)
    plan = Plan(named, head, int(options.clock()), options.default_language, schemas)
    outcomes = await map_cooperatively(
        lambda each: plan.take(each) if isinstance(each, PreparedWrite) else each,
        drafts,
        is_long=lambda each: bool(schemas) and _has_much_to_check(each, schemas),
    )
    await _save(transaction, plan, head)
    if max_revisions:
        await trim_histories(transaction, _overgrown(plan, max_revisions))
    return outcomes


async def trim_histories(transaction: Transaction, lengths: Sequence[tuple[int, int]]) -> None:
    """Cut each document, by its number, to its newest revisions: 1 or more, and fewer than now."""
    cuts = [(number, number, length - 1) for number, length in lengths]
    await transaction.execute_many(_TRIM_BODIES, [cut * 2 for cut in cuts])
    await transaction.execute_many(f"DELETE FROM revisions WHERE {_BEFORE_THE_CUT}", cuts)
    await transaction.execute_many(
        "UPDATE documents SET revision_count = ? WHERE number = ?",
        [(length, number) for number, length in lengths],
    )


async def head_in(transaction: Transaction) -> int:
    [(head,)] = await transaction.fetch("SELECT head FROM store")
    return int(head)


def _has_much_to_check(draft: PreparedWrite | Failure, collections: Container[str]) -> bool:
    if isinstance(draft, Failure) or draft.write.address.collection not in collections:
        return False
    write = draft.write
    given = write.meta if isinstance(write, Put | Update) and write.meta is not KEEP else {}
    front = draft.content.front_meta if draft.content else {}
    values = chain(*given.values(), *front.values())
    return sum(map(len, values)) > _INLINE_META_CHARACTERS


def _overgrown(plan: Plan, max_revisions: Mapping[str, int]) -> list[tuple[int, int]]:
    return [
        (record.number, most)
        for record in plan.touched.values()
        if 0 < (most := max_revisions.get(record.collection, 0)) < record.revision_count
    ]


async def _named_by(transaction: Transaction, drafts: Sequence[PreparedWrite]) -> list[Record]:
    """Every translation of the keys that the drafts name, deleted ones included."""
    needs_text: dict[tuple[str, str], bool] = defaultdict(bool)
    for write, _, content, _ in drafts:
        # A write that keeps the text still answers with the whole document.
        keeps_text = content is None and isinstance(write, Update | Move | SetExpiry)
        needs_text[write.address[:2]] |= keeps_text
        if isinstance(write, Move):
            needs_text.setdefault((write.address.collection, write.new_key), False)
    groups: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for (collection, key), with_body in needs_text.items():
        groups[collection, with_body].append(key)

    rows = []
    for (collection, with_body), keys in groups.items():
        for chunk in in_chunks(keys):
            rows += await transaction.fetch(
                f"{records.select(with_body=with_body)} "
                f"WHERE d.collection = ? AND d.key IN ({placeholders(chunk)})",
                (collection, *chunk),
            )
    return await map_cooperatively(Record.from_row, rows)


async def _save(transaction: Transaction, plan: Plan, old_head: int) -> None:
    save = transaction.execute_many
    # A body is numbered by the revision that brings it.
    bodies = [(new.body, new.content.text) for new, _ in plan.revisions if new.body == new.revision]
    await save("INSERT INTO bodies VALUES (?, ?)", bodies)
    revisions = await map_cooperatively(_revision_row, plan.revisions)
    await save("INSERT INTO revisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", revisions)
    await save("UPDATE revisions SET document = ? WHERE document = ?", plan.inherited)
    await save(_VACATE, [(each.document,) for each in plan.changes if each.old_key is not None])
    for statement in _PURGE:
        await save(statement, [(number,) for number in plan.purged])
    await save(_SAVE_DOCUMENT, await map_cooperatively(_document_row, plan.touched.values()))

    # A document's number is the position at which it was first added.
    existing = [(number,) for number in plan.touched if number <= old_head]
    await save("DELETE FROM document_meta WHERE document = ?", existing)
    meta = await map_cooperatively(_meta_rows, plan.touched.values())
    await save("INSERT INTO document_meta VALUES (?, ?, ?)", list(chain.from_iterable(meta)))
    await queries.save(transaction, plan.touched.values(), plan.purged, old_head)

    if plan.changes:
        commit_id = new_commit_id()
        changes = await map_cooperatively(
            lambda change: _change_row(change, commit_id), plan.changes
        )
        await save("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", changes)
        await save("UPDATE store SET head = ?, commit_id = ?", [(plan.head, commit_id)])


def _revision_row(revision: tuple[Record, Author]) -> Parameters:
    record, author = revision
    size, digest, heading, front_meta, *_ = record.content
    meta = (orjson.dumps(each).decode() for each in (front_meta, record.given_meta))
    written = (record.revision, record.number, record.updated_at, author.name, author.transport)
    return *written, record.body, size, digest, heading, *meta


def _document_row(record: Record) -> Parameters:
    described = orjson.dumps((record.key, record.lang, record.meta), option=orjson.OPT_SORT_KEYS)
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
        len(_meta_rows(record)),
        zlib.crc32(record.content.digest + described),
        resolve.name_of(record.key),
        None if record.last_front_meta is None else orjson.dumps(record.last_front_meta).decode(),
    )


def _meta_rows(record: Record) -> list[Parameters]:
    if record.deleted_at is not None:
        return []
    return [
        (record.number, name, value)
        for name, values in record.meta.items()
        for value in dict.fromkeys(values)
    ]


def _change_row(change: Change, commit_id: int) -> Parameters:
    position, at, kind, document, collection, key, lang, author, old_key = change
    who = (author.name, author.transport)
    return position, at, kind.value, document, collection, key, lang, *who, old_key, commit_id
