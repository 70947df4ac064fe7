"""On which side of the centre each vector lies in each dimension: a rough guide to what is near.

The bits are kept by dimension, so a search reads only those dimensions in which its own vector is
furthest from the centre. That is less to read than all of them, and says more, since the others'
signs are mostly chance.
"""

import numpy as np
from numpy.typing import NDArray

from storage.semantic.arrays import Ints, Vectors

_Bits = NDArray[np.uint8]

_BLOCK = 512
"""In bytes of a dimension, each of which stands for eight rows."""


class BinaryCodes:
    def __init__(self, centre: Vectors) -> None:
        self._centre = centre
        self._bits: _Bits = np.zeros((len(centre), 0), np.uint8)
        self._compared = 1 << (len(centre) // 4).bit_length() - 1
        """A power of two, from an eighth to a quarter of the dimensions."""

    def resize(self, capacity: int) -> None:
        bits = np.zeros((len(self._centre), -(-capacity // 8)), np.uint8)
        kept = min(bits.shape[1], self._bits.shape[1])
        bits[:, :kept] = self._bits[:, :kept]
        self._bits = bits

    def update(self, vectors: Vectors, changed: Ints) -> None:
        """`vectors` are all that there are, and `changed` the rows of them that are new."""
        places = np.unique(changed // 8)
        for start in range(0, len(places), _BLOCK):
            block = places[start : start + _BLOCK]
            rows = (8 * block[:, None] + np.arange(8)).ravel()
            is_above = vectors.take(rows, axis=0, mode="clip") > self._centre
            self._bits[:, block] = np.packbits(is_above, axis=0).T

    def distances(self, vector: Vectors, count: int) -> NDArray[np.unsignedinteger]:
        """In how many of the compared signs each of the first `count` rows differs."""
        offset = vector - self._centre
        telling = np.argsort(-np.abs(offset))[: self._compared]
        above, below = telling[offset[telling] > 0], telling[offset[telling] <= 0]
        differs = self._bits[np.concatenate([above, below])]
        np.invert(differs[: len(above)], out=differs[: len(above)])
        distances = np.zeros(count, np.min_scalar_type(self._compared))
        for digit in reversed(_column_sums(differs)):
            distances += distances
            distances += np.unpackbits(digit, count=count)
        return distances


def _column_sums(bits: _Bits) -> list[_Bits]:
    """How many rows have each bit set, as binary digits from the lowest. It overwrites `bits`.

    One half of the rows is added to the other until one is left, as by a circuit of adders, so
    each instruction serves hundreds of columns.
    """
    digits = [bits]
    while half := len(digits[0]) // 2:
        carry = _add(digits[0][:half], digits[0][half:])
        for digit in digits[1:]:
            carry = _add(digit[:half], digit[half:], carry)
        digits = [*(digit[:half] for digit in digits), carry]
    return digits


def _add(one: _Bits, other: _Bits, carry: _Bits | None = None) -> _Bits:
    """Leaves the sum in `one`, and returns what is carried, in the place of `other`."""
    one ^= other
    if carry is None:
        other |= one
    else:
        other ^= carry
        other |= one
        one ^= carry
    other ^= one
    return other
