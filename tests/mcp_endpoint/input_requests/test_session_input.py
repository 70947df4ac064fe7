"""Input requests to a handshake client, as server-to-client requests."""

import pytest

from tests.support.interactive_client import BY_METHOD, SURVEY_RESULT
from tests.support.wire import (
    ASKABLE,
    accept,
    cancellation,
    initialize,
    request,
    response,
    text_of,
    tool,
)

GREET = request("tools/call", tool("greet"))


@pytest.fixture
async def session(live):
    return await live.open_session(capabilities=ASKABLE)


async def test_input_requests_are_sent_together_and_answered_in_any_order(live, session):
    async with live.stream(session, request("tools/call", tool("survey"))) as events:
        input_requests = [await events.next() for _ in BY_METHOD]
        for input_request in reversed(input_requests):
            posted = await live.post(
                response(input_request, BY_METHOD[input_request["method"]]), session
            )
            assert posted.status == 202
        (reply,) = await events.rest()

    assert reply["result"]["structuredContent"] == SURVEY_RESULT


@pytest.mark.parametrize(
    ("method", "params"),
    [("prompts/get", {"name": "asking"}), ("resources/read", {"uri": "sample://asking"})],
)
async def test_prompts_and_resources_can_request_input(live, session, method, params):
    async with live.stream(session, request(method, params)) as events:
        await live.post(response(await events.next(), accept(name="Ada")), session)

        assert "Ada" in str((await events.next())["result"])


async def test_another_session_cannot_respond(live, session):
    other = await live.open_session(capabilities=ASKABLE)

    async with live.stream(session, GREET) as events:
        input_request = await events.next()
        await live.post(response(input_request, accept(name="Eve")), other)
        borrowed = await live.post(
            response(input_request, accept(name="Eve")), session | {"X-User": "e"}
        )
        await live.post(response(input_request, accept(name="Ada")), session)

        assert borrowed.status == 404
        assert text_of((await events.next())["result"]) == "Hello, Ada"


@pytest.mark.parametrize(
    ("reply", "message_part"),
    [
        ({"error": {"code": -1, "message": "User said no"}}, "User said no"),
        ({"error": 5}, "no reason"),
        ({"result": {"action": "perhaps"}}, '"action"'),
    ],
)
async def test_an_error_or_invalid_response_reaches_the_handler(live, session, reply, message_part):
    async with live.stream(session, GREET) as events:
        await live.post({"jsonrpc": "2.0", "id": (await events.next())["id"]} | reply, session)

        assert message_part in text_of((await events.next())["result"])


async def test_an_input_request_is_cancelled_when_it_times_out(start_lively):
    live = await start_lively(answer_seconds=0.05)
    session = await live.open_session(capabilities=ASKABLE)

    reply = await live.post(request("tools/call", tool("interview", keys=["name"])), session)

    assert reply.error["code"] == -32603
    assert "ANSWER_SECONDS" in reply.error["message"]
    async with live.stream(session) as standalone:
        assert await standalone.next() == cancellation(reply.messages[0]["id"])


async def test_cancelling_a_request_cancels_its_input_request(live, session):
    async with live.stream(session) as standalone, live.stream(session, GREET) as events:
        input_request = await events.next()
        await live.post(cancellation(GREET["id"]), session)

        assert await events.rest() == []
        assert await standalone.next() == cancellation(input_request["id"])


async def test_ending_the_session_ends_the_request(live, session):
    async with live.stream(session, GREET) as events:
        await events.next()
        await live.send("DELETE", session)

        assert await events.rest() == []


async def test_shutdown_does_not_wait_for_an_input_response(live, session):
    async with live.stream(session, GREET) as events:
        await events.next()
        await live.stop()

        assert "session ended" in text_of((await events.next())["result"])


async def test_elicitation_requires_the_client_capability(live):
    too_old = await live.open_session("2025-03-26", capabilities=ASKABLE)

    for headers in (too_old, await live.open_session(), {}):
        assert (await live.post(GREET, headers)).failure == (200, -32021)


async def test_elicitation_on_stdio(live_stdio):
    await live_stdio.ask(initialize(capabilities=ASKABLE))

    input_request = await live_stdio.ask(GREET)
    reply = await live_stdio.ask(response(input_request, accept(name="Ada")))

    assert text_of(reply["result"]) == "Hello, Ada"


async def test_closing_stdin_ends_the_wait_for_an_input_response(live_stdio):
    await live_stdio.ask(initialize(capabilities=ASKABLE))
    await live_stdio.ask(GREET)

    (reply,), _ = await live_stdio.finish()

    assert "session ended" in text_of(reply["result"])
