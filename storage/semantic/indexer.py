"""Keeps one model's vectors up with the change log.

A changed document leaves the shelves at once, and comes back when it has been embedded. Among
replicas one embeds, and the others take up what it has stored.

The documents that wait to be embedded.
"""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, islice

from storage.changelog import LogTruncated
from storage.concurrency import Signal, map_cooperatively, wait_any
from storage.documents import ChangeKind
from storage.errors import Failure, Indexing, Unavailable, Unreachable
from storage.semantic.embedder import Embedder, Job
from storage.semantic.matrix import VectorStore
from storage.semantic.tables import VectorTables
from storage.semantic.types import ModelFailed, Status
from storage.store import Store
from storage.supervisor import supervised
from storage.write.invalidation import CacheName


@dataclass(frozen=True, slots=True, eq=False)
class PendingEmbedding:
    """Stands for one change, so a later change of the document is not taken for done."""

    document: int
    collection: str
    is_forced: bool = False
    """Whether even its unchanged chunks go to the model."""
    is_shelved: bool = False
    """Whether searches find it meanwhile, as they do if it is only forced."""
    at: float = field(default_factory=time.monotonic)


class Backlog:
    """The latest change comes first, so a new write does not wait behind an import.

    Large documents wait apart, since one can take minutes.
    """

    def __init__(self) -> None:
        self._lanes: dict[bool, dict[int, PendingEmbedding]] = {False: {}, True: {}}
        self._unshelved = Counter[str]()

    def __contains__(self, entry: PendingEmbedding) -> bool:
        return self.entry_of(entry.document) is entry

    def entry_of(self, document: int) -> PendingEmbedding | None:
        return self._lanes[False].get(document) or self._lanes[True].get(document)

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values()))

    def unshelved(self, collections: Collection[str] | None) -> int:
        if collections is None:
            return self._unshelved.total()
        return sum(self._unshelved[name] for name in set(collections))

    def of(self, collection: str) -> list[PendingEmbedding]:
        every = (entry for lane in self._lanes.values() for entry in lane.values())
        return [entry for entry in every if entry.collection == collection]

    def add(self, entry: PendingEmbedding, *, is_large: bool = False) -> None:
        self.discard(entry.document)
        self._lanes[is_large][entry.document] = entry
        if not entry.is_shelved:
            self._unshelved[entry.collection] += 1

    def discard(self, document: int) -> None:
        for lane in self._lanes.values():
            if (entry := lane.pop(document, None)) and not entry.is_shelved:
                self._unshelved[entry.collection] -= 1
                if not self._unshelved[entry.collection]:
                    del self._unshelved[entry.collection]

    def newest(self, count: int, *, is_large: bool = False) -> list[PendingEmbedding]:
        return list(islice(reversed(self._lanes[is_large].values()), count))


logger = logging.getLogger(__name__)

_LOG_PAGE = 1000
_BATCHES_AT_ONCE = 8
_GROUP_DOCUMENTS = 128
_GROUP_BYTES = 64 * 1024
"""A document past this is a large one."""
_LONGEST_RETRY_SECONDS = 60.0
_LOAD_PATIENCE_SECONDS = 10.0
_RECENT_SECONDS = 2.0
_RECENT_DOCUMENTS = 32
"""A search waits for writes that young, if there are no more of them than this."""
_GONE = (ChangeKind.DELETED, ChangeKind.EXPIRED, ChangeKind.PURGED)


class VectorIndexer:
    def __init__(self, store: Store, tables: VectorTables, embedder: Embedder) -> None:
        self._store = store
        self._tables = tables
        self._embedder = embedder
        self.shelves = VectorStore()
        self.backlog = Backlog()
        self._position: int | None = None
        """None until the stored vectors are on the shelves."""
        self._batch = 0
        """What any replica stored up to this commit is on the shelves."""
        self._reasons_to_embed = 0
        self._troubles: dict[str, Failure] = {}
        self._is_closed = False
        self._progress = Signal()
        self._retry_now = Signal()

    @property
    def status(self) -> Status:
        trouble = next(map(str, self._troubles.values()), None)
        # Unread changes may need embedding too. They are capped, since a restore skips many.
        unread = 0 if self._position is None else self._store.log.head - self._position
        backlog = len(self.backlog) + min(unread, _LOG_PAGE)
        return Status(self._position is not None, self._embedder.dimensions, backlog, trouble)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        lead = partial(self._store.run_as_leader, "embedding", self._be_the_embedder)
        small, large = partial(self._embed_next, False), partial(self._embed_next, True)
        try:
            async with (
                supervised("vector index", partial(self._keep_at, "log", self._follow)),
                supervised("embedding leader", lead),
                supervised("embedding", partial(self._keep_at, "small", small)),
                supervised("embedding", partial(self._keep_at, "large", large)),
            ):
                yield
        finally:
            self._is_closed = True
            self._progress.announce()
            self.shelves.close()

    async def catch_up(self) -> None:
        """Returns once the shelves hold no text that an acknowledged write has replaced."""
        head = self._store.log.head
        try:
            async with asyncio.timeout(_LOAD_PATIENCE_SECONDS):
                await self._until(lambda: self._position is not None and self._position >= head)
        except TimeoutError:
            loading = Indexing("the stored vectors are being loaded: try again shortly")
            raise self._troubles.get("log", loading) from None

    async def await_recent(self, collections: Collection[str] | None) -> None:
        """So that an agent finds what it has just written, without waiting out an import."""
        await self.catch_up()
        since = time.monotonic() - _RECENT_SECONDS
        recent = [each for each in self.backlog.newest(_RECENT_DOCUMENTS + 1) if each.at > since]
        own = [each for each in recent if collections is None or each.collection in collections]
        if own and len(recent) <= _RECENT_DOCUMENTS:
            with suppress(TimeoutError):
                async with asyncio.timeout(own[0].at - since):
                    await self._until(
                        lambda: bool(self._troubles) or not any(e in self.backlog for e in own)
                    )
            await self.catch_up()

    async def embed_now(self, collection: str, numbers: Iterable[int], *, is_forced: bool) -> int:
        """Those, and the rest of the collection's backlog. Returns how many, or raises."""

        def enqueue(number: int) -> None:
            earlier = self.backlog.entry_of(number)
            is_shelved = earlier.is_shelved if earlier else is_forced
            entries[number] = PendingEmbedding(number, collection, is_forced, is_shelved, at=0)
            self.backlog.add(entries[number])

        entries = {each.document: each for each in self.backlog.of(collection)}
        await map_cooperatively(enqueue, numbers)
        waiting = list(entries.values())
        count = len(waiting)
        self._troubles.clear()
        self._retry_now.announce()
        self._progress.announce()

        def is_over() -> bool:
            while waiting and waiting[-1] not in self.backlog:
                waiting.pop()
            return not waiting or bool(self._troubles)

        with self._embedding():
            await self._until(is_over)
        if waiting:
            raise next(iter(self._troubles.values())).with_traceback(None)
        return count

    async def _be_the_embedder(self) -> None:
        with self._embedding():
            await asyncio.Event().wait()

    @contextmanager
    def _embedding(self) -> Iterator[None]:
        self._reasons_to_embed += 1
        self._progress.announce()
        try:
            yield
        finally:
            self._reasons_to_embed -= 1

    async def _keep_at(self, job: str, step: Callable[[], Awaitable[None]]) -> None:
        """Repeats the step, with backoff for a failing provider. Other errors are raised."""
        failures = 0
        while True:
            try:
                await step()
            except Unreachable:
                await self._store.caches.until_caught_up()
            except Failure as failure:
                if not failures:
                    logger.warning("embedding will be retried: %s", failure)
                self._troubles[job], failures = failure, failures + 1
                self._progress.announce()
                pause = min(0.25 * 2 ** min(failures, 10), _LONGEST_RETRY_SECONDS)
                with suppress(TimeoutError):
                    async with asyncio.timeout(max(pause, failure.retry_after or 0)):
                        await self._retry_now.wait()
            except Exception:
                self._troubles[job] = ModelFailed("see the server's log")
                self._progress.announce()
                raise
            else:
                failures = 0
                self._troubles.pop(job, None)
                self._progress.announce()

    async def _follow(self) -> None:
        if self._position is None:
            return await self._load()
        topics, log = self._store.caches, self._store.log
        if not self._store.cluster:
            await log.wait_past(self._position)
            return await self._read_the_log()
        await wait_any(
            log.wait_past(self._position), topics.wait_past(CacheName.VECTORS, self._batch)
        )
        # The log first, or a change would take off the shelves the vectors that were made for it.
        batch, head = await self._latest()
        while self._position < head:
            await self._read_the_log()
            self._progress.announce()
        return await self._adopt(range(self._batch + 1, batch + 1)[:_BATCHES_AT_ONCE])

    async def _latest(self) -> tuple[int, int]:
        """A batch, and a position of the log that no revision in it is past."""
        if (batch := self._store.caches.version(CacheName.VECTORS)) > self._batch:
            await self._store.caches.catch_up()
        return batch, self._store.log.head

    async def _adopt(self, batches: range) -> None:
        tables, recipe = self._tables, self._embedder.recipe
        if batches and (documents := await tables.embedded_in(batches, recipe)):
            rows = [row async for page in tables.current(recipe, [*documents]) for row in page]
            self._embedder.expect(rows)
            for number in documents:
                if (entry := self.backlog.entry_of(number)) and not entry.is_forced:
                    self.backlog.discard(number)
            await self.shelves.replace([(name, number) for number, name in documents.items()], rows)
        self._batch = max([self._batch, *batches])

    async def _read_the_log(self) -> None:
        assert self._position is not None
        try:
            changes = await self._store.log.read(self._position, _LOG_PAGE)
        except LogTruncated:
            return await self._load()
        changed = [each for each in changes if each.kind is not ChangeKind.RETIMED]
        removal = self.shelves.replace([(each.collection, each.document) for each in changed], [])
        for change in changed:
            if change.kind in _GONE:
                self.backlog.discard(change.document)
            else:
                self.backlog.add(PendingEmbedding(change.document, change.collection))
        self._position = changes[-1].position
        return await removal  # Or fast writes would queue without end for the shelves' thread.

    async def _load(self) -> None:
        """What changes meanwhile is put right afterwards, from the log."""
        self._position = None
        self._batch, head = await self._latest()
        self.backlog = Backlog()
        self.shelves.clear()
        tables, recipe = self._tables, self._embedder.recipe
        async for page in tables.unembedded(recipe):
            for number, collection in page:
                self.backlog.add(PendingEmbedding(number, collection, at=0))
        async for rows in tables.current(recipe):
            self._embedder.expect(rows)
            await self.shelves.replace([], rows)
        self._position = head

    async def _embed_next(self, is_large: bool) -> None:
        def newest() -> list[PendingEmbedding]:
            return self.backlog.newest(1 if is_large else _GROUP_DOCUMENTS, is_large=is_large)

        def has_work() -> bool:
            return self._position is not None and bool(self._reasons_to_embed and newest())

        if not has_work():
            self._troubles.pop("large" if is_large else "small", None)
            await self._until(has_work)
        group = newest() if is_large else await self._small_ones(newest())
        documents = await self._store.documents.by_number(each.document for each in group)
        forced = {each.document for each in group if each.is_forced}
        job = Job(forced, is_wanted=lambda: any(each in self.backlog for each in group))
        rows = await self._embedder.embed(documents, job) if documents else []

        done = {each.document: each.collection for each in group if each in self.backlog}
        for number in done:
            self.backlog.discard(number)
        await self.shelves.replace(
            [(collection, number) for number, collection in done.items()],
            [row for row in rows if row.document in done],
        )

    async def _small_ones(self, entries: list[PendingEmbedding]) -> list[PendingEmbedding]:
        """As many as make a group. The large ones change lanes."""
        sizes = await self._store.documents.sizes(each.document for each in entries)
        small = []
        for entry in entries:
            if sizes.get(entry.document, 0) <= _GROUP_BYTES:
                small.append(entry)
            elif entry in self.backlog:
                self.backlog.add(entry, is_large=True)
                self._progress.announce()
        totals = accumulate(sizes.get(each.document, 0) for each in small)
        return [each for each, total in zip(small, totals, strict=True) if total <= _GROUP_BYTES]

    async def _until(self, condition: Callable[[], bool]) -> None:
        await self._progress.until(lambda: self._is_closed or condition())
        if self._is_closed:
            raise Unavailable("the embedding model is being changed or closed: try again")
