"""The vector index: the entry point of semantic search.

async with VectorIndex.open(store, model, 1500, checkpoint_path) as index:
    [vector] = await index.embed_queries(["how are writes made durable?"])
    matches = await index.nearest(VectorQuery(vector, Selection(), 5))
    hits = await index.read_hits(matches.best)
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np

from storage.analysis.translations import translation_key
from storage.concurrency import wait_at_most
from storage.documents import Document, has_expired
from storage.errors import Failure, Indexing, Invalid
from storage.read.selection import Selection
from storage.semantic import arrays, similarity
from storage.semantic.arrays import Ints, Vectors
from storage.semantic.embedder import Embedder
from storage.semantic.indexer import VectorIndexer
from storage.semantic.tables import VectorRow, VectorTables
from storage.semantic.types import (
    ChunkHit,
    ChunkMatch,
    ChunkMatches,
    Clusters,
    Coverage,
    EmbeddingModel,
    Projection,
    ReindexSummary,
    VectorIndexStatus,
    VectorQuery,
)
from storage.store import Store

_Item = TypeVar("_Item")


class VectorIndex:
    """Semantic search with one model. Any method may raise `ModelFailed` or `Indexing`."""

    def __init__(
        self, store: Store, model: EmbeddingModel, chunk_bytes: int, checkpoint_path: Path
    ) -> None:
        self.model = model.spec
        self._store = store
        self._tables = VectorTables(store.reader, store.writer)
        self._embedder = Embedder(model, self._tables, chunk_bytes)
        self._indexer = VectorIndexer(store, self._tables, self._embedder, checkpoint_path)
        self._clustering_lock = asyncio.Lock()
        self._first_expiry: tuple[int | None, int | None] = (None, None)
        """A change log position, and the earliest expiry of any document as of that position."""

    @classmethod
    @asynccontextmanager
    async def open(
        cls, store: Store, model: EmbeddingModel, chunk_bytes: int, checkpoint_path: Path
    ) -> AsyncIterator[Self]:
        """Start indexing in the background, without waiting. The model is closed on exit."""
        index = cls(store, model, chunk_bytes, checkpoint_path)
        try:
            async with index._indexer.running():
                yield index
        finally:
            await asyncio.gather(model.for_documents.close(), model.for_queries.close())

    @property
    def status(self) -> VectorIndexStatus:
        return self._indexer.status

    def count_pending(self, collections: Sequence[str] | None) -> int:
        """Count the documents that searches miss because they are not embedded yet."""
        return self._indexer.backlog.count_unsearchable(collections)

    def oldest_pending_time(self, collections: Sequence[str] | None) -> float | None:
        """Return the Unix time since which the oldest of those documents has waited, if any."""
        entries = self._indexer.backlog.list_unsearchable(collections)
        return min((entry.created_at for entry in entries), default=None)

    async def wait_until_searchable(
        self, collections: Sequence[str] | None, keys: Sequence[str], seconds: float
    ) -> bool:
        """Wait until the collections' documents are embedded, or only those with the given keys.

        Returns False if the time ran out first.
        """
        documents = self._store.documents
        numbers = await documents.numbers_of_keys(Selection(collections), keys) if keys else None
        return await wait_at_most(
            seconds, self._indexer.wait_until_searchable(collections, numbers)
        )

    async def coverage(self) -> dict[str, Coverage]:
        """Count the embedded and failed documents of each collection.

        This also reads the change log to its head, so `count_pending` then sees every earlier
        write.
        """
        if self.status.is_ready:
            with suppress(Failure):  # `status` gives the reason.
                await self._indexer.catch_up()
        now = int(self._store.options.clock())
        return await self._tables.coverage(self._embedder.fingerprint, now)

    async def embed_queries(self, texts: Sequence[str]) -> list[list[float]]:
        """Embed queries or labels as vectors of length 1."""
        vectors: list[list[float]] = (await self._embedder.embed_queries(texts)).tolist()
        return vectors

    async def get_document_vector(self, document: Document) -> list[float]:
        """Return a document's embedding: the normalized mean of its chunks' vectors."""
        await self._indexer.wait_for_recent_writes([document.collection])
        is_pending = self._indexer.backlog.get(document.number)
        _, means = await self._mean_vectors([document.number])
        if len(means):
            return list(means[0].tolist())
        if is_pending:
            raise Indexing(f"{document.ref} is not embedded yet: try again shortly")
        raise Invalid(f"{document.ref} has no text, or could not be embedded")

    async def nearest(self, query: VectorQuery) -> ChunkMatches:
        """Find the nearest neighbors of the query's vector, by cosine similarity."""
        selection, documents = query.selection, self._store.documents
        if query.among is None and query.waits_for_recent_writes:
            await self._indexer.wait_for_recent_writes(selection.collections)
        elif query.among is None:
            await self._indexer.catch_up()
        self._check_length(query.vector)
        if query.among is None:
            if selection.is_filtered:
                query = replace(query, among=await documents.numbers(selection))
            elif expired := await self._find_expired():
                query = replace(query, excluded=[*query.excluded, *expired])
        pending = self.count_pending(selection.collections)
        return ChunkMatches(*await self._indexer.vector_store.nearest(query), pending)

    async def nearest_pages(self, query: VectorQuery) -> ChunkMatches:
        """Like `nearest`, but keep each page only in the language of its nearest match."""
        count = query.count
        while True:
            matches = await self.nearest(replace(query, count=count))
            worse = await self.find_worse_translations([match.document for match in matches.best])
            best = [match for match in matches.best if match.document not in worse]
            if len(best) >= query.count or len(matches.best) < count:
                return matches._replace(best=best[: query.count])
            count *= 2

    async def find_worse_translations(self, ranked: Sequence[int]) -> set[int]:
        """Return the documents that are ranked below one of their translations."""
        best_langs: dict[tuple[str, str], str] = {}
        worse = set()
        for document in await self._store.documents.by_number(ranked, with_body=False):
            page = document.collection, translation_key(document.key, document.lang)
            if best_langs.setdefault(page, document.lang) != document.lang:
                worse.add(document.number)
        return worse

    async def read_hits(
        self, matches: Sequence[ChunkMatch], context_chunks: int = 0
    ) -> list[ChunkHit]:
        """Load the document and text of each match, with `context_chunks` more on each side.

        A match whose document has changed since the search is omitted.
        """
        return await self._tables.read_hits(matches, context_chunks, self._embedder.fingerprint)

    async def cluster(self, collection: str, numbers: Sequence[int], min_score: float) -> Clusters:
        """Group the documents whose embeddings are at least `min_score` similar."""
        await self._indexer.wait_for_recent_writes([collection])
        async with self._clustering_lock:  # Time and memory are quadratic in the documents.
            documents, means = await self._mean_vectors(numbers)
            return await asyncio.to_thread(similarity.cluster, documents, means, min_score)

    async def project(
        self, collection: str, size: int, query: Sequence[float] | None
    ) -> Projection | None:
        """Project up to `size` chunks and a query onto a plane. None if nothing is embedded."""
        await self._indexer.wait_for_recent_writes([collection])
        numbers = _spread(await self._store.documents.numbers(Selection([collection])), size)
        async with self._clustering_lock:
            if not (rows := await self._sample_chunks(numbers, size)):
                return None
            vectors = arrays.deserialize([row.vector for row in rows])
            queries = vectors[:0]
            if query:
                self._check_length(query)
                queries = arrays.normalize([query])
            points = await asyncio.to_thread(similarity.project, vectors, queries)
        coverage = (await self.coverage()).get(collection, Coverage(0, 0, 0, 0))
        return Projection(
            {(row.document, row.chunk_index): points[n] for n, row in enumerate(rows)},
            points[-1] if query else None,
            coverage.chunks,
            vectors.shape[1],
        )

    async def reindex(self, collection: str, *, is_forced: bool) -> ReindexSummary:
        """Embed the pending and failed documents, or all if forced, and wait until that is done."""
        tables, fingerprint = self._tables, self._embedder.fingerprint
        all_numbers = await self._store.documents.numbers(Selection([collection]))
        failed = [number for number, *_ in await tables.list_failures(collection, fingerprint)]
        await self._indexer.catch_up()
        count = await self._indexer.embed_now(
            collection, all_numbers if is_forced else failed, is_forced=is_forced
        )
        problems = [
            f"{key}: {reason}"
            for _, key, reason in await tables.list_failures(collection, fingerprint)
        ]
        coverage = (await self.coverage()).get(collection, Coverage(0, 0, 0, 0))
        embedded = max(0, count - len(problems))
        return ReindexSummary(
            embedded, max(0, coverage.embedded - embedded), coverage.chunks, problems
        )

    def _check_length(self, vector: Sequence[float]) -> None:
        if (dimensions := self._embedder.dimensions) not in (None, len(vector)):
            raise Invalid(
                f"the vector has {len(vector):,} dimensions, and those of "
                f"{self.model.name!r} have {dimensions:,}"
            )

    async def _sample_chunks(self, numbers: Sequence[int], size: int) -> Sequence[VectorRow]:
        """Return evenly spaced chunks of the documents, holding little more than twice as many."""
        kept, seen, stride = list[VectorRow](), 0, 1
        async for rows in self._tables.iter_vectors(self._embedder.fingerprint, numbers):
            self._embedder.check_dimensions(rows)
            kept += rows[-seen % stride :: stride]
            seen += len(rows)
            while len(kept) >= 2 * size:
                kept, stride = kept[::2], stride * 2
        return _spread(kept, size)

    async def _mean_vectors(self, numbers: Sequence[int]) -> tuple[Ints, Vectors]:
        """Return those of the documents that have chunks, and each one's normalized mean vector."""
        sums: dict[int, Vectors] = {}

        def add(rows: Sequence[VectorRow]) -> None:
            for row, vector in zip(
                rows, arrays.deserialize([row.vector for row in rows]), strict=True
            ):
                sums[row.document] = sums.get(row.document, 0) + vector

        async for rows in self._tables.iter_vectors(self._embedder.fingerprint, numbers):
            self._embedder.check_dimensions(rows)
            await asyncio.to_thread(add, rows)
        means = await asyncio.to_thread(arrays.normalize, list(sums.values()) or np.empty((0, 1)))
        return np.array(list(sums), np.int64), means

    async def _find_expired(self) -> list[int]:
        """Return the documents that have expired but are not deleted yet.

        Most searches need no query for this: the earliest expiry is cached until the log advances.
        """
        head, (known_at, first) = self._store.log.head, self._first_expiry
        if known_at != head:
            first = await self._tables.first_expiry()
            self._first_expiry = head, first
        is_due = has_expired(first, self._store.options.clock())
        return await self._store.documents.expired() if is_due else []


def _spread(items: Sequence[_Item], size: int) -> Sequence[_Item]:
    """Return at most `size` evenly spaced items."""
    return items if len(items) <= size else [items[n * len(items) // size] for n in range(size)]
