"""The tasks of revision 2025-11-25 (SEP-1686)."""

import asyncio

import pytest

from tests.support.interactive_client import DECLARED, TaskClient, connect, job
from tests.support.waiting import eventually
from tests.support.wire import (
    RELATED_TASK,
    TASKS_EXTENSION,
    accept,
    cancellation,
    endpoint_tasks,
    initialize,
    request,
    response,
    text_of,
    tool,
)


@pytest.fixture
async def client(interactive):
    return await connect(interactive)


async def test_the_advertised_capabilities(interactive, client):
    named = await interactive.post(initialize(), {"X-User": "ann"})
    anonymous = await interactive.post(initialize())
    older = await interactive.post(initialize("2025-06-18"))
    tools = (await client.send("tools/list")).result["tools"]

    expected = {"cancel": {}, "requests": {"tools": {"call": {}}}}
    assert named.result["capabilities"]["tasks"] == expected | {"list": {}}
    assert anonymous.result["capabilities"]["tasks"] == expected
    assert {"tasks", "extensions"}.isdisjoint(older.result["capabilities"])
    assert {entry["name"]: entry["execution"] for entry in tools if "execution" in entry} == {
        "job": {"taskSupport": "optional"},
        "long_job": {"taskSupport": "required"},
    }
    assert not any(
        "execution" in entry for entry in (await interactive.ask("tools/list")).result["tools"]
    )


async def test_a_task_is_created_at_once_and_tasks_result_blocks_until_done(interactive, client):
    created = await client.send("tools/call", **job("hold", "detach"), task={"ttl": 60_000})
    task = created.result["task"]
    waiting = asyncio.create_task(client.send("tasks/result", taskId=task["taskId"]))
    assert await client.status(task["taskId"]) == "working"
    interactive.gates["main"].opened.set()

    assert created.result.keys() == {"task"}
    assert (task["status"], task["ttl"], task["pollInterval"]) == ("working", 60_000, 1000)
    assert (await waiting).result == {
        "content": [{"type": "text", "text": "detached: True"}],
        "_meta": {RELATED_TASK: {"taskId": task["taskId"]}},
    }
    assert "result" not in (await client.send("tasks/get", taskId=task["taskId"])).result


async def test_the_client_decides_within_what_the_tool_supports(interactive):
    client = await connect(interactive, capabilities=TASKS_EXTENSION)
    older = TaskClient(interactive, await interactive.open_session("2025-06-18"))

    plain = await client.send("tools/call", **job("detach"))
    ignored = await older.send("tools/call", **job("detach"), task={})
    rejections = [
        await client.send("tools/call", **job(name="long_job")),
        await client.send("tools/call", **tool("echo"), task={}),
        await client.send("tasks/update", taskId="t"),
        await older.send("tools/call", **job(name="long_job"), task={}),
        await older.send("tasks/get", taskId="t"),
    ]

    assert text_of(plain.result) == text_of(ignored.result) == "detached: False"
    assert {reply.failure for reply in rejections} == {(200, -32601)}


@pytest.mark.parametrize("task", [[], {"ttl": "1"}, {"ttl": -1}, {"ttl": True}])
async def test_a_malformed_task_param_is_rejected(client, task):
    assert (await client.send("tools/call", **job(), task=task)).failure == (200, -32602)


async def test_a_ttl_is_honored_up_to_the_limit(client):
    brief, greedy = await client.begin("hold", ttl=20), await client.begin(ttl=1e300)

    assert "0.02 seconds" in (await client.send("tasks/result", taskId=brief)).error["message"]
    assert (await client.send("tasks/get", taskId=greedy)).result["ttl"] == 3_600_000


async def test_tool_and_protocol_errors_fail_the_task_and_are_returned_unchanged(client):
    tool_error = await client.begin(tool("fail", how="tool error"))
    broken = await client.begin(tool("fail", how="internal error"))

    assert (await client.send("tasks/result", taskId=tool_error)).result["isError"] is True
    error = (await client.send("tasks/result", taskId=broken)).error
    assert error == {"code": -32603, "message": "the disk is full"}
    assert await client.status(tool_error) == await client.status(broken) == "failed"


async def test_a_task_is_cancelled_once(interactive, client):
    task_id = await client.begin("hold")

    cancelled = await client.send("tasks/cancel", taskId=task_id)

    assert cancelled.result["status"] == "cancelled"
    assert await eventually(interactive.gates["main"].cancelled)
    assert (await client.send("tasks/cancel", taskId=task_id)).failure == (200, -32602)
    assert "cancelled" in (await client.send("tasks/result", taskId=task_id)).error["message"]


async def test_input_requests_are_sent_on_the_tasks_result_stream(interactive, client):
    async with interactive.stream(client.session) as standalone:
        task_id = await client.begin(tool("interview", keys=["first", "last"]))
        needs_input = await standalone.next()
        async with client.awaiting(task_id) as events:
            for name in ("Ada", "Lovelace"):
                input_request = await events.next()
                await interactive.post(response(input_request, accept(name=name)), client.session)
            reply = await events.next()

    assert needs_input["method"] == "notifications/tasks/status"
    assert (needs_input["params"]["taskId"], needs_input["params"]["status"]) == (
        task_id,
        "input_required",
    )
    assert input_request["params"]["_meta"] == {RELATED_TASK: {"taskId": task_id}}
    assert text_of(reply["result"]) == "Ada Lovelace"


async def test_an_input_request_outlives_the_stream_and_session_that_first_sent_it(
    interactive, client
):
    task_id = await client.begin(tool("greet"))
    async with client.awaiting(task_id) as events:
        await events.next()
        await interactive.post(cancellation(1), client.session)
    async with client.awaiting(task_id) as events:
        await events.next()
        await interactive.send("DELETE", client.session)
    unable, able = await connect(interactive, capabilities={}), await connect(interactive)

    assert (await unable.send("tasks/result", taskId=task_id)).failure == (200, -32021)
    async with able.awaiting(task_id) as events:
        await interactive.post(response(await events.next(), accept(name="Ada")), able.session)
        assert text_of((await events.next())["result"]) == "Hello, Ada"


async def test_an_error_response_to_an_input_request_reaches_the_handler(interactive, client):
    async with client.awaiting(await client.begin(tool("greet"))) as events:
        error_response = {
            "id": (await events.next())["id"],
            "error": {"code": -1, "message": "Not now"},
        }
        await interactive.post({"jsonrpc": "2.0"} | error_response, client.session)

        assert "Not now" in text_of((await events.next())["result"])


async def test_cancelling_a_task_that_needs_input_ends_tasks_result(client):
    task_id = await client.begin(tool("greet"))

    async with client.awaiting(task_id) as events:
        await events.next()
        await client.send("tasks/cancel", taskId=task_id)

        assert "cancelled" in (await events.next())["error"]["message"]


async def test_a_caller_lists_its_own_tasks_of_this_era(interactive, client):
    own = {await client.begin() for _ in range(51)}
    foreign = await (await connect(interactive, "bob")).begin()
    await interactive.ask("tools/call", job("detach"), meta=DECLARED, headers={"X-User": "ann"})

    first = (await client.send("tasks/list")).result
    second = (await client.send("tasks/list", cursor=first["nextCursor"])).result

    assert sorted(task["taskId"] for task in first["tasks"] + second["tasks"]) == sorted(own)
    assert "nextCursor" not in second
    assert (await client.send("tasks/list", cursor="?")).failure == (200, -32602)
    assert (await (await connect(interactive, None)).send("tasks/list")).failure == (200, -32601)
    for method in ("tasks/get", "tasks/result", "tasks/cancel"):
        assert (await client.send(method, taskId=foreign)).failure == (200, -32602)


async def test_the_other_era_cannot_see_the_task(interactive, client):
    params = {"taskId": await client.begin("hold")}

    reply = await interactive.ask("tasks/get", params, meta=DECLARED, headers={"X-User": "ann"})

    assert reply.failure == (400, -32602)


async def test_shutdown_does_not_wait_for_a_result(interactive, client):
    waiting = asyncio.create_task(client.send("tasks/result", taskId=await client.begin("hold")))
    await eventually(lambda: "TaskMethods._wait_until_finished" in endpoint_tasks())

    await interactive.stop()

    assert "stopping" in (await waiting).error["message"]


async def test_on_stdio(interactive_stdio):
    await interactive_stdio.ask(initialize())
    created = await interactive_stdio.ask(request("tools/call", job(tool("wait")) | {"task": {}}))
    task = {"taskId": created["result"]["task"]["taskId"]}

    interactive_stdio.send(request("tools/call", tool("release"), id=2))
    messages = [await interactive_stdio.receive() for _ in range(2)]
    result = await interactive_stdio.ask(request("tasks/result", task, id=3))

    assert [message["params"]["status"] for message in messages if "method" in message] == [
        "completed"
    ]
    assert text_of(result["result"]) == "passed"
