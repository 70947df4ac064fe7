"""Query expansion by pseudo-relevance feedback, which is algorithm `pmisparse`."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from storage.analysis import tokenizer
from storage.analysis.languages import stem, stop_words
from storage.analysis.tokenizer import TokenType
from storage.documents import Document
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query.ast import Word
from storage.fulltext.search.searcher import Ranker
from storage.markdown.parse import load_model

FEEDBACK_DOCUMENTS = 5
_FEEDBACK_BYTES = 8192
_EXPANSION_CANDIDATES = 60
_MAX_EXPANSION_TERMS = 10
_MAX_EXPANSION_WEIGHT = 0.4


def find_expansion_terms(
    documents: Sequence[Document], query_terms: Iterable[str], ranker: Ranker, deadline: Deadline
) -> list[tuple[Word, float]]:
    """Choose and weight expansion terms from the bodies of the top matches.

    Words are ranked by pointwise mutual information (PMI): how much likelier they are in those
    bodies than in the corpus.
    """
    ignored = {*query_terms, *(stem(word, ranker.language) for word in stop_words(ranker.language))}
    spellings: dict[str, str] = {}
    shares: Counter[str] = Counter()
    for document in documents:
        deadline.charge(PYTHON_STEP * document.size // 8)
        model = load_model(document.body or b"", document.packed_model)
        sample = model.visible_text()[:_FEEDBACK_BYTES].decode(errors="ignore")
        deadline.charge(PYTHON_STEP * len(sample))
        stems = {stem(word, ranker.language): word for word in _feedback_words(sample)}
        spellings = stems | spellings
        shares.update(word_stem for word_stem in stems if word_stem not in ignored)
    strengths = {}
    for word_stem, count in shares.most_common(_EXPANSION_CANDIDATES):
        word, share = Word(spellings[word_stem]), count / len(documents)
        pmi = math.log(share) + ranker.scorer.idf(word)
        if count >= min(2, len(documents)) and pmi > 0:
            strengths[word] = share * pmi
    best = sorted(strengths, key=strengths.__getitem__, reverse=True)[:_MAX_EXPANSION_TERMS]
    return [(word, _MAX_EXPANSION_WEIGHT * strengths[word] / strengths[best[0]]) for word in best]


def _feedback_words(text: str) -> Iterable[str]:
    tokens = (token for run in tokenizer.tokenize_runs(text) for token in run.tokens)
    return (
        token.text
        for token in tokens
        if token.kind is TokenType.WORD and len(token.text) > 1 and token.text.isalpha()
    )
