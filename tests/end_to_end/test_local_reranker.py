"""Reranking with the real local model, which is downloaded on first use."""

import asyncio

import psutil
import pytest

from config.settings import Settings
from mddbd.reranking.providers import LOCAL_MODEL, LocalScorer
from mddbd.reranking.reranker import open_reranker
from mddbd.reranking.types import Candidate
from tests.support.semantic import keys
from tests.support.waiting import eventually

pytestmark = [pytest.mark.needs_extra("embeddings"), pytest.mark.usefixtures("_downloaded")]

QUESTION = "How many people live in Berlin?"
ANSWER = (
    "Berlin had a population of 3,520,031 registered inhabitants in an area of 891.82 square "
    "kilometers."
)
MUSEUMS = "Berlin is well known for its museums."


@pytest.fixture(scope="module")
def _downloaded():
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        hf_hub_download(LOCAL_MODEL, name)


async def test_scores_match_those_that_the_authors_publish_for_full_precision():
    scorer = LocalScorer(LOCAL_MODEL)
    try:
        scores = await scorer.score(QUESTION, [ANSWER, MUSEUMS])
        assert scores == pytest.approx([8.607138, -4.320078], abs=0.3)
        assert await scorer.score(QUESTION, [MUSEUMS]) == scores[1:]
        assert len(await scorer.score("why " * 600, ["a, " * 600, "", "[SEP] \0 蜂蜜"])) == 3
    finally:
        await scorer.close()


async def test_searches_fall_back_while_the_model_loads_and_when_its_queue_is_full():
    candidates = [Candidate(MUSEUMS, "en", 1.0), Candidate(ANSWER, "en", 1.0)]
    hasty = Settings(rerank_provider="local", rerank_timeout=0.001)
    async with open_reranker(hasty, preload=False) as reranker:
        order, warning = await reranker.rerank(QUESTION, candidates)
        assert (order, reranker.status.error) == ([0, 1], None)
        assert "still loading" in warning

    patient = Settings(rerank_provider="local", rerank_timeout=60)
    async with open_reranker(patient, preload=True) as reranker:
        await eventually(lambda: reranker.status.is_ready, timeout=60)
        results = await asyncio.gather(
            *(reranker.rerank(f"{QUESTION} {number}", candidates * 10) for number in range(30))
        )
        assert reranker.status.outcomes.keys() == {"reranked", "overloaded"}
        assert {(order[0], warning is None) for order, warning in results} == {
            (1, True),
            (0, False),
        }
        assert reranker.status.error is None


def test_the_answer_overtakes_a_page_that_only_shares_its_words(workspace):
    pages = {
        "music.md": "Many people enjoy live music in Berlin.",
        "census.md": "Some 3.5 million people live in the city of Berlin, in many districts.",
    }
    workspace.write({f"notes/{name}": text for name, text in pages.items()})
    workspace.run("import", "notes", "--collection", "notes")
    daemon = workspace.serve(MDDB_RERANK_PROVIDER="local", MDDB_RERANK_TIMEOUT="60s")
    assert keys(daemon.rest("fts", query=QUESTION, rerank=False)["results"])[0] == "music.md"
    assert keys(daemon.rest("fts", query=QUESTION)["results"])[0] == "census.md"

    for child in psutil.Process(daemon.process.pid).children():
        child.kill()
    assert "warnings" not in daemon.rest("fts", query="people in Berlin")
    children = psutil.Process(daemon.process.pid).children()
    assert daemon.stop() == 0
    assert not any(child.is_running() for child in children)
