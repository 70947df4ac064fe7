"""No result is larger than the budget, and following its hints brings back everything."""

import pytest

BUDGET = 2000
A = {"collection": "notes", "key": "a.md"}


@pytest.fixture
async def client(start):
    return await start(mcp_max_result_bytes=BUDGET)


async def pages(client, tool, **arguments):
    while True:
        page = await client.tool(tool, **arguments)
        assert client.result_bytes <= BUDGET
        yield page
        if "next_offset" in page:
            arguments["offset"] = page["next_offset"]
        elif "next_line" in page:
            arguments |= {"start_line": page["next_line"], "start_column": page.get("next_column")}
        else:
            return
        assert page["truncated"]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "A short line.\r\n" * 500,
        '"\t\\\x01\n' * 1000,
        "short\n" + "很长的一行🌱" * 2000 + "\nshort\n" + "x" * 5000,
        "\n" * 5000,
        *("x" * length + "\n" for length in range(1560, 1800, 30)),
    ],
    ids=len,
)
async def test_a_document_is_read_whole_in_pieces(client, text):
    await client.add(text=text)
    pieces = [page["content_md"] async for page in pages(client, "get_document", **A)]
    assert "".join(pieces) == text


@pytest.mark.parametrize("include_content", [None, False, True])
async def test_a_list_is_read_whole_in_pages(client, include_content):
    keys = [f"{n:02}.md" for n in range(30)]
    for key in keys:
        await client.add(key, "word " * 100)
    listing = pages(client, "search_documents", include_content=include_content)
    assert [document["key"] async for page in listing for document in page["documents"]] == keys
    hits = pages(
        client, "full_text_search", query="word", limit=30, include_content=include_content
    )
    assert (
        sorted([hit["document"]["key"] async for page in hits for hit in page["results"]]) == keys
    )


async def test_texts_that_do_not_all_fit_come_only_when_asked_for(client):
    for key in "ab":
        await client.add(key, "x" * 900)
    unasked = await client.tool("search_documents")
    asked = await client.tool("search_documents", include_content=True)
    assert ["content_md" in document for document in unasked["documents"]] == [False, False]
    assert ["content_md" in document for document in asked["documents"]] == [True, False]
    assert "get_document" in unasked["hint"]
    assert "get_document" in asked["hint"]


async def test_the_schema_of_a_listing_says_when_it_has_texts(client):
    tools = {tool["name"]: tool for tool in (await client.rpc("tools/list"))["result"]["tools"]}
    argument = tools["search_documents"]["inputSchema"]["properties"]["include_content"]
    assert "default" not in argument
    assert "Default: if short and unfiltered" in argument["description"]

    async def get_first(**arguments):
        return (await client.tool("search_documents", **arguments))["documents"][0]

    await client.add("a", "Short", meta={"kind": "note"})
    filtered = {"filter": {"kind": {"in": ["note"]}}}
    assert (await get_first())["content_md"] == "Short"
    assert await get_first(**filtered) == {"collection": "notes", "key": "a"}
    assert (await get_first(**filtered, include_content=True))["content_md"] == "Short"
    await client.add("b", "Long " * 1000)
    assert await get_first() == {"collection": "notes", "key": "a"}


async def test_collections_are_listed_in_pages(client):
    for n in range(40):
        await client.add(collection=f"c{n}")
    assert sum([len(page["collections"]) async for page in pages(client, "get_stats")]) == 40


async def test_huge_meta_facets_and_snippets_are_truncated_and_marked(client):
    meta = {"title": "t" * 9000, "tag": [f"tag{n}" for n in range(500)], "small": "kept"}
    await client.add(text="word " * 3000, meta=meta)
    [document] = [page async for page in pages(client, "get_document", **A, start_column=14_990)]
    assert (document["meta"], document["truncated"]) == ({"small": ["kept"]}, True)
    search = {"query": "word", "facet_by": ["tag"], "fragment_size": 5000}
    [found] = [page async for page in pages(client, "full_text_search", **search)]
    assert 0 < len(found["facets"]["tag"]) < 500
    assert found["truncated"]
    assert found["results"][0]["truncated"]
