"""The table `git_outbox`: a transactional outbox of the file changes that are yet to be pushed.

A row is written in the transaction of its change, and holds both texts. So any replica can build
the commit, whatever has become of the clone, the document's history or the change log.
"""

import secrets
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.errors import Overloaded

MAX_FILE_CHANGES = 50_000
_MAX_BATCH_CHANGE_SETS = 200
_MAX_BATCH_BYTES = 32 * 2**20


class FileChange(NamedTuple):
    """The addition, edit, move or deletion of one file."""

    position: int
    """The change's position in the log, which also names a conflict copy."""
    old_key: str | None
    """None if the file is added."""
    key: str | None
    """None if the file is deleted."""
    base: bytes | None = None
    """The text before the change. An attachment, which can only be moved, has neither text."""
    text: bytes | None = None


class PendingChangeSet(NamedTuple):
    """What becomes one commit."""

    token: str
    """A random ID. It is put in the commit's message, so that the commit is never made twice."""
    author: str
    at: int
    summary: str | None
    changes: list[FileChange]
    reviewer: str | None = None
    """Who accepted the change set, if its author proposed it."""
    note: str = ""
    """The proposer's note, whose first line is the summary."""


async def add(
    transaction: Transaction, collection: str, changes: Sequence[tuple[FileChange, str]], at: int
) -> None:
    """Append changes, each with its author. Raises `Overloaded` if the outbox is full."""
    if await count(transaction, collection) >= MAX_FILE_CHANGES:
        raise Overloaded(
            f"{MAX_FILE_CHANGES:,} changes to {collection!r} are waiting to be pushed, and nothing "
            "was written: see its state in the stats"
        )
    await transaction.execute_many(
        "INSERT INTO git_outbox VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        [
            (collection, place, secrets.token_hex(12), author, at, *change)
            for place, (change, author) in enumerate(changes)
        ],
    )


async def count(database: Reader, collection: str) -> int:
    sql = "SELECT count(*) FROM git_outbox WHERE collection = ?"
    return int((await database.fetch(sql, (collection,)))[0][0])


async def find_pending_keys(database: Reader, collection: str, keys: Iterable[str]) -> set[str]:
    """Return those of the keys that an unpushed change affects."""
    pending: set[str] = set()
    for chunk in in_chunks(list(keys)):
        for column in ("key", "old_key"):
            rows = await database.fetch(
                f"""SELECT {column} FROM git_outbox
                WHERE collection = ? AND {column} IN ({placeholders(chunk)})""",
                (collection, *chunk),
            )
            pending.update(key for (key,) in rows)
    return pending


async def has_attachment_moves(database: Reader, collection: str) -> bool:
    sql = "SELECT 1 FROM git_outbox WHERE collection = ? AND base IS NULL AND text IS NULL LIMIT 1"
    return bool(await database.fetch(sql, (collection,)))


async def find_old_key(database: Reader, collection: str, key: str) -> str:
    """Return the key that an attachment had before the moves that are yet to be pushed."""
    before = 2**62
    while rows := await database.fetch(
        """SELECT old_key, position FROM git_outbox WHERE collection = ? AND key = ?
        AND position < ? AND old_key IS NOT NULL ORDER BY position DESC LIMIT 1""",
        (collection, key, before),
    ):
        [(key, before)] = rows
    return key


async def load_batch(database: Reader, collection: str) -> list[PendingChangeSet]:
    """Load the oldest change sets, each whole, up to a bound on their number and size."""
    rows = await database.fetch(
        """SELECT position, coalesce(length(base), 0) + coalesce(length(text), 0),
            (SELECT first_position FROM change_sets WHERE last_position >= position
                ORDER BY last_position LIMIT 1)
        FROM git_outbox WHERE collection = ? ORDER BY position, place""",
        (collection,),
    )
    batch: list[PendingChangeSet] = []
    size = 0
    for first, group in groupby(rows, lambda row: min(row[0], row[2] or row[0])):
        if len(batch) == _MAX_BATCH_CHANGE_SETS or size > _MAX_BATCH_BYTES:
            break
        members = list(group)
        size += sum(member[1] for member in members)
        batch += await _load_change_set(database, collection, first, members[-1][0])
    return batch


async def remove(
    transaction: Transaction, collection: str, change_sets: Iterable[PendingChangeSet]
) -> None:
    await transaction.execute_many(
        "DELETE FROM git_outbox WHERE collection = ? AND position BETWEEN ? AND ?",
        [(collection, item.changes[0].position, item.changes[-1].position) for item in change_sets],
    )


async def _load_change_set(
    database: Reader, collection: str, first: int, last: int
) -> list[PendingChangeSet]:
    """Load one change set, or none if it has just been removed."""
    rows = await database.fetch(
        """SELECT token, author, at, position, old_key, key, base, text FROM git_outbox
        WHERE collection = ? AND position BETWEEN ? AND ? ORDER BY position, place""",
        (collection, first, last),
    )
    described = await database.fetch(
        """SELECT first_position, summary FROM change_sets WHERE last_position >= ?
        ORDER BY last_position LIMIT 1""",
        (first,),
    )
    summary = next((summary for start, summary in described if start == first), None)
    changes = [FileChange(*row[3:]) for row in rows]
    reviews = await database.fetch(
        "SELECT reviewer, note FROM reviews WHERE revision = ?", (first,)
    )
    reviewer, note = reviews[0] if reviews else (None, "")
    return [
        PendingChangeSet(token, author, at, summary, changes, reviewer, note)
        for token, author, at, *_ in rows[:1]
    ]
