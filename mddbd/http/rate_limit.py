"""The per-client rate limit, counted in fixed windows.

A client is identified only by something that the server has verified: the peer's address, a valid
credential, or a session that the server opened. Any other request counts against its address,
whatever it claims.
"""

import math
import time
from collections import OrderedDict
from collections.abc import Container, Hashable
from typing import Literal, NamedTuple, Self

from aiohttp import web
from aiohttp.typedefs import Handler

from config.settings import Settings, variable_name
from mddbd.http.auth import get_principal
from mddbd.http.errors import ErrorRenderer
from storage.auth.permissions import ANONYMOUS
from storage.auth.rate_limit import FixedWindowCounter, client_network
from storage.errors import RateLimited

MAX_CLIENTS = 100_000

_SESSION_HEADER = "Mcp-Session-Id"
_HEADERS = web.RequestKey[dict[str, str]]("rate limit headers")
_PASSED_AUTH = web.RequestKey("passed authentication", bool)


class RateLimit(NamedTuple):
    """The rate limit settings of one port."""

    requests: int
    burst: int
    seconds: float
    by: Literal["ip", "user", "api_key", "session"]
    setting: str
    """The variable that a rejection names."""

    @classmethod
    def for_rest(cls, settings: Settings) -> Self | None:
        return cls._from_settings("rate_limit", settings)

    @classmethod
    def for_mcp(cls, settings: Settings) -> Self | None:
        return cls._from_settings("mcp_rate_limit", settings)

    @classmethod
    def _from_settings(cls, prefix: str, settings: Settings) -> Self | None:
        parts = ("enabled", "requests", "burst", "window", "by")
        is_enabled, requests, burst, seconds, by = (
            getattr(settings, f"{prefix}_{part}") for part in parts
        )
        return (
            cls(requests, burst, seconds, by, variable_name(f"{prefix}_requests"))
            if is_enabled
            else None
        )


class RateLimiter:
    """Enforces a rate limit with two middlewares, one on each side of authentication.

    `before_auth` counts by address: every request if the limit is by IP, and otherwise those that
    never pass authentication. `after_auth` counts the rest by user, API key or session.
    """

    def __init__(
        self, limit: RateLimit, render_error: ErrorRenderer, exempt_paths: Container[str]
    ) -> None:
        self._limit = limit
        self._render_error = render_error
        self._exempt_paths = exempt_paths
        self._windows = FixedWindowCounter(limit.seconds, MAX_CLIENTS)
        self._sessions: OrderedDict[tuple[str, str], None] = OrderedDict()

    @web.middleware
    async def before_auth(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._limit.by == "ip" and request.path not in self._exempt_paths:
            rejection = self._count(request, client_network(request.remote))
            return await handler(request) if rejection is None else rejection
        response = await handler(request)
        if _PASSED_AUTH in request:
            return response
        rejection = self._count(request, client_network(request.remote))
        return response if rejection is None else rejection

    @web.middleware
    async def after_auth(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        request[_PASSED_AUTH] = True
        is_counted_or_exempt = _HEADERS in request or request.path in self._exempt_paths
        rejection = (
            None if is_counted_or_exempt else self._count(request, self._identify_client(request))
        )
        return await handler(request) if rejection is None else rejection

    async def on_response_prepare(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(request.get(_HEADERS, ()))
        if self._limit.by == "session" and (session := response.headers.get(_SESSION_HEADER)):
            self._sessions[key := (_account(request), session)] = None
            self._sessions.move_to_end(key)
            if len(self._sessions) > MAX_CLIENTS:
                self._sessions.popitem(last=False)

    def _identify_client(self, request: web.Request) -> Hashable:
        account = _account(request)
        session = (account, request.headers.get(_SESSION_HEADER, ""))
        if session in self._sessions:
            return session
        return (account, "") if account else client_network(request.remote)

    def _count(self, request: web.Request, client: Hashable) -> web.Response | None:
        """Count a request. Return a 429 response if it exceeds the rate limit."""
        limit = self._limit
        requests, seconds_left = self._windows.increment(client)
        remaining = limit.requests + limit.burst - requests
        request[_HEADERS] = {
            "X-RateLimit-Limit": str(limit.requests),
            "X-RateLimit-Remaining": str(max(remaining, 0)),
            "X-RateLimit-Reset": str(math.ceil(time.time() + seconds_left)),
        }
        if remaining >= 0:
            return None
        wait = math.ceil(seconds_left)
        message = f"rate limit exceeded: try again in {wait} s ({limit.setting})"
        return self._render_error(RateLimited(message, retry_after=wait))


def _account(request: web.Request) -> str:
    return (get_principal(request) or ANONYMOUS).account
