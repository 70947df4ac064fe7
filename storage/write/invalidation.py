"""What a process keeps in memory, and how it learns that a commit has changed it.

Work outside the database that depends on how a transaction ends.
"""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from enum import StrEnum
from typing import NamedTuple

from storage.changelog import ChangeLog, Commit, new_commit_id, sequence_gap
from storage.concurrency import Coalescer
from storage.db.engine import Cluster, Engine, Reader, Transaction
from storage.errors import Failure, Unreachable
from storage.options import StoreOptions

Step = Callable[[], Awaitable[object]]


class TransactionHooks:
    """Steps are added from within a transaction, and run before the next one begins.

    A step must not raise: by then the transaction's fate is settled.
    """

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._if_committed: list[Step] = []
        self._if_undone: list[Step] = []

    def on_commit(self, step: Step) -> None:
        self._if_committed.append(step)

    def on_rollback(self, step: Step) -> None:
        self._if_undone.append(step)

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Goes around a transaction."""
        async with self._turn:
            steps = self._if_undone
            try:
                yield
                steps = self._if_committed
            finally:
                self._if_committed, self._if_undone = [], []
                for step in steps:
                    await step()


_HEAD = "head"
_RETRY_SECONDS = 0.1


class CacheName(StrEnum):
    ACCOUNTS = "accounts"
    DICTIONARIES = "dictionaries"
    EMBEDDING_CONFIGS = "embedding configs"
    ERRANDS = "errands"
    JOBS = "jobs"
    MCP_SESSIONS = "mcp sessions"
    VECTORS = "vectors"
    WEBHOOKS = "webhooks"


class CacheVersions:
    """Each has a version, which rises in the commit that changes it."""

    def __init__(
        self, engine: Engine, log: ChangeLog, aftermath: TransactionHooks, options: StoreOptions
    ) -> None:
        self._engine = engine
        self._log = log
        self._aftermath = aftermath
        self._clock = options.clock
        self._versions = Counter[str]()
        self._server = ""
        """The one that has been found to hold all that this process knows."""
        self._last_commit = Commit(0, 0)
        """The head of the log when this process last caught up."""
        self._reloads: dict[str, Callable[[Reader], Awaitable[None]]] = {}
        self._learning = asyncio.Lock()
        self._has_news = asyncio.Event()
        self._catching_up = Coalescer(self._catch_up)

    def follow(self, topic: CacheName, reload: Callable[[Reader], Awaitable[None]]) -> None:
        """`reload` runs before a new version counts as known. It must not write."""
        self._reloads[topic] = reload

    def version(self, topic: CacheName) -> int:
        return self._versions[topic]

    async def wait_past(self, topic: CacheName, version: int) -> None:
        while self._versions[topic] <= version:
            await self._has_news.wait()

    async def announce(
        self, transaction: Transaction, topic: CacheName, remember: Step | None = None
    ) -> int:
        """Returns the new version. `remember` spares this process the reload."""
        await _raise_version(transaction, topic, 1)
        [(version,)] = await transaction.fetch(
            "SELECT version FROM topics WHERE name = ?", (topic,)
        )

        async def learn() -> None:
            with suppress(Failure):  # The next to catch up reloads it.
                await self._learn(self._engine, topic, version, remember)

        self._aftermath.on_commit(learn)
        return int(version)

    async def load(self) -> None:
        if peers := self._engine.cluster:
            self._server = peers.server
            if await self._engine.fetch("SELECT started FROM server") != [(self._server,)]:
                async with self._engine.transaction() as transaction:
                    await _inherited_by(peers.server, transaction)
        state = await _state_of(self._engine)
        self._versions.update(state.counters)
        self._last_commit = state.latest_commit
        for reload in self._reloads.values():
            await reload(self._engine)

    async def catch_up(self) -> None:
        """Returns once this process knows of all that any replica had committed."""
        if self._engine.cluster:
            await self._catching_up.get(None)

    async def until_caught_up(self) -> None:
        """Waits an outage out."""
        while True:
            with suppress(Failure):
                return await self.catch_up()
            await asyncio.sleep(_RETRY_SECONDS)

    async def catch_up_in(self, transaction: Transaction) -> None:
        """So that what a transaction finds in memory is what it finds in the tables."""
        if self._engine.cluster and not await self._learn_from(transaction):
            raise Unreachable("PostgreSQL has only just come back: try again", retry_after=1)

    async def keep_up(self) -> None:
        """Until it is cancelled. Waiting followers need it, and requests catch up themselves."""
        while peers := self._engine.cluster:
            await peers.wait_for_notify()
            await self.catch_up()

    async def _catch_up(self, _: Sequence[None]) -> Mapping[None, None]:
        while not await self._learn_from(self._engine):
            await self._leave_any_lost_past()
        return {}

    async def _learn_from(self, database: Reader) -> bool:
        """False if the database may lack what it has already told this process."""
        known = self._known()
        counters, latest_commit, has_diverged = await _state_of(database, self._last_commit)
        if known - counters or has_diverged or self._server != self._peers.server:
            return False
        self._last_commit = latest_commit
        # The log comes last, or a stream could send a change to a caller revoked before it.
        for topic in CacheName:
            await self._learn(database, topic, counters[topic])
        self._log.advance(counters[_HEAD])
        return True

    async def _learn(
        self, database: Reader, topic: CacheName, version: int, remember: Step | None = None
    ) -> None:
        if version <= self._versions[topic]:
            return
        async with self._learning:
            if version <= self._versions[topic]:
                return
            if remember and version == self._versions[topic] + 1:
                await remember()
            elif reload := self._reloads.get(topic):
                await reload(database)
            self._versions[topic] = version
            self._has_news.set()
            self._has_news.clear()

    async def _leave_any_lost_past(self) -> None:
        """After a failover to a standby that was behind, followers start over."""
        async with self._engine.transaction() as transaction:
            server, known = self._peers.server, self._known()
            # A replica that knew less may have brought the counters level again by now.
            inherited = await _inherited_by(server, transaction)
            was_behind = server != self._server and known.total() > inherited
            state = await _state_of(transaction, self._last_commit)
            if was_behind or state.has_diverged or known - state.counters:
                await _leap(transaction, sequence_gap(self._clock()))
        self._server = server

    @property
    def _peers(self) -> Cluster:
        assert self._engine.cluster
        return self._engine.cluster

    def _known(self) -> Counter[str]:
        return Counter({**self._versions, _HEAD: self._log.head})


class _State(NamedTuple):
    counters: Counter[str]
    """Each topic's version, and the head of the log."""
    latest_commit: Commit
    has_diverged: bool
    """Whether the log has another commit at the position of the one that was expected."""


async def _state_of(database: Reader, expected: Commit | None = None) -> _State:
    """In one statement, since every request waits for it. A commit of format 1 has the ID 0."""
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
    return _State(counters, latest_commit, has_diverged)


async def _inherited_by(server: str, transaction: Transaction) -> int:
    """What the counters came to when it started. Each replica asks before it writes there."""
    total = (await _state_of(transaction)).counters.total()
    await transaction.execute(
        "UPDATE server SET started = ?, inherited = ? WHERE started != ?", (server, total, server)
    )
    [(inherited,)] = await transaction.fetch("SELECT inherited FROM server")
    return int(inherited)


async def _leap(transaction: Transaction, distance: int) -> None:
    await transaction.execute("DELETE FROM changes")
    await transaction.execute(
        "UPDATE store SET head = head + ?, commit_id = ?", (distance, new_commit_id())
    )
    for topic in CacheName:
        await _raise_version(transaction, topic, distance)
    # So that no other replica leaps for the same loss.
    await transaction.execute("UPDATE server SET inherited = inherited + ?", (distance,))


async def _raise_version(transaction: Transaction, topic: CacheName, distance: int) -> None:
    await transaction.execute(
        """INSERT INTO topics VALUES (?, ?)
        ON CONFLICT (name) DO UPDATE SET version = topics.version + excluded.version""",
        (topic, distance),
    )
