"""An unexpected exception in any background worker is logged, reported and recovered from."""

import asyncio
import os
import signal
import sys
import threading

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.http.auth import OpenRequests
from mddbd.operations.folders import bind_configured_folders
from mddbd.workers import webhooks
from storage import supervisor
from storage.collections import retention
from storage.folders.scan import FileTree
from storage.fulltext.indexer.disk import DiskIndex
from storage.jobs import Jobs
from storage.semantic.tables import VectorTables
from storage.webhooks import Webhooks
from storage.worker_process import WorkerProcess
from storage.write import commit
from tests.support.accounts import AUTH
from tests.support.embedding_provider import FakeProvider
from tests.support.events import DOCUMENT_EVENTS, WebhookReceiver, wait_for_webhook
from tests.support.jobs import documents, submit, wait_for_job
from tests.support.semantic import wait_for_vector_stats
from tests.support.waiting import eventually

CALLED_BY = {
    "jobs": (Jobs, "list_pending"),
    "job callback": (Jobs, "close"),
    "webhook list": (Webhooks, "list_all"),
    "webhook progress": (Webhooks, "save_progress"),
    "webhook delivery": (webhooks, "next_events"),
    "expiry": (retention, "sweep"),
    "text index": (DiskIndex, "rebuild"),
    "vector index": (VectorTables, "iter_unembedded"),
}


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_BACKOFF_SECONDS", 0.02)
    monkeypatch.setattr(supervisor, "RECOVERY_SECONDS", 0.1)


def bug(*_, **__):
    raise RuntimeError("an injected bug")


async def wait_for_health(client, condition):
    return await eventually(lambda: client.ok("health"), condition)


async def failing_workers(client):
    text = (await client.send("GET", f"{client.rest_url}/metrics")).body.decode()
    lines = [line for line in text.splitlines() if line.startswith("mddb_worker_failing{")]
    return [line.split('"')[1] for line in lines]


@pytest.mark.sqlite_only("a replica answers 503 until it has an index")
@pytest.mark.parametrize("worker", CALLED_BY)
async def test_a_bug_in_a_worker_is_reported_and_its_work_is_done_afterwards(
    worker, start, aiohttp_server, caplog
):
    original = getattr(*CALLED_BY[worker])

    def buggy(*arguments):
        is_patched = getattr(*CALLED_BY[worker]) is buggy  # A worker may keep its bound method.
        return bug() if is_patched else original(*arguments)

    receiver = await WebhookReceiver(200).serve(aiohttp_server)
    async with FakeProvider().serving() as provider:
        client = await start(outbound_allow_private=True)
        await client.ok("webhooks", url=receiver.url, events=DOCUMENT_EVENTS)
        await client.stop()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(*CALLED_BY[worker], buggy)
            # Another default language has the text index rebuilt.
            settings = provider.settings() | {"fts_default_lang": "de"}
            client = await start(outbound_allow_private=True, **settings)
            job = await submit(client, documents(1, "amber"))
            health = await wait_for_health(
                client, lambda health: "worker_failing" in health.get("problems", ())
            )
            assert health["status"] == "degraded"
            assert f"{worker!r} failed" in caplog.text
            assert "RuntimeError: an injected bug" in caplog.text

        await wait_for_health(client, lambda health: health["status"] == "healthy")
        assert (await wait_for_job(client, job))["status"] == "completed"
        assert (await receiver.next())["key"] == "0.md"
        await wait_for_webhook(client, position=1, state="active")
        assert (await client.ok("fts", collection="notes", query="amber"))["total"] == 1
        await wait_for_vector_stats(
            client, lambda stats: stats["index_ready"] and not stats["backlog"]
        )
        assert await failing_workers(client) == []


async def test_a_failure_shows_in_its_own_daemon_and_no_other(start, tmp_path, monkeypatch):
    healthy = await start()
    monkeypatch.setattr(retention, "sweep", bug)
    broken = await start(path=tmp_path / "other.db")

    await wait_for_health(broken, lambda health: health["status"] == "degraded")
    assert await failing_workers(broken) == ["expiry"]
    assert (await healthy.ok("health"))["status"] == "healthy"
    assert await failing_workers(healthy) == []


async def test_a_guest_reports_its_own_workers_and_the_owner_does_not(start, monkeypatch):
    owner = await start(**AUTH)
    monkeypatch.setattr(OpenRequests, "_watch", bug)
    guest = await start(**AUTH)

    health = await wait_for_health(guest, lambda health: health["status"] == "degraded")
    assert health["problems"] == ["worker_failing"]
    assert (await owner.ok("health"))["status"] == "healthy"


async def wait_until_stuck(client, worker):
    """Wait until a worker is reported, in a response of 200 that makes nobody drop the server."""
    await eventually(
        lambda: client.ok("health/causes"),
        lambda found: worker in found["causes"].get("worker_stuck", ""),
    )
    await wait_for_health(client, lambda health: "worker_stuck" in health.get("problems", ()))


@pytest.mark.parametrize(
    ("worker", "step"), [("writer", (commit, "apply")), ("jobs", (Jobs, "next_batch"))]
)
async def test_a_hung_worker_is_reported_until_it_continues(worker, step, start, monkeypatch):
    client, released, original = await start(), asyncio.Event(), getattr(*step)

    async def hang(*arguments):
        await released.wait()
        return await original(*arguments)

    await wait_for_health(client, lambda health: health["status"] == "healthy")
    monkeypatch.setattr(supervisor, "WATCHDOG_TICK_SECONDS", 0.005)
    monkeypatch.setattr(*step, hang)
    submitting = asyncio.create_task(submit(client, documents(1, "amber")))
    try:
        await wait_until_stuck(client, worker)
    finally:
        released.set()
    assert (await wait_for_job(client, await submitting))["status"] == "completed"
    await wait_for_health(client, lambda health: health["status"] == "healthy")


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_a_folder_that_hangs_is_reported_until_it_answers(start, tmp_path, monkeypatch):
    (folder := tmp_path / "notes").mkdir()
    released, list_files = threading.Event(), FileTree.list
    monkeypatch.setattr(supervisor, "WATCHDOG_TICK_SECONDS", 0.005)
    monkeypatch.setattr(FileTree, "list", lambda *given: released.wait() and list_files(*given))
    client, settings = await start(), Settings(path=tmp_path / "test.db", watch={"notes": folder})
    try:
        async with SharedDatabase.open(settings) as guest:
            await bind_configured_folders(guest, settings)
        await wait_until_stuck(client, "folder watcher")
    finally:
        released.set()
    await wait_for_health(client, lambda health: health["status"] == "healthy")


async def test_a_long_scan_is_not_stuck_while_it_makes_progress(tmp_path, monkeypatch):
    (tmp_path / "a.md").write_text("Text.")
    tree = FileTree(tmp_path, tmp_path / "a.db", 100)
    monkeypatch.setattr(supervisor, "WATCHDOG_TICK_SECONDS", 0)  # One tick in each loop iteration.
    with supervisor.Supervisor().as_current() as observed, supervisor.Watchdog("scan"):
        for step, stuck in ((tree.list, []), (tree.identity, ["scan"]), (tree.list, [])):
            for _ in range(4 * supervisor.STUCK_SECONDS):
                step()
                await asyncio.sleep(0)
            assert observed.stuck == stuck


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
async def test_a_worker_process_that_stops_running_is_stuck(monkeypatch):
    monkeypatch.setattr(supervisor, "WATCHDOG_TICK_SECONDS", 0.01)
    worker = WorkerProcess("storage.write.parsing")
    with supervisor.Supervisor().as_current() as observed:

        async def list_stuck():
            return observed.stuck

        os.kill((await worker.start()).pid, signal.SIGSTOP)
        request = asyncio.create_task(worker.request("work"))
        assert await eventually(list_stuck, bool) == ["process storage.write.parsing"]
        request.cancel()
        await asyncio.wait([request])
        assert observed.stuck == []
