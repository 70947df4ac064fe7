"""Finds the words that go with a query, from the documents that match it best."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from storage.search.budget import PYTHON_STEP, Budget
from storage.search.queries.clauses import Word
from storage.search.running.ranking import Ranker
from storage.words import analysis
from storage.words.analysis import Role
from storage.words.languages import stem
from storage.words.stop_words import stop_words

SAMPLE_DOCUMENTS = 5
_SAMPLE_BYTES = 8192
_CANDIDATES = 60
_RELATED_WORDS = 10
_STRONGEST_WEIGHT = 0.4


def related_words(
    bodies: Sequence[bytes], query_terms: Iterable[str], ranker: Ranker, budget: Budget
) -> list[tuple[Word, float]]:
    """Weighs words by pointwise mutual information: how much likelier they are in the sample."""
    ignored = {*query_terms, *(stem(word, ranker.language) for word in stop_words(ranker.language))}
    spellings: dict[str, str] = {}
    shares: Counter[str] = Counter()
    for body in bodies:
        sample = body[:_SAMPLE_BYTES].decode(errors="ignore")
        budget.spend(PYTHON_STEP * len(sample))
        stems = {stem(word, ranker.language): word for word in _words(sample)}
        spellings = stems | spellings
        shares.update(each for each in stems if each not in ignored)
    strengths = {}
    for each, count in shares.most_common(_CANDIDATES):
        word, share = Word(spellings[each]), count / len(bodies)
        information = math.log(share) + ranker.scorer.rarity(word)
        if count >= min(2, len(bodies)) and information > 0:
            strengths[word] = share * information
    best = sorted(strengths, key=strengths.__getitem__, reverse=True)[:_RELATED_WORDS]
    return [(word, _STRONGEST_WEIGHT * strengths[word] / strengths[best[0]]) for word in best]


def _words(text: str) -> Iterable[str]:
    tokens = (token for run in analysis.runs(text) for token in run.tokens)
    return (t.text for t in tokens if t.role is Role.WORD and len(t.text) > 1 and t.text.isalpha())
