"""Replacing or removing a file that an editor may save at any instant. It all blocks.

Checking first is not enough, since the save may come after the check. So the file is taken out
under a hidden name, checked again there, and put back if it has changed.
"""

import ctypes
import os
import sys
from pathlib import Path

from storage.errors import Conflict
from storage.files import NO_STAMP, before_renaming, stamp_of

_RENAME = "renameatx_np" if sys.platform == "darwin" else "renameat2"
_rename = getattr(ctypes.CDLL(None), _RENAME, None)
_SWAP = 2
"""Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP."""
_NO_REPLACE = 4 if sys.platform == "darwin" else 1
"""macOS's RENAME_EXCL, and Linux's RENAME_NOREPLACE."""


def replace(path: Path, stamp: str, staged: Path) -> None:
    """Raises `Conflict` unless the file has that stamp. Doing it twice does no harm."""
    found = _stamp_at(path)
    if found not in (NO_STAMP, stamp) and (not staged.exists() or _came_out(staged, stamp)):
        return  # It was done before a crash.
    if found != stamp:
        raise changed_meanwhile()
    if stamp == NO_STAMP:
        _move_to_free_name(staged, path)
    elif _swap(path, staged):
        if not _came_out(staged, stamp):
            _swap(path, staged)
            raise changed_meanwhile()
    elif _stamp_at(path) == stamp:
        staged.replace(path)
    else:
        raise changed_meanwhile()


def remove(path: Path, stamp: str, aside: Path) -> None:
    """Raises `Conflict` unless the file has that stamp, or is gone."""
    if (found := _stamp_at(path)) == NO_STAMP:
        return
    if found != stamp:
        raise changed_meanwhile()
    path.replace(aside)
    if not _came_out(aside, stamp):
        _move_to_free_name(aside, path)
        raise changed_meanwhile()


def changed_meanwhile() -> Conflict:
    return Conflict("another program changed it meanwhile")


def _move_to_free_name(hidden: Path, path: Path) -> None:
    """Raises `Conflict` if a file has taken the name."""
    if not _rename_with(_NO_REPLACE, hidden, path):
        if _stamp_at(path) != NO_STAMP:
            raise changed_meanwhile()
        hidden.replace(path)


def _swap(one: Path, other: Path) -> bool:
    return _rename_with(_SWAP, one, other)


def _rename_with(flag: int, source: Path, target: Path) -> bool:
    """False if it failed, as it does on network shares. The paths must be absolute."""
    return bool(_rename and _rename(-1, bytes(source), -1, bytes(target), flag) == 0)


def _came_out(hidden: Path, stamp: str) -> bool:
    return before_renaming(_stamp_at(hidden)) == before_renaming(stamp)


def _stamp_at(path: Path) -> str:
    try:
        return stamp_of(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return NO_STAMP
