"""Input requests to a stateless client: multi round-trip requests and `requestState`."""

import base64

import pytest

from tests.support.interactive_client import SURVEY_ANSWERS, SURVEY_RESULT
from tests.support.interactive_server import FORM
from tests.support.wire import CAPABILITIES, INPUT_CAPABILITIES, accept, stateless, text_of, tool

GREET = tool("greet", greeting="Hi")
ADA = {"name": accept(name="Ada")}


async def send(http, params, *, method="tools/call", capabilities=INPUT_CAPABILITIES, **details):
    return await http.ask(method, params, meta={CAPABILITIES: capabilities}, **details)


def retry(params, asked, responses):
    return params | {"inputResponses": responses, "requestState": asked.result["requestState"]}


async def test_an_input_request_ends_the_request_and_the_retry_completes_it(interactive):
    asked = await send(interactive, GREET)
    answered = await send(interactive, retry(GREET, asked, ADA), id=2)

    assert asked.result["resultType"] == "input_required"
    assert asked.result["inputRequests"] == {
        "name": {
            "method": "elicitation/create",
            "params": {"message": "What is the name?", "requestedSchema": FORM},
        }
    }
    assert (answered.result["resultType"], text_of(answered.result)) == ("complete", "Hi, Ada")


async def test_prompts_and_resources_can_request_input(interactive):
    prompt, resource = {"name": "asking"}, {"uri": "sample://asking"}

    asked = await send(interactive, prompt, method="prompts/get")
    got = await send(interactive, retry(prompt, asked, ADA), method="prompts/get")
    assert got.result["messages"][0]["content"]["text"] == "Ada"

    asked = await send(interactive, resource, method="resources/read")
    read = await send(interactive, retry(resource, asked, ADA), method="resources/read")
    assert {"ttlMs", "cacheScope"}.isdisjoint(asked.result)
    assert (read.result["contents"][0]["text"], read.result["ttlMs"]) == ("Ada", 0)


async def test_a_completion_cannot_request_input(interactive):
    argument = {"name": "name", "value": ""}
    params = {"ref": {"type": "ref/prompt", "name": "asking"}, "argument": argument}

    assert (await send(interactive, params, method="completion/complete")).failure == (500, -32603)


async def test_earlier_responses_are_kept_in_the_state_and_cannot_be_changed(interactive):
    call = tool("interview", keys=["first", "last"])

    first = await send(interactive, call)
    second = await send(interactive, retry(call, first, {"first": accept(name="Ada")}))
    responses = {"first": accept(name="Eve"), "last": accept(name="Lovelace")}
    third = await send(interactive, retry(call, second, responses))

    assert list(second.result["inputRequests"]) == ["last"]
    assert text_of(third.result) == "Ada Lovelace"


async def test_a_reused_key_is_a_new_input_request(interactive):
    call = tool("interview", keys=["name", "name"])

    second = await send(interactive, retry(call, await send(interactive, call), ADA))
    (key,) = second.result["inputRequests"]
    third = await send(interactive, retry(call, second, {key: accept(name="Grace")}))

    assert text_of(third.result) == "Ada Grace"


async def test_only_unanswered_input_requests_are_sent_again(interactive):
    call = tool("survey")

    first = await send(interactive, call)
    second = await send(interactive, retry(call, first, {"who": SURVEY_ANSWERS["who"], "extra": 1}))
    rest = {key: SURVEY_ANSWERS[key] for key in second.result["inputRequests"]}
    third = await send(interactive, retry(call, second, rest))

    assert list(first.result["inputRequests"]) == ["who", "what", "where"]
    assert list(rest) == ["what", "where"]
    assert third.result["structuredContent"] == SURVEY_RESULT


async def test_except_exception_cannot_swallow_an_input_request(interactive):
    call = tool("careless")

    answered = await send(interactive, retry(call, await send(interactive, call), ADA))

    assert text_of(answered.result) == "Ada"


async def test_content_counts_only_when_accepted(interactive):
    declined = {"name": {"action": "decline", "content": {"name": "Ada"}}}

    answered = await send(interactive, retry(GREET, await send(interactive, GREET), declined))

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
async def test_a_malformed_input_response_is_named_in_the_error(interactive, wrong):
    call = tool("survey")

    response = await send(
        interactive, retry(call, await send(interactive, call), SURVEY_ANSWERS | wrong)
    )

    assert response.failure == (400, -32602)
    assert f"inputResponses[{next(iter(wrong))!r}]" in response.error["message"]


@pytest.mark.parametrize(
    ("declared", "missing"),
    [
        ({}, ["elicitation", "sampling", "roots"]),
        ({"elicitation": {}, "roots": {}}, ["sampling"]),
        (INPUT_CAPABILITIES | {"elicitation": {"url": {}}}, ["elicitation"]),
    ],
)
async def test_input_requests_require_declared_capabilities(interactive, declared, missing):
    response = await send(interactive, tool("survey"), capabilities=declared)
    abilities = await send(interactive, tool("abilities"), capabilities=declared)

    assert response.failure == (400, -32021)
    assert response.error["data"] == {"requiredCapabilities": {name: {} for name in missing}}
    assert abilities.result["structuredContent"]["can"] == [
        name not in missing for name in INPUT_CAPABILITIES
    ]


def with_forged_responses(state):
    payload, _, signature = state.partition(".")
    forged = base64.urlsafe_b64decode(payload).replace(b"{}", b'{"name":{"action":"decline"}}')
    return f"{base64.urlsafe_b64encode(forged).decode()}.{signature}"


@pytest.mark.parametrize(
    "forge", [with_forged_responses, lambda state: state[:-1], lambda state: "é", lambda state: 7]
)
async def test_a_forged_state_is_rejected(interactive, forge):
    again = retry(GREET, await send(interactive, GREET), ADA)

    response = await send(interactive, again | {"requestState": forge(again["requestState"])})

    assert response.failure == (400, -32602)
    assert "requestState" in response.error["message"]


async def test_a_state_is_bound_to_its_caller_and_its_request(interactive):
    ann = {"X-User": "ann"}
    asked = await send(interactive, GREET, headers=ann)

    rejections = [
        await send(interactive, retry(GREET, asked, ADA), headers={"X-User": "bob"}),
        await send(interactive, retry(GREET, asked, ADA)),
        await send(interactive, retry(tool("greet", greeting="Bye"), asked, ADA), headers=ann),
        await send(interactive, retry(GREET, asked, ADA), method="prompts/get", headers=ann),
        await send(interactive, retry(tool("echo"), asked, ADA), headers=ann, capabilities={}),
    ]
    reordered = dict(reversed(retry(GREET, asked, ADA).items()))

    assert all("was not issued" in rejection.error["message"] for rejection in rejections)
    assert text_of((await send(interactive, reordered, headers=ann)).result) == "Hi, Ada"


async def test_an_expired_state_is_rejected(start_interactive):
    interactive = await start_interactive(answer_seconds=0.0)

    response = await send(interactive, retry(GREET, await send(interactive, GREET), ADA))

    assert response.failure == (400, -32602)
    assert "ANSWER_SECONDS" in response.error["message"]


async def test_another_endpoint_with_the_same_key_finishes_the_round_trip(start_interactive):
    first, twin, stranger = [await start_interactive(state_key=key) for key in (b"k", b"k", None)]

    again = retry(GREET, await send(first, GREET), ADA)

    assert text_of((await send(twin, again)).result) == "Hi, Ada"
    assert (await send(stranger, again)).failure == (400, -32602)


async def test_a_round_trip_on_stdio(interactive_stdio):
    meta = {CAPABILITIES: INPUT_CAPABILITIES}

    asked = await interactive_stdio.ask(stateless("tools/call", GREET, meta=meta))
    again = GREET | {"inputResponses": ADA, "requestState": asked["result"]["requestState"]}
    answered = await interactive_stdio.ask(stateless("tools/call", again, meta=meta, id=2))

    assert text_of(answered["result"]) == "Hi, Ada"
