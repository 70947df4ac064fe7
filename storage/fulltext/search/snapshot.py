"""The index at one moment, seen as a single table, and the statistics of some of it.

Rows and texts are numbered through all the parts, so that a search does its arithmetic once
however many there are.

A cache that is bounded in bytes, and may be used from any thread.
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
    Part,
    Segment,
    collection_label,
    language_label,
)

_Value = TypeVar("_Value")

_ENTRY_BYTES = 2048
"""What the objects around an entry's arrays take."""


class Cache(Generic[_Value]):
    """Forgets what was used longest ago."""

    def __init__(self, max_bytes: int) -> None:
        self._room = self._max_bytes = max_bytes
        self._entries: OrderedDict[Hashable, tuple[_Value, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> _Value | None:
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            return entry[0]

    def put(self, key: Hashable, value: _Value, size: int) -> None:
        size += _ENTRY_BYTES
        if size > self._max_bytes:
            return
        with self._lock:
            if replaced := self._entries.pop(key, None):
                self._room += replaced[1]
            while self._room < size:
                _, (_, freed) = self._entries.popitem(last=False)
                self._room += freed
            self._entries[key] = value, size
            self._room -= size


_LENGTH_NORMALISATION = 0.75  # BM25's b
_CACHED_SCOPE_BYTES = 16 << 20
_CACHED_TERM_BYTES = 48 << 20

_scope_numbers = count()


@dataclass(frozen=True, slots=True)
class CorpusStats:
    """The documents that a search ranks against one another, before any filter."""

    rows: Mask
    size: int
    text_weights: Floats
    """What one occurrence counts for in each text. 0 outside the scope."""
    good_until: int
    """The last second before one of the documents expires."""
    number: int
    """Stands for the scope in the keys of a cache, without keeping it alive."""


class Snapshot:
    """Never changes, so a search may read it from any thread."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts = parts
        self.segments = [part.segment for part in parts]
        self.row_bases = [0, *accumulate(map(len, self.segments))]
        self.text_bases = [0, *accumulate(len(s.texts.rows) for s in self.segments)]
        self.row_count = self.row_bases[-1]
        self._scopes = Cache[CorpusStats](_CACHED_SCOPE_BYTES)
        self.terms = Cache[Any](_CACHED_TERM_BYTES)
        """The postings and scores of single terms. The costliest words are the commonest."""

    def with_bases(self) -> Iterator[tuple[Segment, int]]:
        """Each segment with the number of its first row."""
        return zip(self.segments, self.row_bases, strict=False)

    def find(self, row: int) -> tuple[Segment, int]:
        """The segment that holds a row, and the row's number in it."""
        at = bisect_right(self.row_bases, row) - 1
        return self.segments[at], row - self.row_bases[at]

    @cached_property
    def languages(self) -> list[str]:
        names = {name for s in self.segments for name in s.vocabulary.languages.to_list()}
        return sorted(name.decode() for name in names)

    @cached_property
    def rows_by_language(self) -> dict[str, Mask]:
        return {name: self.rows_labelled([language_label(name)]) for name in self.languages}

    @cached_property
    def numbers(self) -> Ints:
        return join([segment.rows.numbers for segment in self.segments])

    @cached_property
    def revisions(self) -> Ints:
        return join([segment.rows.revisions for segment in self.segments])

    @cached_property
    def sizes(self) -> Ints:
        return join([segment.rows.sizes for segment in self.segments])

    @cached_property
    def text_rows(self) -> Ints:
        """Never falls, and the first text of each row is its content."""
        return join([s.texts.rows.astype(np.int64) + base for s, base in self.with_bases()])

    def rows_labelled(self, labels: Sequence[bytes], *, as_prefixes: bool = False) -> Mask:
        mask = np.zeros(self.row_count, np.bool_)
        for segment, base in self.with_bases():
            names = segment.labels.names
            for label in labels:
                found = names.starting_with(label) if as_prefixes else names.equal_to(label)
                mask[base:][segment.labels.rows_with(found)] = True
        return mask

    def scope(
        self,
        collections: frozenset[str] | None,
        field_weights: Mapping[str, float],
        *,
        by_length: bool,
        now: int,
        budget: Deadline,
    ) -> CorpusStats:
        key = (collections, frozenset(field_weights.items()), by_length)
        scope = self._scopes.get(key)
        if scope is not None and now <= scope.good_until:
            return scope
        budget.spend(4 * self.text_bases[-1] + 1000 * len(self.parts) * len(collections or ()))
        rows = np.concatenate([np.empty(0, np.bool_), *(part.alive for part in self.parts)])
        if collections is not None:
            rows &= self.rows_labelled([collection_label(name) for name in collections])
        expiries = join([segment.rows.expires_at for segment in self.segments])
        rows &= expiries >= now
        scope = CorpusStats(
            rows=rows,
            size=int(np.count_nonzero(rows)),
            text_weights=self._text_weights(rows, field_weights, by_length),
            good_until=int(expiries[rows].min(initial=NEVER)),
            number=next(_scope_numbers),
        )
        self._scopes.put(key, scope, scope.text_weights.nbytes + rows.nbytes)
        return scope

    def _text_weights(self, rows: Mask, weights: Mapping[str, float], by_length: bool) -> Floats:
        ids: dict[bytes, int] = {}
        renumbered = []
        for segment in self.segments:
            of_segment = [ids.setdefault(name, len(ids)) for name in segment.texts.fields.to_list()]
            renumbered.append(np.array(of_segment)[segment.texts.field_ids])
        counted = rows[self.text_rows]
        fields = join(renumbered)[counted]
        values = np.array([_weight_of(name.decode(), weights) for name in ids])[fields]
        if by_length:
            lengths = join([segment.texts.lengths for segment in self.segments])[counted]
            totals = np.maximum(np.bincount(fields, lengths), 1)
            relative = lengths * (np.bincount(fields) / totals)[fields]
            values /= 1 - _LENGTH_NORMALISATION + _LENGTH_NORMALISATION * relative
        text_weights = np.zeros(len(counted), np.float32)
        text_weights[counted] = values
        return text_weights


def _weight_of(field: str, weights: Mapping[str, float]) -> float:
    return weights.get(field, weights.get("meta", 0.0) if field.startswith(META_PREFIX) else 0.0)
