"""File helpers: text decoding, file signatures, fsync and temporary folders."""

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

NO_SIGNATURE = ""
"""The signature of a file that is absent, or that must be read to tell whether it has changed."""


SOCKET_PATH_BYTES = 103
"""The longest path of a Unix socket on macOS. Linux allows 107."""
SQLITE_PATH_BYTES = 504
"""The longest path of a database. SQLite allows 512, including the suffix `-journal`."""

_BOM = "\ufeff"
_BACKTICKS = re.compile("`{3,}")
_SECOND_NS = 1_000_000_000
_FINE_TICK_NS = _SECOND_NS // 20
_COARSE_TICK_NS = 2 * _SECOND_NS
_UNSUPPORTED_ERRNOS = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL)
_TEMPORARY_PREFIX = "mddbd-"
_RESERVED_BYTES = 32
"""The part of a path reserved for a temporary folder's name and the name of a file in it."""


class Undecodable(Invalid):
    """The bytes are not text in a supported encoding, so a retry fails until the file changes."""


class Encoding(NamedTuple):
    """A file's character encoding and byte order mark (BOM), which write-back preserves."""

    name: str = "utf-8"
    has_bom: bool = False

    def encode(self, text: str) -> bytes:
        needs_bom = self.has_bom and not text.startswith(_BOM)
        return (_BOM + text if needs_bom else text).encode(self.name)


class TextFile(NamedTuple):
    """A decoded text file, with the digest of its bytes and its `stat` result."""

    text: str
    encoding: Encoding
    digest: bytes
    status: os.stat_result


def decode_file(data: bytes, status: os.stat_result) -> TextFile:
    """Decode a file's bytes, and keep what is needed to detect a change and to write it back."""
    return TextFile(*decode_with_encoding(data), content_digest(data), status)


def decode_with_encoding(data: bytes) -> tuple[str, Encoding]:
    """Decode bytes by their byte order mark, else as UTF-8. Raises `Undecodable`."""
    text, name = _decode(data)
    return text, Encoding(name, data.startswith(_BOM.encode(name)))


def decode_text(data: bytes, charset: str | None = None) -> str:
    """Decode bytes by their byte order mark, else in the declared charset, else as UTF-8."""
    text, _ = _decode(data, charset)
    return text


def _decode(data: bytes, charset: str | None = None) -> tuple[str, str]:
    """Return the text and the name of its encoding. Raises `Undecodable`."""
    if charset and not webencodings.lookup(charset):
        raise Undecodable(f"it declares the unknown charset {charset[:40]!r}: save it as UTF-8")
    try:
        text, encoding = webencodings.decode(data, charset or "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        name = charset if charset and error.encoding == "charmap" else error.encoding
        raise Undecodable(
            f"its encoding is not {name.upper()} (see byte {error.start:,}): save it as UTF-8"
        ) from None
    reject_wide_encoding(text)
    return text, encoding.name


def reject_wide_encoding(text: str) -> None:
    """Reject UTF-32, and UTF-16 without a byte order mark, which decode silently into nonsense."""
    if "\0" in text[:2]:
        raise Undecodable(
            "its encoding seems to be UTF-32, or UTF-16 without a byte order mark: save it as UTF-8"
        )


def content_digest(data: bytes) -> bytes:
    """Return the first 128 bits of the SHA-256 hash."""
    return hashlib.sha256(data).digest()[:16]


def file_signature(status: os.stat_result) -> str:
    """Return the file signature: inode, size and times, which change whenever the file does.

    It includes `ctime` because a program can set `mtime` back.
    """
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def signature_without_ctime(signature: str) -> str:
    """Return the part of a signature that survives a rename, which changes only `ctime`."""
    return signature.rpartition(" ")[0]


def stable_file_signature(status: os.stat_result) -> str:
    """Return the file signature, or `NO_SIGNATURE` if the file changed too recently to trust it.

    A file that changed in the current tick of the file system's clock could change again and keep
    its signature. Git calls such a file racily clean.
    """
    tick = _FINE_TICK_NS if status.st_ctime_ns % _SECOND_NS else _COARSE_TICK_NS
    return (
        NO_SIGNATURE if abs(time.time_ns() - status.st_ctime_ns) < tick else file_signature(status)
    )


def fsync(descriptor: int) -> None:
    """Flush an open file or directory to permanent storage. Blocks.

    On macOS, plain `fsync` stops at the drive's cache, so this uses `F_FULLFSYNC` unless the file
    system lacks it, as network shares do.
    """
    if (full_fsync := getattr(fcntl, "F_FULLFSYNC", None)) is not None:
        try:
            fcntl.fcntl(descriptor, full_fsync)
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
        else:
            return
    os.fsync(descriptor)


def wrap_in_code_fence(language: str, text: str) -> str:
    """Wrap text in a Markdown code fence that is longer than any run of backticks in it."""
    longest = max((len(run[0]) for run in _BACKTICKS.finditer(text)), default=2)
    fence, last_line_end = "`" * (longest + 1), "" if text.endswith("\n") else "\n"
    return f"{fence}{language}\n{text}{last_line_end}{fence}\n"


def temporary_folder(max_path_bytes: int) -> tempfile.TemporaryDirectory[str]:
    """Create an owner-only folder in `TMPDIR`, or in `/tmp` if that path is too long. Blocks."""
    parent = os.path.realpath(tempfile.gettempdir())
    fits = len(os.fsencode(parent)) + _RESERVED_BYTES <= max_path_bytes
    return tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=parent if fits else "/tmp")
