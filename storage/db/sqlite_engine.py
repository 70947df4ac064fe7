"""The SQLite engine: one writer connection and a pool of readers, in WAL mode."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import (
    AsyncIterator,
    Sequence,
)
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    nullcontext,
    suppress,
)
from functools import partial
from pathlib import Path
from typing import Self

from storage.concurrency import run_shielded
from storage.db.engine import (
    MigrationGuard,
    OldDatabase,
    Parameters,
    Row,
    TableCopier,
    Transaction,
)
from storage.db.file_locks import side_path
from storage.db.files import create_private
from storage.db.schema import MIGRATIONS
from storage.db.sqlite import (
    DatabaseCorrupt,
    SqliteConnection,
    connect,
    copy_from_attached,
    corruption_error,
    enable_wal,
    file_uri,
    make_durable,
    migrate,
    open_connection,
    open_snapshot,
    read_format,
    restrict_files,
    translate_errors,
)
from storage.errors import Unavailable

logger = logging.getLogger(__name__)

_READER_COUNT = 4
_JOURNAL_SIZE_LIMIT = 8 * 1024 * 1024
_KEPT_WAL_BYTES = 1024 * 1024
"""A WAL of this size is not worth a checkpoint of its own."""
_KEPT_WAL_SECONDS = 10
"""After this, a WAL of any size is emptied. Until then, it and the file may hold erased text."""
_VACUUM_STEP_PAGES = 256
_INCREMENTAL = 2
"""The value of `PRAGMA auto_vacuum` with which free pages can be released a few at a time."""


class SqliteEngine:
    """The `Engine` on an SQLite file. Only the owner process may open it: see `file_locks`."""

    cluster = None

    def __init__(
        self, path: Path, writer: SqliteConnection, readers: Sequence[SqliteConnection]
    ) -> None:
        self.write_failure: str | None = None
        self._path = path
        self._writer = writer
        self._write_lock = asyncio.Lock()
        self._has_released_pages = False
        """Whether the file will shrink at the next complete checkpoint."""
        self._wal_emptied_at = time.monotonic()
        # Last in, first out, so that a quiet server keeps using one warm page cache.
        self._idle_readers = asyncio.LifoQueue[SqliteConnection](len(readers))
        for reader in readers:
            self._idle_readers.put_nowait(reader)

    @classmethod
    @asynccontextmanager
    async def open(
        cls, path: Path, guard: MigrationGuard | None = None, *, enables_auto_vacuum: bool = True
    ) -> AsyncIterator[Self]:
        """Create or migrate the database. A file of another program is left untouched."""
        async with AsyncExitStack() as stack:

            async def add_connection() -> SqliteConnection:
                return SqliteConnection(await stack.enter_async_context(connect(file_uri(path))))

            with translate_errors(path):
                # SQLite gives the WAL and its other files the mode of the database.
                await asyncio.to_thread(create_private, side_path(path, ""))
                writer = await add_connection()
                version = await read_format(writer, path)
                await asyncio.to_thread(restrict_files, path)
                await make_durable(writer)
                await writer.report_progress()
                # Only some builds of SQLite overwrite deleted rows by default.
                await writer.execute("PRAGMA secure_delete = ON")
                old = OldDatabase(writer, partial(_dump, path), partial(corruption_error, path))
                async with guard(old) if guard and 0 < version < len(MIGRATIONS) else nullcontext():
                    with translate_errors(path):
                        if not version:
                            await writer.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
                        await enable_wal(writer)
                        await writer.execute(f"PRAGMA journal_size_limit = {_JOURNAL_SIZE_LIMIT}")
                        await migrate(writer, version)
                if enables_auto_vacuum:
                    await _enable_auto_vacuum(writer, path)
                readers = [await add_connection() for _ in range(_READER_COUNT)]
                for reader in readers:
                    await reader.execute("PRAGMA query_only = ON")
                    await reader.create_substring_functions()
            yield cls(path, writer, readers)

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        reader = await self._idle_readers.get()
        try:
            with translate_errors(self._path):
                return await reader.fetch(sql, parameters)
        except asyncio.CancelledError:
            await reader.interrupt()  # Otherwise the next read would wait behind this one.
            raise
        finally:
            self._idle_readers.put_nowait(reader)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        # aiosqlite serializes only statements, so without the lock transactions would interleave.
        async with self._write_lock:
            rows_changed = self._writer.rows_changed
            try:
                with translate_errors(self._path):
                    async with self._writer.pipelined_transaction() as transaction:
                        yield transaction
            except Unavailable as failure:
                if isinstance(failure.__cause__, sqlite3.Error):
                    self.write_failure = str(failure.__cause__)
                raise
            if self._writer.rows_changed != rows_changed:
                self.write_failure = None

    def snapshot(self) -> AbstractAsyncContextManager[SqliteConnection]:
        return open_snapshot(self._path)

    async def dump_to_sqlite(self, file: Path) -> None:
        await _dump(self._path, file)

    def corruption_error(self, detail: str) -> DatabaseCorrupt:
        return corruption_error(self._path, detail)

    @asynccontextmanager
    async def attach(self, file: Path) -> AsyncIterator[TableCopier]:
        async def execute_between_transactions(sql: str, *parameters: object) -> None:
            async with self._write_lock:
                with translate_errors(file):
                    await self._writer.execute(sql, parameters)

        # Attached read-only, or a commit here would wait for other readers of that file.
        await execute_between_transactions("ATTACH ? AS other", f"{file_uri(file)}?mode=ro")
        try:
            yield copy_from_attached
        finally:
            await execute_between_transactions("DETACH other")

    async def size(self) -> int:
        [(size,)] = await self.fetch(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
        return int(size)

    async def shrink(self, slack: int) -> bool:
        [(free_pages, page_size, mode)] = await self.fetch(
            "SELECT * FROM pragma_freelist_count, pragma_page_size, pragma_auto_vacuum"
        )
        with translate_errors(self._path):
            if mode == _INCREMENTAL and free_pages * page_size > slack:
                self._has_released_pages = True
                for _ in range(0, free_pages, _VACUUM_STEP_PAGES):
                    async with self._write_lock:
                        await run_shielded(self._writer.release_pages(_VACUUM_STEP_PAGES))
            wal_bytes = await asyncio.to_thread(_wal_size, self._path)
            is_old = time.monotonic() - self._wal_emptied_at > _KEPT_WAL_SECONDS
            kept_bytes = 0 if is_old else max(slack, _KEPT_WAL_BYTES)
            if self._has_released_pages or wal_bytes > kept_bytes:
                async with self._write_lock:
                    if await run_shielded(self._writer.truncate_wal()):
                        self._has_released_pages, self._wal_emptied_at = False, time.monotonic()
        return not self._has_released_pages


def _wal_size(path: Path) -> int:
    with suppress(OSError):
        return side_path(path, "-wal").stat().st_size
    return 0


async def _enable_auto_vacuum(writer: SqliteConnection, path: Path) -> None:
    """Rewrite a file that was created without auto-vacuum. The rewrite is one transaction."""
    if await writer.fetch("PRAGMA auto_vacuum") == [(_INCREMENTAL,)]:
        return
    logger.info("rewriting %r once, so that it can shrink", str(path))
    try:
        await writer.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
        await writer.execute("VACUUM")
        await writer.truncate_wal()
    except sqlite3.DatabaseError as error:
        logger.warning(
            "%r will not shrink until a later start can rewrite it (%s): that needs room for a "
            "copy beside it, and for one in the temporary folder",
            str(path),
            error,
        )
        with suppress(sqlite3.DatabaseError):
            await writer.truncate_wal()  # The failed rewrite may have filled the disk.


async def _dump(path: Path, file: Path) -> None:
    async with open_connection(path) as live:
        # Unlike a copy of the pages, this leaves out what was purged.
        await live.execute("VACUUM INTO ?", (file_uri(file),))
