"""Document suggestions: the documents whose file name, title, alias or key resembles some text.

A collection's names are read on first use, and then cached and updated from the change log.
"""

import asyncio
from collections.abc import Collection, Sequence, Set
from contextlib import suppress
from typing import NamedTuple

from storage.changelog import ChangeLog, LogTruncated
from storage.concurrency import Coalescer
from storage.db.engine import Reader, placeholders
from storage.documents import Document, check_name
from storage.links.names import Match, Name, Segment, best_matches, normalize
from storage.lru import LruCache
from storage.read.documents import DocumentReader, DocumentSort
from storage.read.selection import Selection

_ALIAS_FIELDS = ("aliases", "alias")
_NAME_FIELDS = ("title", "Title", "TITLE", *_ALIAS_FIELDS)
_MAX_CACHED_BYTES = 256 * 1024 * 1024
_SEGMENT_DOCUMENTS = 10_000
_MAX_CHANGED = 2000
"""With more changed documents than this, a collection's names are read again."""


class Suggestion(NamedTuple):
    """A suggested document, with its alias if that is the name that matched."""

    document: Document
    alias: str | None = None


class _Snapshot(NamedTuple):
    """A collection's names at a position of the log."""

    position: int
    segments: Sequence[Segment]
    changed: Set[int] = frozenset()
    """The documents whose names in `segments` are out of date."""
    recent: Segment = Segment([])
    """Their current names."""


class Suggester:
    """Suggests documents as their name is typed."""

    def __init__(self, database: Reader, documents: DocumentReader, log: ChangeLog) -> None:
        self._database = database
        self._documents = documents
        self._log = log
        self._cache = LruCache[_Snapshot](_MAX_CACHED_BYTES)
        # The next keystroke cancels a request, but not the loading that it began.
        self._snapshots = Coalescer(self._update_all)

    async def suggest(
        self, collections: Sequence[str] | None, typed: str, limit: int
    ) -> list[Suggestion]:
        """Return the best matches of a partly typed name, or for none the latest changed."""
        for name in collections or ():  # A bad name must not fail the lookups that it would join.
            check_name("collection", name)
        matches: dict[int, Match] | None = None
        if typed.strip():
            names = await self._documents.collection_names() if collections is None else collections
            segments: list[tuple[Segment, Set[int]]] = []
            for snapshot in filter(None, await asyncio.gather(*map(self._snapshots.get, names))):
                segments += [(segment, snapshot.changed) for segment in snapshot.segments]
                segments.append((snapshot.recent, frozenset()))
            matches = await asyncio.to_thread(best_matches, segments, typed, limit)
        live = await self._documents.list_documents(
            Selection(collections) if matches is None else Selection(numbers=matches),
            DocumentSort.UPDATED_AT,
            ascending=False,
            limit=limit,
            offset=0,
        )
        if matches is None:
            return list(map(Suggestion, live))
        found = {document.number: document for document in live}
        return [_to_suggestion(found[n], match) for n, match in matches.items() if n in found]

    async def _update_all(self, collections: Sequence[str]) -> dict[str, _Snapshot]:
        return {name: await self._update(name) for name in dict.fromkeys(collections)}

    async def _update(self, collection: str) -> _Snapshot:
        head, snapshot = self._log.head, self._cache.get(collection)
        if snapshot and snapshot.position == head:
            return snapshot
        snapshot = snapshot and await self._catch_up(collection, snapshot, head)
        snapshot = snapshot or await self._load(collection, head)
        size = sum(segment.size for segment in (*snapshot.segments, snapshot.recent))
        self._cache.put(collection, snapshot, size)
        return snapshot

    async def _catch_up(self, collection: str, snapshot: _Snapshot, head: int) -> _Snapshot | None:
        """Apply the changes since a snapshot. Return None if they are many, or no longer kept."""
        with suppress(LogTruncated):
            counts = await self._log.count_by_collection(snapshot.position, head)
            if collection not in counts:
                return snapshot._replace(position=head)
            if len(snapshot.changed) + counts[collection] <= _MAX_CHANGED:
                changes = await self._log.read_collection(collection, snapshot.position, head)
                if len(changes) == counts[collection]:
                    changed = snapshot.changed | {change.document for change in changes}
                    recent = await self._load_segment(collection, changed)
                    return _Snapshot(head, snapshot.segments, changed, recent)
        return None

    async def _load(self, collection: str, head: int) -> _Snapshot:
        numbers = await self._documents.numbers(Selection([collection]))
        segments = [
            await self._load_segment(collection, numbers[start : start + _SEGMENT_DOCUMENTS])
            for start in range(0, len(numbers), _SEGMENT_DOCUMENTS)
        ]
        return _Snapshot(head, segments)

    async def _load_segment(self, collection: str, numbers: Collection[int]) -> Segment:
        await self._documents.wait_for_meta(Selection([collection]), reads_meta=True)
        condition, parameters = self._documents.where_clause(Selection(numbers=numbers))
        headings = await self._database.fetch(
            f"""SELECT d.number, d.key, d.link_name, r.heading FROM documents d
            JOIN revisions r ON r.revision = d.revision WHERE {condition}""",
            parameters,
        )
        fields = await self._database.fetch(
            f"""SELECT d.number, d.key, m.value, m.name FROM documents d
            CROSS JOIN document_meta m
            WHERE {condition} AND m.document = d.number
            AND m.name IN ({placeholders(_NAME_FIELDS)})""",
            (*parameters, *_NAME_FIELDS),
        )

        def build() -> Segment:
            names = [Name(*row[:3]) for row in headings]
            names += [Name(number, key, text) for number, key, _, text in headings if text]
            names += [Name(n, key, text, name in _ALIAS_FIELDS) for n, key, text, name in fields]
            return Segment(names)

        return await asyncio.to_thread(build)


def _to_suggestion(document: Document, match: Match) -> Suggestion:
    fields = _ALIAS_FIELDS if match.is_alias else ()
    aliases = [alias for name in fields for alias in document.meta.get(name, ())]
    spellings = dict(zip(normalize(aliases), aliases, strict=True))
    return Suggestion(document, spellings.get(match.name))
