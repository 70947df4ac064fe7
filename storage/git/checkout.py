"""Write the files of a commit to a directory, without git's hooks, filters or attributes."""

import asyncio
import hashlib
import logging
import os
import stat
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from errno import EEXIST, EILSEQ, EINVAL, ELOOP, ENAMETOOLONG, ENOTDIR
from functools import partial
from itertools import takewhile
from pathlib import Path

from storage.attachments import media_type_of
from storage.git import objects
from storage.git.objects import FILE_MODE, LINK_MODE, SUBMODULE_MODE, Entry, Tree
from storage.git.program import Git, RepositoryTooLarge

logger = logging.getLogger(__name__)

_IGNORE_FILE = ".gitignore"
_MAX_BATCH_BYTES = 4 * 2**20
_MAX_BATCH_FILES = 256
_BLOCK_BYTES = 4096
"""What a file or a folder is taken to need on disk, besides its content."""
_BAD_NAME_ERRORS = (EEXIST, EILSEQ, EINVAL, ELOOP, ENAMETOOLONG, ENOTDIR)


class Checkout:
    """The files under one prefix of a repository, and the rule and site files above it.

    No hidden name but `.gitignore` is written, which rules out `.git` and `..`, and nothing is
    written through a link. A submodule is an empty file, so that no key can name a file inside it.
    A file over `max_bytes` is sparse, unless it is an attachment: only its size is ever read.
    """

    def __init__(
        self,
        git: Git,
        top: Path,
        prefix: str,
        max_bytes: int,
        *,
        max_total_bytes: int,
        siblings: Container[str],
    ) -> None:
        """`siblings` are further files to write, by their paths from the prefix's parent folder."""
        self._max_total_bytes = max_total_bytes
        self._siblings = siblings
        self._sizes: dict[str, int] = {}
        """The size of each blob that was last selected, by its ID."""
        self._git = git
        self._max_bytes = max_bytes
        self._top = top
        self._root = top / prefix
        self._prefix = prefix
        self._on_disk: Tree | None = None
        """None until the files have been hashed, since a crash may have left them in any state."""

    async def update(self, tree: Tree) -> None:
        """Make the directory match a tree. Only the files that differ are written.

        Raises `RepositoryTooLarge`, and changes nothing, if the files would exceed their limit.
        """
        id_length = len(next(iter(tree.values()), Entry("", "")).id)
        wanted = await asyncio.to_thread(self._select, tree, id_length)
        empty = objects.blob_id(b"", id_length)
        ids, known = {entry.id for entry in wanted.values()}, self._sizes | {empty: 0}
        self._sizes = {object_id: known[object_id] for object_id in ids & known.keys()}
        self._sizes |= await objects.read_blob_sizes(self._git, ids - known.keys())
        await asyncio.to_thread(self._check_size, wanted)
        on_disk, self._on_disk = self._on_disk, None
        if on_disk is None or not await asyncio.to_thread(self._root.is_dir):
            on_disk = await asyncio.to_thread(self._hash_files, id_length)
        outdated = [path for path, entry in on_disk.items() if wanted.get(path) != entry]
        await asyncio.to_thread(self._remove, outdated)
        missing = {path: entry for path, entry in wanted.items() if on_disk.get(path) != entry}
        await self._write({path: entry for path, entry in missing.items() if entry.id != empty})
        await asyncio.to_thread(
            self._append,
            [(path, FILE_MODE, b"", 0) for path in missing if missing[path].id == empty],
        )
        await asyncio.to_thread(self._root.mkdir, parents=True, exist_ok=True)
        self._on_disk = wanted

    def _select(self, tree: Tree, id_length: int) -> Tree:
        selected, parent = {}, "".join(self._prefix.removesuffix("/").rpartition("/")[:2])
        for path, entry in tree.items():
            folder, _, name = path.rpartition("/")
            is_rule_file = name == _IGNORE_FILE and entry.is_file
            if path.startswith(self._prefix):
                *folders, _ = path.removeprefix(self._prefix).split("/")
                names = folders if is_rule_file else [*folders, name]
                if any(part[:1] in ("", ".") for part in names):
                    continue
            elif not (
                (is_rule_file and self._prefix.startswith(folder and f"{folder}/"))
                or (
                    entry.is_file
                    and path.startswith(parent)
                    and path[len(parent) :] in self._siblings
                )
            ):
                continue
            if entry.mode == SUBMODULE_MODE:
                entry = Entry(FILE_MODE, objects.blob_id(b"", id_length))
            selected[path] = entry if entry.mode == LINK_MODE else Entry(FILE_MODE, entry.id)
        return {path: entry for path, entry in selected.items() if not path.startswith("/")}

    def _check_size(self, tree: Tree) -> None:
        """A small clone can hold a huge tree, since git compresses files and stores each once."""
        total, folders = 0, {""}
        for path, entry in tree.items():
            size = self._sizes[entry.id]
            total += _BLOCK_BYTES + (0 if self._is_sparse(path, size) else size)
            folder = path
            while (
                total <= self._max_total_bytes
                and (folder := folder.rpartition("/")[0]) not in folders
            ):
                folders.add(folder)
                total += _BLOCK_BYTES
            if total > self._max_total_bytes:
                raise RepositoryTooLarge("files", self._max_total_bytes)

    def _is_sparse(self, path: str, size: int) -> bool:
        return size > self._max_bytes and not media_type_of(path)

    def _hash_files(self, id_length: int) -> Tree:
        found, pending = {}, [self._top]
        while pending:
            for path in pending.pop().iterdir():
                status, key = path.lstat(), path.relative_to(self._top).as_posix()
                if stat.S_ISLNK(status.st_mode):
                    target = os.readlink(bytes(path))  # noqa: PTH115 - it would normalize
                    found[key] = Entry(LINK_MODE, objects.blob_id(target, id_length))
                elif stat.S_ISREG(status.st_mode):
                    with path.open("rb") as file:
                        new_hash = partial(objects.new_blob_hash, status.st_size, id_length)
                        digest = hashlib.file_digest(file, new_hash)
                    found[key] = Entry(FILE_MODE, digest.hexdigest())
                elif path != self._git.directory:
                    pending.append(path)
        return found

    def _remove(self, paths: Iterable[str]) -> None:
        for path in map(self._top.joinpath, paths):
            with suppress(OSError):  # The file was never written, or its folder has others.
                if _is_real(path.parent):
                    path.unlink()
                    for folder in takewhile(self._root.__ne__, path.parents):
                        folder.rmdir()

    async def _write(self, entries: Mapping[str, Entry]) -> None:
        if not entries:
            return
        batch: list[tuple[str, str, bytes, int]] = []
        batch_bytes = 0
        ids = objects.batch_input(entry.id for entry in entries.values())
        async with self._git.stream("cat-file", "--batch", stdin=ids) as output:
            for path, entry in entries.items():
                offset, size = 0, await objects.read_blob_size(output)
                is_sparse = self._is_sparse(path, size)
                if is_sparse and entry.mode == FILE_MODE:
                    batch += [(path, FILE_MODE, b"", 0), (path, FILE_MODE, b"\0", size - 1)]
                async for chunk in objects.read_blob(output, size):
                    if is_sparse:
                        continue
                    batch.append((path, entry.mode, chunk, offset))
                    offset, batch_bytes = offset + len(chunk), batch_bytes + len(chunk)
                    if batch_bytes > _MAX_BATCH_BYTES or len(batch) == _MAX_BATCH_FILES:
                        await asyncio.to_thread(self._append, batch)
                        batch, batch_bytes = [], 0
        await asyncio.to_thread(self._append, batch)

    def _append(self, chunks: Iterable[tuple[str, str, bytes, int]]) -> None:
        """Write chunks, each given with its file's path and mode, and its offset."""
        for key, mode, chunk, offset in chunks:
            path = self._top / key
            try:
                if not _is_real(path.parent):
                    raise ValueError("its folder is also a link")
                path.parent.mkdir(parents=True, exist_ok=True)
                if mode == LINK_MODE:
                    path.symlink_to(os.fsdecode(chunk))
                    continue
                flags = os.O_WRONLY | os.O_NOFOLLOW | (0 if offset else os.O_CREAT | os.O_EXCL)
                with os.fdopen(os.open(path, flags, 0o666), "wb") as file:
                    file.seek(offset)
                    file.write(chunk)
            except (OSError, ValueError) as error:
                # A missing file would delete its document, so only a bad name may be skipped.
                if isinstance(error, OSError) and error.errno not in _BAD_NAME_ERRORS:
                    raise
                logger.warning("%a cannot be checked out: %s", key, error)


def _is_real(folder: Path) -> bool:
    return Path(os.path.realpath(folder)) == folder
