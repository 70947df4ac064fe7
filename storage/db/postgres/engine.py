"""PostgreSQL behind the interface of `storage.db.engine`.

Reading and loading whole tables of PostgreSQL.

PostgreSQL at either end of a copy.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias

import asyncpg

from storage.db import sqlite
from storage.db.engine import (
    BATCH_ROWS,
    MAINTENANCE_LEADER_LOCK,
    Destination,
    Parameters,
    Reader,
    Row,
    Source,
    TableCopier,
    Transaction,
    batches_by_size,
    load_all,
    quoted,
)
from storage.db.postgres.connection import (
    Connection,
    Raw,
    connect,
    explaining_failure,
    lock_key,
    migrate,
)
from storage.db.postgres.coordinator import Coordinator
from storage.errors import Conflict, Failure, Invalid, Unavailable, Unreachable

# Long jobs work elsewhere between their statements, and hold up no write meanwhile.
PATIENTLY = "SET LOCAL idle_in_transaction_session_timeout = '1h'"

_COLUMNS = """FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
    JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = current_schema() AND c.relkind = 'r' AND attnum > 0 AND NOT attisdropped"""
_MISFITS = (asyncpg.DataError, asyncpg.NotNullViolationError, TypeError, AttributeError)


class WholeTables(Connection):
    """Within a transaction, during which the tables change by no other hand."""

    async def flaw(self) -> None:
        """PostgreSQL sees to its own pages."""

    async def format(self) -> int:
        if "mddbd_format" not in await self.columns():
            return 0
        [(version,)] = await self.fetch("SELECT max(version) FROM mddbd_format")
        return int(version)

    async def columns(self) -> dict[str, list[str]]:
        columns = defaultdict(list)
        for table, column in await self.fetch(
            f"SELECT relname, attname {_COLUMNS} ORDER BY attnum"
        ):
            columns[table].append(column)
        return dict(columns)

    async def batches(self, table: str, values: Sequence[str]) -> AsyncGenerator[list[Row], None]:
        long = await self.fetch(
            f"SELECT attname {_COLUMNS} AND attlen < 0 AND relname = ?", [table]
        )
        sizes = [f"coalesce(octet_length({each}), 0)" for each in quoted(name for (name,) in long)]
        await self.execute(
            f"""CLOSE ALL; DECLARE sizes NO SCROLL CURSOR FOR
            SELECT {" + ".join(["0", *sizes])}, ctid FROM {table} ORDER BY ctid"""
        )
        while places := await self.fetch(f"FETCH {BATCH_ROWS} FROM sizes"):
            for batch in batches_by_size(places):
                yield await self.fetch(
                    f"SELECT {', '.join(values)} FROM {table} WHERE ctid BETWEEN ? AND ?",
                    (batch[0][1], batch[-1][1]),
                )

    async def load(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None:
        try:
            with explaining_failure():
                await self.raw.copy_records_to_table(table, columns=columns, records=rows)
        except _MISFITS:
            # SQLite lets any column hold any value. The error's text may quote it.
            raise Invalid(f"a value in the table {table} is not of its column's type") from None

    async def loaded(self, table: str) -> None:
        """Until then, plans are made for the rows that it had before."""
        await self.execute(f"ANALYZE {table}")


@asynccontextmanager
async def frozen(connecting: Awaitable[Raw]) -> AsyncIterator[WholeTables]:
    raw = await connecting
    try:
        snapshot = WholeTables(raw)
        await snapshot.execute(f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {PATIENTLY}")
        yield snapshot
    finally:
        raw.terminate()


async def write_out(snapshot: WholeTables, file: Path) -> None:
    async with sqlite.connected(file, writes=True) as copy:
        await copy.execute("PRAGMA synchronous = OFF")  # It is synced before it gets its name.
        await sqlite.migrate(copy, 0)
        async with copy.transaction():
            for table, columns in (await copy.columns()).items():
                await copy.execute(f"DELETE FROM {table}")
                await load_all(snapshot.batches(table, quoted(columns)), copy, table, columns)


async def pour(
    file: sqlite.Connection, transaction: Transaction, table: str, values: Mapping[str, str]
) -> None:
    assert isinstance(transaction, Connection)
    batches = file.batches(table, list(values.values()))
    await load_all(batches, WholeTables(transaction.raw), table, list(values))


READERS = 8

_Pool: TypeAlias = "asyncpg.Pool[asyncpg.Record]"


class PostgresEngine:
    def __init__(self, lifeline: Coordinator, readers: _Pool, writer: _Pool) -> None:
        self.write_failure: str | None = None
        self.cluster = lifeline
        self._readers = readers
        self._writer = writer
        self._writing = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator[Self]:
        """Creates or upgrades the tables."""
        async with Coordinator.open(url) as lifeline:
            readers, writer = await _pool(lifeline, READERS), await _pool(lifeline, 1)
            try:
                yield cls(lifeline, readers, writer)
            finally:
                readers.terminate()
                writer.terminate()

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]:
        async with self._borrowed(self._readers) as connection:
            return await connection.fetch(sql, parameters)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        async with self._writing, self._borrowed(self._writer) as connection:
            try:
                # Positions are given out under the lock, so they commit in order.
                await connection.execute(f"BEGIN; {self.cluster.lock_on_writing}")
                yield connection
                await self._commit(connection)
            except BaseException as error:
                if isinstance(error.__cause__, asyncpg.PostgresError) and _is_lasting(error):
                    self.write_failure = str(error)
                with suppress(Failure):  # The server undoes what a lost connection began.
                    await connection.execute("ROLLBACK")
                raise
            self.write_failure = None

    def frozen(self) -> AbstractAsyncContextManager[WholeTables]:
        return frozen(self.cluster.connect())

    async def write_out(self, file: Path) -> None:
        async with self.frozen() as snapshot:
            await write_out(snapshot, file)

    @asynccontextmanager
    async def attached(self, file: Path) -> AsyncIterator[TableCopier]:
        async with sqlite.frozen(file) as other:
            yield partial(pour, other)

    def damaged(self, how: str) -> Unavailable:
        return Unavailable(
            f"the tables in PostgreSQL are damaged ({how}): fill a new database from a backup "
            "with `mddbd copy`"
        )

    async def size(self) -> int:
        [(size,)] = await self.fetch(
            """SELECT sum(pg_total_relation_size(c.oid)) FROM pg_class c
            JOIN pg_namespace n ON n.oid = c.relnamespace
            WHERE c.relkind = 'r' AND n.nspname = current_schema()"""
        )
        return int(size)

    async def _commit(self, connection: Connection) -> None:
        try:
            await connection.execute(f"{self.cluster.announcement}; COMMIT")
        except Unreachable as failure:
            raise Unreachable(
                "PostgreSQL went away in the middle of this write, which was made whole or not "
                "at all: check before you repeat it"
            ) from failure

    @asynccontextmanager
    async def _borrowed(self, pool: _Pool) -> AsyncIterator[Connection]:
        self.cluster.check()
        with explaining_failure():
            raw = await pool.acquire()
        try:
            yield Connection(raw)
        finally:
            with suppress(Failure), explaining_failure():
                await pool.release(raw)


def _is_lasting(error: BaseException) -> bool:
    """Health tells of an outage by itself, and stops when that is over."""
    return isinstance(error, Unavailable) and not isinstance(error, Unreachable)


async def _pool(lifeline: Coordinator, size: int) -> _Pool:
    async def keep_as_it_is(connection: object) -> None:
        """The default would spend a round trip on each release."""

    return await asyncpg.create_pool(
        min_size=0, max_size=size, connect=lifeline.connect, reset=keep_as_it_is
    )


@asynccontextmanager
async def source(url: str) -> AsyncIterator[Source]:
    async with frozen(connect(url)) as snapshot:
        yield Source(snapshot, await _is_in_use(snapshot))


@asynccontextmanager
async def target(url: str) -> AsyncIterator[Destination]:
    raw = await connect(url)
    try:
        await migrate(tables := WholeTables(raw))
        await tables.execute(f"BEGIN; {PATIENTLY}")
        # A replica would go on with the secret and the index of the empty database.
        if await _is_in_use(tables):
            raise Conflict("the target is in use: stop its replicas first")
        await tables.execute("LOCK TABLE store")  # One that starts now waits for the whole copy.
        yield tables
        await tables.execute("COMMIT")
    finally:
        raw.terminate()


async def _is_in_use(database: Reader) -> bool:
    [(schema,)] = await database.fetch("SELECT current_schema()")
    key = lock_key(schema, MAINTENANCE_LEADER_LOCK)
    [(is_free,)] = await database.fetch(
        f"""SELECT CASE WHEN pg_try_advisory_lock_shared({key})
        THEN pg_advisory_unlock_shared({key}) ELSE false END"""
    )
    return not is_free
