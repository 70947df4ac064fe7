"""SQLite as the store's engine: one connection that writes, and a few that read."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Self, cast

import aiosqlite

from storage.engine import Parameters, Reader, Row, Transaction
from storage.errors import Unavailable
from storage.folders.files import digest_of
from storage.schema import MIGRATIONS, Migration, for_sqlite

APPLICATION_ID = int.from_bytes(b"mddb")

_READERS = 4
_RESTORING = "stop every mddbd that uses it, and run `mddbd restore` with a backup"
_WRITER_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # With less, a power cut can lose acknowledged commits.
    "fullfsync = ON",  # On macOS, plain fsync stops at the drive's cache.
    f"journal_size_limit = {8 * 1024 * 1024}",
)


class Unusable(Unavailable):
    """The file is not a database that this release can use."""

    def __init__(self, path: Path, problem: str, way_out: str) -> None:
        super().__init__(f"{path} {problem}: {way_out}")
        self.problem = problem


class Corrupt(Unusable):
    """SQLite can make no sense of the file, or of a part of it."""


class Connection:
    def __init__(self, connection: aiosqlite.Connection) -> None:
        self._connection = connection

    @property
    def rows_changed(self) -> int:
        return self._connection.total_changes

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        return cast("list[Row]", await self._connection.execute_fetchall(sql, parameters))

    async def execute(self, sql: str, parameters: Parameters = ()) -> None:
        await self._connection.execute_fetchall(sql, parameters)

    async def execute_many(self, sql: str, rows: Sequence[Parameters]) -> None:
        if rows:
            await self._connection.executemany(sql, rows)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Self]:
        try:
            await self.execute("BEGIN IMMEDIATE")
            yield self
            await self._connection.commit()
        except BaseException:
            # Unlike the ROLLBACK statement, this is harmless if SQLite has already rolled back.
            await self._connection.rollback()
            raise


class SqliteEngine:
    """Only the process that owns the file may open it: see `storage.ownership`."""

    peers = None

    def __init__(self, path: Path, writer: Connection, readers: Sequence[Connection]) -> None:
        self.write_failure: str | None = None
        self._path = path
        self._writer = writer
        self._writing = asyncio.Lock()
        # Last in, first out, so that a quiet server keeps using one warm page cache.
        self._idle_readers = asyncio.LifoQueue[Connection](len(readers))
        for reader in readers:
            self._idle_readers.put_nowait(reader)

    @classmethod
    @asynccontextmanager
    async def open(cls, path: Path) -> AsyncIterator[Self]:
        """Create or upgrade the database. A file that is not one of ours is left untouched."""
        async with AsyncExitStack() as stack:

            async def connect() -> Connection:
                return Connection(await stack.enter_async_context(_connect(uri_of(path))))

            with _explaining_failure(path):
                writer = await connect()
                version = await format_of(writer, path)
                for pragma in _WRITER_PRAGMAS:
                    await writer.execute(f"PRAGMA {pragma}")
                await migrate(writer, version)
                readers = [await connect() for _ in range(_READERS)]
                for reader in readers:
                    await reader.execute("PRAGMA query_only = ON")
            yield cls(path, writer, readers)

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        reader = await self._idle_readers.get()
        try:
            with _explaining_failure(self._path):
                return await reader.fetch(sql, parameters)
        finally:
            self._idle_readers.put_nowait(reader)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        # aiosqlite takes turns by statement, so without the lock transactions would mingle.
        async with self._writing:
            rows_changed = self._writer.rows_changed
            try:
                with _explaining_failure(self._path):
                    async with self._writer.transaction() as transaction:
                        yield transaction
            except Unavailable as failure:
                if isinstance(failure.__cause__, sqlite3.Error):
                    self.write_failure = str(failure.__cause__)
                raise
            if self._writer.rows_changed != rows_changed:
                self.write_failure = None

    @asynccontextmanager
    async def attached(self, path: Path) -> AsyncIterator[None]:
        async def between_transactions(sql: str, *parameters: object) -> None:
            async with self._writing:
                with _explaining_failure(path):
                    await self._writer.execute(sql, parameters)

        await between_transactions("ATTACH ? AS other", uri_of(path))
        try:
            yield
        finally:
            await between_transactions("DETACH other")

    async def size(self) -> int:
        [(size,)] = await self.fetch(
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        )
        return int(size)


@asynccontextmanager
async def connected(path: Path, *, writes: bool = False) -> AsyncIterator[Connection]:
    """A connection for one long job, whose statement in progress ends if the job is cancelled.

    On the live database it must only read, since a second writer or checkpointer is not safe.
    """
    with _explaining_failure(path):
        async with _connect(f"{uri_of(path)}?mode={'rw' if writes else 'ro'}") as connection:
            await connection.create_function("digest_of", 1, digest_of, deterministic=True)
            try:
                yield Connection(connection)
            except asyncio.CancelledError:
                await connection.interrupt()
                raise


@asynccontextmanager
async def frozen(path: Path) -> AsyncIterator[Connection]:
    """The database as it is at the first read, however many reads follow."""
    async with connected(path) as connection:
        await connection.execute("BEGIN")
        yield connection


def uri_of(path: Path) -> str:
    """Unlike a path, it is always text, and is never taken for `:memory:`."""
    return path.absolute().as_uri()


def _connect(uri: str) -> aiosqlite.Connection:
    return aiosqlite.connect(uri, uri=True, isolation_level=None)


async def format_of(connection: Connection, path: Path) -> int:
    """0 for an empty database. Raises `Unusable`."""
    [(application, version, tables)] = await connection.fetch(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    )
    # SQLite takes a file of one byte for an empty database, and would overwrite it.
    if (await asyncio.to_thread(path.stat)).st_size == 1:
        raise _not_a_database(path)
    if application != APPLICATION_ID and (application or version or tables):
        raise Unusable(path, "is another program's SQLite database", "choose another path")
    if version > len(MIGRATIONS):
        raise Unusable(
            path,
            f"was written by a newer release of mddbd, in format {version}, and this one reads "
            f"formats up to {len(MIGRATIONS)}",
            "upgrade mddbd",
        )
    return int(version)


async def columns_in(database: Reader) -> dict[str, list[str]]:
    """Of each table, in their order."""
    columns = defaultdict(list)
    for table, column in await database.fetch(
        """SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name, 'main') c
        WHERE t.type = 'table' ORDER BY t.name, c.cid"""
    ):
        columns[table].append(column)
    return dict(columns)


async def columns_after(migrations: Iterable[Migration]) -> dict[str, list[str]]:
    async with _connect("file::memory:") as empty:
        for statement in for_sqlite(migrations):
            await empty.execute_fetchall(statement)
        return await columns_in(Connection(empty))


async def migrate(connection: Connection, version: int) -> None:
    async with connection.transaction():
        if version == len(MIGRATIONS):
            # A read-only file refuses this now, not later. A full disk lets it by, and can be read.
            await connection.execute("UPDATE store SET head = head WHERE FALSE")
            return
        for statement in for_sqlite(MIGRATIONS[version:]):
            await connection.execute(statement)
        await connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        await connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


@contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise  # A fault of ours, not of the file.
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The rest of it only adds detail.
        if code == sqlite3.SQLITE_NOTADB:
            raise _not_a_database(path) from error
        if code == sqlite3.SQLITE_CORRUPT:
            raise damaged(path, str(error)) from error
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise Unavailable(
                f"cannot use the database {path}: {error}. Check its disk, and free some space"
            ) from error
        raise Unavailable(f"cannot use the database {path}: {error}") from error


def damaged(path: Path, how: str) -> Corrupt:
    return Corrupt(path, f"is damaged or cut short ({how})", _RESTORING)


def _not_a_database(path: Path) -> Corrupt:
    way_out = f"choose another path or, if it once was one, {_RESTORING}"
    return Corrupt(path, "is not an mddbd database", way_out)
