"""Making a file so that it has its name only once it is whole, and on disk."""

import asyncio
import errno
import fcntl
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from storage.concurrency.finishing import to_the_end
from storage.engines.permissions import create_private, make_private_folder, private_opener
from storage.files import fsync

_SCRATCH_PREFIX = ".mddbd-scratch-"


@asynccontextmanager
async def draft_in(folder: Path) -> AsyncIterator[Path]:
    """An empty file that only this user can read. It goes at the end, or after a kill."""
    stack = ExitStack()
    try:
        yield await to_the_end(asyncio.to_thread(stack.enter_context, _draft_in(folder)))
    finally:
        await to_the_end(asyncio.to_thread(stack.close))


def clear_scratch(folder: Path) -> None:
    """Blocks. Removes the drafts of dead processes. Another database may share the folder."""
    for scratch in folder.glob(f"{_SCRATCH_PREFIX}*"):
        with suppress(OSError), _holding(scratch):
            shutil.rmtree(scratch)


def give_name(file: Path, name: Path) -> None:
    """Blocks. Raises `FileExistsError` rather than replace anything."""
    sync(file)
    try:
        name.hardlink_to(file)
    except OSError as error:
        # The disks that backups go to often have no links: FAT, and many network shares.
        if error.errno not in (errno.EPERM, errno.ENOTSUP):
            raise
        if os.path.lexists(name):
            raise FileExistsError from None
        file.rename(name)
    sync(name.parent)


def sync(path: Path) -> None:
    """Blocks. Never for the live database, whose locks would go with the descriptor."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def _draft_in(folder: Path) -> Iterator[Path]:
    if not folder.is_dir():
        make_private_folder(folder)
        sync(folder.parent)
    clear_scratch(folder)
    # A folder, since SQLite puts files of its own beside a database.
    scratch = Path(tempfile.mkdtemp(prefix=_SCRATCH_PREFIX, dir=folder))
    try:
        with _holding(scratch):
            create_private(draft := scratch / "draft")
            yield draft
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _holding(scratch: Path) -> Iterator[None]:
    with open(scratch / "lock", "a", opener=private_opener) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
