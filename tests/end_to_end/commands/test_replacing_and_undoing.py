import pytest

from tests.support.folders import files_in

FILES = {"a.md": "- [ ] Call\r\n", "b.md": "Nothing to do."}


@pytest.mark.sqlite_only("only SQLite has folders")
def test_a_replace_in_a_folder_is_undone_from_the_command_line(workspace):
    workspace.write({f"notes/{key}": text for key, text in FILES.items()})
    replace = ("replace", "- [ ]", "Done:", "--collection", "notes", "--watch", "notes=notes")
    assert b"--write-back" in workspace.run(*replace).stderr
    assert workspace.run(*replace, "--write-back").stdout.decode().splitlines() == [
        "a.md | 1",
        "Documents: 1, matches: 1. To take it back: mddbd undo --change-set 3",
    ]
    assert files_in(workspace.folder / "notes")["a.md"] == "Done: Call\r\n"
    undone = workspace.run("undo", "10m", "--author", "mddbd-cli", "--write-back")
    assert undone.stdout.startswith(b"notes a.md | updated +1 -1\n")
    assert files_in(workspace.folder / "notes") == FILES
