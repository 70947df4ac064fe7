"""The headers that mirror a stateless request."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_endpoint import Catalogue, Endpoint
from mcp_endpoint.protocol.jsonrpc import parse_message
from tests.support import sample_server
from tests.support.wire import HANDSHAKE, mirrored_headers, request, stateless, tool

NAMED_REQUESTS = [
    ("tools/call", tool("echo")),
    ("prompts/get", {"name": "dialogue"}),
    ("resources/read", {"uri": "sample://greeting"}),
]


def base64_header(text):
    return f"=?base64?{base64.b64encode(text.encode()).decode()}?="


@pytest.mark.parametrize(("method", "params"), NAMED_REQUESTS)
@pytest.mark.parametrize("header", ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"])
@pytest.mark.parametrize("value", [None, HANDSHAKE], ids=["missing", "different"])
async def test_a_mirrored_header_must_be_present_and_match(http, method, params, header, value):
    response = await http.ask(method, params, headers={header: value})

    assert response.failure == (400, -32020)
    assert header in response.error["message"]
    assert response.last["id"] == 1


@pytest.mark.parametrize("header", ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"])
async def test_a_repeated_header_is_rejected_even_if_it_matches(http, header):
    message = stateless("tools/call", tool("echo"))
    headers = mirrored_headers(message)

    response = await http.post(message, [*headers.items(), (header, headers[header])])

    assert response.failure == (400, -32020)


async def test_names_ignore_case_and_values_do_not(http):
    message = stateless("tools/call", tool("echo"))
    headers = {name.upper(): value for name, value in mirrored_headers(message).items()}

    assert (await http.post(message, headers)).status == 200
    assert (await http.post(message, headers | {"MCP-METHOD": "Tools/Call"})).status == 400


@pytest.mark.parametrize(
    ("uri", "header", "matches"),
    [
        ("note://a", " note://a\t", True),
        ("note://a", base64_header("note://a"), True),
        ("note://naïve\n", base64_header("note://naïve\n"), True),
        ("note://a?=", "note://a?=", True),
        ("note://naïve", "note://naïve", False),
        ("note://a", base64_header("note://b"), False),
        ("note://a", base64_header("note://a").replace("base64", "BASE64"), False),
        ("note://a", base64_header("note://a").replace("=?=", "?="), False),
        ("note://a", base64_header("note://a").replace("bm90", "bm!90"), False),
        ("note://a", base64_header("note://a").removesuffix("?="), False),
        ("note://a", "=?base64?/w==?=", False),
    ],
)
async def test_base64(http, uri, header, matches):
    response = await http.ask("resources/read", {"uri": uri}, headers={"Mcp-Name": header})

    if matches:
        assert response.result["contents"][0]["uri"] == uri
    else:
        assert response.failure == (400, -32020)


@pytest.mark.parametrize("header", ["MCP-Protocol-Version", "Mcp-Method", "Mcp-Name"])
@pytest.mark.parametrize("build", [stateless, request])
async def test_bytes_that_are_not_text_never_cause_a_crash(http, header, build):
    headers = mirrored_headers(stateless("tools/call", tool("echo"))) | {header: "\udcff"}

    reader, writer = await http.raw_post(build("tools/call", tool("echo")), headers)

    assert await reader.readline() == b"HTTP/1.1 400 Bad Request\r\n"
    writer.close()


@pytest.mark.parametrize(("name", "code"), [(None, -32020), ("t2", -32020), ("t1", -32601)])
async def test_the_name_of_a_task_request_is_its_task_id(http, name, code):
    response = await http.ask("tasks/get", {"taskId": "t1"}, headers={"Mcp-Name": name})

    assert response.error["code"] == code


@pytest.mark.parametrize(
    ("arguments", "headers", "matches"),
    [
        ({}, {}, True),
        ({"region": None}, {}, True),
        ({"region": "eu"}, {"Region": "eu"}, True),
        ({"region": ""}, {"Region": ""}, True),
        ({"region": " é "}, {"Region": base64_header(" é ")}, True),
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
async def test_mirrored_arguments(http, arguments, headers, matches):
    headers = {f"Mcp-Param-{suffix}": value for suffix, value in headers.items()}

    response = await http.ask("tools/call", tool("routed", **arguments), headers=headers)

    if matches:
        assert response.result["structuredContent"] == arguments
    else:
        assert response.failure == (400, -32020)


async def test_a_handshake_request_mirrors_nothing(http):
    response = await http.post(
        request("tools/call", tool("routed", region="eu")), {"Mcp-Name": "x"}
    )

    assert response.result["structuredContent"] == {"region": "eu"}


def annotated(suffix, kind="string"):
    return {"type": kind, "x-mcp-header": suffix}


@pytest.mark.parametrize(
    ("properties", "message_part"),
    [
        ({"a": annotated("")}, "header's name"),
        ({"a": annotated("Two Words")}, "header's name"),
        ({"a": annotated("Zoné")}, "header's name"),
        ({"a": annotated("A", "number")}, "a string, an integer or a boolean"),
        ({"a": annotated("Zone"), "b": annotated("ZONE")}, "twice"),
        ({"a": {"type": "array", "items": annotated("A")}}, "properties alone"),
        ({"a": {"anyOf": [{"properties": {"b": annotated("B")}}]}}, "properties alone"),
    ],
)
def test_an_invalid_header_annotation_is_rejected_at_startup(properties, message_part):
    misused = sample_server.tool(
        sample_server.echo, input_schema={"type": "object", "properties": properties}
    )

    with pytest.raises(ValueError, match=message_part):
        Endpoint(Catalogue(tools=[misused]), sample_server.INFO)


@given(st.text())
def test_any_text_can_be_mirrored(uri):
    body = stateless("resources/read", {"uri": uri})
    sent = mirrored_headers(body) | {"Mcp-Name": base64_header(uri)}

    call = sample_server.endpoint().validate(parse_message(body), lambda name: [sent[name]])

    assert call.request.params["uri"] == uri
