"""The backlog: the documents that wait to be embedded."""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice


@dataclass(frozen=True, slots=True, eq=False)
class PendingEmbedding:
    """A backlog entry for one change of a document.

    Entries compare by identity, so finishing one does not mark a later change as done.
    """

    document: int
    collection: str
    is_forced: bool = False
    """Whether the document's unchanged chunks are embedded again too."""
    is_searchable: bool = False
    """Whether the document's vectors stay in memory meanwhile, as they do in a forced reindex."""
    queued_at: float = field(default_factory=time.monotonic)
    created_at: float = field(default_factory=time.time)


class Backlog:
    """The documents that wait to be embedded.

    The latest change comes first, so a new write does not wait behind an import. Large documents
    have a queue of their own, since one can take minutes.
    """

    def __init__(self) -> None:
        self._queues: dict[bool, dict[int, PendingEmbedding]] = {False: {}, True: {}}
        """The two queues, keyed by whether their documents are large."""
        self._unsearchable = Counter[str]()

    def __contains__(self, entry: PendingEmbedding) -> bool:
        return self.get(entry.document) is entry

    def get(self, document: int) -> PendingEmbedding | None:
        return self._queues[False].get(document) or self._queues[True].get(document)

    def __len__(self) -> int:
        return sum(map(len, self._queues.values()))

    def count_unsearchable(self, collections: Collection[str] | None) -> int:
        """Count the entries that searches miss, in those collections or in all."""
        if collections is None:
            return self._unsearchable.total()
        return sum(self._unsearchable[name] for name in set(collections))

    def list_documents(self) -> list[int]:
        return [*self._queues[False], *self._queues[True]]

    def list_entries(self, collection: str) -> list[PendingEmbedding]:
        entries = (entry for queue in self._queues.values() for entry in queue.values())
        return [entry for entry in entries if entry.collection == collection]

    def list_unsearchable(self, collections: Collection[str] | None) -> list[PendingEmbedding]:
        """Return the entries that searches miss, in those collections or in all."""
        names = self._unsearchable if collections is None else set(collections)
        entries = (entry for queue in self._queues.values() for entry in queue.values())
        return [entry for entry in entries if entry.collection in names and not entry.is_searchable]

    def add(self, entry: PendingEmbedding, *, is_large: bool = False) -> None:
        self.discard(entry.document)
        self._queues[is_large][entry.document] = entry
        if not entry.is_searchable:
            self._unsearchable[entry.collection] += 1

    def discard(self, document: int) -> None:
        for queue in self._queues.values():
            if (entry := queue.pop(document, None)) and not entry.is_searchable:
                self._unsearchable[entry.collection] -= 1
                if not self._unsearchable[entry.collection]:
                    del self._unsearchable[entry.collection]

    def newest(self, count: int, *, is_large: bool = False) -> list[PendingEmbedding]:
        return list(islice(reversed(self._queues[is_large].values()), count))
