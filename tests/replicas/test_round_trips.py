"""Stateless requests whose round trips or notifications cross from one replica to another."""

import asyncio

import pytest
from mcp import Client
from mcp.types import ElicitResult

from tests.support import wire
from tests.support.mcp_replicas import INTERACTIVE_SETTINGS, Peer, document, round_robin_proxy
from tests.support.waiting import TIMEOUT

ASKABLE = {wire.CAPABILITIES: wire.INPUT_CAPABILITIES}
CONFIRMING = {"mcp_confirm_destructive": True, "mcp_toolsets": "all"}
ERASE = wire.tool("delete_collection", collection="notes")


async def peers(replica, **settings):
    return [Peer(await replica(**INTERACTIVE_SETTINGS | settings)) for _ in range(2)]


def call(peer, params, **options):
    return peer.ask("tools/call", params, meta=ASKABLE, **options)


def answering(params, asked, **content):
    responses = dict.fromkeys(asked.result["inputRequests"], wire.accept(**content))
    return params | {"requestState": asked.result["requestState"], "inputResponses": responses}


@pytest.mark.parametrize("settings", [{}, {"mcp_state_key": "k" * 32}])
async def test_each_round_may_reach_another_replica(replica, settings):
    a, b = await peers(replica, **settings)
    interview = wire.tool("interview", keys=["first", "last"])

    first = await call(a, interview)
    second = await call(b, answering(interview, first, name="Ada"))
    third = await call(a, answering(interview, second, name="Lovelace"))

    assert wire.text_of(third.result) == "Ada Lovelace"


async def test_a_request_state_is_bound_to_its_caller_on_every_replica(replica):
    a, b = await peers(replica, mcp_api_key_enabled=True, mcp_api_keys="one:ann,two:bob")
    ann, bob, greet = {"X-API-Key": "one"}, {"X-API-Key": "two"}, wire.tool("greet")
    answered = answering(greet, await call(a, greet, headers=ann), name="Ann")

    assert (await call(b, answered, headers=bob)).failure == (400, -32602)
    assert wire.text_of((await call(b, answered, headers=ann)).result) == "Hello, Ann"


async def test_a_state_of_another_database_is_refused(replica, start, postgres, tmp_path):
    ours, greet = Peer(await replica(**INTERACTIVE_SETTINGS)), wire.tool("greet")
    other = Peer(
        await start(
            path=tmp_path / "other", database_url=postgres.url("other"), **INTERACTIVE_SETTINGS
        )
    )

    answered = answering(greet, await call(other, greet), name="Ann")

    assert (await call(ours, answered)).failure == (400, -32602)


async def test_a_confirmation_works_on_any_replica_and_spares_later_writes(replica):
    a, b = await peers(replica, **CONFIRMING)
    await a.rest.add()
    confirmed = answering(ERASE, await call(a, ERASE), confirm=True)

    await call(b, confirmed)
    assert (await a.rest.ok("stats"))["totalDocuments"] == 0

    await b.rest.add()
    for peer in (a, b):
        assert (await call(peer, confirmed)).result["resultType"] == "input_required"
    assert (await a.rest.ok("stats"))["totalDocuments"] == 1


async def test_a_listener_is_notified_of_a_write_on_another_replica(replica):
    a, b = await peers(replica)

    async with a.rest.subscribed([document("a.md")]) as events:
        await b.rest.add("a.md")
        methods = {(await events.next())["method"] for _ in range(2)}

    assert methods == {"notifications/resources/updated", "notifications/resources/list_changed"}
    listed = (await a.ask("resources/list")).result["resources"]
    assert "notes" in [resource["name"] for resource in listed]


async def test_the_official_client_works_through_a_plain_balancer(replica):
    async def fill_in(context, params):
        return ElicitResult(action="accept", content={"name": params.message})

    async with (
        round_robin_proxy(*await peers(replica)) as url,
        Client(url, mode=wire.STATELESS, elicitation_callback=fill_in) as client,
    ):
        asked = await client.call_tool("interview", {"keys": ["first", "last"]})
        async with client.listen(resource_subscriptions=[document("a.md")]) as subscription:
            await client.call_tool(
                "add_document", {"collection": "notes", "key": "a.md", "content_md": "Bees"}
            )
            update = await asyncio.wait_for(anext(subscription), TIMEOUT)

    assert asked.content[0].text == "What is the first? What is the last?"
    assert update.uri == document("a.md")
