"""One file: whether it has changed, its bytes as text, and flushing it to disk.

Bytes as text, and text as Markdown that shows it unchanged.

Temporary folders whose paths are short enough for Unix sockets and SQLite.
"""

import errno
import fcntl
import hashlib
import os
import re
import tempfile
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


_BACKTICKS = re.compile("`{3,}")


def text_of(data: bytes, charset: str | None = None) -> str:
    """By its byte order mark, else in the declared charset, else UTF-8."""
    if charset and not webencodings.lookup(charset):
        raise Invalid(f"it declares the unknown charset {charset[:40]!r}: save it as UTF-8")
    try:
        text: str = webencodings.decode(data, charset or "utf-8", errors="strict")[0]
    except UnicodeDecodeError as error:
        name = charset if charset and error.encoding == "charmap" else error.encoding
        raise Invalid(
            f"its encoding is not {name.upper()} (see byte {error.start:,}): save it as UTF-8"
        ) from None
    check_start(text)
    return text


def check_start(text: str) -> None:
    if "\0" in text[:2]:  # Such bytes decode without an error, into nonsense.
        raise Invalid(
            "its encoding seems to be UTF-32, or UTF-16 without a byte order mark: save it as UTF-8"
        )


def fenced(language: str, text: str) -> str:
    longest = max((len(run[0]) for run in _BACKTICKS.finditer(text)), default=2)
    fence, last_line_end = "`" * (longest + 1), "" if text.endswith("\n") else "\n"
    return f"{fence}{language}\n{text}{last_line_end}{fence}\n"


SOCKET_PATH_BYTES = 103
"""The limit on macOS. Linux allows 107."""
SQLITE_PATH_BYTES = 504
"""SQLite allows 512, and needs room for the suffix `-journal`."""

_PREFIX = "mddbd-"
_RESERVED_BYTES = 32
"""For the folder's own name, and that of a file in it."""


def temporary_folder(max_path_bytes: int) -> tempfile.TemporaryDirectory[str]:
    """Create an owner-only folder in `TMPDIR`, or in `/tmp` if that path is too long. Blocks."""
    parent = os.path.realpath(tempfile.gettempdir())
    fits = len(os.fsencode(parent)) + _RESERVED_BYTES <= max_path_bytes
    return tempfile.TemporaryDirectory(prefix=_PREFIX, dir=parent if fits else "/tmp")
