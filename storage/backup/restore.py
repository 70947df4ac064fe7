"""Restoring tables from a backup: the policy for each table, and how the sequence advances."""

from collections.abc import Collection, Mapping
from contextlib import aclosing
from enum import Enum, auto

from storage.auth import oauth
from storage.changelog import new_commit_id, sequence_gap
from storage.db.engine import Columns, Reader, Row, Snapshot, TableCopier, Transaction, placeholders


class RestorePolicy(Enum):
    """What a restore does with a table."""

    RESTORED = auto()
    """The backup's rows replace the current ones."""
    KEPT = auto()
    """The current rows stay."""
    ACCOUNTS = auto()
    """The current rows stay, unless the caller asks for the backup's accounts."""
    EMPTIED = auto()


RESTORE_POLICIES: Mapping[str, RestorePolicy] = {
    "store": RestorePolicy.KEPT,
    "topics": RestorePolicy.KEPT,  # Cache versions.
    "documents": RestorePolicy.RESTORED,
    "revisions": RestorePolicy.RESTORED,
    "bodies": RestorePolicy.RESTORED,
    "deltas": RestorePolicy.RESTORED,
    "compaction_queue": RestorePolicy.RESTORED,
    "document_meta": RestorePolicy.RESTORED,
    "models": RestorePolicy.RESTORED,
    "links": RestorePolicy.RESTORED,
    "link_names": RestorePolicy.RESTORED,
    "import_origins": RestorePolicy.RESTORED,
    "attachments": RestorePolicy.RESTORED,
    "attachment_parts": RestorePolicy.RESTORED,
    "proposals": RestorePolicy.RESTORED,
    "proposed_changes": RestorePolicy.RESTORED,
    "reviews": RestorePolicy.RESTORED,
    "language_markers": RestorePolicy.RESTORED,
    "embedded": RestorePolicy.RESTORED,
    "chunks": RestorePolicy.RESTORED,
    "vectors": RestorePolicy.RESTORED,
    "embedding_configs": RestorePolicy.KEPT,
    "synonyms": RestorePolicy.RESTORED,
    "stop_words": RestorePolicy.RESTORED,
    "collection_setup": RestorePolicy.RESTORED,
    # Consumers of the change log find a gap and resynchronize, so no event is delivered twice.
    "changes": RestorePolicy.EMPTIED,
    "change_sets": RestorePolicy.EMPTIED,
    "attachment_renames": RestorePolicy.EMPTIED,
    # Idempotency keys: a write that was applied before the restore must not be repeated after it.
    "receipts": RestorePolicy.KEPT,
    "tasks": RestorePolicy.KEPT,
    "errands": RestorePolicy.KEPT,  # Task commands.
    "job_orders": RestorePolicy.KEPT,
    "job_steps": RestorePolicy.KEPT,
    "mcp_sessions": RestorePolicy.KEPT,
    "mcp_subscriptions": RestorePolicy.KEPT,
    "mcp_messages": RestorePolicy.KEPT,
    "webhooks": RestorePolicy.KEPT,
    "audit_events": RestorePolicy.KEPT,
    "backup_history": RestorePolicy.KEPT,
    "backup_schedule": RestorePolicy.KEPT,
    "users": RestorePolicy.ACCOUNTS,
    "user_groups": RestorePolicy.ACCOUNTS,
    "members": RestorePolicy.ACCOUNTS,
    "identities": RestorePolicy.ACCOUNTS,
    "revoked_tokens": RestorePolicy.KEPT,  # A restore must not undo a sign-out.
    "access_keys": RestorePolicy.ACCOUNTS,
    "grants": RestorePolicy.ACCOUNTS,
    # No OAuth token is ever taken from a backup, since it may have been revoked.
    "oauth_authorizations": RestorePolicy.KEPT,
    "oauth_access_tokens": RestorePolicy.KEPT,
    "folders": RestorePolicy.KEPT,
    "folder_outbox": RestorePolicy.KEPT,
    "folder_attachments": RestorePolicy.KEPT,
    "git_remotes": RestorePolicy.KEPT,
    "git_outbox": RestorePolicy.KEPT,
    "git_attributions": RestorePolicy.RESTORED,
    # File state says which file each restored text came from, so a file that has changed since
    # is read again, and is not written to until then.
    "folder_files": RestorePolicy.RESTORED,
}
"""The policy of every table in the schema."""

_SEQUENCE_COLUMNS = ("number", "document", "revision", "body", "base_body")
"""The columns, in any table, whose values were allocated from the sequence (`store.head`)."""


def tables_with_policy(*policies: RestorePolicy) -> list[str]:
    return [table for table, policy in RESTORE_POLICIES.items() if policy in policies]


async def restore_tables(
    transaction: Transaction,
    backup: Snapshot,
    copy_table: TableCopier,
    *,
    with_accounts: bool,
    now: float,
) -> None:
    """Replace the restorable tables with the backup's, and advance the sequence past both.

    If the backup is not an ancestor of this database, its IDs and revisions are shifted, so that no
    number comes to mean two things.
    """
    [(identity, head)] = await transaction.fetch("SELECT identity, head FROM store")
    [(backup_identity, backup_head)] = await backup.fetch("SELECT identity, head FROM store")
    shift = 0
    if (
        identity == backup_identity
        and head >= backup_head
        and await _histories_match(transaction, backup)
    ):
        new_head = head + 1
    else:
        new_head = head + backup_head + sequence_gap(now)
        if head:  # This database has used the backup's numbers for other texts.
            shift = new_head - backup_head

    for table in tables_with_policy(RestorePolicy.EMPTIED):
        await transaction.execute(f"DELETE FROM {table}")
    policies = [RestorePolicy.RESTORED]
    if with_accounts:
        policies.append(RestorePolicy.ACCOUNTS)
        await oauth.delete_all(transaction)  # An older password would revive those that it ended.
    await replace_tables(
        transaction, copy_table, tables_with_policy(*policies), await backup.columns(), shift
    )
    await delete_unshared_file_state(
        transaction, await backup.fetch("SELECT collection, lang FROM folders")
    )
    await transaction.execute(
        "UPDATE store SET head = ?, commit_id = ?", (new_head, new_commit_id())
    )


async def replace_tables(
    transaction: Transaction,
    copy_table: TableCopier,
    tables: list[str],
    columns: Columns,
    shift: int = 0,
) -> None:
    """Replace the rows of some tables with those of the attached database."""
    for table in tables:
        expressions = {
            column: f'"{column}"' + (f" + {shift}" if column in _SEQUENCE_COLUMNS else "")
            for column in columns[table]
        }
        await transaction.execute(f"DELETE FROM {table}")
        await copy_table(transaction, table, expressions)


async def delete_unshared_file_state(
    transaction: Transaction, other_bindings: Collection[Row]
) -> None:
    """Delete file state, except for collections that follow git or are watched in both."""
    current_rows = await transaction.fetch("SELECT collection, lang FROM folders")
    shared = [
        collection for collection, lang in current_rows if (collection, lang) in other_bindings
    ]
    shared += (name for (name,) in await transaction.fetch("SELECT collection FROM git_remotes"))
    where = f"WHERE collection NOT IN ({placeholders(shared)})" if shared else ""
    await transaction.execute(f"DELETE FROM folder_files {where}", shared)


async def _histories_match(database: Reader, backup: Snapshot) -> bool:
    """Return whether each revision that both databases have is the same in both.

    Equal identities do not prove it: a database that was copied as a file keeps its identity, and
    then diverges.
    """
    compared = ("revision", "digest", "at", "given_meta")
    async with aclosing(backup.read_batches("revisions", compared)) as batches:
        async for backup_rows in batches:
            current_rows = await database.fetch(
                f"""SELECT {", ".join(compared)} FROM revisions
                WHERE revision IN ({placeholders(backup_rows)})""",
                [revision for revision, *_ in backup_rows],
            )
            if not set(backup_rows).issuperset(current_rows):
                return False
    return True
