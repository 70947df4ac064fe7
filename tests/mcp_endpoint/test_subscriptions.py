"""Subscriptions and change notifications, on `subscriptions/listen` and in a session."""

import asyncio

import pytest

from tests.support.interactive_client import NEW_RESOURCE, NEW_TOOL, notes, subscribe, updated
from tests.support.waiting import TIMEOUT, eventually
from tests.support.wire import (
    SUBSCRIPTION_ID,
    cancellation,
    endpoint_tasks,
    initialize,
    mirrors,
    notification,
    request,
    stateless,
    tool,
)


async def next_uri(events):
    return (await events.next())["params"]["uri"]


async def test_the_advertised_capabilities(live):
    capabilities = (await live.ask("server/discover")).result["capabilities"]
    tools, prompts = [(await live.ask(f"{name}/list")).result for name in ("tools", "prompts")]

    assert capabilities["resources"] == {"subscribe": True, "listChanged": True}
    assert capabilities["tools"] == {"listChanged": True}
    assert capabilities["prompts"] == {"listChanged": False}
    assert (tools["ttlMs"], prompts["ttlMs"]) == (5000, 3_600_000)


@pytest.mark.parametrize(("user", "secrets"), [("owner", ["note://secret"]), ("guest", [])])
async def test_only_advertised_and_readable_subscriptions_are_accepted(live, user, secrets):
    uris = ["sample://asking", "sample://asking", "sample://bytes", "x://y", "note://secret"]
    requested = {
        "toolsListChanged": True,
        "promptsListChanged": True,
        "resourcesListChanged": False,
        "resourceSubscriptions": [*uris, "note://" + "n" * 9000],
    }

    async with live.listen(requested, headers={"X-User": user}) as events:
        assert (await events.next())["params"]["notifications"] == {
            "toolsListChanged": True,
            "resourceSubscriptions": ["sample://asking", *secrets],
        }


async def test_a_notification_has_the_uri_as_it_was_subscribed(live):
    async with (
        live.listen(notes("a"), id="one") as one,
        live.listen(notes("a?raw", "b"), id=2) as two,
    ):
        await one.next(), await two.next()
        live.catalogue.publish("b")
        live.catalogue.publish("a")

        assert (await one.next())["params"] == {
            "uri": "note://a",
            "_meta": {SUBSCRIPTION_ID: "one"},
        }
        assert [await next_uri(two), await next_uri(two)] == ["note://b", "note://a?raw"]


async def test_a_burst_is_coalesced_and_a_later_change_is_notified_again(live):
    async with live.listen(notes("a", "b")) as events:
        await events.next()
        for _ in range(10_000):
            live.catalogue.publish("a")
        live.catalogue.publish("b")
        assert [await next_uri(events), await next_uri(events)] == ["note://a", "note://b"]

        live.catalogue.publish("a")
        assert await next_uri(events) == "note://a"


async def test_publish_all_reaches_every_resource_and_no_list(live):
    async with live.listen(notes("a", "b") | {"toolsListChanged": True}) as events:
        await events.next()
        live.catalogue.publish_all()
        uris = {await next_uri(events), await next_uri(events)}
        await live.stop()

        assert uris == {"note://a", "note://b"}
        assert [message.get("method") for message in await events.rest()] == [None]


async def test_only_the_subscribed_list_is_notified(live):
    async with live.listen({"resourcesListChanged": True}) as events:
        await events.next()
        live.catalogue.add(NEW_TOOL)
        for change in (live.catalogue.add, live.catalogue.remove):
            change(NEW_RESOURCE)
            assert (await events.next())["method"] == "notifications/resources/list_changed"


@pytest.mark.parametrize("member", ["resourceSubscriptions", "taskIds"])
@pytest.mark.parametrize("value", ["note://a", [1], {}])
async def test_a_malformed_filter_is_rejected(live, member, value):
    response = await live.ask("subscriptions/listen", {"notifications": {member: value}})

    assert response.failure == (400, -32602)


@pytest.mark.parametrize(
    ("limit", "requested", "failure"),
    [
        ("streams", notes("b"), (503, -32603)),
        ("subscriptions", notes("b"), (503, -32603)),
        ("client_subscriptions", notes("b", "c"), (400, -32602)),
    ],
)
async def test_the_subscription_limits(start_lively, limit, requested, failure):
    live = await start_lively(**{limit: 1})

    async with live.listen(notes("a")):
        rejected = await live.ask("subscriptions/listen", {"notifications": requested})
    await eventually(lambda: live.catalogue.resource_topics.count == 0)

    assert rejected.failure == failure
    assert limit.upper() in rejected.error["message"]
    async with live.listen(notes("b")) as events:
        assert (await events.next())["params"]["notifications"] == notes("b")


async def test_a_disconnect_releases_all_subscriptions(live):
    async with live.listen(notes("a") | {"toolsListChanged": True}) as events:
        await events.next()
        assert endpoint_tasks()

    await eventually(lambda: not endpoint_tasks())
    await eventually(lambda: live.catalogue.resource_topics.count == 0)


async def test_a_client_that_stops_reading_is_dropped(start_lively):
    live = await start_lively(send_seconds=0.05)
    topics = live.catalogue.resource_topics
    requested = notes(*(f"a?{n:08000}" for n in range(200)))
    message = stateless("subscriptions/listen", {"notifications": requested})
    _, writer = await live.raw_post(message, mirrors(message))
    await eventually(lambda: topics.count)

    def dropped():
        live.catalogue.publish("a")
        return topics.count == 0

    await eventually(dropped)
    assert (await live.ask("tools/list")).status == 200
    writer.close()


@pytest.mark.parametrize("stopped", ["server", "endpoint"])
async def test_shutdown_closes_the_stream_with_its_result(live, stopped):
    async with live.listen(notes("a"), id="s") as events:
        await events.next()
        stopping = live.runner.cleanup() if stopped == "server" else live.endpoint.__aexit__()
        await asyncio.wait_for(stopping, TIMEOUT)

        (closing,) = await events.rest()
        assert closing["result"]["_meta"][SUBSCRIPTION_ID] == "s"


async def test_listening_on_stdio(live_stdio):
    for name in ("kept", "dropped"):
        listen = stateless("subscriptions/listen", {"notifications": notes("a")}, id=name)
        await live_stdio.ask(listen)
    live_stdio.send(cancellation("dropped"), stateless("tools/call", tool("publish", topic="a")))

    messages = [await live_stdio.receive() for _ in range(2)]
    (closing, cancelled), _ = await live_stdio.finish()

    metas = [message["params"]["_meta"] for message in messages if "method" in message]
    assert metas == [{SUBSCRIPTION_ID: "kept"}]
    assert closing["id"] == cancelled["params"]["requestId"] == "kept"
    assert cancelled["method"] == "notifications/cancelled"


async def test_a_session_subscribes_and_unsubscribes(live):
    session = await live.open_session()
    for name in ("a", "a", "b"):
        assert (await live.post(subscribe(name), session)).result == {}
    live.catalogue.publish("a")

    async with live.stream(session) as standalone:
        assert await standalone.next() == updated("a")
        await live.post(subscribe("a", "resources/unsubscribe"), session)
        live.catalogue.publish("a")
        live.catalogue.publish("b")
        assert await standalone.next() == updated("b")

        live.catalogue.add(NEW_TOOL)
        assert await standalone.next() == notification("notifications/tools/list_changed", {})

    await live.send("DELETE", session)
    assert live.catalogue.resource_topics.count == live.catalogue.list_topics.count == 0


async def test_notifications_go_only_to_the_newest_stream_of_a_session(live):
    session = await live.open_session()
    await live.post(subscribe("a"), session)

    async with live.stream(session) as older, live.stream(session) as newer:
        for _ in range(3):
            live.catalogue.publish("a")
            assert await newer.next() == updated("a")
        await live.send("DELETE", session)

        assert not await older.next()


async def test_invalid_session_subscriptions_are_rejected(http, start_lively):
    live = await start_lively(client_subscriptions=1)
    session = await live.open_session()

    secret = await live.post(subscribe("secret"), session)
    await live.post(subscribe("a"), session)
    too_many = await live.post(subscribe("b"), session)

    assert (secret.error["code"], secret.error["data"]) == (-32002, {"uri": "note://secret"})
    assert "CLIENT_SUBSCRIPTIONS" in too_many.error["message"]
    assert (await live.post(subscribe("a"), session)).result == {}
    assert (await live.post(subscribe("a"))).failure == (200, -32600)
    assert (await http.post(subscribe("a"), await http.open_session())).failure == (200, -32601)


async def test_a_rejected_session_leaves_no_subscriptions(start_lively):
    live = await start_lively(sessions=0)

    assert (await live.post(initialize())).status == 503
    assert live.catalogue.list_topics.count == 0


async def test_a_session_on_stdio(live_stdio):
    await live_stdio.ask(initialize())
    await live_stdio.ask(subscribe("a"))

    live_stdio.send(request("tools/call", tool("publish", topic="a")))

    assert updated("a") in [await live_stdio.receive() for _ in range(2)]
