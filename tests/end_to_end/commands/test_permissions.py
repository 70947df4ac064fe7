"""No file of a database is open to other users, whatever the umask."""

import os
import stat
import subprocess
import sys

import pytest

from storage.db.files import remove_world_access
from storage.store import Store
from tests.support.storage import put, query


@pytest.fixture(autouse=True)
def permissive_umask():
    previous = os.umask(0)
    yield
    os.umask(previous)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def shared_files(folder):
    paths = [folder, *folder.rglob("*")]
    return {path.name: oct(mode_of(path)) for path in paths if mode_of(path) & 0o077}


def test_new_files_are_owner_only_and_an_export_follows_the_umask(workspace):
    settings = {
        "MDDB_PATH": "var/data/mddb.db",
        "MDDB_MCP_TASKS": "true",
        "MDDB_MCP_TOOLSETS": "all",
    }
    workspace.write({f"notes/{n}.md": f"word{n} " + "filler " * 500 for n in range(700)})
    workspace.json("import", "notes", "--collection", "notes", **settings)
    daemon = workspace.serve(**settings)
    daemon.rest("add", collection="notes", key="a.md", contentMd="amber")
    backup = workspace.json("backup", **settings)["backup"]
    workspace.json("copy", backup, "var/copies/copy.db")
    workspace.json("export", "notes.zip", "--collection", "notes", **settings)

    names = {path.name for path in (workspace.folder / "var").rglob("*")}
    assert {"mddb.db-wal", "mddb.db.sock", "mddb.db.presence", "checkpoint.json"} <= names
    assert shared_files(workspace.folder / "var") == {}
    assert mode_of(workspace.folder / "notes.zip") == 0o666


def test_existing_files_lose_world_access_on_open(workspace):
    settings, data = {"MDDB_PATH": "data/mddb.db"}, workspace.folder / "data"
    daemon = workspace.serve(**settings)
    daemon.rest("add", collection="notes", key="a.md", contentMd="amber")
    daemon.process.kill()
    daemon.process.wait()
    workspace.write({"data/mddb.db.damaged-1": "", "data/mddb.db.derived/text/other": ""})
    for path in data.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)

    assert workspace.serve(**settings).rest("fts", query="amber")["total"] == 1
    assert shared_files(data) == {}


@pytest.mark.parametrize(
    ("before", "is_own_group", "after"),
    [
        (0o644, True, 0o600),
        (0o640, True, 0o640),
        (0o664, True, 0o660),
        (0o644, False, 0o640),
        (0o2775, True, 0o2770),
    ],
)
def test_deliberate_group_access_stays(tmp_path, monkeypatch, before, is_own_group, after):
    tmp_path.chmod(before)
    group = tmp_path.stat().st_gid
    monkeypatch.setattr(os, "getegid", lambda: group if is_own_group else group + 1)
    remove_world_access(tmp_path)
    assert mode_of(tmp_path) == after


async def test_restricting_a_database_keeps_its_locks(tmp_path):
    """Without its locks, another process would assume it was the last and delete the WAL."""
    async with Store.open(path := tmp_path / "mddb.db"):
        pass
    path.chmod(0o644)
    async with Store.open(path) as store:
        await put(store)
        script = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); "
        script += "c.execute('SELECT * FROM store').fetchall(); c.close()"
        subprocess.run([sys.executable, "-c", script, path], check=True)
        assert mode_of(path) == mode_of(tmp_path / "mddb.db-wal") == 0o600


def test_another_program_s_database_keeps_its_mode(workspace):
    query(path := workspace.folder / "mddb.db", "CREATE TABLE theirs (a)")
    assert b"another program" in workspace.run("keys", "list").stderr
    assert mode_of(path) == 0o644


def test_replaced_and_filled_files_are_no_more_open_than_before(workspace):
    workspace.write({"a.md": "amber", "empty.db": "", "export.ndjson": ""})
    workspace.json("import", "a.md", "--collection", "notes")
    workspace.json("backup", "first.db")
    workspace.json("copy", "mddb.db", "empty.db")
    assert mode_of(workspace.folder / "empty.db") == 0o600

    (export := workspace.folder / "export.ndjson").chmod(0o640)
    workspace.json("export", export, "--collection", "notes", "--force")
    assert mode_of(export) == 0o640

    (database := workspace.folder / "mddb.db").write_bytes(b"\xff" * 10_000)
    database.chmod(0o664)
    kept = workspace.folder / workspace.json("restore", "first.db")["kept"]
    assert mode_of(database) == mode_of(kept) == 0o660
