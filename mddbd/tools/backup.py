"""Tools that create, list and restore backups."""

import time

from mddbd.operations import backup
from mddbd.operations.base import Caller, Database
from mddbd.tools.confirmations import Confirmation
from mddbd.tools.presenters import paged_presenter, present_whole
from mddbd.tools.spec import ToolSpec

CREATE_BACKUP = ToolSpec(
    name="create_backup",
    title="Create a backup",
    description="Create a verified backup of the whole database, while writes continue.",
    operation=backup.create_backup,
    present=present_whole,
    idempotent=False,
    long_running=True,
)

LIST_BACKUPS = ToolSpec(
    name="list_backups",
    title="List backups",
    description="List the backups, newest first.",
    operation=backup.list_backups,
    present=paged_presenter("backups"),
)


async def _confirm_restore(
    request: backup.RestoreBackup, database: Database, caller: Caller
) -> Confirmation[backup.RestoreBackup]:
    source = await database.call(backup.preview_restore, request, caller)
    created = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(source.created_at))
    accounts = ", and every user, key and grant," if request.accounts else ""
    question = (
        f"Replace every collection{accounts} with those of the backup {source.name!r}, of "
        f"{created}? That undoes every write since. What is replaced is kept as another backup."
    )
    # Later writes go into that other backup, so the answer holds as long as the file is the same.
    return Confirmation(question, source.created_at, request)


RESTORE_BACKUP = ToolSpec(
    name="restore_backup",
    title="Restore a backup",
    description="Replace every collection with a backup's. The current data is backed up first.",
    operation=backup.restore_backup,
    present=present_whole,
    destructive=True,
    idempotent=False,
    long_running=True,
    confirm=_confirm_restore,
)
