"""SQLite as the store's engine: one connection that writes, and a few that read."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    suppress,
)
from pathlib import Path
from typing import Self, cast

import aiosqlite

from storage.db.engine import (
    BATCH_ROWS,
    Parameters,
    Row,
    TableCopier,
    Transaction,
    batches_by_size,
    placeholders,
    quoted,
)
from storage.db.file_locks import APPLICATION_ID, beside, is_backup
from storage.db.files import create_private, remove_world_access
from storage.db.schema import MIGRATIONS, Migration, for_sqlite
from storage.errors import Unavailable
from storage.files import digest_of

_READERS = 4
_LENGTHS = {"BLOB": 'length("{}")', "TEXT": 'length(CAST("{}" AS BLOB))'}
_RESTORING = "stop every mddbd that uses it, and run `mddbd restore` with a backup"
_JOURNAL_SIZE_LIMIT = 8 * 1024 * 1024


class Unusable(Unavailable):
    """The file is not a database that this release can use."""

    def __init__(self, path: Path, problem: str, way_out: str) -> None:
        super().__init__(f"{path} {problem}: {way_out}")
        self.problem = problem
        self._way_out = way_out

    def of(self, original: Path) -> Self:
        """The same, said of the file that this one is a copy of."""
        return type(self)(original, self.problem, self._way_out)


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

    async def interrupt(self) -> None:
        """Ends the statement in progress, if there is one."""
        with suppress(ValueError, sqlite3.ProgrammingError):  # It is closed.
            await self._connection.interrupt()

    async def flaw(self) -> str | None:
        [(verdict,)] = await self.fetch("PRAGMA main.integrity_check(1)")
        return None if verdict == "ok" else str(verdict).splitlines()[-1]

    async def format(self) -> int:
        [(version,)] = await self.fetch("PRAGMA user_version")
        return int(version)

    async def columns(self) -> dict[str, list[str]]:
        columns = defaultdict(list)
        for table, column in await self.fetch(
            """SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name, 'main') c
            WHERE t.type = 'table' ORDER BY t.name, c.cid"""
        ):
            columns[table].append(column)
        return dict(columns)

    async def batches(self, table: str, values: Sequence[str]) -> AsyncGenerator[list[Row], None]:
        """One cursor goes ahead, and tells the other how many rows to take."""
        sizes = [
            f"coalesce({_LENGTHS[kind].format(column)}, 0)"
            for column, kind in await self.fetch(
                "SELECT name, type FROM pragma_table_info(?)", [table]
            )
            if kind in _LENGTHS
        ]
        in_order = f"FROM {table} NOT INDEXED"
        async with (
            self._connection.execute(f"SELECT {' + '.join(['0', *sizes])} {in_order}") as ahead,
            self._connection.execute(f"SELECT {', '.join(values)} {in_order}") as rows,
        ):
            while next_sizes := cast("list[Row]", await ahead.fetchmany(BATCH_ROWS)):
                for batch in batches_by_size(next_sizes):
                    yield cast("list[Row]", await rows.fetchmany(len(batch)))

    async def load(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        names = ", ".join(quoted(columns))
        try:
            await self.execute_many(
                f"INSERT INTO {table} ({names}) VALUES ({placeholders(columns)})", rows
            )
        except sqlite3.IntegrityError:
            raise Unavailable(f"the table {table} has a row twice: run `mddbd check`") from None

    async def loaded(self, table: str) -> None:
        """SQLite plans well without statistics."""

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
    """Only the process that owns the file may open it: see `storage.db.file_locks`."""

    cluster = None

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
                # SQLite gives the WAL and its other files the mode of the database.
                await asyncio.to_thread(create_private, beside(path, ""))
                writer = await connect()
                version = await format_of(writer, path)
                await asyncio.to_thread(restrict_files, path)
                await _make_durable(writer)
                await put_in_service(writer)
                await writer.execute(f"PRAGMA journal_size_limit = {_JOURNAL_SIZE_LIMIT}")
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
        except asyncio.CancelledError:
            await reader.interrupt()  # Or the next read would wait behind this one.
            raise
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

    def frozen(self) -> AbstractAsyncContextManager[Connection]:
        return frozen(self._path)

    async def write_out(self, file: Path) -> None:
        async with connected(self._path) as live:
            # Unlike a copy of the pages, this leaves out what was purged.
            await live.execute("VACUUM INTO ?", (uri_of(file),))

    def damaged(self, how: str) -> Corrupt:
        return damaged(self._path, how)

    @asynccontextmanager
    async def attached(self, file: Path) -> AsyncIterator[TableCopier]:
        async def between_transactions(sql: str, *parameters: object) -> None:
            async with self._writing:
                with _explaining_failure(file):
                    await self._writer.execute(sql, parameters)

        # Read-only, or a commit here would wait for whoever else is reading that file.
        await between_transactions("ATTACH ? AS other", f"{uri_of(file)}?mode=ro")
        try:
            yield pour_from_other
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
    async with _cancellable(path, "mode=rw" if writes else "mode=ro") as connection:
        if writes:
            await _make_durable(connection)
        yield connection


@asynccontextmanager
async def frozen(path: Path) -> AsyncIterator[Connection]:
    """The database as it is at the first read, however many reads follow."""
    async with connected(path) as connection:
        await connection.execute("BEGIN")
        yield connection


@asynccontextmanager
async def frozen_at_rest(path: Path) -> AsyncIterator[Connection]:
    """A snapshot of a backup, or of a database that no mddbd has open. It leaves no file behind."""
    if await asyncio.to_thread(is_backup, path):
        options = "mode=ro&immutable=1"  # A WAL beside it would be another database's.
    elif await asyncio.to_thread(beside(path, "-wal").exists):
        options = "mode=ro"  # Closing a writable connection would checkpoint it.
    else:
        options = "mode=rw"  # A read-only connection creates the WAL, and cannot delete it.
    async with _cancellable(path, options) as connection:
        await connection.execute("PRAGMA query_only = ON")
        await connection.execute("BEGIN")
        yield connection


@asynccontextmanager
async def _cancellable(path: Path, options: str) -> AsyncIterator[Connection]:
    with _explaining_failure(path):
        async with _connect(f"{uri_of(path)}?{options}") as connection:
            await connection.create_function("digest_of", 1, digest_of, deterministic=True)
            try:
                yield Connection(connection)
            except asyncio.CancelledError:
                await connection.interrupt()
                raise


async def pour_from_other(transaction: Transaction, table: str, values: Mapping[str, str]) -> None:
    """From the database that is attached as `other`."""
    # Not `*`, with which SQLite would copy the other's indexes as they are.
    await transaction.execute(
        f"""INSERT INTO main.{table} ({", ".join(quoted(values))})
        SELECT {", ".join(values.values())} FROM other.{table}"""
    )


def uri_of(path: Path) -> str:
    """Unlike a path, it is always text, and is never taken for `:memory:`."""
    return path.absolute().as_uri()


def _connect(uri: str) -> aiosqlite.Connection:
    return aiosqlite.connect(uri, uri=True, isolation_level=None)


async def _make_durable(connection: Connection) -> None:
    await connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops at the drive's cache.
    await connection.execute("PRAGMA synchronous = FULL")  # With less, a power cut loses commits.


def restrict_files(path: Path) -> None:
    """Remove world access from a database and from the files that SQLite adds to it. Blocks."""
    for suffix in ("", "-wal", "-shm", "-journal"):
        remove_world_access(beside(path, suffix))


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


async def columns_after(migrations: Iterable[Migration]) -> dict[str, list[str]]:
    async with _connect("file::memory:") as empty:
        for statement in for_sqlite(migrations):
            await empty.execute_fetchall(statement)
        return await Connection(empty).columns()


async def migrate(connection: Connection, version: int) -> None:
    async with connection.transaction():
        if version == len(MIGRATIONS):
            # A read-only file refuses this now, not later. A full disk lets it by, and can be read.
            await connection.execute("UPDATE store SET head = head WHERE FALSE")
            return
        await apply_migrations(connection, version)


async def apply_migrations(
    transaction: Transaction, version: int, until: int = len(MIGRATIONS)
) -> None:
    """Take the tables from one format to a later one, within the caller's transaction."""
    for statement in for_sqlite(MIGRATIONS[version:until]):
        await transaction.execute(statement)
    await transaction.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    await transaction.execute(f"PRAGMA user_version = {until}")


async def put_in_service(connection: Connection) -> None:
    """Its journal mode is what tells a database from a backup."""
    await connection.execute("PRAGMA journal_mode = WAL")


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
