"""The benchmark of scale: one copy of a corpus against many, and every operation on those."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from http.client import HTTPException
from urllib.parse import urlencode

import orjson

from benchmarks import measures, workloads
from benchmarks.clients import PASSAGES, MddbClient
from benchmarks.datasets import Document, JudgedCollection
from benchmarks.measures import Figures, Table
from benchmarks.processes import Mddbd, serving_mddbd
from storage.concurrency import batched

COLLECTION = "aws"
ONE, MANY = "one copy", "all copies"
_WARM_UP_QUERIES = 50
_EDITED_KEY = "note.md"
_MIB = 1 << 20


def _get(path: str, **fields: object) -> tuple[str, None]:
    return f"/v1/{path}?{urlencode({'collection': COLLECTION, **fields})}", None


def _post(path: str, **fields: object) -> tuple[str, bytes]:
    return f"/v1/{path}", orjson.dumps({"collection": COLLECTION, **fields})


OPERATIONS: Mapping[str, tuple[str, bytes | None]] = {
    "stats": ("/v1/stats", None),
    "metrics": ("/metrics", None),
    "checksum": _get("checksum"),
    "list": _post("search", limit=1000),
    "list the newest": _post("search", sort="updatedAt", offset=20_000),
    "sort by meta": _post("search", sort="meta.rank"),
    "filter by a range": _post("search", filter={"rank": {"gte": 10}}),
    "tags": _get("items", kind="tags"),
    "tasks": _get("items", kind="tasks"),
    "translations": _get("items", kind="translations"),
    "aggregate": _post("aggregate", facets=[{"field": "guide"}], histograms=[{"field": "addedAt"}]),
    "meta keys": _get("meta-keys"),
    "facets": _get("facets"),
    "suggest": _get("suggest", q="instance types"),
    "suggest again": _get("suggest", q="bucket policy"),
    "history": _get("history", key=_EDITED_KEY),
    "browse": _get("browse", keyPrefix="copy-0/"),
    "browse a tree": _get("browse", depth=3),
    "changes": _get("changes", group="true"),
    "changes of a folder": _get("changes", keyPrefix="copy-0/amazon-ec2-user-guide/"),
    "autocomplete": _get("autocomplete", q="s"),
    "search with facets": _post("fts", query="instance", facetBy=["guide", "rank"]),
    "search for a phrase": _post("fts", query='"of the instance"', highlight=True),
    "search for a prefix": _post("fts", query="con*", highlight=True),
    "search with typos": _post("fts", query="instanse profle", fuzzy=2),
    "grep": _post("grep", pattern="MaxSessionDuration"),
    "grep for a common word": _post("grep", pattern="instance", output="keys"),
    "exact duplicates": _post("find-duplicates", mode="exact"),
    "backlinks": _get("links", kind="backlinks", keyPrefix="copy-1/iam-user-guide/"),
    "broken links": _get("links", kind="broken"),
    "orphans": _get("links", kind="orphans"),
    "export": _post("export"),
    "backup": ("/v1/backup", b"{}"),
}
"""The path and the body of each request. One without a body is a GET."""


def compare(corpus: JudgedCollection, copies: int, query_count: int) -> Table:
    """Load copies of a corpus into one collection, and measure after the first and the last."""
    queries = workloads.queries(corpus.documents, _WARM_UP_QUERIES + query_count)
    questions = [question.query for question in corpus.questions]
    table, seconds, stall = {}, 0.0, 0.0
    with serving_mddbd() as server:
        for column, numbers in ((ONE, range(1)), (MANY, range(1, copies))):
            for number in numbers:
                load = partial(_load, server.client, list(_batches(corpus.documents, number)))
                elapsed, longest = _time_with_health(server, load)
                seconds, stall = seconds + elapsed, max(stall, longest)
            figures = {"load s": seconds, "longest health ms in the load": stall}
            table[column] = figures | measure_searches(server, queries, questions)
        return table | measure_operations(server)


def measure_searches(server: Mddbd, queries: Sequence[str], questions: Sequence[str]) -> Figures:
    server.process.wait_until_idle()
    client = MddbClient(server.client.url, PASSAGES)
    measures.latency(client, COLLECTION, queries[:_WARM_UP_QUERIES])
    p50, p99, _ = measures.latency(client, COLLECTION, queries[_WARM_UP_QUERIES:])
    asked = [measures.time_seconds(partial(client.search, COLLECTION, text)) for text in questions]
    server.process.wait_until_idle()
    memory = server.process.resident_bytes()
    client.reconnect()
    return {
        "passages p50 ms": p50,
        "passages p99 ms": p99,
        "questions p50 ms": 1000 * statistics.median(asked),
        "search after a write p50 ms": 1000
        * statistics.median(_search_after_write(client, query) for query in queries[:10]),
        "memory MiB": memory / _MIB,
    }


def _search_after_write(client: MddbClient, query: str) -> float:
    client.call(*_post("add", key=_EDITED_KEY, contentMd=query))
    return measures.time_seconds(partial(client.search, COLLECTION, query))


def measure_operations(server: Mddbd) -> Table:
    """Run each operation once, while another client asks for `/health`. Count those that fail."""
    requests: dict[str, Callable[[], object]] = {
        name: partial(server.client.download, *request) for name, request in OPERATIONS.items()
    }
    requests["check"] = partial(server.process.run, "check")
    seconds, stalls, failures = {}, {}, {}

    def attempt(name: str) -> None:
        try:
            requests[name]()
        except (RuntimeError, OSError, HTTPException, subprocess.CalledProcessError) as error:
            print(f"{name} failed: {error}", file=sys.stderr)
            failures[name] = 1.0

    for name in requests:
        server.client.reconnect()
        seconds[name], stalls[name] = _time_with_health(server, partial(attempt, name))
    return {
        "s": seconds,
        "longest health ms": stalls | {"any operation": max(stalls.values())},
        "failures": failures | {"any operation": len(failures)},
    }


def _time_with_health(server: Mddbd, work: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds that work takes, and the milliseconds of the longest `/health`."""
    started = time.perf_counter()
    longest = max(measures.health_milliseconds(server.client.url, work))
    return time.perf_counter() - started, longest


def _load(client: MddbClient, batches: Sequence[bytes]) -> None:
    client.reconnect()
    client.load(COLLECTION, batches)


def _batches(documents: Sequence[Document], copy: int) -> Iterator[bytes]:
    """Yield the batches of one copy. The pages have no meta, so each is given some."""
    for batch in batched(documents, lambda _: 1, 1000):
        entries = [
            {"key": f"copy-{copy}/{key}", "contentMd": text, "meta": _meta(key, text, copy)}
            for key, text, _ in batch
        ]
        yield orjson.dumps({"collection": COLLECTION, "documents": entries})


def _meta(key: str, text: str, copy: int) -> dict[str, list[str]]:
    guide = key.partition("/")[0]
    return {"guide": [guide], "tags": [guide[:3]], "rank": [str(len(text) * 10 + copy)]}
