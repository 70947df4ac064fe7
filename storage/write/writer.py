"""The queue in front of the write path. Writes that wait together share one commit."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from storage.changelog import ChangeLog
from storage.concurrency import map_cooperatively
from storage.db.engine import Engine, Transaction
from storage.documents import Author, Write, WriteResult, positions_of
from storage.errors import Failure, Overloaded, Unavailable, Unreachable
from storage.options import StoreOptions
from storage.write import commit, idempotency
from storage.write.invalidation import CacheVersions, TransactionHooks
from storage.write.prepare import PreparedWrite, draft, resolve_addresses, text_size

_Result = TypeVar("_Result")

_Answer = TypeVar("_Answer", bound=WriteResult | Failure)

IndexBarrier = Callable[..., Awaitable[None]]
"""Takes the log positions of a write, and returns once a search would see them."""

_INLINE_BYTES = 32 * 1024
_GROUP_WRITES = 2000


@dataclass(frozen=True, slots=True)
class _Job:
    drafts: Sequence[PreparedWrite | Failure]
    author: Author
    done: asyncio.Future[list[WriteResult | Failure]]


class WriteHook:
    """The points at which a higher layer takes part in writes. This default only commits them.

    Watched folders replace it with one that refuses a write, or also makes it in the file.
    """

    def __init__(self, options: StoreOptions) -> None:
        self._options = options

    async def before_write(self, collections: Iterable[str], author: Author) -> None:
        """Called in the caller's task, before a write to those collections is queued."""

    async def apply(
        self, transaction: Transaction, drafts: Sequence[PreparedWrite | Failure]
    ) -> list[WriteResult | Failure]:
        """Make the writes in the transaction."""
        return await commit.apply(transaction, drafts, self._options)

    def with_warnings(self, outcomes: list[_Answer]) -> list[_Answer]:
        """Add to committed outcomes whatever went wrong after their commit."""
        return outcomes

    async def before_purge(self, transaction: Transaction, collection: str, author: Author) -> None:
        """Called before a whole collection is erased. Raises a `Failure` to refuse that."""

    async def after_restore(self) -> None:
        """Called once a restore has replaced the tables."""


class Writer:
    """Commits run in tasks of its own, so a caller that is cancelled never cuts one short."""

    def __init__(self, engine: Engine, log: ChangeLog, options: StoreOptions) -> None:
        self._engine = engine
        self._log = log
        self._options = options
        self.transaction_hooks = TransactionHooks()
        self.caches = CacheVersions(engine, log, self.transaction_hooks, options)
        self.hook = WriteHook(options)
        self.index_barrier: IndexBarrier | None = None
        """Awaited before a write is acknowledged, in its caller's task and outside any lock."""
        self._positions: list[int] = []
        """The log positions that the transaction in progress must wait for."""
        self._jobs: deque[_Job] = deque()
        self._tasks: set[asyncio.Task[object]] = set()
        self._is_draining = False
        self._is_closed = False
        self._admitted_writes = 0
        self._admitted_bytes = 0

    async def write(self, writes: Sequence[Write], author: Author) -> list[WriteResult | Failure]:
        size = sum(map(text_size, writes))
        with self._admitted(len(writes), size):
            drafts = await self.draft(writes, author)
            self._check_open()
            job = _Job(drafts, author, asyncio.get_running_loop().create_future())
            self._jobs.append(job)
            if not self._is_draining:
                self._is_draining = True
                self._start(self._drain())
            outcomes = await job.done
        await self.wait_until_searchable(positions_of(outcomes))
        return outcomes

    async def run(self, procedure: Callable[[Transaction], Awaitable[_Result]]) -> _Result:
        """Give a procedure a transaction to itself, for writes that depend on what it reads."""
        positions: list[int] = []

        async def run_alone() -> _Result:
            async with self._transaction(positions) as transaction:
                return await procedure(transaction)

        self._check_open()
        with self._admitted(1, 0):
            result = await asyncio.shield(self._start(run_alone()))
        await self.wait_until_searchable(positions)
        return result

    async def apply(
        self,
        transaction: Transaction,
        writes: Sequence[Write],
        author: Author,
        *,
        exact_addresses: bool = False,
    ) -> list[WriteResult | Failure]:
        """Make writes from within a procedure. Keys that name files need `exact_addresses`."""
        drafts: Sequence[PreparedWrite | Failure] = await self.draft(writes, author)
        if not exact_addresses:
            drafts = await resolve_addresses(transaction, drafts, self._options)
        outcomes = await self.apply_drafts(transaction, drafts)
        await idempotency.save_outcomes(transaction, [(author, outcomes)], self._options)
        return outcomes

    async def apply_drafts(
        self, transaction: Transaction, drafts: Sequence[PreparedWrite | Failure]
    ) -> list[WriteResult | Failure]:
        """Make writes that are already prepared, from within a procedure."""
        outcomes = await self.hook.apply(transaction, drafts)
        self._positions += positions_of(outcomes)
        return outcomes

    async def wait_until_searchable(self, positions: Sequence[int]) -> None:
        if self.index_barrier and positions:
            await self.index_barrier(*positions)

    async def close(self) -> None:
        """Finish what is queued, and refuse the rest."""
        self._is_closed = True
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def draft(self, writes: Sequence[Write], author: Author) -> list[PreparedWrite | Failure]:
        """Check and parse writes, without blocking the event loop."""
        return await map_cooperatively(
            lambda write: draft(write, author, self._options),
            writes,
            is_long=lambda write: text_size(write) > _INLINE_BYTES,
        )

    def _check_open(self) -> None:
        if self._is_closed:
            raise Unavailable("the database is closing, and nothing was written")

    def _start(self, work: Awaitable[_Result]) -> asyncio.Task[_Result]:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    @contextmanager
    def _admitted(self, writes: int, size: int) -> Iterator[None]:
        # A job larger than the queue is let in alone, or it could never be written.
        if self._admitted_writes and (
            self._admitted_writes + writes > self._options.max_queued_writes
            or self._admitted_bytes + size > self._options.max_queued_bytes
        ):
            raise Overloaded(
                "too many writes are waiting (MDDB_MAX_QUEUED_WRITES, MDDB_MAX_QUEUED_BYTES), "
                "and nothing was written: try again shortly"
            )
        self._admitted_writes += writes
        self._admitted_bytes += size
        try:
            yield
        finally:
            self._admitted_writes -= writes
            self._admitted_bytes -= size

    async def _drain(self) -> None:
        try:
            while self._jobs:
                if group := self._next_group():
                    await self._commit(group)
        finally:
            self._is_draining = False

    def _next_group(self) -> list[_Job]:
        group: list[_Job] = []
        writes = 0
        while self._jobs and writes < _GROUP_WRITES:
            job = self._jobs.popleft()
            if not job.done.cancelled():
                group.append(job)
                writes += len(job.drafts)
        return group

    async def _commit(self, group: Sequence[_Job]) -> None:
        drafts = [each for job in group for each in job.drafts]
        try:
            async with self._transaction([]) as transaction:
                resolved = await resolve_addresses(transaction, drafts, self._options)
                outcomes = iter(await self.hook.apply(transaction, resolved))
                answers = [(job.author, list(islice(outcomes, len(job.drafts)))) for job in group]
                await idempotency.save_outcomes(transaction, answers, self._options)
        except Exception as error:
            # One job may be to blame, as when it alone overfills the disk. But a commit that
            # lost its server may have been made, and must not be made twice.
            is_retried = len(group) > 1 and not isinstance(error, Unreachable)
            for job in group:
                if is_retried:
                    await self._commit([job])
                elif not job.done.cancelled():
                    job.done.set_exception(error)
            return
        for job, (_, own_outcomes) in zip(group, answers, strict=True):
            if not job.done.cancelled():
                job.done.set_result(self.hook.with_warnings(own_outcomes))

    @asynccontextmanager
    async def _transaction(self, positions: list[int]) -> AsyncIterator[Transaction]:
        async with self.transaction_hooks.following():
            async with self._engine.transaction() as transaction:
                await self.caches.catch_up_in(transaction)
                self._positions, old_head = positions, self._log.head
                yield transaction
                if (head := await commit.head_in(transaction)) > old_head:
                    positions.append(head)
            self._log.advance(head)
