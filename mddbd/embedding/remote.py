"""Remote embedding providers: an HTTP client with retries, backoff and an adaptive batch size."""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from urllib.request import getproxies, proxy_bypass

import aiohttp
import numpy as np
import orjson
from aiohttp import hdrs
from yarl import URL

from mddbd.embedding.providers import APIS, PrefixedSpec, Purpose
from storage.concurrency import INLINE_BYTES, batched, map_cooperatively, offload_if
from storage.semantic.arrays import Vectors
from storage.semantic.chunking import Chunk, ChunkLimits, ChunkSource, split_into_chunks
from storage.semantic.types import InputRejected, ModelFailed

RATE_LIMIT_WINDOW_SECONDS = 65
"""Rate limits are per minute, so a batch that is throttled for longer than this may never fit."""

_ADDED_TOKENS = 16
"""A margin for the special tokens that a provider adds around a text."""
_MAX_RESPONSE_BYTES = 32 << 20
_MAX_DIMENSIONS = 16_384
_MAX_QUOTED_CHARACTERS = 300
_MAX_RETRY_AFTER_SECONDS = 600
_TIMEOUT_SECONDS = {"query": 10, "document": 300}
"""The timeout of one request, by purpose."""
_BACKOFF_SECONDS = (0.25, 1)
"""The delay before each retry. A `Retry-After` longer than the last delay prevents the retry."""


class _TransientError(ModelFailed):
    """A transient error: the same request may succeed in a moment."""


class _RateLimited(_TransientError):
    """The provider's rate limit on requests or on tokens was exceeded."""


class _InternalServerError(_TransientError, InputRejected):
    """HTTP 500. It may be transient, but Ollama always returns it if a text's vector is NaN."""


_ERRORS_BY_STATUS: dict[int, type[ModelFailed]] = {
    **dict.fromkeys((400, 413, 422), InputRejected),
    **dict.fromkeys((408, 502, 503, 504), _TransientError),
    429: _RateLimited,
    500: _InternalServerError,
}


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
        headers = {hdrs.AUTHORIZATION: f"Bearer {spec.key}"} if spec.key else {}
        self._session = aiohttp.ClientSession(
            headers=headers | {hdrs.CONTENT_TYPE: "application/json"},
            timeout=aiohttp.ClientTimeout(total=_TIMEOUT_SECONDS[purpose]),
            proxy=_find_proxy(URL(spec.url or "")),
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
        except _RateLimited:
            self._batch_size.record_throttled(len(texts))
            raise
        self._batch_size.record_success(len(texts))
        if len({part.shape[1] for part in parts}) > 1:
            raise self._make_error("gave vectors of several lengths")
        return np.concatenate(parts)

    async def close(self) -> None:
        await self._session.close()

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
        vectors = await self._post_with_retries(texts)
        if wanted not in (None, vectors.shape[1]) and not sent_dimensions:
            self._sends_dimensions = True
            return await self._post_with_retries(texts)
        return vectors

    async def _post_with_retries(self, texts: list[str]) -> Vectors:
        for delay in _BACKOFF_SECONDS:
            try:
                return await self._post(texts)
            except _TransientError as failure:
                if (failure.retry_after or 0) > _BACKOFF_SECONDS[-1]:
                    raise
                await asyncio.sleep(max(delay, failure.retry_after or 0))
        return await self._post(texts)

    async def _post(self, texts: list[str]) -> Vectors:
        request = {"model": self._spec.name} | self._api.build_request(texts, self._purpose)
        if self._sends_dimensions:
            request[self._api.dimensions_field] = self._spec.dimensions
        url, data = f"{self._spec.url}{self._api.path}", orjson.dumps(request)
        if self._session.closed:
            raise self._make_error("is no longer in use: try again")
        try:
            async with self._session.post(url, data=data, allow_redirects=False) as response:
                body = bytearray()
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > _MAX_RESPONSE_BYTES:
                        raise self._make_error(f"answered with over {_MAX_RESPONSE_BYTES:,} bytes")
        except TimeoutError:
            seconds = _TIMEOUT_SECONDS[self._purpose]
            raise self._make_error(f"did not answer in {seconds} seconds") from None
        except aiohttp.ClientConnectorError as error:
            raise self._make_error(f"cannot be reached: {error}") from None
        except aiohttp.ClientError as error:
            raise self._make_error(
                f"dropped the connection ({type(error).__name__})", _TransientError
            ) from None
        if response.status != 200:
            raise self._error_from_response(response, bytes(body))
        return await offload_if(len(texts) > 1, lambda: self._parse_vectors(body, len(texts)))

    def _error_from_response(self, response: aiohttp.ClientResponse, body: bytes) -> ModelFailed:
        status = response.status
        if status in (401, 403):  # The response body may quote the key.
            return self._make_error(f"answered {status}: check its key (MDDB_EMBEDDING_API_KEY)")
        detail = " ".join(body[:4096].decode(errors="replace").split())
        detail = detail.replace(self._spec.key, "…") if self._spec.key else detail
        kind = _ERRORS_BY_STATUS.get(status, ModelFailed)
        failure = self._make_error(f"answered {status}: {detail[:_MAX_QUOTED_CHARACTERS]}", kind)
        if (wait := response.headers.get(hdrs.RETRY_AFTER, "")).replace(".", "", 1).isdecimal():
            failure.retry_after = math.ceil(min(float(wait), _MAX_RETRY_AFTER_SECONDS))
        return failure

    def _parse_vectors(self, body: bytearray, count: int) -> Vectors:
        try:
            with np.errstate(over="raise"):
                vectors = np.array(self._api.parse_vectors(orjson.loads(body)), np.float32)
            rows, dimensions = vectors.shape
        except (ValueError, LookupError, TypeError, AttributeError, FloatingPointError):
            rows = dimensions = 0
        if rows != count or not 0 < dimensions <= _MAX_DIMENSIONS or np.isnan(vectors).any():
            raise self._make_error("did not answer with a vector for each text: check its URL")
        return vectors

    def _make_error(self, problem: str, kind: type[ModelFailed] = ModelFailed) -> ModelFailed:
        return kind(f"the embedding provider {self._spec.provider} {problem}")


def _find_proxy(url: URL) -> str | None:
    """Return the proxy that the environment sets for the URL, if any.

    aiohttp's `trust_env` would also send a password from .netrc, or fail because of that file.
    """
    return None if proxy_bypass(url.authority) else getproxies().get(url.scheme)
