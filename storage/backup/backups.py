"""Backing up and restoring a database that is in use.

A restore copies tables in one transaction of the writer, and swaps no file. So it is atomic and
ordered as any write is, and no connection, lock or reader has to be let go.

The backup folder, outside which no backup is read or written.

Checked copies: of the live database to keep, and of a backup to restore from.
"""

import asyncio
import os
import shutil
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import NamedTuple, Self, TypeVar

from storage.backup import restore
from storage.concurrency import run_shielded
from storage.db import files, sqlite
from storage.db.engine import Engine, Reader, Snapshot, TableCopier, Transaction
from storage.db.file_locks import SIDE_SUFFIXES, beside
from storage.errors import Conflict, Invalid, NotFound, Overloaded, Unavailable, Unreachable
from storage.integrity import breaches_in, damage_in
from storage.options import StoreOptions
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

_MAX_NAME_BYTES = 240
"""A file's name may have 255, and SQLite looks for others with a suffix."""
_MAX_PATH_LENGTH = 4096


class Backup(NamedTuple):
    path: Path
    size: int
    made_at: int

    @classmethod
    def at(cls, path: Path) -> Self:
        status = path.stat()
        return cls(path, status.st_size, int(status.st_mtime))


class BackupFolder:
    """Every method blocks. A backup is named by itself, or by its absolute path."""

    def __init__(self, database: Path, path: Path | None) -> None:
        self._database = beside(database, "")
        self.path = Path(os.path.realpath(path or self._database.with_name("backups")))

    def every(self) -> list[Backup]:
        """Newest first."""
        found = []
        with suppress(FileNotFoundError):
            for path in self.path.iterdir():
                with suppress(Invalid, NotFound, FileNotFoundError):
                    found.append(self.find(path.name))
        return sorted(set(found), key=lambda each: (each.made_at, each.path.stem), reverse=True)

    def find(self, name: str) -> Backup:
        path = self._path_of(name)
        if not path.is_file():
            raise NotFound(f"backup not found: there is no {path.name!r} in {self._shown}")
        for own in (beside(self._database, suffix) for suffix in ("", "-wal", "-shm")):
            if own.exists() and own.samefile(path):
                raise Invalid(f"{name!r} is a link to the database itself, and not a backup")
        return Backup.at(path)

    def vacancy(self, name: str) -> Path:
        if (path := self._path_of(name)).exists():
            raise taken(path)
        return path

    def vacancy_like(self, stem: str) -> Path:
        paths = (self.path / (f"{stem}-{n}.db" if n > 1 else f"{stem}.db") for n in count(1))
        return next(path for path in paths if not os.path.lexists(path))

    @property
    def _shown(self) -> str:
        return f"{str(self.path)!r} (MDDB_BACKUP_DIR)"

    def _path_of(self, name: str) -> Path:
        if not name.isprintable() or len(name) > _MAX_PATH_LENGTH:
            raise Invalid(f"{name[:80]!a} cannot name a backup: use a few printable characters")
        path = Path(os.path.realpath(self.path / name))
        if path.parent != self.path:
            raise Invalid(
                f"backup path escapes backup directory: {name[:200]!r} must name a file directly "
                f"in {self._shown}"
            )
        if path.name.startswith(".") or len(os.fsencode(path.name)) > _MAX_NAME_BYTES:
            raise Invalid(
                f"a backup's name must not start with a dot, or pass {_MAX_NAME_BYTES} bytes"
            )
        spelt = str(path).casefold()
        if spelt.startswith(str(self._database).casefold()) or spelt.endswith(SIDE_SUFFIXES):
            raise Invalid(f"{path.name!r} is named like the database's own files: choose another")
        return path


def taken(path: Path) -> Conflict:
    return Conflict(f"the backup {path.name!r} exists, and is never replaced: choose another name")


async def save(engine: Engine, target: Path, *, is_thorough: bool = True) -> Backup:
    """Copies one commit's state. Unless thorough, it checks the copy's structure only."""
    with _explaining(f"no backup was made in {target.parent}"):
        async with files.draft_in(target.parent) as draft:
            await engine.write_out(draft)
            async with sqlite.connected(draft) as copy:
                if fault := await damage_in(copy) or (is_thorough and await _loss_in(copy)):
                    raise Unavailable(f"the copy is not sound ({fault}): run `mddbd check`")
            try:
                await asyncio.to_thread(files.give_name, draft, target)
            except FileExistsError:
                raise taken(target) from None
        return await asyncio.to_thread(Backup.at, target)


async def keep_original(backup: Path, folder: BackupFolder) -> Path:
    """Copy a backup into the backup folder, before the file itself becomes a live database."""
    with _explaining(f"{backup} was left unchanged, since no copy of it fits in {folder.path}"):
        async with files.draft_in(folder.path) as draft:
            await asyncio.to_thread(shutil.copyfile, backup, draft)
            target = await asyncio.to_thread(folder.vacancy_like, "before-first-start")
            await asyncio.to_thread(files.give_name, draft, target)
    return target


@asynccontextmanager
async def staged(backup: Path, database: Path) -> AsyncIterator[Path]:
    """A private copy in today's format, so that what is checked is what is restored."""
    with _explaining("nothing was restored", of_the_database=False):
        async with files.draft_in(staging_folder(database)) as draft:
            await asyncio.to_thread(_copy, backup, draft)
            try:
                await _make_ready(draft)
            except sqlite.Unusable as unusable:
                raise Invalid(
                    f"the backup {backup.name!r} {unusable.problem}, so nothing was restored"
                ) from None
            yield draft


def staging_folder(database: Path) -> Path:
    return beside(database, ".derived")


def _copy(backup: Path, draft: Path) -> None:
    if (log := beside(backup, "-wal")).exists() and log.stat().st_size:
        raise Invalid(
            f"some commits of {backup.name!r} are in {log.name!r}, so nothing was restored: "
            "make one file of the two with `mddbd backup --db`"
        )
    shutil.copyfile(backup, draft)


async def _make_ready(draft: Path) -> None:
    async with sqlite.connected(draft, writes=True) as copy:
        if not (version := await sqlite.format_of(copy, draft)):
            raise sqlite.Unusable(draft, "is empty", "choose another")
        if damage := await damage_in(copy):
            raise sqlite.damaged(draft, damage)
        await copy.execute("PRAGMA journal_mode = DELETE")
        await sqlite.migrate(copy, version)
        if loss := await _loss_in(copy):
            raise sqlite.damaged(draft, loss)


async def _loss_in(copy: Reader) -> str | None:
    faults = await breaches_in(copy)
    return next((each.description for each in faults if not each.is_mendable), None)


@contextmanager
def _explaining(outcome: str, *, of_the_database: bool = True) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"{outcome}: {error.strerror}") from error
    except Unavailable as failure:
        if isinstance(failure, sqlite.Corrupt | Unreachable) or not of_the_database:
            raise
        # SQLite does not say which of the two files it could not use.
        reason = failure.__cause__ if isinstance(failure.__cause__, sqlite3.Error) else failure
        raise Unavailable(f"{outcome}: {reason}") from failure


_HEARTBEAT_SECONDS = 5

_Result = TypeVar("_Result")


class Backups:
    """Each public method takes a `folder` that replaces the store's own backup folder."""

    def __init__(self, path: Path, engine: Engine, writer: Writer, options: StoreOptions) -> None:
        self._path = path
        self._engine = engine
        self._writer = writer
        self._clock = options.clock
        self._folder = BackupFolder(path, options.backup_folder)
        self._is_busy = False

    async def every(self, *, folder: Path | None = None) -> list[Backup]:
        return await self._in_folder(folder, BackupFolder.every)

    async def find(self, name: str, *, folder: Path | None = None) -> Backup:
        return await self._in_folder(folder, lambda backups: backups.find(name))

    async def create(self, name: str | None = None, *, folder: Path | None = None) -> Backup:
        """Writes go on meanwhile. The backup has every one that was acknowledged before."""
        with self._alone():
            if name is None:
                target = await self._vacancy_for("backup", folder)
            else:
                target = await self._in_folder(folder, lambda backups: backups.vacancy(name))
            return await save(self._engine, target)

    async def restore(
        self, name: str, *, with_accounts: bool = False, folder: Path | None = None
    ) -> Backup:
        """Restore a backup, and return a new one of the database that it replaced.

        Reads go on meanwhile. Writes wait from when the backup is found sound.
        """

        async def swap(backup: Snapshot, pour: TableCopier, transaction: Transaction) -> Backup:
            # Not thorough, since a text that has gone bad may be the reason for the restore.
            target = await self._vacancy_for("before-restore", folder)
            saving = save(self._engine, target, is_thorough=False)
            kept = await _keeping_alive(transaction, saving)
            await restore.swap(
                transaction, backup, pour, with_accounts=with_accounts, now=self._clock()
            )
            self._writer.transaction_hooks.on_commit(self._writer.hook.after_restore)
            for topic in CacheName:
                await self._writer.caches.announce(transaction, topic)
            return kept

        async def swap_from(copy: Path) -> Backup:
            async with self._engine.attached(copy) as pour, sqlite.frozen(copy) as backup:
                return await self._writer.run(partial(swap, backup, pour))

        with self._alone():
            source = await self.find(name, folder=folder)
            async with staged(source.path, self._path) as copy:
                async with self._engine.frozen() as live:
                    if damage := await damage_in(live):  # Writing to it could not be trusted.
                        raise self._engine.damaged(damage)
                return await run_shielded(swap_from(copy))

    async def clear_scratch(self) -> None:
        for folder in (self._folder.path, staging_folder(self._path)):
            await asyncio.to_thread(files.clear_scratch, folder)

    async def _vacancy_for(self, kind: str, folder: Path | None) -> Path:
        stem = f"{kind}-{int(self._clock())}"
        return await self._in_folder(folder, lambda backups: backups.vacancy_like(stem))

    async def _in_folder(
        self, folder: Path | None, action: Callable[[BackupFolder], _Result]
    ) -> _Result:
        def act() -> _Result:
            return action(BackupFolder(self._path, folder) if folder else self._folder)

        try:
            return await asyncio.to_thread(act)
        except OSError as error:
            shown = f"{str(folder or self._folder.path)!r} (MDDB_BACKUP_DIR)"
            raise Unavailable(f"cannot read the folder {shown}: {error.strerror}") from error

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if self._is_busy:
            raise Overloaded("another backup or restore is in progress: try again when it is over")
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False


async def _keeping_alive(transaction: Transaction, work: Awaitable[Backup]) -> Backup:
    """PostgreSQL ends a transaction that is silent for long, as that of a frozen replica."""
    working = asyncio.ensure_future(work)
    try:
        while not (await asyncio.wait([working], timeout=_HEARTBEAT_SECONDS))[0]:
            await transaction.fetch("SELECT 1")
        return working.result()
    finally:
        working.cancel()
        await asyncio.gather(working, return_exceptions=True)
