"""Words to offer a person, as completions and corrections, from the documents in a scope alone."""

import heapq
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from storage.analysis import tokenizer
from storage.analysis.tokenizer import Role, Run
from storage.errors import Invalid, TooLarge
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import Phrase, Word
from storage.fulltext.query.terms import MAX_EDITS
from storage.fulltext.search.bm25 import Scorer
from storage.fulltext.search.postings import MAX_POSTINGS, Lookup, Speller, consecutive
from storage.fulltext.search.snapshot import CorpusStats, Snapshot
from storage.fulltext.segment.arrays import Mask, Strings, join, sort_distinct
from storage.fulltext.segment.format import META_PREFIX, TITLE, Segment
from storage.fulltext.types import DEFAULT_FIELD_WEIGHTS, Completion

MAX_CORRECTED_WORDS = 8

_WORD = re.compile(r"[^\W_]+")


def weights_of_field(field: str | None) -> dict[str, float]:
    """Weights that leave out every other field."""
    if field is None:
        return dict(DEFAULT_FIELD_WEIGHTS)
    if field not in DEFAULT_FIELD_WEIGHTS and not field.startswith(META_PREFIX):
        raise Invalid(
            f"there is no field {field!r}: the fields are title, headings, content, meta and "
            "meta.<name>"
        )
    return {TITLE if field == META_PREFIX + TITLE else field: 1.0}


def completions(
    text: str, limit: int, snapshot: Snapshot, scope: CorpusStats, budget: Deadline
) -> list[Completion]:
    """The words that start with the text's last, those in the most documents first."""
    budget.spend(2 * PYTHON_STEP * len(text))
    if not (runs := list(tokenizer.runs(text))):
        return []
    tokens = runs[-1].tokens
    if tokenizer.is_unspaced(tokens[0].text):
        counts = _continuations([token.text for token in tokens], snapshot, scope, budget)
    else:
        counts = _starting_with(_last_word(runs[-1]), snapshot, scope, budget)
    best = heapq.nsmallest(limit, counts, key=lambda word: (-counts[word], word))
    return [Completion(word, counts[word]) for word in best]


def _last_word(run: Run) -> str:
    affixed = (token.text for token in run.tokens if token.role is Role.AFFIXED)
    word = run.spelling or [token.text for token in run.tokens if token.role is Role.WORD][-1]
    return next((name for name in affixed if word in name), word)


def _starting_with(
    start: str, snapshot: Snapshot, scope: CorpusStats, budget: Deadline
) -> Counter[str]:
    prefix = tokenizer.fold(start).encode()
    return _document_counts(lambda words: words.starting_with(prefix), snapshot, scope, budget)


def _continuations(
    tokens: Sequence[str], snapshot: Snapshot, scope: CorpusStats, budget: Deadline
) -> Counter[str]:
    """A stretch without spaces, with each character that follows it. Takes its tokens."""
    *pairs, last = tokens
    endings = _starting_with(last, snapshot, scope, budget)
    if not pairs:
        return endings
    lookup = Lookup(snapshot, stemming=False, language=None)
    scorer = Scorer(snapshot, scope, lookup, budget, saturate=True)

    def count(*words: str) -> int:
        return len(scorer.score(Phrase(tuple(enumerate(map(Word, words))))).rows)

    if not count(*pairs):
        return Counter()
    start = "".join(map(tokenizer.first_character, pairs))
    return +Counter({start + ending: count(*pairs, ending) for ending in endings})


def corrected(
    text: str, unknown: Iterable[str], snapshot: Snapshot, scope: CorpusStats, budget: Deadline
) -> str | None:
    """The text with each unknown word replaced by the nearest, and then commonest, known one."""
    spellers: dict[Strings, Speller] = {}

    def nearest(word: str) -> str | None:
        distances: dict[str, int] = {}

        def close_rows(words: Strings) -> list[int]:
            if words not in spellers:
                budget.spend(len(words.packed))
                spellers[words] = Speller(words)
            edits = min(MAX_EDITS, (len(word) - 1) // 2)
            close = spellers[words].close_to(tokenizer.fold(word), edits, budget)
            distances.update((each.word, each.edits) for each in close)
            return [each.row for each in close]

        counts = _document_counts(close_rows, snapshot, scope, budget)
        return min(
            counts,
            key=lambda each: (distances[tokenizer.fold(each)], -counts[each], each),
            default=None,
        )

    corrections = {word: found for word in unknown if (found := nearest(word))}
    budget.spend(PYTHON_STEP * len(text))
    mended = _WORD.sub(lambda word: corrections.get(tokenizer.normalise(word[0]), word[0]), text)
    return None if mended == text else mended


def can_be_misspelt(word: str) -> bool:
    """A number or an id that is nearly right is another one."""
    return len(word) > 2 and word.isalpha() and not tokenizer.is_unspaced(word)


def _document_counts(
    choose: Callable[[Strings], Sequence[int]],
    snapshot: Snapshot,
    scope: CorpusStats,
    budget: Deadline,
) -> Counter[str]:
    """How many documents have each word chosen from the segments. Those with none are left out."""
    counts: Counter[str] = Counter()
    for segment, base in zip(snapshot.segments, snapshot.text_bases, strict=False):
        budget.spend(len(segment.texts.rows) // 8 + 20 * PYTHON_STEP)
        searched = scope.text_weights[base : base + len(segment.texts.rows)] > 0
        if searched.any() and (rows := choose(segment.vocabulary.words)):
            counts.update(_counts_in(segment, rows, searched, budget))
    return counts


def _counts_in(
    segment: Segment, word_rows: Sequence[int], searched: Mask, budget: Deadline
) -> dict[str, int]:
    budget.spend(4 * PYTHON_STEP * len(word_rows))
    vocabulary, bounds = segment.vocabulary, segment.postings.term_bounds
    # A word has a term for each of its languages and stems.
    words, word_ids = sort_distinct(vocabulary.spellings(word_rows))
    terms = vocabulary.word_terms[np.array(word_rows)].astype(np.int64)
    order = terms.argsort()
    sizes = (bounds[terms + 1] - bounds[terms])[order].astype(np.int64)
    if (total := int(sizes.sum())) > MAX_POSTINGS:
        raise TooLarge("too many words start that way: give more letters")
    stretches = list(consecutive(terms[order].tolist()))
    budget.spend(8 * total + 10 * PYTHON_STEP * len(stretches))
    texts = join(
        [segment.postings.texts[int(bounds[s.start]) : int(bounds[s.stop])] for s in stretches]
    )
    pairs = word_ids[order].astype(np.int64).repeat(sizes) * len(segment)
    pairs += segment.texts.rows[texts]
    pairs = np.sort(pairs[searched[texts]])
    counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // len(segment)).tolist()
    return {word.decode(): count for word, count in zip(words, counts, strict=False) if count}
