"""The routes of jobs."""

from typing import Any

from mddbd.operations.jobs import submitting, watching
from mddbd.rest.route import Route

JOB_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("POST", "/v1/bulk-ingest-job", submitting.submit_job, status=202),
    Route("GET", "/v1/bulk-ingest-job/{id}", watching.get_job),
    Route("DELETE", "/v1/bulk-ingest-job/{id}", watching.cancel_job),
    Route("GET", "/v1/bulk-ingest-jobs", watching.list_jobs),
)
