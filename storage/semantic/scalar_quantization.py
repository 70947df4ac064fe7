"""Scalar quantization: one byte per dimension, and a bound on the error of each score.

What is quantized is a vector's offset from a centroid, since many models put all their vectors in
a narrow cone. For a vector x, a query q and the centroid c,

    x·q = x·c + (x - c)·(q - c) + c·(q - c)

The first term is kept for each row, and the last is the same for all. Only the middle one is
estimated, and by the Cauchy-Schwarz inequality it is off by at most the length of the row's
rounding error times the length of q - c.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from storage.semantic.arrays import Ints, Vectors

_MAX_CODE = 127
_BLOCK_VALUES = 100_000
"""How many codes are converted to floats at once, so that the floats stay in the CPU's cache."""
_FLOAT_ERROR = 1e-5
"""An allowance for the rounding of float32 arithmetic."""


@dataclass(slots=True)
class ScalarCodes:
    """The quantized rows of one vector matrix."""

    centroid: Vectors
    codes: NDArray[np.int8]
    steps: Vectors
    """The value of one unit of each row's codes."""
    biases: Vectors
    """The dot product of each row with the centroid."""
    errors: Vectors
    """The length of each row's rounding error."""

    @classmethod
    def empty(cls, centroid: Vectors, capacity: int) -> Self:
        codes = np.empty((capacity, len(centroid)), np.int8)
        return cls(centroid, codes, *(np.empty(capacity, np.float32) for _ in range(3)))

    @property
    def columns(self) -> dict[str, NDArray[Any]]:
        """The arrays that have an entry for each row, by name."""
        return {name: getattr(self, name) for name in ("codes", "steps", "biases", "errors")}

    def write(self, start: int, vectors: Vectors) -> None:
        """Quantize vectors into the rows from `start`."""
        for first in range(0, len(vectors), self._block_rows):
            block = vectors[first : first + self._block_rows]
            rows = slice(start + first, start + first + len(block))
            offsets = block - self.centroid
            steps = np.abs(offsets).max(axis=1, keepdims=True).clip(min=_FLOAT_ERROR) / _MAX_CODE
            self.codes[rows] = codes = np.rint(offsets / steps)
            self.steps[rows] = steps[:, 0]
            self.biases[rows] = block @ self.centroid
            self.errors[rows] = np.linalg.norm(offsets - codes * steps, axis=1)

    def read(self, rows: Ints) -> Vectors:
        """Return approximations of the rows' vectors."""
        return np.asarray(self.codes[rows] * self.steps[rows, None] + self.centroid, np.float32)

    def mean(self, count: int) -> Vectors:
        """Return the mean of the first `count` rows."""
        total = np.einsum("i,ij->j", self.steps[:count], self.codes[:count])
        return np.asarray(self.centroid + total / count, np.float32)

    def score(self, vector: Vectors, rows: Ints | range) -> Vectors:
        """Estimate the dot product of each of the rows with a vector."""
        offset = vector - self.centroid
        products = np.empty(len(rows), np.float32)
        for start in range(0, len(rows), self._block_rows):
            block = slice(start, start + self._block_rows)
            products[block] = _take(self.codes, rows[block]).astype(np.float32) @ offset
        products *= _take(self.steps, rows)
        products += _take(self.biases, rows)
        products += self.centroid @ offset
        return products

    def max_errors(self, vector: Vectors, rows: Ints | range) -> Vectors:
        """Return how far each of the rows' estimates can be from its true score."""
        reach = np.linalg.norm(vector - self.centroid)
        return np.asarray(_take(self.errors, rows) * reach + _FLOAT_ERROR, np.float32)

    @property
    def _block_rows(self) -> int:
        return max(1, _BLOCK_VALUES // len(self.centroid))


def _take(column: NDArray[Any], rows: Ints | range) -> NDArray[Any]:
    return column[rows.start : rows.stop] if isinstance(rows, range) else column.take(rows, axis=0)
