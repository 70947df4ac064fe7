"""Every route, tool, resource, prompt, completion and stream, tried by those who may not.

There are two databases. They differ only in what is hidden, so a caller who is kept from it must
get the same answers from both. What is on offer is not listed here, but taken from the product.
"""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest

from mddbd.operations.base import Access
from mddbd.rest.routes import ROUTES
from mddbd.tools.toolsets import DEFINITIONS
from storage.backup.restore import RESTORE_POLICIES
from tests.support import wire
from tests.support.access_databases import OWN, SETTINGS, each_route, laid
from tests.support.samples import (
    COLLECTION,
    STORED_ONLY,
    VALUES,
    lay_backup,
    sample,
    send,
)
from tests.support.storage import query_each

STRANGERS = ["other writer", "other admin", "other key"]
READERS = ["reader", "reading key"]
DENIED = [None, *READERS, *STRANGERS]

_VARYING = re.compile(
    rb"\d{4}-\d\d-\d\dT[\d:]+Z|\b1\d{9}\b|\d+h\d+m\d+s|(?i:duration_?ms)[\\\":]+[\d.e-]+"
    rb"|search_path=\w+"
    rb"|(?<=id: [0-9a-f]{8})[0-9a-f]{8}(?=-)"  # An event's ID holds its commit's random tag.
)

each_tool = pytest.mark.parametrize("tool", DEFINITIONS, ids=lambda tool: tool.name)


@dataclass
class Served:
    full: object
    bare: object
    path: Path
    keys: dict

    def contents(self):
        tables = query_each(self.path, [f"SELECT * FROM {table}" for table in RESTORE_POLICIES])
        return list(map(Counter, tables))

    def files(self):
        """Beside the database, but for those that every process keeps."""
        every = self.path.parent.rglob("*")
        return {each for each in every if not re.search(r"(full|bare)\.db", str(each))}

    async def check_nothing_gets_out(self, ask):
        """`ask` is given a client, and returns the body of its answer."""
        before = self.contents(), self.files()
        for name in DENIED:
            full, bare = [await ask(each.using(self.keys[name])) for each in (self.full, self.bare)]
            if name not in READERS:
                assert STORED_ONLY.encode() not in full, name
                assert comparable(full) == comparable(bare), name
        assert (self.contents(), self.files()) == before


@pytest.fixture
async def served(worlds, start, tmp_path):
    paths = [await laid(each, tmp_path) for each in (worlds.full, worlds.bare)]
    lay_backup(worlds.full, tmp_path)
    clients = [await start(path=path, **SETTINGS) for path in paths]
    for client in clients:  # Until its index is built, its health differs from the other's.
        await client.using(worlds.keys["admin"]).ok("fts", query="swarm")
    return Served(*clients, paths[0], worlds.keys)


def comparable(body):
    return _VARYING.sub(b"", body).replace(b"full.db", b"bare.db")


def variants(operation, fields):
    """A caller may also name no collection, or a key that is nearly right and invites a hint."""
    yield fields
    if "collection" in fields:
        yield {name: each for name, each in fields.items() if name != "collection"}
        if operation.access is Access.READ:
            yield fields | {"collection": COLLECTION[:-1]}
    if "collection" in fields and "key" in fields:
        yield fields | {"key": f"{STORED_ONLY[:-1]}.md"}


async def rpc(client, method, **params):
    message = wire.stateless(method, params)
    url = f"{client.mcp_url}/mcp"
    return await client.send("POST", url, message, headers=wire.mirrors(message))


def asking(method, **params):
    async def ask(client):
        return (await rpc(client, method, **params)).body

    return ask


@each_route
async def test_a_route(route, served, worlds):
    operation = route.operation
    fields = sample(operation, worlds.own_values)
    if operation.access is not Access.ANYONE:
        assert (await send(served.full, route, fields)).status == 401
    if operation.access is Access.ADMIN:
        for name in DENIED[1:]:
            assert (await send(served.full.using(served.keys[name]), route, fields)).status == 403
    # A login and the care of one's own account concern no collection, and have their own tests.
    is_personal = operation.writes and operation.access is Access.SIGNED_IN
    if not is_personal and operation.name != "login":
        for variant in variants(operation, fields):

            async def ask(client, variant=variant):
                return (await send(client, route, variant)).body

            await served.check_nothing_gets_out(ask)
    answer = await send(served.full.using(served.keys["admin"]), route, fields)
    assert answer.status == route.status, "a sample that fails anyway proves nothing"


@pytest.mark.parametrize(
    "route", [each for each in ROUTES if each.operation.writes], ids=lambda route: route.path
)
async def test_a_write_shows_nothing_to_one_who_may_only_write(route, worlds, start, tmp_path):
    client = await start(path=await laid(worlds.full, tmp_path), **SETTINGS)
    for variant in variants(route.operation, sample(route.operation, worlds.own_values)):
        answer = await send(client.using(worlds.keys["blind writer"]), route, variant)
        assert STORED_ONLY.encode() not in answer.body


@each_tool
async def test_a_tool(tool, served, worlds):
    fields = sample(tool.operation, worlds.own_values)
    assert (await rpc(served.full, "tools/call", **wire.tool(tool.name, **fields))).status == 401
    for variant in variants(tool.operation, fields):
        await served.check_nothing_gets_out(asking("tools/call", **wire.tool(tool.name, **variant)))
    await served.full.using(served.keys["admin"]).tool(tool.name, **fields)


async def test_read_mode_refuses_every_write_even_to_an_admin(worlds, start, tmp_path):
    client = await start(path=await laid(worlds.full, tmp_path), **SETTINGS, mode="read")
    admin, served = client.using(worlds.keys["admin"]), Served(None, None, tmp_path / "full.db", {})
    before = served.contents(), served.files()
    for route in ROUTES:
        answer = await send(admin, route, sample(route.operation, worlds.own_values))
        assert answer.status == (403 if route.operation.writes else route.status), route.path
    for tool in DEFINITIONS:
        arguments = sample(tool.operation, worlds.own_values)
        answer = await admin.rpc("tools/call", **wire.tool(tool.name, **arguments))
        assert ("error" in answer) == tool.operation.writes, tool.name
    assert (served.contents(), served.files()) == before


async def offered(served):
    admin = served.full.using(served.keys["admin"])
    resources = (await admin.rpc("resources/list"))["result"]["resources"]
    templates = (await admin.rpc("resources/templates/list"))["result"]["resourceTemplates"]
    prompts = (await admin.rpc("prompts/list"))["result"]["prompts"]
    uris = [each["uri"] for each in resources] + [
        each["uriTemplate"].format(**VALUES | {"lang": "", "collection": collection})
        for each in templates
        for collection in (COLLECTION, "")
    ]
    return uris, templates, prompts


async def test_the_lists(served):
    for method in ("tools/list", "prompts/list", "resources/list", "resources/templates/list"):
        await served.check_nothing_gets_out(asking(method))
        answer = await rpc(served.full.using(served.keys["reader"]), method)
        assert answer.json["result"]["cacheScope"] == "private"


async def test_every_resource(served):
    uris, _, _ = await offered(served)
    assert f"mddb-search://{COLLECTION}" in uris
    for uri in uris:
        await served.check_nothing_gets_out(asking("resources/read", uri=uri))


async def test_every_prompt_and_completion(served):
    _, templates, prompts = await offered(served)
    completed = [
        ({"type": "ref/resource", "uri": each["uriTemplate"]}, name)
        for each in templates
        for name in re.findall(r"\{(\w+)\}", each["uriTemplate"])
    ]
    for prompt in prompts:
        arguments = {each["name"]: COLLECTION for each in prompt["arguments"]}
        ask = asking("prompts/get", name=prompt["name"], arguments=arguments)
        await served.check_nothing_gets_out(ask)
        completed += [({"type": "ref/prompt", "name": prompt["name"]}, name) for name in arguments]
    for reference, name in completed:
        for settled in ({}, {"collection": COLLECTION}):
            argument, context = {"name": name, "value": ""}, {"arguments": settled}
            await served.check_nothing_gets_out(
                asking("completion/complete", ref=reference, argument=argument, context=context)
            )


@pytest.mark.parametrize("name", STRANGERS)
@pytest.mark.parametrize("era", [wire.STATELESS, wire.HANDSHAKE])
async def test_a_stream_tells_only_of_what_may_be_read(served, name, era):
    uris, _, _ = await offered(served)
    client, admin = (served.full.using(served.keys[each]) for each in (name, "admin"))
    async with client.subscribed(uris, era) as events:
        await admin.add("bees.md", collection=COLLECTION)
        await admin.add(collection="brand new")
        await admin.add(collection=OWN)
        notice = await events.next()
        assert notice["params"]["uri"] == f"mddb-search://{OWN}"
        await admin.add(collection=OWN)
        assert await events.next() == notice
