"""A write that gives no text never erases one."""

import pytest
from aiohttp import web

from tests.support.client import ToolFailed
from tests.support.jobs import wait_for_job

A = {"collection": "notes", "key": "a.md"}
ROUTES = ["add", "add-batch", "ingest", "bulk-ingest-job"]


async def write(client, route, **fields):
    """Write a document through the route, and return the error if that failed."""
    documents = {"collection": "notes", "documents": [{"key": "a.md", **fields}]}
    body = (await client.rest(route, A | fields if route == "add" else documents)).json
    if body.get("status") in ("pending", "processing"):
        body = await wait_for_job(client, body)
    return "".join(body.get("errors", ())) or body.get("error")


@pytest.mark.parametrize("route", ROUTES)
async def test_only_an_explicit_empty_text_empties_a_document(client, route):
    await client.add(text="precious")
    stored = await client.ok("get", **A)
    for fields in ({}, {"contentMd": None}):
        assert "missing text" in await write(client, route, meta={"tag": "x"}, **fields)
    assert await client.ok("get", **A) == stored

    assert not await write(client, route, contentMd="")
    assert (await client.ok("get", **A))["contentMd"] == ""


@pytest.mark.parametrize("route", ROUTES)
async def test_a_document_of_meta_alone_is_added_and_replaced_without_text(client, route):
    for tag in "ab":
        assert not await write(client, route, meta={"tag": tag})
        assert (await client.ok("get", **A))["meta"] == {"tag": [tag]}


async def test_an_empty_download_does_not_empty_a_document(start, aiohttp_server):
    async def empty(request):
        return web.Response(text="", content_type="text/markdown")

    app = web.Application()
    app.router.add_get("/a.md", empty)
    site = await aiohttp_server(app)
    client = await start(outbound_allowlist="127.0.0.1", mcp_toolsets="all")
    await client.add(text="precious")
    with pytest.raises(ToolFailed, match="missing text"):
        await client.tool("import_url", **A, url=str(site.make_url("/a.md")))


async def test_adding_reports_a_replaced_document(client):
    assert "replaced" not in await client.tool("add_document", **A, content_md="first")
    assert (await client.tool("add_document", **A, content_md="second"))["replaced"] is True
    assert (await client.add())["replaced"] is True


async def test_uploading_reports_a_replaced_document(start):
    client = await start(mcp_toolsets="all")
    upload = {"collection": "notes", "filename": "a.md", "content": "IyBB"}
    assert "replaced" not in await client.tool("upload_file", **upload)
    assert (await client.tool("upload_file", **upload))["replaced"] is True
