import asyncio

from storage.semantic.indexer import VectorIndexer
from storage.semantic.tables import VectorTables
from tests.support.semantic import keys, vector_search, wait_for_vector_stats


async def wait_for_embeddings(*replicas):
    for client in replicas:
        await wait_for_vector_stats(
            client, lambda stats: stats["index_ready"] and not stats["backlog"]
        )


async def test_each_text_is_embedded_once_and_found_on_every_replica(replica, provider):
    replicas = [await replica(**provider.settings()) for _ in range(3)]
    texts = [f"word{n}" for n in range(30)]
    for n, text in enumerate(texts):
        await replicas[n % 3].add(f"{n}.md", text)
    await wait_for_embeddings(*replicas)

    assert sorted(text.split()[-1] for text in provider.texts) == sorted(texts)
    for client in replicas:
        assert len(await vector_search(client, "word7", topK=100)) == 30
        assert keys(await vector_search(client, "word7", topK=1)) == ["7.md"]


async def test_old_text_is_gone_at_once_and_another_replica_takes_over(replica, provider):
    first = await replica(**provider.settings())
    await first.add(text="automobile")
    await wait_for_embeddings(first)
    second = await replica(**provider.settings())
    assert keys(await vector_search(second, "car", threshold=0.3)) == ["a.md"]

    provider.gate.clear()
    await second.add(text="physician")
    await provider.held.wait()
    assert await vector_search(second, "car", threshold=0.3) == []
    await first.stop()
    provider.gate.set()

    await wait_for_embeddings(second)
    assert keys(await vector_search(second, "doctor", threshold=0.3)) == ["a.md"]


async def test_a_stored_model_applies_on_every_replica(replica, provider):
    one, two = await replica(), await replica()
    await one.add(text="ocean")
    url = provider.settings()["embedding_api_url"]
    config = {"id": "a", "name": "a", "provider": "voyage", "apiUrl": url, "isDefault": True}
    assert (await one.rest("embedding-configs", config)).status < 300

    await wait_for_vector_stats(two, lambda stats: stats["enabled"])
    await wait_for_embeddings(two)
    assert keys(await vector_search(two, "sea")) == ["a.md"]


async def test_the_backlog_lasts_until_this_replica_can_find_it(replica, provider, monkeypatch):
    may_adopt, embedded_in = asyncio.Event(), VectorTables.find_embedded_in

    async def held_back(*arguments):
        await may_adopt.wait()
        return await embedded_in(*arguments)

    monkeypatch.setattr(VectorTables, "find_embedded_in", held_back)
    provider.gate.clear()
    embedder = await replica(**provider.settings())
    await embedder.add(text="ocean")
    await provider.held.wait()
    other = await replica(**provider.settings())
    await wait_for_vector_stats(other, lambda stats: stats["index_ready"])

    provider.gate.set()
    await wait_for_embeddings(embedder)
    assert (await other.ok("vector-stats"))["backlog"] == 1

    may_adopt.set()
    await wait_for_embeddings(other)
    assert keys(await vector_search(other, "sea")) == ["a.md"]


async def test_the_backlog_counts_a_write_that_this_replica_has_not_read(
    replica, provider, monkeypatch
):
    embedder = await replica(**provider.settings())
    await embedder.add("first.md")
    await wait_for_embeddings(embedder)
    may_read, read = asyncio.Event(), VectorIndexer._apply_changes

    async def held_back(indexer):
        if not indexer._enable_count:
            await may_read.wait()
        await read(indexer)

    async def never(*_):
        await asyncio.Future()

    other = await replica(**provider.settings())
    await wait_for_embeddings(other)
    monkeypatch.setattr(VectorIndexer, "_apply_changes", held_back)
    await embedder.add(text="ocean")
    await wait_for_embeddings(embedder)
    monkeypatch.setattr(VectorTables, "find_embedded_in", never)

    stats = asyncio.create_task(other.ok("vector-stats"))
    metrics = await other.send("GET", f"{other.rest_url}/metrics")
    may_read.set()
    assert (await stats)["backlog"] == 1
    assert b"mddb_embedding_queue_size 1.0" in metrics.body
