"""Storing, moving and deleting attachments. They have no history, and only a move is logged."""

import asyncio
from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple, Self

from storage.attachments import PART_BYTES, attachment_name, check_key
from storage.db.engine import Reader, Transaction
from storage.documents import Author, Change, ChangeKind, PriorState
from storage.errors import Conflict, TooLarge
from storage.files import content_digest
from storage.read.attachments import load_stored
from storage.read.selection import key_prefix_condition
from storage.write import commit


class NewAttachment(NamedTuple):
    """A file that has been checked, and is ready to store."""

    key: str
    content: bytes
    digest: bytes

    @classmethod
    async def prepare(cls, key: str, content: bytes, max_bytes: int) -> Self:
        """Check and hash a file. Raises a `Failure` that says why it cannot be stored."""
        check_key(key)
        if len(content) > max_bytes:
            raise TooLarge(
                f"it is {len(content):,} bytes long, and the limit is {max_bytes:,} "
                "(MDDB_MAX_ATTACHMENT_BYTES)"
            )
        return cls(key, content, await asyncio.to_thread(content_digest, content))


class Outcome(StrEnum):
    """What storing a file did."""

    ADDED = "added"
    UPDATED = "updated"
    UNCHANGED = "unchanged"
    KEPT = "kept"
    """The key has another attachment, which was not to be replaced."""


class Rename(NamedTuple):
    """The move of one attachment."""

    old_key: str
    new_key: str
    source: str | None = None
    """The import that supplies it under the new key. With None, no import will prune it."""


class FolderMove(NamedTuple):
    """The part of a folder's move that is not about documents."""

    collection: str
    old_prefix: str
    new_prefix: str
    renames: Sequence[Rename]
    """The moves of its attachments, stored or on disk, in an order in which each key is free."""
    directories: Collection[str] = ()
    """The directories that write-back removes if they are empty, even if they were before."""


class PreparedFolderMove(NamedTuple):
    move: FolderMove
    author: Author
    warnings: list[str]
    """Write-back adds to these after the commit."""


async def save(
    transaction: Transaction,
    collection: str,
    files: Sequence[NewAttachment],
    source: str | None = None,
    *,
    replace_uploads: bool = True,
    replace_imports: bool = True,
) -> list[Outcome]:
    """Store files with distinct keys, from an import's `source` or else from an upload."""
    stored = await load_stored(transaction, collection, (file.key for file in files))
    outcomes = []
    for file in files:
        if not (old := stored.get(file.key)):
            outcome = Outcome.ADDED
        elif old.version == file.digest.hex():
            outcome = Outcome.UNCHANGED
        else:
            may_replace = replace_uploads if old.source is None else replace_imports
            outcome = Outcome.UPDATED if may_replace else Outcome.KEPT
        outcomes.append(outcome)
        if outcome in (Outcome.ADDED, Outcome.UPDATED):
            if old:
                await delete(transaction, collection, [old.key])
            await _insert(transaction, collection, file, source)
    return outcomes


async def delete(transaction: Transaction, collection: str, keys: Iterable[str]) -> list[str]:
    """Delete stored attachments, and the content that no other shares. Return the keys found."""
    stored = await load_stored(transaction, collection, keys)
    await transaction.execute_many(
        "DELETE FROM attachments WHERE collection = ? AND key = ?",
        [(collection, attachment.key) for attachment in stored.values()],
    )
    digests = {bytes.fromhex(attachment.version) for attachment in stored.values()}
    await transaction.execute_many(
        """DELETE FROM attachment_parts WHERE collection = ? AND digest = ? AND NOT EXISTS
        (SELECT 1 FROM attachments WHERE collection = ? AND digest = ?)""",
        [(collection, digest) * 2 for digest in digests],
    )
    return list(stored)


async def delete_imported(transaction: Transaction, collection: str, source: str) -> None:
    """Delete every attachment that an import's source supplied."""
    rows = await transaction.fetch(
        "SELECT key FROM attachments WHERE collection = ? AND source = ?", (collection, source)
    )
    await delete(transaction, collection, (key for (key,) in rows))


async def list_under(database: Reader, collection: str, prefix: str) -> list[str]:
    """Return the keys of the stored attachments that have a prefix."""
    condition, bounds = key_prefix_condition("key", prefix)
    rows = await database.fetch(
        f"SELECT key FROM attachments WHERE collection = ? AND {condition}", (collection, *bounds)
    )
    return [key for (key,) in rows]


async def check_moves(
    database: Reader, folder_moves: Iterable[PreparedFolderMove]
) -> list[list[str | None]]:
    """Raise unless each new key is free in its turn. Return the sources that the renames drop."""
    sources: dict[tuple[str, str], str | None] = {}
    loaded: set[tuple[str, str]] = set()
    dropped: list[list[str | None]] = []
    for (collection, _, _, renames, _), *_ in folder_moves:
        keys = {key for rename in renames for key in rename[:2]}
        stored = await load_stored(database, collection, keys)
        for attachment in stored.values():
            if (collection, attachment.key) not in loaded:
                sources[collection, attachment.key] = attachment.source
        loaded.update((collection, key) for key in (*keys, *(old.key for old in stored.values())))
        dropped.append([])
        for old_key, new_key, source in renames:
            check_key(new_key)
            dropped[-1].append(sources.pop((collection, old_key), None))
            spellings = {new_key, stored[new_key].key if new_key in stored else new_key}
            if any((collection, key) in sources for key in spellings):
                raise Conflict(
                    f"the attachment {new_key!r} exists, and a move never replaces: choose "
                    "another folder"
                )
            sources[collection, new_key] = source
    return dropped


async def move(
    transaction: Transaction, folder_moves: Sequence[PreparedFolderMove], now: float
) -> None:
    """Give attachments their new keys, and log one change for each folder that has any."""
    dropped = await check_moves(transaction, folder_moves)
    for (folder_move, author, _), sources in zip(folder_moves, dropped, strict=True):
        collection, old_prefix, new_prefix, renames, _ = folder_move
        if not renames:
            continue
        await transaction.execute_many(
            "UPDATE attachments SET key = ?, source = ? WHERE collection = ? AND key = ?",
            [(new_key, source, collection, old_key) for old_key, new_key, source in renames],
        )
        position, kind = await commit.read_head(transaction) + 1, ChangeKind.ATTACHMENTS_MOVED
        change = Change(position, int(now), kind, 0, collection, new_prefix, "", author, old_prefix)
        await commit.append_changes(transaction, [(change, PriorState())], now)
        await transaction.execute_many(
            "INSERT INTO attachment_renames VALUES (?, ?, ?, ?, ?)",
            [(position, place, *renames[place][:2], old) for place, old in enumerate(sources)],
        )


async def load_renames(database: Reader, position: int) -> list[Rename]:
    """Return the renames of a logged change, each with the source of its old key."""
    rows = await database.fetch(
        """SELECT old_key, new_key, old_source FROM attachment_renames WHERE position = ?
        ORDER BY place""",
        (position,),
    )
    return list(map(Rename._make, rows))


async def _insert(
    transaction: Transaction, collection: str, file: NewAttachment, source: str | None
) -> None:
    key, content, digest = file
    is_shared = await transaction.fetch(
        "SELECT 1 FROM attachments WHERE collection = ? AND digest = ? LIMIT 1",
        (collection, digest),
    )
    await transaction.execute(
        "INSERT INTO attachments VALUES (?, ?, ?, ?, ?, ?)",
        (collection, key, attachment_name(key), len(content), digest, source),
    )
    for place, start in enumerate(() if is_shared else range(0, len(content), PART_BYTES)):
        await transaction.execute(
            "INSERT INTO attachment_parts VALUES (?, ?, ?, ?)",
            (collection, digest, place, content[start : start + PART_BYTES]),
        )
