"""The backup that is made before a database is migrated to a newer format.

It keeps the old format, so the release that wrote the database can open or restore it.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from storage.backup.backups import BackupFolder, write_backup
from storage.db.engine import OldDatabase
from storage.db.schema import MIGRATIONS
from storage.errors import Failure, Unavailable, Unreachable
from storage.integrity import find_damage

logger = logging.getLogger(__name__)


@asynccontextmanager
async def backed_up(folder: BackupFolder, old: OldDatabase) -> AsyncIterator[None]:
    """Back a database up before the block migrates it. With `folder`, it is a `MigrationGuard`."""
    if damage := await find_damage(old.snapshot):
        raise old.corruption_error(damage)
    try:
        stem = f"before-format-{len(MIGRATIONS)}"
        target = await asyncio.to_thread(folder.unique_path, stem)
        # The checks of rows are written for the current format.
        await write_backup(old.dump_to_sqlite, target, check_rows=False)
    except Unavailable as failure:
        raise Unavailable(
            f"the database must be migrated to format {len(MIGRATIONS)}, and was left unchanged, "
            f"since {failure}. Free some space, name another folder in MDDB_BACKUP_DIR, or make "
            "your own backup and set MDDB_BACKUP_BEFORE_MIGRATION=false"
        ) from failure
    logger.warning(
        "migrating the database to format %d: its backup in the old format is %r",
        len(MIGRATIONS),
        str(target),
    )
    try:
        yield
    except Failure as failure:
        # It was rolled back. A service that restarts would otherwise fill the disk with backups.
        if not isinstance(failure, Unreachable):
            await asyncio.to_thread(target.unlink, missing_ok=True)
        raise
