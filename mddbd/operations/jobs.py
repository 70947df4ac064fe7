"""Background jobs for bulk writes: the job record, submission, status and cancellation.

A job is visible only to its submitter and to admins. `mddbd.workers.jobs` runs them.
"""

import secrets
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from mddbd.operations.arguments import Dialect, parse_fields, validate
from mddbd.operations.base import (
    Access,
    Caller,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.documents import write
from mddbd.operations.documents.write import BatchDocument
from mddbd.operations.fields import AnyCollection, Collection, Limit, Offset
from mddbd.outbound import check_delivery_url, redact_url
from storage.auth.accounts import Credential
from storage.concurrency import batched, map_cooperatively
from storage.documents import check_name
from storage.errors import Invalid, NotFound
from storage.tasks import NEVER_EXPIRES, Task

if TYPE_CHECKING:
    from storage.store import Store

BATCH_DOCUMENTS = 500
BATCH_BYTES = 2 * 1024 * 1024
"""The size limit of a job batch, which other writers and a cancellation must wait for."""

JobStatus = Literal["pending", "processing", "completed", "failed", "cancelled"]

STORED_BATCH = TypeAdapter(list[BatchDocument], config=ConfigDict(defer_build=True))
"""The stored form of a job batch: the documents of one commit."""

_EITHER_CASE = Dialect(spell=to_camel, fold=lambda name: name.replace("_", "").lower())


class JobParams(Result):
    """The stored parameters of a job, which are never shown to clients."""

    caller: Caller
    credential: Credential | None
    """The credential for rechecking the submitter's permissions, if those can change."""
    callback_url: str | None


class Job(Result):
    """A background job's status and progress."""

    # MDDB uses camelCase for a job everywhere: in REST, in its tools and in a callback.
    model_config = ConfigDict(serialize_by_alias=True, validate_by_alias=True)

    id: str
    collection: str
    status: JobStatus = "pending"
    total: int
    processed: int = 0
    """The number of documents processed, which are always the first ones submitted."""
    added: int = 0
    updated: int = 0
    failed: int = 0
    error: str | None = None
    """Why the job ended early, and how far it got."""
    errors: list[str] | None = None
    warnings: list[str] | None = None
    callback_url: str | None = None
    callback_error: str | None = None
    submitted_at: int
    started_at: int | None = None
    completed_at: int | None = None

    @classmethod
    def from_task(cls, task: Task) -> Self:
        return cls.model_validate_json(task.data)

    @property
    def is_finished(self) -> bool:
        return self.status not in ("pending", "processing")

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def finish(self, reason: str, status: JobStatus = "failed") -> Self:
        """Return the job in its final state. `reason` applies only if documents were left over."""
        if self.processed == self.total:
            if self.failed == self.total:
                return self.replace(status="failed", error="all documents failed")
            return self.replace(status="completed")
        error = (
            f"ended after {self.processed:,} of {self.total:,} documents, so submit those from "
            f"documents[{self.processed}] on again: {reason}"
        )
        return self.replace(status=status, error=error)

    def to_task(self, task: Task) -> Task:
        """Return the task row with this job as its data."""
        return task._replace(finished=self.is_finished, data=self.model_dump_json())


def _parse_either_case(document: object) -> object:
    """Accept camelCase or snake_case. MDDB's job tool uses the first, unlike its other tools."""
    if not isinstance(document, dict):
        return document
    try:
        given = parse_fields(BatchDocument, document, _EITHER_CASE, max_items=0)
        return validate(BatchDocument, given, _EITHER_CASE)
    except Invalid as invalid:
        raise PydanticCustomError("document", "is refused: {why}", {"why": str(invalid)}) from None


class SubmitJob(Request):
    collection: Collection
    documents: list[Annotated[BatchDocument, BeforeValidator(_parse_either_case)]] = Field(
        fail_fast=True, description="The documents to add or replace."
    )
    callback_url: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="A URL to which the job is posted when it ends."
    )


class JobRequest(Request):
    id: str = Field(description="The job's id.")


class ListJobs(Request):
    collection: AnyCollection = None
    limit: Limit = 100
    offset: Offset = 0


class JobList(Result):
    jobs: list[Job]
    total: int


@operation(Access.WRITE_ONLY, repeatable=False)
async def submit_job(request: SubmitJob, context: OperationContext) -> Job:
    """Add or replace many documents in the background."""
    store, collection, url = context.store, request.collection, request.callback_url
    write.check_batch(collection, len(request.documents), context)
    if not request.documents:
        raise Invalid("missing documents: list those to add")
    if url:
        check_delivery_url(url, context.settings)
    for folder in store.folders:
        if folder.collection == collection:
            folder.check_writable(context.caller.author)
    job = Job(
        id=f"bulk_{time.time_ns()}_{secrets.token_hex(3)}",
        collection=collection,
        total=len(request.documents),
        warnings=write.ignored_field_warnings(request.documents) or None,
        callback_url=url and redact_url(url),
        submitted_at=int(store.options.clock()),
    )
    params = JobParams(
        caller=replace(context.caller, idempotency_key=None),  # The key covers only the submission.
        credential=await _stored_credential(context),
        callback_url=url,
    )
    task = job.to_task(
        Task(job.id, _job_owner(context.caller), NEVER_EXPIRES, False, "", collection)
    )
    documents = await map_cooperatively(_serialize, request.documents)
    batches = [
        b"[%b]" % b",".join(batch)
        for batch in batched(documents, len, BATCH_BYTES, BATCH_DOCUMENTS)
    ]
    await store.jobs.add(
        task, params.model_dump_json(), batches, limit=context.settings.mcp_max_tasks
    )
    return job


@operation(Access.SIGNED_IN)
async def get_job(request: JobRequest, context: OperationContext) -> Job:
    """Get a job's status and progress."""
    return await _get_visible_job(request.id, context)


@operation(Access.SIGNED_IN)
async def list_jobs(request: ListJobs, context: OperationContext) -> JobList:
    """List your jobs, newest first. An admin sees everyone's."""
    if request.collection is not None:
        check_name("collection", request.collection)
    owner = None if context.caller.rights.is_admin else _job_owner(context.caller)
    tasks, total = await context.store.tasks.list_jobs(
        owner, request.collection, limit=request.limit, offset=request.offset
    )
    return JobList(jobs=list(map(Job.from_task, tasks)), total=total)


@operation(Access.SIGNED_IN, writes=True)
async def cancel_job(request: JobRequest, context: OperationContext) -> Job:
    """Cancel a pending or running job. Documents already written stay."""
    await _get_visible_job(request.id, context)
    await end_job(context.store, request.id, "it was cancelled", "cancelled")
    job = await _get_visible_job(request.id, context)
    if job.status != "cancelled":
        raise Invalid(f"the job cannot be cancelled: it has already {job.status}")
    return job


async def end_job(store: "Store", job_id: str, reason: str, status: JobStatus = "failed") -> None:
    """End a job, with its counts as they stand between two batches."""
    now = int(store.options.clock())
    await store.jobs.end(
        job_id,
        lambda task: (
            Job.from_task(task).finish(reason, status).replace(completed_at=now).to_task(task)
        ),
    )


def _job_owner(caller: Caller) -> str:
    """Return the caller's owner ID for jobs.

    Unlike an MCP task's owner, it survives a change of permissions, so that the submitter can still
    see why such a change stopped the job.
    """
    return f"job:{caller.principal.account if caller.principal else 'local'}"


async def _stored_credential(context: OperationContext) -> Credential | None:
    """Return the caller's credential, or None if auth is off or the key comes from the settings."""
    if (principal := context.caller.principal) is None:
        return None
    if principal.is_user:
        return Credential(user_name=principal.name, token_subject=principal.account)
    key = Credential(key_hash=principal.account)
    return key if await context.store.accounts.verify(key) else None


def _serialize(document: BatchDocument) -> bytes:
    return document.model_dump_json(exclude_unset=True).encode()


async def _get_visible_job(job_id: str, context: OperationContext) -> Job:
    for task in await context.store.tasks.load(job_id):
        is_visible = context.caller.rights.is_admin or task.owner == _job_owner(context.caller)
        if task.collection and is_visible and task.expires_at > context.store.options.clock():
            return Job.from_task(task)
    raise NotFound(f"there is no job {job_id[:80]!r}: it may have expired (MDDB_MCP_TASK_TTL)")
