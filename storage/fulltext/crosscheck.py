"""Cross-checks mddbd's search engine against Whoosh's own `QueryParser` and searcher.

Queries are made from the words of a few sampled documents. Both engines must return the same
documents, which detects a fault in either engine. These must include the sampled document, which
detects wrong postings that both engines read alike.

Whoosh reads postings at the speed of Python, so each query searches only the rows around its
document, in one segment.
"""

import random
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np

from storage.analysis import korean, tokenizer
from storage.analysis.tokenizer import TokenType
from storage.documents import Document
from storage.errors import TimedOut, TooLarge
from storage.fulltext.deadline import Deadline
from storage.fulltext.search.searcher import Ranker
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.segment import whoosh_codec
from storage.fulltext.segment.format import CONTENT, SegmentView
from storage.fulltext.types import IndexOptions, Query, QueryMode, RankingAlgorithm
from storage.markdown.parse import load_model

with warnings.catch_warnings():
    # Compiling Whoosh warns of its escape sequences, in one category or the other.
    warnings.simplefilter("ignore", SyntaxWarning)
    warnings.simplefilter("ignore", DeprecationWarning)
    from whoosh import collectors, qparser, searching

_SAMPLED_DOCUMENTS = 8
_MAX_DOCUMENT_BYTES = 1 << 20
"""A larger document is not sampled, since its whole body would be loaded."""
_SAMPLED_BYTES = 8192
_ROWS_AROUND = 250
"""How many rows on each side of a sampled document are searched."""
_MIN_WORD_LENGTH = 4
"""A shorter word may be an operator and, as a prefix, expands to very many terms."""
_TIME_LIMIT_SECONDS = 2.0
"""No query starts after this long. Running out of time is not a fault."""


def sample_rows(snapshot: IndexSnapshot) -> dict[int, int]:
    """Choose some live rows, and return them by revision.

    The choice depends only on the revisions in the index, so a repair finds what a check found.
    """
    is_live = np.concatenate([np.empty(0, np.bool_), *(view.live_docs for view in snapshot.views)])
    rows = np.flatnonzero(is_live & (snapshot.sizes <= _MAX_DOCUMENT_BYTES))
    rows = rows[snapshot.revisions[rows].argsort()]
    rng = random.Random(int(snapshot.revisions[rows].max(initial=0)))
    chosen = rows[rng.sample(range(len(rows)), min(_SAMPLED_DOCUMENTS, len(rows)))]
    return dict(zip(snapshot.revisions[chosen].tolist(), chosen.tolist(), strict=True))


def find_disagreement(snapshot: IndexSnapshot, documents: Mapping[int, Document]) -> str | None:
    """Describe the first query that fails the cross-check, if any. `documents` are by row.

    This blocks, so run it in a thread.
    """
    deadline = Deadline(_TIME_LIMIT_SECONDS)
    with suppress(TimedOut):
        for row, document in sorted(documents.items()):
            view = _view_around(snapshot, row)
            with searching.Searcher(whoosh_codec.open_reader(view)) as searcher:
                for text in _make_queries(document):
                    if problem := _check_query(text, document, view, searcher, deadline):
                        return problem
    return None


def _view_around(snapshot: IndexSnapshot, row: int) -> SegmentView:
    """Return the row's segment, with a tombstone on every row that is not near it."""
    segment, center = snapshot.find(row)
    view = next(view for view in snapshot.views if view.segment is segment)
    is_near = np.abs(np.arange(len(segment)) - center) <= _ROWS_AROUND
    return SegmentView(segment, view.live_docs & is_near, view.name)


def _check_query(
    text: str, document: Document, view: SegmentView, searcher: Any, deadline: Deadline
) -> str | None:
    try:
        by_mddbd = _search_with_mddbd(text, view, deadline)
        by_whoosh = _search_with_whoosh(text, searcher)
    except TooLarge:
        return None
    except (IndexError, ValueError) as error:  # NumPy's errors for arrays that do not fit together.
        return f"the text index cannot answer the query {text!r}: {error}"
    if by_mddbd != by_whoosh:
        return (
            f"mddbd and Whoosh disagree on the query {text!r} in the text index: of the documents "
            f"compared, {len(by_mddbd - by_whoosh):,} match only in mddbd and "
            f"{len(by_whoosh - by_mddbd):,} only in Whoosh"
        )
    if document.number not in by_whoosh and " NOT " not in text:
        return (
            f"the text index does not find {document.key!r} in {document.collection!r} "
            f"with the query {text!r}, which is made of its words"
        )
    return None


def _search_with_mddbd(text: str, view: SegmentView, deadline: Deadline) -> set[int]:
    snapshot = IndexSnapshot([view])
    query = Query(
        text,
        limit=view.live_count,
        mode=QueryMode.EXPRESSION,
        algorithm=RankingAlgorithm.BM25,
        all_translations=True,
    )
    # At time 0 no document has expired, and Whoosh knows nothing of expiry.
    ranking = Ranker(query, snapshot, {}, IndexOptions(), now=0, deadline=deadline).rank()
    return {int(snapshot.numbers[match.row]) for match in ranking.matches}


def _search_with_whoosh(text: str, searcher: Any) -> set[int]:
    query = qparser.QueryParser(CONTENT, searcher.schema).parse(text)
    collector = collectors.UnsortedCollector()
    searcher.search_with_collector(query, collector)
    return {hit["number"] for hit in collector.results()}


def _make_queries(document: Document) -> Iterator[str]:
    """Yield a term, a prefix, three boolean queries and a phrase, in syntax that both accept."""
    body = load_model(document.body or b"", document.packed_model).visible_text()
    runs = list(tokenizer.tokenize_runs(body[:_SAMPLED_BYTES].decode(errors="ignore")))
    if len(body) > _SAMPLED_BYTES:
        del runs[-1:]  # The cut may have split it.
    words = [token.text for run in runs for token in run.tokens if token.kind is TokenType.WORD]
    usable = {word for word in set(words) if _is_usable(word)}
    if not usable:
        return
    rng = random.Random(document.revision)
    first, second = rng.choices(sorted(usable), k=2)
    yield first
    yield f"{second}*"
    yield from (f"{first} {operator} {second}" for operator in ("AND", "OR", "NOT"))
    # Adjacent bigrams overlap, so two of them do not spell a phrase.
    spaced = {word for word in usable if not tokenizer.is_unspaced(word)}
    if pairs := [pair for pair in pairwise(words) if spaced.issuperset(pair)]:
        yield '"{} {}"'.format(*rng.choice(pairs))


def _is_usable(word: str) -> bool:
    """Whether an indexed word is free of query syntax, and is tokenized as itself in a query."""
    if any(char.isascii() and not char.isalnum() for char in word):
        return False
    if len(word) < _MIN_WORD_LENGTH and not tokenizer.is_unspaced(word):
        return False
    if korean.strip_particle(word):  # Only mddbd's parser also searches for the bare noun.
        return False
    return [run.spelling for run in tokenizer.tokenize_runs(word)] == [word]
