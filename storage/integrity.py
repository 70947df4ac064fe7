"""Checking the live database, while reads and writes go on.

The rows that are worked out from a live document, for filters and for links.

What holds in every sound database, as queries for the rows that break it.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from storage.concurrency import map_cooperatively
from storage.db import sqlite
from storage.db.engine import Engine, Reader, Row, Snapshot, Transaction, placeholders
from storage.db.schema import MIGRATIONS
from storage.db.sqlite import columns_after
from storage.documents import DocumentRef
from storage.links import queries, resolve
from storage.read import records
from storage.read.records import Record
from storage.write.writer import Writer

_PAGE_DOCUMENTS = 250
_PAGE_BYTES = 1 << 20
_INLINE_BYTES = 32 * 1024


class _Derived(NamedTuple):
    link_name: str
    meta: set[Row]
    links: set[Row]


async def stale_in(database: Reader) -> list[int]:
    """The documents whose rows are not what their text and meta come to."""
    sizes = await database.fetch(
        """SELECT d.number, r.size FROM documents d JOIN revisions r ON r.revision = d.revision
        WHERE d.deleted_at IS NULL ORDER BY d.number"""
    )
    stale = []
    async for page in _pages(database, sizes):
        stored = await _stored(database, list(page))
        stale += [number for number in page if page[number] != stored[number]]
    return stale


async def rebuild(transaction: Transaction, numbers: Sequence[int]) -> None:
    save = transaction.execute_many
    async for page in _pages(transaction, [(number, _PAGE_BYTES) for number in numbers]):
        for number, (link_name, meta, links) in page.items():
            await save("DELETE FROM document_meta WHERE document = ?", [(number,)])
            await save("INSERT INTO document_meta VALUES (?, ?, ?)", list(meta))
            await save("DELETE FROM links WHERE document = ?", [(number,)])
            await save("INSERT INTO links VALUES (?, ?, ?, ?, ?, ?, ?, ?)", list(links))
            await save("UPDATE documents SET link_name = ? WHERE number = ?", [(link_name, number)])


async def _pages(database: Reader, sizes: Sequence[Row]) -> AsyncIterator[dict[int, _Derived]]:
    numbers, total = [], 0
    for count, (number, size) in enumerate(sizes, 1):
        numbers.append(number)
        total += size
        if total >= _PAGE_BYTES or len(numbers) == _PAGE_DOCUMENTS or count == len(sizes):
            rows = await database.fetch(
                f"""{records.select(with_body=True)}
                WHERE d.deleted_at IS NULL AND d.number IN ({placeholders(numbers)})""",
                numbers,
            )
            yield dict(
                await map_cooperatively(_derive, rows, lambda row: len(row[-1]) > _INLINE_BYTES)
            )
            numbers, total = [], 0


def _derive(row: Row) -> tuple[int, _Derived]:
    record = Record.from_row(row)
    number = record.number
    links, _ = queries.rows_of(record.content.text or b"")
    return number, _Derived(
        resolve.name_of(record.key),
        {(number, name, value) for name, values in record.meta.items() for value in values},
        {(number, place, record.collection, *link) for place, link in enumerate(links)},
    )


async def _stored(database: Reader, numbers: Sequence[int]) -> dict[int, _Derived]:
    async def by_document(table: str) -> dict[int, set[Row]]:
        rows = defaultdict(set)
        for row in await database.fetch(f"SELECT * FROM {table} WHERE document {among}", numbers):
            rows[row[0]].add(row)
        return rows

    among = f"IN ({placeholders(numbers)})"
    meta, links = await by_document("document_meta"), await by_document("links")
    names = await database.fetch(
        f"SELECT number, link_name FROM documents WHERE number {among}", numbers
    )
    return {number: _Derived(name, meta[number], links[number]) for number, name in names}


LOST_COUNTER = "a missing or doubled counter"

_NAMED = 3


class Fault(NamedTuple):
    description: str
    is_mendable: bool
    """Whether all that is wrong can be worked out again. If not, it takes a restore."""


class Invariant(NamedTuple):
    fault: str
    breaches: str
    """Selects a row for each: the number of the document concerned, or NULL."""
    mend: str | None = None


def _without(table: str, condition: str) -> str:
    """On PostgreSQL, `NOT IN` takes quadratic time once its list outgrows memory."""
    return f"NOT EXISTS (SELECT 1 FROM {table} WHERE {condition})"


def _stray(fault: str, table: str, condition: str) -> Invariant:
    where = f"FROM {table} WHERE {condition}"
    return Invariant(fault, f"SELECT NULL {where}", f"DELETE {where}")


def _miscounted(fault: str, column: str, table: str) -> Invariant:
    count = f"(SELECT count(*) FROM {table} WHERE document = documents.number)"
    where = f"WHERE {column} != {count}"
    mend = f"UPDATE documents SET {column} = {count} {where}"
    return Invariant(fault, f"SELECT number FROM documents {where}", mend)


_HAS_NO_DOCUMENT = _without("documents", "number = document")
_HAS_NO_LIVE_DOCUMENT = _without("documents", "number = document AND deleted_at IS NULL")
_HAS_A_HOLE = "(SELECT count(*) FROM changes) != head + 1 - (SELECT min(position) FROM changes)"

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
        f"SELECT document FROM revisions WHERE {_without('bodies', 'body = revisions.body')}",
    ),
    Invariant(
        "a text that does not match its digest",
        """SELECT document FROM revisions r JOIN bodies b ON b.body = r.body
        WHERE length(b.text) != r.size OR digest_of(CAST(b.text AS BLOB)) != r.digest""",
    ),
    Invariant(
        "unreadable meta",
        """SELECT document FROM revisions
        WHERE NOT json_valid(front_meta) OR NOT json_valid(given_meta)""",
    ),
    _stray(
        "a text without a revision",
        "bodies",
        "body IN (SELECT body FROM bodies EXCEPT SELECT body FROM revisions)",
    ),
    _stray("meta of no live document", "document_meta", _HAS_NO_LIVE_DOCUMENT),
    _stray("a link of no live document", "links", _HAS_NO_LIVE_DOCUMENT),
    *(
        _stray(f"a row of {table} without its document", table, _HAS_NO_DOCUMENT)
        for table in ("embedded", "chunks", "vectors")
    ),
    _stray(
        "a document that lacks some of its vectors",
        "embedded",
        """chunk_count != (SELECT count(*) FROM chunks c JOIN vectors USING (document, digest)
        WHERE c.document = embedded.document)""",
    ),
    _miscounted("a miscounted history", "revision_count", "revisions"),
    _miscounted("miscounted meta", "meta_count", "document_meta"),
    Invariant(
        "a hole in the change log",
        f"SELECT NULL FROM store WHERE {_HAS_A_HOLE}",
        f"DELETE FROM changes WHERE EXISTS (SELECT 1 FROM store WHERE {_HAS_A_HOLE})",
    ),
)
"""On SQLite they need a connection that has `digest_of`: see `storage.db.sqlite.connected`."""


async def damage_in(database: Snapshot) -> str | None:
    """The first thing that is wrong with its pages, indexes, tables or counter."""
    if flaw := await database.flaw():
        return flaw
    version, found = await database.format(), await database.columns()
    for table, columns in (await columns_after(MIGRATIONS[:version])).items():
        if found.get(table) != columns:
            return f"the table {table} is missing, or has other columns"
    if version and len(await database.fetch("SELECT 1 FROM store")) != 1:
        return LOST_COUNTER
    return None


async def breaches_in(database: Reader) -> list[Fault]:
    faults = []
    for fault, breaches, mend in INVARIANTS:
        if rows := await database.fetch(breaches):
            described = await describe(database, fault, [number for (number,) in rows])
            faults.append(Fault(described, is_mendable=mend is not None))
    return faults


async def describe(database: Reader, fault: str, numbers: Sequence[int | None]) -> str:
    """Counts the breaches, and names the first documents."""
    first = list(dict.fromkeys(filter(None, numbers)))[:_NAMED]
    rows = await database.fetch(
        f"SELECT collection, key, lang FROM documents WHERE number IN ({placeholders(first)})",
        first,
    )
    times = f", {len(numbers):,} times" if len(numbers) > 1 else ""
    names = "; ".join(str(DocumentRef(*row)) for row in rows)
    return f"{fault}{times}, as in {names}" if names else fault + times


class Checker:
    def __init__(self, engine: Engine, writer: Writer) -> None:
        self._engine = engine
        self._writer = writer

    async def faults(self) -> list[Fault]:
        """Each step needs the one before it to have found nothing lost."""
        try:
            async with self._engine.frozen() as database:
                if damage := await damage_in(database):
                    if self._engine.cluster:
                        return [Fault(f"the tables are damaged ({damage})", is_mendable=False)]
                    raise self._engine.damaged(damage)
                faults = await breaches_in(database)
                is_whole = all(each.is_mendable for each in faults)
                if is_whole and (stale := await stale_in(database)):
                    fault = await describe(database, "stale filter rows or links", stale)
                    faults.append(Fault(fault, is_mendable=True))
                return faults
        except sqlite.Corrupt as corrupt:
            return [Fault(f"the file {corrupt.problem}", is_mendable=False)]

    async def mend(self) -> None:
        """Only if every fault is mendable: otherwise what looks stray may be all that is left."""
        async with self._engine.frozen() as database:
            stale = await stale_in(database)

        async def mend(transaction: Transaction) -> None:
            await rebuild(transaction, stale)
            for statement in filter(None, (each.mend for each in INVARIANTS)):
                await transaction.execute(statement)

        await self._writer.run(mend)
