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
    mirrored_headers,
    notification,
    request,
    stateless,
    tool,
)


async def next_uri(events):
    return (await events.next())["params"]["uri"]


async def test_the_advertised_capabilities(interactive):
    capabilities = (await interactive.ask("server/discover")).result["capabilities"]
    tools, prompts = [
        (await interactive.ask(f"{name}/list")).result for name in ("tools", "prompts")
    ]

    assert capabilities["resources"] == {"subscribe": True, "listChanged": True}
    assert capabilities["tools"] == {"listChanged": True}
    assert capabilities["prompts"] == {"listChanged": False}
    assert (tools["ttlMs"], prompts["ttlMs"]) == (5000, 3_600_000)


@pytest.mark.parametrize(("user", "secrets"), [("owner", ["note://secret"]), ("guest", [])])
async def test_only_advertised_and_readable_subscriptions_are_accepted(interactive, user, secrets):
    uris = ["sample://asking", "sample://asking", "sample://bytes", "x://y", "note://secret"]
    requested = {
        "toolsListChanged": True,
        "promptsListChanged": True,
        "resourcesListChanged": False,
        "resourceSubscriptions": [*uris, "note://" + "n" * 9000],
    }

    async with interactive.listen(requested, headers={"X-User": user}) as events:
        assert (await events.next())["params"]["notifications"] == {
            "toolsListChanged": True,
            "resourceSubscriptions": ["sample://asking", *secrets],
        }


async def test_a_notification_has_the_uri_as_it_was_subscribed(interactive):
    async with (
        interactive.listen(notes("a"), id="one") as one,
        interactive.listen(notes("a?raw", "b"), id=2) as two,
    ):
        await one.next(), await two.next()
        interactive.catalogue.publish("b")
        interactive.catalogue.publish("a")

        assert (await one.next())["params"] == {
            "uri": "note://a",
            "_meta": {SUBSCRIPTION_ID: "one"},
        }
        assert [await next_uri(two), await next_uri(two)] == ["note://b", "note://a?raw"]


async def test_a_burst_is_coalesced_and_a_later_change_is_notified_again(interactive):
    async with interactive.listen(notes("a", "b")) as events:
        await events.next()
        for _ in range(10_000):
            interactive.catalogue.publish("a")
        interactive.catalogue.publish("b")
        assert [await next_uri(events), await next_uri(events)] == ["note://a", "note://b"]

        interactive.catalogue.publish("a")
        assert await next_uri(events) == "note://a"


async def test_publish_all_reaches_every_resource_and_no_list(interactive):
    async with interactive.listen(notes("a", "b") | {"toolsListChanged": True}) as events:
        await events.next()
        interactive.catalogue.publish_all()
        uris = {await next_uri(events), await next_uri(events)}
        await interactive.stop()

        assert uris == {"note://a", "note://b"}
        assert [message.get("method") for message in await events.rest()] == [None]


async def test_only_the_subscribed_list_is_notified(interactive):
    async with interactive.listen({"resourcesListChanged": True}) as events:
        await events.next()
        interactive.catalogue.add(NEW_TOOL)
        for change in (interactive.catalogue.add, interactive.catalogue.remove):
            change(NEW_RESOURCE)
            assert (await events.next())["method"] == "notifications/resources/list_changed"


@pytest.mark.parametrize("member", ["resourceSubscriptions", "taskIds"])
@pytest.mark.parametrize("value", ["note://a", [1], {}])
async def test_a_malformed_filter_is_rejected(interactive, member, value):
    response = await interactive.ask("subscriptions/listen", {"notifications": {member: value}})

    assert response.failure == (400, -32602)


@pytest.mark.parametrize(
    ("limit", "requested", "failure"),
    [
        ("streams", notes("b"), (503, -32603)),
        ("subscriptions", notes("b"), (503, -32603)),
        ("client_subscriptions", notes("b", "c"), (400, -32602)),
    ],
)
async def test_the_subscription_limits(start_interactive, limit, requested, failure):
    interactive = await start_interactive(**{limit: 1})

    async with interactive.listen(notes("a")):
        rejected = await interactive.ask("subscriptions/listen", {"notifications": requested})
    await eventually(lambda: interactive.catalogue.resource_topics.count == 0)

    assert rejected.failure == failure
    assert limit.upper() in rejected.error["message"]
    async with interactive.listen(notes("b")) as events:
        assert (await events.next())["params"]["notifications"] == notes("b")


async def test_a_disconnect_releases_all_subscriptions(interactive):
    async with interactive.listen(notes("a") | {"toolsListChanged": True}) as events:
        await events.next()
        assert endpoint_tasks()

    await eventually(lambda: not endpoint_tasks())
    await eventually(lambda: interactive.catalogue.resource_topics.count == 0)


async def test_a_client_that_stops_reading_is_dropped(start_interactive):
    interactive = await start_interactive(send_seconds=0.05)
    topics = interactive.catalogue.resource_topics
    requested = notes(*(f"a?{n:08000}" for n in range(200)))
    message = stateless("subscriptions/listen", {"notifications": requested})
    _, writer = await interactive.raw_post(message, mirrored_headers(message))
    await eventually(lambda: topics.count)

    def dropped():
        interactive.catalogue.publish("a")
        return topics.count == 0

    await eventually(dropped)
    assert (await interactive.ask("tools/list")).status == 200
    writer.close()


@pytest.mark.parametrize("stopped", ["server", "endpoint"])
async def test_shutdown_closes_the_stream_with_its_result(interactive, stopped):
    async with interactive.listen(notes("a"), id="s") as events:
        await events.next()
        stopping = (
            interactive.runner.cleanup()
            if stopped == "server"
            else interactive.endpoint.__aexit__()
        )
        await asyncio.wait_for(stopping, TIMEOUT)

        (closing,) = await events.rest()
        assert closing["result"]["_meta"][SUBSCRIPTION_ID] == "s"


async def test_listening_on_stdio(interactive_stdio):
    for name in ("kept", "dropped"):
        listen = stateless("subscriptions/listen", {"notifications": notes("a")}, id=name)
        await interactive_stdio.ask(listen)
    interactive_stdio.send(
        cancellation("dropped"), stateless("tools/call", tool("publish", topic="a"))
    )

    messages = [await interactive_stdio.receive() for _ in range(2)]
    (closing, cancelled), _ = await interactive_stdio.finish()

    metas = [message["params"]["_meta"] for message in messages if "method" in message]
    assert metas == [{SUBSCRIPTION_ID: "kept"}]
    assert closing["id"] == cancelled["params"]["requestId"] == "kept"
    assert cancelled["method"] == "notifications/cancelled"


async def test_a_session_subscribes_and_unsubscribes(interactive):
    session = await interactive.open_session()
    for name in ("a", "a", "b"):
        assert (await interactive.post(subscribe(name), session)).result == {}
    interactive.catalogue.publish("a")

    async with interactive.stream(session) as standalone:
        assert await standalone.next() == updated("a")
        await interactive.post(subscribe("a", "resources/unsubscribe"), session)
        interactive.catalogue.publish("a")
        interactive.catalogue.publish("b")
        assert await standalone.next() == updated("b")

        interactive.catalogue.add(NEW_TOOL)
        assert await standalone.next() == notification("notifications/tools/list_changed", {})

    await interactive.send("DELETE", session)
    assert (
        interactive.catalogue.resource_topics.count == interactive.catalogue.list_topics.count == 0
    )


async def test_notifications_go_only_to_the_newest_stream_of_a_session(interactive):
    session = await interactive.open_session()
    await interactive.post(subscribe("a"), session)

    async with interactive.stream(session) as older, interactive.stream(session) as newer:
        for _ in range(3):
            interactive.catalogue.publish("a")
            assert await newer.next() == updated("a")
        await interactive.send("DELETE", session)

        assert not await older.next()


async def test_invalid_session_subscriptions_are_rejected(http, start_interactive):
    interactive = await start_interactive(client_subscriptions=1)
    session = await interactive.open_session()

    secret = await interactive.post(subscribe("secret"), session)
    await interactive.post(subscribe("a"), session)
    too_many = await interactive.post(subscribe("b"), session)

    assert (secret.error["code"], secret.error["data"]) == (-32002, {"uri": "note://secret"})
    assert "CLIENT_SUBSCRIPTIONS" in too_many.error["message"]
    assert (await interactive.post(subscribe("a"), session)).result == {}
    assert (await interactive.post(subscribe("a"))).failure == (200, -32600)
    assert (await http.post(subscribe("a"), await http.open_session())).failure == (200, -32601)


async def test_a_rejected_session_leaves_no_subscriptions(start_interactive):
    interactive = await start_interactive(sessions=0)

    assert (await interactive.post(initialize())).status == 503
    assert interactive.catalogue.list_topics.count == 0


async def test_a_session_on_stdio(interactive_stdio):
    await interactive_stdio.ask(initialize())
    await interactive_stdio.ask(subscribe("a"))

    interactive_stdio.send(request("tools/call", tool("publish", topic="a")))

    assert updated("a") in [await interactive_stdio.receive() for _ in range(2)]
