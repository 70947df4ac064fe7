"""Each everyday job on a real vault takes one tool call, and is about as terse as the shell."""

import subprocess
import tarfile

import pytest
from mcp import Client

from tests.support.git import git
from tests.support.waiting import eventually_sync

HEADING = "Contact Obsidian support"
NOTES = ["Home.md", "Plugins/Backlinks.md"]
LOOKUPS = {
    "git grep -nF -e '- [ ]'": ("grep_documents", {"pattern": "- [ ]"}),
    "git grep -nIE 'Ctrl\\+[A-Z]'": ("grep_documents", {"pattern": r"Ctrl\+[A-Z]", "regex": True}),
    "git grep -lIi canvas": (
        "grep_documents",
        {"pattern": "canvas", "ignore_case": True, "output": "keys"},
    ),
    "git ls-files '*.md'": ("browse_documents", {"depth": 9}),
    "git grep -E '^mobile: false'": (
        "search_documents",
        {"filter": {"mobile": {"in": "false"}}, "fields": ["mobile"], "limit": 100},
    ),
    f"cat {' '.join(NOTES)}": ("get_document", {"keys": NOTES}),
}
WRITES = [
    (
        "edit_document",
        {"key": "Home.md", "edits": [{"action": "set_property", "name": "draft", "value": "yes"}]},
    ),
    ("replace_text", {"find": "Command palette", "text": "Command menu", "key_prefix": "User"}),
    (
        "edit_document",
        {
            "key": "Help and support.md",
            "edits": [{"action": "rename_section", "section": HEADING, "text": "Write to us"}],
        },
    ),
    ("move_document", {"key": "Teams/", "new_key": "Business/"}),
]


@pytest.fixture
def vault(outside_data, tmp_path):
    with tarfile.open(outside_data / "corpus" / "obsidian-help.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    folder = tmp_path / "obsidian-help"
    git(folder, "init", "--quiet")
    commit_changes(folder)
    return folder


def is_watching(daemon):
    return [each["folder"]["state"] for each in daemon.rest("stats")["collections"]] == ["watching"]


def commit_changes(vault):
    """Commit whatever changed, and return its `git diff --stat`."""
    git(vault, "add", "--all")
    stat = git(vault, "diff", "--cached", "--stat")
    git(vault, "commit", "--quiet", "--message", "Change")
    return stat.encode()


def assert_terse(result, shell_output):
    text = result.content[0].text
    assert not result.is_error, text
    assert shell_output
    assert len(text.encode()) <= 1.5 * len(shell_output) + 300, text


async def test_results_are_about_as_short_as_the_output_of_the_shell(workspace, vault):
    daemon = workspace.serve("--watch", f"vault={vault}", "--write-back")
    eventually_sync(lambda: is_watching(daemon))
    original = git(vault, "rev-parse", "HEAD").strip()
    async with Client(daemon.mcp_url) as client:

        async def call(tool, arguments):
            return await client.call_tool(tool, {"collection": "vault"} | arguments)

        for command, lookup in LOOKUPS.items():
            found = await call(*lookup)
            assert_terse(found, subprocess.check_output(command, shell=True, cwd=vault))
            assert not found.structured_content.keys() & {"truncated", "next_offset"}

        orphans = await call("get_links", {"kind": "orphans"})
        assert_terse(orphans, "\n".join(orphans.structured_content["orphans"]).encode())

        for write in WRITES:
            assert_terse(await call(*write), commit_changes(vault))
        assert_terse(await call("undo_changes", {"since": "10m"}), commit_changes(vault))
    assert git(vault, "diff", original) == ""
