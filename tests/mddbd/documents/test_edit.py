import asyncio

import mcp
import pytest

from mddbd.operations.documents import write
from tests.support.wire import STATELESS

A = {"collection": "notes", "key": "a.md"}
PAGE = "---\r\ntag: old\r\n---\r\n# Boiler\r\n\r\n## Service\r\n\r\nEvery spring.\r\n"


def replace(find, text):
    return {"action": "replace", "find": find, "text": text}


def append(text, **fields):
    return {"action": "append", "text": text, **fields}


async def test_an_edit_creates_a_revision_that_is_immediately_searchable(either_client):
    client = either_client
    added = await client.add(text=PAGE, meta={"owner": "me"}, ttl=1000)
    edits = [replace("tag: old", "tag: new"), append("Ask for\nvalves.", section="Service")]
    assert await client.tool("edit_document", **A, edits=edits) == A | {
        "lang": "en",
        "revision": 2,
        "changed": True,
        "total_lines": 10,
        "diff": "@@ -1,3 +1,3 @@\n ---\r\n-tag: old\r\n+tag: new\r\n ---\r\n"
        "@@ -8,1 +8,3 @@\n Every spring.\r\n+Ask for\r\n+valves.\r\n",
    }
    document = await client.ok("get", **A)
    assert document["contentMd"] == PAGE.replace("old", "new") + "Ask for\r\nvalves.\r\n"
    assert document["meta"] == {"tag": ["new"], "owner": ["me"]}
    assert document["expiresAt"] == added["expiresAt"]
    assert (await client.ok("fts", query="valves"))["total"] == 1


async def test_a_dry_run_or_an_edit_to_the_same_text_writes_nothing(client):
    await client.add(text=PAGE)
    dry = await client.ok("edit", **A, edits=[replace("spring", "autumn")], dryRun=True)
    same = await client.ok("edit", **A, edits=[replace("spring", "spring")])
    assert "+Every autumn." in dry["diff"]
    assert same["diff"] == ""
    assert [(result["changed"], result["revision"]) for result in (dry, same)] == [(False, 1)] * 2
    assert (await client.ok("changes"))["head"] == 1


@pytest.mark.parametrize(
    ("fields", "status", "message"),
    [
        ({"edits": [append("x"), replace("sprung", "")]}, 400, "line 8 ('Every spring.')"),
        ({"edits": [append("x", section="Servise")]}, 400, "'Service' (line 6"),
        ({"edits": []}, 400, "edits is empty"),
        ({"edits": [{"action": "insert"}]}, 400, "replace_section"),
        ({"edits": [append("x", secton="Service")]}, 400, "section"),
        ({"edits": [append("x")], "expectedRevision": 7}, 409, "is at revision 1"),
        ({"edits": [append("x")], "key": "A.md"}, 404, "try 'a.md'. To create it, set create"),
        ({"edits": [append("x", create=True)], "expectedRevision": 0}, 409, "is at revision 1"),
        ({"edits": [{"action": "set_property", "name": "tag"}]}, 400, "needs value"),
        ({"edits": [append("x" * 2000)]}, 413, "MDDB_MAX_DOCUMENT_BYTES"),
        ({"edits": [append("x" * 2000)], "dryRun": True}, 413, "MDDB_MAX_DOCUMENT_BYTES"),
    ],
)
async def test_a_refused_edit_changes_nothing(start, fields, status, message):
    client = await start(max_document_bytes=2000)
    await client.add(text=PAGE)
    response = await client.rest("edit", A | fields)
    assert (response.status, message in response.json["error"]) == (status, True), response.json
    document = await client.ok("get", **A)
    assert (document["contentMd"], document["revision"]) == (PAGE, 1)


@pytest.mark.parametrize("dry_run", [False, True])
async def test_an_edit_that_breaks_the_front_matter_warns(client, dry_run):
    await client.add(text=PAGE)
    edits = [replace("tag: old", "tag: [old")]
    [warning] = (await client.tool("edit_document", **A, edits=edits, dry_run=dry_run))["warnings"]
    assert warning.startswith("a.md: front matter line 2 is not valid YAML")


async def test_twenty_clients_editing_one_document_lose_no_edit(start):
    servers = [await start(), await start()]
    await servers[0].add(text="".join(f"- [ ] task {n}.\n" for n in range(20)) + "# Log\n")

    async def work(n):
        url, mode = f"{servers[n % 2].mcp_url}/mcp", STATELESS if n < 10 else "legacy"
        async with mcp.Client(url, mode=mode) as agent:
            for change in (append(f"{n} began"), replace(f"[ ] task {n}.", f"[x] task {n}.")):
                result = await agent.call_tool("edit_document", A | {"edits": [change]})
                assert not result.is_error, result.content

    await asyncio.gather(*map(work, range(20)))
    tasks, log = (await servers[0].ok("get", **A))["contentMd"].split("# Log\n")
    assert tasks == "".join(f"- [x] task {n}.\n" for n in range(20))
    assert sorted(log.splitlines()) == sorted(f"{n} began" for n in range(20))
    assert (await servers[0].ok("revisions", **A))["total"] == 41


async def test_concurrent_edits_and_meta_updates_do_not_overwrite_each_other(client):
    await client.add(text="")

    async def retag():
        for n in range(8):
            await client.ok("update", **A, meta={"round": n})

    appends = (client.ok("edit", **A, edits=[append(str(n))]) for n in range(10))
    await asyncio.gather(retag(), *appends)
    document = await client.ok("get", **A)
    assert sorted(document["contentMd"].split()) == list("0123456789")
    assert document["meta"] == {"round": ["7"]}


async def test_optimistic_concurrency_keeps_a_write_between_an_edits_read_and_write(
    client, monkeypatch
):
    await client.add(text="old\n")
    write_one = write.write_one

    async def write_after_another(*arguments):
        monkeypatch.setattr(write, "write_one", write_one)
        await client.add(text="new\n")
        return await write_one(*arguments)

    monkeypatch.setattr(write, "write_one", write_after_another)
    result = await client.ok("edit", **A, edits=[append("[more](b.md)")])
    assert (await client.ok("get", **A))["contentMd"] == "new\n[more](b.md)\n"
    assert "a link in it is now broken" in result["warnings"][0]


async def test_an_append_that_creates_keeps_a_document_that_is_added_meanwhile(client, monkeypatch):
    write_one = write.write_one

    async def write_after_another(*arguments):
        monkeypatch.setattr(write, "write_one", write_one)
        await client.add(text="first\n")
        return await write_one(*arguments)

    monkeypatch.setattr(write, "write_one", write_after_another)
    assert "created" not in await client.ok("edit", **A, edits=[append("second", create=True)])
    assert (await client.ok("get", **A))["contentMd"] == "first\nsecond\n"


async def test_an_append_creates_a_missing_document_unless_its_key_looks_mistaken(client):
    for key in ("daily/2026-01-01.md", "work/Inbox.md", "gone.md"):
        await client.add(key)
    await client.ok("delete", **A | {"key": "gone.md"})

    async def status(key, collection="notes", **options):
        body = {"collection": collection, "key": key, "edits": [append("x", **options)]}
        return (await client.rest("edit", body)).status

    for key in ("work/inbox", "Inbox.md", "work/Inobx.md", "gone.md", "daily/2026-01-01"):
        assert await status(key) == 404, key
    assert await status("new.md", "ntoes") == await status("new.md", create=False) == 404
    assert await status("new.md", section="Log") == 404
    for key in ("daily/2026-01-02.md", "home/Inbox.md", "new.md"):
        assert await status(key) == 200, key
        assert (await client.ok("get", **A | {"key": key}))["contentMd"] == "x\n"


async def test_concurrent_appends_create_a_missing_document_once(either_client):
    client = either_client
    dry = await client.tool("edit_document", **A, edits=[append("x", create=True)], dry_run=True)
    assert (dry["created"], dry["changed"], dry["revision"]) == (True, False, 0)
    edits = ([append(f"- {n}", section="Log", create=True)] for n in range(5))
    results = await asyncio.gather(*(client.tool("edit_document", **A, edits=e) for e in edits))
    assert sum(result.get("created", False) for result in results) == 1
    heading, *items = (await client.ok("get", **A))["contentMd"].splitlines()
    assert (heading, sorted(items)) == ("## Log", [f"- {n}" for n in range(5)])


async def test_ticking_tasks_between_long_paragraphs_has_a_short_result(client):
    await client.add(text=f"{'word ' * 200}\n- [ ] a\n- [ ] b\n{'word ' * 200}\n")
    result = await client.tool("edit_document", **A, edits=[replace("[ ]", "[x]") | {"all": True}])
    assert result["replaced"] == 2
    assert result["diff"] == "@@ -2,2 +2,2 @@\n-- [ ] a\n-- [ ] b\n+- [x] a\n+- [x] b\n"


def set_property(name, value):
    return {"action": "set_property", "name": name, "value": value}


async def test_properties_take_every_json_type(either_client):
    await either_client.add(text="# A\n")
    values = {"text": "true", "flag": False, "count": 0, "ratio": 1.5, "none": None, "list": ["a"]}
    edits = [set_property(*item) for item in values.items()]
    edits.append({"action": "set_property", "name": "json", "text": "[1, true]"})
    await either_client.tool("edit_document", **A, edits=edits)
    assert (await either_client.ok("get", **A))["contentMd"] == (
        '---\ntext: "true"\nflag: false\ncount: 0\nratio: 1.5\nnone:\nlist:\n  - a\n'
        "json:\n  - 1\n  - true\n---\n# A\n"
    )


@pytest.mark.parametrize(
    ("change", "meta"),
    [
        (set_property("tag", "new"), {"tag": ["new"], "owner": ["me"]}),
        (set_property("tag", "old"), {"tag": ["old"], "owner": ["me"]}),
        (set_property("owner", None), {"tag": ["given"]}),
        ({"action": "remove_property", "name": "tag"}, {"owner": ["me"]}),
        ({"action": "remove_property", "name": "owner"}, {"tag": ["given"]}),
    ],
)
async def test_explicit_meta_does_not_hide_an_edited_property(client, change, meta):
    await client.add(text=PAGE, meta={"tag": "given", "owner": "me"})
    assert (await client.ok("edit", **A, edits=[change]))["changed"]
    assert (await client.ok("get", **A))["meta"] == meta


async def test_only_one_of_concurrent_edits_with_the_same_expected_revision_succeeds(client):
    await client.add(text="")
    request = A | {"edits": [append("x")], "expectedRevision": 1}
    responses = await asyncio.gather(*(client.rest("edit", request) for _ in range(5)))
    assert sorted(response.status for response in responses) == [200, 409, 409, 409, 409]


@pytest.mark.parametrize(
    ("action", "dry_run", "max_bytes"),
    [("append", False, 384), ("replace_section", False, 4 * 1024), ("append", True, 32 * 1024)],
)
async def test_a_long_diff_is_truncated_with_a_hint(client, action, dry_run, max_bytes):
    await client.add(text=PAGE)
    edits = [{"action": action, "section": "Service", "text": '"很长"\t\n' * 10_000}]
    result = await client.tool("edit_document", **A, edits=edits, dry_run=dry_run)
    assert max_bytes - 100 < client.result_bytes <= max_bytes
    assert result["truncated"]
    assert ("fewer edits" if dry_run else "list_revisions") in result["hint"]


async def test_read_mode_refuses_an_edit(start):
    await (await start()).add()
    reader = await start(mode="read")
    assert (await reader.rest("edit", A | {"edits": [append("x")]})).json["code"] == "read_only"
    call = await reader.rpc("tools/call", name="edit_document", arguments=A)
    assert "read" in call["error"]["message"]
