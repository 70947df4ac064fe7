"""Registration of the route table as aiohttp handlers."""

import re
from dataclasses import replace
from functools import lru_cache
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from config.settings import Mode, Settings, variable_name
from mcp_endpoint import Limits
from mddbd.http.audit import record_reader_refusal, user_agent
from mddbd.http.auth import get_principal
from mddbd.limits import request_limits
from mddbd.operations.base import Access, Caller, Database, RequestT, ResultT
from mddbd.operations.status import allow_anonymous
from mddbd.rest import parsing
from mddbd.rest.client_name import client_name
from mddbd.rest.openapi import OPENAPI_CACHE, OpenApiCache
from mddbd.rest.route import ENABLED_ROUTES, Route, RouteCall
from mddbd.rest.routes import ROUTES
from storage.errors import Forbidden, Unauthorized


def enabled_routes(settings: Settings) -> list[Route[Any, Any]]:
    """Return the routes that the settings enable, without the access check of any made public."""
    return [
        replace(route, operation=allow_anonymous)
        if route.made_public_by and getattr(settings, route.made_public_by)
        else route
        for route in ROUTES
        if route.is_enabled(settings)
    ]


def disabled_route_hints(settings: Settings) -> dict[str, str]:
    """Map the path pattern of each disabled route to a hint that names the setting it needs."""
    return {
        re.sub(r"{\w+}", "*", route.path): f"it needs {variable_name(route.enabled_by)}"
        for route in ROUTES
        if route.enabled_by and not route.is_enabled(settings)
    }


def add_routes(
    app: web.Application, routes: list[Route[Any, Any]], database: Database, settings: Settings
) -> None:
    """Register a handler for each route. Paths are matched in the order given."""
    app[ENABLED_ROUTES], app[OPENAPI_CACHE] = routes, OpenApiCache()
    # aiohttp's default pattern for a path parameter would not match a value with braces.
    patterns = {route.path: route.path.replace("}", ":[^/]+}") for route in routes}
    resources = {path: app.router.add_resource(pattern) for path, pattern in patterns.items()}
    limits = request_limits(settings)
    for route in routes:
        handler = _make_handler(route, database, settings, limits)
        for method in _allowed_methods(route):
            resources[route.path].add_route(method, handler)


def _allowed_methods(route: Route[RequestT, ResultT]) -> set[str]:
    """Return a route's methods. MDDB accepts any, but here only a harmless read accepts several."""
    operation = route.operation
    if operation.writes or (route.method != "GET" and operation.access is not Access.READ):
        return {route.method}
    taken = {other.method for other in ROUTES if other.path == route.path} - {route.method}
    return ({"GET", "HEAD", "POST"} if route.method == "GET" else {"GET", "POST"}) - taken


def _make_handler(
    route: Route[RequestT, ResultT], database: Database, settings: Settings, limits: Limits
) -> Handler:
    mode, needs_client = (
        settings.api_mode or settings.mode,
        route.operation.writes or settings.audits,
    )
    read = route.read or parsing.json_reader(
        route.operation.request_type, limits, accepts_query=route.method in ("GET", "DELETE")
    )

    async def handle(http: web.Request) -> web.StreamResponse:
        principal, address = get_principal(http), http.remote or ""
        if principal is None:
            client = client_name(http.headers) if needs_client else None
            caller = _caller_without_auth(mode, settings.write_back, address, client)
        else:
            caller = Caller(
                "rest",
                mode,
                principal,
                settings.write_back,
                address=address,
                client=user_agent(http),
            )
        try:
            request = await read(http, settings)
        except (Unauthorized, Forbidden) as refusal:  # A reader may check a signature or an origin.
            if principal:
                await record_reader_refusal(database, http, principal, refusal)
            raise
        result = await database.call(route.operation, request, caller)
        response = await route.respond(result, RouteCall(http, request, caller, database, settings))
        if route.status != 200:
            response.set_status(route.status)
        return response

    return route.middleware(handle) if route.middleware else handle


@lru_cache(maxsize=256)
def _caller_without_auth(mode: Mode, write_back: bool, address: str, client: str | None) -> Caller:
    return Caller("rest", mode, None, write_back, address=address, client=client)
