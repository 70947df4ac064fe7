import asyncio
import signal
import stat
from contextlib import AsyncExitStack

import pytest

from config.settings import Settings
from mddbd.database import election, rpc
from mddbd.database.election import SharedDatabase
from mddbd.database.rpc_protocol import socket_path
from mddbd.operations.base import Caller
from mddbd.operations.changes import AwaitChanges, await_changes
from mddbd.operations.documents.write import AddDocument, add_document
from mddbd.operations.registry import OPERATIONS
from storage.db.file_locks import is_owned
from storage.errors import Unavailable
from tests.support.processes import Workspace
from tests.support.samples import (
    CALLER,
    REACHABLE,
    create_sample_job,
    create_sample_proposal,
    create_sample_session,
    fill,
    sample,
)
from tests.support.waiting import eventually


@pytest.fixture
def workspace_with_owner(tmp_path):
    with Workspace(tmp_path) as workspace:
        yield tmp_path / "mddb.db", workspace.serve().process


async def add(database, key):
    request = AddDocument(collection="notes", key=key)
    return (await database.call(add_document, request, CALLER)).revision


@pytest.mark.parametrize("folder", ["short", "long" * 40])
async def test_a_guest_writes_through_a_socket_that_only_its_user_can_open(tmp_path, folder):
    settings = Settings(path=tmp_path / folder / "a.db")
    async with SharedDatabase.open(settings) as first, SharedDatabase.open(settings) as second:
        assert (first.is_guest, second.is_guest) == (False, True)
        assert [await add(first, "a"), await add(second, "b")] == [1, 2]
        assert stat.S_IMODE(socket_path(settings.path).stat().st_mode) == 0o600
    assert not socket_path(settings.path).is_symlink()
    assert not socket_path(settings.path).exists()


async def test_when_the_owner_exits_one_guest_is_elected(tmp_path):
    settings = Settings(path=tmp_path / "a.db")
    async with AsyncExitStack() as stack:
        async with SharedDatabase.open(settings):
            guests = [await stack.enter_async_context(SharedDatabase.open(settings)) for _ in "ab"]
        writes = (add(guest, f"{n}") for n in range(3) for guest in guests)
        assert sorted(await asyncio.gather(*writes)) == [1, 2, 3, 4, 5, 6]
        assert sorted(guest.is_guest for guest in guests) == [False, True]


async def test_a_guest_of_another_version_is_refused(tmp_path, monkeypatch):
    settings = Settings(path=tmp_path / "a.db")
    monkeypatch.setattr(rpc, "__version__", "0.0.0")
    async with SharedDatabase.open(settings):
        with pytest.raises(Unavailable, match=r"this is mddbd 0\.0\.0"):
            async with SharedDatabase.open(settings):
                pass


async def test_a_guest_is_warned_of_settings_that_the_owner_decides(tmp_path, caplog):
    path = tmp_path / "a.db"
    async with (
        SharedDatabase.open(Settings(path=path, max_page_size=500)),
        SharedDatabase.open(Settings(path=path, fts_default_lang="de", mode="read")),
    ):
        [warning] = caplog.messages
    assert warning.startswith("MDDB_FTS_DEFAULT_LANG is de here")


async def test_an_unresponsive_owner_times_out(workspace_with_owner, monkeypatch):
    path, owner = workspace_with_owner
    monkeypatch.setattr(election, "_OWNER_TIMEOUT_SECONDS", 0.2)
    owner.send_signal(signal.SIGSTOP)
    try:
        with pytest.raises(Unavailable, match="does not respond"):
            async with SharedDatabase.open(Settings(path=path)):
                pass
    finally:
        owner.send_signal(signal.SIGCONT)


async def test_a_guest_takes_over_without_being_called(tmp_path):
    settings = Settings(path=tmp_path / "a.db")
    async with AsyncExitStack() as stack:
        async with SharedDatabase.open(settings):
            await stack.enter_async_context(SharedDatabase.open(settings))
        await eventually(lambda: is_owned(settings.path))


async def test_an_owner_hands_over_to_a_daemon_and_its_calls_continue(tmp_path):
    settings = Settings(path=tmp_path / "a.db")
    async with SharedDatabase.open(settings) as first, SharedDatabase.open(settings) as other:
        waiting = asyncio.create_task(first.call(await_changes, AwaitChanges(after=0), CALLER))
        async with SharedDatabase.open(settings, is_daemon=True) as daemon:
            assert await add(other, "a") == 1
            assert (await waiting).position == 1
            assert [database.is_guest for database in (first, other, daemon)] == [True, True, False]
        assert await add(first, "b") == 2


async def test_writes_continue_during_handovers(tmp_path):
    settings = Settings(path=tmp_path / "a.db")
    revisions, is_over = [], asyncio.Event()

    async def keep_adding(database):
        while not is_over.is_set():
            revisions.append(await add(database, "a"))

    async with (
        SharedDatabase.open(settings) as first,
        SharedDatabase.open(settings) as other,
        asyncio.TaskGroup() as group,
    ):
        for database in (first, other) * 3:
            group.create_task(keep_adding(database))
        for _ in range(3):
            async with SharedDatabase.open(settings, is_daemon=True):
                revisions.append(await add(first, "a"))
            revisions.append(await add(other, "a"))
        is_over.set()
    assert sorted(revisions) == list(range(1, len(revisions) + 1))


async def test_a_daemon_does_not_hand_over_to_another(tmp_path):
    settings = Settings(path=tmp_path / "a.db")
    async with (
        SharedDatabase.open(settings, is_daemon=True) as first,
        SharedDatabase.open(settings, is_daemon=True) as second,
    ):
        assert await add(second, "a") == 1
        assert (first.is_guest, second.is_guest) == (False, True)


@pytest.mark.parametrize(
    "operation",
    [
        operation
        for operation in OPERATIONS.values()
        if operation.writes and operation.is_repeatable
    ],
    ids=lambda operation: operation.name,
)
async def test_a_write_retried_on_the_next_owner_is_idempotent(tmp_path, operation):
    settings = Settings(path=tmp_path / "a.db", **REACHABLE)
    caller = Caller("python", "wr", idempotency_key="r")
    async with SharedDatabase.open(settings) as database:
        await fill(database)
        own_values = await create_sample_proposal(database)
        request = operation.request_type.model_validate(sample(operation, own_values))
        await create_sample_session(database)
        await create_sample_job(database)
        result = await database.call(operation, request, caller)
        latest = await add(database, "a")
    async with SharedDatabase.open(settings) as database:
        replayed = await database.call(operation, request, caller)
        assert replayed.model_dump(exclude={"duration_ms"}) == result.model_dump(
            exclude={"duration_ms"}
        )
        assert await add(database, "a") == latest + 1
