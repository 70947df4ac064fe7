"""Measurements of latency and throughput."""

import asyncio
import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import aiohttp
import orjson

from benchmarks.clients import MddbClient, SearchClient, tool_call_body, tool_call_headers
from benchmarks.datasets import Document

Figures = dict[str, float]
Table = dict[str, Figures]
"""The result of a benchmark: the figures of each server, collection or language."""

_CONCURRENCY = 32
_PROBE_INTERVAL_SECONDS = 0.01


class Latency(NamedTuple):
    """Latency percentiles, in milliseconds."""

    p50: float
    p99: float
    longest: float


def time_seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def probe_milliseconds(probe: Callable[[], object], work: Callable[[], object]) -> list[float]:
    """Time a request again and again, for as long as other work runs."""
    milliseconds: list[float] = []
    with ThreadPoolExecutor() as pool:
        working = pool.submit(work)
        while not (milliseconds and working.done()):
            milliseconds.append(1000 * time_seconds(probe))
            wait([working], _PROBE_INTERVAL_SECONDS)
        working.result()
    return milliseconds


def health_milliseconds(url: str, work: Callable[[], object]) -> list[float]:
    return probe_milliseconds(partial(MddbClient(url).call, "/health", method="GET"), work)


def load_seconds(client: SearchClient, collection: str, documents: Sequence[Document]) -> float:
    batches = client.batches(collection, documents)
    client.reconnect()
    return time_seconds(lambda: client.load(collection, batches))


def latency(client: SearchClient, collection: str, queries: Iterable[str]) -> Latency:
    """Measure search latency with one client that sends one query at a time."""
    milliseconds, with_hits = [], 0
    for query in queries:
        started = time.perf_counter()
        with_hits += bool(client.search(collection, query))
        milliseconds.append((time.perf_counter() - started) * 1000)
    if with_hits < 0.9 * len(milliseconds):
        raise RuntimeError(f"only {with_hits} of {len(milliseconds)} queries found anything")
    p99 = statistics.quantiles(milliseconds, n=100)[98]
    return Latency(statistics.median(milliseconds), p99, max(milliseconds))


def latency_during_load(
    client: MddbClient,
    collection: str,
    queries: Iterable[str],
    loaded: str,
    documents: Sequence[Document],
) -> Latency:
    """Measure the searches of one collection, while documents are loaded into `loaded`."""
    loader = MddbClient(client.url)
    with ThreadPoolExecutor() as pool:
        loading = pool.submit(loader.load, loaded, loader.batches(loaded, documents))
        measured = latency(client, collection, takewhile(lambda _: not loading.done(), queries))
        loading.result()
    return measured


def get_milliseconds(client: MddbClient, collection: str, documents: Sequence[Document]) -> float:
    """Measure the median latency of `/v1/get` with one client that sends one request at a time."""
    milliseconds = []
    for key, text, lang in documents:
        body = orjson.dumps({"collection": collection, "key": key, "lang": lang})
        started = time.perf_counter()
        document = client.call("/v1/get", body)
        milliseconds.append((time.perf_counter() - started) * 1000)
        if document["contentMd"] != text:
            raise RuntimeError(f"{key} was not returned as it was written")
    return statistics.median(milliseconds)


def writes_per_second(client: MddbClient, collection: str, documents: Sequence[Document]) -> float:
    """Measure single writes. The time includes a search that must find the last one."""
    bodies = [
        orjson.dumps({"collection": collection, "key": key, "lang": lang, "contentMd": text})
        for key, text, lang in documents
    ]

    def write_and_find() -> None:
        asyncio.run(_post_all(f"{client.url}/v1/add", bodies, {}, lambda result: "key" in result))
        last = documents[-1]
        if last.key not in client.search(collection, last.text[:200].replace("#", "")):
            raise RuntimeError("a write that was acknowledged is not found")

    return len(documents) / time_seconds(write_and_find)


def tool_calls_per_second(url: str, collection: str, keys: Sequence[str]) -> float:
    headers = tool_call_headers("get_document")
    bodies = [
        tool_call_body("get_document", {"collection": collection, "key": key}, request_id)
        for request_id, key in enumerate(keys)
    ]

    def call(batch: Sequence[bytes]) -> None:
        asyncio.run(
            _post_all(url, batch, headers, lambda reply: not reply["result"].get("isError"))
        )

    warm_up = len(bodies) // 10
    call(bodies[:warm_up])
    return (len(bodies) - warm_up) / time_seconds(lambda: call(bodies[warm_up:]))


async def _post_all(
    url: str, bodies: Sequence[bytes], headers: Mapping[str, str], is_success: Callable[[Any], bool]
) -> None:
    pending = iter(bodies)

    async def keep_posting(session: aiohttp.ClientSession) -> None:
        for body in pending:
            async with session.post(url, data=body) as response:
                content = await response.read()
            if response.status != 200 or not is_success(orjson.loads(content)):
                raise RuntimeError(f"{url} answered {response.status}: {content[:300]!r}")

    async with aiohttp.ClientSession(
        headers={"Content-Type": "application/json", **headers}
    ) as session:
        await asyncio.gather(*(keep_posting(session) for _ in range(_CONCURRENCY)))
