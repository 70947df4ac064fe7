"""Stock Whoosh behind the two MDDB routes that are measured. The only argument is the port."""

import sys
from functools import cache
from typing import Any

from aiohttp import web
from whoosh import analysis, fields, index, qparser

text = fields.TEXT(analysis.StemmingAnalyzer(), stored=True)
documents = index.create_in(".", fields.Schema(key=fields.ID(stored=True), content=text))
parser = qparser.QueryParser("content", documents.schema, group=qparser.OrGroup)


@cache
def searcher() -> Any:
    return documents.searcher()


async def add_batch(request: web.Request) -> web.Response:
    batch = (await request.json())["documents"]
    with documents.writer() as writer:
        for document in batch:
            writer.add_document(key=document["key"], content=document["contentMd"])
    searcher.cache_clear()
    return web.json_response({"added": len(batch), "failed": 0})


async def search(request: web.Request) -> web.Response:
    hits = searcher().search(parser.parse((await request.json())["query"]), limit=10)
    results = [
        {"document": {"key": hit["key"]}, "highlights": [hit.highlights("content", top=1)]}
        for hit in hits
    ]
    return web.json_response({"results": results})


async def health(request: web.Request) -> web.Response:
    return web.json_response({})


app = web.Application(client_max_size=2**30)
app.router.add_post("/v1/add-batch", add_batch)
app.router.add_post("/v1/fts", search)
app.router.add_get("/health", health)
web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=None, print=None)
