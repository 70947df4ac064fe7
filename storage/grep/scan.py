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
from storage.grep.pattern import Pattern, Prefilter
from storage.grep.scope import Glob, Scope
from storage.read.documents import DocumentReader
from storage.read.records import key_variants
from storage.read.selection import Selection, key_range

_Result = TypeVar("_Result")
_Condition = tuple[str, list[object]]

_BATCH_BYTES = 3 << 20
"""Above 1 MiB, `bytes.join` releases the GIL."""
_LISTED_ROWS = 5000
_MAX_PUSHDOWN_BYTES = 128 << 10
"""The largest text that SQLite runs the prefilter on, which bounds the time of one query."""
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
    """The result of `Pattern.clean`. It may be empty if the scan asked for no texts."""


class _Batch(NamedTuple):
    """Documents of one collection that are read together."""

    collection: str
    rows: list[Row]
    """The number, size, key, language and revision of each, in key order."""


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
        scan = self.scan(scope, pattern, ScanDeadline(seconds), with_texts=False)
        async with aclosing(scan) as batches:
            async for hits in batches:
                for document in await self._documents.by_number(hit.number for hit in hits):
                    yield document

    async def scan(
        self, scope: Scope, pattern: Pattern, deadline: ScanDeadline, *, with_texts: bool = True
    ) -> AsyncGenerator[list[Hit], None]:
        """Yield the hits in each batch of the scope's documents. A batch may have none."""
        searches: deque[tuple[asyncio.Task[list[Hit]], int]] = deque()
        pushdown = None if self._database.cluster else pattern.prefilter
        skips_recheck = bool(pushdown and pushdown.is_exact) and not with_texts

        async def read_ahead(batches: AsyncIterator[_Batch]) -> None:
            while sum(size for _, size in searches) < _READ_AHEAD_BYTES and (
                batch := await anext(batches, None)
            ):
                search = self._search(batch, pattern, deadline, skips_recheck)
                # Only a lone document can be larger than a batch.
                size = max(_BATCH_BYTES, batch.rows[0][1] if batch.rows else 0)
                searches.append((asyncio.create_task(search), size))

        with self._scans.admit():
            try:
                async with aclosing(self._list_batches(scope, pushdown)) as batches:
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

    async def is_empty(self, scope: Scope) -> bool:
        async with aclosing(self._list_batches(scope, None)) as batches:
            async for batch in batches:
                if batch.rows:
                    return False
        return True

    async def run(self, work: Callable[[], _Result]) -> _Result:
        """Run work that uses a pattern, in threads that a slow pattern keeps from no other work."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _list_batches(
        self, scope: Scope, prefilter: Prefilter | None
    ) -> AsyncGenerator[_Batch, None]:
        """Yield the scope's documents in batches, except some that the prefilter rules out."""
        selection, glob = scope.selection, scope.glob
        prefix = selection.key_prefix or (glob.key_prefix if glob else "")
        names = selection.collections
        names = await self._documents.collection_names() if names is None else sorted(names)
        for collection in names:
            # The prefix stays out of the condition, or SQLite would start each page from it.
            where = await self._documents.where(
                replace(selection, collections=[collection], key_prefix="")
            )
            for first, beyond in sorted(map(key_range, key_variants(prefix))):
                if (collection, beyond) <= scope.start:
                    continue
                start = max((collection, first), scope.start)[1]
                while start < beyond:
                    end = await self._page_end(where, start, beyond)
                    rows = await self._list_page(where, start, end, glob, prefilter)
                    for batch in batched(rows, itemgetter(1), _BATCH_BYTES, BATCH_ROWS):
                        yield _Batch(collection, batch)
                    if not rows:  # Otherwise, reading ahead would go on until the next candidate.
                        yield _Batch(collection, [])
                    start = end

    async def _page_end(self, where: _Condition, start: str, beyond: str) -> str:
        """Return the key before which a page ends. A key's translations stay together."""
        condition, parameters = where
        rows = await self._read(
            f"""SELECT d.key FROM documents d WHERE {condition} AND d.key > ? AND d.key < ?
            ORDER BY d.key LIMIT 1 OFFSET {_LISTED_ROWS}""",
            (*parameters, start, beyond),
        )
        return str(rows[0][0]) if rows else beyond

    async def _list_page(
        self,
        where: _Condition,
        start: str,
        end: str,
        glob: Glob | None,
        prefilter: Prefilter | None,
    ) -> list[Row]:
        """List a page. The glob comes first, so that no text outside the scope is read."""
        if glob is None:
            return await self._list_range(where, start, end, prefilter)
        rows = await self._list_range(where, start, end, None)
        kept = {row[0]: row[2] for row in rows if glob.matches(row[2])}
        if prefilter and kept:
            where = self._documents.where_clause(Selection(numbers=kept))
            rows = await self._list_range(where, start, end, prefilter)
        return [row for row in rows if kept.get(row[0]) == row[2]]

    async def _list_range(
        self, where: _Condition, start: str, end: str, prefilter: Prefilter | None
    ) -> list[Row]:
        """List a range of keys. SQLite runs the prefilter, which costs less than returning rows."""
        condition, parameters = where
        if prefilter:
            tests = " OR ".join([f"{prefilter.function}(text, ?)"] * len(prefilter.needles))
            condition += f""" AND (r.size > {_MAX_PUSHDOWN_BYTES}
            OR (SELECT {tests} FROM bodies WHERE body = r.body))"""
            parameters = [*parameters, *prefilter.needles]
        return await self._read(
            f"""SELECT d.number, r.size, d.key, d.lang, d.revision FROM {_CURRENT_REVISIONS}
            WHERE r.revision = d.revision AND {condition} AND d.key >= ? AND d.key < ?
            ORDER BY d.key, d.lang""",
            (*parameters, start, end),
        )

    async def _search(
        self, batch: _Batch, pattern: Pattern, deadline: ScanDeadline, skips_recheck: bool
    ) -> list[Hit]:
        """Return a batch's hits. With `skips_recheck`, a text that SQLite matched is not read."""
        matching = {
            number: (revision, b"")
            for number, size, _, _, revision in batch.rows
            if skips_recheck and size <= _MAX_PUSHDOWN_BYTES
        }
        if numbers := [row[0] for row in batch.rows if row[0] not in matching]:
            rows = await self._read(
                f"""SELECT d.number, d.revision, b.text FROM {_CURRENT_REVISIONS}
                CROSS JOIN bodies b WHERE r.revision = d.revision AND b.body = r.body
                AND d.deleted_at IS NULL AND d.number IN ({placeholders(numbers)})""",
                numbers,
            )
            matching |= await self.run(lambda: _find_matching(rows, pattern, deadline))
        return [
            Hit(number, batch.collection, key, lang, *matching[number])
            for number, _, key, lang, _ in batch.rows
            if number in matching
        ]

    async def _read(self, sql: str, parameters: Parameters) -> list[Row]:
        """Run one query at a time, which leaves the other connections to other requests.

        Two at once would also be slower, since `sqlite3` takes the GIL again for each value.
        """
        async with self._read_lock:
            # A read is brief, and cancelling one in PostgreSQL would take another connection.
            return await run_shielded(self._database.fetch(sql, parameters))


def _find_matching(
    rows: Sequence[Row], pattern: Pattern, deadline: ScanDeadline
) -> dict[int, tuple[int, bytes]]:
    """Return the revision and the clean text of each row that has a match, by document number."""
    found = pattern.find_texts([row[-1] for row in rows], deadline.check)
    return {rows[index][0]: (rows[index][1], pattern.clean(rows[index][2])) for index in found}
