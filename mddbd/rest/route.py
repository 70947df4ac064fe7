"""The declaration of a route: an operation, with how its request and response look in HTTP."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, get_type_hints

from aiohttp import web
from aiohttp.typedefs import Handler

from config.settings import Settings
from mddbd.http.errors import json_response
from mddbd.operations.base import Caller, Database, Operation, RequestT, Result, ResultT

JSON = "application/json"
BINARY_SCHEMA = {"type": "string", "format": "binary"}

Content = Mapping[str, object]
"""Describes a body for OpenAPI: maps each media type to a Python type or a JSON Schema."""


@dataclass(frozen=True, slots=True)
class RouteCall(Generic[RequestT]):
    """The context that a responder gets, once the route's operation has been performed."""

    http: web.Request
    request: RequestT
    caller: Caller
    database: Database
    settings: Settings


async def object_response(result: Result, call: RouteCall[Any]) -> web.Response:
    """Respond with the result as a JSON object. This is the default responder."""
    serializer = result.__pydantic_serializer__
    return json_response(serializer.to_json(result, by_alias=True, exclude_none=True))


@dataclass(frozen=True, slots=True)
class Route(Generic[RequestT, ResultT]):
    """How one operation is exposed at an HTTP method and path."""

    method: str
    path: str
    """The path, in which each `{name}` is a field of the request."""
    operation: Operation[RequestT, ResultT]
    """The operation runs first, so its access check also guards whatever `respond` does."""
    respond: Callable[[ResultT, RouteCall[RequestT]], Awaitable[web.StreamResponse]] = (
        object_response
    )
    status: int = 200
    read: Callable[[web.Request, Settings], Awaitable[RequestT]] | None = None
    """The reader, for a request that the default JSON reader cannot parse."""
    enabled_by: str | None = None
    """The setting that must be on for the route to exist."""
    made_public_by: str | None = None
    """The setting that lets anyone call a route whose operation is only an access check."""
    middleware: Callable[[Handler], Handler] | None = None
    """Wraps the handler, for a route that has its own response when its operation fails."""
    summary_override: str | None = None
    request_content: Content | None = None
    """The request body for OpenAPI, if the route has its own reader."""
    response_content: Content | None = None
    """The response body for OpenAPI, if it is not the operation's result."""

    @property
    def summary(self) -> str:
        return self.summary_override or self.operation.summary

    def is_enabled(self, settings: Settings) -> bool:
        return self.enabled_by is None or bool(getattr(settings, self.enabled_by))


ENABLED_ROUTES = web.AppKey[list[Route[Any, Any]]]("enabled_routes")
"""The routes that an application serves."""


def only_if(setting: str, *routes: Route[Any, Any]) -> list[Route[Any, Any]]:
    """Return the routes, made to exist only while the setting is on."""
    return [replace(route, enabled_by=setting) for route in routes]


def process_route(
    path: str, access_check: Operation[Any, Any], describe: Callable[[RouteCall[Any]], Result]
) -> Route[Any, Any]:
    """Make a GET route about this process, documented by the docstring and type of `describe`."""

    async def respond(_: Result, call: RouteCall[Any]) -> web.Response:
        return await object_response(describe(call), call)

    return Route(
        "GET",
        path,
        access_check,
        respond,
        summary_override=describe.__doc__,
        response_content={JSON: get_type_hints(describe)["return"]},
    )
