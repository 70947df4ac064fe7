"""Protection against web pages: CORS, and the checks that prevent CSRF and DNS rebinding.

Any web page can make a browser send a request to either port. The `Origin` check rejects such a
cross-site request (CSRF) unless CORS allows its origin. A page whose own host name resolves to this
machine (DNS rebinding) passes that check, so the `Host` check rejects it.
"""

import hmac
import ipaddress
from collections.abc import Collection, Container
from functools import lru_cache
from urllib.parse import urlsplit

import orjson
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from config.settings import Settings
from mddbd.http.errors import error_response, json_response
from mddbd.http.public_url import origin_of
from mddbd.operations.base import Database, EmptyRequest
from mddbd.operations.mcp_state import ENDPOINT, get_state_key
from storage.errors import Forbidden

TOKEN_PATH = "/console/origin-token"

_TOKEN_PARAMETER = "origin_token"  # Not a header, because a CORS preflight carries only the URL.
_LOOPBACK_ALIASES = {
    "localhost": ("127.0.0.1", "::1"),
    "127.0.0.1": ("localhost",),
    "::1": ("localhost",),
}
_PREFLIGHT_HEADERS = {
    hdrs.ACCESS_CONTROL_ALLOW_METHODS: "GET, POST, PUT, PATCH, DELETE, OPTIONS",
    hdrs.ACCESS_CONTROL_MAX_AGE: "86400",
}
_EXPOSED_HEADERS = (
    "X-Total-Count, X-Limit, X-Limit-Capped, X-Hint, Mcp-Session-Id, Retry-After, X-Request-Id, "
    "X-RateLimit-Limit, X-RateLimit-Remaining, X-RateLimit-Reset, WWW-Authenticate"
)
_ALLOWED_ORIGIN = web.RequestKey("allowed_origin", str)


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
        for host in (address.host, *_LOOPBACK_ALIASES.get(address.host, ()))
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
        token = request.query.get(_TOKEN_PARAMETER)
        if not token or not token.isascii():
            return False
        return hmac.compare_digest(token, await self._token_for(request))

    async def _token_for(self, request: web.Request) -> str:
        if self._key is None:
            stored = await self._database.call(get_state_key, EmptyRequest(), ENDPOINT)
            self._key = hmac.digest(stored.key.encode(), b"console origin token", "sha256")
        return hmac.digest(self._key, request.headers[hdrs.ORIGIN].encode(), "sha256").hex()


def install_cors(
    app: web.Application,
    settings: Settings,
    *,
    requires_auth: bool,
    tokens: OriginTokens | None,
    page_paths: Container[str],
) -> None:
    """Install CORS, the `Origin` check against CSRF and the `Host` check against DNS rebinding.

    A port that requires authentication accepts any host, since a rebinding page has no credential.
    With `tokens`, the port also accepts a page that presents the CSRF token of its own origin.
    The pages at `page_paths` have their own CSRF protection, and no other origin may read them.
    """
    hosts = {_host_name(f"//{host}") or host for host in settings.allowed_hosts}
    origins = {origin.lower().rstrip("/") for origin in settings.cors_origins}
    if settings.public_url:
        hosts.add(urlsplit(settings.public_url).hostname or "")
        origins.add(origin_of(settings.public_url))
    own_origins = loopback_origins(settings)

    @lru_cache(maxsize=64)
    def allows_host(host: str | None) -> bool:
        return requires_auth or _is_allowed_host(_host_name(f"//{host or 'localhost'}"), hosts)

    async def allows_origin(request: web.Request, origin: str) -> bool:
        if not origin.isascii():
            return False
        if origin.lower() in origins or "*" in origins or is_same_origin(request):
            return True
        # Through a tunnel `Host` has another port, and the daemon's own ports may be anyone's.
        if {origin, f"{request.scheme}://{request.host}"} <= own_origins:
            return True
        return tokens is not None and await tokens.is_valid(request)

    @web.middleware
    async def check_host_and_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not allows_host(host := request.headers.get(hdrs.HOST)):
            reason = f"the host {host!a} is not allowed: add its name to MDDB_ALLOWED_HOSTS"
            return error_response("forbidden", reason)
        origin = request.headers.get(hdrs.ORIGIN)
        if origin is not None and request.path not in page_paths:
            if not await allows_origin(request, origin):
                reason = f"the origin {origin!a} is not allowed: add it to MDDB_CORS_ORIGINS"
                return error_response("forbidden", reason)
            request[_ALLOWED_ORIGIN] = origin
        if request.method == hdrs.METH_OPTIONS:
            requested = request.headers.get(hdrs.ACCESS_CONTROL_REQUEST_HEADERS, "Content-Type")
            allowed = {hdrs.ACCESS_CONTROL_ALLOW_HEADERS: requested if requested.isascii() else ""}
            return web.Response(status=204, headers=_PREFLIGHT_HEADERS | allowed)
        return await handler(request)

    # This is a signal handler because a stream sends its headers before the middleware returns.
    async def add_cors_headers(request: web.Request, response: web.StreamResponse) -> None:
        if hdrs.ORIGIN in request.headers and (origin := request.get(_ALLOWED_ORIGIN)):
            response.headers[hdrs.ACCESS_CONTROL_ALLOW_ORIGIN] = origin
            response.headers[hdrs.ACCESS_CONTROL_EXPOSE_HEADERS] = _EXPOSED_HEADERS
            response.headers.add(hdrs.VARY, hdrs.ORIGIN)

    app.middlewares.append(check_host_and_origin)
    app.on_response_prepare.append(add_cors_headers)


def _is_allowed_host(name: str | None, listed: Collection[str]) -> bool:
    """Return whether a host is listed, or is one that public DNS cannot rebind."""
    if name is None:
        return False
    return "." not in name or name in listed or "*" in listed or _is_ip_address(name)


def _host_name(url: str) -> str | None:
    try:
        parts = urlsplit(url)
    except ValueError:
        return None
    return None if parts.username is not None else parts.hostname


def _is_ip_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
