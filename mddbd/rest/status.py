"""The answer of `GET /v1/config`, which describes this process and the model in use.

The answers of the health check.

The answer of `GET /metrics`: what this process has counted, and how the database is now.

What a process says of its routes, its machine and its clients.
"""

import asyncio
import heapq
import logging
import os
import platform
import socket
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import orjson
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily
from pydantic import Field

from config.settings import Mode, Settings
from mcp_endpoint import ServedRevisions
from mcp_endpoint.versions import STATELESS_REVISION
from mddbd import __version__
from mddbd.http.errors import json_response
from mddbd.http.monitoring import MONITOR
from mddbd.http.rate_limit import TRAFFIC
from mddbd.operations.base import Access, EmptyRequest, Result
from mddbd.operations.mcp_state import ENDPOINT
from mddbd.operations.semantic.embeddings import Chunking, ModelInUse
from mddbd.operations.status import (
    PATIENCE_SECONDS,
    CollectionStats,
    GetStats,
    Health,
    Vitals,
    get_stats,
    get_vitals,
)
from mddbd.operations.webhooks import ListWebhooks, WebhookList, list_webhooks
from mddbd.rest.route import OFFERED, Call, as_object
from storage.errors import Failure, Indexing, Unavailable, Unreachable
from storage.supervisor import current_supervisor


class Listener(Result):
    enabled: bool = False
    addr: str = ""


class McpListener(Listener):
    stdio: bool
    revision: str
    supported_revisions: list[str]
    revision_pinned: bool
    handshake_revision: str | None


class Protocols(Result):
    """MDDB's clients expect to be told of gRPC and HTTP/3, which mddbd does not have."""

    http: Listener
    mcp: McpListener
    grpc: Listener
    http3: Listener


class Configuration(Result):
    version: str
    database_path: str
    mode: Mode
    protocols: Protocols
    auth_enabled: bool
    metrics_enabled: bool
    search_stats_enabled: bool
    chunk_config: Chunking
    vector_config: ModelInUse | None


async def configuration_response(model: ModelInUse, call: Call[Any]) -> web.Response:
    return await as_object(_described(call.settings, model), call)


def _described(settings: Settings, model: ModelInUse) -> Configuration:
    revisions = ServedRevisions(settings.mcp_protocol_version)
    mcp = McpListener(
        enabled=settings.mcp_enabled,
        addr=str(settings.mcp_address),
        stdio=settings.mcp_stdio,
        revision=revisions.newest,
        supported_revisions=list(revisions.supported),
        revision_pinned=revisions.pinned,
        handshake_revision=revisions.handshake,
    )
    http = Listener(enabled=settings.http_enabled, addr=str(settings.rest_address))
    return Configuration(
        version=__version__,
        database_path=settings.database_name,
        mode=settings.mode,
        protocols=Protocols(http=http, mcp=mcp, grpc=Listener(), http3=Listener()),
        auth_enabled=settings.auth_enabled,
        metrics_enabled=settings.metrics,
        search_stats_enabled=settings.search_stats,
        chunk_config=Chunking(chunk_size=settings.embedding_chunk_size, max_tokens=None),
        vector_config=model if model.enabled else None,
    )


logger = logging.getLogger(__name__)

_UNEXPLAINED = "the database cannot be read: see the server's log"


async def health_response(health: Health, call: Call[Any]) -> web.Response:
    return await as_object(health.with_local_workers(), call)


def or_unhealthy(check: Handler) -> Handler:
    """Anyone may ask, so a cause that may name a path goes to the log and not to them."""

    async def handle(http: web.Request) -> web.StreamResponse:
        if http.app[TRAFFIC].is_stopping:
            return _unwell("stopping", "the server is stopping")
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await check(http)
        except Indexing as indexing:
            return _unwell("warming_up", str(indexing))
        except (Unavailable, TimeoutError) as error:
            logger.error("the health check failed: %s", str(error) or "there was no answer in time")
            cause = str(error) if isinstance(error, Unreachable) else _UNEXPLAINED
            return _unwell("unhealthy", cause)

    return handle


def _unwell(status: str, error: str) -> web.Response:
    body = {"status": status, "error": error, "code": Unavailable.code}
    response = json_response(orjson.dumps(body), 503)
    response.headers[hdrs.RETRY_AFTER] = "1"
    return response


MAX_COLLECTIONS = 1000

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True, slots=True)
class _Collected:
    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


async def metrics_response(_: object, call: Call[Any]) -> web.Response:
    monitor = call.http.app[MONITOR]
    info = GaugeMetricFamily("mddb_info", "Always 1.", labels=["mode", "version"])
    info.add_metric([call.settings.mode, __version__], 1)
    uptime = _gauge("uptime_seconds", "Since start-up.", time.monotonic() - monitor.started_at)
    async with monitor.scraping:
        found = [info, uptime, *await _of_the_database(call), *monitor.metrics.registry.collect()]
        body = await asyncio.to_thread(generate_latest, _Collected(found))
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: _TEXT_FORMAT})


async def _of_the_database(call: Call[Any]) -> list[Metric]:
    """The process's own figures are still wanted when the database has none to give."""
    found: list[Metric] = []
    failing_workers = set(current_supervisor().failing)
    with suppress(Failure, TimeoutError):
        async with asyncio.timeout(PATIENCE_SECONDS):
            vitals = await call.database.call(get_vitals, EmptyRequest(), ENDPOINT)
            failing_workers.update(vitals.failing_workers)
            found += _of_vitals(vitals)
            found += _of_webhooks(await call.database.call(list_webhooks, ListWebhooks(), ENDPOINT))
            if call.caller.rights.is_admin:
                stats = await call.database.call(get_stats, GetStats(), call.caller)
                found += _of_collections(stats.collections)
    is_up = _gauge("database_up", "Whether the database can be read.", bool(found))
    return [is_up, _of_workers(failing_workers), *found]


def _of_workers(failing: Iterable[str]) -> Metric:
    family = GaugeMetricFamily(
        "mddb_worker_failing", "1 for each background worker that is failing.", labels=["worker"]
    )
    for name in sorted(failing):
        family.add_metric([name], 1)
    return family


def _of_vitals(vitals: Vitals) -> Iterator[Metric]:
    yield _gauge("database_size_bytes", "The database's size.", vitals.database_size)
    yield _gauge("writes_failing", "Whether the last write failed.", vitals.writes_are_failing)
    yield _gauge("text_index_ready", "Whether search can answer.", vitals.index_is_ready)
    yield _gauge("text_index_backlog", "What is still to be indexed.", vitals.index_backlog)
    yield _gauge(
        "embedding_provider_configured", "Whether there is a model.", bool(vitals.embedding)
    )
    if embedding := vitals.embedding:
        yield _gauge("vector_index_ready", "Whether the vectors are loaded.", embedding.is_ready)
        yield _gauge("embedding_queue_size", "Documents still to be embedded.", embedding.backlog)
        yield _gauge("embedding_failing", "Whether the model fails.", bool(embedding.trouble))


def _of_webhooks(listed: WebhookList) -> Iterator[Metric]:
    stalled = sum(each.state != "active" for each in listed.webhooks)
    yield _gauge("webhooks_total", "Webhooks.", len(listed.webhooks))
    yield _gauge("webhooks_stalled", "Those that are retrying or suspended.", stalled)


def _of_collections(collections: list[CollectionStats]) -> Iterator[Metric]:
    largest = heapq.nlargest(MAX_COLLECTIONS, collections, key=lambda each: each.document_count)
    for name, meaning, field in (
        ("mddb_documents_total", "Documents.", "document_count"),
        ("mddb_revisions_total", "Revisions.", "revision_count"),
        ("mddb_meta_indices_total", "Values of meta.", "meta_index_count"),
    ):
        family = GaugeMetricFamily(name, meaning, labels=["collection"])
        for each in largest:
            family.add_metric([each.name], getattr(each, field))
        yield family


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"mddb_{name}", meaning, value)


class HttpEndpoint(Result):
    method: str
    path: str
    description: str
    requires_auth: bool


class NamedEndpoint(Result):
    name: str
    description: str


class Endpoints(Result):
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
    memory_total: int = Field(description="The machine's, in bytes.")
    memory_used: int | None = Field(description="This process's resident bytes, on Linux.")
    num_tasks: int = Field(description="Of the event loop.")
    cpu_usage_percent: float = Field(description="Of one core, on average since start-up.")


class McpClient(Result):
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


class McpClients(Result):
    clients: list[McpClient]


def endpoints(call: Call[Any]) -> Endpoints:
    """List the routes that this process serves, and the tools that it offers you."""
    routes = [
        HttpEndpoint(
            method=each.method,
            path=each.path,
            description=each.summary,
            requires_auth=call.settings.auth_enabled and each.operation.access is not Access.ANYONE,
        )
        for each in call.http.app[OFFERED]
    ]
    catalogue = call.http.app[MONITOR].catalogue
    tools = [
        NamedEndpoint(name=each.name, description=each.description)
        for each in catalogue.tools.values()
        if catalogue.audience is None or catalogue.audience.lists(each, call.caller.principal)
    ]
    return Endpoints(http=routes, grpc=[], mcp=tools)


def system_info(call: Call[Any]) -> SystemInfo:
    """Describe this process and its machine."""
    monitor = call.http.app[MONITOR]
    uptime = time.monotonic() - monitor.started_at
    usage = {each.name: each.samples[0].value for each in monitor.metrics.process.collect()}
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


def mcp_clients(call: Call[Any]) -> McpClients:
    """List the latest clients of the MCP port, with the revision that each speaks."""
    return McpClients(
        clients=[
            McpClient(
                **client._asdict(),
                uses_handshake=client.revision != STATELESS_REVISION,
                first_seen=int(visits.first_seen),
                last_seen=int(visits.last_seen),
                requests=visits.requests,
            )
            for client, visits in call.http.app[MONITOR].clients.latest_first()
        ]
    )
