"""The full copies of format 1 become deltas, and every revision stays byte for byte."""

import asyncio
import os
import signal
import sqlite3
import sys
from pathlib import Path

import pytest

from storage.db.schema import MIGRATIONS, for_postgres
from storage.db.sqlite import SqliteConnection, _PipelinedTransaction
from storage.store import Store, StoreOptions
from storage.write import compaction
from tests.support.history import create_format_1, fill_format_1, read_history
from tests.support.storage import AUTHOR, put, query

KILL_POINTS = [
    ("INSERT INTO compaction_queue", 1),
    ("PRAGMA user_version = 2", 1),
    ("DELETE FROM bodies", 1),
    ("DELETE FROM compaction_queue", 3),
]
"""Where to kill the process, in turn: after the nth statement that contains a text."""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "old.db"


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    return request.getfixturevalue("postgres").url() if request.param == "postgres" else None


async def create_old(path, url):
    if not url:
        return await create_format_1(path, is_live=True)
    from storage.db.postgres.connection import PostgresConnection, connect

    database = PostgresConnection(raw := await connect(url))
    await database.execute(";".join(for_postgres(MIGRATIONS[:1])))
    await database.execute("CREATE TABLE mddbd_format (version int PRIMARY KEY)")
    await database.execute("INSERT INTO mddbd_format VALUES (1)")
    history = await fill_format_1(database)
    await raw.close()
    return history


async def assert_compacts_to(store, history):
    assert await read_history(store) == history
    await store.compactor.compact()
    assert await store.reader.fetch("SELECT count(*) FROM bodies") == [(len(history),)]
    assert await read_history(store) == history
    assert await store.checker.find_problems() == []
    for keep in (3, 2):
        await store.truncate("notes", keep, AUTHOR)
        kept = {key: dict(list(texts.items())[-keep:]) for key, texts in history.items()}
        assert await read_history(store) == kept


async def test_a_migration_that_is_killed_repeatedly_loses_nothing(path, url):
    history = await create_old(path, url)
    for text, nth in KILL_POINTS:
        if not (url and text.startswith("PRAGMA")):
            process = await asyncio.create_subprocess_exec(
                sys.executable, __file__, path, url or "", text, str(nth),
                env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])},
            )  # fmt: skip
            assert await process.wait() == -signal.SIGKILL, text
    async with Store.open(path, url=url) as store:
        assert await store.reader.fetch("SELECT 1 FROM deltas")
        await assert_compacts_to(store, history)
    assert url or query(path, "PRAGMA auto_vacuum") == [(2,)]


async def test_an_old_backup_is_restored_and_compacted(path, url):
    history = await create_format_1(path.parent / "backups" / "old.db", is_live=False)
    async with Store.open(path, url=url) as store:
        await store.backups.restore("old.db")
        await assert_compacts_to(store, history)


async def test_a_file_that_cannot_be_rewritten_still_opens(path, monkeypatch, caplog):
    history = await create_old(path, None)
    execute = SqliteConnection.execute

    async def fail_to_vacuum(self, sql, parameters=()):
        if sql == "VACUUM":
            raise sqlite3.OperationalError("database or disk is full")
        await execute(self, sql, parameters)

    with monkeypatch.context() as patch:
        patch.setattr(SqliteConnection, "execute", fail_to_vacuum)
        async with Store.open(path) as store:
            await assert_compacts_to(store, history)
            await put(store)
    assert "will not shrink" in caplog.text
    assert query(path, "PRAGMA auto_vacuum") == [(0,)]
    async with Store.open(path, StoreOptions(enables_auto_vacuum=False)):
        assert query(path, "PRAGMA auto_vacuum") == [(0,)]
    async with Store.open(path):
        assert query(path, "PRAGMA auto_vacuum") == [(2,)]


async def migrate_until_killed(path, url, text, nth):
    if url:
        from storage.db.postgres.connection import PostgresConnection as Connection
    else:
        Connection = SqliteConnection  # noqa: N806
    remaining = int(nth)

    def killing(method):
        async def run(self, sql, *arguments):
            nonlocal remaining
            await method(self, sql, *arguments)
            remaining -= text in sql
            if not remaining:
                await self.fetch("SELECT 1")  # This runs any statement that was held back.
                os.kill(os.getpid(), signal.SIGKILL)

        return run

    for runner in (Connection, _PipelinedTransaction):
        runner.execute, runner.execute_many = killing(runner.execute), killing(runner.execute_many)
    compaction._BATCH_TEXTS, compaction._DELAY_SECONDS = 7, 3600
    async with Store.open(Path(path), url=url or None) as store:
        await store.compactor.compact()


if __name__ == "__main__":
    asyncio.run(migrate_until_killed(*sys.argv[1:]))
