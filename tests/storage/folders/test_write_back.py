import asyncio
import errno
import os
import signal
import stat
import subprocess
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from storage import files
from storage.documents import Delete, DocumentRef, Move, Put, SetExpiry, Update
from storage.errors import Conflict, Invalid, Unavailable, Watched
from storage.folders import attachments, outbox, write_back, write_back_hook
from storage.folders.scan import FileTree
from storage.write.attachments import FolderMove, Rename
from storage.write.change_sets import ChangeSet
from tests.support.folders import (
    EDITOR,
    files_in,
    kinds_in,
    opened,
    texts_in,
    wait_for_texts,
    watched,
    watching,
    write,
)
from tests.support.storage import AUTHOR, at, put, query
from tests.support.waiting import TIMEOUT, eventually


@pytest.fixture
async def store(path, root):
    """A store whose watcher has stopped, so that changes on disk go unnoticed."""
    write(root, {"a.md": "a", "Sub/b.md": "b", ".gitignore": "private/\n*.draft.md"})
    async with opened(path) as store:
        async with watching(store, root):
            pass
        yield store


async def together(store, writes, author=EDITOR):
    async def compose(database):
        return writes

    return await store.write_atomically("notes", compose, author)


async def test_every_way_of_writing_is_refused_without_write_back(store):
    a = at("a.md")
    for attempt in (
        Put(a, b""),
        Update(a, meta={}),
        Move(a, "c.md"),
        SetExpiry(a, 1),
        Delete(a, True),
    ):
        with pytest.raises(Watched, match="--write-back"):
            await store.write_one(attempt, AUTHOR)
        with pytest.raises(Watched):
            await together(store, [attempt], AUTHOR)
    with pytest.raises(Watched):
        await store.purge_collection("notes", AUTHOR)
    assert store.log.head == 2
    await put(store, collection="other")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
async def test_a_file_keeps_its_encoding_and_permissions(path, root, encoding):
    write(root, {"a.md": "\ufeffold\r\n".encode(encoding), "plain.md": "old"})
    (root / "a.md").chmod(0o640)
    async with watched(path, root) as store:
        await store.write_one(Update(at("plain.md"), "né".encode()), EDITOR)
        await store.write_one(Update(at("a.md"), "né\r\n".encode()), EDITOR)
        await store.write_one(Move(at("a.md"), "x/y/b.md"), EDITOR)
    assert (root / "plain.md").read_bytes() == "né".encode()
    assert (root / "x/y/b.md").read_bytes() == "\ufeffné\r\n".encode(encoding)
    assert stat.S_IMODE((root / "x/y/b.md").stat().st_mode) == 0o640
    assert sorted(child.name for child in root.iterdir()) == ["plain.md", "x"]
    async with watched(path) as store:
        assert await kinds_in(store) == ["added", "added", "updated", "updated", "moved"]


@pytest.mark.parametrize(
    "change",
    [
        Update(at("a.md"), b"mine"),
        Delete(at("a.md")),
        Move(at("a.md"), "c.md"),
        Put(at("unread.md"), b"mine"),
        Move(at("Sub/b.md"), "unread.md"),
    ],
)
async def test_a_file_that_has_changed_is_not_touched(store, root, change):
    write(root, {"a.md": "A", "unread.md": "theirs"})
    before = files_in(root)
    with pytest.raises(Conflict, match="changed on disk"):
        await store.write_one(change, EDITOR)
    assert (files_in(root), store.log.head) == (before, 2)


async def test_a_save_between_the_check_and_the_rename_wins(store, root, monkeypatch):
    fsync = os.fsync
    monkeypatch.setattr(os, "fsync", lambda file: write(root, {"a.md": "theirs"}) or fsync(file))
    result = await store.write_one(Update(at("a.md"), b"mine"), EDITOR)
    assert "the file on disk takes precedence" in result.warning
    assert not (await store.write_one(Update(at("a.md"), meta={"a": ["b"]}), EDITOR)).warning
    assert sorted(child.name for child in root.iterdir()) == [".gitignore", "Sub", "a.md"]
    async with watching(store):
        await wait_for_texts(store, {"a.md": "theirs", "Sub/b.md": "b"})


@pytest.mark.parametrize("how", ["in place", "by rename"])
@pytest.mark.parametrize(
    "change", [Update(at("a.md"), b"mine"), Delete(at("a.md")), Move(at("a.md"), "c.md")]
)
async def test_a_save_just_after_the_last_check_wins(store, root, monkeypatch, change, how):
    read_signature, saves = outbox._read_signature, ["theirs"]

    def check_and_save(file):
        signature = read_signature(file)
        if file.name == "a.md" and saves:
            saved = file if how == "in place" else root / "a.tmp"
            saved.write_text(saves.pop())
            saved.rename(file)
        return signature

    monkeypatch.setattr(outbox, "_read_signature", check_and_save)
    result = await store.write_one(change, EDITOR)
    assert (root / "a.md").read_text() == "theirs"
    assert "not written to 'a.md'" in result.warning
    assert not list(root.glob(".mddbd*"))


@pytest.mark.parametrize("change", [Put(at("c.md"), b"mine"), Move(at("a.md"), "c.md")])
async def test_a_file_made_just_after_the_last_check_wins(store, root, monkeypatch, change):
    rename = outbox._rename

    def save_and_rename(*arguments):
        (root / "c.md").write_text("theirs")
        return rename(*arguments)

    monkeypatch.setattr(outbox, "_rename", save_and_rename)
    result = await store.write_one(change, EDITOR)
    assert (root / "c.md").read_text() == "theirs"
    assert (root / "a.md").exists()
    assert "not written to 'c.md'" in result.warning
    assert not list(root.glob(".mddbd*"))


async def test_a_file_system_that_cannot_swap_files(store, root, monkeypatch):
    monkeypatch.setattr(outbox, "_rename", lambda *arguments: -1)
    assert not (await store.write_one(Update(at("a.md"), b"mine"), EDITOR)).warning
    assert (root / "a.md").read_text() == "mine"
    assert not (await store.write_one(Put(at("c.md"), b"new"), EDITOR)).warning
    assert (root / "c.md").read_text() == "new"


async def test_a_write_waits_for_the_scan_of_a_new_owner(path, root, monkeypatch):
    write(root, {"a.md": "a"})
    async with watched(path, root):
        pass
    may_list, list_files = threading.Event(), FileTree.list
    monkeypatch.setattr(FileTree, "list", lambda *a: may_list.wait(TIMEOUT) and list_files(*a))
    async with opened(path) as store:
        writes = asyncio.gather(
            store.write_one(Put(at("b.md"), b"b"), EDITOR),
            together(store, [Move(at("a.md"), "c.md")]),
        )
        await put(store, collection="other")  # Had they not waited, they would have gone first.
        may_list.set()
        async with watching(store):
            await writes
    assert files_in(root) == {"b.md": "b", "c.md": "a"}


async def test_nothing_moves_until_every_link_has_been_read(path, root, monkeypatch):
    monkeypatch.setattr(write_back_hook, "_FIRST_SCAN_TIMEOUT_SECONDS", 0)
    write(root, {"a.md": "a"})
    async with opened(path) as store:
        await store.folders.bind({"notes": root}, None)
        store.writer.index_barrier = lambda *positions: asyncio.Future()
        async with store.folders.watching():
            await store.log.wait_past(0)
            with pytest.raises(Unavailable, match="still being read"):
                await together(store, [Move(at("a.md"), "b.md")])
            store.writer.index_barrier = None
            await store.write_one(Update(at("a.md"), b"edited"), EDITOR)
    assert files_in(root) == {"a.md": "edited"}


async def test_a_move_whose_file_cannot_be_created_is_reverted(path, root, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EBUSY, "Device or resource busy")

    write(root, {"a.md": "a"})
    async with watched(path, root) as store:
        for text in "123":  # By the last, nothing but an event would start a scan.
            write(root, {"a.md": text})
            await wait_for_texts(store, {"a.md": text})
        monkeypatch.setattr(outbox, "_rename", lambda *arguments: -1)
        monkeypatch.setattr(os, "replace", refuse)
        assert "busy" in (await store.write_one(Move(at("a.md"), "b.md"), EDITOR)).warning
        await wait_for_texts(store, {"a.md": "3"})
    assert files_in(root) == {"a.md": "3"}


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("../outside/x.md", "within the folder"),
        ("Sub/../../x.md", "within the folder"),
        ("{outside}/x.md", "within the folder"),
        ("Sub//x.md", "within the folder"),
        (".git/x.md", "within the folder"),
        ("x.sh", "must end in"),
        ("x" * 300 + ".md", "longer than"),
        ("private/x.md", "gitignore"),
        ("Sub/x.draft.md", "gitignore"),
        ("door/x.md", "is a link"),
        ("link.md", "is a link"),
        ("a.md/x.md", "not a folder"),
        ("A.md", "apart"),
        ("sub/x.md", "apart"),
        ("cafe\u0301.md", "apart"),
    ],
)
async def test_a_key_that_the_folder_cannot_hold(store, root, key, cause):
    (outside := root.with_name("outside")).mkdir()
    (root / "door").symlink_to(outside)
    (root / "link.md").symlink_to(outside / "x.md")
    write(root, {"café.md": "", "Sub/stays.txt": ""})
    before = sorted(root.parent.rglob("*"))
    key = key.format(outside=outside)
    for attempt in (Put(at(key), b"text"), Move(at("Sub/b.md"), key)):
        with pytest.raises((Invalid, Conflict), match=cause):
            await store.write_one(attempt, EDITOR)
    assert (sorted(root.parent.rglob("*")), store.log.head) == (before, 2)


async def test_the_writes_of_one_commit_see_each_other(store, root):
    writes = [
        Put(at("n.md"), b"n"),
        Put(at("N.md"), b"collides"),
        Put(at("n.md/x.md"), b"under a file"),
        Move(at("n.md"), "m.md"),
        Move(at("a.md"), "A.md"),
        Delete(at("Sub/b.md")),
        Put(at("Sub/b.md"), b"again"),
        Put(at("brief.md"), b"brief"),
        Delete(at("brief.md"), purge=True),
    ]
    results = await store.write(writes, EDITOR)
    assert [index for index, result in enumerate(results) if isinstance(result, Exception)] == [
        1,
        2,
    ]
    (root / ".gitignore").unlink()
    expected = {"m.md": "n", "A.md": "a", "Sub/b.md": "again"}
    assert files_in(root) == await texts_in(store) == expected


@pytest.mark.parametrize("failure", ["full disk", "a later write"])
async def test_a_write_that_fails_leaves_nothing_behind(store, root, monkeypatch, failure):
    def full(file):
        raise OSError(errno.ENOSPC, "No space left on device")

    before = sorted(root.rglob("*")), files_in(root)
    writes = [Move(at("a.md"), "new/c.md"), Update(at("Sub/b.md"), b"B")]
    if failure == "full disk":
        monkeypatch.setattr(os, "fsync", full)
    else:
        writes.append(Update(at("Sub/b.md"), b"stale", expected_revision=1))
    with pytest.raises(Unavailable if failure == "full disk" else Conflict):
        await together(store, writes)
    assert (sorted(root.rglob("*")), files_in(root), store.log.head) == (*before, 2)


async def test_nothing_is_written_into_an_empty_mount_point(store, root):
    root.rename(root.with_name("away"))
    root.mkdir()
    with pytest.raises(Unavailable, match="missing"):
        await store.write_one(Put(at("new.md"), b"text"), EDITOR)
    assert files_in(root) == {}


async def test_neither_expiry_nor_deleting_the_collection_removes_a_file(path, root, clock):
    write(root, files := {"a.md": "a"})
    async with opened(path, clock=clock) as store:
        await put(store, "a.md", "a", ttl=10)
        async with watching(store, root):
            with pytest.raises(Invalid, match="leave out ttl"):
                await store.write_one(SetExpiry(at("a.md"), 1), EDITOR)
            clock.now += 100
            await store.sweep()
            assert await texts_in(store) == files
            await store.purge_collection("notes", EDITOR)
            assert (await texts_in(store), list(store.folders)) == ({}, [])
    assert files_in(root) == files


async def test_a_write_takes_the_language_of_the_folder(path, root):
    async with opened(path) as store, watching(store, root, "de"):
        assert (await store.write_one(Put(at("a.md"), b"a"), EDITOR)).document.lang == "de"
        with pytest.raises(Invalid, match="is in 'de'"):
            await store.write_one(Put(at("a.md", "en"), b"other"), EDITOR)
    assert files_in(root) == {"a.md": "a"}


async def test_the_watcher_never_undoes_a_write(path, root):
    async def edit(key):
        for n in range(40):
            await store.write_one(Put(at(key), str(n).encode()), EDITOR)

    async with watched(path, root, rescan_interval=0) as store:
        await asyncio.gather(*(edit(f"{n}.md") for n in range(5)))
    async with watched(path) as store:
        assert store.log.head == 200
        assert files_in(root) == await texts_in(store) == {f"{n}.md": "39" for n in range(5)}


async def move_a(store):
    async def compose():
        return ChangeSet("", [Move(at("a.md"), "c.md"), Update(at("Sub/b.md"), b"moved")])

    return await store.write_change_set(["notes"], compose, EDITOR)


@contextmanager
def holding(monkeypatch, module, name):
    """Make a function's thread wait until the block ends. Yield an event set by its first call."""
    loop, held, released = asyncio.get_running_loop(), asyncio.Event(), threading.Event()
    function = getattr(module, name)

    def call_when_released(*arguments):
        loop.call_soon_threadsafe(held.set)
        released.wait(TIMEOUT)
        return function(*arguments)

    monkeypatch.setattr(module, name, call_when_released)
    try:
        yield held
    finally:
        released.set()


@pytest.mark.parametrize(("module", "step"), [(write_back, "stage"), (outbox, "replace")])
async def test_a_change_set_holds_up_only_the_writes_to_its_own_folder(
    store, root, monkeypatch, module, step
):
    with holding(monkeypatch, module, step) as held:
        moving = asyncio.create_task(move_a(store))
        await held.wait()
        own = asyncio.create_task(store.write_one(Update(at("c.md"), b"later"), EDITOR))
        await store.write_one(Put(DocumentRef("other", "a.md"), b""), AUTHOR)
        assert not moving.done()
        assert not own.done()
    assert not (await moving).warnings
    assert not (await own).warning
    assert await texts_in(store) == {"c.md": "later", "Sub/b.md": "moved"}
    assert files_in(root).items() - (await texts_in(store)).items() == {
        (".gitignore", "private/\n*.draft.md")
    }


@pytest.mark.parametrize(("module", "step"), [(write_back, "stage"), (outbox, "replace")])
async def test_a_write_that_slips_into_a_change_set_leaves_files_and_documents_equal(
    store, root, monkeypatch, module, step
):
    with holding(monkeypatch, module, step) as held:
        moving = asyncio.create_task(move_a(store))
        await held.wait()
        # The writer's own method is what follows `before_write`.
        slipping = asyncio.create_task(store.writer.write([Put(at("a.md"), b"new")], EDITOR))
        await eventually(lambda: store.writer._is_draining or slipping.done())
    [result] = await slipping
    assert not result.warning
    assert not (await moving).warnings
    (root / ".gitignore").unlink()
    assert files_in(root) == await texts_in(store)
    assert "new" in files_in(root).values()
    assert await store.reader.fetch("SELECT * FROM folder_outbox") == []


async def test_a_change_set_that_is_cancelled_twice_is_still_whole(store, root, monkeypatch):
    saving, may_save, save = asyncio.Event(), asyncio.Event(), write_back.WriteBack.save

    async def save_when_released(*arguments):
        saving.set()
        await may_save.wait()
        await save(*arguments)

    monkeypatch.setattr(write_back.WriteBack, "save", save_when_released)
    moving = asyncio.create_task(move_a(store))
    await saving.wait()
    for _ in range(2):
        moving.cancel()
        await asyncio.wait([moving], timeout=0.05)  # Time for it to discard its staged files.
    may_save.set()
    await asyncio.wait([moving])
    assert moving.cancelled()
    (root / ".gitignore").unlink()
    assert files_in(root) == await texts_in(store) == {"c.md": "a", "Sub/b.md": "moved"}


async def test_a_change_set_writes_its_files_if_the_folder_is_unbound_next(
    store, root, monkeypatch
):
    finish = write_back_hook.WriteBackHook._finish

    async def unbind_and_finish(*arguments):
        await store.folders.bind({"notes": None}, None)
        await finish(*arguments)

    monkeypatch.setattr(write_back_hook.WriteBackHook, "_finish", unbind_and_finish)
    assert not (await move_a(store)).warnings
    (root / ".gitignore").unlink()
    assert files_in(root) == await texts_in(store) == {"c.md": "a", "Sub/b.md": "moved"}


async def test_a_change_set_cleans_up_while_the_write_queue_is_full(store, root, monkeypatch):
    with holding(monkeypatch, outbox, "replace") as held:
        moving = asyncio.create_task(move_a(store))
        await held.wait()
        monkeypatch.setattr(store.writer, "_admitted_writes", store.options.max_queued_writes)
    await moving
    (root / ".gitignore").unlink()
    assert files_in(root) == {"c.md": "a", "Sub/b.md": "moved"}
    assert await store.reader.fetch("SELECT * FROM folder_outbox") == []


async def test_a_cancelled_change_set_still_writes_its_files(store, root, monkeypatch):
    with holding(monkeypatch, outbox, "replace") as held:
        moving = asyncio.create_task(move_a(store))
        await held.wait()
        moving.cancel()
    await asyncio.wait([moving])
    (root / ".gitignore").unlink()
    assert files_in(root) == await texts_in(store) == {"c.md": "a", "Sub/b.md": "moved"}


async def test_a_scan_leaves_the_staged_files_of_a_change_set_alone(path, root, monkeypatch):
    write(root, {"a.md": "a", "Sub/b.md": "b"})
    async with watched(path, root) as store:
        folder = store.folders.get("notes")
        with holding(monkeypatch, write_back, "sync_folders") as held:
            moving = asyncio.create_task(move_a(store))
            await held.wait()
            folder.events.request_scan()
            await eventually(lambda: folder.sync_lock._waiters)
        assert not (await moving).warnings
        assert files_in(root) == await texts_in(store) == {"c.md": "a", "Sub/b.md": "moved"}


async def test_a_listing_from_before_a_move_leaves_its_attachments_alone(path, root):
    write(root, {"a/x.md": "x", "a/p.png": "p"})

    async def compose():
        folder_move = FolderMove("notes", "a/", "b/", [Rename("a/p.png", "b/p.png")])
        return ChangeSet("", [Move(at("a/x.md"), "b/x.md")], None, [folder_move])

    async with opened(path) as store:
        async with watching(store, root):
            folder = store.folders.get("notes")
        listed = folder.tree.list().attachments
        await store.write_change_set(["notes"], compose, EDITOR)
        await attachments.sync_keys(folder, listed, None, store.reader, store.writer)
        assert await attachments.list_under(store.reader, "notes", "") == {"b/p.png"}


BEFORE = {"a.md": "a", "b.md": "[a](a.md)"}
AFTER = {"x/c.md": "a", "b.md": "[a](x/c.md)"}

MOVE_UNTIL_KILLED = """
import asyncio, itertools, os, pathlib, sys
from storage.documents import Move, Update
from storage.folders import outbox
from storage.write.attachments import FolderMove, Rename
from storage.write.change_sets import ChangeSet
from tests.support.folders import EDITOR, watched
from tests.support.storage import at

path, root, fatal, kind = sys.argv[1:]
steps = itertools.count()

rename = outbox._rename_with
outbox._rename_with = lambda flag, *paths: sys.audit("os.rename", *paths) or rename(flag, *paths)

def before_each_step(event, arguments):
    file = str(arguments[:1])
    is_staging = event == "open" and "/.mddbd-" in file
    is_a_step = is_staging or event in ("os.rename", "os.remove", "os.rmdir")
    if is_a_step and root in file and next(steps) == int(fatal):
        os.kill(os.getpid(), 9)

async def compose():
    if kind == "document":
        return ChangeSet("", [Move(at("a.md"), "x/c.md"), Update(at("b.md"), b"[a](x/c.md)")])
    renames = [Rename(f"a/{name}", f"b/{name}") for name in ("p.png", "s/q.png")]
    folder_move = FolderMove("notes", "a/", "b/", renames)
    return ChangeSet("", [Move(at("a/x.md"), "b/x.md")], None, [folder_move])

async def main():
    async with watched(pathlib.Path(path), pathlib.Path(root)) as store:
        sys.addaudithook(before_each_step)
        await store.write_change_set(["notes"], compose, EDITOR)

asyncio.run(main())
"""


def kill_a_move(path, root, step, pytestconfig, files=BEFORE):
    """The move's steps: stage two files, commit, swap one in and rename the other, take a third
    out, and remove what came out.
    """
    write(root, files)
    kind = "document" if files is BEFORE else "folder"
    command = [sys.executable, "-c", MOVE_UNTIL_KILLED, path, root, str(step), kind]
    assert subprocess.run(command, cwd=pytestconfig.rootpath).returncode == -signal.SIGKILL


@pytest.mark.parametrize("step", range(1, 7))
async def test_a_killed_move_is_atomic(path, root, pytestconfig, caplog, step):
    expected = BEFORE if step < 2 else AFTER
    kill_a_move(path, root, step, pytestconfig)
    assert files_in(root) not in (BEFORE, AFTER)
    async with watched(path) as store:
        assert files_in(root) == await texts_in(store) == expected
        assert store.log.head == (4 if expected is AFTER else 2)
    assert query(path, "SELECT * FROM folder_outbox") == []
    assert not caplog.records


@pytest.mark.parametrize("step", [1, 3, 5, 6])
async def test_a_killed_move_of_a_folder_is_finished(path, root, pytestconfig, caplog, step):
    """The steps: stage, put in place, take out, remove, rename twice, and remove directories."""
    files = {"x.md": "x", "p.png": "p", "s/q.png": "q"}
    kill_a_move(path, root, step, pytestconfig, {f"a/{key}": files[key] for key in files})
    async with watched(path) as store:
        assert files_in(root) == {f"b/{key}": files[key] for key in files}
        assert (await texts_in(store), store.log.head) == ({"b/x.md": "x"}, 3)
    assert query(path, "SELECT key FROM folder_attachments") == [("b/p.png",), ("b/s/q.png",)]
    assert not (root / "a").exists()
    assert not caplog.records


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        ({"a.md": "theirs", "b.md": "theirs"}, {"x/c.md": "a"}),
        ({"x/c.md": "theirs"}, {"a.md": "a", "b.md": AFTER["b.md"]}),
    ],
)
async def test_recovering_a_move_from_the_outbox_keeps_later_saves(
    path, root, pytestconfig, saved, expected
):
    kill_a_move(path, root, 2, pytestconfig)
    write(root, saved)
    async with watched(path) as store:
        assert files_in(root) == await texts_in(store) == saved | expected


async def test_a_file_keeps_its_extended_attributes(store, root):
    try:
        os.setxattr(root / "a.md", "user.tag", b"red")
    except (AttributeError, OSError):
        pytest.skip("needs a file system with extended attributes")
    await store.write_one(Update(at(), b"new"), EDITOR)
    assert os.getxattr(root / "a.md", "user.tag") == b"red"


@pytest.mark.parametrize("is_supported", [True, False])
async def test_files_and_folders_are_flushed_with_f_fullfsync(store, monkeypatch, is_supported):
    """Stands in for macOS, whose fsync leaves data in the drive's cache."""
    full, plain = set(), set()

    def control(descriptor, command):
        assert command == 51
        if not is_supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")
        full.add(stat.S_IFMT(os.fstat(descriptor).st_mode))

    monkeypatch.setattr(files, "fcntl", SimpleNamespace(F_FULLFSYNC=51, fcntl=control))
    monkeypatch.setattr(os, "fsync", lambda file: plain.add(stat.S_IFMT(os.fstat(file).st_mode)))
    await store.write_one(Update(at(), b"new"), EDITOR)
    both = {stat.S_IFREG, stat.S_IFDIR}
    assert (full, plain) == ((both, set()) if is_supported else (set(), both))
