import asyncio
import random
import threading

import pytest

from storage.fulltext.deadline import Deadline
from storage.fulltext.search.searcher import Ranker
from storage.fulltext.types import QueryMode, RankingAlgorithm
from storage.read.documents import DocumentReader
from tests.support.waiting import TIMEOUT

PIECES = [
    *'""“”()()**??~~-+\\[]:/._#\'%\0\n\t\u0301\u00ad\u200d\ufdd0',
    *("AND", "OR", "NOT", "and", "~2", "~999999999", "(" * 40, "a*" * 30, "x" * 300),
    *("the", "die", "car", "cars", "motor vehicle", "replicaton", "OPS-2217", "maxRetry", "C++"),
    *("电", "电脑", "计算机", "한국어", "ไทย", "İ", "ß", "ﷺ", "ـ", "½", "🌱", "Crème", "0"),
]


@pytest.mark.parametrize("mode", QueryMode)
async def test_no_query_text_breaks_or_hangs_a_search(client, mode):
    chance = random.Random(f"queries in {mode}")

    def text(most):
        pieces = chance.choices(PIECES, k=chance.randint(1, most))
        return "".join(piece + chance.choice(("", " ")) for piece in pieces)

    for number, lang in enumerate(("en", "de", "zh") * 2):
        await client.add(str(number), f"replication {text(60)}", "ab"[number % 2], lang=lang)
    await client.ok("synonyms", collection="a", term="car", synonyms=["motor vehicle", "电", "C++"])
    await client.ok("stopwords", collection="b", words=["car", "电脑"])
    statuses = set()
    for _ in range(120):
        request = {
            "query": text(8),
            "mode": mode,
            "algorithm": chance.choice(list(RankingAlgorithm)),
            "collection": chance.choice((None, "a", "b")),
            "fuzzy": chance.randint(0, 2),
            "highlight": True,
        }
        async with asyncio.timeout(TIMEOUT):
            answer = await client.rest("fts", request)
            completed = await client.rest("autocomplete", {"collection": "a", "q": text(3)})
        never_refuses = mode in (QueryMode.AUTO, QueryMode.SIMPLE) and request["query"].strip()
        assert answer.status in ((200,) if never_refuses else (200, 400)), (request, answer.json)
        assert completed.status == 200, completed.json
        statuses.add(answer.status)
    assert 200 in statuses


async def test_a_query_past_its_deadline_fails_while_other_requests_continue(start, monkeypatch):
    client = await start(fts_timeout="1s")
    await client.add(text="kiln")
    loop, held, released = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    rank = Ranker.rank

    def rank_when_released(*arguments):
        if threading.current_thread() is not threading.main_thread():
            loop.call_soon_threadsafe(held.set)
            released.wait(TIMEOUT)
        return rank(*arguments)

    # A query this long is always sent to a thread, where it is held to stand for a slow one.
    monkeypatch.setattr(Ranker, "rank", rank_when_released)
    slow = asyncio.create_task(client.rest("fts", {"query": "kiln " * 3000}))
    try:
        await asyncio.wait_for(held.wait(), TIMEOUT)
        # The later searches must be served, however long a busy machine takes over them.
        monkeypatch.setattr("storage.fulltext.index.Deadline", lambda _: Deadline(TIMEOUT))
        await client.add("b.md", "glaze")
        assert (await client.ok("fts", query="glaze"))["totalMatches"] == 1
        answer = await slow
        assert (answer.status, answer.json["code"]) == (504, "timeout")
        assert "MDDB_FTS_TIMEOUT" in answer.json["error"]
        assert (await client.ok("fts", query="kiln"))["totalMatches"] == 1
    finally:
        released.set()


@pytest.mark.parametrize(
    ("route", "fields"),
    [("aggregate", {"collection": "notes"}), ("meta-keys?collection=notes", None)],
)
async def test_counting_past_its_deadline_is_ended_in_the_database(
    start, monkeypatch, route, fields
):
    client = await start(fts_timeout=0.3)
    await client.add(meta={"tag": "x"})
    endless = """(WITH RECURSIVE steps (n) AS (SELECT 1 UNION ALL SELECT n FROM steps)
        SELECT count(*) FROM steps) > 0"""
    with monkeypatch.context() as patch:
        patch.setattr(DocumentReader, "where_clause", lambda *_: (endless, []))
        answer = await client.rest(route, fields)
    assert (answer.status, "MDDB_FTS_TIMEOUT" in answer.json["error"]) == (504, True)
    async with asyncio.timeout(TIMEOUT):
        assert (await client.ok("get", collection="notes", key="a.md"))["key"] == "a.md"
