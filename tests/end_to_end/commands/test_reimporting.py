"""Importing again: what is replaced, named, kept and deleted."""

import json

INTO = ("--collection", "c")


def texts(workspace):
    lines = map(json.loads, workspace.run("export", *INTO).stdout.splitlines())
    return {line["key"]: line["contentMd"] for line in lines}


def named(report, words):
    return [warning.partition(":")[0] for warning in report["warnings"] if words in warning]


def test_pruning_deletes_only_the_unedited_documents_of_its_own_folder(workspace):
    own = {f"a/{name}.md": name for name in ("gone", "edited", "tagged", "moved", "both", "same")}
    workspace.write(own | {"a/page.txt": "page", "b/both.md": "both", "b/other.md": "other"})
    daemon = workspace.serve()
    daemon.rest("add", collection="c", key="same.md", contentMd="same")
    workspace.run("import", "a", *INTO, "--convert")
    workspace.run("import", "b", *INTO)
    daemon.rest("add", collection="c", key="edited.md", contentMd="mine")
    daemon.rest("add", collection="c", key="tagged.md", contentMd="tagged", meta={"by": "me"})
    daemon.rest("move", collection="c", key="moved.md", newKey="elsewhere.md")
    for name in own:
        (workspace.folder / name).unlink()
    workspace.write({"a/new.md": "new"})

    report = workspace.json("import", "a", *INTO)
    assert named(report, "--prune") == ["both.md", "edited.md", "gone.md", "tagged.md"]
    before = texts(workspace)
    assert "gone.md" in before

    report = workspace.json("import", "a", *INTO, "--prune")
    assert named(report, "--overwrite") == ["edited.md", "tagged.md"]
    assert before.keys() - texts(workspace).keys() == {"gone.md"}

    daemon.rest("add", collection="c", key="gone.md", contentMd="added again")
    assert workspace.json("import", "a", *INTO, "--prune", "--overwrite")["deleted"] == 2
    assert before.keys() - texts(workspace).keys() == {"edited.md", "tagged.md"}


def test_an_edit_is_overwritten_only_on_request(workspace):
    line = json.dumps({"key": "a.md", "lang": "en", "contentMd": "exported"})
    workspace.write({"notes/a.md": "file", "old.ndjson": line})
    daemon = workspace.serve()
    for path, text in {"notes": "file", "notes/a.md": "file", "old.ndjson": "exported"}.items():
        daemon.rest("add", collection="c", key="a.md", contentMd="mine")
        report = workspace.json("import", path, *INTO)
        assert (report["kept"], report["updated"]) == (1, 0)
        assert "a.md" in report["warnings"][0]
        assert workspace.json("import", path, *INTO, "--overwrite")["updated"] == 1
        assert daemon.rest("get", collection="c", key="a.md")["contentMd"] == text


def test_a_newly_ignored_file_is_deleted_until_its_rule_is_removed(workspace):
    workspace.write({"notes/secret.md": "hunter2", "notes/named.md": "named"})
    workspace.write({"notes/.gitignore": "named.md"})
    workspace.serve()
    workspace.run("import", "notes", *INTO)
    workspace.run("import", "notes/named.md", *INTO)
    workspace.write({"notes/.gitignore": "*.md"})
    assert workspace.json("import", "notes", *INTO)["deleted"] == 1
    assert texts(workspace) == {"named.md": "named"}
    past = ("get", "c", "secret.md", "--revision", "1")
    assert workspace.run(*past).stdout == b""
    workspace.write({"notes/.gitignore": "named.md"})
    workspace.run("import", "notes", *INTO)
    assert workspace.run(*past).stdout == b"hunter2"


def test_an_ignored_file_is_deleted_despite_api_edits_and_returns_as_it_was(workspace):
    names = ("tagged", "edited", "moved", "deleted")
    workspace.write({f"notes/{name}.md": name for name in names})
    daemon = workspace.serve()
    workspace.run("import", "notes", *INTO)
    daemon.rest("add", collection="c", key="tagged.md", contentMd="tagged", meta={"by": "me"})
    daemon.rest("add", collection="c", key="edited.md", contentMd="mine")
    daemon.rest("move", collection="c", key="moved.md", newKey="elsewhere.txt")
    daemon.rest("delete", collection="c", key="deleted.md", lang="en")
    workspace.write({"notes/.gitignore": "*.md"})
    assert workspace.json("import", "notes", *INTO)["deleted"] == 3
    assert texts(workspace) == {}
    assert workspace.run("get", "c", "elsewhere.txt", "--revision", "3").stdout == b""

    workspace.write({"notes/.gitignore": ""})
    assert named(workspace.json("import", "notes", *INTO), "kept") == ["deleted.md"]
    assert texts(workspace).keys() == {"tagged.md", "edited.md", "elsewhere.txt"}
    assert daemon.rest("get", collection="c", key="tagged.md")["meta"] == {"by": ["me"]}


def test_two_spellings_of_one_name_do_not_overwrite_each_other(workspace):
    workspace.write({"notes/cafe\u0301.md": "first", "notes/caf\xe9.md": "second"})
    if len(list((workspace.folder / "notes").iterdir())) == 2:
        [error] = workspace.json("import", "notes", *INTO)["errors"]
        assert "Unicode normalization" in error
    assert workspace.run("import", "notes/caf\xe9.md", *INTO, "--prune").returncode == 2


def test_language_folders_are_detected_unless_a_language_is_given(workspace):
    workspace.write({"site/a.md": "en", "site/pt-br/a.md": "pt", "site/it/vpn.md": "en"})
    daemon = workspace.serve()

    def keys_in(*langs):
        return [found["key"] for found in daemon.rest("search", collection="c", langs=langs)]

    workspace.run("import", "site", *INTO, "--lang", "en")
    assert keys_in("pt") == []
    assert workspace.json("import", "site", *INTO, "--prune")["unchanged"] == 3
    assert (keys_in("pt", "it"), keys_in("en")) == (["pt-br/a.md"], ["a.md", "it/vpn.md"])
