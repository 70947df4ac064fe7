"""Benchmarks of what a search returns to an agent: the MCP tools, with default options."""

import shutil
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import orjson

from benchmarks import metrics
from benchmarks.baselines.bm25 import Bm25Index
from benchmarks.datasets import RELEVANCE_COLLECTIONS, DataSets, JudgedCollection, Question
from benchmarks.measures import Figures, Table, load_seconds
from benchmarks.processes import LOCAL_EMBEDDINGS, Mddbd, index_folder, serving_mddbd
from benchmarks.workloads import text_bytes

_FULL_TEXT = "full_text_search"
_RERANKER_START_SECONDS = 180


class _Reply(NamedTuple):
    """A search tool's result for one question."""

    keys: list[str]
    passages: list[str]
    """The passages of the relevant documents only."""
    warnings: str
    characters: int
    milliseconds: float


def aws(data: DataSets) -> Table:
    """Measure the answers to questions on the AWS documentation, with and without reranking."""
    documents, questions = data.aws()
    with serving_mddbd() as server:
        seconds = load_seconds(server.client, "aws", documents)
        server.process.wait_until_idle()
        files = index_folder(server.process.folder).rglob("*")
        index_bytes = sum(file.stat().st_size for file in files if file.is_file())
        replies = _ask_all(server, _FULL_TEXT, "aws", questions)
        plain = _score_answers(replies, questions, metrics.covers_answer)
        plain |= {"load s": seconds, "index / text": index_bytes / text_bytes(documents)}

        server.process.stop()
        server.process.start({"MDDB_RERANK_PROVIDER": "local"})
        _wait_for_reranker(server, "aws")
        replies = _ask_all(server, _FULL_TEXT, "aws", questions)
        reranked = _score_answers(replies, questions, metrics.covers_answer)
        reranked["fallbacks"] = sum(map(_is_fallback, replies))
    return {"full-text": plain, "reranked": reranked}


def xquad(data: DataSets) -> Table:
    """Measure the answers to XQuAD's questions in each language."""
    collections, table = data.xquad(), {}
    with serving_mddbd() as server:
        for lang, (documents, _) in collections.items():
            load_seconds(server.client, lang, documents)
        for lang, (_, questions) in collections.items():
            replies = _ask_all(server, _FULL_TEXT, lang, questions)
            table[lang] = _score_answers(replies, questions, metrics.contains_answer)
    worst = {
        name: (min if name in ("answered %", "nDCG@10") else max)(values)
        for name, values in _by_figure(table).items()
    }
    return table | {"worst": worst}


def relevance(data: DataSets) -> Table:
    """Measure the nDCG@10 of full-text search on four test collections, beside plain BM25."""
    collections = {name: data.relevance(name) for name in RELEVANCE_COLLECTIONS}
    with serving_mddbd() as server:
        for name, judged in collections.items():
            load_seconds(server.client, name, judged.documents)
        return _compare_with_bm25(server, _FULL_TEXT, collections)


def hybrid(data: DataSets, cache: Path) -> Table:
    """Measure hybrid search on the same collections, with the local embedding model.

    The database stays in `cache`. A later run builds the full-text index anew, and mddbd reuses a
    vector only if the model and the chunk's text are the same.
    """
    collections = {name: data.relevance(name) for name in RELEVANCE_COLLECTIONS}
    cache.mkdir(parents=True, exist_ok=True)
    shutil.rmtree(index_folder(cache), ignore_errors=True)
    with serving_mddbd(LOCAL_EMBEDDINGS | {"MDDB_PATH": str(cache / "mddb.db")}) as server:
        server.process.wait_until_idle()
        for name, judged in collections.items():
            load_seconds(server.client, name, judged.documents)
            server.client.wait_for_embeddings(name)
        table = _compare_with_bm25(server, "hybrid_search", collections)
        for name, (_, questions) in collections.items():
            replies = _ask_all(server, "semantic_search", name, questions, top_k=10)
            table[name]["semantic nDCG@10"] = _mean_ndcg(replies, questions)
        return table


def _compare_with_bm25(server: Mddbd, tool: str, collections: dict[str, JudgedCollection]) -> Table:
    table: Table = {}
    for name, (documents, questions) in collections.items():
        replies = _ask_all(server, tool, name, questions)
        ndcg, index = _mean_ndcg(replies, questions), Bm25Index(documents)
        rankings = (index.search(question.query) for question in questions)
        baseline = metrics.mean_ndcg_at_10(rankings, questions)
        table[name] = {
            "nDCG@10": ndcg,
            "BM25 nDCG@10": baseline,
            "nDCG@10 / BM25": ndcg / baseline,
            "median ms": statistics.median(reply.milliseconds for reply in replies),
        }
    ratios = _by_figure(table)["nDCG@10 / BM25"]
    return table | {
        "mean": {"nDCG@10 / BM25": statistics.mean(ratios)},
        "worst": {"nDCG@10 / BM25": min(ratios)},
    }


def _score_answers(
    replies: Sequence[_Reply],
    questions: Sequence[Question],
    is_answered: Callable[[Iterable[str], str], bool],
) -> Figures:
    answered = sum(
        is_answered(reply.passages, question.answer)
        for reply, question in zip(replies, questions, strict=True)
    )
    return {
        "answered %": 100 * answered / len(questions),
        "nDCG@10": _mean_ndcg(replies, questions),
        "median characters": statistics.median(reply.characters for reply in replies),
        "most characters": max(reply.characters for reply in replies),
        "median ms": statistics.median(reply.milliseconds for reply in replies),
        "longest ms": max(reply.milliseconds for reply in replies),
    }


def _mean_ndcg(replies: Sequence[_Reply], questions: Sequence[Question]) -> float:
    return metrics.mean_ndcg_at_10((reply.keys for reply in replies), questions)


def _by_figure(table: Table) -> dict[str, list[float]]:
    names = next(iter(table.values()))
    return {name: [figures[name] for figures in table.values()] for name in names}


def _ask_all(
    server: Mddbd, tool: str, collection: str, questions: Sequence[Question], **options: object
) -> list[_Reply]:
    server.tools.reconnect()
    replies = []
    for question in questions:
        started = time.perf_counter()
        text = server.tools.call_tool(tool, collection=collection, query=question.query, **options)
        milliseconds = (time.perf_counter() - started) * 1000
        result = orjson.loads(text)
        warnings = " ".join(result.get("warnings", ()))
        if "not embedded" in warnings or "only full-text search" in warnings:
            raise RuntimeError(f"the search was degraded: {warnings}")
        passages = [
            highlight.get("fragment", "")
            for hit in result["results"]
            if hit["document"]["key"] in question.gains
            for highlight in hit.get("highlights", ())
        ]
        keys = [hit["document"]["key"] for hit in result["results"]]
        replies.append(_Reply(keys, passages, warnings, len(text), milliseconds))
    return replies


def _wait_for_reranker(server: Mddbd, collection: str) -> None:
    """Search until a result is reranked, since the model may have to be downloaded first."""
    warm_up = [Question("How do I create a user and give it permissions?", {})]
    deadline = time.monotonic() + _RERANKER_START_SECONDS
    while _is_fallback(reply := _ask_all(server, _FULL_TEXT, collection, warm_up)[0]):
        if time.monotonic() > deadline:
            raise RuntimeError(f"the reranker did not start: {reply.warnings}")
        time.sleep(1)


def _is_fallback(reply: _Reply) -> bool:
    """Whether the result says that it was not reranked."""
    return "not reranked" in reply.warnings
