"""Questions to a stateless client, and the state that it carries between rounds."""

import base64

import pytest

from tests.support.interactive_client import SURVEY_ANSWERS, SURVEY_RESULT
from tests.support.interactive_server import FORM
from tests.support.wire import ASKABLE, CAPABILITIES, accept, stateless, text_of, tool

GREET = tool("greet", greeting="Hi")
ADA = {"name": accept(name="Ada")}


async def send(http, params, *, method="tools/call", can=ASKABLE, **details):
    return await http.ask(method, params, meta={CAPABILITIES: can}, **details)


def retry(params, asked, answers):
    return params | {"inputResponses": answers, "requestState": asked.result["requestState"]}


async def test_a_question_ends_the_request_and_its_answer_completes_the_retry(live):
    asked = await send(live, GREET)
    answered = await send(live, retry(GREET, asked, ADA), id=2)

    assert asked.result["resultType"] == "input_required"
    assert asked.result["inputRequests"] == {
        "name": {
            "method": "elicitation/create",
            "params": {"message": "What is the name?", "requestedSchema": FORM},
        }
    }
    assert (answered.result["resultType"], text_of(answered.result)) == ("complete", "Hi, Ada")


async def test_prompts_and_resources_ask_too(live):
    prompt, resource = {"name": "asking"}, {"uri": "sample://asking"}

    asked = await send(live, prompt, method="prompts/get")
    got = await send(live, retry(prompt, asked, ADA), method="prompts/get")
    assert got.result["messages"][0]["content"]["text"] == "Ada"

    asked = await send(live, resource, method="resources/read")
    read = await send(live, retry(resource, asked, ADA), method="resources/read")
    assert {"ttlMs", "cacheScope"}.isdisjoint(asked.result)
    assert (read.result["contents"][0]["text"], read.result["ttlMs"]) == ("Ada", 0)


async def test_a_completion_cannot_ask(live):
    argument = {"name": "name", "value": ""}
    params = {"ref": {"type": "ref/prompt", "name": "asking"}, "argument": argument}

    assert (await send(live, params, method="completion/complete")).failure == (500, -32603)


async def test_earlier_answers_travel_in_the_state_and_cannot_be_changed(live):
    call = tool("interview", keys=["first", "last"])

    first = await send(live, call)
    second = await send(live, retry(call, first, {"first": accept(name="Ada")}))
    answers = {"first": accept(name="Eve"), "last": accept(name="Lovelace")}
    third = await send(live, retry(call, second, answers))

    assert list(second.result["inputRequests"]) == ["last"]
    assert text_of(third.result) == "Ada Lovelace"


async def test_a_key_used_again_is_a_new_question(live):
    call = tool("interview", keys=["name", "name"])

    second = await send(live, retry(call, await send(live, call), ADA))
    (key,) = second.result["inputRequests"]
    third = await send(live, retry(call, second, {key: accept(name="Grace")}))

    assert text_of(third.result) == "Ada Grace"


async def test_of_several_questions_only_the_unanswered_are_asked_again(live):
    call = tool("survey")

    first = await send(live, call)
    second = await send(live, retry(call, first, {"who": SURVEY_ANSWERS["who"], "extra": 1}))
    rest = {key: SURVEY_ANSWERS[key] for key in second.result["inputRequests"]}
    third = await send(live, retry(call, second, rest))

    assert list(first.result["inputRequests"]) == ["who", "what", "where"]
    assert list(rest) == ["what", "where"]
    assert third.result["structuredContent"] == SURVEY_RESULT


async def test_a_handler_cannot_swallow_its_own_question(live):
    call = tool("careless")

    answered = await send(live, retry(call, await send(live, call), ADA))

    assert text_of(answered.result) == "Ada"


async def test_content_counts_only_when_accepted(live):
    declined = {"name": {"action": "decline", "content": {"name": "Ada"}}}

    answered = await send(live, retry(GREET, await send(live, GREET), declined))

    assert text_of(answered.result) == "Hi, decline"


@pytest.mark.parametrize(
    "wrong",
    [
        {"who": 12},
        {"who": {"action": "maybe"}},
        {"who": {"action": "accept", "content": []}},
        {"what": {"model": "m", "content": {"type": "image", "data": "!", "mimeType": "a/b"}}},
        {"what": {"model": "m"}},
        {"where": {"roots": ["file:///work"]}},
    ],
)
async def test_a_malformed_answer_is_named(live, wrong):
    call = tool("survey")

    answer = await send(live, retry(call, await send(live, call), SURVEY_ANSWERS | wrong))

    assert answer.failure == (400, -32602)
    assert f"inputResponses[{next(iter(wrong))!r}]" in answer.error["message"]


@pytest.mark.parametrize(
    ("declared", "missing"),
    [
        ({}, ["elicitation", "sampling", "roots"]),
        ({"elicitation": {}, "roots": {}}, ["sampling"]),
        (ASKABLE | {"elicitation": {"url": {}}}, ["elicitation"]),
    ],
)
async def test_only_what_is_declared_is_asked(live, declared, missing):
    answer = await send(live, tool("survey"), can=declared)
    abilities = await send(live, tool("abilities"), can=declared)

    assert answer.failure == (400, -32021)
    assert answer.error["data"] == {"requiredCapabilities": {name: {} for name in missing}}
    assert abilities.result["structuredContent"]["can"] == [name not in missing for name in ASKABLE]


def with_other_answers(state):
    payload, _, signature = state.partition(".")
    forged = base64.urlsafe_b64decode(payload).replace(b"{}", b'{"name":{"action":"decline"}}')
    return f"{base64.urlsafe_b64encode(forged).decode()}.{signature}"


@pytest.mark.parametrize(
    "forge", [with_other_answers, lambda state: state[:-1], lambda state: "é", lambda state: 7]
)
async def test_a_forged_state_is_refused(live, forge):
    again = retry(GREET, await send(live, GREET), ADA)

    answer = await send(live, again | {"requestState": forge(again["requestState"])})

    assert answer.failure == (400, -32602)
    assert "requestState" in answer.error["message"]


async def test_a_state_serves_only_its_caller_and_its_request(live):
    ann = {"X-User": "ann"}
    asked = await send(live, GREET, headers=ann)

    refusals = [
        await send(live, retry(GREET, asked, ADA), headers={"X-User": "bob"}),
        await send(live, retry(GREET, asked, ADA)),
        await send(live, retry(tool("greet", greeting="Bye"), asked, ADA), headers=ann),
        await send(live, retry(GREET, asked, ADA), method="prompts/get", headers=ann),
        await send(live, retry(tool("echo"), asked, ADA), headers=ann, can={}),
    ]
    reordered = dict(reversed(retry(GREET, asked, ADA).items()))

    assert all("was not issued" in each.error["message"] for each in refusals)
    assert text_of((await send(live, reordered, headers=ann)).result) == "Hi, Ada"


async def test_an_expired_state_is_refused(start_lively):
    live = await start_lively(answer_seconds=0.0)

    answer = await send(live, retry(GREET, await send(live, GREET), ADA))

    assert answer.failure == (400, -32602)
    assert "ANSWER_SECONDS" in answer.error["message"]


async def test_another_endpoint_finishes_the_trip_if_it_has_the_key(start_lively):
    first, twin, stranger = [await start_lively(state_key=key) for key in (b"k", b"k", None)]

    again = retry(GREET, await send(first, GREET), ADA)

    assert text_of((await send(twin, again)).result) == "Hi, Ada"
    assert (await send(stranger, again)).failure == (400, -32602)


async def test_a_round_trip_on_stdio(live_stdio):
    meta = {CAPABILITIES: ASKABLE}

    asked = await live_stdio.ask(stateless("tools/call", GREET, meta=meta))
    again = GREET | {"inputResponses": ADA, "requestState": asked["result"]["requestState"]}
    answered = await live_stdio.ask(stateless("tools/call", again, meta=meta, id=2))

    assert text_of(answered["result"]) == "Hi, Ada"
