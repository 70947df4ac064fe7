"""The checkpoint: a file with a copy of the vector matrices, which makes a restart fast.

It has a checksum, a JSON header, and then the arrays that the header lists. It is never fsynced,
since the database has every vector: a file that is damaged, or not this database's, is discarded.
Every function here blocks.
"""

import os
import struct
import zlib
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from storage.db.files import make_private_folder, private_opener

_VERSION = 1
"""Increment this when the arrays of a matrix, or their meaning, change."""
_PREFIX = struct.Struct("<IQI")
"""The header's checksum, the header's length, and the checksum of the arrays."""

NamedArrays = Mapping[str, NDArray[Any]]


class CheckpointUnusable(Exception):
    """The file is damaged, or was written by another version."""


class Checkpoint(NamedTuple):
    """The state of the database that the saved matrices reflect."""

    identity: str
    """The database's ID."""
    fingerprint: str
    position: int
    commit_id: int
    batch: int
    """Every vector stored up to this batch number is in the file, unless it is in `backlog`."""
    backlog: Sequence[int]


def write(path: Path, checkpoint: Checkpoint, matrices: Mapping[str, NamedArrays]) -> None:
    """Replace the file atomically."""
    layout = {
        collection: {name: (array.dtype.str, array.shape) for name, array in named.items()}
        for collection, named in matrices.items()
    }
    header = orjson.dumps([_VERSION, list(checkpoint), layout])
    arrays = [np.ascontiguousarray(each) for named in matrices.values() for each in named.values()]
    make_private_folder(path.parent)
    try:
        with open(_temporary(path), "wb", opener=private_opener) as file:
            file.write(_PREFIX.pack(zlib.crc32(header), len(header), _checksum(arrays)) + header)
            file.writelines(array.data for array in arrays)
        _temporary(path).replace(path)
    finally:
        _temporary(path).unlink(missing_ok=True)


def read(path: Path) -> tuple[Checkpoint, dict[str, NamedArrays]]:
    """Return the checkpoint and each collection's arrays. Raises `CheckpointUnusable`."""
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size < _PREFIX.size:
            raise CheckpointUnusable("it is truncated")
        header_checksum, length, checksum = _PREFIX.unpack(file.read(_PREFIX.size))
        if not 0 < length < size or zlib.crc32(header := file.read(length)) != header_checksum:
            raise CheckpointUnusable("its header does not match its checksum")
        version, *content = orjson.loads(header)
        if version != _VERSION:
            raise CheckpointUnusable("another version of mddbd wrote it")
        state, layout = content
        matrices: dict[str, NamedArrays] = {
            collection: {name: _read_array(file, *form) for name, form in forms.items()}
            for collection, forms in layout.items()
        }
    if _checksum([each for named in matrices.values() for each in named.values()]) != checksum:
        raise CheckpointUnusable("it does not match its checksum")
    return Checkpoint(*state), matrices


def delete(path: Path) -> None:
    path.unlink(missing_ok=True)
    _temporary(path).unlink(missing_ok=True)


def _read_array(file: BinaryIO, dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    array = np.fromfile(file, dtype, prod(shape))
    if array.size < prod(shape):
        raise CheckpointUnusable("it is truncated")
    array.resize(shape, refcheck=False)  # Unlike a reshaped view, it can then grow in place.
    return array


def _checksum(arrays: Sequence[NDArray[Any]]) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(array.data, checksum)
    return checksum


def _temporary(path: Path) -> Path:
    return path.with_suffix(".new")
