"""The attachments of watched folders: their keys are in a table, and their content is on disk."""

from collections.abc import Set

from storage.attachments import PART_BYTES, Attachment, attachment_name
from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.errors import Failure
from storage.files import content_digest, file_signature
from storage.folders.scan import FileTree, prefix_of
from storage.folders.state import Folder
from storage.read.documents import key_range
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
    removed = [(collection, key) for key in known - listed]
    added = await map_cooperatively(
        lambda key: (collection, key, attachment_name(key)), listed - known
    )

    async def save(transaction: Transaction) -> None:
        if folder.is_bound:
            await transaction.execute_many(
                "DELETE FROM folder_attachments WHERE collection = ? AND key = ?", removed
            )
            await transaction.execute_many(
                "INSERT INTO folder_attachments VALUES (?, ?, ?) ON CONFLICT DO NOTHING", added
            )

    if removed or added:
        await writer.run(save)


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
