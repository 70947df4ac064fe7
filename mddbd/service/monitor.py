"""What a daemon notes of each request, on either port: an id, metrics and a line in the log."""

import asyncio
import os
import re
import time

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from config.settings import Settings
from mcp_endpoint import Catalogue, ClientInfo, Served
from mddbd.auth.gate import principal_of
from mddbd.events.feed import EventStreams
from mddbd.logs import TRACE, Trace, log_request
from mddbd.service.clients import Client, RecentClients
from mddbd.service.connections import Connections
from mddbd.service.metrics import Metrics
from storage.access.rights import Principal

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
