import pytest

from storage.errors import Conflict, Invalid
from tests.support.storage import DAY


def effects_in(listing):
    shown = {"diff", "old_meta", "meta", "old_expires_at", "expires_at"}
    return [
        (change.kind, change.effect.model_dump(include=shown, exclude_none=True))
        for change in listing.changes
    ]


async def test_history_has_every_kind_of_change_and_outlives_the_log(notes_of, clock):
    notes = await notes_of({"a.md": "one\n", "other.md": ""})
    await notes.put("a.md", "two\n")
    await notes("update_document", key="a.md", meta={"status": ["draft"]})
    expiry = (await notes("set_ttl", key="a.md", ttl=90 * DAY)).expires_at
    await notes("move_document", key="a.md", new_key="b.md")
    await notes("set_ttl", key="b.md", ttl=0)
    await notes("delete_document", key="b.md")
    history = await notes("list_history", key="a.md")
    assert (history.key, history.deleted, history.total_revisions) == ("b.md", True, 4)
    draft = {"status": ["draft"]}
    assert effects_in(history) == [
        ("deleted", {"diff": "@@ -1,1 +0,0 @@\n-two\n", "old_meta": draft}),
        ("retimed", {"diff": "", "old_expires_at": expiry}),
        ("moved", {"diff": ""}),
        ("retimed", {"diff": "", "expires_at": expiry}),
        ("updated", {"diff": "", "meta": draft}),
        ("updated", {"diff": "@@ -1,1 +1,1 @@\n-one\n+two\n"}),
        ("added", {"diff": "@@ -0,0 +1,1 @@\n+one\n"}),
    ]
    assert all(change.effect.undoable for change in history.changes)
    listed = await notes("list_changes", since=2, diff=True, group=True, authors=True)
    assert effects_in(listed) == effects_in(history)[:-1]
    assert {(c.effect.current_key, c.effect.deleted) for c in listed.changes} == {("b.md", True)}
    assert listed.authors == [listed.changes[0].author]
    first = await notes("list_history", key="b.md", content_budget=1)
    rest = await notes("list_history", key="b.md", before=first.next_before)
    assert (len(first.changes), first.changes + rest.changes) == (1, history.changes)

    await notes.undo(change=history.changes[0].position)
    clock[0] += 40 * DAY
    await notes.database._context.store.sweep()
    later = await notes("list_history", key="b.md")
    assert effects_in(later)[-3:] == effects_in(history)[-3:]
    assert not any(change.effect.undoable for change in later.changes)


async def test_an_erased_revision_has_no_diff_and_no_undo(notes_of):
    notes = await notes_of({"a.md": "secret\n"})
    await notes.put("a.md", "public\n")
    await notes("truncate_revisions", keep_revs=1)
    for listing in (
        await notes("list_changes", diff=True),
        await notes("list_history", key="a.md"),
    ):
        assert [(c.effect.diff, c.effect.undoable) for c in listing.changes] == [(None, False)] * 2
    assert [change.revision for change in listing.changes] == [2, None]


async def test_one_change_of_a_change_set_is_undone_but_a_move_takes_its_links(notes_of):
    notes = await notes_of({"a.md": "hive [[b]]", "b.md": "hive"})
    replaced = await notes("replace_text", find="hive", text="fence")
    await notes.undo(change=replaced.change_set + 1)
    texts = {"a.md": "fence [[b]]", "b.md": "hive"}
    assert await notes.texts() == texts
    await notes("move_document", key="b.md", new_key="c.md")
    await notes.undo(change=(await notes("list_history", key="c.md")).changes[0].position)
    assert await notes.texts() == texts
    with pytest.raises(Invalid, match="leave out since"):
        await notes.undo(change=1, since=1)


async def test_a_conflict_names_the_first_and_the_last_later_change(notes_of):
    notes = await notes_of({"a.md": "a\n\nz\n"})
    for text in ("b\n\nz\n", "b\n\ny\n", "c\n\ny\n"):
        await notes.put("a.md", text)
    with pytest.raises(
        Conflict, match=r"in change 3, last updated by .* in change 4, and .* line 1"
    ):
        await notes.undo(change=2)


async def test_an_upload_and_its_undo_say_what_happens_to_attachments(notes_of):
    notes = await notes_of({"a.md": ""})
    note = {"filename": "b.md", "content": b"![[p.png]]"}
    for content, warnings in ((b"1", 0), (b"1", 0), (b"2", 1)):
        uploaded = await notes(
            "upload_files", files=[note, {"filename": "p.png", "content": content}]
        )
        assert str(uploaded.results[1].warnings).count("no undo can bring back") == warnings
    [warning] = (await notes.undo(since=1)).warnings
    assert "stay stored" in warning
    assert "'p.png'" in warning
