import pytest

NOTES = {"collection": "notes"}
CAR = NOTES | {"term": "Car", "synonyms": ["Automobile"]}
SMALL = {"mcp_toolsets": "all", "mcp_max_result_bytes": 1024}


async def search(client, query, **options):
    found = await client.ok("fts", query=query, **options)
    return found["totalMatches"], found["synonymsActive"]


async def test_synonyms_from_adding_to_deleting(either_client):
    client = either_client
    await client.add(text="automobile")
    assert await client.ok("synonyms", **CAR) == {"status": "ok"}
    entries = [{"term": "car", "synonyms": ["automobile"]}]
    assert await client.ok("synonyms?collection=notes") == NOTES | {"entries": entries, "total": 1}
    assert await search(client, "car") == (1, True)
    assert await search(client, "car", disableSynonyms=True) == (0, False)
    for status in (200, 404):
        answer = await client.rest("synonyms", NOTES | {"term": "CAR"}, method="DELETE")
        assert answer.status == status
    assert await search(client, "car") == (0, True)


async def test_the_setting_turns_synonyms_off(start):
    client = await start(fts_synonyms=False)
    await client.add(text="automobile")
    await client.ok("synonyms", **CAR)
    assert await search(client, "car") == (0, False)


async def test_stop_words_from_adding_to_deleting(client):
    await client.add(text="acme")
    assert (await client.ok("stopwords", **NOTES, words=["Acme", "acme"]))["added"] == 1
    assert await search(client, "acme rocket") == (0, True)
    listed = await client.ok("stopwords?collection=notes&lang=de")
    assert listed["entries"][0] == {"word": "acme", "isDefault": False}
    assert {"word": "die", "isDefault": True} in listed["entries"]
    assert (listed["custom"], listed["defaults"]) == (1, listed["total"] - 1)
    gone = (
        await client.rest("stopwords", NOTES | {"words": ["acme", "the"]}, method="DELETE")
    ).json
    assert (gone["deleted"], [error.split()[0] for error in gone["errors"]]) == (1, ["'the'"])
    assert await search(client, "acme rocket") == (1, True)


async def test_the_index_completes_corrects_and_is_rebuilt(start):
    client = await start(mcp_toolsets="all")
    await client.add(text="replication replicas")
    completed = {"items": [{"term": "replicas", "docCount": 1}], "total": 1, "query": "rep"}
    assert await client.ok("autocomplete?collection=notes&q=rep&topN=1&field=") == completed
    by_tool = await client.tool("autocomplete", **NOTES, q="rep", top_n=1)
    assert by_tool == completed | {"field": ""}
    assert (await client.ok("fts", query="replicaton"))["suggestion"] == "replication"
    assert (await client.tool("full_text_search", query="rpelicas"))["suggestion"] == "replicas"
    reindexed = {"status": "ok", "reindexed": 1, "skipped": 0}
    assert await client.ok("fts-reindex", **NOTES) == reindexed
    assert await client.tool("fts_reindex", **NOTES) == reindexed


async def test_the_commonest_languages_have_stop_words(start):
    client = await start(mcp_toolsets="search")
    listed = await client.ok("fts-languages")
    assert listed == await client.tool("fts_languages")
    codes = {language["code"] for language in listed["languages"] if language["stopWords"]}
    assert (
        " ".join(sorted(codes))
        == "ar cs da de el en es fi fr hi hu id it nb nl nn no pl pt ro ru sv tr"
    )


async def test_meta_is_listed_and_counted_over_the_collections_live_documents(either_client):
    client = either_client
    added = await client.add("a", meta={"tag": ["x", "y"], "kind": "faq"})
    await client.add("b", meta={"tag": "y"})
    await client.add("gone", meta={"tag": "z"})
    await client.add("c", collection="other", meta={"tag": "w"})
    await client.ok("delete", **NOTES, key="gone")
    meta = {"meta": {"kind": ["faq"], "tag": ["x", "y"]}}
    assert await client.ok("meta-keys?collection=notes") == meta
    assert await client.tool("get_meta_keys", **NOTES) == meta
    assert (await client.ok("meta-keys?collection=notes&limit=1"))["valueCounts"] == {"tag": 2}

    x, y = {"value": "x", "count": 1}, {"value": "y", "count": 2}
    assert (await client.tool("aggregate", **NOTES, facets=["tag"]))["facets"] == {"tag": [y, x]}
    by_value = await client.ok("aggregate", **NOTES, facets=[{"field": "tag", "orderBy": "value"}])
    assert (by_value["totalDocs"], by_value["facets"]) == (2, {"tag": [x, y]})
    faq = await client.ok("aggregate", **NOTES, filterMeta={"kind": "faq"}, histograms=["addedAt"])
    [bucket] = faq["histograms"]["addedAt"]
    assert bucket["from"] <= added["addedAt"] < bucket["to"]
    assert bucket["count"] == 1


async def read_all_pages(client, tool, items_of, **arguments):
    items, offset = [], 0
    while offset is not None:
        page = await client.tool(tool, **NOTES, **arguments, offset=offset)
        assert client.result_bytes <= SMALL["mcp_max_result_bytes"]
        offset = page.get("next_offset")
        assert offset is None or page["truncated"]
        items += items_of(page)
    return items


async def test_long_lists_are_cut_to_the_budget_and_can_be_paged(start):
    client = await start(**SMALL)
    words = [f"word{n:03}" for n in range(120)]
    await client.add(meta={"tag": words} | dict.fromkeys(words, "value"))
    await client.tool("add_stopwords", **NOTES, words=words)
    for word in words[:40]:
        await client.tool("add_synonym", **NOTES, term=word, synonyms=["same"])

    assert await read_all_pages(client, "get_meta_keys", lambda p: p["meta"]) == ["tag", *words]
    counted = {"facets": ["tag"], "max_facet_size": 500}
    values = await read_all_pages(client, "aggregate", lambda p: p["facets"]["tag"], **counted)
    assert [facet["value"] for facet in values] == words
    stop_words = await read_all_pages(client, "list_stopwords", lambda p: p["entries"])
    assert [stop_word["word"] for stop_word in stop_words if not stop_word["isDefault"]] == words
    groups = await read_all_pages(client, "list_synonyms", lambda p: p["entries"])
    assert [group["term"] for group in groups] == words[:40]
    assert (await client.tool("autocomplete", **NOTES, q="w", top_n=100))["truncated"]
    assert client.result_bytes <= SMALL["mcp_max_result_bytes"]


@pytest.mark.parametrize(
    ("route", "body", "status", "says"),
    [
        ("synonyms", None, 400, "missing field collection"),
        ("synonyms", CAR | {"synonyms": []}, 400, "must not be empty"),
        ("synonyms", CAR | {"synonyms": ["car"]}, 400, "other than itself"),
        ("synonyms", CAR | {"term": "?!"}, 400, "not a word"),
        ("synonyms", CAR | {"term": "x" * 101}, 413, "the limit is 100"),
        ("synonyms", CAR | {"synonyms": ["x"] * 51}, 413, "the limit is 50"),
        ("synonyms", CAR | {"collection": ""}, 400, "must not be empty"),
        ("stopwords", NOTES | {"words": ["two words"]}, 400, "give one word"),
        ("autocomplete?collection=notes&topN=x", None, 400, "topN should be an integer"),
        ("autocomplete?collection=notes&top=1", None, 400, "the nearest is 'topN'"),
        ("autocomplete?collection=notes&q=a&q=b", None, 400, "twice"),
        ("autocomplete?collection=notes&q=a&field=body", None, 400, "no field 'body'"),
        ("aggregate", NOTES | {"histograms": ["year"]}, 400, "'addedAt'"),
        ("aggregate", NOTES | {"facets": ["a", "a"]}, 400, "twice"),
        ("fts-reindex", {"collection": ""}, 400, "must not be empty"),
    ],
)
async def test_bad_input_gets_a_clear_error(client, route, body, status, says):
    answer = await client.rest(route, body)
    assert answer.status == status
    assert says in answer.json["error"]


async def test_health_ignores_a_parameter_that_is_meant_for_caches(client):
    assert (await client.ok("health?_=1798226927&_=2"))["status"] == "healthy"


async def test_a_reindex_takes_its_collection_from_the_url_too(client):
    await client.add()
    answer = await client.rest("fts-reindex?collection=notes", method="POST")
    assert answer.json["reindexed"] == 1
