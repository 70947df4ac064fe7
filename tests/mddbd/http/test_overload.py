import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.support import wire
from tests.support.http import connected, half_sent, wait_for_in_flight
from tests.support.waiting import TIMEOUT, eventually


async def test_the_rest_concurrency_limit_sheds_load_and_health_still_responds(start):
    client = await start(max_requests=1)
    async with half_sent(f"{client.rest_url}/v1/add", b'{"collection":"c","key":"k"}') as finish:
        await wait_for_in_flight(client, "rest", 1)
        refused = await client.rest("stats")
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert (refused.json["code"], "MDDB_MAX_REQUESTS" in refused.json["error"]) == (
            "overloaded",
            True,
        )
        assert (await client.ok("health"))["status"] == "healthy"
        assert "result" in await client.rpc("ping")
        assert "200 OK" in await finish()
    assert (await client.ok("stats"))["totalDocuments"] == 1


async def test_the_mcp_concurrency_limit_sheds_load_until_a_client_leaves(start):
    client = await start(max_requests=1)
    url, ping = f"{client.mcp_url}/mcp", wire.request("ping")
    async with half_sent(url, wire.as_bytes(ping)):
        await wait_for_in_flight(client, "mcp", 1)
        refused = await client.send("POST", url, ping)
        assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
        assert "MDDB_MAX_REQUESTS" in refused.json["error"]["message"]
    await wait_for_in_flight(client, "mcp", 0)
    assert "result" in await client.rpc("ping")


@pytest.mark.parametrize("era", [wire.STATELESS, wire.HANDSHAKE])
async def test_an_event_stream_does_not_count_against_the_concurrency_limit(start, era):
    client = await start(max_requests=1, mcp_subscriptions=True)
    async with client.subscribed([], era):
        assert "result" in await client.rpc("ping")


async def test_the_limits_of_mcp_itself_say_when_to_retry(start):
    client = await start(mcp_max_sessions=1, mcp_max_streams=1, mcp_subscriptions=True)
    url = f"{client.mcp_url}/mcp"
    listen = wire.stateless("subscriptions/listen", {"notifications": {}})
    await client.send("POST", url, wire.initialize())
    async with client.subscribed([]):
        for message, headers in ((wire.initialize(), {}), (listen, wire.mirrored_headers(listen))):
            refused = await client.send("POST", url, message, headers=headers)
            assert (refused.status, refused.headers["Retry-After"]) == (503, "1")


@pytest.mark.parametrize("path", ["/health", "/v1/health", "/metrics"])
async def test_a_path_exempt_from_the_limits_waits_for_no_body(client, path):
    async with connected(client.rest_url) as (reader, writer):
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 30000000\r\n\r\n"
        writer.write(head.encode())
        assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"


async def test_streams_of_every_kind_share_half_of_the_connections(start):
    client = await start(max_connections=10, mcp_subscriptions=True)
    mcp, events = f"{client.mcp_url}/mcp", f"{client.rest_url}/v1/events"
    session = (await client.send("POST", mcp, wire.initialize())).headers["Mcp-Session-Id"]
    listen = wire.stateless(
        "subscriptions/listen", {"notifications": {"resourcesListChanged": True}}
    )
    openers = [
        lambda: client.session.get(mcp, headers={"Mcp-Session-Id": session}),
        lambda: client.session.post(mcp, json=listen, headers=wire.mirrored_headers(listen)),
        lambda: client.session.get(f"{client.mcp_url}/sse"),
        lambda: client.session.get(f"{client.mcp_url}/events"),
        lambda: client.session.get(events),
    ]
    async with AsyncExitStack() as stack, asyncio.timeout(TIMEOUT):
        streams = [await stack.enter_async_context(opener()) for opener in openers]
        assert [stream.status for stream in streams] == [200] * 5
        for opener in openers:
            async with opener() as refused:
                assert (refused.status, refused.headers["Retry-After"]) == (503, "1")
                assert "5 open streams" in await refused.text()
        await client.ok("stats")
        assert "result" in await client.rpc("ping")
        streams[0].close()
        await eventually(
            lambda: stack.enter_async_context(client.session.get(events)),
            lambda response: response.status == 200,
        )
