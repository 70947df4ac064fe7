"""Creating, listing, transferring, deleting and restoring backups."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, unquote_to_bytes

from pydantic import Field, create_model

from mddbd.operations.base import (
    Access,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import Limit, Offset
from storage.backup.backups import Backup


class CreateBackup(Request):
    to: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="A new file's name in the backup folder. Default: backup-<time>.db."
    )


class ListBackups(Request):
    limit: Limit = 100
    offset: Offset = 0


class BackupRequest(Request):
    name: str = Field(min_length=1, description="The backup's file name.")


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


class BackupFile(Result):
    """A file that the transport reads or writes itself, so that its bytes never cross the RPC."""

    quoted_path: str
    """Percent-encoded, since a path need not be UTF-8."""

    @property
    def path(self) -> Path:
        return _unquote_path(self.quoted_path)


class DeletedBackup(Result):
    status: str = "deleted"
    name: str


class BackupList(Result):
    backups: list[BackupView]
    total: int


class RestoreResult(Result):
    restored: str
    kept: str | None
    """The path of the backup that holds the replaced data."""
    warnings: list[str] | None = None


@operation(Access.ADMIN, repeatable=False)
async def create_backup(request: CreateBackup, context: OperationContext) -> BackupView:
    """Write a verified backup of the database to the backup folder, while writes continue."""
    return to_backup_view(
        await context.store.backups.create(request.to, folder=_guest_backup_folder(context))
    )


@operation(Access.ADMIN, writes=False)
async def list_backups(request: ListBackups, context: OperationContext) -> BackupList:
    """List the backups in the backup folder, newest first."""
    return paginate_backups(
        await context.store.backups.list_all(folder=_guest_backup_folder(context)), request
    )


@operation(Access.ADMIN, writes=False)
async def download_backup(request: BackupRequest, context: OperationContext) -> BackupFile:
    """Download a backup."""
    folder = _guest_backup_folder(context)
    backup = await context.store.backups.find_listed(request.name, folder=folder)
    return BackupFile(quoted_path=quote(bytes(backup.path)))


@operation(Access.ADMIN, repeatable=False)
async def begin_backup_upload(request: BackupRequest, context: OperationContext) -> BackupFile:
    """Upload a backup under a new name. It is listed only once it has been verified."""
    folder = _guest_backup_folder(context)
    path = await context.store.backups.unused_path(request.name, folder=folder)
    return BackupFile(quoted_path=quote(bytes(path)))


@operation(Access.ADMIN, repeatable=False)
async def delete_backup(request: BackupRequest, context: OperationContext) -> DeletedBackup:
    """Delete a backup."""
    backup = await context.store.backups.delete(request.name, folder=_guest_backup_folder(context))
    return DeletedBackup(name=path_to_text(backup.path.name))


@operation(Access.ADMIN, writes=False)
async def preview_restore(request: RestoreBackup, context: OperationContext) -> BackupView:
    """Find the backup that a restore would use."""
    return to_backup_view(
        await context.store.backups.find(request.source, folder=_guest_backup_folder(context))
    )


@operation(Access.ADMIN, repeatable=False)
async def restore_backup(request: RestoreBackup, context: OperationContext) -> RestoreResult:
    """Restore every collection from a backup, and keep the replaced data as another backup."""
    kept = await context.store.backups.restore(
        request.source, with_accounts=request.accounts, folder=_guest_backup_folder(context)
    )
    await context.store.folders.wait_until_scanned()
    return RestoreResult(restored=request.source, kept=path_to_text(kept.path))


def paginate_backups(backups: list[Backup], request: ListBackups) -> BackupList:
    """Return the requested page of a list of backups."""
    page = backups[request.offset : request.offset + request.limit]
    return BackupList(backups=list(map(to_backup_view, page)), total=len(backups))


def path_to_text(path: object) -> str:
    """Convert a path to text, escaping the bytes that are not UTF-8."""
    return str(path).encode(errors="backslashreplace").decode()


def _guest_backup_folder(context: OperationContext) -> Path | None:
    """Return the backup folder of the guest process that sent the call, if it has set one."""
    quoted = context.caller.backup_folder
    return _unquote_path(quoted) if quoted else None


def _unquote_path(quoted: str) -> Path:
    return Path(os.fsdecode(unquote_to_bytes(quoted)))


def to_backup_view(backup: Backup) -> BackupView:
    path, size, created_at = backup
    return BackupView(
        backup=path_to_text(path), name=path_to_text(path.name), size=size, created_at=created_at
    )
