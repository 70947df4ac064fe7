"""What a restore does with each table, and with the counter."""

from collections.abc import Collection, Mapping
from contextlib import aclosing
from enum import Enum, auto

from storage.changelog import new_commit_id, sequence_gap
from storage.db.engine import Columns, Reader, Row, Snapshot, TableCopier, Transaction, placeholders


class RestorePolicy(Enum):
    RESTORED = auto()
    KEPT = auto()
    ACCOUNTS = auto()
    """Kept, unless the backup's accounts are asked for."""
    EMPTIED = auto()


RESTORE_POLICIES: Mapping[str, RestorePolicy] = {
    "store": RestorePolicy.KEPT,
    "topics": RestorePolicy.KEPT,
    "documents": RestorePolicy.RESTORED,
    "revisions": RestorePolicy.RESTORED,
    "bodies": RestorePolicy.RESTORED,
    "document_meta": RestorePolicy.RESTORED,
    "links": RestorePolicy.RESTORED,
    "import_origins": RestorePolicy.RESTORED,
    "embedded": RestorePolicy.RESTORED,
    "chunks": RestorePolicy.RESTORED,
    "vectors": RestorePolicy.RESTORED,
    "embedding_configs": RestorePolicy.KEPT,
    "synonyms": RestorePolicy.RESTORED,
    "stop_words": RestorePolicy.RESTORED,
    "collection_setup": RestorePolicy.RESTORED,
    # Followers find a gap and start over, and no event is told twice.
    "changes": RestorePolicy.EMPTIED,
    # A write that was made before the restore must not be made again after it.
    "receipts": RestorePolicy.KEPT,
    "tasks": RestorePolicy.KEPT,
    "errands": RestorePolicy.KEPT,
    "job_orders": RestorePolicy.KEPT,
    "job_steps": RestorePolicy.KEPT,
    "mcp_sessions": RestorePolicy.KEPT,
    "mcp_subscriptions": RestorePolicy.KEPT,
    "mcp_messages": RestorePolicy.KEPT,
    "webhooks": RestorePolicy.KEPT,
    "users": RestorePolicy.ACCOUNTS,
    "user_groups": RestorePolicy.ACCOUNTS,
    "members": RestorePolicy.ACCOUNTS,
    "access_keys": RestorePolicy.ACCOUNTS,
    "grants": RestorePolicy.ACCOUNTS,
    "folders": RestorePolicy.KEPT,
    "folder_outbox": RestorePolicy.KEPT,
    # It says which file each restored text came from, so a file that has changed since is read
    # again, and is not written to until then.
    "folder_files": RestorePolicy.RESTORED,
}
"""Every table has one."""

_COUNTED_COLUMNS = ("number", "document", "revision", "body")
"""In any table, these hold numbers that the counter gave out."""


def tables_that_are(*fates: RestorePolicy) -> list[str]:
    return [table for table, fate in RESTORE_POLICIES.items() if fate in fates]


async def swap(
    transaction: Transaction,
    backup: Snapshot,
    pour: TableCopier,
    *,
    with_accounts: bool,
    now: float,
) -> None:
    """Takes the tables of the backup, whose rows `pour` brings."""
    [(identity, head)] = await transaction.fetch("SELECT identity, head FROM store")
    [(their_identity, their_head)] = await backup.fetch("SELECT identity, head FROM store")
    shift = 0
    if identity == their_identity and head >= their_head and await _agree(transaction, backup):
        new_head = head + 1
    else:
        new_head = head + their_head + sequence_gap(now)
        if head:  # Its numbers have meant other texts here.
            shift = new_head - their_head

    for table in tables_that_are(RestorePolicy.EMPTIED):
        await transaction.execute(f"DELETE FROM {table}")
    taken = (
        [RestorePolicy.RESTORED, RestorePolicy.ACCOUNTS]
        if with_accounts
        else [RestorePolicy.RESTORED]
    )
    await take(transaction, pour, tables_that_are(*taken), await backup.columns(), shift)
    await forget_unbound_files(
        transaction, await backup.fetch("SELECT collection, lang FROM folders")
    )
    await transaction.execute(
        "UPDATE store SET head = ?, commit_id = ?", (new_head, new_commit_id())
    )


async def take(
    transaction: Transaction, pour: TableCopier, tables: list[str], columns: Columns, shift: int = 0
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
    unless = f"WHERE collection NOT IN ({placeholders(shared)})" if shared else ""
    await transaction.execute(f"DELETE FROM folder_files {unless}", shared)


async def _agree(database: Reader, backup: Snapshot) -> bool:
    """A database that was copied as a file shares its identity, and not what came after."""
    compared = ("revision", "digest", "at", "given_meta")
    async with aclosing(backup.batches("revisions", compared)) as batches:
        async for theirs in batches:
            ours = await database.fetch(
                f"SELECT {', '.join(compared)} FROM revisions WHERE revision IN ({placeholders(theirs)})",
                [revision for revision, *_ in theirs],
            )
            if not set(theirs).issuperset(ours):
                return False
    return True
