"""`mddbd import` stores the files that documents link to, and other commands carry them along."""

import base64
import json

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from tests.support.sample_images import png
from tests.support.samples import call
from tests.support.storage import query

INTO_SITE = ("--collection", "site")
REPLACED = "it replaced an attachment, whose earlier content no undo can bring back"


def run_import(workspace, *arguments, **variables):
    report = workspace.json("import", *arguments, *INTO_SITE, **variables)
    assert report["failed"] == 0
    return {name: count for name, count in report["attachments"].items() if count}, report


def stored_keys(workspace):
    return {key for (key,) in query(workspace.folder / "mddb.db", "SELECT key FROM attachments")}


def exported_files(workspace, *arguments):
    lines = map(json.loads, workspace.run("export", *INTO_SITE, *arguments).stdout.splitlines())
    return {
        line["key"]: base64.b64decode(line["attachment"]) for line in lines if "attachment" in line
    }


def test_importing_again_updates_and_prunes_the_linked_files(workspace):
    names = ["a.png", "b.png", "c.png", "d.png", "huge.png", "out.png", "run.py"]
    files = {f"site/img/{name}": png() for name in [*names[:4], "run.py", "unlinked.png"]}
    text = " ".join(f"![[{name}]]" for name in names)
    workspace.write(files | {"site/a.md": text, "site/huge.png": png(padding=999), "o.png": png()})
    (workspace.folder / "site/out.png").symlink_to("../o.png")
    counts, report = run_import(workspace, "site", MDDB_MAX_ATTACHMENT_BYTES="999")
    assert counts == {"added": 4, "skipped": 1}
    assert "MDDB_MAX_ATTACHMENT_BYTES" in report["warnings"][0]
    assert stored_keys(workspace) == {f"img/{name}" for name in names[:4]}

    workspace.write({"site/img/a.png": png(9), "site/.gitignore": "b.png\nhuge.png\n"})
    (workspace.folder / "site/img/c.png").rename(workspace.folder / "site/img/c2.png")
    counts, report = run_import(workspace, "site")
    assert counts == {"updated": 1, "unchanged": 1, "deleted": 1}
    assert report["warnings"] == [
        "img/c.png: its file is gone: add --prune to delete it",
        f"img/a.png: {REPLACED}",
    ]

    workspace.write({"site/a.md": "![[a.png]] ![[c.png]]", "site/further/away/c.png": png(5)})
    assert run_import(workspace, "site", "--prune")[0] == {"added": 1, "unchanged": 1, "deleted": 2}
    assert exported_files(workspace) == {"img/a.png": png(9), "further/away/c.png": png(5)}


def test_a_single_file_and_a_static_folder_supply_attachments_that_copies_keep(workspace):
    expected = {"beside.png": png(1), "img/logo.png": png(padding=1_500_000)}
    workspace.write(
        {
            "content/a.md": "![](./beside.png) ![](/img/logo.png) ![](../static/unlinked.png)",
            "content/beside.png": expected["beside.png"],
            "static/img/logo.png": expected["img/logo.png"],
            "photos/cat.png": png(),
        }
    )
    assert run_import(workspace, "content/a.md")[0] == {"added": 1}
    assert run_import(workspace, "static")[0] == {"added": 1}
    assert (
        b"no file that a document links to" in workspace.run("import", "photos", *INTO_SITE).stderr
    )

    assert workspace.json("export", "site.ndjson", *INTO_SITE)["attachments"] == 2
    small = {"MDDB_MAX_DOCUMENT_BYTES": "999", "MDDB_MAX_FRONT_MATTER_BYTES": "999"}
    assert run_import(workspace, "site.ndjson", "--db", "second.db", **small)[0] == {"added": 2}
    assert workspace.run("copy", "second.db", "third.db").returncode == 0
    assert exported_files(workspace, "--db", "third.db") == expected
    assert exported_files(workspace, "--no-attachments") == {}


async def test_an_import_replaces_an_upload_only_with_overwrite(workspace):
    workspace.write({"site/a.md": "![](a.png)", "site/a.png": png(1)})
    run_import(workspace, "site")
    async with SharedDatabase.open(Settings(path=workspace.folder / "mddb.db")) as database:
        files = [{"filename": "a.png", "content": png(2)}]
        await call(database, "upload_files", collection="site", files=files)
    assert run_import(workspace, "site")[1]["kept"] == 1
    assert exported_files(workspace) == {"a.png": png(2)}
    counts, report = run_import(workspace, "site", "--overwrite")
    assert (counts, report["warnings"]) == ({"updated": 1}, [f"a.png: {REPLACED}"])
