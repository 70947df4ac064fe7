"""Invalid REST requests get the right status and an error that names the cause."""

import asyncio
import gzip
import json

import pytest

from config.settings import LARGEST_DEFAULT_PAGE
from mddbd.operations.base import Access
from mddbd.operations.documents.aggregates import get_meta_keys
from mddbd.operations.registry import OPERATIONS
from mddbd.rest.routes import ROUTES
from tests.support.samples import sample, send

A = {"collection": "notes", "key": "a.md"}
LIMITS = {
    "max_body_bytes": 5000,
    "max_json_values": 100,
    "max_document_bytes": 100,
    "max_batch_documents": 2,
    "max_query_bytes": 50,
    "max_page_bytes": 5,
}


@pytest.mark.parametrize(
    ("route", "body", "status", "message"),
    [
        ("add", b"", 400, "JSON object"),
        ("add", b"{", 400, "invalid JSON"),
        ("add", b"\xff", 400, "invalid JSON"),
        ("add", b'{"key": "\\ud800"}', 400, "invalid JSON"),
        ("add", b"[]", 400, "JSON object"),
        ("add", b"[" * 65 + b"]" * 65, 400, "MDDB_MAX_JSON_DEPTH"),
        ("add", A | {"meta": {"a": [1] * 100}}, 413, "MDDB_MAX_JSON_VALUES"),
        ("add", {"key": "a.md"}, 400, "missing field collection"),
        ("add", A | {"key": ""}, 400, "key must not be empty"),
        ("add", A | {"key": "a\0"}, 400, "NUL"),
        ("add", A | {"content": "x"}, 400, "the nearest is 'contentMd'"),
        ("add", A | {"content_md": "x"}, 400, "the nearest is 'contentMd'"),
        ("add", A | {"contentMd": "x", "ContentMD": "y"}, 400, "twice"),
        ("add", A | {"contentMd": 5}, 400, "contentMd should be a string"),
        ("add", A | {"ttl": "5"}, 400, "ttl should be an integer"),
        ("add", A | {"ttl": 2**62}, 400, "ttl should be less"),
        ("add", A | {"meta": {"my_tag": {"a": 1}}}, 400, "meta.my_tag[0] should be a string"),
        ("add", A | {"expectedRevision": 0}, 409, "at revision 1"),
        ("add", A | {"contentMd": "x" * 101}, 413, "MDDB_MAX_DOCUMENT_BYTES"),
        ("add", A | {"contentMd": "x" * 5000}, 413, "MDDB_MAX_BODY_BYTES"),
        ("add?ttl=5", A, 400, "not in the URL"),
        ("update", A | {"meta": "x"}, 400, "meta should be a JSON object"),
        ("update", A, 400, "no fields to update"),
        ("update", A | {"key": "z", "ttl": 1}, 404, "not found"),
        ("set-ttl", A | {"key": "z", "ttl": 1}, 404, "not found"),
        ("delete", A | {"lang": "de"}, 404, "exists with lang 'en'"),
        ("get", A | {"collection": "note"}, 404, "try 'notes'"),
        ("get", A | {"key": "a"}, 404, "try 'a.md'"),
        ("fts", {"query": "x", "collection": "c" * 300}, 413, "collection is 300 bytes"),
        ("get", A | {"startLine": 2}, 400, "has 1 lines"),
        ("get", A | {"startColumn": 99}, 400, "column"),
        ("get", A | {"env": {"x": "y" * 200}}, 413, "MDDB_MAX_DOCUMENT_BYTES"),
        ("move", A, 400, "missing field newKey"),
        ("move", A | {"newKey": ""}, 400, "must not be empty"),
        ("move", A | {"newKey": "a.md"}, 400, "already has that key"),
        ("move", A | {"newKey": "b.md"}, 409, "never replaces"),
        ("move", A | {"newKey": "c.md", "expectedRevision": 2}, 409, "at revision 1"),
        ("move", A | {"key": "a", "newKey": "c.md"}, 404, "try 'a.md'"),
        ("links?collection=notes&key=a", None, 404, "try 'a.md'"),
        ("links?collection=notes&kind=dead", None, 400, "'broken'"),
        ("links?collection=notes&key=a.md&keyPrefix=a", None, 400, "not both"),
        ("links?collection=notes&lang=de", None, 400, "give its key"),
        ("links?collection=notes&limit=1001", None, 400, "MDDB_MAX_PAGE_SIZE"),
        ("search", {"offset": -1}, 400, "offset"),
        ("search", {"offset": 2**63}, 400, "offset"),
        ("search", {"sort": "size"}, 400, "'addedAt'"),
        ("search", {"query": "bees"}, 400, "/v1/fts"),
        ("search", {"contentBudget": 1}, 400, "unknown field"),
        ("search", {}, 413, "MDDB_MAX_PAGE_BYTES"),
        ("fts", {"query": ""}, 400, "missing query"),
        ("fts", {"query": "x" * 51}, 413, "MDDB_MAX_QUERY_BYTES"),
        ("fts", {"query": "x", "algorithm": "magic"}, 400, "'bm25f'"),
        ("fts", {"query": "x", "rangeMeta": [{"feild": "a"}]}, 400, "in rangeMeta[0]"),
        ("add-batch", {"collection": "c", "documents": [{}]}, 400, "all documents failed"),
        ("add-batch", {"collection": "c", "documents": [{"key": "k"}, 5]}, 400, "documents[1]"),
        ("add-batch", {"collection": "c", "documents": [{"contentMd": 1}]}, 400, "[0].contentMd"),
        ("add-batch", {"collection": "c", "documents": [5] * 3}, 413, "MAX_BATCH_DOCUMENTS"),
        ("delete-batch", {"collection": "c", "documents": []}, 400, "missing documents"),
        ("delete-collection", {"collection": ""}, 400, "must not be empty"),
        ("serach", {}, 404, "the nearest is /v1/search"),
        ("", None, 404, "/v1/endpoints lists"),
        ("auth/login", {}, 404, "needs MDDB_AUTH_ENABLED"),
        ("auth/groups/team", None, 404, "needs MDDB_AUTH_ENABLED"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_bad_input_gets_a_clear_error_and_changes_nothing(
    start, route, body, status, message
):
    client = await start(**LIMITS)
    await client.add(text="%%x%%")
    await client.add("b.md")
    before = (await client.ok("stats"))["collections"]
    response = await client.rest(route, body)
    revisions = {"expectedRevision", "currentRevision"} if "at revision" in message else set()
    assert (response.status, set(response.json)) == (status, {"code", "error", *revisions})
    assert message in response.json["error"]
    assert (await client.ok("stats"))["collections"] == before


@pytest.mark.parametrize(
    ("route", "body"),
    [
        ("add", A | {"meta": {"a": [[], []], "b": [[]]}}),
        ("add-batch", {"collection": "c", "documents": [{"key": 1}, {"key": 2}]}),
        ("get", A | {"env": {"a": 1, "b": 2}}),
        ("search", {"fields": [1, 2]}),
        ("fts", {"query": "x", "facetBy": [1, 2]}),
        ("fts", {"query": "x", "boost": {"a": "x", "b": "y"}}),
    ],
)
async def test_reading_a_list_or_an_object_stops_at_its_first_error(client, route, body):
    assert (await client.rest(route, body)).json["error"].count("should be") == 1


WRITES = [route for route in ROUTES if route.operation.access in (Access.WRITE, Access.WRITE_ONLY)]


async def test_a_write_needs_its_own_method(client):
    for route in WRITES:
        own = {other.method for other in ROUTES if other.path == route.path}
        allowed, wrong = (own | {"HEAD", "POST"}, "PATCH") if "GET" in own else (own, "GET")
        response = await client.send(wrong, client.rest_url + route.path, A)
        assert (response.status, set(response.headers["Allow"].split(", "))) == (405, allowed)


@pytest.mark.parametrize("settings", [{"mode": "read"}, {"api_mode": "read"}])
async def test_read_only_mode_refuses_every_write(start, settings):
    await (await start()).add()
    reader = await start(**settings)
    for route in WRITES:
        response = await send(reader, route, sample(route.operation))
        assert (response.status, response.json["code"]) == (403, "read_only")
    assert (await reader.ok("get", **A))["revision"] == 1


async def test_commas_and_brackets_within_a_text_are_not_values(start):
    client = await start(max_json_values=10)
    text = 'a\\", [b], {c} \\' * 50
    assert (await client.add(text=text, meta={"path": "C:\\"}))["contentMd"] == text


async def test_a_compressed_body_is_measured_after_decompression(start):
    client = await start(**LIMITS)
    bomb = gzip.compress(b" " * 1_000_000)
    response = await client.rest("add", bomb, headers={"Content-Encoding": "gzip"})
    assert response.status == 413


@pytest.mark.parametrize("route", ["add", "upload", "nowhere"])
async def test_the_request_after_a_broken_body_is_served(client, route):
    broken = await client.rest(route, b"not gzip", headers={"Content-Encoding": "gzip"})
    assert (broken.status // 100, broken.headers["Connection"]) == (4, "close")
    await client.add()


async def test_a_stalled_body_times_out(start):
    client = await start(body_timeout="50ms")
    reader, writer = await asyncio.open_connection("127.0.0.1", client.rest_url.split(":")[2])
    writer.write(b"POST /v1/add HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{")
    assert b" 408 " in await reader.readline()
    writer.close()


async def test_a_request_to_the_wrong_port_is_pointed_to_the_other(client):
    to_rest = await client.send("POST", f"{client.rest_url}/mcp", {})
    to_mcp = await client.send("GET", f"{client.mcp_url}/v1/stats")
    assert (to_rest.status, to_mcp.status) == (404, 404)
    assert "MDDB_MCP_ADDR" in to_rest.json["error"]
    assert "MDDB_HTTP_ADDR" in to_mcp.json["error"]


@pytest.mark.parametrize(
    ("headers", "message"),
    [
        ({"Content-Encoding": "br"}, "Content-Encoding"),
        ({"X-Long": "x" * 40_000}, "too long"),
        ({"Content-Length": "2", "Transfer-Encoding": "chunked"}, "not valid HTTP"),
    ],
)
async def test_malformed_http_is_refused_in_json(client, headers, message):
    reader, writer = await asyncio.open_connection("127.0.0.1", client.rest_url.split(":")[2])
    fields = {"Host": "localhost", "Content-Length": "2"} | headers
    lines = "".join(f"{name}: {value}\r\n" for name, value in fields.items())
    writer.write(f"POST /v1/add HTTP/1.1\r\n{lines}\r\n{{}}".encode())
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    assert b" 400 " in head
    assert message in json.loads(body)["error"]


async def test_no_default_page_size_exceeds_the_lowest_allowed_maximum(start):
    client = await start(max_page_size=LARGEST_DEFAULT_PAGE)
    await client.add()
    assert (await client.rest("browse?collection=notes")).status == 200
    defaults = {
        field.default
        for operation in OPERATIONS.values()
        for name, field in operation.request_type.model_fields.items()
        if name in ("limit", "top_k", "top_n", "max_facet_size")
        and isinstance(field.default, int)
        and operation is not get_meta_keys  # Its limit counts values, and is not a page size.
    }
    assert max(defaults) == LARGEST_DEFAULT_PAGE
