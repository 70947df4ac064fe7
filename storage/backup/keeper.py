"""Backing up and restoring a database that is in use.

A restore copies tables in one transaction of the writer, and swaps no file. So it is atomic and
ordered as any write is, and no connection, lock or reader has to be let go.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

from storage.backup import copies, files, tables
from storage.backup.folder import Backup, BackupFolder
from storage.checks.invariants import damage_in
from storage.concurrency.finishing import to_the_end
from storage.engines import sqlite
from storage.engines.engine import Engine, Pour, Snapshot, Transaction
from storage.errors import Overloaded, Unavailable
from storage.options import StoreOptions
from storage.writer import Writer
from storage.writing.topics import Topic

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
            return await copies.save(self._engine, target)

    async def restore(
        self, name: str, *, with_accounts: bool = False, folder: Path | None = None
    ) -> Backup:
        """Restore a backup, and return a new one of the database that it replaced.

        Reads go on meanwhile. Writes wait from when the backup is found sound.
        """

        async def swap(backup: Snapshot, pour: Pour, transaction: Transaction) -> Backup:
            # Not thorough, since a text that has gone bad may be the reason for the restore.
            target = await self._vacancy_for("before-restore", folder)
            saving = copies.save(self._engine, target, is_thorough=False)
            kept = await _keeping_alive(transaction, saving)
            await tables.swap(
                transaction, backup, pour, with_accounts=with_accounts, now=self._clock()
            )
            self._writer.aftermath.if_committed(self._writer.hook.after_restore)
            for topic in Topic:
                await self._writer.topics.announce(transaction, topic)
            return kept

        async def swap_from(copy: Path) -> Backup:
            async with self._engine.attached(copy) as pour, sqlite.frozen(copy) as backup:
                return await self._writer.run(partial(swap, backup, pour))

        with self._alone():
            source = await self.find(name, folder=folder)
            async with copies.staged(source.path, self._path) as copy:
                async with self._engine.frozen() as live:
                    if damage := await damage_in(live):  # Writing to it could not be trusted.
                        raise self._engine.damaged(damage)
                return await to_the_end(swap_from(copy))

    async def clear_scratch(self) -> None:
        for folder in (self._folder.path, copies.staging_folder(self._path)):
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
