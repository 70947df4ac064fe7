"""A model behind an API.

How many texts to send at once, to a provider whose allowance of tokens is not known.
"""

import asyncio
import math
import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
import numpy as np
import orjson
from aiohttp import hdrs
from yarl import URL

from mddbd.embedding.providers import APIS, PrefixedSpec, Purpose
from storage.concurrency import map_cooperatively, offload_if
from storage.semantic.arrays import Vectors
from storage.semantic.chunking import Chunk, ChunkLimits, Source, chunks_of
from storage.semantic.types import ModelFailed, Rejected

RENEWAL_SECONDS = 65
"""Allowances are by the minute, so a batch that is refused for longer may never fit."""


class BatchSize:
    """It shrinks no sooner, since under an allowance of requests small batches only do harm."""

    def __init__(self, most: int) -> None:
        self.value = self._most = most
        self._refused_since: float | None = None
        self._refused_count = 0

    def note_refused(self, count: int) -> None:
        if self._refused_since is None:
            self._refused_since = time.monotonic()
        elif time.monotonic() - self._refused_since >= RENEWAL_SECONDS:
            self.value = max(1, min(self.value, count) // 2)
        self._refused_count = count

    def note_taken(self, count: int) -> None:
        # A few new writes that get through say nothing of a full batch.
        if count >= min(self._refused_count, self.value):
            self._refused_since = None
        if count >= self.value:
            self.value = min(self._most, self.value + self.value // 8 + 1)


_ADDED_TOKENS = 16
"""Room for what a provider puts around a text."""
_MAX_ANSWER_BYTES = 32 << 20
_MAX_DIMENSIONS = 16_384
_INLINE_BYTES = 32 * 1024
_QUOTED_LENGTH = 300
_LONGEST_WAIT_SECONDS = 600


class _Patience(NamedTuple):
    seconds: float
    """For one request."""
    pauses: tuple[float, ...]
    """Before each retry. If the provider asks for longer than the last, there is none."""


_PATIENCE = {"query": _Patience(10, (0.25, 1)), "document": _Patience(300, (0.25, 1))}


class _Passing(ModelFailed):
    """The same request may succeed in a moment."""


class _OverAllowance(_Passing):
    """Of requests or of tokens."""


class _Crashed(_Passing, Rejected):
    """It may pass, but Ollama answers so every time for a text whose vector is not a number."""


_FAILURES: dict[int, type[ModelFailed]] = {
    **dict.fromkeys((400, 413, 422), Rejected),
    **dict.fromkeys((408, 502, 503, 504), _Passing),
    429: _OverAllowance,
    500: _Crashed,
}


class RemoteEncoder:
    def __init__(self, spec: PrefixedSpec, purpose: Purpose) -> None:
        self._spec = spec
        self._purpose = purpose
        self._api = APIS[spec.provider]
        self._batch_size = BatchSize(self._api.max_texts)
        self._prefix = spec.prefix_for(purpose)
        self._names_dimensions = False
        headers = {hdrs.AUTHORIZATION: f"Bearer {spec.key}"} if spec.key else {}
        self._session = aiohttp.ClientSession(
            headers=headers | {hdrs.CONTENT_TYPE: "application/json"},
            timeout=aiohttp.ClientTimeout(total=_PATIENCE[purpose].seconds),
            proxy=_proxy_for(URL(spec.url or "")),
        )

    @property
    def batch_size(self) -> int:
        return self._batch_size.value

    async def cut(self, sources: Sequence[Source], text_bytes: int) -> list[list[Chunk]]:
        room = ChunkLimits(text_bytes, self._spec.max_tokens, self._most_tokens)
        return await map_cooperatively(
            lambda source: chunks_of(source, room),
            sources,
            is_long=lambda source: len(source.body) > _INLINE_BYTES,
        )

    async def embed(self, texts: Sequence[str]) -> Vectors:
        try:
            parts = [await self._embed(some) for some in self._requests(texts)]
        except _OverAllowance:
            self._batch_size.note_refused(len(texts))
            raise
        self._batch_size.note_taken(len(texts))
        if len({part.shape[1] for part in parts}) > 1:
            raise self._failure("gave vectors of several lengths")
        return np.concatenate(parts)

    async def close(self) -> None:
        await self._session.close()

    def _most_tokens(self, text: str) -> int:
        """Its tokenizer is not here, but no token is shorter than a byte."""
        return len((self._prefix + text).encode()) + _ADDED_TOKENS

    def _requests(self, texts: Sequence[str]) -> Iterator[list[str]]:
        some: list[str] = []
        total = 0
        for text in texts:
            tokens = self._most_tokens(text)
            if some and total + tokens > self._api.max_request_tokens:
                yield some
                some, total = [], 0
            some.append(self._prefix + text)
            total += tokens
        yield some

    async def _embed(self, texts: list[str]) -> Vectors:
        # A model that has only one size refuses to be asked for it.
        was_named, wanted = self._names_dimensions, self._spec.dimensions
        vectors = await self._with_retries(texts)
        if wanted not in (None, vectors.shape[1]) and not was_named:
            self._names_dimensions = True
            return await self._with_retries(texts)
        return vectors

    async def _with_retries(self, texts: list[str]) -> Vectors:
        pauses = _PATIENCE[self._purpose].pauses
        for pause in pauses:
            try:
                return await self._post(texts)
            except _Passing as failure:
                if (failure.retry_after or 0) > pauses[-1]:
                    raise
                await asyncio.sleep(max(pause, failure.retry_after or 0))
        return await self._post(texts)

    async def _post(self, texts: list[str]) -> Vectors:
        request = {"model": self._spec.name} | self._api.request(texts, self._purpose)
        if self._names_dimensions:
            request[self._api.dimensions_field] = self._spec.dimensions
        url, data = f"{self._spec.url}{self._api.path}", orjson.dumps(request)
        if self._session.closed:
            raise self._failure("is no longer in use: try again")
        try:
            async with self._session.post(url, data=data, allow_redirects=False) as response:
                body = bytearray()
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > _MAX_ANSWER_BYTES:
                        raise self._failure(f"answered with over {_MAX_ANSWER_BYTES:,} bytes")
        except TimeoutError:
            seconds = _PATIENCE[self._purpose].seconds
            raise self._failure(f"did not answer in {seconds} seconds") from None
        except aiohttp.ClientConnectorError as error:
            raise self._failure(f"cannot be reached: {error}") from None
        except aiohttp.ClientError as error:
            raise self._failure(f"broke off ({type(error).__name__})", _Passing) from None
        if response.status != 200:
            raise self._refusal(response, bytes(body))
        return await offload_if(len(texts) > 1, lambda: self._vectors(body, len(texts)))

    def _refusal(self, response: aiohttp.ClientResponse, body: bytes) -> ModelFailed:
        status = response.status
        if status in (401, 403):  # Its answer may quote the key.
            return self._failure(f"answered {status}: check its key (MDDB_EMBEDDING_API_KEY)")
        said = " ".join(body[:4096].decode(errors="replace").split())
        said = said.replace(self._spec.key, "…") if self._spec.key else said
        kind = _FAILURES.get(status, ModelFailed)
        failure = self._failure(f"answered {status}: {said[:_QUOTED_LENGTH]}", kind)
        if (wait := response.headers.get(hdrs.RETRY_AFTER, "")).replace(".", "", 1).isdecimal():
            failure.retry_after = math.ceil(min(float(wait), _LONGEST_WAIT_SECONDS))
        return failure

    def _vectors(self, body: bytearray, count: int) -> Vectors:
        try:
            with np.errstate(over="raise"):
                vectors = np.array(self._api.vectors(orjson.loads(body)), np.float32)
            rows, dimensions = vectors.shape
        except (ValueError, LookupError, TypeError, AttributeError, FloatingPointError):
            rows = dimensions = 0
        if rows != count or not 0 < dimensions <= _MAX_DIMENSIONS or np.isnan(vectors).any():
            raise self._failure("did not answer with a vector for each text: check its URL")
        return vectors

    def _failure(self, what: str, kind: type[ModelFailed] = ModelFailed) -> ModelFailed:
        return kind(f"the embedding provider {self._spec.provider} {what}")


def _proxy_for(url: URL) -> str | None:
    """aiohttp's `trust_env` would also send a password from .netrc, or fail over it."""
    return None if proxy_bypass(url.authority) else getproxies().get(url.scheme)
