"""SQLite connections: opening, checking and migrating a file, whether it is live or a backup."""

import asyncio
import sqlite3
from collections import defaultdict
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import (
    asynccontextmanager,
    contextmanager,
    suppress,
)
from contextvars import copy_context
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Self, cast

import aiosqlite

from storage.concurrency import batched, run_shielded
from storage.db.engine import (
    BATCH_BYTES,
    BATCH_ROWS,
    Parameters,
    Row,
    Transaction,
    placeholders,
    quote_columns,
)
from storage.db.file_locks import APPLICATION_ID, is_backup, side_path
from storage.db.files import remove_world_access
from storage.db.schema import MIGRATIONS, Migration, for_sqlite
from storage.errors import Unavailable
from storage.files import content_digest
from storage.substrings import SQL_FUNCTIONS
from storage.supervisor import heartbeat

_MAX_PENDING_ROWS = 1000
_INTERRUPT_INTERVAL_SECONDS = 0.01
_BYTE_LENGTH_SQL = {"BLOB": 'length("{}")', "TEXT": 'length(CAST("{}" AS BLOB))'}
_RESTORE_HINT = "stop every mddbd that uses it, and run `mddbd restore` with a backup"
_HEARTBEAT_INSTRUCTIONS = 250_000
"""A long statement reports progress this often. Each report takes the GIL."""


class UnusableFile(Unavailable):
    """The file is not a database that this release can use."""

    def __init__(self, path: Path, problem: str, suggestion: str) -> None:
        super().__init__(f"{path} {problem}: {suggestion}")
        self.problem = problem
        self._suggestion = suggestion

    def for_original(self, original: Path) -> Self:
        """Return the same error about the file that this one was copied from."""
        return type(self)(original, self.problem, self._suggestion)


class DatabaseCorrupt(UnusableFile):
    """The file is corrupt, or is not an SQLite database."""


class _ThreadedConnection(aiosqlite.Connection):
    """aiosqlite's connection, which can also run several statements in one hop to its thread."""

    async def __aenter__(self) -> Self:
        await self
        return self

    async def call(self, work: Callable[[sqlite3.Connection], list[Row]]) -> list[Row]:
        heartbeat()
        in_context = copy_context().run  # The progress handler must find the caller's watchdog.
        rows: list[Row] = await self._execute(in_context, work, self._conn)  # type: ignore[no-untyped-call]
        return rows


class _PipelinedTransaction:
    """A `Transaction` that holds back small bulk writes, and sends them with the next statement.

    A commit writes a few rows to each of many tables, and a hop to SQLite's thread costs more than
    those rows. The error of a write that was held back is raised by that later statement.
    """

    def __init__(self, connection: _ThreadedConnection) -> None:
        self._connection = connection
        self._pending: list[tuple[str, list[Parameters]]] = []

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        return await self._after_pending(lambda connection: connection.execute(sql, parameters))

    async def execute(self, sql: str, parameters: Parameters = ()) -> None:
        await self.fetch(sql, parameters)

    async def execute_many(self, sql: str, rows: Sequence[Parameters]) -> None:
        if len(rows) + sum(len(held) for _, held in self._pending) > _MAX_PENDING_ROWS:
            await self._after_pending(lambda connection: connection.executemany(sql, rows))
        elif rows:
            self._pending.append((sql, list(rows)))

    async def flush(self) -> None:
        if self._pending:
            await self._after_pending(sqlite3.Connection.cursor)

    async def _after_pending(
        self, statement: Callable[[sqlite3.Connection], sqlite3.Cursor]
    ) -> list[Row]:
        pending, self._pending = self._pending, []

        def run(connection: sqlite3.Connection) -> list[Row]:
            for sql, rows in pending:
                connection.executemany(sql, rows)
            return statement(connection).fetchall()

        return await self._connection.call(run)


class SqliteConnection:
    """One SQLite connection, usable as a `Transaction`, a `Snapshot` or a `CopyTarget`."""

    def __init__(self, connection: _ThreadedConnection) -> None:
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

    async def report_progress(self) -> None:
        """Send heartbeats during each long statement, such as a restore's copy of a table."""
        await self._connection.set_progress_handler(heartbeat, _HEARTBEAT_INSTRUCTIONS)

    async def create_substring_functions(self) -> None:
        for name, function in SQL_FUNCTIONS.items():
            await self._connection.create_function(name, 2, function, deterministic=True)

    async def interrupt(self) -> None:
        """Abort the statements that were sent so far, and wait until the connection is idle."""
        with suppress(ValueError, sqlite3.ProgrammingError):  # It is closed.
            await run_shielded(self._interrupt_until_idle())

    async def _interrupt_until_idle(self) -> None:
        """SQLite ignores an interrupt that comes before its thread has begun the statement."""
        await self._connection.interrupt()
        idle = asyncio.create_task(self._connection.call(lambda _: []))
        while not (await asyncio.wait([idle], timeout=_INTERRUPT_INTERVAL_SECONDS))[0]:
            await self._connection.interrupt()
        await idle

    async def release_pages(self, count: int) -> None:
        """Release free pages from the end of the file, in a transaction of its own."""
        # As a script, since `execute` may stop after the first page, whose row has no columns.
        await self._connection.executescript(f"PRAGMA main.incremental_vacuum({count})")

    async def truncate_wal(self) -> bool:
        """Checkpoint and empty the WAL. Return False, without waiting, if a reader uses it."""
        [(timeout,)] = await self.fetch("PRAGMA busy_timeout")
        await self.execute("PRAGMA busy_timeout = 0")
        try:
            [(is_busy, _, _)] = await self.fetch("PRAGMA main.wal_checkpoint(TRUNCATE)")
        finally:
            await self.execute(f"PRAGMA busy_timeout = {timeout}")
        return not is_busy

    async def find_corruption(self) -> str | None:
        [(verdict,)] = await self.fetch("PRAGMA main.integrity_check(1)")
        return None if verdict == "ok" else str(verdict).splitlines()[-1]

    async def format_version(self) -> int:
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

    async def read_batches(
        self, table: str, expressions: Sequence[str]
    ) -> AsyncGenerator[list[Row], None]:
        """Read a table in batches. A second cursor runs ahead and measures the rows."""
        sizes = [
            f"coalesce({_BYTE_LENGTH_SQL[kind].format(column)}, 0)"
            for column, kind in await self.fetch(
                "SELECT name, type FROM pragma_table_info(?)", [table]
            )
            if kind in _BYTE_LENGTH_SQL
        ]
        in_order = f"FROM {table} NOT INDEXED"
        async with (
            self._connection.execute(
                f"SELECT {' + '.join(['0', *sizes])} {in_order}"
            ) as size_cursor,
            self._connection.execute(f"SELECT {', '.join(expressions)} {in_order}") as rows,
        ):
            while next_sizes := cast("list[Row]", await size_cursor.fetchmany(BATCH_ROWS)):
                for batch in batched(next_sizes, itemgetter(0), BATCH_BYTES):
                    yield cast("list[Row]", await rows.fetchmany(len(batch)))

    async def load(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        names = ", ".join(quote_columns(columns))
        try:
            await self.execute_many(
                f"INSERT INTO {table} ({names}) VALUES ({placeholders(columns)})", rows
            )
        except sqlite3.IntegrityError:
            raise Unavailable(f"the table {table} has a duplicate row: run `mddbd check`") from None

    async def finish_load(self, table: str) -> None:
        """Do nothing: SQLite plans well without statistics."""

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

    @asynccontextmanager
    async def pipelined_transaction(self) -> AsyncIterator[Transaction]:
        async with self.transaction():
            yield (transaction := _PipelinedTransaction(self._connection))
            await transaction.flush()


@asynccontextmanager
async def open_connection(path: Path, *, writes: bool = False) -> AsyncIterator[SqliteConnection]:
    """Open a connection for one long job. Cancelling the job aborts the statement in progress.

    On the live database it must only read, since a second writer or checkpointer is not safe.
    """
    async with _connect_cancellable(path, "mode=rw" if writes else "mode=ro") as connection:
        if writes:
            await make_durable(connection)
        yield connection


@asynccontextmanager
async def open_snapshot(path: Path) -> AsyncIterator[SqliteConnection]:
    """Open a snapshot: every read sees the database as it was at the first."""
    async with open_connection(path) as connection:
        await connection.execute("BEGIN")
        yield connection


@asynccontextmanager
async def open_offline_snapshot(path: Path) -> AsyncIterator[SqliteConnection]:
    """Open a snapshot of a backup, or of a database that is not in use, leaving no side files."""
    if await asyncio.to_thread(is_backup, path):
        options = "mode=ro&immutable=1"  # A WAL beside it would be another database's.
    elif await asyncio.to_thread(side_path(path, "-wal").exists):
        options = "mode=ro"  # Closing a writable connection would checkpoint it.
    else:
        options = "mode=rw"  # A read-only connection creates the WAL, and cannot delete it.
    async with _connect_cancellable(path, options) as connection:
        await connection.execute("PRAGMA query_only = ON")
        await connection.execute("BEGIN")
        yield connection


@asynccontextmanager
async def _connect_cancellable(path: Path, options: str) -> AsyncIterator[SqliteConnection]:
    with translate_errors(path):
        async with connect(f"{file_uri(path)}?{options}") as connection:
            await connection.create_function("digest_of", 1, content_digest, deterministic=True)
            try:
                yield SqliteConnection(connection)
            except asyncio.CancelledError:
                await SqliteConnection(connection).interrupt()
                raise


async def copy_from_attached(
    transaction: Transaction, table: str, expressions: Mapping[str, str]
) -> None:
    """Copy a table from the database that is attached as `other`. This is a `TableCopier`."""
    # The columns are named, since with `*` SQLite would copy the source's indexes verbatim.
    await transaction.execute(
        f"""INSERT INTO main.{table} ({", ".join(quote_columns(expressions))})
        SELECT {", ".join(expressions.values())} FROM other.{table}"""
    )


def file_uri(path: Path) -> str:
    """Return a file URI. Unlike a path, it is always valid text and never means `:memory:`."""
    return path.absolute().as_uri()


def connect(uri: str) -> _ThreadedConnection:
    connector = partial(sqlite3.connect, uri, uri=True, isolation_level=None)
    return _ThreadedConnection(connector, iter_chunk_size=BATCH_ROWS)


async def make_durable(connection: SqliteConnection) -> None:
    await connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync stops at the drive's cache.
    await connection.execute("PRAGMA synchronous = FULL")  # With less, a power cut loses commits.


def restrict_files(path: Path) -> None:
    """Remove world access from a database and from the files that SQLite adds to it. Blocks."""
    for suffix in ("", "-wal", "-shm", "-journal"):
        remove_world_access(side_path(path, suffix))


async def read_format(connection: SqliteConnection, path: Path) -> int:
    """Return the format of a database, which is 0 if it is empty. Raises `UnusableFile`."""
    [(application, version, tables)] = await connection.fetch(
        """SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)
        FROM pragma_application_id, pragma_user_version"""
    )
    # SQLite takes a file of one byte for an empty database, and would overwrite it.
    if (await asyncio.to_thread(path.stat)).st_size == 1:
        raise _not_a_database_error(path)
    if application != APPLICATION_ID and (application or version or tables):
        raise UnusableFile(path, "is another program's SQLite database", "choose another path")
    if version > len(MIGRATIONS):
        raise UnusableFile(
            path,
            f"was written by a newer release of mddbd, in format {version}, and this one reads "
            f"formats up to {len(MIGRATIONS)}",
            "upgrade mddbd",
        )
    return int(version)


async def columns_after(migrations: Iterable[Migration]) -> dict[str, list[str]]:
    """Return the columns that each table has after some migrations."""
    async with connect("file::memory:") as empty:
        for statement in for_sqlite(migrations):
            await empty.execute_fetchall(statement)
        return await SqliteConnection(empty).columns()


async def migrate(connection: SqliteConnection, version: int) -> None:
    """Migrate from `version` to the current format in one transaction, and check writability."""
    async with connection.transaction():
        if version == len(MIGRATIONS):
            # This no-op fails early on a read-only file. It passes on a full disk, so reads work.
            await connection.execute("UPDATE store SET head = head WHERE FALSE")
            return
        await apply_migrations(connection, version)


async def apply_migrations(
    transaction: Transaction, version: int, until: int = len(MIGRATIONS)
) -> None:
    """Migrate the tables from one format to a later one, within the caller's transaction."""
    for statement in for_sqlite(MIGRATIONS[version:until]):
        await transaction.execute(statement)
    await transaction.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    await transaction.execute(f"PRAGMA user_version = {until}")


async def enable_wal(connection: SqliteConnection) -> None:
    """Switch to WAL mode, which is what distinguishes a live database from a backup."""
    await connection.execute("PRAGMA journal_mode = WAL")


@contextmanager
def translate_errors(path: Path) -> Iterator[None]:
    """Translate SQLite's errors into `Unavailable`."""
    try:
        yield
    except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
        raise  # These are bugs in mddbd, not problems with the file.
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF  # The primary result code.
        if code == sqlite3.SQLITE_NOTADB:
            raise _not_a_database_error(path) from error
        if code == sqlite3.SQLITE_CORRUPT:
            raise corruption_error(path, str(error)) from error
        if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise Unavailable(
                f"cannot use the database {path}: {error}. Check its disk, and free some space"
            ) from error
        raise Unavailable(f"cannot use the database {path}: {error}") from error


def corruption_error(path: Path, detail: str) -> DatabaseCorrupt:
    """Build the error that reports a corrupt file and says how to recover."""
    return DatabaseCorrupt(path, f"is damaged or cut short ({detail})", _RESTORE_HINT)


def _not_a_database_error(path: Path) -> DatabaseCorrupt:
    suggestion = f"choose another path or, if it once was one, {_RESTORE_HINT}"
    return DatabaseCorrupt(path, "is not an mddbd database", suggestion)
