"""What each file was when it was last read or written. It changes in its document's commit."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from storage.concurrency.offload import map_in_turns
from storage.engines.engine import Reader, Row, Transaction, in_chunks, marks
from storage.files import NO_STAMP
from storage.folders.tree import prefix_of
from storage.reading.reads import key_range

_SELECT = "SELECT key, stamp, digest, problem FROM folder_files WHERE collection = ?"


class Entry(NamedTuple):
    stamp: str = NO_STAMP
    digest: bytes | None = None
    """Of the bytes that the document holds as text. None if there is no document."""
    problem: str | None = None
    """Why the file with that stamp was skipped."""


async def load(database: Reader, collection: str, keys: Iterable[str] | None) -> dict[str, Entry]:
    """The entries of those keys, or all."""
    if keys is None:
        rows = await database.fetch(_SELECT, (collection,))
    else:
        rows = []
        for chunk in in_chunks(list(keys)):
            sql = f"{_SELECT} AND key IN ({marks(chunk)})"
            rows += await database.fetch(sql, (collection, *chunk))
    return dict(await map_in_turns(_keyed, rows))


async def load_under(database: Reader, collection: str, folder: str) -> dict[str, Entry]:
    sql = f"{_SELECT} AND key >= ? AND key < ?"
    rows = await database.fetch(sql, (collection, *key_range(prefix_of(folder))))
    return dict(await map_in_turns(_keyed, rows))


async def has_any(database: Reader, collection: str) -> bool:
    return bool(await database.fetch(f"{_SELECT} LIMIT 1", (collection,)))


async def save(
    transaction: Transaction, collection: str, entries: Mapping[str, Entry | None]
) -> None:
    """None forgets a file."""
    await transaction.execute_many(
        "DELETE FROM folder_files WHERE collection = ? AND key = ?",
        [(collection, key) for key in entries],
    )
    # `is_own` is always 1, since every document that has a file is deleted with it.
    await transaction.execute_many(
        "INSERT INTO folder_files VALUES (?, ?, ?, ?, 1, ?)",
        [(collection, key, *entry) for key, entry in entries.items() if entry],
    )


def _keyed(row: Row) -> tuple[str, Entry]:
    key, stamp, digest, problem = row
    return key, Entry(stamp, digest, problem)
