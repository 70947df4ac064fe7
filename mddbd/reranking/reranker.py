"""Reorder candidates by a model's scores, within a deadline, or say why their order stays."""

import asyncio
import hashlib
import logging
import statistics
import time
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

import orjson

from config.settings import Settings
from mddbd.inference.local import COOLDOWN_SECONDS
from mddbd.reranking.english import is_english_tag, lacks_english, looks_foreign
from mddbd.reranking.providers import Scorer, create_scorer
from mddbd.reranking.types import Candidate, Outcome, RerankerStatus, Reranking
from storage.concurrency import wait_at_most
from storage.errors import Overloaded
from storage.lru import LruCache
from storage.semantic.types import InputRejected, ModelFailed
from storage.supervisor import supervised

logger = logging.getLogger(__name__)

_MODEL_WEIGHT = 0.4
_MAX_SPREAD = 0.25
"""The most that the deviation of a search's scores counts for, as a share of their mean."""
_MAX_QUERY_CHARACTERS = 1000
_MAX_TEXT_CHARACTERS = 1500
_CACHE_BYTES = 2 << 20
_MAX_LOAD_BACKOFF_SECONDS = 300


class _Fallback(Exception):
    def __init__(self, outcome: Outcome, reason: str) -> None:
        super().__init__(reason)
        self.outcome = outcome


@asynccontextmanager
async def open_reranker(settings: Settings, *, preload: bool) -> AsyncIterator["Reranker | None"]:
    """Open the reranker, if one is set. Without `preload`, the first search loads its model."""
    if settings.rerank_provider == "none":
        yield None
        return
    scorer = create_scorer(settings)
    try:
        reranker = Reranker(scorer, settings.rerank_timeout, preload=preload)
        async with supervised("reranking model loader", reranker.load):
            yield reranker
    finally:
        await scorer.close()


class Reranker:
    """Blends a model's scores with those of a search. It never fails a search."""

    def __init__(self, scorer: Scorer, seconds: float, *, preload: bool) -> None:
        self._scorer = scorer
        self._seconds = seconds
        self._is_wanted = asyncio.Event()
        self._is_loaded = asyncio.Event()
        self._has_waited_for_load = False
        self._error: str | None = None
        self._cooldown_ends = 0.0
        self._outcomes = Counter[Outcome]()
        # The pages of one search share their scores, even if the model is not deterministic.
        self._scores = LruCache[list[float]](_CACHE_BYTES)
        if preload:
            self._is_wanted.set()

    @property
    def status(self) -> RerankerStatus:
        return RerankerStatus(self._is_loaded.is_set(), self._error, dict(self._outcomes))

    async def load(self) -> None:
        """Load the model once it is wanted, retrying with backoff until that succeeds."""
        await self._is_wanted.wait()
        backoff = COOLDOWN_SECONDS
        while True:
            try:
                await self._scorer.load()
                break
            except ModelFailed as failure:
                self._record_failure(str(failure))
            await asyncio.sleep(backoff)
            backoff = min(2 * backoff, _MAX_LOAD_BACKOFF_SECONDS)
        self._error, self._cooldown_ends = None, 0.0
        self._is_loaded.set()

    async def rerank(self, query: str, candidates: Sequence[Candidate]) -> Reranking:
        """Order candidates, given best first. One that the model cannot read keeps its rank."""
        order = list(range(len(candidates)))
        if len(candidates) < 2:
            return Reranking(order)
        query = query[:_MAX_QUERY_CHARACTERS]
        texts = [candidate.text[:_MAX_TEXT_CHARACTERS] for candidate in candidates]
        try:
            readable = order
            if self._scorer.is_english_only:
                langs = [candidate.lang for candidate in candidates]
                readable = await asyncio.to_thread(_find_english, query, texts, langs)
            scores = await self._score(query, [texts[index] for index in readable])
        except _Fallback as fallback:
            self._outcomes[fallback.outcome] += 1
            return Reranking(order, f"the results are not reranked, since {fallback}")
        self._outcomes["reranked"] += 1
        blended = _blend([candidates[index].score for index in readable], scores)
        best_first = sorted(zip(blended, readable, strict=True), key=lambda pair: -pair[0])
        moves = {rank: index for rank, (_, index) in zip(readable, best_first, strict=True)}
        return Reranking([moves.get(rank, rank) for rank in order])

    async def _score(self, query: str, texts: list[str]) -> list[float]:
        key = hashlib.sha256(orjson.dumps([query, texts])).digest()
        if (scores := self._scores.get(key)) is None:
            deadline = asyncio.get_running_loop().time() + self._seconds
            await self._wait_for_model()
            scores = await self._ask_model(query, texts, deadline)
            self._scores.put(key, scores, 32 * len(scores))
        return scores

    async def _wait_for_model(self) -> None:
        """Wait for the model to load. Once a search has waited in vain, no other waits."""
        self._is_wanted.set()
        if not (self._is_loaded.is_set() or self._error or self._has_waited_for_load):
            await wait_at_most(self._seconds, self._is_loaded.wait())
            self._has_waited_for_load = True
        if self._error and (time.monotonic() < self._cooldown_ends or not self._is_loaded.is_set()):
            raise _Fallback("failed", self._error)
        if not self._is_loaded.is_set():
            raise _Fallback("loading", "the model is still loading")

    async def _ask_model(self, query: str, texts: list[str], deadline: float) -> list[float]:
        try:
            async with asyncio.timeout_at(deadline):
                scores = await self._scorer.score(query, texts)
        except Overloaded:
            raise _Fallback("overloaded", "too many searches are waiting for the model") from None
        except TimeoutError:
            reason = f"the model took over {self._seconds:g} seconds (MDDB_RERANK_TIMEOUT)"
            self._record_failure(reason)
            raise _Fallback("timed_out", reason) from None
        except ModelFailed as failure:
            # A text that the model rejects must not stop the reranking of other searches.
            self._record_failure(str(failure), cools_down=not isinstance(failure, InputRejected))
            raise _Fallback("failed", str(failure)) from None
        self._error = None
        return scores

    def _record_failure(self, reason: str, *, cools_down: bool = True) -> None:
        if self._error is None:
            logger.warning("searches are not reranked, since %s", reason)
        self._error = reason
        if cools_down:
            self._cooldown_ends = time.monotonic() + COOLDOWN_SECONDS


def _find_english(query: str, texts: Sequence[str], langs: Sequence[str]) -> list[int]:
    """Return the indexes of the English texts, if they are the majority and the query is too."""
    english = [
        index
        for index, (text, lang) in enumerate(zip(texts, langs, strict=True))
        if is_english_tag(lang) and not looks_foreign(text)
    ]
    if (
        2 * len(english) <= len(texts)
        or looks_foreign(query)
        or lacks_english([texts[index] for index in english])
    ):
        raise _Fallback("other_language", "the model reads only English")
    return english


def _blend(search_scores: Sequence[float], model_scores: Sequence[float]) -> list[float]:
    """Take a weighted mean of z-scores, which make every provider's scale alike.

    The search's deviation has a ceiling, so that a wide lead, such as a boost gives, is kept. Its
    floor leaves a near tie to the model, and is higher for few scores, which always look far apart.
    """
    mean = statistics.mean(search_scores)
    deviation = min(statistics.pstdev(search_scores), _MAX_SPREAD * mean)
    search_unit = max(deviation, mean / len(search_scores)) or 1
    model_unit = statistics.pstdev(model_scores) or 1
    return [
        (1 - _MODEL_WEIGHT) * search_score / search_unit + _MODEL_WEIGHT * model_score / model_unit
        for search_score, model_score in zip(search_scores, model_scores, strict=True)
    ]
