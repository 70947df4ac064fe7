"""The vectors of one collection, in memory, and the search of them.

A large shelf is first narrowed by `signs` alone. Unlike a graph, they need no building or repair,
and any filter is exact.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from storage.meaning.arrays import Ints, Vectors, highest
from storage.meaning.signs import Signs
from storage.vectors.results import Method, Question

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


class Shelf:
    """For one thread. No view of its arrays gets out, so they can grow in place."""

    def __init__(self, dimensions: int) -> None:
        self.size = 0
        self._documents: Ints = np.empty(0, np.int64)
        self._labels: Ints = np.empty((0, 3), np.int64)
        """Each row's document, revision and place. The first is kept apart too, to be scanned."""
        self._vectors: Vectors = np.empty((0, dimensions), np.float32)
        self._signs: Signs | None = None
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
            self._signs = Signs(self._vectors[: self.size].mean(axis=0))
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

    def nearest(self, vector: Vectors, question: Question, count: int) -> Nearest:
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
        self, rows: Ints | None, vector: Vectors, question: Question, count: int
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
