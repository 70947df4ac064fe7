"""The status of background embedding, and searches that wait for it."""

import asyncio
from datetime import datetime

import pytest

from tests.support.embedding_provider import POISON
from tests.support.semantic import add_all, keys

SEARCHES = {
    "vector-search": {"collection": "notes"},
    "hybrid-search": {"collection": "notes"},
    "cross-search": {"targetCollections": ["notes"]},
}


async def hold_back(client, provider, key="new.md", **fields):
    """Add a document, which stays pending until the provider's gate is opened."""
    provider.gate.clear()
    await client.add(key, "an automobile", **fields)
    await provider.held.wait()


async def test_the_status_counts_each_collections_documents(client, provider):
    await add_all(client, {"a.md": "a doctor", "b.md": "the sea", "bad.md": POISON})
    await add_all(client, {"c.md": "a boat"}, "other")
    await hold_back(client, provider)

    notes = await client.tool("get_indexing_status", collection="notes")
    other = await client.ok("indexing-status?collection=other")
    whole = await client.ok("indexing-status")

    assert datetime.fromisoformat(notes.pop("oldestPendingAt")).tzinfo
    assert notes == {
        "collection": "notes",
        "pendingEmbeddings": 1,
        "failedEmbeddings": 1,
        "completedEmbeddings": 2,
        "pendingMetadata": 0,
        "progress": 0.75,
        "provider": (await client.ok("vector-stats"))["model"],
        "indexed": False,
    }
    assert (other["indexed"], other["progress"], other["completedEmbeddings"]) == (True, 1, 1)
    assert "oldestPendingAt" not in other
    assert (whole["pendingEmbeddings"], whole["completedEmbeddings"]) == (1, 3)


@pytest.mark.parametrize("route", SEARCHES)
async def test_a_search_waits_for_the_backlog_or_says_that_time_ran_out(client, provider, route):
    await add_all(client, {"old.md": "the sea"})
    await hold_back(client, provider)
    request = SEARCHES[route] | {"query": "car", "threshold": 0.2}

    waiting = asyncio.create_task(client.ok(route, **request, waitForIndex=10**9))
    early = await client.ok(route, **request, waitForIndex=50)
    assert not waiting.done()
    provider.gate.set()
    late = await waiting

    assert (early["results"], early["indexing"]["timedOut"]) == ([], True)
    assert early["indexing"]["waitedMs"] >= 49
    assert (keys(late["results"]), late["indexing"]["timedOut"]) == (["new.md"], False)
    assert "indexing" not in await client.ok(route, **request)
    assert (await client.rest(route, request | {"waitForIndex": -1})).status == 400


async def test_a_search_waits_only_for_its_own_keys_and_collections(client, provider):
    await add_all(client, {"old.md": "the sea"})
    await hold_back(client, provider, "café.md", lang="fr")

    async def times_out(**arguments):
        found = await client.tool("semantic_search", query="sea", wait_for_index=50, **arguments)
        return found["indexing"]["timedOut"]

    assert not await times_out(wait_for_keys=["old.md", "missing.md", "\0"])
    assert not await times_out(collection="other")
    assert await times_out(wait_for_keys=["old.md", "cafe\u0301.md"])


async def test_without_a_model_nothing_is_pending(start):
    client = await start()
    await client.add(text="the sea")

    status = await client.ok("indexing-status?collection=notes")
    found = await client.ok("hybrid-search", query="sea", waitForIndex=30_000)

    assert (status["indexed"], status["pendingEmbeddings"]) == (True, 0)
    assert (keys(found["results"]), found["indexing"]["timedOut"]) == (["a.md"], False)
