import os
import threading

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.folders import bind_configured_folders
from storage.folders.scan import FileTree
from tests.support.client import ToolFailed
from tests.support.folders import files_in, write
from tests.support.waiting import TIMEOUT, eventually

pytestmark = pytest.mark.sqlite_only("only SQLite follows folders")

A = {"collection": "notes", "key": "a.md"}
APPEND = {"action": "append", "text": "x"}
FILES = {"a.md": "# Tides\r\n\r\nThe estuary floods.\r\n", "b.md": "See [tides](a.md)."}


@pytest.fixture
def root(tmp_path):
    write(tmp_path / "notes", FILES)
    return tmp_path / "notes"


@pytest.fixture
def start(start, tmp_path):
    async def start_and_bind(**overrides):
        client = await start(**overrides)
        settings = Settings(path=tmp_path / "test.db", **overrides)
        async with SharedDatabase.open(settings) as guest:
            await bind_configured_folders(guest, settings)
        return client

    return start_and_bind


async def wait_for_state(client, state):
    async def get_folder():
        [collection] = (await client.tool("get_stats"))["collections"]
        return collection["folder"]

    return await eventually(get_folder, lambda folder: folder["state"] == state)


async def test_responses_say_when_they_may_lag_behind_the_folder(start, root, monkeypatch):
    may_list, list_files = threading.Event(), FileTree.list
    monkeypatch.setattr(FileTree, "list", lambda *a: may_list.wait(TIMEOUT) and list_files(*a))
    client = await start(watch={"notes": root})

    async def hints():
        responses = [
            await client.tool("full_text_search", query="estuary"),
            await client.tool("search_documents", collection="notes"),
            await client.tool("get_links", collection="notes", kind="outgoing"),
        ]
        header = (await client.rest("search", {"collection": "notes"})).headers.get("X-Hint", "")
        return [*(response.get("hint", "") for response in responses), header]

    assert all("still being read" in hint for hint in await hints())
    with pytest.raises(ToolFailed, match="still being read"):
        await client.tool("get_document", **A)
    await wait_for_state(client, "scanning")

    may_list.set()
    await wait_for_state(client, "watching")
    assert not any("folder" in hint or "being read" in hint for hint in await hints())
    assert "hint" not in await client.tool("get_document", **A)

    root.rename(root.with_name("away"))
    await wait_for_state(client, "missing")
    assert all("missing" in hint for hint in await hints())
    assert "missing" in (await client.tool("get_document", **A))["hint"]


async def test_stats_name_the_first_skipped_files(start, root):
    write(root, {f"bad{n:02}.md": b"\xff" for n in range(30)} | {os.fsdecode(b"a\xff.md"): ""})
    client = await start(watch={"notes": root}, mode="read")
    folder = await wait_for_state(client, "watching")
    with pytest.raises(ToolFailed, match="its file is skipped, since its encoding"):
        await client.tool("get_document", collection="notes", key="bad29.md")
    assert (folder["skipped_count"], len(folder["skipped"])) == (31, 10)
    assert "not valid UTF-8" in folder["skipped"][r"a\udcff.md"]
    assert "encoding" in folder["skipped"]["bad00.md"]
    assert (folder["path"], folder["takes_writes"]) == (str(root), False)


async def test_a_document_that_has_fallen_behind_its_file_says_why(start, root):
    client = await start(watch={"notes": root}, write_back=True, max_document_bytes=100)
    await wait_for_state(client, "watching")
    write(root, {"a.md": ("潮" * 40).encode("utf-16")})  # Too long only as UTF-8.
    document = await eventually(
        lambda: client.tool("get_document", **A), lambda document: "hint" in document
    )
    assert "MDDB_MAX_DOCUMENT_BYTES" in document["hint"]
    with pytest.raises(ToolFailed, match=r"repaired on disk.*MDDB_MAX_DOCUMENT_BYTES"):
        await client.tool("edit_document", **A, edits=[APPEND])


async def test_a_dry_run_is_refused_as_its_write_would_be(start, root):
    (root / "link.md").symlink_to("a.md")
    owner = await start()
    guest = await start(watch={"notes": root}, write_back=True)
    await wait_for_state(owner, "watching")
    dry_run = {"collection": "notes", "edits": [APPEND], "dry_run": True}
    with pytest.raises(ToolFailed, match="--write-back"):
        await owner.tool("edit_document", key="a.md", **dry_run)
    with pytest.raises(ToolFailed, match="is a link"):
        await guest.tool("edit_document", key="link.md", **dry_run)
    assert "+x" in (await guest.tool("edit_document", key="a.md", **dry_run))["diff"]
    assert files_in(root) == FILES | {"link.md": FILES["a.md"]}


async def test_a_move_corrects_a_linked_file_through_its_target(start, root):
    (root / "link.md").symlink_to("b.md")
    client = await start(watch={"notes": root}, write_back=True)
    await wait_for_state(client, "watching")
    await client.tool("move_document", **A, new_key="c.md")
    assert (root / "link.md").is_symlink()
    assert (root / "link.md").read_text() == "See [tides](c.md)."


async def test_only_the_process_with_write_back_may_write(start, root):
    owner = await start()
    guest = await start(watch={"notes": root}, write_back=True)
    await wait_for_state(owner, "watching")
    for route, body in {
        "add": A,
        "add-batch": {"collection": "notes", "documents": [{"key": "c.md"}]},
        "edit": A | {"edits": [APPEND]},
        "move": A | {"newKey": "c.md"},
        "revisions/restore": A | {"revision": 1},
        "delete": A,
        "delete-collection": {"collection": "notes"},
    }.items():
        response = await owner.rest(route, body)
        assert (response.status, response.json["code"]) == (403, "watched"), route
    assert files_in(root) == FILES

    edit = {"action": "replace", "find": "floods", "text": "ebbs"}
    await guest.tool("edit_document", **A, edits=[edit])
    await guest.tool("move_document", **A, new_key="sea/a.md")
    moved = {"sea/a.md": FILES["a.md"].replace("floods", "ebbs"), "b.md": "See [tides](sea/a.md)."}
    assert files_in(root) == moved
    await guest.tool("delete_document", collection="notes", key="b.md")
    assert list(files_in(root)) == ["sea/a.md"]
    await guest.tool("restore_revision", collection="notes", key="b.md")
    assert files_in(root) == moved
