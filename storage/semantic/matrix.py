"""The vector matrix: the vectors of one collection in memory, and the search for the nearest.

A small matrix holds full vectors, and compares them all. A large one holds only their scalar
quantization, so its search returns candidates, which are then rescored with the stored vectors:

- An exact search estimates every score, and returns each row that may be among the best, given the
  bound on its error.
- An approximate search estimates the scores of a shortlist, which binary quantization selects.

Unlike a graph index such as HNSW, this needs no building or repair, and every filter is exact.
"""

from collections.abc import Collection
from dataclasses import fields
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from storage.semantic.arrays import Ints, Vectors, top_k, top_k_of_groups
from storage.semantic.binary_quantization import BinaryCodes
from storage.semantic.checkpoint import NamedArrays
from storage.semantic.scalar_quantization import ScalarCodes
from storage.semantic.types import SearchMethod, VectorQuery

EXACT_ROWS = 20_000
"""The most rows that are kept in full and always searched exactly, in a few milliseconds."""
_MIN_BINARY_DIMENSIONS = 256
"""Binary quantization of fewer dimensions than this is too inaccurate."""
_MIN_SHORTLIST = 1200
_SHORTLIST_PER_MATCH = 30
_SAMPLE_STEP = 8
_SPARE_CANDIDATES = 4
"""An approximate search returns this many more candidates than asked for, and a tenth more."""
_GATHERED_SHARE = 0.3
"""Gathering more than this share of the rows takes longer than scoring all of them."""


class NearestRows(NamedTuple):
    """The best rows of one matrix, as parallel arrays."""

    labels: Ints
    """Each row's document, revision and chunk index."""
    scores: Vectors
    vectors: Vectors | None
    """None if the matrix is quantized. The rows are then candidates, and `scores` estimates."""
    method: SearchMethod


class VectorMatrix:
    """The chunk vectors of one collection. Not thread-safe.

    No view of its arrays is kept outside, so they can be resized in place.
    """

    def __init__(self, dimensions: int) -> None:
        self.size = 0
        self.dimensions = dimensions
        self._documents: Ints = np.empty(0, np.int64)
        self._revisions: Ints = np.empty(0, np.int64)
        self._chunk_indexes: NDArray[np.int32] = np.empty(0, np.int32)
        self._vectors: Vectors | ScalarCodes = np.empty((0, dimensions), np.float32)
        self._binary: BinaryCodes | None = None
        """The binary codes of the rows. None while the matrix is small."""
        self._added_since_centering = 0

    @classmethod
    def from_arrays(cls, arrays: NamedArrays) -> Self:
        """Build a matrix from copies of what `to_arrays` returned, which it then owns."""
        dimensions, added_since_centering = arrays["counts"].tolist()
        matrix = cls(dimensions)
        matrix.size, matrix._added_since_centering = len(arrays["documents"]), added_since_centering
        matrix._documents, matrix._revisions = arrays["documents"], arrays["revisions"]
        matrix._chunk_indexes = arrays["chunk_indexes"]
        if "vectors" in arrays:
            matrix._vectors = arrays["vectors"]
        else:
            matrix._vectors = ScalarCodes(*(arrays[field.name] for field in fields(ScalarCodes)))
        if "bits" in arrays:
            matrix._binary = BinaryCodes(arrays["bits_centroid"], arrays["bits"])
        return matrix

    def to_arrays(self) -> NamedArrays:
        """Return views of the whole state, which are valid until the matrix next changes."""
        arrays = {name: column[: self.size] for name, column in self._columns().items()}
        arrays["counts"] = np.array([self.dimensions, self._added_since_centering])
        if isinstance(self._vectors, ScalarCodes):
            arrays["centroid"] = self._vectors.centroid
        if self._binary:
            bits = self._binary.bits[:, : -(-self.size // 8)]  # The rest is of removed rows.
            arrays |= {"bits": bits, "bits_centroid": self._binary.centroid}
        return arrays

    def add(self, labels: Ints, vectors: Vectors) -> None:
        """Add rows, each labeled with its document, revision and chunk index."""
        start, self.size = self.size, self.size + len(labels)
        if self.size > len(self._documents):
            self._resize(self.size + self.size // 32)
        rows = slice(start, self.size)
        self._documents[rows], self._revisions[rows], self._chunk_indexes[rows] = labels.T
        self._added_since_centering += len(labels)
        if isinstance(self._vectors, ScalarCodes):
            self._vectors.write(start, vectors)
        else:
            self._vectors[rows] = vectors
            if self.size <= EXACT_ROWS:
                return
            full = self._vectors[: self.size]
            self._vectors = ScalarCodes.empty(full.mean(axis=0), len(self._documents))
            self._vectors.write(0, full)
        is_off_center = self._added_since_centering > self.size // 2
        if is_off_center and self.dimensions >= _MIN_BINARY_DIMENSIONS:
            self._binary = BinaryCodes(self._vectors.mean(self.size))
            self._binary.resize(len(self._documents))
            self._added_since_centering = start = 0
        self._update_binary(np.arange(start, self.size))

    def remove(self, documents: Collection[int]) -> Ints:
        """Remove the documents' rows, and return their revisions. The last rows fill the holes."""
        is_removed = self._mask_documents(documents)
        revisions = self._revisions[: self.size][is_removed]
        kept = self.size - len(revisions)
        holes, fillers = (
            np.flatnonzero(is_removed[:kept]),
            kept + np.flatnonzero(~is_removed[kept:]),
        )
        for column in self._columns().values():
            column[holes] = column[fillers]
        self.size = kept
        if kept and len(revisions):  # The last row shares a byte with rows that are now unused.
            self._update_binary(np.append(holes, kept - 1))
        if kept < len(self._documents) // 2:
            self._resize(kept)
        return revisions

    def nearest(self, vector: Vectors, query: VectorQuery, count: int) -> NearestRows:
        """Return the best `count` rows or, if the matrix is quantized, the candidates for them."""
        rows = None
        if query.among is not None or query.excluded:
            is_allowed = ~self._mask_documents(query.excluded)
            if query.among is not None:
                is_allowed &= self._mask_documents(query.among)
            rows = np.flatnonzero(is_allowed)
        total = self.size if rows is None else len(rows)

        if not isinstance(self._vectors, ScalarCodes):
            scores = self._score(vector, rows)
            best = self._select(rows, scores, query, count)
            chosen = _subset(rows, best)
            return NearestRows(self._labels(chosen), scores[best], self._vectors[chosen], "flat")
        if self._binary and total > EXACT_ROWS and not query.is_exact:
            return self._search_shortlist(self._binary, vector, rows, query, count)
        return self._search_bounded(self._vectors, vector, rows, query, count)

    def _search_shortlist(
        self, codes: BinaryCodes, vector: Vectors, rows: Ints | None, query: VectorQuery, count: int
    ) -> NearestRows:
        """Score the rows with the lowest Hamming distances, and return the best as candidates.

        The shortlist grows until it reaches well beyond the distances of the best rows in it. It
        thus stays short for a query with close neighbors, and is long for one that has none.
        """
        distances = codes.distances(vector, self.size)
        distances = distances if rows is None else distances[rows]
        sample = np.sort(distances[::_SAMPLE_STEP], kind="stable")

        def limit_for(length: int) -> int:
            rank = length // _SAMPLE_STEP
            return int(sample[rank] if rank < len(sample) else distances.max())

        wanted = count + count // 10 + _SPARE_CANDIDATES
        limit = limit_for(max(_MIN_SHORTLIST, _SHORTLIST_PER_MATCH * count))
        shortlist = np.flatnonzero(distances <= limit)
        scores = self._score(vector, _subset(rows, shortlist))
        while True:
            best = self._select(_subset(rows, shortlist), scores, query, wanted)
            if len(best) == wanted:
                needed = codes.reach(distances[shortlist[best]])
            else:  # A few long documents filled the shortlist.
                needed = max(limit + 1, limit_for(4 * len(shortlist)))
            if needed <= limit or len(shortlist) == len(distances):
                labels = self._labels(_subset(rows, shortlist[best]))
                return NearestRows(labels, scores[best], None, "bq")
            added = np.flatnonzero((distances > limit) & (distances <= needed))
            shortlist, limit = np.concatenate([shortlist, added]), needed
            scores = np.concatenate([scores, self._score(vector, _subset(rows, added))])

    def _search_bounded(
        self, codes: ScalarCodes, vector: Vectors, rows: Ints | None, query: VectorQuery, count: int
    ) -> NearestRows:
        """Return every row whose true score may be among the best `count`."""
        scores = self._score(vector, rows)
        best = self._select(rows, scores, query, count)
        floor = query.min_score
        if len(best) == count:  # These matches are certain to score at least their lower bounds.
            floor = max(floor, (scores[best] - codes.max_errors(vector, _subset(rows, best))).min())
        errors = codes.max_errors(vector, range(self.size) if rows is None else rows)
        kept = np.flatnonzero(scores + errors >= floor)
        if query.by_document:  # Omit the chunks that another of the same document surely beats.
            numbers, owners = np.unique(self._documents[_subset(rows, kept)], return_inverse=True)
            floors = np.full(len(numbers), -np.inf, np.float32)
            np.maximum.at(floors, owners, scores[kept] - errors[kept])
            kept = kept[scores[kept] + errors[kept] >= floors[owners]]
        return NearestRows(self._labels(_subset(rows, kept)), scores[kept], None, "flat")

    def _score(self, vector: Vectors, rows: Ints | None) -> Vectors:
        """Score those rows, or all. The scores of a quantized matrix are estimates."""
        if rows is not None and len(rows) > _GATHERED_SHARE * self.size:
            return self._score(vector, None)[rows]
        if isinstance(self._vectors, ScalarCodes):
            return self._vectors.score(vector, range(self.size) if rows is None else rows)
        return self._vectors[slice(self.size) if rows is None else rows] @ vector

    def _select(self, rows: Ints | None, scores: Vectors, query: VectorQuery, count: int) -> Ints:
        """Return the indexes of the best scores of those rows, or of all rows."""
        if not query.by_document:
            return top_k(scores, count)
        return top_k_of_groups(
            scores, self._documents if rows is None else self._documents[rows], count
        )

    def _labels(self, rows: Ints) -> Ints:
        columns = self._documents, self._revisions, self._chunk_indexes
        return np.stack([column[rows] for column in columns], axis=1)

    def _mask_documents(self, documents: Collection[int]) -> NDArray[np.bool_]:
        numbers = np.fromiter(documents, np.int64, len(documents))
        return np.isin(self._documents[: self.size], numbers)

    def _update_binary(self, changed: Ints) -> None:
        if self._binary and isinstance(codes := self._vectors, ScalarCodes):
            self._binary.update(lambda rows: codes.read(rows.clip(max=self.size - 1)), changed)

    def _columns(self) -> dict[str, NDArray[Any]]:
        """Return the arrays that have an entry for each row, by name."""
        vectors = self._vectors
        return {
            "documents": self._documents,
            "revisions": self._revisions,
            "chunk_indexes": self._chunk_indexes,
            **(vectors.columns if isinstance(vectors, ScalarCodes) else {"vectors": vectors}),
        }

    def _resize(self, capacity: int) -> None:
        for column in self._columns().values():
            column.resize((capacity, *column.shape[1:]), refcheck=False)
        if self._binary:
            self._binary.resize(capacity)


def _subset(rows: Ints | None, indexes: Ints) -> Ints:
    """Index a list of rows, where None stands for all rows."""
    return indexes if rows is None else rows[indexes]
