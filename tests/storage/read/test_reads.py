import asyncio

import pytest

from storage.documents import Delete, Put
from storage.errors import NotFound, TooLarge
from storage.read.documents import DocumentSort
from storage.read.selection import Selection
from tests.support.storage import AUTHOR, at, put


async def keys(store, sort=DocumentSort.KEY, *, ascending=True, limit=99, offset=0, **selection):
    page = await store.documents.list_documents(
        Selection(**selection), sort, ascending=ascending, limit=limit, offset=offset
    )
    return [document.key for document in page]


@pytest.mark.parametrize(
    ("filter_meta", "found"),
    [
        ({}, ["a", "b", "c"]),
        ({"tag": ["x", "y"]}, ["a", "b"]),
        ({"tag": ["x", "y"], "kind": ["note"]}, ["b"]),
        ({"tag": ["X"]}, []),
        ({"tag": []}, []),
        ({"tag": ["x' OR 1=1 --"]}, []),
    ],
)
async def test_a_filter_is_and_across_names_and_or_within_one(store, filter_meta, found):
    await put(store, "a", meta={"tag": ["x", "x"]})
    await put(store, "b", "---\nkind: note\n---\n", meta={"tag": ["y"]})
    await put(store, "c")
    assert await keys(store, filter_meta=filter_meta) == found
    assert await store.documents.count(Selection(filter_meta=filter_meta)) == len(found)


async def test_a_filter_has_a_limit(store):
    with pytest.raises(TooLarge):
        await keys(store, filter_meta={"a": ["x"] * 10_001})


async def test_a_key_prefix_is_literal(store):
    for key in ("a%/1", "a%/\U0010ffff", "a%0", "ab/1", "A%/1"):
        await put(store, key)
    assert await keys(store, key_prefix="a%/") == ["a%/1", "a%/\U0010ffff"]


async def test_writes_within_one_second_keep_their_order(store):
    for key in "bcab":
        await put(store, key)
    assert await keys(store, DocumentSort.ADDED_AT) == ["b", "c", "a"]
    assert await keys(store, DocumentSort.UPDATED_AT, ascending=False) == ["b", "a", "c"]
    assert await keys(store, limit=1, offset=1) == ["b"]


async def test_a_checksum_follows_content_and_not_history(store):
    for key in "ab":
        await put(store, key, key, collection="one")
    for key in "bbca":
        await put(store, key, key, collection="two")
    await store.write_one(Delete(at("c", collection="two")), AUTHOR)
    one, two = await store.documents.collection_stats()
    assert (one.checksum, two.documents, two.revisions) == (two.checksum, 2, 3)

    await put(store, "a", "a", collection="two", meta={"new": ["meta"]})
    assert (await store.documents.collection_stats())[1].checksum != one.checksum


async def test_a_scan_respects_its_byte_limit_but_always_advances(store):
    for key in "abc":
        await put(store, key, "x" * 100)
    assert [document.key for document in await store.documents.scan(0, 10, 250)] == ["a", "b"]
    assert [document.key for document in await store.documents.scan(2, 10, 1)] == ["c"]
    assert await store.documents.scan(3, 10, 250) == []


async def test_coalesced_reads_get_their_own_results(store):
    await store.write([Put(at(str(n)), b"%d" % n) for n in range(100)], AUTHOR)
    reads = [asyncio.create_task(store.documents.get(at(str(n % 101)))) for n in range(150)]
    await store.documents.count()
    reads.pop().cancel()
    results = await asyncio.gather(*reads, return_exceptions=True)
    assert isinstance(results.pop(100), NotFound)
    assert [int(document.body) for document in results] == [*range(100), *range(48)]
