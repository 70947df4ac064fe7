import asyncio

import pytest

from tests.support.client import ToolFailed
from tests.support.storage import tamper

A = {"collection": "notes", "key": "a.md"}
BUDGET = 2000


async def test_revisions_come_newest_first_and_without_texts_unless_asked(either_client):
    client = either_client
    await client.add(text="one\n", meta={"tag": "x"})
    await client.tool("update_document", **A, content_md="one\ntwo\n")
    listed = await client.ok("revisions", **A, lang="en")
    times = [revision.pop("timestamp") for revision in listed["revisions"]]
    assert [revision.pop("updatedAt") for revision in listed["revisions"]] == times
    assert listed == A | {
        "lang": "en",
        "deleted": False,
        "total": 2,
        "revisions": [
            {"revision": 2, "author": "anonymous", "transport": "mcp", "size": 8},
            {"revision": 1, "author": "anonymous", "transport": "rest", "size": 4},
        ],
    }
    full = await client.tool("list_revisions", **A, diff=True, include_content=True)
    assert [
        (revision["diff"], revision["contentMd"], revision["meta"])
        for revision in full["revisions"]
    ] == [
        ("@@ -1,1 +1,2 @@\n one\n+two\n", "one\ntwo\n", {"tag": ["x"]}),
        ("@@ -0,0 +1,1 @@\n+one\n", "one\n", {"tag": ["x"]}),
    ]


async def test_the_last_diff_of_a_page_is_from_the_revision_before_it(client):
    for text in "abc":
        await client.add(text=f"{text}\n")
    page = await client.ok("revisions", **A, diff=True, limit=1, offset=1)
    assert (page["revisions"][0]["diff"], page["nextOffset"]) == ("@@ -1,1 +1,1 @@\n-a\n+b\n", 2)


@pytest.mark.parametrize("options", [{}, {"diff": True}, {"include_content": True, "diff": True}])
@pytest.mark.parametrize("length", [1, 100, 1000])
async def test_revision_pages_fit_the_budget_and_cover_every_revision(start, options, length):
    client = await start(mcp_max_result_bytes=BUDGET)
    for n in range(25):
        await client.add(text=f'"{n}é"\n' * length)
    revisions, offset = [], 0
    while offset is not None:
        page = await client.tool("list_revisions", **A, **options, offset=offset, limit=50)
        assert client.result_bytes <= BUDGET
        revisions += page["revisions"]
        if offset := page.get("next_offset"):
            assert page["hint"].count("next_offset") == 1
    assert [revision["revision"] for revision in revisions] == list(range(25, 0, -1))
    if options and length == 1000:
        assert all("get_document" in revision["hint"] for revision in revisions)


async def test_a_long_diff_is_truncated_in_a_list_but_complete_with_limit_one(client):
    await client.add(text="A line.\n" * 1000)
    [in_a_list] = (await client.tool("list_revisions", **A, diff=True))["revisions"]
    assert client.result_bytes < 5000
    assert "limit 1" in in_a_list["hint"]
    [alone] = (await client.tool("list_revisions", **A, diff=True, limit=1))["revisions"]
    assert alone["diff"] == "@@ -0,0 +1,1000 @@\n" + "+A line.\n" * 1000


async def test_restoring_writes_the_old_text_and_meta_as_a_new_revision(either_client):
    client, text = either_client, "---\r\ntag: old\r\n---\r\nfirst"
    await client.add(text=text, meta={"owner": "me"})
    await client.add(text="second", meta={"other": "x"}, ttl=1000)
    restored = await client.tool("restore_revision", **A, revision=1, timestamp=0)
    assert (restored["revision"], restored["meta"]) == (3, {"tag": ["old"], "owner": ["me"]})
    assert "expires_at" not in restored
    assert (await client.ok("get", **A))["contentMd"] == text
    assert (await client.ok("fts", query="first"))["total"] == 1
    await client.ok("edit", **A, edits=[{"action": "replace", "find": "old", "text": "new"}])
    assert (await client.ok("get", **A))["meta"]["tag"] == ["new"]


async def test_a_listed_timestamp_restores_as_in_mddb(client, tmp_path):
    await client.add(text="first")
    await client.add(text="second")
    await tamper(tmp_path / "test.db", "UPDATE revisions SET at = at - 60 WHERE revision = 1")
    oldest = (await client.ok("revisions", **A, lang="en"))["revisions"][-1]
    restored = await client.ok("revisions/restore", **A, lang="en", timestamp=oldest["timestamp"])
    assert (restored["contentMd"], restored["id"]) == ("first", "notes|a.md|en")


async def test_restoring_without_a_revision_undoes_a_delete_only_once(client):
    await client.add(text="first", lang="de")
    await client.add(text="second", lang="de")
    await client.tool("delete_document", **A)
    assert (await client.tool("list_revisions", **A))["deleted"]
    responses = await asyncio.gather(*(client.rest("revisions/restore", A) for _ in range(5)))
    [restored] = [response.json for response in responses if response.status == 200]
    assert (restored["contentMd"], restored["lang"]) == ("second", "de")


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({}, 400, "is not deleted"),
        ({"revision": 2}, 404, "revision 2 not found"),
        ({"timestamp": 5}, 404, "revision not found for timestamp 5"),
        ({"revision": 1, "timestamp": 5}, 400, "not both"),
        ({"revision": 2**63}, 400, "revision"),
        ({"revision": 1, "expectedRevision": 2}, 409, "is at revision 1"),
        ({"revision": 1, "key": "aa.md"}, 404, "try 'a.md'"),
    ],
)
async def test_a_refused_restore_changes_nothing(client, fields, status, message):
    await client.add()
    await client.add("other.md")
    response = await client.rest("revisions/restore", A | fields)
    assert (response.status, message in response.json["error"]) == (status, True), response.json
    assert (await client.ok("changes"))["head"] == 2


async def test_a_purged_document_has_no_history(client):
    await client.add()
    await client.ok("delete", **A, purge=True)
    for tool in ("list_revisions", "restore_revision"):
        with pytest.raises(ToolFailed, match="not found"):
            await client.tool(tool, **A)


async def test_changes_record_the_kind_time_and_author(either_client):
    client = either_client
    added = await client.add()
    await client.add("b/c.md", collection="other")
    await client.tool("delete_document", **A)
    deleted, first = (await client.ok("changes?collection=notes"))["changes"]
    assert first == A | {
        "position": 1,
        "at": added["updatedAt"],
        "kind": "added",
        "lang": "en",
        "revision": 1,
        "author": "anonymous",
        "transport": "rest",
    }
    assert (deleted["kind"], deleted["transport"], deleted.get("revision")) == (
        "deleted",
        "mcp",
        None,
    )
    by_prefix = await client.tool("list_changes", key_prefix="b/", after=0, before=0)
    assert ([change["key"] for change in by_prefix["changes"]], by_prefix["head"]) == (
        ["b/c.md"],
        3,
    )
    assert (await client.ok("changes?after=3"))["changes"] == []
    assert "try 'other'" in (await client.tool("list_changes", collection="othr"))["hint"]


@pytest.mark.parametrize("limit", [7, 100])
@pytest.mark.parametrize("cursor", ["after", "before"])
async def test_changes_are_paged_in_the_budget_with_none_missed_or_repeated(start, cursor, limit):
    client = await start(mcp_max_result_bytes=BUDGET)
    await client.ok("add-batch", collection="notes", documents=[{"key": f"{n}"} for n in range(40)])
    positions, position = [], 0
    while position is not None:
        page = await client.tool(
            "list_changes", collection="notes", limit=limit, group=False, **{cursor: position}
        )
        assert client.result_bytes <= BUDGET
        positions += [change["position"] for change in page["changes"]]
        position = page.get(f"next_{cursor}")
        assert limit == 7 or position is None or f"next_{cursor}" in page["hint"]
        await client.add(collection="other")
    assert positions == sorted(range(1, 41), reverse=cursor == "before")


async def test_a_position_outside_the_change_log_gives_a_warning(client, tmp_path):
    for _ in range(3):
        await client.add()
    await tamper(tmp_path / "test.db", "DELETE FROM changes WHERE position < 3")
    assert "no longer kept" in (await client.ok("changes?after=1"))["warnings"][0]
    assert "warnings" not in await client.ok("changes?after=2")
    assert "past the latest" in (await client.ok("changes?after=4"))["warnings"][0]
