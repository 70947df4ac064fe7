import asyncio
import json
import shutil
from pathlib import Path

import pytest

from tests.support.embedding_provider import FakeProvider
from tests.support.format_samples import sample_path
from tests.support.processes import Workspace
from tests.support.storage import assert_consistent, query
from tests.support.waiting import eventually_sync


@pytest.fixture(scope="module")
def aged(tmp_path_factory):
    """Create a directory whose database has had a write and a new key since its backup."""
    with Workspace(tmp_path_factory.mktemp("aged")) as workspace:
        daemon = workspace.serve()
        daemon.rest("add", collection="notes", key="a.md", contentMd="amber")
        made = workspace.run("backup", "first.db")
        assert Path(made.stdout.decode().strip()) == workspace.folder / "backups" / "first.db"
        daemon.rest("add", collection="notes", key="a.md", contentMd="birch")
        daemon.rest("mcp/keys", name="new")
        eventually_sync(lambda: query(workspace.folder / "mddb.db", "SELECT body FROM deltas"))
        daemon.stop()
    return workspace.folder


@pytest.fixture
def database(aged, workspace):
    shutil.copytree(aged, workspace.folder, dirs_exist_ok=True)
    return workspace.folder / "mddb.db"


def corrupt_file(path, table):
    [(page,)] = query(path, f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


def texts(path):
    """Return the current texts."""
    return query(
        path,
        """SELECT CAST(text AS TEXT) FROM documents JOIN revisions USING (revision)
        JOIN bodies USING (body)""",
    )


@pytest.mark.parametrize("is_guest", [False, True])
def test_a_restore_keeps_what_it_replaces(workspace, database, is_guest):
    if is_guest:
        workspace.serve()
    restored = workspace.json("restore", "backups/first.db")
    assert (texts(database), texts(Path(restored["kept"]))) == (
        [("amber",)],
        [("birch",)],
    )
    counts = "SELECT count(*) FROM revisions"
    assert (query(database, counts), query(Path(restored["kept"]), counts)) == ([(1,)], [(2,)])


CORRUPTIONS = {
    "a page of texts": (lambda path: corrupt_file(path, "bodies"), True),
    "a page of keys": (lambda path: corrupt_file(path, "access_keys"), False),
    "the counter": (lambda path: query(path, "DELETE FROM store"), True),
    "cut short": (lambda path: path.write_bytes(path.read_bytes()[:10_000]), False),
    "overwritten": (lambda path: path.write_bytes(b"\xff" * 10_000), False),
}


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_damaged_database_is_reported_restored_and_kept(workspace, database, name):
    corrupt, are_keys_readable = CORRUPTIONS[name]
    corrupt(database)
    checked = workspace.run("check", "--repair", "--json")
    [fault] = json.loads(checked.stdout)["faults"]
    assert (checked.returncode, fault["repairable"]) == (1, False)
    damaged = database.read_bytes()
    assert [entry["name"] for entry in workspace.json("backup", "--list")["backups"]] == [
        "first.db"
    ]

    restored = workspace.json("restore", "first.db")

    assert Path(restored["kept"]).read_bytes() == damaged
    assert ("warnings" not in restored) == are_keys_readable
    assert len(query(database, "SELECT * FROM access_keys")) == are_keys_readable
    assert texts(database) == [("amber",)]
    assert_consistent(database)


def test_a_lost_database_is_restored_and_reuses_no_revision(workspace, database):
    database.unlink()
    for command in ("check", "backup"):
        assert b"there is no database" in workspace.run(command).stderr
    assert workspace.run("backup", "--list").stdout.endswith(b"/backups/first.db\n")
    assert b"read-only mode" in workspace.run("restore", "first.db", "--mode", "read").stderr
    assert not database.exists()

    assert b"revoke again" in workspace.run("restore", "first.db").stderr

    daemon = workspace.serve()
    assert [daemon.rest("fts", query=word)["total"] for word in ("amber", "birch")] == [1, 0]
    assert daemon.rest("add", collection="notes", key="a.md", contentMd="new")["revision"] > 2


def test_an_emptied_file_neither_passes_the_check_nor_is_backed_up(workspace, database):
    database.write_bytes(b"")
    for command in ("check", "backup"):
        refused = workspace.run(command)
        assert (refused.returncode, b"only an empty file" in refused.stderr) == (1, True)
    workspace.json("restore", "first.db")
    assert texts(database) == [("amber",)]


def test_a_daemon_on_a_damaged_file_says_how_to_restore(workspace, database):
    corrupt_file(database, "links")
    workspace.serve()
    refused = workspace.run("restore", "first.db")
    assert refused.returncode == 1
    assert b"stop every mddbd" in refused.stderr


def test_another_program_s_database_is_not_replaced(workspace, database):
    query(database, "PRAGMA application_id = 7")
    before = database.read_bytes()
    assert b"another program" in workspace.run("restore", "first.db").stderr
    assert database.read_bytes() == before


def test_check_exits_with_1_until_the_problem_is_repaired(workspace, database):
    query(database, "UPDATE documents SET revision_count = 9")
    checked, repaired = workspace.run("check"), workspace.run("check", "--repair")
    assert (checked.returncode, repaired.returncode) == (1, 0)
    assert checked.stdout.decode().splitlines() == [
        "fault: a miscounted history, as in 'a.md' ('en') in collection 'notes'",
        "no document is damaged: run `mddbd check --repair`",
    ]
    assert repaired.stdout.startswith(b"repaired: a miscounted history")


def test_a_command_erases_no_history_that_the_server_would_keep(workspace, database):
    daemon = workspace.serve()
    daemon.rest("delete", collection="notes", key="a.md")
    daemon.stop()
    query(database, "UPDATE documents SET deleted_at = deleted_at - 100 * 86400")
    query(database, "UPDATE changes SET at = at - 100 * 86400")
    changes = query(database, "SELECT * FROM changes")

    assert workspace.run("check").returncode == 0

    assert texts(database) == [("birch",)]
    assert query(database, "SELECT body FROM deltas") == [(1,)]
    assert query(database, "SELECT * FROM changes") == changes


@pytest.fixture
def backup_of_a_folder(workspace):
    """Back up a database with a watched folder, and then change the folder's file."""
    workspace.write({"notes/a.md": "amber"})
    workspace.run("get", "notes", "a.md", MDDB_WATCH="notes=notes")
    backup = Path(workspace.json("backup", "old.db")["backup"])
    workspace.write({"notes/a.md": "birch"})
    return backup


def test_reading_a_backup_gives_what_it_held_and_changes_nothing(workspace, backup_of_a_folder):
    workspace.write({"scratch/.keep": ""})
    before, there = backup_of_a_folder.read_bytes(), ("--db", backup_of_a_folder)
    usual = {"MDDB_WATCH": "notes=notes", "TMPDIR": str(workspace.folder / "scratch")}

    got = workspace.run("get", "notes", "a.md", *there, **usual)
    assert (got.stdout, b"old.db is a backup" in got.stderr) == (b"amber", True)
    assert workspace.json("search", "amber", *there, **usual)["total"] == 1
    assert workspace.json("check", *there, **usual)["faults"] == []
    assert b"amber" in workspace.run("export", "--collection", "notes", *there, **usual).stdout

    assert backup_of_a_folder.read_bytes() == before
    assert list(backup_of_a_folder.parent.iterdir()) == [backup_of_a_folder]
    assert [path.name for path in (workspace.folder / "scratch").iterdir()] == [".keep"]


def test_a_backup_is_checked_in_the_tables_that_reading_it_empties(workspace, backup_of_a_folder):
    query(backup_of_a_folder, "DROP TABLE webhooks")
    [found] = workspace.json("check", "--db", backup_of_a_folder)["faults"]
    assert "the table webhooks is missing" in found["fault"]


@pytest.mark.parametrize("is_stored", [False, True])
async def test_reading_a_backup_embeds_nothing(workspace, backup_of_a_folder, is_stored):
    async with FakeProvider().serving() as provider:
        variables = {f"MDDB_{name.upper()}": value for name, value in provider.settings().items()}
        if is_stored:
            url, variables = variables["MDDB_EMBEDDING_API_URL"], {}
            query(
                backup_of_a_folder,
                "INSERT INTO embedding_configs VALUES "
                f"('c', '', 'voyage', NULL, NULL, NULL, '{url}', NULL, 1, 0, NULL, NULL)",
            )
        search = ("search", "amber", "--db", backup_of_a_folder)
        assert (await asyncio.to_thread(workspace.json, *search, **variables))["total"] == 1
        assert provider.requests == []


def test_a_truncated_backup_is_reported_as_truncated(workspace, backup_of_a_folder):
    backup_of_a_folder.write_bytes(backup_of_a_folder.read_bytes()[:5000])
    refused = workspace.run("get", "notes", "a.md", "--db", backup_of_a_folder)
    assert b"old.db is damaged or cut short" in refused.stderr


@pytest.mark.parametrize("command", [("restore", "old.db"), ("copy", "backups/old.db", "mddb.db")])
def test_a_database_restored_from_a_backup_watches_its_folder(
    workspace, backup_of_a_folder, command
):
    (workspace.folder / "mddb.db").unlink()
    assert workspace.run(*command).returncode == 0
    assert workspace.run("get", "notes", "a.md").stdout == b"birch"


def test_the_side_files_of_a_backup_are_not_listed(workspace, backup_of_a_folder):
    workspace.write({f"backups/old.db{suffix}": "" for suffix in (".lock", ".claim", "-wal")})
    assert [entry["name"] for entry in workspace.json("backup", "--list")["backups"]] == ["old.db"]


def test_a_damaged_database_of_an_older_format_keeps_its_keys_through_a_restore(workspace):
    old = sample_path(1).read_bytes()
    workspace.write({"mddb.db": old, "backups/first.db": old})
    database = workspace.folder / "mddb.db"
    query(database, "PRAGMA journal_mode = WAL")
    query(database, "UPDATE access_keys SET label = 'since the backup'")
    query(database, "DELETE FROM store")

    workspace.json("restore", "first.db")

    assert set(query(database, "SELECT label, parent_hash FROM access_keys")) == {
        ("since the backup", None)
    }
