import json
import os
from pathlib import Path

import pytest

from tests.support.processes import Workspace

CASES = Path(__file__).parents[2] / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text("utf-8"))
IMPORT = ("import", "notes", "--collection", "notes")


def counts(report):
    return [report[name] for name in ("added", "updated", "unchanged", "failed")]


@pytest.fixture(scope="module")
def loaded_cases(tmp_path_factory):
    with Workspace(tmp_path_factory.mktemp("cases")) as workspace:
        warnings = workspace.run("import", CASES / "files", "--collection", "cases").stderr.decode()
        yield workspace.serve(), warnings.splitlines()


@pytest.mark.parametrize("key", EXPECTED)
def test_real_world_encodings_and_line_endings_are_imported(loaded_cases, key):
    daemon, warnings = loaded_cases
    expected = EXPECTED[key]
    warning = next((line for line in warnings if f" {key}: " in line), None)
    if "warning" in expected:
        assert expected["warning"] in warning if expected["warning"] else warning is None
    if not (warning and expected.get("or_warning", "\0") in warning):
        document = daemon.rest("get", collection="cases", key=key)
        assert document["title"] == expected.get("title", document["title"])
        assert document["meta"].items() >= expected.get("meta", {}).items()
    for word in expected.get("find", ()):
        hits = daemon.rest("fts", collection="cases", query=word)["results"]
        assert key in [hit["document"]["key"] for hit in hits]


@pytest.mark.parametrize("has_owner", [False, True])
def test_import_search_and_get(workspace, has_owner):
    text = b"# Tides\r\n\r\nThe estuary floods.\r\n"
    workspace.write({"notes/sea/tides.md": text, "notes/b.MD": "Two", "notes/c.txt": "no"})
    workspace.write({"notes/.trash/old.md": "no", "notes/._b.md": b"\xff"})
    if has_owner:
        workspace.serve()

    assert counts(workspace.json(*IMPORT)) == [2, 0, 0, 0]
    workspace.write({"notes/b.MD": "Changed"})
    assert workspace.run(*IMPORT).stdout == b"notes: 0 added, 1 updated, 1 unchanged, 0 failed\n"

    printed = workspace.run("search", "flooding", "estuary").stdout.decode()
    assert "Tides  notes sea/tides.md" in printed
    assert "The estuary floods." in printed
    assert workspace.run("get", "notes", "sea/tides.md").stdout == text
    assert workspace.json("get", "sea/tides.md", "--collection", "notes")["revision"] == 2

    missing = workspace.run("get", "notes", "absent.md")
    assert (missing.returncode, missing.stdout) == (1, b"")
    assert b"not found" in missing.stderr


def test_importing_again_keeps_explicit_meta(workspace):
    daemon = workspace.serve()
    workspace.write({"notes/a.md": "old"})
    workspace.run(*IMPORT)
    daemon.rest("add", collection="notes", key="a.md", contentMd="old", meta={"mine": "kept"})
    workspace.write({"notes/a.md": "---\nfrom: file\n---\n"})
    workspace.run(*IMPORT)
    meta = daemon.rest("get", collection="notes", key="a.md")["meta"]
    assert meta == {"from": ["file"], "mine": ["kept"]}


def test_a_file_that_fails_is_named_and_the_rest_are_imported(workspace):
    workspace.write({"notes/good.md": "ok", "notes/big.md": "x" * 101, "secret.md": "outside"})
    workspace.write({"notes/latin.md": b"caf\xe9", os.fsdecode(b"notes/\xff.md"): "x"})
    (workspace.folder / "notes/escape.md").symlink_to("../secret.md")
    (workspace.folder / "notes/dangling.md").symlink_to("absent.md")
    (workspace.folder / "notes/up").symlink_to("..")
    os.mkfifo(workspace.folder / "notes/pipe.md")
    finished = workspace.run(*IMPORT, "--json", MDDB_MAX_DOCUMENT_BYTES="100")
    assert (finished.returncode, counts(json.loads(finished.stdout))) == (1, [1, 0, 0, 6])
    assert b"up: not followed" in finished.stderr
    for cause in ("big.md", "encoding", "out of the folder", "No such file", "regular", r"\udcff"):
        assert cause in finished.stderr.decode()


def test_a_document_cannot_send_control_sequences_to_the_terminal(workspace):
    workspace.write({"notes/\x1b[2J.md": "# \x1b]0;title\x07\n\nword \x1b[31m"})
    workspace.run(*IMPORT)
    printed = workspace.run("search", "word").stdout
    assert rb"\x1b[2J.md" in printed
    assert b"\x1b" not in printed


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        (("search", "word"), "there is no database"),
        (("import", ".", "--collection", "c"), "no Markdown file"),
        (("import", ".", "--collection", ""), "must not be empty"),
        (("import", ".", "--collection", "c", "--mode", "read"), "read-only"),
        (("get", "only-a-key"), "one collection and one key"),
    ],
)
def test_a_usage_error_creates_no_database(workspace, arguments, says):
    finished = workspace.run(*arguments)
    assert finished.returncode != 0
    assert says in finished.stderr.decode()
    assert list(workspace.folder.iterdir()) == []


def test_an_outline_longer_than_a_page_is_printed_whole(workspace):
    workspace.write({"long.md": "".join(f"# {n}\n" for n in range(201))})
    workspace.run("import", "long.md", "--collection", "notes")
    printed = workspace.run("get", "notes", "long.md", "--outline", MDDB_MAX_PAGE_SIZE="200").stdout
    assert [int(line.split()[2]) for line in printed.splitlines()] == list(range(201))


def test_the_command_summaries_in_the_help_are_not_truncated(workspace):
    commands = workspace.run("--help").stdout.decode().partition("Commands:")[2]
    assert "import" in commands
    assert "..." not in commands
