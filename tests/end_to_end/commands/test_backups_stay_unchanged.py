"""No command or server changes a backup, or leaves a file beside it."""

import shutil
import urllib.error

import pytest

from storage.db.schema import MIGRATIONS, for_postgres
from tests.support.format_samples import NOTES, SECOND, sample_path
from tests.support.postgres import query_postgres
from tests.support.storage import query

HIVES = NOTES | {"key": "hives.md", "lang": "en"}
GET = ("get", "notes", "hives.md", "--lang", "en")
BACKUP = "backups/b1.db"


def state_of(folder):
    return {
        path.name: (path.read_bytes(), path.stat().st_mode, path.stat().st_ctime_ns)
        for path in folder.iterdir()
    }


@pytest.fixture
def backup(workspace):
    """A backup in the first format, which must be the same after the test."""
    workspace.write({BACKUP: sample_path(1).read_bytes(), "notes/new.md": "new"})
    before = state_of(workspace.folder / "backups")
    yield workspace.folder / BACKUP
    workspace.close()
    assert state_of(workspace.folder / "backups") == before


@pytest.mark.parametrize(
    "command",
    [
        "",
        "stdio",
        "import notes --collection new",
        "backup",
        "restore b0.db",
        "check --repair",
        "keys create",
        "keys revoke 1234abcd",
    ],
)
def test_any_command_that_could_write_to_a_backup_is_refused(workspace, backup, command):
    refused = workspace.run(*command.split(), "--db", BACKUP)
    assert (refused.returncode, b"b1.db is a backup" in refused.stderr) == (1, True)


def test_the_temporary_copy_of_a_backup_is_not_rewritten(workspace, backup):
    finished = workspace.run(*GET, "--db", BACKUP, MDDB_LOG_LEVEL="info")
    assert (finished.returncode, b"rewriting" in finished.stderr) == (0, False)


def test_one_writable_port_is_enough_to_be_refused(workspace, backup):
    assert b"is a backup" in workspace.run("--mode=read", "--db", BACKUP, MDDB_MCP_MODE="wr").stderr


def test_a_backup_cannot_be_an_output_target(workspace, backup):
    workspace.json("import", "notes", "--collection", "new")
    for command in (
        ("copy", "mddb.db", BACKUP),
        ("export", BACKUP, "--collection", "new", "--force"),
    ):
        assert b"is a backup" in workspace.run(*command).stderr


def test_read_mode_serves_a_backup_as_it_was_made(workspace, backup):
    workspace.write({"scratch/.keep": ""})
    daemon = workspace.serve(
        *("--mode", "read", "--db", BACKUP, "--watch", "new=notes"),
        MDDB_DELETED_RETENTION="0",
        TMPDIR=str(workspace.folder / "scratch"),
    )
    assert daemon.rest("get", **HIVES)["contentMd"] == SECOND
    assert daemon.rest("revisions", **NOTES, key="gone.md")["revisions"]
    stats = daemon.rest("stats")
    assert stats["databasePath"] == BACKUP
    assert {"new", "jobs"}.isdisjoint(row["name"] for row in stats["collections"])
    with pytest.raises(urllib.error.HTTPError, match="403"):
        daemon.rest("add", **NOTES, key="a.md", contentMd="a")
    assert daemon.stop() == 0
    assert [path.name for path in (workspace.folder / "scratch").iterdir()] == [".keep"]


def test_stdio_in_read_mode_opens_a_backup(workspace, backup):
    served = workspace.run("stdio", "--db", BACKUP, MDDB_MCP_MODE="read")
    assert (served.returncode, b"a temporary copy is read" in served.stderr) == (0, True)


@pytest.mark.parametrize("depth", [1, 4])
def test_a_backup_is_read_under_a_long_tmpdir(workspace, backup, depth):
    (scratch := workspace.folder.joinpath(*["t" * 200] * depth)).mkdir(parents=True)
    assert workspace.run(*GET, "--db", BACKUP, TMPDIR=str(scratch)).stdout.decode() == SECOND


def test_a_renamed_backup_is_still_recognized(workspace, backup):
    shutil.copy(backup, workspace.folder / "december.db")
    assert b"mddbd copy BACKUP NEW" in workspace.run("--db", "december.db").stderr


@pytest.mark.parametrize("name", ["mddb.db", "served-before.db"])
def test_a_backup_that_was_copied_into_place_becomes_live(workspace, backup, name):
    workspace.serve("--db", name).process.kill()
    workspace.close()
    shutil.copy(backup, workspace.folder / name)
    assert b"belongs to the database that it replaced" in workspace.run("--db", name).stderr
    (workspace.folder / f"{name}-wal").unlink()
    if name == "mddb.db":
        (workspace.folder / "mddb.db.lock").unlink()

    daemon = workspace.serve("--db", name, MDDB_BACKUP_DIR="kept")
    assert (workspace.folder / "kept/before-first-start.db").read_bytes() == backup.read_bytes()
    assert daemon.rest("get", **HIVES)["contentMd"] == SECOND
    daemon.rest("add", **NOTES, key="a.md", contentMd="a")


def test_copying_an_older_backup_or_a_copy_leaves_only_the_target(workspace, backup):
    workspace.json("copy", BACKUP, "copies/one.db")
    workspace.json("copy", "copies/one.db", "copies/two.db")
    assert sorted(state_of(workspace.folder / "copies")) == ["one.db", "two.db"]
    assert workspace.run(*GET, "--db", "copies/two.db").stdout.decode() == SECOND


def test_a_live_database_of_an_older_format_is_not_migrated_by_a_copy(workspace):
    workspace.write({"old.db": sample_path(1).read_bytes()})
    query(old := workspace.folder / "old.db", "PRAGMA journal_mode = WAL")
    before = old.read_bytes()
    workspace.json("copy", old, "new.db")
    assert b"holds data" in workspace.run("copy", "new.db", old).stderr
    assert old.read_bytes() == before


def test_postgres_of_an_older_format_is_copied_and_not_migrated(workspace, postgres):
    query_postgres(
        postgres.url(),
        *for_postgres(MIGRATIONS[:1]),
        "CREATE TABLE mddbd_format (version int PRIMARY KEY)",
        "INSERT INTO mddbd_format VALUES (1)",
        "INSERT INTO stop_words VALUES ('notes', 'buzz')",
    )
    workspace.json("copy", postgres.url(), "new.db")
    assert query(workspace.folder / "new.db", "SELECT * FROM stop_words") == [("notes", "buzz")]
    assert query_postgres(postgres.url(), "SELECT * FROM mddbd_format") == [[(1,)]]
