"""One file: whether it has changed, its bytes as text, and flushing it to disk."""

import errno
import fcntl
import hashlib
import os
import time
from typing import NamedTuple

import webencodings

from storage.errors import Invalid

NO_STAMP = ""
"""Of a file that is absent, or that must be read to be known."""

_MARK = "\ufeff"
_SECOND = 1_000_000_000
_FINE_TICK = _SECOND // 20
_COARSE_TICK = 2 * _SECOND
_UNSUPPORTED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL)


class Undecodable(Invalid):
    """Reading the file again is no use until it changes."""


class Encoding(NamedTuple):
    name: str = "utf-8"
    has_mark: bool = False

    def encode(self, text: str) -> bytes:
        needs_mark = self.has_mark and not text.startswith(_MARK)
        return (_MARK + text if needs_mark else text).encode(self.name)


class File(NamedTuple):
    text: str
    encoding: Encoding
    digest: bytes
    status: os.stat_result


def file_of(data: bytes, status: os.stat_result) -> File:
    try:
        text, encoding = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        raise Undecodable(
            f"its encoding is not {error.encoding.upper()} (see byte {error.start:,}): "
            "save it as UTF-8"
        ) from None
    if "\0" in text[:2]:  # Such bytes decode without an error, into nonsense.
        raise Undecodable(
            "its encoding seems to be UTF-32, or UTF-16 without a byte order mark: save it as UTF-8"
        )
    has_mark = data.startswith(_MARK.encode(encoding.name))
    return File(text, Encoding(encoding.name, has_mark), digest_of(data), status)


def digest_of(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def stamp_of(status: os.stat_result) -> str:
    """Differs once the file does. A program can set `mtime` back, but not `ctime`."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def before_renaming(stamp: str) -> str:
    """The part of a stamp that renaming the file leaves alone."""
    return stamp.rpartition(" ")[0]


def lasting_stamp_of(status: os.stat_result) -> str:
    """A file that changed in this tick of its clock could change again under the same stamp."""
    tick = _FINE_TICK if status.st_ctime_ns % _SECOND else _COARSE_TICK
    return NO_STAMP if abs(time.time_ns() - status.st_ctime_ns) < tick else stamp_of(status)


def fsync(descriptor: int) -> None:
    """Flush an open file or directory to permanent storage. Blocks.

    On macOS, plain `fsync` stops at the drive's cache, so this uses `F_FULLFSYNC` unless the file
    system lacks it, as network shares do.
    """
    if (full_fsync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_fsync)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:
                raise
        else:
            return
    os.fsync(descriptor)
