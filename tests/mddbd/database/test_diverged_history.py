"""A database is replaced by one with the same identity and positions, but other commits."""

import shutil

import pytest

from storage.fulltext.indexer.disk import DiskIndex
from tests.support.events import DOCUMENT_EVENTS, WebhookReceiver
from tests.support.fulltext import IndexedStore, filler, put
from tests.support.searching import count_matches, fill
from tests.support.storage import tamper

pytestmark = pytest.mark.sqlite_only("it copies the database's file")


@pytest.fixture
def rebuilds(monkeypatch):
    calls, rebuild = [], DiskIndex.rebuild

    def counted(index):
        calls.append(index)
        return rebuild(index)

    monkeypatch.setattr(DiskIndex, "rebuild", counted)
    return calls


@pytest.mark.parametrize("count", [150, 200, 250])
async def test_a_copy_that_is_copied_back_is_reindexed(start, tmp_path, count):
    original, copy = tmp_path / "test.db", tmp_path / "copy.db"
    client = await start()
    await fill(client, "shared", 1)
    await client.stop()
    shutil.copy(original, copy)
    for path, word, size in ((original, "amber", 200), (copy, "birch", count)):
        client = await start(path=path)
        await fill(client, word, size)
        await client.stop()
    shutil.copy(copy, original)

    client = await start()

    assert [await count_matches(client, word) for word in ("shared", "amber", "birch")] == [
        1,
        0,
        count,
    ]


async def test_an_index_that_read_ahead_of_its_position_is_not_trusted(tmp_path, monkeypatch):
    """Both histories share the index's position, but one of its documents is from the lost one."""
    async with IndexedStore(tmp_path) as indexed:
        await indexed.close_index()
        await indexed.commit(put("a", "amber"))
        copy, rebuild = tmp_path / "copy", DiskIndex._scan_documents
        await tamper(indexed.database, f"VACUUM INTO '{copy}'")
        await tamper(copy, "PRAGMA journal_mode = WAL")  # Or it would be taken for a backup.

        async def after_a_write(index):
            await indexed.commit(put("a", "birch"))
            async for page in rebuild(index):
                yield page

        with monkeypatch.context() as patch:
            patch.setattr(DiskIndex, "_scan_documents", after_a_write)
            shutil.rmtree(indexed.folder, ignore_errors=True)
            await indexed.open_index()
            assert await indexed.keys("birch") == ["a"]
    shutil.copy(copy, indexed.database)

    async with IndexedStore(tmp_path) as indexed:
        assert (await indexed.keys("amber"), await indexed.keys("birch")) == (["a"], [])


@pytest.mark.parametrize("is_trimmed", [False, True])
async def test_an_index_of_the_same_history_is_kept(tmp_path, rebuilds, is_trimmed):
    async with IndexedStore(tmp_path) as indexed:
        await indexed.write_to_disk(*filler(1, prefix="first"))
        if is_trimmed:
            await tamper(indexed.database, "DELETE FROM changes")
        await indexed.reopen_index()
        await indexed.wait_for_index()
        await indexed.add(a="amber")
        await indexed.reopen_index()
        assert await indexed.keys("amber") == ["a"]
    assert len(rebuilds) == 1


async def test_a_webhook_id_is_not_reused_for_another_event(start, tmp_path, aiohttp_server):
    receiver = await WebhookReceiver(200).serve(aiohttp_server)
    client = await start(outbound_allow_private=True)
    await client.ok("webhooks", url=receiver.url, events=DOCUMENT_EVENTS)
    await client.stop()
    shutil.copy(tmp_path / "test.db", tmp_path / "copy.db")
    ids = set()
    for name in ("test.db", "copy.db"):
        client = await start(path=tmp_path / name, outbound_allow_private=True)
        await client.add(name)
        assert (await receiver.next())["position"] == 1
        ids.add(receiver.headers["webhook-id"])
    assert len(ids) == 2


async def test_copies_that_restored_different_backups_share_no_index(start, tmp_path):
    """Each restore moves the head by one, and leaves no change in the log."""
    client = await start()
    await client.ok("backup", to="empty.db")
    await fill(client, "amber", 200)
    await client.ok("backup", to="full.db")
    await client.stop()
    shutil.copy(tmp_path / "test.db", tmp_path / "copy.db")
    for name, backup, count in (("test.db", "empty.db", 0), ("copy.db", "full.db", 200)):
        client = await start(path=tmp_path / name)
        await client.ok("restore", **{"from": backup})
        assert await count_matches(client, "amber") == count
        await client.stop()
    shutil.copy(tmp_path / "copy.db", tmp_path / "test.db")

    assert await count_matches(await start(), "amber") == 200
