import asyncio
import re
import time

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import Caller
from storage.documents import Author, DocumentRef, Put
from storage.errors import Conflict, Invalid, NotFound, Watched
from storage.store import Store, StoreOptions
from tests.support.access_databases import SETTINGS, clone_database
from tests.support.client import ToolFailed, restore
from tests.support.events import WebhookReceiver, following
from tests.support.folders import write
from tests.support.proposals import GUIDE, NOTES, Agent, accept, live_texts, only_proposal
from tests.support.samples import PROPOSER, call
from tests.support.storage import query
from tests.support.waiting import eventually


@pytest.fixture
async def client(start):
    client = await start(mcp_mode="propose", outbound_allowlist="127.0.0.1")
    await client.add("guide.md", GUIDE)
    return client


async def test_accepting_merges_follows_a_move_and_records_both_names(client, start):
    agent = Agent(client)
    await agent.edit("guide.md", "the installer", "pip")
    await agent.proposals(note="Use pip\n\nThe installer is gone.")
    await client.add("guide.md", GUIDE.replace("daemon", "server"))
    await client.ok("move", **NOTES, key="guide.md", newKey="manual.md")
    merged = GUIDE.replace("the installer", "pip").replace("daemon", "server")
    assert await agent.read("manual.md") == merged

    body = {"id": (await only_proposal(client))["id"], "comment": "Thanks"}
    reviewers, named = [client, await start()], {"headers": {"X-Client-Name": "ann"}}
    responses = await asyncio.gather(
        *(reviewer.rest("proposals/accept", body, **named) for reviewer in reviewers * 2)
    )
    assert sorted(response.status for response in responses) == [200, 409, 409, 409]
    assert await live_texts(client) == {"manual.md": merged}
    history = await client.ok("revisions", **NOTES, key="manual.md")
    latest = history["revisions"][0]
    assert (history["total"], latest["author"], latest["reviewer"]) == (4, "agent", "ann")
    entry = (await client.ok("changes?group=true"))["changes"][0]
    assert (entry["summary"], entry["proposal"]) == ("Use pip", body["id"])
    [outcome] = await agent.proposals()
    assert (outcome["status"], outcome["comment"]) == ("accepted", "Thanks")
    assert (await agent.add("next.md", "Next"))["proposal"] != body["id"]


@pytest.mark.parametrize(
    ("route", "fields", "reason"),
    [
        ("add", {"key": "guide.md", "contentMd": GUIDE.replace("installer", "script")}, "line 5"),
        ("delete", {"key": "guide.md"}, "'guide.md' has since been deleted"),
        ("add", {"key": "new.md", "contentMd": "Theirs"}, "'new.md' is the key of another"),
        ("add", {"key": "old.md", "contentMd": "Edited"}, "deleting it would lose that"),
    ],
)
async def test_a_conflict_is_named_and_changes_nothing(client, route, fields, reason):
    await client.add("old.md", "Old")
    agent = Agent(client)
    await agent.edit("guide.md", "the installer", "pip")
    await agent.add("new.md", "New")
    await agent("delete_document", key="old.md")
    await client.ok(route, **NOTES, **fields)
    before, proposal = await live_texts(client), await only_proposal(client)
    [conflict] = [item["conflict"] for item in proposal["documents"] if "conflict" in item]
    response = await client.rest("proposals/accept", {"id": proposal["id"]})
    assert (response.status, reason in conflict, reason in response.json["error"]) == (
        409,
        True,
        True,
    )
    assert (await live_texts(client), await only_proposal(client)) == (before, proposal)
    await agent.proposals(withdraw=[fields["key"]])
    assert len((await accept(client))["keys"]) == 2


async def test_accepting_a_move_rewrites_the_links_that_others_have_added(client):
    await client.add("index.md", "[One](guide.md)\n\nText.\n")
    await client.add("kept.md", "[Kept](guide.md)\n")
    await Agent(client)("move_document", key="guide.md", new_key="docs/guide.md")
    await client.add("index.md", "[One](guide.md)\n\nText.\n\n[Two](./guide.md)\n")
    await client.add("guide.md", f"{GUIDE}\n[Home](index.md)\n")
    await client.add("late.md", "[Late](guide.md#use)\n")
    proposal = await only_proposal(client)
    await client.ok("proposals/reject", id=proposal["id"], key="kept.md", reason="Keep it")
    accepted = await accept(client, documents=["guide.md", "index.md"])
    assert "also rewritten in 'late.md'" in accepted["warnings"][0]
    assert await live_texts(client) == {
        "docs/guide.md": f"{GUIDE}\n[Home](../index.md)\n",
        "index.md": "[One](docs/guide.md)\n\nText.\n\n[Two](./docs/guide.md)\n",
        "kept.md": "[Kept](guide.md)\n",
        "late.md": "[Late](docs/guide.md#use)\n",
    }


async def test_accepting_warns_of_a_proposed_link_whose_target_has_moved(client):
    await Agent(client).add("new.md", "[Guide](guide.md)")
    await client.ok("move", **NOTES, key="guide.md", newKey="manual.md")
    [warning] = (await accept(client))["warnings"]
    assert warning.startswith("new.md: ")


async def test_a_document_that_both_sides_delete_is_no_conflict(client):
    await Agent(client)("delete_document", key="guide.md")
    await Agent(client).add("new.md", "New")
    await client.ok("delete", **NOTES, key="guide.md")
    assert (await client.ok("proposals?status=pending&collection=notes"))["total"] == 1
    assert (await client.ok("proposals?collection=other"))["total"] == 0
    assert (await accept(client))["status"] == "accepted"
    assert await live_texts(client) == {"new.md": "New"}


async def test_two_proposals_that_append_to_one_document_are_both_accepted(client):
    for name in ("one", "two"):
        edits = [{"action": "append", "text": name}]
        await Agent(client, name)("edit_document", key="guide.md", edits=edits)
    for proposal in (await client.ok("proposals"))["proposals"]:
        await client.ok("proposals/accept", id=proposal["id"])
    assert sorted((await live_texts(client))["guide.md"].removeprefix(GUIDE).split()) == [
        "one",
        "two",
    ]


async def test_documents_are_decided_apart_and_only_as_they_were_shown(client):
    agent = Agent(client)
    await agent.add("a.md", "A")
    shown = await only_proposal(client)
    await agent.add("b.md", "B")
    for wrong, status in [
        ({"version": shown["version"]}, 409),
        ({"keys": ["a.md", "c.md"]}, 404),
        ({"keys": []}, 400),
    ]:
        assert (await client.rest("proposals/accept", {"id": shown["id"]} | wrong)).status == status
    assert (await accept(client, keys=["a.md"]))["status"] == "open"
    rejected = await client.ok("proposals/reject", id=shown["id"], comment="No B")
    assert (rejected["status"], rejected["keys"]) == ("partly_accepted", ["b.md"])
    assert await live_texts(client) == {"guide.md": GUIDE, "a.md": "A"}
    [outcome] = await agent.proposals()
    assert [item["status"] for item in outcome["documents"]] == ["accepted", "rejected"]
    assert (await client.ok("proposals"))["total"] == 0
    assert (await client.ok("proposals?status=all"))["total"] == 1


async def test_grants_decide_who_proposes_sees_and_reviews(access_databases, start, tmp_path):
    client = await start(path=await clone_database(access_databases.full, tmp_path), **SETTINGS)
    admin = client.using(access_databases.keys["admin"])

    async def key(name, **fields):
        return client.using((await admin.rest("mcp/keys", {"name": name} | fields)).json["key"])

    proposer, twin = [await key("bot", collections=["a", "b"], propose=True) for _ in range(2)]
    half, whole = await key("half", collections=["a"]), await key("whole", collections=["a", "b"])
    reader = await key("reader", collections=["a", "b"], readOnly=True)
    async with following(half) as events, following(reader) as hidden:
        results = [await proposer.add(collection=name) for name in "ab"]
        event = await events.next()
        assert (event["event"], event["proposal"]) == ("proposal.created", results[1]["proposal"])
        await admin.add("live.md", collection="a")
        assert (await hidden.next())["event"] == "doc.added"
    body, pending = {"id": event["proposal"]}, {"collection": "a", "key": "a.md"}
    for caller in (twin, half, reader):
        assert (await caller.ok("proposals"))["total"] == 0
        assert (await caller.rest("get", pending)).status == 404
    for caller in (proposer, half, reader):
        for verb in ("accept", "reject"):
            assert (await caller.rest(f"proposals/{verb}", body)).status == 403
    assert (await proposer.rest("add", pending | {"collection": "c"})).status == 403
    assert (await proposer.rest("delete", pending | {"purge": True})).status == 403
    for caller in (proposer, whole):
        names = [tool["name"] for tool in (await caller.rpc("tools/list"))["result"]["tools"]]
        assert ("my_proposals" in names, "set_schema" in names) == (
            caller is proposer,
            caller is whole,
        )
    assert (await only_proposal(proposer))["mayReview"] is False
    await whole.ok("proposals/accept", **body)
    [revision] = (await reader.ok("revisions", **pending))["revisions"]
    assert (revision["author"], revision["reviewer"]) == ("key:bot", "key:whole")


async def test_a_webhook_announces_a_new_proposal(client, aiohttp_server):
    receiver = WebhookReceiver(200)
    await receiver.serve(aiohttp_server)
    await client.rest("webhooks", {"url": receiver.url, "events": ["proposal.created"]})
    proposed = await Agent(client).add("a.md", "Secret")
    event = await receiver.next()
    assert (event["proposal"], event["author"]) == (proposed["proposal"], "agent")
    assert "Secret" not in str(event)


async def test_a_proposal_survives_a_restart_and_a_restore(client, start):
    await Agent(client).edit("guide.md", "the installer", "pip")
    await client.stop()
    client = await start(mcp_mode="propose")
    assert "pip" in await Agent(client).read("guide.md")
    await client.ok("backup", to="kept.db")
    await client.ok("proposals/reject", id=(await only_proposal(client))["id"])
    await restore(client, "kept.db")
    await accept(client)
    assert await live_texts(client) == {"guide.md": GUIDE.replace("the installer", "pip")}


@pytest.mark.parametrize("route", ["delete", "delete-collection"])
async def test_a_purge_erases_the_copies_in_proposals(client, tmp_path, route):
    await client.add("a.md", "A secret.\n")
    editor, restorer = Agent(client), Agent(client, "restorer")
    await editor.edit("a.md", "A", "The")
    await editor.proposals(note="About the secret")
    await client.ok("delete", **NOTES, key="a.md")
    await restorer("restore_revision", key="a.md")
    purge = {"key": "a.md", "lang": "en", "purge": True} if route == "delete" else {}
    await client.ok(route, **NOTES, **purge)
    for table in ("proposals", "proposed_changes"):
        assert "secret" not in str(query(tmp_path / "test.db", f"SELECT * FROM {table}"))
    with pytest.raises(ToolFailed, match="not found"):
        await restorer.read("a.md")


async def test_a_folder_move_takes_its_attachments_along_when_accepted(tmp_path):
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        for key, text in {"old/a.md": "![](a.png)", "index.md": "[a](old/a.md)"}.items():
            await call(database, "add_document", **NOTES, key=key, content_md=text)
        await call(database, "import_attachments", **NOTES, contents={"old/a.png": b"image"})
        moved = await call(database, "move_document", PROPOSER, **NOTES, key="old/", new_key="new/")
        await call(database, "get_attachment", **NOTES, key="old/a.png")
        with pytest.raises(Conflict, match="already moves the attachments"):
            await call(database, "move_document", PROPOSER, **NOTES, key="old/", new_key="x/")
        await call(database, "move_document", PROPOSER, **NOTES, key="new/a.md", new_key="a.md")
        with pytest.raises(Invalid, match="take all of them"):
            await call(database, "accept_proposal", id=moved.proposal, keys=["a.md"])
        await call(database, "accept_proposal", id=moved.proposal)
        await call(database, "get_attachment", **NOTES, key="new/a.png")
        index = await call(database, "get_documents", **NOTES, key="index.md")
        assert index.content_md == "[a](a.md)"
        page = await call(database, "get_documents", **NOTES, key="a.md")
        assert page.content_md == "![](new/a.png)"


async def test_a_proposal_that_a_purge_empties_expires(tmp_path):
    async with Store.open(tmp_path / "a.db") as store:
        draft = await store.open_draft("agent", author := Author("agent", "mcp"))
        await store.proposing(draft).write_one(Put(DocumentRef("notes", "a.md"), b"A"), author)
        await draft.save(author, None)
        await store.purge_collection("notes", author)
        await store.sweep()
        assert await store.proposals.find_open("agent") is None


async def test_a_purge_during_a_proposers_write_leaves_no_copy(tmp_path):
    ref, author = DocumentRef("notes", "a.md"), Author("agent", "mcp")
    async with Store.open(tmp_path / "a.db") as store:
        await store.write_one(Put(ref, b"A secret"), author)
        draft = await store.open_draft("agent", author)
        await store.proposing(draft).write_one(Put(ref, b"The secret"), author)
        await store.purge_collection("notes", author)
        await draft.save(author, None)
        assert not await store.reader.fetch("SELECT * FROM proposed_changes")


async def test_an_untouched_proposal_expires_and_is_later_deleted(tmp_path):
    now = time.time()
    options = StoreOptions(proposal_retention=100, clock=lambda: now)
    async with Store.open(tmp_path / "a.db", options) as store:
        draft = await store.open_draft("agent", author := Author("agent", "mcp"))
        await store.proposing(draft).write_one(Put(DocumentRef("notes", "a.md"), b"A"), author)
        await draft.save(author, None)
        for statuses in (["open"], ["expired"], ["expired"], []):
            now += 60
            await store.sweep()
            assert [item.status for item in await store.proposals.list_all(None)] == statuses


async def test_an_ignored_file_is_hidden_in_proposals_too(tmp_path):
    write(root := tmp_path / "notes", {"a.md": "A secret.\n", "b.md": "B\n"})
    reviewer = Caller("python", "wr", write_back=True)
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        await call(database, "bind_folders", paths={b"notes": bytes(root)}, lang=None)
        await call(database, "wait_for_folders")
        edits = [{"action": "append", "text": "More."}]
        for key in ("a.md", "b.md"):
            edited = await call(database, "edit_document", PROPOSER, **NOTES, key=key, edits=edits)
        await call(database, "update_proposal", PROPOSER, note="About the secret")
        with pytest.raises(Invalid):
            await call(database, "add_document", PROPOSER, **NOTES, key="../c.md", content_md="")
        with pytest.raises(Watched):
            await call(database, "accept_proposal", id=edited.proposal)
        write(root, {".gitignore": "a.md\n"})
        await eventually(
            lambda: call(database, "list_proposals"), lambda found: "secret" not in repr(found)
        )
        with pytest.raises(NotFound):
            await call(database, "get_documents", PROPOSER, **NOTES, key="a.md")
        assert (await call(database, "accept_proposal", reviewer, id=edited.proposal)).keys == [
            "b.md"
        ]
        assert "secret" not in repr(await call(database, "list_proposals", status="all"))
    assert [(root / key).read_text() for key in ("a.md", "b.md")] == ["A secret.\n", "B\nMore.\n"]


def test_the_command_shows_diffs_as_text_and_accepts_the_chosen_documents(workspace):
    async def propose():
        async with SharedDatabase.open(Settings(path=workspace.folder / "mddb.db")) as database:
            for key in ("a.md", "b\x1b[1A.md"):
                text = "One\x1b[2K\rtwo\u202e\U000e0041\n"
                await call(database, "add_document", PROPOSER, **NOTES, key=key, content_md=text)
            return (await call(database, "update_proposal", PROPOSER, note="\x1b]0;x")).proposals[0]

    proposal = asyncio.run(propose())
    shown = workspace.run(
        "review", "--ask", "--color", stdin=b"d\ny\nn\nOnly one\n"
    ).stdout.decode()
    assert "\x1b[32m+One\\x1b[2K\\rtwo\\u202e\\U000e0041\x1b[0m" in shown
    assert "\x1b" not in re.sub(r"\x1b\[\d+m", "", shown)
    assert "Documents accepted: 1. The others stay open." in shown
    outdated = workspace.run("review", proposal.id, "--accept", "--version", proposal.version)
    assert (outdated.returncode, b"has changed since" in outdated.stderr) == (1, True)
    assert workspace.json("review", "reject", proposal.id)["status"] == "partly_accepted"
