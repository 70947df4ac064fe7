"""Scanning the documents of a scope for a pattern, in key order and in bounded memory.

The scan is a pipeline of batches. The database reads one batch while threads search others.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from dataclasses import replace
from operator import itemgetter
from typing import NamedTuple, TypeVar

from storage.concurrency import QueueLimit, batched, run_shielded
from storage.db.engine import BATCH_ROWS, Engine, Parameters, Row, placeholders
from storage.documents import Document
from storage.errors import TimedOut
from storage.grep.pattern import Pattern
from storage.grep.scope import Scope
from storage.read.documents import DocumentReader, key_range
from storage.read.records import key_variants

_Result = TypeVar("_Result")

_BATCH_BYTES = 3 << 20
"""Above 1 MiB, `bytes.join` releases the GIL."""
_LISTED_ROWS = 5000
_THREADS = min(os.cpu_count() or 1, 4)
_READ_AHEAD_BYTES = max(2, _THREADS) * _BATCH_BYTES
_MAX_SCANS = 32
_CURRENT_REVISIONS = "documents d CROSS JOIN revisions r"


class Hit(NamedTuple):
    """The current revision of a document that has a match."""

    number: int
    collection: str
    key: str
    lang: str
    revision: int
    text: bytes
    """The result of `Pattern.clean`."""


class _Batch(NamedTuple):
    """Documents of one collection that are read together."""

    collection: str
    rows: list[Row]
    """The number, size, key and language of each, in key order."""


class ScanDeadline:
    """The time limit of a scan, which tasks and threads both observe."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._expires_at = time.monotonic() + seconds

    def check(self) -> None:
        if time.monotonic() >= self._expires_at:
            raise self._error()

    @asynccontextmanager
    async def enforced(self) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(self._expires_at - time.monotonic()):
                yield
        except TimeoutError:
            raise self._error() from None

    def _error(self) -> TimedOut:
        return TimedOut(
            f"the scan took more than {self._seconds:g} seconds: narrow it by a key prefix, "
            "simplify the pattern, or raise MDDB_GREP_TIMEOUT"
        )


class Scanner:
    """Finds the documents that match a pattern. Scans take turns, a batch at a time."""

    def __init__(self, database: Engine, documents: DocumentReader) -> None:
        self._database = database
        self._documents = documents
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="grep")
        self._read_lock = asyncio.Lock()
        self._scans = QueueLimit(_MAX_SCANS, "too many scans are running: try again shortly")

    async def matching_documents(
        self, scope: Scope, pattern: Pattern, seconds: float
    ) -> AsyncGenerator[Document, None]:
        """Yield the documents that have a match, with their bodies, in key order."""
        async with aclosing(self.scan(scope, pattern, ScanDeadline(seconds))) as batches:
            async for hits in batches:
                for document in await self._documents.by_number(hit.number for hit in hits):
                    yield document

    async def scan(
        self, scope: Scope, pattern: Pattern, deadline: ScanDeadline
    ) -> AsyncGenerator[list[Hit], None]:
        """Yield the hits in each batch of the scope's documents, even if it has none."""
        searches: deque[tuple[asyncio.Task[list[Hit]], int]] = deque()

        async def read_ahead(batches: AsyncIterator[_Batch]) -> None:
            while sum(size for _, size in searches) < _READ_AHEAD_BYTES and (
                batch := await anext(batches, None)
            ):
                search = self._search(batch, pattern, deadline)
                size = max(_BATCH_BYTES, batch.rows[0][1])  # Only a lone document can be larger.
                searches.append((asyncio.create_task(search), size))

        with self._scans.admit():
            try:
                async with aclosing(self._list_batches(scope)) as batches:
                    while True:
                        async with deadline.enforced():
                            await read_ahead(batches)
                            if not searches:
                                return
                            hits = await searches.popleft()[0]
                        yield hits
            finally:
                for task, _ in searches:
                    task.cancel()
                await asyncio.gather(*(task for task, _ in searches), return_exceptions=True)

    async def run(self, work: Callable[[], _Result]) -> _Result:
        """Run work that uses a pattern, in threads that a slow pattern keeps from no other work."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _list_batches(self, scope: Scope) -> AsyncGenerator[_Batch, None]:
        """Yield the scope's documents in batches."""
        selection, glob = scope.selection, scope.glob
        prefix = selection.key_prefix or (glob.key_prefix if glob else "")
        names = selection.collections
        names = await self._documents.collection_names() if names is None else sorted(names)
        for collection in names:
            # The prefix stays out of the condition, or SQLite would start each page from it.
            condition, parameters = await self._documents.where(
                replace(selection, collections=[collection], key_prefix="")
            )
            for first, beyond in sorted(map(key_range, key_variants(prefix))):
                if (collection, beyond) <= scope.start:
                    continue
                after = (max((collection, first), scope.start)[1], "")
                while rows := await self._read(
                    f"""SELECT d.number, r.size, d.key, d.lang FROM {_CURRENT_REVISIONS}
                    WHERE r.revision = d.revision AND {condition} AND d.key >= ? AND d.key < ?
                    AND (d.key, d.lang) > (?, ?) ORDER BY d.key, d.lang LIMIT {_LISTED_ROWS}""",
                    (*parameters, after[0], beyond, *after),
                ):
                    kept = [row for row in rows if glob.matches(row[2])] if glob else rows
                    for batch in batched(kept, itemgetter(1), _BATCH_BYTES, BATCH_ROWS):
                        yield _Batch(collection, batch)
                    if len(rows) < _LISTED_ROWS:
                        break
                    after = rows[-1][2:]

    async def _search(self, batch: _Batch, pattern: Pattern, deadline: ScanDeadline) -> list[Hit]:
        numbers = [row[0] for row in batch.rows]
        may_match, needles = self._prefilter_condition(pattern)
        rows = await self._read(
            f"""SELECT d.number, d.revision, b.text FROM {_CURRENT_REVISIONS} CROSS JOIN bodies b
            WHERE r.revision = d.revision AND b.body = r.body AND d.deleted_at IS NULL
            AND d.number IN ({placeholders(numbers)}) AND ({may_match})""",
            [*numbers, *needles],
        )
        return await self.run(lambda: _find_hits(batch, rows, pattern, deadline)) if rows else []

    def _prefilter_condition(self, pattern: Pattern) -> tuple[str, Sequence[bytes]]:
        """Push the prefilter down to SQLite, where testing a row costs less than returning it."""
        if self._database.cluster or pattern.prefilter is None:
            return "TRUE", ()
        function, needles = pattern.prefilter
        return " OR ".join([f"{function}(b.text, ?)"] * len(needles)), needles

    async def _read(self, sql: str, parameters: Parameters) -> list[Row]:
        """Run one query at a time, which leaves the other connections to other requests.

        Two at once would also be slower, since `sqlite3` takes the GIL again for each value.
        """
        async with self._read_lock:
            # A read is brief, and cancelling one in PostgreSQL would take another connection.
            return await run_shielded(self._database.fetch(sql, parameters))


def _find_hits(
    batch: _Batch, rows: Sequence[Row], pattern: Pattern, deadline: ScanDeadline
) -> list[Hit]:
    found = pattern.find_texts([row[-1] for row in rows], deadline.check)
    matching = {rows[index][0]: (rows[index][1], pattern.clean(rows[index][2])) for index in found}
    return [
        Hit(number, batch.collection, key, lang, *matching[number])
        for number, _, key, lang in batch.rows
        if number in matching
    ]
