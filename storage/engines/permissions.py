"""Owner-only permissions for the files of a database. Every function blocks.

The process's umask is left alone, since write-back and exports create files that belong to users.
"""

import logging
import os
import stat
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

logger = logging.getLogger(__name__)


def private_opener(path: str | Path, flags: int) -> int:
    """An `opener` for `open`, with which a new file is owner-only from its first moment."""
    return os.open(path, flags, 0o600)


def create_private(path: Path) -> None:
    """Create an empty owner-only file. One that exists is not opened, so its POSIX locks stay."""
    with suppress(FileExistsError):
        os.close(private_opener(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))


def make_private_folder(path: Path) -> None:
    """Create a folder and its missing parents, all owner-only. Existing ones keep their mode."""
    missing = takewhile(lambda folder: not folder.is_dir(), (path, *path.parents))
    for folder in reversed(list(missing)):
        folder.mkdir(0o700, exist_ok=True)


def remove_world_access(path: Path) -> None:
    """Restrict a file or a folder, if it exists. It is not opened, so its POSIX locks stay.

    Group access stays unless it is only what a umask left: the world's rights, given to this
    process's own group. On macOS, that group holds every user.
    """
    try:
        status = path.stat()
        mode = stat.S_IMODE(status.st_mode)
        if world := mode & stat.S_IRWXO:
            is_from_umask = mode & stat.S_IRWXG == world << 3 and status.st_gid == os.getegid()
            path.chmod(mode & ~stat.S_IRWXO & ~(stat.S_IRWXG if is_from_umask else 0))
    except FileNotFoundError:
        pass
    except OSError as error:
        logger.warning("cannot remove world access from %r: %s", str(path), error.strerror)


def copy_access(source: Path, replacement: Path) -> None:
    """Give a file the group and the mode of the one that it replaces.

    If this process may not set the group, the replacement gets no group access.
    """
    status = source.stat()
    mode = stat.S_IMODE(status.st_mode)
    try:
        os.chown(replacement, -1, status.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG
    with suppress(OSError):  # FAT and some network shares have no modes.
        replacement.chmod(mode)
