"""Reading a backup as a database, without changing it."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from storage.checks.invariants import damage_in
from storage.concurrency.finishing import to_the_end
from storage.engines import sqlite
from storage.engines.permissions import create_private
from storage.temporary import SQLITE_PATH_BYTES, temporary_folder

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
        await to_the_end(asyncio.to_thread(shutil.copyfile, backup, view))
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
        await to_the_end(asyncio.to_thread(scratch.cleanup))
