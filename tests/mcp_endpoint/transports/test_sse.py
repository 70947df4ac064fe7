"""The HTTP+SSE transport."""

from contextlib import asynccontextmanager
from urllib.parse import urljoin

from mcp import Client
from mcp.client.sse import sse_client

from tests.support.interactive_client import subscribe, updated
from tests.support.waiting import eventually
from tests.support.wire import (
    INPUT_CAPABILITIES,
    STATELESS,
    McpResponse,
    accept,
    as_bytes,
    cancellation,
    initialize,
    request,
    response,
    stateless,
    text_of,
    tool,
)

WAIT = request("tools/call", tool("wait"), id="waiting")


class Connection:
    def __init__(self, http, events, address):
        self.http = http
        self.events = events
        self.address = address

    async def post(self, message, headers=None):
        url = urljoin(self.http.url, self.address)
        async with self.http.client.post(url, data=as_bytes(message), headers=headers) as posted:
            return await McpResponse.read(posted)

    async def ask(self, message):
        assert (await self.post(message)).status == 202
        return await self.events.next()


@asynccontextmanager
async def connect(http):
    async with http.stream({}, url=urljoin(http.url, "/sse")) as events:
        first = await events.event()
        assert first["event"] == "endpoint"
        yield Connection(http, events, first["data"])


async def test_the_official_client(http):
    async with Client(sse_client(urljoin(http.url, "/sse")), mode="legacy") as client:
        assert (await client.call_tool("echo", {"a": 1})).structured_content == {"a": 1}


async def test_responses_input_requests_and_notifications_share_the_stream(interactive):
    async with connect(interactive) as connection:
        await connection.ask(initialize(capabilities=INPUT_CAPABILITIES))
        input_request = await connection.ask(request("tools/call", tool("greet")))
        reply = await connection.ask(response(input_request, accept(name="Ada")))
        await connection.ask(subscribe("a"))
        interactive.catalogue.publish("a")

        assert text_of(reply["result"]) == "Hello, Ada"
        assert await connection.events.next() == updated("a")


async def test_the_oldest_revision_and_a_batch(interactive):
    async with connect(interactive) as connection:
        batch = await connection.ask([request("ping", id=1), request("ping", id=2)])
        opened = await connection.ask(initialize("2024-11-05"))

    assert [item["id"] for item in batch] == [1, 2]
    assert opened["result"]["protocolVersion"] == "2024-11-05"


async def test_cancelling(interactive):
    async with connect(interactive) as connection:
        await connection.post(WAIT)
        await eventually(interactive.gates["main"].entered)
        await connection.post(cancellation("waiting"))

        assert await eventually(interactive.gates["main"].cancelled)
        assert (await connection.ask(request("ping")))["id"] == 1


async def test_the_session_ends_with_its_connection(interactive):
    async with connect(interactive) as connection:
        await connection.ask(initialize())
        await connection.post(WAIT)
        await eventually(interactive.gates["main"].entered)

    assert await eventually(interactive.gates["main"].cancelled)
    await eventually(lambda: interactive.catalogue.list_topics.count == 0)
    assert (await connection.post(request("ping"))).failure == (404, -32600)


async def test_validation_errors_are_returned_on_the_post(interactive):
    async with connect(interactive) as connection:
        unaddressed = Connection(interactive, None, "/message")

        assert (await connection.post(b"{")).failure == (400, -32700)
        assert (await connection.post(stateless("tools/list"))).failure == (400, -32020)
        assert (await connection.post(WAIT, {"X-User": "eve"})).failure == (404, -32600)
        assert (await unaddressed.post(WAIT)).failure == (400, -32600)


async def test_the_stream_limit_and_the_stateless_pin_reject_the_stream(start_interactive):
    full, pinned = (
        await start_interactive(streams=0, sessions=1),
        await start_interactive(pin=STATELESS),
    )

    for http, status in ((full, 503), (pinned, 405)):
        async with http.client.get(urljoin(http.url, "/sse")) as rejected:
            assert rejected.status == status
    assert (await full.post(initialize())).status == 200


async def test_shutdown_ends_the_stream_cleanly(interactive):
    async with connect(interactive) as connection:
        await interactive.stop()

        assert await connection.events.rest() == []
