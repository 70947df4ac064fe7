"""Temporary folders whose paths are short enough for Unix sockets and SQLite."""

import os
import tempfile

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
