"""Building blocks for tables that are kept as flat arrays."""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

NO_INTS: Ints = np.empty(0, np.int64)
NO_FLOATS: Floats = np.empty(0, np.float64)


class Column(Protocol):
    """Integers that may be on disk, and so are read by the slice."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Ints: ...


class Strings:
    """Byte strings packed end to end, at a fraction of the memory of a list."""

    def __init__(self, packed: bytes, bounds: Ints) -> None:
        self.packed = packed
        self.bounds = bounds
        self._bounds = bounds.data  # indexes several times faster than the array

    @classmethod
    def of(cls, items: Sequence[bytes]) -> Self:
        return cls(b"".join(items), narrow(bounds_of(lengths_of(items))))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: int) -> bytes:
        return self.packed[self._bounds[row] : self._bounds[row + 1]]

    def to_list(self, rows: range | None = None) -> list[bytes]:
        bounds = self._bounds if rows is None else self._bounds[rows.start : rows.stop + 1]
        return [self.packed[start:end] for start, end in pairwise(bounds)]

    def to_objects(self) -> NDArray[np.object_]:
        """Them all, if they are UTF-8, which never has the byte that is put between them here."""
        ends = self.bounds[1:].astype(np.int64)
        parted = np.insert(np.frombuffer(self.packed, np.uint8), ends, 0xFF)
        return np.fromiter(parted.tobytes().split(b"\xff"), np.object_, len(self))

    def equal_to(self, item: bytes) -> range:
        """The rows that hold `item`, if the strings are sorted."""
        return self.between(item, item + b"\0")

    def between(self, low: bytes, high: bytes) -> range:
        """The few rows from `low` up to `high`, if the strings are sorted."""
        start = end = bisect_left(self, low)
        while end < len(self) and self[end] < high:
            end += 1
        return range(start, end)

    def starting_with(self, prefix: bytes) -> range:
        """The rows that start with `prefix`, if the strings are sorted UTF-8."""
        start = bisect_left(self, prefix)
        return range(start, bisect_left(self, prefix + b"\xff", start))


def narrow(values: Ints) -> Ints:
    """The same values, none negative, in the smallest type that holds them."""
    largest = int(values.max(initial=0))
    return values.astype(np.min_scalar_type(largest) if largest < 2**32 else np.int64, copy=False)


def join(arrays: Sequence[Ints]) -> Ints:
    """Concatenates into the type that NumPy indexes with."""
    return np.concatenate(arrays, dtype=np.int64) if arrays else NO_INTS


def lengths_of(items: Sequence[bytes]) -> Ints:
    return np.fromiter(map(len, items), np.int64, len(items))


def bounds_of(lengths: Ints | Mask) -> Ints:
    """Where each of consecutive groups starts, and then where the last one ends."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, dtype=np.int64, out=bounds[1:])
    return bounds


def spread(starts: Ints, lengths: Ints) -> Ints:
    """`range(start, start + length)` for each pair, end to end."""
    bounds = bounds_of(lengths)
    rows: Ints = np.repeat(starts - bounds[:-1], lengths)
    rows += np.arange(len(rows))
    return rows


def locate(needles: Ints, haystack: Ints) -> tuple[Ints, Mask]:
    """For each needle, its row in a sorted haystack and whether it is really there."""
    if not len(haystack):
        return np.zeros(len(needles), np.int64), np.zeros(len(needles), np.bool_)
    rows = np.minimum(haystack.searchsorted(needles), len(haystack) - 1)
    return rows, haystack[rows] == needles


def sum_by(keys: Ints, values: Floats, key_count: int) -> tuple[Ints, Floats]:
    """The keys whose values add up to more than zero, in order, and those sums."""
    if not len(keys):
        return NO_INTS, NO_FLOATS
    if len(keys) * 8 > key_count:
        totals = np.bincount(keys, values)
        present = (totals > 0).nonzero()[0]
        return present, totals[present].astype(np.float64, copy=False)
    order = keys.argsort(kind="stable")
    keys = keys[order]
    firsts = np.concatenate(([True], keys[1:] != keys[:-1])).nonzero()[0]
    sums = np.add.reduceat(values[order], firsts, dtype=np.float64)
    return keys[firsts][sums > 0], sums[sums > 0]


def sort_distinct(items: Sequence[bytes]) -> tuple[list[bytes], Ints]:
    """The distinct items in order, and the row that each of the given ones has among them."""
    distinct = sorted(dict.fromkeys(items))
    row_of = {item: row for row, item in enumerate(distinct)}
    return distinct, np.fromiter(map(row_of.__getitem__, items), np.int32, len(items))
