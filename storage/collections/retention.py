"""Removing by the set: a collection, its history, the expired, and what is past its retention."""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

from storage.collections import config
from storage.db.engine import Parameters, Reader, Transaction, in_chunks
from storage.documents import Author, Delete, DocumentRef, Expire, Write
from storage.errors import Conflict
from storage.options import StoreOptions
from storage.write import commit, idempotency
from storage.write.plan import CLOCK
from storage.write.prepare import PreparedWrite
from storage.write.writer import Writer

_PAGE = 1000
_IS_GONE = "(deleted_at IS NOT NULL OR expires_at < ?)"


class Extent(NamedTuple):
    """How much history a collection has, with that of its deleted documents."""

    revisions: int
    latest: int


async def extent_of(database: Reader, collection: str) -> Extent:
    [(revisions, latest)] = await database.fetch(
        "SELECT sum(revision_count), max(revision) FROM documents WHERE collection = ?",
        (collection,),
    )
    return Extent(revisions or 0, latest or 0)


async def excess_of(database: Reader, collection: str, keep: int, now: int) -> int:
    """How many revisions `truncate` would erase."""
    [(excess,)] = await database.fetch(
        f"""SELECT sum(revision_count - kept) FROM (
            SELECT revision_count,
                CASE WHEN {_IS_GONE} THEN CAST(? AS BIGINT) ELSE ? END AS kept
            FROM documents WHERE collection = ?
        ) AS histories WHERE revision_count > kept""",
        (now, keep, max(keep, 1), collection),
    )
    return int(excess or 0)


async def truncate(
    writer: Writer,
    name: str,
    keep: int,
    author: Author,
    expected_revision: int | None,
    options: StoreOptions,
) -> int:
    """Erase all but each document's newest revisions, all or nothing.

    At 0 a document keeps its current state alone, and a deleted one keeps nothing.
    """

    async def trim(transaction: Transaction) -> int:
        if earlier := await idempotency.find(transaction, author):
            return int(earlier[0])
        await _expect_latest(transaction, name, expected_revision)
        now, length = int(options.clock()), max(keep, 1)
        excess = await excess_of(transaction, name, keep, now)
        if keep == 0:
            await _purge_all(
                transaction, f"collection = ? AND {_IS_GONE}", (name, now), author, options
            )
        overgrown = await transaction.fetch(
            "SELECT number FROM documents WHERE collection = ? AND revision_count > ?",
            (name, length),
        )
        for chunk in in_chunks(overgrown):
            await commit.trim_histories(transaction, [(number, length) for (number,) in chunk])
        await idempotency.save(transaction, [(author, [excess])], options)
        return excess

    return await writer.run(trim)


async def purge_collection(
    writer: Writer, name: str, author: Author, expected_revision: int | None, options: StoreOptions
) -> int:
    """Erase a collection, its history and its config, all or nothing. Its folder's files stay."""

    async def purge(transaction: Transaction) -> int:
        if earlier := await idempotency.find(transaction, author):
            return int(earlier[0])
        await writer.hook.before_purge(transaction, name, author)
        await _expect_latest(transaction, name, expected_revision)
        [(count,)] = await transaction.fetch(
            """SELECT count(*) FROM documents WHERE collection = ? AND deleted_at IS NULL
            AND (expires_at IS NULL OR expires_at >= ?)""",
            (name, int(options.clock())),
        )
        await _purge_all(transaction, "collection = ?", (name,), author, options)
        await config.change(transaction, name, lambda old: old._replace(config=None))
        await idempotency.save(transaction, [(author, [count])], options)
        return int(count)

    return await writer.run(purge)


async def sweep(database: Reader, writer: Writer, options: StoreOptions) -> None:
    """Remove what has run out of time, a page to a transaction so that other writes get turns."""
    now = int(options.clock())

    async def remove(condition: str, before: int, write: Callable[[DocumentRef], Write]) -> None:
        async def remove_page(transaction: Transaction) -> None:
            page = await _addresses(transaction, condition, (before,))
            await commit.apply(
                transaction, [PreparedWrite(write(each), CLOCK) for each in page], options
            )

        while await _addresses(database, condition, (before,)):
            await writer.run(remove_page)

    await remove("expires_at < ? AND deleted_at IS NULL", now, Expire)
    await remove("deleted_at < ?", ceil(now - options.deleted_retention), _purge)
    await _trim_log(database, writer, ceil(now - options.change_retention))
    await _trim_receipts(database, writer, now - idempotency.LIFETIME_SECONDS)


async def _expect_latest(transaction: Transaction, name: str, revision: int | None) -> None:
    if revision is not None and revision != (await extent_of(transaction, name)).latest:
        raise Conflict(f"{name!r} was written to meanwhile, so nothing was erased: try again")


async def _purge_all(
    transaction: Transaction,
    condition: str,
    parameters: Parameters,
    author: Author,
    options: StoreOptions,
) -> None:
    while page := await _addresses(transaction, condition, parameters):
        await commit.apply(
            transaction, [PreparedWrite(_purge(each), author) for each in page], options
        )


async def _trim_receipts(database: Reader, writer: Writer, before: int) -> None:
    if await database.fetch("SELECT 1 FROM receipts WHERE at < ? LIMIT 1", (before,)):
        await writer.run(lambda t: t.execute("DELETE FROM receipts WHERE at < ?", (before,)))


async def _trim_log(database: Reader, writer: Writer, before: int) -> None:
    # Only the oldest rows are looked at: the log has no index by time, and must keep no holes.
    oldest = f"SELECT position, at FROM changes ORDER BY position LIMIT {_PAGE}"
    while (rows := await database.fetch(oldest)) and rows[0][1] < before:
        last = max(position for position, at in rows if at < before)

        async def trim(transaction: Transaction, last: int = last) -> None:
            await transaction.execute("DELETE FROM changes WHERE position <= ?", (last,))

        await writer.run(trim)


async def _addresses(database: Reader, condition: str, parameters: Parameters) -> list[DocumentRef]:
    rows = await database.fetch(
        f"SELECT collection, key, lang FROM documents WHERE {condition} LIMIT {_PAGE}", parameters
    )
    return [DocumentRef(*row) for row in rows]


def _purge(address: DocumentRef) -> Delete:
    return Delete(address, purge=True)
