"""How an operation is offered as a route."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, get_type_hints

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from config.settings import Settings
from mddbd.http.errors import json_response
from mddbd.operations.base import Caller, Database, Operation, RequestT, Result, ResultT

JSON = "application/json"

Content = Mapping[str, object]
"""By media type, what a body holds: a Python type, or a JSON Schema."""


@dataclass(frozen=True, slots=True)
class Call(Generic[RequestT]):
    """A request whose operation has been performed."""

    http: web.Request
    request: RequestT
    caller: Caller
    database: Database
    settings: Settings


async def as_object(result: Result, call: Call[Any]) -> web.Response:
    serializer = result.__pydantic_serializer__
    return json_response(serializer.to_json(result, by_alias=True, exclude_none=True))


def as_array(field: str) -> Callable[[Result, Call[Any]], Awaitable[web.Response]]:
    """Answers with one list of the result, bare."""

    async def respond(result: Result, call: Call[Any]) -> web.Response:
        dumped = result.model_dump(include={field}, by_alias=True, exclude_none=True)
        return json_response(orjson.dumps(*dumped.values()))

    return respond


@dataclass(frozen=True, slots=True)
class Route(Generic[RequestT, ResultT]):
    method: str
    path: str
    """`{name}` in it is a field of the request."""
    operation: Operation[RequestT, ResultT]
    """Is performed first, so its access class guards whatever `respond` goes on to do."""
    respond: Callable[[ResultT, Call[RequestT]], Awaitable[web.StreamResponse]] = as_object
    status: int = 200
    read: Callable[[web.Request, Settings], Awaitable[RequestT]] | None = None
    """For a body that is not JSON."""
    switch: str | None = None
    """The setting that must be on for the route to exist."""
    opened_by: str | None = None
    """The setting that lets anyone call a page, in spite of its guard."""
    around: Callable[[Handler], Handler] | None = None
    """For a route that has its own answer when its operation fails."""
    own_summary: str | None = None
    takes: Content | None = None
    """What `read` reads, for OpenAPI."""
    gives: Content | None = None
    """What `respond` answers with, if that is not the operation's result."""

    @property
    def summary(self) -> str:
        return self.own_summary or self.operation.summary

    def is_offered(self, settings: Settings) -> bool:
        return self.switch is None or bool(getattr(settings, self.switch))


OFFERED = web.AppKey[list[Route[Any, Any]]]("offered")
"""The routes that an application serves."""


def page(
    path: str,
    guard: Operation[Any, Any],
    describe: Callable[[Call[Any]], Result],
    switch: str | None = None,
) -> Route[Any, Any]:
    """A route about this process, from a function's docstring and annotations."""

    async def respond(_: Result, call: Call[Any]) -> web.Response:
        return await as_object(describe(call), call)

    gives = {JSON: get_type_hints(describe)["return"]}
    return Route(
        "GET", path, guard, respond, switch=switch, own_summary=describe.__doc__, gives=gives
    )
