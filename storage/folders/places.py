"""Whether a document may be written to its file, and what that file is like. It all blocks."""

import os
import stat
import sys
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from storage.documents import MARKDOWN_EXTENSIONS
from storage.errors import Conflict, Failure, Invalid
from storage.files import Encoding
from storage.folders.ignoring import IgnoreRules, is_hidden
from storage.folders.ledger import Entry
from storage.folders.tree import Tree, is_markdown, prefix_of

_MAX_NAME_BYTES = 255


class Place(NamedTuple):
    folder: str
    """The nearest one on the way that exists."""
    status: os.stat_result | None = None
    """None if there is no file yet."""
    encoding: Encoding = Encoding()
    digest: bytes | None = None
    attributes: Mapping[str, bytes] = {}
    """The file's extended attributes, which on Linux include its access control list."""


class Inspector:
    """For one commit. It remembers the names that it allows, so that no two collide."""

    def __init__(self, tree: Tree, entries: Mapping[str, Entry]) -> None:
        self.places: dict[str, Place] = {}
        self._tree = tree
        self._entries = entries
        self._spellings: dict[str, defaultdict[str, set[str]]] = {}
        self._on_the_way: set[str] = set()

    @cached_property
    def _rules(self) -> IgnoreRules:
        return self._tree.ignore_rules()

    def inspect(self, key: str, *, leaving: str | None = None) -> None:
        """Raises a `Failure` that says why not. `leaving` is the key that a move frees."""
        try:
            if key not in self.places:
                self.places[key] = self._place_of(key, leaving)
        except OSError as error:
            raise Invalid(f"the file {key!r} cannot be written: {error.strerror}") from None
        except Failure as failure:
            raise type(failure)(f"the file {key!r} cannot be written: {failure}") from None

    def _place_of(self, key: str, leaving: str | None) -> Place:
        _check_spelling(key)
        folder, nearest, status = "", "", None
        for name in key.split("/"):
            path = prefix_of(folder) + name
            if ignored := self._rules.match_name(path, is_folder=path != key):
                raise Invalid(f"{ignored.reason}, so choose another key")
            status = self._status_of(path)
            self._claim(folder, name, exists=folder == nearest, is_new=not status, leaving=leaving)
            if path != key:
                if path in self.places or (status and not stat.S_ISDIR(status.st_mode)):
                    raise Invalid(f"{path!r} is not a folder")
                self._on_the_way.add(path)
                folder, nearest = path, path if status else nearest
        if key in self._on_the_way:
            raise Invalid("it is a folder")
        for path in (nearest, key) if status else (nearest,):
            if not os.access(self._tree.root / path, os.W_OK):
                raise Invalid("it or its folder is read-only")
        return self._as_last_read(key, nearest, exists=status is not None)

    def _status_of(self, path: str) -> os.stat_result | None:
        try:
            status = (self._tree.root / path).lstat()
        except FileNotFoundError:
            return None
        if stat.S_ISLNK(status.st_mode):
            raise Invalid(f"{path!r} is a link, and nothing is written through one")
        return status

    def _claim(
        self, folder: str, name: str, *, exists: bool, is_new: bool, leaving: str | None
    ) -> None:
        if folder not in self._spellings:
            self._spellings[folder] = defaultdict(set)
            for each in (self._tree.root / folder).iterdir() if exists else ():
                self._spellings[folder][_folded(each.name)].add(each.name)
        alike = self._spellings[folder][_folded(name)]
        # Where the file system takes both for one name, not even a move can go between them.
        others = {prefix_of(folder) + each for each in alike} - {leaving if is_new else None}
        if others and name not in alike:
            raise Conflict(
                f"{min(others)!a} exists, and some systems cannot tell the two names apart"
            )
        alike.add(name)

    def _as_last_read(self, key: str, nearest: str, *, exists: bool) -> Place:
        file = self._tree.read(key) if exists else None
        entry = self._entries.get(key, Entry())
        if (file and file.digest) != entry.digest:
            if file and entry.problem:
                raise Conflict(f"it is skipped until it is mended on disk, since {entry.problem}")
            raise Conflict(
                "it has changed on disk since it was read, and nothing was changed here: "
                "read the document again in a moment, then retry"
            )
        if not file:
            return Place(nearest)
        attributes = _extended_attributes(self._tree.root / key)
        return Place(nearest, file.status, file.encoding, file.digest, attributes)


def _extended_attributes(path: Path) -> dict[str, bytes]:
    attributes = {}
    if sys.platform == "linux":  # Python offers them nowhere else.
        with suppress(OSError):
            for name in os.listxattr(path):
                attributes[name] = os.getxattr(path, name)
    return attributes


def _check_spelling(key: str) -> None:
    names = key.split("/")
    if is_hidden(key):
        raise Invalid(
            "a key is a path within the folder, no part of which is empty or starts with ."
        )
    if not is_markdown(key):
        raise Invalid(f"its name must end in one of {', '.join(MARKDOWN_EXTENSIONS)}")
    if any(len(name.encode()) > _MAX_NAME_BYTES for name in names):
        raise Invalid(f"a part of its path is longer than {_MAX_NAME_BYTES} bytes")


def _folded(name: str) -> str:
    return unicodedata.normalize("NFD", name).casefold()
