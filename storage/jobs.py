"""The line of jobs. All of it is in the database, so any process can go on where one stopped."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from storage.db.engine import Reader, Transaction
from storage.documents import Author, Write, WriteResult
from storage.errors import Failure, Overloaded
from storage.options import StoreOptions
from storage.tasks import Task, Tasks, put_task, tasks_where
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

Outcomes = Sequence[WriteResult | Failure]


class PendingJob(NamedTuple):
    """A job that is not yet closed."""

    id: str
    finished: bool
    terms: str
    """Opaque here, as a step's documents are."""


class JobBatch(NamedTuple):
    job_id: str
    number: int
    documents: bytes


class Jobs:
    def __init__(
        self,
        database: Reader,
        tasks: Tasks,
        writer: Writer,
        options: StoreOptions,
    ) -> None:
        self._database = database
        self._tasks = tasks
        self._writer = writer
        self._options = options

    async def add(self, task: Task, terms: str, steps: Sequence[bytes], *, most: int) -> None:
        """Raises `Overloaded` if that many are open, or their steps leave no room."""

        async def add(transaction: Transaction) -> None:
            await self._tasks.make_room(transaction)
            await self._check_room(transaction, sum(map(len, steps)), most)
            await put_task(transaction, task)
            await transaction.execute("INSERT INTO job_orders VALUES (?, ?)", (task.id, terms))
            await transaction.execute_many(
                "INSERT INTO job_steps VALUES (?, ?, ?, ?)",
                [(task.id, number, len(step), step) for number, step in enumerate(steps)],
            )
            await self._writer.caches.announce(transaction, CacheName.JOBS)

        await self._writer.run(add)

    async def orders(self) -> list[PendingJob]:
        """By id."""
        rows = await self._database.fetch(
            "SELECT id, finished, terms FROM job_orders JOIN tasks ON id = task_id ORDER BY id"
        )
        return [PendingJob(job_id, bool(finished), terms) for job_id, finished, terms in rows]

    async def next_step(self, job_id: str) -> JobBatch | None:
        rows = await self._database.fetch(
            "SELECT step, documents FROM job_steps WHERE task_id = ? ORDER BY step LIMIT 1",
            (job_id,),
        )
        return JobBatch(job_id, *rows[0]) if rows else None

    async def take(
        self,
        step: JobBatch,
        writes: Sequence[Write],
        author: Author,
        progress: Callable[[Task, Outcomes], Task],
    ) -> Outcomes:
        """The step goes in the commit of its writes and their count, so it is taken only once.

        Nothing is written if it has gone already.
        """
        row, key = "FROM job_steps WHERE task_id = ? AND step = ?", (step.job_id, step.number)

        async def take(transaction: Transaction) -> list[WriteResult | Failure]:
            if not await transaction.fetch(f"SELECT 1 {row}", key):
                return []
            await transaction.execute(f"DELETE {row}", key)
            outcomes = await self._writer.apply(transaction, writes, author)
            [task] = await tasks_where(transaction, "id = ?", step.job_id)
            await put_task(transaction, progress(task, outcomes))
            return outcomes

        await self._writer.hook.before_write({each.address.collection for each in writes}, author)
        return self._writer.hook.with_warnings(await self._writer.run(take))

    async def end(self, job_id: str, ending: Callable[[Task], Task]) -> None:
        """Drops the steps that are left. A job that has finished stays as it is."""

        async def end(transaction: Transaction) -> None:
            for task in await tasks_where(transaction, "id = ? AND finished = 0", job_id):
                await transaction.execute("DELETE FROM job_steps WHERE task_id = ?", (job_id,))
                await put_task(transaction, ending(task))
                await self._writer.caches.announce(transaction, CacheName.JOBS)

        await self._writer.run(end)

    async def close(self, task: Task) -> None:
        """Saves the last word on a job that has finished, and forgets its terms."""
        row = "FROM job_orders WHERE task_id = ?"

        async def close(transaction: Transaction) -> None:
            if await transaction.fetch(f"SELECT 1 {row}", (task.id,)):
                await transaction.execute(f"DELETE {row}", (task.id,))
                await put_task(transaction, task)

        await self._writer.run(close)

    async def _check_room(self, transaction: Transaction, size: int, most: int) -> None:
        [(count, held)] = await transaction.fetch(
            """SELECT (SELECT count(*) FROM job_orders),
            (SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM job_steps)"""
        )
        if count >= most:
            raise Overloaded(
                f"{most:,} jobs are under way, which is the limit (MDDB_MCP_MAX_TASKS): "
                "try again when some have ended"
            )
        # A job larger than the limit is let in alone, or it could never run.
        if held and held + size > self._options.max_queued_bytes:
            raise Overloaded(
                f"waiting jobs hold {held:,} bytes, and have no room for {size:,} more "
                "(MDDB_MAX_QUEUED_BYTES): try again when some have ended"
            )
