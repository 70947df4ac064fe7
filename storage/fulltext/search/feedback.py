"""Reranking by pseudo-relevance feedback: a match gains for resembling the very best matches.

A short document, such as an abstract or a note, often lacks the words that a question uses. Longer
ones rarely do, and lose more to topic drift than they gain, so only short ones have term vectors.
"""

import numpy as np

from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.segment.arrays import Floats, Ints, join

MIN_QUERY_PAIRS = 3
"""A query with fewer pairs of adjacent words is a lookup, and gets no feedback."""
_MIN_MATCHES = 20
_MIN_SHORT_SHARE = 0.8
"""The share of the top matches that must have a term vector."""
_FEEDBACK_DOCUMENTS = 5
_FEEDBACK_WEIGHT = 1.5
"""The gain of a document identical to the best matches, as a multiple of the best score."""


def feedback_gains(
    rows: Ints, scores: Floats, snapshot: IndexSnapshot, deadline: Deadline
) -> Floats:
    """Return what each of the top matches gains: its mean cosine similarity to the best others."""
    count = len(rows)
    has_vector = snapshot.has_term_vector.take(rows)
    if count < _MIN_MATCHES or has_vector.mean() < _MIN_SHORT_SHARE:
        return np.zeros(count)
    deadline.charge(40 * PYTHON_STEP * count)
    vectors = [segment.term_vector(row) for segment, row in map(snapshot.find, rows.tolist())]
    cells = join(vectors) * count + np.arange(count).repeat(list(map(len, vectors)))
    cells, frequencies = np.unique(cells, return_counts=True)
    stems, documents = np.divmod(cells, count)
    _, stems, spreads = np.unique(stems, return_inverse=True, return_counts=True)
    # A stem that many of the matches have does not tell them apart.
    weights = (1 + np.log(frequencies)) * np.log1p(count / spreads).take(stems)
    weights /= np.sqrt(np.bincount(documents, weights * weights)).take(documents)

    best = np.argsort(-scores, kind="stable")[:_FEEDBACK_DOCUMENTS]
    votes = np.zeros(count)
    votes[best] = np.square(scores[best] / scores[best[0]])
    own = weights * votes.take(documents)
    others = np.bincount(stems, own).take(stems) - own
    similarities = np.bincount(documents, weights * others, count) / (votes.sum() - votes)
    similarities[~has_vector] = similarities[has_vector].mean()
    # A gain that all of them share would only open a gap to the matches below them.
    gains: Floats = _FEEDBACK_WEIGHT * scores[best[0]] * (similarities - similarities.min())
    return gains
