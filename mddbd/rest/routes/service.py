"""The routes by which a process describes itself."""

from typing import Any

from aiohttp import web

from config.settings import Settings
from mddbd.operations.access.signing_in import inspect_server, require_sign_in
from mddbd.operations.meaning.upkeep import get_model
from mddbd.operations.operation import Nothing
from mddbd.operations.server.connecting import get_client_configs
from mddbd.operations.server.health import get_health
from mddbd.rest.answers import configuration, metrics, openapi, process
from mddbd.rest.answers.health import health_response, or_unhealthy
from mddbd.rest.route import JSON, Route, page


async def _unread(http: web.Request, settings: Settings) -> Nothing:
    """No cap or rate limit holds these routes back, so they neither await nor keep a body."""
    return Nothing()


SERVICE_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("GET", "/health", get_health, health_response, read=_unread, around=or_unhealthy),
    Route("GET", "/v1/health", get_health, health_response, read=_unread, around=or_unhealthy),
    Route(
        "GET",
        "/v1/config",
        get_model,
        configuration.configuration_response,
        own_summary="Show the settings of this process, and the revisions of MCP that it serves.",
        gives={JSON: configuration.Configuration},
    ),
    page("/v1/endpoints", require_sign_in, process.endpoints),
    page("/v1/system/info", inspect_server, process.system_info),
    page("/v1/mcp/clients", inspect_server, process.mcp_clients),
    Route("GET", "/v1/mcp/client-configs", get_client_configs),
    Route(
        "GET",
        "/metrics",
        inspect_server,
        metrics.metrics_response,
        read=_unread,
        switch="metrics",
        opened_by="metrics_public",
        own_summary="Give the metrics of this process and of the database, for Prometheus.",
        gives={"text/plain": str},
    ),
    Route(
        "GET",
        "/v1/openapi.json",
        require_sign_in,
        openapi.respond,
        own_summary="Describe the routes that this process serves, in OpenAPI 3.1.",
        gives={JSON: {"type": "object"}},
    ),
)
