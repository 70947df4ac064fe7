"""The job runner. It runs jobs one at a time, in order, one commit per batch.

When a job has finished, the runner posts its status to the callback URL, if it has one.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial

from config.settings import Settings
from mddbd.operations.base import Caller, OperationContext
from mddbd.operations.documents import write
from mddbd.operations.jobs import STORED_BATCH, Job, JobParams, end_job
from mddbd.outbound import DeliveryFailed, WebhookMessage, guarded_session, send
from storage.documents import Put, WriteResult
from storage.errors import Failure, Forbidden, Overloaded, Unreachable
from storage.jobs import JobBatch, PendingJob
from storage.supervisor import Watchdog, supervise, supervised
from storage.tasks import Task
from storage.write.invalidation import CacheName

logger = logging.getLogger(__name__)

_MAX_BATCH_SECONDS = 60

CALLBACK_DELAYS = (0, 1, 5)
"""The seconds to wait before each attempt of a callback."""
_CALLBACK_TIMEOUT_SECONDS = 10
_MAX_MESSAGES = 50
_MAX_MESSAGE_LENGTH = 500


@asynccontextmanager
async def run_jobs(context: OperationContext) -> AsyncIterator[None]:
    """Run jobs in the background while this replica is the leader. The next leader resumes them."""
    async with supervised(
        "jobs", partial(context.store.run_as_leader, "jobs", lambda: _JobRunner(context).run())
    ):
        yield


class _JobRunner:
    def __init__(self, context: OperationContext) -> None:
        self._context = context
        self._store = context.store
        self._closing: set[str] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            # Restarted inside the group, so that a failure interrupts no callback in progress.
            await supervise("jobs", partial(self._process_queue, group))

    async def _process_queue(self, group: asyncio.TaskGroup) -> None:
        caches = self._store.caches
        while True:
            await caches.catch_up()
            version = caches.version(CacheName.JOBS)
            if not await self._run_once(group):
                await caches.wait_past(CacheName.JOBS, version)

    async def _run_once(self, group: asyncio.TaskGroup) -> bool:
        """Start any due callbacks and write one batch. Return False if no job is unfinished."""
        closing = set(self._closing)  # One may end while the pending jobs are read.
        pending_jobs = await self._store.jobs.list_pending()
        for pending in pending_jobs:
            if pending.finished and pending.id not in closing:
                self._closing.add(pending.id)
                group.create_task(supervise("job callback", partial(self._close, pending)))
        if first := next((pending for pending in pending_jobs if not pending.finished), None):
            with Watchdog("jobs", _MAX_BATCH_SECONDS):
                await self._advance(first)
        return first is not None

    async def _advance(self, pending: PendingJob) -> None:
        reason = "its documents were lost"
        try:
            if batch := await self._store.jobs.next_batch(pending.id):
                return await self._write_batch(batch, JobParams.model_validate_json(pending.params))
        except (Overloaded, Unreachable):
            raise  # These are transient, so the supervisor retries the batch.
        except Failure as failure:
            reason = str(failure)
        except Exception:
            logger.exception("the job %s failed", pending.id)
            reason = "internal server error: see the server's log"
        return await end_job(self._store, pending.id, reason)

    async def _write_batch(self, batch: JobBatch, params: JobParams) -> None:
        now = int(self._store.options.clock())
        for task in await self._store.tasks.load(batch.job_id):
            collection = Job.from_task(task).collection
            write.add_batch.check_access(await self._resolve_submitter(params), collection)
            puts = [
                write.to_put(collection, document)
                for document in STORED_BATCH.validate_json(batch.documents)
            ]
            progress = partial(_record_progress, puts, now)
            await self._store.jobs.commit_batch(batch, puts, params.caller.author, progress)

    async def _resolve_submitter(self, params: JobParams) -> Caller:
        """Return the job's caller with its current rights, which may have changed since."""
        if params.credential is None:
            return params.caller
        if verified := await self._store.accounts.verify(params.credential):
            return replace(params.caller, principal=verified.principal)
        raise Forbidden("the submitter's account or key has been revoked or changed")

    async def _close(self, pending: PendingJob) -> None:
        """Send the callback and close the job, in a task of its own so that the next job runs."""
        url = JobParams.model_validate_json(pending.params).callback_url
        for task in await self._store.tasks.load(pending.id):
            job = Job.from_task(task)
            error = await send_callback(url, job, self._context.settings) if url else None
            expires_at = self._store.options.clock() + self._context.settings.mcp_task_ttl
            closed = job.replace(callback_error=error).to_task(task._replace(expires_at=expires_at))
            # Retried separately, so that a full disk does not repeat the callback.
            await supervise("job callback", partial(self._store.jobs.close, closed))
        self._closing.remove(pending.id)


async def send_callback(url: str, job: Job, settings: Settings) -> str | None:
    """Post a job's status to its callback URL, with retries. Return the error if all fail."""
    body = job.model_dump_json(exclude_none=True).encode()
    message = WebhookMessage(job.id, body, {"X-MDDB-Event": "bulk_ingest.completed"})
    async with guarded_session(settings) as session:
        for delay in CALLBACK_DELAYS:
            await asyncio.sleep(delay)
            try:
                await send(session, url, message, seconds=_CALLBACK_TIMEOUT_SECONDS)
            except DeliveryFailed as failure:
                error = str(failure)
            else:
                return None
    return error


def _record_progress(
    puts: Sequence[Put], now: int, task: Task, results: Sequence[WriteResult | Failure]
) -> Task:
    """Return the task with one batch's results added to its job's progress."""
    job, summary = Job.from_task(task), write.BatchSummary.from_results(results)
    errors = write.format_batch_errors(puts, results, start=job.processed)
    return job.replace(
        status="processing",
        started_at=job.started_at or now,
        processed=job.processed + len(puts),
        added=job.added + summary.added,
        updated=job.updated + summary.updated,
        failed=job.failed + summary.failed,
        errors=_append_messages(job.errors, errors),
        warnings=_append_messages(job.warnings, summary.warnings),
    ).to_task(task)


def _append_messages(earlier: list[str] | None, later: list[str]) -> list[str] | None:
    """Append messages to earlier ones, keeping the first few and truncating each."""
    kept = [*(earlier or ()), *later][:_MAX_MESSAGES]
    return [message[:_MAX_MESSAGE_LENGTH] for message in kept] or None
