"""A fake rerank server, which accepts only the fields that Cohere, Jina and Voyage all take.

A text's score is the number after the word `merit` in it.
"""

import asyncio
import re

from aiohttp import web


class FakeReranker:
    def __init__(self):
        self.requests = []
        self.authorization = None
        self.list_name = "results"
        self.answer = None
        """A function that returns the response, in place of the scores."""
        self.gate = asyncio.Event()
        """Requests wait while this event is clear."""
        self.gate.set()

    async def serve(self, aiohttp_server):
        app = web.Application()
        app.router.add_post("/v1/rerank", self._rerank)
        url = str((await aiohttp_server(app)).make_url("/v1/rerank"))
        self.settings = {"rerank_provider": "cohere", "rerank_api_url": url}
        return self

    async def _rerank(self, request):
        body = await request.json()
        self.requests.append(body)
        self.authorization = request.headers.get("Authorization")
        if body.keys() != {"model", "query", "documents"} or not all(body["documents"]):
            raise web.HTTPBadRequest
        await self.gate.wait()
        if self.answer:
            return self.answer()
        results = [
            {"index": index, "relevance_score": int(re.search(r"merit (\d+)", text)[1]) / 100}
            for index, text in enumerate(body["documents"])
        ]
        results.sort(key=lambda result: -result["relevance_score"])
        return web.json_response({self.list_name: results})
