"""Integrity checks and repair of a database. A check blocks neither reads nor writes.

There are three levels: the structure of the pages and tables, the invariants between rows, and the
derived rows (models, meta filters and links), which are recomputed and compared.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from storage.concurrency import map_cooperatively
from storage.db import sqlite
from storage.db.engine import BATCH_ROWS, Engine, Reader, Row, Snapshot, Transaction, placeholders
from storage.db.schema import MIGRATIONS
from storage.db.sqlite import columns_after
from storage.documents import DocumentRef
from storage.links import paths
from storage.links.rows import name_rows
from storage.read import deltas
from storage.read.records import HAS_CURRENT_MODEL, DocumentRecord, ParsedText
from storage.write import rederive
from storage.write.parsing import TextParser
from storage.write.writer import Writer

BAD_COUNTER_ROW = "a missing or duplicated counter"

_MAX_EXAMPLES = 3
"""How many of the affected documents the description of a problem names."""


class IntegrityProblem(NamedTuple):
    """A problem that an integrity check found."""

    description: str
    is_repairable: bool
    """Whether the correct data can be recomputed. If not, only a restore fixes it."""


class Invariant(NamedTuple):
    """A rule that holds in every intact database, as a query for the rows that violate it."""

    problem: str
    violations_sql: str
    """A query with one row per violation: the affected document's number, or NULL."""
    repair_sql: str | None = None
    """A statement that repairs all violations, if they are repairable."""


def _not_exists(table: str, condition: str) -> str:
    """Build an anti-join. On PostgreSQL, `NOT IN` is quadratic once its list outgrows memory."""
    return f"NOT EXISTS (SELECT 1 FROM {table} WHERE {condition})"


def _no_orphans(problem: str, table: str, condition: str) -> Invariant:
    """Build an invariant against orphaned rows, which a repair deletes."""
    where = f"FROM {table} WHERE {condition}"
    return Invariant(problem, f"SELECT NULL {where}", f"DELETE {where}")


def _count_matches(problem: str, column: str, table: str) -> Invariant:
    """Build an invariant for a row count that `documents` caches, which a repair recomputes."""
    count = f"(SELECT count(*) FROM {table} WHERE document = documents.number)"
    where = f"WHERE {column} != {count}"
    repair_sql = f"UPDATE documents SET {column} = {count} {where}"
    return Invariant(problem, f"SELECT number FROM documents {where}", repair_sql)


_HAS_NO_DOCUMENT = _not_exists("documents", "number = document")
_HAS_NO_LIVE_DOCUMENT = _not_exists("documents", "number = document AND deleted_at IS NULL")
_LOG_HAS_GAP = "(SELECT count(*) FROM changes) != head + 1 - (SELECT min(position) FROM changes)"

INVARIANTS = (
    Invariant(
        "a revision past the counter",
        "SELECT document FROM revisions WHERE revision > (SELECT head FROM store)",
    ),
    Invariant(
        "a document without its revision",
        """SELECT number FROM documents d WHERE NOT EXISTS
        (SELECT 1 FROM revisions r WHERE r.revision = d.revision AND r.document = d.number)""",
    ),
    Invariant(
        "a revision without its document",
        f"SELECT NULL FROM revisions WHERE {_HAS_NO_DOCUMENT}",
    ),
    Invariant(
        "a revision without its text",
        f"""SELECT document FROM revisions WHERE {_not_exists("bodies", "body = revisions.body")}
        AND {_not_exists("deltas", "body = revisions.body")}""",
    ),
    Invariant(
        "a current text that is compressed, or queued for that",
        """SELECT d.number FROM documents d JOIN revisions r ON r.revision = d.revision
        WHERE EXISTS (SELECT 1 FROM deltas WHERE body = r.body)
        OR EXISTS (SELECT 1 FROM compaction_queue WHERE body = r.body)""",
    ),
    Invariant(
        "a delta whose base has no revision",
        """SELECT document FROM revisions WHERE body IN (SELECT body FROM deltas WHERE base_body IN
        (SELECT base_body FROM deltas EXCEPT SELECT body FROM revisions))""",
    ),
    Invariant(
        "a text that does not match its digest",
        """SELECT document FROM revisions r JOIN bodies b ON b.body = r.body
        WHERE length(b.text) != r.size OR digest_of(CAST(b.text AS BLOB)) != r.digest""",
    ),
    Invariant(
        "unreadable meta",
        """SELECT document FROM revisions
        WHERE NOT json_valid(front_meta) OR NOT json_valid(given_meta)
        OR (text_tags IS NOT NULL AND NOT json_valid(text_tags))""",
    ),
    *(
        _no_orphans(
            f"{row} without a revision",
            table,
            f"body IN (SELECT body FROM {table} EXCEPT SELECT body FROM revisions)",
        )
        for row, table in (("a text", "bodies"), ("a delta", "deltas"))
    ),
    _no_orphans("meta of no live document", "document_meta", _HAS_NO_LIVE_DOCUMENT),
    _no_orphans("a model of no live document", "models", _HAS_NO_LIVE_DOCUMENT),
    _no_orphans("a link of no live document", "links", _HAS_NO_LIVE_DOCUMENT),
    _no_orphans("a link name of no live document", "link_names", _HAS_NO_LIVE_DOCUMENT),
    *(
        _no_orphans(f"a row of {table} without its document", table, _HAS_NO_DOCUMENT)
        for table in ("embedded", "chunks", "vectors")
    ),
    _no_orphans(
        "a document that lacks some of its vectors",
        "embedded",
        """chunk_count != (SELECT count(*) FROM chunks c JOIN vectors USING (document, digest)
        WHERE c.document = embedded.document)""",
    ),
    Invariant(
        "an attachment that lacks some of its content",
        """SELECT NULL FROM attachments a WHERE size != (SELECT coalesce(sum(length(content)), 0)
        FROM attachment_parts p WHERE p.collection = a.collection AND p.digest = a.digest)""",
    ),
    _no_orphans(
        "content of no attachment",
        "attachment_parts",
        _not_exists(
            "attachments a",
            "a.collection = attachment_parts.collection AND a.digest = attachment_parts.digest",
        ),
    ),
    _count_matches("a miscounted history", "revision_count", "revisions"),
    _count_matches("miscounted meta", "meta_count", "document_meta"),
    Invariant(
        "a gap in the change log",
        f"SELECT NULL FROM store WHERE {_LOG_HAS_GAP}",
        f"DELETE FROM changes WHERE EXISTS (SELECT 1 FROM store WHERE {_LOG_HAS_GAP})",
    ),
)
"""The invariants. On SQLite they need `digest_of`, which `sqlite.open_connection` defines."""


class IntegrityChecker:
    """Checks and repairs a live database, for `mddbd check`."""

    def __init__(self, engine: Engine, writer: Writer) -> None:
        self._engine = engine
        self._writer = writer
        self._parser = writer.parser

    async def find_problems(self) -> list[IntegrityProblem]:
        """Check a snapshot. Each level runs only if the one before found nothing unrepairable."""
        try:
            async with self._engine.snapshot() as database:
                if damage := await find_damage(database):
                    if self._engine.cluster:
                        return [
                            IntegrityProblem(
                                f"the tables are damaged ({damage})", is_repairable=False
                            )
                        ]
                    raise self._engine.corruption_error(damage)
                problems = await find_violations(database)
                is_repairable = all(problem.is_repairable for problem in problems)
                if is_repairable and (wrong := await _find_wrongly_derived(database, self._parser)):
                    description = await describe_problem(
                        database, "stale filter rows or links", wrong
                    )
                    problems.append(IntegrityProblem(description, is_repairable=True))
                return problems
        except sqlite.DatabaseCorrupt as corrupt:
            return [IntegrityProblem(f"the file {corrupt.problem}", is_repairable=False)]

    async def repair(self) -> None:
        """Repair the database. Call this only if every problem is repairable.

        Otherwise, rows that look orphaned may be all that is left of a document.
        """
        async with self._engine.snapshot() as database:
            wrong = await _find_wrongly_derived(database, self._parser)

        async def repair(transaction: Transaction) -> None:
            await self._writer.rederiver.rederive(transaction, wrong)
            for statement in filter(None, (invariant.repair_sql for invariant in INVARIANTS)):
                await transaction.execute(statement)

        await self._writer.run(repair)


async def find_damage(database: Snapshot) -> str | None:
    """Describe the first structural problem in the pages, indexes, tables or sequence row."""
    if corruption := await database.find_corruption():
        return corruption
    version, actual_columns = await database.format_version(), await database.columns()
    for table, columns in (await columns_after(MIGRATIONS[:version])).items():
        if actual_columns.get(table) != columns:
            return f"the table {table} is missing, or has other columns"
    if version and len(await database.fetch("SELECT 1 FROM store")) != 1:
        return BAD_COUNTER_ROW
    return None


async def find_violations(database: Reader) -> list[IntegrityProblem]:
    """Return a problem for each invariant that is violated."""
    problems = []
    for problem, violations_sql, repair_sql in INVARIANTS:
        if rows := await database.fetch(violations_sql):
            description = await describe_problem(database, problem, [number for (number,) in rows])
            problems.append(IntegrityProblem(description, is_repairable=repair_sql is not None))
    if damaged := await _find_damaged_deltas(database):
        problem = "a compressed text that does not match its digest"
        description = await describe_problem(database, problem, damaged)
        problems.append(IntegrityProblem(description, is_repairable=False))
    return problems


async def _find_damaged_deltas(database: Reader) -> list[int]:
    """Rebuild every compressed text, and return the document of each that comes out wrong."""
    damaged, after = [], (0, 0)
    # In the order of documents, so that the texts of a batch share their chains.
    while rows := await database.fetch(
        f"""SELECT document, revision, body, size, digest FROM revisions r
        WHERE document >= ? AND (document > ? OR revision > ?)
        AND EXISTS (SELECT 1 FROM deltas WHERE body = r.body)
        ORDER BY document, revision LIMIT {BATCH_ROWS}""",
        (after[0], *after),
    ):
        documents = {deltas.WantedText(*text): document for document, _, *text in rows}
        for batch in deltas.in_batches(documents):
            texts = await deltas.rebuild(database, batch)
            damaged += [documents[wanted] for wanted in batch if texts.get(wanted.body) is None]
        after = rows[-1][:2]
    return damaged


async def describe_problem(database: Reader, problem: str, numbers: Sequence[int | None]) -> str:
    """Describe a problem with the count of its violations and the first affected documents."""
    first = list(dict.fromkeys(filter(None, numbers)))[:_MAX_EXAMPLES]
    rows = await database.fetch(
        f"SELECT collection, key, lang FROM documents WHERE number IN ({placeholders(first)})",
        first,
    )
    times = f", {len(numbers):,} times" if len(numbers) > 1 else ""
    names = "; ".join(str(DocumentRef(*row)) for row in rows)
    return f"{problem}{times}, as in {names}" if names else problem + times


class _DerivedRows(NamedTuple):
    """Everything that is derived from a live document's key, text and explicit meta."""

    link_name: str
    link_names: set[Row]
    meta: set[Row]
    links: set[Row]
    content: ParsedText
    """The columns of its revision, with its model uncompressed, since compressors differ."""


async def _find_wrongly_derived(database: Reader, parser: TextParser) -> list[int]:
    """Return the documents whose stored derived rows differ from recomputed ones.

    A stale document is not among them, since it is waiting to be re-derived anyway.
    """
    rows = await database.fetch(
        f"""SELECT d.number FROM documents d WHERE d.deleted_at IS NULL AND {HAS_CURRENT_MODEL}
        ORDER BY d.number"""
    )
    wrong = []
    async for numbers in rederive.in_batches(database, [number for (number,) in rows]):
        batch = await rederive.load_records(database, numbers)
        stored = await _load_derived(database, batch)
        reparsed = await parser.reparse(batch)
        for record, derived in zip(batch, await map_cooperatively(_derive, reparsed), strict=True):
            if derived != stored[record.number]:
                wrong.append(record.number)
    return wrong


def _derive(record: DocumentRecord) -> _DerivedRows:
    number, links = record.number, record.content.links or ()
    meta = record.filterable_meta
    return _DerivedRows(
        paths.file_name(record.key),
        set(name_rows(record)),
        {(number, name, value) for name, values in meta.items() for value in values},
        {(number, ordinal, record.collection, *link) for ordinal, link in enumerate(links)},
        _comparable(record.content),
    )


def _comparable(content: ParsedText) -> ParsedText:
    size, digest, heading, front_meta, tags, _, packed_model, *_ = content
    with suppress(zlib.error):  # A short text's model is not compressed.
        packed_model = zlib.decompress(packed_model or b"")
    return ParsedText(size, digest, heading, front_meta, tags, None, packed_model)


async def _load_derived(
    database: Reader, batch: Sequence[DocumentRecord]
) -> dict[int, _DerivedRows]:
    async def by_document(table: str) -> dict[int, set[Row]]:
        rows = defaultdict(set)
        for row in await database.fetch(
            f"SELECT * FROM {table} WHERE document {in_numbers}", numbers
        ):
            rows[row[0]].add(row)
        return rows

    contents = {record.number: record.content for record in batch}
    numbers = list(contents)
    in_numbers = f"IN ({placeholders(numbers)})"
    meta, links = await by_document("document_meta"), await by_document("links")
    link_names = await by_document("link_names")
    names = await database.fetch(
        f"SELECT number, link_name FROM documents WHERE number {in_numbers}", numbers
    )
    return {
        number: _DerivedRows(
            name, link_names[number], meta[number], links[number], _comparable(contents[number])
        )
        for number, name in names
    }
