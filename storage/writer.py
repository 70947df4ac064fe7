"""The queue in front of the write path. Writes that wait together share one commit."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from storage.concurrency.offload import map_in_turns
from storage.documents import Author
from storage.engines.engine import Engine, Transaction
from storage.errors import Failure, Overloaded, Unavailable, Unreachable
from storage.folders.bindings import WATCHER, Bindings, Folder
from storage.folders.gate import Gate
from storage.folders.outbox import Outbox
from storage.log import ChangeLog
from storage.options import StoreOptions
from storage.writes import Outcome, Write
from storage.writing import commit, receipts
from storage.writing.aftermath import Aftermath
from storage.writing.drafts import Draft, draft, resolve_addresses, text_size
from storage.writing.topics import Topics

_Result = TypeVar("_Result")

_INLINE_BYTES = 32 * 1024
_GROUP_WRITES = 2000


@dataclass(frozen=True, slots=True)
class _Job:
    drafts: Sequence[Draft | Failure]
    author: Author
    done: asyncio.Future[list[Outcome | Failure]]


class Writer:
    """Commits run in tasks of its own, so a caller that is cancelled never cuts one short."""

    def __init__(self, path: Path, engine: Engine, log: ChangeLog, options: StoreOptions) -> None:
        self._engine = engine
        self._log = log
        self._options = options
        self.aftermath = Aftermath()
        self.topics = Topics(engine, log, self.aftermath, options)
        self._outbox = Outbox(engine, log.identity)
        self.bindings = Bindings(path, self.aftermath, options)
        self.gate = Gate(self.bindings, self._outbox, self.aftermath, options)
        self._jobs: deque[_Job] = deque()
        self._tasks: set[asyncio.Task[object]] = set()
        self._is_draining = False
        self._is_closed = False
        self._admitted_writes = 0
        self._admitted_bytes = 0

    async def write(self, writes: Sequence[Write], author: Author) -> list[Outcome | Failure]:
        size = sum(map(text_size, writes))
        with self._admitted(len(writes), size):
            drafts = await self._draft(writes, author)
            self._check_open()
            job = _Job(drafts, author, asyncio.get_running_loop().create_future())
            self._jobs.append(job)
            if not self._is_draining:
                self._is_draining = True
                self._start(self._drain())
            return await job.done

    async def run(self, procedure: Callable[[Transaction], Awaitable[_Result]]) -> _Result:
        """Give a procedure a transaction to itself, for writes that depend on what it reads."""

        async def run_alone() -> _Result:
            async with self._transaction() as transaction:
                return await procedure(transaction)

        self._check_open()
        with self._admitted(1, 0):
            return await asyncio.shield(self._start(run_alone()))

    async def apply(
        self, transaction: Transaction, writes: Sequence[Write], author: Author
    ) -> list[Outcome | Failure]:
        """Make writes from within a procedure."""
        drafts: Sequence[Draft | Failure] = await self._draft(writes, author)
        if author is not WATCHER:  # Its keys are the exact names of files.
            drafts = await resolve_addresses(transaction, drafts, self._options)
        outcomes = await self.gate.apply(transaction, drafts)
        await receipts.save_outcomes(transaction, [(author, outcomes)], self._options)
        return outcomes

    async def finish_files(self, folder: Folder, staged: Sequence[str]) -> bool:
        """Finish or clear away what a crash left in a folder. True if there was anything."""
        strays = self._outbox.own(folder, staged)

        async def finish_next(transaction: Transaction) -> None:
            self.aftermath.if_committed(partial(self._outbox.finish, folder, strays))

        if is_needed := bool(strays or await self._outbox.pending(folder)):
            await self.run(finish_next)
        return is_needed

    async def close(self) -> None:
        """Finish what is queued, and refuse the rest."""
        self._is_closed = True
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _draft(self, writes: Sequence[Write], author: Author) -> list[Draft | Failure]:
        return await map_in_turns(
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
            async with self._transaction() as transaction:
                resolved = await resolve_addresses(transaction, drafts, self._options)
                outcomes = iter(await self.gate.apply(transaction, resolved))
                answers = [(job.author, list(islice(outcomes, len(job.drafts)))) for job in group]
                await receipts.save_outcomes(transaction, answers, self._options)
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
                job.done.set_result(self.gate.with_warnings(own_outcomes))

    @asynccontextmanager
    async def _transaction(self) -> AsyncIterator[Transaction]:
        async with self.aftermath.following():
            async with self._engine.transaction() as transaction:
                await self.topics.catch_up_in(transaction)
                yield transaction
                head = await commit.head_in(transaction)
            self._log.advance(head)
