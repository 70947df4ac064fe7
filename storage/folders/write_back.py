"""Write-back: checking and staging the files that one commit changes in a watched folder."""

import asyncio
import stat
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import orjson

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Transaction
from storage.documents import (
    Delete,
    FileFormat,
    Move,
    Put,
    WriteResult,
)
from storage.errors import Failure, Unavailable
from storage.files import NO_SIGNATURE, Encoding, content_digest, file_signature
from storage.folders import attachments, outbox, state
from storage.folders.outbox import FileOperation, Outbox, stage, sync_folders
from storage.folders.path_checks import PathChecker, TargetFile, affected_keys, removed_keys
from storage.folders.state import FileState, Folder
from storage.write.attachments import PreparedFolderMove
from storage.write.prepare import PreparedWrite


class _NewContent(NamedTuple):
    """The new content of a file."""

    body: bytes
    original: TargetFile
    """The file whose encoding and permissions the new one keeps."""
    restored: FileFormat | None = None
    """The format of a deleted file that comes back, which overrides the original's."""

    @property
    def file_format(self) -> FileFormat | None:
        """The format of the file, or None for a new file with the default one."""
        if self.restored or not (status := self.original.status):
            return self.restored
        return FileFormat(*self.original.encoding, stat.S_IMODE(status.st_mode))


class WriteBack:
    """The file changes that one commit makes in one folder.

    Only the last state of each key matters, however many writes led to it.
    """

    def __init__(self, folder: Folder, outbox: Outbox) -> None:
        self.writes: dict[int, PreparedWrite] = {}
        """The writes that may change a file, by their index in the commit."""
        self.folder_moves: list[PreparedFolderMove] = []
        self.renames: list[FileOperation] = []
        self.old_formats: dict[int, str] = {}
        """The formats that undo needs, by the index of the write that replaced each."""
        self.staged: list[str] = []
        self.indexes: dict[str, list[int]] = defaultdict(list)
        """The indexes of the writes that change each file."""
        self.operations: list[FileOperation] = []
        self.file_states: dict[str, FileState | None] = {}
        self._folder = folder
        self._targets: Mapping[str, TargetFile] = {}
        self._outbox = outbox
        self._contents: dict[str, _NewContent | None] = {}
        self._moved_to: dict[str, str] = {}

    async def check(self, database: Reader) -> dict[int, Failure]:
        """Return the writes that cannot be made, and raise if a folder move cannot."""
        keys = {key for item in self.writes.values() for key in affected_keys(item.write)}
        file_states = await state.load(database, self._folder.collection, keys)
        return await asyncio.to_thread(self._check_files, file_states)

    def _check_files(self, file_states: Mapping[str, FileState]) -> dict[int, Failure]:
        if not self._folder.is_present():
            absent = Unavailable(
                f"the folder of {self._folder.collection!r} is missing, or has yet to be read, "
                "and nothing was changed"
            )
            if self.folder_moves:
                raise absent
            return dict.fromkeys(self.writes, absent)
        renames = [rename for prepared in self.folder_moves for rename in prepared.move.renames]
        writes = {index: prepared.write for index, prepared in self.writes.items()}
        checker = PathChecker(
            self._folder.tree, file_states, removed_keys(writes.values(), renames)
        )
        self._targets = checker.targets
        failures = checker.check_writes(writes)
        for order, (key, new_key, _) in enumerate(() if failures else renames):
            if status := checker.check_rename(key, new_key):
                operation = FileOperation(key, file_signature(status), None, new_key, order)
                self.renames.append(operation)
        return failures

    async def stage(self, results: Sequence[WriteResult | Failure]) -> None:
        """Stage the files for the results of the commit, and set `operations` and `file_states`."""
        await map_cooperatively(lambda index: self._record(index, results[index]), self.writes)
        try:
            self.operations, self.file_states = await asyncio.to_thread(self._stage_files)
        except OSError as error:
            raise Unavailable(
                f"cannot write in the folder of {self._folder.collection!r}, and nothing was "
                f"changed: {error.strerror}"
            ) from None

    async def discard(self) -> None:
        await asyncio.to_thread(outbox.discard, self._folder.tree.root, self.staged)

    async def save(
        self, transaction: Transaction, results: Sequence[WriteResult | Failure]
    ) -> None:
        """Record the staged changes in the transaction whose writes had these results."""
        collection = self._folder.collection
        await state.save(transaction, collection, self.file_states)
        await transaction.execute_many(
            "UPDATE changes SET old_file_format = ? WHERE position = ?",
            [(old, position_of(results[index])) for index, old in self.old_formats.items()],
        )
        renames = [(rename.key, rename.moved_to or "") for rename in self.renames]
        await attachments.save_renames(transaction, collection, renames)
        await self._outbox.add(transaction, self._folder, self.operations)

    def _record(self, index: int, result: WriteResult | Failure) -> None:
        if isinstance(result, Failure) or result.kind is None:
            return
        write = self.writes[index].write
        old_key, key = write.ref.key, result.document.key
        for affected in {old_key, key}:
            self.indexes[affected].append(index)
        before = self._contents.get(old_key) or _NewContent(
            b"", self._targets.get(old_key) or TargetFile("")
        )
        restored = write.file_format if isinstance(write, Put) else None
        if (restored or isinstance(write, Delete)) and (old_format := before.file_format):
            self.old_formats[index] = orjson.dumps(tuple(old_format)).decode()
        if isinstance(write, Delete | Move) and old_key in self._targets:
            self._contents[old_key] = None
        if isinstance(write, Move):
            self._moved_to[old_key] = key
        if not isinstance(write, Delete):
            assert result.document.body is not None
            self._contents[key] = before._replace(
                body=result.document.body, restored=restored or before.restored
            )

    def _stage_files(self) -> tuple[list[FileOperation], dict[str, FileState | None]]:
        """Stage the new files, and return the outbox operations and new file states. Blocks."""
        root = self._folder.tree.root
        directories = (path for item in self.folder_moves for path in item.move.directories)
        operations = [FileOperation(f"{path}/", NO_SIGNATURE) for path in directories]
        file_states: dict[str, FileState | None] = {}
        for key, text in self._contents.items():
            target = self._targets[key]
            signature = file_signature(target.status) if target.status else NO_SIGNATURE
            if text is None:
                file_states[key] = None
                operations.append(FileOperation(key, signature, moved_to=self._successor_of(key)))
                continue
            name, has_bom, mode = text.file_format or (*Encoding(), None)
            data = Encoding(name, has_bom).encode(text.body.decode())
            if (digest := content_digest(data)) != target.digest:
                self.staged.append(
                    staged := self._outbox.new_hidden_path(self._folder, target.folder)
                )
                stage(root / staged, data, mode, text.original.status, text.original.attributes)
                operations.append(FileOperation(key, signature, staged))
                # With no signature the watcher reads the file again, so the file on disk wins.
                file_states[key] = FileState(NO_SIGNATURE, digest)
        sync_folders(
            root,
            (self._targets[operation.key].folder for operation in operations if operation.staged),
        )
        return operations + self.renames, file_states

    def _successor_of(self, key: str) -> str | None:
        new_key = self._moved_to.get(key)
        return new_key if new_key and self._contents.get(new_key) else None


def position_of(result: WriteResult | Failure) -> int:
    assert isinstance(result, WriteResult)
    return result.position
