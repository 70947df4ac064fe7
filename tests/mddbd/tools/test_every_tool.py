"""Invariants that hold for every built-in tool, including any that is added later."""

import asyncio
import copy
import os
import re
from contextlib import AsyncExitStack
from dataclasses import dataclass

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.tools.toolsets import BUILTIN_TOOLS, TOOLSET_BY_TOOL
from tests.support import samples, wire
from tests.support.client import Client
from tests.support.postgres import url_for
from tests.support.storage import query
from tests.support.waiting import TIMEOUT

WRITING = [tool for tool in BUILTIN_TOOLS if tool.operation.writes]
UNDONE_BY_RESTORE_REVISION = {
    *("add_document", "update_document", "edit_document", "move_document", "restore_revision"),
    *("add_documents_batch", "ingest_documents", "upload_file", "import_url", "bulk_ingest_submit"),
    *("delete_document", "delete_documents_batch", "set_ttl", "replace_text", "undo_changes"),
}
ONLY_ADDING = {
    *("add_stopwords", "register_webhook", "create_backup", "fts_reindex", "vector_reindex"),
    *("memory_start_session", "memory_add_message", "memory_summarize"),
}
MANUAL = (wire.PROJECT_ROOT / "docs/extending.md").read_text("utf-8")


def is_long_running(tool):
    """Whether the tool writes in bulk without being a job, or takes longer as the data grows."""
    is_bulk = TOOLSET_BY_TOOL[tool.name] == "bulk" and not tool.name.startswith("bulk_ingest_")
    grows = re.search("reindex|backup|truncate|delete_collection", tool.name)
    return tool.operation.writes and bool(is_bulk or grows)


def tools_documented_under(heading):
    section = MANUAL.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    tables = "".join(re.findall(r"^\|.*", section, re.M))
    return set(re.findall(r"`(\w+)`", tables)) & TOOLSET_BY_TOOL.keys()


@dataclass
class Server:
    client: Client
    database: SharedDatabase
    path: object

    async def rpc(self, method, params, capabilities=None, headers=None):
        message = wire.stateless(method, params, meta={wire.CAPABILITIES: capabilities or {}})
        headers = wire.mirrored_headers(message) | (headers or {})
        url = f"{self.client.mcp_url}/mcp"
        return (await self.client.send("POST", url, message, headers=headers)).json

    async def perform(self, operation, /, **fields):
        return await samples.call(self.database, operation, **fields)

    async def sample_call(self, tool):
        """Return a call of the tool that succeeds, on data in a collection of its own."""
        revision = await samples.fill(self.database, tool.name)
        own = {"restore_revision": {"revision": revision}}
        if tool.name == "restore_backup":
            own[tool.name] = {"from": (await self.perform("create_backup")).name}
            await self.perform("add_document", collection=tool.name, key="later.md")
        elif tool.name == "delete_webhook":
            webhook = await self.perform(
                "register_webhook", **samples.VALUES_BY_OPERATION["register_webhook"]
            )
            own[tool.name] = {"id": webhook.id}
        elif tool.name == "bulk_ingest_submit":
            own[tool.operation.name] = {"documents": [{"key": "bees.md", "content_md": "# New"}]}
        elif tool.name == "set_collection_config":
            own[tool.name] = {"max_revisions": 1}
        arguments = samples.sample(tool.operation, own)
        if "collection" in arguments:
            arguments["collection"] = tool.name
        return wire.tool(tool.name, **arguments)

    def count_revisions(self):
        return query(self.path, "SELECT count(*) FROM revisions")[0][0]


@pytest.fixture
async def serve(start, tmp_path):
    path = tmp_path / "test.db"

    async def serve(**settings):
        client = await start(
            mcp_toolsets="all", **samples.PROVIDER, **samples.REACHABLE, **settings
        )
        opening = SharedDatabase.open(Settings(path=path, database_url=url_for(path)))
        database = await stack.enter_async_context(opening)
        await samples.create_sample_job(database)
        await samples.create_sample_session(database)
        return Server(client, database, path)

    async with AsyncExitStack() as stack:
        yield serve


async def test_each_long_tool_runs_as_a_task_and_no_other_does(serve):
    server = await serve(mcp_tasks=True)
    long = {tool.name for tool in BUILTIN_TOOLS if is_long_running(tool)}
    listed = (await server.client.rpc("tools/list"))["result"]["tools"]
    assert (
        {tool["name"] for tool in listed if "execution" in tool}
        == long
        == tools_documented_under("Tasks")
    )

    for tool in filter(is_long_running, BUILTIN_TOOLS):
        call = await server.sample_call(tool)
        state = (await server.rpc("tools/call", call, wire.TASKS_EXTENSION))["result"]
        assert state["resultType"] == "task", tool.name
        async with asyncio.timeout(TIMEOUT):
            while state["status"] == "working":
                task = {"taskId": state["taskId"]}
                state = (await server.rpc("tasks/get", task, wire.TASKS_EXTENSION))["result"]
        assert "structuredContent" in state["result"], (tool.name, state)


async def test_each_tool_that_erases_permanently_asks_and_no_other_erases(serve):
    server = await serve(mcp_confirm_destructive=True)
    asking = set()
    for tool in WRITING:
        call = await server.sample_call(tool)
        before = server.count_revisions()
        result = (await server.rpc("tools/call", call, wire.INPUT_CAPABILITIES))["result"]
        assert server.count_revisions() >= before, tool.name
        if result["resultType"] == "input_required":
            asking.add(tool.name)
            call["requestState"], [key] = result["requestState"], result["inputRequests"]
            for agrees in (False, True):
                call["inputResponses"] = {key: wire.accept(confirm=agrees)}
                assert server.count_revisions() == before, tool.name
                result = (await server.rpc("tools/call", call, wire.INPUT_CAPABILITIES))["result"]
                assert ("isError" in result) != agrees, (tool.name, result)
        assert "structuredContent" in result, (tool.name, result)

    destructive = {tool.name for tool in BUILTIN_TOOLS if tool.destructive}
    unasked = UNDONE_BY_RESTORE_REVISION | {"bulk_ingest_cancel"}  # It erases nothing stored.
    assert asking == destructive - unasked == tools_documented_under("Confirmation")


async def test_each_tool_that_can_replace_or_remove_anything_is_marked_destructive(serve):
    listed = (await (await serve()).client.rpc("tools/list"))["result"]["tools"]
    hints = {tool["name"]: tool["annotations"] for tool in listed}
    writing = {name for name in hints if not hints[name]["readOnlyHint"]}
    assert {name for name in writing if not hints[name]["destructiveHint"]} == ONLY_ADDING


async def test_a_config_change_is_confirmed_only_if_it_loses_something(serve):
    server = await serve(mcp_confirm_destructive=True)
    schema = {"required": ["tag"]}
    for tool, arguments, named in [
        ("set_schema", {"schema": schema}, None),
        ("set_schema", {"schema": schema}, None),
        ("set_schema", {"schema": {}}, '"required"'),
        ("add_synonym", {"term": "car", "synonyms": ["auto"]}, None),
        ("add_synonym", {"term": "car", "synonyms": ["Auto", "van"]}, None),
        ("add_synonym", {"term": " CAR", "synonyms": ["auto"]}, "van"),
        ("set_collection_config", {"description": "Old.", "custom_meta": {"a": "1"}}, None),
        ("set_collection_config", {"icon": "x", "custom_meta": {"a": "1", "b": "2"}}, None),
        ("set_collection_config", {"description": ""}, "Old."),
        ("set_collection_config", {"custom_meta": {"a": "1"}}, "custom_meta"),
    ]:
        call = wire.tool(tool, collection="fresh", **arguments)
        result = (await server.rpc("tools/call", call, wire.INPUT_CAPABILITIES))["result"]
        if named:
            [question] = result["inputRequests"].values()
            assert named in question["params"]["message"]
        else:
            assert "structuredContent" in result, (tool, arguments, result)


async def test_a_confirmation_does_not_restore_another_backup_of_the_same_name(serve):
    server = await serve(mcp_confirm_destructive=True)
    backup = await server.perform("create_backup")
    call = wire.tool("restore_backup", **{"from": backup.name})
    asked = (await server.rpc("tools/call", call, wire.INPUT_CAPABILITIES))["result"]
    os.utime(backup.backup, (86400, 86400))
    call["requestState"] = asked["requestState"]
    call["inputResponses"] = dict.fromkeys(asked["inputRequests"], wire.accept(confirm=True))
    again = (await server.rpc("tools/call", call, wire.INPUT_CAPABILITIES))["result"]
    [question] = again["inputRequests"].values()
    assert "1970-01-02" in question["params"]["message"]


async def test_nobody_is_asked_to_confirm_what_would_be_refused(serve):
    server = await serve(mcp_confirm_destructive=True, mcp_api_key_enabled=True)
    key = await server.perform("create_key", name="outsider", collections=["elsewhere"])
    server.client = server.client.using(key.key)
    for tool in WRITING:
        if tool.confirm and "collection" in tool.operation.request_type.model_fields:
            response = await server.rpc(
                "tools/call", await server.sample_call(tool), wire.INPUT_CAPABILITIES
            )
            assert response["result"]["resultType"] == "complete", tool.name
            assert "has no grant to write" in wire.text_of(response["result"])


async def test_each_tool_that_changes_documents_notifies_their_subscribers(serve):
    server = await serve(mcp_subscriptions=True)
    client, notifying = server.client, set()

    async def wait_for_update(events):
        while (await events.next())["method"] != "notifications/resources/updated":
            pass

    for tool in WRITING:
        call = await server.sample_call(tool)
        async with client.subscribed([f"mddb://last/{tool.name}"]) as events:
            await client.add(tool.name, collection="last")
            await wait_for_update(events)  # So nothing written above is still to be announced.
        before = (await server.perform("list_changes")).head
        uri = f"mddb-search://{call['arguments'].get('collection', '')}"
        async with client.subscribed([uri]) as events:
            job = await client.tool(tool.name, **call["arguments"])
            while tool.name == "bulk_ingest_submit" and job["status"] != "completed":
                job = await client.tool("bulk_ingest_status", id=job["id"])
            if (await server.perform("list_changes")).head != before:
                await wait_for_update(events)
                notifying.add(tool.name)
    in_bulk = {tool.name for tool in WRITING if TOOLSET_BY_TOOL[tool.name] == "bulk"}
    in_core = {tool.name for tool in WRITING if TOOLSET_BY_TOOL[tool.name] == "core"}
    assert notifying >= in_core | in_bulk - {"bulk_ingest_cancel"}
    assert notifying >= {"delete_collection", "restore_backup", "memory_add_message"}


async def test_each_tool_that_takes_a_collection_has_it_mirrored(serve):
    server = await serve(mcp_mirror_collection=True)
    for tool in BUILTIN_TOOLS:
        if "collection" in tool.operation.request_type.model_fields:
            call = wire.tool(tool.name, collection="a", unknown=1)
            for header, member in [(None, "error"), ("b", "error"), ("a", "result")]:
                headers = wire.without_nones({"Mcp-Param-Collection": header})
                response = await server.rpc("tools/call", call, headers=headers)
                assert member in response, (tool.name, response)
                assert member == "result" or response["error"]["code"] == -32020


def arguments_of(schema, path=()):
    for name, field in schema.get("items", schema).get("properties", {}).items():
        yield (*path, name), field
        yield from arguments_of(field, (*path, name))


def without_effect(schema):
    return [
        (path, field)
        for path, field in arguments_of(schema)
        if "no effect" in field["description"].lower()
    ]


async def test_an_argument_without_effect_is_not_listed_and_a_warning_spells_it_as_given(serve):
    server = await serve()
    values = {"boolean": True, "integer": 2, "number": 2, "string": "x", "object": {"url": "x"}}
    warned = set()
    for tool in BUILTIN_TOOLS:
        for (*outer, name), field in without_effect(tool.full_schema()):
            listed = tool.schema()["properties"].get(*outer, {}) if outer else tool.schema()
            assert name not in listed.get("items", listed).get("properties", {}), tool.name
            arguments = copy.deepcopy((await server.sample_call(tool))["arguments"])
            parent = arguments.setdefault(*outer, {}) if outer else arguments
            parent = parent[0] if isinstance(parent, list) else parent
            parent[name] = field["enum"][-1] if "enum" in field else values[field["type"]]
            warnings = (await server.client.tool(tool.name, **arguments))["warnings"]
            assert any(text.startswith(f"{name} has no effect") for text in warnings), warnings
            warned.add(name)
    assert warned >= {"save_revision", "skip_fts", "drop_cache"}

    found = await server.client.tool("find_duplicates", collection="ingest_documents", max_docs=1)
    assert any(text.endswith("(max_docs)") for text in found["warnings"])


@pytest.mark.parametrize("settings", [{}, {"mcp_mode": "read"}, samples.PROVIDER])
async def test_the_instructions_and_the_core_tools_name_only_tools_that_are_listed(start, settings):
    client = await start(**settings)
    tools = (await client.rpc("tools/list"))["result"]["tools"]
    instructions = (await client.rpc("initialize"))["result"]["instructions"]
    named = set(re.findall(r"\w+", f"{instructions} {tools}")) & TOOLSET_BY_TOOL.keys()
    assert named == {tool["name"] for tool in tools}
    assert ("hybrid_search" in instructions) == (settings is samples.PROVIDER)
