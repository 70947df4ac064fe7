"""The documents that wait to be embedded."""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import islice


@dataclass(frozen=True, slots=True, eq=False)
class Entry:
    """Stands for one change, so a later change of the document is not taken for done."""

    document: int
    collection: str
    is_forced: bool = False
    """Whether even its unchanged chunks go to the model."""
    is_shelved: bool = False
    """Whether searches find it meanwhile, as they do if it is only forced."""
    at: float = field(default_factory=time.monotonic)


class Backlog:
    """The latest change comes first, so a new write does not wait behind an import.

    Large documents wait apart, since one can take minutes.
    """

    def __init__(self) -> None:
        self._lanes: dict[bool, dict[int, Entry]] = {False: {}, True: {}}
        self._unshelved = Counter[str]()

    def __contains__(self, entry: Entry) -> bool:
        return self.entry_of(entry.document) is entry

    def entry_of(self, document: int) -> Entry | None:
        return self._lanes[False].get(document) or self._lanes[True].get(document)

    def __len__(self) -> int:
        return sum(map(len, self._lanes.values()))

    def unshelved(self, collections: Collection[str] | None) -> int:
        if collections is None:
            return self._unshelved.total()
        return sum(self._unshelved[name] for name in set(collections))

    def of(self, collection: str) -> list[Entry]:
        every = (entry for lane in self._lanes.values() for entry in lane.values())
        return [entry for entry in every if entry.collection == collection]

    def add(self, entry: Entry, *, is_large: bool = False) -> None:
        self.discard(entry.document)
        self._lanes[is_large][entry.document] = entry
        if not entry.is_shelved:
            self._unshelved[entry.collection] += 1

    def discard(self, document: int) -> None:
        for lane in self._lanes.values():
            if (entry := lane.pop(document, None)) and not entry.is_shelved:
                self._unshelved[entry.collection] -= 1
                if not self._unshelved[entry.collection]:
                    del self._unshelved[entry.collection]

    def newest(self, count: int, *, is_large: bool = False) -> list[Entry]:
        return list(islice(reversed(self._lanes[is_large].values()), count))
