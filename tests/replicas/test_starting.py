import pytest

from tests.support.postgres import query_postgres


def startup_error(fleet, *arguments, **variables):
    finished = fleet.workspace(1).run(*arguments, **fleet.variables | variables)
    assert finished.returncode
    assert b"Traceback" not in finished.stderr
    return finished.stderr.decode()


def test_commands_work_without_a_daemon_and_beside_one(fleet):
    here, there = fleet.workspace(1), fleet.workspace(2)
    here.write({"in/a.md": "# Nul\n\nbefore\0after"})
    assert here.json("import", "in", "--collection", "notes", **fleet.variables)["added"] == 1

    fleet.start(2)
    assert there.json("search", "after", **fleet.variables)["totalMatches"] == 1
    assert there.run("get", "notes", "a.md", **fleet.variables).stdout.endswith(b"before\0after")
    assert there.run("health", **fleet.variables).stdout == b"healthy\n"
    assert not (here.folder / "mddb.db").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda url, secret: url.replace(secret, f"{secret}x"), "refuses the URL's user"),
        (lambda url, secret: url.replace(secret, f"{secret}/#"), "percent-encoded"),
        (lambda url, _: url.replace("/postgres?", "/other?"), "no database of the URL's name"),
        (lambda url, _: url.replace("=disable", "=perhaps"), "malformed"),
        (lambda url, _: f"{url}x", "no schema in the search_path"),
    ],
)
def test_a_bad_url_is_explained_and_not_quoted(fleet, postgres, change, cause):
    secret = postgres.cluster.password
    message = startup_error(fleet, MDDB_DATABASE_URL=change(postgres.url(), secret))
    assert cause in message
    assert secret not in message


def test_other_tables_are_left_alone(fleet, postgres):
    query_postgres(postgres.url(), "CREATE TABLE users (id int)")
    assert "another program has tables" in startup_error(fleet)
    tables = "SELECT CAST(tablename AS text) FROM pg_tables WHERE schemaname = current_schema()"
    assert query_postgres(postgres.url(), tables) == [[("users",)]]


def test_a_newer_format_is_refused(fleet, postgres):
    fleet.workspace(1).json("keys", "list", **fleet.variables)
    query_postgres(postgres.url(), "INSERT INTO mddbd_format VALUES (99)")
    assert "upgrade mddbd" in startup_error(fleet)


def test_a_folder_cannot_be_watched(fleet, tmp_path):
    (notes := tmp_path / "notes").mkdir()
    assert "cannot watch" in startup_error(fleet, "--watch", f"notes={notes}")
