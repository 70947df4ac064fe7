"""Where a query's terms occur in the bodies of its hits, for their snippets and passages."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from storage.analysis.tokenizer import is_one_character
from storage.fulltext.query.ast import Clause, Term, positive_leaves, weighted_leaves
from storage.fulltext.search.bm25 import Scorer
from storage.fulltext.search.postings import POSITION_BITS, POSITION_MASK, Occurrences
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.segment.arrays import Ints, join, run_starts


class QueryTerms(NamedTuple):
    """The terms of a query, highest weight first."""

    names: Sequence[str]
    weights: Sequence[float]
    characters: Sequence[int]
    """How many characters each term covers in a script without spaces."""


class MatchPositions(NamedTuple):
    """The matches in one body, in ascending order of position."""

    positions: Ints
    term_ids: Ints
    """The index in `QueryTerms` of the term at each position."""


def find_match_positions(
    clauses: Iterable[tuple[Clause, Ints]],
    names: Mapping[Term, str],
    known: Mapping[Clause, Occurrences],
    scorer: Scorer,
    snapshot: IndexSnapshot,
) -> tuple[QueryTerms, dict[int, MatchPositions]]:
    """Return the query's terms and, by row, their positions, each with its best term.

    Each of `clauses` is a variant of the query with its rows. `known` has occurrences that were
    already found in all those rows, and perhaps in others.
    """
    locations: dict[Term, list[Ints]] = {}
    weights: dict[Term, float] = {}
    for clause, rows in clauses:
        bodies = np.zeros(len(snapshot.text_rows), np.bool_)
        bodies[snapshot.text_bounds.take(rows)] = True
        for scored, weight in dict(weighted_leaves(clause)).items():
            for leaf in positive_leaves(scored):
                if isinstance(leaf, Term) and leaf in known:
                    everywhere = known[leaf].locations
                    by_term = [(leaf, everywhere[bodies.take(everywhere >> POSITION_BITS)])]
                else:
                    by_term = scorer.match_locations(leaf, bodies)
                for term, found in by_term:
                    if len(found):
                        locations.setdefault(term, []).append(found)
                        weights[term] = max(weights.get(term, 0.0), weight * scorer.idf(term))
    terms = sorted(weights, key=weights.__getitem__, reverse=True)
    query_terms = QueryTerms(
        names=[names[term] for term in terms],
        weights=[weights[term] for term in terms],
        characters=[1 if is_one_character(term.text.rstrip("*")) else 2 for term in terms],
    )
    return query_terms, _group_by_row([locations[term] for term in terms], snapshot)


def _group_by_row(
    by_term: Sequence[Sequence[Ints]], snapshot: IndexSnapshot
) -> dict[int, MatchPositions]:
    if not by_term:
        return {}
    locations = join([found for arrays in by_term for found in arrays])
    term_ids = np.arange(len(by_term)).repeat([sum(map(len, arrays)) for arrays in by_term])
    order = locations.argsort(kind="stable")
    order = order.take(run_starts(locations.take(order)))
    locations, term_ids = locations.take(order), term_ids.take(order)
    texts, positions = locations >> POSITION_BITS, locations & POSITION_MASK
    firsts = run_starts(texts)
    rows = snapshot.text_rows.take(texts.take(firsts)).tolist()
    return {
        row: MatchPositions(positions[start:end], term_ids[start:end])
        for row, (start, end) in zip(rows, pairwise([*firsts.tolist(), len(texts)]), strict=True)
    }
