"""The aiohttp application of each port, and the order of its middleware."""

import asyncio
from collections.abc import AsyncIterator, Callable, Container
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple

from aiohttp import web

import mcp_endpoint
from config.settings import Settings
from mddbd.console.serving import add_console, read_files
from mddbd.http import errors
from mddbd.http.auth import get_principal, prepare_accounts, require_mcp_auth, require_rest_auth
from mddbd.http.concurrency_limit import ConcurrencyLimiter
from mddbd.http.connections import CONNECTIONS
from mddbd.http.cors import TOKEN_PATH, OriginTokens, install_cors
from mddbd.http.errors import ROUTE_HINTS, errors_as_json
from mddbd.http.monitoring import Monitor
from mddbd.http.proxies import TRUSTED_PROXIES
from mddbd.http.public_url import base_path
from mddbd.http.rate_limit import RateLimit, RateLimiter
from mddbd.oauth.step_up import challenge_for_scope
from mddbd.operations.base import Access, Database
from mddbd.rest.app import add_routes, disabled_route_hints, enabled_routes
from mddbd.rest.routes import MCP_PORT_EVENTS_ROUTE
from mddbd.server.mcp import open_endpoint
from storage.errors import Overloaded

_EXEMPT_PATHS = frozenset({"/health", "/v1/health", "/metrics"})
"""Paths exempt from the rate and concurrency limits, since they matter most under overload."""

_REST_PORT_HINTS = {
    **dict.fromkeys(("/mcp", "/sse"), "MCP has a port of its own (MDDB_MCP_ADDR)"),
    **dict.fromkeys(("/v1", "/v1/"), "/v1/endpoints lists the routes"),
}
_MCP_PORT_HINTS = dict.fromkeys(
    ("/", "/v1*", *_EXEMPT_PATHS), "MCP is at /mcp, and REST has a port of its own (MDDB_HTTP_ADDR)"
)


class _PortOptions(NamedTuple):
    """What differs between the middleware of the REST port and that of the MCP port."""

    name: str
    render_error: errors.ErrorRenderer
    logs_requests: bool
    rate_limit: RateLimit | None
    require_auth: Callable[[web.Application, Database, Settings], None] | None
    exempt_paths: Container[str] = ()
    origin_tokens: OriginTokens | None = None
    page_paths: Container[str] = ()


@asynccontextmanager
async def open_rest_app(
    database: Database, settings: Settings, monitor: Monitor
) -> AsyncIterator[web.Application]:
    routes = enabled_routes(settings)
    console = await asyncio.to_thread(read_files, settings)
    public = {
        *console,
        *(route.path for route in routes if route.operation.access is Access.ANYONE),
    }
    if settings.auth_enabled:
        await prepare_accounts(database, settings)
    port = _PortOptions(
        name="rest",
        render_error=errors.rest_error,
        logs_requests=settings.log_requests,
        rate_limit=RateLimit.for_rest(settings),
        require_auth=partial(require_rest_auth, public_paths=public)
        if settings.auth_enabled
        else None,
        exempt_paths={*_EXEMPT_PATHS, *console},
    )
    app = _create_app(port, database, settings, monitor)
    app[ROUTE_HINTS] = _REST_PORT_HINTS | disabled_route_hints(settings)
    add_routes(app, routes, database, settings)
    add_console(app, console)
    if console:
        app.router.add_post(TOKEN_PATH, OriginTokens(database).issue)
    if console and settings.auth_enabled:
        # Imported late: it loads PyJWT, and most servers have no users.
        from mddbd.console.downloads import add_download_routes

        public |= add_download_routes(app, database, settings)
    if console and settings.oidc_issuer:
        # Imported late: it loads PyJWT, and most servers have no identity provider.
        from mddbd.oidc.console import add_console_routes

        public |= add_console_routes(app, database, settings)
    yield app


@asynccontextmanager
async def open_mcp_app(
    database: Database, settings: Settings, monitor: Monitor
) -> AsyncIterator[web.Application]:
    public: set[str] = set()
    pages: set[str] = set()
    port = _PortOptions(
        name="mcp",
        render_error=errors.json_rpc_error,
        logs_requests=settings.log_requests or settings.mcp_logging_enabled,
        rate_limit=RateLimit.for_mcp(settings),
        require_auth=partial(require_mcp_auth, public_paths=public)
        if settings.mcp_requires_auth
        else None,
        origin_tokens=OriginTokens(database) if settings.console_enabled else None,
        page_paths=pages,
    )
    app = _create_app(port, database, settings, monitor)
    app[ROUTE_HINTS] = _MCP_PORT_HINTS
    if settings.auth_enabled:
        # Imported late: it loads PyJWT and Jinja, and most servers have no users.
        from mddbd.oauth import endpoints

        if not settings.http_enabled:
            await prepare_accounts(database, settings)
        endpoints.add_authorization_server(app, database, settings)
        public |= endpoints.API_PATHS
        pages |= endpoints.PAGE_PATHS
    if settings.oidc_issuer:
        from mddbd.oidc.consent import add_consent_routes

        pages |= add_consent_routes(app, database, settings)
    public |= pages
    mcp_settings = settings.model_copy(update={"api_mode": settings.mcp_mode})
    add_routes(app, [MCP_PORT_EVENTS_ROUTE], database, mcp_settings)
    async with open_endpoint(database, settings, monitor.observe_call) as endpoint:
        monitor.catalogue = endpoint.catalogue
        mcp_endpoint.add_routes(
            app,
            endpoint,
            identify=get_principal,
            admit_stream=_admit_mcp_stream,
            challenge_tool_call=partial(challenge_for_scope, endpoint.catalogue, settings),
            relative_message_url=bool(base_path(settings)),
            plain_json=True,
        )
        yield app


def _admit_mcp_stream(request: web.Request) -> None:
    try:
        request.app[CONNECTIONS].admit_stream(request)
    except Overloaded as error:
        raise mcp_endpoint.Overloaded(str(error)) from None


def _create_app(
    port: _PortOptions, database: Database, settings: Settings, monitor: Monitor
) -> web.Application:
    """Create an application, and install its middleware from the outermost to the innermost."""
    app = web.Application()
    app[CONNECTIONS] = monitor.connections
    app[TRUSTED_PROXIES] = settings.trusted_proxies
    monitor.install(app, logs_requests=port.logs_requests)
    app.on_shutdown.append(monitor.event_streams.on_shutdown)
    concurrency = ConcurrencyLimiter(
        settings.max_requests, monitor.connections, port.render_error, port.exempt_paths
    )
    concurrency.install(app)
    monitor.metrics.in_flight.labels(port.name).set_function(concurrency.__len__)
    app.middlewares.append(errors_as_json)
    install_cors(
        app,
        settings,
        requires_auth=port.require_auth is not None,
        tokens=port.origin_tokens,
        page_paths=port.page_paths,
    )
    limiter = port.rate_limit and RateLimiter(port.rate_limit, port.render_error, port.exempt_paths)
    if limiter:
        app.middlewares.append(limiter.before_auth)
        app.on_response_prepare.append(limiter.on_response_prepare)
    if port.require_auth:
        port.require_auth(app, database, settings)
    if limiter:
        app.middlewares.append(limiter.after_auth)
    return app
