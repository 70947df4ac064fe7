"""Resumability: replaying a session's stream from `Last-Event-ID`."""

import pytest

from mcp_endpoint import Limits
from mcp_endpoint.transports.http.resumability import ReplayLog, ResumableStream, SessionStreams
from tests.support.interactive_client import job, subscribe, updated
from tests.support.waiting import eventually
from tests.support.wire import INPUT_CAPABILITIES, accept, request, response, text_of, tool


def call(*steps, id=1):
    return request("tools/call", job(*steps) | {"_meta": {"progressToken": id}}, id=id)


def after(events):
    return {"Last-Event-ID": events.last_id}


@pytest.fixture
async def session(interactive):
    return await interactive.open_session(capabilities=INPUT_CAPABILITIES)


async def test_a_response_is_replayed_to_a_client_that_lost_its_connection(interactive, session):
    async with interactive.stream(session, call(tool("wait"), id="lost")) as lost:
        priming = await lost.event()
    await interactive.post(call("report", id="other"), session)
    interactive.gates["main"].opened.set()
    await eventually(interactive.gates["main"].passed)

    async with interactive.stream(session | after(lost)) as resumed:
        *progress, reply = await resumed.rest()

    assert (priming["data"], priming["retry"]) == ("", "1000")
    assert [message["params"] for message in progress] == [
        {"progressToken": "lost", "progress": done} for done in (0, 1)
    ]
    assert (reply["id"], text_of(reply["result"])) == ("lost", "passed")
    async with interactive.stream(session | after(resumed)) as again:
        assert await again.rest() == []


async def test_a_handler_releases_its_connection_and_elicits_on_the_next(interactive, session):
    async with interactive.stream(session, call("release", "hold", tool("greet"))) as released:
        assert await released.rest() == []

    async with interactive.stream(session | after(released)) as resumed:
        interactive.gates["main"].opened.set()
        await interactive.post(response(await resumed.next(), accept(name="Ada")), session)
        (reply,) = await resumed.rest()

    assert text_of(reply["result"]) == "Hello, Ada"


async def test_a_client_that_cannot_resume_keeps_its_connection(interactive):
    older = await interactive.open_session("2025-06-18")

    for reply in (
        await interactive.post(call("release"), older),
        await interactive.post(call("release")),
        await interactive.ask("tools/call", job("release")),
    ):
        assert reply.headers["Content-Type"] == "application/json"
    async with interactive.stream(older, call("report")) as events:
        assert (await events.event())["data"]


async def test_a_new_connection_takes_the_stream_from_the_old(interactive, session):
    async with interactive.stream(session, call("report", "hold")) as old:
        await old.next()
        async with interactive.stream(session | after(old)) as new:
            interactive.gates["main"].opened.set()

            assert [message["id"] for message in await new.rest()] == [1]


async def test_another_session_cannot_resume_the_stream(interactive, session):
    async with interactive.stream(session, call("report")) as events:
        await events.event()

    stolen = await interactive.send("GET", await interactive.open_session() | after(events))

    assert stolen.failure == (400, -32600)


async def test_the_standalone_stream_replays_missed_events(interactive, session):
    await interactive.post(subscribe("a"), session)
    await interactive.post(subscribe("b"), session)
    async with interactive.stream(session) as lost:
        await lost.event()
        start = after(lost)
        interactive.catalogue.publish("a")
        await lost.next()

    async with interactive.stream(session | start) as resumed:
        interactive.catalogue.publish("b")

        assert [await resumed.next(), await resumed.next()] == [updated("a"), updated("b")]


async def test_after_a_gap_every_subscription_is_notified(interactive, session):
    await interactive.post(subscribe("a"), session)

    async with interactive.stream(session | {"Last-Event-ID": "s99-1"}) as standalone:
        assert updated("a") in [await standalone.next() for _ in range(3)]


async def test_only_the_latest_events_of_a_stream_are_kept(start_interactive):
    interactive = await start_interactive(replay_events=2)
    session = await interactive.open_session()
    async with interactive.stream(session, call(tool("chatter"))) as events:
        await events.event()
        start = after(events)
        sent = await events.rest()

    assert len(sent) == 3
    assert (await interactive.send("GET", session | start)).messages == sent[1:]


async def test_a_full_replay_log_evicts_the_oldest_stream(start_interactive):
    interactive = await start_interactive(replay_bytes=1)
    session = await interactive.open_session()
    async with interactive.stream(session, call("release")) as first:
        await first.rest()
    await interactive.post(call("report"), session)

    reply = await interactive.send("GET", session | after(first))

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
