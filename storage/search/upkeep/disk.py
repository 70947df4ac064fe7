"""The part of the index that is on disk, and the steps that move it along the log."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from typing import TypeVar

from storage.concurrency.finishing import to_the_end
from storage.documents import Document
from storage.errors import Unreachable
from storage.log import Commit
from storage.search.segments.merging import choose_merge
from storage.search.segments.segment import Part, without
from storage.search.segments.segment_file import Damaged
from storage.search.upkeep import worker
from storage.search.upkeep.builder import Builder
from storage.search.upkeep.folder import Checkpoint, IndexFolder
from storage.search.upkeep.tail import cost_of, cost_with_meta
from storage.store import Store

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# A page is what the event loop handles at a time, and a batch is what makes one segment.
_PAGE_DOCUMENTS = 250
_PAGE_BYTES = 1 << 20
_BATCH_BYTES = 12 << 20


class DiskIndex:
    """For one task at a time. `parts` and `position` change together, as a step returns."""

    def __init__(
        self, store: Store, folder: IndexFolder, builder: Builder, default_language: str
    ) -> None:
        self._store = store
        self._folder = folder
        self._builder = builder
        self._default_language = default_language
        self.parts: list[Part] = []
        self.position = 0
        self._latest_commit = Commit(0, 0)
        self._server = ""
        """The PostgreSQL server against which the files were last verified."""

    async def load(self) -> bool:
        """Whether there was a sound index of this database, and of its present history."""
        self._server = self._current_server()
        try:
            checkpoint = await _to_the_end(self._folder.load)
        except Damaged as damage:
            logger.warning("the text index is damaged, and will be rebuilt: %s", damage)
            return False
        log = self._store.log
        if not checkpoint or checkpoint.identity != log.identity or checkpoint.position > log.head:
            return False
        if not await log.contains(checkpoint.latest_commit):
            logger.info("the database lacks the text index's last commit: it will be rebuilt")
            return False
        self.parts, self.position = list(checkpoint.parts), checkpoint.position
        self._latest_commit = checkpoint.latest_commit
        return True

    def check_server(self) -> None:
        """Raises after a failover, which may have lost documents that were already indexed."""
        if self._server != self._current_server():
            raise Unreachable("PostgreSQL has restarted or failed over", retry_after=1)

    async def refresh_checkpoint(self) -> None:
        """Names a newer commit if the log lacks the last, which spares the next start a rebuild.

        That happens with the first write after the log was emptied by a restore or by retention.
        """
        log, position = self._store.log, self._latest_commit.position
        if log.head > position > 0 and not await log.commit_ids(position, position):
            await self._store.topics.catch_up()  # If commits were lost, this leaves a gap.
            await self._commit(self.parts, self.position)

    async def rebuild(self) -> None:
        """Documents that change during the scan are in the log past `position`."""
        self.parts, self.position = [], self._store.log.head
        self._server = self._current_server()
        await _to_the_end(self._folder.clear)
        pages = self._every_document()
        while built := await self._build(pages):
            self.parts = [*self.parts, *built]
        await self._commit(self.parts, self.position)

    async def advance(self) -> None:
        """Indexes the next batch of changes. Raises `Gap` if the log no longer has them."""
        position, total = self.position, 0
        costs: dict[int, int] = {}
        head = self._store.log.head
        while position < head and total < _BATCH_BYTES:
            changes = await self._store.log.read(position, min(head - position, _PAGE_DOCUMENTS))
            sizes = await self._store.documents.sizes({change.document for change in changes})
            for change in changes:
                if total >= _BATCH_BYTES:
                    break
                position = change.position
                if change.document not in costs:
                    costs[change.document] = cost_of(sizes.get(change.document, 0))
                    total += costs[change.document]
        await self._replace(costs, position)

    async def reindex(self, numbers: Sequence[int]) -> int:
        """Indexes the first batch of these documents afresh. Returns how many that was."""
        costs: dict[int, int] = {}
        total = 0
        while total < _BATCH_BYTES and (page := numbers[len(costs) : len(costs) + _PAGE_DOCUMENTS]):
            sizes = await self._store.documents.sizes(page)
            for number in page:
                if total >= _BATCH_BYTES:
                    break
                costs[number] = cost_of(sizes.get(number, 0))
                total += costs[number]
        await self._replace(costs, self.position)
        return len(costs)

    @property
    def can_merge(self) -> bool:
        return bool(choose_merge(self.parts))

    async def merge(self) -> None:
        chosen, name = choose_merge(self.parts), self._folder.new_segment()
        sources = [(self._folder.segment_path(part.name), part.alive) for part in chosen]
        await self._builder.send(worker.Merge(self._folder.segment_path(name), sources))
        merged = await asyncio.to_thread(self._folder.open_segment, name)
        others = [part for part in self.parts if part not in chosen]
        await self._commit([*others, merged], self.position)

    async def _replace(self, costs: Mapping[int, int], position: int) -> None:
        """Puts these documents, as they now are, in the place of their indexed copies."""
        pages = (await self._store.documents.by_number(page) for page in _paged(costs))
        parts = without(self.parts, list(costs))
        while built := await self._build(pages):
            parts += built
        await self._commit(parts, position)

    async def _every_document(self) -> AsyncIterator[list[Document]]:
        after = 0
        while page := await self._store.documents.scan(after, _PAGE_DOCUMENTS, _PAGE_BYTES):
            yield page
            after = page[-1].number

    async def _build(self, pages: AsyncIterator[list[Document]]) -> list[Part]:
        """Makes a part of the next batch of pages, unless they have run out."""
        total = 0
        while total < _BATCH_BYTES and (page := await anext(pages, None)) is not None:
            if page:
                await self._builder.send(worker.Add(page))
                total += sum(map(cost_with_meta, page))
        if not total:
            return []
        name = self._folder.new_segment()
        target = self._folder.segment_path(name)
        await self._builder.send(worker.Build(target, self._default_language))
        return [await asyncio.to_thread(self._folder.open_segment, name)]

    async def _commit(self, parts: list[Part], position: int) -> None:
        # Documents are read as they are now, so the parts may be newer than `position`.
        latest_commit = await self._store.log.latest_commit()
        self.check_server()
        checkpoint = Checkpoint(self._store.log.identity, position, latest_commit, parts)
        await _to_the_end(lambda: self._folder.save(checkpoint))
        self.parts, self.position, self._latest_commit = parts, position, latest_commit

    def _current_server(self) -> str:
        return self._store.peers.server if self._store.peers else ""


def _paged(costs: Mapping[int, int]) -> Iterator[list[int]]:
    page: list[int] = []
    total = 0
    for number, cost in costs.items():
        page.append(number)
        total += cost
        if total >= _PAGE_BYTES or len(page) == _PAGE_DOCUMENTS:
            yield page
            page, total = [], 0
    if page:
        yield page


async def _to_the_end(change_files: Callable[[], _Result]) -> _Result:
    """Runs in a thread that even cancellation waits for, since the folder may get a new owner."""
    return await to_the_end(asyncio.to_thread(change_files))
