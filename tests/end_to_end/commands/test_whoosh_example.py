"""The manual's Whoosh example runs, as written, on a database that the real command made."""

import re
import subprocess
import sys
from pathlib import Path

MANUAL = Path(__file__).parents[3] / "docs" / "fulltext-search.md"


def run_example(workspace):
    section = MANUAL.read_text("utf-8").partition("## The Whoosh index\n")[2]
    code = re.search(r"```python\n(.*?)```", section, re.S)[1]
    finished = subprocess.run(
        [sys.executable, "-c", code], cwd=workspace.folder, capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stderr
    return {tuple(line.split()[:2]) for line in finished.stdout.splitlines()}


def test_the_example_finds_what_mddbd_finds_after_an_import_and_after_a_clean_stop(workspace):
    workspace.write(
        {
            "notes/a.md": "Apple Backups run nightly",
            "notes/b.md": "Restoring a snapshot",
            "notes/c.md": "The backup of an apple",
        }
    )
    assert workspace.run("import", "notes", "--collection", "notes").returncode == 0
    assert run_example(workspace) == {("notes", "a.md"), ("notes", "b.md")}

    daemon = workspace.serve()
    assert run_example(workspace) == {("notes", "a.md"), ("notes", "b.md")}
    daemon.rest("add", collection="notes", key="b.md", contentMd="Nothing now")
    daemon.rest("add", collection="more", key="d.md", contentMd="One apple backup")
    results = daemon.rest("fts", query='"apple backups" OR restor*', mode="expression")["results"]
    assert daemon.stop() == 0

    expected = {(hit["document"]["collection"], hit["document"]["key"]) for hit in results}
    assert run_example(workspace) == expected == {("notes", "a.md"), ("more", "d.md")}
