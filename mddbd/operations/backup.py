"""Backing up the database, and restoring it.

Checking the database and its index, and mending what is derived.
"""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote_to_bytes

from pydantic import Field, create_model

from mddbd.operations.base import (
    Access,
    EmptyRequest,
    Mark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import Limit, Offset
from storage.backup.backups import Backup

if TYPE_CHECKING:
    from storage.integrity import Fault


class CreateBackup(Request):
    to: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, description="A new file's name in the backup folder. Default: backup-<time>.db."
    )


class ListBackups(Request):
    limit: Limit = 100
    offset: Offset = 0


_FROM = Field(min_length=1, description="A backup's name, or the path that creating it gave.")

# A class statement cannot declare a field whose name is a keyword.
_From = create_model("_From", __base__=Request, **{"from": (str, _FROM)})  # type: ignore[call-overload]


class RestoreBackup(_From):
    accounts: bool = Field(
        False, description="Take the backup's users, groups, keys and grants, and not today's."
    )

    @property
    def source(self) -> str:
        return str(getattr(self, "from"))


class BackupView(Result):
    backup: str
    """Its absolute path."""
    name: str
    size: int
    created_at: int


class BackupList(Result):
    backups: list[BackupView]
    total: int


class Restored(Result):
    restored: str
    kept: str | None
    """The path of what it replaced."""
    warnings: list[str] | None = None


@operation(Access.ADMIN, repeatable=False)
async def create_backup(request: CreateBackup, context: OperationContext) -> BackupView:
    """Make a checked copy of the whole database in the backup folder, while writes go on."""
    return _view(await context.store.backups.create(request.to, folder=_folder(context)))


@operation(Access.ADMIN, writes=False)
async def list_backups(request: ListBackups, context: OperationContext) -> BackupList:
    """List the files in the backup folder, newest first."""
    return page_of(await context.store.backups.every(folder=_folder(context)), request)


@operation(Access.ADMIN, writes=False)
async def preview_restore(request: RestoreBackup, context: OperationContext) -> BackupView:
    """Find the backup that a restore would take."""
    return _view(await context.store.backups.find(request.source, folder=_folder(context)))


@operation(Access.ADMIN, repeatable=False)
async def restore_backup(request: RestoreBackup, context: OperationContext) -> Restored:
    """Replace every collection with a backup's, and keep what is replaced as another backup."""
    kept = await context.store.backups.restore(
        request.source, with_accounts=request.accounts, folder=_folder(context)
    )
    await context.store.folders.until_scanned()
    return Restored(restored=request.source, kept=as_text(kept.path))


def page_of(every: list[Backup], request: ListBackups) -> BackupList:
    page = every[request.offset : request.offset + request.limit]
    return BackupList(backups=list(map(_view, page)), total=len(every))


def as_text(path: object) -> str:
    """A path need not be UTF-8."""
    return str(path).encode(errors="backslashreplace").decode()


def _folder(context: OperationContext) -> Path | None:
    """Return the backup folder of the guest process that sent the call, if it has set one."""
    quoted = context.caller.backup_folder
    return Path(os.fsdecode(unquote_to_bytes(quoted))) if quoted else None


def _view(backup: Backup) -> BackupView:
    path, size, made_at = backup
    return BackupView(backup=as_text(path), name=as_text(path.name), size=size, created_at=made_at)


class FaultView(Result):
    fault: str
    repairable: bool
    """If not, only a restore can mend it."""


class Checked(Result):
    faults: list[FaultView]
    repaired: list[str] | None = None


@operation(Access.ADMIN, writes=False)
async def check_database(request: EmptyRequest, context: OperationContext) -> Checked:
    """Check the file, every text, what is derived from the texts, and the index."""
    faults = await context.store.checker.faults()
    if _are_mendable(faults):
        faults += await context.index.faults()
    return _checked(faults)


@operation(Access.ADMIN, repeatable=False)
async def repair_database(request: EmptyRequest, context: OperationContext) -> Checked:
    """Check, rebuild what is derived and wrong, and check again."""
    in_tables = await context.store.checker.faults()
    if not _are_mendable(in_tables):
        return _checked(in_tables)
    if in_tables:
        await context.store.checker.mend()
    if in_index := await context.index.faults():
        await context.index.rebuild()
    found = [each.description for each in (*in_tables, *in_index)]
    after = await check_database.perform(request, context) if found else _checked([])
    left = {each.fault for each in after.faults}
    return Checked(faults=after.faults, repaired=[each for each in found if each not in left])


def _are_mendable(faults: "list[Fault]") -> bool:
    return all(each.is_mendable for each in faults)


def _checked(faults: "list[Fault]") -> Checked:
    return Checked(faults=[FaultView(fault=what, repairable=can) for what, can in faults])
