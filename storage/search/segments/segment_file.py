"""A segment on disk: a checksum, a table of contents, then its arrays end to end.

Columns stay on disk and are read by the slice. Unlike a memory map, that adds nothing to resident
memory, and a file cut short is an error instead of a fatal signal.
"""

import os
import struct
import weakref
import zlib
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from storage.engines.permissions import private_opener
from storage.search.segments.arrays import Column, Ints, Strings
from storage.search.segments.segment import Segment

_CHECKSUM = struct.Struct("<I")
_LENGTH = struct.Struct("<I")
_BLOCK_BYTES = 1 << 20


class Damaged(Exception):
    """The files of the index are not as they were written."""


class _File:
    """Stays open, even if deleted, for as long as any search still holds its segment."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def check_untouched(self) -> None:
        if self._current_stamp() != self._stamp:
            raise Damaged(f"{self._name} has been changed")

    def read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset)
        if len(data) < size:
            raise Damaged(f"{self._name} is cut short")
        return data

    def verify(self) -> None:
        checksum, offset = 0, _CHECKSUM.size
        while block := os.pread(self._descriptor, _BLOCK_BYTES, offset):
            checksum = zlib.crc32(block, checksum)
            offset += len(block)
        if offset == _CHECKSUM.size or self.read(0, _CHECKSUM.size) != _CHECKSUM.pack(checksum):
            raise Damaged(f"{self._name} does not match its checksum")


class _FileColumn:
    def __init__(self, file: _File, offset: int, dtype: str, length: int) -> None:
        self.file = file
        self._offset = offset
        self._dtype = np.dtype(dtype)
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice, /) -> Ints:
        start, stop, _ = rows.indices(self._length)
        width = self._dtype.itemsize
        data = self.file.read(self._offset + start * width, (stop - start) * width)
        return np.frombuffer(data, self._dtype)


def write_segment(segment: Segment, path: Path) -> None:
    """Does not sync: after a power cut the checksum tells, and the index is rebuilt."""
    arrays = list(_flatten(segment))
    contents = orjson.dumps([(array.dtype.str, len(array)) for array in arrays])
    blocks = [memoryview(_LENGTH.pack(len(contents)) + contents), *(a.data for a in arrays)]
    checksum = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
    with open(path, "wb", opener=private_opener) as file:
        file.writelines([_CHECKSUM.pack(checksum), *blocks])


def read_segment(path: Path) -> Segment:
    file = _File(path)
    file.verify()
    segment: Segment = _assemble(Segment, _columns(file))
    return segment


def check_untouched(segment: Segment) -> None:
    """Raises if the segment's file was written to after its checksum was verified."""
    if isinstance(segment.layouts, _FileColumn):
        segment.layouts.file.check_untouched()


def verify(segment: Segment) -> None:
    """Reads the segment's file again, and raises unless it still matches its checksum."""
    if isinstance(segment.layouts, _FileColumn):
        segment.layouts.file.verify()


def _columns(file: _File) -> Iterator[_FileColumn]:
    (size,) = _LENGTH.unpack(file.read(_CHECKSUM.size, _LENGTH.size))
    start = _CHECKSUM.size + _LENGTH.size
    offset = start + size
    for dtype, length in orjson.loads(file.read(start, size)):
        yield _FileColumn(file, offset, dtype, length)
        offset += length * np.dtype(dtype).itemsize


def _flatten(value: Any) -> Iterator[Ints]:
    """The arrays of a segment, in the order in which its classes declare them."""
    if is_dataclass(value):
        for field in fields(value):
            yield from _flatten(getattr(value, field.name))
    elif isinstance(value, Strings):
        yield np.frombuffer(value.packed, np.uint8)
        yield value.bounds
    else:
        yield value[:]


def _assemble(kind: Any, columns: Iterator[_FileColumn]) -> Any:
    """The inverse of `_flatten`. What is declared a `Column` is left on disk."""
    if kind is Column:
        return next(columns)
    if kind is Strings:
        return Strings(next(columns)[:].tobytes(), next(columns)[:])
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(*(_assemble(field.type, columns) for field in fields(kind)))
    return next(columns)[:]
