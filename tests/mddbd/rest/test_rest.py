"""The main REST routes, with the request and response shapes that MDDB's clients expect."""

import pytest

A = {"collection": "notes", "key": "a.md"}


async def test_a_document_from_adding_to_deleting(either_client):
    client = either_client
    added = await client.add(text="# Hi\r\n", lang="en_GB", meta={"tag": ["a", "b"]})
    assert added == {
        "id": "notes|a.md|en_GB",
        **A,
        "lang": "en_GB",
        "title": "Hi",
        "revision": 1,
        "meta": {"tag": ["a", "b"]},
        "contentMd": "# Hi\r\n",
        "size": 6,
        "addedAt": added["addedAt"],
        "updatedAt": added["addedAt"],
    }
    assert (await client.ok("get", **A)).items() >= added.items()

    updated = await client.ok("update", **A, meta={}, ttl=60)
    assert (updated["meta"], updated["contentMd"], updated["revision"]) == ({}, "# Hi\r\n", 2)
    assert updated["expiresAt"] == updated["updatedAt"] + 60

    cleared = await client.ok("set-ttl", **A, ttl=0)
    assert ("expiresAt" in cleared, cleared["revision"]) == (False, 2)

    assert await client.ok("delete", **A) == {"status": "deleted", **A, "lang": "en_GB"}
    missing = await client.rest("get", A)
    assert (missing.status, missing.json["code"]) == (404, "not_found")


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        (
            {"a": "x", "n": 2026, "f": 1.5, "b": True},
            {"a": ["x"], "n": ["2026"], "f": ["1.5"], "b": ["true"]},
        ),
        ({"mixed": ["x", 1], "gone": None}, {"mixed": ["x", "1"]}),
        ([], {}),
        (None, {}),
    ],
)
async def test_meta_is_lists_of_text(client, given, stored):
    assert (await client.add(meta=given))["meta"] == stored


async def test_names_ignore_case_and_zero_values_mean_the_default(client):
    await client.ok("add", Collection="notes", KEY="a.md", contentmd="word", lang="", ttl=0)
    assert (
        len(await client.ok("search", collection="notes", limit=0, sort="", filterMeta=None)) == 1
    )
    assert (await client.ok("fts", query="word", mode="", algorithm="", limit=-1))["total"] == 1


async def test_bad_front_matter_is_stored_with_a_warning(client):
    added = await client.add(text="---\na: [\n---\nText")
    assert added["warnings"][0].startswith("a.md: front matter")
    assert (await client.ok("get", **A))["contentMd"] == "---\na: [\n---\nText"


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"startLine": 2}, "two %%x%%\r\nthree"),
        ({"startLine": 2, "endLine": 2}, "two %%x%%\r\n"),
        ({"endLine": 99, "startLine": 3, "startColumn": 3}, "ree"),
        ({"env": {"x": "%%y%%", "y": "no"}, "endLine": 2}, "one %%z%%\ntwo %%y%%\r\n"),
        ({"env": [], "endLine": 1}, "one %%z%%\n"),
    ],
)
async def test_getting_lines_and_filling_templates(client, options, text):
    await client.add(text="one %%z%%\ntwo %%x%%\r\nthree")
    got = await client.ok("get", **A, **options)
    assert (got["contentMd"], got["totalLines"]) == (text, 3)


async def test_search_is_a_bare_array_with_the_count_in_a_header(either_client):
    for key in "bac":
        await either_client.add(key, meta={"kind": "odd" if key != "b" else "even", "x": "y"})

    async def keys(**options):
        response = await either_client.rest("search", {"collection": "notes", **options})
        return [document["key"] for document in response.json], response.headers["X-Total-Count"]

    assert await keys() == (["a", "b", "c"], "3")
    assert await keys(sort="key") == (["c", "b", "a"], "3")
    assert await keys(sort="addedAt", asc=True, limit=1, offset=1) == (["a"], "3")
    assert await keys(filterMeta={"kind": "odd"}) == (["a", "c"], "2")
    assert await keys(collection="unknown") == ([], "0")
    [projected] = await either_client.ok("search", limit=1, includeContent=False, fields=["kind"])
    assert (projected["meta"], "contentMd" in projected) == ({"kind": ["odd"]}, False)


async def test_fts_finds_a_write_as_soon_as_it_is_acknowledged(either_client):
    text = "# Copies\n\nWe replicate every shard.\n"
    await either_client.add(text=text, meta={"tag": "ops", "year": 2026})
    await either_client.add("b.md", "Nothing of the kind")
    found = await either_client.ok(
        "fts",
        collection="notes",
        query="replication",
        highlight=True,
        facetBy=["tag"],
        rangeMeta=[{"field": "year", "gte": 2000, "lt": ""}],
    )
    [hit] = found["results"]
    assert (hit["document"]["contentMd"], hit["matchedTerms"]) == (text, ["replic"])
    assert "<mark>replicate</mark>" in hit["highlights"][0]["fragment"]
    assert hit["highlights"][0]["heading"] == "Copies"
    assert (found["total"], found["totalMatches"], found["algorithm"]) == (1, 1, "bm25f")
    assert found["facets"] == {"tag": [{"value": "ops", "count": 1}]}

    await either_client.ok("update", **A, contentMd="")
    assert (await either_client.ok("fts", query="replication"))["results"] == []


async def test_the_valid_items_of_a_batch_are_written(either_client):
    documents = [{"key": "a"}, {"key": "a", "saveRevision": False}, {}, {"key": "b", "lang": "de"}]
    result = await either_client.ok("add-batch", collection="notes", documents=documents)
    assert result == {
        "added": 2,
        "updated": 1,
        "failed": 1,
        "errors": ["documents[2] (): key must not be empty"],
        "warnings": ["saveRevision has no effect: every write saves a revision"],
    }
    documents = [{"key": "a"}, {"key": "a"}, {"key": "b", "expectedRevision": 1}]
    result = await either_client.ok("delete-batch", collection="notes", documents=documents)
    assert (result["deleted"], result["not_found"], result["failed"]) == (1, 1, 1)
    empty = await either_client.ok("add-batch", collection="notes", documents=[])
    assert empty == {"added": 0, "updated": 0, "failed": 0}


async def test_deleting_a_collection(client):
    await client.add()
    await client.add(collection="other")
    for count in (1, 0):
        deleted = await client.ok("delete-collection", collection="notes")
        assert deleted == {"status": "deleted", "collection": "notes", "deletedCount": count}
    assert (await client.ok("fts", query="text"))["totalMatches"] == 1


async def test_health_and_stats(client):
    await client.add(meta={"topic": ["a", "b"]})
    await client.add(meta={"topic": ["a", "b"]})
    assert await client.ok("health") == {"status": "healthy", "mode": "wr"}
    assert (await client.send("HEAD", f"{client.rest_url}/health")).status == 200
    stats = await client.ok("stats")
    [notes] = stats["collections"]
    assert (notes["documentCount"], notes["revisionCount"], notes["metaIndexCount"]) == (1, 2, 2)
    assert (stats["totalDocuments"], len(notes["checksum"])) == (1, 8)


@pytest.mark.parametrize(
    ("pin", "revisions"),
    [
        (
            None,
            {"supportedRevisions": ["2026-07-28", "2025-11-25"], "handshakeRevision": "2025-11-25"},
        ),
        ("2025-11-25", {"supportedRevisions": ["2025-11-25"], "handshakeRevision": "2025-11-25"}),
        ("2026-07-28", {"supportedRevisions": ["2026-07-28"]}),
    ],
)
async def test_config_reports_which_revisions_are_served(start, pin, revisions):
    client = await start(mcp_protocol_version=pin)
    assert (await client.ok("config"))["protocols"]["mcp"] == {
        "enabled": True,
        "addr": "localhost:9000",
        "stdio": False,
        "revision": pin or "2026-07-28",
        "revisionPinned": pin is not None,
        **revisions,
    }
