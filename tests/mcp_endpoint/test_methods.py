"""Tools, resources, prompts and completion."""

import asyncio

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_endpoint import Catalogue
from mcp_endpoint.protocol.jsonrpc import Request
from mcp_endpoint.protocol.session import Session, TransportChannel
from mcp_endpoint.versions import HANDSHAKE
from tests.support import sample_server
from tests.support.wire import request, tool

REPORT = {"type": "ref/prompt", "name": "report"}
NOTE = {"type": "ref/resource", "uri": "note://{name}"}


def completion(reference, name, value, **resolved):
    argument = {"name": name, "value": value}
    return {"ref": reference, "argument": argument, "context": {"arguments": resolved}}


async def test_tools_are_listed_in_the_order_given(http):
    tools = (await http.ask("tools/list")).result["tools"]

    assert [entry["name"] for entry in tools[:3]] == ["echo", "routed", "whoami"]
    assert tools[0] == {
        "name": "echo",
        "title": "Echo",
        "description": "The echo tool",
        "inputSchema": {"type": "object"},
        "outputSchema": {"type": "object"},
        "annotations": {"readOnlyHint": True, "openWorldHint": False},
    }


async def test_a_json_result_is_the_same_as_text_and_as_structure(http):
    response = await http.post(request("tools/call", tool("echo", word="é")))

    assert response.result == {
        "content": [{"type": "text", "text": '{"word":"é"}'}],
        "structuredContent": {"word": "é"},
    }


async def test_a_tool_error_is_a_result_for_the_model(http):
    response = await http.ask("tools/call", tool("fail", how="tool error"))

    assert response.status == 200
    assert response.result["isError"] is True
    assert response.result["content"][0]["text"] == "the model can fix this"


@pytest.mark.parametrize("how", ["crash", "unserialisable", "stray cancellation", "exit"])
async def test_an_unexpected_exception_is_logged_and_hidden_from_the_client(http, caplog, how):
    response = await http.ask("tools/call", tool("fail", how=how))

    assert response.failure == (500, -32603)
    assert response.error["message"] == "Internal error: see the server's log"
    assert caplog.records[0].exc_info


@pytest.mark.parametrize(
    ("method", "params", "message_part"),
    [
        ("tools/call", {}, '"name"'),
        ("tools/call", tool("absent"), "unknown tool 'absent'"),
        ("tools/call", tool("hidden"), "hidden is switched off"),
        ("tools/call", {"name": "echo", "arguments": []}, '"arguments"'),
        ("tools/list", {"cursor": "next"}, "cursor"),
        ("resources/read", {}, '"uri"'),
        ("prompts/get", {"name": "absent"}, "unknown prompt 'absent'"),
        ("prompts/get", {"name": "report"}, "needs 'city'"),
        ("prompts/get", {"name": "report", "arguments": {"city": 1}}, "'city' must be a string"),
        ("completion/complete", {"ref": REPORT}, '"argument"'),
        ("completion/complete", completion({"type": "ref/tool"}, "a", ""), "ref/prompt"),
        ("completion/complete", completion(REPORT | {"name": "x"}, "a", ""), "unknown prompt"),
        ("completion/complete", completion(NOTE | {"uri": "x"}, "a", ""), "unknown resource"),
        ("subscriptions/listen", {"notifications": []}, '"notifications"'),
    ],
)
async def test_bad_params_are_named(http, method, params, message_part):
    response = await http.ask(method, params)

    assert response.failure == (400, -32602)
    assert message_part in response.error["message"]


async def test_an_error_quotes_only_the_start_of_a_long_name(http):
    response = await http.post(request("tools/call", tool("x" * 100_000)))

    assert len(response.error["message"]) < 200


@pytest.mark.parametrize(
    ("uri", "contents"),
    [
        ("sample://greeting", {"mimeType": "text/plain", "text": "Grüß dich"}),
        ("sample:///greeting", {"mimeType": "text/plain", "text": "Grüß dich"}),
        ("sample://bytes", {"blob": "AP8="}),
        ("note://a/b", {"mimeType": "text/markdown", "text": "# a/b"}),
    ],
)
async def test_reading_a_resource(http, uri, contents):
    response = await http.ask("resources/read", {"uri": uri})

    assert response.result["contents"] == [{"uri": uri} | contents]


@pytest.mark.parametrize("uri", ["other://x", "note://missing", "note://empty"])
async def test_a_missing_resource_is_named_in_the_data(http, uri):
    assert (await http.ask("resources/read", {"uri": uri})).error["data"] == {"uri": uri}


async def test_text_from_a_prompt_is_one_user_message(http):
    response = await http.post(request("prompts/get", tool("report", city="Oslo")))

    assert response.result == {
        "description": "A city report",
        "messages": [{"role": "user", "content": {"type": "text", "text": "Report on Oslo"}}],
    }


@pytest.mark.parametrize(
    ("params", "values", "total", "has_more"),
    [
        (completion(REPORT, "city", "PA"), ["Paris", "parma"], 2, False),
        (completion(REPORT, "city", "z"), [], 0, False),
        (completion(REPORT, "other", ""), [], 0, False),
        (completion(REPORT, "year", ""), [str(year) for year in range(1900, 2000)], 150, True),
        (completion(NOTE, "name", "n", folder="f/"), ["f/n0", "f/n1", "f/n2"], 3, False),
        (completion(NOTE, "name", ""), [str(n) for n in range(100)], None, True),
        (completion(NOTE | {"uri": "sample://bytes"}, "name", ""), [], 0, False),
    ],
)
async def test_completion(http, params, values, total, has_more):
    found = (await http.ask("completion/complete", params)).result["completion"]

    assert (found["values"], found.get("total"), found["hasMore"]) == (values, total, has_more)


@pytest.mark.parametrize(
    ("revision", "kinds", "tool_members"),
    [
        ("2025-06-18", "text image audio resource_link resource", "annotations outputSchema title"),
        ("2025-03-26", "text image audio text resource", "annotations"),
        ("2024-11-05", "text image text text resource", ""),
    ],
)
async def test_features_that_a_revision_lacks_are_omitted(http, revision, kinds, tool_members):
    session = await http.open_session(revision)

    result = (await http.post(request("tools/call", tool("every_kind")), session)).result
    listed = (await http.post(request("tools/list"), session)).result["tools"][0]

    assert [block["type"] for block in result["content"]] == kinds.split()
    assert listed.keys() - {"name", "description", "inputSchema"} == set(tool_members.split())
    assert ("structuredContent" in result) == ("outputSchema" in listed)


def test_a_name_cannot_be_used_twice():
    with pytest.raises(ValueError, match="the tool 'echo' is defined twice"):
        Catalogue(tools=[sample_server.tool(sample_server.echo)] * 2)


MEMBERS = st.sampled_from(
    [
        *("name", "uri", "arguments", "ref", "type", "argument", "value", "context", "cursor"),
        *("level", "_meta", "progressToken", "protocolVersion", "capabilities", "clientInfo"),
    ]
)
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 0.5, "", "echo", "report", "ref/prompt", "note://a"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(MEMBERS, inner),
    max_leaves=6,
)


@pytest.mark.parametrize("method", sorted(HANDSHAKE.methods))
@given(params=st.dictionaries(MEMBERS, VALUES))
async def test_no_params_cause_an_internal_error(method, params):
    endpoint = sample_server.endpoint()
    channel = TransportChannel("stdio", None, Session(), send=None, closing=asyncio.Event())

    reply = await endpoint.answer(endpoint.validate(Request(1, method, params)), channel)

    assert b"-32603" not in reply.body
