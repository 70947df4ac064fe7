"""A server that answers as each embedding provider's documents say, and refuses as they do.

Its vectors count words, so texts are near if they share some. `ALIKE` stands in for meaning.
"""

import asyncio
import re
import threading
import zlib
from contextlib import asynccontextmanager
from functools import cache

from aiohttp import web

DIMENSIONS = 256
ALIKE = {"automobile": "car", "physician": "doctor", "ocean": "sea"}
POISON = "unembeddable"
CRASH = "overflowing"
"""Ollama answers 500 for a text whose vector is not a number."""


def vector_of(text, dimensions=DIMENSIONS):
    vector = [0.0] * dimensions
    for word in re.findall(r"\w+", text.lower()):
        vector[zlib.crc32(ALIKE.get(word, word).encode()) % dimensions] += 1
    return vector


class Provider:
    def __init__(self):
        self.url = None
        self.requests = []
        self.key = None
        self.dimensions = DIMENSIONS
        self.answers = []
        """Given in the place of the next real ones."""
        self.is_down = False
        self.allowance = 1e9
        """Of tokens in a minute, and so in any request."""
        self.gate = asyncio.Event()
        """While it is clear, requests for documents wait."""
        self.gate.set()
        self.held = asyncio.Event()
        self.patience = None
        """The gate shuts after so many more requests."""

    @property
    def texts(self):
        return [text for each in self.requests for text in each.get("input") or each["texts"]]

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

    async def _openai(self, http):
        body = await self._read(http, {"input", "encoding_format", "dimensions"})
        _demand("dimensions" not in body or body["model"].startswith("text-embedding-3"))
        vectors = self._vectors(body["input"], 2048, 8192, 300_000, body.get("dimensions"))
        return _indexed(vectors)

    async def _voyage(self, http):
        body = await self._read(http, {"input", "input_type", "truncation", "output_dimension"})
        _demand(body["input_type"] in ("query", "document") and body["truncation"] is False)
        size = body.get("output_dimension")
        most_tokens = 32_000 if body["model"].startswith("voyage-4") else 4000
        return _indexed(self._vectors(body["input"], 128, most_tokens, 120_000, size))

    async def _ollama(self, http):
        body = await self._read(http, {"input", "truncate", "dimensions"})
        _demand(body["truncate"] is False)
        vectors = self._vectors(body["input"], 1e9, 2048, 1e9, body.get("dimensions"))
        return web.json_response({"model": body["model"], "embeddings": vectors})

    async def _cohere(self, http):
        fields = {"texts", "input_type", "embedding_types", "truncate", "output_dimension"}
        body = await self._read(http, fields)
        _demand(body["input_type"] in ("search_query", "search_document"))
        _demand(body["truncate"] == "NONE" and body["embedding_types"] == ["float"])
        vectors = self._vectors(body["texts"], 96, 512, 1e9, body.get("output_dimension"))
        return web.json_response({"id": "1", "embeddings": {"float": vectors}})

    async def _read(self, http, fields):
        body = await http.json()
        _demand(http.content_type == "application/json" and body.keys() <= {"model", *fields})
        if self.key and (sent := http.headers.get("Authorization")) != f"Bearer {self.key}":
            raise web.HTTPUnauthorized(text=f"Incorrect API key provided: {sent}")
        if self.is_down:
            raise web.HTTPNotFound(text="no such model")
        if self.answers:
            raise self.answers.pop(0)
        if "query" not in body.get("input_type", ""):
            if self.patience == 0:
                self.gate.clear()
            self.patience = self.patience - 1 if self.patience else None
            if not self.gate.is_set():
                self.held.set()
                await self.gate.wait()
        self.requests.append(body)
        return body

    def _vectors(self, texts, most_texts, most_tokens, most_in_all, dimensions):
        """Each byte is a token, which is the worst that a tokenizer can do."""
        sizes = [len(text.encode()) for text in texts]
        _demand(0 < len(texts) <= most_texts and sum(sizes) <= most_in_all)
        _demand(all(0 < size <= most_tokens for size in sizes))
        if sum(sizes) > self.allowance:
            raise web.HTTPTooManyRequests(headers={"Retry-After": "20"})
        _demand(not any(POISON in text for text in texts))
        if any(CRASH in text for text in texts):
            raise web.HTTPInternalServerError(text='{"error": "json: unsupported value: NaN"}')
        return [vector_of(text, dimensions or self.dimensions) for text in texts]


def _demand(condition):
    if not condition:
        raise web.HTTPBadRequest(text='{"error": "invalid input"}')


def _indexed(vectors):
    data = [{"object": "embedding", "index": n, "embedding": v} for n, v in enumerate(vectors)]
    return web.json_response({"object": "list", "data": data[::-1]})


@cache
def shared_settings():
    """Of a provider that lasts as long as the tests, since its URL names its vectors."""
    provider, is_up = Provider(), threading.Event()

    async def serve():
        async with provider.serving():
            is_up.set()
            await asyncio.Event().wait()

    threading.Thread(target=asyncio.run, args=(serve(),), daemon=True).start()
    is_up.wait()
    return provider.settings()
