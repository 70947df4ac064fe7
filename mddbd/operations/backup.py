"""Creating, listing, transferring, deleting, restoring and scheduling backups."""

import os
from pathlib import Path
from typing import Annotated
from urllib.parse import quote, unquote_to_bytes

from pydantic import Field, create_model

from config.settings import variable_name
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
from storage.errors import Conflict, Invalid

_MIN_INTERVAL_SECONDS = 60
_MAX_INTERVAL_SECONDS = 366 * 24 * 60 * 60
_MAX_KEPT = 10_000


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


class SetBackupSchedule(Request):
    interval_seconds: int | None = Field(
        None,
        ge=0,
        le=_MAX_INTERVAL_SECONDS,
        description="The time between backups: at least 60, or 0 for none.",
    )
    keep: int | None = Field(
        None, ge=1, le=_MAX_KEPT, description="How many scheduled backups to keep."
    )


class BackupScheduleView(Result):
    interval_seconds: float
    keep: int
    fixed_by: list[str]
    """The variables of the settings that override the stored schedule."""
    next_at: int | None
    """When the next backup is due, if there is a schedule."""
    last_good_at: int | None
    """When the newest verified backup, scheduled or not, was started."""
    overdue: bool
    failing: bool
    error: str | None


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


@operation(Access.ADMIN, writes=False)
async def get_backup_schedule(
    request: EmptyRequest, context: OperationContext
) -> BackupScheduleView:
    """Get the backup schedule, with the time of the next backup and of the last good one."""
    return await _describe_schedule(context)


@operation(Access.ADMIN)
async def set_backup_schedule(
    request: SetBackupSchedule, context: OperationContext
) -> BackupScheduleView:
    """Change the backup schedule, unless the server's settings fix it. Omitted fields stay."""
    if 0 < (request.interval_seconds or 0) < _MIN_INTERVAL_SECONDS:
        raise Invalid(f"intervalSeconds must be at least {_MIN_INTERVAL_SECONDS}, or 0 for none")
    store, fixed = context.store, _fixed_settings(context)
    given = {"interval": request.interval_seconds, "keep": request.keep}
    changes = {name: value for name, value in given.items() if value is not None}
    for name in changes.keys() & fixed.keys():
        if changes[name] != getattr(store.options, f"backup_{name}"):
            raise Conflict(f"{fixed[name]} is set, and takes precedence: change or unset it there")
    stored = await store.backups.history.load_schedule()
    # An owner without the setting, such as an agent's own server, must not keep fewer backups.
    stored = stored._replace(keep=store.options.backup_keep or stored.keep)
    await store.backup_schedule.save(stored._replace(**changes))
    return await _describe_schedule(context)


def _fixed_settings(context: OperationContext) -> dict[str, str]:
    """Map each field of the schedule that a setting overrides to that setting's variable."""
    return {
        name: variable_name(f"backup_{name}")
        for name in ("interval", "keep")
        if getattr(context.store.options, f"backup_{name}") is not None
    }


async def _describe_schedule(context: OperationContext) -> BackupScheduleView:
    schedule = context.store.backup_schedule
    next_at = await schedule.next_time()  # First: the status then has any backup that moved it.
    (interval, keep), status = await schedule.load(), await schedule.status()
    return BackupScheduleView(
        interval_seconds=interval,
        keep=keep,
        fixed_by=list(_fixed_settings(context).values()),
        next_at=None if next_at is None else int(next_at),
        last_good_at=None if status.last_good_at is None else int(status.last_good_at),
        overdue=status.is_overdue,
        failing=status.is_failing,
        error=(status.is_failing and path_to_text(schedule.last_error)) or None,
    )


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
