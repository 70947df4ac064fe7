"""JSON-RPC itself: ids, notifications, batches, and input that is none of these."""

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
    answer = await http.post(request("ping", id=request_id))

    assert answer.last == {"jsonrpc": "2.0", "id": request_id, "result": {}}


@pytest.mark.parametrize("request_id", [None, True, 1.5, 2**64, [], {}])
async def test_an_id_that_cannot_be_echoed_is_refused_and_left_out(http, request_id):
    answer = await http.post(request("ping", id=request_id))

    assert answer.failure == (400, -32600)
    assert "id" not in answer.last


@pytest.mark.parametrize("body", [b"", b"{", b"NaN", b'"\xff"', b'"\\ud800"', b"{} {}"])
async def test_broken_json(http, body):
    answer = await http.post(body)

    assert answer.failure == (400, -32700)
    assert "id" not in answer.last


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
async def test_json_that_is_no_message(http, message, request_id):
    answer = await http.post(message)

    assert answer.failure == (400, -32600)
    assert answer.last.get("id") == request_id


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
async def test_what_is_owed_no_answer_is_accepted_and_never_run(http, message, version):
    answer = await http.post(message, {"MCP-Protocol-Version": version, "Mcp-Method": "other"})

    assert (answer.status, answer.messages) == (202, [])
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
async def test_any_json_body_is_taken(http, body, headers):
    assert (await http.post(body, headers)).result == {}


@pytest.mark.parametrize("in_session", [False, True], ids=["assumed", "agreed"])
async def test_a_batch_is_answered_member_by_member(http, in_session):
    headers = await http.open_session("2025-03-26") if in_session else {}
    batch = [
        request("tools/call", tool("wait"), id="waits"),
        notification("notifications/initialized"),
        request("tools/call", tool("release"), id="releases"),
        request("no/such", id="unknown"),
        7,
    ]

    answer = await http.post(batch, headers)

    assert answer.status == 200
    assert [(each.get("id"), each.get("error", {}).get("code")) for each in answer.last] == [
        ("waits", None),
        ("releases", None),
        ("unknown", -32601),
        (None, -32600),
    ]


async def test_a_batch_of_notifications_is_only_accepted(http):
    answer = await http.post([notification("notifications/initialized"), cancellation(1)])

    assert (answer.status, answer.messages) == (202, [])


async def test_one_member_of_a_batch_can_be_cancelled(http):
    session = await http.open_session("2025-03-26")
    batch = [request("tools/call", tool("wait"), id="slow"), PING]
    waiting = asyncio.create_task(http.post(batch, session))
    await eventually(http.gates["main"].entered)

    await http.post(cancellation("slow"), session)

    assert [each["id"] for each in (await waiting).last] == [1]


@pytest.mark.parametrize(
    ("batch", "agreed", "announced"),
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
async def test_a_batch_is_refused_whole(http, batch, agreed, announced):
    headers = await http.open_session(agreed) if agreed else {}
    if announced:
        headers["MCP-Protocol-Version"] = announced

    assert (await http.post(batch, headers)).failure == (400, -32600)
