import io
import json
import random
import zipfile
from contextlib import asynccontextmanager

import aiohttp
import pytest

from storage.errors import Unavailable
from storage.read.documents import DocumentReader
from tests.support.waiting import eventually

NOTES = {"collection": "notes"}


async def add_all(client, documents):
    await client.ok("add-batch", **NOTES, documents=documents)


async def add_more_than_the_socket_buffer(client, count=30):
    text = random.Random(1).randbytes(16).hex() + " " * 1_000_000
    await add_all(client, [{"key": f"{n}", "contentMd": text} for n in range(count)])


@asynccontextmanager
async def exporting(client, **fields):
    async with client.session.post(f"{client.rest_url}/v1/export", json=NOTES | fields) as response:
        assert response.status == 200
        yield response


async def test_every_selected_document_is_exported_once(either_client):
    client = either_client
    await add_all(client, [{"key": f"{n}", "meta": {"odd": n % 2}} for n in range(1100)])
    await client.add("1", collection="other", meta={"odd": 1})
    await client.ok("delete", **NOTES, key="3")
    last = await client.add("last", "a\u2028b\r\n", meta={"odd": 1}, ttl=100)
    response = await client.rest("export", NOTES | {"filterMeta": {"odd": 1}})
    lines = list(map(json.loads, response.body.splitlines()))
    assert response.headers["Content-Type"] == "application/x-ndjson"
    assert [document["key"] for document in lines[:-1]] == [
        f"{n}" for n in range(1, 1100, 2) if n != 3
    ]
    assert lines[-1] == last
    filtered = await client.rest("export", NOTES | {"filter": {"odd": {"gt": 0}}})
    assert filtered.body == response.body
    unknown = await client.rest("export", {"collection": "note"})
    assert (unknown.body, "try 'notes'" in unknown.headers["X-Hint"]) == (b"", True)
    assert (await client.rest("export", NOTES | {"format": "tar"})).status == 400


async def test_names_in_a_zip_neither_collide_nor_escape(client):
    keys = [
        "a/b",
        "a-b",
        "A-B",
        "a-b~2",
        "../up",
        "/root",
        r"C:\x",
        "CON",
        "é",
        "ü",
        "k" * 2000,
        "k" * 2001,
    ]
    documents = [
        {"key": key, "lang": lang, "contentMd": key + lang}
        for key in keys
        for lang in ("en", "de", "../" * 21)
    ]
    await add_all(client, documents)
    archive = zipfile.ZipFile(
        io.BytesIO((await client.rest("export", NOTES | {"format": "zip"})).body)
    )
    names = archive.namelist()
    assert [archive.read(name).decode() for name in names] == [
        document["contentMd"] for document in documents
    ]
    assert len({name.lower() for name in names}) == len(documents)
    assert all(
        len(name) < 256 and not {*name} & {*"/\\:"} and name.count(".") == 2 for name in names
    )
    assert (names[0], names[3], names[21]) == ("a-b.en.md", "a-b~2.en.md", "CON~1.en.md")
    assert archive.infolist()[0].comment == b"notes|a/b|en"


async def test_a_document_moved_during_an_export_is_exported_once(client):
    await add_more_than_the_socket_buffer(client)
    async with exporting(client) as response:
        await client.ok("move", **NOTES, key="0", newKey="zzz")
        await client.ok("move", **NOTES, key="29", newKey="!")
        keys = [json.loads(line)["key"] for line in (await response.read()).splitlines()]
    assert keys == [*map(str, range(29)), "!"]


@pytest.mark.parametrize("kind", ["ndjson", "zip"])
async def test_a_failed_export_cannot_be_mistaken_for_a_complete_one(client, monkeypatch, kind):
    await add_all(client, [{"key": f"{n}"} for n in range(501)])
    read = DocumentReader.sizes_after

    async def failing(self, number, *rest):
        if number:
            raise Unavailable("the disk has gone")
        return await read(self, number, *rest)

    monkeypatch.setattr(DocumentReader, "sizes_after", failing)
    with pytest.raises(aiohttp.ClientPayloadError):
        await client.rest("export", NOTES | {"format": kind})
    async with aiohttp.ClientSession(version=aiohttp.HttpVersion10) as client.session:
        body = (await client.rest("export", NOTES | {"format": kind})).body
    if kind == "zip":
        assert not zipfile.is_zipfile(io.BytesIO(body))
    else:
        assert json.loads(body.splitlines()[-1])["error"] == "the disk has gone"


async def test_a_client_that_stops_reading_is_dropped(start, caplog):
    caplog.set_level("INFO")
    await add_more_than_the_socket_buffer(await start())
    async with exporting(await start(send_timeout="0.2s")) as response:
        await eventually(lambda: "stopped reading" in caplog.text)
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_the_tool_gives_every_document_within_its_budget(start):
    client = await start(mcp_toolsets="bulk", mcp_max_result_bytes=2048)
    texts = {f"{n}": "x" * 50 * n for n in range(20)} | {
        "huge": "x" * 5000,
        "escaped": "\n" * 1500,
        "z": "",
    }
    await add_all(client, [{"key": key, "contentMd": text} for key, text in texts.items()])
    seen, cursor = [], 0
    while cursor is not None:
        page = await client.tool("export_documents", **NOTES, cursor=cursor)
        assert client.result_bytes <= 2048
        seen += page["documents"]
        cursor = page.get("next_cursor")
    assert [document["key"] for document in seen] == list(texts)
    for document in seen:
        if document["key"] in ("huge", "escaped"):
            assert ("content_md" in document, "get_document" in document["hint"]) == (False, True)
        else:
            assert document["content_md"] == texts[document["key"]]
