"""The vector indexer: keeps one model's vectors up to date with the change log.

A changed document's vectors are removed from memory as soon as the change is read, and return once
the document has been embedded. Among replicas, leader election picks one to embed, and the others
load the vectors that it stores.

A start reads the checkpoint, and then the stored vectors of only the documents that changed since.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

from storage.changelog import Commit, LogTruncated
from storage.concurrency import (
    Signal,
    batched,
    map_cooperatively,
    run_shielded,
    wait_any,
    wait_at_most,
)
from storage.documents import ChangeKind
from storage.errors import Failure, Indexing, Unavailable, Unreachable
from storage.semantic import checkpoint
from storage.semantic.backlog import Backlog, PendingEmbedding
from storage.semantic.checkpoint import Checkpoint, CheckpointUnusable
from storage.semantic.embedder import Embedder, EmbeddingJob
from storage.semantic.tables import VectorTables
from storage.semantic.types import ModelFailed, VectorIndexStatus
from storage.semantic.vector_store import VectorStore
from storage.store import Store
from storage.supervisor import supervised
from storage.write.invalidation import CacheName

logger = logging.getLogger(__name__)

_LOG_PAGE_SIZE = 1000
_MAX_BATCHES_PER_LOAD = 8
_GROUP_DOCUMENTS = 128
_GROUP_BYTES = 64 * 1024
"""The most text that is embedded as one group. A larger document is queued separately."""
_MAX_BACKOFF_SECONDS = 60.0
_LOAD_TIMEOUT_SECONDS = 10.0
_RECENT_SECONDS = 2.0
_RECENT_DOCUMENTS = 32
"""A search waits for the writes of the last `_RECENT_SECONDS`, if there are at most this many."""
_MIN_CHECKPOINT_ROWS = 2000
"""Fewer vectors than this load from the database so quickly that they get no checkpoint."""
_CHECKPOINT_INTERVAL_SECONDS = 60.0
_CHECKPOINT_CHANGED_SHARE = 0.1
"""Searches wait while a checkpoint is written, so this share of the rows must have changed."""
_CHECKPOINT_WAIT_SECONDS = 2.0
"""The longest wait for the database at each step of a checkpoint, which may delay a shutdown."""
_SAME_REVISION_KINDS = (
    ChangeKind.RETIMED,
    ChangeKind.RELABELED,
    ChangeKind.ATTACHMENTS_MOVED,
    ChangeKind.PROPOSED,
)
_REMOVAL_KINDS = (ChangeKind.DELETED, ChangeKind.EXPIRED, ChangeKind.PURGED)


class VectorIndexer:
    """Follows the change log, embeds the backlog, and maintains the in-memory vectors."""

    def __init__(
        self, store: Store, tables: VectorTables, embedder: Embedder, checkpoint_path: Path
    ) -> None:
        self._store = store
        self._tables = tables
        self._embedder = embedder
        self._checkpoint_path = checkpoint_path
        self._checkpoint_position: int | None = None
        """The change log position of the checkpoint, if there is one."""
        self.vector_store = VectorStore(partial(tables.read_vectors, embedder.fingerprint))
        self.backlog = Backlog()
        self._position: int | None = None
        """The last change log position applied. None until the stored vectors are loaded."""
        self._batch = 0
        """The batch number up to which the vectors stored by any replica are loaded."""
        self._enable_count = 0
        """The number of reasons for this process to embed: being the leader, and each reindex."""
        self._errors: dict[str, Failure] = {}
        """The current error of each failing loop, by the loop's name."""
        self._is_closed = False
        self._progress = Signal()
        self._retry_now = Signal()

    @property
    def status(self) -> VectorIndexStatus:
        error = next(map(str, self._errors.values()), None)
        # Unread changes may need embedding too. They are capped, since a restore skips many.
        unread = 0 if self._position is None else self._store.log.head - self._position
        backlog = len(self.backlog) + min(unread, _LOG_PAGE_SIZE)
        return VectorIndexStatus(
            self._position is not None, self._embedder.dimensions, backlog, error
        )

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        lead = partial(self._store.run_as_leader, "embedding", self._embed_as_leader)
        small, large = partial(self._embed_next, False), partial(self._embed_next, True)
        head_at_start = self._store.log.head
        try:
            async with (
                supervised("vector index", partial(self._retry_forever, "log", self._follow)),
                supervised("embedding leader", lead),
                supervised("embedding", partial(self._retry_forever, "small", small)),
                supervised("embedding", partial(self._retry_forever, "large", large)),
                supervised("vector checkpoints", self._save_periodically),
            ):
                yield
                if self._store.log.head > head_at_start:  # The last write may have been a purge.
                    with suppress(Failure):
                        await wait_at_most(_CHECKPOINT_WAIT_SECONDS, self.catch_up())
            if self.vector_store.changed_rows or self._position != self._checkpoint_position:
                await self._save_checkpoint()
        finally:
            self._is_closed = True
            self._progress.notify_all()
            self.vector_store.close()

    async def catch_up(self) -> None:
        """Wait until memory holds no vector of a text that an acknowledged write has replaced."""
        head = self._store.log.head
        try:
            async with asyncio.timeout(_LOAD_TIMEOUT_SECONDS):
                await self._wait_until(
                    lambda: self._position is not None and self._position >= head
                )
        except TimeoutError:
            loading = Indexing("the stored vectors are being loaded: try again shortly")
            raise self._errors.get("log", loading) from None

    async def wait_for_recent_writes(self, collections: Collection[str] | None) -> None:
        """Wait briefly for the latest writes to be embedded.

        This gives read-your-writes to an agent, without making it wait for a whole import.
        """
        await self.catch_up()
        since = time.monotonic() - _RECENT_SECONDS
        recent = [
            entry for entry in self.backlog.newest(_RECENT_DOCUMENTS + 1) if entry.queued_at > since
        ]
        relevant = [
            entry for entry in recent if collections is None or entry.collection in collections
        ]
        if relevant and len(recent) <= _RECENT_DOCUMENTS:

            def is_done() -> bool:
                return bool(self._errors) or not any(entry in self.backlog for entry in relevant)

            await wait_at_most(relevant[0].queued_at - since, self._wait_until(is_done))
            await self.catch_up()

    async def wait_until_searchable(
        self, collections: Collection[str] | None, numbers: Iterable[int] | None
    ) -> None:
        """Wait until the documents with those numbers are embedded, or have failed to be.

        Without numbers, wait for the collections' present backlog, so that later writes to other
        documents do not prolong the wait.
        """
        head = self._store.log.head
        await self._wait_until(lambda: self._position is not None and self._position >= head)
        if numbers is None:
            numbers = (entry.document for entry in self.backlog.list_unsearchable(collections))
        waiting = list(numbers)

        def is_done() -> bool:
            while waiting and self._position is not None:
                if (entry := self.backlog.get(waiting[-1])) and not entry.is_searchable:
                    break
                waiting.pop()
            return not waiting

        await self._wait_until(is_done)

    async def embed_now(self, collection: str, numbers: Iterable[int], *, is_forced: bool) -> int:
        """Embed those documents and the rest of the collection's backlog, and return how many.

        Raises the error that stalls embedding, if there is one.
        """

        def enqueue(number: int) -> None:
            earlier = self.backlog.get(number)
            is_searchable = earlier.is_searchable if earlier else is_forced
            entries[number] = PendingEmbedding(
                number, collection, is_forced, is_searchable, queued_at=0
            )
            self.backlog.add(entries[number])

        entries = {entry.document: entry for entry in self.backlog.list_entries(collection)}
        await map_cooperatively(enqueue, numbers)
        waiting = list(entries.values())
        count = len(waiting)
        self._errors.clear()
        self._retry_now.notify_all()
        self._progress.notify_all()

        def is_done() -> bool:
            while waiting and waiting[-1] not in self.backlog:
                waiting.pop()
            return not waiting or bool(self._errors)

        with self._embedding_enabled():
            await self._wait_until(is_done)
        if waiting:
            raise next(iter(self._errors.values())).with_traceback(None)
        return count

    async def _embed_as_leader(self) -> None:
        with self._embedding_enabled():
            await asyncio.Event().wait()

    @contextmanager
    def _embedding_enabled(self) -> Iterator[None]:
        self._enable_count += 1
        self._progress.notify_all()
        try:
            yield
        finally:
            self._enable_count -= 1

    async def _retry_forever(self, name: str, step: Callable[[], Awaitable[None]]) -> None:
        """Repeat the step, with exponential backoff after a `Failure`. Other errors are raised.

        Unlike the supervisor, this honors a provider's `Retry-After` and keeps the error to report.
        """
        failures = 0
        while True:
            try:
                await step()
            except Unreachable:
                await self._store.caches.catch_up_with_retry()
            except Failure as failure:
                if not failures:
                    logger.warning("embedding will be retried: %s", failure)
                self._errors[name], failures = failure, failures + 1
                self._progress.notify_all()
                backoff = min(0.25 * 2 ** min(failures, 10), _MAX_BACKOFF_SECONDS)
                await wait_at_most(max(backoff, failure.retry_after or 0), self._retry_now.wait())
            except Exception:
                self._errors[name] = ModelFailed("see the server's log")
                self._progress.notify_all()
                raise
            else:
                failures = 0
                self._errors.pop(name, None)
                self._progress.notify_all()

    async def _follow(self) -> None:
        """Wait for new changes or another replica's vectors, and apply them."""
        if self._position is None:
            return await self._load()
        caches, log = self._store.caches, self._store.log
        if not self._store.cluster:
            await log.wait_past(self._position)
            return await self._apply_changes()
        await wait_any(
            log.wait_past(self._position), caches.wait_past(CacheName.VECTORS, self._batch)
        )
        # Read the log first, or a change would remove the vectors that were made for it.
        batch, head = await self._read_latest_batch()
        while self._position < head:
            await self._apply_changes()
            self._progress.notify_all()
        return await self._load_batches(range(self._batch + 1, batch + 1)[:_MAX_BATCHES_PER_LOAD])

    async def _read_latest_batch(self) -> tuple[int, int]:
        """Return the latest batch number, and a log position that covers every revision in it."""
        if (batch := self._store.caches.version(CacheName.VECTORS)) > self._batch:
            await self._store.caches.catch_up()
        return batch, self._store.log.head

    async def _load_batches(self, batches: range) -> None:
        """Load into memory the vectors that any replica stored in those batches."""
        tables, fingerprint = self._tables, self._embedder.fingerprint
        if batches and (documents := await tables.find_embedded_in(batches, fingerprint)):
            rows = [
                row async for page in tables.iter_vectors(fingerprint, [*documents]) for row in page
            ]
            self._embedder.check_dimensions(rows)
            for number in documents:
                if (entry := self.backlog.get(number)) and not entry.is_forced:
                    self.backlog.discard(number)
            await self.vector_store.replace(
                [(name, number) for number, name in documents.items()], rows
            )
        self._batch = max([self._batch, *batches])

    async def _apply_changes(self) -> None:
        """Apply one page of the change log: remove stale vectors, and queue their documents."""
        assert self._position is not None
        try:
            changes = await self._store.log.read(self._position, _LOG_PAGE_SIZE)
        except LogTruncated:
            return await self._load()
        changed = [change for change in changes if change.kind not in _SAME_REVISION_KINDS]
        removal = self.vector_store.replace(
            [(change.collection, change.document) for change in changed], []
        )
        for change in changed:
            if change.kind in _REMOVAL_KINDS:
                self.backlog.discard(change.document)
            else:
                self.backlog.add(PendingEmbedding(change.document, change.collection))
        self._position = changes[-1].position
        return await removal  # Backpressure: fast writes must not flood the vector store's thread.

    async def _load(self) -> None:
        """Load all stored vectors. Changes made meanwhile are applied afterwards, from the log."""
        self._position = None
        self._batch, head = await self._read_latest_batch()
        self.backlog = Backlog()
        loading = asyncio.create_task(self._load_checkpoint(head))
        try:
            await self._load_backlog()
            outdated = await loading
        finally:
            loading.cancel()
        if outdated is None:
            self.vector_store.clear()
            await self._delete_checkpoint()
        elif removed := outdated.union(self.backlog.list_documents()):
            await self.vector_store.remove(removed)
        numbers = None if outdated is None else list(outdated)
        async for rows in self._tables.iter_vectors(self._embedder.fingerprint, numbers):
            self._embedder.check_dimensions(rows)
            await self.vector_store.replace([], rows)
        self._position = head

    async def _load_backlog(self) -> None:
        async for page in self._tables.iter_unembedded(self._embedder.fingerprint):
            for number, collection in page:
                self.backlog.add(PendingEmbedding(number, collection, queued_at=0))

    async def _load_checkpoint(self, head: int) -> set[int] | None:
        """Load the checkpoint, and return the documents whose vectors may have changed since.

        Returns None unless it is intact, and is of this model and of this database's history.
        """
        log, fingerprint = self._store.log, self._embedder.fingerprint
        try:
            saved, lengths = await self.vector_store.load(self._checkpoint_path)
        except FileNotFoundError:
            return None
        except (OSError, CheckpointUnusable) as error:
            logger.warning("the vector checkpoint is discarded: %s", error)
            return None
        if (
            (saved.identity, saved.fingerprint) != (log.identity, fingerprint)
            or saved.position > head
            or saved.batch > self._batch
            or not await log.contains(Commit(saved.position, saved.commit_id))
        ):
            return None
        outdated, position = set(saved.backlog), saved.position
        while position < head:
            try:
                changes = await log.read(position, _LOG_PAGE_SIZE)
            except LogTruncated:
                return None
            outdated.update(change.document for change in changes)
            position = changes[-1].position
        if batches := range(saved.batch + 1, self._batch + 1):
            outdated.update(await self._tables.find_embedded_in(batches, fingerprint))
        for length in lengths:
            self._embedder.check_length(length)
        self._checkpoint_position = saved.position
        return outdated

    async def _save_periodically(self) -> None:
        vectors = self.vector_store
        while True:
            await asyncio.sleep(_CHECKPOINT_INTERVAL_SECONDS)
            has_changed = vectors.changed_rows > _CHECKPOINT_CHANGED_SHARE * vectors.size
            if has_changed or await self._checkpoint_may_hold_erased():
                await self._save_checkpoint()

    async def _checkpoint_may_hold_erased(self) -> bool:
        """Whether the checkpoint may have vectors of a revision that was purged or truncated.

        The change log cannot tell: it has no truncation, and no purge of a deleted document.
        """
        if self._checkpoint_position is None:
            return False
        removed = await self.vector_store.list_removed_revisions()
        with suppress(Failure, TimeoutError):
            async with asyncio.timeout(_CHECKPOINT_WAIT_SECONDS):
                return len(await self._store.histories.revision_sizes(removed)) < len(removed)
        return True

    async def _save_checkpoint(self) -> None:
        """Save the vectors in memory. A failure only makes the next start slower."""
        if (position := self._position) is None:
            return
        log, commit_ids = self._store.log, {}
        if self.vector_store.size >= _MIN_CHECKPOINT_ROWS:
            with suppress(Failure, TimeoutError):
                async with asyncio.timeout(_CHECKPOINT_WAIT_SECONDS):
                    commit_ids = await log.commit_ids(position, position)
        is_cluster = bool(self._store.cluster)
        if position in commit_ids and position == self._position:
            # A vector that this process has stored is in memory, or its document in the backlog.
            batch = self._batch if is_cluster else self._store.caches.version(CacheName.VECTORS)
            state = Checkpoint(
                log.identity,
                self._embedder.fingerprint,
                position,
                commit_ids[position],
                batch,
                self.backlog.list_documents(),
            )
            try:
                await run_shielded(self.vector_store.save(self._checkpoint_path, state))
            except OSError as error:
                logger.warning("the vector checkpoint cannot be written: %s", error)
            else:
                self._checkpoint_position = position
                return
        if (
            self.vector_store.size < _MIN_CHECKPOINT_ROWS
            or await self._checkpoint_may_hold_erased()
        ):
            await self._delete_checkpoint()

    async def _delete_checkpoint(self) -> None:
        self._checkpoint_position = None
        with suppress(OSError):
            await asyncio.to_thread(checkpoint.delete, self._checkpoint_path)

    async def _embed_next(self, is_large: bool) -> None:
        def newest() -> list[PendingEmbedding]:
            return self.backlog.newest(1 if is_large else _GROUP_DOCUMENTS, is_large=is_large)

        def has_work() -> bool:
            return self._position is not None and bool(self._enable_count and newest())

        if not has_work():
            self._errors.pop("large" if is_large else "small", None)
            await self._wait_until(has_work)
        group = newest() if is_large else await self._select_small_group(newest())
        documents = await self._store.documents.by_number(
            (entry.document for entry in group), with_model=True
        )
        forced = {entry.document for entry in group if entry.is_forced}
        job = EmbeddingJob(forced, is_wanted=lambda: any(entry in self.backlog for entry in group))
        rows = await self._embedder.embed(documents, job) if documents else []

        done = {entry.document: entry.collection for entry in group if entry in self.backlog}
        for number in done:
            self.backlog.discard(number)
        await self.vector_store.replace(
            [(collection, number) for number, collection in done.items()],
            [row for row in rows if row.document in done],
        )

    async def _select_small_group(self, entries: list[PendingEmbedding]) -> list[PendingEmbedding]:
        """Return the small documents that fit in one group, and requeue the large ones."""
        sizes = await self._store.documents.sizes(entry.document for entry in entries)
        small = []
        for entry in entries:
            if sizes.get(entry.document, 0) <= _GROUP_BYTES:
                small.append(entry)
            elif entry in self.backlog:
                self.backlog.add(entry, is_large=True)
                self._progress.notify_all()
        groups = batched(small, lambda entry: sizes.get(entry.document, 0), _GROUP_BYTES)
        return next(groups, [])

    async def _wait_until(self, condition: Callable[[], bool]) -> None:
        await self._progress.wait_until(lambda: self._is_closed or condition())
        if self._is_closed:
            raise Unavailable("the embedding model is being changed or closed: try again")
