import json

from tests.support.git import GUIDE, Upstream


def test_a_command_fetches_before_it_reads_and_pushes_before_it_exits(workspace):
    upstream = Upstream(workspace.folder / "upstream")
    upstream.push({"guide.md": GUIDE})
    found = workspace.run("search", "estuary", MDDB_GIT="docs=upstream/remote.git")
    assert b"guide.md" in found.stdout, found.stderr
    replace = ("replace", "floods", "drains", "--collection", "docs")
    assert b"--write-back" in workspace.run(*replace).stderr
    workspace.run(*replace, MDDB_WRITE_BACK="true")
    assert upstream.read("guide.md") == GUIDE.replace("floods", "drains")


def test_connect_names_the_repository_without_its_credential(workspace):
    url = "https://bot:hunter2@host.test/a.git#v1:docs"
    finished = workspace.run("connect", "cursor", "--git", f"docs={url}", "--db", "a.db")
    assert b"hunter2" not in finished.stdout + finished.stderr
    arguments = json.loads(finished.stdout)["mcpServers"]["docs"]["args"]
    assert arguments[-2:] == ["--git", "docs=https://host.test/a.git#v1:docs"]
