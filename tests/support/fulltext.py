"""A real store with its index, and short ways to fill and search it."""

import asyncio
from contextlib import AsyncExitStack, contextmanager
from unittest.mock import patch

from storage.documents import Author, Delete, DocumentRef, Put
from storage.errors import Failure
from storage.fulltext.index import TextIndex
from storage.fulltext.indexer.disk import DiskIndex
from storage.fulltext.types import HighlightOptions, IndexOptions, Query
from storage.store import StoreOptions
from tests.support.storage import open_store

AUTHOR = Author("tester", "test")
LARGE = 200
"""The number of documents in a write that skips the memtable for a segment on disk."""


def put(key, text, *, collection="notes", lang="en", **options):
    return Put(DocumentRef(collection, key, lang), text.encode(), **options)


def delete(key, *, collection="notes", lang="en", **options):
    return Delete(DocumentRef(collection, key, lang), **options)


def filler(count=LARGE, *, prefix="filler", collection="filler"):
    return [put(f"{prefix}{n}", f"padding {n}", collection=collection) for n in range(count)]


@contextmanager
def paused_rebuilds():
    """Keep every rebuild of an index from reading any document until the block ends."""
    is_over, scan = asyncio.Event(), DiskIndex._scan_documents

    async def scan_later(index):
        await is_over.wait()
        async for page in scan(index):
            yield page

    try:
        with patch.object(DiskIndex, "_scan_documents", scan_later):
            yield
    finally:
        is_over.set()


class IndexedStore:
    """A store and its full-text index, which can be reopened separately."""

    def __init__(self, path, **index_options):
        self.database = path / "mddb.db"
        self.folder = path / "index"
        self.index_options = index_options
        self.now = 1_800_000_000
        self._store_stack = AsyncExitStack()
        self._index_stack = AsyncExitStack()

    async def __aenter__(self):
        options = StoreOptions(clock=lambda: self.now, sweep_interval=3600)
        self.store = await self._store_stack.enter_async_context(open_store(self.database, options))
        await self.open_index()
        return self

    async def __aexit__(self, *_):
        await self.close_index()
        await self._store_stack.aclose()

    async def open_index(self, **options):
        # Tests send signals to the worker process, which therefore must not be stopped as idle.
        defaults = {"ready_timeout_seconds": 60, "builder_idle_seconds": 600}
        options = IndexOptions(**defaults | self.index_options | options)
        opening = TextIndex.open(self.store, self.folder, options)
        self.index = await self._index_stack.enter_async_context(opening)

    async def close_index(self):
        await self._index_stack.aclose()

    async def reopen_index(self, **options):
        await self.close_index()
        await self.open_index(**options)

    @property
    def worker(self):
        return self.index._indexer._builder._children[0]._process

    async def wait_for_index(self):
        await self.index._indexer._progress.wait_until(lambda: self.index.status.ready)

    async def commit(self, *writes):
        """Write without waiting for the index."""
        with patch.object(self.store.writer, "index_barrier", None):
            results = await self.store.write(writes, AUTHOR)
        assert not [result for result in results if isinstance(result, Failure)]
        return max(result.position for result in results)

    async def write(self, *writes):
        await self.index.wait_until_indexed(await self.commit(*writes))

    async def write_to_disk(self, *writes):
        await self.wait_for_index()  # An index that is not ready makes no writer wait.
        await self.write(*writes, *filler())

    async def add(self, **texts):
        await self.write(*(put(key, text) for key, text in texts.items()))

    async def search(self, text, **options):
        return await self.index.search(Query(text, **{"collections": ["notes"], **options}))

    async def keys(self, text, **options):
        return [hit.document.key for hit in (await self.search(text, **options)).hits]

    async def found(self, text, **options):
        return set(await self.keys(text, limit=1000, **options))

    async def passages(self, text, **options):
        result = await self.search(text, highlight=HighlightOptions(**options))
        return result.hits[0].highlights
