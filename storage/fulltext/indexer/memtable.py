"""The memtable: recent small writes, indexed in memory until they are flushed to disk."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from storage.concurrency import offload_if
from storage.documents import Document
from storage.fulltext.segment.build import build_segment
from storage.fulltext.segment.format import SegmentView, with_tombstones
from storage.fulltext.segment.merge import choose_merge, merge_segments
from storage.read.documents import DocumentReader

_MAX_INLINE_COST = 8192
"""The most text indexed on the event loop. Indexing is slower than parsing, so this is low."""
_OVERHEAD_BYTES = 512
"""The fixed cost of indexing a document, in equivalent bytes of body."""


def indexing_cost(size: int) -> int:
    """Estimate the work of indexing a body of `size` bytes."""
    return size + _OVERHEAD_BYTES


def document_cost(document: Document) -> int:
    """Estimate the work of indexing a document, including its meta."""
    values = (value for values in document.meta.values() for value in values)
    return indexing_cost(document.size) + sum(len(value) + 8 for value in values)


class _BufferedWrite(NamedTuple):
    position: int
    cost: int


class Memtable:
    """Indexes lazily: recording a write is nearly free, and its document is read on a search."""

    def __init__(self, documents: DocumentReader, default_language: str) -> None:
        self._documents = documents
        self._default_language = default_language
        self._writes: dict[int, _BufferedWrite] = {}
        self._unindexed: set[int] = set()
        self._refresh_lock = asyncio.Lock()
        self.cost = 0
        self.views: list[SegmentView] = []
        self.overrides: set[int] = set()
        """The documents, deleted ones included, whose copies on disk are out of date."""

    @property
    def is_fresh(self) -> bool:
        """Whether `views` includes every recorded write."""
        return not (self._unindexed or self._refresh_lock.locked())

    @property
    def costs(self) -> dict[int, int]:
        """The cost of indexing each recorded document, by its number."""
        return {number: write.cost for number, write in self._writes.items()}

    def record(self, positions: Mapping[int, int], sizes: Mapping[int, int]) -> None:
        """Record changed documents, given the log position of each one's latest change."""
        for number, position in positions.items():
            if earlier := self._writes.get(number):
                self.cost -= earlier.cost
            self._writes[number] = write = _BufferedWrite(
                position, indexing_cost(sizes.get(number, 0))
            )
            self.cost += write.cost
        self._unindexed.update(positions)

    def discard_through(self, position: int) -> None:
        """Drop the writes up to a log position, which the segments on disk now include."""
        flushed = [number for number, write in self._writes.items() if write.position <= position]
        for number in flushed:
            self.cost -= self._writes.pop(number).cost
        self._unindexed.difference_update(flushed)
        self.overrides.difference_update(flushed)
        self.views = with_tombstones(self.views, flushed)

    async def refresh(self) -> None:
        """Index the recorded writes. If that changes anything, `views` becomes a new list."""
        async with self._refresh_lock:
            if not self._unindexed:
                return
            numbers, self._unindexed = list(self._unindexed), set()
            try:
                documents = await self._documents.by_number(numbers, with_model=True)
                views = with_tombstones(self.views, numbers)
                cost = sum(map(document_cost, documents))
                is_long = cost > _MAX_INLINE_COST or bool(choose_merge(views))
                views = await offload_if(is_long, lambda: self._add_segment(views, documents))
            except BaseException:
                self._unindexed.update(self._writes.keys() & numbers)
                raise
            # The disk may have caught up meanwhile.
            self.overrides.update(self._writes.keys() & numbers)
            held = {number for view in views for number in view.segment.doc_values.numbers.tolist()}
            self.views = with_tombstones(views, list(held - self.overrides))

    def _add_segment(
        self, views: list[SegmentView], documents: Sequence[Document]
    ) -> list[SegmentView]:
        if chosen := choose_merge(views):
            views = [
                *(view for view in views if view not in chosen),
                SegmentView.all_live(merge_segments(chosen)),
            ]
        if documents:
            views = [*views, SegmentView.all_live(build_segment(documents, self._default_language))]
        return views
