"""The segment builder, which inverts documents into postings.

Python analyzes each distinct chunk of text once, and NumPy does the rest.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from storage.analysis import tokenizer
from storage.analysis.languages import index_stem, resolve_language
from storage.documents import Document
from storage.fulltext.segment.arrays import (
    Ints,
    PackedStrings,
    byte_lengths,
    concat_ranges,
    cumulative_bounds,
    narrow,
    sort_distinct,
)
from storage.fulltext.segment.format import (
    CONTENT,
    HEADINGS,
    META_PREFIX,
    NEVER,
    TITLE,
    BodyLayout,
    DocValues,
    LabelIndex,
    Postings,
    Segment,
    TermDictionary,
    TextTable,
    document_fingerprint,
    document_labels,
    encode_term,
)
from storage.markdown import parser, sections

_MAX_CACHE_ENTRIES = 400_000
_MAX_CACHE_BYTES = 64 * 1024 * 1024
"""A count is not enough: a chunk may be a whole paragraph of Chinese, or an embedded image."""

_POSITION_GAP = b"\xff"
"""A position gap between two values of a field, so that no phrase spans them. It is not UTF-8."""


class _Text(NamedTuple):
    row: int
    field: str
    data: bytes


class _Tokens(NamedTuple):
    """Every token of some texts, in reading order."""

    spellings: list[str]
    words: Ints
    """The index in `spellings` of each token."""
    texts: Ints
    positions: Ints
    text_bounds: Ints
    """The bounds of each text's positions in `starts`."""
    starts: Ints
    """The byte offset of each position in its text."""


class _ChunkTable(dict[bytes, int]):
    """Assigns an id to each chunk that is looked up, and tokenizes it on the first lookup."""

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
        """The bytes used by the data that grows with a chunk's length."""
        columns = (self.words, self.positions, self.starts)
        return self._key_bytes + sum(len(column) * column.itemsize for column in columns)

    def __missing__(self, chunk: bytes) -> int:
        if chunk == _POSITION_GAP:
            self.starts.append(0)
        elif (word := chunk.rstrip(b".:")).isalpha() and word[1:].islower():
            self._add(tokenizer.normalize(word.decode()), 0)
            self.starts.append(0)
        else:
            for run in tokenizer.tokenize_runs(chunk.decode(errors="replace")):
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


class AnalysisCache:
    """Tokens and terms from earlier builds. A batch mostly has the words of the previous one."""

    def __init__(self) -> None:
        self.chunks = _ChunkTable()
        self.terms: dict[str, dict[str, bytes]] = defaultdict(dict)
        """The encoded terms, by language and then by word."""

    @property
    def is_full(self) -> bool:
        count = len(self.chunks) + sum(map(len, self.terms.values()))
        return count > _MAX_CACHE_ENTRIES or self.chunks.size > _MAX_CACHE_BYTES


def build_segment(
    documents: Sequence[Document], default_language: str, cache: AnalysisCache | None = None
) -> Segment:
    """Build a segment from one or more documents, each of which must include its body."""
    cache = cache or AnalysisCache()
    outlines = [parser.parse_headings(document.body or b"") for document in documents]
    texts = [
        _Text(row, field, data)
        for row, document in enumerate(documents)
        for field, data in _extract_fields(document, outlines[row])
    ]
    tokens = _tokenize_texts([text.data for text in texts], cache.chunks)
    text_rows = np.array([text.row for text in texts])
    fields, field_ids = sort_distinct([text.field.encode() for text in texts])

    by_tag = {
        tag: resolve_language(tag, default_language)
        for tag in {document.lang for document in documents}
    }
    languages, row_languages = sort_distinct(
        [by_tag[document.lang].encode() for document in documents]
    )
    terms, token_terms = _assign_terms(tokens, languages, row_languages[text_rows], cache)

    bodies = (number for number, text in enumerate(texts) if text.field == CONTENT)
    layouts = [
        _build_layout(
            texts[body].data, outline, tokens.starts[slice(*tokens.text_bounds[body:][:2])]
        )
        for body, outline in zip(bodies, outlines, strict=True)
    ]
    labels = [list(document_labels(document, by_tag[document.lang])) for document in documents]
    label_rows = np.repeat(np.arange(len(labels)), [len(row_labels) for row_labels in labels])
    lengths = np.diff(tokens.text_bounds)
    return Segment(
        doc_values=_build_doc_values(documents),
        texts=TextTable(
            PackedStrings.pack(fields), narrow(text_rows), narrow(field_ids), narrow(lengths)
        ),
        term_dictionary=TermDictionary.from_terms(terms),
        postings=_build_postings(tokens, token_terms),
        labels=LabelIndex.build(
            [label for row_labels in labels for label in row_labels], label_rows
        ),
        layout_bounds=narrow(cumulative_bounds(byte_lengths(layouts))),
        layouts=np.frombuffer(b"".join(layouts), np.uint8),
    )


def _extract_fields(
    document: Document, outline: Sequence[parser.Heading]
) -> Iterator[tuple[str, bytes]]:
    yield CONTENT, document.body or b""
    values = {META_PREFIX + name: values for name, values in document.meta.items()}
    values[TITLE] = list(dict.fromkeys([document.title, *values.pop(META_PREFIX + TITLE, ())]))
    values[HEADINGS] = [heading.text for heading in outline if heading.text != document.title]
    for field, field_values in values.items():
        if field_values:
            yield field, (b" %s " % _POSITION_GAP).join(value.encode() for value in field_values)


def _tokenize_texts(texts: Sequence[bytes], chunks: _ChunkTable) -> _Tokens:
    spaced = [text.translate(tokenizer.SEPARATORS_TO_SPACES) for text in texts]
    sequence = array("i")
    for text in spaced:
        sequence.extend(map(chunks.__getitem__, text.split()))
    ids = np.asarray(sequence)

    filled = np.frombuffer(b" ".join([b"", *spaced]), np.uint8) != ord(" ")
    chunk_offsets = np.flatnonzero(filled[1:] & ~filled[:-1])
    text_offsets = cumulative_bounds(byte_lengths(texts) + 1)
    first_chunks = chunk_offsets.searchsorted(text_offsets)
    chunk_texts = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(first_chunks))
    chunk_offsets -= text_offsets[chunk_texts]

    widths = np.diff(chunks.start_bounds)[ids]
    starts = np.asarray(chunks.starts)[concat_ranges(np.asarray(chunks.start_bounds)[ids], widths)]
    starts += np.repeat(chunk_offsets, widths)
    chunk_positions = cumulative_bounds(widths)
    text_bounds = chunk_positions[first_chunks]

    counts = np.diff(chunks.token_bounds)[ids]
    tokens = concat_ranges(np.asarray(chunks.token_bounds)[ids], counts)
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


def _assign_terms(
    tokens: _Tokens, languages: Sequence[bytes], text_languages: Ints, cache: AnalysisCache
) -> tuple[list[bytes], Ints]:
    """Return the sorted distinct terms, and the index among them of each token's term."""
    word_count = len(tokens.spellings)
    pairs = text_languages[tokens.texts].astype(np.int64) * word_count + tokens.words
    used = np.zeros(len(languages) * word_count, np.bool_)
    used[pairs] = True
    encoded = []
    for name, words in zip(languages, used.reshape(len(languages), word_count), strict=True):
        language = name.decode()
        known = cache.terms[language]
        for word in map(tokens.spellings.__getitem__, np.flatnonzero(words).tolist()):
            if word not in known:
                known[word] = encode_term(
                    language, index_stem(word, language), tokenizer.fold_accents(word), word
                )
            encoded.append(known[word])
    terms, ids = sort_distinct(encoded)
    pair_terms = np.zeros(len(used), np.int32)
    pair_terms[used] = ids
    return terms, pair_terms[pairs]


def _build_postings(tokens: _Tokens, token_terms: Ints) -> Postings:
    # Sorting (term, token index) as one number is stable, and several times faster than argsort.
    order = token_terms.astype(np.int64) << 32 | np.arange(len(token_terms))
    order.sort()
    terms = (order >> 32).astype(np.int32)
    order &= 0xFFFFFFFF
    texts = tokens.texts[order]
    opens_posting = np.ones(len(terms), np.bool_)
    opens_posting[1:] = (terms[1:] != terms[:-1]) | (texts[1:] != texts[:-1])
    firsts = np.flatnonzero(opens_posting)
    return Postings(
        term_bounds=narrow(cumulative_bounds(np.bincount(terms[firsts]))),
        texts=narrow(texts[firsts]),
        counts=narrow(np.diff(firsts, append=len(terms))),
        position_bounds=narrow(cumulative_bounds(np.bincount(terms))),
        positions=narrow(tokens.positions)[order],
    )


def _build_layout(body: bytes, outline: Sequence[parser.Heading], starts: Ints) -> bytes:
    gaps = starts.copy()
    gaps[1:] -= starts[:-1]
    return BodyLayout(
        body_start=parser.body_start(body),
        heading_starts=[heading.start for heading in outline],
        headings=sections.unique_names([heading.text for heading in outline]),
        word_gaps=gaps,
    ).pack()


def _build_doc_values(documents: Sequence[Document]) -> DocValues:
    table = [
        (
            document.number,
            document.revision,
            document.size,
            document.added_at,
            document.updated_at,
            min(document.expires_at or NEVER, NEVER),
        )
        for document in documents
    ]
    columns = [
        *np.array(table, np.int64).T.copy(),
        np.array([*map(document_fingerprint, documents)]),
    ]
    return DocValues(*columns)
