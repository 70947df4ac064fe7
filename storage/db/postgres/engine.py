"""The PostgreSQL engine: connection pools, serialized write transactions, bulk load and dump."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Self, TypeAlias

import asyncpg

from storage.concurrency import batched
from storage.db import sqlite
from storage.db.engine import (
    BATCH_BYTES,
    BATCH_ROWS,
    MAINTENANCE_LEADER_LOCK,
    CopySource,
    CopyTarget,
    MigrationGuard,
    OldDatabase,
    Parameters,
    Reader,
    Row,
    TableCopier,
    Transaction,
    load_table,
    quote_columns,
)
from storage.db.postgres.connection import (
    PostgresConnection,
    RawConnection,
    connect,
    lock_key,
    migrate,
    translate_errors,
)
from storage.db.postgres.coordinator import Coordinator
from storage.errors import Conflict, Failure, Invalid, Unavailable, Unreachable

_READER_COUNT = 8

# A long job may idle between statements while it works elsewhere. It blocks no write meanwhile.
_ALLOW_LONG_IDLE = "SET LOCAL idle_in_transaction_session_timeout = '1h'"

_FROM_COLUMNS = """FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = current_schema() AND c.relkind = 'r' AND attnum > 0 AND NOT attisdropped"""
_TYPE_ERRORS = (asyncpg.DataError, asyncpg.NotNullViolationError, TypeError, AttributeError)

_Pool: TypeAlias = "asyncpg.Pool[asyncpg.Record]"


class BulkConnection(PostgresConnection):
    """Bulk reads and loads, as a `Snapshot` or a `CopyTarget`.

    Use it within a transaction during which no other session can change what it sees.
    """

    async def find_corruption(self) -> None:
        """Report nothing: PostgreSQL checks its own pages."""

    async def format_version(self) -> int:
        if "mddbd_format" not in await self.columns():
            return 0
        [(version,)] = await self.fetch("SELECT max(version) FROM mddbd_format")
        return int(version)

    async def columns(self) -> dict[str, list[str]]:
        columns = defaultdict(list)
        for table, column in await self.fetch(
            f"SELECT relname, attname {_FROM_COLUMNS} ORDER BY attnum"
        ):
            columns[table].append(column)
        return dict(columns)

    async def read_batches(
        self, table: str, expressions: Sequence[str]
    ) -> AsyncGenerator[list[Row], None]:
        """Read a table in batches. A cursor measures the rows, which are then fetched by `ctid`."""
        variable_length = await self.fetch(
            f"SELECT attname {_FROM_COLUMNS} AND attlen < 0 AND relname = ?", [table]
        )
        sizes = [
            f"coalesce(octet_length({column}), 0)"
            for column in quote_columns(name for (name,) in variable_length)
        ]
        await self.execute(
            f"""CLOSE ALL; DECLARE sizes NO SCROLL CURSOR FOR
            SELECT {" + ".join(["0", *sizes])}, ctid FROM {table} ORDER BY ctid"""
        )
        while row_sizes := await self.fetch(f"FETCH {BATCH_ROWS} FROM sizes"):
            for batch in batched(row_sizes, itemgetter(0), BATCH_BYTES):
                yield await self.fetch(
                    f"SELECT {', '.join(expressions)} FROM {table} WHERE ctid BETWEEN ? AND ?",
                    (batch[0][1], batch[-1][1]),
                )

    async def load(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        try:
            with translate_errors():
                await self.raw.copy_records_to_table(table, columns=columns, records=rows)
        except _TYPE_ERRORS:
            # SQLite lets any column hold any value. The error's text may quote it.
            raise Invalid(f"a value in the table {table} is not of its column's type") from None

    async def finish_load(self, table: str) -> None:
        """Refresh the planner's statistics, which still describe the table's old rows."""
        await self.execute(f"ANALYZE {table}")


class PostgresEngine:
    """The `Engine` of one replica. An advisory lock serializes the writes of all replicas."""

    def __init__(self, coordinator: Coordinator, readers: _Pool, writer: _Pool) -> None:
        self.write_failure: str | None = None
        self.cluster = coordinator
        self._readers = readers
        self._writer = writer
        self._write_lock = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, guard: MigrationGuard | None = None) -> AsyncIterator[Self]:
        """Connect, and create or migrate the tables."""
        async with Coordinator.open(url, guard and partial(_guarded, guard)) as coordinator:
            readers, writer = (
                await _create_pool(coordinator, _READER_COUNT),
                await _create_pool(coordinator, 1),
            )
            try:
                yield cls(coordinator, readers, writer)
            finally:
                readers.terminate()
                writer.terminate()

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        async with self._acquire(self._readers) as connection:
            return await connection.fetch(sql, parameters)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self._write_lock, self._acquire(self._writer) as connection:
            try:
                # Positions are allocated under the lock, so they commit in order.
                await connection.execute(f"BEGIN; {self.cluster.write_lock_sql}")
                yield connection
                await self._commit(connection)
            except BaseException as error:
                if isinstance(error.__cause__, asyncpg.PostgresError) and _is_write_failure(error):
                    self.write_failure = str(error)
                with suppress(Failure):  # The server rolls back by itself after a disconnect.
                    await connection.execute("ROLLBACK")
                raise
            self.write_failure = None

    def snapshot(self) -> AbstractAsyncContextManager[BulkConnection]:
        return _open_snapshot(self.cluster.connect())

    async def dump_to_sqlite(self, file: Path) -> None:
        async with self.snapshot() as snapshot:
            await _dump(snapshot, file)

    @asynccontextmanager
    async def attach(self, file: Path) -> AsyncIterator[TableCopier]:
        async with sqlite.open_snapshot(file) as other:
            yield partial(_copy_from_sqlite, other)

    def corruption_error(self, detail: str) -> Unavailable:
        return _corruption_error(detail)

    async def size(self) -> int:
        [(size,)] = await self.fetch(
            """SELECT sum(pg_total_relation_size(c.oid)) FROM pg_class c
            JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relkind = 'r' AND n.nspname = current_schema()"""
        )
        return int(size)

    async def shrink(self, slack: int) -> bool:
        """Do nothing: PostgreSQL's autovacuum reclaims space."""
        return True

    async def _commit(self, connection: PostgresConnection) -> None:
        try:
            await connection.execute(f"{self.cluster.notify_sql}; COMMIT")
        except Unreachable as failure:
            raise Unreachable(
                "the connection to PostgreSQL was lost during this write, which was applied whole "
                "or not at all: check before you repeat it"
            ) from failure

    @asynccontextmanager
    async def _acquire(self, pool: _Pool) -> AsyncIterator[PostgresConnection]:
        self.cluster.raise_if_unreachable()
        with translate_errors():
            raw = await pool.acquire()
        try:
            yield PostgresConnection(raw)
        finally:
            with suppress(Failure), translate_errors():
                await pool.release(raw)


def _corruption_error(detail: str) -> Unavailable:
    return Unavailable(
        f"the tables in PostgreSQL are damaged ({detail}): fill a new database from a backup "
        "with `mddbd copy`"
    )


@asynccontextmanager
async def _guarded(guard: MigrationGuard, connection: PostgresConnection) -> AsyncIterator[None]:
    """With `guard` bound, this is a `ConnectionGuard`."""
    tables = BulkConnection(connection.raw)
    await tables.execute(_ALLOW_LONG_IDLE)
    async with guard(OldDatabase(tables, partial(_dump, tables), _corruption_error)):
        await tables.execute("CLOSE ALL")  # A table with an open cursor cannot be altered.
        yield


def _is_write_failure(error: BaseException) -> bool:
    """Return whether an error is a write failure. An outage is not: health reports it apart."""
    return isinstance(error, Unavailable) and not isinstance(error, Unreachable)


async def _create_pool(coordinator: Coordinator, size: int) -> _Pool:
    async def skip_reset(connection: object) -> None:
        """Do nothing: asyncpg's default reset would cost a round trip on each release."""

    return await asyncpg.create_pool(
        min_size=0, max_size=size, connect=coordinator.connect, reset=skip_reset
    )


@asynccontextmanager
async def _open_snapshot(connecting: Awaitable[RawConnection]) -> AsyncIterator[BulkConnection]:
    """Open a repeatable-read snapshot on a connection of its own."""
    raw = await connecting
    try:
        snapshot = BulkConnection(raw)
        await snapshot.execute(
            f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_ALLOW_LONG_IDLE}"
        )
        yield snapshot
    finally:
        raw.terminate()


async def _dump(snapshot: BulkConnection, file: Path) -> None:
    """Dump a snapshot into an empty file, as an SQLite database of the same format."""
    async with sqlite.open_connection(file, writes=True) as copy:
        await copy.execute("PRAGMA synchronous = OFF")  # It is synced before it gets its name.
        async with copy.transaction():
            await sqlite.apply_migrations(copy, 0, await snapshot.format_version())
            for table, columns in (await copy.columns()).items():
                await copy.execute(f"DELETE FROM {table}")
                await load_table(
                    snapshot.read_batches(table, quote_columns(columns)), copy, table, columns
                )


async def _copy_from_sqlite(
    file: sqlite.SqliteConnection,
    transaction: Transaction,
    table: str,
    expressions: Mapping[str, str],
) -> None:
    """Copy a table from an SQLite database. With `file` bound, this is a `TableCopier`."""
    assert isinstance(transaction, PostgresConnection)
    batches = file.read_batches(table, list(expressions.values()))
    await load_table(batches, BulkConnection(transaction.raw), table, list(expressions))


@asynccontextmanager
async def open_source(url: str) -> AsyncIterator[CopySource]:
    """Open a database as the source of `mddbd copy`."""
    async with _open_snapshot(connect(url)) as snapshot:
        yield CopySource(snapshot, await _is_in_use(snapshot))


@asynccontextmanager
async def open_target(url: str, guard: MigrationGuard) -> AsyncIterator[CopyTarget]:
    """Open a database as the target of `mddbd copy`, and commit if the block succeeds."""
    raw = await connect(url)
    try:
        await migrate(tables := BulkConnection(raw), partial(_guarded, guard))
        await tables.execute(f"BEGIN; {_ALLOW_LONG_IDLE}")
        # A replica would go on with the secret and the index of the empty database.
        if await _is_in_use(tables):
            raise Conflict("the target is in use: stop its replicas first")
        await tables.execute("LOCK TABLE store")  # A replica that starts now waits for the copy.
        yield tables
        await tables.execute("COMMIT")
    finally:
        raw.terminate()


async def _is_in_use(database: Reader) -> bool:
    """Return whether any replica is running, as the maintenance leader lock shows."""
    [(schema,)] = await database.fetch("SELECT current_schema()")
    key = lock_key(schema, MAINTENANCE_LEADER_LOCK)
    [(is_free,)] = await database.fetch(
        f"""SELECT CASE WHEN pg_try_advisory_lock_shared({key})
        THEN pg_advisory_unlock_shared({key}) ELSE false END"""
    )
    return not is_free
