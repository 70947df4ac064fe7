"""The tasks extension."""

import asyncio
from dataclasses import replace

import pytest

from mcp_endpoint import InternalError, Limits
from mcp_endpoint.tasks.state import MemoryTaskStore
from tests.support.interactive_client import (
    DECLARED,
    SURVEY_ANSWERS,
    SURVEY_RESULT,
    ask_about_task,
    job,
    start_task,
    wait_for_task,
)
from tests.support.sample_server import Gate
from tests.support.waiting import TIMEOUT, eventually
from tests.support.wire import (
    CAPABILITIES,
    LOG_LEVEL,
    SUBSCRIPTION_ID,
    TASKS_EXTENSION,
    accept,
    cancellation,
    mirrored_headers,
    request,
    stateless,
    text_of,
    tool,
)

HELD = ("detach", "hold")


class FaultyTaskStore(MemoryTaskStore):
    """A task store that a test can make fail, block, or report a crashed process."""

    def __init__(self):
        super().__init__(Limits())
        self.broken = False
        self.crashed = False
        self.gate = None

    async def save(self, record):
        if self.gate:
            self.gate.entered.set()
            await self.gate.opened.wait()
        if self.broken:
            raise InternalError("the disk is full")
        await super().save(record)
        self.last_saved = record

    async def load(self, task_id):
        record = await super().load(task_id)
        return record and replace(record, abandoned=self.crashed and not record.finished)


async def test_a_task_outlives_its_request(interactive):
    task_id = await start_task(interactive, *HELD)
    working = (await ask_about_task(interactive, task_id)).result
    interactive.gates["main"].opened.set()
    completed = await wait_for_task(interactive, task_id, "completed")

    assert (working["resultType"], working["status"]) == ("complete", "working")
    assert (working["ttlMs"], working["pollIntervalMs"]) == (3_600_000, 1000)
    assert "result" not in working
    assert text_of(completed["result"]) == "detached: True"


async def test_only_a_tool_that_supports_tasks_detaches_and_only_for_a_client_that_does(
    interactive,
):
    undeclared = await interactive.ask("tools/call", job("detach") | {"task": {}})
    unsupported = await interactive.ask(
        "tools/call", job("detach", name="plain_job"), meta=DECLARED
    )
    unwilling = await interactive.ask("tools/call", job(), meta=DECLARED)

    assert text_of(undeclared.result) == text_of(unsupported.result) == "detached: False"
    assert text_of(unwilling.result) == "done"


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("tools/call", job(name="long_job")),
        ("tasks/get", {"taskId": "t"}),
        ("tasks/update", {"taskId": "t"}),
        ("tasks/cancel", {"taskId": "t"}),
        ("subscriptions/listen", {"notifications": {"taskIds": ["t"]}}),
    ],
)
async def test_task_requests_require_the_extension(interactive, method, params):
    response = await interactive.ask(method, params)

    assert response.failure == (400, -32021)
    assert response.error["data"] == {"requiredCapabilities": TASKS_EXTENSION}


async def test_a_catalogue_without_task_support_has_no_task_methods(http, interactive):
    plain, extended = [(await peer.ask("server/discover")).result for peer in (http, interactive)]

    assert "extensions" not in plain["capabilities"]
    assert extended["capabilities"]["extensions"] == TASKS_EXTENSION["extensions"]
    assert (await ask_about_task(http, "t")).failure == (404, -32601)
    assert (await http.post(request("tools/call", tool("echo") | {"task": {}}))).result["content"]


async def test_a_tool_error_completes_the_task(interactive):
    task_id = await start_task(interactive, "detach", tool("fail", how="tool error"))

    assert (await wait_for_task(interactive, task_id, "completed"))["result"]["isError"] is True


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("internal error", "the disk is full"),
        *(
            (how, "Internal error: see the server's log")
            for how in ("crash", "unserialisable", "stray cancellation", "exit")
        ),
    ],
)
async def test_any_other_error_fails_the_task(interactive, how, message):
    failed = await wait_for_task(
        interactive, await start_task(interactive, "detach", tool("fail", how=how)), "failed"
    )

    assert failed["error"] == {"code": -32603, "message": message}
    assert "result" not in failed


async def test_an_error_before_detaching_fails_the_request(interactive):
    call = job(tool("fail", how="internal error"), "detach")

    assert (await interactive.ask("tools/call", call, meta=DECLARED)).failure == (500, -32603)


async def test_a_task_sends_no_logs_and_its_progress_is_its_status(interactive):
    meta = DECLARED | {LOG_LEVEL: "debug", "progressToken": 1}

    before = await interactive.ask("tools/call", job("report", "detach"), meta=meta)
    after = await interactive.ask("tools/call", job("detach", "report", "hold"), meta=meta)
    await eventually(interactive.gates["main"].entered)

    assert (len(before.notifications), after.notifications) == (2, [])
    assert (await ask_about_task(interactive, after.result["taskId"])).result[
        "statusMessage"
    ] == "half-way"


async def test_input_requests_can_be_answered_one_by_one(interactive):
    task_id = await start_task(interactive, "detach", tool("survey"))
    asking = await wait_for_task(interactive, task_id, "input_required")

    async def update(responses):
        response = await ask_about_task(
            interactive, task_id, "tasks/update", inputResponses=responses
        )
        return response.status, list(
            (await ask_about_task(interactive, task_id)).result.get("inputRequests", ())
        )

    assert list(asking["inputRequests"]) == ["who", "what", "where"]
    assert await update({"who": accept(name="Ada"), "never asked": 1}) == (200, ["what", "where"])
    assert await update({"who": accept(name="Eve")}) == (200, ["what", "where"])
    assert await update(SURVEY_ANSWERS | {"where": 1}) == (400, ["what", "where"])
    assert await update(SURVEY_ANSWERS) == (200, [])
    completed = await wait_for_task(interactive, task_id, "completed")
    assert completed["result"]["structuredContent"] == SURVEY_RESULT


async def test_a_handler_can_request_input_before_and_after_detaching(interactive):
    call = job(tool("greet"), "detach", tool("greet"))

    asked = (await interactive.ask("tools/call", call, meta=DECLARED)).result
    again = {"inputResponses": {"name": accept(name="Ada")}, "requestState": asked["requestState"]}
    created = (await interactive.ask("tools/call", call | again, meta=DECLARED)).result
    needs_input = await wait_for_task(interactive, created["taskId"], "input_required")

    assert "taskId" not in asked
    assert "requestState" not in created
    assert needs_input["inputRequests"].keys().isdisjoint(asked["inputRequests"])


async def test_a_task_cannot_request_input_without_the_client_capability(interactive):
    call = job("detach", tool("greet"))

    created = await interactive.ask("tools/call", call, meta={CAPABILITIES: TASKS_EXTENSION})

    assert (await wait_for_task(interactive, created.result["taskId"], "failed"))["error"][
        "code"
    ] == -32021


async def test_cancelling_stops_the_handler_and_can_be_repeated(interactive):
    task_id = await start_task(interactive, *HELD)

    acknowledgements = [
        await ask_about_task(interactive, task_id, "tasks/cancel") for _ in range(2)
    ]

    assert all(ack.result.keys() == {"resultType", "_meta"} for ack in acknowledgements)
    assert (await ask_about_task(interactive, task_id)).result["status"] == "cancelled"
    assert await eventually(interactive.gates["main"].cancelled)


async def test_a_tool_error_counts_from_within_a_task_group(interactive):
    call = tool("fail", how="grouped tool error")
    result = (await interactive.ask("tools/call", call)).result
    assert (result["isError"], result["content"][0]["text"]) == (True, "fix this")


async def test_a_committed_task_cannot_be_cancelled(interactive):
    task_id = await start_task(interactive, "detach", "commit", "hold")
    await eventually(interactive.gates["main"].entered)

    await ask_about_task(interactive, task_id, "tasks/cancel")
    assert (await ask_about_task(interactive, task_id)).result["status"] == "working"

    interactive.gates["main"].opened.set()
    assert (await wait_for_task(interactive, task_id, "completed", "cancelled"))[
        "status"
    ] == "completed"


@pytest.mark.parametrize(("finishes", "status"), [(True, "completed"), (False, "failed")])
async def test_shutdown_waits_briefly_for_a_committed_task(start_interactive, finishes, status):
    store = FaultyTaskStore()
    timeout = TIMEOUT if finishes else 0.05
    before = await start_interactive(task_store=store, task_stop_seconds=float(timeout))
    committed = await start_task(before, "detach", "commit", "hold")
    await eventually(before.gates["main"].entered)
    other = await start_task(before, *HELD)

    stopping = asyncio.create_task(before.stop())
    await eventually(before.gates["main"].cancelled)
    if finishes:
        before.gates["main"].opened.set()
    await stopping

    after = await start_interactive(task_store=store)
    statuses = [
        (await ask_about_task(after, task_id)).result["status"] for task_id in (committed, other)
    ]
    assert statuses == [status, "failed"]


async def test_a_cancelled_task_stays_cancelled_whatever_its_handler_does(interactive):
    task_id = await start_task(interactive, "detach", tool("wait", stubborn=True))
    await eventually(interactive.gates["main"].entered)

    await ask_about_task(interactive, task_id, "tasks/cancel")
    await eventually(interactive.gates["main"].passed)

    assert (await ask_about_task(interactive, task_id)).result["status"] == "cancelled"


async def test_an_input_request_after_cancellation_does_not_block_shutdown(interactive):
    await start_task(interactive, "detach", tool("wait", stubborn=True), tool("greet"))
    await eventually(interactive.gates["main"].entered)

    await asyncio.wait_for(interactive.stop(), TIMEOUT)

    assert interactive.gates["main"].passed.is_set()


async def test_a_disconnect_before_the_task_is_created_cancels_the_call(interactive):
    message = stateless("tools/call", job("hold", "detach"), meta=DECLARED)
    _, writer = await interactive.raw_post(message, mirrored_headers(message))
    await eventually(interactive.gates["main"].entered)

    writer.close()

    assert await eventually(interactive.gates["main"].cancelled)


async def test_a_task_that_needs_input_fails_when_its_ttl_expires(start_interactive):
    interactive = await start_interactive(task_seconds=0.05)

    failed = await wait_for_task(
        interactive, await start_task(interactive, "detach", tool("greet")), "failed"
    )

    assert "TASK_SECONDS" in failed["error"]["message"]
    assert "inputRequests" not in failed


async def test_a_huge_ttl_is_capped_at_the_largest_safe_integer(start_interactive):
    interactive = await start_interactive(task_seconds=1e30)

    assert (await ask_about_task(interactive, await start_task(interactive, *HELD))).result[
        "ttlMs"
    ] == 2**53 - 1


async def test_an_expired_task_is_deleted_and_frees_its_space(start_interactive):
    interactive = await start_interactive(
        task_seconds=0.05, task_grace_seconds=0.0, stored_task_bytes=1
    )
    task_id = await start_task(interactive, "detach")

    response = await eventually(
        lambda: ask_about_task(interactive, task_id), lambda response: response.status != 200
    )

    assert response.failure == (400, -32602)
    assert await start_task(interactive, "detach") != task_id


@pytest.mark.parametrize("limit", ["tasks", "stored_task_bytes"])
async def test_the_task_limits(start_interactive, limit):
    interactive = await start_interactive(**{limit: 1})
    await start_task(interactive, *HELD)

    rejected = await interactive.ask("tools/call", job("detach"), meta=DECLARED)

    assert rejected.failure == (503, -32603)
    assert limit.upper() in rejected.error["message"]


@pytest.mark.parametrize("steps", [HELD, ["detach"]], ids=["running", "stored"])
async def test_a_task_is_hidden_from_other_callers(interactive, steps):
    ann, bob = {"X-User": "ann"}, {"X-User": "bob"}
    task_id = await start_task(interactive, *steps, headers=ann)

    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        response = await ask_about_task(interactive, task_id, method, bob, inputResponses={})
        assert response.failure == (400, -32602)
    async with interactive.listen({"taskIds": [task_id]}, meta=DECLARED, headers=bob) as events:
        assert (await events.next())["params"]["notifications"] == {}
    other_era = await interactive.post(request("tasks/get", {"taskId": task_id}), ann)

    assert other_era.failure == (200, -32602)
    assert (await ask_about_task(interactive, task_id, headers=ann)).result["status"] != "cancelled"


async def test_every_transition_is_notified_with_the_full_task(interactive):
    task_id = await start_task(interactive, *HELD, tool("greet"))

    async with interactive.listen(
        {"taskIds": [task_id, "unknown"]}, meta=DECLARED, id="s"
    ) as events:
        acknowledgement, first = await events.next(), await events.next()
        interactive.gates["main"].opened.set()
        needs_input = await events.next()
        await ask_about_task(
            interactive, task_id, "tasks/update", inputResponses={"name": accept(name="Ada")}
        )
        *later, closing = await events.rest()

    updates = [message["params"] for message in (first, needs_input, *later)]
    polled = (await ask_about_task(interactive, task_id)).result
    del polled["resultType"]
    assert acknowledgement["params"]["notifications"] == {"taskIds": [task_id]}
    assert needs_input["method"] == "notifications/tasks"
    statuses = [params["status"] for params in updates]
    assert statuses == ["working", "input_required", "working", "completed"]
    assert updates[-1] == polled | {"_meta": {SUBSCRIPTION_ID: "s"}}
    assert closing["result"]["_meta"][SUBSCRIPTION_ID] == "s"


async def test_notifications_stop_when_the_caller_no_longer_owns_the_task(start_interactive):
    names = {None: "ann"}
    interactive = await start_interactive(owner_of=names.get)
    task_id = await start_task(interactive, *HELD)

    async with interactive.listen({"taskIds": [task_id]}, meta=DECLARED) as events:
        await events.next(), await events.next()
        names[None] = "revoked"
        interactive.gates["main"].opened.set()

        assert [message.get("method") for message in await events.rest()] == [None]


async def test_a_restart_keeps_finished_tasks_and_fails_interrupted_ones(start_interactive):
    store = FaultyTaskStore()
    before = await start_interactive(task_store=store)
    finished = await wait_for_task(before, await start_task(before, "detach"), "completed")
    stopped = await start_task(before, *HELD)

    await before.stop()
    after = await start_interactive(task_store=store)

    assert before.gates["main"].cancelled.is_set()
    assert (await ask_about_task(after, finished["taskId"])).result == finished
    assert "server stopped" in (await ask_about_task(after, stopped)).result["error"]["message"]


async def test_a_task_of_another_process_can_be_watched_but_not_cancelled_without_a_relay(
    start_interactive,
):
    store = FaultyTaskStore()
    here, there = (
        await start_interactive(task_store=store),
        await start_interactive(task_store=store),
    )
    task_id = await start_task(there, *HELD)

    rejected = await ask_about_task(here, task_id, "tasks/cancel")
    async with here.listen({"taskIds": [task_id]}, meta=DECLARED) as events:
        _, alive = await events.next(), await events.next()
        store.crashed = True
        abandoned = await events.next()

    assert "another process" in rejected.error["message"]
    assert (alive["params"]["status"], abandoned["params"]["status"]) == ("working", "failed")


async def test_a_task_that_cannot_be_stored_is_rejected(start_interactive):
    store = FaultyTaskStore()
    interactive = await start_interactive(task_store=store, tasks=1)

    store.broken = True
    rejected = await interactive.ask("tools/call", job(*HELD), meta=DECLARED)
    store.broken = False

    assert rejected.error == {"code": -32603, "message": "the disk is full"}
    assert not interactive.gates["main"].entered.is_set()
    assert await start_task(interactive, "detach")


async def test_a_terminal_state_is_visible_only_once_it_is_stored(start_interactive):
    store = FaultyTaskStore()
    interactive = await start_interactive(task_store=store)
    task_id = await start_task(interactive, *HELD)

    store.gate = Gate()
    interactive.gates["main"].opened.set()
    await eventually(store.gate.entered)
    meanwhile = await ask_about_task(interactive, task_id)
    store.gate.opened.set()

    assert meanwhile.result["status"] == "working"
    assert await wait_for_task(interactive, task_id, "completed")


async def test_a_failed_save_of_a_terminal_state_is_retried(start_interactive):
    store = FaultyTaskStore()
    interactive = await start_interactive(task_store=store)
    task_id = await start_task(interactive, *HELD)

    store.broken = True
    interactive.gates["main"].opened.set()
    completed = await wait_for_task(interactive, task_id, "completed")
    store.broken = False

    assert completed["status"] == "completed"
    await eventually(lambda: store.last_saved.finished)


async def test_on_stdio_cancelling_the_request_leaves_its_task_running(interactive_stdio):
    created = await interactive_stdio.ask(stateless("tools/call", job(*HELD), meta=DECLARED))
    asking = stateless("tasks/get", {"taskId": created["result"]["taskId"]}, meta=DECLARED, id=2)

    interactive_stdio.send(cancellation(created["id"]))

    assert (await interactive_stdio.ask(asking))["result"]["status"] == "working"
    assert await interactive_stdio.finish() == ([], "")
