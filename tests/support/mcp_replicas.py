"""A plugin with the interactive tools, and MCP clients of one replica or of all by round robin."""

from collections import defaultdict
from contextlib import asynccontextmanager, suppress
from itertools import cycle

import aiohttp
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.support import interactive_server, sample_server, wire

PLUGIN = f"{__name__}:install"
INTERACTIVE_SETTINGS = {"mcp_plugins": [PLUGIN], "mcp_subscriptions": True}

gates = defaultdict(sample_server.Gate)
"""The gates that the tools of every replica in this process share."""

_HOP_BY_HOP_HEADERS = {"connection", "content-length", "transfer-encoding"}


def install(server):
    tools = interactive_server.catalogue(gates).tools
    for name in ("whoami", "chatter", "greet", "interview", "survey", "job", "plain_job"):
        server.catalogue.add(tools[name])


def document(key):
    return f"mddb://notes/{key}"


class Peer(wire.HttpPeer):
    """The MCP port of one replica."""

    def __init__(self, client):
        self.client = client.session
        self.url = f"{client.mcp_url}/mcp"
        self.rest = client

    async def call(self, name, session, **arguments):
        return await self.post(wire.request("tools/call", wire.tool(name, **arguments)), session)

    async def ping(self, session):
        return (await self.post(wire.request("ping"), session)).status

    async def subscribe(self, key, session, method="resources/subscribe"):
        response = await self.post(wire.request(method, {"uri": document(key)}), session)
        assert response.result == {}


@asynccontextmanager
async def round_robin_proxy(*peers):
    """Run a round-robin proxy in front of the replicas, and yield its URL."""
    rotation = cycle(peers)

    def forwarded_headers(headers):
        return {k: v for k, v in headers.items() if k.lower() not in _HOP_BY_HOP_HEADERS}

    async def forward(request):
        body, headers = await request.read(), forwarded_headers(request.headers)
        async with client.request(
            request.method, next(rotation).url, data=body, headers=headers
        ) as upstream:
            response = web.StreamResponse(
                status=upstream.status, headers=forwarded_headers(upstream.headers)
            )
            with suppress(ConnectionError):
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    await response.write(chunk)
            return response

    app = web.Application()
    app.router.add_route("*", "/mcp", forward)
    async with aiohttp.ClientSession() as client, TestServer(app) as server:
        yield str(server.make_url("/mcp"))
