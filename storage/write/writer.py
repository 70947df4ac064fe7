"""The single writer, with group commit: writes that queue up together share one transaction.

Each request in a group commit is one change set, and so is each procedure.
"""

import asyncio
from collections import deque
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from storage.changelog import ChangeLog
from storage.concurrency import Signal
from storage.db.engine import Engine, Reader, Transaction
from storage.documents import Author, Write, WriteResult, written_positions
from storage.errors import Failure, Overloaded, Unavailable, Unreachable
from storage.options import StoreOptions
from storage.read.cache import RowCache
from storage.write import attachments, commit, idempotency
from storage.write.attachments import PreparedFolderMove
from storage.write.invalidation import CacheVersions, TransactionHooks
from storage.write.parsing import TextParser
from storage.write.prepare import PreparedWrite, prepare_writes, resolve_refs, text_size
from storage.write.rederive import Rederiver

_Result = TypeVar("_Result")
_ResultOrFailure = TypeVar("_ResultOrFailure", bound=WriteResult | Failure)

IndexBarrier = Callable[..., Awaitable[None]]
"""A function that takes a write's log positions, and returns once a search would see them."""

_MAX_GROUP_COMMIT_WRITES = 2000
"""A group commit takes no further request once it holds this many writes."""


@dataclass(frozen=True, slots=True)
class _WriteRequest:
    """One caller's writes, waiting for the next group commit."""

    prepared_writes: Sequence[PreparedWrite | Failure]
    author: Author
    done: asyncio.Future[list[WriteResult | Failure]]


class WriteHook:
    """The extension points of the write path. This default only commits the writes.

    Watched folders install a subclass that rejects a write or writes it back to the file.
    """

    def __init__(self, options: StoreOptions) -> None:
        self._options = options

    async def before_write(self, collections: Iterable[str], author: Author) -> None:
        """Run in the caller's task, before a write to those collections is queued."""

    async def apply(
        self,
        transaction: Transaction,
        prepared_writes: Sequence[PreparedWrite | Failure],
        folder_moves: Sequence[PreparedFolderMove] = (),
    ) -> list[WriteResult | Failure]:
        """Apply the writes in the transaction. A folder move that cannot be made raises."""
        results = await commit.apply(transaction, prepared_writes, self._options)
        if folder_moves:
            await attachments.move(transaction, folder_moves, self._options.clock())
        return results

    async def check(
        self,
        database: Reader,
        prepared_writes: Sequence[PreparedWrite | Failure],
        folder_moves: Sequence[PreparedFolderMove] = (),
    ) -> list[WriteResult | Failure]:
        """Return or raise what `apply` would, and change nothing."""
        await attachments.check_moves(database, folder_moves)
        return await commit.check(database, prepared_writes, self._options)

    def with_warnings(self, results: list[_ResultOrFailure]) -> list[_ResultOrFailure]:
        """Add a warning to each committed result for which a post-commit step failed."""
        return results

    async def before_purge(self, transaction: Transaction, collection: str, author: Author) -> None:
        """Run before a whole collection is erased. Raise a `Failure` to prevent that."""

    async def after_restore(self) -> None:
        """Run after a restore has replaced the tables."""


class Writer:
    """Runs every write transaction, behind a bounded queue.

    Commits run in the writer's own tasks, so cancelling a caller never interrupts one.
    """

    def __init__(self, engine: Engine, log: ChangeLog, options: StoreOptions) -> None:
        self._engine = engine
        self._log = log
        self._options = options
        self.transaction_hooks = TransactionHooks()
        self.caches = CacheVersions(engine, log, self.transaction_hooks, options)
        self.row_cache = RowCache(is_enabled=not engine.cluster)
        """It is off on a replica, which does not hear of every transaction of the others."""
        self.hook = WriteHook(options)
        self.parser = TextParser(options)
        self.rederiver = Rederiver(engine, self.caches, self.parser, self.run)
        self.index_barrier: IndexBarrier | None = None
        """The barrier awaited before a write is acknowledged, in the caller's task and unlocked."""
        self.on_group_committed: Callable[[Sequence[WriteResult]], None] | None = None
        """Called with those results of a group commit that logged a change, in the log's order."""
        self._positions: list[int] = []
        """The log positions that the transaction in progress must wait for."""
        self._summary: str | None = None
        """The summary of the change set that the procedure in progress makes."""
        self._paused: set[str] = set()
        self._resumed = Signal()
        self._queue: deque[_WriteRequest] = deque()
        self._tasks: set[asyncio.Task[object]] = set()
        self._is_draining = False
        self._is_closed = False
        self._admitted_writes = 0
        self._admitted_bytes = 0

    async def write(self, writes: Sequence[Write], author: Author) -> list[WriteResult | Failure]:
        """Prepare the writes, queue them for the next group commit, and return their results."""
        size = sum(map(text_size, writes))
        with self._admit(len(writes), size):
            prepared_writes = await self.prepare(writes, author)
            while self._paused and any(write.ref.collection in self._paused for write in writes):
                await self._resumed.wait()
            results = await self._enqueue(prepared_writes, author)
        await self.wait_until_searchable(written_positions(results))
        return results

    async def run(
        self,
        procedure: Callable[[Transaction], Awaitable[_Result]],
        *,
        keeps_row_cache: bool = False,
    ) -> _Result:
        """Run a procedure in a transaction of its own, for writes that depend on what it reads.

        Set `keeps_row_cache` only for a procedure that changes no document.
        """
        result, positions = await self.commit(procedure, keeps_row_cache=keeps_row_cache)
        await self.wait_until_searchable(positions)
        return result

    async def commit(
        self,
        procedure: Callable[[Transaction], Awaitable[_Result]],
        *,
        keeps_row_cache: bool = False,
    ) -> tuple[_Result, list[int]]:
        """Run a procedure, and return its result and the log positions to wait for."""
        positions: list[int] = []

        async def run_in_transaction() -> _Result:
            async with self._transaction(
                positions, is_change_set=True, keeps_row_cache=keeps_row_cache
            ) as transaction:
                return await procedure(transaction)

        self._check_open()
        with self._admit(1, 0):
            return await asyncio.shield(self._start(run_in_transaction())), positions

    def set_summary(self, summary: str) -> None:
        """Describe the change set of the procedure that calls this."""
        self._summary = summary

    @asynccontextmanager
    async def paused(self, collections: Collection[str]) -> AsyncIterator[None]:
        """Commit the queued writes, and hold back new ones to some collections. Procedures go on.

        A collection must not be paused twice at once.
        """
        self._paused.update(collections)
        try:
            await self._enqueue([], Author("", ""))
            yield
        finally:
            self._paused.difference_update(collections)
            self._resumed.notify_all()

    async def apply(
        self,
        transaction: Transaction,
        writes: Sequence[Write],
        author: Author,
        *,
        exact_refs: bool = False,
    ) -> list[WriteResult | Failure]:
        """Apply writes from inside a procedure.

        `exact_refs` skips resolving refs to their stored spelling, for keys that name files.
        """
        prepared_writes: Sequence[PreparedWrite | Failure] = await self.prepare(writes, author)
        if not exact_refs:
            prepared_writes = await resolve_refs(transaction, prepared_writes, self._options)
        results = await self.apply_prepared(transaction, prepared_writes)
        await idempotency.save_results(transaction, [(author, results)], self._options)
        return results

    async def apply_prepared(
        self,
        transaction: Transaction,
        prepared_writes: Sequence[PreparedWrite | Failure],
        folder_moves: Sequence[PreparedFolderMove] = (),
    ) -> list[WriteResult | Failure]:
        """Apply prepared writes from inside a procedure."""
        results = await self._apply_with_hook(transaction, prepared_writes, folder_moves)
        self._positions += written_positions(results)
        return results

    async def find_previous_result(self, transaction: Transaction, author: Author) -> Any:
        """Return a procedure's saved result if its idempotency key was committed, or else None.

        The first attempt may still be waiting for the index, so the repeat then waits too.
        """
        if (result := await idempotency.find(transaction, author)) is not None:
            self._positions.append(self._log.head)
        return result

    async def wait_until_searchable(self, positions: Sequence[int]) -> None:
        if self.index_barrier and positions:
            await self.index_barrier(*positions)

    async def close(self) -> None:
        """Finish the queued writes, and reject new ones."""
        self._is_closed = True
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def prepare(
        self, writes: Sequence[Write | Failure], author: Author
    ) -> list[PreparedWrite | Failure]:
        """Validate and parse writes without blocking the event loop."""
        return await prepare_writes(writes, author, self.parser, self._options)

    def _enqueue(
        self, prepared_writes: Sequence[PreparedWrite | Failure], author: Author
    ) -> Awaitable[list[WriteResult | Failure]]:
        self._check_open()
        request = _WriteRequest(prepared_writes, author, asyncio.get_running_loop().create_future())
        self._queue.append(request)
        if not self._is_draining:
            self._is_draining = True
            self._start(self._drain())
        return request.done

    async def _apply_with_hook(
        self,
        transaction: Transaction,
        prepared_writes: Sequence[PreparedWrite | Failure],
        folder_moves: Sequence[PreparedFolderMove] = (),
    ) -> list[WriteResult | Failure]:
        refs = (
            prepared.write.ref
            for prepared in prepared_writes
            if isinstance(prepared, PreparedWrite)
        )
        await self.rederiver.before_write(transaction, refs)
        return await self.hook.apply(transaction, prepared_writes, folder_moves)

    def _check_open(self) -> None:
        if self._is_closed:
            raise Unavailable("the database is closing, and nothing was written")

    def _start(self, work: Awaitable[_Result]) -> asyncio.Task[_Result]:
        task = asyncio.ensure_future(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    @contextmanager
    def _admit(self, writes: int, size: int) -> Iterator[None]:
        """Count a request against the queue's limits, or raise `Overloaded` as backpressure."""
        # An empty queue admits a request of any size, or a large one could never be written.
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
            while group := self._next_group():
                await self._commit_group(group)
        finally:
            self._is_draining = False

    def _next_group(self) -> list[_WriteRequest]:
        group: list[_WriteRequest] = []
        writes = 0
        while self._queue and writes < _MAX_GROUP_COMMIT_WRITES:
            request = self._queue.popleft()
            if not request.done.cancelled():
                group.append(request)
                writes += len(request.prepared_writes)
        return group

    async def _commit_group(self, group: Sequence[_WriteRequest]) -> None:
        """Commit a group of requests in one transaction. If that fails, retry them one by one."""
        prepared_writes = [write for request in group for write in request.prepared_writes]
        try:
            async with self._transaction([]) as transaction:
                resolved = await resolve_refs(transaction, prepared_writes, self._options)
                results = await self._apply_with_hook(transaction, resolved)
                remaining = iter(results)
                results_by_request = [
                    (request.author, list(islice(remaining, len(request.prepared_writes))))
                    for request in group
                ]
                await idempotency.save_results(transaction, results_by_request, self._options)
                await _save_batches(transaction, (own for _, own in results_by_request))
        except Exception as error:
            # One request may be the cause, as when it alone fills the disk. But a commit whose
            # connection was lost may have succeeded, and must not be repeated.
            is_retried = len(group) > 1 and not isinstance(error, Unreachable)
            for request in group:
                if is_retried:
                    await self._commit_group([request])
                elif not request.done.cancelled():
                    request.done.set_exception(error)
            return
        if self.on_group_committed and (logged := _logged(results)):
            self.on_group_committed(logged)
        for request, (_, own_results) in zip(group, results_by_request, strict=True):
            if not request.done.cancelled():
                request.done.set_result(self.hook.with_warnings(own_results))

    @asynccontextmanager
    async def _transaction(
        self, positions: list[int], *, is_change_set: bool = False, keeps_row_cache: bool = False
    ) -> AsyncIterator[Transaction]:
        """Open a transaction with its hooks, and publish the log's new head once it commits."""
        async with self.transaction_hooks.around_transaction():
            async with self._engine_transaction(keeps_row_cache) as transaction:
                await self.caches.catch_up_in(transaction)
                self._positions, self._summary, old_head = positions, None, self._log.head
                yield transaction
                if (head := await commit.read_head(transaction)) > old_head:
                    positions.append(head)
                    # A restore moves the head, and logs no change.
                    if is_change_set and await _is_logged(transaction, old_head + 1):
                        change_set = (old_head + 1, head, self._summary)
                        await commit.save_change_sets(transaction, [change_set])
            self._log.advance(head)

    @asynccontextmanager
    async def _engine_transaction(self, keeps_row_cache: bool) -> AsyncIterator[Transaction]:
        with nullcontext() if keeps_row_cache else self.row_cache.suspended():
            async with self._engine.transaction() as transaction:
                yield transaction


def _logged(results: Iterable[WriteResult | Failure]) -> list[WriteResult]:
    return [result for result in results if isinstance(result, WriteResult) and result.kind]


async def _save_batches(
    transaction: Transaction, requests: Iterable[Sequence[WriteResult | Failure]]
) -> None:
    """Record the change set of each request that had several writes."""
    change_sets = []
    for results in requests:
        if len(results) > 1 and (logged := _logged(results)):
            change_sets.append((logged[0].position, logged[-1].position, None))
    await commit.save_change_sets(transaction, change_sets)


async def _is_logged(transaction: Transaction, position: int) -> bool:
    return bool(await transaction.fetch("SELECT 1 FROM changes WHERE position = ?", (position,)))
