"""Benchmarks of load and search speed, memory and disk. Each server runs alone."""

import secrets
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import orjson

from benchmarks import measures, workloads
from benchmarks.clients import PASSAGES, MddbClient, MeilisearchClient, SearchClient
from benchmarks.datasets import Document, Unavailable
from benchmarks.measures import Figures
from benchmarks.processes import Mddbd, ServerProcess, running, serving_mddbd
from tests.support.ports import free_port
from tests.support.postgres_cluster import postgres_programs, running_postgres

_BASELINES = Path(__file__).with_name("baselines")
_COLLECTION = "pages"
_WARM_UP_QUERIES = 50
_GETS = 1000
_MIB = 1 << 20


@dataclass
class Workload:
    """The documents that every server loads, and the queries that it then answers."""

    documents: Sequence[Document]
    query_count: int

    @cached_property
    def queries(self) -> list[str]:
        return workloads.queries(self.documents, _WARM_UP_QUERIES + self.query_count)

    @property
    def keys_to_get(self) -> list[str]:
        return [document.key for document in self.documents[: len(self.documents) // 2]]


def mddbd(workload: Workload, *, with_writes: bool = False) -> Figures:
    with serving_mddbd() as server:
        figures = _measure_mddbd(server, workload)
        return figures | (_calls_and_writes(server, workload) if with_writes else {})


def mddbd_on_postgres(workload: Workload) -> Figures:
    """Measure one replica. Memory excludes PostgreSQL's, and disk use includes its tables."""
    if not (programs := postgres_programs()):
        raise Unavailable("PostgreSQL is not installed")
    with (
        running_postgres(programs) as cluster,
        serving_mddbd({"MDDB_DATABASE_URL": cluster.url}) as server,
    ):
        figures = _measure_mddbd(server, workload)
        table_bytes = server.client.call("/v1/stats", method="GET")["databaseSize"]
        figures["disk / text"] += table_bytes / workloads.text_bytes(workload.documents)
        figures |= _search_beside_a_load(server.client, workload)
        return figures | _calls_and_writes(server, workload)


def meilisearch(workload: Workload, program: str) -> Figures:
    if not (path := shutil.which(program)):
        raise Unavailable(f"there is no program {program}")
    port = free_port()
    flags = [f"--http-addr=127.0.0.1:{port}", "--no-analytics", "--log-level=ERROR"]
    with running([str(Path(path).absolute()), *flags], [port]) as process:
        return _load_and_search(MeilisearchClient(f"http://127.0.0.1:{port}"), workload, process)


def stock_whoosh(workload: Workload) -> Figures:
    port = free_port()
    command = [sys.executable, str(_BASELINES / "stock_whoosh.py"), str(port)]
    with running(command, [port]) as process:
        return _load_and_search(MddbClient(f"http://127.0.0.1:{port}"), workload, process)


def sdk(workload: Workload) -> Figures:
    port = free_port()
    with running([sys.executable, str(_BASELINES / "sdk_tool.py"), str(port)], [port]):
        return _tool_calls(f"http://127.0.0.1:{port}", workload)


def at_url(workload: Workload, url: str, *, with_writes: bool = False) -> Figures:
    """Measure a running server in a new collection, which is deleted afterwards."""
    client, collection = MddbClient(url.rstrip("/")), f"bench-{secrets.token_hex(4)}"
    try:
        figures = _load(client, collection, workload)
        figures |= _search(client, collection, workload, "snippets")
        if with_writes:
            figures |= _gets(client, collection, workload) | _writes(client, collection, workload)
        return figures
    finally:
        client.reconnect()
        client.call("/v1/delete-collection", orjson.dumps({"collection": collection}))


def _measure_mddbd(server: Mddbd, workload: Workload) -> Figures:
    """Measure both formats. A restart between them keeps one from warming the other's caches."""
    process, client, _ = server
    figures = _load_and_search(MddbClient(client.url, PASSAGES), workload, process, "passages")
    figures["restart s"] = _restart_seconds(process, client, workload.queries[0])
    process.wait_until_idle()
    return figures | _search(client, _COLLECTION, workload, "snippets")


def _load_and_search(
    client: SearchClient, workload: Workload, process: ServerProcess, label: str = "snippets"
) -> Figures:
    figures = _load(client, _COLLECTION, workload)
    process.wait_until_idle()
    figures |= _search(client, _COLLECTION, workload, label)
    process.wait_until_idle()
    return figures | {
        "memory MiB": process.resident_bytes() / _MIB,
        "disk / text": process.disk_bytes() / workloads.text_bytes(workload.documents),
    }


def _load(client: SearchClient, collection: str, workload: Workload) -> Figures:
    seconds = measures.load_seconds(client, collection, workload.documents)
    return {"load s": seconds, "load documents/s": len(workload.documents) / seconds}


def _search(client: SearchClient, collection: str, workload: Workload, label: str) -> Figures:
    queries = workload.queries
    client.reconnect()
    measures.latency(client, collection, queries[:_WARM_UP_QUERIES])
    p50, p99, _ = measures.latency(client, collection, queries[_WARM_UP_QUERIES:])
    return {f"{label} p50 ms": p50, f"{label} p99 ms": p99}


def _calls_and_writes(server: Mddbd, workload: Workload) -> Figures:
    figures = _tool_calls(server.tools.url, workload) | _gets(server.client, _COLLECTION, workload)
    return figures | _writes(server.client, _COLLECTION, workload)


def _gets(client: MddbClient, collection: str, workload: Workload) -> Figures:
    """Read some documents that no tool call has read, and then read them again."""
    documents = workload.documents[len(workload.keys_to_get) :][:_GETS]
    client.reconnect()
    return {
        name: measures.get_milliseconds(client, collection, documents)
        for name in ("get p50 ms", "repeated get p50 ms")
    }


def _tool_calls(url: str, workload: Workload) -> Figures:
    rate = measures.tool_calls_per_second(f"{url}/mcp", _COLLECTION, workload.keys_to_get)
    return {"tool calls/s": rate}


def _writes(client: MddbClient, collection: str, workload: Workload) -> Figures:
    count = len(workload.documents)
    more, singles = workloads.generated(count, seed=2), workloads.generated(count // 4, seed=3)
    queries = workloads.queries(workload.documents, count)
    client.reconnect()
    during = measures.latency_during_load(client, collection, queries, collection, more)
    return {
        "snippets p99 ms during a load": during.p99,
        "longest search ms during a load": during.longest,
        "single writes/s": measures.writes_per_second(client, collection, singles),
    }


def _search_beside_a_load(client: MddbClient, workload: Workload) -> Figures:
    """Measure searches while another collection is loaded."""
    count = len(workload.documents)
    queries, others = (
        workloads.queries(workload.documents, count),
        workloads.generated(count, seed=4),
    )
    client.reconnect()
    during = measures.latency_during_load(client, _COLLECTION, queries, "other", others)
    client.call("/v1/delete-collection", orjson.dumps({"collection": "other"}))
    return {
        "snippets p99 ms beside a load": during.p99,
        "longest search ms beside a load": during.longest,
    }


def _restart_seconds(process: ServerProcess, client: MddbClient, query: str) -> float:
    def start_and_search() -> None:
        process.start()
        if not client.search(_COLLECTION, query):
            raise RuntimeError("the first search after a restart found nothing")

    process.stop()
    client.reconnect()
    return measures.time_seconds(start_and_search)
