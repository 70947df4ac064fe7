"""A guest's setting is honoured, warned of or refused, and never silently lost."""

from contextlib import AsyncExitStack

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import EmptyRequest
from mddbd.operations.status import get_owner_settings
from storage.errors import Unavailable
from tests.support.processes import Workspace
from tests.support.samples import CALLER
from tests.support.waiting import eventually

REMOTE = {"embedding_provider": "openai", "embedding_api_url": "http://127.0.0.1:1"}
RERANK = {"rerank_provider": "cohere", "rerank_api_url": "http://127.0.0.1:1"}


async def join(path, owner, guest, **role):
    async with (
        SharedDatabase.open(Settings(path=path, **owner), **role),
        SharedDatabase.open(Settings(path=path, **guest)) as database,
    ):
        assert database.is_guest


def test_a_guest_s_backup_folder_is_honoured(tmp_path):
    with Workspace(tmp_path) as workspace:
        daemon = workspace.serve()
        daemon.rest("add", collection="notes", key="a.md", contentMd="amber")
        folder = tmp_path / "caf\udce9 100%"
        own = {"MDDB_BACKUP_DIR": folder.name}

        workspace.json("backup", "mine.db", **own)
        assert [row["name"] for row in workspace.json("backup", "--list", **own)["backups"]] == [
            "mine.db"
        ]
        daemon.rest("add", collection="notes", key="a.md", contentMd="birch")
        workspace.json("restore", "mine.db", **own)

        assert daemon.rest("get", collection="notes", key="a.md")["contentMd"] == "amber"
        assert sorted(path.name[:6] for path in folder.iterdir()) == ["before", "mine.d"]
        assert daemon.rest("backups")["total"] == 0


@pytest.mark.parametrize(
    ("owner", "guest"),
    [
        ({}, {"deleted_retention": "90d"}),
        ({}, {"change_retention": "90d"}),
        ({}, {"webhook_delivery": False}),
        ({"outbound_allow_private": True}, {"outbound_allow_private": False}),
        ({"outbound_allowlist": "a,b"}, {"outbound_allowlist": "a"}),
        (REMOTE, {"embedding_provider": "none"}),
        (RERANK, {"rerank_provider": "none"}),
        (REMOTE, {"embedding_api_url": "http://127.0.0.1:2"}),
    ],
    ids=str,
)
async def test_a_safeguard_that_the_owner_lacks_is_refused(tmp_path, owner, guest):
    [name] = guest
    with pytest.raises(Unavailable, match=f"MDDB_{name.upper()} is .* unset it here"):
        await join(tmp_path / "a.db", owner, guest)


@pytest.mark.parametrize(
    ("guest", "warned"),
    [
        ({"max_requests": 5, "max_upload_parts": 5, "deleted_retention": "720h"}, []),
        ({"fetch_timeout": 1}, ["MDDB_FETCH_TIMEOUT"]),
        ({"deleted_retention": "1d"}, ["MDDB_DELETED_RETENTION"]),
        ({"outbound_allow_private": True}, ["MDDB_OUTBOUND_ALLOW_PRIVATE"]),
        ({"embedding_api_key": "hunter2"}, ["MDDB_EMBEDDING_API_KEY"]),
    ],
    ids=str,
)
async def test_only_the_owner_s_settings_are_warned_of(tmp_path, caplog, guest, warned):
    await join(tmp_path / "a.db", {}, guest)
    assert [message.split()[0] for message in caplog.messages] == warned
    assert "hunter2" not in caplog.text


async def test_a_command_that_erases_nothing_accepts_any_retention(tmp_path, caplog):
    await join(tmp_path / "a.db", {}, {"deleted_retention": "90d"}, is_command=True)
    assert caplog.messages == []


async def test_a_daemon_takes_over_from_an_owner_that_lacks_its_safeguards(tmp_path):
    path = tmp_path / "a.db"
    async with (
        SharedDatabase.open(Settings(path=path)),
        SharedDatabase.open(Settings(path=path, webhook_delivery=False), is_daemon=True) as daemon,
    ):
        assert not daemon.is_guest


async def test_a_later_owner_is_checked_too(tmp_path):
    path = tmp_path / "a.db"
    async with AsyncExitStack() as stack:
        first = await stack.enter_async_context(
            SharedDatabase.open(Settings(path=path, webhook_delivery=False))
        )
        async with SharedDatabase.open(Settings(path=path), is_daemon=True):
            with pytest.raises(Unavailable, match="MDDB_WEBHOOK_DELIVERY"):
                await first.call(get_owner_settings, EmptyRequest(), CALLER)
        await eventually(lambda: not isinstance(first._current, Exception))
        owner = await first.call(get_owner_settings, EmptyRequest(), CALLER)
    assert owner.values["webhook_delivery"] is False
