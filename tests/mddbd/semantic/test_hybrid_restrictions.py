"""The semantic half of a hybrid search obeys the query's exclusions, phrases and operators."""

import unicodedata

import pytest

from tests.support.semantic import add_all, embed_backlog, keys

TEXTS = {
    "rust": "rust on a car",
    "both": "rust and java on a red car",
    "java": "java in a car",
    "automobile": "an automobile",
}


@pytest.mark.parametrize(
    ("query", "expected", "suggestion"),
    [
        ("car -java", {"rust", "automobile"}, None),
        ("car NOT java", {"rust", "automobile"}, None),
        ('"red car"', {"both"}, None),
        ("rust AND java", {"both"}, None),
        ("car NOT (java OR cobol)", {"rust"}, None),
        ("rust OR cobol", set(TEXTS), None),
        ('what is a "blue car" for?', set(TEXTS), None),
        ('"blue car"', set(), "blue car"),
        ("rust AND cobol", set(), "rust cobol"),
        ("-java", set(), None),
    ],
)
async def test_hybrid_search(client, query, expected, suggestion):
    await add_all(client, TEXTS)
    found = await client.ok("hybrid-search", query=query)
    assert (set(keys(found["results"])), found.get("suggestion")) == (expected, suggestion)


async def test_an_excluded_word_is_not_embedded(client):
    await add_all(client, TEXTS)
    found = await client.ok("hybrid-search", query="car -java")
    plain = await client.ok("hybrid-search", query="car")
    scores = {hit["document"]["key"]: hit["vectorScore"] for hit in plain["results"]}
    assert found["results"]
    assert all(hit["vectorScore"] == scores[hit["document"]["key"]] for hit in found["results"])


@pytest.mark.parametrize("strategy", ["hybrid", "keyword"])
async def test_memory_recall(client, strategy):
    session = (await client.tool("memory_start_session", user_id="ann"))["sessionId"]
    for text in ("rust is fast", "rust beats java"):
        await client.tool("memory_add_message", session_id=session, role="user", content=text)
    await embed_backlog(client, "memory_messages")
    found = await client.tool("memory_recall", query="rust -java", strategy=strategy)
    assert [hit["content"] for hit in found["results"]] == ["rust is fast"]
    assert "-java excluded" in found["warnings"][0]
    found = await client.tool("memory_recall", query="fast AND java", strategy=strategy)
    assert (found["results"], found["suggestion"]) == ([], "fast java")


@pytest.mark.parametrize("route", ["fts", "vector-search", "hybrid-search"])
@pytest.mark.parametrize(("stored", "typed"), [("NFD", "NFC"), ("NFC", "NFD")])
async def test_a_key_prefix_matches_in_either_normal_form(client, route, stored, typed):
    key = unicodedata.normalize(stored, "café/menu.md")
    await add_all(client, {key: "soup", "other.md": "soup"})
    found = await client.ok(route, query="soup", keyPrefix=unicodedata.normalize(typed, "café/"))
    assert keys(found["results"]) == [key]


@pytest.mark.parametrize("route", ["fts", "hybrid-search"])
async def test_the_query_language_is_read_in_any_case_and_trimmed(client, route):
    await add_all(client, {"a": "Häuser"}, lang="de")
    [hit] = (await client.ok(route, query="Häusern", lang=" DE "))["results"]
    assert hit["matchedTerms"] == ["haus"]


@pytest.mark.parametrize("route", ["fts", "vector-search", "hybrid-search"])
async def test_a_blank_query_is_refused(client, route):
    answer = await client.rest(route, {"query": " \t"})
    assert (answer.status, answer.json["error"][:13]) == (400, "missing query")


@pytest.mark.parametrize("tool", ["hybrid_search", "semantic_search"])
async def test_hits_that_are_cut_continue_at_next_offset(provider, start, tool):
    client = await start(**provider.settings(), mcp_max_result_bytes=2000)
    await add_all(client, {f"k{n}": "car " * 20 + f"word{n} " * (n + 30) for n in range(12)})
    rankings = []
    for options in ({"format": "documents"}, {"max_chars": 1000}):
        found, offset, pages = [], 0, 0
        while offset is not None:
            page = await client.tool(tool, query="car", top_k=12, offset=offset, **options)
            found += page["results"]
            offset, pages = page.get("next_offset"), pages + 1
        assert pages > 1
        rankings.append(found)
    assert [hit["rank"] for hit in rankings[0]] == list(range(1, 13))
    assert keys(rankings[0]) == keys(rankings[1])
    assert len(set(keys(found))) == 12
