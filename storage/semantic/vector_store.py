"""The vector store: the matrices of all collections, and the thread that owns them."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from storage.concurrency import QueueLimit
from storage.errors import Unavailable
from storage.semantic import arrays, checkpoint
from storage.semantic.arrays import Ints, Vectors
from storage.semantic.checkpoint import Checkpoint
from storage.semantic.matrix import VectorMatrix
from storage.semantic.similarity import rerank_mmr
from storage.semantic.tables import VectorRow
from storage.semantic.types import ChunkMatch, SearchMethod, VectorQuery

_Result = TypeVar("_Result")
ReadVectors = Callable[[Sequence[Sequence[int]]], Awaitable[list[tuple[int, int, int, bytes]]]]
"""Returns the label and the stored vector of each chunk that is current, given the labels."""

_MAX_QUEUED_SEARCHES = 256
_MMR_CANDIDATES_PER_MATCH = 4
"""MMR chooses among this many candidates per requested match."""
_RESCORED_ROWS = 500
"""How many stored vectors a search reads at once."""
_INLINE_VALUES = 50_000
"""Ranking vectors with up to this many values in all is quicker than a hop to a thread."""


class _Scored(NamedTuple):
    """Rows with their exact scores, as parallel arrays."""

    labels: Ints
    scores: Vectors
    vectors: Vectors


class VectorStore:
    """The matrices of all collections. One thread runs every operation, in the order requested."""

    def __init__(self, read_vectors: ReadVectors) -> None:
        self.size = 0
        """The number of rows in all matrices, as of the last finished operation."""
        self.changed_rows = 0
        """How many rows were added or removed since the matrices were last saved or loaded."""
        self._saved_position = 0
        """The change log position of the checkpoint that was last saved or loaded."""
        self._removed_revisions: set[int] = set()
        """The revisions whose rows were removed since, and may be in that checkpoint."""
        self._read_vectors = read_vectors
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

    def remove(self, documents: Collection[int]) -> asyncio.Future[None]:
        """Remove documents from whichever collections have them."""
        return self._submit(lambda: self._update(dict.fromkeys(self._matrices, documents), {}))

    def clear(self) -> None:
        self._submit(lambda: self._reset({}, 0))

    def list_removed_revisions(self) -> asyncio.Future[list[int]]:
        """List the revisions that may have vectors in the checkpoint, and have none in memory."""
        return self._submit(lambda: list(self._removed_revisions))

    def save(self, path: Path, state: Checkpoint) -> asyncio.Future[None]:
        """Write a checkpoint that has every change requested so far, and no later one."""

        def save() -> None:
            named = {name: matrix.to_arrays() for name, matrix in self._matrices.items()}
            checkpoint.write(path, state, named)
            self._reset(self._matrices, state.position)

        return self._submit(save)

    async def load(self, path: Path) -> tuple[Checkpoint, set[int]]:
        """Replace the matrices with a checkpoint's. Return it, and the lengths of its vectors."""

        def load() -> tuple[Checkpoint, set[int]]:
            state, named = checkpoint.read(path)
            matrices = {name: VectorMatrix.from_arrays(each) for name, each in named.items()}
            self._reset(matrices, state.position)
            return state, {matrix.dimensions for matrix in self._matrices.values()}

        return await self._submit(load)

    async def nearest(self, query: VectorQuery) -> tuple[list[ChunkMatch], SearchMethod]:
        vector = arrays.normalize(query.vector)
        depth = query.count * (_MMR_CANDIDATES_PER_MATCH if query.diversity else 1)
        with self._queue_limit.admit():
            best, candidates, method = await self._submit(
                lambda: self._search(vector, query, depth)
            )
            for start in range(0, len(candidates), _RESCORED_ROWS):
                rows = await self._read_vectors(candidates[start : start + _RESCORED_ROWS].tolist())
                if rows:
                    rescore = partial(_rescore, best, rows, vector, query, depth)
                    is_short = best.vectors.size + len(rows) * len(vector) <= _INLINE_VALUES
                    best = rescore() if is_short else await self._submit(rescore)
            labels, scores, vectors = best
            if query.diversity:
                order = await self._submit(partial(rerank_mmr, vectors, scores, query))
                labels, scores = labels[order], scores[order]
        # Rounding in storage can take a score just past 1.
        pairs = zip(labels.tolist(), scores.clip(-1, 1).tolist(), strict=True)
        return [ChunkMatch._make((*label, score)) for label, score in pairs], method

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False)
        self._thread = None

    def _submit(self, work: Callable[[], _Result]) -> asyncio.Future[_Result]:
        if self._thread is None:
            raise Unavailable("the embedding model is being changed or closed: try again")
        return asyncio.get_running_loop().run_in_executor(self._thread, work)

    def _reset(self, matrices: dict[str, VectorMatrix], saved_position: int) -> None:
        self._matrices, self.changed_rows = matrices, 0
        self._saved_position, self._removed_revisions = saved_position, set()
        self.size = sum(matrix.size for matrix in matrices.values())

    def _replace(self, stale: Iterable[tuple[str, int]], rows: Sequence[VectorRow]) -> None:
        removed, added = defaultdict(list), defaultdict(list)
        for collection, number in stale:
            removed[collection].append(number)
        for row in rows:
            added[row.collection].append(row)
        self._update(removed, added)

    def _update(
        self, removed: Mapping[str, Collection[int]], added: Mapping[str, Sequence[VectorRow]]
    ) -> None:
        for collection in removed.keys() & self._matrices.keys():
            matrix = self._matrices[collection]
            revisions = matrix.remove(removed[collection])
            self._removed_revisions.update(revisions[revisions <= self._saved_position].tolist())
            self.size -= len(revisions)
            self.changed_rows += len(revisions)
            if not matrix.size:
                del self._matrices[collection]
        for collection, new_rows in added.items():
            vectors = arrays.deserialize([row.vector for row in new_rows])
            matrix = self._matrices.setdefault(collection, VectorMatrix(vectors.shape[1]))
            matrix.add(
                np.array([(row.document, row.revision, row.chunk_index) for row in new_rows]),
                vectors,
            )
            self.size += len(new_rows)
            self.changed_rows += len(new_rows)

    def _search(
        self, vector: Vectors, query: VectorQuery, depth: int
    ) -> tuple[_Scored, Ints, SearchMethod]:
        """Return the best rows of the small matrices, and the labels of the others' candidates."""
        names = query.selection.collections
        wanted = self._matrices if names is None else dict.fromkeys(names)
        matrices = [self._matrices[name] for name in wanted if name in self._matrices]
        no_labels, no_vectors = np.empty((0, 3), np.int64), np.empty((0, len(vector)), np.float32)
        scored, candidates = [_Scored(no_labels, no_vectors @ vector, no_vectors)], [no_labels]
        method: SearchMethod = "flat"
        for matrix in matrices:
            found = matrix.nearest(vector, query, depth)
            if found.vectors is None:
                candidates.append(found.labels)
            else:
                scored.append(_Scored(found.labels, found.scores, found.vectors))
            if found.method == "bq":
                method = "bq"
        return _merge(scored, query, depth), np.concatenate(candidates), method


def _rescore(
    best: _Scored,
    rows: Sequence[tuple[int, int, int, bytes]],
    vector: Vectors,
    query: VectorQuery,
    depth: int,
) -> _Scored:
    """Score candidates by their stored vectors, and merge them into the best rows."""
    vectors = arrays.deserialize([row[3] for row in rows])
    rescored = _Scored(np.array([row[:3] for row in rows]), vectors @ vector, vectors)
    return _merge([best, rescored], query, depth)


def _merge(parts: Sequence[_Scored], query: VectorQuery, depth: int) -> _Scored:
    """Return the best `depth` rows that reach the query's minimum score, best first."""
    labels, scores, vectors = map(np.concatenate, zip(*parts, strict=True))
    if query.by_document:
        best = arrays.top_k_of_groups(scores, labels[:, 0], depth)
    else:
        best = arrays.top_k(scores, depth)
    best = best[scores[best] >= query.min_score]
    return _Scored(labels[best], scores[best], vectors[best])
