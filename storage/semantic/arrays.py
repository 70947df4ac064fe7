"""NumPy helpers for vectors: normalization, mean pooling, top-k selection and serialization."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vectors = NDArray[np.float32]
Ints = NDArray[np.int64]

_STORED_DTYPE = np.dtype("<f2")
"""Vectors are stored as float16: half the size, for an error in a score of about 0.0001."""


def normalize(values: ArrayLike) -> Vectors:
    """Scale each vector to length 1, so that a dot product is a cosine. Zero stays zero."""
    vectors = np.asarray(values, np.float64)
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), np.float32)


def mean_pool(batches: Sequence[Vectors], counts: Sequence[int] | Ints) -> Vectors:
    """Return the normalized mean of each run of consecutive rows, given the runs' lengths."""
    starts = np.cumsum(counts) - counts
    return normalize(np.add.reduceat(np.concatenate(batches), starts))


def serialize(vectors: Vectors) -> list[bytes]:
    return [row.tobytes() for row in vectors.astype(_STORED_DTYPE)]


def deserialize(rows: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(rows), _STORED_DTYPE).reshape(len(rows), -1).astype(np.float32)


def count_dimensions(row: bytes) -> int:
    return len(row) // _STORED_DTYPE.itemsize


def top_k(scores: Vectors, count: int) -> Ints:
    """Return the indexes of the `count` highest scores, best first."""
    indexes = np.arange(len(scores))
    if count < len(scores):
        indexes = np.sort(np.argpartition(-scores, count)[:count])
    return indexes[np.argsort(-scores[indexes], kind="stable")]


def top_k_of_groups(scores: Vectors, groups: Ints, count: int) -> Ints:
    """Like `top_k`, but return only the best index of each group. `groups` names each score's."""
    depth = count
    while True:
        best = top_k(scores, depth)
        _, firsts = np.unique(groups[best], return_index=True)
        if len(firsts) >= count or depth >= len(scores):
            return best[np.sort(firsts)[:count]]
        depth *= 8
