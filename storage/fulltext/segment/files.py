"""Segment files: a checksum, a header that lists the segment's arrays, and then the arrays.

Columns stay on disk and are read by the slice. Unlike a memory map, that adds nothing to resident
memory, and a truncated file raises an error instead of a fatal signal. A column uses patched
encoding: its values have a narrow type, and the few that do not fit are listed as exceptions.
The other arrays are read whole as the file is opened, and so are compressed.
"""

import os
import struct
import weakref
import zlib
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from storage.db.files import private_opener
from storage.fulltext.segment.arrays import Column, Ints, PackedStrings, narrow
from storage.fulltext.segment.format import Segment

_CHECKSUM = struct.Struct("<I")
_LENGTH = struct.Struct("<I")
_BLOCK_BYTES = 1 << 20
_EXCEPTION_COST = 16
"""What an exception is taken to cost, in bytes of a column. It is high, as they stay in memory."""


class IndexCorrupt(Exception):
    """The files of the index are not as they were written."""


class _SegmentFile:
    """An open segment file.

    It stays readable, even if deleted, while a search holds its segment.
    """

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._signature = self._read_signature()

    def _read_signature(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def check_unmodified(self) -> None:
        if self._read_signature() != self._signature:
            raise IndexCorrupt(f"{self._name} has been changed")

    def read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset)
        if len(data) < size:
            raise IndexCorrupt(f"{self._name} is truncated")
        return data

    def verify_checksum(self) -> None:
        checksum, offset = 0, _CHECKSUM.size
        while block := os.pread(self._descriptor, _BLOCK_BYTES, offset):
            checksum = zlib.crc32(block, checksum)
            offset += len(block)
        if offset == _CHECKSUM.size or self.read(0, _CHECKSUM.size) != _CHECKSUM.pack(checksum):
            raise IndexCorrupt(f"{self._name} does not match its checksum")


class _Extent(NamedTuple):
    """Where one array is in a segment file."""

    file: _SegmentFile
    offset: int
    size: int
    dtype: str

    def decompress(self) -> Ints:
        deltas = np.frombuffer(zlib.decompress(self.file.read(self.offset, self.size)), self.dtype)
        return deltas.cumsum(dtype=self.dtype) if deltas.itemsize > 1 else deltas


class _FileColumn:
    """A `Column` that reads its slices from a segment file."""

    def __init__(self, extent: _Extent, exception_rows: Ints, exceptions: Ints) -> None:
        self.file = extent.file
        self._offset = extent.offset
        self._dtype = np.dtype(extent.dtype)
        self._length = extent.size // self._dtype.itemsize
        self._exception_rows = exception_rows
        self._exceptions = exceptions

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice, /) -> Ints:
        start, stop, _ = rows.indices(self._length)
        width = self._dtype.itemsize
        data = self.file.read(self._offset + start * width, (stop - start) * width)
        values = np.frombuffer(data, self._dtype)
        if not len(self._exceptions):
            return values
        exception_rows = self._exception_rows.data
        first = bisect_left(exception_rows, start)
        if first < len(exception_rows) and exception_rows[first] < stop:
            patched = slice(first, bisect_left(exception_rows, stop, first))
            values = values.astype(self._exceptions.dtype)
            values[self._exception_rows[patched] - start] = self._exceptions[patched]
        return values


def write_segment(segment: Segment, path: Path) -> None:
    """Write a segment without fsync. After a power loss its checksum fails, forcing a rebuild."""
    arrays = list(_encode(Segment, segment))
    header = orjson.dumps([(len(data), dtype) for data, dtype in arrays])
    blocks = [_LENGTH.pack(len(header)) + header, *(data for data, _ in arrays)]
    checksum = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
    with open(path, "wb", opener=private_opener) as file:
        file.writelines([_CHECKSUM.pack(checksum), *blocks])


def read_segment(path: Path) -> Segment:
    """Open a segment file and verify its checksum. Raises `IndexCorrupt`."""
    file = _SegmentFile(path)
    file.verify_checksum()
    segment: Segment = _assemble(Segment, _read_extents(file))
    return segment


def check_unmodified(segment: Segment) -> None:
    """Raise `IndexCorrupt` if the segment's file was modified after it was opened."""
    if isinstance(segment.layouts, _FileColumn):
        segment.layouts.file.check_unmodified()


def verify_checksum(segment: Segment) -> None:
    """Read the segment's file again, and raise `IndexCorrupt` unless it matches its checksum."""
    if isinstance(segment.layouts, _FileColumn):
        segment.layouts.file.verify_checksum()


def _read_extents(file: _SegmentFile) -> Iterator[_Extent]:
    (header_size,) = _LENGTH.unpack(file.read(_CHECKSUM.size, _LENGTH.size))
    start = _CHECKSUM.size + _LENGTH.size
    offset = start + header_size
    for size, dtype in orjson.loads(file.read(start, header_size)):
        yield _Extent(file, offset, size, dtype)
        offset += size


def _encode(kind: Any, value: Any) -> Iterator[tuple[bytes, str]]:
    """Yield the bytes and the type of each array, in the order in which the classes list them."""
    if kind is Column:
        values = value[:]
        dtype = _cheapest_type(values)
        exception_rows = np.flatnonzero(values > np.iinfo(dtype).max)
        yield values.astype(dtype, copy=False).tobytes(), dtype.str
        yield from map(_compress, (narrow(exception_rows), values[exception_rows]))
    elif kind is PackedStrings:
        yield from map(_compress, (np.frombuffer(value.packed, np.uint8), value.bounds))
    elif is_dataclass(kind):
        for field in fields(kind):
            yield from _encode(field.type, getattr(value, field.name))
    else:
        yield _compress(value)


def _compress(values: Ints) -> tuple[bytes, str]:
    """Compress an array. Most wide ones ascend, so those are delta-encoded, with wraparound."""
    deltas = np.diff(values, prepend=values.dtype.type(0)) if values.itemsize > 1 else values
    return zlib.compress(deltas.tobytes(), level=1), values.dtype.str


def _cheapest_type(values: Ints) -> np.dtype[Any]:
    def cost(dtype: np.dtype[Any]) -> int:
        exceptions = int(np.count_nonzero(values > np.iinfo(dtype).max))
        return len(values) * dtype.itemsize + exceptions * _EXCEPTION_COST

    narrower = (np.dtype(f"u{width}") for width in (1, 2, 4) if width < values.itemsize)
    return min([values.dtype, *narrower], key=cost)


def _assemble(kind: Any, extents: Iterator[_Extent]) -> Any:
    """Rebuild a value from its arrays, inverting `_encode`. A `Column` is left on disk."""
    if kind is Column:
        return _FileColumn(next(extents), next(extents).decompress(), next(extents).decompress())
    if kind is PackedStrings:
        return PackedStrings(next(extents).decompress().tobytes(), next(extents).decompress())
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(*(_assemble(field.type, extents) for field in fields(kind)))
    return next(extents).decompress()
