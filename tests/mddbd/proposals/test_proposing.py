import asyncio
import random
from collections import Counter
from contextlib import suppress
from unicodedata import normalize

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import Access, Caller
from mddbd.operations.registry import OPERATIONS
from storage.auth.permissions import Grant, Principal, Rights
from storage.backup.restore import RESTORE_POLICIES
from storage.errors import Failure, Forbidden
from tests.support import samples
from tests.support.client import ToolFailed
from tests.support.proposals import GUIDE, NOTES, Agent, accept, live_texts, only_proposal
from tests.support.samples import CALLER, PROPOSER, call
from tests.support.storage import query_many
from tests.support.waiting import TIMEOUT

PROPOSING_KEY = Principal("key:agent", "hash", Rights.from_grants([Grant("*", propose=True)]))
PROPOSERS = {"mode": PROPOSER, "grant": Caller("rest", "wr", PROPOSING_KEY)}
TOKEN_OPERATIONS = {"authorize_client", "redeem_code", "refresh_tokens", "revoke_token"}
"""The steps of an OAuth flow, which have no sample request and name no collection."""


@pytest.fixture
async def client(start):
    return await start(mcp_mode="propose", mcp_toolsets="all")


@pytest.mark.parametrize("caller", PROPOSERS.values(), ids=PROPOSERS)
async def test_no_operation_of_a_proposer_changes_live_data(
    tmp_path, caller, access_databases, monkeypatch
):
    # Compaction that the first close left unfinished would change the tables later.
    monkeypatch.setattr("storage.write.compaction._CLOSING_SECONDS", TIMEOUT)
    path, proposed = tmp_path / "a.db", set()
    tables = RESTORE_POLICIES.keys() - {"proposals", "proposed_changes", "store", "changes"}
    tables = {table for table in tables if not table.startswith("audit")}
    queries = [f"SELECT * FROM {table}" for table in tables]
    queries.append("SELECT * FROM changes WHERE kind != 'proposed'")
    async with SharedDatabase.open(Settings(path=path)) as database:
        await samples.fill(database)
        await samples.create_sample_job(database)
        await samples.create_sample_session(database)
        await call(database, "add_document", collection="hives", key="bees.md", content_md="swarm")
        own_values = await samples.create_sample_proposal(database)
    before = list(map(Counter, query_many(path, queries)))
    async with SharedDatabase.open(Settings(path=path)) as database:
        for name, operation in OPERATIONS.items():
            if name in (*TOKEN_OPERATIONS, "fetch_repositories"):  # Only a git host can call that.
                continue
            if operation.access is Access.ADMIN:
                if operation.writes:  # It is refused before its request is looked at.
                    with pytest.raises(Forbidden):
                        await database.call(
                            operation, operation.request_type.model_construct(), caller
                        )
                continue
            fields = samples.sample(operation, access_databases.own_values | own_values)
            if operation.is_proposable:
                result = await call(database, name, caller, **fields)
                assert result.status == "proposed"
                assert result.message.startswith("Nothing has changed")
                proposed.add(name)
                await call(database, "update_proposal", caller, withdraw=["*"])
            else:
                with suppress(Failure):
                    await call(database, name, caller, **fields)
    assert list(map(Counter, query_many(path, queries))) == before
    assert len(proposed) == 11


async def test_only_what_can_be_proposed_is_listed_and_no_tool_reviews(client, start):
    async def list_tools(client):
        tools = (await client.rpc("tools/list"))["result"]["tools"]
        return {tool["name"] for tool in tools if not tool["annotations"]["readOnlyHint"]}

    assert await list_tools(client) == {
        *("add_document", "update_document", "edit_document", "delete_document", "move_document"),
        *("replace_text", "undo_changes", "restore_revision", "set_ttl", "my_proposals"),
        *("add_documents_batch", "delete_documents_batch"),
    }
    assert not any("proposal" in name for name in await list_tools(await start(mcp_toolsets="all")))


async def test_edits_join_one_proposal_that_only_its_agent_reads(client, start):
    await client.add("guide.md", GUIDE)
    changes = (await client.ok("changes"))["changes"]
    guest = await start(mcp_mode="propose")
    agent, other = Agent(guest), Agent(client, "other")
    first = await agent.edit("guide.md", "the installer", "the zebra")
    assert (first["status"], first["changed"]) == ("proposed", False)
    second = await agent.edit("guide.md", "zebra", "zebra twice")
    third = await agent.add("new.md", "A zebra.")
    await agent("replace_text", find="zebra", text="okapi")
    assert first["proposal"] == second["proposal"] == third["proposal"]
    assert await agent.read("guide.md") == GUIDE.replace("installer", "okapi twice")
    assert (await agent("get_document", key="guide.md", section="Use"))["hint"].startswith(
        "this is"
    )
    assert await agent.read("new.md") == "A okapi."

    assert await other.read("guide.md") == GUIDE
    assert await live_texts(client) == {"guide.md": GUIDE}
    assert not (await other("full_text_search", query="okapi"))["results"]
    assert not await other.proposals()
    assert (await client.ok("changes"))["changes"] == changes
    diffs = [document["diff"] for document in (await only_proposal(client))["documents"]]
    assert "-Run the installer.\n+Run the okapi twice.\n" in diffs[0]


async def test_concurrent_edits_of_one_agent_are_all_kept(client, start):
    await client.add("log.md", "# Log\n")
    agents = [Agent(client), Agent(await start(mcp_mode="propose"))]
    await asyncio.gather(
        *(
            agents[n % 2](
                "edit_document", key="log.md", edits=[{"action": "append", "text": f"{n}"}]
            )
            for n in range(4)
        )
    )
    assert sorted((await agents[0].read("log.md")).split()[2:]) == list("0123")


async def test_a_move_and_a_rename_rewrite_the_links_in_pending_texts(client):
    await client.add("guide.md", GUIDE)
    await client.add("index.md", "Intro.\n\nSee [it](guide.md#use).\n")
    agent = Agent(client)
    await agent.edit("index.md", "See", "Read")
    await agent.add("new.md", "[Set up](guide.md#install)")
    rename = {"action": "rename_section", "section": "Install", "text": "Setup"}
    await agent("edit_document", key="guide.md", edits=[rename])
    await agent("move_document", key="guide.md", new_key="docs/guide.md")
    with pytest.raises(ToolFailed, match="your open proposal moves it to 'docs/guide"):
        await agent.read("guide.md")
    await agent.add("guide.md", "Moved.")
    await accept(client)
    assert await live_texts(client) == {
        "docs/guide.md": GUIDE.replace("Install", "Setup"),
        "guide.md": "Moved.",
        "index.md": "Intro.\n\nRead [it](docs/guide.md#use).\n",
        "new.md": "[Set up](docs/guide.md#setup)",
    }
    assert (await client.ok("revisions", **NOTES, key="docs/guide.md"))["total"] == 2


async def test_random_moves_and_renames_keep_links_as_direct_ones_do(tmp_path):
    async def run(name, caller, collection, **fields):
        return await call(database, name, caller, collection=collection, **fields)

    async def texts(collection):
        found = await run("search_documents", CALLER, collection, include_content=True)
        return {item.key: item.content_md for item in found.documents}

    page = "# Top\n\n[a](a.md#top), [b](b.md#top), [[c]] and [new](new.md#top)\n"
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        for seed in range(6):
            rng, sides = random.Random(seed), {f"direct {seed}": CALLER, f"review {seed}": PROPOSER}
            for collection, caller in sides.items():
                for key in ("a.md", "b.md", "c.md", "new.md"):
                    author = caller if key == "new.md" else CALLER
                    await run("add_document", author, collection, key=key, content_md=page)
            for step in range(6):
                before = await texts(f"direct {seed}")
                key = rng.choice(sorted(before))
                folder, _, name = key.rpartition("/")
                heading = before[key].splitlines()[0].removeprefix("# ")
                rename = {"action": "rename_section", "section": heading, "text": f"H{step}"}
                moves = [(key, f"x{step}/{name}"), (key, f"n{step}.md")]
                moves += [(f"{folder}/", f"y{step}/z/")] * 2 if folder else []
                moves += [(key, free) for free in ("a.md", "b.md") if free not in before]
                calls = [("move_document", {"key": old, "new_key": new}) for old, new in moves]
                calls.append(("edit_document", {"key": key, "edits": [rename]}))
                operation, fields = rng.choice(calls)
                for collection, caller in sides.items():
                    await run(operation, caller, collection, **fields)
            [proposal] = (await call(database, "list_proposals")).proposals
            await call(database, "accept_proposal", id=proposal.id)
            assert await texts(f"review {seed}") == await texts(f"direct {seed}"), seed


async def test_accepted_random_writes_equal_the_same_writes_made_directly(tmp_path):
    async def attempt(name, caller, **fields):
        with suppress(Failure):
            return bool(await call(database, name, caller, **fields))
        return False

    async def state(collection):
        found = await call(
            database, "search_documents", collection=collection, include_content=True
        )
        return {
            (normalize("NFC", item.key), item.lang): (
                item.content_md,
                item.meta,
                bool(item.expires_at),
            )
            for item in found.documents
        }

    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        for seed in range(12):
            rng, keys = random.Random(seed), ["a.md", "b.md", "c.md", "é.md"]
            direct, reviewed = f"direct {seed}", f"reviewed {seed}"
            for collection in (direct, reviewed):
                for key in keys[:2]:
                    await call(
                        database, "add_document", collection=collection, key=key, content_md=key
                    )
            for step in range(14):
                key = {"key": rng.choice([*keys, "e\u0301.md"])}
                name, fields = rng.choice(
                    [
                        ("add_document", key | {"content_md": f"text {step}\n"}),
                        ("update_document", key | {"meta": {"step": [str(step)]}}),
                        ("edit_document", key | {"edits": [{"action": "prepend", "text": "top"}]}),
                        ("set_ttl", key | {"ttl": rng.choice([0, 1000])}),
                        ("delete_document", key),
                        ("move_document", key | {"new_key": f"moved {step}.md"}),
                        ("replace_text", {"find": "t", "text": f"{step}"}),
                    ]
                )
                outcome = await attempt(name, CALLER, collection=direct, **fields)
                assert await attempt(name, PROPOSER, collection=reviewed, **fields) == outcome
            for proposal in (await call(database, "list_proposals")).proposals:
                await call(database, "accept_proposal", id=proposal.id)
            assert await state(reviewed) == await state(direct), seed


async def test_a_write_that_could_not_be_accepted_is_refused_at_once(client):
    await client.add("a.md", "A")
    await client.ok("schema/set", **NOTES, schema='{"required": ["owner"]}')
    agent = Agent(client)
    with pytest.raises(ToolFailed, match="owner"):
        await agent.add("b.md", "B")
    with pytest.raises(ToolFailed, match="expected revision 7"):
        await agent("update_document", key="a.md", content_md="B", expected_revision=7)
    await agent("replace_text", find="A", text="B", dry_run=True)
    assert (await client.ok("proposals"))["total"] == 0
    documents = [{"key": "b.md", "meta": {"owner": ["x"]}}, {"key": "c.md"}]
    batch = await agent("add_documents_batch", documents=documents)
    assert (batch["status"], batch["added"], batch["failed"]) == ("proposed", 1, 1)
    assert [item["key"] for item in (await only_proposal(client))["documents"]] == ["b.md"]


async def test_a_write_that_takes_back_the_last_change_does_not_claim_to_wait(client):
    await client.add("a.md", "One")
    agent = Agent(client)
    await agent.edit("a.md", "One", "Two")
    reverted = await agent.edit("a.md", "Two", "One")
    assert reverted["message"].startswith("Nothing is proposed")
    assert "status" not in reverted
    assert (await client.ok("proposals"))["total"] == 0


async def test_a_resent_write_is_proposed_once(tmp_path):
    caller = Caller("mcp", "propose", idempotency_key="once")
    edit = {**NOTES, "key": "a.md", "edits": [{"action": "append", "text": "More."}]}
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        first = await call(database, "edit_document", caller, **edit)
        assert await call(database, "edit_document", caller, **edit) == first
        [proposal] = (await call(database, "list_proposals")).proposals
        assert proposal.documents[0].diff.count("More.") == 1


async def test_the_limits_refuse_a_write_and_keep_the_proposal(start):
    limits = {"max_proposals": 1, "max_proposal_documents": 2, "max_proposal_bytes": 100}
    client = await start(mcp_mode="propose", **limits)
    agent = Agent(client)
    await agent.add("a.md", "A" * 60)
    with pytest.raises(ToolFailed, match="MDDB_MAX_PROPOSAL_BYTES"):
        await agent.add("b.md", "B" * 60)
    await agent.add("b.md", "B")
    with pytest.raises(ToolFailed, match="MDDB_MAX_PROPOSAL_DOCUMENTS"):
        await agent.add("c.md", "C")
    with pytest.raises(ToolFailed, match="MDDB_MAX_PROPOSALS"):
        await Agent(client, "other").add("c.md", "C")
    assert len((await accept(client))["keys"]) == 2
