"""Watched folders, from the command line."""

from tests.support.waiting import eventually_sync

TEXT = "# Tides\n\nIntro.\n\n## Spring\n\nThe estuary floods.\n"


def test_a_daemon_watches_the_folder_that_holds_its_database(workspace):
    workspace.write({"a.md": TEXT})
    daemon = workspace.serve("--watch", "notes=.", "--lang", "de", "--write-back")
    eventually_sync(lambda: daemon.rest("fts", query="estuary")["total"])
    workspace.write({"new/b.md": "lagoon"})
    eventually_sync(lambda: daemon.rest("fts", query="lagoon")["total"])
    assert daemon.rest("add", collection="notes", key="c.md", contentMd="mine")["lang"] == "de"
    assert (workspace.folder / "c.md").read_text() == "mine"
    assert (daemon.stop(), daemon.log.read_text()) == (0, "")


def test_a_command_answers_from_the_files_as_they_are_now(workspace):
    workspace.write({"notes/a.md": TEXT, "more/b.md": "b"})
    assert workspace.json("search", "estuary", MDDB_WATCH="notes=notes")["total"] == 1
    workspace.write({"notes/a.md": "changed"})
    assert workspace.run("get", "notes", "a.md").stdout == b"changed"

    past = ("get", "notes", "a.md", "--revision", "1")
    assert workspace.run(*past, "--section", "spring").stdout == TEXT[17:].encode()
    outline = workspace.run(*past, "--outline").stdout.decode()
    assert [line.split()[:3] for line in outline.splitlines()] == [
        ["1-7", "#", "Tides"],
        ["5-7", "##", "Spring"],
    ]

    load = ("import", "more", "--collection", "notes")
    assert b"--write-back" in workspace.run(*load).stderr
    assert workspace.run("--watch", "notes=", *load).returncode == 0
    assert not (workspace.folder / "notes/b.md").exists()


def test_a_folder_that_does_not_exist_stops_startup(workspace):
    finished = workspace.run("stdio", "--watch", "notes=typo")
    assert (finished.returncode, finished.stdout) == (1, b"")
    assert b"no such folder" in finished.stderr


def test_import_honours_gitignore_unless_the_file_is_named(workspace):
    workspace.write({"notes/a.md": "a", "notes/build/b.md": "b", "notes/.gitignore": "build/"})
    assert workspace.json("import", "notes", "--collection", "c")["added"] == 1
    assert workspace.json("import", "notes/build/b.md", "--collection", "c")["added"] == 1
