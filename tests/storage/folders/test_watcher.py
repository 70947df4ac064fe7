import asyncio
import os
import shutil
import threading

import pytest

from storage.documents import DocumentRef
from storage.errors import Invalid, TooLarge
from storage.folders import notify, reconciler, state
from storage.folders.scan import FileTree
from storage.folders.state import FolderState
from storage.supervisor import Supervisor
from tests.support.folders import (
    files_in,
    get_folder,
    get_revision_number,
    kinds_in,
    opened,
    texts_in,
    wait_for_texts,
    watched,
    watching,
    write,
)
from tests.support.storage import put
from tests.support.waiting import eventually


async def test_new_changed_and_deleted_files(path, root):
    async with watched(path, root) as store:
        for change in ({"a.md": "one"}, {"a.md": "two"}, {"x/y/b.md": "b"}, {"x/y/b.md": "c"}):
            write(root, change)
            await wait_for_texts(store, files_in(root))
        shutil.rmtree(root / "x")
        await wait_for_texts(store, {"a.md": "two"})
        (root / "a.md").unlink()
        await wait_for_texts(store, {})


async def test_a_recreated_folder_is_watched_again(path, root):
    write(root, {"x/a.md": "0"})
    async with watched(path, root) as store:
        for turn in range(2):
            shutil.rmtree(root / "x")
            for text in (f"made {turn}", f"saved {turn}", f"saved again {turn}"):
                write(root, {"x/a.md": text})
                await wait_for_texts(store, {"x/a.md": text})


async def test_a_change_to_one_folder_lists_no_other(path, root, monkeypatch):
    async def step(change, expected):
        change()
        await wait_for_texts(store, {"far/a.md": "far"} | expected)
        for key in expected:  # Only an event can report the second save.
            for text in ("saved", expected[key]):
                write(root, {key: text})
                await wait_for_texts(store, {"far/a.md": "far"} | expected | {key: text})

    write(root, {"far/a.md": "far", "x/y/b.md": "b", "x/bad.md": b"\xff"})
    async with watched(path, root) as store:
        await step(lambda: None, {"x/y/b.md": "b"})
        list_files, scans = FileTree.list, []
        monkeypatch.setattr(FileTree, "list", lambda *a: scans.append(a[1]) or list_files(*a))

        new = {"n/o/c.md": "c"}
        await step(lambda: write(root, new), {"x/y/b.md": "b"} | new)
        await step(lambda: (root / "x").rename(root / "z"), {"z/y/b.md": "b"} | new)
        await step(lambda: write(root, {"z/.gitignore": "y/"}), new)
        await step((root / "z/.gitignore").unlink, {"z/y/b.md": "b"} | new)
        assert list(get_folder(store).skipped) == ["z/bad.md"]
        await step(lambda: (root / "z").rename(root.with_name("out")), new)
        assert not get_folder(store).skipped
        assert None not in scans


@pytest.mark.parametrize("others", [0, notify._MAX_ADDED_FOLDERS])
async def test_a_folder_that_replaces_another_is_watched(path, root, others):
    write(root.parent, {"notes/x/y/a.md": "old", "next/y/a.md": "new"})
    for n in range(others):
        (root.parent / "next" / str(n)).mkdir()
    async with watched(path, root) as store:
        (root / "x").rename(root.with_name("former"))
        root.with_name("next").rename(root / "x")
        for text in "123":
            write(root, {"x/y/a.md": text})
            await wait_for_texts(store, {"x/y/a.md": text})


async def test_a_rename_keeps_the_history(path, root):
    write(root, {"a.md": "a", "x/1.md": "same", "x/2.md": "same", "x/empty.md": ""})
    async with watched(path, root) as store:
        numbers = [await get_revision_number(store, key) for key in ("a.md", "x/1.md", "x/2.md")]
        (root / "x").rename(root / "y")
        await wait_for_texts(store, files_in(root))
    (root / "a.md").rename(root / "b.md")
    async with watched(path) as store:
        assert [
            await get_revision_number(store, key) for key in ("b.md", "y/1.md", "y/2.md")
        ] == numbers
        assert await kinds_in(store) == ["added"] * 4 + ["moved"] * 4


async def test_many_removed_files_are_processed_off_the_event_loop(path, root, monkeypatch):
    write(root, {"x/1.md": "1", "x/2.md": "2"})
    async with watched(path, root):
        pass
    (root / "x").rename(root / "y")
    sync_pass, threads = reconciler.SyncPass, []
    monkeypatch.setattr(reconciler, "_MAX_INLINE_REMOVALS", 1)
    monkeypatch.setattr(
        reconciler,
        "SyncPass",
        lambda *a: threads.append(threading.current_thread()) or sync_pass(*a),
    )
    async with watched(path) as store:
        assert await kinds_in(store) == ["added"] * 2 + ["moved"] * 2
    assert threads[0] is not threading.current_thread()


@pytest.mark.parametrize("aside", ["a.md~", ".a.md.swp", None])
async def test_saving_by_rename_is_an_update(path, root, aside):
    write(root, {"a.md": "old"})
    async with watched(path, root) as store:
        if aside:
            (root / "a.md").rename(root / aside)
        write(root, {"a.md.tmp": "new"})
        (root / "a.md.tmp").rename(root / "a.md")
        await wait_for_texts(store, {"a.md": "new"})
        assert await kinds_in(store) == ["added", "updated"]


async def test_a_burst_of_changes(path, root):
    write(root, {f"{n % 7}/{n}.md": f"old {n}" for n in range(600)})
    async with watched(path, root) as store:
        shutil.rmtree(root / "0")
        (root / "1").rename(root / "moved")
        write(root, {f"{2 + n % 9}/{n}.md": f"new {n}" for n in range(900)})
        await wait_for_texts(store, files_in(root))


async def test_a_restart_reads_only_what_changed(path, root, monkeypatch):
    write(root, {"same.md": "same", "sly.md": "old", "gone.md": "gone", "bad.md": b"\xff"})
    async with watched(path, root) as store:
        await eventually(
            lambda: state.load(store.reader, "notes", None),
            lambda files: all(file.signature for file in files.values()),
        )
    before = (root / "sly.md").stat()
    write(root, {"sly.md": "new"})
    os.utime(root / "sly.md", ns=(before.st_atime_ns, before.st_mtime_ns))
    (root / "gone.md").unlink()

    read, keys = FileTree.read, set()
    monkeypatch.setattr(FileTree, "read", lambda tree, key: keys.add(key) or read(tree, key))
    async with watched(path) as store:
        assert await texts_in(store) == {"same.md": "same", "sly.md": "new"}
        assert list(get_folder(store).skipped) == ["bad.md"]
    assert keys == {"sly.md"}


async def test_a_change_to_a_gitignore_takes_effect(path, root):
    write(root, {"x/a.md": "a", "x/b.md": "b", ".gitignore": "b.md", ".hidden/c.md": "c"})
    async with watched(path, root) as store:
        assert await texts_in(store) == {"x/a.md": "a"}
        write(root, {"x/.gitignore": "a.md\n!b.md"})
        await wait_for_texts(store, {"x/b.md": "b"})


async def test_a_folder_waits_for_a_gitignore_that_it_can_use(path, root):
    write(root, {"a.md": "a", "private.md": "p", ".gitignore": "private.md"})
    async with watched(path, root) as store:
        assert await texts_in(store) == {"a.md": "a"}
    write(root, {".gitignore": "private.md\n" * 100})
    async with watched(path, max_document_bytes=1000) as store:
        assert ".gitignore cannot be used" in get_folder(store).notice
        assert await texts_in(store) == {"a.md": "a"}
        write(root, {".gitignore": "private.md", "b.md": "b"})
        await wait_for_texts(store, {"a.md": "a", "b.md": "b"})


async def test_a_document_says_which_gitignore_keeps_it_stale(path, root):
    write(root, {"x/y/a.md": "a"})
    async with watched(path, root) as store:
        assert await texts_in(store) == {"x/y/a.md": "a"}
    write(root, {"x/.gitignore": "private.md\n" * 100})
    async with watched(path, max_document_bytes=1000) as store:
        assert get_folder(store).state is FolderState.WATCHING
        why = store.folders.get_skip_reason(DocumentRef("notes", "x/y/a.md", None))
        assert why.startswith("x/.gitignore cannot be used")


async def test_a_link_follows_its_target_only_within_the_folder(path, root):
    write(root.parent, {"notes/a.md": "0", "outside/secret.md": "secret"})
    (root / "inner.md").symlink_to("a.md")
    (root / "outer.md").symlink_to("../outside/secret.md")
    (root / "outside").symlink_to("../outside")
    async with watched(path, root) as store:
        for text in "123":
            write(root, {"a.md": text})
            await wait_for_texts(store, {"a.md": text, "inner.md": text})
        assert get_folder(store).skipped == {
            "outer.md": "it is a link that leads out of the folder"
        }


async def test_a_file_that_cannot_be_read_is_named_and_stops_nothing(path, root):
    write(root, {"a.md": "good", "big.md": "x" * 101})
    os.mkfifo(root / "pipe.md")
    async with watched(path, root, max_document_bytes=100) as store:
        odd = os.fsdecode(b"\xff.md")
        write(root, {odd: "x", "a.md": b"caf\xe9", "b.md": "b"})
        await eventually(
            lambda: get_folder(store).skipped.keys() == {odd, "a.md", "big.md", "pipe.md"}
        )
        await wait_for_texts(store, {"a.md": "good", "b.md": "b"})
        write(root, {"a.md": "café"})
        for name in (odd, "big.md", "pipe.md"):
            (root / name).unlink()
        await wait_for_texts(store, {"a.md": "café", "b.md": "b"})
        await eventually(lambda: not get_folder(store).skipped)


async def test_a_folder_that_cannot_be_listed_keeps_its_documents(path, root, monkeypatch):
    write(root, {"a.md": "a", "shut/b.md": "b"})
    async with watched(path, root):
        pass
    scandir = os.scandir

    def refusing(folder):  # No mode would keep root out.
        if folder == root / "shut":
            raise PermissionError(13, "Permission denied")
        return scandir(folder)

    monkeypatch.setattr(os, "scandir", refusing)
    async with watched(path) as store:
        assert await texts_in(store) == {"a.md": "a", "shut/b.md": "b"}
        assert get_folder(store).skipped == {"shut": "it cannot be listed: Permission denied"}


async def test_a_document_is_deleted_with_its_file_and_no_text_from_the_api_is_lost(path, root):
    write(root, {"differs.md": "file", "same.md": "same", "new.md": "new"})
    async with opened(path) as store:
        for key, text in {"differs.md": "mine", "by hand": "mine", "same.md": "same"}.items():
            await put(store, key, text)
        kept = {"by hand": "mine", "differs.conflict-1.md": "mine"}
        async with watching(store, root):
            assert await texts_in(store) == files_in(root) | kept
            for file in root.iterdir():
                file.unlink()
            await wait_for_texts(store, kept)


async def test_binding_takes_the_stored_spelling_of_the_language(path, root):
    write(root, {"a.md": "a"})
    async with opened(path) as store:
        await put(store, "a.md", "a", lang="pt_BR")
        async with watching(store, root, "pt-br"):
            await store.folders.bind({"notes": root}, "PT-BR")
            assert (get_folder(store).lang, store.log.head) == ("pt_BR", 1)


async def test_a_watcher_that_crashes_is_reported_and_restarted(path, root, monkeypatch):
    with Supervisor().as_current() as supervisor:
        async with watched(path, root) as store:
            with monkeypatch.context() as patch:
                patch.setattr(FileTree, "list", lambda *arguments: 1 / 0)
                write(root, {"a.md": "a"})
                await eventually(lambda: supervisor.failing == ["folder watcher"])
            await wait_for_texts(store, {"a.md": "a"})


@pytest.mark.parametrize("leaves_a_mount_point", [False, True])
@pytest.mark.parametrize("how", ["rename", "remove"])
async def test_a_folder_that_vanishes_deletes_nothing(path, root, how, leaves_a_mount_point):
    write(root, files := {"a.md": "a", "x/b.md": "b"})
    shutil.copytree(root, copy := root.with_name("copy"))
    async with watched(path, root) as store:
        write(root, files := files | {"a.md": "heard"})
        await wait_for_texts(store, files)
        root.rename(root.with_name("away")) if how == "rename" else shutil.rmtree(root)
        if leaves_a_mount_point:
            root.mkdir()
        await eventually(lambda: get_folder(store).state is FolderState.MISSING)
    async with watched(path, root) as store:
        assert "missing" in store.folders.get_notice("notes")
        assert await texts_in(store) == files
        copy.rename(root)
        await wait_for_texts(store, files_in(root))
        await eventually(lambda: store.folders.get_notice(None) is None)
        assert await kinds_in(store) == ["added", "added", "updated", "updated"]


@pytest.mark.parametrize(("failure", "interval"), [("silent", 0.05), ("refused", 3600)])
async def test_a_change_is_found_without_its_event(path, root, monkeypatch, failure, interval):
    async def deaf(*paths, stop_event, **options):
        if failure == "refused":
            raise OSError("OS file watch limit reached")
        await stop_event.wait()
        yield set()

    monkeypatch.setattr(notify, "awatch", deaf)
    async with watched(path, root, rescan_interval=interval) as store:
        for text in "123":
            write(root, {"a.md": text})
            await wait_for_texts(store, {"a.md": text})


async def test_an_interrupted_scan_resumes_at_the_next_start(path, root):
    write(root, files := {f"{n}.md": str(n) for n in range(600)})
    async with opened(path) as store:
        await store.folders.bind({"notes": root}, None)
        store.writer.index_barrier = lambda *positions: asyncio.Future()
        async with store.folders.watching():
            await store.log.wait_past(0)
            assert "still being read" in store.folders.get_notice("notes")
        assert 0 < len(await texts_in(store)) < 600
    async with watched(path) as store:
        assert (await texts_in(store), store.log.head) == (files, 600)


async def test_rebinding_and_unbinding(path, root):
    write(root.parent, {"notes/a.md": "a", "notes/b.md": "b", "other/a.md": "other"})
    async with watched(path, root) as store:
        with pytest.raises(Invalid, match="no such folder"):
            await store.folders.bind({"notes": root / "typo"}, None)
        with pytest.raises(TooLarge, match="20 folders at most"):
            await store.folders.bind({str(n): root for n in range(20)}, None)
        await store.folders.bind({"notes": root}, "de")
        await store.folders.bind({"notes": root.with_name("other")}, None)
        await wait_for_texts(store, {"a.md": "other"})
        assert (await store.documents.get(DocumentRef("notes", "a.md"))).lang == "de"
        await store.folders.bind({"notes": None}, None)
        await put(store, "a.md", "free", lang="de")
    async with watched(path) as store:
        assert (list(store.folders), await texts_in(store)) == ([], {"a.md": "free"})
    assert files_in(root.with_name("other")) == {"a.md": "other"}
