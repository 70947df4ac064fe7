import asyncio
import os
import pty
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from storage.backup.copy import copy_database
from storage.errors import Unavailable
from storage.store import Store
from tests.support.postgres import query_postgres
from tests.support.processes import Workspace
from tests.support.storage import put, query
from tests.support.waiting import eventually_sync

ODD = "a\0b \1\1 \1\2 \\x00 é e\u0301 İß \uffff \U0010ffff 🐝 \r\n\t'\"?"
FILLERS = {
    "TEXT": f"CAST(x'{ODD.encode().hex()}' AS TEXT)",
    "BLOB": "x'00ff01'",
    "REAL": "4e9 + 0.1",
}
CONSISTENT_VALUES = {"document": "1", "chunk_count": "1", "size": "3"}
"""The columns that must agree with other rows: document 1, its chunk, and the filler's length."""
TABLES = "SELECT name FROM sqlite_master WHERE type = 'table'"


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """Create a database through a daemon that has had a few writes."""
    with Workspace(tmp_path_factory.mktemp("used")) as workspace:
        daemon = workspace.serve()
        for text in ("first", f"amber [[b]] {ODD}"):
            daemon.rest("add", collection="notes", key="é🐝.md", contentMd=text, meta={"t": ["İ"]})
        daemon.rest("add", collection="notes", key="empty.md", contentMd="")
        daemon.rest("add", collection="notes", key="long.md", contentMd="long " * 300_000)
        eventually_sync(lambda: query(workspace.folder / "mddb.db", "SELECT body FROM deltas"))
        daemon.stop()
    return workspace.folder / "mddb.db"


@pytest.fixture
def source(used, tmp_path):
    return Path(shutil.copy(used, tmp_path / "source.db"))


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, tmp_path):
    is_file = request.param == "sqlite"
    return tmp_path / "target.db" if is_file else request.getfixturevalue("postgres").url()


def fill_every_table(path):
    for (table,) in query(path, TABLES):
        if not query(path, f"SELECT 1 FROM {table}"):
            values = [
                CONSISTENT_VALUES.get(name) or FILLERS.get(kind, str(2**63 - 1))
                for name, kind in query(
                    path, f"SELECT name, type FROM pragma_table_info('{table}')"
                )
            ]
            query(path, f"INSERT INTO {table} VALUES ({', '.join(values)})")


def contents(location, like):
    """Read every row of the tables that both engines have, except the database identity."""
    tables = [name for (name,) in query(like, TABLES)]
    statements = [
        f"SELECT {'secret, head' if table == 'store' else '*'} FROM {table}" for table in tables
    ]
    is_file = isinstance(location, Path)
    rows = (
        [query(location, sql) for sql in statements]
        if is_file
        else query_postgres(location, *statements)
    )
    return dict(zip(tables, map(Counter, rows), strict=True))


def is_empty(target, source):
    if isinstance(target, Path):
        return not [*target.parent.glob(f"{target.name}*"), *target.parent.glob(".mddbd-*")]
    return [table for table, rows in contents(target, source).items() if rows] == ["store"]


def settings_for(location):
    return {"MDDB_PATH" if isinstance(location, Path) else "MDDB_DATABASE_URL": str(location)}


def copy_error(workspace, *arguments):
    finished = workspace.run("copy", *arguments)
    assert finished.returncode
    assert b"Traceback" not in finished.stderr
    return (finished.stdout + finished.stderr).decode()


def test_every_row_survives_a_round_trip(workspace, source, postgres):
    fill_every_table(source)
    before, back = contents(source, source), workspace.folder / "back.db"
    assert all(before.values())

    there = workspace.json("copy", source, postgres.url())
    workspace.json("copy", postgres.url(), back)
    workspace.json("copy", source, "twin.db")

    unbound = before | {table: Counter() for table in before if table.startswith("folder")}
    assert contents(postgres.url(), source) == contents(back, source) == unbound
    assert contents(workspace.folder / "twin.db", source) == contents(source, source) == before
    assert there["tables"] == {table: rows.total() for table, rows in unbound.items() if rows}
    [warning] = there["warnings"]
    assert "follows a folder" in warning
    assert postgres.cluster.password not in str(there)
    planned = "SELECT reltuples FROM pg_class WHERE oid = CAST('documents' AS regclass)"
    assert query_postgres(postgres.url(), planned) == [[(3,)]]


def test_no_index_of_an_earlier_copy_is_trusted(workspace, source, target):
    """Both copies have had as many writes, so only its identity tells one from the other."""

    def found_after_copying(word):
        fork = Path(shutil.copy(source, workspace.folder / f"{word}.db"))
        workspace.write({f"{word}/{n}.md": word for n in range(200)})
        workspace.json("import", word, "--collection", "more", "--db", fork)
        workspace.json("copy", fork, target)
        return workspace.json("search", word, **settings_for(target))["totalMatches"]

    assert found_after_copying("birch") == 200
    if isinstance(target, Path):
        target.unlink()
    else:
        schema = target.rpartition("=")[2]
        query_postgres(target, f"DROP SCHEMA {schema} CASCADE", f"CREATE SCHEMA {schema}")
    assert found_after_copying("cedar") == 200


def test_a_target_must_be_out_of_use_and_empty(workspace, source, target):
    daemon = workspace.serve(**settings_for(target))
    assert "stop" in copy_error(workspace, source, target)
    daemon.stop()
    assert b"copied 3 documents" in workspace.run("copy", source, target).stdout

    before = contents(target, source)
    query(source, "INSERT INTO stop_words VALUES ('notes', 'later')")
    assert "holds data" in copy_error(workspace, source, target)
    assert contents(target, source) == before
    assert workspace.json("check", **settings_for(target))["faults"] == []


def test_a_source_in_use_is_refused_or_warned_about(workspace, source, postgres):
    workspace.json("copy", source, postgres.url())
    assert "warnings" not in workspace.json("copy", postgres.url(), "quiet.db")
    for location in (source, postgres.url()):
        workspace.serve(**settings_for(location))

    assert "copy the backup" in copy_error(workspace, source, "a.db")
    backup = workspace.json("backup", "--db", source)["backup"]
    assert "warnings" not in workspace.json("copy", backup, "a.db")
    assert list(Path(backup).parent.iterdir()) == [Path(backup)]
    [warning] = workspace.json("copy", postgres.url(), "b.db")["warnings"]
    assert "later writes are not in the copy" in warning


def test_a_corrupted_source_leaves_no_target(workspace, source, target):
    query(source, "UPDATE bodies SET text = x'00' WHERE body = (SELECT min(body) FROM bodies)")
    assert "does not match its digest" in copy_error(workspace, source, target)
    assert is_empty(target, source)


def test_an_invalid_source_or_target_is_left_unchanged(workspace, source, postgres):
    workspace.write({"notes.md": "# Notes\n" * 1000, "gone.db-wal": "frames"})
    assert "no database at" in copy_error(workspace, "missing.db", "new.db")
    assert "holds no database" in copy_error(workspace, postgres.url(), "new.db")
    assert "not an mddbd database" in copy_error(workspace, source, "notes.md")
    assert "left from another" in copy_error(workspace, source, "gone.db")
    query(source, "UPDATE documents SET added_at = 'soon'")
    assert "not of its column's type" in copy_error(workspace, source, postgres.url("other"))

    assert [path.name for path in workspace.folder.glob("*.db")] == [source.name]
    assert (workspace.folder / "notes.md").read_text() == "# Notes\n" * 1000
    tables = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema()"
    assert query_postgres(postgres.url(), tables) == [[]]


def test_a_password_is_neither_needed_in_the_command_nor_shown(workspace, source, postgres):
    password = postgres.cluster.password
    wrong = postgres.url().replace(password, "hunter2")
    for rest in ([wrong], [wrong.replace("2@", "2@@")], ["a.db", wrong], ["password=hunter2"]):
        assert "hunter2" not in copy_error(workspace, source, *rest)
    bare = postgres.url().replace(f":{password}", "")
    assert workspace.json("copy", source, bare, PGPASSWORD=password)["tables"]["documents"] == 3


def test_a_terminal_is_shown_the_progress(workspace, source):
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as screen:
        subprocess.run(
            [workspace.command, "copy", source, f"{source}2"], stderr=terminal, check=True
        )
        os.close(terminal)
        assert b"100%" in screen.read(1 << 16)


@pytest.mark.parametrize(
    "corrupt", [lambda rows: rows[1:], lambda rows: [(n, b"") for n, _ in rows]]
)
async def test_verification_detects_lost_or_altered_rows(source, postgres, monkeypatch, corrupt):
    from storage.db.postgres import engine

    load = engine.BulkConnection.load

    async def load_badly(self, table, columns, rows):
        await load(self, table, columns, corrupt(rows) if table == "bodies" else rows)

    monkeypatch.setattr(engine.BulkConnection, "load", load_badly)
    with pytest.raises(Unavailable, match="bodies differs from the source after loading"):
        await copy_database(source, postgres.url())
    assert is_empty(postgres.url(), source)


async def test_an_interrupted_copy_leaves_nothing_and_can_be_repeated(source, target):
    copying = asyncio.create_task(
        copy_database(source, target, lambda share: share > 0.5 and copying.cancel())
    )
    await asyncio.wait([copying])
    assert copying.cancelled()
    assert is_empty(target, source)
    assert (await copy_database(source, target)).rows["documents"] == 3


async def test_a_copy_during_writes_is_a_consistent_snapshot(tmp_path, postgres):
    async with Store.open(tmp_path / "local", url=postgres.url()) as store:
        copying = asyncio.create_task(copy_database(postgres.url(), tmp_path / "copy.db"))
        while not copying.done():
            await put(store, f"{store.log.head}.md")
        rows, _ = await copying
        assert rows["documents"] == rows["bodies"] == rows["changes"] < store.log.head
