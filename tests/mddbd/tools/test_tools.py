"""The core tools: their list, their results and their errors."""

import json
import re

import jsonschema
import pytest

from tests.support.client import ToolFailed

A = {"collection": "notes", "key": "a.md"}


def schemas_within(schema):
    yield schema
    for field in schema.get("properties", {}).values():
        yield from schemas_within(field)
    for keyword in ("items", "additionalProperties"):
        if keyword in schema:
            yield from schemas_within(schema[keyword])


async def test_the_list_is_small_and_its_schemas_are_plain(client):
    tools = (await client.rpc("tools/list"))["result"]["tools"]
    assert tools[0]["name"] == "get_stats"
    assert len(json.dumps(tools)) <= 14_000
    for tool in tools:
        assert tool["title"]
        jsonschema.Draft202012Validator.check_schema(tool["inputSchema"])
        for schema in schemas_within(tool["inputSchema"]):
            assert schema["type"] in ("object", "array", "string", "integer", "number", "boolean")
            assert not schema.keys() & {"$ref", "anyOf", "oneOf", "allOf"}


async def test_a_document_from_adding_to_deleting(either_client):
    client = either_client
    added = await client.tool("add_document", **A, content_md="# One\n", meta={"year": 2026})
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", added["added_at"])
    assert (added["meta"], "content_md" in added) == ({"year": ["2026"]}, False)

    await client.tool("update_document", **A, content_md="# Two\n", expected_revision=1)
    got = await client.tool("get_document", **A)
    assert (got["content_md"], got["meta"], got["revision"]) == ("# Two\n", added["meta"], 2)
    assert (await client.tool("get_stats"))["collections"] == [
        {"name": "notes", "document_count": 1, "revision_count": 2, "meta_index_count": 1}
    ]

    assert (await client.tool("delete_document", **A))["status"] == "deleted"
    assert (await client.tool("get_stats"))["collections"] == []


async def test_a_hit_leads_straight_to_its_lines(client):
    filler = "Nothing to see here.\n\n" * 30
    await client.add(text=f"# Guide\n\n{filler}## Copies\n\nShards replicate.\n\n{filler}")
    [hit] = (await client.tool("full_text_search", query="replication"))["results"]
    assert hit["document"] == {**A, "title": "Guide"}
    [snippet] = hit["highlights"]
    assert snippet["heading"] == "Copies"
    lines = {"start_line": snippet["startLine"], "end_line": snippet["endLine"]}
    assert "Shards replicate." in (await client.tool("get_document", **A, **lines))["content_md"]


@pytest.mark.parametrize("tool", ["full_text_search", "search_documents"])
async def test_an_unknown_collection_is_empty_with_a_hint(client, tool):
    await client.add()
    query = {"query": "text"} if tool == "full_text_search" else {}
    found = await client.tool(tool, collection="note", **query)
    assert (found["total"], found["hint"]) == (0, "there is no collection 'note'; try 'notes'")


async def test_arguments_that_a_client_has_mangled_are_coerced(client):
    await client.tool("add_document", **A, content_md="x", meta='{"tag": ["a"], "other": "b"}')
    [listed] = (await client.tool("search_documents", fields="tag", limit=5.0))["documents"]
    assert (listed["meta"], "content_md" in listed) == ({"tag": ["a"]}, False)
    found = await client.tool("search_documents", fields='["tag"]', include_content="yes")
    assert found["documents"][0]["content_md"] == "x"


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("add_document", A, "missing field content_md"),
        ("add_document", A | {"contentMd": "x"}, "the nearest is 'content_md'"),
        ("update_document", A | {"meta": "tag"}, "meta should be a JSON object"),
        ("update_document", A | {"content_md": "", "expected_revision": 9}, "at revision 1"),
        ("delete_document", A | {"purge": True}, "unknown field 'purge'"),
        ("get_document", A | {"key": "b.md"}, "not found"),
        ("get_document", A | {"start_line": 1, "end_line": "x"}, "end_line should be an integer"),
        ("full_text_search", {}, "missing field query"),
    ],
)
async def test_bad_arguments_are_an_error_that_a_model_can_fix(client, tool, arguments, message):
    await client.add()
    with pytest.raises(ToolFailed, match=message):
        await client.tool(tool, **arguments)
    assert (await client.tool("get_document", **A))["revision"] == 1


@pytest.mark.parametrize(
    ("settings", "listed", "message"),
    [
        ({"mcp_mode": "read"}, {True}, "read-only"),
        ({"mcp_toolsets": "memory"}, {True, False}, "toolset core"),
    ],
)
async def test_a_tool_that_is_not_listed_cannot_be_called(start, settings, listed, message):
    client = await start(**settings)
    tools = (await client.rpc("tools/list"))["result"]["tools"]
    assert {tool["annotations"]["readOnlyHint"] for tool in tools} == listed
    response = await client.rpc("tools/call", name="add_document", arguments=A | {"content_md": ""})
    assert message in response["error"]["message"]
    assert (await client.ok("stats"))["totalDocuments"] == 0
