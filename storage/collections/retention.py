"""Retention and bulk deletion: truncating history, purging a collection, and the TTL sweep."""

from collections.abc import Callable
from math import ceil
from typing import NamedTuple

from storage.collections import config
from storage.db.engine import Parameters, Reader, Transaction, in_chunks
from storage.documents import Author, Delete, DocumentRef, Expire, Write
from storage.errors import Conflict
from storage.git import attributions
from storage.options import StoreOptions
from storage.write import commit, idempotency
from storage.write.invalidation import CacheName
from storage.write.plan import EXPIRY_AUTHOR
from storage.write.prepare import PreparedWrite
from storage.write.writer import Writer

_PAGE_SIZE = 1000
_IS_DELETED_OR_EXPIRED = "(deleted_at IS NOT NULL OR expires_at < ?)"


class HistorySize(NamedTuple):
    """The size of a collection's history, including that of its deleted documents."""

    revisions: int
    latest: int
    """The newest revision, or 0 if there is none."""


async def measure_history(database: Reader, collection: str) -> HistorySize:
    [(revisions, latest)] = await database.fetch(
        "SELECT sum(revision_count), max(revision) FROM documents WHERE collection = ?",
        (collection,),
    )
    return HistorySize(revisions or 0, latest or 0)


async def count_excess_revisions(database: Reader, collection: str, keep: int, now: int) -> int:
    """Count the revisions that `truncate` would erase."""
    [(excess,)] = await database.fetch(
        f"""SELECT sum(revision_count - kept) FROM (
            SELECT revision_count,
                CASE WHEN {_IS_DELETED_OR_EXPIRED} THEN CAST(? AS BIGINT) ELSE ? END AS kept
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
    """Erase all but each document's newest `keep` revisions, atomically. Return the count.

    With `keep` at 0, a live document keeps only its current revision, and a deleted one is purged.
    """

    async def trim(transaction: Transaction) -> int:
        if previous := await writer.find_previous_result(transaction, author):
            return int(previous[0])
        await _check_latest_revision(transaction, name, expected_revision)
        now, length = int(options.clock()), max(keep, 1)
        excess = await count_excess_revisions(transaction, name, keep, now)
        if keep == 0:
            await _purge_all(
                transaction,
                f"collection = ? AND {_IS_DELETED_OR_EXPIRED}",
                (name, now),
                author,
                options,
            )
        too_long = await transaction.fetch(
            "SELECT number FROM documents WHERE collection = ? AND revision_count > ?",
            (name, length),
        )
        for chunk in in_chunks(too_long):
            await commit.trim_histories(transaction, [(number, length) for (number,) in chunk])
            await commit.erase_summaries(transaction, [number for (number,) in chunk])
        await idempotency.save(transaction, [(author, [excess])], options)
        return excess

    return await writer.run(trim)


async def purge_collection(
    writer: Writer, name: str, author: Author, expected_revision: int | None, options: StoreOptions
) -> int:
    """Erase a collection with all that it holds, atomically. Return the document count.

    The files of a watched folder are not deleted.
    """

    async def purge(transaction: Transaction) -> int:
        if previous := await writer.find_previous_result(transaction, author):
            return int(previous[0])
        await writer.hook.before_purge(transaction, name, author)
        await _check_latest_revision(transaction, name, expected_revision)
        [(count,)] = await transaction.fetch(
            """SELECT count(*) FROM documents WHERE collection = ? AND deleted_at IS NULL
            AND (expires_at IS NULL OR expires_at >= ?)""",
            (name, int(options.clock())),
        )
        await _purge_all(transaction, "collection = ?", (name,), author, options)
        for table in ("attachments", "attachment_parts", "proposed_changes"):
            await transaction.execute(f"DELETE FROM {table} WHERE collection = ?", (name,))
        await config.update_config(transaction, name, lambda old: old._replace(config=None))
        await writer.caches.invalidate(transaction, CacheName.SITES)
        await idempotency.save(transaction, [(author, [count])], options)
        return int(count)

    return await writer.run(purge)


async def sweep(database: Reader, writer: Writer, options: StoreOptions) -> None:
    """Expire documents, and purge deleted documents, changes and idempotency keys when due.

    Each page gets its own transaction, so that other writes are not held up.
    """
    now = int(options.clock())

    async def remove(condition: str, before: int, write: Callable[[DocumentRef], Write]) -> None:
        async def remove_page(transaction: Transaction) -> None:
            page = await _select_refs(transaction, condition, (before,))
            await commit.apply(
                transaction, [PreparedWrite(write(ref), EXPIRY_AUTHOR) for ref in page], options
            )

        while await _select_refs(database, condition, (before,)):
            await writer.run(remove_page)

    await remove("expires_at < ? AND deleted_at IS NULL", now, Expire)
    await remove("deleted_at < ?", ceil(now - options.deleted_retention), _purge_write)
    await _trim_log(database, writer, ceil(now - options.change_retention))
    if await attributions.has_orphans(database):
        await writer.run(attributions.delete_orphans)
    await _trim_idempotency_keys(database, writer, now - idempotency.LIFETIME_SECONDS)


async def _check_latest_revision(transaction: Transaction, name: str, revision: int | None) -> None:
    """Optimistic concurrency check for a whole collection, by its latest revision."""
    if revision is not None and revision != (await measure_history(transaction, name)).latest:
        raise Conflict(f"{name!r} was modified concurrently, so nothing was erased: try again")


async def _purge_all(
    transaction: Transaction,
    condition: str,
    parameters: Parameters,
    author: Author,
    options: StoreOptions,
) -> None:
    while page := await _select_refs(transaction, condition, parameters):
        await commit.apply(
            transaction, [PreparedWrite(_purge_write(ref), author) for ref in page], options
        )


async def _trim_idempotency_keys(database: Reader, writer: Writer, before: int) -> None:
    if await database.fetch("SELECT 1 FROM receipts WHERE at < ? LIMIT 1", (before,)):
        delete = "DELETE FROM receipts WHERE at < ?"
        await writer.run(lambda transaction: transaction.execute(delete, (before,)))


async def _trim_log(database: Reader, writer: Writer, before: int) -> None:
    # Only the oldest rows are looked at: the log has no index by time, and must have no gaps.
    oldest = f"SELECT position, at FROM changes ORDER BY position LIMIT {_PAGE_SIZE}"
    while (rows := await database.fetch(oldest)) and rows[0][1] < before:
        last = max(position for position, at in rows if at < before)

        async def trim(transaction: Transaction, last: int = last) -> None:
            for table in ("changes", "attachment_renames"):
                await transaction.execute(f"DELETE FROM {table} WHERE position <= ?", (last,))
            await transaction.execute("DELETE FROM change_sets WHERE last_position <= ?", (last,))

        await writer.run(trim)


async def _select_refs(
    database: Reader, condition: str, parameters: Parameters
) -> list[DocumentRef]:
    rows = await database.fetch(
        f"SELECT collection, key, lang FROM documents WHERE {condition} LIMIT {_PAGE_SIZE}",
        parameters,
    )
    return [DocumentRef(*row) for row in rows]


def _purge_write(ref: DocumentRef) -> Delete:
    return Delete(ref, purge=True)
