"""The segment format: an immutable inverted index of some documents, as flat arrays.

- A *row* is a document's index within the segment, which Lucene calls its doc ID.
- A *text* is one field of one document.
- A *term* is a word with its language and stem. The *term dictionary* is sorted by stem, so the
  postings of all forms of a word are adjacent, yet each form can be told from the others.
- A *posting* says how often a term occurs in a text. Its positions follow the previous posting's.
- A *label* is a value that documents are filtered by, such as a collection or a meta value.

An array named `*_bounds` holds where each group starts in another array, then where the last ends.

A segment file is a checksum, a header that lists the arrays, and then the arrays end to end.
Columns stay on disk and are read by the slice. Unlike a memory map, that adds nothing to resident
memory, and a truncated file raises an error instead of a fatal signal.
"""

import hashlib
import os
import struct
import weakref
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from storage.db.files import private_opener
from storage.documents import Document
from storage.fulltext.segment.arrays import (
    Column,
    Ints,
    Mask,
    PackedStrings,
    cumulative_bounds,
    narrow,
    sort_distinct,
)

CONTENT = "content"
TITLE = "title"
HEADINGS = "headings"
META_PREFIX = "meta."

NEVER = 2**62
"""The expiry of a document that has none."""

_SEPARATOR = b"\x01"
_BEFORE_SPELLING = b"\x02"

_CHECKSUM = struct.Struct("<I")
_LENGTH = struct.Struct("<I")
_BLOCK_BYTES = 1 << 20


def stem_key(language: str, stem: str) -> bytes:
    """Return the prefix that the terms of a stem share in the term dictionary."""
    return f"{language}\x01{stem}\x01".encode()


def encode_term(language: str, stem: str, word: str, spelling: str) -> bytes:
    """Encode a term. `spelling` is the word with its accents, and `word` is without them.

    An accented spelling gets a key of its own, which sorts next to the stem's.
    """
    accented = "" if spelling == word else f"\x02{spelling}"
    return stem_key(language, stem + accented) + word.encode()


@dataclass(frozen=True, slots=True)
class TermDictionary:
    """A segment's terms, which can be looked up by stem or by word."""

    languages: PackedStrings
    stems: PackedStrings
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
        stems, stem_rows = sort_distinct(
            [term[: -len(word)] for term, word in zip(terms, words, strict=True)]
        )
        order = sorted(range(len(words)), key=words.__getitem__)
        return cls(
            languages=PackedStrings.pack(sorted({stem.partition(_SEPARATOR)[0] for stem in stems})),
            stems=PackedStrings.pack(stems),
            stem_bounds=narrow(cumulative_bounds(np.bincount(stem_rows))),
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
        return range(self.stem_bounds[rows.start], self.stem_bounds[rows.stop])

    def spellings(self, word_rows: Sequence[int]) -> list[bytes]:
        """Return the words at those rows, with their accents."""
        terms = self.word_terms[np.array(word_rows)]
        stem_rows = (self.stem_bounds.searchsorted(terms, side="right") - 1).tolist()
        return [
            self.stems[stem_row][:-1].partition(_BEFORE_SPELLING)[2] or self.words[row]
            for row, stem_row in zip(word_rows, stem_rows, strict=True)
        ]


@dataclass(frozen=True, slots=True)
class Postings:
    """The postings lists of all terms, end to end: the text, frequency and positions of each."""

    term_bounds: Ints
    texts: Column
    counts: Column
    position_bounds: Ints
    """The bounds of each term's positions."""
    positions: Column


@dataclass(frozen=True, slots=True)
class TextTable:
    """The row, field and length of each text."""

    fields: PackedStrings
    rows: Ints
    field_ids: Ints
    lengths: Ints
    """The length of each text, in positions."""


def collection_label(collection: str) -> bytes:
    return b"c" + _encode(collection)


def language_label(language: str) -> bytes:
    return b"l" + _encode(language)


def key_label(key: str) -> bytes:
    return b"k" + _encode(key)


def meta_label(name: str, value: str = "") -> bytes:
    return b"m%d:%s" % (len(name), _encode(name + value))


def first_value_label(name: str, value: str = "") -> bytes:
    return b"f%d:%s" % (len(name), _encode(name + value))


def document_labels(document: Document, language: str) -> Iterator[bytes]:
    """Yield every label by which a document can be filtered."""
    yield language_label(language)
    yield collection_label(document.collection)
    yield key_label(document.key)
    for name, values in document.meta.items():
        yield from (first_value_label(name, value) for value in values[:1])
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


class BodyLayout(NamedTuple):
    """The byte offsets of a body's headings and words, so that snippets need no parsing."""

    body_start: int
    heading_starts: list[int]
    headings: list[str]
    word_gaps: Ints
    """The start offset of each position, delta-encoded."""

    def pack(self) -> bytes:
        gaps = narrow(self.word_gaps)
        return orjson.dumps([*self[:-1], gaps.dtype.char]) + b"\n" + gaps.tobytes()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        outline, _, gaps = packed.partition(b"\n")
        body_start, heading_starts, headings, gap_type = orjson.loads(outline)
        return cls(body_start, heading_starts, headings, np.frombuffer(gaps, gap_type))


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


def document_fingerprint(document: Document) -> int:
    """Hash all that is indexed for a document, so that `mddbd check` can compare content."""
    digest = hashlib.sha256(
        orjson.dumps(tuple(document._replace(body=None)), option=orjson.OPT_SORT_KEYS)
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
    layout_bounds: Ints
    layouts: Column

    def __len__(self) -> int:
        return len(self.doc_values.numbers)

    def layout(self, row: int) -> BodyLayout:
        start, end = self.layout_bounds[row : row + 2].tolist()
        return BodyLayout.unpack(self.layouts[start:end].tobytes())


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
        """Roughly how many positions a merge would copy. An empty document counts as one."""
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


class IndexCorrupt(Exception):
    """The files of the index are not as they were written."""


class _SegmentFile:
    """An open segment file.

    It stays readable, even if deleted, while a search holds its segment.
    """

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._signature = self._read_signature()

    def _read_signature(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def check_unmodified(self) -> None:
        if self._read_signature() != self._signature:
            raise IndexCorrupt(f"{self._name} has been changed")

    def read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset)
        if len(data) < size:
            raise IndexCorrupt(f"{self._name} is truncated")
        return data

    def verify_checksum(self) -> None:
        checksum, offset = 0, _CHECKSUM.size
        while block := os.pread(self._descriptor, _BLOCK_BYTES, offset):
            checksum = zlib.crc32(block, checksum)
            offset += len(block)
        if offset == _CHECKSUM.size or self.read(0, _CHECKSUM.size) != _CHECKSUM.pack(checksum):
            raise IndexCorrupt(f"{self._name} does not match its checksum")


class _FileColumn:
    """A `Column` that reads its slices from a segment file."""

    def __init__(self, file: _SegmentFile, offset: int, dtype: str, length: int) -> None:
        self.file = file
        self._offset = offset
        self._dtype = np.dtype(dtype)
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, rows: slice, /) -> Ints:
        start, stop, _ = rows.indices(self._length)
        width = self._dtype.itemsize
        data = self.file.read(self._offset + start * width, (stop - start) * width)
        return np.frombuffer(data, self._dtype)


def write_segment(segment: Segment, path: Path) -> None:
    """Write a segment without fsync. After a power loss its checksum fails, forcing a rebuild."""
    arrays = list(_flatten(segment))
    header = orjson.dumps([(array.dtype.str, len(array)) for array in arrays])
    blocks = [memoryview(_LENGTH.pack(len(header)) + header), *(array.data for array in arrays)]
    checksum = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
    with open(path, "wb", opener=private_opener) as file:
        file.writelines([_CHECKSUM.pack(checksum), *blocks])


def read_segment(path: Path) -> Segment:
    """Open a segment file and verify its checksum. Raises `IndexCorrupt`."""
    file = _SegmentFile(path)
    file.verify_checksum()
    segment: Segment = _assemble(Segment, _read_columns(file))
    return segment


def check_unmodified(segment: Segment) -> None:
    """Raise `IndexCorrupt` if the segment's file was modified after it was opened."""
    if isinstance(segment.layouts, _FileColumn):
        segment.layouts.file.check_unmodified()


def verify_checksum(segment: Segment) -> None:
    """Read the segment's file again, and raise `IndexCorrupt` unless it matches its checksum."""
    if isinstance(segment.layouts, _FileColumn):
        segment.layouts.file.verify_checksum()


def _read_columns(file: _SegmentFile) -> Iterator[_FileColumn]:
    (size,) = _LENGTH.unpack(file.read(_CHECKSUM.size, _LENGTH.size))
    start = _CHECKSUM.size + _LENGTH.size
    offset = start + size
    for dtype, length in orjson.loads(file.read(start, size)):
        yield _FileColumn(file, offset, dtype, length)
        offset += length * np.dtype(dtype).itemsize


def _flatten(value: Any) -> Iterator[Ints]:
    """Yield the arrays of a segment, in the order in which its classes declare them."""
    if is_dataclass(value):
        for field in fields(value):
            yield from _flatten(getattr(value, field.name))
    elif isinstance(value, PackedStrings):
        yield np.frombuffer(value.packed, np.uint8)
        yield value.bounds
    else:
        yield value[:]


def _assemble(kind: Any, columns: Iterator[_FileColumn]) -> Any:
    """Rebuild a value from its arrays, inverting `_flatten`. A `Column` is left on disk."""
    if kind is Column:
        return next(columns)
    if kind is PackedStrings:
        return PackedStrings(next(columns)[:].tobytes(), next(columns)[:])
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(*(_assemble(field.type, columns) for field in fields(kind)))
    return next(columns)[:]
