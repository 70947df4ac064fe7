import asyncio

import aiohttp
import pytest

from tests.support.accounts import AUTH, log_in
from tests.support.client import Client
from tests.support.events import DOCUMENT_EVENTS, WebhookReceiver, following, wait_for_webhook

ALLOW_PRIVATE = {"MDDB_OUTBOUND_ALLOWLIST": "127.0.0.1", "MDDB_WEBHOOK_BACKOFF": "10ms"}


@pytest.fixture
async def serve(workspace):
    async with aiohttp.ClientSession() as session:

        def serve(**variables):
            daemon = workspace.serve(**variables)
            return daemon, Client(session, daemon.rest_url[:-3], daemon.mcp_url[:-4])

        yield serve


async def test_a_kill_loses_no_event_and_a_stop_repeats_none(serve, aiohttp_server):
    hook = await WebhookReceiver(None).serve(aiohttp_server)
    daemon, client = serve(**ALLOW_PRIVATE)
    await client.ok("webhooks", url=hook.url, events=DOCUMENT_EVENTS)
    for key in "abc":
        await client.add(key)
    cut_short = await hook.attempt()
    daemon.process.kill()
    daemon.process.wait()

    hook.status = 200
    daemon, client = serve(**ALLOW_PRIVATE)
    assert [(await hook.next())["key"] for _ in "abc"] == [*"abc"]
    assert (await hook.attempt())["webhook-id"] == cut_short["webhook-id"]
    hook.status = None
    async with following(client) as stream:
        await client.add("d")
        await stream.next()
        while "_4_" not in (await hook.attempt())["webhook-id"]:
            pass
        assert await asyncio.to_thread(daemon.stop) == 0
        assert await stream.response.read() == b""

    hook.status = 200
    daemon, client = serve(**ALLOW_PRIVATE)
    assert (await hook.next())["key"] == "d"
    await client.add("e")
    async with following(client, stream.last_id) as resumed:
        assert (await resumed.next())["key"] == "e"
    assert "Traceback" not in daemon.log.read_text()


async def test_later_settings_apply_to_an_existing_webhook(serve, aiohttp_server):
    hook = await WebhookReceiver(200).serve(aiohttp_server)
    daemon, client = serve(**ALLOW_PRIVATE)
    await client.ok("webhooks", url=hook.url, events=DOCUMENT_EVENTS)
    daemon.stop()

    daemon, client = serve()
    await client.add()
    assert (
        "MDDB_OUTBOUND_ALLOWLIST" in (await wait_for_webhook(client, state="retrying"))["lastError"]
    )
    daemon.stop()

    _, client = serve(
        **ALLOW_PRIVATE, **{f"MDDB_{name.upper()}": str(value) for name, value in AUTH.items()}
    )
    suspended = await wait_for_webhook(await log_in(client), state="suspended")
    assert "MDDB_AUTH_ENABLED" in suspended["lastError"]
    assert hook.attempts.empty()
