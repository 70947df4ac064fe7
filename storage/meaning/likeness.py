"""Comparing vectors with one another."""

import numpy as np

from storage.meaning.arrays import Ints, Vectors
from storage.vectors.results import Likeness, Question

_PAIRWISE_BLOCK = 256
_ROUNDING = 1e-5
"""A vector's score with itself can fall this far short of 1."""


def varied(vectors: Vectors, scores: Vectors, question: Question) -> list[int]:
    """Maximal marginal relevance: each next is the best, less its likeness to those before."""
    chosen: list[int] = []
    relevance = (1 - question.diversity) * scores
    overlap = np.zeros_like(scores)
    for _ in range(min(question.count, len(scores))):
        place = int(np.argmax(relevance - question.diversity * overlap))
        chosen.append(place)
        relevance[place] = -np.inf
        overlap = np.maximum(overlap, vectors @ vectors[place])
    return chosen


def alike(documents: Ints, vectors: Vectors, least_score: float) -> Likeness:
    """Two documents are in one group if a chain of like pairs joins them."""
    count, least_score = len(documents), least_score - _ROUNDING
    neighbours = np.zeros((count, (count + 7) // 8), np.uint8)  # A bit for each pair.
    best = np.zeros(count, np.float32)
    for start in range(0, count, _PAIRWISE_BLOCK):
        scores = vectors[start : start + _PAIRWISE_BLOCK] @ vectors.T
        np.fill_diagonal(scores[:, start:], -np.inf)
        neighbours[start : start + _PAIRWISE_BLOCK] = np.packbits(scores >= least_score, axis=1)
        best[start : start + _PAIRWISE_BLOCK] = scores.max(axis=1).clip(max=1)

    groups = []
    is_waiting = best >= least_score
    for first in np.flatnonzero(is_waiting).tolist():
        members = [first] if is_waiting[first] else []
        is_waiting[first] = False
        for member in members:  # It grows as it is walked.
            joining = np.flatnonzero(np.unpackbits(neighbours[member], count=count) & is_waiting)
            is_waiting[joining] = False
            members += joining.tolist()
        if len(members) > 1:
            groups.append({int(documents[each]): float(best[each]) for each in sorted(members)})
    return Likeness(groups, int(np.bitwise_count(neighbours).sum()) // 2, count)
