"""The array codec: what makes the folder a Whoosh index, which Whoosh's own searcher can read.

All use of Whoosh is in this module.
"""

import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from storage.fulltext.segment.arrays import Ints, Mask, cumulative_bounds
from storage.fulltext.segment.format import (
    CONTENT,
    HEADINGS,
    META_PREFIX,
    TITLE,
    Segment,
    SegmentView,
    read_segment,
)

with warnings.catch_warnings():
    # Compiling Whoosh warns of its escape sequences, in one category or the other.
    warnings.simplefilter("ignore", SyntaxWarning)
    warnings.simplefilter("ignore", DeprecationWarning)
    from whoosh import analysis, fields, formats, index, matching, reading
    from whoosh.codec import base
    from whoosh.filedb.filestore import FileStorage

_INDEX_NAME = "MAIN"
_SEGMENT_EXTENSION = ".arrays"
_CHECKING_THREADS = 4
"""Opening a segment is mostly reading it for its checksum, which does not hold the GIL."""

FILE_PATTERN = f"*{_INDEX_NAME}_*"
"""Matches segments, tables of contents and the drafts of those."""


def segment_path(folder: Path, name: str) -> Path:
    return folder / f"{_INDEX_NAME}_{name}{_SEGMENT_EXTENSION}"


def toc_path(folder: Path, generation: int) -> Path:
    return folder / str(index.TOC._filename(_INDEX_NAME, generation))


def write_toc(folder: Path, generation: int, views: Sequence[SegmentView]) -> None:
    """Writes Whoosh's table of contents, which lists the segments and their deletions."""
    text = fields.FieldType(formats.Positions(), analysis.IDTokenizer(), scorable=True)
    schema = fields.Schema(**{CONTENT: text, TITLE: text, HEADINGS: text}, number=fields.STORED)
    schema.add(META_PREFIX + "*", text, glob=True)
    entries = [_Entry(view) for view in views]
    index.TOC(schema, entries, generation).write(FileStorage(str(folder)), _INDEX_NAME)
    # Whoosh creates the file under the umask. Until this, the owner-only folder protects it.
    toc_path(folder, generation).chmod(0o600)


def read_toc(folder: Path, generation: int) -> list[SegmentView]:
    """Unpickles, so the caller must first know that the file is the one it wrote."""
    contents = index.TOC.read(FileStorage(str(folder)), _INDEX_NAME, generation)
    with ThreadPoolExecutor(_CHECKING_THREADS) as threads:
        return list(threads.map(lambda entry: entry.open(folder), contents.segments))


class _Entry(base.Segment):  # type: ignore[misc]
    """A segment as the table of contents lists it."""

    def __init__(self, view: SegmentView) -> None:
        self.indexname = _INDEX_NAME
        self.segid = view.name
        self._count = len(view.live_docs)
        self._alive_bits = np.packbits(view.live_docs).tobytes()

    def live_docs(self) -> Mask:
        bits = np.frombuffer(self._alive_bits, np.uint8)
        return np.unpackbits(bits, count=self._count).astype(np.bool_)

    def open(self, folder: Path) -> SegmentView:
        return SegmentView(
            read_segment(segment_path(folder, self.segid)), self.live_docs(), self.segid
        )

    def codec(self) -> "ArrayCodec":
        return ArrayCodec()

    def doc_count_all(self) -> int:
        return self._count

    def deleted_count(self) -> int:
        return int(np.count_nonzero(~self.live_docs()))

    def deleted_docs(self) -> list[int]:
        return [int(row) for row in np.flatnonzero(~self.live_docs())]

    def is_deleted(self, docnum: int) -> bool:
        return not self.live_docs()[docnum]


class ArrayCodec(base.Codec):  # type: ignore[misc]
    """Shows Whoosh each word, unstemmed, as a term of the fields that it occurs in."""

    def terms_reader(self, storage: Any, segment: _Entry) -> "_TermsReader":
        return _TermsReader(segment.open(Path(storage.folder)).segment)

    def per_document_reader(self, storage: Any, segment: _Entry) -> "_DocumentReader":
        return _DocumentReader(segment.open(Path(storage.folder)))


def _field_names(segment: Segment) -> list[str]:
    return [name.decode() for name in segment.texts.fields.to_list()]


def _texts_in(segment: Segment, field: str) -> Mask:
    is_field = np.array([name == field for name in _field_names(segment)])
    return is_field[segment.texts.field_ids]


class _TermsReader(base.TermsReader):  # type: ignore[misc]
    def __init__(self, segment: Segment) -> None:
        self._segment = segment

    def _positions_by_row(self, field: str, word: bytes) -> dict[int, list[int]]:
        term_dictionary, postings = self._segment.term_dictionary, self._segment.postings
        wanted = _texts_in(self._segment, field)
        found: dict[int, list[int]] = {}
        for term in term_dictionary.word_terms[term_dictionary.words.equal_to(word)].tolist():
            span = slice(*postings.term_bounds[term : term + 2].tolist())
            positions = postings.positions[slice(*postings.position_bounds[term:][:2].tolist())]
            groups = np.split(positions, cumulative_bounds(postings.counts[span])[1:-1])
            for text, group in zip(postings.texts[span], groups, strict=True):
                if wanted[text]:
                    found.setdefault(int(self._segment.texts.rows[text]), []).extend(group.tolist())
        return {row: sorted(found[row]) for row in sorted(found)}

    def __contains__(self, term: tuple[str, bytes]) -> bool:
        return bool(self._positions_by_row(*term))

    def indexed_field_names(self) -> list[str]:
        return _field_names(self._segment)

    def terms(self) -> Iterator[tuple[str, bytes]]:
        for field in self.indexed_field_names():
            yield from self.terms_from(field, b"")

    def terms_from(self, fieldname: str, prefix: bytes) -> Iterator[tuple[str, bytes]]:
        words = self._segment.term_dictionary.words
        onwards = range(words.starting_with(prefix).start, len(words))
        terms = ((fieldname, word) for word in dict.fromkeys(words.to_list(onwards)))
        return (term for term in terms if term in self)

    def term_info(self, fieldname: str, text: bytes) -> Any:
        found = self._positions_by_row(fieldname, text)
        if not found:
            raise reading.TermNotFound(f"{fieldname}:{text!r}")
        counts = [len(positions) for positions in found.values()]
        longest = int(self._segment.texts.lengths.max())
        return reading.TermInfo(
            sum(counts), len(found), 1, longest, max(counts), min(found), max(found)
        )

    def frequency(self, fieldname: str, text: bytes) -> int:
        return sum(map(len, self._positions_by_row(fieldname, text).values()))

    def doc_frequency(self, fieldname: str, text: bytes) -> int:
        return len(self._positions_by_row(fieldname, text))

    def matcher(self, fieldname: str, text: bytes, format_: Any, scorer: Any = None) -> Any:
        found = self._positions_by_row(fieldname, text)
        return matching.ListMatcher(
            ids=list(found),
            weights=[float(len(positions)) for positions in found.values()],
            values=[format_.encode(positions) for positions in found.values()],
            format=format_,
            scorer=scorer,
            term=(fieldname, text),
            terminfo=self.term_info(fieldname, text),
        )


class _DocumentReader(base.PerDocumentReader):  # type: ignore[misc]
    def __init__(self, view: SegmentView) -> None:
        self._view = view

    def _lengths(self, field: str) -> Ints:
        texts, wanted = self._view.segment.texts, _texts_in(self._view.segment, field)
        lengths = np.zeros(len(self._view.segment), np.int64)
        lengths[texts.rows[wanted]] = texts.lengths[wanted]
        return lengths

    def doc_count(self) -> int:
        return self._view.live_count

    def doc_count_all(self) -> int:
        return len(self._view.segment)

    def has_deletions(self) -> bool:
        return not self._view.live_docs.all()

    def is_deleted(self, docnum: int) -> bool:
        # Whoosh also asks about the row after the last.
        return docnum < len(self._view.live_docs) and not self._view.live_docs[docnum]

    def deleted_docs(self) -> list[int]:
        return [int(row) for row in np.flatnonzero(~self._view.live_docs)]

    def doc_field_length(self, docnum: int, fieldname: str, default: int = 0) -> int:
        return int(self._lengths(fieldname)[docnum]) or default

    def field_length(self, fieldname: str) -> int:
        return int(self._lengths(fieldname).sum())

    def min_field_length(self, fieldname: str) -> int:
        return int(self._lengths(fieldname).min())

    def max_field_length(self, fieldname: str) -> int:
        return int(self._lengths(fieldname).max())

    def stored_fields(self, docnum: int) -> dict[str, int]:
        return {"number": int(self._view.segment.doc_values.numbers[docnum])}
