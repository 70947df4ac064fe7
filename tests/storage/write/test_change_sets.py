import asyncio

import pytest

from storage.documents import Delete, Put, Update
from storage.errors import Conflict, NotFound, TooLarge
from storage.options import StoreOptions
from storage.read.selection import Selection
from storage.write.change_sets import ChangeSet
from tests.support.storage import AUTHOR, DAY, at, open_store, put, query

PUTS = [Put(at(key), b"new") for key in ("a.md", "b.md", "c.md")]


async def write(store, writes, author=AUTHOR, **options):
    async def compose():
        return ChangeSet("write three", writes, {"note": 1})

    return await store.write_change_set(["notes"], compose, author, **options)


async def list_sets(store):
    entries = await store.log.list_change_sets(
        Selection(), range(store.log.head + 1), newest_first=False, limit=100
    )
    return [(entry.first.position, entry.counts.total(), entry.summary) for entry in entries]


async def test_each_request_of_a_group_commit_is_its_own_change_set(store):
    await asyncio.gather(
        store.write(PUTS, AUTHOR),
        put(store),
        store.write([Delete(at("none.md")), *PUTS[:2]], AUTHOR),
    )
    assert (await write(store, PUTS)).id == 7
    *batches, described = await list_sets(store)
    assert sorted(count for _, count, _ in batches) == [1, 2, 3]
    assert described == (7, 3, "write three")


@pytest.mark.parametrize("dry_run", [False, True])
async def test_a_change_set_that_fails_changes_nothing(store, dry_run):
    with pytest.raises(NotFound, match=r"none\.md"):
        await write(store, [*PUTS, Delete(at("none.md"))], dry_run=dry_run)
    assert (await write(store, PUTS, dry_run=True)).report == {"note": 1}
    assert (store.log.head, await store.documents.count()) == (0, 0)


@pytest.mark.parametrize("limit", [{"max_change_set_documents": 2}, {"max_queued_bytes": 8}])
async def test_a_change_set_past_a_limit_is_refused(path, limit):
    async with open_store(path, StoreOptions(**limit)) as store:
        with pytest.raises(TooLarge, match=f"MDDB_{next(iter(limit)).upper()}"):
            await write(store, PUTS)
        assert (await write(store, PUTS[:2])).id == 1


async def test_composing_delays_no_other_write_and_loses_none(store):
    """The first attempt is outdated by a write, and the second by a procedure."""
    await put(store, text="0")
    attempts, paused = [], []

    async def rewrite(database):
        return [Update(at(), b"2")]

    async def compose():
        attempts.append(text := (await store.documents.get(at())).body)
        if len(attempts) == 1:
            await put(store, text="1")
        elif len(attempts) == 2:
            paused.append(asyncio.create_task(put(store, "late.md")))
            await put(store, collection="other")
            await store.write_atomically("notes", rewrite, AUTHOR)
        return ChangeSet("append", [Update(at(), text + b"!")])

    result = await store.write_change_set(["notes"], compose, AUTHOR)
    assert attempts == [b"0", b"1", b"2"]
    assert (await store.documents.get(at())).body == b"2!"
    assert (await paused[0]).revision == result.id + 1


async def test_a_write_to_another_collection_causes_no_retry(store):
    async def compose():
        await put(store, collection="other")
        return ChangeSet("write", PUTS)

    assert (await store.write_change_set(["notes"], compose, AUTHOR)).id == 2


async def test_an_error_from_outdated_reads_is_not_reported(store):
    async def compose():
        if not store.log.head:
            await put(store)
            raise Conflict("half of a commit was seen")
        return ChangeSet("write", PUTS)

    assert (await store.write_change_set(["notes"], compose, AUTHOR)).id == 2


async def test_a_resent_change_set_is_applied_once(store):
    author = AUTHOR._replace(idempotency_key="once")
    first, second = await write(store, PUTS, author), await write(store, PUTS, author)
    assert (second.id, second.report, second.results[0]) == (1, {"note": 1}, first.results[0])
    assert store.log.head == 3


async def test_change_sets_are_trimmed_with_the_log(path, clock):
    async with open_store(path, StoreOptions(clock=clock)) as store:
        await write(store, PUTS)
        clock.now += 31 * DAY
        await write(store, PUTS)
        await store.sweep()
    assert query(path, "SELECT first_position FROM change_sets") == [(4,)]
