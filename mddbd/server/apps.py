"""The application on each port, and the layers that a request passes on its way in."""

import asyncio
from collections.abc import AsyncIterator, Callable, Container
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from aiohttp import web

from config.settings import Settings
from mcp_endpoint import Overloaded as McpOverloaded
from mcp_endpoint import add_routes as add_mcp_routes
from mddbd.console.serving import add_console, read_files
from mddbd.http import errors
from mddbd.http.auth import prepare_accounts, principal_of, require_mcp_auth, require_rest_auth
from mddbd.http.connections import CONNECTIONS
from mddbd.http.cors import TOKEN_PATH, OriginTokens, guard
from mddbd.http.errors import ELSEWHERE, errors_as_json
from mddbd.http.monitoring import Monitor
from mddbd.http.rate_limit import Rate, RateLimiter, Traffic
from mddbd.operations.base import Access, Database
from mddbd.rest.app import add_routes, offered_routes, switched_off
from mddbd.rest.routes import EVENTS_ON_THE_MCP_PORT
from mddbd.server.mcp import open_endpoint
from storage.errors import Overloaded

_UNLIMITED = frozenset({"/health", "/v1/health", "/metrics"})
"""They matter most when the port is at its busiest."""

_NOT_ON_THE_REST_PORT = {
    **dict.fromkeys(("/mcp", "/sse"), "MCP has a port of its own (MDDB_MCP_ADDR)"),
    **dict.fromkeys(("/v1", "/v1/"), "/v1/endpoints lists the routes"),
}
_NOT_ON_THE_MCP_PORT = dict.fromkeys(
    ("/", "/v1*", *_UNLIMITED), "MCP is at /mcp, and REST has a port of its own (MDDB_HTTP_ADDR)"
)


@asynccontextmanager
async def open_rest_app(
    database: Database, settings: Settings, monitor: Monitor
) -> AsyncIterator[web.Application]:
    routes = offered_routes(settings)
    console = await asyncio.to_thread(read_files, settings)
    public = {*console, *(each.path for each in routes if each.operation.access is Access.ANYONE)}
    if settings.auth_enabled:
        await prepare_accounts(database, settings)
    port = _Port(
        name="rest",
        refuse=errors.in_rest,
        logs_requests=settings.log_requests,
        rate=Rate.of_rest(settings),
        close=partial(require_rest_auth, open_paths=public) if settings.auth_enabled else None,
        unlimited_paths={*_UNLIMITED, *console},
    )
    app = _layered(port, database, settings, monitor)
    app[ELSEWHERE] = _NOT_ON_THE_REST_PORT | switched_off(settings)
    add_routes(app, routes, database, settings)
    add_console(app, console)
    if console:
        app.router.add_post(TOKEN_PATH, OriginTokens(database).issue)
    yield app


@asynccontextmanager
async def open_mcp_app(
    database: Database, settings: Settings, monitor: Monitor
) -> AsyncIterator[web.Application]:
    port = _Port(
        name="mcp",
        refuse=errors.in_json_rpc,
        logs_requests=settings.log_requests or settings.mcp_logging_enabled,
        rate=Rate.of_mcp(settings),
        close=require_mcp_auth if settings.mcp_requires_auth else None,
        origin_tokens=OriginTokens(database) if settings.console_enabled else None,
    )
    app = _layered(port, database, settings, monitor)
    app[ELSEWHERE] = _NOT_ON_THE_MCP_PORT
    in_its_mode = settings.model_copy(update={"api_mode": settings.mcp_mode})
    add_routes(app, [EVENTS_ON_THE_MCP_PORT], database, in_its_mode)
    async with open_endpoint(database, settings, monitor.observe_call) as endpoint:
        monitor.catalogue = endpoint.catalogue
        add_mcp_routes(app, endpoint, identify=principal_of, admit_stream=_admit_mcp_stream)
        yield app


def _admit_mcp_stream(request: web.Request) -> None:
    try:
        request.app[CONNECTIONS].admit_stream(request)
    except Overloaded as refusal:
        raise McpOverloaded(str(refusal)) from None


class _Port(NamedTuple):
    name: str
    refuse: errors.Refuse
    logs_requests: bool
    rate: Rate | None
    close: Callable[[web.Application, Database, Settings], None] | None
    unlimited_paths: Container[str] = ()
    origin_tokens: OriginTokens | None = None


def _layered(
    port: _Port, database: Database, settings: Settings, monitor: Monitor
) -> web.Application:
    """From the outermost layer to the innermost."""
    app = web.Application()
    app[CONNECTIONS] = monitor.connections
    monitor.install(app, logs_requests=port.logs_requests)
    app.on_shutdown.append(monitor.event_streams.on_shutdown)
    traffic = Traffic(settings.max_requests, monitor.connections, port.refuse, port.unlimited_paths)
    traffic.install(app)
    monitor.metrics.in_flight.labels(port.name).set_function(traffic.__len__)
    app.middlewares.append(errors_as_json)
    guard(app, settings, is_closed=port.close is not None, tokens=port.origin_tokens)
    limiter = port.rate and RateLimiter(port.rate, port.refuse, port.unlimited_paths)
    if limiter:
        app.middlewares.append(limiter.before_the_gate)
        app.on_response_prepare.append(limiter.on_response_prepare)
    if port.close:
        port.close(app, database, settings)
    if limiter:
        app.middlewares.append(limiter.after_the_gate)
    return app
