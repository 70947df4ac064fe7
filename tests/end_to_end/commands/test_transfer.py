"""`mddbd export`, and `mddbd import` of an export."""

import json
import zipfile

import pytest

INTO = ("--collection", "blog")
HELLO = {
    "id": "blog|hello|en_gb",
    "key": "Hello",
    "lang": "en_GB",
    "meta": {"tag": ["a", "b"]},
    "contentMd": "# Żółć 🐝\r\n\u2028",
    "addedAt": 1_700_000_000,
    "updatedAt": 1_700_000_500,
    "expiresAt": 4_000_000_000,
}
BARE = {"key": "b", "lang": "de", "meta": None, "contentMd": "", "addedAt": 5.0, "updatedAt": 5}


def ndjson(*documents, end="\n"):
    return "".join(json.dumps(document, ensure_ascii=False) + end for document in documents)


def exported(workspace, *arguments, **variables):
    lines = workspace.run("export", *INTO, *arguments, **variables).stdout.splitlines()
    return list(map(json.loads, lines))


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\n"), ("utf-16", "\r\n")])
def test_an_export_of_mddb_is_imported_with_its_timestamps(workspace, encoding, end):
    past = BARE | {"key": "past", "expiresAt": 9}
    workspace.write({"blog.ndjson": ndjson(HELLO, BARE, past, end=end).encode(encoding)})
    first, again = (workspace.json("import", "blog.ndjson", *INTO) for _ in range(2))
    assert (first["added"], first["expired"], again["unchanged"]) == (2, 1, 2)
    hello, bare = exported(workspace)
    assert hello.items() >= (HELLO | {"id": "blog|Hello|en_GB", "revision": 1}).items()
    assert bare.items() >= (BARE | {"meta": {}}).items()


def test_a_bad_line_is_named_and_the_rest_are_imported(workspace):
    causes = {
        b'{"key": "cut': "invalid JSON",
        b"[]": "not a JSON object",
        b'{"key": "caf\xe9", "contentMd": ""}': "not UTF-8",
        b'{"key": "a"}': "missing field contentMd",
        b'{"key": "a", "content_md": ""}': "the nearest is 'contentMd'",
        b'{"key": "a", "contentMd": "", "addedAt": 1700000000000}': "be Unix seconds",
        b'"%b"' % (b"x" * 5000): "too long",
        b'{"error": "the disk has gone", "code": "unavailable"}': "lacks the rest: the disk",
        b'{"key": "", "contentMd": ""}': "key must not be empty",
    }
    lines = b"\n".join([b"", *causes, ndjson(BARE).strip().encode()])
    limits = {"MDDB_MAX_DOCUMENT_BYTES": "100", "MDDB_MAX_FRONT_MATTER_BYTES": "100"}
    finished = workspace.run("import", "-", *INTO, "--json", stdin=lines, **limits)
    report = json.loads(finished.stdout)
    assert (finished.returncode, report["added"]) == (1, 1)
    for number, (cause, error) in enumerate(zip(causes.values(), report["errors"], strict=True), 2):
        assert error.startswith(f"line {number}: skipped: ")
        assert cause in error


def test_an_empty_export_is_an_error(workspace):
    finished = workspace.run("import", "-", *INTO)
    assert (finished.returncode, b"the export is empty" in finished.stderr) == (1, True)


def test_a_round_trip_through_a_running_daemon(workspace):
    daemon = workspace.serve()
    text = "---\ntags: [a]\nby: file\n---\n# One"
    daemon.rest("add", collection="blog", key="a/b.md", contentMd=text, meta={"by": "me"}, ttl=999)
    daemon.rest("add", collection="blog", key="c.md", lang="de")
    assert workspace.json("export", "out.ndjson", *INTO) == {"collection": "blog", "exported": 2}
    assert workspace.json("import", "out.ndjson", *INTO)["unchanged"] == 2
    assert workspace.json("import", "out.ndjson", *INTO, MDDB_PATH="copy.db")["added"] == 2
    assert exported(workspace, MDDB_PATH="copy.db") == exported(workspace)
    workspace.run("export", "out.zip", *INTO, "--meta", "by=me")
    archive = zipfile.ZipFile(workspace.folder / "out.zip")
    assert {name: archive.read(name).decode() for name in archive.namelist()} == {
        "a-b-md.en.md": text
    }


def test_an_export_replaces_no_file_by_mistake(workspace):
    workspace.write({"old.ndjson": ndjson(BARE)})
    workspace.run("import", "old.ndjson", *INTO)
    for arguments, cause in [
        (("old.ndjson", *INTO), b"add --force"),
        (("old.ndjson", "--collection", "blgo", "--force"), b"try 'blog'"),
        (("mddb.db", *INTO, "--force"), b"belongs to the database"),
    ]:
        finished = workspace.run("export", *arguments)
        assert (finished.returncode, cause in finished.stderr) == (1, True)
    assert (workspace.folder / "old.ndjson").read_text() == ndjson(BARE)
    assert workspace.json("export", "old.ndjson", *INTO, "--force")["exported"] == 1
