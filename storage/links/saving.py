"""Keeping the table of links in step with documents, in the commit that changes them."""

from collections.abc import Collection, Sequence

from storage.engines.engine import Parameters, Transaction
from storage.links import finding, paths
from storage.links.spelling import Syntax
from storage.reading.records import LinkRow, Record

_ROWS_AT_ONCE = 5000


def rows_of(text: bytes) -> tuple[list[LinkRow], str | None]:
    """A text's links, and a warning if it has too many."""
    links = finding.find(text)
    rows = []
    line, counted_to = 1, 0
    for start, _, spelling, anchor in links:
        line += text.count(b"\n", counted_to, start)
        counted_to = start
        if not paths.is_folder(path := spelling.path):
            is_wiki = spelling.syntax is Syntax.WIKI
            rows.append(LinkRow(paths.name_of(path), line, is_wiki, path, anchor))
    if len(links) < finding.MAX_LINKS:
        return rows, None
    return rows, (
        f"a document's first {finding.MAX_LINKS:,} links are tracked, so those after line {line:,} "
        "are not listed, and a move will not correct them: split the document"
    )


async def save(
    transaction: Transaction, touched: Collection[Record], purged: Sequence[int], old_head: int
) -> None:
    gone = [(number,) for number in purged]
    stale = [
        (each.number,)
        for each in touched
        if each.number <= old_head
        and (each.content.links is not None or each.deleted_at is not None)
    ]
    await transaction.execute_many("DELETE FROM links WHERE document = ?", stale + gone)

    rows: list[Parameters] = []
    insert = "INSERT INTO links VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    for record in touched:
        if record.content.links and record.deleted_at is None:
            number, collection = record.number, record.collection
            rows += [(number, n, collection, *row) for n, row in enumerate(record.content.links)]
            if len(rows) >= _ROWS_AT_ONCE:
                await transaction.execute_many(insert, rows)
                rows = []
    await transaction.execute_many(insert, rows)
