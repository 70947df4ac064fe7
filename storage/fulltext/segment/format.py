"""An immutable inverted index of some documents, as flat arrays.

- A *row* is a document's place in the segment.
- A *text* is one field of one document.
- A *term* is a word with its language and stem. Terms are sorted by stem, so the postings of all
  the forms of a word lie side by side, and yet each form can be told from the others.
- A *posting* says how often a term occurs in a text. Its positions follow those of the one before.
- A *label* is something that documents are filtered by, such as a collection or a meta value.

An array named `*_bounds` holds where each group starts in another array, then where the last ends.

A segment on disk: a checksum, a table of contents, then its arrays end to end.

Columns stay on disk and are read by the slice. Unlike a memory map, that adds nothing to resident
memory, and a file cut short is an error instead of a fatal signal.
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
    Strings,
    bounds_of,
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


def stem_key(language: str, stem: str) -> bytes:
    return f"{language}\x01{stem}\x01".encode()


def term_of(language: str, stem: str, word: str, spelling: str) -> bytes:
    """`spelling` is the word with its accents. If it has any, it has a key next to the stem's."""
    accented = "" if spelling == word else f"\x02{spelling}"
    return stem_key(language, stem + accented) + word.encode()


@dataclass(frozen=True, slots=True)
class Vocabulary:
    languages: Strings
    stems: Strings
    """Sorted results of `stem_key`."""
    stem_bounds: Ints
    """The terms of each stem."""
    words: Strings
    """The word of every term, sorted."""
    word_terms: Ints

    @classmethod
    def of(cls, terms: Sequence[bytes]) -> Self:
        """Takes distinct terms in order, each made by `term_of`."""
        words = [term.rpartition(_SEPARATOR)[2] for term in terms]
        stems, stem_rows = sort_distinct(
            [term[: -len(word)] for term, word in zip(terms, words, strict=True)]
        )
        order = sorted(range(len(words)), key=words.__getitem__)
        return cls(
            languages=Strings.of(sorted({stem.partition(_SEPARATOR)[0] for stem in stems})),
            stems=Strings.of(stems),
            stem_bounds=narrow(bounds_of(np.bincount(stem_rows))),
            words=Strings.of([words[term] for term in order]),
            word_terms=narrow(np.array(order, np.int64)),
        )

    def terms(self) -> list[bytes]:
        """The inverse of `of`."""
        words = np.empty(len(self.words), np.object_)
        words[self.word_terms] = self.words.to_objects()
        return list(self.stems.to_objects().repeat(np.diff(self.stem_bounds)) + words)

    def terms_of_stem(self, key: bytes) -> range:
        rows = self.stems.between(key, key[:-1] + _BEFORE_SPELLING + b"\xff")
        return range(self.stem_bounds[rows.start], self.stem_bounds[rows.stop])

    def spellings(self, word_rows: Sequence[int]) -> list[bytes]:
        """Those words with their accents."""
        terms = self.word_terms[np.array(word_rows)]
        stem_rows = (self.stem_bounds.searchsorted(terms, side="right") - 1).tolist()
        return [
            self.stems[stem_row][:-1].partition(_BEFORE_SPELLING)[2] or self.words[row]
            for row, stem_row in zip(word_rows, stem_rows, strict=True)
        ]


@dataclass(frozen=True, slots=True)
class Postings:
    term_bounds: Ints
    texts: Column
    counts: Column
    position_bounds: Ints
    """The positions of each term."""
    positions: Column


@dataclass(frozen=True, slots=True)
class Texts:
    fields: Strings
    rows: Ints
    field_ids: Ints
    lengths: Ints
    """In words."""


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


def labels_of(document: Document, language: str) -> Iterator[bytes]:
    yield language_label(language)
    yield collection_label(document.collection)
    yield key_label(document.key)
    for name, values in document.meta.items():
        yield from (first_value_label(name, value) for value in values[:1])
        yield from {meta_label(name, value) for value in values}


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


@dataclass(frozen=True, slots=True)
class Labels:
    names: Strings
    row_bounds: Ints
    rows: Ints

    @classmethod
    def of(cls, labels: Sequence[bytes], rows: Ints) -> Self:
        """Gives `labels[i]` to `rows[i]`."""
        names, ids = sort_distinct(labels)
        bounds = bounds_of(np.bincount(ids))
        return cls(Strings.of(names), narrow(bounds), narrow(rows[ids.argsort(kind="stable")]))

    def rows_with(self, labels: range) -> Ints:
        return self.rows[self.row_bounds[labels.start] : self.row_bounds[labels.stop]]

    def sizes(self, labels: range) -> Ints:
        return np.diff(self.row_bounds[labels.start : labels.stop + 1])


class Layout(NamedTuple):
    """Where things are in a body, in bytes, so that passages are cut without parsing it again."""

    body_start: int
    heading_starts: list[int]
    headings: list[str]
    word_gaps: Ints
    """For each position, how far it starts after the one before."""

    def pack(self) -> bytes:
        gaps = narrow(self.word_gaps)
        return orjson.dumps([*self[:-1], gaps.dtype.char]) + b"\n" + gaps.tobytes()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        outline, _, gaps = packed.partition(b"\n")
        body_start, heading_starts, headings, gap_type = orjson.loads(outline)
        return cls(body_start, heading_starts, headings, np.frombuffer(gaps, gap_type))


@dataclass(frozen=True, slots=True)
class Rows:
    numbers: Ints
    revisions: Ints
    sizes: Ints
    added_at: Ints
    updated_at: Ints
    expires_at: Ints
    fingerprints: Ints


def fingerprint_of(document: Document) -> int:
    """A hash of all that is indexed for a document, by which `mddbd check` compares content."""
    digest = hashlib.sha256(
        orjson.dumps(tuple(document._replace(body=None)), option=orjson.OPT_SORT_KEYS)
    )
    digest.update(document.body or b"")
    return int.from_bytes(digest.digest()[:8], signed=True)


@dataclass(frozen=True, slots=True)
class Segment:
    rows: Rows
    texts: Texts
    vocabulary: Vocabulary
    postings: Postings
    labels: Labels
    layout_bounds: Ints
    layouts: Column

    def __len__(self) -> int:
        return len(self.rows.numbers)

    def layout(self, row: int) -> Layout:
        start, end = self.layout_bounds[row : row + 2].tolist()
        return Layout.unpack(self.layouts[start:end].tobytes())


@dataclass(frozen=True, slots=True, eq=False)
class Part:
    """A segment as it stands in the index: some of its documents have since changed or gone."""

    segment: Segment
    alive: Mask
    name: str = ""
    """Names its file, if it has one."""

    @classmethod
    def whole(cls, segment: Segment, name: str = "") -> Self:
        return cls(segment, np.ones(len(segment), np.bool_), name)

    @property
    def live_count(self) -> int:
        return int(np.count_nonzero(self.alive))

    @property
    def live_size(self) -> int:
        """About how many positions a merge would have to copy. An empty document counts as one."""
        return (len(self.segment.postings.positions) // len(self.segment) + 1) * self.live_count


def without(parts: Sequence[Part], numbers: Sequence[int]) -> list[Part]:
    """The parts with these documents dead, leaving out any that then has none alive."""
    if not numbers:
        return list(parts)
    gone = np.array(numbers, np.int64)
    remaining = (
        Part(part.segment, part.alive & ~np.isin(part.segment.rows.numbers, gone), part.name)
        for part in parts
    )
    return [part for part in remaining if part.alive.any()]


_CHECKSUM = struct.Struct("<I")
_LENGTH = struct.Struct("<I")
_BLOCK_BYTES = 1 << 20


class IndexCorrupt(Exception):
    """The files of the index are not as they were written."""


class _File:
    """Stays open, even if deleted, for as long as any search still holds its segment."""

    def __init__(self, path: Path) -> None:
        self._name = path.name
        self._descriptor = os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._stamp = self._current_stamp()

    def _current_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._descriptor)
        return status.st_size, status.st_mtime_ns

    def check_untouched(self) -> None:
        if self._current_stamp() != self._stamp:
            raise IndexCorrupt(f"{self._name} has been changed")

    def read(self, offset: int, size: int) -> bytes:
        data = os.pread(self._descriptor, size, offset)
        if len(data) < size:
            raise IndexCorrupt(f"{self._name} is cut short")
        return data

    def verify(self) -> None:
        checksum, offset = 0, _CHECKSUM.size
        while block := os.pread(self._descriptor, _BLOCK_BYTES, offset):
            checksum = zlib.crc32(block, checksum)
            offset += len(block)
        if offset == _CHECKSUM.size or self.read(0, _CHECKSUM.size) != _CHECKSUM.pack(checksum):
            raise IndexCorrupt(f"{self._name} does not match its checksum")


class _FileColumn:
    def __init__(self, file: _File, offset: int, dtype: str, length: int) -> None:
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
    """Does not sync: after a power cut the checksum tells, and the index is rebuilt."""
    arrays = list(_flatten(segment))
    contents = orjson.dumps([(array.dtype.str, len(array)) for array in arrays])
    blocks = [memoryview(_LENGTH.pack(len(contents)) + contents), *(a.data for a in arrays)]
    checksum = 0
    for block in blocks:
        checksum = zlib.crc32(block, checksum)
    with open(path, "wb", opener=private_opener) as file:
        file.writelines([_CHECKSUM.pack(checksum), *blocks])


def read_segment(path: Path) -> Segment:
    file = _File(path)
    file.verify()
    segment: Segment = _assemble(Segment, _columns(file))
    return segment


def check_untouched(segment: Segment) -> None:
    """Raises if the segment's file was written to after its checksum was verified."""
    if isinstance(segment.layouts, _FileColumn):
        segment.layouts.file.check_untouched()


def verify(segment: Segment) -> None:
    """Reads the segment's file again, and raises unless it still matches its checksum."""
    if isinstance(segment.layouts, _FileColumn):
        segment.layouts.file.verify()


def _columns(file: _File) -> Iterator[_FileColumn]:
    (size,) = _LENGTH.unpack(file.read(_CHECKSUM.size, _LENGTH.size))
    start = _CHECKSUM.size + _LENGTH.size
    offset = start + size
    for dtype, length in orjson.loads(file.read(start, size)):
        yield _FileColumn(file, offset, dtype, length)
        offset += length * np.dtype(dtype).itemsize


def _flatten(value: Any) -> Iterator[Ints]:
    """The arrays of a segment, in the order in which its classes declare them."""
    if is_dataclass(value):
        for field in fields(value):
            yield from _flatten(getattr(value, field.name))
    elif isinstance(value, Strings):
        yield np.frombuffer(value.packed, np.uint8)
        yield value.bounds
    else:
        yield value[:]


def _assemble(kind: Any, columns: Iterator[_FileColumn]) -> Any:
    """The inverse of `_flatten`. What is declared a `Column` is left on disk."""
    if kind is Column:
        return next(columns)
    if kind is Strings:
        return Strings(next(columns)[:].tobytes(), next(columns)[:])
    if isinstance(kind, type) and is_dataclass(kind):
        return kind(*(_assemble(field.type, columns) for field in fields(kind)))
    return next(columns)[:]
