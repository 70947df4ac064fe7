"""The conflict copies of a collection that follows a git remote."""

from collections.abc import Mapping
from contextlib import suppress

from storage.db.engine import Reader, Transaction
from storage.documents import KEEP, DocumentRef, Put, conflict_copy_key, strip_conflict_suffix
from storage.files import Undecodable, decode_text
from storage.folders.scan import is_document
from storage.folders.state import FILE_TRANSPORTS, WATCHER, Folder
from storage.write.writer import Writer


async def list_copies(database: Reader, collection: str) -> list[str]:
    rows = await database.fetch(
        "SELECT key FROM documents WHERE collection = ? AND deleted_at IS NULL AND key LIKE ?",
        (collection, "%.conflict-%"),
    )
    return sorted(key for (key,) in rows if strip_conflict_suffix(key) != key)


async def keep_dropped_texts(
    folder: Folder, writer: Writer, files: Mapping[str, bytes], transaction: Transaction
) -> None:
    """Save a conflict copy of each pushed text that a forced push removed from the remote.

    The copies have no files, and are not pushed: the removal may have been meant to purge a secret.
    They are named after the collection's last write, so repeating this adds nothing.
    """
    [(last_write,)] = await transaction.fetch(
        """SELECT max(r.revision) FROM documents d JOIN revisions r ON r.document = d.number
        WHERE d.collection = ? AND r.transport NOT IN (?, ?)""",
        (folder.collection, *FILE_TRANSPORTS),
    )
    if not (last_write and folder.is_bound):  # Without a write, the commits were another server's.
        return
    puts = []
    for key in filter(is_document, sorted(files)):
        copy = conflict_copy_key(key, last_write)
        ref = DocumentRef(folder.collection, copy, folder.lang_of(copy))
        with suppress(Undecodable):
            puts.append(Put(ref, decode_text(files[key]).encode(), KEEP, skip_unchanged=True))
    await writer.apply(transaction, puts, WATCHER, exact_refs=True)
