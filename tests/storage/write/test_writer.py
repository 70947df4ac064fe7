import asyncio
from contextlib import asynccontextmanager

import pytest

from storage.changelog import LogTruncated
from storage.documents import Put
from storage.errors import Overloaded, Unavailable, Unreachable
from storage.store import StoreOptions
from storage.write import commit
from tests.support.storage import AUTHOR, DAY, at, open_store, put
from tests.support.waiting import eventually


async def test_group_commit_puts_queued_writes_in_one_transaction(store, monkeypatch):
    apply, commits = commit.apply, []
    has_begun, may_continue = asyncio.Event(), asyncio.Event()

    async def blocked_apply(transaction, prepared_writes, options):
        commits.append(len(prepared_writes))
        has_begun.set()
        await may_continue.wait()
        return await apply(transaction, prepared_writes, options)

    monkeypatch.setattr(commit, "apply", blocked_apply)
    first = asyncio.create_task(put(store))
    await has_begun.wait()
    writes = asyncio.gather(first, *(put(store, str(n)) for n in range(50)))
    try:
        await eventually(lambda: len(store.writer._queue) == 50)
    finally:
        may_continue.set()
    assert sorted(document.revision for document in await writes) == list(range(1, 52))
    assert commits == [1, 50]


async def test_a_committed_write_is_answered_even_if_the_next_commit_hangs(store, monkeypatch):
    apply, later, may_continue = commit.apply, [], asyncio.Event()

    async def apply_only_the_first(*arguments):
        if later:
            await may_continue.wait()
        else:
            later.append(asyncio.create_task(put(store, "later")))
            await eventually(lambda: store.writer._queue)
        return await apply(*arguments)

    monkeypatch.setattr(commit, "apply", apply_only_the_first)
    first = asyncio.create_task(put(store))
    try:
        await eventually(first.done)
    finally:
        may_continue.set()
    assert [(await write).revision for write in (first, *later)] == [1, 2]


async def test_optimistic_concurrency_lets_only_one_racing_writer_win(store):
    await put(store)
    racers = (put(store, text=str(n), expected_revision=1) for n in range(20))
    results = await asyncio.gather(*racers, return_exceptions=True)
    assert sum(not isinstance(result, Exception) for result in results) == 1


@pytest.mark.sqlite_only("only SQLite can be told how large to grow")
async def test_a_request_that_fills_the_disk_fails_atomically_and_spares_its_group(store):
    async with store._engine.transaction() as transaction:
        [(pages,)] = await transaction.fetch("PRAGMA page_count")
        await transaction.execute(f"PRAGMA max_page_count = {pages + 40}")
    too_much = store.write([Put(at("small"), b""), Put(at("big"), b"x" * 2**20)], AUTHOR)
    failure, *others = await asyncio.gather(
        too_much, *(put(store, str(n), "x" * 40_000) for n in range(3)), return_exceptions=True
    )
    assert isinstance(failure, Unavailable)
    assert "full" in str(failure)
    assert sorted(document.revision for document in others) == [1, 2, 3]
    assert await store.documents.count() == 3


async def test_a_commit_whose_response_was_lost_is_not_retried(store, monkeypatch):
    transaction, commits = store._engine.transaction, []

    @asynccontextmanager
    async def lose_response():
        async with transaction() as begun:
            commits.append(begun)
            yield begun
        raise Unreachable("the server went away")

    with monkeypatch.context() as patch:
        patch.setattr(store._engine, "transaction", lose_response)
        results = await asyncio.gather(*(put(store, key) for key in "abc"), return_exceptions=True)
    assert [type(result) for result in results] == [Unreachable] * 3
    assert len(commits) == 1
    assert (await put(store, "later")).revision == 4


async def test_cancelling_one_caller_does_not_affect_the_others(store):
    writes = [asyncio.create_task(put(store, str(n))) for n in range(10)]
    await asyncio.wait([asyncio.create_task(store.documents.count())])
    writes[0].cancel()
    await asyncio.gather(*writes[1:])
    assert (await put(store, "later")).revision in (10, 11)


async def test_a_full_queue_refuses_and_then_recovers(path):
    async with open_store(path, StoreOptions(max_queued_writes=3)) as store:
        results = await asyncio.gather(
            *(put(store, key) for key in "abcde"), return_exceptions=True
        )
        assert [isinstance(result, Overloaded) for result in results] == [False] * 3 + [True] * 2
        assert len(await store.write([Put(at(key), b"") for key in "vwxyz"], AUTHOR)) == 5


async def test_a_closed_store_refuses_writes(path):
    async with open_store(path) as store:
        pass
    with pytest.raises(Unavailable, match="nothing was written"):
        await put(store)


async def test_the_change_log_records_the_author_and_the_document(store):
    document = await put(store)
    [change] = await store.log.read(0, 10)
    assert (change.position, change.document) == (document.revision, document.number)
    assert (change.key, change.author) == ("a.md", AUTHOR)
    assert await store.log.read(1, 10) == []


async def test_reading_from_outside_the_change_log_raises_log_truncated(store, clock):
    await put(store)
    clock.now += 31 * DAY
    await put(store)
    await store.sweep()
    assert len(await store.log.read(1, 10)) == 1
    for position in (0, 3):
        with pytest.raises(LogTruncated):
            await store.log.read(position, 10)


@pytest.mark.parametrize("count", [2, 2000])
async def test_a_failed_bulk_write_undoes_its_transaction_even_as_its_last_statement(store, count):
    insert = "INSERT INTO stop_words VALUES ('notes', ?)"

    async def add_words(transaction):
        await transaction.execute_many(insert, [("first",)])
        assert await transaction.fetch("SELECT count(*) FROM stop_words") == [(1,)]
        await transaction.execute_many(insert, [("same",)] * count)

    with pytest.raises(Exception, match=r"(?i)unique"):
        await store.writer.run(add_words)
    assert await store.reader.fetch("SELECT count(*) FROM stop_words") == [(0,)]
