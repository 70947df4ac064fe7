import asyncio

import mcp
import pytest

from mddbd.operations.documents import edit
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
        ({"edits": [append("x")], "key": "A.md"}, 404, "try 'a.md'"),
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
    write_one = edit.write_one

    async def write_after_another(*arguments):
        await client.add(text="new\n")
        return await write_one(*arguments)

    monkeypatch.setattr(edit, "write_one", write_after_another)
    await client.ok("edit", **A, edits=[append("more")])
    assert (await client.ok("get", **A))["contentMd"] == "new\nmore\n"


async def test_only_one_of_concurrent_edits_with_the_same_expected_revision_succeeds(client):
    await client.add(text="")
    request = A | {"edits": [append("x")], "expectedRevision": 1}
    responses = await asyncio.gather(*(client.rest("edit", request) for _ in range(5)))
    assert sorted(response.status for response in responses) == [200, 409, 409, 409, 409]


@pytest.mark.parametrize(("dry_run", "max_bytes"), [(False, 4 * 1024), (True, 32 * 1024)])
async def test_a_long_diff_is_truncated_with_a_hint(client, dry_run, max_bytes):
    await client.add()
    edits = [append('"很长"\t\n' * 10_000)]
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
