"""Coercion of tool arguments, and errors that use the tool's argument names."""

import json

import pytest

from tests.support.client import ToolFailed

A = {"collection": "notes", "key": "a.md"}


@pytest.fixture
async def client(start):
    return await start(mcp_toolsets="all")


@pytest.mark.parametrize(
    ("sent", "stored"),
    [
        ('["a", "b"]', ["a", "b"]),
        ("[2026, true]", ["2026", "true"]),
        (['["a", "b"]'], ['["a", "b"]']),
        *((text, [text]) for text in ("[draft]", "[[Home]]", "[[1]]", '{"a": 1}')),
    ],
)
async def test_a_meta_value_that_is_a_json_list_is_decoded(client, sent, stored):
    written = await client.tool("add_document", **A, content_md="", meta={"tag": sent})
    assert written["meta"] == {"tag": stored}


async def test_json_text_is_decoded_in_batches_and_filters_but_not_over_rest(client):
    documents = [{"key": "a.md", "content_md": "", "meta": json.dumps({"tag": '["a", "b"]'})}]
    await client.tool("add_documents_batch", collection="notes", documents=documents)
    [found] = (await client.tool("search_documents", filter_meta={"tag": '["b", "c"]'}))[
        "documents"
    ]
    assert found["meta"] == {"tag": ["a", "b"]}
    assert (await client.add(meta={"tag": '["a"]'}))["meta"] == {"tag": ['["a"]']}


async def test_an_error_or_a_warning_names_the_argument_that_was_sent(client):
    await client.add()
    with pytest.raises(ToolFailed, match=r"^max_facet_size should be"):
        await client.tool("aggregate", collection="notes", max_facet_size="all")
    with pytest.raises(ToolFailed, match="raise max_chars"):
        await client.tool(
            "full_text_search", query="text", max_chars=200, cache_ttl=1, explain=True
        )
    found = await client.tool("full_text_search", query="text", cache_ttl=1)
    assert found["warnings"][0].startswith("cache_ttl has no effect")
    found = await client.ok("fts", query="text", cacheTtl=1)
    assert found["warnings"][0].startswith("cacheTtl has no effect")
