import asyncio
import signal

from tests.support.fulltext import Library, delete, filler, put


async def test_searches_and_writes_continue_while_a_collection_is_reindexed(tmp_path):
    async with Library(tmp_path, builder_idle_seconds=600) as library:
        await library.write_to_disk(put("kept", "kiln"), put("gone", "kiln"), put("old", "kiln"))
        worker = library.worker
        worker.send_signal(signal.SIGSTOP)
        try:
            reindexing = asyncio.create_task(library.index.reindex("notes"))
            indexer = library.index._follower
            await indexer._progress.until(lambda: indexer._to_reindex)
            await library.write(delete("gone"), put("old", "glaze"), put("new", "kiln"))
            assert await library.found("kiln") == {"kept", "new"}
            assert not reindexing.done()
        finally:
            worker.send_signal(signal.SIGCONT)
        assert await reindexing == 3
        assert await library.found("kiln") == {"kept", "new"}
        await library.reopen_index()
        assert sorted(await library.keys("kiln glaze")) == ["kept", "new", "old"]


async def test_reindexing_replaces_the_segments_that_held_the_collection(library):
    await library.write(*filler())
    before = {view.name for view in library.index._follower._disk.views}
    assert await library.index.reindex("filler") == len(filler())
    assert before.isdisjoint(view.name for view in library.index._follower._disk.views)
    assert len(await library.found("padding", collections=None)) == len(filler())
