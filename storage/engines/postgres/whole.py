"""Reading and loading whole tables of PostgreSQL."""

from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg

from storage.engines import sqlite
from storage.engines.bulk import BATCH_ROWS, batches_by_size, load_all, quoted
from storage.engines.engine import Row, Transaction
from storage.engines.postgres.connection import Connection, Raw
from storage.engines.postgres.failures import explaining_failure
from storage.errors import Invalid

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
