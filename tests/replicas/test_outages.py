"""Replicas that lose PostgreSQL for a while, and what they find when they come back."""

import asyncio
import math
import socket
from contextlib import asynccontextmanager
from urllib.parse import urlsplit

import pytest

pytest.importorskip("asyncpg", reason="needs the `postgres` extra")

from storage.db.postgres import connection, coordinator
from storage.db.postgres.coordinator import Coordinator
from storage.errors import Unreachable
from storage.store import Store
from storage.tasks import Task
from tests.support.interactive_client import ask_about_task, start_task, wait_for_task
from tests.support.mcp_replicas import INTERACTIVE_SETTINGS, Peer, gates
from tests.support.postgres import query_postgres
from tests.support.searching import search_notes
from tests.support.waiting import TIMEOUT

_TERMINATE_COORDINATORS = """SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity
    WHERE application_name LIKE '% lifeline'"""


@pytest.fixture
def disconnected(postgres, monkeypatch):
    """A context manager that disconnects the only running replica until its block ends."""
    is_over, is_back, try_reconnect = asyncio.Event(), asyncio.Event(), Coordinator._try_reconnect

    async def reconnect_later(self):
        await is_over.wait()
        if is_connected := await try_reconnect(self):
            is_back.set()
        return is_connected

    @asynccontextmanager
    async def disconnected():
        assert query_postgres(postgres.url(), _TERMINATE_COORDINATORS) == [[(True,)]]
        yield
        is_over.set()
        await asyncio.wait_for(is_back.wait(), TIMEOUT)

    monkeypatch.setattr(Coordinator, "_try_reconnect", reconnect_later)
    return disconnected


async def lose_commit(postgres, document):
    """Undo the last commit, as a failover to a lagging standby would."""
    revision = document["revision"]
    await asyncio.to_thread(
        query_postgres,
        postgres.url(),
        "BEGIN",
        f"DELETE FROM documents WHERE revision = {revision}",
        f"DELETE FROM changes WHERE position = {revision}",
        f"DELETE FROM revisions WHERE revision = {revision}",
        f"DELETE FROM bodies WHERE body = {revision}",
        "UPDATE store SET head = head - 1",
        "COMMIT",
    )


def fail_over(monkeypatch):
    monkeypatch.setattr(coordinator, "_SERVER_START", "'later'")


async def test_commits_lost_in_a_failover_are_forgotten(replica, postgres):
    one, two = await replica(), await replica()
    await one.add("kept", "word")
    lost = await one.add("lost", "word")
    assert await search_notes(two, "word") == ["kept", "lost"]

    await lose_commit(postgres, lost)

    assert (await two.add("new", "word"))["revision"] > lost["revision"]
    async with asyncio.timeout(TIMEOUT):
        assert await search_notes(one, "word") == await search_notes(two, "word") == ["kept", "new"]


async def test_a_loss_is_noticed_though_another_has_written_past_it(
    replica, postgres, disconnected, monkeypatch
):
    one = await replica()
    lost = await one.add("lost", "amber")
    assert await search_notes(one, "amber") == ["lost"]

    async with disconnected():
        await lose_commit(postgres, lost)
        fail_over(monkeypatch)
        two = await replica()
        for key in "ab":
            await two.add(key, "birch")

    assert await search_notes(one, "birch") == await search_notes(two, "birch") == ["a", "b"]
    assert await search_notes(one, "amber") == []


async def test_a_failover_that_loses_nothing_keeps_the_log(replica, disconnected, monkeypatch):
    one = await replica()
    await one.add("a")
    async with disconnected():
        fail_over(monkeypatch)
        await (await replica()).add("b")

    assert (await one.add("c"))["revision"] == 3


async def test_a_task_that_was_reported_as_failed_stays_failed(replica, disconnected):
    gates.clear()
    runner = Peer(await replica(**INTERACTIVE_SETTINGS))
    task_id = await start_task(runner, "detach", "hold")
    async with disconnected():
        other = Peer(await replica(**INTERACTIVE_SETTINGS))
        await wait_for_task(other, task_id, "failed")

    assert (await ask_about_task(other, task_id)).result["status"] == "failed"
    await asyncio.wait_for(gates["main"].cancelled.wait(), TIMEOUT)
    await wait_for_task(runner, task_id, "failed")


async def test_a_result_for_an_abandoned_task_is_not_saved(postgres, tmp_path):
    task, url = Task("a", "owner", math.inf, False, "working", runner=1), postgres.url()
    async with Store.open(tmp_path / "one", url=url) as store:
        await store.tasks.save(task)
        query_postgres(url, "UPDATE tasks SET replica = 1")  # As if this one could not be found.
        assert await store.tasks.is_abandoned(*await store.tasks.load("a"))

        await store.tasks.save(task._replace(finished=True, data="completed"))

        [kept] = await store.tasks.load("a")
        assert (kept.data, await store.tasks.is_abandoned(kept)) == ("working", True)


async def test_a_task_continues_after_an_outage_that_nobody_noticed(replica, disconnected):
    gates.clear()
    runner = Peer(await replica(**INTERACTIVE_SETTINGS))
    task_id = await start_task(runner, "detach", "hold")
    async with disconnected():
        other = Peer(await replica(**INTERACTIVE_SETTINGS))

    assert (await ask_about_task(other, task_id)).result["status"] == "working"
    gates["main"].opened.set()
    await wait_for_task(other, task_id, "completed")


async def test_a_writer_that_outlives_its_coordinator_connection_is_terminated(replica, postgres):
    """This simulates a machine that stops in mid-batch, which no PostgreSQL timeout detects."""
    client = await replica()
    async with Coordinator.open(postgres.url()) as stalled:
        writer = await connection.connect_as(stalled._application_name, postgres.url())
        await writer.execute("SET idle_in_transaction_session_timeout = 0")
        await writer.execute(f"BEGIN; {stalled.write_lock_sql}")
    async with asyncio.timeout(TIMEOUT):
        await client.add()
    with pytest.raises(Unreachable):
        await connection.PostgresConnection(writer).execute("COMMIT")


async def test_a_silent_first_host_is_skipped(start, postgres, monkeypatch):
    def shorten_the_silence(dsn, *, timeout, **options):
        return connect(dsn, timeout=timeout / 5 if silent_host in dsn else timeout, **options)

    connect = connection.asyncpg.connect
    host = urlsplit(url := postgres.url()).netloc.rpartition("@")[2]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        silent_host = f"127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(connection.asyncpg, "connect", shorten_the_silence)
        client = await start(database_url=url.replace(host, f"{silent_host},{host}"))
        await client.add(text="amber")
        assert await search_notes(client, "amber") == ["a.md"]


async def test_a_write_is_not_blocked_by_a_vacuum(replica, postgres):
    client = await replica()
    vacuum = await connection.connect(postgres.url())
    await vacuum.execute("BEGIN; LOCK TABLE store IN SHARE UPDATE EXCLUSIVE MODE")
    try:
        async with asyncio.timeout(TIMEOUT):
            assert (await client.add())["revision"] == 1
    finally:
        vacuum.terminate()


async def test_a_loss_is_noticed_by_commit_id_when_the_counters_cannot_tell(
    replica, postgres, disconnected
):
    """This happens after a second failover, or when a dump is loaded into the same server."""
    one = await replica()
    lost = await one.add("lost", "amber")
    assert await search_notes(one, "amber") == ["lost"]

    async with disconnected():
        await lose_commit(postgres, lost)
        await (await replica()).add("new", "birch")

    assert (await search_notes(one, "birch"), await search_notes(one, "amber")) == (["new"], [])
