"""Re-deriving the documents whose stored model is missing or of another version.

That is so after an upgrade, or a restore of an older backup. A document's model, title, front
matter meta, tags, links and checksum are replaced in place, with no revision and no change.

Meanwhile a listing may show a document's old title and meta, but nothing is built on stale rows,
so the log's consumers need not be told:

- A read with `with_model`, as the indexers make, parses a stale document for itself.
- A write first re-derives the documents that it refers to.
- A query of meta or links first waits in `complete`.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from functools import partial
from operator import itemgetter

from storage.concurrency import batched
from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.documents import DocumentRef
from storage.markdown.model import VERSION
from storage.read import records
from storage.read.records import HAS_CURRENT_MODEL, DocumentRecord
from storage.write import commit
from storage.write.invalidation import CacheName, CacheVersions
from storage.write.parsing import TextParser

_LEADER_LOCK = "rederivation"
_BATCH_DOCUMENTS = 250
_BATCH_BYTES = 2 << 20

_Work = Callable[[], Awaitable[None]]
_RunProcedure = Callable[[Callable[[Transaction], Awaitable[None]]], Awaitable[None]]


class Rederiver:
    """Finds stale documents and re-derives them. The tables alone record its progress."""

    def __init__(
        self, database: Reader, caches: CacheVersions, parser: TextParser, run: _RunProcedure
    ) -> None:
        self._database = database
        self._caches = caches
        self._parser = parser
        self._run_procedure = run
        self._batch_lock = asyncio.Lock()
        self._verified_version: int | None = None
        """The cache version at which no document was stale. A restore raises the version."""

    async def run(self, run_as_leader: Callable[[str, _Work], Awaitable[None]]) -> None:
        """Re-derive every stale document, and do so again after each restore, until cancelled."""
        while True:
            version = self._caches.version(CacheName.MODELS)
            if await self._find_stale(None):
                await run_as_leader(_LEADER_LOCK, self.complete)
            self._verified_version = version
            await self._caches.wait_past(CacheName.MODELS, version)

    async def count_stale(self) -> int:
        return 0 if self.is_complete else len(await self._find_stale(None))

    async def complete(self, collections: Sequence[str] | None = None) -> None:
        """Return once no document in the collections, or in any if None, is stale."""
        if self.is_complete:
            return
        stale = await self._find_stale(collections)
        async for numbers in in_batches(self._database, stale):
            async with self._batch_lock:
                # Another caller may have done this batch in the meantime.
                if batch := await load_records(self._database, numbers, f"NOT {HAS_CURRENT_MODEL}"):
                    reparsed = await self._parser.reparse(batch)
                    await self._run_procedure(partial(_save_if_unchanged, reparsed))

    async def reparse(self, records: Sequence[DocumentRecord]) -> list[DocumentRecord]:
        """Re-derive records in memory only, for a reader that cannot wait for the tables."""
        return await self._parser.reparse(records)

    async def before_write(self, transaction: Transaction, refs: Iterable[DocumentRef]) -> None:
        """Re-derive the stale translations of some keys, so that a write compares like with like.

        Otherwise a field that only the new parser reads would look like an edit of that field.
        """
        if self.is_complete:
            return
        keys: dict[str, list[str]] = {}
        for ref in refs:
            keys.setdefault(ref.collection, []).append(ref.key)
        for collection, wanted in keys.items():
            for chunk in in_chunks(wanted):
                rows = await transaction.fetch(
                    f"""SELECT d.number FROM documents d WHERE d.deleted_at IS NULL
                    AND NOT {HAS_CURRENT_MODEL}
                    AND d.collection = ? AND d.key IN ({placeholders(chunk)})""",
                    (collection, *chunk),
                )
                await self.rederive(transaction, [number for (number,) in rows])

    async def rederive(self, transaction: Transaction, numbers: Sequence[int]) -> None:
        """Re-derive some documents inside a transaction, whether or not they are stale."""
        async for batch in in_batches(transaction, numbers):
            reparsed = await self._parser.reparse(await load_records(transaction, batch))
            await commit.save_rederived(transaction, reparsed)

    @property
    def is_complete(self) -> bool:
        """Whether no document is stale."""
        return self._verified_version == self._caches.version(CacheName.MODELS)

    async def _find_stale(self, collections: Sequence[str] | None) -> list[int]:
        among = "" if collections is None else f"AND collection IN ({placeholders(collections)})"
        # Unlike an anti-join, this reads only the index of `models`, and not its large rows.
        rows = await self._database.fetch(
            f"""SELECT number FROM documents WHERE deleted_at IS NULL {among}
            EXCEPT SELECT document FROM models WHERE version = {VERSION}
            ORDER BY 1""",
            collections or (),
        )
        return [number for (number,) in rows]


async def in_batches(database: Reader, numbers: Sequence[int]) -> AsyncIterator[list[int]]:
    """Split documents' numbers into batches whose texts take little memory."""
    for chunk in in_chunks(numbers):
        sizes = await database.fetch(
            f"""SELECT d.number, r.size FROM documents d JOIN revisions r ON r.revision = d.revision
            WHERE d.number IN ({placeholders(chunk)}) ORDER BY d.number""",
            chunk,
        )
        for batch in batched(sizes, itemgetter(1), _BATCH_BYTES, _BATCH_DOCUMENTS):
            yield [number for number, _ in batch]


async def load_records(
    database: Reader, numbers: Sequence[int], condition: str = "TRUE", *, with_text: bool = True
) -> list[DocumentRecord]:
    """Load a batch of documents that are not deleted, by default with their texts and models."""
    rows = await database.fetch(
        f"""{records.select(with_body=with_text, with_model=with_text)}
        WHERE d.deleted_at IS NULL AND {condition} AND d.number IN ({placeholders(numbers)})""",
        numbers,
    )
    return list(map(DocumentRecord.from_row, rows))


async def _save_if_unchanged(reparsed: Sequence[DocumentRecord], transaction: Transaction) -> None:
    """Save what was parsed outside the transaction. A write since has re-derived its document."""
    contents = {record.revision: record.content for record in reparsed}
    numbers = [record.number for record in reparsed]
    await commit.save_rederived(
        transaction,
        [
            record.with_reparsed(contents[record.revision])
            for record in await load_records(transaction, numbers, with_text=False)
            if record.revision in contents
        ],
    )
