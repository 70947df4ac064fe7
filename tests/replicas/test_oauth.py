"""Any replica can serve any step of OAuth, and a revocation on one reaches the others."""

import asyncio

import aiohttp
import pytest

from tests.support import wire
from tests.support.accounts import AUTH, PASSWORD
from tests.support.oauth import OAuthClient, hold_refreshes, redirected


async def test_each_step_may_reach_another_replica(replica, monkeypatch):
    hold_refreshes(monkeypatch, 2)
    settings = AUTH | {"mcp_subscriptions": True, "public_url": "https://docs.example.com"}
    first, second = await replica(**settings), await replica(**settings)
    app = OAuthClient(first)

    def on(server):
        app.server = server
        return app

    await on(first).register()
    page = await on(second).start()
    page = await on(first).submit(page, username="admin", password=PASSWORD)
    code = redirected(await on(second).allow(page))["code"]
    old = (await on(first).redeem(code)).json
    opened = await on(second).using(old).send("POST", f"{second.mcp_url}/mcp", wire.initialize())
    overlapping = [OAuthClient(server, app.client_id).refresh(old) for server in (first, second)]
    new, same = [response.json for response in await asyncio.gather(*overlapping)]
    assert new["refresh_token"] == same["refresh_token"]

    async def ping(server):
        session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
        client, url = server.using(new["access_token"]), f"{server.mcp_url}/mcp"
        return (await client.send("POST", url, wire.request("ping"), headers=session)).status

    assert await asyncio.gather(ping(first), ping(second)) == [200, 200]
    async with on(second).using(new).subscribed(["mddb-search://notes"]) as events:
        assert (await on(first).refresh(old)).json["error"] == "invalid_grant"
        with pytest.raises(aiohttp.ClientError):
            await events.next()
    assert await asyncio.gather(ping(first), ping(second)) == [401, 401]
