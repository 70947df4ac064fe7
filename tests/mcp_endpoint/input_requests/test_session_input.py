"""Input requests to a handshake client, as server-to-client requests."""

import pytest

from tests.support.interactive_client import BY_METHOD, SURVEY_RESULT
from tests.support.wire import (
    INPUT_CAPABILITIES,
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
async def session(interactive):
    return await interactive.open_session(capabilities=INPUT_CAPABILITIES)


async def test_input_requests_are_sent_together_and_answered_in_any_order(interactive, session):
    async with interactive.stream(session, request("tools/call", tool("survey"))) as events:
        input_requests = [await events.next() for _ in BY_METHOD]
        for input_request in reversed(input_requests):
            posted = await interactive.post(
                response(input_request, BY_METHOD[input_request["method"]]), session
            )
            assert posted.status == 202
        (reply,) = await events.rest()

    assert reply["result"]["structuredContent"] == SURVEY_RESULT


@pytest.mark.parametrize(
    ("method", "params"),
    [("prompts/get", {"name": "asking"}), ("resources/read", {"uri": "sample://asking"})],
)
async def test_prompts_and_resources_can_request_input(interactive, session, method, params):
    async with interactive.stream(session, request(method, params)) as events:
        await interactive.post(response(await events.next(), accept(name="Ada")), session)

        assert "Ada" in str((await events.next())["result"])


async def test_another_session_cannot_respond(interactive, session):
    other = await interactive.open_session(capabilities=INPUT_CAPABILITIES)

    async with interactive.stream(session, GREET) as events:
        input_request = await events.next()
        await interactive.post(response(input_request, accept(name="Eve")), other)
        borrowed = await interactive.post(
            response(input_request, accept(name="Eve")), session | {"X-User": "e"}
        )
        await interactive.post(response(input_request, accept(name="Ada")), session)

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
async def test_an_error_or_invalid_response_reaches_the_handler(
    interactive, session, reply, message_part
):
    async with interactive.stream(session, GREET) as events:
        await interactive.post(
            {"jsonrpc": "2.0", "id": (await events.next())["id"]} | reply, session
        )

        assert message_part in text_of((await events.next())["result"])


async def test_an_input_request_is_cancelled_when_it_times_out(start_interactive):
    interactive = await start_interactive(answer_seconds=0.05)
    session = await interactive.open_session(capabilities=INPUT_CAPABILITIES)

    reply = await interactive.post(request("tools/call", tool("interview", keys=["name"])), session)

    assert reply.error["code"] == -32603
    assert "ANSWER_SECONDS" in reply.error["message"]
    async with interactive.stream(session) as standalone:
        assert await standalone.next() == cancellation(reply.messages[0]["id"])


async def test_cancelling_a_request_cancels_its_input_request(interactive, session):
    async with (
        interactive.stream(session) as standalone,
        interactive.stream(session, GREET) as events,
    ):
        input_request = await events.next()
        await interactive.post(cancellation(GREET["id"]), session)

        assert await events.rest() == []
        assert await standalone.next() == cancellation(input_request["id"])


async def test_ending_the_session_ends_the_request(interactive, session):
    async with interactive.stream(session, GREET) as events:
        await events.next()
        await interactive.send("DELETE", session)

        assert await events.rest() == []


async def test_shutdown_does_not_wait_for_an_input_response(interactive, session):
    async with interactive.stream(session, GREET) as events:
        await events.next()
        await interactive.stop()

        assert "session ended" in text_of((await events.next())["result"])


async def test_elicitation_requires_the_client_capability(interactive):
    too_old = await interactive.open_session("2025-03-26", capabilities=INPUT_CAPABILITIES)

    for headers in (too_old, await interactive.open_session(), {}):
        assert (await interactive.post(GREET, headers)).failure == (200, -32021)


async def test_elicitation_on_stdio(interactive_stdio):
    await interactive_stdio.ask(initialize(capabilities=INPUT_CAPABILITIES))

    input_request = await interactive_stdio.ask(GREET)
    reply = await interactive_stdio.ask(response(input_request, accept(name="Ada")))

    assert text_of(reply["result"]) == "Hello, Ada"


async def test_closing_stdin_ends_the_wait_for_an_input_response(interactive_stdio):
    await interactive_stdio.ask(initialize(capabilities=INPUT_CAPABILITIES))
    await interactive_stdio.ask(GREET)

    (reply,), _ = await interactive_stdio.finish()

    assert "session ended" in text_of(reply["result"])
