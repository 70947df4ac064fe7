"""Tools and resources as plain JSON routes, for programs that speak no JSON-RPC.

This is no part of MCP. Each route is served as a handshake-era request without a session.
"""

import asyncio
from collections.abc import Callable
from functools import partial

import orjson
from aiohttp import web

from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import InvalidRequest, ProtocolError
from mcp_endpoint.protocol.jsonrpc import Request, parse_json
from mcp_endpoint.protocol.session import Session, TransportChannel
from mcp_endpoint.transports.http.io import read_body

_ROUTES = (
    ("GET", "/tools", "tools/list"),
    ("POST", "/tools/call", "tools/call"),
    ("GET", "/resources", "resources/list"),
    ("POST", "/resources/read", "resources/read"),
)
_PARAMETERS = ("name", "arguments", "uri")


def add_plain_json_routes(
    app: web.Application,
    endpoint: Endpoint,
    identify: Callable[[web.Request], object],
    closing: asyncio.Event,
) -> None:
    """Add the routes. A body is a method's parameters, and a response is its result.

    A call that fails is a 500 with `error`, so that no program takes the message for a result.
    """

    async def handle(method: str, http: web.Request) -> web.Response:
        limits = endpoint.limits
        try:
            body = await read_body(http, limits.message_bytes, limits.body_seconds)
            if not isinstance(given := parse_json(body or b"{}", limits), dict):
                raise InvalidRequest("the body must be a JSON object")
            params = {name: given[name] for name in _PARAMETERS if name in given}
            call = endpoint.validate(Request(1, method, params))
        except ProtocolError as error:
            refusal = _json_response({"error": error.message}, error.status)
            refusal.force_close()  # The rest of the body may not have been read.
            return refusal
        channel = TransportChannel("http", identify(http), Session(), _discard, closing)
        response = await endpoint.answer(call, channel)
        match orjson.loads(response.body):
            case {"error": {"message": text}} | {
                "result": {"isError": True, "content": [{"text": text}, *_]}
            }:
                return _json_response({"error": text}, 503 if response.is_overload else 500)
            case message:
                result = message["result"]
                return _json_response(result, 500 if result.get("isError") else 200)

    for verb, path, method in _ROUTES:
        app.router.add_route(verb, path, partial(handle, method))


async def _discard(message: bytes) -> None:
    pass


def _json_response(value: object, status: int) -> web.Response:
    return web.Response(body=orjson.dumps(value), status=status, content_type="application/json")
