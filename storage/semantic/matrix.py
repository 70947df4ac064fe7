"""The vectors of one collection, in memory, and the search of them.

A large shelf is first narrowed by `signs` alone. Unlike a graph, they need no building or repair,
and any filter is exact.

Every collection's shelf, behind one thread, which does things in the order asked.

Comparing vectors with one another.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from storage.errors import Overloaded, Unavailable
from storage.semantic import arrays
from storage.semantic.arrays import Ints, Vectors, highest
from storage.semantic.binary_quantization import BinaryCodes
from storage.semantic.tables import Row
from storage.semantic.types import Clusters, Match, Method, VectorQuery

EXACT_ROWS = 20_000
"""Up to here, comparing every vector takes a few milliseconds."""
_LEAST_SIGNS = 256
"""Fewer dimensions than this say too little by their signs."""
_LEAST_CANDIDATES = 600
_CANDIDATES_PER_MATCH = 30
_SAMPLE_STEP = 8
_BLOCK = 16_384


class Nearest(NamedTuple):
    labels: Ints
    scores: Vectors
    vectors: Vectors
    method: Method


class VectorMatrix:
    """For one thread. No view of its arrays gets out, so they can grow in place."""

    def __init__(self, dimensions: int) -> None:
        self.size = 0
        self._documents: Ints = np.empty(0, np.int64)
        self._labels: Ints = np.empty((0, 3), np.int64)
        """Each row's document, revision and place. The first is kept apart too, to be scanned."""
        self._vectors: Vectors = np.empty((0, dimensions), np.float32)
        self._signs: BinaryCodes | None = None
        """None while the shelf is small."""
        self._added_since_centring = 0

    def add(self, labels: Ints, vectors: Vectors) -> None:
        documents = labels[:, 0]
        start, self.size = self.size, self.size + len(documents)
        if self.size > len(self._documents):
            self._resize(self.size + self.size // 8)
        rows = slice(start, self.size)
        self._documents[rows], self._labels[rows], self._vectors[rows] = documents, labels, vectors
        self._added_since_centring += len(documents)
        is_large = self.size > EXACT_ROWS and self._vectors.shape[1] >= _LEAST_SIGNS
        if is_large and self._added_since_centring > self.size // 2:
            self._signs = BinaryCodes(self._vectors[: self.size].mean(axis=0))
            self._signs.resize(len(self._documents))
            self._added_since_centring = start = 0
        if self._signs:
            self._signs.update(self._vectors[: self.size], np.arange(start, self.size))

    def remove(self, documents: Collection[int]) -> None:
        """The last rows fill the holes."""
        is_gone = self._among(documents)
        kept = self.size - int(np.count_nonzero(is_gone))
        holes, fillers = np.flatnonzero(is_gone[:kept]), kept + np.flatnonzero(~is_gone[kept:])
        for column in self._columns():
            column[holes] = column[fillers]
        self.size = kept
        if self._signs:
            self._signs.update(self._vectors[:kept], holes)
        if kept < len(self._documents) // 2:
            self._resize(kept)

    def nearest(self, vector: Vectors, question: VectorQuery, count: int) -> Nearest:
        rows = None
        if question.among is not None or question.excluded:
            is_allowed = ~self._among(question.excluded)
            if question.among is not None:
                is_allowed &= self._among(question.among)
            rows = np.flatnonzero(is_allowed)
        total = self.size if rows is None else len(rows)

        if self._signs and total > EXACT_ROWS and not question.is_exact:
            distances = self._signs.distances(vector, self.size)
            distances = distances if rows is None else distances[rows]
            wanted = max(_LEAST_CANDIDATES, _CANDIDATES_PER_MATCH * count)
            while wanted < total // 8:
                sample, place = distances[::_SAMPLE_STEP], wanted // _SAMPLE_STEP
                near = np.flatnonzero(distances <= np.partition(sample, place)[place])
                best, scores = self._best(
                    near if rows is None else rows[near], vector, question, count
                )
                if len(best) == count:  # Or else a few long documents fill the candidates.
                    return self._found(best, scores, "bq")
                wanted *= 4
        return self._found(*self._best(rows, vector, question, count), "flat")

    def sums(self, documents: Collection[int]) -> tuple[Ints, Vectors]:
        """Those of the documents that are here, and the sum of the vectors of each."""
        rows = np.flatnonzero(self._among(documents))
        numbers, owners = np.unique(self._documents[rows], return_inverse=True)
        sums = np.zeros((len(numbers), self._vectors.shape[1]), np.float32)
        for start in range(0, len(rows), _BLOCK):
            block = slice(start, start + _BLOCK)
            np.add.at(sums, owners[block], self._vectors[rows[block]])
        return numbers, sums

    def _best(
        self, rows: Ints | None, vector: Vectors, question: VectorQuery, count: int
    ) -> tuple[Ints, Vectors]:
        if rows is None:
            rows, scores = np.arange(self.size), self._vectors[: self.size] @ vector
        elif len(rows) > self.size // 8:  # Gathering them would take longer than scoring all.
            scores = (self._vectors[: self.size] @ vector)[rows]
        else:
            scores = self._vectors[rows] @ vector
        depth = count
        while True:
            best = highest(scores, depth)
            if question.by_document:
                _, firsts = np.unique(self._documents[rows[best]], return_index=True)
                best = best[np.sort(firsts)[:count]]
            if len(best) == count or depth >= len(rows):
                return rows[best], scores[best]
            depth *= 8

    def _found(self, rows: Ints, scores: Vectors, method: Method) -> Nearest:
        return Nearest(self._labels[rows], scores, self._vectors[rows], method)

    def _among(self, documents: Collection[int]) -> NDArray[np.bool_]:
        numbers = np.fromiter(documents, np.int64, len(documents))
        return np.isin(self._documents[: self.size], numbers)

    def _columns(self) -> list[NDArray[Any]]:
        return [self._documents, self._labels, self._vectors]

    def _resize(self, capacity: int) -> None:
        for column in self._columns():
            column.resize((capacity, *column.shape[1:]), refcheck=False)
        if self._signs:
            self._signs.resize(capacity)


_PAIRWISE_BLOCK = 256
_ROUNDING = 1e-5
"""A vector's score with itself can fall this far short of 1."""


def varied(vectors: Vectors, scores: Vectors, question: VectorQuery) -> list[int]:
    """Maximal marginal relevance: each next is the best, less its likeness to those before."""
    chosen: list[int] = []
    relevance = (1 - question.diversity) * scores
    overlap = np.zeros_like(scores)
    for _ in range(min(question.count, len(scores))):
        place = int(np.argmax(relevance - question.diversity * overlap))
        chosen.append(place)
        relevance[place] = -np.inf
        overlap = np.maximum(overlap, vectors @ vectors[place])
    return chosen


def alike(documents: Ints, vectors: Vectors, least_score: float) -> Clusters:
    """Two documents are in one group if a chain of like pairs joins them."""
    count, least_score = len(documents), least_score - _ROUNDING
    neighbours = np.zeros((count, (count + 7) // 8), np.uint8)  # A bit for each pair.
    best = np.zeros(count, np.float32)
    for start in range(0, count, _PAIRWISE_BLOCK):
        scores = vectors[start : start + _PAIRWISE_BLOCK] @ vectors.T
        np.fill_diagonal(scores[:, start:], -np.inf)
        neighbours[start : start + _PAIRWISE_BLOCK] = np.packbits(scores >= least_score, axis=1)
        best[start : start + _PAIRWISE_BLOCK] = scores.max(axis=1).clip(max=1)

    groups = []
    is_waiting = best >= least_score
    for first in np.flatnonzero(is_waiting).tolist():
        members = [first] if is_waiting[first] else []
        is_waiting[first] = False
        for member in members:  # It grows as it is walked.
            joining = np.flatnonzero(np.unpackbits(neighbours[member], count=count) & is_waiting)
            is_waiting[joining] = False
            members += joining.tolist()
        if len(members) > 1:
            groups.append({int(documents[each]): float(best[each]) for each in sorted(members)})
    return Clusters(groups, int(np.bitwise_count(neighbours).sum()) // 2, count)


_Result = TypeVar("_Result")

_MAX_WAITING = 256
_CHOICE_FOR_DIVERSITY = 4


class VectorStore:
    def __init__(self) -> None:
        self._shelves: dict[str, VectorMatrix] = {}
        self._thread: ThreadPoolExecutor | None = ThreadPoolExecutor(1, "vectors")
        self._waiting = 0

    def replace(self, gone: Iterable[tuple[str, int]], rows: Sequence[Row]) -> asyncio.Future[None]:
        """Takes out documents, by collection and number, and puts in rows.

        Every later search sees that, whether or not it is awaited.
        """
        return self._start(lambda: self._replace(gone, rows))

    def clear(self) -> None:
        self._start(self._shelves.clear)

    async def nearest(self, question: VectorQuery) -> tuple[list[Match], Method]:
        return await self._ask(lambda: self._nearest(question))

    async def meanings(self, collection: str, documents: Collection[int]) -> tuple[Ints, Vectors]:
        """Those of the documents that have chunks, and for each the mean of them."""

        def meanings() -> tuple[Ints, Vectors]:
            numbers, sums = self._shelves.get(collection, VectorMatrix(1)).sums(documents)
            return numbers, arrays.unit(sums)

        return await self._ask(meanings)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False)
        self._thread = None

    def _start(self, work: Callable[[], _Result]) -> asyncio.Future[_Result]:
        if self._thread is None:
            raise Unavailable("the embedding model is being changed or closed: try again")
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def _ask(self, work: Callable[[], _Result]) -> _Result:
        if self._waiting >= _MAX_WAITING:
            raise Overloaded("too many searches by meaning are waiting: try again shortly")
        self._waiting += 1
        try:
            return await self._start(work)
        finally:
            self._waiting -= 1

    def _replace(self, gone: Iterable[tuple[str, int]], rows: Sequence[Row]) -> None:
        removed, added = defaultdict(list), defaultdict(list)
        for collection, number in gone:
            removed[collection].append(number)
        for row in rows:
            added[row.collection].append(row)
        for collection in removed.keys() & self._shelves.keys():
            self._shelves[collection].remove(removed[collection])
            if not self._shelves[collection].size:
                del self._shelves[collection]
        for collection, own in added.items():
            vectors = arrays.unpacked([row.vector for row in own])
            shelf = self._shelves.setdefault(collection, VectorMatrix(vectors.shape[1]))
            shelf.add(np.array([(row.document, row.revision, row.place) for row in own]), vectors)

    def _nearest(self, question: VectorQuery) -> tuple[list[Match], Method]:
        vector = arrays.unit(question.vector)
        names = question.selection.collections
        wanted = self._shelves if names is None else dict.fromkeys(names)
        shelves = [self._shelves[name] for name in wanted if name in self._shelves]
        depth = question.count * (_CHOICE_FOR_DIVERSITY if question.diversity else 1)
        found = [shelf.nearest(vector, question, depth) for shelf in shelves]
        if not found:
            return [], "flat"
        *columns, methods = zip(*found, strict=True)
        labels, scores, vectors = map(np.concatenate, columns)
        best = arrays.highest(scores, depth)
        best = best[scores[best] >= question.least_score]
        if question.diversity:
            best = best[varied(vectors[best], scores[best], question)]
        # Rounding in storage can take a score just past 1.
        pairs = zip(labels[best].tolist(), scores[best].clip(-1, 1).tolist(), strict=True)
        return [
            Match._make((*label, score)) for label, score in pairs
        ], "bq" if "bq" in methods else "flat"
