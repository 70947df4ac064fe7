import resource
from pathlib import Path

import pytest

COLLECTIONS = [f"shelf{number}" for number in range(500)]


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="limits another process, as on Linux")
def test_500_collections_work_within_1024_open_files(workspace):
    def serve():
        daemon = workspace.serve()
        resource.prlimit(daemon.process.pid, resource.RLIMIT_NOFILE, (1024, 1024))
        return daemon

    def check(daemon):
        for name in COLLECTIONS:
            [hit] = daemon.rest("fts", collection=name, query="kiln")["results"]
            assert hit["document"]["contentMd"] == f"kiln of {name}"
        assert daemon.rest("fts", query="kiln")["totalMatches"] == len(COLLECTIONS)
        assert len(list(Path(f"/proc/{daemon.process.pid}/fd").iterdir())) < len(COLLECTIONS)

    daemon = serve()
    for name in COLLECTIONS:
        daemon.rest("add", collection=name, key="a.md", contentMd=f"kiln of {name}")
    check(daemon)
    assert daemon.stop() == 0
    check(serve())


def test_the_search_command_shows_a_correction(workspace):
    workspace.write({"notes/a.md": "replication"})
    workspace.run("import", "notes", "--collection", "notes")
    assert b"Did you mean: replication" in workspace.run("search", "replicaton").stdout


def test_the_search_command_takes_a_dashed_word_as_part_of_the_query(workspace):
    workspace.write({"notes/a.md": "rust", "notes/b.md": "rust and cobol", "notes/c.md": "ls -la"})
    workspace.run("import", "notes", "--collection", "notes")
    for query, key in [("rust -cobol", "a.md"), ("-la", "c.md")]:
        [hit] = workspace.json("search", *query.split())["results"]
        assert hit["document"]["key"] == key
