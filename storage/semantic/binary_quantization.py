"""Binary quantization: one sign bit per dimension, to shortlist vectors by Hamming distance.

A bit says on which side of the centroid a vector lies in one dimension. The bits are stored by
dimension, so a search reads only the dimensions in which the query is furthest from the centroid.
That is less to read, and more accurate, since the signs in the other dimensions are mostly noise.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from storage.semantic.arrays import Ints, Vectors

_Bits = NDArray[np.uint8]

_BLOCK_BYTES = 64
"""How many bytes of each dimension are updated at once. A byte holds the bits of eight rows."""
_REACH_DEVIATIONS = 1.5
"""How far beyond the known neighbors to look for others, in standard deviations of a distance."""


class BinaryCodes:
    """The binary codes of the rows of one vector matrix."""

    def __init__(self, centroid: Vectors, bits: _Bits | None = None) -> None:
        self.centroid = centroid
        self.bits = np.zeros((len(centroid), 0), np.uint8) if bits is None else bits
        self._compared_dimensions = 1 << (len(centroid) // 4).bit_length() - 1
        """How many dimensions a search compares: a power of two, from an eighth to a quarter."""

    def resize(self, capacity: int) -> None:
        bits = np.zeros((len(self.centroid), -(-capacity // 8)), np.uint8)
        kept = min(bits.shape[1], self.bits.shape[1])
        bits[:, :kept] = self.bits[:, :kept]
        self.bits = bits

    def update(self, read: Callable[[Ints], Vectors], changed: Ints) -> None:
        """Quantize the `changed` rows again. `read` is also asked for up to 7 rows past the end."""
        byte_indexes = np.unique(changed // 8)
        for start in range(0, len(byte_indexes), _BLOCK_BYTES):
            block = byte_indexes[start : start + _BLOCK_BYTES]
            rows = (8 * block[:, None] + np.arange(8)).ravel()
            is_above = read(rows) > self.centroid
            self.bits[:, block] = np.packbits(is_above, axis=0).T

    def distances(self, vector: Vectors, count: int) -> NDArray[np.unsignedinteger]:
        """Return the Hamming distance of the first `count` rows, over the compared dimensions."""
        offset = vector - self.centroid
        strongest = np.argsort(-np.abs(offset))[: self._compared_dimensions]
        above, below = strongest[offset[strongest] > 0], strongest[offset[strongest] <= 0]
        differs = self.bits[np.concatenate([above, below])]
        np.invert(differs[: len(above)], out=differs[: len(above)])
        distances = np.zeros(count, np.min_scalar_type(self._compared_dimensions))
        for digit in reversed(_column_sums(differs)):
            distances += distances
            distances += np.unpackbits(digit, count=count)
        return distances

    def reach(self, neighbors: NDArray[np.unsignedinteger]) -> int:
        """Return the distance up to which a row may beat the neighbors found so far.

        `neighbors` has their distances, from the most similar. A better row need only beat the
        last ones, and the distances of equally similar rows vary like a binomial variable.
        """
        typical, bits = float(neighbors[len(neighbors) // 2 :].mean()), self._compared_dimensions
        return round(typical + _REACH_DEVIATIONS * math.sqrt(typical * (1 - typical / bits)))


def _column_sums(bits: _Bits) -> list[_Bits]:
    """Count the set bits in each column, as binary digits from the lowest. Overwrites `bits`.

    This is a bit-sliced adder tree: one half of the rows is added to the other until one row is
    left, so each instruction serves hundreds of columns.
    """
    digits = [bits]
    while half := len(digits[0]) // 2:
        carry = _add(digits[0][:half], digits[0][half:])
        for digit in digits[1:]:
            carry = _add(digit[:half], digit[half:], carry)
        digits = [*(digit[:half] for digit in digits), carry]
    return digits


def _add(left: _Bits, right: _Bits, carry: _Bits | None = None) -> _Bits:
    """Add bitwise, as a full adder. The sum replaces `left`, and the returned carry `right`."""
    left ^= right
    if carry is None:
        right |= left
    else:
        right ^= carry
        right |= left
        left ^= carry
    right ^= left
    return right
