"""The attachments of watched folders: their keys are in a table, and their content is on disk."""

import asyncio
from collections.abc import Iterable, Sequence, Set

from storage.attachments import PART_BYTES, Attachment, attachment_name
from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.errors import Conflict, Failure
from storage.files import content_digest, file_signature
from storage.folders.scan import FileTree, prefix_of
from storage.folders.state import Folder
from storage.git import outbox
from storage.read.selection import key_prefix_condition, key_range
from storage.write.attachments import Rename
from storage.write.writer import Writer

_SELECT = "SELECT key FROM folder_attachments WHERE collection = ?"


async def sync_keys(
    folder: Folder, listed: Set[str], paths: Set[str] | None, database: Reader, writer: Writer
) -> None:
    """Record the keys of a listing that covers `paths` and what is under them, or all if None."""
    collection = folder.collection
    if paths is None:
        rows = await database.fetch(_SELECT, (collection,))
    else:
        rows = []
        for chunk in in_chunks([*paths, *listed]):
            sql = f"{_SELECT} AND key IN ({placeholders(chunk)})"
            rows += await database.fetch(sql, (collection, *chunk))
        for path in paths & folder.events.folders:
            sql = f"{_SELECT} AND key >= ? AND key < ?"
            rows += await database.fetch(sql, (collection, *key_range(prefix_of(path))))
    known = {key for (key,) in rows}
    if differing := known.symmetric_difference(listed):
        async with folder.sync_lock:
            if folder.scanned.is_set():  # The listing may be from before or during a folder's move.
                listed = (await asyncio.to_thread(folder.tree.list, differing)).attachments
            await _save_keys(
                folder, differing.intersection(listed), differing.difference(listed), writer
            )


async def _save_keys(folder: Folder, present: Set[str], absent: Set[str], writer: Writer) -> None:
    collection = folder.collection
    removed = [(collection, key) for key in absent]
    added = await map_cooperatively(lambda key: (collection, key, attachment_name(key)), present)

    async def save(transaction: Transaction) -> None:
        # An unpushed move has changed the keys, and not yet the files.
        if folder.is_bound and not await outbox.has_attachment_moves(transaction, collection):
            await transaction.execute_many(
                "DELETE FROM folder_attachments WHERE collection = ? AND key = ?", removed
            )
            await transaction.execute_many(
                "INSERT INTO folder_attachments VALUES (?, ?, ?) ON CONFLICT DO NOTHING", added
            )

    await writer.run(save)


async def list_under(database: Reader, collection: str, prefix: str) -> set[str]:
    """Return the recorded keys that have a prefix."""
    condition, bounds = key_prefix_condition("key", prefix)
    rows = await database.fetch(f"{_SELECT} AND {condition}", (collection, *bounds))
    return {key for (key,) in rows}


async def check_renames(database: Reader, collection: str, renames: Sequence[Rename]) -> None:
    """Raise unless each new key is free in its turn, as far as the recorded keys show."""
    taken: set[str] = set()
    for chunk in in_chunks([rename.new_key for rename in renames]):
        sql = f"{_SELECT} AND key IN ({placeholders(chunk)})"
        taken.update(key for (key,) in await database.fetch(sql, (collection, *chunk)))
    for old_key, new_key, _ in renames:
        taken.discard(old_key)
        if new_key in taken:
            raise Conflict(f"the attachment {new_key!r} exists, and a move never replaces")
        taken.add(new_key)


async def save_renames(
    transaction: Transaction, collection: str, renames: Iterable[tuple[str, str]]
) -> None:
    """Record the new keys now, so that links resolve before the files have been listed again."""
    exists: dict[str, bool] = {}
    for old_key, new_key in renames:
        exists[old_key], exists[new_key] = False, True
    await transaction.execute_many(
        "DELETE FROM folder_attachments WHERE collection = ? AND key = ?",
        [(collection, key) for key in exists],
    )
    await transaction.execute_many(
        "INSERT INTO folder_attachments VALUES (?, ?, ?)",
        [(collection, key, attachment_name(key)) for key in exists if exists[key]],
    )


def read_file(tree: FileTree, key: str, place: int | None) -> tuple[Attachment, bytes] | None:
    """Describe a file and read one part, if any. Return None if it may not be served. Blocks.

    The ignore rules are applied afresh, since they may have changed since the last scan.
    """
    try:
        if tree.ignore_rules().match_file(key):
            return None
        length = 0 if place is None else PART_BYTES
        content, status = tree.read_range(key, (place or 0) * PART_BYTES, length)
    except Failure:
        return None
    version = content_digest(file_signature(status).encode()).hex()
    return Attachment(key, status.st_size, version), content
