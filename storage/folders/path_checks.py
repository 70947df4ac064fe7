"""The checks that write-back makes of each path before it changes a file. They block."""

import os
import stat
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from storage.documents import DOCUMENT_EXTENSIONS, KEEP, Delete, Move, Put, Update, Write
from storage.errors import Conflict, Failure, Invalid
from storage.files import Encoding
from storage.folders.gitignore import IgnoreRules, is_hidden
from storage.folders.scan import FileTree, is_document, prefix_of
from storage.folders.state import FileState
from storage.write.attachments import Rename

_MAX_NAME_BYTES = 255
_READ_ONLY = "it or its folder is read-only"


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

    def __init__(
        self, tree: FileTree, file_states: Mapping[str, FileState], removed: Set[str]
    ) -> None:
        """`removed` has the key of every file that the commit deletes or moves away."""
        self.targets: dict[str, TargetFile] = {}
        self.freed: set[str] = set()
        """The keys that the writes checked so far have removed."""
        self._removed = removed
        self._renamed: dict[str, os.stat_result | None] = {}
        self._tree = tree
        self._file_states = file_states
        self._spellings: dict[str, defaultdict[str, set[str]]] = {}
        self._parent_folders: set[str] = set()

    @cached_property
    def _rules(self) -> IgnoreRules:
        return self._tree.ignore_rules()

    def check(self, key: str) -> None:
        """Add a key to `targets`, or raise a `Failure` that says why it cannot be written."""
        with _explained(f"the file {key!r} cannot be written"):
            if key not in self.targets:
                if not is_hidden(key) and not is_document(key):
                    raise Invalid(f"its name must end in one of {', '.join(DOCUMENT_EXTENSIONS)}")
                nearest, status = self._check_path(key)
                if status and not os.access(self._tree.root / key, os.W_OK):
                    raise Invalid(_READ_ONLY)
                self.targets[key] = self._read_unchanged(key, nearest, exists=status is not None)
        self.freed.discard(key)

    def check_writes(self, writes: Mapping[int, Write]) -> dict[int, Failure]:
        """Check writes in order, and return the failures under the same indexes."""
        failures: dict[int, Failure] = {}
        for index, write in writes.items():
            try:
                self._check_write(write)
            except Failure as failure:
                failures[index] = failure
        return failures

    def check_rename(self, key: str, new_key: str) -> os.stat_result | None:
        """Return the status of an attachment that can be renamed, or None if it has no file."""
        with _explained("an attachment cannot be moved"):
            status = self._renamed[key] if key in self._renamed else self._check_path(key)[1]
            self.freed.add(key)
            _, occupant = self._check_path(new_key)
            if self._renamed.get(new_key, occupant):
                raise Conflict(f"{new_key!r} exists, and a move never replaces")
        self._renamed[key], self._renamed[new_key] = None, status
        self.freed.discard(new_key)
        return status

    def _check_write(self, write: Write) -> None:
        key = write.ref.key
        # A document from before the binding may have no file, nor a key that could name one.
        has_file = self._file_states.get(key, FileState()).digest is not None
        if has_file or isinstance(write, Put | Update):
            self.check(key)
        if isinstance(write, Delete | Move):
            self.freed.add(key)
        if isinstance(write, Move):
            try:
                self.check(write.new_key)
            except Failure:
                self.freed.discard(key)
                raise

    def _check_path(self, key: str) -> tuple[str, os.stat_result | None]:
        """Return a file's nearest parent folder that exists, and its own status."""
        _check_key(key)
        folder, nearest, status = "", "", None
        for name in key.split("/"):
            path = prefix_of(folder) + name
            if ignored := self._rules.match_name(path, is_folder=path != key):
                raise Invalid(f"{ignored.reason}, so choose another key")
            status = self._status_of(path)
            self._claim(folder, name, exists=folder == nearest, is_new=not status)
            if path != key:
                if path in self.targets or (status and not stat.S_ISDIR(status.st_mode)):
                    raise Invalid(f"{path!r} is not a folder")
                self._parent_folders.add(path)
                folder, nearest = path, path if status else nearest
        if key in self._parent_folders:
            raise Invalid("it is a folder")
        if not os.access(self._tree.root / nearest, os.W_OK):
            raise Invalid(_READ_ONLY)
        return nearest, status

    def _status_of(self, path: str) -> os.stat_result | None:
        try:
            status = (self._tree.root / path).lstat()
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(status.st_mode):
            raise Invalid(f"{path!r} is a link, and nothing is written through one")
        return status

    def _claim(self, folder: str, name: str, *, exists: bool, is_new: bool) -> None:
        """Reserve a name in a folder, unless it matches another but for case or Unicode form."""
        if folder not in self._spellings:
            self._spellings[folder] = defaultdict(set)
            for child in (self._tree.root / folder).iterdir() if exists else ():
                self._spellings[folder][_fold_name(child.name)].add(child.name)
        variants = self._spellings[folder][_fold_name(name)]
        if name in variants:
            return
        others = {prefix_of(folder) + other for other in variants}
        # If the file system treats both as one name, even a move between them is impossible.
        if others := {other for other in others if not (is_new and self._is_vacated(other))}:
            raise Conflict(
                f"{min(others)!a} exists, and some systems cannot tell the two names apart"
            )
        variants.add(name)

    def _is_vacated(self, path: str) -> bool:
        """Whether a path is a removed file, or a folder whose files the commit removes."""
        if not (self._tree.root / path).is_dir():
            return path in self.freed
        files = self._tree.list_all_files(path)
        return bool(files) and files <= self._removed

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


def affected_keys(write: Write) -> tuple[str, ...]:
    """Return the keys whose files the write may change."""
    if isinstance(write, Move):
        return write.ref.key, write.new_key
    if isinstance(write, Delete) or (isinstance(write, Put | Update) and write.text is not KEEP):
        return (write.ref.key,)
    return ()


def removed_keys(writes: Iterable[Write], renames: Iterable[Rename]) -> set[str]:
    """Return the keys of the files that are deleted or moved away."""
    removed = {write.ref.key for write in writes if isinstance(write, Delete | Move)}
    return removed.union(rename.old_key for rename in renames)


@contextmanager
def _explained(problem: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Invalid(f"{problem}: {error.strerror}") from None
    except Failure as failure:
        raise type(failure)(f"{problem}: {failure}") from None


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
    if any(len(name.encode()) > _MAX_NAME_BYTES for name in names):
        raise Invalid(f"a part of its path is longer than {_MAX_NAME_BYTES} bytes")


def _fold_name(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
