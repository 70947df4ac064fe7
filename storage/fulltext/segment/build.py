"""Builds a segment from documents. Python sees each distinct chunk once; NumPy does the rest."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from storage.analysis import tokenizer
from storage.analysis.languages import language_of, root
from storage.documents import Document
from storage.fulltext.segment.arrays import (
    Ints,
    Strings,
    bounds_of,
    lengths_of,
    narrow,
    sort_distinct,
    spread,
)
from storage.fulltext.segment.format import (
    CONTENT,
    HEADINGS,
    META_PREFIX,
    NEVER,
    TITLE,
    Labels,
    Layout,
    Postings,
    Rows,
    Segment,
    Texts,
    Vocabulary,
    fingerprint_of,
    labels_of,
    term_of,
)
from storage.markdown import parser, sections

_MAX_REMEMBERED = 400_000
_MAX_REMEMBERED_BYTES = 64 * 1024 * 1024
"""A chunk may be a whole paragraph of Chinese, or an embedded image."""

_BREAK = b"\xff"
"""Never occurs in UTF-8. It takes a position between two values, so that no phrase spans them."""


class _Text(NamedTuple):
    row: int
    field: str
    data: bytes


class _Tokens(NamedTuple):
    """Every token of some texts, in reading order."""

    spellings: list[str]
    words: Ints
    """Indexes `spellings`."""
    texts: Ints
    positions: Ints
    text_bounds: Ints
    """The `starts` of each text."""
    starts: Ints
    """For each position, its byte offset in its text."""


class _Chunks(dict[bytes, int]):
    """Numbers the chunks that are looked up in it, analysing each on first sight."""

    def __init__(self) -> None:
        self.word_ids: dict[str, int] = {}
        self.token_bounds = array("i", [0])
        self.words = array("i")
        self.positions = array("i")
        self.start_bounds = array("i", [0])
        self.starts = array("i")
        self._key_bytes = 0

    @property
    def size(self) -> int:
        """In bytes, of what grows with a chunk's length."""
        columns = (self.words, self.positions, self.starts)
        return self._key_bytes + sum(len(each) * each.itemsize for each in columns)

    def __missing__(self, chunk: bytes) -> int:
        if chunk == _BREAK:
            self.starts.append(0)
        elif (word := chunk.rstrip(b".:")).isalpha() and word[1:].islower():
            self._add(tokenizer.normalise(word.decode()), 0)
            self.starts.append(0)
        else:
            for run in tokenizer.runs(chunk.decode(errors="replace")):
                width = len(self.starts) - self.start_bounds[-1]
                for token in run.tokens:
                    self._add(token.text, width + token.position)
                self.starts.extend(run.starts)
        self.token_bounds.append(len(self.words))
        self.start_bounds.append(len(self.starts))
        self._key_bytes += len(chunk)
        self[chunk] = number = len(self)
        return number

    def _add(self, word: str, position: int) -> None:
        self.words.append(self.word_ids.setdefault(word, len(self.word_ids)))
        self.positions.append(position)


class Memory:
    """What earlier builds have worked out. One batch has mostly the words of the one before."""

    def __init__(self) -> None:
        self.chunks = _Chunks()
        self.terms: dict[str, dict[str, bytes]] = defaultdict(dict)
        """By language, then by word."""

    @property
    def is_full(self) -> bool:
        count = len(self.chunks) + sum(map(len, self.terms.values()))
        return count > _MAX_REMEMBERED or self.chunks.size > _MAX_REMEMBERED_BYTES


def invert(
    documents: Sequence[Document], default_language: str, memory: Memory | None = None
) -> Segment:
    """Indexes at least one document. Each must have its body."""
    memory = memory or Memory()
    outlines = [parser.headings(document.body or b"") for document in documents]
    texts = [
        _Text(row, field, data)
        for row, document in enumerate(documents)
        for field, data in _fields(document, outlines[row])
    ]
    tokens = _tokenise([text.data for text in texts], memory.chunks)
    text_rows = np.array([text.row for text in texts])
    fields, field_ids = sort_distinct([text.field.encode() for text in texts])

    by_tag = {tag: language_of(tag, default_language) for tag in {d.lang for d in documents}}
    languages, row_languages = sort_distinct([by_tag[d.lang].encode() for d in documents])
    terms, token_terms = _terms(tokens, languages, row_languages[text_rows], memory)

    bodies = (number for number, text in enumerate(texts) if text.field == CONTENT)
    layouts = [
        _layout(texts[body].data, outline, tokens.starts[slice(*tokens.text_bounds[body:][:2])])
        for body, outline in zip(bodies, outlines, strict=True)
    ]
    labels = [list(labels_of(document, by_tag[document.lang])) for document in documents]
    label_rows = np.repeat(np.arange(len(labels)), [len(of_row) for of_row in labels])
    lengths = np.diff(tokens.text_bounds)
    return Segment(
        rows=_rows(documents),
        texts=Texts(Strings.of(fields), narrow(text_rows), narrow(field_ids), narrow(lengths)),
        vocabulary=Vocabulary.of(terms),
        postings=_postings(tokens, token_terms),
        labels=Labels.of([label for of_row in labels for label in of_row], label_rows),
        layout_bounds=narrow(bounds_of(lengths_of(layouts))),
        layouts=np.frombuffer(b"".join(layouts), np.uint8),
    )


def _fields(document: Document, outline: Sequence[parser.Heading]) -> Iterator[tuple[str, bytes]]:
    yield CONTENT, document.body or b""
    values = {META_PREFIX + name: values for name, values in document.meta.items()}
    values[TITLE] = list(dict.fromkeys([document.title, *values.pop(META_PREFIX + TITLE, ())]))
    values[HEADINGS] = [heading.text for heading in outline if heading.text != document.title]
    for field, of_field in values.items():
        if of_field:
            yield field, (b" %s " % _BREAK).join(value.encode() for value in of_field)


def _tokenise(texts: Sequence[bytes], chunks: _Chunks) -> _Tokens:
    spaced = [text.translate(tokenizer.SPACE_OUT) for text in texts]
    sequence = array("i")
    for text in spaced:
        sequence.extend(map(chunks.__getitem__, text.split()))
    ids = np.asarray(sequence)

    filled = np.frombuffer(b" ".join([b"", *spaced]), np.uint8) != ord(" ")
    chunk_offsets = np.flatnonzero(filled[1:] & ~filled[:-1])
    text_offsets = bounds_of(lengths_of(texts) + 1)
    first_chunks = chunk_offsets.searchsorted(text_offsets)
    chunk_texts = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(first_chunks))
    chunk_offsets -= text_offsets[chunk_texts]

    widths = np.diff(chunks.start_bounds)[ids]
    starts = np.asarray(chunks.starts)[spread(np.asarray(chunks.start_bounds)[ids], widths)]
    starts += np.repeat(chunk_offsets, widths)
    chunk_positions = bounds_of(widths)
    text_bounds = chunk_positions[first_chunks]

    counts = np.diff(chunks.token_bounds)[ids]
    tokens = spread(np.asarray(chunks.token_bounds)[ids], counts)
    positions = np.asarray(chunks.positions)[tokens]
    positions += np.repeat(chunk_positions[:-1] - text_bounds[chunk_texts], counts)
    return _Tokens(
        spellings=list(chunks.word_ids),
        words=np.asarray(chunks.words)[tokens],
        texts=np.repeat(chunk_texts, counts),
        positions=positions,
        text_bounds=text_bounds,
        starts=starts,
    )


def _terms(
    tokens: _Tokens, languages: Sequence[bytes], text_languages: Ints, memory: Memory
) -> tuple[list[bytes], Ints]:
    """The distinct terms in order, and the term of each token."""
    word_count = len(tokens.spellings)
    pairs = text_languages[tokens.texts].astype(np.int64) * word_count + tokens.words
    used = np.zeros(len(languages) * word_count, np.bool_)
    used[pairs] = True
    spelt = []
    for name, words in zip(languages, used.reshape(len(languages), word_count), strict=True):
        language = name.decode()
        known = memory.terms[language]
        for word in map(tokens.spellings.__getitem__, np.flatnonzero(words).tolist()):
            if word not in known:
                known[word] = term_of(language, root(word, language), tokenizer.fold(word), word)
            spelt.append(known[word])
    terms, ids = sort_distinct(spelt)
    pair_terms = np.zeros(len(used), np.int32)
    pair_terms[used] = ids
    return terms, pair_terms[pairs]


def _postings(tokens: _Tokens, token_terms: Ints) -> Postings:
    # Sorting (term, place) as one number is a stable sort, and several times faster than argsort.
    order = token_terms.astype(np.int64) << 32 | np.arange(len(token_terms))
    order.sort()
    terms = (order >> 32).astype(np.int32)
    order &= 0xFFFFFFFF
    texts = tokens.texts[order]
    opens_posting = np.ones(len(terms), np.bool_)
    opens_posting[1:] = (terms[1:] != terms[:-1]) | (texts[1:] != texts[:-1])
    firsts = np.flatnonzero(opens_posting)
    return Postings(
        term_bounds=narrow(bounds_of(np.bincount(terms[firsts]))),
        texts=narrow(texts[firsts]),
        counts=narrow(np.diff(firsts, append=len(terms))),
        position_bounds=narrow(bounds_of(np.bincount(terms))),
        positions=narrow(tokens.positions)[order],
    )


def _layout(body: bytes, outline: Sequence[parser.Heading], starts: Ints) -> bytes:
    gaps = starts.copy()
    gaps[1:] -= starts[:-1]
    return Layout(
        body_start=parser.body_start(body),
        heading_starts=[heading.start for heading in outline],
        headings=sections.names_of([heading.text for heading in outline]),
        word_gaps=gaps,
    ).pack()


def _rows(documents: Sequence[Document]) -> Rows:
    table = [
        (d.number, d.revision, d.size, d.added_at, d.updated_at, min(d.expires_at or NEVER, NEVER))
        for d in documents
    ]
    columns = [*np.array(table, np.int64).T.copy(), np.array([*map(fingerprint_of, documents)])]
    return Rows(*columns)
