import asyncio
import socket
from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import aiohttp
import pytest

from mddbd.http.auth import OpenRequests
from mddbd.operations.changes import EVENT_PAGE_SIZE
from storage.changelog import ChangeLog
from tests.support.accounts import AUTH, log_in
from tests.support.events import following, grant, register_with_grant
from tests.support.storage import tamper
from tests.support.waiting import eventually


async def add_many(client, count, prefix=""):
    documents = [{"key": f"{prefix}{n}.md", "contentMd": "text"} for n in range(count)]
    await client.ok("add-batch", collection="notes", documents=documents)


async def test_each_change_is_streamed_with_its_author(either_client):
    client = either_client
    async with following(client, collection="notes") as stream:
        assert (stream.greeting["status"], stream.greeting["mode"]) == ("connected", "readwrite")
        await client.add(collection="other")
        added = await client.add("line\nbreak.md")
        await client.tool("move_document", collection="notes", key=added["key"], new_key="b.md")
        await client.ok("delete", collection="notes", key="b.md")
        first, moved, deleted = [await stream.next() for _ in range(3)]
    assert first == {
        "event": "doc.added",
        "collection": "notes",
        "key": added["key"],
        "lang": "en",
        "timestamp": added["addedAt"],
        "position": 2,
        "revision": 2,
        "kind": "added",
        "author": "anonymous",
        "transport": "rest",
        "readOnly": False,
    }
    assert (moved["event"], moved["oldKey"], moved["transport"]) == (
        "doc.updated",
        added["key"],
        "mcp",
    )
    assert (deleted["event"], deleted.get("revision")) == ("doc.deleted", None)


async def test_the_mcp_port_streams_in_its_own_mode_and_takes_its_keys(start):
    client = await start(mcp_mode="read", mcp_api_key_enabled=True, mcp_api_keys="sesame:bot")
    url = f"{client.mcp_url}/events"
    assert (await client.send("GET", url)).status == 401
    async with following(client, url=url, api_key="sesame") as stream:
        await client.add()
        assert (await stream.next())["readOnly"]
    assert stream.greeting["user"] == "key:bot"


async def test_a_stream_resumes_with_nothing_lost_or_repeated(client):
    async with following(client) as first:
        await add_many(client, 450)
        seen = [await first.next() for _ in range(7)]
    async with following(client, first.last_id) as second:
        await add_many(client, 5, "later/")
        seen += [await second.next() for _ in range(448)]
    assert [event["position"] for event in seen] == list(range(1, 456))


async def test_a_restore_is_a_gap_for_connected_and_resuming_clients(either_client):
    client = either_client
    await client.add("old.md")
    await client.ok("backup", to="one.db")
    async with following(client, collection="notes") as connected:
        before = connected.last_id
        await client.ok("restore", **{"from": "one.db"})
        assert (await connected.next())["event"] == "gap"
        await client.add("new.md")
        assert (await connected.next())["key"] == "new.md"
    async with following(client, before) as resumed:
        assert (await resumed.next())["event"] == "gap"
        assert (await resumed.next())["key"] == "new.md"


async def test_a_trimmed_log_gives_a_gap_and_then_the_remaining_events(client, tmp_path):
    await add_many(client, 3)
    await tamper(tmp_path / "test.db", "DELETE FROM changes WHERE position <= 2")
    async with following(client, after=1) as stream:
        events = [await stream.next() for _ in range(2)]
    assert [(event["event"], event["position"]) for event in events] == [
        ("gap", 2),
        ("doc.added", 3),
    ]


async def test_a_position_of_another_database_is_a_gap(client):
    await client.add()
    for where in ({"last_id": "00000000-0"}, {"after": 99}):
        async with following(client, **where) as stream:
            assert stream.last_id is None
            assert (await stream.next())["event"] == "gap"
    assert (await client.rest("events", headers={"Last-Event-ID": "1"})).status == 400


async def test_a_heartbeat_advances_the_position_past_filtered_events(start):
    client = await start(sse_heartbeat=0.02)
    async with following(client, collection="quiet") as stream:
        await client.add()
        while not stream.last_id.endswith("-1"):
            assert (await stream.block())[""].startswith("keepalive")


async def test_the_log_is_read_once_for_all_streams(start, monkeypatch):
    client, reads, read = await start(sse_max_per_ip=20), [], ChangeLog.read

    def counting(log, after, limit):
        reads.append(limit)
        return read(log, after, limit)

    monkeypatch.setattr(ChangeLog, "read", counting)
    async with AsyncExitStack() as stack:
        streams = [await stack.enter_async_context(following(client)) for _ in range(20)]
        await client.add()
        assert {(await stream.next())["key"] for stream in streams} == {"a.md"}
    assert reads.count(EVENT_PAGE_SIZE) == 1, "the text index reads too, with another page size"


@pytest.mark.parametrize("setting", ["sse_max_clients", "sse_max_per_ip"])
async def test_a_stream_limit_counts_both_ports_and_is_released_on_disconnect(start, setting):
    client = await start(**{setting: 1})
    async with following(client, url=f"{client.mcp_url}/events"):
        refused = await client.rest("events")
        assert (refused.status, setting.upper() in refused.json["error"]) == (429, True)
    await eventually(
        lambda: client.rest("events?follow=false"), lambda response: response.status == 200
    )


async def test_streams_can_be_turned_off(start):
    response = await (await start(sse_enabled=False)).rest("events")
    assert (response.status, "MDDB_SSE_ENABLED" in response.json["error"]) == (503, True)


async def test_a_client_that_stops_reading_is_dropped(start, monkeypatch):
    def with_a_small_buffer(*arguments, create=socket.create_server, **options):
        listener = create(*arguments, **options)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 16384)
        return listener

    monkeypatch.setattr(socket, "create_server", with_a_small_buffer)
    client = await start(send_timeout=0.2, sse_max_clients=1)
    long = "k" * 900
    await add_many(client, 2000, long)
    with socket.socket() as peer:
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
        peer.connect(("127.0.0.1", urlsplit(client.rest_url).port))
        peer.sendall(b"GET /v1/events?after=0 HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert await asyncio.to_thread(peer.recv, 12) == b"HTTP/1.1 200"
        await eventually(
            lambda: client.rest("events?follow=false"), lambda response: response.status == 200
        )


@pytest.mark.parametrize("has_slow_revocation", [False, True])
async def test_only_readable_changes_are_streamed_until_the_grant_is_revoked(
    start, monkeypatch, has_slow_revocation
):
    if has_slow_revocation:
        monkeypatch.setattr(OpenRequests, "_revalidate_all", lambda _: asyncio.Future())
    await start(**AUTH)
    admin = await log_in(await start(**AUTH))
    async with following(await register_with_grant(admin, "ann", read=True)) as stream:
        await admin.add(collection="hidden")
        await admin.add()
        event = await stream.next()
        assert (event["collection"], event["author"], event["readOnly"]) == ("notes", "admin", True)
        await grant(admin, "ann", read=False)
        await admin.add("after.md")
        with pytest.raises(aiohttp.ClientPayloadError):
            await stream.next()
