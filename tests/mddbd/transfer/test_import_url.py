import asyncio
import gzip
import random

import pytest
from aiohttp import web

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import Caller
from mddbd.outbound import parse_http_url
from storage.errors import Invalid
from tests.support.client import ToolFailed
from tests.support.request_generator import RequestGenerator
from tests.support.sample_files import WRITTEN_PAGE, docx, pdf
from tests.support.samples import call

ALLOWED = {"outbound_allowlist": "127.0.0.1", "mcp_toolsets": "all"}
TEXT = "---\ntags: [a, b]\nby: them\n---\n# Żółć\n"


@pytest.fixture
async def site(aiohttp_server):
    """Serves what a test puts in `pages`: a body and its headers, or a handler."""

    async def handle(request):
        server.requests.append(request)
        page = server.pages.get(request.path)
        if callable(page):
            return await page(request)
        return web.Response(body=page[0], headers=page[1]) if page else web.Response(status=404)

    app = web.Application()
    app.router.add_get("/{path:.*}", handle)
    server = await aiohttp_server(app)
    server.pages, server.requests = {}, []
    return server


def with_type(body, media_type, **headers):
    return body, {"Content-Type": media_type} | {k.replace("_", "-"): v for k, v in headers.items()}


def redirect(to):
    async def handle(request):
        return web.Response(status=302, headers={"Location": to})

    return handle


async def fetch(client, url, **fields):
    return await client.rest("import-url", {"collection": "notes", "url": str(url)} | fields)


async def test_markdown_is_stored_whole_with_its_source(start, site):
    site.pages["/a/My Notes.md"] = with_type(TEXT.encode(), "text/plain")
    url = site.make_url("/a/My Notes.md?v=1")
    await start(**ALLOWED)
    guest = await start(**ALLOWED)
    response = await fetch(
        guest, url.with_user("me").with_password("pw"), meta={"by": "me"}, ttl=60
    )
    document = response.json
    assert (document["key"], document["contentMd"]) == ("My Notes", TEXT)
    assert document["meta"] == {"tags": ["a", "b"], "by": ["me"], "source_url": [str(url)]}
    assert "expiresAt" in document
    assert site.requests[0].headers["Authorization"] == "Basic bWU6cHc="


@pytest.mark.needs_extra("convert")
async def test_the_format_comes_from_the_content_type_or_else_the_file_name(start, site):
    client = await start(**ALLOWED)
    attachment = {"Content_Disposition": 'attachment; filename="a.docx"'}
    for path, page, prefix in [
        ("/a.md", with_type(b"<h1>Bees</h1>", "text/html"), "# Bees"),
        ("/b", with_type(pdf(WRITTEN_PAGE), "application/pdf"), "# Bees"),
        ("/c.docx", with_type(docx(), "application/octet-stream"), "# Bees"),
        ("/d.php", with_type(docx(), "application/zip", **attachment), "# Bees"),
        ("/e.tex", with_type(rb"\section{Bees}", "text/plain"), "# Bees"),
        ("/f.rst", with_type(b"caf\xe9", "text/plain; charset=ISO-8859-1"), "café"),
        ("/g", with_type(gzip.compress(b"a: 1"), "text/yaml", Content_Encoding="gzip"), "```yaml"),
    ]:
        site.pages[path] = page
        response = await fetch(client, site.make_url(path))
        assert response.json["contentMd"].startswith(prefix), path


@pytest.mark.needs_extra("convert")
async def test_relative_links_resolve_against_the_redirect_target(start, site):
    site.pages = {"/old/": redirect("/new/a"), "/new/a": with_type(b"<a href=b>b</a>", "text/html")}
    client = await start(**ALLOWED)
    document = (await fetch(client, site.make_url("/old/").with_user("me"))).json
    assert (document["key"], document["contentMd"]) == ("old", f"[b]({site.make_url('/new/b')})\n")


@pytest.mark.needs_extra("convert")
async def test_a_token_that_a_redirect_adds_is_not_stored(start, site):
    page = with_type(b'<a href="#queen">a</a> <a href="?">b</a>', "text/html")
    site.pages = {"/old": redirect("/new?token=zyzzyva"), "/new": page}
    response = await fetch(await start(**ALLOWED), site.make_url("/old"))
    assert response.json["contentMd"].startswith("[a](#queen) [b](http")
    assert b"zyzzyva" not in response.body


async def test_a_retried_import_returns_the_stored_result_without_fetching(tmp_path, site):
    site.pages["/a.md"] = with_type(b"# Once", "text/markdown")
    caller = Caller("python", "wr", idempotency_key="r")
    fields = {"collection": "notes", "url": str(site.make_url("/a.md"))}
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db", **ALLOWED)) as database:
        first = await call(database, "import_url", caller, **fields)
        site.pages.clear()
        assert await call(database, "import_url", caller, **fields) == first


@pytest.mark.needs_extra("convert")
async def test_a_failure_names_its_cause_and_stores_nothing(start, site):
    async def cut_short(request):
        response = web.StreamResponse(headers={"Content-Length": "100"})
        await response.prepare(request)
        await response.write(b"# Half")
        request.transport.close()
        return response

    client = await start(**ALLOWED, max_fetch_bytes=100_000)
    bomb = with_type(gzip.compress(b"a" * 20_000_000), "text/plain", Content_Encoding="gzip")
    for page, status, cause in [
        (None, 400, "fetch failed: the server answered 404"),
        (cut_short, 400, "truncated"),
        (
            with_type(gzip.compress(TEXT.encode())[:-20], "text/plain", Content_Encoding="gzip"),
            400,
            "truncated",
        ),
        (with_type(b"a" * 100_001, "text/plain"), 413, "MDDB_MAX_FETCH_BYTES"),
        (bomb, 413, "MDDB_MAX_FETCH_BYTES"),
        (with_type(b"GIF89a", "image/gif"), 400, "unsupported file format: 'image/gif'"),
        (with_type(b"%PDF-", "application/pdf"), 400, "the fetched pdf file: it is broken"),
        (redirect("/a"), 400, "redirected more than 10 times"),
        (redirect("file:///a.md"), 400, "other than an http"),
        (redirect(f"http://localhost:{site.port}/a"), 403, "MDDB_OUTBOUND_ALLOWLIST"),
    ]:
        site.pages["/a"] = page
        response = await fetch(client, site.make_url("/a?token=zyzzyva"))
        assert response.status == status, response.json
        assert cause in response.json["error"]
        assert b"zyzzyva" not in response.body
    assert (await client.rest("get", {"collection": "notes", "key": "a"})).status == 404


async def test_a_slow_fetch_times_out(start, site):
    async def stall(request):
        await web.StreamResponse().prepare(request)
        await asyncio.Event().wait()

    site.pages["/a"] = stall
    client = await start(**ALLOWED, fetch_timeout=1)
    assert "MDDB_FETCH_TIMEOUT" in (await fetch(client, site.make_url("/a"))).json["error"]


async def test_concurrent_fetches_are_limited(start, site):
    reached, released = asyncio.Event(), asyncio.Event()

    async def stall(request):
        reached.set()
        await released.wait()
        return web.Response(status=404)

    site.pages["/a"] = stall
    client = await start(**ALLOWED, convert_processes=1, max_queued_conversions=0)
    slow = asyncio.create_task(fetch(client, site.make_url("/a")))
    await reached.wait()
    assert (await fetch(client, site.make_url("/a"))).json["code"] == "overloaded"
    released.set()
    assert "answered 404" in (await slow).json["error"]


async def test_a_refused_request_fetches_nothing(client, site):
    for url, cause in [
        (site.make_url("/a"), "not at a public address"),
        (site.make_url("/"), "set key"),
        ("file:///a.md", "starts with http"),
        ("a.md", "starts with http"),
        ("http://[/a", "starts with http"),
    ]:
        assert cause in (await fetch(client, url)).json["error"]
    assert not site.requests


def test_generated_requests_have_no_url_to_fetch():
    generator = RequestGenerator(random.Random(1))
    for text in {generator.generate({"type": "string"}, "url") for _ in range(2000)}:
        with pytest.raises(Invalid):
            parse_http_url(text)


@pytest.mark.needs_extra("convert")
async def test_the_import_url_tool_converts_and_reports_errors(start, site):
    site.pages["/a.tex"] = with_type(rb"\section{Bees} \input{more}", "application/x-tex")
    client = await start(**ALLOWED)
    result = await client.tool("import_url", collection="notes", url=str(site.make_url("/a.tex")))
    assert (result["title"], "not read: more" in result["warnings"][0]) == ("Bees", True)
    with pytest.raises(ToolFailed, match="answered 404"):
        await client.tool("import_url", collection="notes", url=str(site.make_url("/b")))
    tools = {tool["name"]: tool for tool in (await client.rpc("tools/list"))["result"]["tools"]}
    assert tools["import_url"]["annotations"]["openWorldHint"] is True
