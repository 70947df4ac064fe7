"""Following and cancelling jobs. Each is its submitter's alone, and an admin's."""

from pydantic import Field

from mddbd.operations.fields import AnyCollection, Limit, Offset
from mddbd.operations.jobs.state import Job, end_job
from mddbd.operations.jobs.submitting import owner_of
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from mddbd.operations.views import check_page_size
from storage.documents import check_name
from storage.errors import Invalid, NotFound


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
async def get_job(request: NameJob, scope: Scope) -> Job:
    """Say how far a job has got."""
    return await _find(request.id, scope)


@operation(Access.SIGNED_IN)
async def list_jobs(request: ListJobs, scope: Scope) -> Jobs:
    """List the caller's jobs, or everybody's for an admin, newest first."""
    check_page_size(request.limit, scope)
    if request.collection is not None:
        check_name("collection", request.collection)
    owner = None if scope.caller.rights.is_admin else owner_of(scope.caller)
    tasks, total = await scope.store.tasks.jobs(
        owner, request.collection, limit=request.limit, offset=request.offset
    )
    return Jobs(jobs=list(map(Job.of, tasks)), total=total)


@operation(Access.SIGNED_IN, writes=True)
async def cancel_job(request: NameJob, scope: Scope) -> Job:
    """Stop a job that waits or runs. What it has written stays."""
    await _find(request.id, scope)
    await end_job(scope.store, request.id, "it was cancelled", "cancelled")
    job = await _find(request.id, scope)
    if job.status != "cancelled":
        raise Invalid(f"the job cannot be cancelled: it has already {job.status}")
    return job


async def _find(job_id: str, scope: Scope) -> Job:
    for task in await scope.store.tasks.load(job_id):
        is_visible = scope.caller.rights.is_admin or task.owner == owner_of(scope.caller)
        if task.collection and is_visible and task.expires_at > scope.store.options.clock():
            return Job.of(task)
    raise NotFound(f"there is no job {job_id[:80]!r}: it may have expired (MDDB_MCP_TASK_TTL)")
