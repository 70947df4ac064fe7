import asyncio
import re

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations import jobs as operations_jobs
from mddbd.operations.jobs import Job
from mddbd.workers import jobs
from storage.errors import Overloaded
from storage.jobs import Jobs
from tests.support.accounts import AUTH, log_in, register
from tests.support.client import ToolFailed
from tests.support.jobs import BATCH_SIZE, cancel, count_documents, documents, submit, wait_for_job
from tests.support.samples import JOB, call
from tests.support.waiting import TIMEOUT


async def test_a_job_writes_what_it_can_and_counts_the_rest(either_client, monkeypatch):
    monkeypatch.setattr(operations_jobs, "BATCH_DOCUMENTS", BATCH_SIZE)
    await either_client.add("1.md")
    job = await submit(either_client, [*documents(4, "heron"), {"contentMd": "no key"}])
    assert re.fullmatch(r"bulk_\d{19}_[0-9a-f]{6}", job["id"])
    assert (job["status"], job["total"], job["processed"]) == ("pending", 5, 0)
    job = await wait_for_job(either_client, job)
    counts = [job[name] for name in ("status", "processed", "added", "updated", "failed")]
    assert counts == ["completed", 5, 3, 1, 1]
    assert job["errors"] == ["documents[4] (): key must not be empty"]
    assert (await either_client.ok("fts", query="heron"))["totalMatches"] == 4
    assert (await cancel(either_client, job)).status == 400


async def test_a_job_fails_if_every_document_does_and_keeps_the_first_errors(client):
    job = await wait_for_job(client, await submit(client, [{}] * 80))
    assert (job["status"], job["failed"], len(job["errors"])) == ("failed", 80, 50)


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"documents": []}, 400, "missing documents"),
        ({"documents": documents(4)}, 413, "MDDB_MAX_BATCH_DOCUMENTS"),
        ({"documents": ["a.md"]}, 400, "documents[0]"),
        ({"documents": [{"key": "a", "contentMd": 5}]}, 400, "contentMd"),
        ({"callbackUrl": "file:///a"}, 400, "https://"),
        ({"callbackUrl": "http://"}, 400, "https://"),
    ],
)
async def test_a_bad_submission_makes_no_job(start, fields, status, named):
    client = await start(max_batch_documents=3)
    body = {"collection": "notes", "documents": documents(1)} | fields
    response = await client.rest("bulk-ingest-job", body)
    assert (response.status, named in response.json["error"]) == (status, True), response.json
    assert await client.ok("bulk-ingest-jobs") == {"jobs": [], "total": 0}


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_a_job_for_a_watched_collection_is_refused_at_submission(start, tmp_path):
    (tmp_path / "files").mkdir()
    client = await start()
    async with SharedDatabase.open(Settings(path=tmp_path / "test.db")) as database:
        await call(database, "bind_folders", paths={b"notes": bytes(tmp_path / "files")}, lang=None)
    body = {"collection": "notes", "documents": documents(1)}
    assert (await client.rest("bulk-ingest-job", body)).json["code"] == "watched"


async def test_the_tool_takes_either_spelling_and_no_other(start):
    client = await start(mcp_toolsets="all")
    both = [{"key": "a", "contentMd": "A"}, {"key": "b", "content_md": "B"}]
    await wait_for_job(
        client, await client.tool("bulk_ingest_submit", collection="notes", documents=both)
    )
    for key in "ab":
        assert (await client.ok("get", collection="notes", key=key))["contentMd"] == key.upper()
    for bad in ({"content": "C"}, {"contentMd": "C", "content_md": ""}):
        with pytest.raises(ToolFailed, match=r"documents\[2\].*(nearest is 'contentMd'|twice)"):
            await client.tool(
                "bulk_ingest_submit", collection="notes", documents=[*both, {"key": "c"} | bad]
            )
    assert await count_documents(client) == 2


async def test_lists_are_newest_first_and_fit_the_budget(start):
    client = await start(mcp_toolsets="all", mcp_max_result_bytes=4096)
    ids = [(await submit(client, [{}] * 60, "ab"[n % 2]))["id"] for n in range(24)][::-1]
    job = await wait_for_job(client, {"id": ids[0]})
    filtered = await client.ok("bulk-ingest-jobs?collection=b&limit=3")
    assert ([entry["id"] for entry in filtered["jobs"]], filtered["total"]) == (ids[:6:2], 12)
    page = await client.tool("bulk_ingest_list", limit=24)
    assert client.result_bytes <= 4096
    rest = await client.tool("bulk_ingest_list", offset=page["next_offset"])
    assert [entry["id"] for entry in page["jobs"] + rest["jobs"]] == ids
    assert await client.tool("bulk_ingest_status", id=ids[0]) == job


async def test_a_pending_job_is_cancelled_immediately(either_client, job_pause):
    client = either_client
    first = await submit(client, documents(9))
    second = await submit(client, documents(3, prefix="second"))
    third = await submit(client, documents(3, prefix="third"))
    first = await wait_for_job(client, first, "startedAt")
    assert (first["status"], first["processed"]) == ("processing", BATCH_SIZE)
    second = (await cancel(client, second)).json
    assert (second["status"], second["processed"]) == ("cancelled", 0)
    assert (await client.ok(f"bulk-ingest-job/{third['id']}"))["status"] == "pending"

    job_pause.is_released.set()
    await wait_for_job(client, third)
    assert await count_documents(client) == 12


async def test_a_cancelled_job_reports_its_progress(tmp_path, job_pause):
    async with SharedDatabase.open(Settings(path=tmp_path / "test.db")) as database:
        job = await call(database, "submit_job", collection="notes", documents=documents(9))
        await job_pause.is_reached.wait()
        job = await call(database, "cancel_job", id=job.id)
        assert (job.status, job.processed, job.added) == ("cancelled", BATCH_SIZE, BATCH_SIZE)
        assert f"from documents[{BATCH_SIZE}] on" in job.error
        assert await call(database, "cancel_job", id=job.id) == job


async def test_a_batch_read_before_a_cancel_is_not_written(client, monkeypatch):
    take, has_batch, is_cancelled = Jobs.commit_batch, asyncio.Event(), asyncio.Event()

    async def late(*arguments):
        has_batch.set()
        await is_cancelled.wait()
        return await take(*arguments)

    monkeypatch.setattr(Jobs, "commit_batch", late)
    job = await submit(client, documents(3))
    await has_batch.wait()
    assert (await cancel(client, job)).json["processed"] == 0
    is_cancelled.set()
    await wait_for_job(client, await submit(client, documents(1, prefix="next")))
    assert await count_documents(client) == 1


async def test_jobs_resume_after_a_restart(start, job_pause):
    first = await start()
    jobs = [await submit(first, documents(9), name) for name in "ab"]
    await job_pause.is_reached.wait()
    await first.stop()
    job_pause.is_released.set()
    second = await start()
    for job in jobs:
        job = await wait_for_job(second, job)
        assert (job["status"], job["added"], job["updated"]) == ("completed", 9, 0)


async def test_a_job_batch_keeps_every_field_of_its_documents(client):
    document = {"key": "a", "lang": "de", "contentMd": "\0é", "meta": {"n": 1}, "ttl": 500}
    job = await wait_for_job(
        client, await submit(client, [document, {"key": "b", "expectedRevision": 7}])
    )
    found = await client.ok("get", collection="notes", key="a")
    assert (found["lang"], found["contentMd"], found["meta"]) == ("de", "\0é", {"n": ["1"]})
    assert (found["expiresAt"] - found["addedAt"], job["failed"]) == (500, 1)


async def test_a_job_outlasts_any_delay_and_expires_only_after_its_end(clock, start, job_pause):
    client = await start(mcp_task_ttl=60)
    job = await submit(client, documents(9))
    await job_pause.is_reached.wait()
    clock[0] += 86400
    await submit(client, documents(1))  # A submission removes whatever has expired.
    job_pause.is_released.set()
    job = await wait_for_job(client, job)
    assert (job["status"], job["added"]) == ("completed", 9)
    async with asyncio.timeout(TIMEOUT):
        while (await client.ok("bulk-ingest-jobs"))["total"]:
            clock[0] += 61
    assert (await client.rest(f"bulk-ingest-job/{job['id']}")).status == 404


async def test_a_full_write_queue_only_delays_a_job(client, monkeypatch):
    take = Jobs.commit_batch

    async def refuse_once(*arguments):
        monkeypatch.setattr(Jobs, "commit_batch", take)
        raise Overloaded("too many writes are waiting")

    monkeypatch.setattr(Jobs, "commit_batch", refuse_once)
    assert (await wait_for_job(client, await submit(client, documents(3))))["added"] == 3


@pytest.mark.parametrize(
    ("setting", "value"),
    [("max_queued_bytes", 60_000), ("mcp_max_tasks", 2), ("max_stored_tasks", 2)],
)
async def test_the_job_queue_is_bounded(start, job_pause, setting, value):
    client = await start(**{setting: value})
    batch = documents(5, "x" * 5000)
    await submit(client, batch)
    await job_pause.is_reached.wait()
    second = await submit(client, batch)
    refused = await client.rest("bulk-ingest-job", {"collection": "notes", "documents": batch})
    assert (refused.status, f"MDDB_{setting.upper()}" in refused.json["error"]) == (503, True)
    job_pause.is_released.set()
    await wait_for_job(client, second)
    assert (await client.ok("bulk-ingest-jobs"))["total"] == 2
    if setting != "max_stored_tasks":
        await submit(client, batch)


async def test_a_job_is_visible_only_to_its_submitter_and_admins(start, job_pause):
    admin = await log_in(await start(**AUTH))
    ann, bob = [await register(admin, name, read=True, write=True) for name in ("ann", "bob")]
    await submit(ann, documents(3))
    job = await submit(ann, documents(3))
    assert (await bob.rest(f"bulk-ingest-job/{job['id']}")).status == 404
    assert (await cancel(bob, job)).status == 404
    totals = [(await user.ok("bulk-ingest-jobs"))["total"] for user in (ann, bob, admin)]
    assert totals == [2, 0, 2]
    assert (await cancel(admin, job)).json["status"] == "cancelled"
    await job_pause.is_reached.wait()
    assert {change["author"] for change in (await admin.ok("changes"))["changes"]} == {"ann"}


@pytest.mark.parametrize("loss", ["grant", "account", "key"])
async def test_a_job_stops_when_its_submitter_may_no_longer_write(start, job_pause, loss):
    admin = await log_in(await start(**AUTH))
    key = (await admin.ok("mcp/keys", name="ci"))["key"]
    ann = admin.using(key) if loss == "key" else await register(admin, write=True)
    job = await submit(ann, documents(9))
    await job_pause.is_reached.wait()
    if loss == "grant":
        await admin.ok("auth/permissions", username="ann", collection="notes", read=True)
    elif loss == "account":
        await admin.rest("auth/users/ann", method="DELETE")
    else:
        await admin.ok("mcp/keys/disable", key=key)
    job_pause.is_released.set()
    job = await wait_for_job(ann if loss == "grant" else admin, job)
    assert (job["status"], job["added"], await count_documents(admin)) == (
        "failed",
        BATCH_SIZE,
        BATCH_SIZE,
    )
    assert ("no grant to write" if loss == "grant" else "revoked") in job["error"]


async def test_a_key_from_the_settings_can_submit(start):
    client = await start(mcp_toolsets="all", mcp_api_key_enabled=True, mcp_api_keys="secret:ci")
    job = await client.using("secret").tool(
        "bulk_ingest_submit", collection="notes", documents=documents(2)
    )
    assert (await wait_for_job(client, job))["added"] == 2


async def test_the_callback_is_retried_until_it_succeeds(start, callback_receiver):
    url, calls, statuses = callback_receiver
    statuses.append(500)
    client = await start(outbound_allow_private=True)
    url = url.replace("//", "//ann:hunter2@") + "?a=b"
    job = await wait_for_job(client, await submit(client, documents(2), callbackUrl=url))
    assert job["callbackUrl"] == url.replace("hunter2", "***")
    for _ in range(2):
        headers, query, body = await asyncio.wait_for(calls.get(), TIMEOUT)
        assert (headers["X-MDDB-Event"], query, body) == ("bulk_ingest.completed", "a=b", job)


async def test_a_failed_callback_is_reported_in_the_job(start, callback_receiver):
    url, calls, statuses = callback_receiver
    statuses += [302] * 3
    client = await start(outbound_allow_private=True)
    job = await wait_for_job(
        client, await submit(client, documents(2), callbackUrl=url), "callbackError"
    )
    assert (job["status"], job["callbackError"]) == ("completed", "the receiver answered 302")
    assert calls.qsize() == 3


async def test_a_private_callback_is_refused_at_submission_and_on_connecting(
    client, callback_receiver
):
    url, calls, _ = callback_receiver
    body = {"collection": "notes", "documents": documents(1), "callbackUrl": url}
    assert (await client.rest("bulk-ingest-job", body)).status == 403
    job = Job(id=JOB, collection="notes", total=1, submitted_at=1)
    assert "MDDB_OUTBOUND_ALLOWLIST" in await jobs.send_callback(url, job, Settings())
    assert calls.empty()
