import pytest

from storage.errors import Conflict, Invalid, NotFound, TooLarge
from tests.support.links import NOTES, add_all

FILES = {
    "a/x.md": "[y](sub/y.md) [up](../hub.md) ![](p.png) [[a/sub/y]] ![](unknown.png)",
    "a/sub/y.md": "[x](../x.md) [x](../../a/x.md) ![](../../logo.png)",
    "a/p.png": b"p",
    "a/sub/unlinked.pdf": b"pdf",
    "ab.md": "",
    "hub.md": "[[x]] [[a/x#h]] [y](a/sub/y.md) ![](a/p.png) ![[p.png]]",
    "logo.png": b"logo",
}
FOLDER = pytest.mark.sqlite_only("only SQLite has folders")


async def test_a_folder_moves_with_its_attachments_and_links(notes_of, write_back):
    notes = await notes_of(FILES, write_back=write_back)
    moved = await notes.move("a/", "b/c/")
    assert (moved.moved_documents, moved.moved_attachments, moved.warnings) == (2, 2, None)
    assert [document.key for document in moved.rewritten] == ["hub.md"]
    assert await notes.texts() == {
        "b/c/x.md": "[y](sub/y.md) [up](../../hub.md) ![](p.png) [[b/c/sub/y]] ![](unknown.png)",
        "b/c/sub/y.md": "[x](../x.md) [x](../x.md) ![](../../../logo.png)",
        "ab.md": "",
        "hub.md": "[[x]] [[b/c/x#h]] [y](b/c/sub/y.md) ![](b/c/p.png) ![[p.png]]",
    }
    assert (await notes("get_attachment", key="b/c/p.png")).size == 1
    if write_back:
        assert notes.files()["b/c/sub/unlinked.pdf"][0] == b"pdf"
        assert "a" not in notes.files()
    [entry] = (await notes("list_changes", group=True, limit=1)).changes
    assert (entry.change_set, entry.summary) == (moved.change_set, "move 'a/' to 'b/c/'")
    assert "unlinked" not in str(await notes("list_changes"))


async def test_a_folder_of_attachments_alone_moves_and_is_undone(notes_of, write_back):
    notes = await notes_of({"a.md": "Bees ![[p.png]]", "img/p.png": b"p"}, write_back=write_back)
    moved = await notes.move("img/", "assets/")
    assert await notes.attachments() == ["assets/p.png"]
    assert (await notes("full_text_search", query="bees")).total_matches == 1
    assert (await notes.undo(change_set=moved.change_set)).moved_attachments == 1
    assert await notes.attachments() == ["img/p.png"]
    assert not (await notes.undo(change_set=moved.change_set)).changed
    there_and_back = await notes.undo(since=moved.change_set - 1)
    assert (there_and_back.changed, there_and_back.moved_attachments) == (False, None)


@pytest.mark.parametrize(
    ("old", "new", "keys"),
    [
        ("a/", "/", ["a/x.md", "Café/z.md", "x.md"]),
        ("a/", "A/", ["A/a/x.md", "A/x.md", "Café/z.md"]),
        ("a/", "Café/", ["Café/a/x.md", "Café/x.md", "Café/z.md"]),
        ("Cafe\u0301/", "b/", ["a/a/x.md", "a/x.md", "b/z.md"]),
        ("a/x.md", "b/", ["a/a/x.md", "b/x.md", "Café/z.md"]),
    ],
)
async def test_where_a_move_leads(notes_of, write_back, old, new, keys):
    files = {"a/x.md": "1", "a/a/x.md": "2", "a/p.png": b"1", "a/a/p.png": b"2", "Café/z.md": "3"}
    notes = await notes_of(files, write_back=write_back)
    before = await notes.snapshot()
    await notes.move(old, new)
    assert sorted(await notes.texts()) == sorted(keys)
    await notes.undo(since=3)
    assert await notes.snapshot() == before


async def test_a_folder_move_that_cannot_be_made_changes_nothing(notes_of, write_back):
    files = FILES | {"b/sub/y.md": "", "c/p.png": b"other"} | {f"d/{n}.md": "" for n in range(5)}
    notes = await notes_of(files, write_back=write_back, max_change_set_documents=4)
    before = await notes.snapshot()
    for old, new, failure, message in [
        ("a/", "b/", Conflict, r"'b/sub/y\.md'.* exists"),
        ("a/", "c/", Conflict, r"'c/p\.png' exists"),
        ("a/", "a/sub/", Invalid, "into itself"),
        ("a/", "a/", Invalid, "into itself"),
        ("a/", "e", Invalid, "must end in /"),
        ("a/", "../e/", Invalid, "part"),
        ("c/", ".e/", Invalid, "starts with"),
        ("a/", "C#/", Invalid, "wikilink"),
        ("e/", "f/", NotFound, "folder not found"),
        ("../", "f/", NotFound, "folder not found"),
        ("/", "f/", NotFound, "folder not found"),
        ("d/", "e/", TooLarge, "MDDB_MAX_CHANGE_SET_DOCUMENTS"),
    ]:
        with pytest.raises(failure, match=message):
            await notes.move(old, new)
    assert await notes.snapshot() == before


@FOLDER
async def test_other_files_stay_and_empty_directories_go(notes_of):
    files = {"a/x.md": "[s](src/run.py) ![](key.png)", "a/src/run.py": "", "a/key.png": "secret"}
    notes = await notes_of(files | {".gitignore": "/a/key.png\nprivate/"}, write_back=True)
    (notes.root / "a/empty/too").mkdir(parents=True)
    with pytest.raises(Invalid, match="gitignore"):
        await notes.move("a/", "private/")
    [warning] = (await notes.move("a/", "b/")).warnings
    assert warning.startswith("2 of the files in 'a/' stayed there")
    assert await notes.texts() == {"b/x.md": "[s](../a/src/run.py) ![](../a/key.png)"}
    assert sorted(notes.files()) == [
        ".gitignore",
        "a",
        "a/key.png",
        "a/src",
        "a/src/run.py",
        "b",
        "b/x.md",
    ]


async def test_the_tool_counts_what_moved(either_client):
    await add_all(either_client, {"a/x.md": "", "hub.md": "[[a/x]]", "page/": ""})
    assert await either_client.tool("move_document", **NOTES, key="a/", new_key="b/") == NOTES | {
        "key": "b/",
        "old_key": "a/",
        "change_set": 4,
        "moved_documents": 1,
        "moved_attachments": 0,
        "rewritten": ["hub.md"],
    }
    assert (await either_client.ok("move", **NOTES, key="page/", newKey="url/"))["key"] == "url/"
