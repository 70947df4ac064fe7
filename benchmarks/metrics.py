"""Metrics of search quality. They use none of mddbd's code, so no change to it can move them."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.datasets import Question

STOP_WORDS = frozenset(
    {"a", "an", "and", "are", "as", "at", "be", "but", "by", "for", "if", "in", "into", "is", "it"}
    | {"no", "not", "of", "on", "or", "such", "that", "the", "their", "then", "there", "these"}
    | {"they", "this", "to", "was", "will", "with"}
)
"""Lucene's English stop words."""

_DEPTH = 10
_COMPARED_CHARACTERS = 5
_MIN_COVERAGE = 0.8


def ndcg_at_10(ranking: Sequence[str], gains: Mapping[str, int]) -> float:
    """Return the nDCG@10 of a list of keys, as trec_eval's `ndcg_cut_10` defines it."""
    ideal = sorted(gains.values(), reverse=True)
    return _dcg([gains.get(key, 0) for key in ranking]) / _dcg(ideal)


def mean_ndcg_at_10(rankings: Iterable[Sequence[str]], questions: Sequence[Question]) -> float:
    return statistics.mean(
        ndcg_at_10(ranking, question.gains)
        for ranking, question in zip(rankings, questions, strict=True)
    )


def contains_answer(passages: Iterable[str], answer: str) -> bool:
    """Whether one passage contains the answer exactly."""
    return any(answer in passage for passage in passages)


def covers_answer(passages: Iterable[str], answer: str) -> bool:
    """Whether the passages together contain at least 80% of the answer's distinct words."""
    wanted, found = _word_prefixes(answer), _word_prefixes(" ".join(passages))
    return bool(found) and len(wanted & found) >= _MIN_COVERAGE * len(wanted)


def _dcg(gains: Sequence[int]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains[:_DEPTH], 1))


def _word_prefixes(text: str) -> set[str]:
    words = re.findall(r"\w+", text.lower())
    return {word[:_COMPARED_CHARACTERS] for word in words if word not in STOP_WORDS}
