"""The tools of jobs."""

from typing import Any

from mddbd.operations.jobs import submitting, watching
from mddbd.operations.jobs.watching import Jobs, ListJobs
from mddbd.tools.definition import Definition
from mddbd.tools.results import batches as batch_results
from mddbd.tools.results.budget import Json, fit_page


def _page(request: ListJobs, result: Jobs, budget: int) -> Json:
    jobs = [
        each.model_dump(exclude_none=True, exclude={"errors", "warnings"}) for each in result.jobs
    ]
    return fit_page(
        lambda some: {"jobs": some, "total": result.total}, jobs, request.offset, budget
    )


JOB_DEFINITIONS: tuple[Definition[Any, Any], ...] = (
    Definition(
        name="bulk_ingest_submit",
        description=(
            "Add or replace many documents in the background. Returns a job at once: follow it "
            "with bulk_ingest_status."
        ),
        operation=submitting.submit_job,
        present=batch_results.counts,
        toolset="bulk",
        idempotent=False,
        open_world=True,
    ),
    Definition(
        name="bulk_ingest_status",
        description="Say how far a job has got, with its first errors and warnings.",
        operation=watching.get_job,
        present=batch_results.counts,
        toolset="bulk",
    ),
    Definition(
        name="bulk_ingest_list",
        description="List your jobs, newest first. bulk_ingest_status has each one's errors.",
        operation=watching.list_jobs,
        present=_page,
        toolset="bulk",
        defaults={"limit": 20},
    ),
    Definition(
        name="bulk_ingest_cancel",
        description="Stop a job that waits or runs. What it has written stays.",
        operation=watching.cancel_job,
        present=batch_results.counts,
        toolset="bulk",
    ),
)
