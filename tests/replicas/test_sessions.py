"""Handshake sessions, on replicas that share nothing but PostgreSQL."""

import asyncio

import pytest
from mcp import Client
from mcp.types import ElicitResult

from mcp_endpoint.transports.http.shared_sessions import MESSAGE_BYTES
from tests.support import client, wire
from tests.support.interactive_client import BY_METHOD, SURVEY_RESULT, job
from tests.support.mcp_replicas import (
    INTERACTIVE_SETTINGS,
    Peer,
    document,
    gates,
    round_robin_proxy,
)
from tests.support.postgres import installed_postgres, query_postgres
from tests.support.postgres_cluster import running_postgres
from tests.support.processes import Workspace
from tests.support.waiting import TIMEOUT, eventually

GREET = wire.request("tools/call", wire.tool("greet"))
HOLD = wire.request("tools/call", job("report", "hold", name="plain_job"), id="held")
DEBUG = wire.request("logging/setLevel", {"level": "debug"})
UPDATED = "notifications/resources/updated"


@pytest.fixture(autouse=True)
def _fresh_gates():
    gates.clear()


@pytest.fixture
def two(replica):
    async def two(**settings):
        return [Peer(await replica(**INTERACTIVE_SETTINGS | settings)) for _ in range(2)]

    return two


async def next_of(events):
    return await asyncio.wait_for(events.next(), TIMEOUT)


async def next_update(events):
    while (notice := await next_of(events))["method"] != UPDATED:
        pass
    return notice["params"]["uri"]


def stored(postgres, query):
    return query_postgres(postgres.url(), query)[0]


async def test_the_handshake_applies_on_every_replica(two):
    a, b = await two()
    capabilities = {"roots": {}, "experimental": {"odd\0name": "日本語"}}

    for revision in wire.HANDSHAKE_REVISIONS:
        session = await a.open_session(revision, capabilities=capabilities)
        ready = await b.post(wire.notification("notifications/initialized"), session)
        here, there = await a.call("whoami", session), await b.call("whoami", session)

        assert ready.status == 202
        assert there.result == here.result
        assert f'"revision":"{revision}"' in wire.text_of(there.result)
        assert "tester" in wire.text_of(there.result)
        assert "日本語" in wire.text_of(there.result)
        assert there.headers["Mcp-Session-Id"] == session["Mcp-Session-Id"]


async def test_the_latest_log_level_holds_everywhere(two):
    a, b = await two()
    session = await a.open_session()

    for setter, level, lines in ((a, "debug", 3), (b, "error", 1), (a, "warning", 2)):
        await setter.post(wire.request("logging/setLevel", {"level": level}), session)
        for peer in (a, b):
            assert len((await peer.call("chatter", session)).notifications) == lines


async def test_a_session_serves_only_the_credential_that_opened_it(two):
    a, b = await two(mcp_api_key_enabled=True, mcp_api_keys="one:ann,two:bob")
    session = await a.open_session(headers={"X-API-Key": "one"})
    stolen = session | {"X-API-Key": "two"}

    for peer in (b, a):
        assert await peer.ping(stolen) == 404
        assert (await peer.send("DELETE", stolen)).status == 404
        assert await peer.ping(session) == 200


@pytest.mark.parametrize("unknown", ["0" * 32, "é", "' OR 1=1"])
async def test_an_unknown_id_is_404(replica, unknown):
    assert await Peer(await replica()).ping({"Mcp-Session-Id": unknown}) == 404


async def test_an_open_stream_follows_what_is_subscribed_elsewhere(two):
    a, b = await two()
    session = await a.open_session()

    async with b.stream(session) as events:
        await a.subscribe("a.md", session)
        await a.rest.add("a.md")
        assert await next_update(events) == document("a.md")


async def test_an_open_stream_drops_what_is_unsubscribed_elsewhere(two):
    a, b = await two()
    session = await a.open_session()

    async with b.stream(session) as events:
        for key in ("dropped.md", "kept.md"):
            await b.subscribe(key, session)
        await a.subscribe("dropped.md", session, "resources/unsubscribe")
        await b.ping(session)
        await a.rest.add("dropped.md")
        for text in ("first", "second"):
            await a.rest.add("kept.md", text)
            assert await next_update(events) == document("kept.md")


async def test_a_change_waits_for_a_stream_on_a_replica_that_never_saw_the_session(two):
    a, b = await two()
    session = await a.open_session()
    await a.subscribe("changed.md", session)
    await a.rest.add("changed.md")
    await a.subscribe("quiet.md", session)
    await a.subscribe("last.md", session)

    async with b.stream(session) as events:
        assert await next_update(events) == document("changed.md")
        await a.rest.add("last.md")
        while (uri := await next_update(events)) != document("last.md"):
            assert uri == document("changed.md")


async def test_a_stream_elsewhere_is_notified_of_a_new_collection(two):
    a, b = await two()

    async with b.stream(await a.open_session()) as events:
        await a.rest.add()
        assert (await next_of(events))["method"] == "notifications/resources/list_changed"


async def test_delete_ends_a_session_on_every_replica(two, postgres):
    a, b = await two()
    session = await a.open_session()
    await a.subscribe("a.md", session)
    await a.post(DEBUG, session)

    async with a.stream(session) as standing, a.stream(session, HOLD) as running:
        await eventually(gates["main"].entered)
        assert (await b.send("DELETE", session)).status == 204

        assert await next_of(standing) is None
        assert await eventually(gates["main"].cancelled)
        assert not any("result" in message for message in await running.rest())
    assert [await a.ping(session), await b.ping(session)] == [404, 404]
    assert stored(postgres, "SELECT * FROM mcp_subscriptions") == []


async def test_the_session_limit_counts_all_replicas(two):
    a, b = await two(mcp_max_sessions=3)

    responses = await asyncio.gather(*(peer.post(wire.initialize()) for peer in (a, b) * 4))

    assert sorted(response.status for response in responses) == [200] * 3 + [503] * 5
    assert "MDDB_MCP_MAX_SESSIONS" in str([response.last for response in responses])
    ids = [response.headers["Mcp-Session-Id"] for response in responses if response.status == 200]
    first, *others = ({"Mcp-Session-Id": session_id} for session_id in ids)
    assert [await a.ping(session) for session in (first, *others)] == [200] * 3
    await b.send("DELETE", first)
    others.append(await a.open_session())
    assert [await peer.ping(session) for peer in (a, b) for session in others] == [200] * 6


async def test_use_on_any_replica_renews_a_session_with_few_writes(two, postgres):
    a, b = await two(mcp_max_sessions=2)
    used, idle = await a.open_session(), await a.open_session()
    writes = "SELECT CAST(xmin AS text) FROM mcp_sessions ORDER BY id"
    untouched = stored(postgres, writes)

    def advance_clock(minutes):
        stored(postgres, f"UPDATE mcp_sessions SET expires_at = expires_at - {minutes * 60}")

    assert [await peer.ping(used) for peer in (a, b) * 3] == [200] * 6
    assert stored(postgres, writes) == untouched
    advance_clock(59)
    assert await b.ping(used) == 200
    advance_clock(59)

    assert [await a.ping(used), await a.ping(idle), await b.ping(idle)] == [200, 404, 404]
    assert await a.ping(await b.open_session()) == 200


async def test_an_open_stream_renews_its_session(two, postgres):
    a, b = await two(mcp_session_timeout="10s")
    session = await a.open_session()

    async with b.stream(session):
        [(first,)] = stored(postgres, "SELECT expires_at FROM mcp_sessions")
        extended = f"SELECT 1 FROM mcp_sessions WHERE expires_at > {first + 0.1}"
        await eventually(lambda: asyncio.to_thread(stored, postgres, extended))


async def test_a_session_outlives_the_replica_that_opened_it(replica, postgres, tmp_path):
    survivor = Peer(await replica(**INTERACTIVE_SETTINGS))
    with Workspace(tmp_path) as workspace:
        doomed = await asyncio.to_thread(
            workspace.serve,
            MDDB_DATABASE_URL=postgres.url(),
            MDDB_PATH="doomed",
            MDDB_MCP_SUBSCRIPTIONS="true",
        )
        opener = Peer(client.Client(survivor.client, "", doomed.mcp_url.removesuffix("/mcp")))
        session = await opener.open_session()
        await opener.subscribe("a.md", session)
        doomed.process.kill()

    async with survivor.stream(session) as events:
        await survivor.rest.add("a.md")
        assert await next_update(events) == document("a.md")


async def test_a_guest_shares_sessions_too(start, postgres, tmp_path):
    settings = INTERACTIVE_SETTINGS | {"path": tmp_path / "shared", "database_url": postgres.url()}
    owner, guest = Peer(await start(**settings)), Peer(await start(**settings))
    session = await guest.open_session()
    await guest.subscribe("a.md", session)
    await owner.subscribe("b.md", session)

    async with guest.stream(session) as events:
        await owner.rest.add("b.md")
        assert await next_update(events) == document("b.md")
        await owner.send("DELETE", session)
        await asyncio.wait_for(events.rest(), TIMEOUT)
    assert await guest.ping(session) == 404


async def test_an_outage_is_503_and_loses_no_session(start, tmp_path):
    with running_postgres(installed_postgres(), syncs=False) as cluster:
        settings = INTERACTIVE_SETTINGS | {"database_url": cluster.url}
        a, b = [Peer(await start(path=tmp_path / name, **settings)) for name in "ab"]
        session = await a.open_session()
        await a.subscribe("a.md", session)

        async with a.stream(session) as events:
            await asyncio.to_thread(cluster.stop)
            for peer in (a, b):
                for reply in (
                    await peer.post(wire.request("ping"), session),
                    await peer.post(wire.cancellation(1), session),
                    await peer.post(wire.initialize()),
                    await peer.send("GET", session),
                    await peer.send("DELETE", session),
                ):
                    assert reply.failure == (503, -32603)
                    assert "PostgreSQL" in reply.error["message"]
                    assert reply.headers["Retry-After"] == "1"
            await asyncio.to_thread(cluster.start)

            async def ping_both():
                statuses = {await a.ping(session), await b.ping(session)}
                assert statuses <= {200, 503}
                return statuses

            await eventually(ping_both, lambda statuses: statuses == {200})

            await b.rest.add("a.md")
            assert await next_update(events) == document("a.md")
            await b.send("DELETE", session)
            await asyncio.wait_for(events.rest(), TIMEOUT)


async def test_input_responses_reach_the_replica_that_asked(two):
    a, b = await two()
    session = await a.open_session(capabilities=wire.INPUT_CAPABILITIES)

    async with a.stream(session, wire.request("tools/call", wire.tool("survey"))) as events:
        for peer in (b, a, b):
            question = await next_of(events)
            reply = wire.response(question, BY_METHOD[question["method"]])
            assert (await peer.post(reply, session)).status == 202

        assert (await next_of(events))["result"]["structuredContent"] == SURVEY_RESULT


async def test_input_requests_of_two_replicas_are_not_confused(two):
    a, b = await two()
    session = await a.open_session(capabilities=wire.INPUT_CAPABILITIES)

    async with (
        a.stream(session, GREET) as events_a,
        b.stream(session, GREET | {"id": 2}) as events_b,
    ):
        from_a, from_b = await next_of(events_a), await next_of(events_b)
        await b.post(wire.response(from_a, wire.accept(name="Ann")), session)
        await a.post(wire.response(from_b, wire.accept(name="Bob")), session)

        assert wire.text_of((await next_of(events_a))["result"]) == "Hello, Ann"
        assert wire.text_of((await next_of(events_b))["result"]) == "Hello, Bob"


async def test_a_response_too_large_to_relay_fails_its_request(two):
    a, b = await two()
    session = await a.open_session(capabilities=wire.INPUT_CAPABILITIES)

    async with a.stream(session, GREET) as events:
        reply = wire.response(await next_of(events), wire.accept(name="x" * MESSAGE_BYTES))

        assert (await b.post(reply, session)).status == 413
        assert "sticky routing" in wire.text_of((await next_of(events))["result"])


@pytest.mark.parametrize("batched", [False, True])
async def test_a_cancellation_finds_the_replica_that_runs_its_request(two, batched):
    a, b = await two()
    session = await a.open_session("2025-03-26")
    await a.post(DEBUG, session)
    cancellation = wire.cancellation("held")

    async with a.stream(session, HOLD) as events:
        await eventually(gates["main"].entered)
        assert (await b.post([cancellation] if batched else cancellation, session)).status == 202

        assert await eventually(gates["main"].cancelled)
        assert not any("result" in message for message in await events.rest())


async def test_an_old_cancellation_spares_a_later_request(two):
    a, b = await two()
    session = await a.open_session()
    await a.post(DEBUG, session)
    await b.post(wire.cancellation("held"), session)

    async with a.stream(session, HOLD) as events:
        await eventually(gates["main"].entered)
        await a.post(DEBUG, session)
        await a.ping(session)
        gates["main"].opened.set()

        assert wire.text_of((await events.rest())[-1]["result"]) == "done"


async def test_only_the_replica_that_sent_a_stream_replays_it(two):
    a, b = await two()
    session = await a.open_session()
    await a.post(DEBUG, session)
    chatter = wire.request("tools/call", wire.tool("chatter"))
    await b.post(chatter | {"id": "another"}, session)
    async with a.stream(session, chatter) as events:
        await next_of(events)
        resuming = session | {"Last-Event-ID": events.last_id}

    refused = await b.send("GET", resuming)

    assert refused.failure == (400, -32600)
    assert "another replica" in refused.error["message"]
    assert wire.text_of((await a.send("GET", resuming)).result) == "said"


async def test_a_standing_stream_resumed_elsewhere_notifies_each_subscription(two):
    a, b = await two()
    session = await a.open_session()
    await a.subscribe("a.md", session)
    async with a.stream(session) as events:
        await events.event()

    async with b.stream(session | {"Last-Event-ID": events.last_id}) as resumed:
        assert await next_update(resumed) == document("a.md")


async def test_a_client_is_never_told_to_reconnect_and_poll(replica):
    peer = Peer(await replica(**INTERACTIVE_SETTINGS))

    reply = await peer.call("plain_job", await peer.open_session(), steps=["release"])

    assert wire.text_of(reply.result) == "done"


async def test_the_older_transport_says_that_it_needs_sticky_routing(two):
    a, b = await two()

    async with a.stream({}, url=f"{a.rest.mcp_url}/sse") as events:
        inbox = (await events.event())["data"]
        here, there = [
            await peer.rest.send("POST", peer.rest.mcp_url + inbox, wire.initialize())
            for peer in (a, b)
        ]

    assert (here.status, there.status) == (202, 404)
    assert "sticky routing" in there.json["error"]["message"]


@pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")
async def test_the_official_client_works_through_a_plain_balancer(two, postgres):
    a, b = await two()
    updates = asyncio.Queue()

    async def fill_in(context, params):
        return ElicitResult(action="accept", content={"name": params.message})

    async def on_message(message):
        if getattr(message, "method", None) == UPDATED:
            updates.put_nowait(str(message.params.uri))

    options = {"elicitation_callback": fill_in, "message_handler": on_message}
    async with round_robin_proxy(a, b) as url, Client(url, mode="legacy", **options) as client:
        await client.subscribe_resource(document("a.md"))
        await client.call_tool(
            "add_document", {"collection": "notes", "key": "a.md", "content_md": "Bees"}
        )
        updated = await asyncio.wait_for(updates.get(), TIMEOUT)
        texts = [(await client.read_resource(updated)).contents[0].text for _ in range(2)]
        asked = await client.call_tool("interview", {"keys": ["first", "last"]})

    assert texts == ["Bees", "Bees"]
    assert asked.content[0].text == "What is the first? What is the last?"
    assert stored(postgres, "SELECT id FROM mcp_sessions") == []
