"""Every read has a deadline, after which its work stops."""

import asyncio
import threading
import time
from contextlib import suppress

import pytest

from mddbd.operations.registry import OPERATIONS
from storage.concurrency import cancellable, offload_if
from storage.db.sqlite_engine import SqliteEngine
from storage.errors import TimedOut
from storage.fulltext.deadline import Deadline, SearchExecutor
from storage.read.documents import DocumentReader
from storage.write.rederive import Rederiver
from tests.support.waiting import TIMEOUT

ENDLESS = """(WITH RECURSIVE steps (n) AS (SELECT 1 UNION ALL SELECT n FROM steps)
    SELECT count(*) FROM steps) > 0"""
MORE_THAN_THE_READERS = 9


async def test_reads_past_their_deadline_fail_and_free_their_connections(start, monkeypatch):
    client = await start(read_timeout=0.3)
    await client.add()
    with monkeypatch.context() as patch:
        patch.setattr(DocumentReader, "where_clause", lambda *_: (ENDLESS, []))
        reads = [client.rest("checksum?collection=notes") for _ in range(MORE_THAN_THE_READERS)]
        for answer in await asyncio.gather(*reads):
            assert (answer.status, answer.json["code"]) == (504, "timeout")
            assert "MDDB_READ_TIMEOUT" in answer.json["error"]
    async with asyncio.timeout(TIMEOUT):  # On a busy machine, even this read may be too slow.
        while (await client.rest("checksum?collection=notes")).status != 200:
            pass


async def test_waiting_for_stale_documents_does_not_count(start, monkeypatch):
    client = await start(read_timeout=0.3)
    await client.add()
    calls = []

    async def outlast_one_deadline(*_):
        calls.append(None)
        if len(calls) == 1:
            await asyncio.Event().wait()

    monkeypatch.setattr(Rederiver, "is_complete", False)
    monkeypatch.setattr(Rederiver, "complete", outlast_one_deadline)
    async with asyncio.timeout(TIMEOUT):  # On a busy machine, the read itself may be too slow.
        while (await client.rest("links?collection=notes&kind=orphans")).status != 200:
            calls.clear()
    assert len(calls) > 1


@pytest.mark.sqlite_only("it holds up SQLite's thread")
async def test_a_read_that_is_cancelled_before_its_thread_begins_it_is_aborted(tmp_path):
    may_begin = threading.Event()
    async with SqliteEngine.open(tmp_path / "a.db") as engine:
        engine._idle_readers.put_nowait(reader := engine._idle_readers.get_nowait())  # Used next.
        held = asyncio.create_task(reader._connection.call(lambda _: may_begin.wait(TIMEOUT)))
        read = asyncio.create_task(engine.fetch(f"SELECT {ENDLESS}"))
        await asyncio.sleep(0)
        read.cancel()
        await asyncio.wait([read], timeout=0.05)  # Time for an interrupt that comes too early.
        may_begin.set()
        await held
        assert await asyncio.wait_for(reader.fetch("SELECT 1"), TIMEOUT) == [(1,)]
        await asyncio.wait([read])


@pytest.mark.parametrize("name", ["get_links", "export_documents", "render", "list_audit_events"])
def test_a_read_has_a_deadline(name):
    assert OPERATIONS[name].has_deadline


@pytest.mark.parametrize("name", ["add_document", "await_events", "check_database"])
def test_writes_long_polls_and_checks_have_no_deadline(name):
    assert not OPERATIONS[name].has_deadline


async def test_a_cancelled_search_stops_in_its_thread():
    executor, deadline, loop = SearchExecutor(), Deadline(TIMEOUT * 2), asyncio.get_running_loop()
    started, stopped, resumed = asyncio.Event(), asyncio.Event(), threading.Event()

    def work():
        deadline.charge(10**9)  # Too costly for the event loop.
        loop.call_soon_threadsafe(started.set)
        resumed.wait(TIMEOUT)
        with pytest.raises(TimedOut):
            deadline.charge(1)
        loop.call_soon_threadsafe(stopped.set)

    search = asyncio.create_task(executor.run(work, deadline))
    await started.wait()
    search.cancel()
    await asyncio.wait([search])
    resumed.set()
    await asyncio.wait_for(stopped.wait(), TIMEOUT)
    executor.close()


async def test_cancelled_work_stops_in_its_thread():
    started, stopped, loop = asyncio.Event(), asyncio.Event(), asyncio.get_running_loop()
    give_up = time.monotonic() + 2 * TIMEOUT

    def work():
        loop.call_soon_threadsafe(started.set)
        with suppress(asyncio.CancelledError):
            any(now > give_up for now in cancellable(iter(time.monotonic, None)))
        loop.call_soon_threadsafe(stopped.set)

    working = asyncio.create_task(offload_if(True, work))
    await started.wait()
    working.cancel()
    await asyncio.wait_for(stopped.wait(), TIMEOUT)
