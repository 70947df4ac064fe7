"""How often one client may call a port.

A client is only ever something that the server has checked: the peer's address, a credential that
proved good, or a session that it opened. Whatever else a request claims, it counts for its address.

The requests in flight on a port: how many there may be, and letting them finish.
"""

import asyncio
import logging
import math
import time
from collections import OrderedDict
from collections.abc import Callable, Container, Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from aiohttp import web
from aiohttp.typedefs import Handler

from config.settings import Settings, variable_of
from mddbd.http.auth import principal_of
from mddbd.http.connections import Connections
from mddbd.http.errors import Refuse
from storage.auth.passwords import network_of
from storage.auth.permissions import NOBODY
from storage.errors import Overloaded, RateLimited, Unavailable

MAX_CLIENTS = 100_000

_SESSION_HEADER = "Mcp-Session-Id"


class Rate(NamedTuple):
    requests: int
    burst: int
    seconds: float
    by: Literal["ip", "user", "api_key", "session"]
    setting: str

    @classmethod
    def of_rest(cls, settings: Settings) -> Self | None:
        return cls._named("rate_limit", settings)

    @classmethod
    def of_mcp(cls, settings: Settings) -> Self | None:
        return cls._named("mcp_rate_limit", settings)

    @classmethod
    def _named(cls, prefix: str, settings: Settings) -> Self | None:
        parts = ("enabled", "requests", "burst", "window", "by")
        is_on, requests, burst, seconds, by = (getattr(settings, f"{prefix}_{p}") for p in parts)
        return (
            cls(requests, burst, seconds, by, variable_of(f"{prefix}_requests")) if is_on else None
        )


@dataclass(slots=True)
class Window:
    ends_at: float
    requests: int = 0


class Windows:
    """Each client's fixed window. If there are too many, the oldest ends early."""

    def __init__(
        self, seconds: float, most: int = MAX_CLIENTS, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._seconds = seconds
        self._most = most
        self._clock = clock
        self._open: OrderedDict[Hashable, Window] = OrderedDict()  # The first ends first.

    def __len__(self) -> int:
        return len(self._open)

    def count(self, client: Hashable) -> tuple[int, float]:
        """The client's requests in its window, with this one, and the seconds that are left."""
        now = self._clock()
        window = self._open.get(client)
        if window is None or window.ends_at <= now:
            self._open.pop(client, None)
            # One out for each that comes in, so that no request pays for a crowd's leaving.
            oldest = next(iter(self._open.values()), None)
            if oldest and (oldest.ends_at <= now or len(self._open) >= self._most):
                self._open.popitem(last=False)
            window = self._open[client] = Window(now + self._seconds)
        window.requests += 1
        return window.requests, window.ends_at - now


_HEADERS = web.RequestKey[dict[str, str]]("rate limit headers")
_IS_PAST_THE_GATE = web.RequestKey("is past the gate", bool)


class RateLimiter:
    """Two middlewares, which go on either side of the one that checks credentials."""

    def __init__(self, rate: Rate, refuse: Refuse, exempt_paths: Container[str]) -> None:
        self._rate = rate
        self._refuse = refuse
        self._exempt_paths = exempt_paths
        self._windows = Windows(rate.seconds)
        self._sessions: OrderedDict[tuple[str, str], None] = OrderedDict()

    @web.middleware
    async def before_the_gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if self._rate.by == "ip" and request.path not in self._exempt_paths:
            refusal = self._count(request, network_of(request.remote))
            return await handler(request) if refusal is None else refusal
        response = await handler(request)
        if _IS_PAST_THE_GATE in request:
            return response
        refusal = self._count(request, network_of(request.remote))
        return response if refusal is None else refusal

    @web.middleware
    async def after_the_gate(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        request[_IS_PAST_THE_GATE] = True
        is_settled = _HEADERS in request or request.path in self._exempt_paths
        refusal = None if is_settled else self._count(request, self._client_of(request))
        return await handler(request) if refusal is None else refusal

    async def on_response_prepare(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(request.get(_HEADERS, ()))
        if self._rate.by == "session" and (session := response.headers.get(_SESSION_HEADER)):
            self._sessions[key := (_account_of(request), session)] = None
            self._sessions.move_to_end(key)
            if len(self._sessions) > MAX_CLIENTS:
                self._sessions.popitem(last=False)

    def _client_of(self, request: web.Request) -> Hashable:
        account = _account_of(request)
        session = (account, request.headers.get(_SESSION_HEADER, ""))
        if session in self._sessions:
            return session
        return (account, "") if account else network_of(request.remote)

    def _count(self, request: web.Request, client: Hashable) -> web.Response | None:
        """The refusal, if this is one request too many."""
        rate = self._rate
        requests, seconds_left = self._windows.count(client)
        remaining = rate.requests + rate.burst - requests
        request[_HEADERS] = {
            "X-RateLimit-Limit": str(rate.requests),
            "X-RateLimit-Remaining": str(max(remaining, 0)),
            "X-RateLimit-Reset": str(math.ceil(time.time() + seconds_left)),
        }
        if remaining >= 0:
            return None
        wait = math.ceil(seconds_left)
        message = f"rate limit exceeded: try again in {wait} s ({rate.setting})"
        return self._refuse(RateLimited(message, retry_after=wait))


def _account_of(request: web.Request) -> str:
    return (principal_of(request) or NOBODY).account


logger = logging.getLogger(__name__)


class Traffic:
    """A request counts until its response has been sent.

    An event stream leaves the count as it begins: it may never end, and has a cap of its own.
    """

    def __init__(
        self, most: int, connections: Connections, refuse: Refuse, exempt_paths: Container[str]
    ) -> None:
        self.is_stopping = False
        self._most = most
        self._connections = connections
        self._refuse = refuse
        self._exempt_paths = exempt_paths
        self._in_flight: dict[web.RequestHandler, web.Request] = {}
        self._has_drained = asyncio.Event()

    def __len__(self) -> int:
        return len(self._in_flight)

    def install(self, app: web.Application) -> None:
        app[TRAFFIC] = self
        app.middlewares.append(self._admit)
        app.on_response_prepare.append(self._let_streams_go)

    async def drain(self, seconds: float) -> None:
        """Take no more requests, and cut off those that have not ended in time."""
        self.is_stopping = True
        if self._in_flight:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_drained.wait(), seconds)
        if late := list(self._in_flight.values()):
            logger.warning("requests cut off after MDDB_SHUTDOWN_TIMEOUT: %d", len(late))
            for connection in filter(None, (request.transport for request in late)):
                connection.abort()

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in self._exempt_paths:
            return await handler(request)
        if self.is_stopping:
            response: web.StreamResponse = self._refuse(
                Unavailable("the server is stopping, and nothing was done", retry_after=1)
            )
        elif self._connections.is_saturated and not self._drop_stalled():
            full = "nearly all connections are busy (MDDB_MAX_CONNECTIONS, or the open file limit)"
            response = self._refuse(Overloaded(f"{full}, and nothing was done", retry_after=1))
            response.force_close()
        elif len(self._in_flight) >= self._most and not self._drop_stalled():
            full = f"the server is at the limit of {self._most:,} requests (MDDB_MAX_REQUESTS)"
            response = self._refuse(Overloaded(f"{full}, and nothing was done", retry_after=1))
        else:
            self._in_flight[request.protocol] = request
            task = asyncio.current_task()  # aiohttp sends the response in this same task.
            assert task is not None
            task.add_done_callback(lambda _: self._forget(request))
            response = await handler(request)
        # A body that is not all here may be broken, and then no request can follow it.
        if self.is_stopping or not request.content.is_eof():
            response.force_close()
        return response

    async def _let_streams_go(self, request: web.Request, response: web.StreamResponse) -> None:
        if response.content_type == "text/event-stream":
            self._forget(request)

    def _drop_stalled(self) -> bool:
        """Make room by disconnecting a client that is not reading its response, if there is one."""
        for connection in self._connections.stalled():
            if (request := self._in_flight.get(connection)) is not None:
                self._connections.drop(connection, "slow readers disconnected to admit a request")
                self._forget(request)
                return True
        return False

    def _forget(self, request: web.Request) -> None:
        if self._in_flight.get(request.protocol) is request:
            del self._in_flight[request.protocol]
        if self.is_stopping and not self._in_flight:
            self._has_drained.set()


TRAFFIC = web.AppKey("traffic", Traffic)
