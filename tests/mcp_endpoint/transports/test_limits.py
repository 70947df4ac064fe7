"""The transports' limits and timeouts, and shutdown with streams open."""

import asyncio
import gzip

import aiohttp
import pytest

from mcp_endpoint import Limit, Limits
from mcp_endpoint.errors import UnknownSession
from mcp_endpoint.protocol.session import Session
from mcp_endpoint.transports.http.sessions import SessionTable
from tests.support.waiting import TIMEOUT, eventually
from tests.support.wire import (
    LOG_LEVEL,
    as_bytes,
    initialize,
    mirrored_headers,
    request,
    stateless,
    tool,
)

PING = request("ping")


@pytest.mark.parametrize(
    ("limit", "value", "body", "headers", "status"),
    [
        ("message_bytes", 100, as_bytes(PING) + b" " * 100, {}, 413),
        ("message_bytes", 100, gzip.compress(b" " * 9999), {"Content-Encoding": "gzip"}, 413),
        ("json_depth", 3, request("ping", {"a": [[]]}), {}, 400),
        ("batch_messages", 2, [PING] * 3, {}, 400),
    ],
    ids=["large", "large once decompressed", "deep", "long batch"],
)
async def test_a_limit_error_names_its_setting(start_http, limit, value, body, headers, status):
    http = await start_http(**{limit: value})

    response = await http.post(body, headers)

    assert response.failure == (status, -32600)
    assert limit.upper() in response.error["message"]
    assert (await http.post(request("ping", {"a": []}))).result == {}


async def test_a_body_of_several_megabytes_is_served(http):
    text = "é" * 500_000

    response = await http.client.post(http.url, json=request("tools/call", tool("echo", text=text)))

    assert (await response.json())["result"]["structuredContent"] == {"text": text}


async def test_a_stalled_body_times_out(start_http):
    http = await start_http(body_seconds=0.01)

    reader, writer = await http.raw_post(b"{", {}, length=100)

    assert await reader.readline() == b"HTTP/1.1 408 Request Timeout\r\n"
    writer.close()


async def test_a_body_that_fails_to_decompress_is_rejected(http):
    response = await http.post(b"not gzip", {"Content-Encoding": "gzip"})

    assert response.failure == (400, -32700)


async def test_the_session_limit(start_http):
    http = await start_http(sessions=1)
    session = await http.open_session()

    rejected = await http.post(initialize())
    await http.send("DELETE", session)

    assert rejected.failure == (503, -32603)
    assert "SESSIONS" in rejected.error["message"]
    assert (await http.post(initialize())).status == 200


async def test_the_stream_limit(start_http):
    http = await start_http(streams=1)
    first, second = await http.open_session(), await http.open_session()

    async with http.client.get(http.url, headers=first) as stream:
        rejected = await http.send("GET", second)
        await http.send("DELETE", first)
        await stream.read()

    assert rejected.failure == (503, -32603)
    assert "STREAMS" in rejected.error["message"]
    async with http.client.get(http.url, headers=second) as stream:
        assert stream.status == 200


async def test_the_limit_on_handshake_requests_in_flight(start_http):
    http = await start_http(handshake_requests=1)
    waiting = asyncio.create_task(http.post(request("tools/call", tool("wait"))))
    await eventually(http.gates["main"].entered)

    rejected = await http.post(PING)
    http.gates["main"].opened.set()
    await waiting

    assert rejected.failure == (503, -32603)
    assert "HANDSHAKE_REQUESTS" in rejected.error["message"]
    assert (await http.post(PING)).result == {}


def test_only_an_idle_session_expires():
    now = 0
    limits = Limits(session_idle_seconds=Limit(10.0))
    working = Session()
    table = SessionTable(limits, is_busy=lambda session: session is working, clock=lambda: now)
    busy, streaming, used, idle = (
        table.add(session, None) for session in (working, Session(), Session(), Session())
    )

    with table.streaming(streaming):
        now = 9
        table.find(used.id, None)
        now = 11
        with pytest.raises(UnknownSession):
            table.find(idle.id, None)

    for entry in (busy, streaming, used):
        assert table.find(entry.id, None) is entry


def test_an_expired_session_frees_its_slot():
    now = 0
    limits = Limits(sessions=Limit(1), session_idle_seconds=Limit(10.0))
    table = SessionTable(limits, is_busy=lambda session: False, clock=lambda: now)
    expired = table.add(Session(), None)

    now = 11
    table.add(Session(), None)

    assert expired.ended.is_set()


async def test_a_client_that_stops_reading_is_dropped(start_http):
    http = await start_http(send_seconds=0.05)
    message = stateless("tools/call", tool("flood"), meta={LOG_LEVEL: "error"})

    _, writer = await http.raw_post(message, mirrored_headers(message))

    assert await eventually(http.gates["main"].cancelled)
    writer.close()


async def test_shutdown_ends_a_standalone_stream_cleanly(http):
    async with http.client.get(http.url, headers=await http.open_session()) as stream:
        await asyncio.wait_for(http.runner.cleanup(), TIMEOUT)

        assert await stream.read() == b": keep-alive\n\n"


@pytest.mark.parametrize("era", ["stateless", "handshake"])
async def test_shutdown_does_not_wait_for_a_streaming_request(http, era):
    meta = {"progressToken": 1}
    if era == "stateless":
        message = stateless("tools/call", tool("wait"), meta=meta)
        headers = mirrored_headers(message)
    else:
        message = request("tools/call", tool("wait") | {"_meta": meta})
        headers = await http.open_session()

    async with http.client.post(http.url, json=message, headers=headers) as stream:
        await eventually(http.gates["main"].entered)
        await asyncio.wait_for(http.runner.cleanup(), TIMEOUT)

        assert http.gates["main"].cancelled.is_set()
        with pytest.raises(aiohttp.ClientPayloadError):
            await stream.read()
