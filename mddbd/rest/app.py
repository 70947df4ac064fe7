"""From the table of routes to aiohttp's handlers."""

import re
from dataclasses import replace
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from config.settings import Settings, variable_of
from mddbd.http.auth import principal_of
from mddbd.operations.base import Access, Caller, Database, RequestT, ResultT
from mddbd.operations.status import require_nothing
from mddbd.rest import parsing
from mddbd.rest.openapi import PUBLISHED, Published
from mddbd.rest.route import OFFERED, Call, Route
from mddbd.rest.routes import ROUTES


def offered_routes(settings: Settings) -> list[Route[Any, Any]]:
    return [
        replace(each, operation=require_nothing)
        if each.opened_by and getattr(settings, each.opened_by)
        else each
        for each in ROUTES
        if each.is_offered(settings)
    ]


def switched_off(settings: Settings) -> dict[str, str]:
    """By the pattern of its path, how to turn on each route that is not offered."""
    return {
        re.sub(r"{\w+}", "*", each.path): f"it needs {variable_of(each.switch)}"
        for each in ROUTES
        if each.switch and not each.is_offered(settings)
    }


def add_routes(
    app: web.Application, routes: list[Route[Any, Any]], database: Database, settings: Settings
) -> None:
    app[OFFERED], app[PUBLISHED] = routes, Published()
    # By default a part of a path could not hold braces.
    paths = {each.path: each.path.replace("}", ":[^/]+}") for each in routes}
    resources = {path: app.router.add_resource(pattern) for path, pattern in paths.items()}
    for route in routes:
        for method in _methods(route):
            resources[route.path].add_route(method, _handler(route, database, settings))


def _methods(route: Route[RequestT, ResultT]) -> set[str]:
    """MDDB takes any method. Here only a read, which is harmless, takes more than its own."""
    operation = route.operation
    if operation.writes or (route.method != "GET" and operation.access is not Access.READ):
        return {route.method}
    taken = {each.method for each in ROUTES if each.path == route.path} - {route.method}
    return ({"GET", "HEAD", "POST"} if route.method == "GET" else {"GET", "POST"}) - taken


def _handler(route: Route[RequestT, ResultT], database: Database, settings: Settings) -> Handler:
    mode = settings.api_mode or settings.mode
    read = route.read or parsing.reader(
        route.operation.request_type, settings, takes_a_url=route.method in ("GET", "DELETE")
    )

    async def handle(http: web.Request) -> web.StreamResponse:
        caller = Caller(
            "rest", mode, principal_of(http), settings.write_back, address=http.remote or ""
        )
        request = await read(http, settings)
        result = await database.call(route.operation, request, caller)
        response = await route.respond(result, Call(http, request, caller, database, settings))
        if route.status != 200:
            response.set_status(route.status)
        return response

    return route.around(handle) if route.around else handle
