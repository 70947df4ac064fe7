"""Tables that PostgreSQL holds in format 1 are migrated in place, and lose nothing."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

pytest.importorskip("asyncpg", reason="needs the `postgres` extra")

from storage.backup.copy import copy_database
from storage.db.connect import open_engine
from storage.db.engine import placeholders
from storage.db.postgres.connection import PostgresConnection, connect
from storage.db.schema import MIGRATIONS, for_postgres
from storage.errors import Conflict, Unavailable
from storage.tasks import NEVER_EXPIRES
from tests.support.format_samples import CENTURY, NOTES, SECOND, sample_path
from tests.support.postgres import query_postgres
from tests.support.searching import search_notes


def without_job_expiry(tasks, sample):
    """Format 2 changes one old value: a pending job no longer expires."""
    pending = {task_id for (task_id,) in sample.execute("SELECT task_id FROM job_orders")}
    assert pending
    return [
        (task_id, owner, NEVER_EXPIRES if task_id in pending else expires_at, *rest)
        for task_id, owner, expires_at, *rest in tasks
    ]


@pytest.fixture
async def old_rows(postgres):
    """Load the format 1 sample. Return the rows expected after migration, by their query."""
    database, rows = PostgresConnection(raw := await connect(postgres.url())), {}
    await database.execute(";".join(for_postgres(MIGRATIONS[:1])))
    await database.execute("CREATE TABLE mddbd_format (version int PRIMARY KEY)")
    await database.execute("INSERT INTO mddbd_format VALUES (1)")
    with closing(sqlite3.connect(f"{sample_path(1).as_uri()}?immutable=1", uri=True)) as sample:
        for (table,) in sample.execute("SELECT name FROM sqlite_master WHERE type = 'table'"):
            if table.startswith("folder"):  # Only SQLite watches folders.
                continue
            cursor = sample.execute(f"SELECT * FROM {table}")
            columns = [f'"{name}"' for name, *_ in cursor.description]
            expected = held = cursor.fetchall()
            if table == "tasks":
                expected = without_job_expiry(held, sample)
            renamed = ", ".join(columns).replace("is_wiki", "kind")
            rows[f"SELECT {renamed} FROM {table}"] = expected
            await database.execute(f"DELETE FROM {table}")
            await database.execute_many(
                f"INSERT INTO {table} VALUES ({placeholders(columns)})", held
            )
    await raw.close()
    return rows


async def test_every_row_survives_when_two_replicas_migrate_at_once(postgres, old_rows):
    async def open_and_read():
        async with open_engine(postgres.url()) as engine:
            for query, rows in old_rows.items():
                assert sorted(await engine.fetch(query), key=repr) == sorted(rows, key=repr), query
            assert await engine.fetch("SELECT max(version) FROM mddbd_format") == [
                (len(MIGRATIONS),)
            ]
            return await engine.fetch("SELECT commit_id FROM store")

    first, second = await asyncio.gather(open_and_read(), open_and_read())
    assert first == second != [(0,)]


async def test_the_migrated_database_is_read_searched_and_written(replica, old_rows):
    client = await replica(deleted_retention=CENTURY, change_retention=CENTURY)
    assert (await client.ok("get", **NOTES, key="hives.md", lang="en"))["contentMd"] == SECOND
    assert await search_notes(client, "colony") == ["hives.md"]
    await client.add("new.md", "amber")
    assert await search_notes(client, "amber") == ["new.md"]


async def test_commits_of_a_replica_that_is_not_yet_upgraded_are_no_divergence(replica, postgres):
    client = await replica()
    await client.add()
    old_commit = """BEGIN; UPDATE store SET head = head + 1;
        INSERT INTO changes SELECT position + 1, at, kind, document, collection, key, lang, author,
        transport, old_key FROM changes; COMMIT"""
    await asyncio.to_thread(query_postgres, postgres.url(), *old_commit.split(";"))
    await client.ok("stats")
    assert (await client.add("b.md"))["revision"] == 3


async def test_a_migration_first_makes_one_backup_in_the_old_format(replica, old_rows, tmp_path):
    await asyncio.gather(replica(), replica())
    [backup] = (tmp_path / "backups").iterdir()
    with (
        closing(sqlite3.connect(backup)) as saved,
        closing(sqlite3.connect(f"{sample_path(1).as_uri()}?immutable=1", uri=True)) as sample,
    ):
        assert saved.execute("PRAGMA user_version").fetchone() == (1,)
        for table in ("store", "documents", "revisions", "bodies", "links", "users", "tasks"):
            query = f"SELECT * FROM {table} ORDER BY 1, 2"
            assert saved.execute(query).fetchall() == sample.execute(query).fetchall(), table


async def test_the_tables_keep_their_format_if_a_backup_or_a_copy_is_refused(
    replica, old_rows, postgres, tmp_path
):
    (tmp_path / "backups").write_text("A file in the folder's place.")
    with pytest.raises(Unavailable, match="left unchanged"):
        await replica()
    with pytest.raises(Conflict, match="holds data"):
        await copy_database(sample_path(1), postgres.url())
    sql = "SELECT max(version) FROM mddbd_format"
    assert await asyncio.to_thread(query_postgres, postgres.url(), sql) == [[(1,)]]
