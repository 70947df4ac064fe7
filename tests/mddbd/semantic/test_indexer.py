import asyncio

import pytest
from aiohttp import web

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.embedding.manager import EmbeddingManager
from mddbd.inference import remote
from storage.semantic import chunking
from storage.semantic.tables import EmbeddingConfig
from storage.store import Store, StoreOptions
from tests.support.embedding_provider import CRASH, POISON
from tests.support.samples import call
from tests.support.semantic import (
    add_all,
    embed_backlog,
    keys,
    vector_search,
    wait_for_vector_stats,
)
from tests.support.storage import query, tamper
from tests.support.waiting import TIMEOUT, eventually

SECTIONS = "# Page\n" + "".join(f"\n## Part {n}\n\nText {n}.\n" for n in range(5))
LARGE = "".join(f"## Part {n}\n\n{'text ' * 50}\n\n" for n in range(400))
NOTES = {"collection": "notes"}


async def test_only_the_chunks_that_changed_go_to_the_model(client, provider):
    await add_all(client, {"a.md": SECTIONS})
    provider.requests.clear()
    await client.add("a.md", SECTIONS.replace("Text 1.", "A boat.\n\nTwo more lines."))
    await embed_backlog(client)
    await client.ok("update", **NOTES, key="a.md", meta={"new": "meta"})
    await client.ok("move", **NOTES, key="a.md", newKey="b.md")
    await client.ok("delete", **NOTES, key="b.md")
    await client.ok("revisions/restore", **NOTES, key="b.md")
    await embed_backlog(client)
    assert provider.texts == ["Page > Part 1\n\nA boat.\n\nTwo more lines."]
    [hit] = await vector_search(client, "text 4")
    assert (hit["document"]["key"], hit["startLine"], hit["heading"]) == ("b.md", 21, "Part 4")


async def test_a_stale_vector_never_returns_old_text(client, provider):
    await add_all(client, {"a": "car", "b": "car", "c": "car", "d": "tax"})
    provider.gate.clear()
    await client.add("a", "boat")
    await client.ok("delete", **NOTES, key="b")
    await client.ok("delete", **NOTES, key="c", purge=True)
    found = await client.ok("vector-search", query="car")
    assert keys(found["results"]) == ["d"]
    assert found["warnings"] == [
        "1 document is not embedded yet, and so not found by semantic search"
    ]
    assert keys((await client.ok("hybrid-search", query="boat"))["results"]) == ["a", "d"]
    assert (await client.ok("vector-stats"))["backlog"] == 1

    await client.add("a", "plane")  # While the model still has the boat.
    provider.gate.set()
    await embed_backlog(client)
    assert [hit["chunkText"] for hit in await vector_search(client, "boat plane")] == [
        "plane",
        "tax",
    ]


async def test_a_search_waits_for_what_has_just_been_written(client, monkeypatch):
    monkeypatch.setattr("storage.semantic.indexer._RECENT_SECONDS", TIMEOUT)
    await client.add("a", "car")
    assert keys(await vector_search(client, "automobile")) == ["a"]


async def test_an_expired_document_is_not_found_and_does_not_count_towards_the_limit(
    client, tmp_path
):
    await add_all(client, {"a": "car", "b": "car and tax"})
    await tamper(tmp_path / "test.db", "UPDATE documents SET expires_at = 1 WHERE key = 'a'")
    assert keys(await vector_search(client, "car", topK=1)) == ["b"]


async def test_a_search_learns_of_each_new_expiry_and_sees_it_pass(clock, client, monkeypatch):
    monkeypatch.setattr("storage.semantic.indexer._RECENT_SECONDS", TIMEOUT)
    await add_all(client, {"a": "car", "b": "car and tax", "c": "car, tax and law"})
    for key in "ab":
        assert keys(await vector_search(client, "car", topK=1)) == [key]
        await client.ok("set-ttl", **NOTES, key=key, ttl=10)
        clock[0] += 10
        assert keys(await vector_search(client, "car", topK=1)) == [key]
        clock[0] += 1
    assert keys(await vector_search(client, "car", topK=1)) == ["c"]


async def test_a_large_document_delays_no_other_and_resumes_after_a_restart(provider, tmp_path):
    settings = Settings(path=tmp_path / "a.db", **provider.settings())
    large = LARGE + "sea " * 5  # The provider confuses some of the parts' numbers.
    provider.requests_before_pause = 2
    async with SharedDatabase.open(settings) as database:
        await call(database, "add_document", **NOTES, key="large", content_md=large)
        await eventually(provider.held)
        held, provider.gate = provider.gate, asyncio.Event()
        provider.gate.set()
        await call(database, "add_document", collection="other", key="small", content_md="car")
        await call(database, "vector_reindex", collection="other")
        assert not held.is_set()
    assert len(provider.texts) == 2 * 128 + 1
    async with SharedDatabase.open(settings) as database:
        assert (await call(database, "vector_reindex", **NOTES)).total_chunks == 400
    async with SharedDatabase.open(settings) as database:
        found = await call(database, "vector_search", query="ocean", top_k=1)
    assert found.results[0].heading == "Part 399"
    assert len(provider.texts) == len(set(provider.texts)) == 402


@pytest.mark.parametrize("batches_before", [0, 3])
async def test_embedding_a_large_text_stops_when_it_is_replaced(client, provider, batches_before):
    provider.requests_before_pause = batches_before
    await client.add("a", LARGE)
    await eventually(provider.held)
    held, provider.gate = provider.gate, asyncio.Event()
    provider.gate.set()
    await add_all(client, {"a": "car"})
    held.set()
    await add_all(client, {"next in its lane": "w " * 40_000}, "other")
    assert [hit["chunkText"] for hit in await vector_search(client, "car", **NOTES)] == ["car"]
    assert sum("Part" in text for text in provider.texts) == min(400, 128 * (batches_before + 1))


async def test_vectors_of_different_models_never_mix(client, provider):
    await add_all(client, {"a": "car", "b": "boat"})
    provider.gate.clear()
    config = {"id": "new", "provider": "voyage", "model": "voyage-4-lite", "isDefault": True}
    config["apiUrl"] = provider.settings()["embedding_api_url"]
    assert (await client.rest("embedding-configs", config)).status == 201
    found = await client.ok("vector-search", query="car")
    assert (found["model"], found["results"]) == ("voyage-4-lite", [])
    assert found["warnings"][0].startswith("2 documents are not embedded")
    provider.gate.set()
    await embed_backlog(client)
    assert keys(await vector_search(client, "car")) == ["a", "b"]
    assert len(provider.requests[-2]["input"]) == 2


async def test_a_change_of_model_during_shutdown_leaves_nothing_running(provider, tmp_path):
    url = provider.settings()["embedding_api_url"]
    config = EmbeddingConfig("c", "", "voyage", None, None, None, url, None, True, 0)
    async with Store.open(tmp_path / "a.db", StoreOptions()) as store:
        async with EmbeddingManager.open(store, Settings(), erases_history=True) as embeddings:
            await embeddings.configs.change(lambda _: {"c": config})
            changing = asyncio.create_task(embeddings.reload())
        await changing
        assert embeddings.index is None


async def test_a_model_that_changes_under_its_name_is_noticed(client, provider):
    await add_all(client, {"a": "car"})
    provider.dimensions = 64
    await client.add("b", "boat")
    for route, body in (("vector-reindex", NOTES), ("vector-search", {"query": "car"})):
        assert "64 dimensions, and not of 256" in (await client.rest(route, body)).json["error"]


async def test_a_failing_provider_is_reported_and_recovers_by_itself(client, provider):
    provider.is_down = True
    await client.add("a", "car")
    stats = await wait_for_vector_stats(client, lambda stats: "error" in stats)
    assert (stats["backlog"], "404" in stats["error"]) == (1, True)
    assert (await client.ok("health"))["problems"] == ["embedding_failing"]
    metrics = (await client.send("GET", f"{client.rest_url}/metrics")).body
    assert b"mddb_embedding_queue_size 1.0" in metrics
    provider.is_down = False
    await wait_for_vector_stats(client, lambda stats: not stats["backlog"] and "error" not in stats)
    assert (await client.ok("health"))["status"] == "healthy"


async def test_nothing_fails_any_more_once_the_document_is_gone(client, provider):
    provider.is_down = True
    await client.add("a", "car")
    await wait_for_vector_stats(client, lambda stats: "error" in stats)
    await client.ok("delete", **NOTES, key="a")
    await wait_for_vector_stats(client, lambda stats: "error" not in stats)


async def test_a_document_that_is_refused_is_named_and_holds_up_no_other(client, monkeypatch):
    monkeypatch.setattr(chunking, "MAX_CHUNKS", 4)
    texts = {str(n): f"car {n}" for n in range(9)} | {"4": POISON, "long": SECTIONS, "empty": ""}
    done = await add_all(client, texts)
    assert [error.split(": ")[0] for error in done["errors"]] == ["4", "long"]
    assert "answered 400" in done["errors"][0]
    stats = (await client.ok("vector-stats"))["collections"]["notes"]
    assert list(stats.values()) == [11, 9, 2, 8, "float16"]
    await client.add("4", "repaired")
    assert (await embed_backlog(client))["failed"] == 1


async def test_a_document_that_crashes_the_provider_holds_up_no_other(
    client, provider, monkeypatch
):
    monkeypatch.setattr(remote, "_BACKOFF_SECONDS", (0,))
    done = await add_all(client, {"a": "car", "b": CRASH, "c": "boat"})
    assert (done["totalChunks"], [error[:2] for error in done["errors"]]) == (2, ["b:"])

    provider.answers = [web.HTTPInternalServerError() for _ in range(2)]
    assert (await add_all(client, {"d": "unlucky"}, "other"))["errors"] == []


async def test_a_provider_that_refuses_everything_blames_no_document(client, provider):
    provider.answers = [web.HTTPBadRequest() for _ in range(2)]
    await client.add("a", "car")
    stats = await wait_for_vector_stats(client, lambda stats: not stats["backlog"])
    assert stats["collections"]["notes"]["embedded_documents"] == 1


async def test_a_forced_reindex_asks_again_while_searches_go_on(client, provider):
    await add_all(client, {"a": "car", "b": "boat"})
    assert [(await embed_backlog(client))[name] for name in ("embedded", "skipped")] == [0, 2]
    provider.gate.clear()
    forcing = asyncio.create_task(client.ok("vector-reindex", **NOTES, force=True))
    await eventually(provider.held)
    found = await client.ok("vector-search", query="car")
    assert (keys(found["results"]), found.get("warnings")) == (["a", "b"], None)
    provider.gate.set()
    assert [(await forcing)[name] for name in ("embedded", "skipped", "totalChunks")] == [2, 0, 2]
    assert keys(await vector_search(client, "car", retrievalMode="chunk")) == ["a", "b"]


async def test_a_restore_brings_its_vectors(client, provider):
    await add_all(client, {"a": "car"})
    backup = (await client.ok("backup", to="one.db"))["backup"]
    await add_all(client, {"a": "boat", "b": "plane"})
    provider.requests.clear()
    await client.ok("restore", **{"from": backup})
    assert [hit["chunkText"] for hit in await vector_search(client, "boat")] == ["car"]
    assert provider.texts == ["boat"]


async def test_an_embedding_in_flight_does_not_undo_a_restore(client, provider):
    await add_all(client, {"a": "car"})
    backup = (await client.ok("backup", to="one.db"))["backup"]
    provider.gate.clear()
    await client.add("a", "boat")
    await eventually(provider.held)
    await client.ok("restore", **{"from": backup})
    assert keys(await vector_search(client, "car")) == ["a"]
    provider.gate.set()
    await add_all(client, {"next in its lane": "plane"}, "other")
    assert [hit["chunkText"] for hit in await vector_search(client, "car", **NOTES)] == ["car"]


@pytest.mark.parametrize("is_in_flight", [False, True])
async def test_erasing_a_collection_erases_its_vectors(client, provider, tmp_path, is_in_flight):
    await add_all(client, {"a": "car"})
    if is_in_flight:
        provider.gate.clear()
        await client.add("b", "boat")
        await eventually(provider.held)
    await client.ok("delete-collection", **NOTES)
    provider.gate.set()
    await add_all(client, {"c": "plane"}, "other")
    for table in ("embedded", "chunks", "vectors"):
        assert query(tmp_path / "test.db", f"SELECT count(*) FROM {table}") == [(1,)]


async def test_a_guest_searches_with_the_owners_model(client, start):
    await add_all(client, {"a": "car"})
    guest = await start()
    assert keys((await guest.tool("semantic_search", query="automobile"))["results"]) == ["a"]
    assert (await guest.ok("vector-stats")) == (await client.ok("vector-stats"))
    assert (await guest.ok("config"))["vectorConfig"]["model"] == "voyage-4"
    assert (await guest.ok("health"))["status"] == "healthy"
