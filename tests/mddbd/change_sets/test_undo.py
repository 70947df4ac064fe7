from datetime import UTC, datetime

import pytest

from storage.errors import Conflict, Invalid, NotFound
from tests.support.client import ToolFailed
from tests.support.folders import write
from tests.support.links import NOTES, add_all
from tests.support.storage import DAY, tamper
from tests.support.waiting import eventually

TEXT = "# Hive\n\nFirst paragraph.\n\nSecond paragraph.\n"


def edit(notes, find, text, key="a.md"):
    return notes(
        "edit_document", key=key, edits=[{"action": "replace", "find": find, "text": text}]
    )


async def test_the_tool_reports_each_document_and_can_be_undone(either_client):
    client = either_client
    await add_all(client, {"a.md": "one\n", "gone.md": "x", "old/b.md": ""})
    await client.add("a.md", "two\nthree\n")
    await client.add("new.md")
    await client.tool("delete_document", **NOTES, key="gone.md")
    await client.tool("move_document", **NOTES, key="old/", new_key="new/")
    documents = {
        "a.md": "+1 -2",
        "gone.md": "restored",
        "new.md": "deleted",
        "{new => old}/b.md": "moved",
    }
    totals = {"undone_changes": 4, "total_documents": 4, "documents": documents}
    preview = await client.tool("undo_changes", **NOTES, since=3, dry_run=True)
    assert preview == totals | {"changed": False}
    undone = await client.tool("undo_changes", since="3")
    assert undone == NOTES | totals | {"changed": True, "change_set": 8}
    [entry] = (await client.tool("list_changes", after=7))["changes"]
    assert (entry["summary"], entry["count"]) == ("undo the changes after revision 3", 4)
    assert "undone before" in (await client.ok("undo", since=3))["hint"]
    await client.ok("undo", changeSet=8)
    assert (await client.ok("get", **NOTES, key="a.md"))["contentMd"] == "two\nthree\n"
    with pytest.raises(ToolFailed, match=r"missing field since.*change_set"):
        await client.tool("undo_changes", author="anonymous")


async def test_a_deletion_is_undone_after_an_append_in_its_place(notes_of):
    notes = await notes_of({"a.md": "- milk\n- eggs\n"})
    deletion = await edit(notes, "- eggs\n", "")
    await notes("edit_document", key="a.md", edits=[{"action": "append", "text": "- tea\n"}])
    await notes.undo(change_set=deletion.revision)
    assert await notes.texts() == {"a.md": "- milk\n- eggs\n- tea\n"}


async def test_every_form_of_since_selects_the_same_changes(notes_of, clock):
    clock[0] = 1_800_000_000.25
    notes = await notes_of({"a.md": "", "b.md": ""})
    clock[0] += 0.5
    await notes.put("c.md", "")
    clock[0] += 600
    moment = datetime.fromtimestamp(1_800_000_000.5, UTC)
    times = [moment.isoformat(), "2027-01-15 10:00:00.5 02:00", moment.timestamp()]
    for since in [2, "2", 1, *times, "10m0.25s", "-600.1s", "10.001 minutes ago"]:
        undone = await notes.undo(since=since, dry_run=True)
        assert [document.key for document in undone.documents] == ["c.md"], since
        listed = await notes("list_changes", since=since)
        assert [change.key for change in listed.changes] == ["c.md"], since
        assert len((await notes("list_changes", until=since)).changes) == 2
    assert (await notes.undo(since="1h", dry_run=True)).total_documents == 3
    assert (await notes.undo(since="5m")).hint == "there is no such change to undo"
    for since in ["yesterday", "10x", -5, 4, 2.5, 1_800_000_000_000, "2027-13-01", "9" * 99]:
        with pytest.raises(Invalid, match="since"):
            await notes.undo(since=since)
    with pytest.raises(NotFound):
        await notes.undo(change_set=4)


async def test_undoing_one_author_keeps_the_edits_of_others(notes_of, write_back):
    agent = await notes_of({"a.md": TEXT, "b.md": "b"}, write_back=write_back)
    ann = agent.by("ann")
    await edit(agent, "First", "Agent's first")
    await agent("update_document", key="a.md", meta={"state": ["draft"]})
    await edit(ann, "Second", "Ann's second")
    await ann("update_document", key="a.md", meta={"state": ["draft"], "owner": ["ann"]})
    await ann.move("a.md", "c.md")
    await edit(agent, "# Hive", "# Nest", "c.md")
    await agent.put("b.md", "spoiled")
    await ann("delete_document", key="b.md")

    assert "are by 'agent', 'ann'" in (await ann.undo(since=2, author="agnet")).hint
    undone = await ann.undo(since=2, author="agent")
    assert undone.warnings == ["'b.md' stays deleted, since a later change deleted it"]
    [document] = await ann.documents()
    assert (document.key, document.meta) == ("c.md", {"owner": ["ann"]})
    assert document.content_md == TEXT.replace("Second", "Ann's second")
    assert not (await ann.undo(since=2, author="agent")).changed


APPEND = {"edits": [{"action": "append", "text": "More."}]}


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        (
            ("replace_text", {"find": "First", "text": "1st"}),
            ("replace_text", {"find": "1st", "text": "Opening"}),
            r"'a\.md' was later updated by 'ann' in change 4, and the changes overlap at line 3",
        ),
        (
            ("update_document", {"key": "a.md", "meta": {"state": "a"}}),
            ("update_document", {"key": "a.md", "meta": {"state": "b"}}),
            "both changed the meta 'state'",
        ),
        (("set_ttl", {"key": "a.md", "ttl": 99}), ("set_ttl", {"key": "a.md", "ttl": 999}), "TTL"),
        (
            ("move_document", {"key": "a.md", "new_key": "b.md"}),
            ("move_document", {"key": "b.md", "new_key": "c.md"}),
            "both changed its key",
        ),
        (
            ("move_document", {"key": "a.md", "new_key": "b.md"}),
            ("add_document", {"key": "a.md"}),
            r"'a\.md' is now the key of another document",
        ),
        (("add_document", {"key": "b.md"}), ("edit_document", {"key": "b.md"} | APPEND), "lose"),
        (("delete_document", {"key": "a.md"}), ("add_document", {"key": "a.md"}), "replace"),
        (("delete_document", {"key": "a.md", "purge": True}), ("list_changes", {}), "or purged"),
        (
            ("edit_document", {"key": "a.md"} | APPEND),
            ("truncate_revisions", {"keep_revs": 1}),
            "or purged",
        ),
    ],
)
async def test_a_conflict_is_named_and_changes_nothing(notes_of, first, second, message):
    notes = await notes_of({"a.md": TEXT})
    await notes.put("other.md", "This could be undone.")
    await notes(first[0], **first[1])
    await notes.by("ann")(second[0], **second[1])
    head = await notes.head()
    for dry_run in (True, False):
        with pytest.raises(Conflict, match=f"nothing was undone.*{message}"):
            await notes.undo(since=1, author="agent", dry_run=dry_run)
    assert await notes.head() == head


async def test_links_that_others_added_follow_a_move_back(notes_of, write_back):
    files = {"a/x.md": "# X\n", "a/p.png": b"p", "hub.md": "[x](./a/x.md)\n\nEnd.\n", "top.md": ""}
    notes = await notes_of(files, write_back=write_back)
    moved = await notes.move("a/", "b/c/")
    ann = notes.by("ann")
    await ann.put("new.md", "[x](b/c/x.md) ![](b/c/p.png)")
    await edit(ann, "End.", "End of [[b/c/x]].", "hub.md")
    await ann.put("b/c/x.md", "# X\n[up](../../top.md)\n")
    await notes.undo(change_set=moved.change_set)
    assert await notes.texts() == {
        "a/x.md": "# X\n[up](../top.md)\n",
        "hub.md": "[x](./a/x.md)\n\nEnd of [[a/x]].\n",
        "new.md": "[x](a/x.md) ![](a/p.png)",
        "top.md": "",
    }
    assert await notes.attachments() == ["a/p.png"]


async def test_swapped_keys_are_swapped_back_with_their_histories(notes_of, write_back):
    notes = await notes_of({"a.md": "a", "b.md": "b"}, write_back=write_back)
    before = await notes.snapshot()
    for keys in [("a.md", "t.md"), ("b.md", "a.md"), ("t.md", "b.md")]:
        await notes.move(*keys)
    await notes.undo(since=2)
    assert await notes.snapshot() == before
    assert (await notes("get_document", key="a.md", revision=1)).content_md == "a"


async def test_a_document_that_a_ttl_removed_comes_back(notes_of, clock):
    notes = await notes_of({"a.md": "a"})
    await notes.by("ann").put("brief.md", "b", ttl=5)
    await notes("set_ttl", key="a.md", ttl=5)
    clock[0] += 10
    await notes.database._context.store.sweep()
    assert await notes.texts() == {}
    await notes.undo(since=2, author="agent")
    assert [(note.key, note.expires_at) for note in await notes.documents()] == [("a.md", None)]


async def test_changes_that_the_log_cannot_reverse_are_refused(notes_of, clock, tmp_path):
    notes = await notes_of({"a.md": "a", "b.md": "b"})
    clock[0] += 40 * DAY
    await notes.database._context.store.sweep()
    await notes.put("a.md", "later")
    for selector in ({"since": 1}, {"since": "45d"}, {"change_set": 2}):
        with pytest.raises(Conflict, match="MDDB_CHANGE_RETENTION"):
            await notes.undo(**selector)
    assert (await notes.undo(since="10m", dry_run=True)).total_documents == 1
    await tamper(tmp_path / "notes.db", "UPDATE changes SET old_revision = NULL")
    with pytest.raises(Conflict, match="earlier release"):
        await notes.undo(since=2)


@pytest.mark.sqlite_only("only SQLite has folders")
async def test_what_came_from_files_is_undone_only_on_request(notes_of):
    notes = await notes_of({"a.md": TEXT}, write_back=True)
    await edit(notes, "First", "1st")
    saved = TEXT.replace("Second", "2nd")
    write(notes.root, {"a.md": saved.replace("First", "1st")})
    await eventually(notes.texts, lambda texts: "2nd" in texts["a.md"])
    [warning] = (await notes.undo(since="1h")).warnings
    assert "came from files were kept (2), the latest in 'a.md'" in warning
    assert "the author 'mddbd'" in warning
    assert (notes.root / "a.md").read_text() == saved
    await notes.undo(since=1, author="mddbd")
    assert (notes.root / "a.md").read_text() == TEXT


@pytest.mark.sqlite_only("only SQLite has folders")
async def test_undo_brings_back_no_ignored_file(notes_of):
    notes = await notes_of({"a.md": "a", "secret.md": "password"}, write_back=True)
    await notes.put("secret.md", "another password")
    write(notes.root, {".gitignore": "secret.md"})
    await eventually(notes.texts, lambda texts: texts == {"a.md": "a"})
    assert (await notes.undo(since=2)).documents == []
    assert (await notes.undo(since=2, author="mddbd")).documents == []
    assert (notes.root / "secret.md").read_text() == "another password"
