"""Using a backup without a working database: offline restore, and a read-only view.

An offline restore replaces the file of a database that is missing, or too corrupt to write to. A
view serves a backup as a database, without changing it.
"""

import asyncio
import json
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from storage.audit import AuditEvent, append_events
from storage.auth import oauth
from storage.backup import backups, restore
from storage.backup.backups import BackupFolder
from storage.backup.restore import RestorePolicy
from storage.changelog import new_commit_id, sequence_gap
from storage.concurrency import run_shielded
from storage.db import files, sqlite
from storage.db.file_locks import hold_owner_lock, side_path
from storage.db.files import copy_access, create_private
from storage.db.schema import MIGRATIONS
from storage.errors import Unavailable
from storage.files import SQLITE_PATH_BYTES, temporary_folder
from storage.integrity import find_damage
from storage.options import StoreOptions

_SIDE_EFFECT_TABLES = (
    *("folders", "folder_files", "folder_outbox", "git_remotes", "git_outbox"),
    *("webhooks", "embedding_configs"),
    *("tasks", "errands", "job_orders", "job_steps"),
)
"""The tables whose rows would make a server read files, call other hosts or resume jobs."""
_AUDIT_TABLE = "audit_events"
_SALVAGE_ERRORS = (Unavailable, sqlite3.IntegrityError)


class OfflineRestoreResult(NamedTuple):
    """The result of an offline restore."""

    kept: Path | None
    """Where the corrupt file was moved, if there was one."""
    kept_current_accounts: bool
    """Whether the accounts were salvaged from that file, and are not the backup's."""


async def restore_offline(
    path: Path, name: str, options: StoreOptions, *, with_accounts: bool
) -> OfflineRestoreResult | None:
    """Replace a missing or corrupt database with a backup. Raises `AlreadyOwned`.

    Return None, having changed nothing, if the database is intact and can be restored online.
    """
    with hold_owner_lock(path):
        if await _is_intact(database := side_path(path, "")):
            return None
        backup = await asyncio.to_thread(BackupFolder(path, options.backup_folder).find, name)
        async with backups.stage_backup(backup.path, database) as copy:
            await _reset_transient_state(copy, options.clock())
            is_salvaged = await _salvage(copy, database, with_accounts)
            await _salvage_audit_log(copy, database)
            async with sqlite.open_connection(copy, writes=True) as replacement:
                if options.audit_is_allowed:
                    await _record_restore(replacement, backup.path.name, options.clock())
                await sqlite.enable_wal(replacement)
            kept = await asyncio.to_thread(_replace_database, database, copy, int(options.clock()))
            return OfflineRestoreResult(
                kept, kept_current_accounts=is_salvaged and not with_accounts
            )


async def _record_restore(database: sqlite.SqliteConnection, name: str, now: float) -> None:
    detail = f"from={json.dumps(name)} offline=true"
    event = AuditEvent("backup.restore_backup", transport="cli", detail=detail)
    async with database.transaction():
        await append_events(database, event.category, [(int(now * 1e9), event)])


async def _is_intact(database: Path) -> bool:
    """Check a database's structure. Raises for another program's file, or a newer release's."""
    if not await asyncio.to_thread(_has_content, database):
        return False
    try:
        async with sqlite.open_connection(database) as live:
            await sqlite.read_format(live, database)
            return not await find_damage(live)
    except sqlite.DatabaseCorrupt:
        return False


def _has_content(database: Path) -> bool:
    return database.exists() and database.stat().st_size > 0


async def _reset_transient_state(copy: Path, now: float) -> None:
    """Drop a backup's transient state, and advance its sequence past any number used since."""
    async with sqlite.open_connection(copy, writes=True) as database, database.transaction():
        for table in (
            *restore.tables_with_policy(RestorePolicy.EMPTIED),
            "receipts",
            "tasks",
            "folder_outbox",
            "oauth_authorizations",
            "oauth_access_tokens",
        ):
            await database.execute(f"DELETE FROM {table}")
        await database.execute(
            "UPDATE store SET head = head + ?, commit_id = ?", (sequence_gap(now), new_commit_id())
        )


async def _salvage(copy: Path, damaged: Path, with_accounts: bool) -> bool:
    """Copy the tables that a restore keeps from the corrupt file. Return whether all were read."""
    policies = [RestorePolicy.KEPT]
    if not with_accounts:
        policies.append(RestorePolicy.ACCOUNTS)
    kept = restore.tables_with_policy(*policies)
    kept.remove("store")
    kept.remove(_AUDIT_TABLE)
    try:
        async with _salvaging(copy, damaged) as database:
            bindings = await database.fetch("SELECT collection, lang FROM other.folders")
            await restore.delete_unshared_file_state(database, bindings)
            await _copy_tables(database, kept)
            if with_accounts:
                await oauth.delete_all(database)
            await database.execute(
                """UPDATE main.store SET secret = theirs.secret, head = max(store.head,
                theirs.head + 1) FROM other.store theirs"""
            )
    except _SALVAGE_ERRORS:
        return False
    return True


async def _salvage_audit_log(copy: Path, damaged: Path) -> None:
    """Copy the log apart from the accounts, so that damage to either does not lose the other."""
    with suppress(*_SALVAGE_ERRORS):
        async with _salvaging(copy, damaged) as database:
            await _copy_tables(database, [_AUDIT_TABLE])


@asynccontextmanager
async def _salvaging(copy: Path, damaged: Path) -> AsyncIterator[sqlite.SqliteConnection]:
    """Open a transaction on the copy, with the corrupt file attached as `other`."""
    if not await asyncio.to_thread(_has_content, damaged):
        raise Unavailable("the database is missing or empty")
    async with sqlite.open_connection(copy, writes=True) as database:
        await database.execute("ATTACH ? AS other", (f"{sqlite.file_uri(damaged)}?mode=ro",))
        async with database.transaction():
            yield database


async def _copy_tables(database: sqlite.SqliteConnection, tables: list[str]) -> None:
    # The damaged file may be of an older format, with fewer tables and columns.
    [(version,)] = await database.fetch("PRAGMA other.user_version")
    columns = await sqlite.columns_after(MIGRATIONS[: version or None])
    present = [table for table in tables if table in columns]
    await restore.replace_tables(database, sqlite.copy_from_attached, present, columns)


def _replace_database(database: Path, copy: Path, now: int) -> Path | None:
    """Move the corrupt file aside, and put the copy in its place. Return the old file's path.

    The old WAL and journal are moved first, or SQLite would apply them to the new file.
    """
    names = (side_path(database, f".damaged-{now + n}") for n in count())
    kept = next(name for name in names if not os.path.lexists(name))
    sqlite.restrict_files(database)
    if existed := database.exists():
        copy_access(database, copy)
        files.publish(database, kept)
    files.fsync_path(copy)
    for suffix in ("-wal", "-journal"):
        if (log := side_path(database, suffix)).exists():
            log.rename(side_path(kept, suffix))
    side_path(database, "-shm").unlink(missing_ok=True)
    files.fsync_path(database.parent)
    copy.replace(database)
    files.fsync_path(database.parent)
    return kept if existed else None


@asynccontextmanager
async def open_backup_view(backup: Path) -> AsyncIterator[Path]:
    """Yield a temporary copy of a backup that watches no folder and calls no other host."""
    scratch = temporary_folder(SQLITE_PATH_BYTES)
    try:
        create_private(view := Path(scratch.name, "view.db"))
        await run_shielded(asyncio.to_thread(shutil.copyfile, backup, view))
        async with sqlite.open_connection(view, writes=True) as database:
            version = await sqlite.read_format(database, view)
            if damage := await find_damage(database):  # Emptying a table could hide it.
                raise sqlite.corruption_error(view, damage)
            await sqlite.migrate(database, version)
            for table in _SIDE_EFFECT_TABLES:
                await database.execute(f"DELETE FROM {table}")
            await sqlite.enable_wal(database)
        yield view
    except sqlite.UnusableFile as unusable:
        raise unusable.for_original(backup) from None
    finally:
        await run_shielded(asyncio.to_thread(scratch.cleanup))
