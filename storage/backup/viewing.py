"""Reading a backup as a database, without changing it."""

import asyncio
import shutil
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from storage.checks.invariants import damage_in
from storage.concurrency.finishing import to_the_end
from storage.engines import sqlite

_HEADER = b"SQLite format 3\0"
_JOURNAL_MODE = slice(18, 20)
_NO_WRITE_AHEAD_LOG = b"\1\1"
_REACHING_OUT = ("folders", "folder_files", "folder_outbox", "webhooks", "embedding_configs")


def is_backup(path: Path) -> bool:
    """Blocks. A database in service keeps a write-ahead log, as its header says. A backup has none.

    Never for a file that this process has open, whose locks would go with the descriptor.
    """
    with suppress(OSError), path.open("rb") as file:
        header = file.read(_JOURNAL_MODE.stop)
        return header.startswith(_HEADER) and header[_JOURNAL_MODE] == _NO_WRITE_AHEAD_LOG
    return False


@asynccontextmanager
async def view_of(backup: Path) -> AsyncIterator[Path]:
    """A private copy that follows no folder and calls nobody. It goes at the end."""
    scratch = tempfile.TemporaryDirectory(prefix="mddbd-")
    try:
        view = Path(scratch.name, "view.db")
        await to_the_end(asyncio.to_thread(shutil.copyfile, backup, view))
        async with sqlite.connected(view, writes=True) as database:
            version = await sqlite.format_of(database, view)
            if damage := await damage_in(database):  # Emptying a table could hide it.
                raise sqlite.damaged(view, damage)
            await sqlite.migrate(database, version)
            for table in _REACHING_OUT:
                await database.execute(f"DELETE FROM {table}")
        yield view
    except sqlite.Unusable as unusable:
        raise unusable.of(backup) from None
    finally:
        await to_the_end(asyncio.to_thread(scratch.cleanup))
