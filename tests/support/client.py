"""A REST and MCP client of a server under test."""

import asyncio
import io
import json
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace

import aiohttp

from tests.support import wire
from tests.support.waiting import TIMEOUT


class ToolFailed(Exception):
    pass


@dataclass
class RestResponse:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body) if self.body else None


@dataclass
class Client:
    session: aiohttp.ClientSession
    rest_url: str
    mcp_url: str
    headers: dict = field(default_factory=dict)
    stop: Callable | None = None

    async def send(self, method, url, body=None, **options):
        data = None if body is None else io.BytesIO(wire.as_bytes(body))
        options["headers"] = self.headers | dict(options.get("headers") or {})
        async with self.session.request(method, url, data=data, **options) as response:
            return RestResponse(response.status, response.headers, await response.read())

    def using(self, secret):
        """Return a client of the same ports that authenticates with a key or a token."""
        return replace(self, headers={"Authorization": f"Bearer {secret}"} if secret else {})

    async def rest(self, route, body=None, *, method=None, **options):
        method = method or ("GET" if body is None else "PATCH" if route == "update" else "POST")
        return await self.send(method, f"{self.rest_url}/v1/{route}", body, **options)

    async def ok(self, route, **body):
        response = await self.rest(route, body or None)
        assert response.status == 200, response.json
        return response.json

    async def add(self, key="a.md", text="text", collection="notes", **fields):
        return await self.ok("add", collection=collection, key=key, contentMd=text, **fields)

    async def rpc(self, method, **params):
        return (await self.send("POST", f"{self.mcp_url}/mcp", wire.request(method, params))).json

    async def tool(self, tool_name, /, **arguments):
        result = (await self.rpc("tools/call", name=tool_name, arguments=arguments))["result"]
        [block] = result["content"]
        if result.get("isError"):
            raise ToolFailed(block["text"])
        assert json.loads(block["text"]) == result["structuredContent"]
        self.result_bytes = len(block["text"].encode())
        return result["structuredContent"]

    @asynccontextmanager
    async def subscribed(self, uris, era=wire.STATELESS):
        """Yield a stream that is subscribed to the resource list and to the permitted URIs."""
        url, verb, message = f"{self.mcp_url}/mcp", "GET", None
        if era == wire.STATELESS:
            wanted = {"resourceSubscriptions": uris, "resourcesListChanged": True}
            verb, message = (
                "POST",
                wire.stateless("subscriptions/listen", {"notifications": wanted}),
            )
            headers = wire.mirrored_headers(message)
        else:
            opened = await self.send("POST", url, wire.initialize())
            headers = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
            for uri in uris:
                subscription = wire.request("resources/subscribe", {"uri": uri})
                await self.send("POST", url, subscription, headers=headers)
        opening = self.session.request(verb, url, json=message, headers=self.headers | headers)
        async with opening as response, asyncio.timeout(TIMEOUT):
            events = wire.Events(response)
            if message:
                assert (await events.next())["method"].endswith("acknowledged")
            try:
                yield events
            finally:
                response.close()


async def restore(client, name, **fields):
    return await client.ok("restore", **{"from": name}, **fields)
