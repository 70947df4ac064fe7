"""Coordination of replicas: leader election by advisory lock, LISTEN/NOTIFY and a heartbeat.

Each replica keeps one dedicated connection, the coordinator connection, which does five jobs:

- Leader election. The leader for a name is the replica that holds its session-level advisory lock.
  PostgreSQL releases the lock with the connection, so a dead leader is replaced at once.
- Liveness. Each replica holds an advisory lock on its own ID, which the others can look up.
- Commit notification. A commit sends NOTIFY, and the other replicas LISTEN for it.
- The heartbeat. It detects an outage, and keeps the server from closing the session as idle.
- Fencing. A replica's other connections are named after its coordinator connection, and any that
  outlives it is terminated. In `pg_stat_activity`, the coordinator's name ends in ` lifeline`.
"""

import asyncio
import logging
import secrets
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Self
from weakref import WeakSet

from storage.concurrency import wait_at_most
from storage.db.engine import Row
from storage.db.postgres.connection import (
    TIMEOUT_SECONDS,
    ConnectionGuard,
    PostgresConnection,
    RawConnection,
    connect_as,
    find_primary,
    lock_key,
    migrate,
    translate_errors,
    unreachable_error,
)
from storage.db.postgres.urls import parse_url
from storage.errors import Failure, Unavailable, Unreachable
from storage.supervisor import supervised

logger = logging.getLogger(__name__)

HEARTBEAT_SECONDS = 1
SESSION_TIMEOUT_SECONDS = 15
"""PostgreSQL disconnects a replica that sends no heartbeat for this long, such as a paused one."""

_SERVER_START = "pg_postmaster_start_time()"
_RECONNECT_SECONDS = 0.25
_GRACE_SECONDS = 5
"""After an outage, other replicas get this long to reconnect before they count as dead."""

# No server timeout ends a connection that stalled in mid-batch while it held the write lock.
_TERMINATE_ORPHANS = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity stray
    WHERE datname = current_database() AND usename = session_user
    AND application_name ~ '^mddbd [0-9a-f]{16}$' AND backend_start < now() - interval '1s'
    AND NOT EXISTS (SELECT 1 FROM pg_stat_activity
        WHERE application_name = stray.application_name || ' lifeline')"""


class Coordinator:
    """A replica's coordinator connection, which implements `Cluster`.

    While it is down, no other connection is attempted, so that every request fails fast.
    """

    def __init__(self, url: str, schema: str) -> None:
        self.replica_id = secrets.randbits(53) + 1
        self.outage: str | None = None
        """Why the server is unreachable, or None while it is connected."""
        self.server_start = ""
        self._url = self._primary_url = url
        self._application_name = ""
        self._schema = schema
        self._channel = f"mddbd_{lock_key(schema, 'commits'):x}"
        self._raw: RawConnection | None = None
        self._other_connections = WeakSet[RawConnection]()
        self._query_lock = asyncio.Lock()
        self._notified = asyncio.Event()
        self._disconnected = asyncio.Event()
        self._grace_ends_at = 0.0

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, guard: ConnectionGuard | None = None) -> AsyncIterator[Self]:
        """Connect, create or migrate the tables, and run the heartbeat until the block ends."""
        if parse_url(url).replaces_channel_binding:
            logger.info("channel_binding=require is met by sslmode=verify-full")
        raw, primary = await find_primary(url)
        try:
            coordinator = cls(url, await migrate(PostgresConnection(raw), guard))
            await coordinator._start_session(raw, primary)
        except BaseException:
            raw.terminate()
            raise
        try:
            async with supervised("PostgreSQL connection", coordinator._maintain_connection):
                yield coordinator
        finally:
            coordinator._disconnect("the database is closing")

    @property
    def write_lock_sql(self) -> str:
        """The statement that takes the global write lock until the transaction ends."""
        # The lock is advisory, since a table lock would keep autovacuum away from that table.
        return f"SELECT pg_advisory_xact_lock({lock_key(self._schema, 'writing')})"

    @property
    def notify_sql(self) -> str:
        """The statement that notifies the other replicas when its transaction commits."""
        return f"NOTIFY {self._channel}, '{self.replica_id}'"

    async def connect(self, *_: object, **__: object) -> RawConnection:
        """Open a connection that closes with the coordinator's. asyncpg's pool calls this."""
        self.raise_if_unreachable()
        disconnected = self._disconnected
        raw = await connect_as(self._application_name, self._primary_url)
        self._other_connections.add(raw)
        if disconnected.is_set():
            raw.terminate()
        return raw

    def raise_if_unreachable(self) -> None:
        """Raise `Unreachable` during an outage."""
        if self.outage:
            raise Unreachable(self.outage, retry_after=1)

    async def wait_for_notify(self) -> None:
        await wait_at_most(HEARTBEAT_SECONDS, self._notified.wait())
        self._notified.clear()

    async def is_alive(self, replica_id: int) -> bool:
        if time.monotonic() < self._grace_ends_at:
            return True
        holders = _lock_holders_sql(lock_key(self._schema, f"replica {replica_id}"))
        return bool(await self._fetch(f"SELECT 1 {holders}"))

    async def run_as_leader(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Leader election: poll for the advisory lock, and run `work` while holding it.

        If the connection is lost, so is the lock: the work is cancelled, and the election resumes.
        """
        key = lock_key(self._schema, name)
        try:
            while True:
                if await self._try_lock(key):
                    logger.info("this replica is now the leader for %s", name)
                    if await _run_until_disconnected(self._disconnected, work):
                        return
                await asyncio.sleep(HEARTBEAT_SECONDS)
        finally:
            if_held_here = f"{_lock_holders_sql(key)} AND pid = pg_backend_pid()"
            with suppress(Failure):
                await self._fetch(f"SELECT pg_advisory_unlock({key}) {if_held_here}")

    async def _try_lock(self, key: int) -> bool:
        try:
            return await self._fetch(f"SELECT pg_try_advisory_lock({key})") == [(True,)]
        except Failure:
            return False

    async def _start_session(self, raw: RawConnection, url: str) -> None:
        """Set up the coordinator connection: name it, take the liveness lock and LISTEN."""

        def on_notify(_connection: object, _process: int, _channel: str, sender: object) -> None:
            if sender != str(self.replica_id):
                self._notified.set()

        # The lock is shared, since the server may still hold this replica's previous session.
        liveness_key = lock_key(self._schema, f"replica {self.replica_id}")
        name = f"mddbd {secrets.token_hex(8)}"
        with translate_errors():
            async with asyncio.timeout(TIMEOUT_SECONDS):
                await raw.execute(
                    f"""SET idle_session_timeout = '{SESSION_TIMEOUT_SECONDS}s';
                    SET application_name = '{name} lifeline';
                    SELECT pg_advisory_lock_shared({liveness_key})"""
                )
                await raw.add_listener(self._channel, on_notify)
                started = await raw.fetchval(f"SELECT {_SERVER_START}")
        self.server_start, self._application_name, self._primary_url = str(started), name, url
        disconnected = asyncio.Event()
        raw.add_termination_listener(lambda _: disconnected.set())
        self._raw, self._disconnected, self.outage = raw, disconnected, None

    async def _maintain_connection(self) -> None:
        """Run the heartbeat, and reconnect after each outage."""
        while True:
            failure = await self._run_heartbeat()
            logger.error("%s", failure)
            self._disconnect(str(failure))
            while not await self._try_reconnect():  # noqa: ASYNC110
                await asyncio.sleep(_RECONNECT_SECONDS)
            logger.info("PostgreSQL is reachable again")
            self._grace_ends_at = time.monotonic() + _GRACE_SECONDS
            self._notified.set()

    async def _run_heartbeat(self) -> Failure:
        """Send heartbeats until the connection is lost, and return the reason."""
        while not self._disconnected.is_set():
            try:
                await self._fetch(_TERMINATE_ORPHANS)
            except Unreachable as failure:
                return failure
            except Failure as failure:  # The server is up, but may forbid the function.
                logger.debug("cannot terminate the connections of dead replicas: %s", failure)
            await wait_at_most(HEARTBEAT_SECONDS, self._disconnected.wait())
        return unreachable_error()

    async def _try_reconnect(self) -> bool:
        raw = None
        try:
            raw, primary = await find_primary(self._url)
            await self._start_session(raw, primary)
        except Unavailable as failure:
            self.outage = str(failure)
        finally:
            if raw and self.outage:
                raw.terminate()
        return not self.outage

    def _disconnect(self, reason: str) -> None:
        self.outage = reason
        self._disconnected.set()
        for raw in filter(None, (self._raw, *self._other_connections)):
            raw.terminate()

    async def _fetch(self, sql: str) -> list[Row]:
        async with self._query_lock:
            self.raise_if_unreachable()
            assert self._raw
            with translate_errors():
                async with asyncio.timeout(TIMEOUT_SECONDS):
                    return await PostgresConnection(self._raw).fetch(sql)


def _lock_holders_sql(key: int) -> str:
    """Return the FROM and WHERE clauses that select the sessions holding an advisory lock."""
    return f"""FROM pg_locks WHERE locktype = 'advisory' AND granted
        AND classid = {key >> 32} AND objid = {key & 0xFFFFFFFF}
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""


async def _run_until_disconnected(
    disconnected: asyncio.Event, work: Callable[[], Awaitable[None]]
) -> bool:
    """Run `work`, cancelling it if the connection is lost. Return whether it finished."""
    work_task = asyncio.ensure_future(work())
    disconnect_task = asyncio.create_task(disconnected.wait())
    try:
        await asyncio.wait([work_task, disconnect_task], return_when=asyncio.FIRST_COMPLETED)
    finally:
        work_task.cancel()
        disconnect_task.cancel()
        await asyncio.wait([work_task, disconnect_task])
    if not work_task.cancelled():
        work_task.result()
    return not work_task.cancelled()
