"""The answer of `GET /metrics`: what this process has counted, and how the database is now."""

import asyncio
import heapq
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import hdrs, web
from prometheus_client import Metric, generate_latest
from prometheus_client.core import GaugeMetricFamily

from mddbd import __version__
from mddbd.operations.events.webhooks import ListWebhooks, WebhookList, list_webhooks
from mddbd.operations.operation import Nothing
from mddbd.operations.server.health import PATIENCE_SECONDS, Vitals, get_vitals
from mddbd.operations.server.protocol_state import ENDPOINT
from mddbd.operations.server.status import CollectionStats, GetStats, get_stats
from mddbd.rest.route import Call
from mddbd.service.monitor import MONITOR
from storage.concurrency.supervisor import current_supervisor
from storage.errors import Failure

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
            vitals = await call.database.call(get_vitals, Nothing(), ENDPOINT)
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
