"""The rows that are worked out from a live document, for filters and for links."""

from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from typing import NamedTuple

from storage.concurrency.offload import map_in_turns
from storage.engines.engine import Reader, Row, Transaction, marks
from storage.links import paths, saving
from storage.reading import records
from storage.reading.records import Record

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
                WHERE d.deleted_at IS NULL AND d.number IN ({marks(numbers)})""",
                numbers,
            )
            yield dict(await map_in_turns(_derive, rows, lambda row: len(row[-1]) > _INLINE_BYTES))
            numbers, total = [], 0


def _derive(row: Row) -> tuple[int, _Derived]:
    record = Record.from_row(row)
    number = record.number
    links, _ = saving.rows_of(record.content.text or b"")
    return number, _Derived(
        paths.name_of(record.key),
        {(number, name, value) for name, values in record.meta.items() for value in values},
        {(number, place, record.collection, *link) for place, link in enumerate(links)},
    )


async def _stored(database: Reader, numbers: Sequence[int]) -> dict[int, _Derived]:
    async def by_document(table: str) -> dict[int, set[Row]]:
        rows = defaultdict(set)
        for row in await database.fetch(f"SELECT * FROM {table} WHERE document {among}", numbers):
            rows[row[0]].add(row)
        return rows

    among = f"IN ({marks(numbers)})"
    meta, links = await by_document("document_meta"), await by_document("links")
    names = await database.fetch(
        f"SELECT number, link_name FROM documents WHERE number {among}", numbers
    )
    return {number: _Derived(name, meta[number], links[number]) for number, name in names}
