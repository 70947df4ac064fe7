"""The access matrix: every route, tool, resource, prompt, completion and stream, without access.

Two databases differ only in their hidden data, so a caller without access to it must get the same
responses from both. The list of what to try comes from the product, not from this file.
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from mddbd.operations.base import Access
from mddbd.rest.routes import ROUTES
from mddbd.tools.toolsets import BUILTIN_TOOLS
from storage.backup.restore import RESTORE_POLICIES
from tests.support import wire
from tests.support.access_databases import (
    OTHER_COLLECTION,
    SETTINGS,
    clone_database,
    for_every_route,
)
from tests.support.samples import (
    ATTACHMENT,
    COLLECTION,
    STORED_ONLY,
    VALUES,
    create_sample_backup,
    sample,
    send,
)
from tests.support.storage import query_many

OUTSIDERS = ["other writer", "other admin", "other key"]
READERS = ["reader", "reading key"]
DENIED = [None, *READERS, *OUTSIDERS]
OAUTH_READER, OAUTH_OUTSIDER = OAUTH_CLIENTS = ["reading client", "other client"]

_VARYING = re.compile(
    rb"\d{4}-\d\d-\d\dT[\d:]+Z|\b1\d{9}\b|\d+h\d+m\d+s|(?i:duration_?ms)[\\\":]+[\d.e-]+"
    rb"|search_path=\w+"
    rb"|(?<=id: [0-9a-f]{8})[0-9a-f]{8}(?=-)"  # An event's ID holds its commit's random tag.
)

for_all_tools = pytest.mark.parametrize("tool", BUILTIN_TOOLS, ids=lambda tool: tool.name)


@dataclass
class Served:
    full: object
    bare: object
    path: Path
    keys: dict

    def contents(self):
        tables = query_many(
            self.path,
            [f"SELECT * FROM {table}" for table in RESTORE_POLICIES if table != "audit_events"],
        )
        return list(map(Counter, tables))

    def files(self):
        """Return the files beside the database, except for those that every process keeps."""
        paths = self.path.parent.rglob("*")
        return {path for path in paths if not re.search(r"(full|bare)\.db", str(path))}

    async def assert_no_leak(self, ask, callers=(*DENIED, *OAUTH_CLIENTS)):
        """Assert that denied callers see and change nothing. `ask` maps a client to a body."""
        before = self.contents(), self.files()
        for name in callers:
            full, bare = [
                await ask(client.using(self.keys[name])) for client in (self.full, self.bare)
            ]
            if name not in (*READERS, OAUTH_READER):
                assert STORED_ONLY.encode() not in full, name
                assert comparable(full) == comparable(bare), name
        assert (self.contents(), self.files()) == before


@pytest.fixture
async def served(access_databases, start, tmp_path):
    paths = [
        await clone_database(world, tmp_path)
        for world in (access_databases.full, access_databases.bare)
    ]
    create_sample_backup(access_databases.full, tmp_path)
    clients = [await start(path=path, **SETTINGS) for path in paths]
    for client in clients:  # Until its index is built, its health differs from the other's.
        await client.using(access_databases.keys["admin"]).ok("fts", query="swarm")
    return Served(*clients, paths[0], access_databases.keys)


def comparable(body):
    return _VARYING.sub(b"", body).replace(b"full.db", b"bare.db")


def variants(operation, fields):
    """A caller may also name no collection, or a key that is nearly right and invites a hint."""
    yield fields
    if "collection" in fields:
        yield {name: value for name, value in fields.items() if name != "collection"}
        if operation.access is Access.READ:
            yield fields | {"collection": COLLECTION[:-1]}
    if "collection" in fields and "key" in fields:
        yield fields | {"key": f"{STORED_ONLY[:-1]}.md"}


async def rpc(client, method, **params):
    message = wire.stateless(method, params)
    url = f"{client.mcp_url}/mcp"
    return await client.send("POST", url, message, headers=wire.mirrored_headers(message))


def rpc_sender(method, **params):
    async def ask(client):
        return (await rpc(client, method, **params)).body

    return ask


@for_every_route
async def test_a_route_enforces_access_and_leaks_nothing(route, served, access_databases):
    operation = route.operation
    fields = sample(operation, access_databases.own_values)
    if operation.access is not Access.ANYONE:
        for name in (None, *OAUTH_CLIENTS):  # An access token is for the MCP port alone.
            assert (await send(served.full.using(served.keys[name]), route, fields)).status == 401
    if operation.access is Access.ADMIN:
        for name in DENIED[1:]:
            assert (await send(served.full.using(served.keys[name]), route, fields)).status == 403
    # A login and changes to one's own account concern no collection, and have their own tests.
    is_personal = operation.writes and operation.access is Access.SIGNED_IN
    if not is_personal and operation.name != "login":
        for variant in variants(operation, fields):

            async def ask(client, variant=variant):
                return (await send(client, route, variant)).body

            await served.assert_no_leak(ask, DENIED)
    response = await send(served.full.using(served.keys["admin"]), route, fields)
    assert response.status == route.status, "a sample that fails anyway proves nothing"


@pytest.mark.parametrize(
    "route", [route for route in ROUTES if route.operation.writes], ids=lambda route: route.path
)
async def test_a_write_reveals_nothing_to_a_write_only_caller(
    route, access_databases, start, tmp_path
):
    client = await start(path=await clone_database(access_databases.full, tmp_path), **SETTINGS)
    for variant in variants(route.operation, sample(route.operation, access_databases.own_values)):
        response = await send(client.using(access_databases.keys["blind writer"]), route, variant)
        assert STORED_ONLY.encode() not in response.body


@for_all_tools
async def test_a_tool_enforces_access_and_leaks_nothing(tool, served, access_databases):
    fields = sample(tool.operation, access_databases.own_values)
    assert (await rpc(served.full, "tools/call", **wire.tool(tool.name, **fields))).status == 401
    for variant in variants(tool.operation, fields):
        await served.assert_no_leak(rpc_sender("tools/call", **wire.tool(tool.name, **variant)))
    await served.full.using(served.keys["admin"]).tool(tool.name, **fields)


async def test_the_event_stream_of_the_mcp_port_shows_a_client_only_its_collections(served):
    async def follow(name, query=""):
        url = f"{served.full.mcp_url}/events?after=0&follow=false{query}"
        return await served.full.using(served.keys[name]).send("GET", url)

    for name, expected in [(OAUTH_READER, {COLLECTION}), (OAUTH_OUTSIDER, set())]:
        seen = set(re.findall(r'"collection":"(.*?)"', (await follow(name)).body.decode()))
        assert seen & {COLLECTION, OTHER_COLLECTION} == {OTHER_COLLECTION, *expected}
    assert (await follow(OAUTH_OUTSIDER, f"&collection={COLLECTION}")).status == 403


async def test_an_attachment_read_as_a_document_leaks_nothing(served):
    call = wire.tool("get_document", collection=COLLECTION, key=ATTACHMENT)
    await served.assert_no_leak(rpc_sender("tools/call", **call))
    response = await rpc(served.full.using(served.keys["reader"]), "tools/call", **call)
    assert response.json["result"]["structuredContent"]["media_type"] == "image/png"


async def test_read_mode_refuses_every_write_even_to_an_admin(access_databases, start, tmp_path):
    client = await start(
        path=await clone_database(access_databases.full, tmp_path), **SETTINGS, mode="read"
    )
    admin, served = (
        client.using(access_databases.keys["admin"]),
        Served(None, None, tmp_path / "full.db", {}),
    )
    before = served.contents(), served.files()
    for route in ROUTES:
        if route.operation.name == "logout":  # It works in read mode, and would revoke the token.
            continue
        response = await send(admin, route, sample(route.operation, access_databases.own_values))
        assert response.status == (403 if route.operation.writes else route.status), route.path
    for tool in BUILTIN_TOOLS:
        arguments = sample(tool.operation, access_databases.own_values)
        response = await admin.rpc("tools/call", **wire.tool(tool.name, **arguments))
        assert ("error" in response) == tool.operation.writes, tool.name
    assert (served.contents(), served.files()) == before


async def list_offered(served):
    admin = served.full.using(served.keys["admin"])
    resources = (await admin.rpc("resources/list"))["result"]["resources"]
    templates = (await admin.rpc("resources/templates/list"))["result"]["resourceTemplates"]
    prompts = (await admin.rpc("prompts/list"))["result"]["prompts"]
    uris = [resource["uri"] for resource in resources] + [
        template["uriTemplate"].format(**VALUES | {"lang": "", "collection": collection})
        for template in templates
        for collection in (COLLECTION, "")
    ]
    return uris, templates, prompts


async def test_the_mcp_lists_leak_nothing_and_are_privately_cached(served):
    for method in ("tools/list", "prompts/list", "resources/list", "resources/templates/list"):
        await served.assert_no_leak(rpc_sender(method))
        response = await rpc(served.full.using(served.keys["reader"]), method)
        assert response.json["result"]["cacheScope"] == "private"


async def test_no_resource_leaks_hidden_data(served):
    uris, _, _ = await list_offered(served)
    assert f"mddb-search://{COLLECTION}" in uris
    for uri in uris:
        await served.assert_no_leak(rpc_sender("resources/read", uri=uri))


async def test_every_prompt_and_completion_leaks_nothing(served):
    _, templates, prompts = await list_offered(served)
    completed = [
        ({"type": "ref/resource", "uri": template["uriTemplate"]}, name)
        for template in templates
        for name in re.findall(r"\{(\w+)\}", template["uriTemplate"])
    ]
    for prompt in prompts:
        arguments = {argument["name"]: COLLECTION for argument in prompt["arguments"]}
        ask = rpc_sender("prompts/get", name=prompt["name"], arguments=arguments)
        await served.assert_no_leak(ask)
        completed += [({"type": "ref/prompt", "name": prompt["name"]}, name) for name in arguments]
    for reference, name in completed:
        for settled in ({}, {"collection": COLLECTION}):
            argument, context = {"name": name, "value": ""}, {"arguments": settled}
            await served.assert_no_leak(
                rpc_sender("completion/complete", ref=reference, argument=argument, context=context)
            )


@pytest.mark.parametrize("name", [*OUTSIDERS, OAUTH_OUTSIDER])
@pytest.mark.parametrize("era", [wire.STATELESS, wire.HANDSHAKE])
async def test_a_subscription_reports_only_readable_changes(served, name, era):
    uris, _, _ = await list_offered(served)
    client, admin = (served.full.using(served.keys[caller]) for caller in (name, "admin"))
    async with client.subscribed(uris, era) as events:
        await admin.add("bees.md", collection=COLLECTION)
        await admin.add(collection="brand new")
        await admin.add(collection=OTHER_COLLECTION)
        notice = await events.next()
        assert notice["params"]["uri"] == f"mddb-search://{OTHER_COLLECTION}"
        await admin.add(collection=OTHER_COLLECTION)
        assert await events.next() == notice
