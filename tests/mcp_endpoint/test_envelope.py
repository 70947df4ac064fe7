"""JSON-RPC: ids, notifications, batches and invalid input."""

import asyncio
import gzip

import pytest

from tests.support.waiting import eventually
from tests.support.wire import (
    HANDSHAKE,
    STATELESS,
    as_bytes,
    cancellation,
    initialize,
    notification,
    request,
    stateless,
    tool,
)

PING = request("ping")


@pytest.mark.parametrize("request_id", [0, -1, 2**63, "", "7", "naïve\n"])
async def test_an_id_is_echoed_unchanged(http, request_id):
    response = await http.post(request("ping", id=request_id))

    assert response.last == {"jsonrpc": "2.0", "id": request_id, "result": {}}


@pytest.mark.parametrize("request_id", [None, True, 1.5, 2**64, [], {}])
async def test_an_invalid_id_is_rejected_and_omitted_from_the_response(http, request_id):
    response = await http.post(request("ping", id=request_id))

    assert response.failure == (400, -32600)
    assert "id" not in response.last


@pytest.mark.parametrize("body", [b"", b"{", b"NaN", b'"\xff"', b'"\\ud800"', b"{} {}"])
async def test_malformed_json_is_a_parse_error(http, body):
    response = await http.post(body)

    assert response.failure == (400, -32700)
    assert "id" not in response.last


@pytest.mark.parametrize(
    ("message", "request_id"),
    [
        ("ping", None),
        (None, None),
        ({}, None),
        ({"id": 1, "method": "ping"}, 1),
        (PING | {"jsonrpc": "1.0"}, 1),
        (PING | {"method": 7}, 1),
        (PING | {"params": [1]}, 1),
        ({"jsonrpc": "2.0", "id": 1}, 1),
    ],
)
async def test_json_that_is_not_a_message_is_an_invalid_request(http, message, request_id):
    response = await http.post(message)

    assert response.failure == (400, -32600)
    assert response.last.get("id") == request_id


@pytest.mark.parametrize(
    "message",
    [
        notification("tools/call", tool("release")),
        notification("tools/call", stateless("tools/call", tool("release"))["params"]),
        notification("notifications/unheard_of"),
        {"jsonrpc": "2.0", "id": 1, "result": {}},
        {"jsonrpc": "2.0", "id": None, "error": {"code": -32700, "message": "?"}},
    ],
)
@pytest.mark.parametrize("version", [STATELESS, HANDSHAKE, "unheard of"])
async def test_notifications_and_responses_get_202_and_run_no_method(http, message, version):
    response = await http.post(message, {"MCP-Protocol-Version": version, "Mcp-Method": "other"})

    assert (response.status, response.messages) == (202, [])
    assert not http.gates["main"].opened.is_set()


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (as_bytes(PING), {"Content-Type": "application/x-www-form-urlencoded", "Accept": "*/*"}),
        (as_bytes(PING), {"Content-Type": "text/plain; charset=latin-1", "Accept": "text/html"}),
        (b"\xef\xbb\xbf" + as_bytes(PING), {}),
        (gzip.compress(as_bytes(PING), mtime=0), {"Content-Encoding": "gzip"}),
    ],
    ids=["curl", "mislabelled", "byte order mark", "gzip"],
)
async def test_any_json_body_is_accepted(http, body, headers):
    assert (await http.post(body, headers)).result == {}


@pytest.mark.parametrize("in_session", [False, True], ids=["assumed", "negotiated"])
async def test_a_batch_gets_one_response_per_request(http, in_session):
    headers = await http.open_session("2025-03-26") if in_session else {}
    batch = [
        request("tools/call", tool("wait"), id="waits"),
        notification("notifications/initialized"),
        request("tools/call", tool("release"), id="releases"),
        request("no/such", id="unknown"),
        7,
    ]

    response = await http.post(batch, headers)

    assert response.status == 200
    assert [(item.get("id"), item.get("error", {}).get("code")) for item in response.last] == [
        ("waits", None),
        ("releases", None),
        ("unknown", -32601),
        (None, -32600),
    ]


async def test_a_batch_of_notifications_gets_202(http):
    response = await http.post([notification("notifications/initialized"), cancellation(1)])

    assert (response.status, response.messages) == (202, [])


async def test_one_member_of_a_batch_can_be_cancelled(http):
    session = await http.open_session("2025-03-26")
    batch = [request("tools/call", tool("wait"), id="slow"), PING]
    waiting = asyncio.create_task(http.post(batch, session))
    await eventually(http.gates["main"].entered)

    await http.post(cancellation("slow"), session)

    assert [item["id"] for item in (await waiting).last] == [1]


@pytest.mark.parametrize(
    ("batch", "negotiated", "header_version"),
    [
        ([], None, None),
        ([PING, initialize()], None, None),
        ([PING, stateless("tools/list")], None, None),
        ([request("server/discover")], None, None),
        ([PING], HANDSHAKE, None),
        ([PING], "2024-11-05", None),
        ([PING], None, "2025-06-18"),
        ([PING], None, STATELESS),
    ],
)
async def test_an_invalid_batch_is_rejected_as_a_whole(http, batch, negotiated, header_version):
    headers = await http.open_session(negotiated) if negotiated else {}
    if header_version:
        headers["MCP-Protocol-Version"] = header_version

    assert (await http.post(batch, headers)).failure == (400, -32600)
