"""NumPy helpers for tables that are stored as flat arrays."""

import zlib
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]

NO_INTS: Ints = np.empty(0, np.int64)
NO_FLOATS: Floats = np.empty(0, np.float64)


_SAMPLE_INTERVAL = 16
_BLOCK_STRINGS = 32
_RAW_DEFLATE = -10
"""Deflate with no header, and a window that suits a block."""


class Column(Protocol):
    """Integers that may be on disk, and so are read by the slice."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: slice, /) -> Ints: ...


class PackedStrings:
    """Byte strings packed end to end, at a fraction of the memory of a list."""

    def __init__(self, packed: bytes, bounds: Ints) -> None:
        self.packed = packed
        self.bounds = bounds
        self._bounds = bounds.data  # indexes several times faster than the array
        starts, ends = self._bounds[::_SAMPLE_INTERVAL], self._bounds[1::_SAMPLE_INTERVAL]
        self._samples = [packed[start:end] for start, end in zip(starts, ends, strict=False)]
        """A sparse index, with which most steps of a binary search run at the speed of C."""

    @classmethod
    def pack(cls, items: Sequence[bytes]) -> Self:
        return cls(b"".join(items), narrow(cumulative_bounds(byte_lengths(items))))

    def __len__(self) -> int:
        return len(self._bounds) - 1

    def __getitem__(self, row: int) -> bytes:
        return self.packed[self._bounds[row] : self._bounds[row + 1]]

    def to_list(self, rows: range | None = None) -> list[bytes]:
        bounds = self._bounds if rows is None else self._bounds[rows.start : rows.stop + 1]
        return [self.packed[start:end] for start, end in pairwise(bounds)]

    def to_objects(self) -> NDArray[np.object_]:
        """Return all the strings as an object array. They must be UTF-8, which never has 0xFF."""
        ends = self.bounds[1:].astype(np.int64)
        separated = np.insert(np.frombuffer(self.packed, np.uint8), ends, 0xFF)
        return np.fromiter(separated.tobytes().split(b"\xff"), np.object_, len(self))

    def equal_to(self, item: bytes) -> range:
        """Return the rows that hold `item`. The strings must be sorted."""
        return self.between(item, item + b"\0")

    def between(self, low: bytes, high: bytes) -> range:
        """Return the few rows from `low` up to `high`. The strings must be sorted."""
        start = end = self.bisect(low)
        packed, bounds = self.packed, self._bounds
        while end < len(bounds) - 1 and packed[bounds[end] : bounds[end + 1]] < high:
            end += 1
        return range(start, end)

    def starting_with(self, prefix: bytes) -> range:
        """Return the rows that start with `prefix`. The strings must be sorted UTF-8."""
        return range(self.bisect(prefix), self.bisect(prefix + b"\xff"))

    def bisect(self, item: bytes) -> int:
        """Return the first row that is not less than `item`."""
        packed, bounds = self.packed, self._bounds
        high = bisect_left(self._samples, item) * _SAMPLE_INTERVAL
        low, high = max(high - _SAMPLE_INTERVAL + 1, 0), min(high, len(bounds) - 1)
        while low < high:
            middle = (low + high) // 2
            if packed[bounds[middle] : bounds[middle + 1]] < item:
                low = middle + 1
            else:
                high = middle
        return low


@dataclass(frozen=True, slots=True)
class BlockStrings:
    """Sorted UTF-8 strings in compressed blocks, of which only the index needs to be in memory."""

    firsts: PackedStrings
    """The first string of each block."""
    block_bounds: Ints
    blocks: Column

    @classmethod
    def pack(cls, items: Sequence[bytes]) -> Self:
        blocks = [
            zlib.compress(b"\xff".join(items[start : start + _BLOCK_STRINGS]), 1, _RAW_DEFLATE)
            for start in range(0, len(items), _BLOCK_STRINGS)
        ]
        return cls(
            PackedStrings.pack(items[::_BLOCK_STRINGS]),
            narrow(cumulative_bounds(byte_lengths(blocks))),
            np.frombuffer(b"".join(blocks), np.uint8),
        )

    def take(self, rows: Sequence[int]) -> list[bytes]:
        blocks = {
            block: self._read_block(block) for block in {row // _BLOCK_STRINGS for row in rows}
        }
        return [blocks[row // _BLOCK_STRINGS][row % _BLOCK_STRINGS] for row in rows]

    def to_objects(self) -> NDArray[np.object_]:
        blocks = map(self._read_block, range(len(self.firsts)))
        return np.fromiter(chain.from_iterable(blocks), np.object_)

    def between(self, low: bytes, high: bytes) -> range:
        """Return the rows from `low` up to `high`."""
        if not len(self.firsts):
            return range(0)
        base, items = self._find_block(low)
        start = base + bisect_left(items, low)
        if items[-1] < high:
            base, items = self._find_block(high)
        return range(start, base + bisect_left(items, high))

    def _find_block(self, item: bytes) -> tuple[int, list[bytes]]:
        """Return the first row and the strings of the block in which `item` would be."""
        block = max(self.firsts.bisect(item) - 1, 0)
        return block * _BLOCK_STRINGS, self._read_block(block)

    def _read_block(self, block: int) -> list[bytes]:
        bounds = self.block_bounds.data
        compressed = self.blocks[bounds[block] : bounds[block + 1]]
        return zlib.decompress(compressed.data, _RAW_DEFLATE).split(b"\xff")


def narrow(values: Ints) -> Ints:
    """Convert non-negative values to the smallest integer type that holds them."""
    largest = int(values.max(initial=0))
    return values.astype(np.min_scalar_type(largest) if largest < 2**32 else np.int64, copy=False)


def join(arrays: Sequence[Ints]) -> Ints:
    """Concatenate arrays as int64, the type that NumPy indexes with."""
    return np.concatenate(arrays, dtype=np.int64) if arrays else NO_INTS


def byte_lengths(items: Sequence[bytes]) -> Ints:
    return np.fromiter(map(len, items), np.int64, len(items))


def cumulative_bounds(lengths: Ints | Mask) -> Ints:
    """Return the start offset of each consecutive group, followed by the end of the last."""
    bounds = np.zeros(len(lengths) + 1, np.int64)
    np.add.accumulate(lengths, dtype=np.int64, out=bounds[1:])
    return bounds


def concat_ranges(starts: Ints, lengths: Ints) -> Ints:
    """Concatenate `range(start, start + length)` for each start and length."""
    bounds = cumulative_bounds(lengths)
    rows: Ints = (starts - bounds[:-1]).repeat(lengths)
    rows += np.arange(len(rows))
    return rows


def locate(needles: Ints, haystack: Ints) -> tuple[Ints, Mask]:
    """Binary-search a sorted haystack. Return each needle's index, and whether it was found."""
    if not len(haystack):
        return np.zeros(len(needles), np.int64), np.zeros(len(needles), np.bool_)
    rows = np.minimum(haystack.searchsorted(needles), len(haystack) - 1)
    return rows, haystack.take(rows) == needles


def sum_by_key(keys: Ints, values: Floats, key_count: int) -> tuple[Ints, Floats]:
    """Sum the values by key. Return the sorted keys whose sum is positive, and those sums."""
    if not len(keys):
        return NO_INTS, NO_FLOATS
    if len(keys) * 8 > key_count:
        totals = np.bincount(keys, values)
        present = (totals > 0).nonzero()[0]
        return present, totals.take(present).astype(np.float64, copy=False)
    order = keys.argsort(kind="stable")
    keys = keys.take(order)
    firsts = run_starts(keys)
    sums = np.add.reduceat(values.take(order), firsts, dtype=np.float64)
    is_positive = sums > 0
    return keys.take(firsts[is_positive]), sums[is_positive]


def run_starts(values: Ints) -> Ints:
    """Return the index at which each run of equal values starts. There must be a value."""
    is_start = np.empty(len(values), np.bool_)
    is_start[0] = True
    np.not_equal(values[1:], values[:-1], out=is_start[1:])
    return is_start.nonzero()[0]


def sort_distinct(items: Sequence[bytes]) -> tuple[list[bytes], Ints]:
    """Return the sorted distinct items, and the index among them of each given item."""
    distinct = sorted(dict.fromkeys(items))
    row_of = {item: row for row, item in enumerate(distinct)}
    return distinct, np.fromiter(map(row_of.__getitem__, items), np.int32, len(items))
