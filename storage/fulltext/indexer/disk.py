"""The on-disk index: its folder and checkpoint, and the steps that advance it along the log."""

import asyncio
import logging
import secrets
import unicodedata
import zlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import orjson

from storage.analysis.languages import STEMMER_VERSION
from storage.changelog import Commit
from storage.concurrency import batched, run_shielded
from storage.db.files import create_private, make_private_folder
from storage.documents import Document
from storage.errors import Unreachable
from storage.fulltext.indexer import worker
from storage.fulltext.indexer.memtable import document_cost, indexing_cost
from storage.fulltext.indexer.worker import SegmentBuilder
from storage.fulltext.segment import whoosh_codec
from storage.fulltext.segment.files import IndexCorrupt, read_segment, write_segment
from storage.fulltext.segment.format import SegmentView, with_tombstones
from storage.fulltext.segment.merge import choose_merge, merge_segments
from storage.markdown import model
from storage.store import Store

FORMAT = 9
"""The index format version. A change of analysis, passages or arrays raises it, to rebuild."""

_CHECKPOINT = "checkpoint.json"

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

# A page is what the event loop handles at a time, and a batch is what one step indexes.
_PAGE_DOCUMENTS = 250
_PAGE_BYTES = 1 << 20
_BATCH_BYTES = 12 << 20


class Checkpoint(NamedTuple):
    """The segments that index a database as of a position in its change log, or later."""

    identity: str
    position: int
    latest_commit: Commit
    """The newest commit indexed. The segments are valid for any database whose history has it."""
    views: Sequence[SegmentView]


class IndexFolder:
    """The files of the index. Every method but `new_segment_name` and `segment_path` blocks."""

    def __init__(self, path: Path, default_language: str) -> None:
        self._path = path.absolute()
        self._fingerprint = [
            FORMAT,
            model.VERSION,
            STEMMER_VERSION,
            unicodedata.unidata_version,
            default_language,
        ]
        self._generation = 0

    def new_segment_name(self) -> str:
        return secrets.token_hex(8)

    def segment_path(self, name: str) -> Path:
        return whoosh_codec.segment_path(self._path, name)

    def open_segment(self, name: str) -> SegmentView:
        return SegmentView.all_live(read_segment(self.segment_path(name)), name)

    def write_merged(self, views: Sequence[SegmentView]) -> SegmentView:
        """Merge segments into a new file, and open it."""
        name = self.new_segment_name()
        write_segment(merge_segments(views), self.segment_path(name))
        return self.open_segment(name)

    def load(self) -> Checkpoint | None:
        """Read the checkpoint and open its segments. Raises `IndexCorrupt`.

        Return None if there is no index, or if it has another format or other analysis settings.
        """
        try:
            saved = (self._path / _CHECKPOINT).read_bytes()
        except FileNotFoundError:
            return None
        try:
            record = orjson.loads(saved)
            if record["recipe"] != self._fingerprint:
                return None
            identity, position, latest_commit, generation = record["state"]
            if self._checksum(record["state"], generation) != record["checksum"]:
                raise IndexCorrupt("the table of contents does not match its checksum")
            views = whoosh_codec.read_toc(self._path, generation)
        except Exception as error:  # Unpickling can raise anything, as when a class has moved.
            raise IndexCorrupt(str(error)) from error
        self._generation = generation
        self._delete_unreferenced(views)
        return Checkpoint(identity, position, Commit(*latest_commit), views)

    def save(self, checkpoint: Checkpoint) -> None:
        """Replace the checkpoint atomically, then delete the files that it does not reference."""
        make_private_folder(self._path)
        self._generation += 1
        whoosh_codec.write_toc(self._path, self._generation, checkpoint.views)
        identity, position, latest_commit, _ = checkpoint
        state = [identity, position, list(latest_commit), self._generation]
        checksum = self._checksum(state, self._generation)
        temporary = self._path / f"{_CHECKPOINT}.new"
        create_private(temporary)
        temporary.write_bytes(
            orjson.dumps({"recipe": self._fingerprint, "state": state, "checksum": checksum})
        )
        temporary.replace(self._path / _CHECKPOINT)
        self._delete_unreferenced(checkpoint.views)

    def clear(self) -> None:
        (self._path / _CHECKPOINT).unlink(missing_ok=True)
        self._generation = 0
        self._delete_unreferenced([])

    def _checksum(self, state: Sequence[object], generation: int) -> int:
        toc = whoosh_codec.toc_path(self._path, generation).read_bytes()
        return zlib.crc32(orjson.dumps(state) + toc)

    def _delete_unreferenced(self, views: Sequence[SegmentView]) -> None:
        needed = {self.segment_path(view.name) for view in views}
        needed.add(whoosh_codec.toc_path(self._path, self._generation))
        for path in self._path.glob(whoosh_codec.FILE_PATTERN):
            if path not in needed:
                with suppress(OSError):  # The next checkpoint tries again.
                    path.unlink()


class DiskIndex:
    """The segments on disk, and the change log position that they have reached.

    Only one task may use it at a time. `views` and `position` change together, as a step returns.
    """

    def __init__(
        self, store: Store, folder: IndexFolder, builder: SegmentBuilder, default_language: str
    ) -> None:
        self._store = store
        self._folder = folder
        self._builder = builder
        self._default_language = default_language
        self.views: list[SegmentView] = []
        self.position = 0
        self._latest_commit = Commit(0, 0)
        self._server = ""
        """The PostgreSQL server against which the files were last verified."""

    async def load(self) -> bool:
        """Load the index. Return whether it is intact and matches this database and its history."""
        self._server = self._current_server()
        try:
            checkpoint = await _in_shielded_thread(self._folder.load)
        except IndexCorrupt as error:
            logger.warning("the text index is corrupt, and will be rebuilt: %s", error)
            return False
        log = self._store.log
        if not checkpoint or checkpoint.identity != log.identity or checkpoint.position > log.head:
            return False
        if not await log.contains(checkpoint.latest_commit):
            logger.info("the database lacks the text index's last commit: it will be rebuilt")
            return False
        self.views, self.position = list(checkpoint.views), checkpoint.position
        self._latest_commit = checkpoint.latest_commit
        return True

    def check_server(self) -> None:
        """Raise after a failover, which may have lost documents that were already indexed."""
        if self._server != self._current_server():
            raise Unreachable("PostgreSQL has restarted or failed over", retry_after=1)

    async def refresh_checkpoint(self) -> None:
        """Checkpoint a newer commit if the log lacks the last, to spare the next start a rebuild.

        That happens with the first write after the log was emptied by a restore or by retention.
        """
        log, position = self._store.log, self._latest_commit.position
        if log.head > position > 0 and not await log.commit_ids(position, position):
            await self._store.caches.catch_up()  # If commits were lost, this leaves a gap.
            await self._commit(self.views, self.position)

    async def rebuild(self) -> None:
        """Index every document.

        Those that change during the scan are in the log past `position`.
        """
        self.views, self.position = [], self._store.log.head
        self._server = self._current_server()
        await _in_shielded_thread(self._folder.clear)
        pages = self._scan_documents()
        while built := await self._build(pages):
            self.views = [*self.views, *built]
        await self._commit(self.views, self.position)

    async def advance(self) -> None:
        """Index the next batch of changes. Raises `LogTruncated` if the log no longer has them."""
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
                    costs[change.document] = indexing_cost(sizes.get(change.document, 0))
                    total += costs[change.document]
        await self.replace(costs, position)

    async def reindex(self, numbers: Sequence[int]) -> int:
        """Reindex the first batch of these documents, and return how many that was."""
        costs: dict[int, int] = {}
        total = 0
        while total < _BATCH_BYTES and (page := numbers[len(costs) : len(costs) + _PAGE_DOCUMENTS]):
            sizes = await self._store.documents.sizes(page)
            for number in page:
                if total >= _BATCH_BYTES:
                    break
                costs[number] = indexing_cost(sizes.get(number, 0))
                total += costs[number]
        await self.replace(costs, self.position)
        return len(costs)

    async def flush(
        self, memtable: Sequence[SegmentView], replaced: Sequence[int], position: int
    ) -> None:
        """Write the memtable's segments as one file, in place of the `replaced` documents.

        This runs in a thread, which for so little text is faster than starting the worker process.
        """
        views = with_tombstones(self.views, replaced)
        if memtable:
            views.append(await _in_shielded_thread(lambda: self._folder.write_merged(memtable)))
        await self._commit(views, position)

    @property
    def can_merge(self) -> bool:
        return bool(choose_merge(self.views))

    async def merge(self) -> None:
        """Perform the segment merge that the merge policy chooses."""
        await self._merge(choose_merge(self.views))

    async def find_erased(self, changed: Sequence[int]) -> str | None:
        """Return the name of a segment that holds a revision which the database has erased.

        That can only be a row with a tombstone, or one of the documents that have `changed` since.
        """
        for view in self.views:
            columns = view.segment.doc_values
            outdated = ~view.live_docs | np.isin(columns.numbers, changed)
            revisions = np.unique(columns.revisions[outdated]).tolist()
            if await self._store.documents.is_any_erased(revisions):
                return view.name
        return None

    async def expunge(self, name: str) -> None:
        """Rewrite a segment without its rows that have tombstones, if it still exists."""
        if chosen := [view for view in self.views if view.name == name]:
            await self._merge(chosen)

    async def _merge(self, chosen: Sequence[SegmentView]) -> None:
        name = self._folder.new_segment_name()
        sources = [(self._folder.segment_path(view.name), view.live_docs) for view in chosen]
        await self._builder.send(worker.Merge(self._folder.segment_path(name), sources))
        merged = await asyncio.to_thread(self._folder.open_segment, name)
        others = [view for view in self.views if view not in chosen]
        await self._commit([*others, merged], self.position)

    async def replace(self, costs: Mapping[int, int], position: int) -> None:
        """Replace the indexed copies of these documents with their current revisions."""
        shares = _split_evenly(costs, self._builder.processes_for(sum(costs.values())))
        # Unlike a task group, this raises a plain exception, and only once all builds have ended.
        builds = (self._build_share(share, process) for process, share in enumerate(shares))
        views = with_tombstones(self.views, list(costs))
        for built in await asyncio.gather(*builds, return_exceptions=True):
            if isinstance(built, BaseException):
                raise built
            views += built
        await self._commit(views, position)

    async def _build_share(self, costs: Mapping[int, int], process: int) -> list[SegmentView]:
        batches = batched(costs, costs.__getitem__, _PAGE_BYTES, _PAGE_DOCUMENTS)
        pages = (
            await self._store.documents.by_number(numbers, with_model=True) for numbers in batches
        )
        views = []
        while built := await self._build(pages, process):
            views += built
        return views

    async def _scan_documents(self) -> AsyncIterator[list[Document]]:
        after = 0
        while page := await self._store.documents.scan(
            after, _PAGE_DOCUMENTS, _PAGE_BYTES, with_model=True
        ):
            yield page
            after = page[-1].number

    async def _build(
        self, pages: AsyncIterator[list[Document]], process: int = 0
    ) -> list[SegmentView]:
        """Build a segment from the next batch of pages. Return an empty list if none is left."""
        total = 0
        while total < _BATCH_BYTES and (page := await anext(pages, None)) is not None:
            if page:
                await self._builder.send(worker.Add(page), process)
                total += sum(map(document_cost, page))
        if not total:
            return []
        name = self._folder.new_segment_name()
        target = self._folder.segment_path(name)
        await self._builder.send(worker.Build(target, self._default_language), process)
        return [await asyncio.to_thread(self._folder.open_segment, name)]

    async def _commit(self, views: list[SegmentView], position: int) -> None:
        # Documents are read as they are now, so the segments may be newer than `position`.
        latest_commit = await self._store.log.latest_commit()
        self.check_server()
        checkpoint = Checkpoint(self._store.log.identity, position, latest_commit, views)
        is_saved = False

        def save() -> None:
            nonlocal is_saved
            self._folder.save(checkpoint)
            is_saved = True

        try:
            await _in_shielded_thread(save)
        finally:
            if is_saved:  # Even after a cancellation, since the old views' files may be deleted.
                self.views, self.position, self._latest_commit = views, position, latest_commit

    def _current_server(self) -> str:
        return self._store.cluster.server_start if self._store.cluster else ""


def _split_evenly(costs: Mapping[int, int], count: int) -> list[dict[int, int]]:
    """Split documents, in order, into `count` shares of about the same cost."""
    shares: list[dict[int, int]] = [{} for _ in range(count)]
    total, assigned = sum(costs.values()), 0
    for number, cost in costs.items():
        shares[assigned * count // total][number] = cost
        assigned += cost
    return shares


async def _in_shielded_thread(change_files: Callable[[], _Result]) -> _Result:
    """Run in a thread that even cancellation waits for, since the folder may get a new owner."""
    return await run_shielded(asyncio.to_thread(change_files))
