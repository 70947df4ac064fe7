"""What a restore does with each table, and with the counter."""

from collections.abc import Collection, Mapping
from contextlib import aclosing
from enum import Enum, auto

from storage.changelog import leap, new_commit_id
from storage.db.engine import Columns, Pour, Reader, Row, Snapshot, Transaction, marks


class Fate(Enum):
    RESTORED = auto()
    KEPT = auto()
    ACCOUNTS = auto()
    """Kept, unless the backup's accounts are asked for."""
    EMPTIED = auto()


FATES: Mapping[str, Fate] = {
    "store": Fate.KEPT,
    "topics": Fate.KEPT,
    "documents": Fate.RESTORED,
    "revisions": Fate.RESTORED,
    "bodies": Fate.RESTORED,
    "document_meta": Fate.RESTORED,
    "links": Fate.RESTORED,
    "import_origins": Fate.RESTORED,
    "embedded": Fate.RESTORED,
    "chunks": Fate.RESTORED,
    "vectors": Fate.RESTORED,
    "embedding_configs": Fate.KEPT,
    "synonyms": Fate.RESTORED,
    "stop_words": Fate.RESTORED,
    "collection_setup": Fate.RESTORED,
    # Followers find a gap and start over, and no event is told twice.
    "changes": Fate.EMPTIED,
    # A write that was made before the restore must not be made again after it.
    "receipts": Fate.KEPT,
    "tasks": Fate.KEPT,
    "errands": Fate.KEPT,
    "job_orders": Fate.KEPT,
    "job_steps": Fate.KEPT,
    "mcp_sessions": Fate.KEPT,
    "mcp_subscriptions": Fate.KEPT,
    "mcp_messages": Fate.KEPT,
    "webhooks": Fate.KEPT,
    "users": Fate.ACCOUNTS,
    "user_groups": Fate.ACCOUNTS,
    "members": Fate.ACCOUNTS,
    "access_keys": Fate.ACCOUNTS,
    "grants": Fate.ACCOUNTS,
    "folders": Fate.KEPT,
    "folder_outbox": Fate.KEPT,
    # It says which file each restored text came from, so a file that has changed since is read
    # again, and is not written to until then.
    "folder_files": Fate.RESTORED,
}
"""Every table has one."""

_COUNTED_COLUMNS = ("number", "document", "revision", "body")
"""In any table, these hold numbers that the counter gave out."""


def tables_that_are(*fates: Fate) -> list[str]:
    return [table for table, fate in FATES.items() if fate in fates]


async def swap(
    transaction: Transaction, backup: Snapshot, pour: Pour, *, with_accounts: bool, now: float
) -> None:
    """Takes the tables of the backup, whose rows `pour` brings."""
    [(identity, head)] = await transaction.fetch("SELECT identity, head FROM store")
    [(their_identity, their_head)] = await backup.fetch("SELECT identity, head FROM store")
    shift = 0
    if identity == their_identity and head >= their_head and await _agree(transaction, backup):
        new_head = head + 1
    else:
        new_head = head + their_head + leap(now)
        if head:  # Its numbers have meant other texts here.
            shift = new_head - their_head

    for table in tables_that_are(Fate.EMPTIED):
        await transaction.execute(f"DELETE FROM {table}")
    taken = [Fate.RESTORED, Fate.ACCOUNTS] if with_accounts else [Fate.RESTORED]
    await take(transaction, pour, tables_that_are(*taken), await backup.columns(), shift)
    await forget_unbound_files(
        transaction, await backup.fetch("SELECT collection, lang FROM folders")
    )
    await transaction.execute(
        "UPDATE store SET head = ?, commit_id = ?", (new_head, new_commit_id())
    )


async def take(
    transaction: Transaction, pour: Pour, tables: list[str], columns: Columns, shift: int = 0
) -> None:
    """Replaces their rows with those of the other database."""
    for table in tables:
        values = {
            column: f'"{column}"' + (f" + {shift}" if column in _COUNTED_COLUMNS else "")
            for column in columns[table]
        }
        await transaction.execute(f"DELETE FROM {table}")
        await pour(transaction, table, values)


async def forget_unbound_files(transaction: Transaction, their_bindings: Collection[Row]) -> None:
    """Keeps the ledger of the collections that follow a folder in both databases."""
    ours = await transaction.fetch("SELECT collection, lang FROM folders")
    shared = [collection for collection, lang in ours if (collection, lang) in their_bindings]
    unless = f"WHERE collection NOT IN ({marks(shared)})" if shared else ""
    await transaction.execute(f"DELETE FROM folder_files {unless}", shared)


async def _agree(database: Reader, backup: Snapshot) -> bool:
    """A database that was copied as a file shares its identity, and not what came after."""
    compared = ("revision", "digest", "at", "given_meta")
    async with aclosing(backup.batches("revisions", compared)) as batches:
        async for theirs in batches:
            ours = await database.fetch(
                f"SELECT {', '.join(compared)} FROM revisions WHERE revision IN ({marks(theirs)})",
                [revision for revision, *_ in theirs],
            )
            if not set(theirs).issuperset(ours):
                return False
    return True
