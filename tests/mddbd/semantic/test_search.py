import json

import pytest

from storage.semantic.index import VectorIndex
from tests.support.client import ToolFailed
from tests.support.embedding_provider import embed_text
from tests.support.semantic import add_all, embed_backlog, keys, vector_search

TRAVEL = """# Travel

## Road

The car needs fuel.

## Water

A boat crosses the sea.

## Air

Planes fly high.
"""
TEXTS = {"travel.md": TRAVEL, "health.md": "See a doctor soon.", "tax.md": "Pay tax in April."}


async def test_a_hit_has_its_chunk_with_heading_and_lines(client):
    await add_all(client, TEXTS)
    found = await client.ok("vector-search", collection="notes", query="ocean")
    hit = found["results"][0]
    assert (found["model"], found["dimensions"], found["algorithm"]) == ("voyage-4", 256, "flat")
    assert (hit["rank"], hit["chunkIndex"], hit["headingPath"]) == (1, 1, ["Travel", "Water"])
    assert hit["chunkText"] == "## Water\n\nA boat crosses the sea."
    assert "contentMd" not in hit["document"]
    for place in ({"section": hit["heading"]}, {"startLine": 7, "endLine": hit["endLine"]}):
        read = await client.ok("get", collection="notes", key="travel.md", **place)
        assert read["contentMd"].strip() == hit["chunkText"]
    assert hit["startLine"] == 7
    assert sorted(keys(found["results"])) == sorted(TEXTS)


async def test_chunks_windows_and_mmr(client):
    await add_all(client, TEXTS)
    assert (
        keys(await vector_search(client, "travel", retrievalMode="chunk", topK=3))
        == ["travel.md"] * 3
    )
    for query, lines in (("automobile", (3, 9)), ("ocean", (3, 13)), ("planes", (7, 13))):
        [hit] = await vector_search(client, query, retrievalMode="window", topK=1)
        assert (hit["startLine"], hit["endLine"]) == lines
        assert hit["chunkText"].splitlines() == TRAVEL.splitlines()[lines[0] - 1 : lines[1]]

    twins = {"1": "# x\ncar fuel", "2": "# x\ncar fuel", "3": "# y\ncar wheels turn"}
    await add_all(client, twins, "twins")
    asked = {"collection": "twins", "topK": 2}
    assert "3" not in keys(await vector_search(client, "car fuel", **asked))
    assert keys(await vector_search(client, "car fuel", mmr=True, mmrLambda=0.4, **asked))[1] == "3"


async def test_filters_apply_before_top_k(client):
    await add_all(client, {f"near/{n}": "car" for n in range(150)}, meta={"kind": "near"})
    await add_all(client, {"far/a": "tax law and a car"}, meta={"kind": "far"})
    for route in ("vector-search", "hybrid-search"):
        for narrowed in ({"filterMeta": {"kind": "far"}}, {"keyPrefix": "far/"}):
            found = await client.ok(route, query="automobile", topK=1, **narrowed)
            assert keys(found["results"]) == ["far/a"]
        assert (await client.ok(route, query="car", filterMeta={"kind": []}))["results"] == []


@pytest.mark.parametrize(
    ("metric", "score"), [("cosine", 0.5), ("dot_product", 0.5), ("euclidean", 0.5)]
)
async def test_a_threshold_is_on_the_scale_of_the_metric(client, metric, score):
    await add_all(client, {"a": "car fuel road", "b": "tax"})
    [hit] = await vector_search(client, "car", distanceMetric=metric, threshold=score - 0.01)
    assert hit["score"] == pytest.approx(score, abs=0.001)
    assert await vector_search(client, "car", distanceMetric=metric, threshold=score + 0.01) == []
    [_, far] = await vector_search(client, "car", distanceMetric=metric)
    assert far["score"] == pytest.approx(1 / (1 + 2**0.5) if metric == "euclidean" else 0)


async def test_a_query_may_be_a_vector(client):
    await add_all(client, TEXTS)
    found = await client.ok("vector-search", queryVector=embed_text("doctor"), algorithm="hnsw")
    assert (keys(found["results"])[0], found["algorithm"]) == ("health.md", "flat")
    for vector, message in (
        ([1, 2], "has 2 dimensions"),
        ([0] * 256, "all zeros"),
        ([], "missing"),
    ):
        response = await client.rest("vector-search", {"queryVector": vector})
        assert (response.status, message in response.json["error"]) == (400, True)


async def test_the_end_of_a_long_query_counts(client, provider):
    await add_all(client, TEXTS)
    assert (
        keys(await vector_search(client, "zzz " * 1500 + "\n\nphysician " * 200))[0] == "health.md"
    )


@pytest.mark.parametrize("strategy", ["alpha", "rrf"])
async def test_hybrid_finds_by_either_half_and_ranks_both_first(client, strategy):
    texts = {"both": "A physician.", "meaning": "The doctor.", "words": "Physicians and more."}
    await add_all(client, texts | {"neither": "Tax."})
    asked = {"query": "physician", "strategy": strategy, "threshold": 0.1, "highlight": True}
    hits = (await client.ok("hybrid-search", **asked))["results"]
    assert (keys(hits)[0], sorted(keys(hits))) == ("both", sorted(texts))
    halves = {
        hit["document"]["key"]: (hit["ftsScore"] > 0, hit["vectorScore"] > 0, "highlights" in hit)
        for hit in hits
    }
    assert halves == {"both": (1, 1, 1), "meaning": (0, 1, 0), "words": (1, 0, 1)}


async def test_a_hybrid_hit_has_the_passages_of_both_searches(client):
    await add_all(client, TEXTS)

    async def passages(tool, query):
        return (await client.tool(tool, query=query))["results"][0]["highlights"]

    [boat], [planes] = [await passages("full_text_search", word) for word in ("boat", "planes")]
    assert boat["fragment"] == "A boat crosses the sea."
    assert await passages("semantic_search", "ocean") == [boat]
    assert await passages("hybrid_search", "boat") == [boat]
    assert await passages("hybrid_search", "ocean ocean ocean planes") == [planes, boat]


async def test_documents_that_share_a_word_do_not_bury_the_best_semantic_match(client):
    others = {f"n{n}": f"Visit {'w ' * n}" for n in range(150)}
    await add_all(client, others | {"answer": "doctor sea " + "one two three four five six"})
    found = await client.ok("hybrid-search", query="visit physician ocean physician ocean")
    assert "answer" in keys(found["results"])


async def test_alpha_weights_full_text_against_semantic_search(client):
    await add_all(client, {"meaning": "doctor", "words": "Physicians and more."}, meta={"a": "b"})
    for alpha, first in ((0, "words"), (1, "meaning")):
        found = await client.ok("hybrid-search", query="physician", alpha=alpha, facetBy="a")
        assert (keys(found["results"])[0], found["alpha"]) == (first, alpha)
        assert found["facets"] == {"a": [{"value": "b", "count": 2}]}


async def test_with_the_provider_down_hybrid_falls_back_to_full_text_and_warns(client, provider):
    await add_all(client, TEXTS)
    provider.is_down = True
    found = await client.ok("hybrid-search", query="doctor")
    assert (keys(found["results"]), "vectorAlgorithm" in found) == (["health.md"], False)
    assert found["warnings"] == [
        "used only full-text search, since the embedding provider voyage "
        "answered 404: no such model"
    ]
    assert (await client.rest("vector-search", {"query": "doctor"})).status == 503


async def test_with_no_provider(start):
    client = await start(mcp_toolsets="core,search")
    for key in "ab":
        await client.add(key, "See a doctor.")
    found = await client.tool("hybrid_search", query="doctor")
    assert found["results"][0]["highlights"][0]["fragment"] == "See a doctor."
    assert "MDDB_EMBEDDING_PROVIDER" in found["warnings"][0]
    with pytest.raises(ToolFailed, match=r"^no embedding provider configured"):
        await client.tool("semantic_search", query="doctor")
    duplicates = await client.tool("find_duplicates", collection="notes")
    assert (duplicates["exactDuplicates"], len(duplicates["warnings"])) == (2, 1)
    stats = await client.ok("vector-stats")
    assert (stats["enabled"], stats["collections"]["notes"]["total_documents"]) == (False, 2)


async def test_with_a_provider_the_core_tools_still_fit_in_14_kb(provider, start):
    client = await start(**provider.settings())
    tools = (await client.rpc("tools/list"))["result"]["tools"]
    assert {"hybrid_search", "semantic_search"} <= {tool["name"] for tool in tools}
    assert len(json.dumps(tools, separators=(",", ":"))) <= 14_000
    unlisted = {"rrf_k": 5, "strategy": "rrf", "format": "documents"}
    assert (await client.tool("hybrid_search", query="a", **unlisted))["rrfK"] == 5


@pytest.mark.parametrize("tool", ["hybrid_search", "semantic_search"])
async def test_a_tool_keeps_to_its_budget(provider, start, tool):
    client = await start(**provider.settings(), mcp_max_result_bytes=8000)
    await add_all(client, {str(n): "The car goes on. " * 200 for n in range(40)})
    for max_chars in (1500, 4000):
        passages = await client.tool(tool, query="car", top_k=5, max_chars=max_chars)
        assert passages["total"] == 5
        assert passages["results"][0]["highlights"][0]["fragment"].startswith("The car goes on.")
        assert max_chars // 2 < client.result_bytes <= max_chars
    few = await client.tool(tool, query="car", top_k=5, format="documents")
    assert ("truncated" in few, len(few["results"][0]["chunkText"])) == (False, 301)
    for more in ({"top_k": 40}, {"top_k": 3, "include_content": True}):
        cut = await client.tool(tool, query="car", format="documents", **more)
        assert (cut["truncated"], cut["total"]) == (True, len(cut["results"]))
        assert 4000 < client.result_bytes <= 8000


async def test_a_window_is_whole_or_marked(client):
    await add_all(client, {"a": "".join(f"# {n}\n{f'w{n} ' * 350}end\n" for n in range(10, 40))})
    asked = {"query": "w25", "retrieval_mode": "window", "top_k": 1}
    whole = await client.tool("semantic_search", window_size=2, **asked)
    assert (whole["results"][0]["chunkText"][-7:], "truncated" in whole) == ("w27 end", False)
    cut = await client.tool("semantic_search", window_size=10, **asked)
    assert (cut["results"][0]["chunkText"][-1], "get_document" in cut["hint"]) == ("…", True)


async def test_a_change_of_model_does_not_fail_a_hybrid_search(client, provider, monkeypatch):
    await add_all(client, TEXTS)
    config = {"id": "c", "provider": "voyage", "model": "voyage-4-lite", "isDefault": True}
    config["apiUrl"] = provider.settings()["embedding_api_url"]
    meanings_of = VectorIndex.embed_queries

    async def then_change_the_model(index, texts):
        meanings = await meanings_of(index, texts)
        config["model"] += "+"
        config["id"] += "+"
        await client.rest("embedding-configs", config)
        await embed_backlog(client)
        return meanings

    monkeypatch.setattr(VectorIndex, "embed_queries", then_change_the_model)
    found = await client.ok("hybrid-search", query="doctor")
    assert (keys(found["results"]), "vectorAlgorithm" in found) == (["health.md"], False)
    for route, more in (("vector-search", {}), ("cross-search", {"targetCollections": "notes"})):
        response = await client.rest(route, {"query": "doctor", **more})
        assert (response.status, "being changed" in response.json["error"]) == (503, True)


async def test_cross_search_by_query_and_by_document(client):
    await add_all(client, {"a|b": "car fuel", "other": "tax"})
    await add_all(client, {"x": "An automobile.", "y": "The boat."}, "second")
    await add_all(client, {"z": "car"}, "third")
    targets = {"targetCollections": ["notes", "second"], "topK": 2}
    found = await client.ok("cross-search", query="car", **targets)
    assert {hit["collection"] for hit in found["results"]} == {"notes", "second"}
    for name in ("a|b", "notes|a\\|b|en"):
        found = await client.ok(
            "cross-search", sourceCollection="notes", sourceDocID=name, **targets
        )
        assert (keys(found["results"])[0], found["sourceDocID"]) == ("x", name)
        assert "a|b" not in keys(found["results"])
    assert (
        "'second'"
        in (await client.ok("cross-search", query="a", targetCollections="secnd"))["hint"]
    )


async def test_classify(client):
    await add_all(client, TEXTS)
    labels = ["automobile", "physician", "tax"]
    by_text = await client.tool("classify_document", labels=labels, text="my car", top_k=1)
    assert by_text["results"] == [{"label": "automobile", "score": pytest.approx(0.5**0.5)}]
    named = {"collection": "notes", "key": "health.md", "threshold": 0.1}
    by_document = await client.ok("classify", labels=labels, **named)
    assert [result["label"] for result in by_document["results"]] == ["physician"]
    assert (await client.rest("classify", {"labels": labels, **named, "key": "no"})).status == 404
    assert (await client.rest("classify", {"labels": labels})).status == 400


async def test_duplicates(client):
    text = "# Note\n" + " ".join(f"w{n}" for n in range(30))
    await add_all(client, {"a": text, "b": text, "c": text + " more", "d": "Tax.", "gone": text})
    await client.ok("delete", collection="notes", key="gone")
    await embed_backlog(client)
    found = await client.ok("find-duplicates", collection="notes", includeContent=True)
    groups = [*found["exactGroups"], *found["similarGroups"]]
    assert [[document["key"] for document in group["documents"]] for group in groups] == [
        [*"ab"],
        [*"abc"],
    ]
    assert groups[0]["documents"][0]["contentMd"] == text
    counts = ("totalDocuments", "totalEmbedded", "exactDuplicates", "similarPairs")
    assert [found[name] for name in counts] == [4, 4, 2, 3]
    later = await client.tool("find_duplicates", collection="notes", offset=1, max_docs=3)
    assert (later["exactGroups"], later["similarGroups"][0]["groupId"]) == ([], 2)
    assert "first 3" in later["warnings"][0]


async def test_a_threshold_of_one_finds_identical_embeddings(client):
    texts = {n: f"# {n}\n" + " ".join(f"w{n * m}" for m in range(n)) for n in range(2, 30)}
    await add_all(client, {f"{n}{copy}": text for n, text in texts.items() for copy in "ab"})
    found = await client.ok("find-duplicates", collection="notes", mode="similar", threshold=1)
    assert found["similarPairs"] == len(texts)


async def test_duplicates_say_when_texts_are_left_out(start):
    client = await start(mcp_toolsets="search,core", mcp_max_result_bytes=8000)
    for key in "ab":
        await client.add(key, "long " * 2000)
    found = await client.tool("find_duplicates", collection="notes", include_content=True)
    assert (found["truncated"], "get_document" in found["hint"]) == (True, True)
