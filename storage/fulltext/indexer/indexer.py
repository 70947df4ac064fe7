"""The full-text indexer, which keeps the index up to date with the change log.

Every change reaches the disk in log order. Until then, a small write is searched in the memtable. A
large write is *deferred*: it stays invisible, and its writer waits, while searches continue. If
it may have been acknowledged all the same, the searches of its own collections wait for it too.
"""

import asyncio
import logging
import math
import time
from collections.abc import Collection, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from storage.changelog import LogTruncated
from storage.concurrency import Signal, wait_any, wait_at_most
from storage.documents import WriteResult
from storage.errors import Failure, Indexing, Unavailable, Unreachable
from storage.fulltext.indexer.disk import DiskIndex, IndexFolder
from storage.fulltext.indexer.memtable import Memtable, indexing_cost
from storage.fulltext.indexer.worker import BuildFailed, SegmentBuilder
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.segment.files import IndexCorrupt, check_unmodified
from storage.fulltext.segment.format import SegmentView, with_tombstones
from storage.fulltext.types import IndexOptions, IndexStatus
from storage.read.selection import Selection
from storage.store import Store

logger = logging.getLogger(__name__)

_SMALL_WRITE_CHANGES = 128
_SMALL_WRITE_COST = 256 << 10
_MAX_SEPARATED_COLLECTIONS = 8
"""The most collections whose few changes are picked out from among those of a large write."""
_FLUSH_COST = 512 << 10
_MAX_MEMTABLE_COST = 4 << 20
_MAX_UNMERGED_SEGMENTS = 24
"""The segment count at which merging takes priority over indexing new writes."""

_MERGE_IDLE_SECONDS = 0.5
"""Segments are merged after this long without a write: more than the parsing of a batch takes."""
_FLUSH_IDLE_SECONDS = 30.0
"""Even a small memtable is flushed after this long without a write."""
_STOP_SECONDS = 2.0
"""How long a clean stop waits for the index to catch up with the latest writes."""
_MAX_BACKOFF_SECONDS = 30.0
_TOLERATED_FAILURES = 2
"""After more consecutive failures than this, searches fail at once instead of waiting."""
_SHORT_REBUILD_DOCUMENTS = 5000
"""Searches wait for a rebuild of up to this many documents. During a longer one they fail."""


@dataclass(slots=True)
class _DeferredWrite:
    """The log positions of a write too large for the memtable: past `after`, up to `end`."""

    after: int
    end: int
    collections: Set[str] | None
    """The collections whose changes were deferred, or None if the log could not tell."""
    in_memtable: Set[int]
    """The positions of other collections' small writes, which need not wait for the disk."""
    waiting_writers: int = 0

    def defers(self, position: int) -> bool:
        return self.after < position <= self.end and position not in self.in_memtable

    def affects(self, collections: Collection[str] | None) -> bool:
        return (
            collections is None
            or self.collections is None
            or not self.collections.isdisjoint(collections)
        )


class TextIndexer:
    """Follows the change log in `run`, and gives searches their snapshots."""

    def __init__(self, store: Store, folder: Path, options: IndexOptions) -> None:
        self._store = store
        self._options = options
        self._builder = SegmentBuilder()
        files = IndexFolder(folder, options.default_language)
        self._disk = DiskIndex(store, files, self._builder, options.default_language)
        self._memtable = Memtable(store.documents, options.default_language)

        self.is_warm = False
        """Whether the index has ever included all that was written before it started."""
        self._opening_position = store.log.head
        self._ready = False
        self._failures = 0
        self._error_message: str | None = None
        self._rebuild_total: int | None = None
        """How many documents the rebuild in progress began with."""
        self._corruption: Exception | None = None
        self._trusts_files = True
        self._is_memory_only = False
        self._routed = 0
        """Every change up to this position is on disk, in the memtable or deferred."""
        self._acknowledged = 0
        """Writers up to this position were not made to wait, so searches wait for their writes."""
        self._deferred: list[_DeferredWrite] = []
        self._to_reindex: list[int] = []
        self._expected_bytes = 0
        """The size of a large write that is being committed, until the workers are started."""
        self._expunge_at = time.monotonic() + options.expunge_seconds
        self._reindex_lock = asyncio.Lock()
        self._routing_lock = asyncio.Lock()
        self._progress = Signal()
        self._snapshot = IndexSnapshot([])
        self._snapshot_sources: tuple[list[SegmentView], list[SegmentView]] = ([], [])

    @property
    def status(self) -> IndexStatus:
        views = self._current_snapshot().views if self._ready else self._disk.views
        documents = sum(view.live_count for view in views)
        if not self._ready:
            return IndexStatus(False, documents, max((self._rebuild_total or 0) - documents, 0))
        return IndexStatus(True, documents, self._store.log.head - self._disk.position)

    @property
    def is_failing(self) -> bool:
        return self._error_message is not None

    @property
    def flushed_position(self) -> int:
        """The log position on disk. Every later snapshot includes the changes up to it."""
        return self._disk.position

    def expect_write(self, size: int) -> None:
        """Have the worker processes start while a write of `size` bytes is committed."""
        if size > _SMALL_WRITE_COST:
            self._expected_bytes = size
            self._progress.notify_all()

    def route_commit(self, results: Sequence[WriteResult]) -> None:
        """Record a small commit in the memtable, so that its writers wait for no read of the log.

        That needs a result for each change since the last routed one. Otherwise the log is read.
        """
        end = self._routed + len(results)
        is_next = self._ready and not self._routing_lock.locked() and results[-1].position == end
        if is_next and results[0].position == self._routed + 1 and self._has_room(len(results)):
            latest = {result.document.number: result for result in results}
            positions = {number: result.position for number, result in latest.items()}
            documents = (result.document for result in latest.values())
            sizes = {live.number: live.size for live in documents if live.deleted_at is None}
            if self._record_if_small(positions, sizes):
                self._routed = end

    async def wait_until_indexed(self, positions: Sequence[int]) -> None:
        """Wait until the deferred writes at these log positions, if any, are on disk."""
        if self._ready and max(positions, default=0) > self._routed:
            await self._route_changes()
        for span in reversed(self._deferred):
            if within := list(filter(span.defers, positions)):
                await self._wait_as_writer(span, max(within))
                return

    async def _wait_as_writer(self, span: _DeferredWrite, position: int) -> None:
        span.waiting_writers += 1
        self._progress.notify_all()  # A search that is waiting for this span no longer has to.
        try:
            await self._progress.wait_until(
                lambda: self._disk.position >= position or not self._ready
            )
        finally:
            span.waiting_writers -= 1

    async def snapshot(self, collections: Collection[str] | None = None) -> IndexSnapshot:
        """Return a snapshot with every acknowledged write to some collections, or to all."""
        head = self._store.log.head
        while True:
            await self._progress.wait_until(lambda: self._ready or self._should_fail_fast())
            if not self._ready:
                raise self.not_ready_error()
            if head > self._routed:
                await self._route_changes()
            needed = max(
                (
                    span.end
                    for span in self._deferred
                    if span.affects(collections) and self._must_be_visible(span, head)
                ),
                default=0,
            )
            if self._disk.position < needed:
                await self._progress.wait()
                continue
            memtable = self._memtable
            await memtable.refresh()
            is_current = self._ready and memtable is self._memtable and head <= self._routed
            if is_current and (snapshot := self._verified_snapshot()):
                return snapshot

    def snapshot_if_caught_up(self) -> IndexSnapshot | None:
        """Return the result of `snapshot` if there is nothing to wait for, and otherwise None."""
        is_routed = self._ready and self._store.log.head <= self._routed and not self._deferred
        return self._verified_snapshot() if is_routed and self._memtable.is_fresh else None

    def _verified_snapshot(self) -> IndexSnapshot | None:
        try:
            self._disk.check_server()
            for view in self._disk.views:
                check_unmodified(view.segment)
        except (IndexCorrupt, Unreachable) as error:
            self.report_corruption(error)
            return None
        return self._current_snapshot()

    async def reindex(self, collection: str) -> int:
        """Reindex a collection a batch at a time, between the steps that follow the log."""
        async with self._reindex_lock:
            self._to_reindex = await self._store.documents.numbers(Selection([collection]))
            count = len(self._to_reindex)
            self._progress.notify_all()
            await self._progress.wait_until(
                lambda: not self._to_reindex or bool(self._error_message)
            )
            if self._to_reindex:
                self._to_reindex = []
                raise self.not_ready_error()
            return count

    async def until_ready(self) -> None:
        """Wait for the index, however long a rebuild takes. Raise if it keeps failing."""
        await self._progress.wait_until(lambda: self._ready or bool(self._error_message))
        if not self._ready:
            raise self.not_ready_error()

    def force_rebuild(self) -> None:
        """Force a rebuild, even if the files match their checksums."""
        self._trusts_files = False
        self.report_corruption(IndexCorrupt("a rebuild was requested"))

    def not_ready_error(self) -> Failure:
        """Return the error that tells a client why the index cannot be searched."""
        if self._error_message:
            return Unavailable(
                f"the text index cannot be built, and is being retried: {self._error_message}"
            )
        status = self.status
        unit = "changes" if status.ready else "documents"
        return Indexing(
            f"the text index is being built: {status.documents:,} documents are indexed and "
            f"{status.backlog:,} {unit} remain; try again shortly"
        )

    def report_corruption(self, error: Exception) -> None:
        """Report possible corruption, so that the index is verified and, if necessary, rebuilt."""
        self._corruption = error
        self._ready = False
        self._progress.notify_all()

    async def run(self) -> None:
        """Follow the log until cancelled. After any failure, start again from the files.

        It recovers from expected failures itself, and leaves the rest to its supervisor.
        """
        try:
            while True:
                await self._follow_until_interrupted()
        except asyncio.CancelledError:
            if self._ready:
                await self._builder.stop()
                with suppress(Failure, IndexCorrupt, OSError):  # The log still has these writes.
                    await self._flush_memtable()
                with suppress(Failure, OSError):  # At worst, the next start rebuilds.
                    await self._disk.refresh_checkpoint()
            raise
        except Exception:
            self._failures += 1
            if self._failures > _TOLERATED_FAILURES:
                # The files may be the cause, though they match their checksums.
                self._trusts_files, self._error_message = False, "see the server's log"
            raise
        finally:
            self._ready = False
            self._progress.notify_all()
            await self._builder.stop()

    async def catch_up_before_stop(self) -> None:
        """Wait briefly for the latest writes, so that cancelling `run` leaves them on disk.

        A short command may otherwise finish before the index has even been loaded.
        """
        if self._store.log.head > max(self._opening_position, self._disk.position):
            with suppress(Failure):
                await wait_at_most(_STOP_SECONDS, self.snapshot())

    def close(self) -> None:
        """Fail the searches that are still waiting. Call it once `run` has been cancelled."""
        self._error_message = "the database is closing"
        self._progress.notify_all()

    async def _flush_memtable(self) -> None:
        """Write the memtable to disk at a stop, so that Whoosh finds every document there."""
        position, on_disk = self._routed, self._disk.position
        if position <= on_disk or any(span.end > on_disk for span in self._deferred):
            return
        memtable = self._memtable
        memtable.discard_through(on_disk)  # The last step may have been cancelled before it did.
        await memtable.refresh()
        await self._disk.flush(memtable.views, list(memtable.overrides), position)

    async def _follow_until_interrupted(self) -> None:
        try:
            await self._start()
            while True:
                if await self._step():
                    self._failures, self._error_message = 0, None
        except (LogTruncated, IndexCorrupt, BuildFailed, Failure, OSError) as error:
            logger.warning("the text index is starting over: %s", error)
            # A restore, an outage or corrupt files do not suggest that a rebuild will fail.
            is_external = isinstance(error, LogTruncated | Unreachable) or error is self._corruption
            self._failures = 0 if is_external else self._failures + 1
            self._ready = False
            self._progress.notify_all()
            await self._builder.stop()
            await self._store.caches.catch_up_with_retry()
            await self._wait_to_retry(self._failures, error)

    async def _wait_to_retry(self, failures: int, error: Exception) -> None:
        backoff = min(0.05 * 2 ** min(failures, 10), _MAX_BACKOFF_SECONDS)
        if failures and await self._serve_from_memory(backoff):
            return
        self._error_message = str(error) if failures > _TOLERATED_FAILURES else None
        self._progress.notify_all()
        await asyncio.sleep(backoff)

    async def _serve_from_memory(self, seconds: float) -> bool:
        """Serve searches for `seconds` without writing to disk. Return whether that worked.

        On a full disk the files cannot grow, but the memtable may hold all that they lack.
        """
        self._is_memory_only = True
        try:
            if await self._load():
                await self._become_ready()
                async with asyncio.timeout(seconds):
                    await self._progress.wait_until(self._has_urgent_work)
        except TimeoutError:
            return True
        except (Failure, OSError):
            pass  # The next attempt gets the same error, and reports it.
        finally:
            self._is_memory_only = self._ready = False
        return False

    async def _start(self) -> None:
        if not await self._load():
            self._disk.views = []
            self._rebuild_total = await self._store.documents.count()
            self._progress.notify_all()
            await self._disk.rebuild()
            self._trusts_files = True
        await self._become_ready()

    async def _become_ready(self) -> None:
        async with self._routing_lock:
            self._memtable = Memtable(self._store.documents, self._options.default_language)
            self._deferred = []
            self._routed, self._acknowledged = self._disk.position, self._store.log.head
            self._ready, self._rebuild_total, self._error_message = True, None, None
        self._progress.notify_all()

    async def _load(self) -> bool:
        """Load the files.

        Return whether they are intact and the log continues from their position.
        """
        self._corruption = None
        if not (self._trusts_files and await self._disk.load()):
            return False
        try:
            await self._store.log.read(self._disk.position, 1)
        except LogTruncated:
            return False
        return True

    async def _step(self) -> bool:
        """Do the most urgent work, or wait for some. Return whether the log position advanced."""
        await self._route_changes()
        if self._corruption:
            raise self._corruption
        self.is_warm |= all(span.after >= self._acknowledged for span in self._deferred)
        if expected := self._expected_bytes:
            self._expected_bytes = 0
            await self._builder.start(expected)
        must_flush = bool(self._deferred) or self._memtable.cost >= _FLUSH_COST
        if self._disk.can_merge and len(self._disk.views) >= _MAX_UNMERGED_SEGMENTS:
            await self._disk.merge()
            return False
        if numbers := self._to_reindex:
            del numbers[: await self._disk.reindex(numbers)]
            self._progress.notify_all()
            if not must_flush:
                return False
        if not self._deferred and time.monotonic() >= self._expunge_at and await self._expunge():
            return True
        if not must_flush:
            if await self._wait_for_work(_MERGE_IDLE_SECONDS):
                return False
            if self._disk.can_merge:
                await self._disk.merge()
                return False
            if await self._wait_for_work(self._options.builder_idle_seconds):
                return False
            await self._builder.stop()
            if await self._wait_for_work(_FLUSH_IDLE_SECONDS if self._memtable.cost else math.inf):
                return False
        await self._advance()
        return True

    async def _expunge(self) -> bool:
        """Rewrite one segment that holds erased text, and return whether there was any."""
        self._expunge_at = time.monotonic() + self._options.expunge_seconds
        if not (name := await self._disk.find_erased(list(self._memtable.costs))):
            return False
        if self._memtable.cost:
            await self._advance()  # The memtable's documents have no tombstones on disk yet.
        await self._disk.expunge(name)
        self._expunge_at = time.monotonic()  # There may be more.
        return True

    async def _advance(self) -> None:
        """Write the memtable to disk, or else the next batch of a deferred write."""
        if self._deferred or self._routed <= self._disk.position:
            await self._disk.advance()
        else:  # The memtable lists all that changed, so the log need not be read again.
            await self._disk.replace(self._memtable.costs, self._routed)
        self._memtable.discard_through(self._disk.position)
        self._deferred = [span for span in self._deferred if span.end > self._disk.position]
        self._progress.notify_all()

    async def _wait_for_work(self, seconds: float) -> bool:
        new_changes = self._store.log.wait_past(self._routed)
        other_work = self._progress.wait_until(
            lambda: self._has_urgent_work() or self._expected_bytes > 0
        )
        until_expunge = max(self._expunge_at - time.monotonic(), 0)
        has_work = await wait_any(new_changes, other_work, seconds=min(seconds, until_expunge))
        return has_work or until_expunge < seconds

    async def _route_changes(self) -> None:
        """Route the changes since the last call to the memtable, or defer them."""
        async with self._routing_lock:
            after, end = max(self._routed, self._disk.position), self._store.log.head
            if after != end and not await self._try_memtable(after, end, end - after):
                collections, recorded = await self._separate_small_writes(after, end)
                if end > self._disk.position:  # The disk may have caught up.
                    self._deferred.append(_DeferredWrite(after, end, collections, recorded))
                    self._progress.notify_all()
            self._routed = end

    async def _separate_small_writes(
        self, after: int, end: int
    ) -> tuple[set[str] | None, set[int]]:
        """Record the collections that changed little in the memtable.

        Return the other collections, and the positions that were recorded.
        """
        try:
            counts = await self._store.log.count_by_collection(after, end)
        except (LogTruncated, Failure):
            return None, set()
        deferred, recorded = set(counts), set[int]()
        for name in sorted(counts, key=counts.__getitem__)[:-1][:_MAX_SEPARATED_COLLECTIONS]:
            if positions := await self._try_memtable(after, end, counts[name], name):
                deferred.remove(name)
                recorded.update(positions)
        return deferred, recorded

    async def _try_memtable(
        self, after: int, end: int, count: int, collection: str | None = None
    ) -> list[int]:
        """Record `count` changes in the memtable if they are small, and return those positions.

        They are all that the positions hold, or all that they hold of one collection.
        """
        if not self._has_room(count):
            return []
        try:
            log = self._store.log
            changes = await (
                log.read(after, count)
                if collection is None
                else log.read_collection(collection, after, end)
            )
            positions = {change.document: change.position for change in changes}
            sizes = await self._store.documents.sizes(positions)
        except (LogTruncated, Failure):
            return []  # A committed write must not fail here. The next step reports it.
        is_recorded = len(changes) >= count and self._record_if_small(positions, sizes)
        return [change.position for change in changes] if is_recorded else []

    def _has_room(self, count: int) -> bool:
        """Whether the memtable may take `count` changes, if their documents are small."""
        most = _MAX_MEMTABLE_COST // indexing_cost(0)
        limit = most if self._is_memory_only else _SMALL_WRITE_CHANGES
        return count <= limit and self._memtable.cost <= _MAX_MEMTABLE_COST

    def _record_if_small(self, positions: Mapping[int, int], sizes: Mapping[int, int]) -> bool:
        room = _MAX_MEMTABLE_COST - self._memtable.cost
        limit = room if self._is_memory_only else _SMALL_WRITE_COST
        if sum(map(indexing_cost, sizes.values())) > limit:
            return False
        on_disk = self._disk.position
        self._memtable.record(
            {number: position for number, position in positions.items() if position > on_disk},
            sizes,
        )
        return True

    def _must_be_visible(self, span: _DeferredWrite, head: int) -> bool:
        """Whether a search that began at log position `head` must see the deferred write."""
        # Any span may hold a write that another replica has acknowledged.
        may_be_acknowledged = not span.waiting_writers or self._store.cluster is not None
        return span.after < head and (may_be_acknowledged or span.after < self._acknowledged)

    def _has_urgent_work(self) -> bool:
        return bool(self._corruption or self._deferred or self._to_reindex)

    def _should_fail_fast(self) -> bool:
        return bool(self._error_message) or (self._rebuild_total or 0) > _SHORT_REBUILD_DOCUMENTS

    def _current_snapshot(self) -> IndexSnapshot:
        disk, memtable = self._snapshot_sources
        if disk is not self._disk.views or memtable is not self._memtable.views:
            self._snapshot_sources = disk, memtable = self._disk.views, self._memtable.views
            self._snapshot = IndexSnapshot(
                [*with_tombstones(disk, list(self._memtable.overrides)), *memtable]
            )
        return self._snapshot
