"""Changing files so that they agree with a commit, whenever the process may die.

A new text is first *staged*: written and synced under a hidden name, so that a full disk fails the
write. The commit lists what is left to do, which is only to rename and remove. That follows the
commit, or the next start, and doing it twice does no harm.

Replacing or removing a file that an editor may save at any instant. It all blocks.

Checking first is not enough, since the save may come after the check. So the file is taken out
under a hidden name, checked again there, and put back if it has changed.
"""

import asyncio
import ctypes
import hashlib
import logging
import os
import secrets
import stat
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from storage.db.engine import Engine, Transaction
from storage.errors import Conflict, Failure
from storage.files import NO_STAMP, before_renaming, fsync, stamp_of
from storage.folders.scan import STAGED_PREFIX, parents_of, prefix_of
from storage.folders.state import Folder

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


logger = logging.getLogger(__name__)


class FileOperation(NamedTuple):
    key: str
    stamp: str
    """The file is left alone unless it still has this stamp."""
    staged: str | None = None
    """The path of what replaces it. None removes it."""
    moved_to: str | None = None
    """It is removed only if that file has been put in place."""


class Outbox:
    def __init__(self, engine: Engine, identity: str) -> None:
        self._engine = engine
        self._identity = identity

    def hidden_path(self, folder: Folder, within: str) -> str:
        return prefix_of(within) + self._prefix(folder) + secrets.token_hex(8)

    def own(self, folder: Folder, staged: Iterable[str]) -> list[str]:
        """Another database or collection may be writing to the same folder."""
        prefix = self._prefix(folder)
        return [path for path in staged if Path(path).name.startswith(prefix)]

    async def add(
        self, transaction: Transaction, folder: Folder, chores: list[FileOperation]
    ) -> None:
        await transaction.execute_many(
            "INSERT INTO folder_outbox VALUES (?, ?, ?, ?, ?)",
            [(folder.collection, *chore) for chore in chores],
        )

    async def pending(self, folder: Folder) -> list[FileOperation]:
        rows = await self._engine.fetch(
            """SELECT key, stamp, staged, moved_to FROM folder_outbox WHERE collection = ?
            ORDER BY staged IS NULL, key""",
            (folder.collection,),
        )
        return [FileOperation(*row) for row in rows]

    async def finish(self, folder: Folder, strays: Sequence[str] = ()) -> dict[str, str]:
        """Run between transactions. Returns why each file that was left alone was.

        `strays` are staged files to remove if they turn out to be no commit's.
        """
        dropped: dict[str, str] = {}
        try:
            chores = await self.pending(folder)
            if not await asyncio.to_thread(folder.is_present):
                return {each.key: "its folder is missing" for each in chores}
            dropped = await asyncio.to_thread(self._run, folder, chores)
            async with self._engine.transaction() as transaction:
                await transaction.execute(
                    "DELETE FROM folder_outbox WHERE collection = ?", (folder.collection,)
                )
            staged = [each.staged for each in chores if each.staged]
            await asyncio.to_thread(discard, folder.tree.root, [*staged, *strays])
        except (Failure, OSError) as error:
            logger.warning("the files of %a will be finished later: %s", folder.collection, error)
        for key, reason in dropped.items():
            logger.warning("%a: the file %a was left as it is: %s", folder.collection, key, reason)
        if dropped:
            folder.events.ask_for_a_scan()
        return dropped

    def _run(self, folder: Folder, chores: Sequence[FileOperation]) -> dict[str, str]:
        dropped: dict[str, str] = {}
        root = Path(os.path.realpath(folder.tree.root))
        for key, stamp, staged, moved_to in chores:
            path = root / key
            try:
                if moved_to and (moved_to in dropped or not (root / moved_to).exists()):
                    raise Conflict(f"{moved_to!a} could not take its place")
                if Path(os.path.realpath(path)) != path:
                    raise changed_meanwhile()
                if staged:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    replace(path, stamp, root / staged)
                else:
                    aside = self.hidden_path(folder, key.rpartition("/")[0])
                    remove(path, stamp, root / aside)
                    discard(root, [aside])
            except OSError as error:
                dropped[key] = str(error.strerror)
            except Conflict as conflict:
                dropped[key] = str(conflict)
        sync_folders(root, (parent for each in chores for parent in parents_of(each.key)))
        return dropped

    def _prefix(self, folder: Folder) -> str:
        owner = hashlib.sha256(f"{self._identity} {folder.collection}".encode()).hexdigest()
        return f"{STAGED_PREFIX}{owner[:12]}-"


def stage(
    path: Path, data: bytes, like: os.stat_result | None, attributes: Mapping[str, bytes]
) -> None:
    """Blocks. The new file gets the permissions of the one that it is `like`."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if like else 0o666)
    with os.fdopen(descriptor, "wb") as file:
        if like:
            # Only root can give a file away, and some file systems have neither owners nor modes.
            for owner in ((-1, like.st_gid), (like.st_uid, -1)):
                with suppress(OSError):
                    os.fchown(descriptor, *owner)
            if sys.platform == "linux":
                for name, value in attributes.items():
                    with suppress(OSError):  # Some namespaces are root's alone.
                        os.setxattr(descriptor, name, value)
            with suppress(OSError):
                os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
        file.write(data)
        file.flush()
        fsync(descriptor)


def discard(root: Path, staged: Iterable[str]) -> None:
    """Blocks. What cannot be removed now is tried again by a later scan."""
    for path in staged:
        with suppress(OSError):
            (root / path).unlink()


def sync_folders(root: Path, folders: Iterable[str]) -> None:
    """Blocks. A file's name is safe from a power cut only once its folder is synced."""
    for folder in set(folders):
        with suppress(OSError):  # Not every file system can.
            descriptor = os.open(root / folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                fsync(descriptor)
            finally:
                os.close(descriptor)
