"""Online backup and restore, and the backup folder, outside which no backup is read or written.

A backup is verified before it gets its name, and again, as a private copy, before it is restored. A
restore copies tables in one transaction of the writer, and swaps no file. So it is atomic and
ordered like any other write, and no connection, lock or reader has to be closed.
"""

import asyncio
import logging
import os
import shutil
import sqlite3
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from storage.backup import restore
from storage.backup.history import BackupHistory, BackupKind, RecordedBackup
from storage.concurrency import run_shielded
from storage.db import files, sqlite
from storage.db.engine import Dump, Engine, Reader, Snapshot, TableCopier, Transaction
from storage.db.file_locks import SIDE_SUFFIXES, is_backup, looks_restorable, side_path
from storage.errors import (
    Conflict,
    Failure,
    Invalid,
    NotFound,
    Overloaded,
    Unavailable,
    Unreachable,
)
from storage.integrity import find_damage, find_violations
from storage.options import StoreOptions
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

_MAX_NAME_BYTES = 240
"""A file name may have 255 bytes, and SQLite appends suffixes to it for its side files."""
_MAX_PATH_LENGTH = 4096
_HEARTBEAT_SECONDS = 5
_RESERVED_DISK_BYTES = 64 * 1024 * 1024
"""An upload leaves this much free, since the database may be on the same disk."""

_Result = TypeVar("_Result")


class Backup(NamedTuple):
    """A backup file, with its size in bytes and the Unix time of its creation."""

    path: Path
    size: int
    created_at: int

    @classmethod
    def from_path(cls, path: Path) -> Self:
        status = path.stat()
        return cls(path, status.st_size, int(status.st_mtime))


class BackupFolder:
    """Resolves backup names, and refuses path traversal. Every method blocks.

    A backup is identified by its file name, or by its absolute path.
    """

    def __init__(self, database: Path, path: Path | None) -> None:
        self._database = side_path(database, "")
        self.path = Path(os.path.realpath(path or self._database.with_name("backups")))

    def list_all(self) -> list[Backup]:
        """List the backups, newest first."""
        backups = []
        with suppress(FileNotFoundError):
            for path in self.path.iterdir():
                with suppress(Invalid, NotFound, FileNotFoundError):
                    backups.append(self.find_listed(path.name))
        return sorted(
            set(backups), key=lambda backup: (backup.created_at, backup.path.stem), reverse=True
        )

    def find(self, name: str) -> Backup:
        path = self._resolve(name)
        if not path.is_file():
            raise NotFound(f"backup not found: there is no {path.name!r} in {self._description}")
        for database_file in (side_path(self._database, suffix) for suffix in ("", "-wal", "-shm")):
            if database_file.exists() and database_file.samefile(path):
                raise Invalid(f"{name!r} is a link to the database itself, and not a backup")
        return Backup.from_path(path)

    def find_listed(self, name: str) -> Backup:
        """Like `find`, but only for a file that looks like a backup."""
        if not looks_restorable((backup := self.find(name)).path):
            raise NotFound(f"backup not found: {backup.path.name!r} is not a whole mddbd backup")
        return backup

    def delete(self, name: str) -> Backup:
        backup = self.find_listed(name)
        if (self.path / name).is_symlink():
            raise Invalid(f"{name!r} is a link to {backup.path.name!r}: name the backup itself")
        with _translate_errors(f"{backup.path.name!r} was not deleted"):
            backup.path.unlink()
        return backup

    def unused_path(self, name: str) -> Path:
        """Return the path for a new backup, or raise `Conflict` if the name is taken."""
        if (path := self._resolve(name)).exists():
            raise _name_taken_error(path)
        return path

    def unique_path(self, stem: str) -> Path:
        """Return the first unused path of `stem.db`, `stem-2.db` and so on."""
        paths = (self.path / (f"{stem}-{n}.db" if n > 1 else f"{stem}.db") for n in count(1))
        return next(path for path in paths if not os.path.lexists(path))

    @property
    def _description(self) -> str:
        return f"{str(self.path)!r} (MDDB_BACKUP_DIR)"

    def _resolve(self, name: str) -> Path:
        if not name.isprintable() or len(name) > _MAX_PATH_LENGTH:
            raise Invalid(f"{name[:80]!a} cannot name a backup: use a few printable characters")
        path = Path(os.path.realpath(self.path / name))
        if path.parent != self.path:
            raise Invalid(
                f"backup path escapes backup directory: {name[:200]!r} must name a file directly "
                f"in {self._description}"
            )
        if path.name.startswith(".") or len(os.fsencode(path.name)) > _MAX_NAME_BYTES:
            raise Invalid(
                f"a backup's name must not start with a dot, or exceed {_MAX_NAME_BYTES} bytes"
            )
        folded = str(path).casefold()
        if folded.startswith(str(self._database).casefold()) or folded.endswith(SIDE_SUFFIXES):
            raise Invalid(f"{path.name!r} is named like the database's own files: choose another")
        return path


class Backups:
    """Backs up and restores a live database, one operation at a time.

    The `folder` argument of a method overrides the store's own backup folder.
    """

    def __init__(self, path: Path, engine: Engine, writer: Writer, options: StoreOptions) -> None:
        self._path = path
        self._engine = engine
        self._writer = writer
        self._clock = options.clock
        self._folder = BackupFolder(path, options.backup_folder)
        self._lock = asyncio.Lock()
        self._has_request = False
        self.history = BackupHistory(engine, writer, options)

    async def list_all(self, *, folder: Path | None = None) -> list[Backup]:
        return await self._in_folder(folder, BackupFolder.list_all)

    async def find(self, name: str, *, folder: Path | None = None) -> Backup:
        return await self._in_folder(folder, lambda backups: backups.find(name))

    async def find_listed(self, name: str, *, folder: Path | None = None) -> Backup:
        return await self._in_folder(folder, lambda backups: backups.find_listed(name))

    async def unused_path(self, name: str, *, folder: Path | None = None) -> Path:
        return await self._in_folder(folder, lambda backups: backups.unused_path(name))

    async def create(
        self, name: str | None = None, *, folder: Path | None = None, kind: BackupKind = "manual"
    ) -> Backup:
        """Make a backup without blocking writes. It has every write acknowledged so far."""
        async with self._lock if kind == "scheduled" else self._exclusive():
            if name is None:
                prefix = "scheduled" if kind == "scheduled" else "backup"
                target = await self._timestamped_path(prefix, folder)
            else:
                target = await self.unused_path(name, folder=folder)
            started_at = self._clock()
            backup = await write_backup(self._engine.dump_to_sqlite, target)
        try:
            await self.history.add(_to_record(backup), kind, started_at)
        except Failure as failure:
            if kind == "scheduled":  # Nothing would ever delete it.
                await asyncio.to_thread(target.unlink, missing_ok=True)
                raise
            logger.warning("health will not show the backup %r: %s", target.name, failure)
        return backup

    async def delete(self, name: str, *, folder: Path | None = None) -> Backup:
        async with self._lock:
            backup = await self._in_folder(folder, lambda backups: backups.delete(name))
        with suppress(Failure):  # Deleting must work on a full disk, and a stale row harms no file.
            await self.history.remove(backup.path.name)
        return backup

    async def delete_if_unchanged(self, recorded: RecordedBackup) -> None:
        """Forget a backup, and delete its file unless another file has taken that name."""

        def delete(backups: BackupFolder) -> None:
            with suppress(Invalid, NotFound):
                if _to_record(backups.find(recorded.name)) == recorded:
                    backups.delete(recorded.name)

        async with self._lock:  # A restore of this backup may be waiting for its turn.
            await self._in_folder(None, delete)
        await self.history.remove(recorded.name)

    async def restore(
        self, name: str, *, with_accounts: bool = False, folder: Path | None = None
    ) -> Backup:
        """Restore a backup, and return a new backup of the database that it replaced.

        Reads continue meanwhile. Writes wait from the moment that the backup has been verified.
        """

        async def restore_in_transaction(
            backup: Snapshot, copy_table: TableCopier, transaction: Transaction
        ) -> Backup:
            # Rows are not checked, since a corrupt one may be the reason for the restore.
            target = await self._timestamped_path("before-restore", folder)
            saving = write_backup(self._engine.dump_to_sqlite, target, check_rows=False)
            previous = await _await_with_heartbeat(transaction, saving)
            await restore.restore_tables(
                transaction, backup, copy_table, with_accounts=with_accounts, now=self._clock()
            )
            self._writer.transaction_hooks.on_commit(self._writer.hook.after_restore)
            for cache_name in CacheName:
                await self._writer.caches.invalidate(transaction, cache_name)
            return previous

        async def restore_from(copy: Path) -> Backup:
            async with (
                self._engine.attach(copy) as copy_table,
                sqlite.open_snapshot(copy) as backup,
            ):
                return await self._writer.run(partial(restore_in_transaction, backup, copy_table))

        async with self._exclusive():
            source = await self.find(name, folder=folder)
            async with stage_backup(source.path, self._path) as copy:
                async with self._engine.snapshot() as live:
                    if damage := await find_damage(live):  # Writing to it could not be trusted.
                        raise self._engine.corruption_error(damage)
                return await run_shielded(restore_from(copy))

    async def clear_scratch(self) -> None:
        for folder in (self._folder.path, staging_folder(self._path)):
            await asyncio.to_thread(files.clear_scratch, folder)

    async def _timestamped_path(self, kind: str, folder: Path | None) -> Path:
        stem = f"{kind}-{int(self._clock())}"
        return await self._in_folder(folder, lambda backups: backups.unique_path(stem))

    async def _in_folder(
        self, folder: Path | None, action: Callable[[BackupFolder], _Result]
    ) -> _Result:
        def act() -> _Result:
            return action(BackupFolder(self._path, folder) if folder else self._folder)

        try:
            return await asyncio.to_thread(act)
        except OSError as error:
            description = f"{str(folder or self._folder.path)!r} (MDDB_BACKUP_DIR)"
            raise Unavailable(f"cannot read the folder {description}: {error.strerror}") from error

    @asynccontextmanager
    async def _exclusive(self) -> AsyncIterator[None]:
        """Refuse a request while another one runs. It waits for a scheduled backup instead."""
        if self._has_request:
            raise Overloaded(
                "another backup or restore is in progress: try again when it has finished"
            )
        self._has_request = True
        try:
            async with self._lock:
                yield
        finally:
            self._has_request = False


async def write_backup(dump: Dump, target: Path, *, check_rows: bool = True) -> Backup:
    """Write a snapshot of the database to `target`, once the copy has passed an integrity check.

    Without `check_rows`, only the structure of the copy is checked.
    """
    with _translate_errors(f"no backup was made in {target.parent}"):
        async with files.scratch_file(target.parent) as scratch:
            await dump(scratch)
            async with sqlite.open_connection(scratch) as copy:
                if problem := await find_damage(copy) or (
                    check_rows and await _find_data_loss(copy)
                ):
                    raise Unavailable(
                        f"the copy failed its integrity check ({problem}): run `mddbd check`"
                    )
            return await asyncio.to_thread(_publish, scratch, target)


async def receive_backup(chunks: AsyncIterable[bytes], target: Path) -> Backup:
    """Save an uploaded backup as `target`, once a copy of it has passed the checks of a restore."""
    with _translate_errors("the backup was not saved", reads_live_database=False):
        async with files.scratch_file(target.parent) as scratch:
            async for chunk in chunks:
                await run_shielded(asyncio.to_thread(_append, scratch, chunk))
            if not await asyncio.to_thread(is_backup, scratch):
                raise Invalid(
                    "the upload is not an mddbd backup: send the file of one as the whole body, as "
                    "`curl -T` does. A live database's own file is no backup"
                )
            async with files.scratch_file(target.parent) as copy:
                await run_shielded(asyncio.to_thread(shutil.copyfile, scratch, copy))
                try:
                    await _verify_and_migrate(copy)
                except sqlite.UnusableFile as unusable:
                    raise Invalid(f"the upload {unusable.problem}, and was not saved") from None
            return await asyncio.to_thread(_publish, scratch, target)


def _append(file: Path, chunk: bytes) -> None:
    """Append to an upload, if that leaves room for the copy that verifies it."""
    if shutil.disk_usage(file).free < _RESERVED_DISK_BYTES + file.stat().st_size + 2 * len(chunk):
        raise Unavailable(
            "the backup was not saved: the backup folder's disk needs free space for two copies"
        )
    with file.open("ab") as output:
        output.write(chunk)


def _publish(scratch: Path, target: Path) -> Backup:
    try:
        files.publish(scratch, target)
    except FileExistsError:
        raise _name_taken_error(target) from None
    return Backup.from_path(target)


def _to_record(backup: Backup) -> RecordedBackup:
    return RecordedBackup(backup.path.name, backup.size, backup.created_at)


async def preserve_original(backup: Path, folder: BackupFolder) -> Path:
    """Copy a backup into the backup folder, before the file itself becomes a live database."""
    with _translate_errors(
        f"{backup} was left unchanged, since no copy of it fits in {folder.path}"
    ):
        async with files.scratch_file(folder.path) as scratch:
            await asyncio.to_thread(shutil.copyfile, backup, scratch)
            target = await asyncio.to_thread(folder.unique_path, "before-first-start")
            await asyncio.to_thread(files.publish, scratch, target)
    return target


@asynccontextmanager
async def stage_backup(backup: Path, database: Path) -> AsyncIterator[Path]:
    """Yield a verified private copy of a backup, migrated to the current format.

    Restoring from the copy ensures that what was checked is what is restored.
    """
    with _translate_errors("nothing was restored", reads_live_database=False):
        async with files.scratch_file(staging_folder(database)) as scratch:
            await asyncio.to_thread(_copy_backup, backup, scratch)
            try:
                await _verify_and_migrate(scratch)
            except sqlite.UnusableFile as unusable:
                raise Invalid(
                    f"the backup {backup.name!r} {unusable.problem}, so nothing was restored"
                ) from None
            yield scratch


def staging_folder(database: Path) -> Path:
    return side_path(database, ".derived")


def _copy_backup(backup: Path, scratch: Path) -> None:
    if (wal := side_path(backup, "-wal")).exists() and wal.stat().st_size:
        raise Invalid(
            f"some commits of {backup.name!r} are in {wal.name!r}, so nothing was restored: "
            "merge the two files with `mddbd backup --db`"
        )
    shutil.copyfile(backup, scratch)


async def _verify_and_migrate(scratch: Path) -> None:
    async with sqlite.open_connection(scratch, writes=True) as copy:
        if not (version := await sqlite.read_format(copy, scratch)):
            raise sqlite.UnusableFile(scratch, "is empty", "choose another")
        if damage := await find_damage(copy):
            raise sqlite.corruption_error(scratch, damage)
        await copy.execute("PRAGMA journal_mode = DELETE")
        await sqlite.migrate(copy, version)
        if loss := await _find_data_loss(copy):
            raise sqlite.corruption_error(scratch, loss)


async def _find_data_loss(copy: Reader) -> str | None:
    """Describe the first integrity problem that cannot be repaired, if there is one."""
    problems = await find_violations(copy)
    return next((problem.description for problem in problems if not problem.is_repairable), None)


@contextmanager
def _translate_errors(consequence: str, *, reads_live_database: bool = True) -> Iterator[None]:
    """Report an I/O error as `Unavailable`, in a message that starts with `consequence`."""
    try:
        yield
    except OSError as error:
        raise Unavailable(f"{consequence}: {error.strerror}") from error
    except Unavailable as failure:
        if isinstance(failure, sqlite.DatabaseCorrupt | Unreachable) or not reads_live_database:
            raise
        # SQLite does not say which of the two files it could not use.
        reason = failure.__cause__ if isinstance(failure.__cause__, sqlite3.Error) else failure
        raise Unavailable(f"{consequence}: {reason}") from failure


async def _await_with_heartbeat(transaction: Transaction, work: Awaitable[Backup]) -> Backup:
    """Await `work` while sending a heartbeat, since PostgreSQL ends a transaction that idles."""
    task = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([task], timeout=_HEARTBEAT_SECONDS))[0]:
            await transaction.fetch("SELECT 1")
        return task.result()
    finally:
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)


def _name_taken_error(path: Path) -> Conflict:
    return Conflict(f"the backup {path.name!r} exists, and is never replaced: choose another name")
