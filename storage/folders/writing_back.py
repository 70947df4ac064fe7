"""What one commit's writes come to for the files of a folder."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from storage.files import NO_STAMP, digest_of, stamp_of
from storage.folders.bindings import Folder
from storage.folders.ledger import Entry
from storage.folders.outbox import Chore, Outbox, stage, sync_folders
from storage.folders.places import Place
from storage.writes import Delete, Move, Outcome, Write


class _Text(NamedTuple):
    body: bytes
    like: Place
    """The file whose encoding and permissions it keeps."""


class WriteBack:
    """Only the last state of each key matters, however many writes led to it."""

    def __init__(
        self,
        folder: Folder,
        places: Mapping[str, Place],
        outbox: Outbox,
    ) -> None:
        self.staged: list[str] = []
        self.positions: dict[str, list[int]] = defaultdict(list)
        """Of the changes that concern each file."""
        self._folder = folder
        self._places = places
        self._outbox = outbox
        self._texts: dict[str, _Text | None] = {}
        self._moved_to: dict[str, str] = {}

    def take(self, write: Write, outcome: Outcome) -> None:
        if outcome.kind is None:
            return
        old_key, key = write.address.key, outcome.document.key
        for each in {old_key, key}:
            self.positions[each].append(outcome.position)
        before = self._texts.get(old_key) or _Text(b"", self._places.get(old_key) or Place(""))
        if isinstance(write, Delete | Move) and old_key in self._places:
            self._texts[old_key] = None
        if isinstance(write, Move):
            self._moved_to[old_key] = key
        if not isinstance(write, Delete):
            assert outcome.document.body is not None
            self._texts[key] = before._replace(body=outcome.document.body)

    def stage(self) -> tuple[list[Chore], dict[str, Entry | None]]:
        """Blocks. Returns what is left to do after the commit, and the ledger's new entries."""
        root = self._folder.tree.root
        chores: list[Chore] = []
        entries: dict[str, Entry | None] = {}
        for key, text in self._texts.items():
            place = self._places[key]
            stamp = stamp_of(place.status) if place.status else NO_STAMP
            if text is None:
                entries[key] = None
                chores.append(Chore(key, stamp, moved_to=self._successor_of(key)))
                continue
            data = text.like.encoding.encode(text.body.decode())
            if (digest := digest_of(data)) != place.digest:
                self.staged.append(staged := self._outbox.hidden_path(self._folder, place.folder))
                stage(root / staged, data, text.like.status, text.like.attributes)
                chores.append(Chore(key, stamp, staged))
                # With no stamp the watcher reads the file back, so whatever is there wins.
                entries[key] = Entry(NO_STAMP, digest)
        sync_folders(root, (self._places[each.key].folder for each in chores if each.staged))
        return chores, entries

    def _successor_of(self, key: str) -> str | None:
        new_key = self._moved_to.get(key)
        return new_key if new_key and self._texts.get(new_key) else None
