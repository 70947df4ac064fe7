"""Repeated reads, which the row cache serves on SQLite, never return what is out of date."""

import asyncio

import pytest

from storage.audit import AuditEvent, AuditQuery
from storage.documents import Delete, Move
from storage.errors import NotFound
from storage.read.cache import RowCache
from tests.support.storage import AUTHOR, at, put


async def test_a_repeated_read_sees_each_write(store):
    for text in ("one", "two"):
        await put(store, text=text)
        for _ in range(2):
            assert (await store.documents.get(at(), with_body=False)).body is None
            assert (await store.documents.get(at())).body == text.encode()
            assert (await store.documents.get(at(), with_model=True)).packed_model
    for write in (Move(at(), "b.md"), Delete(at("b.md"))):
        await store.documents.get(write.ref)
        await store.write_one(write, AUTHOR)
        with pytest.raises(NotFound):
            await store.documents.get(write.ref)


async def test_a_repeated_read_sees_a_change_that_is_not_in_the_log(store):
    written = await put(store)

    async def backdate(transaction):
        await transaction.execute("UPDATE documents SET added_at = 1")
        assert (await store.documents.get(at())).added_at == written.added_at

    await store.documents.get(at())
    await store.writer.run(backdate)
    assert (await store.documents.get(at())).added_at == 1


async def test_saving_audit_events_keeps_the_cached_rows(store):
    cache = store.writer.row_cache = RowCache(is_enabled=True)
    await cache.get("key", lambda: asyncio.sleep(0, ("cached",)))
    store.audit.record(AuditEvent("read.get_document", "ann"))
    assert len(await store.audit.find(AuditQuery(), 10)) == 1
    assert await cache.get("key", lambda: asyncio.sleep(0, ("loaded",))) == ("cached",)


async def test_a_document_expires_between_two_reads(store, clock):
    await put(store, ttl=5)
    await store.documents.get(at())
    clock.now += 6
    with pytest.raises(NotFound):
        await store.documents.get(at())


async def test_only_a_row_that_no_transaction_overlapped_is_kept():
    cache, loading = RowCache(is_enabled=True), asyncio.get_running_loop().create_future()

    def read(text):
        return cache.get("key", lambda: asyncio.sleep(0, (text,)))

    slow_read = asyncio.create_task(cache.get("key", lambda: loading))
    await asyncio.sleep(0)
    with cache.suspended():
        assert [await read("before"), await read("after")] == [("before",), ("after",)]
    loading.set_result(("before",))
    await slow_read
    assert [await read("after"), await read("not loaded")] == [("after",), ("after",)]
