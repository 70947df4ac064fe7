"""Prometheus metrics at `GET /metrics`: this process's counters, and gauges of the database."""

import asyncio
import heapq
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aiohttp import hdrs, web
from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from mddbd import __version__
from mddbd.constants import HEALTH_TIMEOUT_SECONDS
from mddbd.http.monitoring import MONITOR
from mddbd.operations.base import EmptyRequest
from mddbd.operations.mcp_state import ENDPOINT
from mddbd.operations.status import (
    CollectionStats,
    GetStats,
    HealthDetails,
    get_health_details,
    get_stats,
)
from mddbd.operations.webhooks import ListWebhooks, WebhookList, list_webhooks
from mddbd.reranking.types import RerankerStatus
from mddbd.rest.route import RouteCall
from storage.errors import Failure
from storage.supervisor import current_supervisor

_MAX_COLLECTIONS = 1000
"""Only this many of the largest collections get series of their own, to bound cardinality."""

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"


@dataclass(frozen=True, slots=True)
class _StaticCollector:
    """A Prometheus collector of metrics that have already been gathered."""

    metrics: list[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.metrics


async def metrics_response(_: object, call: RouteCall[Any]) -> web.Response:
    monitor = call.http.app[MONITOR]
    info = GaugeMetricFamily("mddb_info", "Always 1.", labels=["mode", "version"])
    info.add_metric([call.settings.mode, __version__], 1)
    uptime = _gauge(
        "uptime_seconds", "Seconds since start-up.", time.monotonic() - monitor.started_at
    )
    async with monitor.scrape_lock:
        metrics = [
            info,
            uptime,
            *await _collect_database_metrics(call),
            *monitor.metrics.registry.collect(),
        ]
        body = await asyncio.to_thread(generate_latest, _StaticCollector(metrics))
    return web.Response(body=body, headers={hdrs.CONTENT_TYPE: _TEXT_FORMAT})


async def _collect_database_metrics(call: RouteCall[Any]) -> list[Metric]:
    """Collect what the database can report. Its failure must not lose the process's metrics."""
    metrics: list[Metric] = []
    failing_workers = set(current_supervisor().failing)
    stuck_workers = set(current_supervisor().stuck)
    with suppress(Failure, TimeoutError):
        async with asyncio.timeout(HEALTH_TIMEOUT_SECONDS):
            health = await call.database.call(get_health_details, EmptyRequest(), ENDPOINT)
            failing_workers.update(health.failing_workers)
            stuck_workers.update(health.stuck_workers)
            metrics += _health_gauges(health)
            metrics += _rerank_metrics(health.reranker) if health.reranker else []
            metrics += _webhook_gauges(
                await call.database.call(list_webhooks, ListWebhooks(), ENDPOINT)
            )
            if call.caller.rights.is_admin:
                stats = await call.database.call(get_stats, GetStats(), ENDPOINT)
                metrics += _collection_gauges(stats.collections)
    is_up = _gauge("database_up", "Whether the database can be read.", bool(metrics))
    workers = _worker_gauge("failing", failing_workers), _worker_gauge("stuck", stuck_workers)
    return [is_up, *workers, *metrics]


def _worker_gauge(state: str, names: Iterable[str]) -> Metric:
    family = GaugeMetricFamily(
        f"mddb_worker_{state}", f"1 for each background worker that is {state}.", labels=["worker"]
    )
    for name in sorted(names):
        family.add_metric([name], 1)
    return family


def _health_gauges(health: HealthDetails) -> Iterator[Metric]:
    yield _gauge("database_size_bytes", "The database's size.", health.database_size)
    yield _gauge("writes_failing", "Whether the last write failed.", bool(health.write_failure))
    if (backed_up_at := health.backups.last_good_at) is not None:
        age = max(time.time() - backed_up_at, 0)
        yield _gauge("backup_age_seconds", "The age of the newest verified backup.", age)
    yield _gauge(
        "backup_failing", "Whether the last scheduled backup failed.", health.backups.is_failing
    )
    yield _gauge(
        "backup_overdue", "Whether a scheduled backup is overdue.", health.backups.is_overdue
    )
    yield CounterMetricFamily(
        "mddb_audit_events_dropped",
        "Audit events lost to a full buffer.",
        health.audit_events_dropped,
    )
    yield _gauge("text_index_ready", "Whether full-text search is ready.", health.index_is_ready)
    yield _gauge(
        "text_index_backlog", "The backlog of the full-text indexer.", health.index_backlog
    )
    yield _gauge(
        "embedding_provider_configured",
        "Whether an embedding model is configured.",
        bool(health.embedding),
    )
    if embedding := health.embedding:
        yield _gauge("vector_index_ready", "Whether the vectors are loaded.", embedding.is_ready)
        yield _gauge("embedding_queue_size", "Documents still to be embedded.", embedding.backlog)
        yield _gauge(
            "embedding_failing", "Whether the embedding model is failing.", bool(embedding.error)
        )


def _rerank_metrics(status: RerankerStatus) -> Iterator[Metric]:
    yield _gauge("rerank_ready", "Whether the reranking model is loaded.", status.is_ready)
    yield _gauge("rerank_failing", "Whether the reranking model is failing.", bool(status.error))
    searches = CounterMetricFamily(
        "mddb_rerank_searches", "Searches that were to be reranked.", labels=["outcome"]
    )
    for outcome, count in status.outcomes.items():
        searches.add_metric([outcome], count)
    yield searches


def _webhook_gauges(listing: WebhookList) -> Iterator[Metric]:
    stalled = sum(webhook.state != "active" for webhook in listing.webhooks)
    yield _gauge("webhooks_total", "Webhooks.", len(listing.webhooks))
    yield _gauge("webhooks_stalled", "Webhooks that are retrying or suspended.", stalled)


def _collection_gauges(collections: list[CollectionStats]) -> Iterator[Metric]:
    largest = heapq.nlargest(_MAX_COLLECTIONS, collections, key=lambda stats: stats.document_count)
    for name, help_text, field in (
        ("mddb_documents_total", "Documents.", "document_count"),
        ("mddb_revisions_total", "Revisions.", "revision_count"),
        ("mddb_meta_indices_total", "Indexed meta values.", "meta_index_count"),
    ):
        family = GaugeMetricFamily(name, help_text, labels=["collection"])
        for stats in largest:
            family.add_metric([stats.name], getattr(stats, field))
        yield family


def _gauge(name: str, help_text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"mddb_{name}", help_text, value)
