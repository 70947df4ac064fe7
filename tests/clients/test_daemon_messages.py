"""The real daemon's messages, validated against the published schema of each revision."""

from dataclasses import dataclass, field

import aiohttp
import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.tools.toolsets import BUILTIN_TOOLS
from tests.support import website, wire
from tests.support.mcp_schema import Schema
from tests.support.processes import Workspace
from tests.support.samples import (
    PROVIDER_VARIABLES,
    create_sample_job,
    create_sample_session,
    fill,
    sample,
)
from tests.support.samples import call as perform

DOCUMENT = {"collection": "notes", "key": "bees.md"}
TEXT = "---\ntags: [insects]\n---\n# Bees\n\nA swarm leaves with the old queen.\n"

DOCUMENT_TEMPLATE = {"type": "ref/resource", "uri": "mddb://{collection}/{key}?lang={lang}"}


@dataclass
class ValidatingClient:
    """A client that validates each response against the schema."""

    http: aiohttp.ClientSession
    url: str
    revision: str
    schema: Schema
    session: dict = field(default_factory=dict)

    async def post(self, message, headers):
        async with self.http.post(self.url, json=message, headers=headers) as response:
            return await wire.McpResponse.read(response)

    async def ask(self, method, params):
        if self.revision == wire.STATELESS:
            message = wire.stateless(method, params)
            return await self.post(message, wire.mirrored_headers(message))
        return await self.post(wire.request(method, params), self.session)

    async def result(self, method, definition, **params):
        reply = await self.ask(method, params)
        assert "result" in reply.last, (method, params, reply.last)
        assert self.schema.errors_in(reply, definition) == [], (method, params)
        return reply.result

    async def open(self):
        if self.revision == wire.STATELESS:
            discovered = await self.result("server/discover", "DiscoverResult")
            assert self.revision in discovered["supportedVersions"]
            return
        reply = await self.post(wire.initialize(self.revision), {})
        assert self.schema.errors_in(reply, "InitializeResult") == []
        assert reply.result["protocolVersion"] == self.revision
        self.session = {"Mcp-Session-Id": reply.headers["Mcp-Session-Id"]}
        await self.post(wire.notification("notifications/initialized"), self.session)


@pytest.fixture(scope="module")
def daemon(outside_data, tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("messages")) as workspace:
        yield workspace.serve(
            MDDB_MCP_TOOLSETS="all", MDDB_OUTBOUND_ALLOWLIST=website.HOST, **PROVIDER_VARIABLES
        )


@pytest.fixture(params=[wire.STATELESS, *wire.HANDSHAKE_REVISIONS])
async def client(request, daemon, outside_data):
    daemon.rest("add", **DOCUMENT, contentMd=TEXT)
    async with aiohttp.ClientSession() as http:
        client = ValidatingClient(
            http, daemon.mcp_url, request.param, Schema(outside_data, request.param)
        )
        await client.open()
        yield client


async def test_every_tool(client, daemon):
    tools = (await client.result("tools/list", "ListToolsResult"))["tools"]

    assert [entry["name"] for entry in tools] == [entry.name for entry in BUILTIN_TOOLS]
    async with SharedDatabase.open(Settings(path=daemon.log.with_name("mddb.db"))) as database:
        await create_sample_job(database)
        await create_sample_session(database)
        for tool in BUILTIN_TOOLS:
            collection = f"{tool.name} {client.revision}"
            overrides = {"restore_revision": {"revision": await fill(database, collection)}}
            if tool.name == "restore_backup":
                overrides[tool.name] = {"from": (await perform(database, "create_backup")).name}
            arguments = sample(tool.operation, overrides)
            if "collection" in arguments:
                arguments["collection"] = collection
            if tool.name == "classify_document":
                await perform(database, "vector_reindex", collection=collection)
            call = wire.tool(tool.name, **arguments)
            result = await client.result("tools/call", "CallToolResult", **call)
            assert not result.get("isError"), (call, result)


async def test_every_resource(client):
    listed = await client.result("resources/list", "ListResourcesResult")
    templates = await client.result("resources/templates/list", "ListResourceTemplatesResult")
    values = DOCUMENT | {"lang": "", "query": "swarm"}
    fixed = [resource["uri"] for resource in listed["resources"]]
    filled = [
        template["uriTemplate"].format(**values) for template in templates["resourceTemplates"]
    ]

    assert fixed
    assert filled
    for uri in fixed + filled:
        assert (await client.result("resources/read", "ReadResourceResult", uri=uri))["contents"]


async def test_every_prompt(client):
    prompts = (await client.result("prompts/list", "ListPromptsResult"))["prompts"]

    assert prompts
    for prompt in prompts:
        arguments = {
            argument["name"]: "notes"
            for argument in prompt["arguments"]
            if argument.get("required")
        }
        params = {"name": prompt["name"], "arguments": arguments}
        assert (await client.result("prompts/get", "GetPromptResult", **params))["messages"]


async def test_completion(client):
    params = {"ref": DOCUMENT_TEMPLATE, "argument": {"name": "collection", "value": "n"}}

    result = await client.result("completion/complete", "CompleteResult", **params)

    assert result["completion"]["values"] == ["notes"]


async def test_errors(client):
    missing = wire.tool("get_document", collection="notes", key="missing.md")
    not_found = -32602 if client.revision == wire.STATELESS else -32002

    assert (await client.result("tools/call", "CallToolResult", **missing))["isError"]
    for method, params, code in [
        ("no/such/method", {}, -32601),
        ("tools/call", wire.tool("no_such_tool"), -32602),
        ("prompts/get", {"name": "no-such-prompt"}, -32602),
        ("resources/read", {"uri": "mddb://notes/missing.md"}, not_found),
    ]:
        reply = await client.ask(method, params)
        assert reply.error["code"] == code, method
        assert client.schema.errors(reply.last, "JSONRPCMessage") == [], method
