"""The segment builder, which inverts documents into postings.

Python analyzes each distinct chunk of text once, and NumPy does the rest.
"""

import re
import zlib
from array import array
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from storage.analysis import tokenizer
from storage.analysis.languages import index_stem, resolve_language, stop_words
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
from storage.fulltext.segment.encoding import byte_bounds, encode_positions, encode_word_gaps
from storage.fulltext.segment.fields import POSITION_GAP, IndexedDocument, extract_fields, page_id
from storage.fulltext.segment.format import (
    NEVER,
    DocValues,
    LabelIndex,
    PassageTable,
    Postings,
    Segment,
    TermDictionary,
    TextTable,
    decode_term,
    document_fingerprint,
    document_labels,
    encode_term,
)
from storage.markdown.model import HIDDEN

_MAX_CACHE_ENTRIES = 400_000
_MAX_CACHE_BYTES = 64 * 1024 * 1024
"""A count is not enough: a chunk may be a whole paragraph of Chinese, or an embedded image."""

_MAX_VECTOR_POSITIONS = 500
"""A longer document has no term vector: see `search.feedback`."""

_ASCII_WORD = re.compile("[A-Za-z0-9]+")
_PLAIN_COMPOUND = re.compile(
    rb"[/:]*+(%(word)b(?:(?:[-_']|[/:]++|(?<![0-9])\.|\.(?![0-9]))%(word)b)*+)[./:]*+"
    rb"|-?([0-9]++\.[0-9]++)[./:]*+" % {b"word": rb"[A-Za-z0-9]++"}
)
"""ASCII words and their joiners, or a decimal number, with no affixed name and no version."""
_BASE64 = re.compile(rb"(?=.*?[a-z][A-Z])(?=.*?[0-9])[A-Za-z0-9+/]{256,}+")
"""Encoded data in a code block or in plain text, whose pieces would match short words by chance."""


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
    """The byte offset of each position, in the texts laid end to end."""
    text_offsets: Ints
    """The offset there of each text."""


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
        bare = chunk.rstrip(b".:")
        if (bare.isalpha() and bare[1:].islower()) or bare.isdigit():
            self._add(tokenizer.normalize(bare.decode()), 0)
            self.starts.append(0)
        elif chunk == POSITION_GAP or (len(chunk) > 255 and _BASE64.fullmatch(chunk)):
            self.starts.append(0)
        elif len(chunk) <= tokenizer.MAX_WORD_LENGTH and (
            plain := _PLAIN_COMPOUND.fullmatch(chunk)
        ):
            self._add_plain_compound(chunk.decode(), (plain[1] or plain[2]).decode())
        else:
            for run in tokenizer.tokenize_runs(chunk.decode(errors="replace")):
                width = len(self.starts) - self.start_bounds[-1]
                # Tokens of different types may be one term, whose positions must ascend.
                for token in sorted(run.tokens, key=attrgetter("position")):
                    self._add(token.text, width + token.position)
                self.starts.extend(run.starts)
        self.token_bounds.append(len(self.words))
        self.start_bounds.append(len(self.starts))
        self._key_bytes += len(chunk)
        self[chunk] = number = len(self)
        return number

    def _add_plain_compound(self, chunk: str, compound: str) -> None:
        """Add the same tokens as the tokenizer would, several times faster."""
        if not compound.isalnum():
            self._add(compound.lower(), 0)
        for position, match in enumerate(_ASCII_WORD.finditer(chunk)):
            word = match[0]
            self._add(word.lower(), position)
            self.starts.append(match.start())
            if not (word.isalpha() and word[1:].islower()) and not word.isdigit():
                for form, _ in tokenizer.other_forms(word):
                    self._add(form, position)

    def _add(self, word: str, position: int) -> None:
        self.words.append(self.word_ids.setdefault(word, len(self.word_ids)))
        self.positions.append(position)


class _StemHashes(dict[bytes, int]):
    """Hashes each term's stem to 16 bits, or to 0 if it says little about a document."""

    def __missing__(self, term: bytes) -> int:
        language, stem, word = decode_term(term)
        is_significant = len(stem) > 2 and word[0].isalpha() and word not in stop_words(language)
        self[term] = stem_hash = zlib.crc32(stem) & 0xFFFF if is_significant else 0
        return stem_hash


class _Terms(dict[str, bytes]):
    """Encodes the term of each word in one language, on the first lookup."""

    def __init__(self, language: str) -> None:
        self._language = language

    def __missing__(self, word: str) -> bytes:
        stem, folded = index_stem(word, self._language), tokenizer.fold_accents(word)
        self[word] = term = encode_term(self._language, stem, folded, word)
        return term


class AnalysisCache:
    """Tokens and terms from earlier builds. A batch mostly has the words of the previous one."""

    def __init__(self) -> None:
        self.chunks = _ChunkTable()
        self.terms: dict[bytes, _Terms] = {}
        """The encoded terms, by language and then by word."""
        self.stem_hashes = _StemHashes()

    @property
    def is_full(self) -> bool:
        count = len(self.chunks) + sum(map(len, self.terms.values()))
        return count > _MAX_CACHE_ENTRIES or self.chunks.size > _MAX_CACHE_BYTES


def build_segment(
    documents: Sequence[Document], default_language: str, cache: AnalysisCache | None = None
) -> Segment:
    """Build a segment from one or more documents, each of which must include its body."""
    cache = cache or AnalysisCache()
    indexed = [extract_fields(document) for document in documents]
    tokens = _tokenize_texts([text for row in indexed for text in row.texts.values()], cache.chunks)
    text_counts = np.array([len(row.texts) for row in indexed])
    text_rows = np.arange(len(indexed)).repeat(text_counts)
    contents = cumulative_bounds(text_counts)[:-1]
    fields, field_ids = sort_distinct([field.encode() for row in indexed for field in row.texts])

    by_tag = {
        tag: resolve_language(tag, default_language)
        for tag in {document.lang for document in documents}
    }
    languages, row_languages = sort_distinct(
        [by_tag[document.lang].encode() for document in documents]
    )
    terms, token_terms = _assign_terms(tokens, languages, row_languages[text_rows], cache)

    layouts = [row.layout.pack() for row in indexed]
    vector_bounds, term_vectors = _build_term_vectors(tokens, contents, terms, token_terms, cache)
    word_gaps = _build_word_gaps(tokens, contents)
    passages = _build_passages(indexed, tokens, contents)
    labels = [list(document_labels(document, by_tag[document.lang])) for document in documents]
    label_rows = np.repeat(np.arange(len(labels)), [len(row_labels) for row_labels in labels])
    lengths = np.diff(tokens.text_bounds)
    return Segment(
        doc_values=_build_doc_values(documents, passages),
        texts=TextTable(
            PackedStrings.pack(fields), narrow(text_rows), narrow(field_ids), narrow(lengths)
        ),
        term_dictionary=TermDictionary.from_terms(terms),
        postings=_build_postings(tokens, token_terms),
        labels=LabelIndex.build(
            [label for row_labels in labels for label in row_labels], label_rows
        ),
        passages=passages,
        layout_bounds=narrow(cumulative_bounds(byte_lengths(layouts))),
        layouts=np.frombuffer(b"".join(layouts), np.uint8),
        word_bounds=narrow(cumulative_bounds(byte_lengths(word_gaps))),
        word_gaps=np.frombuffer(b"".join(word_gaps), np.uint8),
        vector_bounds=vector_bounds,
        term_vectors=term_vectors,
    )


def _tokenize_texts(texts: Sequence[bytes], chunks: _ChunkTable) -> _Tokens:
    """Tokenize texts without their hidden bytes, so that markup splits no word."""
    spaced = [text.translate(tokenizer.SEPARATORS_TO_SPACES, HIDDEN) for text in texts]
    filled = np.frombuffer(b" ".join([b"", *spaced]), np.uint8) != ord(" ")
    chunk_offsets = np.flatnonzero(filled[1:] > filled[:-1])
    written = chain.from_iterable(map(bytes.split, spaced))
    ids = np.fromiter(map(chunks.__getitem__, written), np.intp, len(chunk_offsets))
    first_chunks = chunk_offsets.searchsorted(cumulative_bounds(byte_lengths(spaced) + 1))
    chunk_texts = np.repeat(np.arange(len(texts), dtype=np.int32), np.diff(first_chunks))

    entries, owners, chunk_positions = _expand_chunks(ids, np.asarray(chunks.start_bounds))
    starts = np.asarray(chunks.starts).take(entries)
    starts += chunk_offsets.astype(np.int32).take(owners)
    text_bounds = chunk_positions.take(first_chunks)
    chunk_positions[:-1] -= text_bounds[:-1].repeat(np.diff(first_chunks))

    entries, owners, _ = _expand_chunks(ids, np.asarray(chunks.token_bounds))
    positions = np.asarray(chunks.positions).take(entries)
    positions += chunk_positions.take(owners)
    return _Tokens(
        spellings=list(chunks.word_ids),
        words=np.asarray(chunks.words).take(entries),
        texts=chunk_texts.take(owners),
        positions=positions,
        text_bounds=text_bounds.astype(np.int64),
        starts=_count_hidden_bytes(starts, b" ".join(texts)),
        text_offsets=cumulative_bounds(byte_lengths(texts) + 1),
    )


def _expand_chunks(ids: Ints, table_bounds: Ints) -> tuple[Ints, Ints, Ints]:
    """List the entries that a sequence of chunks has in a column of the chunk table.

    Return their indexes in the column, the index in `ids` of each, and each chunk's bounds.
    """
    counts = np.diff(table_bounds).take(ids)
    bounds = np.zeros(len(ids) + 1, np.int32)
    counts.cumsum(dtype=np.int32, out=bounds[1:])
    owners = np.arange(len(ids)).repeat(counts)
    entries = np.arange(len(owners))
    entries += (table_bounds.take(ids) - bounds[:-1]).take(owners)
    return entries, owners, bounds


def _count_hidden_bytes(offsets: Ints, text: bytes) -> Ints:
    """Convert sorted offsets among a text's visible bytes to offsets among all its bytes."""
    is_hidden = np.frombuffer(text, np.uint8) == ord(HIDDEN)
    edges = np.flatnonzero(np.diff(is_hidden, prepend=False, append=False))
    hidden_before = cumulative_bounds(edges[1::2] - edges[::2])
    first_shifted = offsets.searchsorted((edges[::2] - hidden_before[:-1]).astype(offsets.dtype))
    run_lengths = np.diff(first_shifted, prepend=0, append=len(offsets))
    offsets += hidden_before.astype(offsets.dtype).repeat(run_lengths)
    return offsets


def _assign_terms(
    tokens: _Tokens, languages: Sequence[bytes], text_languages: Ints, cache: AnalysisCache
) -> tuple[list[bytes], Ints]:
    """Return the sorted distinct terms, and the index among them of each token's term."""
    word_count = len(tokens.spellings)
    pairs = (text_languages.astype(np.intp) * word_count).take(tokens.texts) + tokens.words
    used = np.zeros(len(languages) * word_count, np.bool_)
    used[pairs] = True
    encoded: list[bytes] = []
    for name, words in zip(languages, used.reshape(len(languages), word_count), strict=True):
        known = cache.terms.setdefault(name, _Terms(name.decode()))
        spellings = map(tokens.spellings.__getitem__, np.flatnonzero(words).tolist())
        encoded += map(known.__getitem__, spellings)
    order = sorted(range(len(encoded)), key=encoded.__getitem__)  # Each word has its own term.
    pair_terms = np.zeros(len(used), np.int32)
    pair_terms[np.flatnonzero(used).take(np.array(order, np.intp))] = np.arange(len(order))
    return list(map(encoded.__getitem__, order)), pair_terms.take(pairs)


def _build_postings(tokens: _Tokens, token_terms: Ints) -> Postings:
    # Sorting (term, token index) as one number is stable, and several times faster than argsort.
    order = token_terms.astype(np.int64) << 32 | np.arange(len(token_terms))
    order.sort()
    order &= 0xFFFFFFFF
    token_bounds = cumulative_bounds(np.bincount(token_terms))
    texts = narrow(tokens.texts).take(order)
    opens_posting = np.ones(len(order), np.bool_)
    opens_posting[1:] = texts[1:] != texts[:-1]
    opens_posting[token_bounds[:-1]] = True
    firsts = np.flatnonzero(opens_posting)
    positions = encode_positions(tokens.positions.take(order), firsts)
    return Postings(
        term_bounds=narrow(firsts.searchsorted(token_bounds)),
        texts=texts.take(firsts),
        counts=narrow(np.diff(firsts, append=len(order))),
        position_bounds=narrow(byte_bounds(positions, token_bounds)),
        positions=positions,
    )


def _build_passages(
    indexed: Sequence[IndexedDocument], tokens: _Tokens, contents: Ints
) -> PassageTable:
    passages = [passage for row in indexed for passage in row.passages]
    counts = np.array([len(row.passages) for row in indexed])
    texts = contents.repeat(counts)
    offsets = np.array([passage[:3] for passage in passages]).T + tokens.text_offsets[texts]
    firsts, text_firsts, ends = tokens.starts.searchsorted(offsets.astype(tokens.starts.dtype))
    row_bounds = cumulative_bounds(counts)
    first_positions = firsts - tokens.text_bounds[texts]
    first_positions[row_bounds[:-1]] = 0
    return PassageTable(
        row_bounds=narrow(row_bounds),
        first_positions=narrow(first_positions),
        heading_lengths=narrow(text_firsts - firsts),
        lengths=narrow(ends - text_firsts),
        section_sizes=narrow(np.array([size for row in indexed for size in row.section_sizes])),
        link_percentages=np.array([100 * passage.link_density for passage in passages], np.uint8),
    )


def _build_word_gaps(tokens: _Tokens, contents: Ints) -> list[bytes]:
    lengths = np.diff(tokens.text_bounds)
    gaps = np.diff(tokens.starts, prepend=np.int32(0))
    firsts = tokens.text_bounds[:-1][lengths > 0]
    gaps[firsts] = tokens.starts[firsts] - tokens.text_offsets[:-1][lengths > 0]
    is_content = np.zeros(len(lengths), np.bool_)
    is_content[contents] = True
    return encode_word_gaps(gaps[is_content.repeat(lengths)], cumulative_bounds(lengths[contents]))


def _build_term_vectors(
    tokens: _Tokens, contents: Ints, terms: Sequence[bytes], token_terms: Ints, cache: AnalysisCache
) -> tuple[Ints, Ints]:
    """Return the bounds of each row's term vector, and the vectors."""
    firsts, ends = tokens.texts.searchsorted(np.array([contents, contents + 1], np.int32))
    is_short = np.diff(tokens.text_bounds)[contents] <= _MAX_VECTOR_POSITIONS
    counts = (ends - firsts) * is_short
    short_terms = token_terms.take(concat_ranges(firsts, counts))
    used = np.flatnonzero(np.bincount(short_terms))
    term_hashes = np.zeros(len(terms), np.uint16)
    term_hashes[used] = [cache.stem_hashes[terms[term]] for term in used.tolist()]
    hashes = term_hashes.take(short_terms)
    significant = np.flatnonzero(hashes)
    return narrow(significant.searchsorted(cumulative_bounds(counts))), hashes.take(significant)


def _build_doc_values(documents: Sequence[Document], passages: PassageTable) -> DocValues:
    table = [
        (
            document.number,
            document.revision,
            document.size,
            document.added_at,
            document.updated_at,
            min(document.expires_at or NEVER, NEVER),
            document_fingerprint(document),
            page_id(document),
        )
        for document in documents
    ]
    lengths, firsts = passages.lengths.astype(np.int64), passages.row_bounds[:-1]
    linked = np.add.reduceat(lengths * passages.link_percentages, firsts)
    link_percentages = linked // np.maximum(np.add.reduceat(lengths, firsts), 1)
    return DocValues(*[*np.array(table, np.int64).T.copy(), link_percentages])
