"""The headers that mirror a stateless request."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_endpoint import Catalogue, Endpoint
from mcp_endpoint.protocol.jsonrpc import read_message
from tests.support import sample_server
from tests.support.wire import HANDSHAKE, mirrors, request, stateless, tool

NAMED_REQUESTS = [
    ("tools/call", tool("echo")),
    ("prompts/get", {"name": "dialogue"}),
    ("resources/read", {"uri": "sample://greeting"}),
]


def wrapped(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


@pytest.mark.parametrize(("method", "params"), NAMED_REQUESTS)
@pytest.mark.parametrize("header", ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"])
@pytest.mark.parametrize("value", [None, HANDSHAKE], ids=["missing", "different"])
async def test_each_header_must_be_there_and_agree(http, method, params, header, value):
    answer = await http.ask(method, params, headers={header: value})

    assert answer.failure == (400, -32020)
    assert header in answer.error["message"]
    assert answer.last["id"] == 1


@pytest.mark.parametrize("header", ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"])
async def test_a_repeated_header_is_refused_even_if_it_agrees(http, header):
    message = stateless("tools/call", tool("echo"))
    headers = mirrors(message)

    answer = await http.post(message, [*headers.items(), (header, headers[header])])

    assert answer.failure == (400, -32020)


async def test_names_ignore_case_and_values_do_not(http):
    message = stateless("tools/call", tool("echo"))
    headers = {name.upper(): value for name, value in mirrors(message).items()}

    assert (await http.post(message, headers)).status == 200
    assert (await http.post(message, headers | {"MCP-METHOD": "Tools/Call"})).status == 400


@pytest.mark.parametrize(
    ("uri", "header", "agrees"),
    [
        ("note://a", " note://a\t", True),
        ("note://a", wrapped("note://a"), True),
        ("note://naïve\n", wrapped("note://naïve\n"), True),
        ("note://a?=", "note://a?=", True),
        ("note://naïve", "note://naïve", False),
        ("note://a", wrapped("note://b"), False),
        ("note://a", wrapped("note://a").replace("base64", "BASE64"), False),
        ("note://a", wrapped("note://a").replace("=?=", "?="), False),
        ("note://a", wrapped("note://a").replace("bm90", "bm!90"), False),
        ("note://a", wrapped("note://a").removesuffix("?="), False),
        ("note://a", "=?base64?/w==?=", False),
    ],
)
async def test_base64(http, uri, header, agrees):
    answer = await http.ask("resources/read", {"uri": uri}, headers={"Mcp-Name": header})

    if agrees:
        assert answer.result["contents"][0]["uri"] == uri
    else:
        assert answer.failure == (400, -32020)


@pytest.mark.parametrize("header", ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"])
@pytest.mark.parametrize("build", [stateless, request])
async def test_bytes_that_are_not_text_never_cause_a_crash(http, header, build):
    headers = mirrors(stateless("tools/call", tool("echo"))) | {header: "\udcff"}

    reader, writer = await http.raw_post(build("tools/call", tool("echo")), headers)

    assert await reader.readline() == b"HTTP/1.1 400 Bad Request\r\n"
    writer.close()


@pytest.mark.parametrize(("name", "code"), [(None, -32020), ("t2", -32020), ("t1", -32601)])
async def test_the_name_of_a_task_request_is_its_task_id(http, name, code):
    answer = await http.ask("tasks/get", {"taskId": "t1"}, headers={"Mcp-Name": name})

    assert answer.error["code"] == code


@pytest.mark.parametrize(
    ("arguments", "headers", "agrees"),
    [
        ({}, {}, True),
        ({"region": None}, {}, True),
        ({"region": "eu"}, {"Region": "eu"}, True),
        ({"region": ""}, {"Region": ""}, True),
        ({"region": " é "}, {"Region": wrapped(" é ")}, True),
        ({"region": "=?base64?eu"}, {"Region": "=?base64?eu"}, True),
        ({"region": "eu"}, {}, False),
        ({"region": "eu"}, {"Region": "EU"}, False),
        ({}, {"Region": "eu"}, False),
        ({"region": ["us"]}, {"Region": "eu"}, False),
        ({"shard": 42}, {"Shard": "42.0"}, True),
        ({"shard": -7.0}, {"Shard": "-7"}, True),
        ({"shard": 42}, {"Shard": "4_2"}, False),
        ({"shard": 42}, {"Shard": "42.00000000000000000001"}, False),
        ({"shard": 2**53 - 1}, {"Shard": str(2**53 - 1)}, True),
        ({"shard": 2**53}, {"Shard": str(2**53)}, False),
        ({"options": {"fast": False}}, {"Fast": "false"}, True),
        ({"options": {"fast": True}}, {"Fast": "1"}, False),
        ({"options": "fast"}, {}, True),
        ({}, {"Unknown": "x"}, True),
    ],
)
async def test_mirrored_arguments(http, arguments, headers, agrees):
    headers = {f"Mcp-Param-{suffix}": value for suffix, value in headers.items()}

    answer = await http.ask("tools/call", tool("routed", **arguments), headers=headers)

    if agrees:
        assert answer.result["structuredContent"] == arguments
    else:
        assert answer.failure == (400, -32020)


async def test_a_handshake_request_mirrors_nothing(http):
    answer = await http.post(request("tools/call", tool("routed", region="eu")), {"Mcp-Name": "x"})

    assert answer.result["structuredContent"] == {"region": "eu"}


def marked(suffix, kind="string"):
    return {"type": kind, "x-mcp-header": suffix}


@pytest.mark.parametrize(
    ("properties", "complaint"),
    [
        ({"a": marked("")}, "header's name"),
        ({"a": marked("Two Words")}, "header's name"),
        ({"a": marked("Zoné")}, "header's name"),
        ({"a": marked("A", "number")}, "a string, an integer or a boolean"),
        ({"a": marked("Zone"), "b": marked("ZONE")}, "twice"),
        ({"a": {"type": "array", "items": marked("A")}}, "properties alone"),
        ({"a": {"anyOf": [{"properties": {"b": marked("B")}}]}}, "properties alone"),
    ],
)
def test_a_bad_mark_is_refused_at_the_start(properties, complaint):
    misused = sample_server.tool(
        sample_server.echo, input_schema={"type": "object", "properties": properties}
    )

    with pytest.raises(ValueError, match=complaint):
        Endpoint(Catalogue(tools=[misused]), sample_server.INFO)


@given(st.text())
def test_any_text_can_be_mirrored(uri):
    body = stateless("resources/read", {"uri": uri})
    sent = mirrors(body) | {"Mcp-Name": wrapped(uri)}

    call = sample_server.endpoint().admit(read_message(body), lambda name: [sent[name]])

    assert call.request.params["uri"] == uri
