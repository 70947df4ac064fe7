"""Transaction hooks, and the cache invalidation that is built on them.

A transaction hook runs work outside the database after a commit or a rollback.

Each in-memory cache has a version in the table `topics`, which a transaction increments when it
changes the cached data. The writing process refreshes its cache from a commit hook, and other
replicas do so when they see the new version. The same check detects a failover that lost commits.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from enum import StrEnum
from typing import NamedTuple

from storage.changelog import ChangeLog, Commit, new_commit_id, sequence_gap
from storage.concurrency import Coalescer, Signal
from storage.db.engine import Cluster, Engine, Reader, Transaction
from storage.errors import Failure, Unreachable
from storage.options import StoreOptions
from storage.supervisor import Watchdog

Callback = Callable[[], Awaitable[object]]

_HEAD = "head"
_RETRY_SECONDS = 0.1


class TransactionHooks:
    """Callbacks that run after the current transaction commits or rolls back.

    They are registered inside a transaction, and run before the next one begins. A callback must
    not raise, since the transaction has already ended.
    """

    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._commit_hooks: list[Callback] = []
        self._rollback_hooks: list[Callback] = []

    def on_commit(self, callback: Callback) -> None:
        self._commit_hooks.append(callback)

    def on_rollback(self, callback: Callback) -> None:
        self._rollback_hooks.append(callback)

    @asynccontextmanager
    async def around_transaction(self) -> AsyncIterator[None]:
        """Wrap a transaction, and then run its commit hooks or its rollback hooks."""
        async with self._lock:
            callbacks = self._rollback_hooks
            with Watchdog("writer"):  # Every other write waits for this one.
                try:
                    yield
                    callbacks = self._commit_hooks
                finally:
                    self._commit_hooks, self._rollback_hooks = [], []
                    for callback in callbacks:
                        await callback()


class CacheName(StrEnum):
    """The versioned caches. The values are stored in the table `topics`."""

    ACCOUNTS = "accounts"
    DICTIONARIES = "dictionaries"
    EMBEDDING_CONFIGS = "embedding configs"
    TASK_COMMANDS = "errands"
    GIT_REMOTES = "git remotes"
    JOBS = "jobs"
    MCP_SESSIONS = "mcp sessions"
    MODELS = "models"
    SITES = "sites"
    VECTORS = "vectors"
    WEBHOOKS = "webhooks"


class CacheVersions:
    """Cache invalidation across replicas, by one version counter per cache."""

    def __init__(
        self, engine: Engine, log: ChangeLog, hooks: TransactionHooks, options: StoreOptions
    ) -> None:
        self._engine = engine
        self._log = log
        self._hooks = hooks
        self._clock = options.clock
        self._versions = Counter[str]()
        self._server = ""
        """The PostgreSQL server that was verified to hold every commit this process has seen."""
        self._last_commit = Commit(0, 0)
        """The head of the log when this process last caught up."""
        self._loaders: dict[str, Callable[[Reader], Awaitable[None]]] = {}
        self._refresh_lock = asyncio.Lock()
        self._version_changed = Signal()
        self._catch_up_calls = Coalescer(self._catch_up)

    def register(self, cache: CacheName, reload: Callable[[Reader], Awaitable[None]]) -> None:
        """Register a cache's loader, which must not write. It runs before a new version shows."""
        self._loaders[cache] = reload

    def version(self, cache: CacheName) -> int:
        return self._versions[cache]

    async def wait_past(self, cache: CacheName, version: int) -> None:
        await self._version_changed.wait_until(lambda: self._versions[cache] > version)

    async def invalidate(
        self, transaction: Transaction, cache: CacheName, update: Callback | None = None
    ) -> int:
        """Invalidate a cache by incrementing its version, and return the new version.

        After the commit, `update` brings this process's copy up to date in place of a reload.
        """
        await _increment_version(transaction, cache, 1)
        [(version,)] = await transaction.fetch(
            "SELECT version FROM topics WHERE name = ?", (cache,)
        )

        async def refresh() -> None:
            with suppress(Failure):  # The next catch-up reloads the cache.
                await self._refresh(self._engine, cache, version, update)

        self._hooks.on_commit(refresh)
        return int(version)

    async def load(self) -> None:
        """Read the versions and fill every registered cache, when the store opens."""
        if cluster := self._engine.cluster:
            self._server = cluster.server_start
            if await self._engine.fetch("SELECT started FROM server") != [(self._server,)]:
                async with self._engine.transaction() as transaction:
                    await _counter_total_at_startup(cluster.server_start, transaction)
        state = await _read_counters(self._engine)
        self._versions.update(state.counters)
        self._last_commit = state.latest_commit
        for reload in self._loaders.values():
            await reload(self._engine)

    async def catch_up(self) -> None:
        """Bring the caches and the log's head up to date with every replica's commits."""
        if self._engine.cluster:
            await self._catch_up_calls.get(None)

    async def catch_up_with_retry(self) -> None:
        """Catch up, retrying for as long as the database is unavailable."""
        while True:
            with suppress(Failure):
                return await self.catch_up()
            await asyncio.sleep(_RETRY_SECONDS)

    async def catch_up_in(self, transaction: Transaction) -> None:
        """Catch up inside a transaction, so that the caches agree with the tables that it sees."""
        if self._engine.cluster and not await self._refresh_all(transaction):
            raise Unreachable("PostgreSQL has only just come back: try again", retry_after=1)

    async def follow_notifications(self) -> None:
        """Catch up whenever another replica sends a notification, until cancelled.

        Requests catch up by themselves. This is for consumers that are waiting for a change.
        """
        while cluster := self._engine.cluster:
            await cluster.wait_for_notify()
            await self.catch_up()

    async def _catch_up(self, _: Sequence[None]) -> Mapping[None, None]:
        while not await self._refresh_all(self._engine):
            await self._recover_from_failover()
        return {}

    async def _refresh_all(self, database: Reader) -> bool:
        """Refresh stale caches. Return False if the database may have lost commits seen here."""
        seen = self._seen_counters()
        counters, latest_commit, has_diverged = await _read_counters(database, self._last_commit)
        if seen - counters or has_diverged or self._server != self._cluster.server_start:
            return False
        self._last_commit = latest_commit
        # The log comes last, or a stream could send a change to a caller revoked before it.
        for cache in CacheName:
            await self._refresh(database, cache, counters[cache])
        self._log.advance(counters[_HEAD])
        return True

    async def _refresh(
        self, database: Reader, cache: CacheName, version: int, update: Callback | None = None
    ) -> None:
        if version <= self._versions[cache]:
            return
        async with self._refresh_lock:
            if version <= self._versions[cache]:
                return
            if update and version == self._versions[cache] + 1:
                await update()
            elif reload := self._loaders.get(cache):
                await reload(database)
            self._versions[cache] = version
            self._version_changed.notify_all()

    async def _recover_from_failover(self) -> None:
        """Make the log's consumers start over if a failover to a lagging standby lost commits."""
        async with self._engine.transaction() as transaction:
            server, seen = self._cluster.server_start, self._seen_counters()
            # A replica that had seen less may have advanced the counters past the loss by now.
            inherited = await _counter_total_at_startup(server, transaction)
            was_behind = server != self._server and seen.total() > inherited
            state = await _read_counters(transaction, self._last_commit)
            if was_behind or state.has_diverged or seen - state.counters:
                await _skip_sequence(transaction, sequence_gap(self._clock()))
        self._server = server

    @property
    def _cluster(self) -> Cluster:
        assert self._engine.cluster
        return self._engine.cluster

    def _seen_counters(self) -> Counter[str]:
        return Counter({**self._versions, _HEAD: self._log.head})


class _CounterState(NamedTuple):
    counters: Counter[str]
    """Every cache's version, and the head of the log."""
    latest_commit: Commit
    has_diverged: bool
    """Whether the log has a different commit at the expected commit's position."""


async def _read_counters(database: Reader, expected: Commit | None = None) -> _CounterState:
    """Read the counters in one statement, since every request waits for this.

    A commit written in format 1 has the ID 0, which never counts as divergence.
    """
    rows = await database.fetch(
        f"""SELECT name, version FROM topics UNION ALL SELECT '{_HEAD}', head FROM store
        UNION ALL SELECT 'latest', commit_id FROM store
        UNION ALL SELECT 'diverged', 1 FROM changes
        WHERE position = ? AND commit_id NOT IN (0, ?)""",
        expected or (0, 0),
    )
    counters = Counter[str](dict(rows))
    latest_commit = Commit(counters[_HEAD], counters.pop("latest", 0))
    has_diverged = bool(counters.pop("diverged", 0))
    return _CounterState(counters, latest_commit, has_diverged)


async def _counter_total_at_startup(server: str, transaction: Transaction) -> int:
    """Return the sum of the counters when this server started, and record it if it is new.

    Every replica calls this before its first write to the server.
    """
    total = (await _read_counters(transaction)).counters.total()
    await transaction.execute(
        "UPDATE server SET started = ?, inherited = ? WHERE started != ?", (server, total, server)
    )
    [(inherited,)] = await transaction.fetch("SELECT inherited FROM server")
    return int(inherited)


async def _skip_sequence(transaction: Transaction, distance: int) -> None:
    """Empty the change log and advance every counter, so that no lost number is reused."""
    await transaction.execute("DELETE FROM changes")
    await transaction.execute(
        "UPDATE store SET head = head + ?, commit_id = ?", (distance, new_commit_id())
    )
    for cache in CacheName:
        await _increment_version(transaction, cache, distance)
    # This stops other replicas from skipping ahead again for the same loss.
    await transaction.execute("UPDATE server SET inherited = inherited + ?", (distance,))


async def _increment_version(transaction: Transaction, cache: CacheName, distance: int) -> None:
    await transaction.execute(
        """INSERT INTO topics VALUES (?, ?)
        ON CONFLICT (name) DO UPDATE SET version = topics.version + excluded.version""",
        (cache, distance),
    )
