"""The segment format: an immutable inverted index of some documents, as flat arrays.

- A *row* is a document's index within the segment, which Lucene calls its doc ID.
- A *text* is one field of one document.
- A *term* is a word with its language and stem. The *term dictionary* is sorted by stem, so the
  postings of all forms of a word are adjacent, yet each form can be told from the others.
- A *posting* says how often a term occurs in a text. Its positions follow the previous posting's.
- A *passage* is a range of the positions of a document's content: see `storage.markdown.passages`.
- A *label* is a value that documents are filtered by, such as a collection or a meta value.

An array named `*_bounds` holds where each group starts in another array, then where the last ends.
"""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import orjson

from storage.documents import Document
from storage.fulltext.segment.arrays import (
    BlockStrings,
    Column,
    Ints,
    Mask,
    PackedStrings,
    cumulative_bounds,
    narrow,
    sort_distinct,
)
from storage.fulltext.segment.encoding import decode_word_offsets

CONTENT = "content"
TITLE = "title"
HEADINGS = "headings"
PATH = "path"
LINKS = "links"
META_PREFIX = "meta."

NEVER = 2**62
"""The expiry of a document that has none."""

_SEPARATOR = b"\x01"
_BEFORE_SPELLING = b"\x02"


def stem_key(language: str, stem: str) -> bytes:
    """Return the prefix that the terms of a stem share in the term dictionary."""
    return f"{language}\x01{stem}\x01".encode()


def encode_term(language: str, stem: str, word: str, spelling: str) -> bytes:
    """Encode a term. `spelling` is the word with its accents, and `word` is without them.

    An accented spelling gets a key of its own, which sorts next to the stem's.
    """
    accented = "" if spelling == word else f"\x02{spelling}"
    return stem_key(language, stem + accented) + word.encode()


def decode_term(term: bytes) -> tuple[str, bytes, str]:
    """Return the language, the stem and the accent-folded word of an encoded term."""
    language, stem, word = term.split(_SEPARATOR)
    return language.decode(), stem.partition(_BEFORE_SPELLING)[0], word.decode()


@dataclass(frozen=True, slots=True)
class TermDictionary:
    """A segment's terms, which can be looked up by stem or by word."""

    languages: PackedStrings
    stems: BlockStrings
    """The sorted results of `stem_key`."""
    stem_bounds: Ints
    """The bounds of each stem's terms."""
    words: PackedStrings
    """The accent-folded word of every term, sorted."""
    word_terms: Ints
    """The term of each row of `words`."""

    @classmethod
    def from_terms(cls, terms: Sequence[bytes]) -> Self:
        """Build the dictionary from sorted, distinct results of `encode_term`."""
        words = [term.rpartition(_SEPARATOR)[2] for term in terms]
        stems = Counter(map(bytes.removesuffix, terms, words))
        order = sorted(range(len(words)), key=words.__getitem__)
        return cls(
            languages=PackedStrings.pack(sorted({stem.partition(_SEPARATOR)[0] for stem in stems})),
            stems=BlockStrings.pack(list(stems)),
            stem_bounds=narrow(cumulative_bounds(np.fromiter(stems.values(), np.int64))),
            words=PackedStrings.pack([words[term] for term in order]),
            word_terms=narrow(np.array(order, np.int64)),
        )

    def terms(self) -> list[bytes]:
        """Return the encoded terms. This is the inverse of `from_terms`."""
        words = np.empty(len(self.words), np.object_)
        words[self.word_terms] = self.words.to_objects()
        return list(self.stems.to_objects().repeat(np.diff(self.stem_bounds)) + words)

    def terms_with_stem(self, key: bytes) -> range:
        rows = self.stems.between(key, key[:-1] + _BEFORE_SPELLING + b"\xff")
        bounds = self.stem_bounds.data
        return range(bounds[rows.start], bounds[rows.stop])

    def spellings(self, word_rows: Sequence[int]) -> list[bytes]:
        """Return the words at those rows, with their accents."""
        terms = self.word_terms[np.array(word_rows)]
        stem_rows = (self.stem_bounds.searchsorted(terms, side="right") - 1).tolist()
        return [
            stem[:-1].partition(_BEFORE_SPELLING)[2] or self.words[row]
            for row, stem in zip(word_rows, self.stems.take(stem_rows), strict=True)
        ]


@dataclass(frozen=True, slots=True)
class Postings:
    """The postings lists of all terms, end to end: the text, frequency and positions of each."""

    term_bounds: Ints
    texts: Column
    counts: Column
    position_bounds: Ints
    """The bounds of each term's bytes in `positions`."""
    positions: Column
    """The result of `encoding.encode_positions`."""


@dataclass(frozen=True, slots=True)
class TextTable:
    """The row, field and length of each text."""

    fields: PackedStrings
    rows: Ints
    field_ids: Ints
    lengths: Ints
    """The length of each text, in positions."""


@dataclass(frozen=True, slots=True)
class PassageTable:
    """What scoring needs to know of each passage. Every row has at least one."""

    row_bounds: Ints
    """The bounds of each row's passages."""
    first_positions: Ints
    heading_lengths: Ints
    """How many of a passage's first positions are its section's heading."""
    lengths: Ints
    """How many positions follow those."""
    section_sizes: Ints
    """How many passages its heading applies to, with those of subsections, or 0 if it has none."""
    link_percentages: Ints


def collection_label(collection: str) -> bytes:
    return b"c" + _encode(collection)


def language_label(language: str) -> bytes:
    return b"l" + _encode(language)


def lang_label(lang: str) -> bytes:
    return b"g" + _encode(lang)


def key_label(key: str) -> bytes:
    return b"k" + _encode(key)


def meta_label(name: str, value: str = "") -> bytes:
    return b"m%d:%s" % (len(name), _encode(name + value))


def document_labels(document: Document, language: str) -> Iterator[bytes]:
    """Yield every label by which a document can be filtered."""
    yield language_label(language)
    yield lang_label(document.lang)
    yield collection_label(document.collection)
    yield key_label(document.key)
    for name, values in document.filterable_meta.items():
        yield from {meta_label(name, value) for value in values}


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


@dataclass(frozen=True, slots=True)
class LabelIndex:
    """An inverted index from each label to its rows, for filters, boosts and facets."""

    names: PackedStrings
    row_bounds: Ints
    rows: Ints

    @classmethod
    def build(cls, labels: Sequence[bytes], rows: Ints) -> Self:
        """Build the index in which `rows[i]` has the label `labels[i]`."""
        names, ids = sort_distinct(labels)
        bounds = cumulative_bounds(np.bincount(ids))
        return cls(
            PackedStrings.pack(names), narrow(bounds), narrow(rows[ids.argsort(kind="stable")])
        )

    def rows_with(self, labels: range) -> Ints:
        return self.rows[self.row_bounds[labels.start] : self.row_bounds[labels.stop]]

    def sizes(self, labels: range) -> Ints:
        return np.diff(self.row_bounds[labels.start : labels.stop + 1])


class PassageSpan(NamedTuple):
    """Where a passage is in its body. It has no heading or table header if those fields are 0."""

    start: int
    end: int
    start_line: int
    end_line: int
    heading_number: int
    """One more than the index in `BodyLayout.headings` of its section."""
    header_start: int
    header_end: int


class BodyLayout(NamedTuple):
    """Where a body's sections and passages are, so that a search needs no document model."""

    body_start: int
    heading_starts: list[int]
    headings: list[str]
    parent_numbers: list[int]
    """The `heading_number` of each section's parent."""
    spans: Ints
    """The fields of each `PassageSpan` in turn."""

    def span(self, passage: int) -> PassageSpan:
        width = len(PassageSpan._fields)
        return PassageSpan._make(self.spans[passage * width : (passage + 1) * width].tolist())

    def heading_path(self, heading_number: int) -> list[str]:
        path = []
        while heading_number:
            path.append(self.headings[heading_number - 1])
            heading_number = self.parent_numbers[heading_number - 1]
        return path[::-1]

    def pack(self) -> bytes:
        return orjson.dumps([*self[:-1], self.spans.dtype.char]) + b"\n" + self.spans.tobytes()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        outline, _, spans = packed.partition(b"\n")
        *columns, span_type = orjson.loads(outline)
        return cls._make([*columns, np.frombuffer(spans, span_type)])


@dataclass(slots=True)
class BodyIndex:
    """What the index knows of a body: its layout, and where each of its words starts."""

    layout: BodyLayout
    word_gaps: bytes
    _word_offsets: Ints | None = None

    @property
    def word_offsets(self) -> Ints:
        """The byte offset of each position. Most hits never need it, so it is decoded on use."""
        if self._word_offsets is None:
            self._word_offsets = decode_word_offsets(self.word_gaps)
        return self._word_offsets


@dataclass(frozen=True, slots=True)
class DocValues:
    """Per-document columns, indexed by row."""

    numbers: Ints
    revisions: Ints
    sizes: Ints
    added_at: Ints
    updated_at: Ints
    expires_at: Ints
    fingerprints: Ints
    page_ids: Ints
    """A hash that the translations of one page share."""
    link_percentages: Ints


def document_fingerprint(document: Document) -> int:
    """Hash all that is indexed for a document, so that `mddbd check` can compare content."""
    digest = hashlib.sha256(
        orjson.dumps(
            tuple(document._replace(body=None, packed_model=None)), option=orjson.OPT_SORT_KEYS
        )
    )
    digest.update(document.body or b"")
    return int.from_bytes(digest.digest()[:8], signed=True)


@dataclass(frozen=True, slots=True)
class Segment:
    """An immutable inverted index. The order of the fields is that of the arrays in its file."""

    doc_values: DocValues
    texts: TextTable
    term_dictionary: TermDictionary
    postings: Postings
    labels: LabelIndex
    passages: PassageTable
    layout_bounds: Ints
    layouts: Column
    word_bounds: Ints
    word_gaps: Column
    """The byte offset of each position of each row's content: see `encoding`."""
    vector_bounds: Ints
    term_vectors: Column
    """For each short document, a 16-bit hash of the stem of each of its significant words."""

    def __len__(self) -> int:
        return len(self.doc_values.numbers)

    def body_index(self, row: int) -> BodyIndex:
        layout_bounds, word_bounds = self.layout_bounds.data, self.word_bounds.data
        return BodyIndex(
            BodyLayout.unpack(self.layouts[layout_bounds[row] : layout_bounds[row + 1]].tobytes()),
            self.word_gaps[word_bounds[row] : word_bounds[row + 1]].tobytes(),
        )

    def term_vector(self, row: int) -> Ints:
        start, end = self.vector_bounds[row : row + 2].tolist()
        return self.term_vectors[start:end]


@dataclass(frozen=True, slots=True, eq=False)
class SegmentView:
    """A segment with its tombstones, which mark the documents since changed or deleted."""

    segment: Segment
    live_docs: Mask
    """A mask of the rows that have no tombstone."""
    name: str = ""
    """The name of the segment's file, or "" if the segment is in memory."""

    @classmethod
    def all_live(cls, segment: Segment, name: str = "") -> Self:
        return cls(segment, np.ones(len(segment), np.bool_), name)

    @property
    def live_count(self) -> int:
        return int(np.count_nonzero(self.live_docs))

    @property
    def live_size(self) -> int:
        """Roughly how many bytes of positions a merge would copy, and at least one a document."""
        return (len(self.segment.postings.positions) // len(self.segment) + 1) * self.live_count


def with_tombstones(views: Sequence[SegmentView], numbers: Sequence[int]) -> list[SegmentView]:
    """Add tombstones for these documents, and drop any segment that has no live document left."""
    if not numbers:
        return list(views)
    deleted = np.array(numbers, np.int64)
    remaining = (
        SegmentView(
            view.segment,
            view.live_docs & ~np.isin(view.segment.doc_values.numbers, deleted),
            view.name,
        )
        for view in views
    )
    return [view for view in remaining if view.live_docs.any()]
