"""Segment merges: the size-tiered merge policy, and the merge itself, which re-reads no text."""

from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from storage.fulltext.segment.arrays import (
    Column,
    Ints,
    Mask,
    PackedStrings,
    concat_ranges,
    cumulative_bounds,
    join,
    narrow,
    sort_distinct,
)
from storage.fulltext.segment.encoding import byte_bounds
from storage.fulltext.segment.format import (
    DocValues,
    LabelIndex,
    PassageTable,
    Postings,
    Segment,
    SegmentView,
    TermDictionary,
    TextTable,
)

MAX_MERGED_SIZE = 11_000_000
"""The most bytes of positions in a merged segment, which bounds a merge's time and memory."""
_MIN_MERGED_SEGMENTS = 4


class _ByTerm(NamedTuple):
    """A postings column grouped by term, with each term's id in the merged segment."""

    terms: Ints
    bounds: Ints
    values: Ints


def choose_merge(views: Sequence[SegmentView]) -> list[SegmentView]:
    """Return the segments to merge next, or an empty list.

    A segment joins a merge only if that at least doubles it, so no posting is copied many times.
    Failing that, a segment that is mostly tombstones is rewritten alone.
    """
    by_size = sorted(views, key=lambda view: view.live_size)
    chosen: list[SegmentView] = []
    total = 0
    for count, view in enumerate(by_size, 1):
        total += view.live_size
        if total > MAX_MERGED_SIZE:
            break
        if count >= _MIN_MERGED_SEGMENTS and total >= 2 * view.live_size:
            chosen = by_size[:count]
    return chosen or [view for view in by_size if 2 * view.live_count < len(view.segment)][:1]


def merge_segments(views: Sequence[SegmentView]) -> Segment:
    """Merge the segments' live documents into one segment, in the order given."""
    segments = [view.segment for view in views]
    live_docs = np.concatenate([view.live_docs for view in views])
    row_bases = cumulative_bounds(np.array([len(segment) for segment in segments]))[:-1]
    new_rows = cumulative_bounds(live_docs)

    text_rows = join(
        [segment.texts.rows + base for segment, base in zip(segments, row_bases, strict=True)]
    )
    live_texts = live_docs[text_rows]
    fields_in_use, field_ids = sort_distinct(_field_names(segments, live_texts))
    lengths = join([segment.texts.lengths for segment in segments])
    term_dictionary, postings = _merge_postings(segments, live_texts)

    label_rows = join(
        [segment.labels.rows + base for segment, base in zip(segments, row_bases, strict=True)]
    )
    live_labels = live_docs[label_rows]
    layout_bounds, layouts = _keep_live(
        [(segment.layout_bounds, segment.layouts) for segment in segments], live_docs
    )
    word_bounds, word_gaps = _keep_live(
        [(segment.word_bounds, segment.word_gaps) for segment in segments], live_docs
    )
    vector_bounds, term_vectors = _keep_live(
        [(segment.vector_bounds, segment.term_vectors) for segment in segments], live_docs
    )
    columns = (
        join([getattr(segment.doc_values, column.name) for segment in segments])
        for column in fields(DocValues)
    )
    return Segment(
        doc_values=DocValues(*(column[live_docs] for column in columns)),
        texts=TextTable(
            fields=PackedStrings.pack(fields_in_use),
            rows=narrow(new_rows[text_rows[live_texts]]),
            field_ids=narrow(field_ids),
            lengths=narrow(lengths[live_texts]),
        ),
        term_dictionary=term_dictionary,
        postings=postings,
        labels=LabelIndex.build(
            _label_names(segments, live_labels), new_rows[label_rows[live_labels]]
        ),
        passages=_merge_passages([segment.passages for segment in segments], live_docs),
        layout_bounds=layout_bounds,
        layouts=layouts,
        word_bounds=word_bounds,
        word_gaps=word_gaps,
        vector_bounds=vector_bounds,
        term_vectors=term_vectors,
    )


def _keep_live(columns: Sequence[tuple[Ints, Column]], live_docs: Mask) -> tuple[Ints, Ints]:
    """Concatenate columns that are grouped by row, each given after its bounds."""
    sizes = join([np.diff(bounds) for bounds, _ in columns])
    values = np.concatenate([column[:] for _, column in columns])
    return narrow(cumulative_bounds(sizes[live_docs])), values[live_docs.repeat(sizes)]


def _merge_passages(tables: Sequence[PassageTable], live_docs: Mask) -> PassageTable:
    merged = [
        _keep_live([(table.row_bounds, getattr(table, column.name)) for table in tables], live_docs)
        for column in fields(PassageTable)[1:]
    ]
    return PassageTable(merged[0][0], *(values for _, values in merged))


def _field_names(segments: Sequence[Segment], keep: Mask) -> list[bytes]:
    names = [segment.texts.fields.to_objects()[segment.texts.field_ids] for segment in segments]
    return list(np.concatenate(names)[keep])


def _label_names(segments: Sequence[Segment], keep: Mask) -> list[bytes]:
    names = [
        segment.labels.names.to_objects().repeat(np.diff(segment.labels.row_bounds))
        for segment in segments
    ]
    return list(np.concatenate(names)[keep])


def _merge_postings(
    segments: Sequence[Segment], live_texts: Mask
) -> tuple[TermDictionary, Postings]:
    encoded, term_ids = sort_distinct(
        [term for segment in segments for term in segment.term_dictionary.terms()]
    )
    new_texts = narrow(cumulative_bounds(live_texts))
    texts, counts, positions = [], [], []
    first_term = first_text = 0
    for segment in segments:
        postings = segment.postings
        terms = term_ids[first_term:][: len(segment.term_dictionary.words)]
        old_texts, old_counts = postings.texts[:], postings.counts[:]
        live = live_texts[first_text:].take(old_texts)
        posting_bounds = cumulative_bounds(live).take(postings.term_bounds)
        old_positions = postings.positions[:]
        sizes = np.diff(byte_bounds(old_positions, cumulative_bounds(old_counts)))
        position_bounds = cumulative_bounds(sizes[live]).take(posting_bounds)
        texts.append(_ByTerm(terms, posting_bounds, new_texts[first_text:].take(old_texts[live])))
        counts.append(_ByTerm(terms, posting_bounds, old_counts[live]))
        live_positions = old_positions[live.repeat(sizes)]
        positions.append(_ByTerm(terms, position_bounds, live_positions))
        first_term += len(terms)
        first_text += len(segment.texts.rows)

    all_texts, all_counts, all_positions = (
        _interleave(column, len(encoded)) for column in (texts, counts, positions)
    )
    return TermDictionary.from_terms(
        [encoded[term] for term in all_texts.terms.tolist()]
    ), Postings(
        term_bounds=narrow(all_texts.bounds),
        texts=all_texts.values,
        counts=narrow(all_counts.values),
        position_bounds=narrow(all_positions.bounds),
        positions=all_positions.values,
    )


def _interleave(pieces: Sequence[_ByTerm], term_count: int) -> _ByTerm:
    """Concatenate each term's values from every piece. A term that has none is dropped."""
    sizes = np.zeros(term_count, np.int64)
    for piece in pieces:
        sizes[piece.terms] += np.diff(piece.bounds)
    filled_to = cumulative_bounds(sizes)
    values = np.empty(filled_to[-1], np.result_type(*{piece.values.dtype for piece in pieces}))
    for piece in pieces:
        lengths = np.diff(piece.bounds)
        values[concat_ranges(filled_to[piece.terms], lengths)] = piece.values
        filled_to[piece.terms] += lengths
    in_use = np.flatnonzero(sizes)
    return _ByTerm(in_use, cumulative_bounds(sizes[in_use]), values)
