"""The durable job queue. All its state is in the database, so any process can resume a job."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from storage.db.engine import Reader, Transaction
from storage.documents import Author, Write, WriteResult
from storage.errors import Failure, Overloaded
from storage.options import StoreOptions
from storage.tasks import Task, Tasks, put_task, select_tasks
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

_Results = Sequence[WriteResult | Failure]


class PendingJob(NamedTuple):
    """A job that still has batches to write or its callback to send."""

    id: str
    finished: bool
    params: str
    """The job's serialized parameters, which storage does not interpret."""


class JobBatch(NamedTuple):
    """The serialized documents that a job writes in one commit."""

    job_id: str
    number: int
    documents: bytes


class Jobs:
    """The queue of jobs and their batches. A job's status is a row of `Tasks`."""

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

    async def add(self, task: Task, params: str, batches: Sequence[bytes], *, limit: int) -> None:
        """Enqueue a job. Raises `Overloaded` if `limit` jobs, or too many bytes, are pending."""

        async def add(transaction: Transaction) -> None:
            await self._tasks.ensure_capacity(transaction)
            await self._check_capacity(transaction, sum(map(len, batches)), limit)
            await put_task(transaction, task)
            await transaction.execute("INSERT INTO job_orders VALUES (?, ?)", (task.id, params))
            await transaction.execute_many(
                "INSERT INTO job_steps VALUES (?, ?, ?, ?)",
                [(task.id, number, len(batch), batch) for number, batch in enumerate(batches)],
            )
            await self._writer.caches.invalidate(transaction, CacheName.JOBS)

        await self._writer.run(add)

    async def list_pending(self) -> list[PendingJob]:
        """List the pending jobs in order of ID."""
        rows = await self._database.fetch(
            "SELECT id, finished, terms FROM job_orders JOIN tasks ON id = task_id ORDER BY id"
        )
        return [PendingJob(job_id, bool(finished), params) for job_id, finished, params in rows]

    async def next_batch(self, job_id: str) -> JobBatch | None:
        rows = await self._database.fetch(
            "SELECT step, documents FROM job_steps WHERE task_id = ? ORDER BY step LIMIT 1",
            (job_id,),
        )
        return JobBatch(job_id, *rows[0]) if rows else None

    async def commit_batch(
        self,
        batch: JobBatch,
        writes: Sequence[Write],
        author: Author,
        record_progress: Callable[[Task, _Results], Task],
    ) -> _Results:
        """Apply a batch's writes exactly once, and record the job's progress.

        The batch is deleted in the same commit. If it is already gone, nothing is written.
        """
        from_batch, key = (
            "FROM job_steps WHERE task_id = ? AND step = ?",
            (batch.job_id, batch.number),
        )

        async def commit(transaction: Transaction) -> list[WriteResult | Failure]:
            if not await transaction.fetch(f"SELECT 1 {from_batch}", key):
                return []
            await transaction.execute(f"DELETE {from_batch}", key)
            results = await self._writer.apply(transaction, writes, author)
            [task] = await select_tasks(transaction, "id = ?", batch.job_id)
            await put_task(transaction, record_progress(task, results))
            return results

        await self._writer.hook.before_write({write.ref.collection for write in writes}, author)
        return self._writer.hook.with_warnings(await self._writer.run(commit))

    async def end(self, job_id: str, finish: Callable[[Task], Task]) -> None:
        """Finish a job early and drop its remaining batches. A finished job is left unchanged."""

        async def end(transaction: Transaction) -> None:
            for task in await select_tasks(transaction, "id = ? AND finished = 0", job_id):
                await transaction.execute("DELETE FROM job_steps WHERE task_id = ?", (job_id,))
                await put_task(transaction, finish(task))
                await self._writer.caches.invalidate(transaction, CacheName.JOBS)

        await self._writer.run(end)

    async def close(self, task: Task) -> None:
        """Save the final status of a finished job, and remove the job from the queue."""
        row = "FROM job_orders WHERE task_id = ?"

        async def close(transaction: Transaction) -> None:
            if await transaction.fetch(f"SELECT 1 {row}", (task.id,)):
                await transaction.execute(f"DELETE {row}", (task.id,))
                await put_task(transaction, task)

        await self._writer.run(close)

    async def _check_capacity(self, transaction: Transaction, size: int, limit: int) -> None:
        [(count, queued_bytes)] = await transaction.fetch(
            """SELECT (SELECT count(*) FROM job_orders),
            (SELECT CAST(coalesce(sum(size), 0) AS BIGINT) FROM job_steps)"""
        )
        if count >= limit:
            raise Overloaded(
                f"{limit:,} jobs are pending, which is the limit (MDDB_MCP_MAX_TASKS): "
                "try again when some have ended"
            )
        # A job larger than the limit is admitted to an empty queue, or it could never run.
        if queued_bytes and queued_bytes + size > self._options.max_queued_bytes:
            raise Overloaded(
                f"pending jobs hold {queued_bytes:,} bytes, and {size:,} more would exceed the "
                "limit (MDDB_MAX_QUEUED_BYTES): try again when some have ended"
            )
