import asyncio
import base64
import gzip

import pytest

from tests.support.client import ToolFailed
from tests.support.sample_files import HTML, docx
from tests.support.samples import form

NOTES = {"collection": "notes"}
TEXT = "---\r\ntags: [a, b]\r\n---\r\n# Żółć?>>\r\n"


async def upload(client, files, **fields):
    body, headers = form(files, **NOTES | fields)
    return await client.rest("upload", body, headers=headers)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_file_is_stored_whole(either_client, encoding):
    files = {"My Notes.v2.MD": TEXT.encode(encoding)}
    result = (await upload(either_client, files, lang="pl", ttl=60, meta='{"by": "me"}')).json
    document = result.pop("document")
    assert result == {"key": "my-notes.v2", "format": "md", "converted": False}
    assert (document["contentMd"], document["lang"], "expiresAt" in document) == (TEXT, "pl", True)
    source = {"upload_format": ["md"], "upload_filename": ["My Notes.v2.MD"]}
    assert document["meta"] == {"tags": ["a", "b"], "by": ["me"]} | source


async def test_a_files_content_cannot_close_its_code_fence(client):
    result = (await upload(client, {"ci.yml": b"---\na: |\n ````\n---"}, key="Own Key")).json
    assert (result["key"], result["format"], result["converted"]) == ("Own Key", "yml", True)
    assert result["document"]["contentMd"] == "`````yaml\n---\na: |\n ````\n---\n`````\n"
    assert result["document"]["meta"]["upload_converted"] == ["true"]


@pytest.mark.needs_extra("convert")
async def test_each_of_several_files_succeeds_or_fails_independently(either_client):
    await either_client.add("old")
    files = {"a.md": TEXT.encode(), "OLD": b"", "A.txt": b"", "b.pdf": b"%PDF", "c.md": b"caf\xe9"}
    result = (await upload(either_client, files, meta='{"by": "me"}')).json
    assert (result["added"], result["updated"], result["failed"]) == (1, 1, 3)
    assert ["tags" in uploaded["document"]["meta"] for uploaded in result["results"]] == [
        True,
        False,
    ]
    causes = [
        "A.txt: an earlier file has the key 'a'",
        "b.pdf: it is broken, and cannot be read as pdf",
        "not UTF-8 (see byte 3)",
    ]
    assert all(cause in error for cause, error in zip(causes, result["errors"], strict=True))


@pytest.mark.parametrize(("size", "has_texts"), [(500, True), (501, False)])
async def test_a_long_response_omits_the_texts(start, size, has_texts):
    result = await upload(await start(max_document_bytes=1000), dict.fromkeys("ab", b"x" * size))
    assert ["contentMd" in uploaded["document"] for uploaded in result.json["results"]] == [
        has_texts
    ] * 2


@pytest.mark.parametrize(
    ("files", "fields", "status", "cause"),
    [
        ({}, {}, 400, "no files uploaded"),
        ({"a.exe": b""}, {}, 400, "a.exe: unsupported file format: 'exe'"),
        ({"a.htm": b""}, {}, 400, "a.htm: it is empty"),
        ({"...md": b""}, {}, 400, "gives no key"),
        ({"a.md": "text".encode("utf-16-le")}, {}, 400, "without a byte order mark"),
        ({"a.md": b"", "b.md": b""}, {"key": "k"}, 400, "key names one document"),
        ({"a.md": b""}, {"meta": "{"}, 400, "meta should be a JSON object"),
        ({"a.md": b""}, {"ttl": "soon"}, 400, "ttl should be an integer"),
        ({"a.md": b""}, {"lnag": "en"}, 400, "the nearest is 'lang'"),
        ({}, {"file": "a.md"}, 400, "has no file name"),
        ({"a.md": b""}, {"expectedRevision": 5}, 409, "expected revision 5"),
        ({"a.md": b"12345"}, {"maxSize": 4}, 413, "maxSize is 4"),
        ({"a.md": b"x" * 1001}, {}, 413, "MDDB_MAX_DOCUMENT_BYTES"),
        ({"a.md": b"x" * 5000}, {}, 413, "MDDB_MAX_UPLOAD_BYTES"),
        (dict.fromkeys("abcde", b""), {}, 413, "MDDB_MAX_UPLOAD_PARTS"),
    ],
)
async def test_a_refusal_names_its_cause(start, files, fields, status, cause):
    client = await start(max_document_bytes=1000, max_upload_bytes=5000, max_upload_parts=5)
    response = await upload(client, files, **fields)
    assert (response.status, cause in response.json["error"]) == (status, True), response.json
    assert (await client.ok("stats"))["totalDocuments"] == 0


@pytest.mark.filterwarnings("ignore::aiohttp.BadContentDispositionHeader")
async def test_a_truncated_or_malformed_body_stores_nothing(client):
    body, headers = form({"a.md": b"Some text that runs on."}, **NOTES)
    broken = [body[:length] for length in range(len(body) - len(b"--\r\n"))]
    broken += [b"\n" * 100_000 + body, b"x" * 1_000_000, body.replace(b"a.md", b"\xff.md")]
    for malformed in broken:
        assert (await client.rest("upload", malformed, headers=headers)).status == 400, malformed[
            -80:
        ]
    for wrong in (
        {"Content-Type": "multipart/form-data"},
        {},
        headers | {"Content-Encoding": "gzip"},
    ):
        assert (await client.rest("upload", body, headers=wrong)).status == 400
    assert (await client.ok("stats"))["totalDocuments"] == 0


async def test_the_upload_limit_applies_after_decompression(start):
    client = await start(max_body_bytes=1000, max_upload_bytes=1_000_000)
    for size, status in ((900_000, 200), (20_000_000, 413)):
        body, headers = form({"a.md": b"x " * (size // 2)}, **NOTES)
        headers["Content-Encoding"] = "gzip"
        assert (await client.rest("upload", gzip.compress(body), headers=headers)).status == status


async def test_a_stalled_upload_times_out(start):
    client = await start(body_timeout="0.1s")
    body, headers = form({"a.md": b"text"}, **NOTES)

    async def stalling():
        yield body[:-20]
        await asyncio.Event().wait()

    url = f"{client.rest_url}/v1/upload"
    async with client.session.post(url, data=stalling(), headers=headers) as response:
        assert (response.status, "MDDB_BODY_TIMEOUT" in await response.text()) == (408, True)


async def test_the_tool_takes_base64_of_any_kind(start):
    client, data = await start(mcp_toolsets="bulk"), TEXT.encode() * 3 + b"???>>>."
    url_safe = base64.urlsafe_b64encode(data).rstrip(b"=")
    for encoded in (base64.b64encode(data), url_safe, base64.encodebytes(data)):
        result = await client.tool(
            "upload_file", **NOTES, filename=r"C:\docs\A b.txt", content=encoded.decode(), ttl=60
        )
        assert (result["key"], "expires_at" in result["document"]) == ("a-b", True)
        assert (await client.ok("get", **NOTES, key="a-b"))["contentMd"] == data.decode()
    with pytest.raises(ToolFailed, match="not base64"):
        await client.tool("upload_file", **NOTES, filename="a.md", content="# Plain text")


@pytest.mark.parametrize("meta", ["", "null", "[]", "{}"])
async def test_meta_may_be_empty_in_any_spelling(client, meta):
    result = (await upload(client, {"a.md": b"text"}, meta=meta)).json
    assert result["document"]["meta"].keys() == {"upload_format", "upload_filename"}


@pytest.mark.needs_extra("convert")
async def test_other_formats_are_converted(either_client):
    files = {"A.docx": docx(), "b.htm": HTML, "c.tex": rb"Text \input{d}"}
    first, second, third = (await upload(either_client, files)).json["results"]
    assert first["document"]["contentMd"] == second["document"]["contentMd"]
    assert (first["key"], first["document"]["title"], first["converted"]) == ("a", "Bees", True)
    assert second["document"]["meta"]["upload_format"] == ["html"]
    assert third["warnings"] == ["the files that it names are not read: d"]


@pytest.mark.needs_extra("convert")
async def test_the_converted_size_of_an_upload_is_limited(start):
    client = await start(max_upload_bytes=50_000)
    result = (await upload(client, dict.fromkeys(["a.docx", "b.docx"], docx("a" * 30_000)))).json
    assert result["added"] == 1
    assert "MDDB_MAX_UPLOAD_BYTES" in result["errors"][0]
