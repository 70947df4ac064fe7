"""Which collections follow a folder, and how each folder is."""

import asyncio
import os
import time
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from storage.documents import Author
from storage.engines.engine import Reader, Transaction
from storage.errors import Watched
from storage.folders.events import Events
from storage.folders.tree import Identity, Tree
from storage.options import StoreOptions
from storage.writing.aftermath import Aftermath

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

    def __init__(self, database: Path, aftermath: Aftermath, options: StoreOptions) -> None:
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

        self._aftermath.if_committed(replace)
