"""Index snapshots, and the corpus statistics that BM25F needs from them.

A snapshot presents all segments as one table. Rows and texts are numbered across the segments, so
that a search does its arithmetic once, however many segments there are.
"""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from itertools import accumulate, count
from typing import Any

import numpy as np

from storage.fulltext.deadline import Deadline
from storage.fulltext.segment.arrays import (
    Floats,
    Ints,
    Mask,
    concat_ranges,
    cumulative_bounds,
    join,
)
from storage.fulltext.segment.format import (
    HEADINGS,
    LINKS,
    META_PREFIX,
    NEVER,
    BodyIndex,
    PassageTable,
    Segment,
    SegmentView,
    collection_label,
    lang_label,
    language_label,
)
from storage.lru import LruCache

B = 0.75
"""BM25's document length normalization."""
_LINK_LIST_PENALTY = 0.7
"""The share of its score that a text loses if it is nothing but links."""
_STATS_CACHE_BYTES = 16 << 20
_TERM_CACHE_BYTES = 40 << 20
_HIT_CACHE_BYTES = 24 << 20
_HEADING_BYTES = 160
_WORD_BYTES = 5
"""About how much memory each heading and each word take in a `BodyIndex`."""

_NO_BYTES = np.empty(0, np.uint8)

_stats_ids = count()


@dataclass(frozen=True, slots=True)
class CorpusStats:
    """The documents that a search ranks against one another, before any filter is applied."""

    rows: Mask
    document_count: int
    languages: tuple[str, ...]
    """The languages that the documents are stemmed in."""
    text_weights: Floats
    """Each text's field weight, divided by its length norm. It is 0 for texts not searched."""
    field_weights: Mapping[str, float]
    passage_length: float
    """The average length of a passage."""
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
        self.hit_cache = LruCache[Any](_HIT_CACHE_BYTES)
        """Caches the documents and layouts of recent hits."""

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

    @cached_property
    def text_bounds(self) -> Ints:
        """The bounds of each row's texts."""
        return cumulative_bounds(np.bincount(self.text_rows, minlength=self.row_count))

    @cached_property
    def passages(self) -> PassageTable:
        tables = [segment.passages for segment in self.segments]
        return PassageTable(
            cumulative_bounds(join([np.diff(table.row_bounds) for table in tables])),
            *(
                np.concatenate([_NO_BYTES, *(getattr(table, column.name) for table in tables)])
                for column in fields(PassageTable)[1:]
            ),
        )

    @cached_property
    def link_list_factors(self) -> Floats:
        percentages = [segment.doc_values.link_percentages for segment in self.segments]
        return link_list_factors(join(percentages))

    @cached_property
    def has_term_vector(self) -> Mask:
        return join([np.diff(segment.vector_bounds) for segment in self.segments]) > 0

    @cached_property
    def langs(self) -> list[str]:
        """The distinct language tags of the rows. `languages` are their stemmers."""
        prefix = lang_label("")
        tables = (segment.labels.names for segment in self.segments)
        labels = {label for names in tables for label in names.to_list(names.starting_with(prefix))}
        return sorted(label.removeprefix(prefix).decode() for label in labels)

    @cached_property
    def lang_ids(self) -> Ints:
        """The index in `langs` of each row's language tag."""
        ids = np.zeros(self.row_count, np.int64)
        index_of = {lang_label(lang): index for index, lang in enumerate(self.langs)}
        for segment, base in self.with_bases():
            labels = segment.labels.names.starting_with(lang_label(""))
            indexes = [index_of[label] for label in segment.labels.names.to_list(labels)]
            rows = segment.labels.rows_with(labels)
            ids[base:][rows] = np.repeat(indexes, segment.labels.sizes(labels))
        return ids

    @cached_property
    def pages(self) -> Ints:
        """For each row, a number below `row_count` that only its translations share."""
        page_ids = join([segment.doc_values.page_ids for segment in self.segments])
        return np.unique(page_ids, return_inverse=True)[1]

    def body_index(self, row: int) -> BodyIndex:
        body_index: BodyIndex | None = self.hit_cache.get(row)
        if body_index is None:
            segment, segment_row = self.find(row)
            body_index = segment.body_index(segment_row)
            layout, words = body_index.layout, self._content_lengths[row]
            size = _WORD_BYTES * words + layout.spans.nbytes + _HEADING_BYTES * len(layout.headings)
            self.hit_cache.put(row, body_index, int(size))
        return body_index

    @cached_property
    def _content_lengths(self) -> Ints:
        lengths = join([segment.texts.lengths for segment in self.segments])
        return lengths.take(self.text_bounds[:-1])

    def texts_of(self, rows: Ints) -> Ints:
        firsts = self.text_bounds.take(rows)
        return concat_ranges(firsts, self.text_bounds[1:].take(rows) - firsts)

    def passage_texts(self, rows: Ints) -> Mask:
        """Return a mask of the rows' texts that count for passages: all but headings and links."""
        texts, counts = self.texts_of(rows), self._counts_for_passages
        mask = np.zeros(len(counts), np.bool_)
        mask[texts] = counts.take(texts)
        return mask

    @cached_property
    def _counts_for_passages(self) -> Mask:
        names, field_ids = self._text_fields
        return np.array([name not in (HEADINGS, LINKS) for name in names], np.bool_).take(field_ids)

    @cached_property
    def _text_fields(self) -> tuple[list[str], Ints]:
        """The names of the fields, and the index among them of each text's field."""
        ids: dict[bytes, int] = {}
        renumbered = []
        for segment in self.segments:
            segment_field_ids = [
                ids.setdefault(name, len(ids)) for name in segment.texts.fields.to_list()
            ]
            renumbered.append(np.array(segment_field_ids).take(segment.texts.field_ids))
        return [name.decode() for name in ids], join(renumbered)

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
        lengths = join([segment.texts.lengths for segment in self.segments])
        passage_count = int(np.diff(self.passages.row_bounds)[rows].sum())
        content_length = int(self._content_lengths[rows].sum())
        stats = CorpusStats(
            rows=rows,
            document_count=int(np.count_nonzero(rows)),
            languages=tuple(name for name, own in self.rows_by_language.items() if own[rows].any()),
            text_weights=self._text_weights(
                rows, field_weights, lengths if normalize_length else None
            ),
            field_weights=field_weights,
            passage_length=max(content_length, 1) / max(passage_count, 1),
            valid_until=int(expiries[rows].min(initial=NEVER)),
            cache_id=next(_stats_ids),
        )
        self._stats_cache.put(key, stats, stats.text_weights.nbytes + rows.nbytes)
        return stats

    def _text_weights(
        self, rows: Mask, weights: Mapping[str, float], lengths: Ints | None
    ) -> Floats:
        names, field_ids = self._text_fields
        counted = rows[self.text_rows]
        field_ids = field_ids[counted]
        values = np.array([_field_weight(name, weights) for name in names])[field_ids]
        if lengths is not None:
            totals = np.maximum(np.bincount(field_ids, lengths[counted]), 1)
            relative = lengths[counted] * (np.bincount(field_ids) / totals)[field_ids]
            values /= 1 - B + B * relative
        text_weights = np.zeros(len(counted), np.float32)
        text_weights[counted] = values
        return text_weights


def link_list_factors(link_percentages: Ints) -> Floats:
    """Return score multipliers that rank a table of contents below the pages that it lists."""
    factors: Floats = 1 - _LINK_LIST_PENALTY * np.square(link_percentages / 100)
    return factors


def _field_weight(field: str, weights: Mapping[str, float]) -> float:
    return weights.get(field, weights.get("meta", 0.0) if field.startswith(META_PREFIX) else 0.0)
