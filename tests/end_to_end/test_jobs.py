"""Jobs in a daemon that dies."""

import pytest

from tests.support.storage import assert_consistent
from tests.support.waiting import TIMEOUT, eventually_sync

STALL_JOBS = """
import asyncio
from storage.jobs import Jobs

commit_batch = Jobs.commit_batch

async def commit_only_early_batches(jobs, batch, *arguments):
    if batch.number >= 15:
        await asyncio.Event().wait()
    return await commit_batch(jobs, batch, *arguments)

Jobs.commit_batch = commit_only_early_batches
"""


@pytest.mark.parametrize("end", ["kill", "terminate"])
def test_the_next_daemon_writes_the_rest_and_nothing_twice(workspace, end):
    daemon = workspace.serve(patch=STALL_JOBS, MDDB_MCP_TASKS="true", MDDB_MCP_TOOLSETS="all")
    documents = [{"key": f"{n}.md", "contentMd": f"# Page {n}"} for n in range(10_000)]
    job = daemon.rest("bulk-ingest-job", collection="notes", documents=documents)
    route = f"bulk-ingest-job/{job['id']}"
    job = eventually_sync(lambda: daemon.rest(route), lambda job: job["processed"])
    assert job["status"] == "processing"
    getattr(daemon.process, end)()
    daemon.process.wait(TIMEOUT)

    # A command leaves the job alone, or the rest would fail under its limit.
    workspace.json("search", "page", MDDB_MAX_DOCUMENT_BYTES="1")
    daemon = workspace.serve()
    job = eventually_sync(lambda: daemon.rest(route), lambda job: job["status"] != "processing")
    assert (job["status"], job["added"], job["updated"]) == ("completed", 10_000, 0)
    assert daemon.rest("stats")["totalDocuments"] == 10_000
    assert daemon.stop() == 0
    assert "Traceback" not in daemon.log.read_text()
    assert_consistent(workspace.folder / "mddb.db")
