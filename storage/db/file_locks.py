"""File locks: which process owns an SQLite database, and which task runners are alive.

The operating system releases each of these locks when its process dies.

- The owner lock (`.lock`) is held by the one process that has the database open. No process ever
  owns a backup.
- The claim (`.claim`) is held by daemons, so that other processes leave the owner lock to them.
- A liveness lock is one byte of the empty `.presence` file, held by a process that runs tasks. A
  process ID would not do: it is reused, and in a container it is always the same.
  A stdio server that proposes holds one too, which gives it its instance number.
"""

import fcntl
import glob
import hashlib
import itertools
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from storage.db.files import make_private_folder, private_opener, remove_world_access
from storage.errors import Unavailable

SIDE_SUFFIXES = ("-wal", "-shm", "-journal", ".lock", ".claim", ".presence")
"""The suffixes of the side files that are held open along with a database."""

APPLICATION_ID = int.from_bytes(b"mddb")

# Fields of the file header: https://sqlite.org/fileformat2.html#the_database_header
_MAGIC = b"SQLite format 3\0"
_JOURNAL_MODE_FIELD = slice(18, 20)
_SIZE_FIELDS = (slice(16, 18), slice(28, 32))  # The page size, and the number of pages.
_APPLICATION_ID_FIELD = slice(68, 72)
_ROLLBACK_JOURNAL = b"\1\1"

_DEFAULT_NAME = "mddb.db"

_OWNED: set[Path] = set()
"""The databases that this process owns."""


class _LivenessFile(NamedTuple):
    """An open `.presence` file."""

    file: IO[str]
    runner_ids: set[int]
    """The runners of this process, whose own POSIX locks are invisible to its probes."""


_LIVENESS_FILES: dict[Path, _LivenessFile] = {}
"""A process opens each file once, since closing any descriptor of it drops all its locks."""


class AlreadyOwned(Unavailable):
    """Another process has the database open."""


class IsBackup(Unavailable):
    """The file is a backup, and was about to be opened for writing."""

    def __init__(self, path: Path) -> None:
        super().__init__(
            f"{path} is a backup, which mddbd never changes. Serve it with --mode read, or make a "
            "live database from it with `mddbd copy BACKUP NEW`"
        )


def is_backup(path: Path) -> bool:
    """Return whether the file is an mddbd backup. Blocks.

    A live database is always in WAL mode and a backup never is, as their headers record.
    """
    return _read_header(path)[_JOURNAL_MODE_FIELD] == _ROLLBACK_JOURNAL


def looks_restorable(path: Path) -> bool:
    """Return whether the file is a whole backup, or a copy of a closed database. Blocks.

    Only its header and its size are checked.
    """
    if not (header := _read_header(path)):
        return False
    if header[_JOURNAL_MODE_FIELD] != _ROLLBACK_JOURNAL and side_path(path, ".lock").exists():
        return False  # It is another live database.
    page_size, pages = (int.from_bytes(header[field]) for field in _SIZE_FIELDS)
    return path.stat().st_size >= pages * (page_size if page_size > 1 else 65536)


def _read_header(path: Path) -> bytes:
    """Return the header of an mddbd database that this process does not own, or else no bytes."""
    # Reading a database that this process has open would drop SQLite's locks on it.
    for owned in tuple(_OWNED):
        with suppress(OSError):
            if owned.samefile(path):
                return b""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            header = file.read(_APPLICATION_ID_FIELD.stop)
    except OSError:
        return b""
    is_ours = int.from_bytes(header[_APPLICATION_ID_FIELD]) == APPLICATION_ID
    return header if is_ours and header.startswith(_MAGIC) else b""


def refuse_backup(path: Path) -> None:
    """Raise if the file is a backup, unless it was copied into the place of a live database.

    That place has a lock file from an earlier run, or the default name outside `backups/`. Blocks.
    """
    if not is_backup(path):
        return
    real = side_path(path, "")
    has_default_name = real.name == _DEFAULT_NAME and real.parent.name != "backups"
    if not (has_default_name or side_path(path, ".lock").exists()):
        raise IsBackup(path)
    if (wal := side_path(path, "-wal")).exists() and wal.stat().st_size:
        raise Unavailable(
            f"{path} is a copy of a backup, and {wal.name} belongs to the database that it "
            "replaced. SQLite would apply it and corrupt the copy: move that file away"
        )


def side_path(database: Path, suffix: str) -> Path:
    """Return the path of a side file. It is the same through any symlink to the database."""
    real = Path(os.path.realpath(database))
    return real.with_name(real.name + suffix)


@contextmanager
def hold_owner_lock(database: Path) -> Iterator[None]:
    """Hold the owner lock of a database. Raises `AlreadyOwned` or `IsBackup`."""
    with _lock_exclusively(database):
        _restrict_side_files(database)
        _OWNED.add(real := side_path(database, ""))
        try:
            yield
        finally:
            _OWNED.discard(real)


def is_owned(database: Path) -> bool:
    """Return whether any process holds the owner lock."""
    try:
        with _lock_exclusively(database):
            return False
    except AlreadyOwned:
        return True


@contextmanager
def hold_claim(database: Path) -> Iterator[None]:
    """Ask other processes to leave the owner lock to this one, or to another claimant."""
    with _open_lock_file(database, ".claim") as claim:
        fcntl.flock(claim, fcntl.LOCK_SH)  # Only `is_claimed` can block this, for an instant.
        yield


def is_claimed(database: Path) -> bool:
    """Return whether any process holds a claim on the database."""
    try:
        with side_path(database, ".claim").open() as claim:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def hold_liveness_lock(database: Path, runner_id: int | None = None) -> Iterator[int]:
    """Hold a liveness lock for the length of the block, and yield its ID, by default random."""
    runner_id = secrets.randbits(53) if runner_id is None else runner_id
    with _open_liveness_file(database) as liveness:
        fcntl.lockf(liveness.file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, runner_id)
        liveness.runner_ids.add(runner_id)
        try:
            yield runner_id
        finally:
            liveness.runner_ids.remove(runner_id)
            fcntl.lockf(liveness.file, fcntl.LOCK_UN, 1, runner_id)


@contextmanager
def hold_instance_number(database: Path, name: str) -> Iterator[int]:
    """Hold and yield the lowest number that no other process holds for a name."""
    first = int.from_bytes(hashlib.sha256(name.encode()).digest()[:6])
    with ExitStack() as stack:
        for number in itertools.count():
            with suppress(BlockingIOError):
                stack.enter_context(hold_liveness_lock(database, first + number))
                break
        yield number


def is_runner_alive(database: Path, runner_id: int) -> bool:
    """Return whether any process on this machine holds the liveness lock of a runner."""
    with _open_liveness_file(database) as liveness:
        if runner_id in liveness.runner_ids:
            return True
        try:
            fcntl.lockf(liveness.file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, runner_id)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(liveness.file, fcntl.LOCK_UN, 1, runner_id)
        return False


@contextmanager
def _lock_exclusively(database: Path) -> Iterator[None]:
    # The lock is a file of its own, since closing the database's would drop SQLite's locks.
    with _open_lock_file(database, ".lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyOwned(f"another process has {database} open") from None
        yield


def _restrict_side_files(database: Path) -> None:
    """Remove world access from all but SQLite's own files, which may be another program's."""
    for suffix in (".lock", ".claim", ".presence", ".derived"):
        remove_world_access(side_path(database, suffix))
    damaged = side_path(database, ".damaged-")
    for path in damaged.parent.glob(f"{glob.escape(damaged.name)}*"):
        remove_world_access(path)
    for folder, subfolders, files in os.walk(side_path(database, ".derived")):
        for name in (*subfolders, *files):
            if not (path := Path(folder, name)).is_symlink():
                remove_world_access(path)


def _open_lock_file(database: Path, suffix: str) -> IO[str]:
    if os.path.isdir(database):  # noqa: PTH112 - unlike pathlib, it never raises
        raise Unavailable(f"{database} is a folder: the database's path must name a file")
    refuse_backup(database)
    path = side_path(database, suffix)
    try:
        make_private_folder(path.parent)
        return open(path, "a", opener=private_opener)
    except OSError as error:
        raise Unavailable(
            f"cannot write in {path.parent}, the folder of the database: {error.strerror}"
        ) from error


@contextmanager
def _open_liveness_file(database: Path) -> Iterator[_LivenessFile]:
    path = side_path(database, ".presence")
    if path not in _LIVENESS_FILES:
        _LIVENESS_FILES[path] = _LivenessFile(open(path, "a+", opener=private_opener), set())  # noqa: SIM115
    liveness = _LIVENESS_FILES[path]
    try:
        yield liveness
    finally:
        if not liveness.runner_ids:
            _LIVENESS_FILES.pop(path).file.close()
