"""The MCP port's routes without JSON-RPC, which MDDB has too."""

import json

import pytest

from tests.support.accounts import AUTH, log_in, register


async def send(client, path, body=None, **options):
    verb = "GET" if body is None else "POST"
    return await client.send(verb, f"{client.mcp_url}/{path}", body, **options)


def add(collection="notes"):
    arguments = {"collection": collection, "key": "a.md", "content_md": "text"}
    return {"name": "add_document", "arguments": arguments}


async def test_tools_and_resources_are_those_of_mcp(start):
    client = await start()

    added = await send(client, "tools/call", add())
    read = await send(client, "resources/read", {"uri": "mddb://notes/a.md"})

    assert json.loads(added.json["content"][0]["text"])["key"] == "a.md"
    assert read.json["contents"][0]["text"] == "text"
    for name in ("tools", "resources"):
        assert (await send(client, name)).json == (await client.rpc(f"{name}/list"))["result"]
    for path, body, status in [
        ("tools/call", {"name": "get_document"}, 500),
        ("tools/call", {"name": "nothing"}, 500),
        ("resources/read", {"uri": "mddb://notes/b.md"}, 500),
        ("tools/call", [], 400),
        ("tools/call", b"{", 400),
    ]:
        failed = await send(client, path, body)
        assert (failed.status, list(failed.json)) == (status, ["error"])
    other_site = {"Origin": "https://other.example"}
    assert (await send(client, "tools/call", add(), headers=other_site)).status == 403


async def test_authentication_and_grants_apply(start):
    anonymous = await start(**AUTH)
    ann = await register(await log_in(anonymous), "ann", read=True, write=True)

    refused = await send(ann, "tools/call", add("private"))

    assert "no grant to write" in refused.json["error"]
    assert (await send(ann, "tools/call", add())).status == 200
    assert (await send(anonymous, "tools")).status == 401
    assert (await send(anonymous, "tools/call", add())).status == 401
    [event] = (await (await log_in(anonymous)).ok("audit", collection="private"))["events"]
    assert (event["actor"], event["error"]) == ("ann", "forbidden")


@pytest.mark.parametrize(
    ("settings", "status"),
    [
        ({"mcp_mode": "read"}, 500),
        ({"mcp_mode": "propose"}, 200),
        ({"mcp_confirm_destructive": True}, 500),
        ({"mcp_toolsets": "core"}, 500),
    ],
)
async def test_the_safeguards_of_mcp_apply(start, settings, status):
    client = await start(**{"mcp_toolsets": "all"} | settings)
    await client.add("a.md", "live")
    erase = {"name": "delete_collection", "arguments": {"collection": "notes"}}

    called = await send(client, "tools/call", add() if "mcp_mode" in settings else erase)

    assert called.status == status
    assert (await client.ok("get", collection="notes", key="a.md"))["contentMd"] == "live"


async def test_the_rate_limit_applies(start):
    client = await start(mcp_rate_limit_enabled=True)
    assert "X-RateLimit-Remaining" in (await send(client, "tools")).headers
