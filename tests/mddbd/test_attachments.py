"""Attachments through REST and MCP, both stored and in a watched folder."""

import base64
import io
import json
import zipfile

import aiohttp
import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.folders import bind_configured_folders
from storage.attachments import PART_BYTES
from tests.support import sample_files
from tests.support.client import ToolFailed, restore
from tests.support.folders import write
from tests.support.sample_images import jpeg_header, png
from tests.support.samples import form
from tests.support.storage import query
from tests.support.waiting import eventually

NOTES = {"collection": "notes"}
SCRIPT = b"<svg xmlns='http://www.w3.org/2000/svg'><script>alert(1)</script></svg>"
LARGE = png(padding=2 * PART_BYTES + 5)


async def upload(client, files, **fields):
    body, headers = form(files, **NOTES, **fields)
    return await client.rest("upload", body, headers=headers)


async def download(client, key, headers=None, method="GET", **parameters):
    parameters |= NOTES | {"key": key}
    return await client.rest("attachment", params=parameters, headers=headers, method=method)


async def statuses(client, *keys):
    return [(await download(client, key)).status for key in keys]


async def listing(client, **parameters):
    return (await client.rest("attachments", params=NOTES | parameters)).json


async def test_an_upload_is_served_only_while_a_live_document_links_to_it(either_client):
    client = either_client
    uploaded = (await upload(client, {"img/Café 1.PNG": png()})).json
    assert uploaded["attachment"]["mediaType"] == "image/png"
    assert "until a document links to it" in uploaded["warnings"][0]
    assert await statuses(client, "img/Café 1.PNG") == [404]

    written = await client.add("guide/a.md", "![](../img/Caf%C3%A9%201.PNG)")
    targets = ["img/Café 1.PNG", "../img/Caf%C3%A9%201.PNG?raw=1", "![[cafe\u0301 1.png|20]]"]
    for target in targets:
        assert (await download(client, target)).body == png(), target
    assert (await listing(client))["attachments"] == [
        {"key": targets[0], "mediaType": "image/png", "size": len(png()), "isLinked": True}
    ]

    await client.ok("delete", **NOTES, key="guide/a.md")
    assert await statuses(client, *targets) == [404] * 3
    await client.ok("revisions/restore", **NOTES, key="guide/a.md", revision=written["revision"])
    assert await statuses(client, targets[0]) == [200]
    erase = [(await download(client, targets[0], method="DELETE")).status for _ in range(2)]
    assert erase == [200, 404]
    assert await statuses(client, targets[0]) == [404]


async def test_files_of_one_name_are_told_apart_by_their_paths_or_their_document(client):
    files = {f"{folder}/logo.png": png(width) for width, folder in enumerate("abc", 1)}
    await upload(client, files | {"index.md": b"![](a/logo.png)"})
    await client.add("b/page.md", "![](logo.png)")
    assert "'a/logo.png', 'b/logo.png'" in (await download(client, "logo.png")).json["error"]
    assert (await download(client, "../a/logo.png")).body == png(1)
    assert (await download(client, "logo.png", document="b/page.md")).body == png(2)
    await client.ok("delete", **NOTES, key="index")
    assert await statuses(client, "a/logo.png", "c/logo.png", "d/logo.png") == [404] * 3
    first = await listing(client, limit=2)
    rest = await listing(client, after=first["nextAfter"])
    listed = [(entry["key"], entry["isLinked"]) for entry in first["attachments"]]
    assert listed == [("a/logo.png", False), ("b/logo.png", True)]
    assert [entry["key"] for entry in rest["attachments"]] == ["c/logo.png"]


async def test_a_download_has_an_etag_and_ranges_across_parts(either_client):
    client = either_client
    await upload(client, {"a.md": b"![[big.png]] ![[empty.png]]", "big.png": LARGE})
    await upload(client, {"empty.png": b""})
    assert (await download(client, "empty.png")).body == b""
    whole = await download(client, "big.png")
    etag, size, edge = whole.headers["ETag"], len(LARGE), PART_BYTES
    assert whole.body == LARGE
    head = await download(client, "big.png", method="HEAD")
    assert (head.body, head.headers["Content-Length"]) == (b"", str(size))
    for headers, status, body in [
        ({"If-None-Match": f'"other", W/{etag}'}, 304, b""),
        ({"Range": f"bytes={edge - 2}-{edge + 1}"}, 206, LARGE[edge - 2 : edge + 2]),
        ({"Range": "bytes=-3", "If-Range": etag}, 206, LARGE[-3:]),
        ({"Range": f"bytes={size - 1}-{size + 9}"}, 206, LARGE[-1:]),
        ({"Range": f"bytes={size}-"}, 416, b""),
        ({"Range": "bytes=0-1", "If-Range": '"other"'}, 200, LARGE),
        ({"Range": "bytes=0-1,5-6"}, 200, LARGE),
    ]:
        response = await download(client, "big.png", headers)
        assert (response.status, response.body == body) == (status, True), headers
    assert (await upload(client, {"big.png": png()})).json["replaced"]
    assert (await download(client, "big.png", {"If-None-Match": etag})).body == png()


async def test_a_download_is_cut_short_if_its_file_changes(client):
    content = png(padding=24 * PART_BYTES)
    await upload(client, {"a.md": b"![[big.png]]", "big.png": content})
    url, parameters = f"{client.rest_url}/v1/attachment", NOTES | {"key": "big.png"}
    async with client.session.get(url, params=parameters) as response:
        await upload(client, {"big.png": LARGE})
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()


async def test_no_upload_can_be_served_as_a_page(start):
    client = await start(max_attachment_bytes=100)
    await client.add(text="![](a.svg) ![](page.png) [a](a.html) [b](a.js)")
    await upload(client, {"a.svg": SCRIPT, "page.png": b"<html><script>1</script>"})
    for key, media_type, disposition in [
        ("a.svg", "image/svg+xml", "attachment"),
        ("page.png", "image/png", "inline"),
    ]:
        headers = (await download(client, key)).headers
        assert headers["Content-Type"] == media_type
        assert headers["Content-Disposition"].startswith(disposition)
        assert headers["X-Content-Type-Options"] == "nosniff"
        assert headers["Content-Security-Policy"].startswith("sandbox; default-src 'none'")
    for files, fields, status, reason in [
        ({"a.png": SCRIPT}, {"key": "a.html"}, 400, "must end in"),
        ({"a.png": png()}, {"key": "../a.png"}, 400, "relative path"),
        ({".hidden/a.png": png()}, {}, 400, "starts with a dot"),
        ({"a.zip": sample_files.zipped({"a.png": "a"})}, {}, 400, "unsupported file format"),
        ({"a.png": png(padding=100)}, {}, 413, "MDDB_MAX_ATTACHMENT_BYTES"),
        ({"a.png": png()}, {"maxSize": 5}, 413, "maxSize"),
    ]:
        response = await upload(client, files, **fields)
        assert (response.status, reason in response.json["error"]) == (status, True), response.json
    assert await statuses(client, "a.html", "a.js", "a.png") == [404] * 3


async def test_an_uploaded_pdf_is_converted_and_is_kept_only_if_linked(client):
    written, scanned = map(sample_files.pdf, (sample_files.WRITTEN_PAGE, sample_files.SCANNED_PAGE))
    files = {"Spec.pdf": written, "other.pdf": written, "scan.pdf": scanned, "lost.pdf": scanned}
    summary = (await upload(client, files | {"a.md": b"[a](Spec.pdf) [b](scan.pdf)"})).json
    stored = [
        (file["key"], "document" in file, "attachment" in file) for file in summary["results"]
    ]
    assert stored == [
        ("spec", True, True),
        ("other", True, False),
        ("scan.pdf", False, True),
        ("a", True, False),
    ]
    assert (summary["added"], summary["failed"]) == (4, 1)
    assert (await download(client, "Spec.pdf")).body == written
    read = await client.tool("get_document", **NOTES, key="Spec.pdf")
    assert read["content_md"] == summary["results"][0]["document"]["contentMd"]
    assert "not shown" in (await client.tool("get_document", **NOTES, key="scan.pdf"))["hint"]


async def test_get_document_returns_an_image_or_says_why_not(start):
    await start(mcp_max_image_bytes=len(LARGE))
    client = await start(mcp_max_image_bytes=len(LARGE))
    shown = {"big.png": (LARGE, "image/png"), "misnamed.png": (jpeg_header(), "image/jpeg")}
    refused = {
        "heavy.png": (LARGE + b"!", "MDDB_MCP_MAX_IMAGE_BYTES"),
        "tall.png": (png(1, 8001), "1 by 8,001 pixels"),
        "pointer.png": (b"version https://git-lfs", "not PNG, JPEG"),
        "talk.mp3": (b"ID3", "audio or video"),
    }
    files = {key: content for key, (content, _) in (shown | refused).items()} | {"a.svg": SCRIPT}
    await client.add(text=" ".join(f"![[{key}]]" for key in files))
    await upload(client, files | {"unlinked.png": png()})
    for key, (content, media_type) in shown.items():
        response = await client.rpc(
            "tools/call", name="get_document", arguments=NOTES | {"key": key}
        )
        text, image = response["result"]["content"]
        assert json.loads(text["text"]).items() >= {"key": key, "width": 3, "height": 2}.items()
        assert (image["type"], image["mimeType"]) == ("image", media_type)
        assert base64.b64decode(image["data"]) == content
    for key, (_, reason) in refused.items():
        assert reason in (await client.tool("get_document", **NOTES, key=key))["hint"]
    assert (await client.tool("get_document", **NOTES, key="a.svg"))[
        "content_md"
    ] == SCRIPT.decode()
    with pytest.raises(ToolFailed, match="attachment not found"):
        await client.tool("get_document", **NOTES, key="unlinked.png")
    assert (await client.rest("get", NOTES | {"key": "big.png"})).status == 404


async def test_an_export_has_the_attachments_of_its_documents(either_client):
    client = either_client
    await client.add("a.md", "![](img/big.png) ![](missing.png)", meta={"stage": ["draft"]})
    await client.add("b.md", "![](img/big.png) ![](b.png)")
    await upload(client, {"img/big.png": LARGE, "b.png": png(), "unlinked.png": png()})

    async def export(**fields):
        return (await client.rest("export", NOTES | fields)).body

    lines = list(map(json.loads, (await export(attachments=True)).splitlines()))
    files = {line["key"]: base64.b64decode(line["attachment"]) for line in lines[2:]}
    assert files == {"b.png": png(), "img/big.png": LARGE}
    assert list(map(json.loads, (await export()).splitlines())) == lines[:2]
    texts_only = zipfile.ZipFile(io.BytesIO(await export(format="zip", attachments=False)))
    assert texts_only.namelist() == ["a-md.en.md", "b-md.en.md"]
    archive = zipfile.ZipFile(io.BytesIO(await export(format="zip", filterMeta={"stage": "draft"})))
    assert archive.namelist() == ["a-md.en.md", "img/big.png"]
    assert archive.read("img/big.png") == LARGE


async def test_content_is_stored_once_and_follows_backups_and_deletion(client, tmp_path):
    def count_parts():
        return query(tmp_path / "test.db", "SELECT count(*) FROM attachment_parts")[0][0]

    await upload(client, {"a.md": b"![[a.png]] ![[b.png]]", "a.png": LARGE, "b.png": LARGE})
    assert count_parts() == 3
    await upload(client, {"a.png": png()})
    assert ((await download(client, "b.png")).body, count_parts()) == (LARGE, 4)
    await upload(client, {"b.png": png()})
    assert count_parts() == 1
    await client.ok("backup", to="before.db")
    await client.ok("delete-collection", **NOTES)
    assert ((await listing(client))["attachments"], count_parts()) == ([], 0)
    await restore(client, "before.db")
    assert (await download(client, "b.png")).body == png()


@pytest.mark.sqlite_only("only SQLite follows folders")
async def test_a_watched_folder_serves_only_its_own_linked_and_visible_files(start, tmp_path):
    root, client = tmp_path / "notes", await start(max_attachment_bytes=100)
    plain = [".hidden/a.png", ".b.png", "ignored.png", "build/c.png", ".env", "run.py", "a.html"]
    links = {
        "out.png": "../outside.png",
        "to-ignored.png": "ignored.png",
        "to-hidden.png": ".b.png",
        "to-code.png": "run.py",
        "to-folder": "..",
    }
    withheld = [*plain, *links, "../outside.png", "to-folder/outside.png"]
    served = ["img/big.png", "alias.png"]
    text = " ".join(f"![]({key})" for key in [*withheld, *served, "later.png"])
    write(root, dict.fromkeys([*plain, "unlinked.png", "../outside.png"], png()))
    write(root, {"a.md": text, ".gitignore": "ignored.png\nbuild/\n", "img/big.png": LARGE})
    for name, target in (links | {"alias.png": "img/big.png"}).items():
        (root / name).symlink_to(target)

    async def wait_for_keys(*keys):
        async def listed_keys():
            return {
                entry["key"]
                for entry in (await listing(client))["attachments"]
                if "size" not in entry
            }

        await eventually(listed_keys, lambda found: found == set(keys))

    await upload(client, {"ignored.png": png()})  # A stored copy must not undo an ignore rule.
    settings = Settings(path=tmp_path / "test.db", watch={"notes": root}, max_attachment_bytes=100)
    async with SharedDatabase.open(settings) as database:
        await bind_configured_folders(database, settings)
    await wait_for_keys(*served)
    assert [(await download(client, key)).body for key in served] == [LARGE, LARGE]
    assert set(await statuses(client, *withheld, "unlinked.png", "later.png")) == {404}
    assert (await upload(client, {"later.png": png()})).json["code"] == "watched"

    write(root, {"later.png": png()})
    await wait_for_keys(*served, "later.png")
    etag = (await download(client, "later.png")).headers["ETag"]
    write(root, {"later.png": png(90)})
    assert (await download(client, "later.png", {"If-None-Match": etag})).body == png(90)
    (root / "later.png").unlink()
    await wait_for_keys(*served)
    write(root, {".gitignore": "img/\nignored.png\nbuild/\n"})
    assert await statuses(client, *served) == [404, 404]
    await wait_for_keys()
