"""The baseline of relevance: Lucene's BM25 over whole documents, with English stemming."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import Stemmer

from benchmarks.datasets import Document
from benchmarks.metrics import STOP_WORDS

_K1 = 1.2
_B = 0.75
_STEMMER = Stemmer.Stemmer("english")


class Bm25Index:
    def __init__(self, documents: Sequence[Document]) -> None:
        self._count = len(documents)
        self._postings: dict[str, dict[str, float]] = defaultdict(dict)
        """The saturated frequency of each term in each document, by key."""
        terms_by_key = {document.key: _tokenize(document.text) for document in documents}
        mean_length = sum(map(len, terms_by_key.values())) / self._count
        for key, terms in terms_by_key.items():
            norm = _K1 * (1 - _B + _B * len(terms) / mean_length)
            for term, frequency in Counter(terms).items():
                self._postings[term][key] = frequency / (frequency + norm)

    def search(self, query: str) -> list[str]:
        """Return the keys of all matches, best first. A repeated word counts each time."""
        scores: dict[str, float] = defaultdict(float)
        for term in _tokenize(query):
            postings = self._postings.get(term, {})
            idf = math.log(1 + (self._count - len(postings) + 0.5) / (len(postings) + 0.5))
            for key, frequency in postings.items():
                scores[key] += idf * frequency
        return sorted(scores, key=scores.__getitem__, reverse=True)


def _tokenize(text: str) -> list[str]:
    words = re.findall(r"\w\w+", text.lower())
    return list(_STEMMER.stemWords([word for word in words if word not in STOP_WORDS]))
