"""The way into search by meaning.

async with VectorIndex.open(store, model, 1500) as index:
    [vector] = await index.meanings_of(["how are writes made durable?"])
    matches = await index.nearest(Question(vector, Selection(), 5))
    found = await index.read(matches.best)
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from typing import Self

from storage.documents import Document, has_expired
from storage.errors import Failure, Indexing, Invalid
from storage.read.documents import Selection
from storage.semantic import matrix
from storage.semantic.embedder import Embedder
from storage.semantic.indexer import VectorIndexer
from storage.semantic.tables import VectorTables
from storage.semantic.types import (
    ChunkHit,
    Clusters,
    Coverage,
    Match,
    Matches,
    Model,
    Reindexed,
    Status,
    VectorQuery,
)
from storage.store import Store


class VectorIndex:
    """One model's view of the documents. Any method may raise `ModelFailed` or `Indexing`."""

    def __init__(self, store: Store, model: Model, chunk_bytes: int) -> None:
        self.model = model.spec
        self._store = store
        self._tables = VectorTables(store.reader, store.writer)
        self._embedder = Embedder(model, self._tables, chunk_bytes)
        self._follower = VectorIndexer(store, self._tables, self._embedder)
        self._comparing = asyncio.Lock()
        self._first_expiry: tuple[int | None, int | None] = (None, None)
        """A position in the log, and when the first document was to expire as of then."""

    @classmethod
    @asynccontextmanager
    async def open(cls, store: Store, model: Model, chunk_bytes: int) -> AsyncIterator[Self]:
        """Returns at once, and closes the model at the end."""
        index = cls(store, model, chunk_bytes)
        try:
            async with index._follower.running():
                yield index
        finally:
            await asyncio.gather(model.for_documents.close(), model.for_queries.close())

    @property
    def status(self) -> Status:
        return self._follower.status

    def pending(self, collections: Sequence[str] | None) -> int:
        return self._follower.backlog.unshelved(collections)

    async def coverage(self) -> dict[str, Coverage]:
        """Also reads the log to its head, so that `pending` then counts every earlier write."""
        if self.status.is_ready:
            with suppress(Failure):  # `status` gives the reason.
                await self._follower.catch_up()
        now = int(self._store.options.clock())
        return await self._tables.coverage(self._embedder.recipe, now)

    async def meanings_of(self, texts: Sequence[str]) -> list[list[float]]:
        """Of queries or labels, each of length 1."""
        meanings: list[list[float]] = (await self._embedder.meanings_of(texts)).tolist()
        return meanings

    async def meaning_of(self, document: Document) -> list[float]:
        """The mean of its chunks."""
        await self._follower.await_recent([document.collection])
        is_pending = self._follower.backlog.entry_of(document.number)
        _, means = await self._follower.shelves.meanings(document.collection, [document.number])
        if len(means):
            return list(means[0].tolist())
        if is_pending:
            raise Indexing(f"{document.address} is not embedded yet: try again shortly")
        raise Invalid(f"{document.address} has no text, or could not be embedded")

    async def nearest(self, question: VectorQuery) -> Matches:
        selection, documents = question.selection, self._store.documents
        if question.among is None:
            await self._follower.await_recent(selection.collections)
        if (dimensions := self._embedder.dimensions) not in (None, len(question.vector)):
            raise Invalid(
                f"the vector has {len(question.vector):,} dimensions, and those of "
                f"{self.model.name!r} have {dimensions:,}"
            )
        if question.among is None:
            if selection.filter_meta or selection.key_prefix:
                question = replace(question, among=await documents.numbers(selection))
            elif expired := await self._expired():
                question = replace(question, excluded=[*question.excluded, *expired])
        pending = self.pending(selection.collections)
        return Matches(*await self._follower.shelves.nearest(question), pending)

    async def read(self, matches: Sequence[Match], around: int = 0) -> list[ChunkHit]:
        """Leaves out a match whose document has changed since it was found."""
        return await self._tables.found(matches, around, self._embedder.recipe)

    async def alike(self, collection: str, numbers: Sequence[int], least_score: float) -> Clusters:
        await self._follower.await_recent([collection])
        async with self._comparing:  # Its time and memory grow as the square of their number.
            documents, means = await self._follower.shelves.meanings(collection, numbers)
            return await asyncio.to_thread(matrix.alike, documents, means, least_score)

    async def reindex(self, collection: str, *, is_forced: bool) -> Reindexed:
        """Embeds what is pending or has failed, or else everything, and waits for that."""
        tables, recipe = self._tables, self._embedder.recipe
        every = await self._store.documents.numbers(Selection([collection]))
        failed = [number for number, *_ in await tables.problems(collection, recipe)]
        await self._follower.catch_up()
        count = await self._follower.embed_now(
            collection, every if is_forced else failed, is_forced=is_forced
        )
        problems = [f"{key}: {why}" for _, key, why in await tables.problems(collection, recipe)]
        now = (await self.coverage()).get(collection, Coverage(0, 0, 0, 0))
        embedded = max(0, count - len(problems))
        return Reindexed(embedded, max(0, now.embedded - embedded), now.chunks, problems)

    async def _expired(self) -> list[int]:
        """Most searches need no call for this, since the log tells of every change of an expiry."""
        head, (known_at, first) = self._store.log.head, self._first_expiry
        if known_at != head:
            first = await self._tables.first_expiry()
            self._first_expiry = head, first
        is_due = has_expired(first, self._store.options.clock())
        return await self._store.documents.expired() if is_due else []
