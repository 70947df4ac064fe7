"""The part of the index that is on disk, and the steps that move it along the log.

The files of the index, and the checkpoint that says which of them to believe.
"""

import asyncio
import logging
import secrets
import unicodedata
import zlib
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import orjson

from storage.analysis.languages import STEMMER_VERSION
from storage.changelog import Commit
from storage.concurrency import run_shielded
from storage.db.files import create_private, make_private_folder
from storage.documents import Document
from storage.errors import Unreachable
from storage.fulltext.indexer import worker
from storage.fulltext.indexer.memtable import cost_of, cost_with_meta
from storage.fulltext.indexer.worker import Builder
from storage.fulltext.segment import whoosh_codec
from storage.fulltext.segment.format import IndexCorrupt, Part, read_segment, without
from storage.fulltext.segment.merge import choose_merge
from storage.store import Store

FORMAT = 6
"""Raise it with any change to analysis or to the arrays, so that old indexes are rebuilt."""

_CHECKPOINT = "checkpoint.json"


class Checkpoint(NamedTuple):
    """The parts that hold a database as it was at a position of its log, or later."""

    identity: str
    position: int
    latest_commit: Commit
    """The parts hold nothing newer than this. They suit any database whose history contains it."""
    parts: Sequence[Part]


class IndexFolder:
    """Every method but `new_segment` and `segment_path` blocks on the disk."""

    def __init__(self, path: Path, default_language: str) -> None:
        self._path = path.absolute()
        self._recipe = [FORMAT, STEMMER_VERSION, unicodedata.unidata_version, default_language]
        self._generation = 0

    def new_segment(self) -> str:
        return secrets.token_hex(8)

    def segment_path(self, name: str) -> Path:
        return whoosh_codec.segment_path(self._path, name)

    def open_segment(self, name: str) -> Part:
        return Part.whole(read_segment(self.segment_path(name)), name)

    def load(self) -> Checkpoint | None:
        """None if there is no index, or it was made another way. Raises `IndexCorrupt`."""
        try:
            saved = (self._path / _CHECKPOINT).read_bytes()
        except FileNotFoundError:
            return None
        try:
            record = orjson.loads(saved)
            if record["recipe"] != self._recipe:
                return None
            identity, position, latest_commit, generation = record["state"]
            if self._checksum(record["state"], generation) != record["checksum"]:
                raise IndexCorrupt("the table of contents does not match its checksum")
            parts = whoosh_codec.read_contents(self._path, generation)
        except Exception as error:  # Unpickling can raise anything, as when a class has moved.
            raise IndexCorrupt(str(error)) from error
        self._generation = generation
        self._sweep(parts)
        return Checkpoint(identity, position, Commit(*latest_commit), parts)

    def save(self, checkpoint: Checkpoint) -> None:
        """Replaces the checkpoint in one step, then deletes the files that it does not need."""
        make_private_folder(self._path)
        self._generation += 1
        whoosh_codec.write_contents(self._path, self._generation, checkpoint.parts)
        identity, position, latest_commit, _ = checkpoint
        state = [identity, position, list(latest_commit), self._generation]
        checksum = self._checksum(state, self._generation)
        draft = self._path / f"{_CHECKPOINT}.new"
        create_private(draft)
        draft.write_bytes(
            orjson.dumps({"recipe": self._recipe, "state": state, "checksum": checksum})
        )
        draft.replace(self._path / _CHECKPOINT)
        self._sweep(checkpoint.parts)

    def clear(self) -> None:
        (self._path / _CHECKPOINT).unlink(missing_ok=True)
        self._generation = 0
        self._sweep([])

    def _checksum(self, state: Sequence[object], generation: int) -> int:
        contents = whoosh_codec.contents_path(self._path, generation).read_bytes()
        return zlib.crc32(orjson.dumps(state) + contents)

    def _sweep(self, parts: Sequence[Part]) -> None:
        needed = {self.segment_path(part.name) for part in parts}
        needed.add(whoosh_codec.contents_path(self._path, self._generation))
        for path in self._path.glob(whoosh_codec.FILE_PATTERN):
            if path not in needed:
                with suppress(OSError):  # the next sweep tries again
                    path.unlink()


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
        except IndexCorrupt as damage:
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
            await self._store.caches.catch_up()  # If commits were lost, this leaves a gap.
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
        return self._store.cluster.server if self._store.cluster else ""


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
    return await run_shielded(asyncio.to_thread(change_files))
