"""What the real daemon sends, checked against the published schema of each revision."""

from dataclasses import dataclass, field

import aiohttp
import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.tools.toolsets import DEFINITIONS
from tests.support import website, wire
from tests.support.mcp_schema import Schema
from tests.support.processes import Workspace
from tests.support.samples import PROVIDER_VARIABLES, fill, lay_job, lay_session, sample
from tests.support.samples import call as perform

DOCUMENT = {"collection": "notes", "key": "bees.md"}
TEXT = "---\ntags: [insects]\n---\n# Bees\n\nA swarm leaves with the old queen.\n"

DOCUMENT_TEMPLATE = {"type": "ref/resource", "uri": "mddb://{collection}/{key}?lang={lang}"}


@dataclass
class Checker:
    """A client that checks each answer against the schema."""

    http: aiohttp.ClientSession
    url: str
    revision: str
    schema: Schema
    session: dict = field(default_factory=dict)

    async def post(self, message, headers):
        async with self.http.post(self.url, json=message, headers=headers) as response:
            return await wire.Answer.read(response)

    async def ask(self, method, params):
        if self.revision == wire.STATELESS:
            message = wire.stateless(method, params)
            return await self.post(message, wire.mirrors(message))
        return await self.post(wire.request(method, params), self.session)

    async def result(self, method, definition, **params):
        answer = await self.ask(method, params)
        assert "result" in answer.last, (method, params, answer.last)
        assert self.schema.faults_in(answer, definition) == [], (method, params)
        return answer.result

    async def open(self):
        if self.revision == wire.STATELESS:
            discovered = await self.result("server/discover", "DiscoverResult")
            assert self.revision in discovered["supportedVersions"]
            return
        answer = await self.post(wire.initialize(self.revision), {})
        assert self.schema.faults_in(answer, "InitializeResult") == []
        assert answer.result["protocolVersion"] == self.revision
        self.session = {"Mcp-Session-Id": answer.headers["Mcp-Session-Id"]}
        await self.post(wire.notification("notifications/initialized"), self.session)


@pytest.fixture(scope="module")
def daemon(outside_data, tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("messages")) as workspace:
        yield workspace.serve(
            MDDB_MCP_TOOLSETS="all", MDDB_OUTBOUND_ALLOWLIST=website.HOST, **PROVIDER_VARIABLES
        )


@pytest.fixture(params=[wire.STATELESS, *wire.HANDSHAKE_REVISIONS])
async def checker(request, daemon, outside_data):
    daemon.rest("add", **DOCUMENT, contentMd=TEXT)
    async with aiohttp.ClientSession() as http:
        checker = Checker(http, daemon.mcp_url, request.param, Schema(outside_data, request.param))
        await checker.open()
        yield checker


async def test_every_tool(checker, daemon):
    tools = (await checker.result("tools/list", "ListToolsResult"))["tools"]

    assert [each["name"] for each in tools] == [each.name for each in DEFINITIONS]
    async with SharedDatabase.open(Settings(path=daemon.log.with_name("mddb.db"))) as database:
        await lay_job(database)
        await lay_session(database)
        for tool in DEFINITIONS:
            collection = f"{tool.name} {checker.revision}"
            own = {"restore_revision": {"revision": await fill(database, collection)}}
            if tool.name == "restore_backup":
                own[tool.name] = {"from": (await perform(database, "create_backup")).name}
            arguments = sample(tool.operation, own)
            if "collection" in arguments:
                arguments["collection"] = collection
            if tool.name == "classify_document":
                await perform(database, "vector_reindex", collection=collection)
            call = wire.tool(tool.name, **arguments)
            result = await checker.result("tools/call", "CallToolResult", **call)
            assert not result.get("isError"), (call, result)


async def test_every_resource(checker):
    listed = await checker.result("resources/list", "ListResourcesResult")
    templates = await checker.result("resources/templates/list", "ListResourceTemplatesResult")
    values = DOCUMENT | {"lang": "", "query": "swarm"}
    fixed = [each["uri"] for each in listed["resources"]]
    filled = [each["uriTemplate"].format(**values) for each in templates["resourceTemplates"]]

    assert fixed
    assert filled
    for uri in fixed + filled:
        assert (await checker.result("resources/read", "ReadResourceResult", uri=uri))["contents"]


async def test_every_prompt(checker):
    prompts = (await checker.result("prompts/list", "ListPromptsResult"))["prompts"]

    assert prompts
    for prompt in prompts:
        arguments = {each["name"]: "notes" for each in prompt["arguments"] if each.get("required")}
        params = {"name": prompt["name"], "arguments": arguments}
        assert (await checker.result("prompts/get", "GetPromptResult", **params))["messages"]


async def test_completion(checker):
    params = {"ref": DOCUMENT_TEMPLATE, "argument": {"name": "collection", "value": "n"}}

    result = await checker.result("completion/complete", "CompleteResult", **params)

    assert result["completion"]["values"] == ["notes"]


async def test_errors(checker):
    missing = wire.tool("get_document", collection="notes", key="missing.md")
    not_found = -32602 if checker.revision == wire.STATELESS else -32002

    assert (await checker.result("tools/call", "CallToolResult", **missing))["isError"]
    for method, params, code in [
        ("no/such/method", {}, -32601),
        ("tools/call", wire.tool("no_such_tool"), -32602),
        ("prompts/get", {"name": "no-such-prompt"}, -32602),
        ("resources/read", {"uri": "mddb://notes/missing.md"}, not_found),
    ]:
        answer = await checker.ask(method, params)
        assert answer.error["code"] == code, method
        assert checker.schema.faults(answer.last, "JSONRPCMessage") == [], method
