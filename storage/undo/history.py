"""Reading the change log into the runs of changes that an undo reverses."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import orjson

from storage.changelog import where_clause
from storage.concurrency import map_cooperatively
from storage.db.engine import Reader, Row
from storage.documents import ChangeKind, FileFormat, PriorState
from storage.errors import Conflict
from storage.folders.state import FILE_TRANSPORTS
from storage.options import StoreOptions
from storage.read.selection import Selection
from storage.write.change_sets import check_size

_PAGE_SIZE = 2000
NAMED_KEYS = 3
"""The most keys that a warning names."""


class Version(NamedTuple):
    """A document as it was between two changes. Its revision is 0 if it did not exist."""

    key: str
    prior: PriorState


@dataclass(slots=True)
class Run:
    before: Version
    after: Version | None = None
    """None if no change has followed the run."""
    kept_change: str = ""
    """Describes the change that followed the run."""
    last_kept_change: str = ""
    """Describes the last change before the next run, if several followed this one."""


@dataclass(slots=True)
class DocumentHistory:
    """The runs of one document, oldest first."""

    collection: str
    runs: list[Run] = field(default_factory=list)
    file_format: FileFormat | None = None
    """The format that its file had, if a selected change removed the file or changed that."""

    @property
    def revisions(self) -> set[int]:
        """The revisions that reversing the runs may need."""
        versions = (version for run in self.runs for version in (run.before, run.after))
        return {version.prior.revision for version in versions if version} - {0}


class LoggedFolderMove(NamedTuple):
    position: int
    collection: str
    old_prefix: str
    new_prefix: str


class SelectedChanges:
    """The changes to reverse, by document number, and the documents that have changes to keep."""

    def __init__(self, span: range, author: str | None, *, keeps_file_changes: bool) -> None:
        """`keeps_file_changes` leaves out what a watcher read, such as a folder's first scan."""
        self.count = 0
        self.kept_file_changes = 0
        self.kept_file_keys: list[str] = []
        """The keys of the latest few of those changes."""
        self.kept_file_author = ""
        """The author of the latest of those changes."""
        self.documents: dict[int, DocumentHistory] = {}
        self.folder_moves: list[LoggedFolderMove] = []
        self.kept: set[int] = set()
        self._span = span
        self._author = author
        self._keeps_file_changes = keeps_file_changes

    async def read(
        self, database: Reader, collections: Sequence[str], head: int, options: StoreOptions
    ) -> None:
        """Read the log of some collections, from the start of the span up to `head`."""
        start = self._span.start
        while start <= head:
            condition, parameters = where_clause(Selection(collections), range(start, head + 1))
            rows = await database.fetch(
                f"""SELECT position, kind, document, collection, key, old_key, author, transport,
                old_file_format, old_revision, old_lang, old_expires_at
                FROM changes WHERE {condition} ORDER BY position LIMIT {_PAGE_SIZE}""",
                parameters,
            )
            await map_cooperatively(self._add, rows)
            check_size(len(self.documents), 0, options)
            start = rows[-1][0] + 1 if rows else head + 1

    def _keep_file_change(self, key: str, author: str) -> None:
        self.kept_file_changes += 1
        self.kept_file_author = author
        self.kept_file_keys = list(dict.fromkeys([key, *self.kept_file_keys]))[:NAMED_KEYS]

    def _add(self, row: Row) -> None:
        position, kind, number, collection, key, old_key, author, transport = row[:8]
        file_format, *prior = row[8:]
        is_selected = position in self._span and self._author in (None, author)
        if is_selected and self._keeps_file_changes and transport in FILE_TRANSPORTS:
            is_selected = False
            self._keep_file_change(key, author)
        if kind == ChangeKind.RELABELED:
            return
        if kind == ChangeKind.ATTACHMENTS_MOVED:
            if is_selected:
                self.count += 1
                self.folder_moves.append(LoggedFolderMove(position, collection, old_key, key))
            return
        history, version = self.documents.get(number), Version(old_key or key, PriorState(*prior))
        open_run = history.runs[-1] if history and history.runs[-1].after is None else None
        # An expiry is the effect of a TTL, so the restored TTL decides whether it stands.
        if kind == ChangeKind.EXPIRED:
            if history and not open_run:
                history.runs.append(Run(version))
        elif is_selected:
            if prior[0] is None:
                raise Conflict(
                    f"nothing was undone, since change {position} was made by an earlier release: "
                    "use restore_revision for it"
                )
            self.count += 1
            history = self.documents.setdefault(number, DocumentHistory(collection))
            if file_format and not history.file_format:
                history.file_format = FileFormat(*orjson.loads(file_format))
            if not open_run:
                history.runs.append(Run(version))
        elif self.count:
            self.kept.add(number)
            description = f"{kind} by {author!r} in change {position}"
            if open_run:
                open_run.after, open_run.kept_change = version, description
            elif history:
                history.runs[-1].last_kept_change = description
