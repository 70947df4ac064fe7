"""Write-back: a write to a watched collection is rejected, or is applied to its file as well.

`WriteBackHook` takes part in every commit. It has `PathChecker` validate each target file, and
`WriteBack` stage the new contents. The transactional outbox then puts them in place.
"""

import asyncio
import os
import stat
import sys
import time
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from storage.analysis.translations import fold_lang
from storage.concurrency import wait_at_most
from storage.db.engine import Reader, Transaction
from storage.documents import (
    DOCUMENT_EXTENSIONS,
    KEEP,
    Author,
    Delete,
    Move,
    Put,
    SetExpiry,
    Update,
    Write,
    WriteResult,
)
from storage.errors import Conflict, Failure, Invalid, Unavailable
from storage.files import NO_SIGNATURE, Encoding, content_digest, file_signature
from storage.folders import outbox, state
from storage.folders.gitignore import IgnoreRules, is_hidden
from storage.folders.languages import LANGUAGE_AUTHOR, delete_markers
from storage.folders.outbox import FileOperation, Outbox, stage, sync_folders
from storage.folders.scan import FileTree, is_document, prefix_of
from storage.folders.state import WATCHER, Bindings, FileState, Folder, FolderState
from storage.options import StoreOptions
from storage.write import commit
from storage.write.prepare import PreparedWrite
from storage.write.writer import WriteHook, Writer

_Result = TypeVar("_Result", bound=WriteResult | Failure)

_MAX_NAME_BYTES = 255
_FIRST_SCAN_TIMEOUT_SECONDS = 10


class TargetFile(NamedTuple):
    """The file that a write would replace or create, as it is now."""

    folder: str
    """The file's nearest parent folder that exists."""
    status: os.stat_result | None = None
    """The file's status. None if the file does not exist yet."""
    encoding: Encoding = Encoding()
    digest: bytes | None = None
    attributes: Mapping[str, bytes] = {}
    """The file's extended attributes, which on Linux include its access control list."""


class PathChecker:
    """Checks that the documents of one commit can be written to their files. It blocks.

    It remembers the names that it has allowed, so that no two of them collide.
    """

    def __init__(self, tree: FileTree, file_states: Mapping[str, FileState]) -> None:
        self.targets: dict[str, TargetFile] = {}
        self._tree = tree
        self._file_states = file_states
        self._spellings: dict[str, defaultdict[str, set[str]]] = {}
        self._parent_folders: set[str] = set()

    @cached_property
    def _rules(self) -> IgnoreRules:
        return self._tree.ignore_rules()

    def check(self, key: str, *, moved_from: str | None = None) -> None:
        """Add a key to `targets`, or raise a `Failure` that says why it cannot be written.

        `moved_from` is the key that a move frees.
        """
        try:
            if key not in self.targets:
                self.targets[key] = self._check_path(key, moved_from)
        except OSError as error:
            raise Invalid(f"the file {key!r} cannot be written: {error.strerror}") from None
        except Failure as failure:
            raise type(failure)(f"the file {key!r} cannot be written: {failure}") from None

    def _check_path(self, key: str, moved_from: str | None) -> TargetFile:
        _check_key(key)
        folder, nearest, status = "", "", None
        for name in key.split("/"):
            path = prefix_of(folder) + name
            if ignored := self._rules.match_name(path, is_folder=path != key):
                raise Invalid(f"{ignored.reason}, so choose another key")
            status = self._status_of(path)
            self._claim(
                folder, name, exists=folder == nearest, is_new=not status, moved_from=moved_from
            )
            if path != key:
                if path in self.targets or (status and not stat.S_ISDIR(status.st_mode)):
                    raise Invalid(f"{path!r} is not a folder")
                self._parent_folders.add(path)
                folder, nearest = path, path if status else nearest
        if key in self._parent_folders:
            raise Invalid("it is a folder")
        for path in (nearest, key) if status else (nearest,):
            if not os.access(self._tree.root / path, os.W_OK):
                raise Invalid("it or its folder is read-only")
        return self._read_unchanged(key, nearest, exists=status is not None)

    def _status_of(self, path: str) -> os.stat_result | None:
        try:
            status = (self._tree.root / path).lstat()
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(status.st_mode):
            raise Invalid(f"{path!r} is a link, and nothing is written through one")
        return status

    def _claim(
        self, folder: str, name: str, *, exists: bool, is_new: bool, moved_from: str | None
    ) -> None:
        """Reserve a name in a folder, unless it matches another but for case or Unicode form."""
        if folder not in self._spellings:
            self._spellings[folder] = defaultdict(set)
            for child in (self._tree.root / folder).iterdir() if exists else ():
                self._spellings[folder][_fold_name(child.name)].add(child.name)
        variants = self._spellings[folder][_fold_name(name)]
        # If the file system treats both as one name, even a move between them is impossible.
        others = {prefix_of(folder) + other for other in variants} - {
            moved_from if is_new else None
        }
        if others and name not in variants:
            raise Conflict(
                f"{min(others)!a} exists, and some systems cannot tell the two names apart"
            )
        variants.add(name)

    def _read_unchanged(self, key: str, nearest: str, *, exists: bool) -> TargetFile:
        """Describe the target file. Raises `Conflict` if it has changed since its last sync."""
        file = self._tree.read(key) if exists else None
        file_state = self._file_states.get(key, FileState())
        if (file and file.digest) != file_state.digest:
            if file and file_state.problem:
                raise Conflict(
                    f"it is skipped until it is repaired on disk, since {file_state.problem}"
                )
            raise Conflict(
                "it has changed on disk since it was read, and nothing was changed here: "
                "read the document again in a moment, then retry"
            )
        if not file:
            return TargetFile(nearest)
        attributes = _extended_attributes(self._tree.root / key)
        return TargetFile(nearest, file.status, file.encoding, file.digest, attributes)


class _NewContent(NamedTuple):
    """The new content of a file."""

    body: bytes
    original: TargetFile
    """The file whose encoding and permissions the new one keeps."""


class WriteBack:
    """The file changes that one commit makes in one folder.

    Only the last state of each key matters, however many writes led to it.
    """

    def __init__(
        self,
        folder: Folder,
        targets: Mapping[str, TargetFile],
        outbox: Outbox,
    ) -> None:
        self.staged: list[str] = []
        self.positions: dict[str, list[int]] = defaultdict(list)
        """The change log positions of the changes to each file."""
        self._folder = folder
        self._targets = targets
        self._outbox = outbox
        self._contents: dict[str, _NewContent | None] = {}
        self._moved_to: dict[str, str] = {}

    def record(self, write: Write, result: WriteResult) -> None:
        if result.kind is None:
            return
        old_key, key = write.ref.key, result.document.key
        for affected in {old_key, key}:
            self.positions[affected].append(result.position)
        before = self._contents.get(old_key) or _NewContent(
            b"", self._targets.get(old_key) or TargetFile("")
        )
        if isinstance(write, Delete | Move) and old_key in self._targets:
            self._contents[old_key] = None
        if isinstance(write, Move):
            self._moved_to[old_key] = key
        if not isinstance(write, Delete):
            assert result.document.body is not None
            self._contents[key] = before._replace(body=result.document.body)

    def stage(self) -> tuple[list[FileOperation], dict[str, FileState | None]]:
        """Stage the new files, and return the outbox operations and new file states. Blocks."""
        root = self._folder.tree.root
        operations: list[FileOperation] = []
        file_states: dict[str, FileState | None] = {}
        for key, text in self._contents.items():
            target = self._targets[key]
            signature = file_signature(target.status) if target.status else NO_SIGNATURE
            if text is None:
                file_states[key] = None
                operations.append(FileOperation(key, signature, moved_to=self._successor_of(key)))
                continue
            data = text.original.encoding.encode(text.body.decode())
            if (digest := content_digest(data)) != target.digest:
                self.staged.append(
                    staged := self._outbox.new_hidden_path(self._folder, target.folder)
                )
                stage(root / staged, data, text.original.status, text.original.attributes)
                operations.append(FileOperation(key, signature, staged))
                # With no signature the watcher reads the file again, so the file on disk wins.
                file_states[key] = FileState(NO_SIGNATURE, digest)
        sync_folders(
            root,
            (self._targets[operation.key].folder for operation in operations if operation.staged),
        )
        return operations, file_states

    def _successor_of(self, key: str) -> str | None:
        new_key = self._moved_to.get(key)
        return new_key if new_key and self._contents.get(new_key) else None


class WriteBackHook(WriteHook):
    """The write hook that guards watched collections and writes their changes to the files."""

    def __init__(
        self,
        database: Reader,
        writer: Writer,
        bindings: Bindings,
        outbox: Outbox,
        options: StoreOptions,
    ) -> None:
        super().__init__(options)
        self._database = database
        self._writer = writer
        self._bindings = bindings
        self._outbox = outbox
        self._transaction_hooks = writer.transaction_hooks
        self._warnings: dict[int, str] = {}
        """Why a change was not written to its file, by position, until its result is returned."""

    async def before_write(self, collections: Iterable[str], author: Author) -> None:
        """Wait briefly for a folder's first scan, which every new owner process must make."""
        if author.writes_files and not all(folder.scanned.is_set() for folder in self._bindings):
            for folder in filter(None, map(self._bindings.get, set(collections))):
                remaining = folder.bound_at + _FIRST_SCAN_TIMEOUT_SECONDS - time.monotonic()
                await wait_at_most(remaining, folder.scanned.wait())

    async def before_purge(self, transaction: Transaction, collection: str, author: Author) -> None:
        if folder := self._bindings.get(collection):
            folder.check_writable(author)
            await self._bindings.drop(transaction, collection)
        await delete_markers(transaction, collection)

    async def after_restore(self) -> None:
        await self._bindings.load(self._database)

    async def recover(self, folder: Folder, staged: Sequence[str]) -> bool:
        """Run pending operations and remove stray staged files. Return whether there were any."""
        strays = self._outbox.filter_own(folder, staged)

        async def flush_after_commit(transaction: Transaction) -> None:
            self._transaction_hooks.on_commit(partial(self._outbox.flush, folder, strays))

        if is_needed := bool(strays or await self._outbox.list_pending(folder)):
            await self._writer.run(flush_after_commit)
        return is_needed

    async def apply(
        self, transaction: Transaction, writes: Sequence[PreparedWrite | Failure]
    ) -> list[WriteResult | Failure]:
        if not self._bindings:
            return await commit.apply(transaction, writes, self._options)
        admitted, watched = await self._admit(transaction, writes)
        results = await commit.apply(transaction, admitted, self._options)
        for folder, (folder_writes, write_back) in watched.items():
            for index, prepared in folder_writes.items():
                if isinstance(result := results[index], WriteResult):
                    write_back.record(prepared.write, result)
            await self._prepare(transaction, folder, write_back)
        return results

    async def check(
        self, database: Reader, writes: Sequence[PreparedWrite | Failure]
    ) -> list[WriteResult | Failure]:
        admitted, _ = await self._admit(database, writes)
        return await commit.check(database, admitted, self._options)

    async def dry_run(self, prepared: PreparedWrite, transaction: Transaction) -> None:
        """Raise the `Failure` with which write-back would reject the write, if any."""
        [admitted], _ = await self._admit(transaction, [prepared])
        if isinstance(admitted, Failure):
            raise admitted

    def with_warnings(self, results: list[_Result]) -> list[_Result]:
        """Add a warning to each committed result whose change was not written to its file."""
        return list(map(self._with_warning, results)) if self._warnings else results

    def _with_warning(self, result: _Result) -> _Result:
        if isinstance(result, WriteResult) and result.kind and result.position in self._warnings:
            return result._replace(warning=self._warnings.pop(result.position))
        return result

    async def _admit(
        self, database: Reader, writes: Sequence[PreparedWrite | Failure]
    ) -> tuple[
        list[PreparedWrite | Failure], dict[Folder, tuple[dict[int, PreparedWrite], WriteBack]]
    ]:
        """Check the writes to watched collections.

        Returns all the writes, with a `Failure` in place of each rejected one, and by folder and
        index the writes that may change a file.
        """
        admitted = list(writes)
        watched: dict[Folder, dict[int, PreparedWrite]] = defaultdict(dict)
        for index, prepared in enumerate(writes):
            if (
                isinstance(prepared, Failure)
                or prepared.author is WATCHER
                or prepared.author is LANGUAGE_AUTHOR
            ):
                continue
            if folder := self._bindings.get(prepared.write.ref.collection):
                if await _needs_no_write_back(database, prepared, folder):
                    admitted[index] = _with_file_language(folder, prepared)
                    continue
                try:
                    admitted[index] = prepared = _adapt_to_folder(prepared, folder)
                except Failure as failure:
                    admitted[index] = failure
                else:
                    _, key, lang = prepared.write.ref
                    if lang == folder.lang_of(key) and _affected_keys(prepared.write):
                        watched[folder][index] = prepared

        write_backs = {}
        for folder, folder_writes in watched.items():
            keys = {
                key for prepared in folder_writes.values() for key in _affected_keys(prepared.write)
            }
            file_states = await state.load(database, folder.collection, keys)
            checker = PathChecker(folder.tree, file_states)
            failures = await asyncio.to_thread(
                _check_targets, folder_writes, folder, file_states, checker
            )
            for index, rejection in failures.items():
                admitted[index] = rejection
            write_backs[folder] = folder_writes, WriteBack(folder, checker.targets, self._outbox)
        return admitted, write_backs

    async def _prepare(
        self, transaction: Transaction, folder: Folder, write_back: WriteBack
    ) -> None:
        async def flush() -> None:
            for key, reason in (await self._outbox.flush(folder)).items():
                warning = f"not written to {key!r}: the file on disk takes precedence: {reason}"
                for position in write_back.positions.get(key, ()):
                    self._warnings.setdefault(position, warning)

        self._transaction_hooks.on_rollback(
            partial(asyncio.to_thread, outbox.discard, folder.tree.root, write_back.staged)
        )
        try:
            operations, file_states = await asyncio.to_thread(write_back.stage)
        except OSError as error:
            raise Unavailable(
                f"cannot write in the folder of {folder.collection!r}, and nothing was changed: "
                f"{error.strerror}"
            ) from None
        await state.save(transaction, folder.collection, file_states)
        await self._outbox.add(transaction, folder, operations)
        if operations:
            self._transaction_hooks.on_commit(flush)


def _extended_attributes(path: Path) -> dict[str, bytes]:
    attributes = {}
    if sys.platform == "linux":  # Python has extended attributes only on Linux.
        with suppress(OSError):
            for name in os.listxattr(path):
                attributes[name] = os.getxattr(path, name)
    return attributes


def _check_key(key: str) -> None:
    names = key.split("/")
    if is_hidden(key):
        raise Invalid(
            "a key is a path within the folder, no part of which is empty or starts with ."
        )
    if not is_document(key):
        raise Invalid(f"its name must end in one of {', '.join(DOCUMENT_EXTENSIONS)}")
    if any(len(name.encode()) > _MAX_NAME_BYTES for name in names):
        raise Invalid(f"a part of its path is longer than {_MAX_NAME_BYTES} bytes")


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()


def _adapt_to_folder(prepared: PreparedWrite, folder: Folder) -> PreparedWrite:
    """Return the write in its file's language. Raises a `Failure` if no file could hold it."""
    write = prepared.write
    folder.check_writable(prepared.author)
    if isinstance(write, Put | Update | SetExpiry) and isinstance(write.ttl, int):
        raise Invalid(
            f"a document in {folder.collection!r} lasts as long as its file: leave out ttl"
        )
    if isinstance(write, Move) and folder.state is FolderState.SCANNING:
        raise Unavailable(
            f"the folder of {folder.collection!r} is still being read, so a move would miss links "
            "that it must correct, and nothing was changed: try again shortly"
        )
    if isinstance(write, Put):
        lang = folder.lang_of(write.ref.key)
        if fold_lang(write.ref.lang or lang) not in (fold_lang(folder.lang), fold_lang(lang)):
            raise Invalid(
                f"the file {write.ref.key!r} of {folder.collection!r} is in {lang!r}: "
                "leave out lang"
            )
        write = replace(write, ref=write.ref._replace(lang=lang))
    elif isinstance(write, Move) and write.ref.lang in (None, folder.lang_of(write.ref.key)):
        write = replace(write, new_lang=folder.lang_of(write.new_key))
    return _with_file_language(folder, prepared._replace(write=write))


def _with_file_language(folder: Folder, prepared: PreparedWrite) -> PreparedWrite:
    if prepared.write.ref.lang is not None:
        return prepared
    ref = prepared.write.ref._replace(lang=folder.lang_of(prepared.write.ref.key))
    return prepared._replace(write=replace(prepared.write, ref=ref))


async def _needs_no_write_back(database: Reader, prepared: PreparedWrite, folder: Folder) -> bool:
    """Whether the write deletes or purges a document with no file, as no file change could."""
    if prepared.author.writes_files or not isinstance(prepared.write, Delete):
        return False
    _, key, lang = prepared.write.ref
    if lang not in (None, folder.lang_of(key)):
        return True
    file_states = await state.load(database, folder.collection, [key])
    return file_states.get(key, state.FileState()).digest is None


def _affected_keys(write: Write) -> tuple[str, ...]:
    """Return the keys whose files the write may change."""
    if isinstance(write, Move):
        return write.ref.key, write.new_key
    if isinstance(write, Delete) or (isinstance(write, Put | Update) and write.text is not KEEP):
        return (write.ref.key,)
    return ()


def _check_targets(
    writes: dict[int, PreparedWrite],
    folder: Folder,
    file_states: dict[str, state.FileState],
    checker: PathChecker,
) -> dict[int, Failure]:
    if not folder.is_present():
        absent = f"the folder of {folder.collection!r} is missing, or has yet to be read"
        return dict.fromkeys(writes, Unavailable(f"{absent}, and nothing was changed"))
    failures: dict[int, Failure] = {}
    for index, prepared in writes.items():
        write, key = prepared.write, prepared.write.ref.key
        # A document from before the binding may have no file, nor a key that could name one.
        has_file = file_states.get(key, state.FileState()).digest is not None
        try:
            if has_file or isinstance(write, Put | Update):
                checker.check(key)
            if isinstance(write, Move):
                checker.check(write.new_key, moved_from=key)
        except Failure as failure:
            failures[index] = failure
    return failures
