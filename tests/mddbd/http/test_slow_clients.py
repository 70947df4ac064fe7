"""Backpressure and load shedding: clients that read slowly or never, or only hold a connection."""

import asyncio
import socket
from contextlib import AsyncExitStack, ExitStack, suppress
from urllib.parse import urlsplit

import pytest

from mddbd.http import connections
from mddbd.operations.response_budget import Reservation
from tests.support import wire
from tests.support.http import half_sent, wait_for_in_flight
from tests.support.waiting import TIMEOUT, eventually

TEXT = "word " * 400_000
A = {"collection": "notes", "key": "a.md"}
LARGE_REQUESTS = {
    "get": ("rest", "/v1/get", A),
    "search": ("rest", "/v1/search", {"collection": "notes"}),
    "export": ("rest", "/v1/export", {"collection": "notes"}),
    "resource": ("mcp", "/mcp", wire.request("resources/read", {"uri": "mddb://notes/a.md"})),
}


@pytest.fixture(autouse=True)
def short_grace_periods(monkeypatch):
    monkeypatch.setattr(connections, "STALL_SECONDS", 0.2)
    monkeypatch.setattr(connections, "IDLE_GRACE_SECONDS", 0.2)


@pytest.fixture
def connect():
    """Opens a socket that reads nothing unless the test does."""
    with ExitStack() as stack:

        def connect(url):
            peer = stack.enter_context(socket.socket())
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 16384)
            peer.connect(("127.0.0.1", urlsplit(url).port))
            peer.setblocking(False)
            return peer

        yield connect


@pytest.fixture
def ask(connect):
    def ask(client, kind="get"):
        port, path, body = LARGE_REQUESTS[kind]
        peer, body = connect(getattr(client, f"{port}_url")), wire.as_bytes(body)
        head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        peer.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)
        return peer

    return ask


async def add_text(client):
    """Add the text in a batch, whose response is too short to miss a send timeout."""
    await client.ok("add-batch", collection="notes", documents=[{"key": "a.md", "contentMd": TEXT}])


async def receive(peer, size=65536):
    """Returns nothing once the server has disconnected."""
    with suppress(ConnectionResetError):
        async with asyncio.timeout(TIMEOUT):
            return await asyncio.get_running_loop().sock_recv(peer, size)
    return b""


async def bytes_until_disconnected(peer, pause=0):
    total = 0
    while piece := await receive(peer):
        total += len(piece)
        await asyncio.sleep(pause)
    return total


@pytest.mark.parametrize("kind", LARGE_REQUESTS)
async def test_a_client_that_stops_reading_is_disconnected(start, ask, kind):
    client = await start(send_timeout=0.2)
    await add_text(client)
    peer = ask(client, kind)
    assert await receive(peer, 12) == b"HTTP/1.1 200"
    await wait_for_in_flight(client, LARGE_REQUESTS[kind][0], 0)
    assert await bytes_until_disconnected(peer) < len(TEXT)


async def test_an_unread_response_counts_as_a_request_and_is_dropped_for_another(start, ask):
    client = await start(max_requests=1, send_timeout="1h")
    await add_text(client)
    peer = ask(client)
    await receive(peer, 1)
    await wait_for_in_flight(client, "rest", 1)
    await eventually(lambda: client.rest("stats"), lambda response: response.status == 200)
    assert await bytes_until_disconnected(peer) < len(TEXT)


async def test_a_slow_reader_is_left_alone_while_memory_is_free(start, ask):
    client = await start(send_timeout=4)
    await add_text(client)
    assert await bytes_until_disconnected(ask(client), pause=0.06) > len(TEXT)


async def test_a_steady_trickle_cannot_hold_the_budget(start, ask, monkeypatch):
    monkeypatch.setattr(connections.Connections, "stalled", lambda self: [])
    client = await start(max_unsent_bytes=len(TEXT), send_timeout=3)
    await add_text(client)
    peer = ask(client)
    await receive(peer, 1)
    trickle = asyncio.create_task(bytes_until_disconnected(peer, pause=0.1))
    assert (await client.ok("get", **A))["contentMd"] == TEXT
    assert await trickle < len(TEXT)


@pytest.mark.parametrize("kind", LARGE_REQUESTS)
async def test_responses_stay_within_the_budget_and_a_reader_is_served(
    start, ask, kind, monkeypatch, caplog
):
    budget, totals, resize = 4 * len(TEXT), [], Reservation.resize

    def recording(reservation, size):
        resize(reservation, size)
        totals.append(reservation._budget.used)

    monkeypatch.setattr(Reservation, "resize", recording)
    client = await start(max_unsent_bytes=budget, send_timeout="1h")
    await add_text(client)
    for peer in [ask(client, kind) for _ in range(6)]:
        assert await receive(peer, 12) == b"HTTP/1.1 200"
    assert (await client.ok("health"))["status"] == "healthy"
    assert (await client.ok("get", **A))["contentMd"] == TEXT
    assert len(TEXT) < max(totals) <= budget
    assert caplog.text.count("MDDB_MAX_UNSENT_BYTES") == 1


async def test_readers_are_served_in_sequence_when_the_budget_is_smaller_than_a_response(
    start, monkeypatch
):
    monkeypatch.setattr(connections, "STALL_SECONDS", TIMEOUT)
    client = await start(max_unsent_bytes=1000)
    await add_text(client)
    documents = await asyncio.gather(*(client.ok("get", **A) for _ in range(5)))
    assert {document["contentMd"] for document in documents} == {TEXT}


async def test_idle_connections_are_shed_on_either_port(start, connect, caplog):
    client = await start(max_connections=10)
    idle = [connect(client.rest_url) for _ in range(25)]
    assert (await client.ok("health"))["status"] == "healthy"
    assert "result" in await client.rpc("ping")
    assert await receive(idle[0]) == b""
    assert caplog.text.count("MDDB_MAX_CONNECTIONS") == 1


async def test_busy_connections_leave_capacity_for_health_checks(start):
    client = await start(max_connections=10)
    async with AsyncExitStack() as stack:
        url = f"{client.rest_url}/v1/search"
        finishers = [await stack.enter_async_context(half_sent(url, b"{}")) for _ in range(9)]
        await wait_for_in_flight(client, "rest", 9)
        refused = await client.rest("stats")
        assert (refused.status, "MDDB_MAX_CONNECTIONS" in refused.json["error"]) == (503, True)
        assert (await client.ok("health"))["status"] == "healthy"
        for finish in finishers:
            assert "200 OK" in await finish()


@pytest.mark.parametrize("kind", LARGE_REQUESTS)
async def test_a_guest_and_its_owner_each_stay_within_the_budget(start, ask, kind, monkeypatch):
    budget, totals, resize = 4 * len(TEXT), {}, Reservation.resize

    def recording(reservation, size):
        resize(reservation, size)
        totals.setdefault(reservation._budget, []).append(reservation._budget.used)

    owner = await start(max_unsent_bytes=budget)
    await add_text(owner)
    guest = await start(max_unsent_bytes=budget, send_timeout="1h")
    monkeypatch.setattr(Reservation, "resize", recording)
    for peer in [ask(guest, kind) for _ in range(6)]:
        assert await receive(peer, 12) == b"HTTP/1.1 200"
    assert (await guest.ok("get", **A))["contentMd"] == TEXT
    peaks = [max(used) for used in totals.values() if any(used)]
    assert len(peaks) == 2
    assert all(3 * len(TEXT) <= peak <= budget for peak in peaks)
