"""Restoring when the database is missing, or too damaged to write to: its file is replaced.

Reading a backup as a database, without changing it.
"""

import asyncio
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path
from typing import NamedTuple

from storage.backup import backups, restore
from storage.backup.backups import BackupFolder
from storage.backup.restore import RestorePolicy
from storage.changelog import new_commit_id, sequence_gap
from storage.concurrency import run_shielded
from storage.db import files, sqlite
from storage.db.file_locks import beside, owning
from storage.db.files import copy_access, create_private
from storage.db.schema import MIGRATIONS
from storage.errors import Unavailable
from storage.files import SQLITE_PATH_BYTES, temporary_folder
from storage.integrity import damage_in
from storage.options import StoreOptions


class Rescued(NamedTuple):
    kept: Path | None
    """The damaged file, if there was one."""
    has_todays_accounts: bool


async def rescue(
    path: Path, name: str, options: StoreOptions, *, with_accounts: bool
) -> Rescued | None:
    """None if the database is sound, and so takes an ordinary restore. Raises `AlreadyOwned`."""
    with owning(path):
        if await _is_sound(database := beside(path, "")):
            return None
        backup = await asyncio.to_thread(BackupFolder(path, options.backup_folder).find, name)
        async with backups.staged(backup.path, database) as copy:
            await _leave_the_past(copy, options.clock())
            is_salvaged = await _salvage(copy, database, with_accounts)
            async with sqlite.connected(copy, writes=True) as successor:
                await sqlite.put_in_service(successor)
            kept = await asyncio.to_thread(_replace, database, copy, int(options.clock()))
            return Rescued(kept, has_todays_accounts=is_salvaged and not with_accounts)


async def _is_sound(database: Path) -> bool:
    """Raises for another program's database, or a newer release's."""
    if not await asyncio.to_thread(_has_content, database):
        return False
    try:
        async with sqlite.connected(database) as live:
            await sqlite.format_of(live, database)
            return not await damage_in(live)
    except sqlite.Corrupt:
        return False


def _has_content(database: Path) -> bool:
    return database.exists() and database.stat().st_size > 0


async def _leave_the_past(copy: Path, now: float) -> None:
    async with sqlite.connected(copy, writes=True) as database, database.transaction():
        for table in (
            *restore.tables_that_are(RestorePolicy.EMPTIED),
            "receipts",
            "tasks",
            "folder_outbox",
        ):
            await database.execute(f"DELETE FROM {table}")
        await database.execute(
            "UPDATE store SET head = head + ?, commit_id = ?", (sequence_gap(now), new_commit_id())
        )


async def _salvage(copy: Path, damaged: Path, with_accounts: bool) -> bool:
    """Takes all that a restore keeps from the damaged file, if all of that can still be read."""
    if not await asyncio.to_thread(_has_content, damaged):
        return False
    kept = restore.tables_that_are(
        *([RestorePolicy.KEPT] if with_accounts else [RestorePolicy.KEPT, RestorePolicy.ACCOUNTS])
    )
    kept.remove("store")
    try:
        async with sqlite.connected(copy, writes=True) as database:
            await database.execute("ATTACH ? AS other", (f"{sqlite.uri_of(damaged)}?mode=ro",))
            async with database.transaction():
                bindings = await database.fetch("SELECT collection, lang FROM other.folders")
                await restore.forget_unbound_files(database, bindings)
                # The damaged file may be of an older format, with fewer columns.
                [(version,)] = await database.fetch("PRAGMA other.user_version")
                columns = await sqlite.columns_after(MIGRATIONS[: version or None])
                present = [table for table in kept if table in columns]
                await restore.take(database, sqlite.pour_from_other, present, columns)
                await database.execute(
                    """UPDATE main.store SET secret = theirs.secret, head = max(store.head,
                    theirs.head + 1) FROM other.store theirs"""
                )
    except (Unavailable, sqlite3.IntegrityError):
        return False
    return True


def _replace(database: Path, copy: Path, now: int) -> Path | None:
    """The damaged file's log goes first, or SQLite would apply it to the new file."""
    names = (beside(database, f".damaged-{now + n}") for n in count())
    kept = next(each for each in names if not os.path.lexists(each))
    sqlite.restrict_files(database)
    if was_there := database.exists():
        copy_access(database, copy)
        files.give_name(database, kept)
    files.sync(copy)
    for suffix in ("-wal", "-journal"):
        if (log := beside(database, suffix)).exists():
            log.rename(beside(kept, suffix))
    beside(database, "-shm").unlink(missing_ok=True)
    files.sync(database.parent)
    copy.replace(database)
    files.sync(database.parent)
    return kept if was_there else None


_REACHING_OUT = (
    *("folders", "folder_files", "folder_outbox"),
    *("webhooks", "embedding_configs"),
    *("tasks", "errands", "job_orders", "job_steps"),
)
"""The tables whose rows would make a server read files, call other hosts or resume jobs."""


@asynccontextmanager
async def view_of(backup: Path) -> AsyncIterator[Path]:
    """A private copy that follows no folder and calls nobody. It goes at the end."""
    scratch = temporary_folder(SQLITE_PATH_BYTES)
    try:
        create_private(view := Path(scratch.name, "view.db"))
        await run_shielded(asyncio.to_thread(shutil.copyfile, backup, view))
        async with sqlite.connected(view, writes=True) as database:
            version = await sqlite.format_of(database, view)
            if damage := await damage_in(database):  # Emptying a table could hide it.
                raise sqlite.damaged(view, damage)
            await sqlite.migrate(database, version)
            for table in _REACHING_OUT:
                await database.execute(f"DELETE FROM {table}")
            await sqlite.put_in_service(database)
        yield view
    except sqlite.Unusable as unusable:
        raise unusable.of(backup) from None
    finally:
        await run_shielded(asyncio.to_thread(scratch.cleanup))
