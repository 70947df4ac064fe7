"""Tools for jobs, which ingest many documents in the background."""

from mddbd.operations import jobs
from mddbd.tools.budget import Json, fit_page
from mddbd.tools.presenters import as_json, present_batch
from mddbd.tools.spec import ToolSpec

BULK_INGEST_SUBMIT = ToolSpec(
    name="bulk_ingest_submit",
    title="Submit a job",
    description=(
        "Add or replace many documents in the background. Returns a job at once: poll it with "
        "bulk_ingest_status."
    ),
    operation=jobs.submit_job,
    present=present_batch,
    destructive=True,
    idempotent=False,
    open_world=True,
    unlisted=("documents.save_revision",),
)

BULK_INGEST_STATUS = ToolSpec(
    name="bulk_ingest_status",
    title="Get a job's status",
    description="Get a job's progress, with its first errors and warnings.",
    operation=jobs.get_job,
    present=present_batch,
)


def _present_jobs(request: jobs.ListJobs, result: jobs.JobList, budget: int) -> Json:
    entries = [as_json(job, "errors", "warnings") for job in result.jobs]
    return fit_page(
        lambda items: {"jobs": items, "total": result.total}, entries, request.offset, budget
    )


BULK_INGEST_LIST = ToolSpec(
    name="bulk_ingest_list",
    title="List jobs",
    description="List your jobs, newest first. bulk_ingest_status has each one's errors.",
    operation=jobs.list_jobs,
    present=_present_jobs,
    defaults={"limit": 20},
)

BULK_INGEST_CANCEL = ToolSpec(
    name="bulk_ingest_cancel",
    title="Cancel a job",
    description="Cancel a pending or running job. What it has written is kept.",
    operation=jobs.cancel_job,
    present=present_batch,
    destructive=True,
)
