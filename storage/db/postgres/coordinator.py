"""The one connection that a replica keeps: it hears of commits, and holds the replica's locks.

PostgreSQL lets a lock go with its connection, so a dead replica's duties are free at once. A
replica's other connections are named after its lifeline, and any that outlives it is ended.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Self
from weakref import WeakSet

from storage.db.engine import Row
from storage.db.postgres.connection import (
    PATIENCE_SECONDS,
    Connection,
    Raw,
    connect_as,
    explaining_failure,
    find_primary,
    lock_key,
    migrate,
    unreachable,
)
from storage.db.postgres.urls import parse_url
from storage.errors import Failure, Unavailable, Unreachable
from storage.supervisor import supervised

logger = logging.getLogger(__name__)

BEAT_SECONDS = 1
SILENCE_SECONDS = 15
"""PostgreSQL cuts off a replica that is silent for so long, as a frozen one is."""

_SERVER_START = "pg_postmaster_start_time()"
_RECONNECT_SECONDS = 0.25
_SETTLING_SECONDS = 5
"""After an outage, the others get this long to come back before they count as gone."""

# No timeout ends a connection that stopped in the middle of a batch, with the lock on writing.
_END_THE_STRAYS = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity stray
    WHERE datname = current_database() AND usename = session_user
    AND application_name ~ '^mddbd [0-9a-f]{16}$' AND backend_start < now() - interval '1s'
    AND NOT EXISTS (SELECT 1 FROM pg_stat_activity
        WHERE application_name = stray.application_name || ' lifeline')"""


class Coordinator:
    """While it is down, no other connection is tried, so that every request fails quickly."""

    def __init__(self, url: str, schema: str) -> None:
        self.number = secrets.randbits(53) + 1
        self.outage: str | None = None
        self.server = ""
        self._url = self._url_of_primary = url
        self._name = ""
        self._schema = schema
        self._channel = f"mddbd_{lock_key(schema, 'commits'):x}"
        self._raw: Raw | None = None
        self._others = WeakSet[Raw]()
        self._turn = asyncio.Lock()
        self._stirred = asyncio.Event()
        self._is_cut = asyncio.Event()
        self._settled_at = 0.0

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator[Self]:
        """Creates or upgrades the tables."""
        if parse_url(url).replaces_channel_binding:
            logger.info("channel_binding=require is met by sslmode=verify-full")
        raw, primary = await find_primary(url)
        try:
            lifeline = cls(url, await migrate(Connection(raw)))
            await lifeline._hold(raw, primary)
        except BaseException:
            raw.terminate()
            raise
        try:
            async with supervised("PostgreSQL connection", lifeline._keep):
                yield lifeline
        finally:
            lifeline._cut("the database is closing")

    @property
    def lock_on_writing(self) -> str:
        """The statement that takes it until the transaction ends."""
        # One on a table would keep autovacuum away from that table.
        return f"SELECT pg_advisory_xact_lock({lock_key(self._schema, 'writing')})"

    @property
    def announcement(self) -> str:
        """The statement that stirs the others when its transaction commits."""
        return f"NOTIFY {self._channel}, '{self.number}'"

    async def connect(self, *_: object, **__: object) -> Raw:
        """Another connection, which goes when the lifeline does. It suits asyncpg's pool."""
        self.check()
        is_cut = self._is_cut
        self._others.add(raw := await connect_as(self._name, self._url_of_primary))
        if is_cut.is_set():
            raw.terminate()
        return raw

    def check(self) -> None:
        if self.outage:
            raise Unreachable(self.outage, retry_after=1)

    async def wait_for_notify(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(BEAT_SECONDS):
                await self._stirred.wait()
        self._stirred.clear()

    async def is_present(self, number: int) -> bool:
        holders = _holders_of(lock_key(self._schema, f"replica {number}"))
        return time.monotonic() < self._settled_at or bool(await self._ask(f"SELECT 1 {holders}"))

    async def run_as_leader(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        key = lock_key(self._schema, name)
        try:
            while True:
                if await self._took(key):
                    logger.info("this replica now sees to %s", name)
                    if await _finished_before(self._is_cut, work):
                        return
                await asyncio.sleep(BEAT_SECONDS)
        finally:
            if_held_here = f"{_holders_of(key)} AND pid = pg_backend_pid()"
            with suppress(Failure):
                await self._ask(f"SELECT pg_advisory_unlock({key}) {if_held_here}")

    async def _took(self, key: int) -> bool:
        try:
            return await self._ask(f"SELECT pg_try_advisory_lock({key})") == [(True,)]
        except Failure:
            return False

    async def _hold(self, raw: Raw, url: str) -> None:
        def stir(_connection: object, _process: int, _channel: str, sender: object) -> None:
            if sender != str(self.number):
                self._stirred.set()

        # Shared, since the server may not yet have missed this replica's last connection.
        presence = lock_key(self._schema, f"replica {self.number}")
        name = f"mddbd {secrets.token_hex(8)}"
        with explaining_failure():
            async with asyncio.timeout(PATIENCE_SECONDS):
                await raw.execute(
                    f"""SET idle_session_timeout = '{SILENCE_SECONDS}s';
                    SET application_name = '{name} lifeline';
                    SELECT pg_advisory_lock_shared({presence})"""
                )
                await raw.add_listener(self._channel, stir)
                started = await raw.fetchval(f"SELECT {_SERVER_START}")
        self.server, self._name, self._url_of_primary = str(started), name, url
        is_cut = asyncio.Event()
        raw.add_termination_listener(lambda _: is_cut.set())
        self._raw, self._is_cut, self.outage = raw, is_cut, None

    async def _keep(self) -> None:
        while True:
            failure = await self._until_lost()
            logger.error("%s", failure)
            self._cut(str(failure))
            while not await self._came_back():  # noqa: ASYNC110
                await asyncio.sleep(_RECONNECT_SECONDS)
            logger.info("PostgreSQL answers again")
            self._settled_at = time.monotonic() + _SETTLING_SECONDS
            self._stirred.set()

    async def _until_lost(self) -> Failure:
        while not self._is_cut.is_set():
            try:
                await self._ask(_END_THE_STRAYS)
            except Unreachable as failure:
                return failure
            except Failure as failure:  # As when the function is barred. The server has answered.
                logger.debug("the connections of lost replicas were not ended: %s", failure)
            with suppress(TimeoutError):
                async with asyncio.timeout(BEAT_SECONDS):
                    await self._is_cut.wait()
        return unreachable()

    async def _came_back(self) -> bool:
        raw = None
        try:
            raw, primary = await find_primary(self._url)
            await self._hold(raw, primary)
        except Unavailable as failure:
            self.outage = str(failure)
        finally:
            if raw and self.outage:
                raw.terminate()
        return not self.outage

    def _cut(self, reason: str) -> None:
        self.outage = reason
        self._is_cut.set()
        for raw in filter(None, (self._raw, *self._others)):
            raw.terminate()

    async def _ask(self, sql: str) -> list[Row]:
        async with self._turn:
            self.check()
            assert self._raw
            with explaining_failure():
                async with asyncio.timeout(PATIENCE_SECONDS):
                    return await Connection(self._raw).fetch(sql)


def _holders_of(key: int) -> str:
    return f"""FROM pg_locks WHERE locktype = 'advisory' AND granted
        AND classid = {key >> 32} AND objid = {key & 0xFFFFFFFF}
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


async def _finished_before(is_cut: asyncio.Event, work: Callable[[], Awaitable[None]]) -> bool:
    working, cut = asyncio.ensure_future(work()), asyncio.create_task(is_cut.wait())
    try:
        await asyncio.wait([working, cut], return_when=asyncio.FIRST_COMPLETED)
    finally:
        working.cancel()
        cut.cancel()
        await asyncio.wait([working, cut])
    if not working.cancelled():
        working.result()
    return not working.cancelled()
