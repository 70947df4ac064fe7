"""Handshake sessions over Streamable HTTP."""

import asyncio

import pytest

from tests.support.sample_server import INSTRUCTIONS
from tests.support.waiting import eventually
from tests.support.wire import (
    HANDSHAKE,
    HANDSHAKE_REVISIONS,
    STATELESS,
    McpResponse,
    cancellation,
    initialize,
    notification,
    request,
    tool,
)


@pytest.mark.parametrize(
    ("requested", "negotiated"),
    [
        *((revision, revision) for revision in HANDSHAKE_REVISIONS),
        *((other, HANDSHAKE) for other in (STATELESS, "junk", None, [])),
    ],
)
async def test_initialize_negotiates_a_handshake_revision(http, requested, negotiated):
    response = await http.post(initialize(requested))
    session = {"Mcp-Session-Id": response.headers["Mcp-Session-Id"]}
    caller = await http.post(request("tools/call", tool("whoami")), session)

    assert response.result.keys() == {
        "protocolVersion",
        "capabilities",
        "serverInfo",
        "instructions",
    }
    assert response.result["protocolVersion"] == negotiated
    assert response.result["instructions"] == INSTRUCTIONS
    assert negotiated in caller.result["content"][0]["text"]


@pytest.mark.parametrize("capabilities", [[], {"experimental": {"x": "y" * 20_000}}])
async def test_an_initialize_that_fails_opens_no_session(http, capabilities):
    response = await http.post(initialize(capabilities=capabilities))

    assert response.failure == (200, -32602)
    assert "Mcp-Session-Id" not in response.headers


async def test_the_session_lifecycle(http):
    session = await http.open_session(capabilities={"roots": {}})

    ready = await http.post(notification("notifications/initialized"), session)
    ping = await http.post(request("ping"), session)
    caller = await http.post(request("tools/call", tool("whoami")), session)
    ended = await http.send("DELETE", session)
    late = await http.post(request("ping"), session)

    assert (ready.status, ready.messages) == (202, [])
    assert ping.result == {}
    assert ping.headers["Mcp-Session-Id"] == session["Mcp-Session-Id"]
    assert caller.result["structuredContent"]["client"] == {"name": "tester", "version": "9"}
    assert caller.result["structuredContent"]["capabilities"] == {"roots": {}}
    assert ended.status == 204
    assert late.failure == (404, -32600)


async def test_initialize_ignores_a_stale_session(http):
    response = await http.post(initialize(), {"Mcp-Session-Id": "stale"})

    assert len(response.headers["Mcp-Session-Id"]) == 32


@pytest.mark.parametrize("http_method", ["POST", "GET", "DELETE"])
async def test_another_callers_session_looks_like_an_unknown_one(http, http_method):
    session = await http.open_session(headers={"X-User": "ada"})
    ping = b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}' if http_method == "POST" else None

    borrowed = await http.send(http_method, session | {"X-User": "bob"}, ping)
    unknown = await http.send(http_method, {"Mcp-Session-Id": "invented"}, ping)

    assert borrowed.failure == (404, -32600)
    assert borrowed.messages == unknown.messages
    assert (await http.post(request("ping"), session)).result == {}


@pytest.mark.parametrize("http_method", ["GET", "DELETE"])
async def test_get_and_delete_need_a_session(http, http_method):
    response = await http.send(http_method)

    assert response.failure == (400, -32600)
    assert "Mcp-Session-Id" in response.error["message"]


@pytest.mark.parametrize("revision", HANDSHAKE_REVISIONS)
async def test_without_a_session_the_header_gives_the_revision(http, revision):
    headers = {"MCP-Protocol-Version": revision}

    response = await http.post(request("tools/call", tool("whoami")), headers)

    assert revision in response.result["content"][0]["text"]


async def test_an_unknown_version_header_is_rejected(http):
    headers = await http.open_session() | {"MCP-Protocol-Version": "1999-01-01"}

    responses = [
        await http.post(request("ping"), headers),
        await http.send("GET", headers),
        await http.send("DELETE", headers),
    ]

    assert [response.failure for response in responses] == [(400, -32022)] * 3
    assert responses[0].error["data"]["requested"] == "1999-01-01"


async def test_a_log_level_applies_only_to_its_session(http):
    session, other = await http.open_session(), await http.open_session()
    chatter = request("tools/call", tool("chatter"))

    accepted = await http.post(request("logging/setLevel", {"level": "error"}), session)
    rejected = await http.post(request("logging/setLevel", {"level": "loud"}), session)

    assert accepted.result == {}
    assert rejected.failure == (200, -32602)
    assert (await http.post(chatter, session)).notifications == [
        (
            "notifications/message",
            {"level": "error", "data": "a line at error", "logger": "chatter"},
        )
    ]
    assert (await http.post(chatter, other)).notifications == []
    assert (await http.ask("tools/call", tool("chatter"), headers=session)).notifications == []


async def test_the_standalone_stream_lasts_as_long_as_its_session(http):
    session = await http.open_session()

    async with http.client.get(http.url, headers=session) as stream:
        first_line = await stream.content.readline()
        await http.send("DELETE", session)
        rest = await McpResponse.read(stream)

    assert (stream.status, stream.content_type) == (200, "text/event-stream")
    assert first_line.startswith(b":")
    assert rest.messages == []


async def test_a_disconnect_does_not_cancel_the_request(http):
    call = request("tools/call", tool("wait") | {"_meta": {"progressToken": 1}})
    reader, writer = await http.raw_post(call, await http.open_session())
    gate = http.gates["main"]
    await eventually(gate.entered)

    writer.write_eof()
    await reader.read()  # The server closes its end once it has seen ours close.
    writer.close()
    await http.post(request("tools/call", tool("release")))

    assert await eventually(gate.passed)
    assert not gate.cancelled.is_set()


@pytest.mark.parametrize("stubborn", [False, True])
async def test_a_cancelled_request_gets_no_response(http, stubborn):
    session = await http.open_session()
    call = request("tools/call", tool("wait", stubborn=stubborn), id="slow")
    waiting = asyncio.create_task(http.post(call, session))
    await eventually(http.gates["main"].entered)

    accepted = await http.post(cancellation("slow"), session)

    response = await waiting
    assert accepted.status == 202
    assert (response.status, response.messages) == (200, [])
    assert http.gates["main"].cancelled.is_set()


async def test_a_cancellation_reaches_only_that_id_in_that_session(http):
    session, other = await http.open_session(), await http.open_session()
    waiting = asyncio.create_task(http.post(request("tools/call", tool("wait"), id=1), session))
    await eventually(http.gates["main"].entered)

    await http.post(cancellation(1), other)
    await http.post(cancellation(1))
    for lookalike in ("1", True, [1], 2):
        await http.post(cancellation(lookalike), session)
    http.gates["main"].opened.set()

    assert (await waiting).result["content"][0]["text"] == "passed"


async def test_ending_a_session_cancels_its_requests(http):
    session = await http.open_session()
    waiting = asyncio.create_task(http.post(request("tools/call", tool("wait")), session))
    await eventually(http.gates["main"].entered)

    await http.send("DELETE", session)

    assert (await waiting).messages == []
    assert http.gates["main"].cancelled.is_set()
