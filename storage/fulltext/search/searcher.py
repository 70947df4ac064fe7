"""The searcher: parses, scores, filters and pages one query against a snapshot.

It reads only the index. `storage.fulltext.index` loads the documents for the hits.

Stop words differ between languages and collections, and synonyms between collections. A query is
therefore parsed once for each *query variant*, so that each list affects only its own documents.

Algorithm `pmisparse` adds query expansion by pseudo-relevance feedback: `find_expansion_terms`.
"""

import difflib
import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from typing import NamedTuple

import numpy as np

from storage.analysis import tokenizer
from storage.analysis.languages import resolve_language, stem, stop_words
from storage.analysis.tokenizer import TokenType, fold_accents, is_one_character
from storage.collections.dictionaries import Dictionary
from storage.errors import Invalid
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query import parser, terms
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
)
from storage.fulltext.query.terms import MAX_EDITS, TermOptions, find_synonyms
from storage.fulltext.search import filters
from storage.fulltext.search.bm25 import Scorer, Scores
from storage.fulltext.search.highlight import MatchPositions, QueryTerms
from storage.fulltext.search.postings import POSITION_BITS, POSITION_MASK, PostingsReader
from storage.fulltext.search.snapshot import IndexSnapshot
from storage.fulltext.segment.arrays import Floats, Ints, Mask, join, locate
from storage.fulltext.segment.format import CONTENT, META_PREFIX, TITLE, collection_label
from storage.fulltext.types import (
    DEFAULT_FIELD_WEIGHTS,
    FacetCount,
    IndexOptions,
    Query,
    QueryMode,
    RankingAlgorithm,
    Restriction,
)

_RERANK_DEPTH = 100
"""How many of the top matches are reranked with the proximity boost."""
_MAX_PAIRS = 32
_SHORT_QUERY_TERMS = 4
_MAX_FIELD_WEIGHT = 1e6

FEEDBACK_DOCUMENTS = 5
_FEEDBACK_BYTES = 8192
_EXPANSION_CANDIDATES = 60
_MAX_EXPANSION_TERMS = 10
_MAX_EXPANSION_WEIGHT = 0.4

_RELAXED_NOTICE = (
    "Nothing matched the quotes and operators of this sentence, so its plain words were searched "
    "for instead. To require them, search for them without the rest of the sentence."
)


class QueryVariant(NamedTuple):
    """The stop words and synonyms with which a query is parsed for some of the documents."""

    options: TermOptions
    rows: Mask | None = None
    """The documents that this variant applies to, or None for all those searched."""


def _partition_variants(
    query: Query,
    added_words: Collection[str],
    dictionaries: Mapping[str, Dictionary],
    snapshot: IndexSnapshot,
    searched: Mask,
    language: str,
    deadline: Deadline,
) -> list[QueryVariant]:
    """Partition the searched documents by the stop words and synonyms that affect the query.

    There is at least one variant. `language` is the query's if it names one, and otherwise the
    default.
    """
    edits = min(max(query.fuzzy, 0), MAX_EDITS)
    languages = [language] if query.lang else snapshot.languages or [language]
    if query.collections is not None:
        dictionaries = {
            name: dictionaries[name] for name in query.collections if name in dictionaries
        }
    if len(languages) == 1 and not dictionaries:
        return [QueryVariant(TermOptions(edits, stop_words(languages[0])))]

    # Only the entries that the query uses are kept, so that most documents share a variant.
    deadline.charge(4 * PYTHON_STEP * len(query.text))
    tokens = {
        *added_words,
        *(token.text for run in tokenizer.tokenize_runs(query.text) for token in run.tokens),
    }
    words = [term.text for _, term in terms.positioned_terms(query.text)]
    rows_by_options: dict[TermOptions, Mask] = {}

    def add(options: TermOptions, rows: Mask) -> None:
        if rows.any():
            rows_by_options[options] = (
                rows_by_options[options] | rows if options in rows_by_options else rows
            )

    for row_language in languages:
        deadline.charge(snapshot.row_count // 4 + 10 * PYTHON_STEP)
        rows = (
            searched if len(languages) == 1 else searched & snapshot.rows_by_language[row_language]
        )
        if not rows.any():
            continue
        default_options = TermOptions(edits, stop_words(row_language) & tokens)
        for collection, dictionary in dictionaries.items():
            deadline.charge(PYTHON_STEP + len(tokens))
            collection_options = TermOptions(
                edits,
                default_options.stop_words | (dictionary.stop_words & tokens),
                find_synonyms(words, dictionary, row_language if query.stemming else None, deadline)
                if query.synonyms and dictionary.synonyms
                else (),
            )
            if collection_options != default_options:
                deadline.charge(snapshot.row_count + 10 * PYTHON_STEP * len(snapshot.views))
                members = snapshot.rows_with_labels([collection_label(collection)])
                add(collection_options, rows & members)
                rows = rows & ~members
        add(default_options, rows)
    if len(rows_by_options) > 1:
        return [QueryVariant(options, rows) for options, rows in rows_by_options.items()]
    return [QueryVariant(next(iter(rows_by_options), TermOptions(edits, stop_words(language))))]


class RankedMatch(NamedTuple):
    """A row of the snapshot that matched, with its score, matched terms and match positions."""

    row: int
    score: float
    terms: list[str]
    positions: MatchPositions | None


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


@dataclass(frozen=True, slots=True)
class _VariantQuery:
    """The query as parsed for one variant."""

    clause: Clause
    rows_searched: Mask | None
    restriction: Clause | None

    @property
    def terms(self) -> list[Term]:
        return list(
            dict.fromkeys(
                term for leaf in positive_leaves(self.clause) for term in leaf_terms(leaf)
            )
        )

    def select(self, rows: Ints) -> Ints:
        return rows if self.rows_searched is None else rows[self.rows_searched[rows]]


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
        self.language = resolve_language(query.lang or "", options.default_language)
        self._reader = PostingsReader(
            snapshot, stemming=self._stemming, language=self.language if query.lang else None
        )
        saturate = query.algorithm is not RankingAlgorithm.TFIDF
        stats = snapshot.corpus_stats(
            None if query.collections is None else frozenset(query.collections),
            _field_weights(query),
            normalize_length=saturate,
            now=now,
            deadline=deadline,
        )
        self.scorer = Scorer(snapshot, stats, self._reader, deadline, saturate=saturate)

    def rank(self, expansion: Sequence[tuple[Word, float]] = ()) -> Ranking:
        """Run the query. `expansion` has weighted words to search for besides the query's own."""
        query = self._query
        variants = _partition_variants(
            query,
            [word.text for word, _ in expansion],
            self._dictionaries,
            self._snapshot,
            self.scorer.stats.rows,
            self.language,
            self._deadline,
        )
        parsed, queries = self._parse(query.text, query.mode, variants, expansion)
        rows, scores = self._score_and_filter(queries)
        notices = list(parsed.notices)
        if parsed.can_relax and not len(rows):
            parsed, queries = self._parse(parsed.plain_text, QueryMode.SIMPLE, variants, expansion)
            rows, scores = self._score_and_filter(queries)
            notices.append(_RELAXED_NOTICE)

        pairs = _proximity_pairs(parsed.sequence, variants) if _ranks_by_fields(query) else []
        page_rows, page_scores = self._page(rows, scores, pairs)
        names = {term: self._display_name(term) for variant in queries for term in variant.terms}
        highlight_terms, positions = self._match_positions(queries, names, page_rows)
        matched = self._matched_terms(queries, names, page_rows)
        return Ranking(
            matches=[
                RankedMatch(row, score, matched[row], positions.get(row))
                for row, score in zip(page_rows.tolist(), page_scores.tolist(), strict=True)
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
        )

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

    def _page(
        self, rows: Ints, scores: Floats, pairs: Sequence[tuple[Term, Term]]
    ) -> tuple[Ints, Floats]:
        """Apply the boosts, rerank the top matches by proximity, and return the requested page."""
        query = self._query
        self._deadline.charge(2 * len(rows))
        boosts = None
        if query.boost:
            boosts = filters.boost_factors(query.boost, rows, self._snapshot, self._deadline)
            scores = scores * boosts
        end = query.offset + query.limit
        best = self._top_k(rows, scores, max(end, _RERANK_DEPTH if pairs else 1))
        rows, scores = rows[best], scores[best]
        if len(best) > 1 and pairs:
            # The same rows are reranked for every page, and only gain, so pages never overlap.
            top = rows[:_RERANK_DEPTH].argsort()
            proximity = self.scorer.proximity_boosts(pairs, rows[top])
            scores[top] += proximity if boosts is None else proximity * boosts[best[top]]
            best = self._top_k(rows, scores, len(rows))
            rows, scores = rows[best], scores[best]
        return rows[query.offset : end], scores[query.offset : end]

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
        self, variant_queries: Sequence[_VariantQuery], names: Mapping[Term, str], rows: Ints
    ) -> tuple[QueryTerms, dict[int, MatchPositions]]:
        """Return the query's terms and, by row, their positions in the body, for the snippets."""
        if self._query.highlight is None or not len(rows):
            return QueryTerms([], np.empty(0), []), {}
        bodies = self._snapshot.text_rows.searchsorted(rows)
        locations: dict[Term, list[Ints]] = {}
        for variant_query in variant_queries:
            texts = np.zeros(len(self._snapshot.text_rows), np.bool_)
            texts[self._snapshot.text_rows.searchsorted(variant_query.select(rows))] = True
            for leaf in dict.fromkeys(positive_leaves(variant_query.clause)):
                for term, found in self.scorer.match_locations(leaf, texts):
                    if len(found):
                        locations.setdefault(term, []).append(found)
        terms = sorted(locations, key=self.scorer.idf, reverse=True)
        highlight_terms = QueryTerms(
            names=[names[term] for term in terms],
            weights=np.array([self.scorer.idf(term) for term in terms]),
            characters=[1 if is_one_character(term.text.rstrip("*")) else 2 for term in terms],
        )
        by_term = [join(locations[term]) for term in terms]
        distinct, firsts = np.unique(join(by_term), return_index=True)
        term_ids = np.arange(len(terms)).repeat([len(found) for found in by_term])[firsts]
        starts = distinct.searchsorted(bodies << POSITION_BITS).tolist()
        ends = distinct.searchsorted((bodies + 1) << POSITION_BITS).tolist()
        positions = distinct & POSITION_MASK
        return highlight_terms, {
            row: MatchPositions(positions[start:end], term_ids[start:end])
            for row, start, end in zip(rows.tolist(), starts, ends, strict=True)
            if start < end
        }


def _expand_clause(parsed: parser.ParsedQuery, expansion: Sequence[tuple[Word, float]]) -> Clause:
    """Add the expansion terms. They match further documents only if the query is plain words."""
    if not expansion:
        return parsed.clause
    if parsed.mode is QueryMode.SIMPLE:
        return BooleanClause(should=((parsed.clause, 1.0), *expansion))
    return BooleanClause(must=(parsed.clause,), should=tuple(expansion))


def _proximity_pairs(
    sequence: Sequence[Term], variants: Sequence[QueryVariant]
) -> list[tuple[Term, Term]]:
    """Return the adjacent terms for the proximity boost.

    A short query, such as `is not null`, keeps its stop words, since they matter there.
    """
    if len(sequence) > _SHORT_QUERY_TERMS:
        stop_lists = [variant.options.stop_words for variant in variants]
        sequence = [
            term for term in sequence if not all(term.text in stop_list for stop_list in stop_lists)
        ]
    pairs = dict.fromkeys(pair for pair in pairwise(sequence) if pair[0] != pair[1])
    return list(pairs)[:_MAX_PAIRS]


def _ranks_by_fields(query: Query) -> bool:
    return query.algorithm in (RankingAlgorithm.BM25F, RankingAlgorithm.PMISPARSE)


def _field_weights(query: Query) -> dict[str, float]:
    weights = dict(DEFAULT_FIELD_WEIGHTS) if _ranks_by_fields(query) else {CONTENT: 1.0}
    for field, weight in query.field_weights.items():
        if field not in DEFAULT_FIELD_WEIGHTS and not field.startswith(META_PREFIX):
            nearest = difflib.get_close_matches(field, DEFAULT_FIELD_WEIGHTS, 1)
            raise Invalid(
                f"there is no field {field!r} to weight: the fields are title, headings, content, "
                f"meta and meta.<name>; did you mean {(nearest or [META_PREFIX + field])[0]!r}?"
            )
        if not 0 <= weight <= _MAX_FIELD_WEIGHT:
            raise Invalid(f"the weight of {field!r} must be from 0 to {_MAX_FIELD_WEIGHT:,.0f}")
        weights[TITLE if field == META_PREFIX + TITLE else field] = weight
    return weights


def find_expansion_terms(
    bodies: Sequence[bytes], query_terms: Iterable[str], ranker: Ranker, deadline: Deadline
) -> list[tuple[Word, float]]:
    """Choose and weight expansion terms from the bodies of the top matches.

    Words are ranked by pointwise mutual information (PMI): how much likelier they are in those
    bodies than in the corpus.
    """
    ignored = {*query_terms, *(stem(word, ranker.language) for word in stop_words(ranker.language))}
    spellings: dict[str, str] = {}
    shares: Counter[str] = Counter()
    for body in bodies:
        sample = body[:_FEEDBACK_BYTES].decode(errors="ignore")
        deadline.charge(PYTHON_STEP * len(sample))
        stems = {stem(word, ranker.language): word for word in _feedback_words(sample)}
        spellings = stems | spellings
        shares.update(word_stem for word_stem in stems if word_stem not in ignored)
    strengths = {}
    for word_stem, count in shares.most_common(_EXPANSION_CANDIDATES):
        word, share = Word(spellings[word_stem]), count / len(bodies)
        pmi = math.log(share) + ranker.scorer.idf(word)
        if count >= min(2, len(bodies)) and pmi > 0:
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
