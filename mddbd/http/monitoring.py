"""Request monitoring: request IDs, Prometheus metrics, the access log and recent MCP clients."""

import asyncio
import math
import random
import re
import time
from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import NamedTuple

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from prometheus_client import CollectorRegistry, Gauge, Metric, ProcessCollector
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

from config.settings import Settings
from mcp_endpoint import Catalogue, ClientInfo, Served
from mddbd.http.auth import get_principal
from mddbd.http.change_feed import EventStreams
from mddbd.http.connections import Connections
from mddbd.logs import TRACE, Trace, log_request
from storage.auth.permissions import Principal

REQUEST_ID_HEADER = "X-Request-Id"
MAX_CLIENTS = 200
OTHER_LABEL = "other"

_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, math.inf)
_BUCKET_LABELS = (*(str(float(bound)) for bound in _BUCKETS[:-1]), "+Inf")
_VALID_REQUEST_ID = re.compile(r"[A-Za-z0-9._:=+/-]{1,128}")
_CLIENT_CLOSED_REQUEST = 499  # The status that nginx logs when a client disconnects.
_MAX_LOGGED_PATH = 200
_MAX_CLIENT_FIELD = 80
_UNKNOWN_CLIENT = ClientInfo("", "")

_Labels = tuple[str | int, ...]


class _Counter:
    """A counter for one thread. The library's takes a lock, and costs several times as much."""

    def __init__(self, name: str, help_text: str, labels: Sequence[str]) -> None:
        self.counts = defaultdict[_Labels, int](int)
        self._new_family = partial(CounterMetricFamily, name, help_text, labels=labels)

    def collect(self) -> Iterable[Metric]:
        family = self._new_family()
        for labels, count in self.counts.items():
            family.add_metric(list(map(str, labels)), count)
        return [family]


class _Histogram:
    """A histogram of durations for one thread, which like `_Counter` takes no lock."""

    def __init__(self, name: str, help_text: str, labels: Sequence[str]) -> None:
        self._counts = defaultdict[tuple[str, ...], list[int]](lambda: [0] * len(_BUCKETS))
        self._sums = defaultdict[tuple[str, ...], float](float)
        self._new_family = partial(HistogramMetricFamily, name, help_text, labels=labels)

    def observe(self, labels: tuple[str, ...], seconds: float) -> None:
        self._counts[labels][bisect_left(_BUCKETS, seconds)] += 1
        self._sums[labels] += seconds

    def collect(self) -> Iterable[Metric]:
        family = self._new_family()
        for labels, counts in self._counts.items():
            buckets = list(zip(_BUCKET_LABELS, accumulate(counts), strict=True))
            family.add_metric(labels, buckets, self._sums[labels])
        return [family]


class Metrics:
    """Prometheus metrics of requests. No label holds client input, so cardinality is bounded.

    They are updated and collected only on the event loop.
    """

    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.process = ProcessCollector(registry=registry)
        self.in_flight = Gauge(
            "mddb_http_requests_in_flight", "Requests being served.", ["port"], registry=registry
        )
        self._requests = _Counter(
            "mddb_http_requests_total",
            "Requests to the REST and MCP ports.",
            ["method", "path", "status"],
        )
        self._request_seconds = _Histogram(
            "mddb_http_request_duration_seconds",
            "Time until a response was ready, or a stream ended.",
            ["method", "path"],
        )
        self._calls = _Counter(
            "mddb_mcp_calls_total", "MCP requests.", ["revision", "method", "tool", "outcome"]
        )
        self._tool_seconds = _Histogram(
            "mddb_mcp_tool_duration_seconds", "Duration of MCP tool calls.", ["tool"]
        )
        for collector in (self._requests, self._request_seconds, self._calls, self._tool_seconds):
            registry.register(collector)

    def count_request(self, method: str, route: str | None, status: int, seconds: float) -> None:
        method, route = method if method in hdrs.METH_ALL else OTHER_LABEL, route or OTHER_LABEL
        self._requests.counts[method, route, status] += 1
        self._request_seconds.observe((method, route), seconds)

    def count_call(self, served: Served) -> None:
        method = served.method or OTHER_LABEL
        self._calls.counts[served.revision, method, served.tool or "", served.outcome] += 1
        if served.tool:
            self._tool_seconds.observe((served.tool,), served.seconds)


class McpClient(NamedTuple):
    """An MCP client's identity. Its name, version and user agent are self-reported."""

    revision: str
    name: str
    version: str
    user_agent: str
    address: str
    principal: str


@dataclass(slots=True)
class ClientActivity:
    first_seen: float
    last_seen: float
    requests: int = 0
    is_refused: bool = False
    """Whether its latest request was refused for its protocol version."""


class RecentClients:
    """The most recently seen MCP clients (an LRU list), with the protocol revision of each."""

    def __init__(self) -> None:
        self._activity: OrderedDict[McpClient, ClientActivity] = OrderedDict()

    def record(self, client: McpClient, *, is_refused: bool = False) -> None:
        now = time.time()
        activity = self._activity.get(client)
        if activity is None:  # A known client skips sanitizing.
            client = McpClient(*map(_sanitize, client))
            activity = self._activity.setdefault(client, ClientActivity(now, now))
            if len(self._activity) > MAX_CLIENTS:
                self._activity.popitem(last=False)
        self._activity.move_to_end(client)
        activity.last_seen, activity.is_refused = now, is_refused
        activity.requests += 1

    def latest_first(self) -> list[tuple[McpClient, ClientActivity]]:
        return list(reversed(self._activity.items()))


def _sanitize(text: str) -> str:
    text = text[:_MAX_CLIENT_FIELD]
    return (
        text
        if text.isprintable()
        else "".join(char if char.isprintable() else "?" for char in text)
    )


class Monitor:
    """The per-daemon state that both ports share: metrics, clients, connections and streams."""

    def __init__(self, settings: Settings) -> None:
        self.started_at = time.monotonic()
        self.cpu_at_start = time.process_time()
        self.metrics = Metrics()
        self.scrape_lock = asyncio.Lock()
        """Serializes metrics scrapes, which are exempt from the rate and concurrency limits."""
        self.clients = RecentClients()
        self.connections = Connections(settings)
        self.event_streams = EventStreams(settings)
        self.catalogue = Catalogue()
        """The tools, resources and prompts that the MCP port serves."""
        self._metrics_enabled = settings.metrics

    def install(self, app: web.Application, *, logs_requests: bool) -> None:
        @web.middleware
        async def observe(request: web.Request, handler: Handler) -> web.StreamResponse:
            trace, started, status = (
                _new_trace(request),
                time.perf_counter(),
                _CLIENT_CLOSED_REQUEST,
            )
            TRACE.set(trace)
            try:
                response = await handler(request)
                status = response.status
                return response
            finally:
                seconds, resource = time.perf_counter() - started, request.match_info.route.resource
                route = None if resource is None else resource.canonical
                if self._metrics_enabled:
                    self.metrics.count_request(request.method, route, status, seconds)
                if logs_requests:
                    _log_http_request(request, route, trace, status, seconds)
                trace.is_finished = True

        app[MONITOR] = self
        app.middlewares.append(observe)
        app.on_response_prepare.append(_add_request_id_header)

    def observe_call(self, served: Served) -> None:
        trace, client = TRACE.get() or Trace(""), served.client or _UNKNOWN_CLIENT
        trace.served = served
        caller = served.principal.name if isinstance(served.principal, Principal) else ""
        self.clients.record(
            McpClient(
                served.refused_version or served.revision,
                client.name,
                client.version,
                trace.user_agent,
                trace.address,
                caller,
            ),
            is_refused=served.refused_version is not None,
        )
        if self._metrics_enabled and served.refused_version is None:
            self.metrics.count_call(served)


MONITOR = web.AppKey("monitor", Monitor)


def _new_trace(request: web.Request) -> Trace:
    request_id = request.headers.get(REQUEST_ID_HEADER)
    return Trace(
        request_id
        if request_id and _VALID_REQUEST_ID.fullmatch(request_id)
        else random.randbytes(8).hex(),
        request.remote or "",
        request.headers.get(hdrs.USER_AGENT, ""),
    )


async def _add_request_id_header(request: web.Request, response: web.StreamResponse) -> None:
    if trace := TRACE.get():
        response.headers[REQUEST_ID_HEADER] = trace.id


def _log_http_request(
    request: web.Request, route: str | None, trace: Trace, status: int, seconds: float
) -> None:
    """Log a request without its query string or path parameters, which may hold a secret."""
    principal = get_principal(request)
    log_request(
        seconds,
        trace.served,
        method=request.method,
        path=route or request.path[:_MAX_LOGGED_PATH],
        status=status,
        address=trace.address,
        principal=principal and principal.name,
    )
