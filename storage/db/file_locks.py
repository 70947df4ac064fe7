"""One process at a time owns a database file, and alone opens it. No process owns a backup.

Telling whether whoever runs a task on this machine, in any process, is still there.

Each runner locks one byte of a shared, empty file, and the system unlocks it at its death. A
process id would not do: it is reused, and in a container it is always the same.
"""

import fcntl
import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

from storage.db.files import make_private_folder, private_opener, remove_world_access
from storage.errors import Unavailable

SIDE_SUFFIXES = ("-wal", "-shm", "-journal", ".lock", ".claim", ".presence")
"""Of the files beside a database that are held open while it is."""

APPLICATION_ID = int.from_bytes(b"mddb")

# Fields of the file header: https://sqlite.org/fileformat2.html#the_database_header
_MAGIC = b"SQLite format 3\0"
_JOURNAL_MODE_FIELD = slice(18, 20)
_APPLICATION_ID_FIELD = slice(68, 72)
_ROLLBACK_JOURNAL = b"\1\1"

_DEFAULT_NAME = "mddb.db"

_OWNED: set[Path] = set()
"""The databases that this process owns."""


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
    """Whether the file is an mddbd backup. Blocks.

    A live database is always in WAL mode and a backup never is, as their headers record.
    """
    # Reading a database that this process has open would drop SQLite's locks on it.
    for owned in tuple(_OWNED):
        with suppress(OSError):
            if owned.samefile(path):
                return False
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            header = file.read(_APPLICATION_ID_FIELD.stop)
    except OSError:
        return False
    return (
        header.startswith(_MAGIC)
        and header[_JOURNAL_MODE_FIELD] == _ROLLBACK_JOURNAL
        and int.from_bytes(header[_APPLICATION_ID_FIELD]) == APPLICATION_ID
    )


def refuse_backup(path: Path) -> None:
    """Raise if the file is a backup, unless it was copied into the place of a live database.

    That place has a lock file from an earlier run, or the default name outside `backups/`. Blocks.
    """
    if not is_backup(path):
        return
    real = beside(path, "")
    has_default_name = real.name == _DEFAULT_NAME and real.parent.name != "backups"
    if not (has_default_name or beside(path, ".lock").exists()):
        raise IsBackup(path)
    if (wal := beside(path, "-wal")).exists() and wal.stat().st_size:
        raise Unavailable(
            f"{path} is a copy of a backup, and {wal.name} belongs to the database that it "
            "replaced. SQLite would corrupt the one with the other: move that file away"
        )


def beside(database: Path, suffix: str) -> Path:
    """The path of a file that goes with the database, the same by whichever link it is reached."""
    real = Path(os.path.realpath(database))
    return real.with_name(real.name + suffix)


@contextmanager
def owning(database: Path) -> Iterator[None]:
    """Hold the database's lock. The system releases it if the process dies.

    Raises `AlreadyOwned` or `IsBackup`.
    """
    with _locked(database):
        _restrict_side_files(database)
        _OWNED.add(real := beside(database, ""))
        try:
            yield
        finally:
            _OWNED.discard(real)


def is_owned(database: Path) -> bool:
    try:
        with _locked(database):
            return False
    except AlreadyOwned:
        return True


@contextmanager
def claiming(database: Path) -> Iterator[None]:
    """Ask others to leave the database's lock to this process, or to another that claims it."""
    with _lock_file(database, ".claim") as claim:
        fcntl.flock(claim, fcntl.LOCK_SH)  # Only `is_claimed` can be in the way, for an instant.
        yield


def is_claimed(database: Path) -> bool:
    try:
        with beside(database, ".claim").open() as claim:
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextmanager
def _locked(database: Path) -> Iterator[None]:
    # The lock is a file of its own, since closing the database's would drop SQLite's locks.
    with _lock_file(database, ".lock") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyOwned(f"another process has {database} open") from None
        yield


def _restrict_side_files(database: Path) -> None:
    """Remove world access from all but SQLite's own files, which may be another program's."""
    for suffix in (".lock", ".claim", ".presence", ".derived"):
        remove_world_access(beside(database, suffix))
    damaged = beside(database, ".damaged-")
    for path in damaged.parent.glob(f"{glob.escape(damaged.name)}*"):
        remove_world_access(path)
    for folder, subfolders, files in os.walk(beside(database, ".derived")):
        for name in (*subfolders, *files):
            if not (path := Path(folder, name)).is_symlink():
                remove_world_access(path)


def _lock_file(database: Path, suffix: str) -> IO[str]:
    if os.path.isdir(database):  # noqa: PTH112 - unlike pathlib, it never raises
        raise Unavailable(f"{database} is a folder: the database's path must name a file")
    refuse_backup(database)
    path = beside(database, suffix)
    try:
        make_private_folder(path.parent)
        return open(path, "a", opener=private_opener)
    except OSError as error:
        raise Unavailable(
            f"cannot write in {path.parent}, the folder of the database: {error.strerror}"
        ) from error


class _Board(NamedTuple):
    file: IO[str]
    numbers: set[int]
    """Of this process, which its own locks never stand in the way of."""


_BOARDS: dict[Path, _Board] = {}
"""A process opens each file once, since closing any descriptor of it drops all its locks."""


@contextmanager
def announced(database: Path) -> Iterator[int]:
    """A number that is present until the block ends."""
    number = secrets.randbits(53)
    with _board_of(database) as board:
        fcntl.lockf(board.file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
        board.numbers.add(number)
        try:
            yield number
        finally:
            board.numbers.remove(number)
            fcntl.lockf(board.file, fcntl.LOCK_UN, 1, number)


def is_present(database: Path, number: int) -> bool:
    with _board_of(database) as board:
        if number in board.numbers:
            return True
        try:
            fcntl.lockf(board.file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, number)
        except (BlockingIOError, PermissionError):
            return True
        fcntl.lockf(board.file, fcntl.LOCK_UN, 1, number)
        return False


@contextmanager
def _board_of(database: Path) -> Iterator[_Board]:
    path = beside(database, ".presence")
    if path not in _BOARDS:
        _BOARDS[path] = _Board(open(path, "a+", opener=private_opener), set())  # noqa: SIM115
    board = _BOARDS[path]
    try:
        yield board
    finally:
        if not board.numbers:
            _BOARDS.pop(path).file.close()
