"""Questions to a handshake client, as requests from the server."""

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


async def test_several_questions_go_out_at_once_and_are_answered_in_any_order(live, session):
    async with live.stream(session, request("tools/call", tool("survey"))) as events:
        questions = [await events.next() for _ in BY_METHOD]
        for question in reversed(questions):
            posted = await live.post(response(question, BY_METHOD[question["method"]]), session)
            assert posted.status == 202
        (reply,) = await events.rest()

    assert reply["result"]["structuredContent"] == SURVEY_RESULT


@pytest.mark.parametrize(
    ("method", "params"),
    [("prompts/get", {"name": "asking"}), ("resources/read", {"uri": "sample://asking"})],
)
async def test_prompts_and_resources_ask_too(live, session, method, params):
    async with live.stream(session, request(method, params)) as events:
        await live.post(response(await events.next(), accept(name="Ada")), session)

        assert "Ada" in str((await events.next())["result"])


async def test_another_session_cannot_answer(live, session):
    other = await live.open_session(capabilities=ASKABLE)

    async with live.stream(session, GREET) as events:
        question = await events.next()
        await live.post(response(question, accept(name="Eve")), other)
        borrowed = await live.post(
            response(question, accept(name="Eve")), session | {"X-User": "e"}
        )
        await live.post(response(question, accept(name="Ada")), session)

        assert borrowed.status == 404
        assert text_of((await events.next())["result"]) == "Hello, Ada"


@pytest.mark.parametrize(
    ("reply", "complaint"),
    [
        ({"error": {"code": -1, "message": "User said no"}}, "User said no"),
        ({"error": 5}, "no reason"),
        ({"result": {"action": "perhaps"}}, '"action"'),
    ],
)
async def test_a_handler_learns_that_it_got_no_answer(live, session, reply, complaint):
    async with live.stream(session, GREET) as events:
        await live.post({"jsonrpc": "2.0", "id": (await events.next())["id"]} | reply, session)

        assert complaint in text_of((await events.next())["result"])


async def test_a_question_that_is_never_answered_is_withdrawn(start_lively):
    live = await start_lively(answer_seconds=0.05)
    session = await live.open_session(capabilities=ASKABLE)

    answer = await live.post(request("tools/call", tool("interview", keys=["name"])), session)

    assert answer.error["code"] == -32603
    assert "ANSWER_SECONDS" in answer.error["message"]
    async with live.stream(session) as standing:
        assert await standing.next() == cancellation(answer.messages[0]["id"])


async def test_cancelling_the_request_withdraws_its_question(live, session):
    async with live.stream(session) as standing, live.stream(session, GREET) as events:
        question = await events.next()
        await live.post(cancellation(GREET["id"]), session)

        assert await events.rest() == []
        assert await standing.next() == cancellation(question["id"])


async def test_ending_the_session_ends_the_request(live, session):
    async with live.stream(session, GREET) as events:
        await events.next()
        await live.send("DELETE", session)

        assert await events.rest() == []


async def test_shutdown_does_not_wait_for_an_answer(live, session):
    async with live.stream(session, GREET) as events:
        await events.next()
        await live.stop()

        assert "session ended" in text_of((await events.next())["result"])


async def test_a_client_that_cannot_be_asked(live):
    too_old = await live.open_session("2025-03-26", capabilities=ASKABLE)

    for headers in (too_old, await live.open_session(), {}):
        assert (await live.post(GREET, headers)).failure == (200, -32021)


async def test_a_question_on_stdio(live_stdio):
    await live_stdio.ask(initialize(capabilities=ASKABLE))

    question = await live_stdio.ask(GREET)
    reply = await live_stdio.ask(response(question, accept(name="Ada")))

    assert text_of(reply["result"]) == "Hello, Ada"


async def test_closing_stdin_ends_the_wait_for_an_answer(live_stdio):
    await live_stdio.ask(initialize(capabilities=ASKABLE))
    await live_stdio.ask(GREET)

    (reply,), _ = await live_stdio.finish()

    assert "session ended" in text_of(reply["result"])
