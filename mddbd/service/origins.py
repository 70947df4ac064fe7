"""Recognize the daemon's own web origins."""

import hmac

import orjson
from aiohttp import hdrs, web

from config.settings import Settings
from mddbd.http_errors import json_response
from mddbd.operations.operation import Database, Nothing
from mddbd.operations.server.protocol_state import ENDPOINT, get_state_key
from storage.errors import Forbidden

TOKEN_PATH = "/console/origin-token"

_TOKEN_PARAMETER = "origin_token"  # Not a header, because a CORS preflight carries only the URL.
_ALIASES = {"localhost": ("127.0.0.1", "::1"), "127.0.0.1": ("localhost",), "::1": ("localhost",)}


def is_same_origin(request: web.Request) -> bool:
    """Return whether the request comes from a page that this same port served."""
    # No page can set this header, and it stays right behind a proxy that rewrites `Host`.
    if site := request.headers.get("Sec-Fetch-Site"):
        return site == "same-origin"
    scheme, _, authority = request.headers.get(hdrs.ORIGIN, "").lower().partition("://")
    # A page served over HTTPS reaches a plain port through a proxy that terminates TLS.
    return scheme in (request.scheme, "https") and authority == request.host.lower()


def loopback_origins(settings: Settings) -> set[str]:
    """Return the origins of the ports that listen on loopback.

    A port on any other address may be published under another number, as Docker does, and then
    its own number can belong to another program on the browser's machine.
    """
    scheme = "https" if settings.tls_enabled else "http"
    ports = [
        (settings.http_enabled, settings.rest_address),
        (settings.mcp_enabled, settings.mcp_address),
    ]
    return {
        f"{scheme}://{address._replace(host=host)}"
        for is_enabled, address in ports
        if is_enabled and address.is_local and not address.socket_path
        for host in (address.host, *_ALIASES.get(address.host, ()))
    }


class OriginTokens:
    """CSRF tokens that let the console call the MCP port, wherever the two ports are published.

    A token is an HMAC of an origin, so it is useless to any other page. Its key is in the
    database, so a token from one replica is valid on all.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._key: bytes | None = None

    async def issue(self, request: web.Request) -> web.Response:
        if hdrs.ORIGIN not in request.headers or not is_same_origin(request):
            raise Forbidden("forbidden: only the console's own page can get an origin token")
        return json_response(orjson.dumps({"token": await self._token_for(request)}))

    async def is_valid(self, request: web.Request) -> bool:
        given = request.query.get(_TOKEN_PARAMETER)
        if not given or not given.isascii():
            return False
        return hmac.compare_digest(given, await self._token_for(request))

    async def _token_for(self, request: web.Request) -> str:
        if self._key is None:
            stored = await self._database.call(get_state_key, Nothing(), ENDPOINT)
            self._key = hmac.digest(stored.key.encode(), b"console origin token", "sha256")
        return hmac.digest(self._key, request.headers[hdrs.ORIGIN].encode(), "sha256").hex()
