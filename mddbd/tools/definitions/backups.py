"""The tools of backups."""

import time
from typing import Any

from mddbd.operations.operation import Caller, Database
from mddbd.operations.server import backups
from mddbd.operations.server.backups import BackupList, ListBackups, RestoreBackup
from mddbd.tools.definition import Definition
from mddbd.tools.losses import Loss
from mddbd.tools.results import words as word_results
from mddbd.tools.results.budget import Json, fit_page


async def _loss(request: RestoreBackup, database: Database, caller: Caller) -> Loss[RestoreBackup]:
    backup = await database.call(backups.preview_restore, request, caller)
    made = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(backup.created_at))
    accounts = ", and every user, key and grant," if request.accounts else ""
    question = (
        f"Replace every collection{accounts} with those of the backup {backup.name!r}, of {made}? "
        "That undoes every write since. What is replaced is kept as another backup."
    )
    # Later writes go into that other backup, so a yes holds for as long as the file is the same.
    return Loss(question, backup.created_at, request)


def _page(request: ListBackups, result: BackupList, budget: int) -> Json:
    listing = word_results.whole(request, result, budget)
    return fit_page(
        lambda some: listing | {"backups": some}, listing["backups"], request.offset, budget
    )


BACKUP_DEFINITIONS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="create_backup",
        description="Make a checked copy of the whole database, while writes go on.",
        operation=backups.create_backup,
        present=word_results.whole,
        toolset="admin",
        idempotent=False,
        is_long=True,
    ),
    Definition(
        name="list_backups",
        description="List the backups, newest first.",
        operation=backups.list_backups,
        present=_page,
        toolset="admin",
    ),
    Definition(
        name="restore_backup",
        description="Replace every collection with a backup's. What it replaces is kept as one.",
        operation=backups.restore_backup,
        present=word_results.whole,
        toolset="admin",
        destructive=True,
        idempotent=False,
        is_long=True,
        loss=_loss,
    ),
)
