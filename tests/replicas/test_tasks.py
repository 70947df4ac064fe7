"""A task is served by any process of its database: a replica, or a guest of the same file."""

import asyncio

import pytest

from tests.support import wire
from tests.support.interactive_client import (
    DECLARED,
    SURVEY_ANSWERS,
    SURVEY_RESULT,
    TaskClient,
    ask_about_task,
    start_task,
    wait_for_task,
)
from tests.support.mcp_replicas import INTERACTIVE_SETTINGS, PLUGIN, Peer, gates
from tests.support.processes import Workspace
from tests.support.waiting import TIMEOUT

SURVEY = {"name": "survey", "arguments": {}}


@pytest.fixture(params=["replicas", "owner runs", "guest runs"])
async def pair(request, start):
    """The process that runs the task, and another process."""
    gates.clear()
    starter = request.getfixturevalue("replica") if request.param == "replicas" else start
    peers = [Peer(await starter(**INTERACTIVE_SETTINGS)) for _ in range(2)]
    return peers[::-1] if request.param == "guest runs" else peers


async def test_another_process_answers_a_task_s_input_requests(pair):
    runner, other = pair
    task_id = await start_task(runner, "detach", SURVEY)
    asked = await wait_for_task(other, task_id, "input_required")
    assert asked["inputRequests"].keys() == SURVEY_ANSWERS.keys()

    half_bad = SURVEY_ANSWERS | {"where": {"roots": 5}}
    refused = await ask_about_task(other, task_id, "tasks/update", inputResponses=half_bad)
    assert (refused.error["code"], '"roots"' in refused.error["message"]) == (-32602, True)
    await ask_about_task(
        other, task_id, "tasks/update", inputResponses={"who": SURVEY_ANSWERS["who"]}
    )
    assert (await ask_about_task(other, task_id)).result["inputRequests"].keys() == {
        "what",
        "where",
    }

    await ask_about_task(other, task_id, "tasks/update", inputResponses=SURVEY_ANSWERS)
    completed = await wait_for_task(other, task_id, "completed")
    assert completed["result"]["structuredContent"] == SURVEY_RESULT


async def test_another_process_cancels_a_task(pair):
    runner, other = pair
    task_id = await start_task(runner, "detach", "hold")
    await ask_about_task(other, task_id, "tasks/cancel")
    assert (await ask_about_task(other, task_id)).result["status"] == "cancelled"
    await asyncio.wait_for(gates["main"].cancelled.wait(), TIMEOUT)


async def test_a_handshake_client_learns_from_another_whether_it_was_cancelled(replica):
    gates.clear()
    runner, other = [Peer(await replica(**INTERACTIVE_SETTINGS)) for _ in range(2)]
    session = await runner.open_session()
    here, there = TaskClient(runner, session), TaskClient(other, session)
    committed = await here.begin("commit", "hold")
    await gates["main"].entered.wait()
    held = await here.begin("hold")

    assert (await there.send("tasks/cancel", taskId=held)).result["status"] == "cancelled"
    refused = await there.send("tasks/cancel", taskId=committed)
    assert "point of no return" in refused.error["message"]
    gates["main"].opened.set()
    assert wire.text_of((await there.send("tasks/result", taskId=committed)).result) == "done"


async def test_a_task_fails_when_its_replica_is_killed(postgres, start, tmp_path):
    url = postgres.url()
    other = Peer(await start(database_url=url, **INTERACTIVE_SETTINGS))
    with Workspace(tmp_path) as workspace:
        daemon = await asyncio.to_thread(
            workspace.serve,
            MDDB_DATABASE_URL=url,
            MDDB_MCP_PLUGINS=PLUGIN,
            PYTHONPATH=str(wire.PROJECT_ROOT),
        )
        runner = Peer(other.rest)
        runner.url = daemon.mcp_url
        task_id = await start_task(runner, "detach", "hold")
        async with other.listen({"taskIds": [task_id]}, meta=DECLARED) as events:
            _, alive = await events.next(), await events.next()
            daemon.process.kill()
            gone = await events.next()
    assert (alive["params"]["status"], gone["params"]["status"]) == ("working", "failed")
