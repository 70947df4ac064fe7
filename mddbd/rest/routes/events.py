"""The routes of events and webhooks."""

from dataclasses import replace
from typing import Any

from aiohttp import web

from config.settings import Settings
from mddbd.operations.arguments import from_camel_case
from mddbd.operations.events import webhooks
from mddbd.operations.events.following import FollowEvents, follow_events
from mddbd.rest.answers import event_stream
from mddbd.rest.requests.query_string import with_parameters
from mddbd.rest.route import JSON, Route, as_array


async def _read_beside_the_key(http: web.Request, settings: Settings) -> FollowEvents:
    """The MCP port takes a key in the URL."""
    parameters = [(name, text) for name, text in http.query.items() if name != "api_key"]
    return from_camel_case(FollowEvents, with_parameters({}, parameters, FollowEvents))


_EVENTS = Route(
    "GET",
    "/v1/events",
    follow_events,
    event_stream.stream_events,
    gives={event_stream.MEDIA_TYPE: str},
)

EVENTS_ON_THE_MCP_PORT = replace(_EVENTS, path="/events", read=_read_beside_the_key)

EVENT_ROUTES: tuple[Route[Any, Any], ...] = (
    _EVENTS,
    Route("POST", "/v1/webhooks", webhooks.register_webhook),
    Route(
        "GET",
        "/v1/webhooks",
        webhooks.list_webhooks,
        as_array("webhooks"),
        gives={JSON: list[webhooks.WebhookView]},
    ),
    Route("POST", "/v1/webhooks/delete", webhooks.delete_webhook),
)
