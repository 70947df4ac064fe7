"""Benchmarks of the speed of embedding and of vector search, with the local embedding model."""

import asyncio
import statistics
import time
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path

import orjson

from benchmarks import measures, workloads
from benchmarks.clients import MddbClient
from benchmarks.datasets import DataSets, Document
from benchmarks.measures import Table
from benchmarks.processes import LOCAL_EMBEDDINGS, serving_mddbd
from mddbd.embedding.local import LocalEncoder
from mddbd.embedding.providers import LOCAL, resolve_spec

_COLLECTION = "texts"
_QUERY_COUNT = 200
_QUERIES_PER_BACKLOG_CHECK = 500
_MIB = 1 << 20


def embedding(data: DataSets) -> Table:
    """Measure embedding throughput on Cranfield, and the latency of full-text search meanwhile."""
    documents = data.relevance("cranfield").documents
    queries = workloads.queries(documents, 2000)
    with serving_mddbd(LOCAL_EMBEDDINGS) as (process, client, _):
        started = time.perf_counter()
        measures.load_seconds(client, _COLLECTION, documents)
        during = measures.latency(client, _COLLECTION, _while_embedding(client, queries))
        throughput = client.wait_for_embeddings(_COLLECTION) / (time.perf_counter() - started)
        process.wait_until_idle()
        idle = measures.latency(client, _COLLECTION, queries)
    return {
        "embedding": {
            "full-text p50 ms": during.p50,
            "full-text p99 ms": during.p99,
            "chunks/s": throughput,
        },
        "idle": {"full-text p50 ms": idle.p50, "full-text p99 ms": idle.p99},
    }


def vectors(data: DataSets, count: int, cache: Path) -> Table:
    """Measure the recall and latency of the default search against exact search, and a restart.

    The database stays in `cache`, so only the first run embeds the documents.
    """
    questions = data.relevance("cranfield").questions[:_QUERY_COUNT]
    phrases = workloads.phrases(data.opensearch(), count + _QUERY_COUNT)
    queries = {
        "": phrases[count:],
        "out-of-domain ": [question.query for question in questions],
    }
    documents = [Document(str(number), f"# {text}") for number, text in enumerate(phrases[:count])]
    figures = {}
    database = cache / f"vectors-{count}" / "mddb.db"
    with serving_mddbd(LOCAL_EMBEDDINGS | {"MDDB_PATH": str(database)}) as (process, client, _):
        process.wait_until_idle()
        stored = client.call("/v1/vector-stats", method="GET")["collections"].get(_COLLECTION, {})
        if stored.get("total_documents") != count:
            measures.load_seconds(client, _COLLECTION, documents)
        figures["chunks"] = float(client.wait_for_embeddings(_COLLECTION))
        process.stop()
        client.reconnect()
        embedded = {kind: asyncio.run(_embed(texts)) for kind, texts in queries.items()}

        def start_and_search() -> None:
            process.start()
            _nearest(client, embedded[""][:1], "flat")

        figures["restart s"] = measures.time_seconds(start_and_search)
        process.wait_until_idle()
        for kind, query_vectors in embedded.items():
            exact, exact_ms = _nearest(client, query_vectors, "flat")
            approximate, approximate_ms = _nearest(client, query_vectors, "bq")
            recalls = (len({*a} & {*b}) / len(a) for a, b in zip(exact, approximate, strict=True))
            figures[f"{kind}recall@10"] = statistics.mean(recalls)
            figures |= {f"{kind}exact p50 ms": exact_ms, f"{kind}default p50 ms": approximate_ms}
        return {"mddbd": figures | {"memory MiB": process.resident_bytes() / _MIB}}


def _while_embedding(client: MddbClient, queries: Sequence[str]) -> Iterator[str]:
    for index, query in enumerate(cycle(queries)):
        is_check_due = index % _QUERIES_PER_BACKLOG_CHECK == 0
        if is_check_due and not client.call("/v1/vector-stats", method="GET")["backlog"]:
            return
        yield query


def _nearest(
    client: MddbClient, query_vectors: Sequence[list[float]], expected: str
) -> tuple[list[list[str]], float]:
    """Return the keys that each vector finds, and the median latency in milliseconds."""
    found, milliseconds = [], []
    options = {"algorithm": "flat"} if expected == "flat" else {}
    for vector in query_vectors:
        request = {"collection": _COLLECTION, "queryVector": vector, "topK": 10, **options}
        started = time.perf_counter()
        result = client.call("/v1/vector-search", orjson.dumps(request))
        milliseconds.append((time.perf_counter() - started) * 1000)
        if result["algorithm"] != expected or result["total"] != 10 or "warnings" in result:
            raise RuntimeError(f"10 hits by {expected} were expected, and not {result}")
        found.append([hit["document"]["key"] for hit in result["results"]])
    return found, statistics.median(milliseconds)


async def _embed(texts: Sequence[str]) -> list[list[float]]:
    encoder = LocalEncoder(resolve_spec(LOCAL, None, None, None, None, None), "query")
    try:
        return list((await encoder.embed(texts)).tolist())
    finally:
        await encoder.close()
