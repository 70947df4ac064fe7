import asyncio
import errno
import shutil
import sqlite3
import stat
import threading
from contextlib import closing
from pathlib import Path

import pytest

from storage import integrity
from storage.backup.offline import open_backup_view
from storage.backup.restore import RESTORE_POLICIES
from storage.changelog import LogTruncated
from storage.db import files, sqlite, sqlite_engine
from storage.db.file_locks import IsBackup
from storage.db.schema import MIGRATIONS
from storage.documents import Delete, Put
from storage.errors import Conflict, Invalid, NotFound, Overloaded, Unavailable
from storage.store import Store
from storage.tasks import Task
from tests.support.folders import EDITOR, files_in, opened, texts_in, watched, write
from tests.support.postgres import url_for
from tests.support.storage import AUTHOR, assert_consistent, at, open_store, put, query
from tests.support.waiting import eventually


@pytest.fixture
def folder(path):
    return path.with_name("backups")


async def test_every_table_has_a_restore_policy():
    assert (await sqlite.columns_after(MIGRATIONS)).keys() == RESTORE_POLICIES.keys()


async def test_a_backup_is_one_private_file_without_what_was_purged(store, folder):
    await put(store, "kept.md", "stays")
    await put(store, "gone.md", "confidential " * 2000)
    await store.write_one(Delete(at("gone.md"), purge=True), AUTHOR)

    backup = await store.backups.create()

    assert list(folder.iterdir()) == [backup.path]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, backup.path)] == [0o700, 0o600]
    assert b"confidential" not in backup.path.read_bytes()
    async with open_backup_view(backup.path) as view, Store.open(view) as copy:
        assert await texts_in(copy) == {"kept.md": "stays"}


async def test_a_backup_is_never_opened_as_a_store(store, folder):
    backup = await store.backups.create()
    with pytest.raises(IsBackup):
        async with Store.open(backup.path):
            pass
    assert list(folder.iterdir()) == [backup.path]


async def test_a_backup_during_writes_is_a_consistent_snapshot(store):
    await store.write([Put(at(f"{n}"), b"[[a]]") for n in range(1500)], AUTHOR)
    saving, before = asyncio.create_task(store.backups.create()), store.log.head
    while not saving.done():
        await put(store, f"{store.log.head}.md")
    async with open_backup_view((await saving).path) as view, Store.open(view) as copy:
        assert before <= copy.log.head == await copy.documents.count() < store.log.head
        assert await copy.checker.find_problems() == []


async def test_tables_are_read_in_batches_of_bounded_size(store):
    texts = [b"x" * 700_000 + bytes([n]) for n in range(5)] + [b"%d" % n for n in range(1200)]
    await store.write([Put(at(f"{n}"), text) for n, text in enumerate(texts)], AUTHOR)
    async with store._engine.snapshot() as snapshot:
        batches = [
            [text for (text,) in rows] async for rows in snapshot.read_batches("bodies", ["text"])
        ]
    assert sorted(text for batch in batches for text in batch) == sorted(texts)
    assert max(map(len, batches)) <= 1000
    assert max(sum(map(len, batch)) for batch in batches) < 2 << 20


async def test_no_backup_replaces_another(store):
    first, second = await store.backups.create(), await store.backups.create()
    with pytest.raises(Conflict, match="never replaced"):
        await store.backups.create(first.path.name)
    assert await store.backups.list_all() == [second, first]


@pytest.mark.parametrize("has_links", [True, False])
def test_a_name_taken_at_the_last_moment_is_not_replaced(tmp_path, monkeypatch, has_links):
    def refuse(*paths):
        raise OSError(errno.EPERM, "Operation not permitted")

    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    write(tmp_path, {"draft": "new", "taken": "old"})
    with pytest.raises(FileExistsError):
        files.publish(tmp_path / "draft", tmp_path / "taken")
    files.publish(tmp_path / "draft", tmp_path / "free")
    assert [(tmp_path / name).read_text() for name in ("taken", "free")] == ["old", "new"]


@pytest.mark.parametrize(
    "name",
    ["../x.db", "{outside}", "sub/x.db", "link.db", "out/x.db", ".", ".x", "a\0b", "x" * 255],
    ids=lambda name: ascii(name[:12]),
)
async def test_no_name_escapes_the_backup_folder(store, folder, tmp_path, name):
    outside = shutil.copy((await store.backups.create()).path, tmp_path / "x.db")
    (folder / "link.db").symlink_to(outside)
    (folder / "out").symlink_to(tmp_path)
    before = set(tmp_path.rglob("*"))
    for attempt in (store.backups.create, store.backups.restore):
        with pytest.raises(Invalid):
            await attempt(name.format(outside=outside))
    assert set(tmp_path.rglob("*")) == before
    assert len(await store.backups.list_all()) == 1


@pytest.mark.sqlite_only("it tests SQLite's side files")
async def test_the_live_files_are_never_taken_for_backups(path):
    async with opened(path, backup_folder=path.parent) as store:
        await put(store)
        path.with_name("linked").hardlink_to(f"{path}-shm")
        for name in (path.name, f"{path.name}-wal", "linked"):
            with pytest.raises(Invalid, match="the database"):
                await store.backups.restore(name)
        with pytest.raises(Invalid, match="the database"):
            await store.backups.create(f"{path.name}-journal")


async def test_a_copy_that_fails_its_check_is_not_published(store, path, folder):
    await put(store, text="sound")
    query(path, "UPDATE bodies SET text = CAST('wrong' AS BLOB)")
    with pytest.raises(Unavailable, match=r"no backup was made.*digest.*'a\.md'"):
        await store.backups.create()
    assert list(folder.iterdir()) == []
    query(path, "UPDATE bodies SET text = CAST('sound' AS BLOB)")


async def test_one_runs_at_a_time_and_a_cancelled_one_leaves_nothing(store, folder):
    running = asyncio.create_task(store.backups.create())
    await eventually(lambda: list(folder.glob(".*/partial")), interval=0)
    with pytest.raises(Overloaded, match="in progress"):
        await store.backups.create()
    running.cancel()
    await asyncio.wait([running])
    backup = await store.backups.create()
    assert list(folder.iterdir()) == [backup.path]


async def test_a_scratch_file_is_removed_if_its_creation_is_cancelled(folder, monkeypatch):
    loop, begun, go_on = asyncio.get_running_loop(), asyncio.Event(), threading.Event()

    def hold_up(_):
        loop.call_soon_threadsafe(begun.set)
        go_on.wait()

    monkeypatch.setattr(files, "clear_scratch", hold_up)
    making = asyncio.create_task(files.scratch_file(folder).__aenter__())
    await begun.wait()
    making.cancel()
    _, waiting = await asyncio.wait([making], timeout=0.1)
    go_on.set()
    assert waiting, "it ended while its thread was still at work"
    await asyncio.wait([making])
    assert list(folder.iterdir()) == []


async def test_only_the_scratch_files_of_dead_processes_are_cleared(folder):
    async with files.scratch_file(folder) as scratch:
        shutil.copytree(scratch.parent, f"{scratch.parent}-dead")
        files.clear_scratch(folder)
        assert list(folder.iterdir()) == [scratch.parent]


async def test_a_restore_goes_back_and_can_be_undone(store):
    first = await put(store, "a.md", "old")
    await store.dictionaries.set_synonyms("notes", "old", ["aged"])
    await store.collection_configs.set_schema("notes", "{}")
    backup = await store.backups.create()
    await put(store, "a.md", "new")
    last = await put(store, "b.md", "later")
    await store.dictionaries.delete_synonyms("notes", "old")
    await store.collection_configs.delete_schema("notes")
    await store.tasks.save(Task("id", "owner", 4e9, False, "{}"))
    [task] = await store.tasks.load("id")
    secret = await store.secret()

    kept = await store.backups.restore(backup.path.name)
    position = store.log.head

    assert (await store.documents.get(at()), await texts_in(store)) == (first, {"a.md": "old"})
    assert store.dictionaries.get("notes").synonyms == {"old": ["aged"]}
    assert (await store.collection_configs.get("notes")).meta_schema == "{}"
    assert (await store.tasks.load("id"), await store.secret()) == ([task], secret)
    assert position == store.log.head == last.revision + 1
    with pytest.raises(LogTruncated):
        await store.log.read(last.revision, 1)
    assert (await put(store, "c.md")).revision == position + 1

    await store.backups.restore(str(kept.path))
    assert await texts_in(store) == {"a.md": "new", "b.md": "later"}
    assert await store.documents.get(at("b.md")) == last


async def test_a_dictionary_changed_during_a_restore_agrees_with_its_table(store, path):
    backup = await store.backups.create()
    restoring = asyncio.create_task(store.backups.restore(backup.path.name))
    number = 0
    while not restoring.done():
        await store.dictionaries.add_stop_words("notes", [f"word{(number := number + 1)}"])
    await restoring
    stored = {word for (word,) in query(path, "SELECT word FROM stop_words")}
    assert store.dictionaries.get("notes").stop_words == stored
    assert "word1" not in stored


@pytest.mark.parametrize("is_a_copy", [False, True])
async def test_another_database_s_revisions_get_new_numbers(path, folder, is_a_copy):
    async with open_store(path) as store:
        if is_a_copy:
            with closing(sqlite3.connect((await store.backups.create("theirs.db")).path)) as file:
                file.execute("PRAGMA journal_mode = WAL")  # As a live database's file has it.
    async with Store.open(folder / "theirs.db") as other:
        await put(other, "a.md", "theirs [[a]]", meta={"tag": ["x"]})
    async with open_store(path) as store:
        ours = await put(store, "a.md", "ours")
        await store.backups.restore("theirs.db")
        theirs = await store.documents.get(at())
        assert theirs.body == b"theirs [[a]]"
        assert ours.revision < theirs.revision <= store.log.head
        assert await store.documents.at_revisions([ours.revision]) == []
        assert await store.checker.find_problems() == []


def garble_a_page(path):
    [(page,)] = query(path, "SELECT rootpage FROM sqlite_master WHERE name = 'revisions'")
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)


CORRUPTIONS = {
    "is empty": lambda path: path.write_bytes(b""),
    "is not an mddbd database": lambda path: path.write_text("# Notes\n" * 1000),
    "another program": lambda path: query(path, "PRAGMA application_id = 7"),
    "newer release": lambda path: query(path, "PRAGMA user_version = 999"),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:20_000]),
    "is damaged": garble_a_page,
    "table links is missing": lambda path: query(path, "DROP TABLE links"),
    "digest": lambda path: path.write_bytes(path.read_bytes().replace(b"precious", b"precarus")),
    "some commits": lambda path: Path(f"{path}-wal").write_text("frames"),
}


@pytest.mark.parametrize("problem", CORRUPTIONS)
async def test_a_bad_file_is_refused_and_changes_nothing(store, path, problem):
    await put(store, text="precious")
    backup = await store.backups.create()
    CORRUPTIONS[problem](backup.path)
    await put(store, text="newer")
    before = await store.backups.list_all()
    with pytest.raises(Invalid, match=f"{problem}.*nothing was restored"):
        await store.backups.restore(backup.path.name)
    assert (await texts_in(store), await store.backups.list_all()) == ({"a.md": "newer"}, before)
    assert not list(path.parent.rglob(".mddbd-*"))


async def test_a_missing_backup_is_named(store):
    with pytest.raises(NotFound, match=r"backup not found.*'none\.db'"):
        await store.backups.restore("none.db")


async def test_an_older_format_is_migrated_on_a_copy(path, monkeypatch):
    async with open_store(path) as store:
        await put(store, text="old")
        backup = await store.backups.create()
    before = backup.path.read_bytes()
    later = (*MIGRATIONS, ["ALTER TABLE stop_words ADD COLUMN note TEXT"])
    migrators = ["storage.db.postgres.connection"] if url_for(path) else []
    for module in (sqlite.__name__, sqlite_engine.__name__, integrity.__name__, *migrators):
        monkeypatch.setattr(f"{module}.MIGRATIONS", later)
    async with open_store(path) as store:
        await put(store, text="new")
        await store.backups.restore(backup.path.name)
        assert await texts_in(store) == {"a.md": "old"}
    assert backup.path.read_bytes() == before
    assert_consistent(path)


@pytest.mark.sqlite_only("only SQLite watches folders")
async def test_a_watched_folder_wins_and_is_not_changed(path, tmp_path):
    write(root := tmp_path / "notes", {"same.md": "same", "edited.md": "old", "gone.md": "gone"})
    async with watched(path, root) as store:
        backup = await store.backups.create()
        await store.write([Put(at("edited.md"), b"new"), Put(at("new.md"), b"added")], EDITOR)
        await store.write_one(Delete(at("gone.md")), EDITOR)
        now = files_in(root)

        await store.backups.restore(backup.path.name)
        await store.folders.wait_until_scanned()
        assert await texts_in(store) == files_in(root) == now


@pytest.mark.sqlite_only("only SQLite watches folders")
async def test_a_restored_text_is_not_written_over_a_newer_file(path, tmp_path):
    write(root := tmp_path / "notes", {"a.md": "old"})
    async with watched(path, root) as store:
        backup = await store.backups.create()
        await store.write_one(Put(at(), b"new"), EDITOR)
    async with opened(path) as store:
        await store.backups.restore(backup.path.name)
        [bound] = store.folders
        bound.identity = bound.tree.identity()  # As when its scan has begun,
        bound.bound_at -= 3600  # and writes have stopped waiting for it.
        with pytest.raises(Conflict, match="changed on disk"):
            await store.write_one(Put(at(), b"old, edited"), EDITOR)
    assert files_in(root) == {"a.md": "new"}


async def test_purging_a_bad_text_lets_backups_be_made_again(store, path):
    await put(store, "bad.md", "rots")
    query(path, "UPDATE bodies SET text = CAST('rot' AS BLOB)")
    await put(store, "good.md", "stays")
    with pytest.raises(Unavailable, match=r"bad\.md"):
        await store.backups.create()
    await store.write_one(Delete(at("bad.md"), purge=True), AUTHOR)
    async with (
        open_backup_view((await store.backups.create()).path) as view,
        Store.open(view) as copy,
    ):
        assert await texts_in(copy) == {"good.md": "stays"}
