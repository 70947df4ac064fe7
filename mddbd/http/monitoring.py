"""What a daemon notes of each request, on either port: an id, metrics and a line in the log.

What is counted for Prometheus. No label takes its value from a request.

The MCP clients that were seen lately, and the revision that each speaks.
"""

import asyncio
import os
import re
import time
from collections import OrderedDict
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from config.settings import Settings
from mcp_endpoint import Catalogue, ClientInfo, Served
from mddbd.http.auth import principal_of
from mddbd.http.change_feed import EventStreams
from mddbd.http.connections import Connections
from mddbd.logs import TRACE, Trace, log_request
from storage.auth.permissions import Principal

OTHER = "other"

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.process = ProcessCollector(registry=registry)
        self.in_flight = Gauge(
            "mddb_http_requests_in_flight", "Requests being served.", ["port"], registry=registry
        )
        requests = Counter(
            "mddb_http_requests_total",
            "Requests to either port.",
            ["method", "path", "status"],
            registry=registry,
        )
        request_seconds = Histogram(
            "mddb_http_request_duration_seconds",
            "The time until an answer was ready, or a stream ended.",
            ["method", "path"],
            buckets=_BUCKETS,
            registry=registry,
        )
        calls = Counter(
            "mddb_mcp_calls_total",
            "Requests of MCP.",
            ["revision", "method", "tool", "outcome"],
            registry=registry,
        )
        tool_seconds = Histogram(
            "mddb_mcp_tool_duration_seconds",
            "The time that a tool took.",
            ["tool"],
            buckets=_BUCKETS,
            registry=registry,
        )
        # Finding a series by its labels costs more than counting in it.
        self._requests, self._request_seconds = (
            cache(requests.labels),
            cache(request_seconds.labels),
        )
        self._calls, self._tool_seconds = cache(calls.labels), cache(tool_seconds.labels)

    def count_request(self, method: str, route: str | None, status: int, seconds: float) -> None:
        method = method if method in hdrs.METH_ALL else OTHER
        self._requests(method, route or OTHER, status).inc()
        self._request_seconds(method, route or OTHER).observe(seconds)

    def count_call(self, served: Served) -> None:
        self._calls(
            served.revision, served.method or OTHER, served.tool or "", served.outcome
        ).inc()
        if served.tool:
            self._tool_seconds(served.tool).observe(served.seconds)


MAX_CLIENTS = 200

_LONGEST_TEXT = 80


class Client(NamedTuple):
    """Nothing vouches for the name, the version or the user agent."""

    revision: str
    name: str
    version: str
    user_agent: str
    address: str
    principal: str


@dataclass(slots=True)
class Visits:
    first_seen: float
    last_seen: float
    requests: int = 0


class RecentClients:
    def __init__(self) -> None:
        self._visits: OrderedDict[Client, Visits] = OrderedDict()

    def note(self, client: Client) -> None:
        now = time.time()
        if client not in self._visits:  # Most are, and are spared the clipping.
            client = Client(*map(_clipped, client))
            self._visits.setdefault(client, Visits(now, now))
            if len(self._visits) > MAX_CLIENTS:
                self._visits.popitem(last=False)
        self._visits.move_to_end(client)
        visits = self._visits[client]
        visits.last_seen = now
        visits.requests += 1

    def latest_first(self) -> list[tuple[Client, Visits]]:
        return list(reversed(self._visits.items()))


def _clipped(text: str) -> str:
    text = text[:_LONGEST_TEXT]
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


REQUEST_ID_HEADER = "X-Request-Id"

_SANE_ID = re.compile(r"[A-Za-z0-9._:=+/-]{1,128}")
_CLIENT_LEFT = 499  # As nginx has it.
_LONGEST_LOGGED = 200
_UNNAMED = ClientInfo("", "")


class Monitor:
    """One for each daemon, which its ports share."""

    def __init__(self, settings: Settings) -> None:
        self.started_at = time.monotonic()
        self.cpu_at_start = time.process_time()
        self.metrics = Metrics()
        self.scraping = asyncio.Lock()
        """No limit holds scrapers back, so they take turns."""
        self.clients = RecentClients()
        self.connections = Connections(settings)
        self.event_streams = EventStreams(settings)
        self.catalogue = Catalogue()
        """What the MCP port offers."""
        self._counts = settings.metrics

    def install(self, app: web.Application, *, logs_requests: bool) -> None:
        @web.middleware
        async def observe(request: web.Request, handler: Handler) -> web.StreamResponse:
            trace, started, status = _trace_of(request), time.perf_counter(), _CLIENT_LEFT
            TRACE.set(trace)
            try:
                response = await handler(request)
                status = response.status
                return response
            finally:
                seconds, resource = time.perf_counter() - started, request.match_info.route.resource
                route = None if resource is None else resource.canonical
                if self._counts:
                    self.metrics.count_request(request.method, route, status, seconds)
                if logs_requests:
                    _log(request, route, trace, status, seconds)
                trace.is_over = True

        app[MONITOR] = self
        app.middlewares.append(observe)
        app.on_response_prepare.append(_send_the_id_back)

    def observe_call(self, served: Served) -> None:
        trace, named = TRACE.get() or Trace(""), served.client or _UNNAMED
        trace.served = served
        caller = served.principal.name if isinstance(served.principal, Principal) else ""
        self.clients.note(
            Client(
                served.revision, named.name, named.version, trace.user_agent, trace.address, caller
            )
        )
        if self._counts:
            self.metrics.count_call(served)


MONITOR = web.AppKey("monitor", Monitor)


def _trace_of(request: web.Request) -> Trace:
    given = request.headers.get(REQUEST_ID_HEADER)
    return Trace(
        given if given and _SANE_ID.fullmatch(given) else os.urandom(8).hex(),
        request.remote or "",
        request.headers.get(hdrs.USER_AGENT, ""),
    )


async def _send_the_id_back(request: web.Request, response: web.StreamResponse) -> None:
    if trace := TRACE.get():
        response.headers[REQUEST_ID_HEADER] = trace.id


def _log(
    request: web.Request, route: str | None, trace: Trace, status: int, seconds: float
) -> None:
    """Never the query, nor a route's own parts: a client may have put a secret in either."""
    principal = principal_of(request)
    log_request(
        seconds,
        trace.served,
        method=request.method,
        path=route or request.path[:_LONGEST_LOGGED],
        status=status,
        address=trace.address,
        principal=principal and principal.name,
    )
