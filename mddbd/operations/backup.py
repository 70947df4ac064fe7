"""Backup and restore, and the integrity check and repair of the database and its index."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import unquote_to_bytes

from pydantic import Field, create_model

from mddbd.operations.base import (
    Access,
    EmptyRequest,
    FieldMark,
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
    to: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="A new file's name in the backup folder. Default: backup-<time>.db."
    )


class ListBackups(Request):
    limit: Limit = 100
    offset: Offset = 0


_FROM_FIELD = Field(min_length=1, description="A backup's name, or the path that creating it gave.")

# A class statement cannot declare a field whose name is a keyword.
_From = create_model("_From", __base__=Request, **{"from": (str, _FROM_FIELD)})  # type: ignore[call-overload]


class RestoreBackup(_From):
    accounts: bool = Field(
        False, description="Also restore the backup's users, groups, keys and grants."
    )

    @property
    def source(self) -> str:
        return str(getattr(self, "from"))


class BackupView(Result):
    backup: str
    """The backup's absolute path."""
    name: str
    size: int
    created_at: int


class BackupList(Result):
    backups: list[BackupView]
    total: int


class Restored(Result):
    restored: str
    kept: str | None
    """The path of the backup that holds the replaced data."""
    warnings: list[str] | None = None


@operation(Access.ADMIN, repeatable=False)
async def create_backup(request: CreateBackup, context: OperationContext) -> BackupView:
    """Write a verified backup of the database to the backup folder, while writes continue."""
    return _to_view(
        await context.store.backups.create(request.to, folder=_guest_backup_folder(context))
    )


@operation(Access.ADMIN, writes=False)
async def list_backups(request: ListBackups, context: OperationContext) -> BackupList:
    """List the files in the backup folder, newest first."""
    return page_of(await context.store.backups.every(folder=_guest_backup_folder(context)), request)


@operation(Access.ADMIN, writes=False)
async def preview_restore(request: RestoreBackup, context: OperationContext) -> BackupView:
    """Find the backup that a restore would use."""
    return _to_view(
        await context.store.backups.find(request.source, folder=_guest_backup_folder(context))
    )


@operation(Access.ADMIN, repeatable=False)
async def restore_backup(request: RestoreBackup, context: OperationContext) -> Restored:
    """Restore every collection from a backup, and keep the replaced data as another backup."""
    kept = await context.store.backups.restore(
        request.source, with_accounts=request.accounts, folder=_guest_backup_folder(context)
    )
    await context.store.folders.until_scanned()
    return Restored(restored=request.source, kept=as_text(kept.path))


def page_of(backups: list[Backup], request: ListBackups) -> BackupList:
    """Return the requested page of a list of backups."""
    page = backups[request.offset : request.offset + request.limit]
    return BackupList(backups=list(map(_to_view, page)), total=len(backups))


def as_text(path: object) -> str:
    """Convert a path to text, escaping the bytes that are not UTF-8."""
    return str(path).encode(errors="backslashreplace").decode()


def _guest_backup_folder(context: OperationContext) -> Path | None:
    """Return the backup folder of the guest process that sent the call, if it has set one."""
    quoted = context.caller.backup_folder
    return Path(os.fsdecode(unquote_to_bytes(quoted))) if quoted else None


def _to_view(backup: Backup) -> BackupView:
    path, size, created_at = backup
    return BackupView(
        backup=as_text(path), name=as_text(path.name), size=size, created_at=created_at
    )


class FaultView(Result):
    fault: str
    repairable: bool
    """Whether a repair can fix the problem. If not, only a restore can."""


class Checked(Result):
    faults: list[FaultView]
    repaired: list[str] | None = None


@operation(Access.ADMIN, writes=False)
async def check_database(request: EmptyRequest, context: OperationContext) -> Checked:
    """Check the integrity of the database, every text, the derived tables and the index."""
    problems = await context.store.checker.faults()
    if _are_repairable(problems):
        problems += await context.index.faults()
    return _to_report(problems)


@operation(Access.ADMIN, repeatable=False)
async def repair_database(request: EmptyRequest, context: OperationContext) -> Checked:
    """Run the integrity check, rebuild any derived data that is wrong, and check again."""
    table_problems = await context.store.checker.faults()
    if not _are_repairable(table_problems):
        return _to_report(table_problems)
    if table_problems:
        await context.store.checker.mend()
    if index_problems := await context.index.faults():
        await context.index.rebuild()
    found = [problem.description for problem in (*table_problems, *index_problems)]
    after = await check_database.perform(request, context) if found else _to_report([])
    remaining = {problem.fault for problem in after.faults}
    return Checked(
        faults=after.faults,
        repaired=[description for description in found if description not in remaining],
    )


def _are_repairable(problems: "list[Fault]") -> bool:
    return all(problem.is_mendable for problem in problems)


def _to_report(problems: "list[Fault]") -> Checked:
    return Checked(
        faults=[
            FaultView(fault=description, repairable=is_repairable)
            for description, is_repairable in problems
        ]
    )
