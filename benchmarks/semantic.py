"""Benchmarks of semantic and hybrid search, with the local embedding model."""

import asyncio
import statistics
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, takewhile
from pathlib import Path
from typing import Any

import orjson

from benchmarks import measures, workloads
from benchmarks.clients import MddbClient
from benchmarks.runs import Figures, serving_mddbd
from benchmarks.workloads import Document
from mddbd.embedding.local import LocalEncoder
from mddbd.embedding.providers import LOCAL, resolve_spec

_SETTINGS = {"MDDB_EMBEDDING_PROVIDER": LOCAL}
_COLLECTION = "texts"
_QUERY_COUNT = 200
_MIB = 1 << 20


def relevance(data: Path) -> Figures:
    """Measure nDCG@10 on Cranfield, embedding throughput, and latency while embedding."""
    judged = workloads.cranfield(data)
    queries = workloads.queries(judged.documents, 2000)
    with serving_mddbd(_SETTINGS) as (process, client, _):
        started = time.perf_counter()
        measures.load_seconds(client, _COLLECTION, judged.documents)
        during = measures.latency(client, _COLLECTION, _while_embedding(client, queries))
        chunks = _wait_for_embeddings(client)
        figures = {"chunks/s": chunks / (time.perf_counter() - started)}
        process.wait_until_idle()
        idle = measures.latency(client, _COLLECTION, queries)
        figures |= {"words p50 ms": idle.p50, "words p50 ms while embedding": during.p50}
        figures |= {"words p99 ms": idle.p99, "words p99 ms while embedding": during.p99}

        def measure(name: str, route: str, **options: object) -> None:
            figures[f"{name} nDCG@10"] = measures.ndcg_at_10(
                lambda query: _keys(_post(client, route, query=query, topK=10, **options)), judged
            )

        figures["words nDCG@10"] = measures.ndcg_at_10(
            lambda query: client.search(_COLLECTION, query), judged
        )
        measure("meaning", "vector-search")
        measure("rrf", "hybrid-search", strategy="rrf")
        seconds = measures.time_seconds(lambda: measure("hybrid", "hybrid-search"))
        return figures | {"hybrid mean ms": 1000 * seconds / len(judged.queries)}


def at_scale(data: Path, count: int) -> Figures:
    """Measure the recall and latency of binary quantization against exact search."""
    phrases = workloads.phrases(workloads.corpus(data), count + _QUERY_COUNT)
    queries = {
        "": phrases[count:],
        "off-topic ": list(workloads.cranfield(data).queries.values())[:_QUERY_COUNT],
    }
    documents = [Document(str(number), f"# {text}") for number, text in enumerate(phrases[:count])]
    figures = {}
    with serving_mddbd(_SETTINGS) as (process, client, _):
        measures.load_seconds(client, _COLLECTION, documents)
        figures["chunks"] = float(_wait_for_embeddings(client))
        process.stop()
        client.reconnect()
        vectors = {kind: asyncio.run(_embed(texts)) for kind, texts in queries.items()}

        def start_and_search() -> None:
            process.start()
            _nearest(client, vectors[""][:1], "flat")

        figures["restart s"] = measures.time_seconds(start_and_search)
        process.wait_until_idle()
        for kind, query_vectors in vectors.items():
            exact, exact_ms = _nearest(client, query_vectors, "flat")
            approximate, approximate_ms = _nearest(client, query_vectors, "bq")
            recalls = (len({*a} & {*b}) / len(a) for a, b in zip(exact, approximate, strict=True))
            figures[f"{kind}recall@10"] = statistics.mean(recalls)
            if not kind:
                figures |= {"exact p50 ms": exact_ms, "default p50 ms": approximate_ms}
        return figures | {"memory MiB": process.resident_bytes() / _MIB}


def _while_embedding(client: MddbClient, queries: Sequence[str]) -> Iterator[str]:
    def has_backlog(index: int) -> bool:
        return bool(index % 500 or client.call("/v1/vector-stats", method="GET")["backlog"])

    return (query for _, query in takewhile(lambda e: has_backlog(e[0]), enumerate(cycle(queries))))


def _wait_for_embeddings(client: MddbClient) -> int:
    """Wait until every document is embedded, and return the number of chunks."""
    return int(_post(client, "vector-reindex")["totalChunks"])


def _nearest(
    client: MddbClient, vectors: Sequence[list[float]], expected: str
) -> tuple[list[list[str]], float]:
    """Return the keys that each vector finds, and the median latency in milliseconds."""
    found, milliseconds = [], []
    options = {"algorithm": "flat"} if expected == "flat" else {}
    for vector in vectors:
        started = time.perf_counter()
        result = _post(client, "vector-search", queryVector=vector, topK=10, **options)
        milliseconds.append((time.perf_counter() - started) * 1000)
        if result["algorithm"] != expected or result["total"] != 10:
            raise RuntimeError(f"10 hits by {expected} were expected, and not {result}")
        found.append(_keys(result))
    return found, statistics.median(milliseconds)


async def _embed(texts: Sequence[str]) -> list[list[float]]:
    encoder = LocalEncoder(resolve_spec(LOCAL, None, None, None, None, None), "query")
    try:
        return list((await encoder.embed(texts)).tolist())
    finally:
        await encoder.close()


def _post(client: MddbClient, route: str, **fields: object) -> Any:
    result = client.call(f"/v1/{route}", orjson.dumps({"collection": _COLLECTION, **fields}))
    warnings = str(result.get("warnings"))
    if "not embedded" in warnings or "only full-text search" in warnings:
        raise RuntimeError(f"the search was degraded: {result['warnings']}")
    return result


def _keys(result: Mapping[str, Any]) -> list[str]:
    return [hit["document"]["key"] for hit in result["results"]]
