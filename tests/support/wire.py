"""Builders of MCP messages, and raw clients that send exactly what a test tells them to."""

import asyncio
import json
import sys
from collections.abc import Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from tests.support import sample_server
from tests.support.waiting import TIMEOUT

STATELESS = "2026-07-28"
HANDSHAKE = "2025-11-25"
HANDSHAKE_REVISIONS = [HANDSHAKE, "2025-06-18", "2025-03-26", "2024-11-05"]

VERSION = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
LOG_LEVEL = "io.modelcontextprotocol/logLevel"
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
SUBSCRIPTION_ID = "io.modelcontextprotocol/subscriptionId"

RELATED_TASK = "io.modelcontextprotocol/related-task"

INPUT_CAPABILITIES = {"elicitation": {}, "sampling": {}, "roots": {}}
TASKS_EXTENSION = {"extensions": {"io.modelcontextprotocol/tasks": {}}}


PROJECT_ROOT = Path(__file__).parents[2]


def request(method, params=None, *, id=1):
    message = {"jsonrpc": "2.0", "id": id, "method": method}
    return message if params is None else message | {"params": params}


def notification(method, params=None):
    message = request(method, params)
    del message["id"]
    return message


def stateless(method, params=None, *, id=1, meta=None):
    """Build a stateless request. A `None` in `meta` leaves that key out."""
    meta = without_nones({VERSION: STATELESS, CAPABILITIES: {}} | (meta or {}))
    return request(method, (params or {}) | {"_meta": meta}, id=id)


def initialize(revision=HANDSHAKE, **params):
    client = {"name": "tester", "version": "9"}
    defaults = {"protocolVersion": revision, "capabilities": {}, "clientInfo": client}
    return request("initialize", defaults | params)


def tool(name, **arguments):
    return {"name": name, "arguments": arguments}


def response(server_request, result):
    return {"jsonrpc": "2.0", "id": server_request["id"], "result": result}


def accept(**content):
    return {"action": "accept", "content": content}


def text_of(result):
    return result["content"][0]["text"]


def cancellation(request_id):
    return notification("notifications/cancelled", {"requestId": request_id})


def mirrored_headers(message):
    """Return the headers that a stateless client sends with the message."""
    params = message["params"]
    return without_nones(
        {
            "MCP-Protocol-Version": params["_meta"].get(VERSION, STATELESS),
            "Mcp-Method": message["method"],
            "Mcp-Name": params.get("name", params.get("uri", params.get("taskId"))),
        }
    )


def without_nones(mapping):
    return {name: value for name, value in mapping.items() if value is not None}


def as_bytes(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


def endpoint_tasks():
    """Return the names of the asyncio tasks that run the endpoint's own code."""
    package = str(PROJECT_ROOT / "mcp_endpoint")
    codes = (task.get_coro().cr_code for task in asyncio.all_tasks())
    return [code.co_qualname for code in codes if code.co_filename.startswith(package)]


def stdio_command(server=sample_server, **options):
    return [sys.executable, "-m", server.__name__, json.dumps(options)]


@dataclass
class McpResponse:
    """A whole HTTP response. `messages` holds its JSON body, or each event of its stream."""

    status: int
    headers: Mapping[str, str]
    messages: list

    @classmethod
    async def read(cls, response):
        body = await response.read()
        if response.content_type == "text/event-stream":
            bodies = [line[6:] for line in body.splitlines() if line.startswith(b"data: ")]
        else:
            bodies = [body] if response.content_type == "application/json" else []
        return cls(response.status, response.headers, [json.loads(data) for data in bodies])

    @property
    def last(self):
        return self.messages[-1]

    @property
    def result(self):
        return self.last["result"]

    @property
    def error(self):
        return self.last["error"]

    @property
    def failure(self):
        return self.status, self.error["code"]

    @property
    def notifications(self):
        return [
            (message["method"], message["params"])
            for message in self.messages
            if "method" in message
        ]


class Events:
    """A reader of server-sent events. `last_id` is the ID of the last event read."""

    def __init__(self, response):
        self.response = response
        self.last_id = None

    async def event(self):
        """Return the fields of the next event, or `None` at the end of the stream."""
        while block := await self.response.content.readuntil(b"\n\n"):
            if not block.startswith(b":"):
                lines = (line.partition(":") for line in block.decode().strip().split("\n"))
                fields = {name: value.strip() for name, _, value in lines}
                self.last_id = fields.get("id", self.last_id)
                return fields
        return None

    async def next(self):
        """Return the next message, or `None` at the end of the stream."""
        while event := await self.event():
            if event["data"]:
                return json.loads(event["data"])
        return None

    async def rest(self):
        messages = []
        while message := await self.next():
            messages.append(message)
        return messages


class HttpPeer:
    """A running server, and a client of it."""

    def __init__(self, client, runner, gates, endpoint):
        self.client = client
        self.runner = runner
        self.gates = gates
        self.endpoint = endpoint
        self.catalogue = endpoint.catalogue
        self.address = runner.addresses[0]
        self.url = "http://{}:{}/mcp".format(*self.address)

    async def send(self, verb, headers=None, body=None):
        async with self.client.request(verb, self.url, headers=headers, data=body) as response:
            return await McpResponse.read(response)

    async def post(self, message, headers=None):
        return await self.send("POST", headers, as_bytes(message))

    async def ask(self, method, params=None, *, headers=None, **details):
        """Send a stateless request. A `None` in `headers` leaves that header out."""
        message = stateless(method, params, **details)
        return await self.post(message, without_nones(mirrored_headers(message) | (headers or {})))

    @asynccontextmanager
    async def stream(self, headers, message=None, *, url=None):
        """Open a stream by POST, or by GET without a message. Leaving the block disconnects."""
        verb = "GET" if message is None else "POST"
        opening = self.client.request(verb, url or self.url, headers=headers, json=message)
        async with opening as response:
            assert response.content_type == "text/event-stream", await response.text()
            try:
                yield Events(response)
            finally:
                response.close()

    def listen(self, wanted, *, headers=None, **details):
        message = stateless("subscriptions/listen", {"notifications": wanted}, **details)
        return self.stream(mirrored_headers(message) | (headers or {}), message)

    async def stop(self):
        """Stop the server and then the endpoint, in the order that an application would."""
        async with self.endpoint:
            await self.runner.cleanup()

    async def open_session(self, revision=HANDSHAKE, headers=None, **params):
        """Open a session, and return the headers for requests in it."""
        opened = await self.post(initialize(revision, **params), headers)
        return {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]} | (headers or {})

    async def raw_post(self, body, headers, *, length=None):
        """Send a request on a connection of its own, and return that connection's two ends."""
        body = as_bytes(body)
        fields = {"Host": "localhost", "Content-Length": length or len(body)} | headers
        head = "POST /mcp HTTP/1.1\r\n" + "".join(f"{k}: {v}\r\n" for k, v in fields.items())
        reader, writer = await asyncio.open_connection(*self.address)
        writer.write(head.encode(errors="surrogateescape") + b"\r\n" + body)
        return reader, writer


class StdioPeer:
    """A server process, and the client end of its pipes."""

    def __init__(self, process):
        self.process = process

    def send(self, *messages):
        self.process.stdin.write(b"".join(as_bytes(message) + b"\n" for message in messages))

    async def receive(self):
        return json.loads(await asyncio.wait_for(self.process.stdout.readline(), TIMEOUT))

    async def ask(self, message):
        self.send(message)
        return await self.receive()

    async def finish(self):
        """Close stdin, and return the messages that were still to come, and stderr."""
        self.process.stdin.close()
        out, err = await asyncio.wait_for(self.process.communicate(), TIMEOUT)
        assert self.process.returncode == 0, err.decode()
        return [json.loads(line) for line in out.splitlines()], err.decode()
