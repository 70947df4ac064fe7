"""The commands that only read: they import little, and act the same with or without a daemon."""

import json
import os
import re
import signal
import subprocess
from contextlib import ExitStack

import pytest

from mddbd.cli import main
from mddbd.cli.catalogue import COMMANDS
from tests.support.processes import COMMAND, Workspace
from tests.support.waiting import TIMEOUT

HEAVY = re.compile(r"(aiohttp|numpy|whoosh|aiosqlite|mcp_endpoint|mddbd\.operations)\b")
FILES = {
    "notes/a.md": "---\nweight: 1.0e+20\n---\n# Ámber\n\namber \x1b resin\n\n## Uses\n\nbeads\n",
    **{f"notes/long/{number}.md": "a line of resin, " * 9 + "\nresin\n" * 900 for number in "123"},
}
READS = [
    ["search", "amber"],
    ["search", "ambre", "--format", "passages"],
    ["search", "beads", "--max-chars", "500", "--json"],
    ["search", "amber", "--limit", "5000"],
    ["search", "amber", "--offset", "-1"],
    ["search", os.fsdecode(b"\xff")],
    ["get", "notes", "a.md", "--json"],
    ["get", "notes", "a.md", "--outline"],
    ["get", "notes", "missing.md"],
    ["grep", "resin"],
    ["grep", "absent"],
    ["ls", "notes", "--depth", "2"],
]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """Yield a workspace with a daemon, and what each of `READS` gave before that started."""
    with Workspace(tmp_path_factory.mktemp("quick")) as workspace:
        workspace.write(FILES | {"other/b.md": "jade"})
        workspace.json("import", "notes", "--collection", "notes")
        alone = [outcome(workspace.run(*arguments)) for arguments in READS]
        yield workspace, workspace.serve(MDDB_FTS_TIMEOUT="9s"), alone


def outcome(finished):
    return finished.returncode, finished.stdout, finished.stderr


def run_listing_imports(workspace, *arguments, **variables):
    finished = workspace.run(*arguments, PYTHONPROFILEIMPORTTIME="1", **variables)
    modules = re.findall(r"^import time:.*\| +(\S+)$", finished.stderr.decode(), re.MULTILINE)
    assert "click" in modules
    return finished, list(filter(HEAVY.match, modules))


def test_a_daemon_changes_no_output_error_or_status(served):
    workspace, _, alone = served
    assert [status for status, _, _ in alone] == [0, 0, 0, 0, 2, 2, 0, 0, 1, 0, 1, 0]
    assert [outcome(workspace.run(*arguments)) for arguments in READS] == alone


@pytest.mark.parametrize(
    "command",
    ["search amber", "get notes a.md", "grep resin", "ls notes", "health", "--help", "--version"],
)
def test_a_quick_command_imports_no_operation_and_no_large_library(served, command):
    finished, heavy = run_listing_imports(served[0], *command.split())
    assert (finished.returncode, bool(finished.stdout), heavy) == (0, True, [])


def test_a_thin_client_binds_folders_and_compares_settings_with_the_owner(served):
    workspace = served[0]
    workspace.write({"quick.yaml": "fts: {timeout: 1s}\nwatch: {folders: {other: other}}"})
    finished, heavy = run_listing_imports(workspace, "get", "other", "b.md", "-c", "quick.yaml")
    assert (finished.stdout, heavy) == (b"jade", [])
    assert finished.stderr.count(b"MDDB_FTS_TIMEOUT is 1.0 here") == 1
    refused = workspace.run("ls", MDDB_DELETED_RETENTION="90d")
    assert (refused.returncode, refused.stdout) == (1, b"")
    assert b"restart that process with this value" in refused.stderr


def test_grep_continues_when_the_daemon_is_killed_between_pages(workspace):
    workspace.write({f"notes/{number}.md": f"resin {'x' * 200}\n" * 900 for number in range(4)})
    workspace.json("import", "notes", "--collection", "notes")
    daemon = workspace.serve()
    with ExitStack() as stack:
        options = {"cwd": workspace.folder, "env": workspace.environment()}
        grep = subprocess.Popen([COMMAND, "grep", "resin"], stdout=subprocess.PIPE, **options)
        stack.enter_context(grep)
        stack.callback(grep.kill)
        lines = [grep.stdout.readline()]  # The pipe is too small for the rest.
        daemon.process.send_signal(signal.SIGKILL)
        lines += grep.stdout.readlines()
        assert grep.wait(TIMEOUT) == 0
    assert len(lines) == len(set(lines)) == 3600


def test_health_prints_what_rest_returns(served):
    workspace, daemon, _ = served
    assert json.loads(workspace.run("health", "--json").stdout) == daemon.rest("health")


def test_the_table_of_commands_has_the_first_paragraph_of_each_help():
    for name, (_, summary) in COMMANDS.items():
        command = main.commands[name]
        assert (command.name, command.help.split("\n\n")[0].split()) == (name, summary.split())
