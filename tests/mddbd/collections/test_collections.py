"""Configs, truncation, checksums and a document's meta."""

import pytest

from tests.support.client import ToolFailed

NOTES = {"collection": "notes"}
A = NOTES | {"key": "a.md"}
CONFIG = "collection-config?collection=notes"


@pytest.fixture
async def client(start):
    return await start(mcp_toolsets="all")


async def configure(client, **fields):
    response = await client.rest("collection-config", NOTES | fields, method="PUT")
    assert response.status == 200, response.json
    return response.json


async def history(client, key="a.md"):
    listed = await client.ok("revisions", **NOTES, key=key, includeContent=True)
    assert listed["total"] == len(listed["revisions"])
    return [revision["contentMd"] for revision in listed["revisions"]]


async def test_a_config_is_replaced_read_and_deleted(either_client):
    client, unset = either_client, NOTES | {"config": {"type": "default"}, "configured": False}
    assert await client.ok(CONFIG) == unset
    await client.add()
    labels = {"type": "website", "description": "Notes", "icon": "🐝", "color": "#fc0"}
    assert await configure(client, **labels, customMeta={"a": "b"}) == NOTES | {"status": "ok"}
    config = labels | {"customMeta": {"a": "b"}}
    assert await client.ok("collection-configs") == {
        "configs": [NOTES | {"config": config}],
        "total": 1,
    }
    assert (await client.ok("stats"))["collections"][0].items() >= labels.items()

    await configure(client, icon="", maxRevisions=0)
    assert await client.ok(CONFIG) == unset | {"configured": True}
    await client.rest(CONFIG, method="DELETE")
    assert await client.ok(CONFIG) == unset
    await configure(client, **labels)
    await client.ok("delete-collection", **NOTES)
    assert await client.ok(CONFIG) == unset


async def test_the_config_tool_keeps_omitted_fields(client):
    await client.tool("set_collection_config", **NOTES, icon="x", color="red", max_revisions=3)
    await client.tool("set_collection_config", **NOTES, description="Notes", color="")
    config = {"type": "default", "description": "Notes", "icon": "x", "maxRevisions": 3}
    assert (await client.tool("get_collection_config", **NOTES))["config"] == config
    assert await client.tool("list_collection_configs") == {
        "configs": {"notes": config},
        "total": 1,
    }


async def test_unsupported_config_fields_give_warnings_and_are_not_stored(client, tmp_path):
    result = await configure(client, encrypted=True, wordpress={"apiKey": "hunter2"})
    assert [warning.split()[0] for warning in result["warnings"]] == ["wordpress", "encrypted"]
    assert "stored in plain text" in result["warnings"][1]
    assert (await client.ok(CONFIG))["config"] == {"type": "default"}
    huge = NOTES | {"customMeta": {"a": "x" * 20_000}}
    assert (await client.rest("collection-config", huge, method="PUT")).status == 413


async def test_max_revisions_applies_to_every_kind_of_write(client):
    await configure(client, maxRevisions=2)
    await client.ok(
        "add-batch", **NOTES, documents=[{"key": "a.md", "contentMd": n} for n in "1234"]
    )
    assert await history(client) == ["4", "3"]
    for n in range(3):
        await client.ok("update", **A, meta={"n": n})
    assert await history(client) == ["4", "4"]
    await client.add("b.md", "gone")
    await client.ok("delete", **NOTES, key="b.md")
    await client.ok("move", **A, newKey="b.md")
    assert await history(client, "b.md") == ["4", "gone"]
    for _ in range(3):
        await client.add(collection="other")
    assert [stats["revisionCount"] for stats in (await client.ok("stats"))["collections"]] == [2, 3]


@pytest.mark.parametrize(
    ("keep", "left", "deleted_left", "erased"),
    [
        (-1, "2211", "yx", 0),
        (9, "2211", "yx", 0),
        (3, "221", "yx", 1),
        (1, "2", "y", 4),
        (0, "2", "", 5),
    ],
)
async def test_truncate_keeps_the_requested_number_of_revisions(
    either_client, keep, left, deleted_left, erased
):
    client = either_client
    for key, text in zip("aaaabb", "1122xy", strict=True):
        await client.add(f"{key}.md", text)
        await client.add(f"{key}.md", text, collection="other")
    await client.ok("delete", **NOTES, key="b.md")
    before = await client.ok("get", **A)
    result = await client.ok("truncate", **NOTES, keepRevs=keep)
    assert (result["status"], result["erasedRevisions"]) == ("truncated", erased)
    assert await client.ok("get", **A) == before
    assert await history(client) == list(left)
    if deleted_left:
        assert await history(client, "b.md") == list(deleted_left)
    else:
        assert (await client.rest("revisions", NOTES | {"key": "b.md"})).status == 404
    assert (await client.ok("stats"))["collections"][1]["revisionCount"] == 6


async def test_the_truncate_tool_requires_keep_revs(client):
    with pytest.raises(ToolFailed, match="missing field keep_revs"):
        await client.tool("truncate_revisions", **NOTES)


async def test_a_checksum_depends_on_the_contents_but_not_their_order(client):
    async def checksum(collection="notes"):
        return (await client.ok(f"checksum?collection={collection}"))["checksum"]

    assert await checksum() == "00000000"
    texts = {"a.md": "x" * 200, "b.md": "y"}
    for key in texts:
        await client.add(key, texts[key])
    for key in reversed(texts):
        await client.add(key, texts[key], collection="copy")
    seen = [await checksum()]
    assert await client.tool("get_checksum", collection="copy") == {
        "collection": "copy",
        "checksum": seen[0],
        "documentCount": 2,
    }
    for change in ({"contentMd": "x" * 199 + "y"}, {"meta": {"a": "b"}}):
        await client.ok("update", **A, **change)
        seen.append(await checksum())
    assert len(set(seen)) == 3


async def test_meta_comes_without_the_text(client):
    added = await client.add(meta={"tag": "a"}, lang="de", ttl=100)
    del added["contentMd"]
    assert await client.ok("doc-meta?collection=notes&key=a.md") == added
    assert await client.tool("get_document_meta", **A) == added
    assert "expires_at" not in await client.tool("set_ttl", **A, ttl=0)
    missing = await client.rest("doc-meta?collection=notes&key=a")
    assert (missing.status, "try 'a.md'" in missing.json["error"]) == (404, True)
