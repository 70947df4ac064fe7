"""A transactional outbox for files, so that they agree with a commit even after a crash.

New content is first staged: written and synced under a hidden name, so that a full disk fails the
write. The commit records the remaining operations, which are only renames and removals. They run
after the commit, or at the next start, and are idempotent.

Each is an atomic replace or removal that is safe against an editor saving at the same instant.
Checking the file first is not enough, since the save may come after the check. So the file is moved
to a hidden name, checked again there, and put back if it has changed.

Every function that is not a coroutine blocks.
"""

import asyncio
import ctypes
import hashlib
import logging
import os
import secrets
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path
from typing import NamedTuple

from storage.db.engine import Engine, Transaction
from storage.db.files import fsync_path
from storage.errors import Conflict, Failure
from storage.files import NO_SIGNATURE, file_signature, fsync, signature_without_ctime
from storage.folders.scan import STAGED_PREFIX, parents_of, prefix_of
from storage.folders.state import Folder

logger = logging.getLogger(__name__)

_RENAME = "renameatx_np" if sys.platform == "darwin" else "renameat2"
_rename = getattr(ctypes.CDLL(None), _RENAME, None)
_SWAP = 2
"""Linux's RENAME_EXCHANGE, and macOS's RENAME_SWAP."""
_NO_REPLACE = 4 if sys.platform == "darwin" else 1
"""macOS's RENAME_EXCL, and Linux's RENAME_NOREPLACE."""


class FileOperation(NamedTuple):
    """A replacement, removal or rename of a file that a commit requires: one row of the outbox."""

    key: str
    """The file's path. With a final slash, a directory that is removed if it is empty."""
    signature: str
    """The expected file signature. A file with any other is left unchanged."""
    staged: str | None = None
    """The path of the staged file that replaces the file. None removes the file."""
    moved_to: str | None = None
    """For a move, the new key. The file is removed only once the new file is in place."""
    rename_order: int | None = None
    """If set, the file itself is renamed to `moved_to`, in this order and after all the rest."""


class Outbox:
    """Records file operations in a transaction, and runs them after its commit."""

    def __init__(self, engine: Engine, identity: str) -> None:
        self._engine = engine
        self._identity = identity

    def new_hidden_path(self, folder: Folder, within: str) -> str:
        """Return a new, unique path for a staged file in the subfolder `within`."""
        return prefix_of(within) + self._prefix(folder) + secrets.token_hex(8)

    def filter_own(self, folder: Folder, staged: Iterable[str]) -> list[str]:
        """Keep the staged files of this database and collection. Others may share the folder."""
        prefix = self._prefix(folder)
        return [path for path in staged if Path(path).name.startswith(prefix)]

    async def add(
        self, transaction: Transaction, folder: Folder, operations: list[FileOperation]
    ) -> None:
        await transaction.execute_many(
            "INSERT INTO folder_outbox VALUES (?, ?, ?, ?, ?, ?)",
            [(folder.collection, *operation) for operation in operations],
        )

    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """Open a transaction for `clear`, which bypasses the writer's queue and its limits."""
        return self._engine.transaction()

    async def list_pending(
        self, folder: Folder, transaction: Transaction | None = None
    ) -> list[FileOperation]:
        rows = await (transaction or self._engine).fetch(
            """SELECT key, stamp, staged, moved_to, rename_order FROM folder_outbox
            WHERE collection = ? ORDER BY staged IS NULL, coalesce(rename_order, -1), key""",
            (folder.collection,),
        )
        return [FileOperation(*row) for row in rows]

    async def flush(self, folder: Folder, strays: Sequence[str] = ()) -> dict[str, str]:
        """Run the pending operations, and return by key why any was skipped.

        Call it between transactions. `strays` are staged files that a scan found, which are removed
        if no operation used them.
        """

        async def clear() -> None:
            async with self.transaction() as transaction:
                await self.clear(transaction, folder)

        return await self.flush_with(clear, folder, strays=strays)

    async def flush_with(
        self,
        clear: Callable[[], Awaitable[None]],
        folder: Folder,
        pending: Sequence[FileOperation] | None = None,
        strays: Sequence[str] = (),
    ) -> dict[str, str]:
        """Like `flush`, but `clear` commits the deletion of the operations once they have run.

        No transaction may add an operation for the folder before that. `pending` gives the
        operations, if they were listed already.
        """
        skipped: dict[str, str] = {}
        try:
            operations = await self.list_pending(folder) if pending is None else pending
            if not await asyncio.to_thread(folder.is_present):
                return {operation.key: "its folder is missing" for operation in operations}
            skipped = await asyncio.to_thread(self._run, folder, operations)
            await clear()
            staged = [operation.staged for operation in operations if operation.staged]
            await asyncio.to_thread(discard, folder.tree.root, [*staged, *strays])
            if strays:
                await asyncio.to_thread(_remove_emptied, folder.tree.root, operations)
        except (Failure, OSError) as error:
            logger.warning(
                "write-back to the files of %a will be retried later: %s", folder.collection, error
            )
        for key, reason in skipped.items():
            logger.warning("%a: the file %a was left unchanged: %s", folder.collection, key, reason)
        if skipped:
            folder.events.request_scan()
        return skipped

    async def clear(self, transaction: Transaction, folder: Folder) -> None:
        await transaction.execute(
            "DELETE FROM folder_outbox WHERE collection = ?", (folder.collection,)
        )

    def _run(self, folder: Folder, operations: Sequence[FileOperation]) -> dict[str, str]:
        skipped: dict[str, str] = {}
        root = Path(os.path.realpath(folder.tree.root))
        unsynced: list[str] = []
        for key, signature, staged, moved_to, rename_order in operations:
            path = root / key
            if staged:
                unsynced += parents_of(key)
            else:  # A moved file's new name must be on disk before its old one is removed.
                sync_folders(root, unsynced)
                unsynced = []
            try:
                if key.endswith("/"):
                    continue
                if moved_to and rename_order is not None:
                    rename(path, signature, root / moved_to)
                    continue
                if moved_to and (moved_to in skipped or not (root / moved_to).exists()):
                    raise Conflict(f"{moved_to!a} could not be created in its place")
                if Path(os.path.realpath(path)) != path:
                    raise _conflict_error()
                if staged:
                    path.parent.mkdir(parents=True, exist_ok=True)
                    replace(path, signature, root / staged)
                else:
                    aside = self.new_hidden_path(folder, key.rpartition("/")[0])
                    remove(path, signature, root / aside)
                    discard(root, [aside])
            except OSError as error:
                skipped[key] = str(error.strerror)
            except Conflict as conflict:
                skipped[key] = str(conflict)
        _remove_emptied(root, operations)
        targets = {
            parent for item in operations if item.moved_to for parent in parents_of(item.moved_to)
        }
        sources = {parent for item in operations for parent in parents_of(item.key)}
        sync_folders(root, targets)
        sync_folders(root, sources - targets)
        return skipped

    def _prefix(self, folder: Folder) -> str:
        owner = hashlib.sha256(f"{self._identity} {folder.collection}".encode()).hexdigest()
        return f"{STAGED_PREFIX}{owner[:12]}-"


def stage(
    path: Path,
    data: bytes,
    mode: int | None,
    original: os.stat_result | None,
    attributes: Mapping[str, bytes],
) -> None:
    """Write and sync a staged file, with a `mode` and the owner of the `original`, if given."""
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    descriptor = os.open(path, flags, 0o666 if mode is None else 0o600)
    with os.fdopen(descriptor, "wb") as file:
        if original:
            # Only root can give a file away, and some file systems have neither owners nor modes.
            for owner in ((-1, original.st_gid), (original.st_uid, -1)):
                with suppress(OSError):
                    os.fchown(descriptor, *owner)
            if sys.platform == "linux":
                for name, value in attributes.items():
                    with suppress(OSError):  # Only root can write some namespaces.
                        os.setxattr(descriptor, name, value)
        if mode is not None:
            with suppress(OSError):
                os.fchmod(descriptor, mode)
        file.write(data)
        file.flush()
        fsync(descriptor)


def discard(root: Path, staged: Iterable[str]) -> None:
    """Remove staged files. A later scan retries any that cannot be removed now."""
    for path in staged:
        with suppress(OSError):
            (root / path).unlink()


def sync_folders(root: Path, folders: Iterable[str]) -> None:
    """Sync folders to disk, without which a new file name may not survive a power failure.

    A subfolder comes before its parent, from which a staged file may have been moved into it.
    """
    for folder in sorted(set(folders), reverse=True):
        with suppress(OSError):  # Not every file system can sync a folder.
            if (path := root / folder).is_dir():
                fsync_path(path)


def replace(path: Path, signature: str, staged: Path) -> None:
    """Atomically replace a file with a staged one. Idempotent.

    Raises `Conflict` unless the file still has the expected signature.
    """
    current = _read_signature(path)
    if current not in (NO_SIGNATURE, signature) and (
        not staged.exists() or _is_same_file(staged, signature)
    ):
        return  # The file was already replaced, before a crash.
    if current != signature:
        raise _conflict_error()
    if signature == NO_SIGNATURE:
        _move_to_free_name(staged, path)
    elif _swap(path, staged):
        if not _is_same_file(staged, signature):
            _swap(path, staged)
            raise _conflict_error()
    elif _read_signature(path) == signature:
        staged.replace(path)
    else:
        raise _conflict_error()


def remove(path: Path, signature: str, aside: Path) -> None:
    """Move a file to `aside`, if it exists. Raises `Conflict` if its signature has changed."""
    if (current := _read_signature(path)) == NO_SIGNATURE:
        return
    if current != signature:
        raise _conflict_error()
    path.replace(aside)
    if not _is_same_file(aside, signature):
        _move_to_free_name(aside, path)
        raise _conflict_error()


def rename(path: Path, signature: str, new_path: Path) -> None:
    """Rename a file, if it still has the inode in its signature. Idempotent.

    Raises `Conflict` if the new name is taken, or if another file has replaced this one.
    """
    inode, at_old, at_new = (
        found.partition(" ")[0] for found in (signature, *map(_read_signature, (path, new_path)))
    )
    if not at_old or at_new == inode != at_old:
        return
    if at_old != inode or any(Path(os.path.realpath(end)) != end for end in (path, new_path)):
        raise _conflict_error()
    new_path.parent.mkdir(parents=True, exist_ok=True)
    _move_to_free_name(path, new_path)


def _remove_emptied(root: Path, operations: Iterable[FileOperation]) -> None:
    """Remove the directories that removals and renames have left empty, as git does."""
    root = Path(os.path.realpath(root))
    parents = {path for item in operations if not item.staged for path in parents_of(item.key)}
    for parent in sorted(parents - {""}, reverse=True):
        with suppress(OSError):
            if Path(os.path.realpath(path := root / parent)) == path:
                path.rmdir()


def _conflict_error() -> Conflict:
    return Conflict("another program changed it meanwhile")


def _move_to_free_name(hidden: Path, path: Path) -> None:
    """Rename a file into place. Raises `Conflict` if another file has taken the name."""
    if not _rename_with(_NO_REPLACE, hidden, path):
        if _read_signature(path) != NO_SIGNATURE:
            raise _conflict_error()
        hidden.replace(path)


def _swap(path: Path, staged: Path) -> bool:
    return _rename_with(_SWAP, path, staged)


def _rename_with(flag: int, source: Path, target: Path) -> bool:
    """Rename between absolute paths with a flag. False if that fails, as on network shares."""
    return bool(_rename and _rename(-1, bytes(source), -1, bytes(target), flag) == 0)


def _is_same_file(hidden: Path, signature: str) -> bool:
    """Whether the hidden file is the one that had that signature before it was renamed."""
    return signature_without_ctime(_read_signature(hidden)) == signature_without_ctime(signature)


def _read_signature(path: Path) -> str:
    try:
        return file_signature(os.lstat(path))
    except (FileNotFoundError, NotADirectoryError):
        return NO_SIGNATURE
