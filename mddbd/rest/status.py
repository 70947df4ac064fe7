"""Status routes: the health check, and this process's config, routes, machine and MCP clients."""

import asyncio
import logging
import os
import platform
import socket
import time
from typing import Any

import orjson
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from pydantic import Field

from config.settings import Mode, Settings
from mcp_endpoint import ServedRevisions
from mcp_endpoint.versions import is_stateless_version
from mddbd import __version__
from mddbd.constants import HEALTH_TIMEOUT_SECONDS
from mddbd.http.concurrency_limit import CONCURRENCY_LIMITER
from mddbd.http.errors import json_response
from mddbd.http.monitoring import MONITOR
from mddbd.operations.base import Access, Result
from mddbd.operations.semantic.embeddings import ChunkingConfig, EmbeddingModelView
from mddbd.operations.status import (
    HealthStatus,
)
from mddbd.rest.route import ENABLED_ROUTES, RouteCall, object_response
from storage.errors import Indexing, Unavailable, Unreachable

logger = logging.getLogger(__name__)

_GENERIC_HEALTH_ERROR = "the database cannot be read: see the server's log"


class ListenerConfig(Result):
    """Whether a protocol is served, and at which address."""

    enabled: bool = False
    addr: str = ""


class McpListenerConfig(ListenerConfig):
    """Whether and where MCP is served, and in which protocol revisions."""

    stdio: bool
    revision: str
    supported_revisions: list[str]
    revision_pinned: bool
    handshake_revision: str | None
    public_url: str | None


class ProtocolsConfig(Result):
    """Each protocol's listener. gRPC and HTTP/3 are always off, but MDDB's clients expect them."""

    http: ListenerConfig
    mcp: McpListenerConfig
    grpc: ListenerConfig
    http3: ListenerConfig


class ServerConfig(Result):
    """The settings of this process, and the embedding model in use."""

    version: str
    database_path: str
    mode: Mode
    protocols: ProtocolsConfig
    auth_enabled: bool
    metrics_enabled: bool
    search_stats_enabled: bool
    chunk_config: ChunkingConfig
    vector_config: EmbeddingModelView | None


class HttpEndpoint(Result):
    method: str
    path: str
    description: str
    requires_auth: bool


class NamedEndpoint(Result):
    """An endpoint that is called by name, such as an MCP tool."""

    name: str
    description: str


class EndpointList(Result):
    http: list[HttpEndpoint]
    grpc: list[NamedEndpoint]
    mcp: list[NamedEndpoint]


class SystemInfo(Result):
    hostname: str
    os: str
    arch: str
    num_cpu: int | None = Field(serialization_alias="numCPU")
    python_version: str
    version: str
    uptime_seconds: int
    memory_total: int = Field(description="The machine's physical memory, in bytes.")
    memory_used: int | None = Field(description="This process's resident bytes, on Linux.")
    num_tasks: int = Field(description="The number of tasks on the event loop.")
    cpu_usage_percent: float = Field(
        description="Average CPU use since start-up, as a percentage of one core."
    )


class McpClientView(Result):
    """A recent client of the MCP port."""

    name: str
    version: str
    revision: str
    uses_handshake: bool
    user_agent: str
    address: str
    principal: str
    first_seen: int
    last_seen: int
    requests: int
    refused: bool = Field(description="Whether this server refuses the client's revision.")


class McpClientList(Result):
    clients: list[McpClientView]


async def health_response(health: HealthStatus, call: RouteCall[Any]) -> web.Response:
    return await object_response(health.with_local_workers(), call)


def report_unhealthy(check: Handler) -> Handler:
    """Wrap the health check, so that a failure or a timeout is a 503 that gives the status.

    The route is public, so a cause that may name a file path is logged and not returned.
    """

    async def handle(http: web.Request) -> web.StreamResponse:
        if http.app[CONCURRENCY_LIMITER].is_stopping:
            return _unhealthy_response("stopping", "the server is stopping")
        try:
            async with asyncio.timeout(HEALTH_TIMEOUT_SECONDS):
                return await check(http)
        except Indexing as indexing:
            return _unhealthy_response("warming_up", str(indexing))
        except (Unavailable, TimeoutError) as error:
            logger.error("the health check failed: %s", str(error) or "it timed out")
            cause = str(error) if isinstance(error, Unreachable) else _GENERIC_HEALTH_ERROR
            return _unhealthy_response("unhealthy", cause)

    return handle


def _unhealthy_response(status: str, error: str) -> web.Response:
    body = {"status": status, "error": error, "code": Unavailable.code}
    response = json_response(orjson.dumps(body), 503)
    response.headers[hdrs.RETRY_AFTER] = "1"
    return response


async def config_response(model: EmbeddingModelView, call: RouteCall[Any]) -> web.Response:
    return await object_response(_describe_config(call.settings, model), call)


def _describe_config(settings: Settings, model: EmbeddingModelView) -> ServerConfig:
    revisions = ServedRevisions(settings.mcp_protocol_version)
    mcp = McpListenerConfig(
        enabled=settings.mcp_enabled,
        addr=str(settings.mcp_address),
        stdio=settings.mcp_stdio,
        revision=revisions.newest,
        supported_revisions=list(revisions.supported),
        revision_pinned=revisions.pinned,
        handshake_revision=revisions.handshake,
        public_url=settings.public_url,
    )
    http = ListenerConfig(enabled=settings.http_enabled, addr=str(settings.rest_address))
    return ServerConfig(
        version=__version__,
        database_path=settings.database_name,
        mode=settings.mode,
        protocols=ProtocolsConfig(
            http=http, mcp=mcp, grpc=ListenerConfig(), http3=ListenerConfig()
        ),
        auth_enabled=settings.auth_enabled,
        metrics_enabled=settings.metrics,
        search_stats_enabled=settings.search_stats,
        chunk_config=ChunkingConfig(chunk_size=settings.embedding_chunk_size, max_tokens=None),
        vector_config=model if model.enabled else None,
    )


def list_endpoints(call: RouteCall[Any]) -> EndpointList:
    """List the routes that this process serves, and the tools that it offers you."""
    routes = [
        HttpEndpoint(
            method=route.method,
            path=route.path,
            description=route.summary,
            requires_auth=call.settings.auth_enabled
            and route.operation.access is not Access.ANYONE,
        )
        for route in call.http.app[ENABLED_ROUTES]
    ]
    catalogue = call.http.app[MONITOR].catalogue
    tools = [
        NamedEndpoint(name=tool.name, description=tool.description)
        for tool in catalogue.tools.values()
        if catalogue.audience is None or catalogue.audience.lists(tool, call.caller.principal)
    ]
    return EndpointList(http=routes, grpc=[], mcp=tools)


def describe_system(call: RouteCall[Any]) -> SystemInfo:
    """Describe this process and its machine."""
    monitor = call.http.app[MONITOR]
    uptime = time.monotonic() - monitor.started_at
    usage = {metric.name: metric.samples[0].value for metric in monitor.metrics.process.collect()}
    resident = usage.get("process_resident_memory_bytes")
    return SystemInfo(
        hostname=socket.gethostname(),
        os=platform.system().lower(),
        arch=platform.machine(),
        num_cpu=os.cpu_count(),
        python_version=platform.python_version(),
        version=__version__,
        uptime_seconds=int(uptime),
        memory_total=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        memory_used=None if resident is None else int(resident),
        num_tasks=len(asyncio.all_tasks()),
        cpu_usage_percent=round(100 * (time.process_time() - monitor.cpu_at_start) / uptime, 1),
    )


def list_mcp_clients(call: RouteCall[Any]) -> McpClientList:
    """List the MCP port's recent clients, with the protocol revision that each uses."""
    return McpClientList(
        clients=[
            McpClientView(
                **client._asdict(),
                uses_handshake=not is_stateless_version(client.revision),
                first_seen=int(visits.first_seen),
                last_seen=int(visits.last_seen),
                requests=visits.requests,
                refused=visits.is_refused,
            )
            for client, visits in call.http.app[MONITOR].clients.latest_first()
        ]
    )
