"""Which collections follow a folder, and how each folder is.

What each file was when it was last read or written. It changes in its document's commit.

Hide the history of a deleted document while its file is ignored.

`documents.is_ignored` is 0 for a document that is not hidden. Otherwise it is 1 plus the number of
leading parts of the key that name what holds the cause, such as the folder with the `.gitignore`.
While that path is gone, the rule may only have gone with it, so the history stays hidden.
"""

import asyncio
import os
import time
from collections.abc import Iterable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Row, Transaction, in_chunks, placeholders
from storage.documents import MAX_NAME_BYTES, Author
from storage.errors import Watched
from storage.files import NO_STAMP
from storage.folders.gitignore import Ignored
from storage.folders.notify import Events
from storage.folders.scan import Identity, Tree, prefix_of
from storage.options import StoreOptions
from storage.read.documents import key_range
from storage.write.invalidation import TransactionHooks

WATCHER = Author("mddbd", "watch")
"""Makes the changes that come from files."""


class State(StrEnum):
    SCANNING = "scanning"
    WATCHING = "watching"
    MISSING = "missing"
    FAILING = "failing"


@dataclass(eq=False, slots=True)
class Folder:
    """One binding. Binding the collection anew makes another."""

    collection: str
    lang: str
    tree: Tree
    state: State = State.SCANNING
    identity: Identity | None = None
    """That of the root, once it is known to be the folder itself and not a bare mount point."""
    is_bound: bool = True
    """False once the binding has been dropped or replaced."""
    unread: int = 0
    """How many files the scan in progress has yet to read."""
    trouble: str | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    """Why each path is left out."""
    linked_files: Set[str] = frozenset()
    """Those that are links, and so change with their targets."""
    scanned: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the first scan has ended, however it did."""
    rules_applied: asyncio.Event = field(default_factory=asyncio.Event)
    """Set once the first scan has hidden the documents of ignored files, or has ended."""
    known_since: float = field(default_factory=time.monotonic)
    events: Events = field(init=False)

    def __post_init__(self) -> None:
        self.events = Events(self.tree.root)

    @property
    def notice(self) -> str | None:
        """Why the collection may be behind its folder."""
        name = f"the folder of {self.collection!r}"
        match self.state:
            case State.SCANNING:
                left = f" ({self.unread:,} files to go)" if self.unread else ""
                return f"{name} is still being read{left}, so this may be incomplete: ask again"
            case State.MISSING:
                return f"{name} is missing or empty, so its documents are as they last were"
            case State.FAILING:
                return f"{name} cannot be followed for now: {self.trouble}"
        return None

    def is_present(self) -> bool:
        """Blocks."""
        return self.identity is not None and self.identity == self.tree.identity()

    def check_open_to(self, author: Author) -> None:
        if not author.writes_files:
            raise Watched(
                f"collection {self.collection!r} follows a folder, so nothing was changed: change "
                "the files, or start mddbd with --write-back (MDDB_WRITE_BACK) to have it do so"
            )


class Bindings:
    """What is committed, kept in memory."""

    def __init__(self, database: Path, aftermath: TransactionHooks, options: StoreOptions) -> None:
        self._database = database
        self._aftermath = aftermath
        self._options = options
        self._folders: dict[str, Folder] = {}
        self.changed = asyncio.Event()

    def __iter__(self) -> Iterator[Folder]:
        return iter(list(self._folders.values()))

    def __len__(self) -> int:
        return len(self._folders)

    def get(self, collection: str) -> Folder | None:
        return self._folders.get(collection)

    def tree_at(self, path: Path) -> Tree:
        return Tree(path, self._database, self._options.max_document_bytes)

    async def load(self, database: Reader) -> None:
        """Binds each anew, so that after a restore its folder is scanned from the start."""
        for collection, path, lang in await database.fetch("SELECT * FROM folders"):
            if old := self.get(collection):
                old.is_bound = False
                old.scanned.set()
            tree = self.tree_at(Path(os.fsdecode(path)))
            self._folders[collection] = Folder(collection, lang, tree)
        self.changed.set()

    async def save(self, transaction: Transaction, folder: Folder) -> None:
        await transaction.execute(
            """INSERT INTO folders VALUES (?, ?, ?)
            ON CONFLICT (collection) DO UPDATE SET path = excluded.path, lang = excluded.lang""",
            (folder.collection, os.fsencode(folder.tree.root), folder.lang),
        )
        self._replace_once_committed(folder.collection, folder)

    async def drop(self, transaction: Transaction, collection: str) -> None:
        """The documents and the files both stay."""
        for table in ("folders", "folder_files", "folder_outbox"):
            await transaction.execute(f"DELETE FROM {table} WHERE collection = ?", (collection,))
        self._replace_once_committed(collection, None)

    def _replace_once_committed(self, collection: str, folder: Folder | None) -> None:
        async def replace() -> None:
            if old := self._folders.pop(collection, None):
                old.is_bound = False
                old.scanned.set()
            if folder:
                self._folders[collection] = folder
            self.changed.set()

        self._aftermath.on_commit(replace)


_SELECT = "SELECT key, stamp, digest, problem FROM folder_files WHERE collection = ?"


class FileState(NamedTuple):
    stamp: str = NO_STAMP
    digest: bytes | None = None
    """Of the bytes that the document holds as text. None if there is no document."""
    problem: str | None = None
    """Why the file with that stamp was skipped."""


async def load(
    database: Reader, collection: str, keys: Iterable[str] | None
) -> dict[str, FileState]:
    """The entries of those keys, or all."""
    if keys is None:
        rows = await database.fetch(_SELECT, (collection,))
    else:
        rows = []
        for chunk in in_chunks(list(keys)):
            sql = f"{_SELECT} AND key IN ({placeholders(chunk)})"
            rows += await database.fetch(sql, (collection, *chunk))
    return dict(await map_cooperatively(_keyed, rows))


async def load_under(database: Reader, collection: str, folder: str) -> dict[str, FileState]:
    sql = f"{_SELECT} AND key >= ? AND key < ?"
    rows = await database.fetch(sql, (collection, *key_range(prefix_of(folder))))
    return dict(await map_cooperatively(_keyed, rows))


async def has_any(database: Reader, collection: str) -> bool:
    return bool(await database.fetch(f"{_SELECT} LIMIT 1", (collection,)))


async def save(
    transaction: Transaction, collection: str, entries: Mapping[str, FileState | None]
) -> None:
    """None forgets a file."""
    await transaction.execute_many(
        "DELETE FROM folder_files WHERE collection = ? AND key = ?",
        [(collection, key) for key in entries],
    )
    # `is_own` is always 1, since every document that has a file is deleted with it.
    await transaction.execute_many(
        "INSERT INTO folder_files VALUES (?, ?, ?, ?, 1, ?)",
        [(collection, key, *entry) for key, entry in entries.items() if entry],
    )


def _keyed(row: Row) -> tuple[str, FileState]:
    key, stamp, digest, problem = row
    return key, FileState(stamp, digest, problem)


NOT_HIDDEN = 0
UNTIL_THE_FILE_RETURNS = MAX_NAME_BYTES["key"]
"""Counts more parts than any key has, so the path that must exist is the file's own."""


def mark_for(ignored: Ignored) -> int:
    return 1 + ignored.depth


def path_of_cause(key: str, mark: int) -> str:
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
    """Stop rules from revealing what is hidden, when the collection leaves their folder."""
    await transaction.execute(
        "UPDATE documents SET is_ignored = ? WHERE collection = ? AND is_ignored != 0",
        (UNTIL_THE_FILE_RETURNS, collection),
    )
