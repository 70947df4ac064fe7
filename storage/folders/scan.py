"""List and read the files under a folder, Markdown by default. Every method blocks."""

import copy
import os
import stat
import sys
from collections.abc import Callable, Iterator, Set
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Event

from storage.attachments import media_type_of
from storage.db.file_locks import SIDE_SUFFIXES, side_path
from storage.documents import DOCUMENT_EXTENSIONS, check_name
from storage.errors import Failure, Invalid, TooLarge
from storage.files import NO_SIGNATURE, TextFile, decode_file, file_signature
from storage.folders import gitignore
from storage.folders.gitignore import IgnoreRules
from storage.supervisor import heartbeat

STAGED_PREFIX = ".mddbd-"
"""The prefix of a staged file: one that is waiting to replace another."""

Identity = tuple[int, int]
"""The device and inode of a folder."""

_MAX_GIT_FILE_BYTES = 16 * 2**20

# Closing any descriptor of one of these would drop the locks that the process has on it.
_DATABASE_SUFFIXES = ("", *SIDE_SUFFIXES)


@dataclass(slots=True)
class Listing:
    """The result of a scan. Paths are relative to the root, with `/`. A file's path is its key."""

    signatures: dict[str, str] = field(default_factory=dict)
    """The file signature of each selected file."""
    attachments: set[str] = field(default_factory=set)
    """The files that would be attachments if a document linked to them."""
    errors: dict[str, str] = field(default_factory=dict)
    """Why each of these paths could not be examined. Nothing is known about what is under it."""
    folders: set[str] = field(default_factory=set)
    linked_files: set[str] = field(default_factory=set)
    """The symbolic links, including those ignored for their target, since that can change."""
    linked_folders: list[str] = field(default_factory=list)
    staged: list[str] = field(default_factory=list)
    ignored_count: int = 0
    """How many folders and selected files were ignored."""
    rule_sources: dict[Path, str] = field(default_factory=dict)
    """See `IgnoreRules.sources`."""

    def is_missing(self, key: str) -> bool:
        """Whether it is certain that there is no such file."""
        return key not in self.signatures and not any(
            path in self.errors for path in (*parents_of(key), key)
        )


def is_document(path: str) -> bool:
    return path.lower().endswith(DOCUMENT_EXTENSIONS)


class FileTree:
    """The files under one root folder, subject to its ignore rules and a size limit."""

    def __init__(
        self,
        root: Path,
        database: Path,
        max_bytes: int,
        *,
        wants: Callable[[str], bool] = is_document,
        size_setting: str = "MDDB_MAX_DOCUMENT_BYTES",
    ) -> None:
        """`wants` chooses the files to list, by their paths."""
        self.root = root
        self.max_bytes = max_bytes
        self._wants = wants
        self._size_setting = size_setting
        self._database_files = [side_path(database, suffix) for suffix in _DATABASE_SUFFIXES]

    def parent(self) -> "FileTree":
        """Return the tree of the folder above the root, with the same limits."""
        tree = copy.copy(self)
        tree.root = self.root.parent
        return tree

    def identity(self) -> Identity | None:
        """Return the root's identity, or None if it is missing.

        The identity changes when the root is replaced, mounted or unmounted.
        """
        with suppress(OSError):
            if stat.S_ISDIR((status := self.root.stat()).st_mode):
                return status.st_dev, status.st_ino
        return None

    def list(self, only: Set[str] | None = None, stop: Event | None = None) -> Listing:
        """Scan the folder. Names that start with a dot are skipped, and so are links to folders.

        `only` limits the scan to those paths, what is under them, and their parent folders.
        """
        wanted = only and {part for path in only for part in (*parents_of(path), path)}
        rules = self.ignore_rules()
        listing = Listing(rule_sources=rules.sources)
        pending = [""]
        while pending and not (stop and stop.is_set()):
            folder = pending.pop()
            is_selected = only is not None and is_within(folder, only)
            try:
                pending += self._visit(folder, rules, None if is_selected else wanted, listing)
            except FileNotFoundError:
                continue  # The folder was removed during the scan.
            except OSError as error:
                listing.errors[folder] = f"it cannot be listed: {error.strerror}"
        return listing

    def list_all_files(self, folder: str) -> set[str]:
        """Return every path under a folder but its directories, whatever the ignore rules say."""
        paths: set[str] = set()
        for parent, folders, files in os.walk(self.root / folder):
            links = (name for name in folders if Path(parent, name).is_symlink())
            prefix = prefix_of(Path(parent).relative_to(self.root).as_posix())
            paths.update(prefix + name for name in (*files, *links))
        return paths

    def ignore_rules(self) -> IgnoreRules:
        """Return the rules as they are now. They are read on demand, and then cached."""
        return IgnoreRules(self.root, self._read_rule_file)

    def read(self, key: str) -> TextFile:
        """Read and decode a file. Raises a `Failure` that says why it cannot become a document."""
        return decode_file(*self._read(key))

    def read_bytes(self, key: str) -> bytes:
        """Read a file without decoding it. Raises a `Failure` that says why it cannot be read."""
        return self._read(key)[0]

    def read_range(self, key: str, start: int, length: int) -> tuple[bytes, os.stat_result]:
        """Read part of a file of any size. Raises a `Failure` that says why it cannot be read."""
        return self._read_real(self._resolve(key), sys.maxsize, "", start, length)

    def _visit(
        self, folder: str, rules: IgnoreRules, wanted: Set[str] | None, listing: Listing
    ) -> Iterator[str]:
        prefix = prefix_of(folder)
        with os.scandir(self.root / folder) as entries:
            children = [
                entry for entry in entries if wanted is None or prefix + entry.name in wanted
            ]
        listing.folders.add(folder)
        try:
            rules.load(folder)
        except Failure as failure:
            # Without the folder's rules, files that should be ignored would be listed.
            listing.errors[folder] = str(failure)
            return
        for entry in children:
            heartbeat()
            path = prefix + entry.name
            if media_type_of(path) and self._may_be_attachment(entry, path, rules):
                listing.attachments.add(path)
            if entry.name.startswith(STAGED_PREFIX):
                listing.staged.append(path)
            elif entry.name.startswith("."):
                continue
            elif entry.is_dir(follow_symlinks=False):
                if self._is_included(entry, path, rules, listing) and _is_valid_key(path, listing):
                    yield path
            elif (self._wants(path) or entry.is_symlink()) and self._is_included(
                entry, path, rules, listing
            ):
                _record_file(entry, path, listing, is_wanted=self._wants(path))

    def _is_included(
        self, entry: os.DirEntry[str], path: str, rules: IgnoreRules, listing: Listing
    ) -> bool:
        try:
            ignored = rules.match_name(path, is_folder=entry.is_dir(follow_symlinks=False))
            if not ignored and entry.is_symlink() and self._wants(path):
                listing.linked_files.add(path)
                ignored = rules.match_link(path)
        except Failure as failure:
            listing.errors[path] = str(failure)
            return False
        listing.ignored_count += bool(ignored)
        return not ignored

    def _may_be_attachment(self, entry: os.DirEntry[str], path: str, rules: IgnoreRules) -> bool:
        try:
            check_name("key", path)
            if entry.is_symlink():
                self._resolve(path)
            is_visible = entry.is_file() and not entry.name.startswith(".")
            return is_visible and not rules.match_name(path, is_folder=False)
        except (Failure, OSError):
            return False

    def _read(self, key: str) -> tuple[bytes, os.stat_result]:
        return self._read_real(self._resolve(key), self.max_bytes, self._size_setting)

    def _resolve(self, key: str) -> Path:
        """Return a file's real path. Raises `Invalid` for a link that must not be followed."""
        root = Path(os.path.realpath(self.root))
        real = Path(os.path.realpath(root / key))
        if not real.is_relative_to(root):
            raise Invalid("it is a link that leads out of the folder")
        if real != root / key:  # The link may have been made or changed since the listing.
            target = real.relative_to(root).as_posix()
            if gitignore.is_hidden(target) or self.ignore_rules().match_file(target):
                raise Invalid("it is a link to a hidden or ignored file")
            if media_type_of(key) and not media_type_of(target):
                raise Invalid("it is a link to a file of another type")
        return real

    def _read_rule_file(self, path: Path) -> bytes:
        real = Path(os.path.realpath(path))
        if path.name == gitignore.FILE_NAME:
            return self._read_real(real, self.max_bytes, self._size_setting)[0]
        return self._read_real(real, _MAX_GIT_FILE_BYTES, "for git's own files")[0]

    def _read_real(
        self, real: Path, limit: int, limit_name: str, start: int = 0, length: int | None = None
    ) -> tuple[bytes, os.stat_result]:
        try:
            status = real.stat()
            self._check_readable(status, limit, limit_name)
            # The flags guard against a link or a pipe that has replaced the file meanwhile.
            with os.fdopen(
                os.open(real, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb"
            ) as file:
                opened = os.fstat(file.fileno())
                if file_signature(opened) != file_signature(status):
                    self._check_readable(opened, limit, limit_name)
                file.seek(start)
                return file.read(opened.st_size if length is None else length), opened
        except OSError as error:
            raise Invalid(f"it cannot be read: {error.strerror}") from None

    def _check_readable(self, status: os.stat_result, limit: int, limit_name: str) -> None:
        if not stat.S_ISREG(status.st_mode):
            raise Invalid("it is not a regular file")
        for path in self._database_files:
            with suppress(OSError):
                if os.path.samestat(status, path.stat()):
                    raise Invalid("it is one of the database's own files")
        if status.st_size > limit:
            raise TooLarge(
                f"it is {status.st_size:,} bytes long, and the limit is {limit:,} ({limit_name})"
            )


def parents_of(path: str) -> Iterator[str]:
    """Yield a path's parent folders, from the nearest to the root, whose path is empty."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def is_within(path: str, tops: Set[str]) -> bool:
    """Whether the path is one of `tops`, or is under one of them."""
    return path in tops or not tops.isdisjoint(parents_of(path))


def prefix_of(folder: str) -> str:
    return folder and f"{folder}/"


def _record_file(entry: os.DirEntry[str], path: str, listing: Listing, *, is_wanted: bool) -> None:
    try:
        status = entry.stat()
    except OSError:
        status = None  # Reading the file will report the error.
    if status and stat.S_ISDIR(status.st_mode):
        listing.linked_folders.append(path)
    elif is_wanted and _is_valid_key(path, listing):
        listing.signatures[path] = file_signature(status) if status else NO_SIGNATURE


def _is_valid_key(path: str, listing: Listing) -> bool:
    try:
        check_name("key", path)
    except Failure as failure:
        listing.errors[path] = str(failure)
    return path not in listing.errors
