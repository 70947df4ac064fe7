"""Carries out one search of a snapshot, as far as it can go without the documents themselves.

Divides the documents searched by what a query means to them.

Stop words differ between languages and collections, and synonyms between collections. The query is
read once for each audience, so that no list reaches past its own documents.

Finds the words that go with a query, from the documents that match it best.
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
from storage.analysis.languages import language_of, stem, stop_words
from storage.analysis.tokenizer import Role, fold, is_one_character
from storage.collections.dictionaries import Dictionary
from storage.errors import Invalid
from storage.fulltext.deadline import PYTHON_STEP, Deadline
from storage.fulltext.query import parser, terms
from storage.fulltext.query.ambiguity import Disambiguator
from storage.fulltext.query.ast import NOTHING, Clause, Group, Pattern, Term, Word, sought, terms_of
from storage.fulltext.query.terms import MAX_EDITS, TermOptions, synonyms_in
from storage.fulltext.search import filters
from storage.fulltext.search.bm25 import Scorer, Scores
from storage.fulltext.search.highlight import MatchPositions, QueryTerms
from storage.fulltext.search.postings import POSITION_BITS, POSITION_MASK, Lookup
from storage.fulltext.search.snapshot import Snapshot
from storage.fulltext.segment.arrays import Floats, Ints, Mask, join, locate
from storage.fulltext.segment.format import CONTENT, META_PREFIX, TITLE, collection_label
from storage.fulltext.types import (
    DEFAULT_FIELD_WEIGHTS,
    Algorithm,
    FacetCount,
    IndexOptions,
    Mode,
    Query,
    Restriction,
)


class QueryVariant(NamedTuple):
    wording: TermOptions
    rows: Mask | None = None
    """None if it is all the documents searched."""


def audiences_of(
    query: Query,
    added_words: Collection[str],
    dictionaries: Mapping[str, Dictionary],
    snapshot: Snapshot,
    searched: Mask,
    language: str,
    budget: Deadline,
) -> list[QueryVariant]:
    """At least one. `language` is the query's if it names one, and otherwise the default."""
    edits = min(max(query.fuzzy, 0), MAX_EDITS)
    languages = [language] if query.lang else snapshot.languages or [language]
    if query.collections is not None:
        dictionaries = {n: dictionaries[n] for n in query.collections if n in dictionaries}
    if len(languages) == 1 and not dictionaries:
        return [QueryVariant(TermOptions(edits, stop_words(languages[0])))]

    # Only the entries that the query uses are kept, so that most documents share an audience.
    budget.spend(4 * PYTHON_STEP * len(query.text))
    tokens = {*added_words, *(t.text for run in tokenizer.runs(query.text) for t in run.tokens)}
    words = [term.text for _, term in terms.sequence(query.text)]
    audiences: dict[TermOptions, Mask] = {}

    def join(words: TermOptions, rows: Mask) -> None:
        if rows.any():
            audiences[words] = audiences[words] | rows if words in audiences else rows

    for each in languages:
        budget.spend(snapshot.row_count // 4 + 10 * PYTHON_STEP)
        rows = searched if len(languages) == 1 else searched & snapshot.rows_by_language[each]
        if not rows.any():
            continue
        usual = TermOptions(edits, stop_words(each) & tokens)
        for collection, dictionary in dictionaries.items():
            budget.spend(PYTHON_STEP + len(tokens))
            own = TermOptions(
                edits,
                usual.stop_words | (dictionary.stop_words & tokens),
                synonyms_in(words, dictionary, each if query.stemming else None, budget)
                if query.synonyms and dictionary.synonyms
                else (),
            )
            if own != usual:
                budget.spend(snapshot.row_count + 10 * PYTHON_STEP * len(snapshot.parts))
                members = snapshot.rows_labelled([collection_label(collection)])
                join(own, rows & members)
                rows = rows & ~members
        join(usual, rows)
    if len(audiences) > 1:
        return [QueryVariant(*each) for each in audiences.items()]
    return [QueryVariant(next(iter(audiences), TermOptions(edits, stop_words(language))))]


_RERANKED = 100
"""How many of the best matches are examined for words that are close together."""
_MAX_PAIRS = 32
_SHORT_QUERY = 4
_MAX_FIELD_WEIGHT = 1e6

_RELAXED = (
    "Nothing matched the quotes and operators of this sentence, so its plain words were searched "
    "for instead. To require them, search for them without the rest of the sentence."
)


class Match(NamedTuple):
    row: int
    score: float
    terms: list[str]
    marks: MatchPositions | None


@dataclass(frozen=True, slots=True)
class Ranking:
    matches: list[Match]
    """The page asked for."""
    total: int
    mode: Mode
    kinds: QueryTerms
    query_terms: list[str]
    words: list[str]
    """Those that were searched for, unstemmed."""
    facets: dict[str, list[FacetCount]]
    notices: list[str]
    suggestion: str | None
    """If quotes, operators or exclusions left no match, the query without them."""
    restriction: Restriction | None


@dataclass(frozen=True, slots=True)
class _Version:
    """The query as it is read for one audience."""

    clause: Clause
    audience: Mask | None
    restriction: Clause | None

    @property
    def terms(self) -> list[Term]:
        return list(dict.fromkeys(term for leaf in sought(self.clause) for term in terms_of(leaf)))

    def among(self, rows: Ints) -> Ints:
        return rows if self.audience is None else rows[self.audience[rows]]


class Ranker:
    def __init__(
        self,
        query: Query,
        snapshot: Snapshot,
        dictionaries: Mapping[str, Dictionary],
        options: IndexOptions,
        now: int,
        budget: Deadline,
    ) -> None:
        self._stemming = query.stemming and options.stemming
        synonyms = query.synonyms and options.synonyms
        if (self._stemming, synonyms) != (query.stemming, query.synonyms):
            query = replace(query, stemming=self._stemming, synonyms=synonyms)
        self._query = query
        self._dictionaries = dictionaries
        self._snapshot = snapshot
        self._budget = budget
        self.language = language_of(query.lang or "", options.default_language)
        self._lookup = Lookup(
            snapshot, stemming=self._stemming, language=self.language if query.lang else None
        )
        saturate = query.algorithm is not Algorithm.TFIDF
        scope = snapshot.scope(
            None if query.collections is None else frozenset(query.collections),
            _field_weights(query),
            by_length=saturate,
            now=now,
            budget=budget,
        )
        self.scorer = Scorer(snapshot, scope, self._lookup, budget, saturate=saturate)

    def rank(self, related: Sequence[tuple[Word, float]] = ()) -> Ranking:
        """`related` are words to search for besides the query's own."""
        query = self._query
        audiences = audiences_of(
            query,
            [word.text for word, _ in related],
            self._dictionaries,
            self._snapshot,
            self.scorer.scope.rows,
            self.language,
            self._budget,
        )
        reading, versions = self._read(query.text, query.mode, audiences, related)
        rows, scores = self._filtered(versions)
        notices = list(reading.notices)
        if reading.can_relax and not len(rows):
            reading, versions = self._read(reading.plain_text, Mode.SIMPLE, audiences, related)
            rows, scores = self._filtered(versions)
            notices.append(_RELAXED)

        pairs = _pairs(reading.sequence, audiences) if _ranks_by_fields(query) else []
        page_rows, page_scores = self._page(rows, scores, pairs)
        names = {term: self._name(term) for version in versions for term in version.terms}
        kinds, marks = self._marks(versions, names, page_rows)
        matched = self._matched_terms(versions, names, page_rows)
        return Ranking(
            matches=[
                Match(row, score, matched[row], marks.get(row))
                for row, score in zip(page_rows.tolist(), page_scores.tolist(), strict=True)
            ],
            total=len(rows),
            mode=reading.mode,
            kinds=kinds,
            query_terms=list(dict.fromkeys(names.values())),
            words=[term.text for term in names if isinstance(term, Word)],
            facets={
                name: filters.facet(
                    name, rows, query.facet_max_values, self._snapshot, self._budget
                )
                for name in query.facet_by
            },
            notices=notices,
            suggestion=None if len(rows) else self._plain_suggestion(reading, audiences),
            restriction=self._restriction(reading, versions) if query.with_restriction else None,
        )

    def _plain_suggestion(
        self, reading: parser.ParsedQuery, audiences: Sequence[QueryVariant]
    ) -> str | None:
        if reading.restriction is None:
            return None
        for text in filter(None, (reading.literal_text, reading.plain_text)):
            _, versions = self._read(text, Mode.AUTO, audiences, ())
            if len(self._filtered(versions).rows):
                return text
        return None

    def _restriction(
        self, reading: parser.ParsedQuery, versions: Sequence[_Version]
    ) -> Restriction | None:
        if reading.restriction is None:
            return None
        demands = [replace(version, clause=version.restriction or NOTHING) for version in versions]
        excluded = self.scorer.scope.rows.copy()
        excluded[self._scores(demands).rows] = False
        self._budget.spend(4 * len(excluded))
        return Restriction(
            reading.plain_text,
            self._snapshot.numbers[excluded].tolist(),
            int(self._snapshot.revisions.max(initial=0)),
        )

    def _read(
        self,
        text: str,
        mode: Mode,
        audiences: Sequence[QueryVariant],
        related: Sequence[tuple[Word, float]],
    ) -> tuple[parser.ParsedQuery, list[_Version]]:
        """The readings differ only in their clauses, so any one stands for them all."""
        versions = []
        disambiguator = Disambiguator(
            count=lambda clause: len(self.scorer.score(clause).rows),
            stop_words=frozenset().union(*(audience.wording.stop_words for audience in audiences)),
        )
        for words, rows in audiences:
            self._budget.spend(2 * PYTHON_STEP * len(self._query.text) * (1 + len(words.synonyms)))
            reading = parser.read(text, mode, words, self._query.distance, disambiguator)
            telling = [each for each in related if each[0].text not in words.stop_words]
            versions.append(_Version(_expanded(reading, telling), rows, reading.restriction))
        return reading, versions

    def _scores(self, versions: Sequence[_Version]) -> Scores:
        if len(versions) == 1:
            return self.scorer.score(versions[0].clause)
        totals = np.full(self._snapshot.row_count, np.nan)
        for version in versions:
            self._budget.spend(len(totals))
            rows, scores = self.scorer.score(version.clause)
            own = version.among(rows)
            totals[own] = scores[rows.searchsorted(own)]
        rows = np.flatnonzero(~np.isnan(totals))
        return Scores(rows, totals[rows])

    def _filtered(self, versions: Sequence[_Version]) -> Scores:
        rows, scores = self._scores(versions)
        for mask in filters.filters_of(self._query, self._snapshot, self._budget):
            passing = mask[rows]
            rows, scores = rows[passing], scores[passing]
        return Scores(rows, scores)

    def _page(
        self, rows: Ints, scores: Floats, pairs: Sequence[tuple[Term, Term]]
    ) -> tuple[Ints, Floats]:
        query = self._query
        self._budget.spend(2 * len(rows))
        boosts = None
        if query.boost:
            boosts = filters.boosts_of(query.boost, rows, self._snapshot, self._budget)
            scores = scores * boosts
        end = query.offset + query.limit
        best = self._best(rows, scores, max(end, _RERANKED if pairs else 1))
        rows, scores = rows[best], scores[best]
        if len(best) > 1 and pairs:
            # These only gain, and are the same for every page, so pages never overlap.
            leaders = rows[:_RERANKED].argsort()
            gains = self.scorer.closeness(pairs, rows[leaders])
            scores[leaders] += gains if boosts is None else gains * boosts[best[leaders]]
            best = self._best(rows, scores, len(rows))
            rows, scores = rows[best], scores[best]
        return rows[query.offset : end], scores[query.offset : end]

    def _best(self, rows: Ints, scores: Floats, count: int) -> Ints:
        """Indexes the highest scores, best first. The older document wins a tie."""
        scores = scores.astype(np.float32)  # hides the order in which they were added up
        lowest = np.partition(scores, -count)[-count] if count < len(scores) else -math.inf
        best = (scores >= lowest).nonzero()[0]
        self._budget.spend(8 * len(best))
        return best[np.lexsort((self._snapshot.numbers[rows[best]], -scores[best]))[:count]]

    def _name(self, term: Term) -> str:
        if isinstance(term, Pattern):
            return term.text
        return stem(term.text, self.language) if self._stemming else fold(term.text)

    def _matched_terms(
        self, versions: Sequence[_Version], names: Mapping[Term, str], rows: Ints
    ) -> dict[int, list[str]]:
        matched: dict[int, dict[str, None]] = {row: {} for row in rows.tolist()}
        for version in versions:
            for term in version.terms:
                for row, variant in self._variants(term, version.among(rows)):
                    matched[row][variant or names[term]] = None
        return {row: list(of_row) for row, of_row in matched.items()}

    def _variants(self, term: Term, rows: Ints) -> Iterable[tuple[int, str]]:
        """Each of the rows that has the term, with what was found if that is another word."""
        if isinstance(term, Word) and not term.edits:
            self._budget.spend(PYTHON_STEP * len(rows))
            _, has_it = locate(rows, self.scorer.score(term).rows)
            return zip(rows[has_it].tolist(), repeat(""))
        postings = self._lookup.postings(term, self._budget)
        found = postings.names(self.scorer.texts_of(rows), self._budget)
        return ((int(self._snapshot.text_rows[text]), variant) for text, variant in found)

    def _marks(
        self, versions: Sequence[_Version], names: Mapping[Term, str], rows: Ints
    ) -> tuple[QueryTerms, dict[int, MatchPositions]]:
        if self._query.highlight is None or not len(rows):
            return QueryTerms([], np.empty(0), []), {}
        bodies = self._snapshot.text_rows.searchsorted(rows)
        places: dict[Term, list[Ints]] = {}
        for version in versions:
            texts = np.zeros(len(self._snapshot.text_rows), np.bool_)
            texts[self._snapshot.text_rows.searchsorted(version.among(rows))] = True
            for leaf in dict.fromkeys(sought(version.clause)):
                for term, found in self.scorer.marks(leaf, texts):
                    if len(found):
                        places.setdefault(term, []).append(found)
        terms = sorted(places, key=self.scorer.rarity, reverse=True)
        kinds = QueryTerms(
            names=[names[term] for term in terms],
            weights=np.array([self.scorer.rarity(term) for term in terms]),
            characters=[1 if is_one_character(term.text.rstrip("*")) else 2 for term in terms],
        )
        of_kind = [join(places[term]) for term in terms]
        distinct, firsts = np.unique(join(of_kind), return_index=True)
        mark_kinds = np.arange(len(terms)).repeat([len(each) for each in of_kind])[firsts]
        starts = distinct.searchsorted(bodies << POSITION_BITS).tolist()
        ends = distinct.searchsorted((bodies + 1) << POSITION_BITS).tolist()
        positions = distinct & POSITION_MASK
        return kinds, {
            row: MatchPositions(positions[start:end], mark_kinds[start:end])
            for row, start, end in zip(rows.tolist(), starts, ends, strict=True)
            if start < end
        }


def _expanded(reading: parser.ParsedQuery, related: Sequence[tuple[Word, float]]) -> Clause:
    """Related words find further documents only for a query that is itself just words."""
    if not related:
        return reading.clause
    if reading.mode is Mode.SIMPLE:
        return Group(should=((reading.clause, 1.0), *related))
    return Group(must=(reading.clause,), should=tuple(related))


def _pairs(sequence: Sequence[Term], audiences: Sequence[QueryVariant]) -> list[tuple[Term, Term]]:
    """In a short query, such as `is not null`, even the stop words are part of the point."""
    if len(sequence) > _SHORT_QUERY:
        lists = [audience.wording.stop_words for audience in audiences]
        sequence = [term for term in sequence if not all(term.text in each for each in lists)]
    pairs = dict.fromkeys(pair for pair in pairwise(sequence) if pair[0] != pair[1])
    return list(pairs)[:_MAX_PAIRS]


def _ranks_by_fields(query: Query) -> bool:
    return query.algorithm in (Algorithm.BM25F, Algorithm.PMISPARSE)


def _field_weights(query: Query) -> dict[str, float]:
    weights = dict(DEFAULT_FIELD_WEIGHTS) if _ranks_by_fields(query) else {CONTENT: 1.0}
    for field, weight in query.field_weights.items():
        if field not in DEFAULT_FIELD_WEIGHTS and not field.startswith(META_PREFIX):
            nearest = difflib.get_close_matches(field, DEFAULT_FIELD_WEIGHTS, 1)
            raise Invalid(
                f"there is no field {field!r} to weigh: the fields are title, headings, content, "
                f"meta and meta.<name>; did you mean {(nearest or [META_PREFIX + field])[0]!r}?"
            )
        if not 0 <= weight <= _MAX_FIELD_WEIGHT:
            raise Invalid(f"the weight of {field!r} must be from 0 to {_MAX_FIELD_WEIGHT:,.0f}")
        weights[TITLE if field == META_PREFIX + TITLE else field] = weight
    return weights


SAMPLE_DOCUMENTS = 5
_SAMPLE_BYTES = 8192
_CANDIDATES = 60
_RELATED_WORDS = 10
_STRONGEST_WEIGHT = 0.4


def related_words(
    bodies: Sequence[bytes], query_terms: Iterable[str], ranker: Ranker, budget: Deadline
) -> list[tuple[Word, float]]:
    """Weighs words by pointwise mutual information: how much likelier they are in the sample."""
    ignored = {*query_terms, *(stem(word, ranker.language) for word in stop_words(ranker.language))}
    spellings: dict[str, str] = {}
    shares: Counter[str] = Counter()
    for body in bodies:
        sample = body[:_SAMPLE_BYTES].decode(errors="ignore")
        budget.spend(PYTHON_STEP * len(sample))
        stems = {stem(word, ranker.language): word for word in _words(sample)}
        spellings = stems | spellings
        shares.update(each for each in stems if each not in ignored)
    strengths = {}
    for each, count in shares.most_common(_CANDIDATES):
        word, share = Word(spellings[each]), count / len(bodies)
        information = math.log(share) + ranker.scorer.rarity(word)
        if count >= min(2, len(bodies)) and information > 0:
            strengths[word] = share * information
    best = sorted(strengths, key=strengths.__getitem__, reverse=True)[:_RELATED_WORDS]
    return [(word, _STRONGEST_WEIGHT * strengths[word] / strengths[best[0]]) for word in best]


def _words(text: str) -> Iterable[str]:
    tokens = (token for run in tokenizer.runs(text) for token in run.tokens)
    return (t.text for t in tokens if t.role is Role.WORD and len(t.text) > 1 and t.text.isalpha())
