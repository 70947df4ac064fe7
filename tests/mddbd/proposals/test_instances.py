"""Unauthenticated HTTP clients that give the same name."""

from dataclasses import replace

from tests.support import wire
from tests.support.proposals import NOTES, Agent


async def open_session(client):
    opened = await client.send("POST", f"{client.mcp_url}/mcp", wire.initialize())
    return replace(client, headers={"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]})


async def test_each_open_session_has_its_own_proposal(start, request):
    client = await start(mcp_mode="propose")
    await client.add("a.md", "live")
    sessions = {text: await open_session(client) for text in ("first", "second")}

    async def read(session):
        return (await session.tool("get_document", **NOTES, key="a.md"))["content_md"]

    for text, session in sessions.items():
        assert await read(session) == "live"
        await session.tool("add_document", **NOTES, key="a.md", content_md=text)

    assert [await read(session) for session in sessions.values()] == ["first", "second"]
    assert (await client.ok("proposals"))["total"] == 2
    await sessions["first"].send("DELETE", f"{client.mcp_url}/mcp")
    resumed = "live" if request.config.getoption("--postgres") else "first"
    assert await read(await open_session(client)) == resumed
    assert await read(sessions["second"]) == "second"


async def test_stateless_clients_are_told_apart_by_their_hosts(start):
    client = await start(mcp_mode="propose", trusted_proxies="127.0.0.1")
    await client.add("a.md", "live")
    first, second = (
        Agent(replace(client, headers={"X-Forwarded-For": host}))
        for host in ("192.0.2.1", "192.0.2.2")
    )

    await first.add("a.md", "pending")

    assert (await first.read("a.md"), await second.read("a.md")) == ("pending", "live")
