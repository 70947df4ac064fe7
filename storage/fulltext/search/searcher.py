"""The searcher: parses, scores, filters and pages one query against a snapshot.

It reads only the index. `storage.fulltext.index` loads the documents for the hits.

Documents are ranked in two stages. BM25F scores every match, and the top matches are then reranked
by combining that score with their best passage's and, if they are short, by feedback.
"""

import difflib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import repeat
from typing import NamedTuple, TypeVar

import numpy as np

from storage.analysis.languages import resolve_language, stem
from storage.analysis.tokenizer import fold_accents
from storage.collections.dictionaries import Dictionary
from storage.errors import Invalid
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query import parser
from storage.fulltext.query.ambiguity import Disambiguator
from storage.fulltext.query.ast import (
    NOTHING,
    BooleanClause,
    Clause,
    Pattern,
    Term,
    Word,
    leaf_terms,
    positive_leaves,
    weighted_leaves,
)
from storage.fulltext.search import feedback, filters
from storage.fulltext.search.bm25 import Scorer, Scores
from storage.fulltext.search.matches import MatchPositions, QueryTerms, find_match_positions
from storage.fulltext.search.passages import PassageScorer, PassageScores, proximity_pairs
from storage.fulltext.search.postings import (
    Occurrences,
    PostingsReader,
)
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.search.suggest import correct_typos, plain_words, replace_words
from storage.fulltext.search.variants import QueryVariant, partition_variants
from storage.fulltext.segment.arrays import NO_FLOATS, NO_INTS, Floats, Ints, Mask, locate
from storage.fulltext.segment.format import CONTENT, META_PREFIX, TITLE
from storage.fulltext.types import (
    DEFAULT_FIELD_WEIGHTS,
    FacetCount,
    IndexOptions,
    Query,
    QueryMode,
    RankingAlgorithm,
    Restriction,
)

_Score = TypeVar("_Score", float, Floats)

_RERANK_DEPTH = 40
"""How many of the top matches are reranked by their passages."""
_PASSAGE_SHARE = 0.7
"""The weight of the best passage's score in a document's. Its BM25F score has the rest."""
_MAX_FIELD_WEIGHT = 1e6


class RankedMatch(NamedTuple):
    """A row of the snapshot that matched, with its score, matched terms and match positions."""

    row: int
    score: float
    terms: list[str]
    positions: MatchPositions | None
    passages: list[tuple[int, float]]
    """The index within the row, and the combined score, of each of its best passages."""


@dataclass(frozen=True, slots=True)
class Ranking:
    """The result of a search before its documents are loaded."""

    matches: list[RankedMatch]
    """The requested page of matches."""
    total: int
    mode: QueryMode
    highlight_terms: QueryTerms
    query_terms: list[str]
    words: list[str]
    """The words that were searched for, unstemmed."""
    facets: dict[str, list[FacetCount]]
    notices: list[str]
    suggestion: str | None
    """If quotes, operators or exclusions left no match, the query without them."""
    restriction: Restriction | None
    corrected_text: str | None


@dataclass(frozen=True)
class _VariantQuery:
    """The query as parsed for one variant."""

    clause: Clause
    rows_searched: Mask | None
    restriction: Clause | None

    @cached_property
    def terms(self) -> list[Term]:
        return list(
            dict.fromkeys(
                term for leaf in positive_leaves(self.clause) for term in leaf_terms(leaf)
            )
        )

    def select(self, rows: Ints) -> Ints:
        return rows if self.rows_searched is None else rows[self.rows_searched[rows]]


class _Candidates(NamedTuple):
    """Matching rows, with the BM25F score of each and the boost that multiplies all its scores."""

    rows: Ints
    scores: Floats
    boosts: Floats | None

    def select(self, indexes: Ints | Mask | slice) -> "_Candidates":
        boosts = None if self.boosts is None else self.boosts[indexes]
        return _Candidates(self.rows[indexes], self.scores[indexes], boosts)

    def boosted(self, scores: Floats) -> Floats:
        return scores if self.boosts is None else scores * self.boosts


class _Page(NamedTuple):
    rows: Ints
    scores: Floats
    passages: list[list[tuple[int, float]]]
    occurrences: Mapping[Clause, Occurrences]


class Ranker:
    """Ranks the documents of one snapshot for one query."""

    def __init__(
        self,
        query: Query,
        snapshot: IndexSnapshot,
        dictionaries: Mapping[str, Dictionary],
        options: IndexOptions,
        now: int,
        deadline: Deadline,
    ) -> None:
        self._stemming = query.stemming and options.stemming
        synonyms = query.synonyms and options.synonyms
        if (self._stemming, synonyms) != (query.stemming, query.synonyms):
            query = replace(query, stemming=self._stemming, synonyms=synonyms)
        self._query = query
        self._dictionaries = dictionaries
        self._snapshot = snapshot
        self._deadline = deadline
        self._preferred_lang = query.lang or options.default_language
        self.language = resolve_language(query.lang or "", options.default_language)
        saturate = query.algorithm is not RankingAlgorithm.TFIDF
        stats = snapshot.corpus_stats(
            None if query.collections is None else frozenset(query.collections),
            _field_weights(query),
            normalize_length=saturate,
            now=now,
            deadline=deadline,
        )
        self._reader = PostingsReader(
            snapshot,
            stemming=self._stemming,
            language=self.language if query.lang else None,
            searched_languages=stats.languages,
        )
        self.scorer = Scorer(snapshot, stats, self._reader, deadline, saturate=saturate)

    def rank(self, expansion: Sequence[tuple[Word, float]] = ()) -> Ranking:
        """Run the query. `expansion` has weighted words to search for besides the query's own."""
        query = self._query
        variants = partition_variants(
            query,
            [word.text for word, _ in expansion],
            self._dictionaries,
            self._snapshot,
            self.scorer.stats.rows,
            self.language,
            self._deadline,
        )
        parsed, queries = self._parse(query.text, query.mode, variants, expansion)
        notices = list(parsed.notices)
        if corrections := self._find_typos(parsed, queries):
            notices.append(_describe_corrections(corrections))
            text = replace_words(query.text, corrections)
            parsed, queries = self._parse(text, query.mode, variants, expansion)
        candidates = self._find_candidates(queries)
        rows = candidates.rows

        stop_lists = [variant.options.stop_words for variant in variants]
        page = self._page(candidates, queries, proximity_pairs(parsed.sequence, stop_lists))
        names = {term: self._display_name(term) for variant in queries for term in variant.terms}
        highlight_terms, positions = self._match_positions(queries, names, page)
        matched = self._matched_terms(queries, names, page.rows)
        return Ranking(
            matches=[
                RankedMatch(row, score, matched[row], positions.get(row), passages)
                for row, score, passages in zip(
                    page.rows.tolist(), page.scores.tolist(), page.passages, strict=True
                )
            ],
            total=len(rows),
            mode=parsed.mode,
            highlight_terms=highlight_terms,
            query_terms=list(dict.fromkeys(names.values())),
            words=[term.text for term in names if isinstance(term, Word)],
            facets={
                name: filters.count_facet(
                    name, rows, query.facet_max_values, self._snapshot, self._deadline
                )
                for name in query.facet_by
            },
            notices=notices,
            suggestion=None if len(rows) else self._plain_suggestion(parsed, variants),
            restriction=self._restriction(parsed, queries) if query.with_restriction else None,
            corrected_text=text if corrections else None,
        )

    def _find_typos(
        self, parsed: parser.ParsedQuery, variant_queries: Sequence[_VariantQuery]
    ) -> dict[str, str]:
        """Return a correction for each plain word that no searched document has in any form.

        A query of one word is a lookup, whose answer may be that nothing matches.
        """
        query = self._query
        is_exact = query.mode is not QueryMode.AUTO or not self._stemming
        if is_exact or query.fuzzy > 0 or len(parsed.sequence) < 2:
            return {}
        unknown = [
            leaf.text
            for variant_query in variant_queries
            for leaf, _ in weighted_leaves(variant_query.clause)
            if isinstance(leaf, Word) and not len(self.scorer.score(leaf).rows)
        ]
        if not unknown:
            return {}
        plain = plain_words(query.text) & {term.text for term in parsed.sequence}
        words = [word for word in dict.fromkeys(unknown) if word in plain]
        return correct_typos(words, self._snapshot, self.scorer.stats, self._deadline)

    def _plain_suggestion(
        self, parsed: parser.ParsedQuery, variants: Sequence[QueryVariant]
    ) -> str | None:
        if parsed.restriction is None:
            return None
        for text in filter(None, (parsed.literal_text, parsed.plain_text)):
            _, variant_queries = self._parse(text, QueryMode.AUTO, variants, ())
            if len(self._score_and_filter(variant_queries).rows):
                return text
        return None

    def _restriction(
        self, parsed: parser.ParsedQuery, variant_queries: Sequence[_VariantQuery]
    ) -> Restriction | None:
        if parsed.restriction is None:
            return None
        restrictions = [
            replace(variant_query, clause=variant_query.restriction or NOTHING)
            for variant_query in variant_queries
        ]
        excluded = self.scorer.stats.rows.copy()
        excluded[self._score(restrictions).rows] = False
        self._deadline.charge(4 * len(excluded))
        return Restriction(
            parsed.plain_text,
            self._snapshot.numbers[excluded].tolist(),
            int(self._snapshot.revisions.max(initial=0)),
        )

    def _parse(
        self,
        text: str,
        mode: QueryMode,
        variants: Sequence[QueryVariant],
        expansion: Sequence[tuple[Word, float]],
    ) -> tuple[parser.ParsedQuery, list[_VariantQuery]]:
        """Parse the text once for each variant.

        The results differ only in their clauses, so the one `ParsedQuery` returned stands for all.
        """
        variant_queries = []
        disambiguator = Disambiguator(
            count=lambda clause: len(self.scorer.score(clause).rows),
            stop_words=frozenset().union(*(variant.options.stop_words for variant in variants)),
        )
        for options, rows in variants:
            self._deadline.charge(
                2 * PYTHON_STEP * len(self._query.text) * (1 + len(options.synonyms))
            )
            parsed = parser.parse(text, mode, options, self._query.distance, disambiguator)
            non_stop_words = [pair for pair in expansion if pair[0].text not in options.stop_words]
            variant_queries.append(
                _VariantQuery(_expand_clause(parsed, non_stop_words), rows, parsed.restriction)
            )
        return parsed, variant_queries

    def _score(self, variant_queries: Sequence[_VariantQuery]) -> Scores:
        if len(variant_queries) == 1:
            return self.scorer.score(variant_queries[0].clause)
        totals = np.full(self._snapshot.row_count, np.nan)
        for variant_query in variant_queries:
            self._deadline.charge(len(totals))
            rows, scores = self.scorer.score(variant_query.clause)
            own = variant_query.select(rows)
            totals[own] = scores[rows.searchsorted(own)]
        rows = np.flatnonzero(~np.isnan(totals))
        return Scores(rows, totals[rows])

    def _score_and_filter(self, variant_queries: Sequence[_VariantQuery]) -> Scores:
        rows, scores = self._score(variant_queries)
        for mask in filters.filter_masks(self._query, self._snapshot, self._deadline):
            passing = mask[rows]
            rows, scores = rows[passing], scores[passing]
        return Scores(rows, scores)

    def _find_candidates(self, variant_queries: Sequence[_VariantQuery]) -> _Candidates:
        query, snapshot = self._query, self._snapshot
        rows, scores = self._score_and_filter(variant_queries)
        self._deadline.charge(2 * len(rows))
        if _ranks_by_fields(query):
            scores = scores * snapshot.link_list_factors.take(rows)
        candidates = _Candidates(
            rows, scores, filters.boost_factors(query, rows, snapshot, self._deadline)
        )
        if query.all_translations or len(snapshot.langs) < 2:
            return candidates
        return candidates.select(
            filters.best_translations(
                rows, candidates.boosted(scores), self._preferred_lang, snapshot, self._deadline
            )
        )

    def _page(
        self,
        candidates: _Candidates,
        variant_queries: Sequence[_VariantQuery],
        pairs: Sequence[tuple[Term, Term]],
    ) -> _Page:
        """Rerank the top matches by their passages, and return the requested page."""
        query, end = self._query, self._query.offset + self._query.limit
        if not query.limit or query.offset >= len(candidates.rows):
            return _Page(NO_INTS, NO_FLOATS, [], {})
        clauses = [(variant.clause, variant.rows_searched) for variant in variant_queries]
        scorer = PassageScorer(self._snapshot, self.scorer, clauses, pairs, self._deadline)
        depth = _RERANK_DEPTH if _ranks_by_fields(query) and scorer.has_several_terms else 0
        top = candidates.select(
            self._top_k(candidates.rows, candidates.boosted(candidates.scores), max(end, depth))
        )
        scores, passages = top.boosted(top.scores), None
        if depth:
            # The same rows are reranked for every page, and only gain, so pages never overlap.
            reranked = top.rows[:depth].argsort()
            passages = scorer.score(top.rows[reranked])
            best = np.zeros(len(top.rows))
            best[reranked] = passages.maxima()
            if len(pairs) >= feedback.MIN_QUERY_PAIRS:
                combined = _combine_scores(top.scores[:depth], best[:depth])
                gains = feedback.feedback_gains(
                    top.rows[:depth], combined, self._snapshot, self._deadline
                )
                top.scores[:depth] += gains / (1 - _PASSAGE_SHARE)
            scores = top.boosted(_combine_scores(top.scores, best))
        order = self._top_k(top.rows, scores, end)[query.offset :]
        page = top.select(order)
        if end > depth:
            passages = scorer.score(np.sort(page.rows)) if query.max_passages else None
        if passages is None:
            return _Page(page.rows, scores[order], [[] for _ in page.rows], {})
        return _Page(
            page.rows, scores[order], self._best_passages(page, passages), passages.occurrences
        )

    def _best_passages(
        self, page: _Candidates, passages: PassageScores
    ) -> list[list[tuple[int, float]]]:
        if not self._query.max_passages:
            return [[] for _ in page.rows]
        self._deadline.charge(10 * PYTHON_STEP * len(page.rows))
        boosts = page.boosted(np.ones(len(page.rows))).tolist()
        return [
            [
                (passage, boost * _combine_scores(score, passage_score))
                for passage, passage_score in passages.best(row, self._query.max_passages)
            ]
            for row, score, boost in zip(
                page.rows.tolist(), page.scores.tolist(), boosts, strict=True
            )
        ]

    def _top_k(self, rows: Ints, scores: Floats, count: int) -> Ints:
        """Return the indexes of the top `count` scores, best first. Older documents win ties."""
        scores = scores.astype(np.float32)  # Rounding hides the order of summation.
        lowest = np.partition(scores, -count)[-count] if count < len(scores) else -math.inf
        best = (scores >= lowest).nonzero()[0]
        self._deadline.charge(8 * len(best))
        return best[np.lexsort((self._snapshot.numbers[rows[best]], -scores[best]))[:count]]

    def _display_name(self, term: Term) -> str:
        if isinstance(term, Pattern):
            return term.text
        return stem(term.text, self.language) if self._stemming else fold_accents(term.text)

    def _matched_terms(
        self, variant_queries: Sequence[_VariantQuery], names: Mapping[Term, str], rows: Ints
    ) -> dict[int, list[str]]:
        matched: dict[int, dict[str, None]] = {row: {} for row in rows.tolist()}
        for variant_query in variant_queries:
            for term in variant_query.terms:
                for row, found_word in self._rows_with_term(term, variant_query.select(rows)):
                    matched[row][found_word or names[term]] = None
        return {row: list(row_terms) for row, row_terms in matched.items()}

    def _rows_with_term(self, term: Term, rows: Ints) -> Iterable[tuple[int, str]]:
        """Return each of the rows that has the term, with the word found if that differs."""
        if isinstance(term, Word) and not term.edits:
            self._deadline.charge(PYTHON_STEP * len(rows))
            _, has_it = locate(rows, self.scorer.score(term).rows)
            return zip(rows[has_it].tolist(), repeat(""))
        postings = self._reader.postings(term, self._deadline)
        found = postings.names(self.scorer.searched_texts(rows), self._deadline)
        return ((int(self._snapshot.text_rows[text]), found_word) for text, found_word in found)

    def _match_positions(
        self, variant_queries: Sequence[_VariantQuery], names: Mapping[Term, str], page: _Page
    ) -> tuple[QueryTerms, dict[int, MatchPositions]]:
        if not (len(page.rows) and (self._query.highlight or self._query.max_passages)):
            return QueryTerms([], [], []), {}
        clauses = [(variant.clause, variant.select(page.rows)) for variant in variant_queries]
        return find_match_positions(clauses, names, page.occurrences, self.scorer, self._snapshot)


def _expand_clause(parsed: parser.ParsedQuery, expansion: Sequence[tuple[Word, float]]) -> Clause:
    """Add the expansion terms. They match further documents only if the query is plain words."""
    if not expansion:
        return parsed.clause
    if parsed.mode is QueryMode.SIMPLE:
        return BooleanClause(should=((parsed.clause, 1.0), *expansion))
    return BooleanClause(must=(parsed.clause,), should=tuple(expansion))


def _combine_scores(document: _Score, passage: _Score) -> _Score:
    return (1 - _PASSAGE_SHARE) * document + _PASSAGE_SHARE * passage


def _describe_corrections(corrections: Mapping[str, str]) -> str:
    changes = ", ".join(f"{found} for {typed}" for typed, found in corrections.items())
    return f"Searched for {changes}, which no document has. Quote a word to keep its spelling."


def _ranks_by_fields(query: Query) -> bool:
    return query.algorithm in (RankingAlgorithm.BM25F, RankingAlgorithm.PMISPARSE)


def _field_weights(query: Query) -> dict[str, float]:
    weights = dict(DEFAULT_FIELD_WEIGHTS) if _ranks_by_fields(query) else {CONTENT: 1.0}
    for field, weight in query.field_weights.items():
        if field not in DEFAULT_FIELD_WEIGHTS and not field.startswith(META_PREFIX):
            nearest = difflib.get_close_matches(field, DEFAULT_FIELD_WEIGHTS, 1)
            raise Invalid(
                f"there is no field {field!r} to weight: the fields are title, headings, content, "
                "path, links, meta and meta.<name>; "
                f"did you mean {(nearest or [META_PREFIX + field])[0]!r}?"
            )
        if not 0 <= weight <= _MAX_FIELD_WEIGHT:
            raise Invalid(f"the weight of {field!r} must be from 0 to {_MAX_FIELD_WEIGHT:,.0f}")
        weights[TITLE if field == META_PREFIX + TITLE else field] = weight
    return weights
