"""Remote embedding providers: requests within their limits, and an adaptive batch size."""

import time
from collections.abc import Iterator, Sequence

import numpy as np
import orjson

from mddbd.embedding.providers import APIS, PrefixedSpec, Purpose
from mddbd.inference.remote import Provider, ProviderClient, RateLimited
from storage.concurrency import INLINE_BYTES, batched, map_cooperatively, offload_if
from storage.semantic.arrays import Vectors
from storage.semantic.chunking import Chunk, ChunkLimits, ChunkSource, split_into_chunks

RATE_LIMIT_WINDOW_SECONDS = 65
"""Rate limits are per minute, so a batch that is throttled for longer than this may never fit."""

_ADDED_TOKENS = 16
"""A margin for the special tokens that a provider adds around a text."""
_MAX_DIMENSIONS = 16_384
_TIMEOUT_SECONDS = {"query": 10, "document": 300}
"""The timeout of one request, by purpose."""


class BatchSize:
    """How many texts to send at once to a provider whose token rate limit is unknown.

    The size is halved only after a whole rate limit window of throttling, since under a limit on
    requests smaller batches make things worse. It grows again with each full batch that succeeds.
    """

    def __init__(self, limit: int) -> None:
        self.value = self._limit = limit
        self._throttled_since: float | None = None
        self._throttled_count = 0

    def record_throttled(self, count: int) -> None:
        if self._throttled_since is None:
            self._throttled_since = time.monotonic()
        elif time.monotonic() - self._throttled_since >= RATE_LIMIT_WINDOW_SECONDS:
            self.value = max(1, min(self.value, count) // 2)
        self._throttled_count = count

    def record_success(self, count: int) -> None:
        # A few new writes that get through say nothing of a full batch.
        if count >= min(self._throttled_count, self.value):
            self._throttled_since = None
        if count >= self.value:
            self.value = min(self._limit, self.value + self.value // 8 + 1)


class RemoteEncoder:
    """Embeds texts through a provider's HTTP API."""

    def __init__(self, spec: PrefixedSpec, purpose: Purpose) -> None:
        self._spec = spec
        self._purpose = purpose
        self._api = APIS[spec.provider]
        self._batch_size = BatchSize(self._api.max_texts)
        self._prefix = spec.prefix_for(purpose)
        self._sends_dimensions = False
        url = f"{spec.url}{self._api.path}"
        self._client = ProviderClient(
            Provider("embedding", spec.provider, url, spec.key), _TIMEOUT_SECONDS[purpose]
        )

    @property
    def batch_size(self) -> int:
        return self._batch_size.value

    async def chunk(self, sources: Sequence[ChunkSource], text_bytes: int) -> list[list[Chunk]]:
        limits = ChunkLimits(text_bytes, self._spec.max_tokens, self._estimate_tokens)
        return await map_cooperatively(
            lambda source: split_into_chunks(source, limits),
            sources,
            is_long=lambda source: len(source.body) > INLINE_BYTES,
        )

    async def embed(self, texts: Sequence[str]) -> Vectors:
        try:
            parts = [await self._embed(batch) for batch in self._split_requests(texts)]
        except RateLimited:
            self._batch_size.record_throttled(len(texts))
            raise
        self._batch_size.record_success(len(texts))
        if len({part.shape[1] for part in parts}) > 1:
            raise self._client.make_error("gave vectors of several lengths")
        return np.concatenate(parts)

    async def close(self) -> None:
        await self._client.close()

    def _estimate_tokens(self, text: str) -> int:
        """Return an upper bound: the tokenizer is remote, but no token is shorter than a byte."""
        return len((self._prefix + text).encode()) + _ADDED_TOKENS

    def _split_requests(self, texts: Sequence[str]) -> Iterator[list[str]]:
        """Split the texts, with their prefix, into requests within the provider's token limit."""
        for batch in batched(texts, self._estimate_tokens, self._api.max_request_tokens):
            yield [self._prefix + text for text in batch]

    async def _embed(self, texts: list[str]) -> Vectors:
        # Send the dimensions only if needed: a model with a fixed size rejects the field.
        sent_dimensions, wanted = self._sends_dimensions, self._spec.dimensions
        vectors = await self._post(texts)
        if wanted not in (None, vectors.shape[1]) and not sent_dimensions:
            self._sends_dimensions = True
            return await self._post(texts)
        return vectors

    async def _post(self, texts: list[str]) -> Vectors:
        request = {"model": self._spec.name} | self._api.build_request(texts, self._purpose)
        if self._sends_dimensions:
            request[self._api.dimensions_field] = self._spec.dimensions
        body = await self._client.post(request)
        return await offload_if(len(texts) > 1, lambda: self._parse_vectors(body, len(texts)))

    def _parse_vectors(self, body: bytes, count: int) -> Vectors:
        try:
            with np.errstate(over="raise"):
                vectors = np.array(self._api.parse_vectors(orjson.loads(body)), np.float32)
            rows, dimensions = vectors.shape
        except (ValueError, LookupError, TypeError, AttributeError, FloatingPointError):
            rows = dimensions = 0
        if rows != count or not 0 < dimensions <= _MAX_DIMENSIONS or np.isnan(vectors).any():
            raise self._client.make_error(
                "did not answer with a vector for each text: check its URL"
            )
        return vectors
