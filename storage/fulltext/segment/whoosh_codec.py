"""The Whoosh codec, which makes the index folder a Whoosh index that stock Whoosh can search.

Whoosh's table of contents (TOC) stores the schema, and lists the segments with their tombstones.
The schema's analyzer tokenizes a query as mddbd does, and the codec reads postings from the
segments' arrays. The codec is read-only: mddbd builds and merges the segments itself.

Stemming depends on each document's language, which an analyzer cannot know. So the analyzer only
marks a word with `_ANY_FORM`, and the codec expands a marked word to all its forms in each language
of the segment. An unmarked term, as from a wildcard or `whoosh.query.Term`, is one exact word.

The TOC pickles `TocSegment` and `QueryAnalyzer`. Raise `FORMAT` if either is moved or renamed.
"""

import math
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from storage.analysis import tokenizer
from storage.analysis.languages import query_stems
from storage.analysis.tokenizer import TokenType
from storage.fulltext.deadline import Deadline
from storage.fulltext.segment.arrays import Ints, Mask, cumulative_bounds
from storage.fulltext.segment.encoding import decode_position_sums
from storage.fulltext.segment.files import read_segment
from storage.fulltext.segment.format import (
    CONTENT,
    HEADINGS,
    LINKS,
    META_PREFIX,
    PATH,
    TITLE,
    Segment,
    SegmentView,
    collection_label,
    key_label,
    stem_key,
)
from storage.fulltext.segment.related_terms import find_related_terms

with warnings.catch_warnings():
    # Compiling Whoosh warns of its escape sequences, in one category or the other.
    warnings.simplefilter("ignore", SyntaxWarning)
    warnings.simplefilter("ignore", DeprecationWarning)
    from whoosh import analysis, fields, formats, index, matching, reading
    from whoosh.codec import base
    from whoosh.filedb.filestore import FileStorage

_INDEX_NAME = "MAIN"
_SEGMENT_EXTENSION = ".arrays"
_OPENING_THREADS = 4
"""Opening a segment is mostly reading it for its checksum, which does not hold the GIL."""
_ANY_FORM = "~"
"""The prefix of a query term that stands for all forms of a word. No indexed word has it."""
_CACHED_TERMS = 64
"""Whoosh asks several times about each term of a query, so a reader caches a few postings."""

FILE_PATTERN = f"*{_INDEX_NAME}_*"
"""Matches segment files, TOC files and Whoosh's temporary TOC files."""


def segment_path(folder: Path, name: str) -> Path:
    return folder / f"{_INDEX_NAME}_{name}{_SEGMENT_EXTENSION}"


def toc_path(folder: Path, generation: int) -> Path:
    return folder / str(index.TOC._filename(_INDEX_NAME, generation))


def write_toc(folder: Path, generation: int, views: Sequence[SegmentView]) -> None:
    """Write Whoosh's table of contents: the schema, the segments and their tombstones."""
    segments = [TocSegment(view) for view in views]
    index.TOC(_make_schema(), segments, generation).write(FileStorage(str(folder)), _INDEX_NAME)
    # Whoosh creates the file under the umask. Until this, the owner-only folder protects it.
    toc_path(folder, generation).chmod(0o600)


def read_toc(folder: Path, generation: int) -> list[SegmentView]:
    """Open the segments that a TOC lists. This unpickles it, so verify its checksum first."""
    toc = index.TOC.read(FileStorage(str(folder)), _INDEX_NAME, generation)
    with ThreadPoolExecutor(_OPENING_THREADS) as threads:
        return list(threads.map(lambda segment: segment.open(folder), toc.segments))


def open_reader(view: SegmentView) -> Any:
    """Return a Whoosh `IndexReader` of a segment that is already open, or is in the memtable."""
    return reading.SegmentReader(None, _make_schema(), TocSegment(view), codec=ArrayCodec(view))


def _make_schema() -> Any:
    text = fields.FieldType(
        formats.Positions(), QueryAnalyzer(), scorable=True, multitoken_query="phrase"
    )
    schema = fields.Schema(
        **dict.fromkeys((CONTENT, TITLE, HEADINGS, PATH, LINKS), text),
        **dict.fromkeys(("collection", "key", "number"), fields.STORED),
    )
    schema.add(META_PREFIX + "*", text, glob=True)
    return schema


class QueryAnalyzer(analysis.Tokenizer):  # type: ignore[misc]
    """The schema's analyzer, which splits and normalizes query text with mddbd's tokenizer."""

    def __call__(self, value: str, *, tokenize: bool = True, **options: Any) -> Iterator[Any]:
        if not tokenize:  # Whoosh passes a prefix, a wildcard pattern or a bound of a range.
            pattern = tokenizer.fold_accents(tokenizer.normalize(value))
            yield analysis.Token(text=pattern, pos=0, startchar=0, endchar=len(value), **options)
            return
        encoded = value.encode(errors="replace")
        words = (
            (token.text, run.starts[token.position])
            for run in tokenizer.tokenize_runs(value)
            for token in run.tokens
            if token.kind is TokenType.WORD
        )
        for position, (word, offset) in enumerate(words):
            start = len(encoded[:offset].decode())
            yield analysis.Token(
                text=_ANY_FORM + word,
                pos=position,
                startchar=start,
                endchar=start + len(word),
                **options,
            )


class TocSegment(base.Segment):  # type: ignore[misc]
    """A segment as the table of contents lists it: its name and its tombstones."""

    def __init__(self, view: SegmentView) -> None:
        self.indexname = _INDEX_NAME
        self.segid = view.name
        self._count = len(view.live_docs)
        self._live_bits = np.packbits(view.live_docs).tobytes()

    def live_docs(self) -> Mask:
        bits = np.frombuffer(self._live_bits, np.uint8)
        return np.unpackbits(bits, count=self._count).astype(np.bool_)

    def open(self, folder: Path) -> SegmentView:
        segment = read_segment(segment_path(folder, self.segid))
        return SegmentView(segment, self.live_docs(), self.segid)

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
    """Gives Whoosh the readers of one segment, whose file it opens unless it is given the view."""

    def __init__(self, view: SegmentView | None = None) -> None:
        self._view = view

    def terms_reader(self, storage: Any, segment: TocSegment) -> "_TermsReader":
        return _TermsReader(self._open(storage, segment))

    def per_document_reader(self, storage: Any, segment: TocSegment) -> "_SegmentDocumentReader":
        return _SegmentDocumentReader(self._open(storage, segment))

    def _open(self, storage: Any, segment: TocSegment) -> SegmentView:
        if self._view is None:
            self._view = segment.open(Path(storage.folder))
        return self._view


def _field_names(segment: Segment) -> list[str]:
    return [name.decode() for name in segment.texts.fields.to_list()]


def _texts_of_field(segment: Segment, field: str) -> Mask:
    is_field = np.array([name == field for name in _field_names(segment)])
    return is_field[segment.texts.field_ids]


class _TermsReader(base.TermsReader):  # type: ignore[misc]
    """Presents each unstemmed word as a term of the fields in which live documents have it.

    It shares no code with `search.postings`, so that each can check the other.
    """

    def __init__(self, view: SegmentView) -> None:
        self._view = view
        self._segment = view.segment
        self._live_texts: dict[str, Mask] = {}
        self._cache: dict[tuple[str, bytes], dict[int, list[int]]] = {}

    def _expand(self, text: bytes) -> set[int]:
        """Return the ids of the segment's terms that a Whoosh term stands for."""
        dictionary = self._segment.term_dictionary
        if not text.startswith(_ANY_FORM.encode()):
            return set(dictionary.word_terms[dictionary.words.equal_to(text)].tolist())
        word = text.decode().removeprefix(_ANY_FORM)
        folded = tokenizer.fold_accents(word).encode()
        if tokenizer.is_one_character(word):  # In a document it may start a bigram.
            return set(dictionary.word_terms[dictionary.words.starting_with(folded)].tolist())
        terms = self._expand(folded)
        languages = set(map(bytes.decode, dictionary.languages.to_list()))
        terms.update(
            find_related_terms(word, languages, dictionary, [dictionary], Deadline(math.inf))
        )
        for language in languages:
            for stem in query_stems(word, language):
                terms.update(dictionary.terms_with_stem(stem_key(language, stem)))
        return terms

    def _positions_by_row(self, field: str, text: bytes) -> dict[int, list[int]]:
        if (field, text) not in self._cache:
            if len(self._cache) == _CACHED_TERMS:
                self._cache.clear()
            self._cache[field, text] = self._read_postings(field, text)
        return self._cache[field, text]

    def _read_postings(self, field: str, text: bytes) -> dict[int, list[int]]:
        postings, text_rows = self._segment.postings, self._segment.texts.rows
        if field not in self._live_texts:
            is_live = self._view.live_docs[text_rows]
            self._live_texts[field] = _texts_of_field(self._segment, field) & is_live
        by_row: dict[int, list[int]] = {}
        for term in self._expand(text):
            span = slice(*postings.term_bounds[term : term + 2].tolist())
            texts, bounds = postings.texts[span], cumulative_bounds(postings.counts[span])
            encoded = postings.positions[slice(*postings.position_bounds[term:][:2].tolist())]
            sums = decode_position_sums(encoded)
            for posting in np.flatnonzero(self._live_texts[field][texts]).tolist():
                row = int(text_rows[texts[posting]])
                in_text = sums[1:][bounds[posting] : bounds[posting + 1]] - sums[bounds[posting]]
                by_row.setdefault(row, []).extend(in_text.tolist())
        return {row: sorted(by_row[row]) for row in sorted(by_row)}

    def __contains__(self, term: tuple[str, bytes]) -> bool:
        return bool(self._positions_by_row(*term))

    def indexed_field_names(self) -> list[str]:
        return _field_names(self._segment)

    def terms(self) -> Iterator[tuple[str, bytes]]:
        for field in self.indexed_field_names():
            yield from self.terms_from(field, b"")

    def terms_from(self, fieldname: str, prefix: bytes) -> Iterator[tuple[str, bytes]]:
        words = self._segment.term_dictionary.words
        previous = None
        for row in range(words.starting_with(prefix).start, len(words)):
            word = words[row]  # A word is repeated for each of its languages and stems.
            if word != previous and (fieldname, word) in self:
                yield fieldname, word
            previous = word

    def term_info(self, fieldname: str, text: bytes) -> Any:
        by_row = self._positions_by_row(fieldname, text)
        if not by_row:
            raise reading.TermNotFound(f"{fieldname}:{text!r}")
        counts = [len(positions) for positions in by_row.values()]
        longest = int(self._segment.texts.lengths.max())
        return reading.TermInfo(
            sum(counts), len(by_row), 1, longest, max(counts), min(by_row), max(by_row)
        )

    def frequency(self, fieldname: str, text: bytes) -> int:
        return sum(map(len, self._positions_by_row(fieldname, text).values()))

    def doc_frequency(self, fieldname: str, text: bytes) -> int:
        return len(self._positions_by_row(fieldname, text))

    def matcher(self, fieldname: str, text: bytes, format_: Any, scorer: Any = None) -> Any:
        by_row = self._positions_by_row(fieldname, text)
        return matching.ListMatcher(
            ids=list(by_row),
            weights=[float(len(positions)) for positions in by_row.values()],
            values=[format_.encode(positions) for positions in by_row.values()],
            format=format_,
            scorer=scorer,
            term=(fieldname, text),
            terminfo=self.term_info(fieldname, text),
        )


class _SegmentDocumentReader(base.PerDocumentReader):  # type: ignore[misc]
    """Presents a segment's tombstones, field lengths and stored fields."""

    def __init__(self, view: SegmentView) -> None:
        self._view = view
        self._lengths_by_field: dict[str, Ints] = {}

    def _lengths(self, field: str) -> Ints:
        if field not in self._lengths_by_field:
            segment = self._view.segment
            wanted = _texts_of_field(segment, field)
            lengths = np.zeros(len(segment), np.int64)
            lengths[segment.texts.rows[wanted]] = segment.texts.lengths[wanted]
            self._lengths_by_field[field] = lengths
        return self._lengths_by_field[field]

    @cached_property
    def _deleted_rows(self) -> frozenset[int]:
        return frozenset(np.flatnonzero(~self._view.live_docs).tolist())

    @cached_property
    def _stored_labels(self) -> dict[str, Ints]:
        """The id of each row's collection label and key label."""
        labels = self._view.segment.labels
        ids_by_field: dict[str, Ints] = {}
        for field, prefix in (("collection", collection_label("")), ("key", key_label(""))):
            span = labels.names.starting_with(prefix)
            ids = np.zeros(len(self._view.segment), np.int64)
            ids[labels.rows_with(span)] = np.repeat(span, labels.sizes(span))
            ids_by_field[field] = ids
        return ids_by_field

    def doc_count(self) -> int:
        return self._view.live_count

    def doc_count_all(self) -> int:
        return len(self._view.segment)

    def has_deletions(self) -> bool:
        return bool(self._deleted_rows)

    def is_deleted(self, docnum: int) -> bool:
        return docnum in self._deleted_rows

    def deleted_docs(self) -> frozenset[int]:
        return self._deleted_rows

    def doc_field_length(self, docnum: int, fieldname: str, default: int = 0) -> int:
        return int(self._lengths(fieldname)[docnum]) or default

    def field_length(self, fieldname: str) -> int:
        return int(self._lengths(fieldname).sum())

    def min_field_length(self, fieldname: str) -> int:
        return int(self._lengths(fieldname).min())

    def max_field_length(self, fieldname: str) -> int:
        return int(self._lengths(fieldname).max())

    def stored_fields(self, docnum: int) -> dict[str, int | str]:
        segment = self._view.segment
        stored: dict[str, int | str] = {"number": int(segment.doc_values.numbers[docnum])}
        for field, ids in self._stored_labels.items():
            stored[field] = segment.labels.names[ids[docnum]][1:].decode()
        return stored
