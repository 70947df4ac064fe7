"""Vectors as NumPy holds them, and as they are stored."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

Vectors = NDArray[np.float32]
Ints = NDArray[np.int64]

_STORED = np.dtype("<f2")
"""Half the size, for an error in a score of about 0.0001."""


def unit(values: ArrayLike) -> Vectors:
    """Each of length 1, so that a dot product is a cosine. Zero stays zero."""
    vectors = np.asarray(values, np.float64)
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.asarray(vectors / np.where(lengths > 0, lengths, 1), np.float32)


def means(batches: Sequence[Vectors], counts: Sequence[int] | Ints) -> Vectors:
    """The direction of each run of rows, given how many rows each has."""
    starts = np.cumsum(counts) - counts
    return unit(np.add.reduceat(np.concatenate(batches), starts))


def packed(vectors: Vectors) -> list[bytes]:
    return [row.tobytes() for row in vectors.astype(_STORED)]


def unpacked(rows: Sequence[bytes]) -> Vectors:
    return np.frombuffer(b"".join(rows), _STORED).reshape(len(rows), -1).astype(np.float32)


def dimensions_of(row: bytes) -> int:
    return len(row) // _STORED.itemsize


def highest(scores: Vectors, count: int) -> Ints:
    """The places of the highest scores, the best first."""
    places = np.arange(len(scores))
    if count < len(scores):
        places = np.sort(np.argpartition(-scores, count)[:count])
    return places[np.argsort(-scores[places], kind="stable")]
