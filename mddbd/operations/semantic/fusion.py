"""Fusion of the results of full-text and semantic search: their rankings, and a hit's passages.

A ranking maps document numbers to scores, best first.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum

from storage.fulltext.types import ScoredPassage
from storage.semantic.types import ChunkExcerpt

MIN_CANDIDATES = 100
"""The fewest candidates to request from each of the two searches."""

_Ranking = Mapping[int, float]


class FusionStrategy(StrEnum):
    """How rankings are fused: `alpha` is a weighted sum of scores, `rrf` reciprocal rank fusion."""

    ALPHA = "alpha"
    RRF = "rrf"


def fuse_scores(fulltext: _Ranking, semantic: _Ranking, alpha: float) -> dict[int, float]:
    """Add the normalized scores of each document. `alpha` is the weight of the semantic one."""
    scores = dict.fromkeys([*fulltext, *semantic], 0.0)
    for ranking, weight in ((fulltext, 1 - alpha), (semantic, alpha)):
        # Min-max normalization, or any shared word would outweigh the best semantic match. A list
        # that was not truncated is scaled from 0.
        is_truncated = len(ranking) >= MIN_CANDIDATES
        low = min(ranking.values() if is_truncated else [0, *ranking.values()])
        span = max(ranking.values(), default=0) - low
        for number, score in ranking.items():
            scores[number] += weight * ((score - low) / span if span else float(score > 0))
    return scores


def fuse_ranks(fulltext: _Ranking, semantic: _Ranking, k: int) -> dict[int, float]:
    """Score each document by reciprocal rank fusion (RRF)."""
    scores = dict.fromkeys([*fulltext, *semantic], 0.0)
    for ranking in (fulltext, semantic):
        for rank, number in enumerate(ranking, 1):
            scores[number] += 1 / (k + rank)
    return scores


def fuse_passages(
    keyword_passages: Sequence[ScoredPassage], nearest: ChunkExcerpt | None, score: float
) -> list[ScoredPassage]:
    """Merge a hit's keyword passages and its nearest chunk. The best of each gets `score`.

    A passage that overlaps the chunk stands for it, since it also locates the query's terms.
    """
    chunk = nearest and nearest.to_passage(score)
    best = keyword_passages[0].score if keyword_passages else 0
    passages = []
    for passage in keyword_passages:
        share = passage.score / best if best > 0 else 1
        if chunk and _overlap(chunk, passage):
            share, chunk = 1, None
        passages.append(passage._replace(score=score * share))
    passages += [chunk] if chunk else []
    return sorted(passages, key=lambda passage: -passage.score)


def _overlap(first: ScoredPassage, second: ScoredPassage) -> bool:
    return max(first.start_offset, second.start_offset) < min(first.end_offset, second.end_offset)
