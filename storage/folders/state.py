"""The state of watched folders: bindings, file states, and the marks of hidden documents.

A file state records what a file was when it was last read or written. It changes in the same commit
as the file's document.

The history of a deleted document is hidden while its file is ignored. The document's mark,
`documents.is_ignored`, is 0 if it is not hidden. Otherwise it is 1 plus the number of leading parts
of the key that name the location of the cause, such as the folder with the `.gitignore`. While that
path is missing, the rule may only have disappeared with it, so the history stays hidden.
"""

import asyncio
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from storage.analysis.translations import Marker, language_of
from storage.concurrency import Signal, map_cooperatively
from storage.db.engine import Reader, Row, Transaction, in_chunks, placeholders
from storage.db.file_locks import side_path
from storage.documents import MAX_NAME_BYTES, Author
from storage.errors import Watched
from storage.files import NO_SIGNATURE, content_digest
from storage.folders.gitignore import Ignored
from storage.folders.notify import FolderEvents
from storage.folders.scan import FileTree, Identity, prefix_of
from storage.git import remotes
from storage.git.remotes import Remote, RemoteStatus, StoredRemote
from storage.options import StoreOptions
from storage.read.records import load_markers
from storage.read.selection import key_range
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

WATCHER = Author("mddbd", "watch")
"""The author of the changes that come from files."""
FILE_TRANSPORTS = (WATCHER.transport, "git")
"""Their transports. A change takes the second once it is attributed to a git commit."""


NOT_HIDDEN = 0
HIDDEN_UNTIL_FILE_RETURNS = MAX_NAME_BYTES["key"]
"""A mark with more parts than any key has, so that the path that must exist is the file's own."""

_SELECT = "SELECT key, stamp, digest, problem FROM folder_files WHERE collection = ?"


class FolderState(StrEnum):
    """What the watcher of a folder is doing."""

    SCANNING = "scanning"
    WATCHING = "watching"
    MISSING = "missing"
    FAILING = "failing"


@dataclass(eq=False, slots=True)
class GitBinding:
    """The remote of a folder that is mddbd's own checkout, with its row of `git_remotes`."""

    remote: Remote
    top: Path
    """The top of the checkout, which also holds the clone."""
    status: RemoteStatus = field(default_factory=RemoteStatus)
    sync_requests: int = 0
    changed: Signal = field(default_factory=Signal)

    async def wait_for_request(self, seen: int) -> None:
        await self.changed.wait_until(lambda: self.sync_requests != seen)


@dataclass(eq=False, slots=True)
class Folder:
    """One binding and its live status. Binding the collection again creates a new instance."""

    collection: str
    lang: str
    """The language of the files that have no language marker."""
    tree: FileTree
    is_lang_given: bool = False
    """Whether the user gave the language, so that no marker is detected."""
    markers: Set[Marker] = frozenset()
    git: GitBinding | None = None
    state: FolderState = FolderState.SCANNING
    identity: Identity | None = None
    """The root's identity, once it is known to be the folder and not an empty mount point."""
    is_bound: bool = True
    """False once the binding has been dropped or replaced."""
    unread: int = 0
    """How many files the scan in progress has yet to read."""
    error: str | None = None
    """The last error, while the state is `FAILING`."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each of these paths is skipped."""
    linked_files: Set[str] = frozenset()
    """The files that are symbolic links, and so change with their targets."""
    scanned: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the first scan has ended, successfully or not."""
    rules_applied: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the first scan has hidden the documents of ignored files, or has ended."""
    sync_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held by each transaction of the watcher, and by a change set while it writes files."""
    bound_at: float = field(default_factory=time.monotonic)
    events: FolderEvents = field(init=False)

    def __post_init__(self) -> None:
        self.events = FolderEvents(self.tree.root)

    @property
    def is_fixed(self) -> bool:
        """Whether it follows a git tag with no branch to push to, and so takes no writes."""
        return bool(self.git and self.git.status.is_tag and not self.git.remote.push_branch)

    @property
    def settings(self) -> tuple[Path, str, bool, Remote | None]:
        """What the operator chose. Two bindings with the same settings are interchangeable."""
        return self.tree.root, self.lang, self.is_lang_given, self.git.remote if self.git else None

    @property
    def notice(self) -> str | None:
        """A warning that says why the collection may lag behind its folder, or None."""
        name = f"the {'repository' if self.git else 'folder'} of {self.collection!r}"
        match self.state:
            case FolderState.SCANNING:
                remaining = f" ({self.unread:,} files to go)" if self.unread else ""
                return (
                    f"{name} is still being read{remaining}, so this may be incomplete: ask again"
                )
            case FolderState.MISSING:
                return f"{name} is missing or empty, so its documents are as last synced"
            case FolderState.FAILING:
                return f"{name} cannot be synced at the moment: {self.error}"
        return None

    def lang_of(self, key: str) -> str:
        """Return the language of the file with that key."""
        return language_of(key, self.markers, self.lang)

    def is_present(self) -> bool:
        """Whether the root is still the folder that was scanned. Blocks."""
        return self.identity is not None and self.identity == self.tree.identity()

    def check_writable(self, author: Author) -> None:
        """Raise `Watched` unless write-back is enabled for the author."""
        if self.is_fixed:
            raise Watched(
                f"collection {self.collection!r} follows a git tag, so nothing was changed: follow "
                "a branch, or name one to push to with --git-push-branch, and add --write-back"
            )
        if self.git and not author.writes_files:
            raise Watched(
                f"collection {self.collection!r} follows a git repository, so nothing was changed: "
                "push to it, or start mddbd with --write-back (MDDB_WRITE_BACK) to have it do so"
            )
        if not author.writes_files:
            raise Watched(
                f"collection {self.collection!r} follows a folder, so nothing was changed: change "
                "the files, or start mddbd with --write-back (MDDB_WRITE_BACK) to have it do so"
            )


class Bindings:
    """An in-memory cache of the committed bindings."""

    def __init__(self, database: Path, writer: Writer, options: StoreOptions) -> None:
        self.clones = Path(os.path.realpath(side_path(database, ".derived"))) / "git"
        """The directory of this process's git clones."""
        self._database = database
        self._hooks = writer.transaction_hooks
        self._caches = writer.caches
        self._caches.register(CacheName.GIT_REMOTES, self._load_remotes)
        self._options = options
        self._folders: dict[str, Folder] = {}
        self.changed = asyncio.Event()

    def __iter__(self) -> Iterator[Folder]:
        return iter(list(self._folders.values()))

    def __len__(self) -> int:
        return len(self._folders)

    def get(self, collection: str) -> Folder | None:
        return self._folders.get(collection)

    def tree_at(self, path: Path) -> FileTree:
        return FileTree(path, self._database, self._options.max_document_bytes)

    def folder_for(self, stored: StoredRemote) -> Folder:
        """Return a new binding of a collection to its checkout."""
        collection, remote, lang, is_lang_given, *_ = stored
        top = self.clones / content_digest(f"{collection}\0{remote.subfolder}".encode()).hex()
        tree = self.tree_at(top / remote.subfolder)
        return Folder(collection, lang, tree, is_lang_given, git=GitBinding(remote, top))

    async def load(self, database: Reader) -> None:
        """Load every binding as a new `Folder`, so that after a restore it is scanned again."""
        rows = await database.fetch("SELECT collection, path, lang, is_lang_given FROM folders")
        for collection, path, lang, is_lang_given in rows:
            markers = await load_markers(database, collection)
            tree = self.tree_at(Path(os.fsdecode(path)))
            self._replace(collection, Folder(collection, lang, tree, bool(is_lang_given), markers))
        for stored in await remotes.load(database):
            self._replace(stored.collection, self.folder_for(stored))
        await self._load_remotes(database)

    async def save(self, transaction: Transaction, folder: Folder) -> None:
        collection = folder.collection
        if folder.git:
            await transaction.execute("DELETE FROM folders WHERE collection = ?", (collection,))
            stored = StoredRemote(collection, folder.git.remote, folder.lang, folder.is_lang_given)
            await remotes.save(transaction, stored)
            await self._caches.invalidate(transaction, CacheName.GIT_REMOTES)
            return
        await self._drop_remote(transaction, collection)
        await transaction.execute(
            """INSERT INTO folders VALUES (?, ?, ?, ?) ON CONFLICT (collection) DO UPDATE SET
            path = excluded.path, lang = excluded.lang, is_lang_given = excluded.is_lang_given""",
            (
                folder.collection,
                os.fsencode(folder.tree.root),
                folder.lang,
                int(folder.is_lang_given),
            ),
        )
        self._replace_on_commit(folder.collection, folder)

    async def drop(self, transaction: Transaction, collection: str) -> None:
        """Unbind a collection. Its documents and its files both stay."""
        for table in ("folders", "folder_files", "folder_outbox", "folder_attachments"):
            await transaction.execute(f"DELETE FROM {table} WHERE collection = ?", (collection,))
        await self._drop_remote(transaction, collection)
        self._replace_on_commit(collection, None)

    async def _drop_remote(self, transaction: Transaction, collection: str) -> None:
        if (old := self.get(collection)) and old.git:
            for table in ("git_remotes", "git_outbox"):
                sql = f"DELETE FROM {table} WHERE collection = ?"
                await transaction.execute(sql, (collection,))
            await self._caches.invalidate(transaction, CacheName.GIT_REMOTES)

    async def _load_remotes(self, database: Reader) -> None:
        """Reload the bindings to git remotes, which another replica may have changed."""
        rows = {stored.collection: stored for stored in await remotes.load(database)}
        for old in self:
            if old.git and old.collection not in rows:
                self._replace(old.collection, None)
        for collection, stored in rows.items():
            markers, folder = await load_markers(database, collection), self.folder_for(stored)
            if (current := self.get(collection)) and current.settings == folder.settings:
                folder = current
            else:
                self._replace(collection, folder)
            assert folder.git
            status = folder.git.status = stored.status
            folder.git.sync_requests, folder.markers = stored.sync_requests, markers
            synced = FolderState.SCANNING if status.commit is None else FolderState.WATCHING
            folder.state = FolderState.FAILING if status.fetch_error else synced
            folder.error = status.fetch_error
            folder.git.changed.notify_all()

    def _replace(self, collection: str, folder: Folder | None) -> None:
        if old := self._folders.pop(collection, None):
            old.is_bound = False
            old.scanned.set()
        if folder:
            folder.sync_lock = old.sync_lock if old else folder.sync_lock
            self._folders[collection] = folder
        self.changed.set()

    def _replace_on_commit(self, collection: str, folder: Folder | None) -> None:
        async def replace() -> None:
            self._replace(collection, folder)

        self._hooks.on_commit(replace)


class FileState(NamedTuple):
    """What is known of a file as of its last sync."""

    signature: str = NO_SIGNATURE
    digest: bytes | None = None
    """SHA-256 prefix of the file as last synced. None if the file has no document."""
    problem: str | None = None
    """Why the file with that signature was skipped."""


async def load(
    database: Reader, collection: str, keys: Iterable[str] | None
) -> dict[str, FileState]:
    """Load the file states of those keys, or of the whole collection if `keys` is None."""
    if keys is None:
        rows = await database.fetch(_SELECT, (collection,))
    else:
        rows = []
        for chunk in in_chunks(list(keys)):
            sql = f"{_SELECT} AND key IN ({placeholders(chunk)})"
            rows += await database.fetch(sql, (collection, *chunk))
    return dict(await map_cooperatively(_parse_row, rows))


async def load_under(database: Reader, collection: str, folder: str) -> dict[str, FileState]:
    """Load the file states under a subfolder."""
    sql = f"{_SELECT} AND key >= ? AND key < ?"
    rows = await database.fetch(sql, (collection, *key_range(prefix_of(folder))))
    return dict(await map_cooperatively(_parse_row, rows))


async def has_any(database: Reader, collection: str) -> bool:
    return bool(await database.fetch(f"{_SELECT} LIMIT 1", (collection,)))


async def save(
    transaction: Transaction, collection: str, file_states: Mapping[str, FileState | None]
) -> None:
    """Save file states, by key. None deletes a state."""
    await transaction.execute_many(
        "DELETE FROM folder_files WHERE collection = ? AND key = ?",
        [(collection, key) for key in file_states],
    )
    # `is_own` is always 1, since every document that has a file is deleted with it.
    await transaction.execute_many(
        "INSERT INTO folder_files VALUES (?, ?, ?, ?, 1, ?)",
        [(collection, key, *file_state) for key, file_state in file_states.items() if file_state],
    )


def _parse_row(row: Row) -> tuple[str, FileState]:
    key, signature, digest, problem = row
    return key, FileState(signature, digest, problem)


def mark_for(ignored: Ignored) -> int:
    """Return the mark of a document that is hidden for that cause."""
    return 1 + ignored.depth


def path_of_cause(key: str, mark: int) -> str:
    """Return the path that must exist before a document with that mark can be revealed."""
    return "/".join(key.split("/")[: mark - 1])


async def set_hidden(transaction: Transaction, marks: Mapping[int, int]) -> None:
    """Set the marks of documents, given by number. Call it after the writes that delete them."""
    await transaction.execute_many(
        "UPDATE documents SET is_ignored = ? WHERE number = ? AND deleted_at IS NOT NULL",
        [(mark, number) for number, mark in marks.items()],
    )


async def mark_deleted_by_rule(transaction: Transaction, numbers: Iterable[int]) -> None:
    """Mark documents that a rule has just deleted, so that they return with their explicit meta."""
    await transaction.execute_many(
        "UPDATE documents SET is_deleted_by_rule = 1 WHERE number = ? AND deleted_at IS NOT NULL",
        [(number,) for number in numbers],
    )


async def keep_hidden(transaction: Transaction, collection: str) -> None:
    """Stop rules from revealing hidden documents, for a collection that leaves its folder."""
    await transaction.execute(
        "UPDATE documents SET is_ignored = ? WHERE collection = ? AND is_ignored != 0",
        (HIDDEN_UNTIL_FILE_RETURNS, collection),
    )
