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


async def test_writes_that_wait_together_share_a_commit(store, monkeypatch):
    apply, commits = commit.apply, []
    has_begun, may_go_on = asyncio.Event(), asyncio.Event()

    async def held(transaction, drafts, options):
        commits.append(len(drafts))
        has_begun.set()
        await may_go_on.wait()
        return await apply(transaction, drafts, options)

    monkeypatch.setattr(commit, "apply", held)
    first = asyncio.create_task(put(store))
    await has_begun.wait()
    writes = asyncio.gather(first, *(put(store, str(n)) for n in range(50)))
    try:
        await eventually(lambda: len(store.writer._jobs) == 50)
    finally:
        may_go_on.set()
    assert sorted(each.revision for each in await writes) == list(range(1, 52))
    assert commits == [1, 50]


async def test_of_writers_that_expect_one_revision_only_one_wins(store):
    await put(store)
    racers = (put(store, text=str(n), expected_revision=1) for n in range(20))
    outcomes = await asyncio.gather(*racers, return_exceptions=True)
    assert sum(not isinstance(each, Exception) for each in outcomes) == 1


@pytest.mark.sqlite_only("only SQLite can be told how large to grow")
async def test_a_write_that_fills_the_disk_fails_whole_and_alone(store):
    async with store._engine.transaction() as transaction:
        await transaction.execute("PRAGMA max_page_count = 100")
    too_much = store.write([Put(at("small"), b""), Put(at("big"), b"x" * 2**20)], AUTHOR)
    failure, *neighbours = await asyncio.gather(
        too_much, *(put(store, str(n), "x" * 40_000) for n in range(3)), return_exceptions=True
    )
    assert isinstance(failure, Unavailable)
    assert "full" in str(failure)
    assert sorted(each.revision for each in neighbours) == [1, 2, 3]
    assert await store.documents.count() == 3


async def test_a_commit_whose_answer_was_lost_is_not_made_again(store, monkeypatch):
    transaction, commits = store._engine.transaction, []

    @asynccontextmanager
    async def unanswered():
        async with transaction() as begun:
            commits.append(begun)
            yield begun
        raise Unreachable("the server went away")

    with monkeypatch.context() as patch:
        patch.setattr(store._engine, "transaction", unanswered)
        outcomes = await asyncio.gather(*(put(store, key) for key in "abc"), return_exceptions=True)
    assert [type(each) for each in outcomes] == [Unreachable] * 3
    assert len(commits) == 1
    assert (await put(store, "later")).revision == 4


async def test_a_cancelled_caller_harms_no_other(store):
    writes = [asyncio.create_task(put(store, str(n))) for n in range(10)]
    await asyncio.wait([asyncio.create_task(store.documents.count())])
    writes[0].cancel()
    await asyncio.gather(*writes[1:])
    assert (await put(store, "later")).revision in (10, 11)


async def test_a_full_queue_refuses_and_then_recovers(path):
    async with open_store(path, StoreOptions(max_queued_writes=3)) as store:
        outcomes = await asyncio.gather(*(put(store, k) for k in "abcde"), return_exceptions=True)
        assert [isinstance(each, Overloaded) for each in outcomes] == [False] * 3 + [True] * 2
        assert len(await store.write([Put(at(k), b"") for k in "vwxyz"], AUTHOR)) == 5


async def test_a_closed_store_refuses_writes(path):
    async with open_store(path) as store:
        pass
    with pytest.raises(Unavailable, match="nothing was written"):
        await put(store)


async def test_the_log_says_who_changed_what(store):
    document = await put(store)
    [change] = await store.log.read(0, 10)
    assert (change.position, change.document) == (document.revision, document.number)
    assert (change.key, change.author) == ("a.md", AUTHOR)
    assert await store.log.read(1, 10) == []


async def test_a_follower_that_falls_off_the_log_is_told(store, clock):
    await put(store)
    clock.now += 31 * DAY
    await put(store)
    await store.sweep()
    assert len(await store.log.read(1, 10)) == 1
    for position in (0, 3):
        with pytest.raises(LogTruncated):
            await store.log.read(position, 10)
