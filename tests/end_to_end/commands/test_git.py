import json

from tests.support import wire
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


def test_an_agent_finds_a_new_repository_at_once_and_its_last_write_is_pushed(workspace):
    upstream = Upstream(workspace.folder / "upstream")
    upstream.push({"guide.md": GUIDE})
    calls = [
        wire.tool("full_text_search", query="estuary"),
        wire.tool("add_document", collection="docs", key="new.md", content_md="New"),
    ]
    messages = (wire.stateless("tools/call", call, id=id) for id, call in enumerate(calls))
    stdin = b"".join(wire.as_bytes(message) + b"\n" for message in messages)
    served = workspace.run(
        "stdio", "--git", "docs=upstream/remote.git", "--write-back", stdin=stdin
    )
    results = {
        reply["id"]: reply["result"] for reply in map(json.loads, served.stdout.splitlines())
    }
    assert "guide.md" in wire.text_of(results[0])
    assert upstream.read("new.md") == "New"


def test_connect_names_the_repository_without_its_credential(workspace):
    url = "https://bot:hunter2@host.test/a.git#v1:docs"
    finished = workspace.run("connect", "cursor", "--git", f"docs={url}", "--db", "a.db")
    assert b"hunter2" not in finished.stdout + finished.stderr
    arguments = json.loads(finished.stdout)["mcpServers"]["docs"]["args"]
    assert arguments[-2:] == ["--git", "docs=https://host.test/a.git#v1:docs"]
