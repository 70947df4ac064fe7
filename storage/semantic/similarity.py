"""Comparing vectors with each other: maximal marginal relevance, clustering and projection."""

import numpy as np

from storage.semantic.arrays import Ints, Vectors
from storage.semantic.types import Clusters, VectorQuery

_PAIRWISE_BLOCK_ROWS = 256
_ROUNDING_ERROR = 1e-5
"""A vector's similarity to itself can fall this far short of 1."""


def rerank_mmr(vectors: Vectors, scores: Vectors, query: VectorQuery) -> list[int]:
    """Rerank by maximal marginal relevance (MMR), and return the chosen indexes in order.

    Each pick is the candidate with the best score less its similarity to the earlier picks.
    """
    chosen: list[int] = []
    relevance = (1 - query.diversity) * scores
    overlap = np.zeros_like(scores)
    for _ in range(min(query.count, len(scores))):
        index = int(np.argmax(relevance - query.diversity * overlap))
        chosen.append(index)
        relevance[index] = -np.inf
        overlap = np.maximum(overlap, vectors @ vectors[index])
    return chosen


def cluster(documents: Ints, vectors: Vectors, min_score: float) -> Clusters:
    """Cluster by single linkage: documents share a group if a chain of similar pairs joins them."""
    count, min_score = len(documents), min_score - _ROUNDING_ERROR
    neighbors = np.zeros((count, (count + 7) // 8), np.uint8)  # A bit for each pair.
    best = np.zeros(count, np.float32)
    for start in range(0, count, _PAIRWISE_BLOCK_ROWS):
        scores = vectors[start : start + _PAIRWISE_BLOCK_ROWS] @ vectors.T
        np.fill_diagonal(scores[:, start:], -np.inf)
        neighbors[start : start + _PAIRWISE_BLOCK_ROWS] = np.packbits(scores >= min_score, axis=1)
        best[start : start + _PAIRWISE_BLOCK_ROWS] = scores.max(axis=1).clip(max=1)

    groups = []
    is_unassigned = best >= min_score
    for first in np.flatnonzero(is_unassigned).tolist():
        members = [first] if is_unassigned[first] else []
        is_unassigned[first] = False
        for member in members:  # Breadth-first search: the list grows during the loop.
            joining = np.flatnonzero(np.unpackbits(neighbors[member], count=count) & is_unassigned)
            is_unassigned[joining] = False
            members += joining.tolist()
        if len(members) > 1:
            groups.append(
                {int(documents[member]): float(best[member]) for member in sorted(members)}
            )
    return Clusters(groups, int(np.bitwise_count(neighbors).sum()) // 2, count)


def project(vectors: Vectors, others: Vectors) -> list[tuple[float, float]]:
    """Return the coordinates of both sets on the first two principal components of `vectors`."""
    mean = vectors.mean(axis=0)
    components = np.linalg.svd(vectors - mean, full_matrices=False).Vh[:2]
    coordinates = np.zeros((len(vectors) + len(others), 2))  # One vector has only one component.
    coordinates[:, : len(components)] = (np.vstack([vectors, others]) - mean) @ components.T
    return [(x, y) for x, y in coordinates.tolist()]
