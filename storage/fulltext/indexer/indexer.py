"""Keeps the index up with the change log.

Every change reaches the disk in the order of the log. Until then a small write is searched in the
tail. A large one is *deferred*: it stays unseen, and its writer waits, while searches carry on.

Comparing the index with the database, while both go on changing.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from storage.changelog import LogTruncated
from storage.concurrency import Signal, wait_any
from storage.db.engine import Row
from storage.errors import Failure, Indexing, Unavailable, Unreachable
from storage.fulltext.indexer.disk import DiskIndex, IndexFolder
from storage.fulltext.indexer.memtable import Memtable, cost_of
from storage.fulltext.indexer.worker import Builder, BuildFailed
from storage.fulltext.search.snapshot import Snapshot
from storage.fulltext.segment.format import (
    IndexCorrupt,
    Part,
    check_untouched,
    fingerprint_of,
    verify,
    without,
)
from storage.fulltext.types import IndexOptions, IndexStatus
from storage.integrity import Fault, describe
from storage.read.documents import Selection
from storage.store import Store

logger = logging.getLogger(__name__)

_SMALL_WRITE_CHANGES = 128
_SMALL_WRITE_COST = 256 << 10
_FLUSH_COST = 512 << 10
_MAX_TAIL_COST = 4 << 20
_MAX_PARTS_BEHIND = 24
"""With this many parts, merging goes before new writes."""

_QUIET_SECONDS = 0.25
"""After so long without a write, segments are merged."""
_SETTLE_SECONDS = 30.0
"""After so long without a write, even a short tail goes to disk."""
_LONGEST_RETRY_SECONDS = 30.0
_TOLERATED_FAILURES = 2
"""After more in a row, searches fail at once instead of waiting."""
_SHORT_REBUILD_DOCUMENTS = 5000


@dataclass(slots=True)
class _Deferred:
    after: int
    end: int
    waiting_writers: int = 0


class TextIndexer:
    def __init__(self, store: Store, folder: Path, options: IndexOptions) -> None:
        self._store = store
        self._options = options
        self._builder = Builder()
        files = IndexFolder(folder, options.default_language)
        self._disk = DiskIndex(store, files, self._builder, options.default_language)
        self._tail = Memtable(store.documents, options.default_language)

        self.is_warm = False
        """Whether it has ever held all that was written before it started."""
        self._ready = False
        self._failures = 0
        self._trouble: str | None = None
        self._rebuilding: int | None = None
        """How many documents the rebuild in progress began with."""
        self._damage: Exception | None = None
        self._trusts_files = True
        self._is_stuck = False
        self._reviewed = 0
        """Each change up to here is on disk, in the tail or deferred."""
        self._acknowledged = 0
        """Writers up to here were not made to wait, so searches wait for them."""
        self._deferred: list[_Deferred] = []
        self._to_reindex: list[int] = []
        self._reindexing = asyncio.Lock()
        self._reviewing = asyncio.Lock()
        self._progress = Signal()
        self._snapshot = Snapshot([])
        self._snapshot_sources: tuple[list[Part], list[Part]] = ([], [])

    @property
    def status(self) -> IndexStatus:
        parts = self._current().parts if self._ready else self._disk.parts
        documents = sum(part.live_count for part in parts)
        if not self._ready:
            return IndexStatus(False, documents, max((self._rebuilding or 0) - documents, 0))
        return IndexStatus(True, documents, self._store.log.head - self._disk.position)

    @property
    def is_failing(self) -> bool:
        return self._trouble is not None

    @property
    def settled(self) -> int:
        """Every snapshot from now on has the changes up to this position."""
        return self._disk.position

    async def wait_until_indexed(self, positions: Sequence[int]) -> None:
        if self._ready and max(positions, default=0) > self._reviewed:
            await self._review()
        for span in reversed(self._deferred):
            if within := [at for at in positions if span.after < at <= span.end]:
                await self._wait_as_writer(span, max(within))
                return

    async def _wait_as_writer(self, span: _Deferred, position: int) -> None:
        span.waiting_writers += 1
        self._progress.announce()  # a search may have taken the span for one that it must see
        try:
            await self._progress.until(lambda: self._disk.position >= position or not self._ready)
        finally:
            span.waiting_writers -= 1

    async def snapshot(self) -> Snapshot:
        """The index with every write that has been acknowledged by now."""
        head = self._store.log.head
        while True:
            await self._progress.until(lambda: self._ready or self._is_long_wait())
            if not self._ready:
                raise self.not_ready()
            if head > self._reviewed:
                await self._review()
            needed = max(
                (span.end for span in self._deferred if self._is_owed(span, head)), default=0
            )
            if self._disk.position < needed:
                await self._progress.wait()
                continue
            tail = self._tail
            await tail.refresh()
            if self._ready and tail is self._tail and head <= self._reviewed:
                try:
                    self._disk.check_server()
                    for part in self._disk.parts:
                        check_untouched(part.segment)
                    return self._current()
                except (IndexCorrupt, Unreachable) as damage:
                    self.report(damage)

    async def reindex(self, collection: str) -> int:
        """The work is done a batch at a time, between the steps that follow the log."""
        async with self._reindexing:
            self._to_reindex = await self._store.documents.numbers(Selection([collection]))
            count = len(self._to_reindex)
            self._progress.announce()
            await self._progress.until(lambda: not self._to_reindex or bool(self._trouble))
            if self._to_reindex:
                self._to_reindex = []
                raise self.not_ready()
            return count

    async def until_ready(self) -> None:
        """However long a rebuild takes. Raises if it keeps failing."""
        await self._progress.until(lambda: self._ready or bool(self._trouble))
        if not self._ready:
            raise self.not_ready()

    def distrust(self) -> None:
        """Has the index rebuilt, however sound its files look."""
        self._trusts_files = False
        self.report(IndexCorrupt("a rebuild was asked for"))

    def not_ready(self) -> Failure:
        if self._trouble:
            return Unavailable(
                f"the text index cannot be built, and is being retried: {self._trouble}"
            )
        status = self.status
        unit = "changes" if status.ready else "documents"
        return Indexing(
            f"the text index is being built: {status.documents:,} documents are indexed and "
            f"{status.backlog:,} {unit} remain; try again shortly"
        )

    def report(self, damage: Exception) -> None:
        """Has the index checked, and rebuilt if need be."""
        self._damage = damage
        self._ready = False
        self._progress.announce()

    async def run(self) -> None:
        """Follows the log until cancelled. After any failure it starts again from the files.

        It recovers from the failures that it knows, and leaves the rest to its supervisor.
        """
        try:
            while True:
                await self._follow_until_interrupted()
        except asyncio.CancelledError:
            if self._ready:
                with suppress(Failure, OSError):  # At worst, the next start rebuilds.
                    await self._disk.refresh_checkpoint()
            raise
        except Exception:
            self._failures += 1
            if self._failures > _TOLERATED_FAILURES:
                # The files may be the cause, though they match their checksums.
                self._trusts_files, self._trouble = False, "see the server's log"
            raise
        finally:
            self._ready = False
            self._progress.announce()
            await self._builder.stop()

    def close(self) -> None:
        """Fails the searches that still wait. Call it once `run` has been cancelled."""
        self._trouble = "the database is closing"
        self._progress.announce()

    async def _follow_until_interrupted(self) -> None:
        try:
            await self._start()
            while True:
                if await self._step():
                    self._failures, self._trouble = 0, None
        except (LogTruncated, IndexCorrupt, BuildFailed, Failure, OSError) as error:
            logger.warning("the text index is starting over: %s", error)
            # No restore, outage or harm to the files says that a rebuild will fail.
            is_from_outside = isinstance(error, LogTruncated | Unreachable) or error is self._damage
            self._failures = 0 if is_from_outside else self._failures + 1
            self._ready = False
            self._progress.announce()
            await self._builder.stop()
            await self._store.caches.until_caught_up()
            await self._wait_to_retry(self._failures, error)

    async def _wait_to_retry(self, failures: int, error: Exception) -> None:
        pause = min(0.05 * 2 ** min(failures, 10), _LONGEST_RETRY_SECONDS)
        if failures and await self._served_from_memory(pause):
            return
        self._trouble = str(error) if failures > _TOLERATED_FAILURES else None
        self._progress.announce()
        await asyncio.sleep(pause)

    async def _served_from_memory(self, seconds: float) -> bool:
        """On a full disk the files cannot grow, but the tail may hold all that they lack."""
        self._is_stuck = True
        try:
            if await self._load():
                await self._become_ready()
                async with asyncio.timeout(seconds):
                    await self._progress.until(self._is_called_for)
        except TimeoutError:
            return True
        except (Failure, OSError):
            pass  # The next start meets it again, and reports it.
        finally:
            self._is_stuck = self._ready = False
        return False

    async def _start(self) -> None:
        if not await self._load():
            self._disk.parts = []
            self._rebuilding = await self._store.documents.count()
            self._progress.announce()
            await self._disk.rebuild()
            self._trusts_files = True
        await self._become_ready()

    async def _become_ready(self) -> None:
        async with self._reviewing:
            self._tail = Memtable(self._store.documents, self._options.default_language)
            self._deferred = []
            self._reviewed, self._acknowledged = self._disk.position, self._store.log.head
            self._ready, self._rebuilding, self._trouble = True, None, None
        self._progress.announce()

    async def _load(self) -> bool:
        """Whether the files are sound, and the log goes on from where they end."""
        self._damage = None
        if not (self._trusts_files and await self._disk.load()):
            return False
        try:
            await self._store.log.read(self._disk.position, 1)
        except LogTruncated:
            return False
        return True

    async def _step(self) -> bool:
        """Does the most pressing thing, or waits for one. True if the log was followed further."""
        await self._review()
        if self._damage:
            raise self._damage
        self.is_warm |= all(span.after >= self._acknowledged for span in self._deferred)
        pressed = bool(self._deferred) or self._tail.cost >= _FLUSH_COST
        if self._disk.can_merge and len(self._disk.parts) >= _MAX_PARTS_BEHIND:
            await self._disk.merge()
            return False
        if numbers := self._to_reindex:
            del numbers[: await self._disk.reindex(numbers)]
            self._progress.announce()
            if not pressed:
                return False
        if not pressed:
            if await self._wait_for_work(_QUIET_SECONDS):
                return False
            if self._disk.can_merge:
                await self._disk.merge()
                return False
            if await self._wait_for_work(self._options.builder_idle_seconds):
                return False
            await self._builder.stop()
            if await self._wait_for_work(_SETTLE_SECONDS if self._tail.cost else None):
                return False
        await self._disk.advance()
        self._tail.forget_through(self._disk.position)
        self._deferred = [span for span in self._deferred if span.end > self._disk.position]
        self._progress.announce()
        return True

    async def _wait_for_work(self, seconds: float | None) -> bool:
        news = self._store.log.wait_past(self._reviewed)
        return await wait_any(news, self._progress.until(self._is_called_for), seconds=seconds)

    async def _review(self) -> None:
        """Sends the changes since the last review to the tail, or defers them."""
        async with self._reviewing:
            after, end = max(self._reviewed, self._disk.position), self._store.log.head
            settled = after == end or await self._took_into_tail(after, end)
            if not settled and end > self._disk.position:  # it may have got there meanwhile
                self._deferred.append(_Deferred(after, end))
                self._progress.announce()
            self._reviewed = end

    async def _took_into_tail(self, after: int, end: int) -> bool:
        most_changes, most_cost = _SMALL_WRITE_CHANGES, _SMALL_WRITE_COST
        if self._is_stuck:
            most_changes, most_cost = _MAX_TAIL_COST // cost_of(0), _MAX_TAIL_COST - self._tail.cost
        if end - after > most_changes or self._tail.cost > _MAX_TAIL_COST:
            return False
        try:
            changes = await self._store.log.read(after, end - after)
            positions = {change.document: change.position for change in changes}
            sizes = await self._store.documents.sizes(positions)
        except (LogTruncated, Failure):
            return False  # a committed write must not fail on this; the disk's step will report it
        if sum(map(cost_of, sizes.values())) > most_cost:
            return False
        on_disk = self._disk.position
        self._tail.note({number: at for number, at in positions.items() if at > on_disk}, sizes)
        return True

    def _is_owed(self, span: _Deferred, head: int) -> bool:
        """Whether a search that began at `head` has to see the span."""
        # Any span may hold a write that another replica has acknowledged.
        unwatched = not span.waiting_writers or self._store.cluster is not None
        return span.after < head and (unwatched or span.after < self._acknowledged)

    def _is_called_for(self) -> bool:
        return bool(self._damage or self._deferred or self._to_reindex)

    def _is_long_wait(self) -> bool:
        return bool(self._trouble) or (self._rebuilding or 0) > _SHORT_REBUILD_DOCUMENTS

    def _current(self) -> Snapshot:
        disk, tail = self._snapshot_sources
        if disk is not self._disk.parts or tail is not self._tail.parts:
            self._snapshot_sources = disk, tail = self._disk.parts, self._tail.parts
            self._snapshot = Snapshot([*without(disk, list(self._tail.overrides)), *tail])
        return self._snapshot


_PAGE_DOCUMENTS = 250
_PAGE_BYTES = 1 << 20


async def faults_of(follower: TextIndexer, store: Store) -> list[Fault]:
    differing = None
    while differing is None:
        try:
            await follower.until_ready()
            differing = await _differing(follower, store)
        except Indexing:
            continue
        except (IndexCorrupt, OSError) as damage:
            return [Fault(f"the text index is damaged: {damage}", is_mendable=True)]
        except Unavailable as failure:
            return [Fault(str(failure), is_mendable=True)]
    if not differing:
        return []
    fault = await describe(store.reader, "the text index differs from the database", differing)
    return [Fault(fault, is_mendable=True)]


async def _differing(follower: TextIndexer, store: Store) -> list[int] | None:
    """Leaves out what is still on its way to disk. None if the log cannot say what that is."""
    settled = follower.settled
    snapshot = await follower.snapshot()
    stored = await _fingerprints_in(store)
    differing = await asyncio.to_thread(_compare, snapshot, stored)
    since = await store.reader.fetch(
        "SELECT head, document FROM store LEFT JOIN changes ON position > ?", (settled,)
    )
    head, changed = since[0][0], [number for _, number in since if number]
    if not differing or settled + len(changed) == head:
        return sorted(differing.difference(changed))
    return None if follower.settled != settled or not follower.status.ready else sorted(differing)


async def _fingerprints_in(store: Store) -> list[Row]:
    """The number and the fingerprint of every live document."""
    found: list[Row] = []
    after = 0
    while page := await store.documents.scan(after, _PAGE_DOCUMENTS, _PAGE_BYTES):
        fingerprints = await asyncio.to_thread(list, map(fingerprint_of, page))
        found += zip([document.number for document in page], fingerprints, strict=True)
        after = page[-1].number
    return found


def _compare(snapshot: Snapshot, stored: list[Row]) -> set[int]:
    surplus = Counter[Row]()
    for part in snapshot.parts:
        verify(part.segment)
        rows = part.segment.rows
        numbers, fingerprints = rows.numbers[part.alive], rows.fingerprints[part.alive]
        surplus.update(zip(numbers.tolist(), fingerprints.tolist(), strict=True))
    surplus.subtract(stored)
    return {number for (number, _), count in surplus.items() if count}
