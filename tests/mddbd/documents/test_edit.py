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


async def test_an_edit_makes_a_revision_that_is_searched_at_once(either_client):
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
    assert [(each["changed"], each["revision"]) for each in (dry, same)] == [(False, 1)] * 2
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
    answer = await client.rest("edit", A | fields)
    assert (answer.status, message in answer.json["error"]) == (status, True), answer.json
    document = await client.ok("get", **A)
    assert (document["contentMd"], document["revision"]) == (PAGE, 1)


@pytest.mark.parametrize("dry_run", [False, True])
async def test_an_edit_that_breaks_the_front_matter_says_so(client, dry_run):
    await client.add(text=PAGE)
    edits = [replace("tag: old", "tag: [old")]
    [warning] = (await client.tool("edit_document", **A, edits=edits, dry_run=dry_run))["warnings"]
    assert warning.startswith("a.md: front matter gave no meta")


async def test_twenty_clients_editing_one_document_lose_no_edit(start):
    servers = [await start(), await start()]
    await servers[0].add(text="".join(f"- [ ] task {n}.\n" for n in range(20)) + "# Log\n")

    async def work(n):
        url, mode = f"{servers[n % 2].mcp_url}/mcp", STATELESS if n < 10 else "legacy"
        async with mcp.Client(url, mode=mode) as agent:
            for step in (append(f"{n} began"), replace(f"[ ] task {n}.", f"[x] task {n}.")):
                result = await agent.call_tool("edit_document", A | {"edits": [step]})
                assert not result.is_error, result.content

    await asyncio.gather(*map(work, range(20)))
    tasks, log = (await servers[0].ok("get", **A))["contentMd"].split("# Log\n")
    assert tasks == "".join(f"- [x] task {n}.\n" for n in range(20))
    assert sorted(log.splitlines()) == sorted(f"{n} began" for n in range(20))
    assert (await servers[0].ok("revisions", **A))["total"] == 41


async def test_edits_and_writes_of_another_kind_do_not_undo_each_other(client):
    await client.add(text="")

    async def retag():
        for n in range(8):
            await client.ok("update", **A, meta={"round": n})

    appends = (client.ok("edit", **A, edits=[append(str(n))]) for n in range(10))
    await asyncio.gather(retag(), *appends)
    document = await client.ok("get", **A)
    assert sorted(document["contentMd"].split()) == list("0123456789")
    assert document["meta"] == {"round": ["7"]}


async def test_a_text_written_between_an_edits_read_and_its_write_is_kept(client, monkeypatch):
    await client.add(text="old\n")
    write_one = edit.write_one

    async def overtaken(*arguments):
        await client.add(text="new\n")
        return await write_one(*arguments)

    monkeypatch.setattr(edit, "write_one", overtaken)
    await client.ok("edit", **A, edits=[append("more")])
    assert (await client.ok("get", **A))["contentMd"] == "new\nmore\n"


async def test_of_those_who_expect_one_revision_one_wins(client):
    await client.add(text="")
    request = A | {"edits": [append("x")], "expectedRevision": 1}
    answers = await asyncio.gather(*(client.rest("edit", request) for _ in range(5)))
    assert sorted(each.status for each in answers) == [200, 409, 409, 409, 409]


@pytest.mark.parametrize(("dry_run", "most"), [(False, 4 * 1024), (True, 32 * 1024)])
async def test_a_long_diff_is_cut_and_says_so(client, dry_run, most):
    await client.add()
    edits = [append('"很长"\t\n' * 10_000)]
    result = await client.tool("edit_document", **A, edits=edits, dry_run=dry_run)
    assert most - 100 < client.result_bytes <= most
    assert result["truncated"]
    assert ("fewer edits" if dry_run else "list_revisions") in result["hint"]


async def test_read_mode_refuses_an_edit(start):
    await (await start()).add()
    reader = await start(mode="read")
    assert (await reader.rest("edit", A | {"edits": [append("x")]})).json["code"] == "read_only"
    call = await reader.rpc("tools/call", name="edit_document", arguments=A)
    assert "read" in call["error"]["message"]
