"""Making a job of a batch.

A job at one moment, as it is shown and as it is stored.

Following and cancelling jobs. Each is its submitter's alone, and an admin's.
"""

import secrets
import time
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter
from pydantic.alias_generators import to_camel
from pydantic_core import PydanticCustomError

from mddbd.operations.arguments import Dialect, given_fields, validate
from mddbd.operations.base import (
    Access,
    Caller,
    Mark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.documents import write
from mddbd.operations.documents.write import NewItem
from mddbd.operations.fields import AnyCollection, Collection, Limit, Offset
from mddbd.outbound import check_url, without_secret
from storage.auth.accounts import Credential
from storage.concurrency import batched, map_cooperatively
from storage.documents import check_name
from storage.errors import Invalid, NotFound
from storage.tasks import NEVER, Task

if TYPE_CHECKING:
    from storage.store import Store


Status = Literal["pending", "processing", "completed", "failed", "cancelled"]

STEP = TypeAdapter(list[NewItem], config=ConfigDict(defer_build=True))
"""The documents of one commit, as they are stored until then."""


class JobParams(Result):
    """What is stored of a job, and never shown."""

    caller: Caller
    credential: Credential | None
    """By which the submitter's rights are looked up again, if they can change."""
    callback_url: str | None


class Job(Result):
    # MDDB spells it one way in REST, in its tools and in a callback.
    model_config = ConfigDict(serialize_by_alias=True, validate_by_alias=True)

    id: str
    collection: str
    status: Status = "pending"
    total: int
    processed: int = 0
    """Always the first so many of the documents."""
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
    def of(cls, task: Task) -> Self:
        return cls.model_validate_json(task.data)

    @property
    def is_finished(self) -> bool:
        return self.status not in ("pending", "processing")

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def ended(self, reason: str, status: Status = "failed") -> Self:
        """The reason counts only if some documents were never reached."""
        if self.processed == self.total:
            if self.failed == self.total:
                return self.but(status="failed", error="all documents failed")
            return self.but(status="completed")
        error = (
            f"ended after {self.processed:,} of {self.total:,} documents, so submit those from "
            f"documents[{self.processed}] on again: {reason}"
        )
        return self.but(status=status, error=error)

    def stored_in(self, task: Task) -> Task:
        return task._replace(finished=self.is_finished, data=self.model_dump_json())


async def end_job(store: "Store", job_id: str, reason: str, status: Status = "failed") -> None:
    """With the counts as they are between two steps."""
    now = int(store.options.clock())
    await store.jobs.end(
        job_id,
        lambda task: Job.of(task).ended(reason, status).but(completed_at=now).stored_in(task),
    )


_EITHER_CASE = Dialect(spell=to_camel, fold=lambda name: name.replace("_", "").lower())

STEP_DOCUMENTS = 500
STEP_BYTES = 2 * 1024 * 1024
"""Other writers wait for a step, and so does a cancel."""


def _in_either_case(document: object) -> object:
    """MDDB's tool spells these fields as REST does, and its other tools do not."""
    if not isinstance(document, dict):
        return document
    try:
        given = given_fields(NewItem, document, _EITHER_CASE, max_items=0)
        return validate(NewItem, given, _EITHER_CASE)
    except Invalid as invalid:
        raise PydanticCustomError("document", "is refused: {why}", {"why": str(invalid)}) from None


class SubmitJob(Request):
    collection: Collection
    documents: list[Annotated[NewItem, BeforeValidator(_in_either_case)]] = Field(
        fail_fast=True, description="The documents to add or replace."
    )
    callback_url: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, description="The job is posted to this URL when it ends."
    )


@operation(Access.WRITE_ONLY, repeatable=False)
async def submit_job(request: SubmitJob, context: OperationContext) -> Job:
    """Add or replace many documents in the background."""
    store, collection, url = context.store, request.collection, request.callback_url
    write.check_batch(collection, len(request.documents), context)
    if not request.documents:
        raise Invalid("missing documents: list those to add")
    if url:
        check_url(url, context.settings)
    for folder in store.folders:
        if folder.collection == collection:
            folder.check_open_to(context.caller.author)
    job = Job(
        id=f"bulk_{time.time_ns()}_{secrets.token_hex(3)}",
        collection=collection,
        total=len(request.documents),
        warnings=write.batch_warnings(request.documents) or None,
        callback_url=url and without_secret(url),
        submitted_at=int(store.options.clock()),
    )
    terms = JobParams(
        caller=replace(context.caller, receipt=None),  # That is for the submission.
        credential=await _stored_credential(context),
        callback_url=url,
    )
    task = job.stored_in(Task(job.id, owner_of(context.caller), NEVER, False, "", collection))
    documents = await map_cooperatively(_json_of, request.documents)
    steps = [
        b"[%b]" % b",".join(batch) for batch in batched(documents, len, STEP_BYTES, STEP_DOCUMENTS)
    ]
    await store.jobs.add(task, terms.model_dump_json(), steps, most=context.settings.mcp_max_tasks)
    return job


def owner_of(caller: Caller) -> str:
    """Unlike a task's, it outlasts a change of rights: a job that one stops must say so."""
    return f"job:{caller.principal.account if caller.principal else 'local'}"


async def _stored_credential(context: OperationContext) -> Credential | None:
    """None on an open port, and for a key that the settings give."""
    if (principal := context.caller.principal) is None:
        return None
    if principal.is_user:
        return Credential(user_name=principal.name, stamp=principal.account)
    key = Credential(key_hash=principal.account)
    return key if await context.store.accounts.admit(key) else None


def _json_of(document: NewItem) -> bytes:
    return document.model_dump_json(exclude_unset=True).encode()


class NameJob(Request):
    id: str = Field(description="The job's id.")


class ListJobs(Request):
    collection: AnyCollection = None
    limit: Limit = 100
    offset: Offset = 0


class Jobs(Result):
    jobs: list[Job]
    total: int


@operation(Access.SIGNED_IN)
async def get_job(request: NameJob, context: OperationContext) -> Job:
    """Say how far a job has got."""
    return await _find(request.id, context)


@operation(Access.SIGNED_IN)
async def list_jobs(request: ListJobs, context: OperationContext) -> Jobs:
    """List the caller's jobs, or everybody's for an admin, newest first."""
    if request.collection is not None:
        check_name("collection", request.collection)
    owner = None if context.caller.rights.is_admin else owner_of(context.caller)
    tasks, total = await context.store.tasks.jobs(
        owner, request.collection, limit=request.limit, offset=request.offset
    )
    return Jobs(jobs=list(map(Job.of, tasks)), total=total)


@operation(Access.SIGNED_IN, writes=True)
async def cancel_job(request: NameJob, context: OperationContext) -> Job:
    """Stop a job that waits or runs. What it has written stays."""
    await _find(request.id, context)
    await end_job(context.store, request.id, "it was cancelled", "cancelled")
    job = await _find(request.id, context)
    if job.status != "cancelled":
        raise Invalid(f"the job cannot be cancelled: it has already {job.status}")
    return job


async def _find(job_id: str, context: OperationContext) -> Job:
    for task in await context.store.tasks.load(job_id):
        is_visible = context.caller.rights.is_admin or task.owner == owner_of(context.caller)
        if task.collection and is_visible and task.expires_at > context.store.options.clock():
            return Job.of(task)
    raise NotFound(f"there is no job {job_id[:80]!r}: it may have expired (MDDB_MCP_TASK_TTL)")
