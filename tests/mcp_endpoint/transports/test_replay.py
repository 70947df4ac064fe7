"""Resumability: replaying a session's stream from `Last-Event-ID`."""

import pytest

from mcp_endpoint import Limits
from mcp_endpoint.transports.http.resumability import ReplayLog, ResumableStream, SessionStreams
from tests.support.interactive_client import job, subscribe, updated
from tests.support.waiting import eventually
from tests.support.wire import ASKABLE, accept, request, response, text_of, tool


def call(*steps, id=1):
    return request("tools/call", job(*steps) | {"_meta": {"progressToken": id}}, id=id)


def after(events):
    return {"Last-Event-ID": events.last_id}


@pytest.fixture
async def session(live):
    return await live.open_session(capabilities=ASKABLE)


async def test_a_response_is_replayed_to_a_client_that_lost_its_connection(live, session):
    async with live.stream(session, call(tool("wait"), id="lost")) as lost:
        priming = await lost.event()
    await live.post(call("report", id="other"), session)
    live.gates["main"].opened.set()
    await eventually(live.gates["main"].passed)

    async with live.stream(session | after(lost)) as resumed:
        *progress, reply = await resumed.rest()

    assert (priming["data"], priming["retry"]) == ("", "1000")
    assert [message["params"] for message in progress] == [
        {"progressToken": "lost", "progress": done} for done in (0, 1)
    ]
    assert (reply["id"], text_of(reply["result"])) == ("lost", "passed")
    async with live.stream(session | after(resumed)) as again:
        assert await again.rest() == []


async def test_a_handler_releases_its_connection_and_elicits_on_the_next(live, session):
    async with live.stream(session, call("release", "hold", tool("greet"))) as released:
        assert await released.rest() == []

    async with live.stream(session | after(released)) as resumed:
        live.gates["main"].opened.set()
        await live.post(response(await resumed.next(), accept(name="Ada")), session)
        (reply,) = await resumed.rest()

    assert text_of(reply["result"]) == "Hello, Ada"


async def test_a_client_that_cannot_resume_keeps_its_connection(live):
    older = await live.open_session("2025-06-18")

    for reply in (
        await live.post(call("release"), older),
        await live.post(call("release")),
        await live.ask("tools/call", job("release")),
    ):
        assert reply.headers["Content-Type"] == "application/json"
    async with live.stream(older, call("report")) as events:
        assert (await events.event())["data"]


async def test_a_new_connection_takes_the_stream_from_the_old(live, session):
    async with live.stream(session, call("report", "hold")) as old:
        await old.next()
        async with live.stream(session | after(old)) as new:
            live.gates["main"].opened.set()

            assert [message["id"] for message in await new.rest()] == [1]


async def test_another_session_cannot_resume_the_stream(live, session):
    async with live.stream(session, call("report")) as events:
        await events.event()

    stolen = await live.send("GET", await live.open_session() | after(events))

    assert stolen.failure == (400, -32600)


async def test_the_standalone_stream_replays_missed_events(live, session):
    await live.post(subscribe("a"), session)
    await live.post(subscribe("b"), session)
    async with live.stream(session) as lost:
        await lost.event()
        start = after(lost)
        live.catalogue.publish("a")
        await lost.next()

    async with live.stream(session | start) as resumed:
        live.catalogue.publish("b")

        assert [await resumed.next(), await resumed.next()] == [updated("a"), updated("b")]


async def test_after_a_gap_every_subscription_is_notified(live, session):
    await live.post(subscribe("a"), session)

    async with live.stream(session | {"Last-Event-ID": "s99-1"}) as standalone:
        assert updated("a") in [await standalone.next() for _ in range(3)]


async def test_only_the_latest_events_of_a_stream_are_kept(start_lively):
    live = await start_lively(replay_events=2)
    session = await live.open_session()
    async with live.stream(session, call(tool("chatter"))) as events:
        await events.event()
        start = after(events)
        sent = await events.rest()

    assert len(sent) == 3
    assert (await live.send("GET", session | start)).messages == sent[1:]


async def test_a_full_replay_log_evicts_the_oldest_stream(start_lively):
    live = await start_lively(replay_bytes=1)
    session = await live.open_session()
    async with live.stream(session, call("release")) as first:
        await first.rest()
    await live.post(call("report"), session)

    reply = await live.send("GET", session | after(first))

    assert "send its request again" in reply.error["message"]


async def test_ending_a_session_discards_its_events():
    class NullWriter:
        async def write(self, events):
            pass

    log = ReplayLog(Limits())
    streams = SessionStreams(log)
    stream = ResumableStream(streams, NullWriter(), send_priming=True)
    await stream.send(b"{}")
    assert log.size

    streams.close()
    await stream.send(b"{}")

    assert log.size == 0
