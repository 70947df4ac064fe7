"""In-memory vector search: a vector matrix per collection, MMR and clustering.

A small matrix is searched exactly. A large one is shortlisted by the Hamming distance of its binary
quantization, and the shortlist is rescored with the full vectors. Unlike a graph index such as
HNSW, this needs no building or repair, and every filter is exact.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from storage.concurrency import QueueLimit
from storage.errors import Unavailable
from storage.semantic import arrays
from storage.semantic.arrays import Ints, Vectors, top_k
from storage.semantic.binary_quantization import BinaryCodes
from storage.semantic.tables import VectorRow
from storage.semantic.types import ChunkMatch, Clusters, SearchMethod, VectorQuery

_Result = TypeVar("_Result")

EXACT_ROWS = 20_000
"""The most rows that are always searched exactly, which takes a few milliseconds."""
_MIN_QUANTIZED_DIMENSIONS = 256
"""Binary quantization of fewer dimensions than this is too inaccurate."""
_MIN_CANDIDATES = 600
_CANDIDATES_PER_MATCH = 30
_SAMPLE_STEP = 8
_SUM_BLOCK_ROWS = 16_384
_PAIRWISE_BLOCK_ROWS = 256
_ROUNDING_ERROR = 1e-5
"""A vector's similarity to itself can fall this far short of 1."""
_MAX_QUEUED_SEARCHES = 256
_MMR_CANDIDATES_PER_MATCH = 4
"""MMR chooses among this many candidates per requested match."""


class NearestRows(NamedTuple):
    """The best rows of one matrix, as parallel arrays."""

    labels: Ints
    scores: Vectors
    vectors: Vectors
    method: SearchMethod


class VectorMatrix:
    """The chunk vectors of one collection. Not thread-safe.

    No view of its arrays is returned, so they can be resized in place.
    """

    def __init__(self, dimensions: int) -> None:
        self.size = 0
        self._documents: Ints = np.empty(0, np.int64)
        self._labels: Ints = np.empty((0, 3), np.int64)
        """Each row's document, revision and chunk index. `_documents` is a copy for scanning."""
        self._vectors: Vectors = np.empty((0, dimensions), np.float32)
        self._codes: BinaryCodes | None = None
        """The binary codes of the rows. None while the matrix is small."""
        self._added_since_centering = 0

    def add(self, labels: Ints, vectors: Vectors) -> None:
        documents = labels[:, 0]
        start, self.size = self.size, self.size + len(documents)
        if self.size > len(self._documents):
            self._resize(self.size + self.size // 8)
        rows = slice(start, self.size)
        self._documents[rows], self._labels[rows], self._vectors[rows] = documents, labels, vectors
        self._added_since_centering += len(documents)
        is_large = self.size > EXACT_ROWS and self._vectors.shape[1] >= _MIN_QUANTIZED_DIMENSIONS
        if is_large and self._added_since_centering > self.size // 2:
            self._codes = BinaryCodes(self._vectors[: self.size].mean(axis=0))
            self._codes.resize(len(self._documents))
            self._added_since_centering = start = 0
        if self._codes:
            self._codes.update(self._vectors[: self.size], np.arange(start, self.size))

    def remove(self, documents: Collection[int]) -> None:
        """Remove the documents' rows, and fill the holes with the last rows."""
        is_removed = self._mask_documents(documents)
        kept = self.size - int(np.count_nonzero(is_removed))
        holes, fillers = (
            np.flatnonzero(is_removed[:kept]),
            kept + np.flatnonzero(~is_removed[kept:]),
        )
        for column in self._columns():
            column[holes] = column[fillers]
        self.size = kept
        if self._codes:
            self._codes.update(self._vectors[:kept], holes)
        if kept < len(self._documents) // 2:
            self._resize(kept)

    def nearest(self, vector: Vectors, query: VectorQuery, count: int) -> NearestRows:
        """Return the best `count` rows, by shortlisting and rescoring if the matrix is large."""
        rows = None
        if query.among is not None or query.excluded:
            is_allowed = ~self._mask_documents(query.excluded)
            if query.among is not None:
                is_allowed &= self._mask_documents(query.among)
            rows = np.flatnonzero(is_allowed)
        total = self.size if rows is None else len(rows)

        if self._codes and total > EXACT_ROWS and not query.is_exact:
            distances = self._codes.distances(vector, self.size)
            distances = distances if rows is None else distances[rows]
            shortlist_size = max(_MIN_CANDIDATES, _CANDIDATES_PER_MATCH * count)
            while shortlist_size < total // 8:
                sample, rank = distances[::_SAMPLE_STEP], shortlist_size // _SAMPLE_STEP
                shortlist = np.flatnonzero(distances <= np.partition(sample, rank)[rank])
                best, scores = self._rescore(
                    shortlist if rows is None else rows[shortlist], vector, query, count
                )
                if len(best) == count:  # Otherwise a few long documents filled the shortlist.
                    return self._gather(best, scores, "bq")
                shortlist_size *= 4
        return self._gather(*self._rescore(rows, vector, query, count), "flat")

    def sum_by_document(self, documents: Collection[int]) -> tuple[Ints, Vectors]:
        """Return those of the documents that have rows, and the sum of each one's vectors."""
        rows = np.flatnonzero(self._mask_documents(documents))
        numbers, owners = np.unique(self._documents[rows], return_inverse=True)
        sums = np.zeros((len(numbers), self._vectors.shape[1]), np.float32)
        for start in range(0, len(rows), _SUM_BLOCK_ROWS):
            block = slice(start, start + _SUM_BLOCK_ROWS)
            np.add.at(sums, owners[block], self._vectors[rows[block]])
        return numbers, sums

    def _rescore(
        self, rows: Ints | None, vector: Vectors, query: VectorQuery, count: int
    ) -> tuple[Ints, Vectors]:
        """Score those rows, or all, with the full vectors. Return the best, and their scores."""
        if rows is None:
            rows, scores = np.arange(self.size), self._vectors[: self.size] @ vector
        elif len(rows) > self.size // 8:  # Gathering them would take longer than scoring all.
            scores = (self._vectors[: self.size] @ vector)[rows]
        else:
            scores = self._vectors[rows] @ vector
        depth = count
        while True:
            best = top_k(scores, depth)
            if query.by_document:
                _, firsts = np.unique(self._documents[rows[best]], return_index=True)
                best = best[np.sort(firsts)[:count]]
            if len(best) == count or depth >= len(rows):
                return rows[best], scores[best]
            depth *= 8

    def _gather(self, rows: Ints, scores: Vectors, method: SearchMethod) -> NearestRows:
        return NearestRows(self._labels[rows], scores, self._vectors[rows], method)

    def _mask_documents(self, documents: Collection[int]) -> NDArray[np.bool_]:
        numbers = np.fromiter(documents, np.int64, len(documents))
        return np.isin(self._documents[: self.size], numbers)

    def _columns(self) -> list[NDArray[Any]]:
        return [self._documents, self._labels, self._vectors]

    def _resize(self, capacity: int) -> None:
        for column in self._columns():
            column.resize((capacity, *column.shape[1:]), refcheck=False)
        if self._codes:
            self._codes.resize(capacity)


class VectorStore:
    """The matrices of all collections. One thread runs every operation, in the order requested."""

    def __init__(self) -> None:
        self._matrices: dict[str, VectorMatrix] = {}
        self._thread: ThreadPoolExecutor | None = ThreadPoolExecutor(1, "vectors")
        self._queue_limit = QueueLimit(
            _MAX_QUEUED_SEARCHES, "too many semantic searches are queued: try again shortly"
        )

    def replace(
        self, stale: Iterable[tuple[str, int]], rows: Sequence[VectorRow]
    ) -> asyncio.Future[None]:
        """Remove documents, given by collection and number, and then add rows.

        Every later search sees the change, whether or not the result is awaited.
        """
        return self._submit(lambda: self._replace(stale, rows))

    def clear(self) -> None:
        self._submit(self._matrices.clear)

    async def nearest(self, query: VectorQuery) -> tuple[list[ChunkMatch], SearchMethod]:
        return await self._run_bounded(lambda: self._nearest(query))

    async def mean_vectors(
        self, collection: str, documents: Collection[int]
    ) -> tuple[Ints, Vectors]:
        """Return those of the documents that have chunks, and each one's normalized mean vector."""

        def compute() -> tuple[Ints, Vectors]:
            numbers, sums = self._matrices.get(collection, VectorMatrix(1)).sum_by_document(
                documents
            )
            return numbers, arrays.normalize(sums)

        return await self._run_bounded(compute)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False)
        self._thread = None

    def _submit(self, work: Callable[[], _Result]) -> asyncio.Future[_Result]:
        if self._thread is None:
            raise Unavailable("the embedding model is being changed or closed: try again")
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _run_bounded(self, work: Callable[[], _Result]) -> _Result:
        with self._queue_limit.admit():
            return await self._submit(work)

    def _replace(self, stale: Iterable[tuple[str, int]], rows: Sequence[VectorRow]) -> None:
        removed, added = defaultdict(list), defaultdict(list)
        for collection, number in stale:
            removed[collection].append(number)
        for row in rows:
            added[row.collection].append(row)
        for collection in removed.keys() & self._matrices.keys():
            self._matrices[collection].remove(removed[collection])
            if not self._matrices[collection].size:
                del self._matrices[collection]
        for collection, new_rows in added.items():
            vectors = arrays.deserialize([row.vector for row in new_rows])
            matrix = self._matrices.setdefault(collection, VectorMatrix(vectors.shape[1]))
            matrix.add(
                np.array([(row.document, row.revision, row.chunk_index) for row in new_rows]),
                vectors,
            )

    def _nearest(self, query: VectorQuery) -> tuple[list[ChunkMatch], SearchMethod]:
        vector = arrays.normalize(query.vector)
        names = query.selection.collections
        wanted = self._matrices if names is None else dict.fromkeys(names)
        matrices = [self._matrices[name] for name in wanted if name in self._matrices]
        depth = query.count * (_MMR_CANDIDATES_PER_MATCH if query.diversity else 1)
        results = [matrix.nearest(vector, query, depth) for matrix in matrices]
        if not results:
            return [], "flat"
        *columns, methods = zip(*results, strict=True)
        labels, scores, vectors = map(np.concatenate, columns)
        best = arrays.top_k(scores, depth)
        best = best[scores[best] >= query.min_score]
        if query.diversity:
            best = best[rerank_mmr(vectors[best], scores[best], query)]
        # Rounding in storage can take a score just past 1.
        pairs = zip(labels[best].tolist(), scores[best].clip(-1, 1).tolist(), strict=True)
        matches = [ChunkMatch._make((*label, score)) for label, score in pairs]
        return matches, "bq" if "bq" in methods else "flat"


def rerank_mmr(vectors: Vectors, scores: Vectors, query: VectorQuery) -> list[int]:
    """Rerank by maximal marginal relevance (MMR), and return the chosen indexes in order.

    Each pick is the candidate with the best score less its similarity to the earlier picks.
    """
    chosen: list[int] = []
    relevance = (1 - query.diversity) * scores
    overlap = np.zeros_like(scores)
    for _ in range(min(query.count, len(scores))):
        index = int(np.argmax(relevance - query.diversity * overlap))
        chosen.append(index)
        relevance[index] = -np.inf
        overlap = np.maximum(overlap, vectors @ vectors[index])
    return chosen


def cluster(documents: Ints, vectors: Vectors, min_score: float) -> Clusters:
    """Cluster by single linkage: documents share a group if a chain of similar pairs joins them."""
    count, min_score = len(documents), min_score - _ROUNDING_ERROR
    neighbors = np.zeros((count, (count + 7) // 8), np.uint8)  # A bit for each pair.
    best = np.zeros(count, np.float32)
    for start in range(0, count, _PAIRWISE_BLOCK_ROWS):
        scores = vectors[start : start + _PAIRWISE_BLOCK_ROWS] @ vectors.T
        np.fill_diagonal(scores[:, start:], -np.inf)
        neighbors[start : start + _PAIRWISE_BLOCK_ROWS] = np.packbits(scores >= min_score, axis=1)
        best[start : start + _PAIRWISE_BLOCK_ROWS] = scores.max(axis=1).clip(max=1)

    groups = []
    is_unassigned = best >= min_score
    for first in np.flatnonzero(is_unassigned).tolist():
        members = [first] if is_unassigned[first] else []
        is_unassigned[first] = False
        for member in members:  # Breadth-first search: the list grows during the loop.
            joining = np.flatnonzero(np.unpackbits(neighbors[member], count=count) & is_unassigned)
            is_unassigned[joining] = False
            members += joining.tolist()
        if len(members) > 1:
            groups.append(
                {int(documents[member]): float(best[member]) for member in sorted(members)}
            )
    return Clusters(groups, int(np.bitwise_count(neighbors).sum()) // 2, count)
