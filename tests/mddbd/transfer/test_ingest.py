NOTES = {"collection": "notes"}
COUNTS = ("added", "updated", "skipped", "failed")


async def ingest(client, *documents, **options):
    result = await client.ok("ingest", **NOTES, documents=documents, options=options or [])
    return result, [result[name] for name in COUNTS]


async def test_a_page_gets_a_key_from_its_url_and_its_source_as_meta(either_client):
    url, text = (
        "https://example.org/blog/caf%C3%A9.html?x=1#top",
        "---\ntags: [a, b]\nby: x\n---\nHi",
    )
    page = {"url": url, "contentMd": text, "scrapedAt": 7, "scraper": "s", "meta": {"by": "y"}}
    result, counts = await ingest(
        either_client, page | {"ttl": 50}, {"url": "https://example.org/b/"}
    )
    assert (counts, result["collection"], "warnings" in result) == ([2, 0, 0, 0], "notes", False)
    document = await either_client.ok("get", **NOTES, key="café")
    source = {"source_url": [url], "scraped_at": ["7"], "scraper": ["s"]}
    assert document["meta"] == {"tags": ["a", "b"], "by": ["y"]} | source
    assert (document["contentMd"], document["expiresAt"] - document["addedAt"]) == (text, 50)
    assert "expiresAt" not in await either_client.ok("get", **NOTES, key="b")


async def test_a_bad_page_fails_alone_and_replaces_no_other(client):
    urls = [
        "https://example.org",
        "http://[",
        *(f"https://example.org/{n}/index.html" for n in "ab"),
    ]
    result, counts = await ingest(client, *({"url": url} for url in urls), {"key": "\0"})
    assert counts == [1, 0, 0, 4]
    assert result["errors"][0] == "doc[0]: cannot derive key (provide key or url)"
    assert result["errors"][2].startswith("doc[3]: its URL gives the key 'index'")
    assert (await client.ok("get", **NOTES, key="index"))["meta"]["source_url"] == [urls[2]]


async def test_skip_duplicates_skips_only_pages_with_the_same_text(client):
    await ingest(client, {"key": "a", "contentMd": "1"}, {"key": "b", "contentMd": "1"})
    again = [{"key": key, "contentMd": text, "scrapedAt": 9} for key, text in ("a1", "b2", "c1")]
    assert (await ingest(client, *again, skipDuplicates=True))[1] == [1, 1, 1, 0]
    assert (await ingest(client, *again))[1] == [0, 3, 0, 0]


async def test_ingest_options_are_applied_and_validated(start):
    client = await start(mcp_toolsets="all")
    options = {"auto_configure_collection": True, "skip_fts": True}
    await client.tool("set_collection_config", collection="site", type="website")
    for collection, kind in (("notes", "scraping"), ("site", "website")):
        result = await client.tool(
            "ingest_documents", collection=collection, documents=[{"key": "a"}], options=options
        )
        assert result["warnings"] == ["skip_fts has no effect: every write is indexed"]
        config = await client.tool("get_collection_config", collection=collection)
        assert config["config"] == {"type": kind}
    misspelled = await client.rest("ingest", NOTES | {"options": {"skipDuplicate": True}})
    assert "in options: the nearest is 'skipDuplicates'" in misspelled.json["error"]
    mistyped = await client.rest("ingest", NOTES | {"options": {"skipFts": "x"}})
    assert mistyped.json["error"].startswith("options.skipFts should be")
