import asyncio
import signal

from tests.support.fulltext import IndexedStore, delete, filler, put


async def test_searches_and_writes_continue_while_a_collection_is_reindexed(tmp_path):
    async with IndexedStore(tmp_path) as indexed:
        await indexed.write_to_disk(put("kept", "kiln"), put("gone", "kiln"), put("old", "kiln"))
        worker = indexed.worker
        worker.send_signal(signal.SIGSTOP)
        try:
            reindexing = asyncio.create_task(indexed.index.reindex("notes"))
            indexer = indexed.index._indexer
            await indexer._progress.wait_until(lambda: indexer._to_reindex)
            await indexed.write(delete("gone"), put("old", "glaze"), put("new", "kiln"))
            assert await indexed.found("kiln") == {"kept", "new"}
            assert not reindexing.done()
        finally:
            worker.send_signal(signal.SIGCONT)
        assert await reindexing == 3
        assert await indexed.found("kiln") == {"kept", "new"}
        await indexed.reopen_index()
        assert sorted(await indexed.keys("kiln glaze")) == ["kept", "new", "old"]


async def test_reindexing_replaces_the_segments_that_held_the_collection(indexed):
    await indexed.write(*filler())
    before = {view.name for view in indexed.index._indexer._disk.views}
    assert await indexed.index.reindex("filler") == len(filler())
    assert before.isdisjoint(view.name for view in indexed.index._indexer._disk.views)
    assert len(await indexed.found("padding", collections=None)) == len(filler())
