"""Backing up and restoring a database that is in use.

A restore copies tables in one transaction of the writer, and swaps no file. So it is atomic and
ordered as any write is, and no connection, lock or reader has to be let go.
"""

import asyncio
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from storage.backup import copies, files, tables
from storage.backup.folder import Backup, BackupFolder
from storage.checks.invariants import damage_in
from storage.concurrency.finishing import to_the_end
from storage.engines import sqlite
from storage.engines.engine import Engine, Pour, Snapshot, Transaction
from storage.errors import Overloaded, Unavailable
from storage.options import StoreOptions
from storage.writer import Writer
from storage.writing import commit
from storage.writing.topics import Topic

_HEARTBEAT_SECONDS = 5


class Restored(NamedTuple):
    kept: Backup
    """The database as the last write before the restore left it."""
    position: int
    """The log goes on from here, and has nothing before."""


class Backups:
    def __init__(self, path: Path, engine: Engine, writer: Writer, options: StoreOptions) -> None:
        self._path = path
        self._engine = engine
        self._writer = writer
        self._clock = options.clock
        self._folder = BackupFolder(path, options.backup_folder)
        self._is_busy = False

    async def every(self) -> list[Backup]:
        with self._explaining():
            return await asyncio.to_thread(self._folder.every)

    async def find(self, name: str) -> Backup:
        with self._explaining():
            return await asyncio.to_thread(self._folder.find, name)

    async def create(self, name: str | None = None) -> Backup:
        """Writes go on meanwhile. The backup has every one that was acknowledged before."""
        with self._alone(), self._explaining():
            if name is None:
                return await copies.save(self._engine, await self._vacancy_for("backup"))
            return await copies.save(
                self._engine, await asyncio.to_thread(self._folder.vacancy, name)
            )

    async def restore(self, name: str, *, with_accounts: bool = False) -> Restored:
        """Reads go on meanwhile. Writes wait from when the backup is found sound."""

        async def swap(backup: Snapshot, pour: Pour, transaction: Transaction) -> Restored:
            # Not thorough, since a text that has gone bad may be the reason for the restore.
            target = await self._vacancy_for("before-restore")
            saving = copies.save(self._engine, target, is_thorough=False)
            kept = await _keeping_alive(transaction, saving)
            await tables.swap(
                transaction, backup, pour, with_accounts=with_accounts, now=self._clock()
            )
            self._writer.aftermath.if_committed(lambda: self._writer.bindings.load(self._engine))
            for topic in Topic:
                await self._writer.topics.announce(transaction, topic)
            return Restored(kept, await commit.head_in(transaction))

        async def swap_from(copy: Path) -> Restored:
            async with self._engine.attached(copy) as pour, sqlite.frozen(copy) as backup:
                return await self._writer.run(partial(swap, backup, pour))

        with self._alone():
            async with copies.staged((await self.find(name)).path, self._path) as copy:
                async with self._engine.frozen() as live:
                    if damage := await damage_in(live):  # Writing to it could not be trusted.
                        raise self._engine.damaged(damage)
                return await to_the_end(swap_from(copy))

    async def clear_scratch(self) -> None:
        for folder in (self._folder.path, copies.staging_folder(self._path)):
            await asyncio.to_thread(files.clear_scratch, folder)

    async def _vacancy_for(self, kind: str) -> Path:
        return await asyncio.to_thread(self._folder.vacancy_like, f"{kind}-{int(self._clock())}")

    @contextmanager
    def _alone(self) -> Iterator[None]:
        if self._is_busy:
            raise Overloaded("another backup or restore is in progress: try again when it is over")
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            folder = f"{str(self._folder.path)!r} (MDDB_BACKUP_DIR)"
            raise Unavailable(f"cannot read the folder {folder}: {error.strerror}") from error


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
