"""Creating a database's files: owner-only permissions, scratch files and atomic publishing.

A new database or backup is built in a scratch file, and gets its final name only once it is
complete and synced. The process's umask is left alone, since write-back and exports create files
that belong to users. Every synchronous function here blocks.
"""

import asyncio
import errno
import fcntl
import logging
import os
import shutil
import stat
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from storage.concurrency import run_shielded
from storage.files import fsync

logger = logging.getLogger(__name__)

_SCRATCH_PREFIX = ".mddbd-scratch-"


def private_opener(path: str | Path, flags: int) -> int:
    """An `opener` for `open`, with which a new file is owner-only from its first moment."""
    return os.open(path, flags, 0o600)


def create_private(path: Path) -> None:
    """Create an empty owner-only file. One that exists is not opened, so its POSIX locks stay."""
    with suppress(FileExistsError):
        os.close(private_opener(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL))


def make_private_folder(path: Path) -> None:
    """Create a folder and its missing parents, all owner-only. Existing ones keep their mode.

    Each new name is synced, or a power cut could take the folder with the files synced in it.
    """
    missing = takewhile(lambda folder: not folder.is_dir(), (path, *path.parents))
    for folder in reversed(list(missing)):
        folder.mkdir(0o700, exist_ok=True)
        with suppress(OSError):  # Not every folder can be opened or synced.
            fsync_path(folder.parent)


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


@asynccontextmanager
async def scratch_file(folder: Path) -> AsyncIterator[Path]:
    """Yield an empty, owner-only scratch file in a folder.

    The file is removed when the block ends or, if the process is killed, by `clear_scratch`.
    """
    stack = ExitStack()
    try:
        yield await run_shielded(
            asyncio.to_thread(stack.enter_context, _create_scratch_file(folder))
        )
    finally:
        await run_shielded(asyncio.to_thread(stack.close))


def clear_scratch(folder: Path) -> None:
    """Remove the scratch files of dead processes. A live one, of any database, keeps its own."""
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError), _lock_scratch(scratch):
            shutil.rmtree(scratch)


def publish(file: Path, target: Path) -> None:
    """Sync a file and give it its final name. Raises `FileExistsError` rather than overwrite."""
    fsync_path(file)
    try:
        target.hardlink_to(file)
    except OSError as error:
        # The disks that backups go to often have no hard links: FAT, and many network shares.
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise
        if os.path.lexists(target):
            raise FileExistsError from None
        file.rename(target)
    fsync_path(target.parent)


def fsync_path(path: Path) -> None:
    """Sync a file or a folder. Never pass the live database: closing it here drops its locks."""
    # O_NONBLOCK guards against a pipe that has replaced one of a user's folders.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _create_scratch_file(folder: Path) -> Iterator[Path]:
    make_private_folder(folder)
    clear_scratch(folder)
    # The file gets a folder of its own, since SQLite creates side files next to a database.
    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=folder))
    try:
        with _lock_scratch(scratch):
            create_private(file := scratch / "partial")
            yield file
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _lock_scratch(scratch: Path) -> Iterator[None]:
    with open(scratch / "lock", "a", opener=private_opener) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
