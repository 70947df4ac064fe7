"""A fake embedding server, which accepts and rejects requests as each provider's API documents.

Its vectors are word counts, so texts that share words are similar. `SYNONYMS` adds a few synonyms.
"""

import asyncio
import re
import threading
import zlib
from contextlib import asynccontextmanager
from functools import cache

from aiohttp import web

DIMENSIONS = 256
SYNONYMS = {"automobile": "car", "physician": "doctor", "ocean": "sea"}
POISON = "unembeddable"
CRASH = "overflowing"
"""Ollama answers 500 for a text whose vector is not a number."""


def embed_text(text, dimensions=DIMENSIONS):
    vector = [0.0] * dimensions
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(SYNONYMS.get(word, word).encode()) % dimensions] += 1
    return vector


class FakeProvider:
    def __init__(self):
        self.url = None
        self.requests = []
        self.key = None
        self.dimensions = DIMENSIONS
        self.answers = []
        """HTTP errors to raise in place of the next responses."""
        self.is_down = False
        self.tokens_per_minute = 1e9
        """The limit on tokens per minute, which also bounds a single request."""
        self.gate = asyncio.Event()
        """Requests to embed documents wait while this event is clear."""
        self.gate.set()
        self.held = asyncio.Event()
        self.requests_before_pause = None
        """How many more requests are served before `gate` is cleared."""

    @property
    def texts(self):
        return [text for body in self.requests for text in body.get("input") or body["texts"]]

    def settings(self, provider="voyage"):
        path = {"ollama": "", "openai": "/v1", "voyage": "/voyage/v1", "cohere": "/v2"}[provider]
        return {"embedding_provider": provider, "embedding_api_url": self.url + path}

    @asynccontextmanager
    async def serving(self):
        app = web.Application(client_max_size=1 << 24)
        app.router.add_post("/v1/embeddings", self._openai)
        app.router.add_post("/voyage/v1/embeddings", self._voyage)
        app.router.add_post("/api/embed", self._ollama)
        app.router.add_post("/v2/embed", self._cohere)
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        try:
            yield self
        finally:
            self.gate.set()
            await runner.cleanup()

    async def _openai(self, request):
        body = await self._read(request, {"input", "encoding_format", "dimensions"})
        _require("dimensions" not in body or body["model"].startswith("text-embedding-3"))
        vectors = self._vectors(body["input"], 2048, 8192, 300_000, body.get("dimensions"))
        return _indexed_response(vectors)

    async def _voyage(self, request):
        body = await self._read(request, {"input", "input_type", "truncation", "output_dimension"})
        _require(body["input_type"] in ("query", "document") and body["truncation"] is False)
        size = body.get("output_dimension")
        max_tokens = 32_000 if body["model"].startswith("voyage-4") else 4000
        return _indexed_response(self._vectors(body["input"], 128, max_tokens, 120_000, size))

    async def _ollama(self, request):
        body = await self._read(request, {"input", "truncate", "dimensions"})
        _require(body["truncate"] is False)
        vectors = self._vectors(body["input"], 1e9, 2048, 1e9, body.get("dimensions"))
        return web.json_response({"model": body["model"], "embeddings": vectors})

    async def _cohere(self, request):
        fields = {"texts", "input_type", "embedding_types", "truncate", "output_dimension"}
        body = await self._read(request, fields)
        _require(body["input_type"] in ("search_query", "search_document"))
        _require(body["truncate"] == "NONE" and body["embedding_types"] == ["float"])
        vectors = self._vectors(body["texts"], 96, 512, 1e9, body.get("output_dimension"))
        return web.json_response({"id": "1", "embeddings": {"float": vectors}})

    async def _read(self, request, fields):
        body = await request.json()
        _require(request.content_type == "application/json" and body.keys() <= {"model", *fields})
        if self.key and (sent := request.headers.get("Authorization")) != f"Bearer {self.key}":
            raise web.HTTPUnauthorized(text=f"Incorrect API key provided: {sent}")
        if self.is_down:
            raise web.HTTPNotFound(text="no such model")
        if self.answers:
            raise self.answers.pop(0)
        if "query" not in body.get("input_type", ""):
            if self.requests_before_pause == 0:
                self.gate.clear()
            self.requests_before_pause = (
                self.requests_before_pause - 1 if self.requests_before_pause else None
            )
            if not self.gate.is_set():
                self.held.set()
                await self.gate.wait()
        self.requests.append(body)
        return body

    def _vectors(self, texts, max_texts, max_tokens, max_total_tokens, dimensions):
        """Enforce the limits and embed. Every byte counts as a token, which is the worst case."""
        sizes = [len(text.encode()) for text in texts]
        _require(0 < len(texts) <= max_texts and sum(sizes) <= max_total_tokens)
        _require(all(0 < size <= max_tokens for size in sizes))
        if sum(sizes) > self.tokens_per_minute:
            raise web.HTTPTooManyRequests(headers={"Retry-After": "20"})
        _require(not any(POISON in text for text in texts))
        if any(CRASH in text for text in texts):
            raise web.HTTPInternalServerError(text='{"error": "json: unsupported value: NaN"}')
        return [embed_text(text, dimensions or self.dimensions) for text in texts]


def _require(condition):
    if not condition:
        raise web.HTTPBadRequest(text='{"error": "invalid input"}')


def _indexed_response(vectors):
    data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors)]
    return web.json_response({"object": "list", "data": data[::-1]})


@cache
def shared_settings():
    """Return the settings of one process-wide provider, since its URL is in the fingerprint."""
    provider, is_up = FakeProvider(), threading.Event()

    async def serve():
        async with provider.serving():
            is_up.set()
            await asyncio.Event().wait()

    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    is_up.wait()
    return provider.settings()
