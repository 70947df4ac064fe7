"""Autocomplete and spelling correction, using only the words of the documents searched."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from storage.analysis import tokenizer
from storage.analysis.tokenizer import Run, TokenType
from storage.errors import Invalid, TooLarge
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import Phrase, Word
from storage.fulltext.query.terms import MAX_EDITS
from storage.fulltext.search.bm25 import Scorer
from storage.fulltext.search.postings import (
    MAX_POSTINGS,
    PostingsReader,
    consecutive_ranges,
    find_similar_words,
)
from storage.fulltext.search.snapshot import CorpusStats, IndexSnapshot
from storage.fulltext.segment.arrays import Mask, PackedStrings, join, sort_distinct
from storage.fulltext.segment.format import META_PREFIX, TITLE, Segment
from storage.fulltext.types import DEFAULT_FIELD_WEIGHTS, Completion

MAX_CORRECTED_WORDS = 8

_ONE_TYPO_LENGTH = 5
_TWO_TYPOS_LENGTH = 9
"""The shortest words in which so many typos are corrected without asking."""

_WORD = re.compile(r"[^\W_]+")
_QUOTATION = re.compile(r'["“][^"“”]*+["”]')
_PLAIN_WORD = re.compile(r"(?<!\S)[(¿¡]?([^\W\d_]++)[.,;:!?)]*+(?!\S)")


def single_field_weights(field: str | None) -> dict[str, float]:
    """Return field weights that search only `field`, or the defaults if it is None."""
    if field is None:
        return dict(DEFAULT_FIELD_WEIGHTS)
    if field not in DEFAULT_FIELD_WEIGHTS and not field.startswith(META_PREFIX):
        raise Invalid(
            f"there is no field {field!r}: the fields are title, headings, content, path, links, "
            "meta and meta.<name>"
        )
    return {TITLE if field == META_PREFIX + TITLE else field: 1.0}


def find_completions(
    text: str, limit: int, snapshot: IndexSnapshot, stats: CorpusStats, deadline: Deadline
) -> list[Completion]:
    """Return the words that start with the text's last word, by descending document frequency."""
    deadline.charge(2 * PYTHON_STEP * len(text))
    if not (runs := list(tokenizer.tokenize_runs(text))):
        return []
    tokens = runs[-1].tokens
    if tokenizer.is_unspaced(tokens[0].text):
        counts = _count_continuations([token.text for token in tokens], snapshot, stats, deadline)
    else:
        counts = _count_with_prefix(_last_word(runs[-1]), snapshot, stats, deadline)
    best = heapq.nsmallest(limit, counts, key=lambda word: (-counts[word], word))
    return [Completion(word, counts[word]) for word in best]


def _last_word(run: Run) -> str:
    affixed = (token.text for token in run.tokens if token.kind is TokenType.AFFIXED)
    word = run.spelling or [token.text for token in run.tokens if token.kind is TokenType.WORD][-1]
    return next((name for name in affixed if word in name), word)


def _count_with_prefix(
    start: str, snapshot: IndexSnapshot, stats: CorpusStats, deadline: Deadline
) -> Counter[str]:
    prefix = tokenizer.fold_accents(start).encode()
    return _document_counts(lambda words: words.starting_with(prefix), snapshot, stats, deadline)


def _count_continuations(
    tokens: Sequence[str], snapshot: IndexSnapshot, stats: CorpusStats, deadline: Deadline
) -> Counter[str]:
    """Count the ways to extend a run of an unspaced script, given as tokens, by one character."""
    *bigrams, last = tokens
    endings = _count_with_prefix(last, snapshot, stats, deadline)
    if not bigrams:
        return endings
    reader = PostingsReader(snapshot, stemming=False, language=None)
    scorer = Scorer(snapshot, stats, reader, deadline, saturate=True)

    def count(*words: str) -> int:
        return len(scorer.score(Phrase(tuple(enumerate(map(Word, words))))).rows)

    if not count(*bigrams):
        return Counter()
    start = "".join(map(tokenizer.first_character, bigrams))
    return +Counter({start + ending: count(*bigrams, ending) for ending in endings})


def correct_spelling(
    text: str,
    unknown: Iterable[str],
    snapshot: IndexSnapshot,
    stats: CorpusStats,
    deadline: Deadline,
) -> str | None:
    """Replace each unknown word with the nearest known one by edit distance, then the commonest.

    Return None if that changes nothing.
    """
    corrections = {}
    for word in unknown:
        edits = min(MAX_EDITS, (len(word) - 1) // 2)
        if found := _nearest_word(word, edits, snapshot, stats, deadline):
            corrections[word] = found
    deadline.charge(PYTHON_STEP * len(text))
    corrected_text = replace_words(text, corrections)
    return None if corrected_text == text else corrected_text


def correct_typos(
    unknown: Iterable[str], snapshot: IndexSnapshot, stats: CorpusStats, deadline: Deadline
) -> dict[str, str]:
    """Return the corrections that are sure enough to be searched for in place of unknown words."""
    words = [word for word in unknown if len(word) >= _ONE_TYPO_LENGTH and can_be_misspelled(word)]
    corrections = {}
    for word in words[:MAX_CORRECTED_WORDS]:
        edits = 2 if len(word) >= _TWO_TYPOS_LENGTH else 1
        if found := _nearest_word(word, edits, snapshot, stats, deadline):
            corrections[word] = found
    return corrections


def plain_words(text: str) -> set[str]:
    """Return the normalized words of a query that are not quoted, acronyms or identifiers."""
    words = _PLAIN_WORD.findall(_QUOTATION.sub("", text))
    return {tokenizer.normalize(word) for word in words if word[1:] == word[1:].lower()}


def replace_words(text: str, corrections: Mapping[str, str]) -> str:
    return _WORD.sub(lambda word: corrections.get(tokenizer.normalize(word[0]), word[0]), text)


def _nearest_word(
    word: str, edits: int, snapshot: IndexSnapshot, stats: CorpusStats, deadline: Deadline
) -> str | None:
    distances: dict[str, int] = {}

    def close_rows(words: PackedStrings) -> list[int]:
        close = find_similar_words(words, tokenizer.fold_accents(word), edits, deadline)
        close = [match for match in close if match.word.isalpha()]
        distances.update((match.word, match.edits) for match in close)
        return [match.row for match in close]

    counts = _document_counts(close_rows, snapshot, stats, deadline)
    return min(
        counts,
        key=lambda found: (distances[tokenizer.fold_accents(found)], -counts[found], found),
        default=None,
    )


def can_be_misspelled(word: str) -> bool:
    """Whether to try correcting a word.

    A number or an id that is nearly right is a different one.
    """
    return len(word) > 2 and word.isalpha() and not tokenizer.is_unspaced(word)


def _document_counts(
    choose: Callable[[PackedStrings], Sequence[int]],
    snapshot: IndexSnapshot,
    stats: CorpusStats,
    deadline: Deadline,
) -> Counter[str]:
    """Return the document frequency of each word that `choose` selects, unless it is zero."""
    counts: Counter[str] = Counter()
    for segment, base in zip(snapshot.segments, snapshot.text_bases, strict=False):
        deadline.charge(len(segment.texts.rows) // 8 + 20 * PYTHON_STEP)
        searched = stats.text_weights[base : base + len(segment.texts.rows)] > 0
        if searched.any() and (rows := choose(segment.term_dictionary.words)):
            counts.update(_count_in_segment(segment, rows, searched, deadline))
    return counts


def _count_in_segment(
    segment: Segment, word_rows: Sequence[int], searched: Mask, deadline: Deadline
) -> dict[str, int]:
    deadline.charge(4 * PYTHON_STEP * len(word_rows))
    term_dictionary, bounds = segment.term_dictionary, segment.postings.term_bounds
    # A word has a term for each of its languages and stems.
    words, word_ids = sort_distinct(term_dictionary.spellings(word_rows))
    terms = term_dictionary.word_terms[np.array(word_rows)].astype(np.int64)
    order = terms.argsort()
    sizes = (bounds[terms + 1] - bounds[terms])[order].astype(np.int64)
    if (total := int(sizes.sum())) > MAX_POSTINGS:
        raise TooLarge("too many words start that way: give more letters")
    term_ranges = list(consecutive_ranges(terms[order].tolist()))
    deadline.charge(8 * total + 10 * PYTHON_STEP * len(term_ranges))
    texts = join(
        [
            segment.postings.texts[int(bounds[term_range.start]) : int(bounds[term_range.stop])]
            for term_range in term_ranges
        ]
    )
    pairs = word_ids[order].astype(np.int64).repeat(sizes) * len(segment)
    pairs += segment.texts.rows[texts]
    pairs = np.sort(pairs[searched[texts]])
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // len(segment)).tolist()
    return {word.decode(): count for word, count in zip(words, counts, strict=False) if count}
