"""Chooses segments to merge, and merges their arrays without reading any text again."""

from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from storage.fulltext.segment.arrays import (
    Ints,
    Mask,
    Strings,
    bounds_of,
    join,
    narrow,
    sort_distinct,
    spread,
)
from storage.fulltext.segment.format import Labels, Part, Postings, Rows, Segment, Texts, Vocabulary

MAX_MERGED_SIZE = 8_000_000
"""In positions. It bounds the time and the memory that one merge takes."""
_MIN_MERGED_PARTS = 4


class _ByTerm(NamedTuple):
    """A column of postings, with the number that each of its terms has in the merged segment."""

    terms: Ints
    bounds: Ints
    values: Ints


def choose_merge(parts: Sequence[Part]) -> list[Part]:
    """The parts most worth merging into one, or none.

    A part joins a merge only if that at least doubles it, so no posting is copied many times.
    """
    by_size = sorted(parts, key=lambda part: part.live_size)
    chosen: list[Part] = []
    total = 0
    for count, part in enumerate(by_size, 1):
        total += part.live_size
        if total > MAX_MERGED_SIZE:
            break
        if count >= _MIN_MERGED_PARTS and total >= 2 * part.live_size:
            chosen = by_size[:count]
    return chosen or [part for part in by_size if 2 * part.live_count < len(part.segment)][:1]


def merge(parts: Sequence[Part]) -> Segment:
    """One segment of the parts' live documents, in the order given."""
    segments = [part.segment for part in parts]
    alive = np.concatenate([part.alive for part in parts])
    row_bases = bounds_of(np.array([len(segment) for segment in segments]))[:-1]
    new_rows = bounds_of(alive)

    text_rows = join([s.texts.rows + base for s, base in zip(segments, row_bases, strict=True)])
    live_texts = alive[text_rows]
    fields_in_use, field_ids = sort_distinct(_field_names(segments, live_texts))
    lengths = join([segment.texts.lengths for segment in segments])
    vocabulary, postings = _merge_postings(segments, live_texts)

    label_rows = join([s.labels.rows + base for s, base in zip(segments, row_bases, strict=True)])
    live_labels = alive[label_rows]
    layout_sizes = join([np.diff(segment.layout_bounds) for segment in segments])
    layouts = np.concatenate([segment.layouts[:] for segment in segments])
    columns = (join([getattr(s.rows, column.name) for s in segments]) for column in fields(Rows))
    return Segment(
        rows=Rows(*(column[alive] for column in columns)),
        texts=Texts(
            fields=Strings.of(fields_in_use),
            rows=narrow(new_rows[text_rows[live_texts]]),
            field_ids=narrow(field_ids),
            lengths=narrow(lengths[live_texts]),
        ),
        vocabulary=vocabulary,
        postings=postings,
        labels=Labels.of(_label_names(segments, live_labels), new_rows[label_rows[live_labels]]),
        layout_bounds=narrow(bounds_of(layout_sizes[alive])),
        layouts=layouts[np.repeat(alive, layout_sizes)],
    )


def _field_names(segments: Sequence[Segment], keep: Mask) -> list[bytes]:
    names = [s.texts.fields.to_objects()[s.texts.field_ids] for s in segments]
    return list(np.concatenate(names)[keep])


def _label_names(segments: Sequence[Segment], keep: Mask) -> list[bytes]:
    names = [s.labels.names.to_objects().repeat(np.diff(s.labels.row_bounds)) for s in segments]
    return list(np.concatenate(names)[keep])


def _merge_postings(segments: Sequence[Segment], live_texts: Mask) -> tuple[Vocabulary, Postings]:
    spelt, term_ids = sort_distinct([term for s in segments for term in s.vocabulary.terms()])
    new_texts = narrow(bounds_of(live_texts))
    texts, counts, positions = [], [], []
    first_term = first_text = 0
    for segment in segments:
        postings = segment.postings
        terms = term_ids[first_term:][: len(segment.vocabulary.words)]
        old_texts, old_counts = postings.texts[:], postings.counts[:]
        live = live_texts[first_text:].take(old_texts)
        posting_bounds = bounds_of(live).take(postings.term_bounds)
        position_bounds = bounds_of(old_counts[live]).take(posting_bounds)
        texts.append(_ByTerm(terms, posting_bounds, new_texts[first_text:].take(old_texts[live])))
        counts.append(_ByTerm(terms, posting_bounds, old_counts[live]))
        live_positions = postings.positions[:][live.repeat(old_counts)]
        positions.append(_ByTerm(terms, position_bounds, live_positions))
        first_term += len(terms)
        first_text += len(segment.texts.rows)

    all_texts, all_counts, all_positions = (
        _interleaved(column, len(spelt)) for column in (texts, counts, positions)
    )
    return Vocabulary.of([spelt[term] for term in all_texts.terms.tolist()]), Postings(
        term_bounds=narrow(all_texts.bounds),
        texts=all_texts.values,
        counts=narrow(all_counts.values),
        position_bounds=narrow(all_positions.bounds),
        positions=narrow(all_positions.values),
    )


def _interleaved(pieces: Sequence[_ByTerm], term_count: int) -> _ByTerm:
    """Each term's values from every piece in turn. A term that has none is left out."""
    sizes = np.zeros(term_count, np.int64)
    for piece in pieces:
        sizes[piece.terms] += np.diff(piece.bounds)
    filled_to = bounds_of(sizes)
    values = np.empty(filled_to[-1], np.result_type(*{piece.values.dtype for piece in pieces}))
    for piece in pieces:
        lengths = np.diff(piece.bounds)
        values[spread(filled_to[piece.terms], lengths)] = piece.values
        filled_to[piece.terms] += lengths
    in_use = np.flatnonzero(sizes)
    return _ByTerm(in_use, bounds_of(sizes[in_use]), values)
