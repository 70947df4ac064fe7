"""What a restore does with each table, and with the counter."""

from collections.abc import Mapping
from enum import Enum, auto

from storage.engine import Reader, Transaction
from storage.log import leap
from storage.sqlite import columns_in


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


async def swap(transaction: Transaction, *, with_accounts: bool, now: float) -> None:
    """Takes the tables of the attached backup."""
    [(head, their_head)] = await transaction.fetch(
        "SELECT a.head, b.head FROM main.store a, other.store b"
    )
    shift = 0
    if await _is_of_our_past(transaction):
        new_head = head + 1
    else:
        new_head = head + their_head + leap(now)
        if head:  # Its numbers have meant other texts here.
            shift = new_head - their_head

    for table in tables_that_are(Fate.EMPTIED):
        await transaction.execute(f"DELETE FROM main.{table}")
    taken = [Fate.RESTORED, Fate.ACCOUNTS] if with_accounts else [Fate.RESTORED]
    await take(transaction, tables_that_are(*taken), shift)
    await forget_unbound_files(transaction)
    await transaction.execute("UPDATE main.store SET head = ?", (new_head,))


async def take(transaction: Transaction, tables: list[str], shift: int = 0) -> None:
    """Replaces their rows with those of the attached database."""
    columns = await columns_in(transaction)
    for table in tables:
        # Not `*`, with which SQLite would copy the other's indexes as they are.
        values = ", ".join(
            f'theirs."{column}"' + (f" + {shift}" if column in _COUNTED_COLUMNS else "")
            for column in columns[table]
        )
        await transaction.execute(f"DELETE FROM main.{table}")
        await transaction.execute(
            f"INSERT INTO main.{table} SELECT {values} FROM other.{table} theirs"
        )


async def forget_unbound_files(transaction: Transaction) -> None:
    """Keeps the ledger of the collections that follow a folder in both databases."""
    await transaction.execute(
        """DELETE FROM main.folder_files WHERE collection NOT IN
        (SELECT collection FROM main.folders JOIN other.folders USING (collection, lang))"""
    )


async def _is_of_our_past(database: Reader) -> bool:
    """A database that was copied as a file shares its identity, and not what came after."""
    return bool(
        await database.fetch(
            """SELECT 1 FROM main.store a, other.store b
            WHERE a.identity = b.identity AND a.head >= b.head AND NOT EXISTS (
                SELECT 1 FROM main.revisions ours JOIN other.revisions theirs USING (revision)
                WHERE (ours.digest, ours.at, ours.given_meta)
                    != (theirs.digest, theirs.at, theirs.given_meta)
            )"""
        )
    )
