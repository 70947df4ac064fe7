"""Running jobs, one at a time in the order they came, and a commit at a time.

Telling a URL that a job has ended.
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
from mddbd.operations.jobs import STEP, Job, JobParams, end_job
from mddbd.outbound import DeliveryFailed, Message, guarded_session, send
from storage.documents import ChangeKind, Put, WriteResult
from storage.errors import Failure, Forbidden, Overloaded, Unreachable
from storage.jobs import JobBatch, PendingJob
from storage.supervisor import supervise, supervised
from storage.tasks import Task
from storage.write.invalidation import CacheName

PAUSES = (0, 1, 5)
"""The seconds before each attempt."""
ATTEMPT_SECONDS = 10


async def call_back(url: str, job: Job, settings: Settings) -> str | None:
    """Returns why it failed, if it did."""
    body = job.model_dump_json(exclude_none=True).encode()
    message = Message(job.id, body, {"X-MDDB-Event": "bulk_ingest.completed"})
    async with guarded_session(settings) as session:
        for pause in PAUSES:
            await asyncio.sleep(pause)
            try:
                await send(session, url, message, seconds=ATTEMPT_SECONDS)
            except DeliveryFailed as undelivered:
                error = str(undelivered)
            else:
                return None
    return error


logger = logging.getLogger(__name__)

KEPT_MESSAGES = 50
_MESSAGE_LENGTH = 500


@asynccontextmanager
async def running_jobs(scope: OperationContext) -> AsyncIterator[None]:
    """One replica does it at a time, and another goes on from where that one stopped."""
    async with supervised(
        "jobs", partial(scope.store.run_as_leader, "jobs", lambda: _Runner(scope).run())
    ):
        yield


class _Runner:
    def __init__(self, scope: OperationContext) -> None:
        self._scope = scope
        self._store = scope.store
        self._closing: set[str] = set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            # Restarted inside the group, so that a failure interrupts no callback in progress.
            await supervise("jobs", partial(self._follow_orders, group))

    async def _follow_orders(self, group: asyncio.TaskGroup) -> None:
        topics = self._store.caches
        while True:
            await topics.catch_up()
            version = topics.version(CacheName.JOBS)
            if not await self._work(group):
                await topics.wait_past(CacheName.JOBS, version)

    async def _work(self, group: asyncio.TaskGroup) -> bool:
        """False if there is nothing to write."""
        closing = set(self._closing)  # One may end while the orders are read.
        orders = await self._store.jobs.orders()
        for order in orders:
            if order.finished and order.id not in closing:
                self._closing.add(order.id)
                group.create_task(supervise("job callback", partial(self._close, order)))
        if first := next((order for order in orders if not order.finished), None):
            await self._advance(first)
        return first is not None

    async def _advance(self, order: PendingJob) -> None:
        reason = "its documents were lost"
        try:
            if step := await self._store.jobs.next_step(order.id):
                return await self._take(step, JobParams.model_validate_json(order.terms))
        except (Overloaded, Unreachable):
            raise  # These pass.
        except Failure as failure:
            reason = str(failure)
        except Exception:
            logger.exception("the job %s failed", order.id)
            reason = "internal server error: see the server's log"
        return await end_job(self._store, order.id, reason)

    async def _take(self, step: JobBatch, terms: JobParams) -> None:
        now = int(self._store.options.clock())
        for task in await self._store.tasks.load(step.job_id):
            collection = Job.of(task).collection
            write.add_batch.permit(await self._submitter(terms), collection)
            puts = [write.put_of(collection, each) for each in STEP.validate_json(step.documents)]
            progress = partial(_counted, puts, now)
            await self._store.jobs.take(step, puts, terms.caller.author, progress)

    async def _submitter(self, terms: JobParams) -> Caller:
        if terms.credential is None:
            return terms.caller
        if admission := await self._store.accounts.admit(terms.credential):
            return replace(terms.caller, principal=admission.principal)
        raise Forbidden("the submitter's account or key has been revoked or changed")

    async def _close(self, order: PendingJob) -> None:
        """Beside the next job, which a slow receiver must not hold up."""
        url = JobParams.model_validate_json(order.terms).callback_url
        for task in await self._store.tasks.load(order.id):
            job = Job.of(task)
            error = await call_back(url, job, self._scope.settings) if url else None
            expires_at = self._store.options.clock() + self._scope.settings.mcp_task_ttl
            closed = job.but(callback_error=error).stored_in(task._replace(expires_at=expires_at))
            # Retried apart, so that a full disk does not repeat the callback.
            await supervise("job callback", partial(self._store.jobs.close, closed))
        self._closing.remove(order.id)


def _counted(
    puts: Sequence[Put], now: int, task: Task, outcomes: Sequence[WriteResult | Failure]
) -> Task:
    job, kinds = Job.of(task), write.kinds_of(outcomes)
    errors = write.errors_of(puts, outcomes, start=job.processed)
    return job.but(
        status="processing",
        started_at=job.started_at or now,
        processed=job.processed + len(puts),
        added=job.added + kinds[ChangeKind.ADDED],
        updated=job.updated + kinds[ChangeKind.UPDATED],
        failed=job.failed + len(errors),
        errors=_first(job.errors, errors),
        warnings=_first(job.warnings, write.batch_write_warnings(outcomes)),
    ).stored_in(task)


def _first(earlier: list[str] | None, later: list[str]) -> list[str] | None:
    return [each[:_MESSAGE_LENGTH] for each in [*(earlier or ()), *later][:KEPT_MESSAGES]] or None
