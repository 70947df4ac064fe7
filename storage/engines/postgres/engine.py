"""PostgreSQL behind the interface of `storage.engines.engine`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Self, TypeAlias

import asyncpg

from storage.engines import sqlite
from storage.engines.engine import Parameters, Pour, Row, Transaction
from storage.engines.postgres import whole
from storage.engines.postgres.connection import Connection
from storage.engines.postgres.failures import explaining_failure
from storage.engines.postgres.lifeline import Lifeline
from storage.errors import Failure, Unavailable, Unreachable

READERS = 8

_Pool: TypeAlias = "asyncpg.Pool[asyncpg.Record]"


class PostgresEngine:
    def __init__(self, lifeline: Lifeline, readers: _Pool, writer: _Pool) -> None:
        self.write_failure: str | None = None
        self.peers = lifeline
        self._readers = readers
        self._writer = writer
        self._writing = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator[Self]:
        """Creates or upgrades the tables."""
        async with Lifeline.open(url) as lifeline:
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
                await connection.execute(f"BEGIN; {self.peers.lock_on_writing}")
                yield connection
                await self._commit(connection)
            except BaseException as error:
                if isinstance(error.__cause__, asyncpg.PostgresError) and _is_lasting(error):
                    self.write_failure = str(error)
                with suppress(Failure):  # The server undoes what a lost connection began.
                    await connection.execute("ROLLBACK")
                raise
            self.write_failure = None

    def frozen(self) -> AbstractAsyncContextManager[whole.WholeTables]:
        return whole.frozen(self.peers.connect())

    async def write_out(self, file: Path) -> None:
        async with self.frozen() as snapshot:
            await whole.write_out(snapshot, file)

    @asynccontextmanager
    async def attached(self, file: Path) -> AsyncIterator[Pour]:
        async with sqlite.frozen(file) as other:
            yield partial(whole.pour, other)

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
            await connection.execute(f"{self.peers.announcement}; COMMIT")
        except Unreachable as failure:
            raise Unreachable(
                "PostgreSQL went away in the middle of this write, which was made whole or not "
                "at all: check before you repeat it"
            ) from failure

    @asynccontextmanager
    async def _borrowed(self, pool: _Pool) -> AsyncIterator[Connection]:
        self.peers.check()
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


async def _pool(lifeline: Lifeline, size: int) -> _Pool:
    async def keep_as_it_is(connection: object) -> None:
        """The default would spend a round trip on each release."""

    return await asyncpg.create_pool(
        min_size=0, max_size=size, connect=lifeline.connect, reset=keep_as_it_is
    )
