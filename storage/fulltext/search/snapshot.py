"""Index snapshots, and the corpus statistics that BM25F needs from them.

A snapshot presents all segments as one table. Rows and texts are numbered across the segments, so
that a search does its arithmetic once, however many segments there are.
"""

import threading
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, count
from typing import Any, Generic, TypeVar

import numpy as np

from storage.fulltext.deadline import Deadline
from storage.fulltext.segment.arrays import Floats, Ints, Mask, join
from storage.fulltext.segment.format import (
    META_PREFIX,
    NEVER,
    Segment,
    SegmentView,
    collection_label,
    language_label,
)

_Value = TypeVar("_Value")

_ENTRY_OVERHEAD_BYTES = 2048
"""The memory used by the Python objects around a cache entry's arrays."""

B = 0.75
"""BM25's document length normalization."""
_STATS_CACHE_BYTES = 16 << 20
_TERM_CACHE_BYTES = 48 << 20

_stats_ids = count()


class LruCache(Generic[_Value]):
    """A thread-safe LRU cache that is bounded in bytes."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: _Value, size: int) -> None:
        size += _ENTRY_OVERHEAD_BYTES
        if size > self._max_bytes:
            return
        with self._lock:
            if replaced := self._entries.pop(key, None):
                self._free_bytes += replaced[1]
            while self._free_bytes < size:
                _, (_, freed) = self._entries.popitem(last=False)
                self._free_bytes += freed
            self._entries[key] = value, size
            self._free_bytes -= size


@dataclass(frozen=True, slots=True)
class CorpusStats:
    """The documents that a search ranks against one another, before any filter is applied."""

    rows: Mask
    document_count: int
    text_weights: Floats
    """Each text's field weight, divided by its length norm. It is 0 for texts not searched."""
    valid_until: int
    """The last second before one of the documents expires."""
    cache_id: int
    """Identifies these statistics in cache keys, without keeping them in memory."""


class IndexSnapshot:
    """The index at one moment. It is immutable, so a search may read it from any thread."""

    def __init__(self, views: Sequence[SegmentView]) -> None:
        self.views = views
        self.segments = [view.segment for view in views]
        self.row_bases = [0, *accumulate(map(len, self.segments))]
        self.text_bases = [0, *accumulate(len(segment.texts.rows) for segment in self.segments)]
        self.row_count = self.row_bases[-1]
        self._stats_cache = LruCache[CorpusStats](_STATS_CACHE_BYTES)
        self.term_cache = LruCache[Any](_TERM_CACHE_BYTES)
        """Caches the postings and scores of single terms: the costliest words are the commonest."""

    def with_bases(self) -> Iterator[tuple[Segment, int]]:
        """Yield each segment with the snapshot's number for its first row."""
        return zip(self.segments, self.row_bases, strict=False)

    def find(self, row: int) -> tuple[Segment, int]:
        """Return the segment that holds a row, and the row's number within it."""
        index = bisect_right(self.row_bases, row) - 1
        return self.segments[index], row - self.row_bases[index]

    @cached_property
    def languages(self) -> list[str]:
        names = {
            name
            for segment in self.segments
            for name in segment.term_dictionary.languages.to_list()
        }
        return sorted(name.decode() for name in names)

    @cached_property
    def rows_by_language(self) -> dict[str, Mask]:
        return {name: self.rows_with_labels([language_label(name)]) for name in self.languages}

    @cached_property
    def numbers(self) -> Ints:
        return join([segment.doc_values.numbers for segment in self.segments])

    @cached_property
    def revisions(self) -> Ints:
        return join([segment.doc_values.revisions for segment in self.segments])

    @cached_property
    def sizes(self) -> Ints:
        return join([segment.doc_values.sizes for segment in self.segments])

    @cached_property
    def text_rows(self) -> Ints:
        """The row of each text, in ascending order. The first text of each row is its content."""
        return join(
            [segment.texts.rows.astype(np.int64) + base for segment, base in self.with_bases()]
        )

    def rows_with_labels(self, labels: Sequence[bytes], *, as_prefixes: bool = False) -> Mask:
        """Return a mask of the rows that have any of the labels, including tombstoned rows."""
        mask = np.zeros(self.row_count, np.bool_)
        for segment, base in self.with_bases():
            names = segment.labels.names
            for label in labels:
                found = names.starting_with(label) if as_prefixes else names.equal_to(label)
                mask[base:][segment.labels.rows_with(found)] = True
        return mask

    def corpus_stats(
        self,
        collections: frozenset[str] | None,
        field_weights: Mapping[str, float],
        *,
        normalize_length: bool,
        now: int,
        deadline: Deadline,
    ) -> CorpusStats:
        """Return the statistics of the collections' live, unexpired documents. They are cached."""
        key = (collections, frozenset(field_weights.items()), normalize_length)
        stats = self._stats_cache.get(key)
        if stats is not None and now <= stats.valid_until:
            return stats
        deadline.charge(4 * self.text_bases[-1] + 1000 * len(self.views) * len(collections or ()))
        rows = np.concatenate([np.empty(0, np.bool_), *(view.live_docs for view in self.views)])
        if collections is not None:
            rows &= self.rows_with_labels([collection_label(name) for name in collections])
        expiries = join([segment.doc_values.expires_at for segment in self.segments])
        rows &= expiries >= now
        stats = CorpusStats(
            rows=rows,
            document_count=int(np.count_nonzero(rows)),
            text_weights=self._text_weights(rows, field_weights, normalize_length),
            valid_until=int(expiries[rows].min(initial=NEVER)),
            cache_id=next(_stats_ids),
        )
        self._stats_cache.put(key, stats, stats.text_weights.nbytes + rows.nbytes)
        return stats

    def _text_weights(
        self, rows: Mask, weights: Mapping[str, float], normalize_length: bool
    ) -> Floats:
        ids: dict[bytes, int] = {}
        renumbered = []
        for segment in self.segments:
            segment_field_ids = [
                ids.setdefault(name, len(ids)) for name in segment.texts.fields.to_list()
            ]
            renumbered.append(np.array(segment_field_ids)[segment.texts.field_ids])
        counted = rows[self.text_rows]
        fields = join(renumbered)[counted]
        values = np.array([_field_weight(name.decode(), weights) for name in ids])[fields]
        if normalize_length:
            lengths = join([segment.texts.lengths for segment in self.segments])[counted]
            totals = np.maximum(np.bincount(fields, lengths), 1)
            relative = lengths * (np.bincount(fields) / totals)[fields]
            values /= 1 - B + B * relative
        text_weights = np.zeros(len(counted), np.float32)
        text_weights[counted] = values
        return text_weights


def _field_weight(field: str, weights: Mapping[str, float]) -> float:
    return weights.get(field, weights.get("meta", 0.0) if field.startswith(META_PREFIX) else 0.0)
