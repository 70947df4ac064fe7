"""The rerank providers: the local cross-encoder, and any API in the style of Cohere's."""

import re
from typing import Protocol

import orjson

from config.settings import Settings
from mddbd.inference.local import LocalModel, require_packages
from mddbd.inference.remote import Provider, ProviderClient
from mddbd.reranking import local_worker
from mddbd.reranking.local_worker import ScoreRequest
from storage.errors import Invalid

LOCAL_MODEL = "cross-encoder/ms-marco-MiniLM-L6-v2"
_MAX_QUEUED_SEARCHES = 4
"""A search that waited behind more than this many would miss its deadline."""
_COHERE_URL = "https://api.cohere.com/v2/rerank"
_COHERE_MODEL = "rerank-v3.5"
_ENGLISH_MODELS = re.compile(r"english|ms-marco|[-_]en(?![a-z])", re.IGNORECASE)


class Scorer(Protocol):
    """A model that scores how well texts answer a query."""

    is_english_only: bool

    async def load(self) -> None:
        """Get ready to score, which may take a download. Raises `ModelFailed`."""

    async def score(self, query: str, texts: list[str]) -> list[float]:
        """Return a score for each text, higher for better. Raises `ModelFailed`, `Overloaded`."""

    async def close(self) -> None: ...


def create_scorer(settings: Settings) -> Scorer:
    """Create the scorer that the settings name. Raises `Invalid` for unusable values."""
    if settings.rerank_provider == "local":
        return LocalScorer(settings.rerank_model or LOCAL_MODEL)
    return RemoteScorer(settings)


class LocalScorer:
    """Scores with a cross-encoder in a worker process."""

    def __init__(self, name: str) -> None:
        require_packages("the rerank provider local", "onnx", "safetensors")
        self.is_english_only = "multilingual" not in name.lower()
        self._name = name
        self._model = LocalModel(
            name,
            local_worker.__name__,
            worker_name="local reranking model",
            max_queued=_MAX_QUEUED_SEARCHES,
        )

    async def load(self) -> None:
        await self.score("", [""])

    async def score(self, query: str, texts: list[str]) -> list[float]:
        return list(await self._model.request(ScoreRequest(self._name, query, texts)))

    async def close(self) -> None:
        await self._model.close()


class RemoteScorer:
    """Scores through an HTTP API, with only the fields that all such APIs share."""

    def __init__(self, settings: Settings) -> None:
        url = settings.rerank_api_url or _COHERE_URL
        key = settings.rerank_api_key.get_secret_value() if settings.rerank_api_key else None
        provider = Provider("rerank", settings.rerank_provider, url, key)
        provider.check(example_url="http://localhost:8080/v1/rerank")
        if url == _COHERE_URL and not key:
            raise Invalid("the rerank provider cohere needs a key (MDDB_RERANK_API_KEY)")
        self._model = settings.rerank_model or _COHERE_MODEL
        self.is_english_only = bool(_ENGLISH_MODELS.search(self._model))
        # The reranker's deadline, which also covers retries, ends a request first.
        self._client = ProviderClient(provider, 2 * settings.rerank_timeout)

    async def load(self) -> None:
        """Do nothing, since a request would cost money."""

    async def score(self, query: str, texts: list[str]) -> list[float]:
        body = await self._client.post({"model": self._model, "query": query, "documents": texts})
        try:
            response = orjson.loads(body)
            results = response.get("results") or response["data"]  # Voyage calls the list `data`.
            scores = {result["index"]: result["relevance_score"] for result in results}
            return [scores[index] + 0.0 for index in range(len(texts))]
        except (ValueError, LookupError, TypeError, AttributeError):
            problem = "did not answer with a score for each text: check its URL"
            raise self._client.make_error(problem) from None

    async def close(self) -> None:
        await self._client.close()
