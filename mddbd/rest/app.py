"""From the table of routes to aiohttp's handlers."""

from dataclasses import replace
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from config.settings import Settings
from mcp_endpoint import parse_json, read_body
from mddbd.auth.gate import principal_of
from mddbd.limits import limits_of
from mddbd.operations.arguments import CAMEL_CASE, given_fields, validate
from mddbd.operations.operation import Access, Caller, Database, RequestT, ResultT
from mddbd.operations.server.health import require_nothing
from mddbd.rest.answers.openapi import PUBLISHED, Published
from mddbd.rest.requests.query_string import with_parameters, with_path
from mddbd.rest.route import OFFERED, Call, Route
from mddbd.rest.routes.table import ROUTES
from storage.concurrency.offload import offload_if
from storage.errors import Invalid

_INLINE_BYTES = 64 * 1024


def offered_routes(settings: Settings) -> list[Route[Any, Any]]:
    return [
        replace(each, operation=require_nothing)
        if each.opened_by and getattr(settings, each.opened_by)
        else each
        for each in ROUTES
        if each.is_offered(settings)
    ]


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
    limits = limits_of(settings)
    request_type = route.operation.request_type
    mode = settings.api_mode or settings.mode
    takes_a_url = route.method in ("GET", "DELETE")

    def parse(body: bytes, http: web.Request) -> RequestT:
        if not body and not takes_a_url and request_type.model_fields:
            raise Invalid(f"{route.path} takes a JSON object as its body, and there is none")
        data = parse_json(body, limits) if body else {}
        if http.query_string:
            data = with_parameters(data, http.query.items(), request_type, CAMEL_CASE)
        if http.match_info and isinstance(data, dict):
            data = with_path(data, http.match_info)
        given = given_fields(request_type, data, CAMEL_CASE, max_items=settings.max_batch_documents)
        return validate(request_type, given, CAMEL_CASE)

    async def read_json(http: web.Request, settings: Settings) -> RequestT:
        if http.query_string and not takes_a_url:
            raise Invalid(f"{route.path} takes its fields in a JSON body, not in the URL")
        body = await read_body(http, limits.message_bytes, limits.body_seconds)
        return await offload_if(len(body) > _INLINE_BYTES, lambda: parse(body, http))

    read = route.read or read_json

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
