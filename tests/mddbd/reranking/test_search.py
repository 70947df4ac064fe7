"""Searches that are reranked through a rerank API, and those that fall back."""

import pytest
from aiohttp import web

from mddbd.reranking import reranker
from storage.errors import Invalid
from tests.support.rerank_provider import FakeReranker
from tests.support.semantic import embed_backlog, keys
from tests.support.waiting import eventually

KEYWORD_ORDER = [f"{number:02}.md" for number in range(25)]
MERITS = {"12.md": 90, "22.md": 99}


@pytest.fixture
async def api(aiohttp_server):
    return await FakeReranker().serve(aiohttp_server)


async def add_pumps(client):
    """Add pages that each match a little worse than the one before, since they are longer."""
    documents = [
        {
            "key": key,
            "contentMd": f"The pump has merit {MERITS.get(key, 1)}.{' And oil.' * (60 + number)}",
            "meta": {"tag": [key]},
        }
        for number, key in enumerate(KEYWORD_ORDER)
    ]
    await client.ok("add-batch", collection="notes", documents=documents)


async def search(client, query="pump", **fields):
    return await client.ok("fts", collection="notes", query=query, **fields)


async def metrics(client):
    return (await client.send("GET", f"{client.rest_url}/metrics")).body.decode().splitlines()


async def test_the_best_hits_are_reranked_once_for_all_pages(start, api):
    await start(**api.settings, rerank_api_key="secret", rerank_model="mine")
    client = await start()  # A guest's searches use the owner's reranker.
    await add_pumps(client)
    plain = await search(client, rerank=False)
    assert (keys(plain["results"]), api.requests) == (KEYWORD_ORDER, [])

    whole = await search(client)
    assert keys(whole["results"]) == ["12.md", *KEYWORD_ORDER[:12], *KEYWORD_ORDER[13:]]
    assert [hit["score"] for hit in whole["results"]] == [hit["score"] for hit in plain["results"]]
    assert "warnings" not in whole
    pages = [await search(client, limit=7, offset=offset) for offset in range(0, 25, 7)]
    assert [hit for page in pages for hit in page["results"]] == whole["results"]
    assert {page["totalMatches"] for page in pages} == {25}
    [request] = api.requests
    assert (request["model"], api.authorization) == ("mine", "Bearer secret")
    assert 'mddb_rerank_searches_total{outcome="reranked"} 4.0' in await metrics(client)

    boosted = await search(client, boost={"tag:03.md": 5})
    assert keys(boosted["results"])[0] == "03.md"


async def test_the_model_gets_visible_text_with_headings_and_no_excluded_word(start, api):
    api.list_name = "data"
    client = await start(**api.settings)
    await client.add(
        "farm-tools/a.md", "# Pumps\n\n## Care\n\nA [pump](http://x.test) has **merit 1**."
    )
    await client.add("b.md", "\ufeff---\r\ntitle: Wells\r\n---\r\nA pump\r\nhas merit 2.\r\n")
    await client.add("c.md", "A diesel pump has merit 3.")
    result = await search(client, "pump merit -diesel")
    assert keys(result["results"]) == ["b.md", "farm-tools/a.md"]
    [request] = api.requests
    assert request["query"] == "pump merit"
    assert sorted(request["documents"]) == [
        "Wells: A pump has merit 2.",
        "farm tools > Pumps > Care: A pump has merit 1.",
    ]
    await search(client, "pump diesle")
    assert api.requests[-1]["query"] == "pump diesel"


async def test_a_failure_leaves_the_keyword_order_and_is_reported(start, api, monkeypatch):
    monkeypatch.setattr(reranker, "COOLDOWN_SECONDS", 0)
    client = await start(**api.settings, rerank_api_key="secret")
    await add_pumps(client)
    words = [{"index": index, "relevance_score": "high"} for index in range(20)]
    for answer, reason in [
        (lambda: web.Response(status=401, text="secret"), "check its key (MDDB_RERANK_API_KEY)"),
        (lambda: web.Response(status=404, text="no secret"), "answered 404: no …"),
        (lambda: web.Response(text="<html>"), "a score for each text"),
        (lambda: web.json_response([]), "a score for each text"),
        (lambda: web.json_response({"results": words}), "a score for each text"),
        (lambda: web.json_response({"results": [{"index": 0, "relevance_score": 1}]}), "each text"),
    ]:
        api.answer = answer
        result = await search(client)
        [warning] = result["warnings"]
        assert keys(result["results"]) == KEYWORD_ORDER
        assert warning.startswith("the results are not reranked")
        assert reason in warning
    assert (await client.ok("health"))["problems"] == ["rerank_failing"]
    assert "mddb_rerank_failing 1.0" in await metrics(client)

    api.answer = None
    assert "warnings" not in await search(client)
    assert (await client.ok("health"))["status"] == "healthy"


async def test_after_a_missed_deadline_searches_do_not_wait(start, api, monkeypatch):
    monkeypatch.setattr(reranker, "COOLDOWN_SECONDS", 600)
    client = await start(**api.settings, rerank_timeout=0.2)
    await add_pumps(client)
    api.gate.clear()
    for query in ("pump", "pumps"):
        result = await search(client, query)
        assert keys(result["results"]) == KEYWORD_ORDER
        assert "took over 0.2 seconds (MDDB_RERANK_TIMEOUT)" in result["warnings"][0]
    assert "pumps" not in [request["query"] for request in api.requests]


async def test_an_english_model_leaves_a_page_in_another_language_at_its_rank(start, api):
    client = await start(**api.settings, rerank_model="rerank-english-v3.0")
    await add_pumps(client)
    await client.add("de.md", f"Die pump ist nicht mit dem Tank.{' Wasser.' * 62}")
    await client.add("fr.md", f"Pump merit 99.{' Eau.' * 70}", lang="fr")
    plain = keys((await search(client, rerank=False))["results"])
    reranked = keys((await search(client))["results"])
    assert reranked != plain
    for key in ("de.md", "fr.md"):
        assert reranked.index(key) == plain.index(key) < 20

    result = await search(client, "Wo ist die pump?")
    assert "the results are not reranked, since the model reads only English" in result["warnings"]
    assert len(api.requests) == 1


@pytest.mark.needs_extra("embeddings")
async def test_a_local_model_that_cannot_be_loaded_does_not_fail_searches(start, tmp_path):
    client = await start(rerank_provider="local", rerank_model=str(tmp_path / "absent"))
    await add_pumps(client)
    await eventually(lambda: client.ok("health"), lambda health: "problems" in health)
    result = await search(client)
    assert keys(result["results"]) == KEYWORD_ORDER
    assert "No such file" in result["warnings"][0]
    assert "mddb_rerank_ready 0.0" in await metrics(client)


async def test_unusable_settings_stop_start_up(start):
    for settings, message in [
        ({}, "needs a key"),
        ({"rerank_api_url": "localhost/rerank"}, "MDDB_RERANK_API_URL"),
    ]:
        with pytest.raises(Invalid, match=message):
            await start(rerank_provider="cohere", **settings)


async def test_hybrid_search_and_both_tools_are_reranked(start, api, provider):
    client = await start(**api.settings, **provider.settings())
    await add_pumps(client)
    await embed_backlog(client)
    query = {"collection": "notes", "query": "pump"}
    plain = (await client.ok("hybrid-search", **query, topK=25, rerank=False))["results"]
    assert (keys(plain), api.requests) == (KEYWORD_ORDER, [])
    whole = (await client.ok("hybrid-search", **query, topK=25))["results"]
    assert keys(whole)[0] == "12.md"
    assert [hit["combinedScore"] for hit in whole] == [hit["combinedScore"] for hit in plain]
    pages = [
        await client.ok("hybrid-search", **query, topK=7, offset=offset)
        for offset in range(0, 25, 7)
    ]
    assert [hit for page in pages for hit in page["results"]] == whole
    for tool in ("full_text_search", "hybrid_search"):
        best = (await client.tool(tool, **query))["results"][0]
        assert "merit 90" in best["highlights"][0]["fragment"]
        assert keys((await client.tool(tool, **query, rerank=False))["results"])[0] == "00.md"
