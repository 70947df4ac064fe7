"""Telling whether whoever runs a task on this machine, in any process, is still there.

Each runner locks one byte of a shared, empty file, and the system unlocks it at its death. A
process id would not do: it is reused, and in a container it is always the same.
"""

import fcntl
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from storage.engines.ownership import beside
from storage.engines.permissions import private_opener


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
