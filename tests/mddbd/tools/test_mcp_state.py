"""The task and session stores behave alike in the owner process and over RPC in a guest."""

import asyncio
from dataclasses import replace

import pytest

from config.settings import Settings
from mcp_endpoint import Overloaded, SessionRecord, SessionStamp, TaskRecord
from mddbd.database.election import SharedDatabase
from mddbd.limits import request_limits
from mddbd.tools.mcp_state import DatabaseSessionStore, DatabaseTaskStore
from storage.db import file_locks

FAR_FUTURE = 4e9
TASK = TaskRecord(id="a", owner="local", expires_at=FAR_FUTURE, finished=False, data=b"{}")


@pytest.fixture
def settings(tmp_path):
    return Settings(path=tmp_path / "state.db", mcp_max_sessions=1)


@pytest.fixture(params=["owner", "guest"])
async def database(request, settings):
    async with SharedDatabase.open(settings) as owner, SharedDatabase.open(settings) as guest:
        assert guest.is_guest
        yield guest if request.param == "guest" else owner


async def test_a_task_is_stored_and_is_abandoned_when_its_runner_exits(database, settings):
    with file_locks.hold_liveness_lock(settings.local_path) as runner_id:
        store = DatabaseTaskStore(database, runner_id)
        await store.save(TASK)
        assert await store.load("a") == TASK
        assert await store.load("absent") is None
    assert await store.owned_by("local", after="", limit=5) == [replace(TASK, abandoned=True)]


async def test_a_task_command_is_relayed_and_its_reply_returned(database):
    async def reply(task_id, command):
        return f"{task_id}: {command}"

    store = DatabaseTaskStore(database, 1)
    await store.save(TASK)
    async with asyncio.TaskGroup() as group:
        relay = group.create_task(store.attend(reply))
        assert await store.send("a", "cancel") == "a: cancel"
        relay.cancel()


async def test_a_session_is_opened_amended_renewed_and_ended(database, settings):
    store = DatabaseSessionStore(database, request_limits(settings))
    await store.open("a", "local", "{}", FAR_FUTURE)
    with pytest.raises(Overloaded, match="MDDB_MCP_MAX_SESSIONS"):
        await store.open("b", "local", "{}", FAR_FUTURE)

    version, position = await store.until_changed(None), await store.position()
    await store.amend("a", "subscribe", "mddb://notes")
    await store.renew(["a"], FAR_FUTURE + 1)
    assert await store.until_changed(version) > version
    assert await store.stamps(["a", "b"]) == {"a": SessionStamp("local", 2, FAR_FUTURE + 1)}
    subscriptions = {"mddb://notes": position}
    assert await store.load("a", 0) == SessionRecord(2, "{}", None, position, subscriptions, [])

    await store.end("a")
    assert await store.load("a", 0) is None
