"""The latest small writes, indexed in memory until they reach a segment on disk."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from storage.concurrency import offload_if
from storage.documents import Document
from storage.fulltext.segment.build import invert
from storage.fulltext.segment.format import Part, without
from storage.fulltext.segment.merge import choose_merge, merge
from storage.read.documents import DocumentReader

_BYTES_ON_LOOP = 8192
_OVERHEAD_BYTES = 512
"""What a document costs beside its body, in bytes of body."""


def cost_of(size: int) -> int:
    """Roughly the work of indexing a body of that size."""
    return size + _OVERHEAD_BYTES


def cost_with_meta(document: Document) -> int:
    values = (value for values in document.meta.values() for value in values)
    return cost_of(document.size) + sum(len(value) + 8 for value in values)


class _Entry(NamedTuple):
    position: int
    cost: int


class Memtable:
    """Noting a write is nearly free. Its document is read only when a search needs it."""

    def __init__(self, documents: DocumentReader, default_language: str) -> None:
        self._documents = documents
        self._default_language = default_language
        self._entries: dict[int, _Entry] = {}
        self._unread: set[int] = set()
        self._reading = asyncio.Lock()
        self.cost = 0
        self.parts: list[Part] = []
        self.overrides: set[int] = set()
        """The documents, deleted ones included, whose copies on disk are out of date."""

    def note(self, positions: Mapping[int, int], sizes: Mapping[int, int]) -> None:
        """Takes the position of each changed document's latest change."""
        for number, position in positions.items():
            if earlier := self._entries.get(number):
                self.cost -= earlier.cost
            self._entries[number] = entry = _Entry(position, cost_of(sizes.get(number, 0)))
            self.cost += entry.cost
        self._unread.update(positions)

    def forget_through(self, position: int) -> None:
        """The disk has caught up to that position."""
        settled = [number for number, entry in self._entries.items() if entry.position <= position]
        for number in settled:
            self.cost -= self._entries.pop(number).cost
        self._unread.difference_update(settled)
        self.overrides.difference_update(settled)
        self.parts = without(self.parts, settled)

    async def refresh(self) -> None:
        """Indexes what has been noted. If that changes anything, `parts` is a new list."""
        async with self._reading:
            if not self._unread:
                return
            numbers, self._unread = list(self._unread), set()
            try:
                documents = await self._documents.by_number(numbers)
                parts = without(self.parts, numbers)
                cost = sum(map(cost_with_meta, documents))
                is_long = cost > _BYTES_ON_LOOP or bool(choose_merge(parts))
                parts = await offload_if(is_long, lambda: self._extended(parts, documents))
            except BaseException:
                self._unread.update(self._entries.keys() & numbers)
                raise
            # The disk may have caught up meanwhile.
            self.overrides.update(self._entries.keys() & numbers)
            held = {number for part in parts for number in part.segment.rows.numbers.tolist()}
            self.parts = without(parts, list(held - self.overrides))

    def _extended(self, parts: list[Part], documents: Sequence[Document]) -> list[Part]:
        if chosen := choose_merge(parts):
            parts = [*(part for part in parts if part not in chosen), Part.whole(merge(chosen))]
        if documents:
            parts = [*parts, Part.whole(invert(documents, self._default_language))]
        return parts
