"""The rows of `links` and `link_names`, which are saved in the commit that changes a document.

They hold paths as written. Links are resolved when read, since adding or moving another document
can change a link's target.
"""

from collections.abc import Collection, Sequence
from itertools import chain

from storage.concurrency import map_cooperatively
from storage.db.engine import Parameters, Row, Transaction
from storage.links import extract, paths
from storage.links.targets import LinkTarget, select_meta
from storage.markdown.model import DocumentModel
from storage.read.records import DocumentRecord, LinkRow

_INSERT_BATCH_ROWS = 5000


def extract_rows(model: DocumentModel) -> tuple[list[LinkRow], str | None]:
    """Return the rows for a text's links, and a warning if it has too many."""
    rows = []
    line, counted_to = 1, 0
    for link in extract.find(model):
        line += model.body.count(b"\n", counted_to, link.start)
        counted_to, path = link.start, link.path
        rows.append(LinkRow(paths.link_name(path), line, int(link.kind), path, link.anchor))
    if sum(row.kind != paths.PathKind.URL for row in rows) < extract.MAX_LINKS:
        return rows, None
    return rows, (
        f"a document's first {extract.MAX_LINKS:,} links are tracked, so those after line {line:,} "
        "are not listed, and a move will not correct them: split the document"
    )


def name_rows(record: DocumentRecord) -> list[Row]:
    """Return the rows for a document's link names, other than the one in `documents`."""
    if record.deleted_at is not None:
        return []
    target = LinkTarget(record.number, record.key, record.lang, select_meta(record.meta))
    names = target.names - {paths.file_name(record.key)}
    return [(record.number, record.collection, name) for name in sorted(names)]


async def save_names(
    transaction: Transaction, records: Collection[DocumentRecord], outdated: Sequence[int]
) -> None:
    """Delete the link names of the `outdated` document numbers, and save those of the records."""
    await transaction.execute_many(
        "DELETE FROM link_names WHERE document = ?", [(number,) for number in outdated]
    )
    names = chain.from_iterable(await map_cooperatively(name_rows, records))
    await transaction.execute_many("INSERT INTO link_names VALUES (?, ?, ?)", list(names))


async def save_links(
    transaction: Transaction,
    touched: Collection[DocumentRecord],
    purged: Sequence[int],
    old_head: int,
) -> None:
    """Replace the links of the documents that a commit changed or purged."""
    gone = [(number,) for number in purged]
    existing = [record for record in touched if record.number <= old_head]
    stale = [
        (record.number,)
        for record in existing
        if record.content.links is not None or record.deleted_at is not None
    ]
    await transaction.execute_many("DELETE FROM links WHERE document = ?", stale + gone)
    rows: list[Parameters] = []
    insert = "INSERT INTO links VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
    for record in touched:
        if record.content.links and record.deleted_at is None:
            number, collection = record.number, record.collection
            rows += [
                (number, index, collection, *row) for index, row in enumerate(record.content.links)
            ]
            if len(rows) >= _INSERT_BATCH_ROWS:
                await transaction.execute_many(insert, rows)
                rows = []
    await transaction.execute_many(insert, rows)
