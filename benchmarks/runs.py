"""The benchmark runs. Each measures one server, and returns its figures by name."""

import secrets
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from benchmarks import measures, workloads
from benchmarks.clients import MddbClient, MeilisearchClient, SearchClient
from benchmarks.processes import ServerProcess, running
from benchmarks.workloads import Document
from tests.support.ports import free_port
from tests.support.postgres_cluster import running_postgres

Figures = dict[str, float]

_BASELINES = Path(__file__).with_name("baselines")
_WARM_UP_QUERIES = 50
_MIB = 1 << 20


@dataclass
class Inputs:
    count: int
    query_count: int
    data: Path | None
    """The directory of test data. Without it, the benchmarks that need it are skipped."""

    @cached_property
    def generated(self) -> list[Document]:
        return workloads.generated(self.count)

    @cached_property
    def corpus(self) -> list[Document]:
        return workloads.corpus(self.data) if self.data else []

    def queries(self, documents: Sequence[Document]) -> list[str]:
        return workloads.queries(documents, _WARM_UP_QUERIES + self.query_count)

    @property
    def keys_to_get(self) -> list[str]:
        return [document.key for document in self.generated[: self.count // 2]]


class _Mddbd(NamedTuple):
    process: ServerProcess
    client: MddbClient
    mcp_url: str


def mddbd(inputs: Inputs) -> Figures:
    figures = _on_generated_documents(inputs, {})
    with serving_mddbd() as (process, client, _):
        figures |= _corpus(client, "corpus", inputs, process)
        return figures | _relevance(client, "cranfield", inputs)


def mddbd_on_postgres(inputs: Inputs, programs: Path) -> Figures:
    """Measure one replica. Memory excludes PostgreSQL's, and disk use includes its tables."""
    with running_postgres(programs) as cluster:
        return _on_generated_documents(inputs, {"MDDB_DATABASE_URL": cluster.url})


def mddbd_at_ten_times(inputs: Inputs) -> Figures:
    documents = workloads.generated(10 * inputs.count)
    queries = inputs.queries(inputs.generated)
    with serving_mddbd() as (process, client, _):
        figures = _load_and_search(client, "pages", documents, queries, process)
        return figures | {"restart s": _restart_seconds(process, client, queries[0])}


def meilisearch(inputs: Inputs, program: str) -> Figures:
    port = free_port()
    command = [program, f"--http-addr=127.0.0.1:{port}", "--no-analytics", "--log-level=ERROR"]
    with running(command, port) as process:
        client = MeilisearchClient(f"http://127.0.0.1:{port}")
        queries = inputs.queries(inputs.generated)
        figures = _load_and_search(client, "pages", inputs.generated, queries, process)
        return figures | _corpus(client, "corpus", inputs, process)


def stock_whoosh(inputs: Inputs) -> Figures:
    port = free_port()
    with running([sys.executable, str(_BASELINES / "stock_whoosh.py"), str(port)], port) as process:
        client = MddbClient(f"http://127.0.0.1:{port}")
        queries = inputs.queries(inputs.generated)
        return _load_and_search(client, "pages", inputs.generated, queries, process)


def sdk(inputs: Inputs) -> Figures:
    port = free_port()
    with running([sys.executable, str(_BASELINES / "sdk_tool.py"), str(port)], port):
        url = f"http://127.0.0.1:{port}/mcp"
        return {"tool calls/s": measures.tool_calls_per_second(url, "pages", inputs.keys_to_get)}


def at_url(inputs: Inputs, url: str) -> Figures:
    """Measure a running server in new collections, which are deleted afterwards."""
    client, prefix = MddbClient(url.rstrip("/")), f"bench-{secrets.token_hex(4)}-"
    try:
        queries = inputs.queries(inputs.generated)
        figures = _load_and_search(client, f"{prefix}pages", inputs.generated, queries, None)
        figures |= _corpus(client, f"{prefix}corpus", inputs, None)
        figures |= _relevance(client, f"{prefix}cranfield", inputs)
        return figures | _under_writes(client, f"{prefix}pages", inputs)
    finally:
        client.reconnect()
        for name in ("pages", "corpus", "cranfield"):
            client.call("/v1/delete-collection", f'{{"collection": "{prefix}{name}"}}'.encode())


@contextmanager
def serving_mddbd(settings: Mapping[str, str] | None = None) -> Iterator[_Mddbd]:
    rest, mcp = free_port(), free_port()
    program = str(Path(sys.executable).with_name("mddbd"))
    with running(
        [program, f"--http-addr=127.0.0.1:{rest}", f"--mcp-addr=127.0.0.1:{mcp}"], rest, settings
    ) as process:
        client = MddbClient(f"http://127.0.0.1:{rest}")
        client.call("/v1/stats", method="GET")
        yield _Mddbd(process, client, f"http://127.0.0.1:{mcp}/mcp")


def _on_generated_documents(inputs: Inputs, settings: Mapping[str, str]) -> Figures:
    with serving_mddbd(settings) as (process, client, mcp_url):
        queries = inputs.queries(inputs.generated)
        figures = _load_and_search(client, "pages", inputs.generated, queries, process)
        if "MDDB_DATABASE_URL" in settings:
            tables = client.call("/v1/stats", method="GET")["databaseSize"]
            figures["disk / text"] += tables / _text_bytes(inputs.generated)
        figures["restart s"] = _restart_seconds(process, client, queries[0])
        calls = measures.tool_calls_per_second(mcp_url, "pages", inputs.keys_to_get)
        return figures | {"tool calls/s": calls} | _under_writes(client, "pages", inputs)


def _text_bytes(documents: Sequence[Document]) -> int:
    return sum(len(document.text.encode()) for document in documents)


def _load_and_search(
    client: SearchClient,
    collection: str,
    documents: Sequence[Document],
    queries: Sequence[str],
    process: ServerProcess | None,
) -> Figures:
    client.reconnect()
    seconds = measures.load_seconds(client, collection, documents)
    if process:
        process.wait_until_idle()
    client.reconnect()
    measures.latency(client, collection, queries[:_WARM_UP_QUERIES])
    p50, p99, _ = measures.latency(client, collection, queries[_WARM_UP_QUERIES:])
    figures = {"load s": seconds, "load documents/s": len(documents) / seconds}
    figures |= {"search p50 ms": p50, "search p99 ms": p99}
    if process:
        process.wait_until_idle()
        figures["memory MiB"] = process.resident_bytes() / _MIB
        figures["disk / text"] = process.disk_bytes() / _text_bytes(documents)
    return figures


def _corpus(
    client: SearchClient, collection: str, inputs: Inputs, process: ServerProcess | None
) -> Figures:
    if inputs.data is None:
        return {}
    queries = inputs.queries(inputs.corpus)
    figures = _load_and_search(client, collection, inputs.corpus, queries, process)
    wanted = ("load documents/s", "search p50 ms", "search p99 ms")
    return {f"corpus {name}": figures[name] for name in wanted}


def _relevance(client: MddbClient, collection: str, inputs: Inputs) -> Figures:
    if inputs.data is None:
        return {}
    judged = workloads.cranfield(inputs.data)
    client.reconnect()
    measures.load_seconds(client, collection, judged.documents)
    return {"Cranfield nDCG@10": measures.ndcg_at_10(partial(client.search, collection), judged)}


def _under_writes(client: MddbClient, collection: str, inputs: Inputs) -> Figures:
    more = workloads.generated(inputs.count, seed=2)
    singles = workloads.generated(inputs.count // 4, seed=3)
    queries = workloads.queries(inputs.generated, inputs.count)
    client.reconnect()
    during = measures.latency_during_load(client, collection, queries, more)
    return {
        "search p99 ms during a load": during.p99,
        "longest search ms during a load": during.longest,
        "single writes/s": measures.writes_per_second(client, collection, singles),
    }


def _restart_seconds(process: ServerProcess, client: MddbClient, query: str) -> float:
    def start_and_search() -> None:
        process.start()
        if not client.search("pages", query):
            raise RuntimeError("the first search after a restart found nothing")

    process.stop()
    client.reconnect()
    return measures.time_seconds(start_and_search)
