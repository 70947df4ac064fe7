"""Searching by words and by meaning at once."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import Field

from mddbd.operations.base import Access, Mark, OperationContext, Result, operation
from mddbd.operations.fields import (
    DocumentView,
    IncludeContent,
    Offset,
    page_of_views,
    without_effect,
)
from mddbd.operations.fulltext import (
    FacetValue,
    Passage,
    WordSearch,
    check_query,
    passages_of,
    query_of,
)
from mddbd.operations.hints import folder_notice, hint_if_unknown
from mddbd.operations.semantic.search import (
    NO_OVERSAMPLING,
    AlgorithmField,
    ChunkView,
    Metric,
    MetricField,
    Oversample,
    QueryEmbedding,
    Threshold,
    Timing,
    TopK,
    VectorAlgorithm,
    about_pending,
    check_depth,
    meaning_of,
    timing_since,
)
from storage.errors import Failure
from storage.fulltext.types import Algorithm, Highlight, Hit, Query, Restriction
from storage.read.documents import Selection
from storage.semantic.types import ChunkHit, Match, Method, VectorQuery

_CANDIDATES = 100
"""From each half, at least."""


class Strategy(StrEnum):
    ALPHA = "alpha"
    RRF = "rrf"


class HybridSearch(WordSearch):
    query: str = Field(
        description='A question, or words. "Quoted phrases" are required, and -word excludes.'
    )
    top_k: TopK = 10
    offset: Offset = 0
    strategy: Annotated[Strategy, Mark.BLANK_IS_ABSENT] = Field(
        Strategy.ALPHA, strict=False, description="alpha blends the scores, and rrf the ranks."
    )
    alpha: float = Field(0.5, ge=0, le=1, description="The weight of meaning: 0 is words alone.")
    rrf_k: Annotated[int, Mark.BLANK_IS_ABSENT] = Field(
        60, le=10_000, description="For rrf: higher evens out the ranks."
    )
    threshold: Threshold = 0
    vector_algorithm: AlgorithmField = VectorAlgorithm.AUTO
    distance_metric: MetricField = Metric.COSINE
    oversample: Oversample = None
    include_content: IncludeContent = False


class HybridHit(ChunkView):
    document: DocumentView
    combined_score: float
    fts_score: float
    vector_score: float
    matched_terms: list[str]
    highlights: list[Passage] | None
    rank: int


class HybridHits(Result):
    results: list[HybridHit]
    total: int
    strategy: Strategy
    alpha: float | None
    rrf_k: int | None
    fts_algorithm: Algorithm
    vector_algorithm: Method | None
    """None if meaning had no part, and then a warning says why."""
    distance_metric: Metric
    facets: dict[str, list[FacetValue]] | None
    search_stats: Timing | None
    suggestion: str | None
    warnings: list[str] | None
    hint: str | None


class _ByMeaning(NamedTuple):
    matches: Mapping[int, Match]
    """By document, the best first."""
    method: Method | None
    warnings: list[str]
    meaning: QueryEmbedding | None = None

    async def read(self, numbers: Sequence[int]) -> dict[int, ChunkHit]:
        chosen = [self.matches[number] for number in numbers if number in self.matches]
        read = await self.meaning.index.read(chosen) if self.meaning else []
        return {each.document.number: each for each in read}


@operation(Access.READ)
async def hybrid_search(request: HybridSearch, context: OperationContext) -> HybridHits:
    """Find documents by their words and their meaning together. Without a model, by words."""
    started = time.perf_counter()
    depth = max(_CANDIDATES, check_depth(request.offset, request.top_k, context))
    check_query(request.query, context)
    hint = folder_notice(request.collection, context)
    query = query_of(request, context)
    embedding = asyncio.create_task(_meaning_or_failure(request.query, context))
    try:
        by_words = await context.index.search(
            replace(query, limit=depth, highlight=None, facet_by=(), with_restriction=True)
        )
        restriction = by_words.restriction
        if restriction and restriction.plain_text.strip():
            # An excluded word would pull the query's vector towards the subject that it rules out.
            meaning = await _meaning_or_failure(restriction.plain_text, context)
        else:
            meaning = await embedding
    finally:
        embedding.cancel()
    word_hits = {hit.document.number: hit for hit in by_words.hits}
    by_meaning = await _by_meaning(request, meaning, list(word_hits), restriction, depth, context)
    results, facets = await _best(request, query, word_hits, by_meaning, context)
    is_alpha = request.strategy is Strategy.ALPHA
    ignored = without_effect([request], NO_OVERSAMPLING)
    return HybridHits(
        results=results,
        total=len(results),
        strategy=request.strategy,
        alpha=request.alpha if is_alpha else None,
        rrf_k=None if is_alpha else request.rrf_k,
        fts_algorithm=request.algorithm,
        vector_algorithm=by_meaning.method,
        distance_metric=request.distance_metric,
        facets=facets,
        search_stats=timing_since(started, context),
        suggestion=None if results else by_words.suggestion,
        warnings=[*by_meaning.warnings, *by_words.notices, *ignored] or None,
        hint=hint or (None if results else await hint_if_unknown(request.collection, context)),
    )


async def _best(
    request: HybridSearch,
    query: Query,
    word_hits: Mapping[int, Hit],
    by_meaning: _ByMeaning,
    context: OperationContext,
) -> tuple[list[HybridHit], dict[str, list[FacetValue]] | None]:
    """The hits of both halves together, and their facets."""
    word_scores = {number: hit.score for number, hit in word_hits.items()}
    metric = request.distance_metric
    vector_scores = {n: metric.score(match.score) for n, match in by_meaning.matches.items()}
    scores = _fused(request, word_scores, vector_scores)
    best = sorted(scores, key=scores.__getitem__, reverse=True)[request.offset :][: request.top_k]

    found = await by_meaning.read(best)
    documents = [each.document for n in best if (each := found.get(n) or word_hits.get(n))]
    highlights = await _highlights(query, [n for n in best if n in word_hits], context)
    views = await page_of_views(
        documents,
        context,
        include_content=request.include_content,
        content_budget=request.content_budget,
        meta_names=request.fields,
    )
    results = [
        HybridHit.with_chunk(
            found[each.number].excerpt if each.number in found else None,
            document=view,
            combined_score=scores[each.number],
            fts_score=word_scores.get(each.number, 0),
            vector_score=vector_scores.get(each.number, 0),
            matched_terms=word_hits[each.number].matched_terms if each.number in word_hits else [],
            highlights=passages_of(highlights.get(each.revision, ())),
            rank=rank,
        )
        for rank, (each, view) in enumerate(zip(documents, views, strict=True), request.offset + 1)
    ]
    return results, _facets(request, [each.meta for each in documents])


async def _meaning_or_failure(query: str, context: OperationContext) -> QueryEmbedding | Failure:
    try:
        return await meaning_of(query, None, context)
    except Failure as failure:
        return failure


async def _by_meaning(
    request: HybridSearch,
    meaning: QueryEmbedding | Failure,
    found_by_words: Sequence[int],
    restriction: Restriction | None,
    depth: int,
    context: OperationContext,
) -> _ByMeaning:
    """The nearest documents, and how near those are that the words found."""
    try:
        if isinstance(meaning, Failure):
            raise meaning
        vector, index = meaning.vector, meaning.index
        question = VectorQuery(
            vector,
            Selection(
                context.readable(request.collection), request.filter_meta, request.key_prefix
            ),
            depth,
            least_score=request.distance_metric.cosine(request.threshold),
            is_exact=request.vector_algorithm is VectorAlgorithm.FLAT,
            excluded=restriction.excluded if restriction else (),
        )
        nearest = await index.nearest(question)
        others = await index.nearest(replace(question, among=found_by_words, excluded=()))
    except Failure as failure:
        return _ByMeaning({}, None, [f"searched by words alone, since {failure}"])
    every = sorted([*nearest.best, *others.best], key=lambda match: match.score)
    if restriction:
        every = [match for match in every if match.revision <= restriction.newest_revision]
    matches = {match.document: match for match in every}
    ranked = sorted(matches.items(), key=lambda each: each[1].score, reverse=True)
    return _ByMeaning(dict(ranked), nearest.method, about_pending(nearest.pending), meaning)


def _fused(
    request: HybridSearch, by_words: Mapping[int, float], by_meaning: Mapping[int, float]
) -> dict[int, float]:
    """Each half has its documents in order, the best first."""
    scores = dict.fromkeys([*by_words, *by_meaning], 0.0)
    for half, weight in ((by_words, 1 - request.alpha), (by_meaning, request.alpha)):
        # Both are scaled, or any shared word would outweigh the nearest meaning. A list that was
        # not cut goes on down to 0.
        low = min(half.values()) if len(half) >= _CANDIDATES else min([0, *half.values()])
        span = max(half.values(), default=0) - low
        for rank, (number, score) in enumerate(half.items(), 1):
            if request.strategy is Strategy.RRF:
                scores[number] += 1 / (request.rrf_k + rank)
            else:
                scores[number] += weight * ((score - low) / span if span else float(score > 0))
    return scores


async def _highlights(
    query: Query, numbers: Sequence[int], context: OperationContext
) -> dict[int, Sequence[Highlight]]:
    """By revision. Only the hits that are returned are worth reading for them."""
    if not (query.highlight and numbers):
        return {}
    found = await context.index.search(
        replace(query, among=numbers, limit=len(numbers), facet_by=())
    )
    return {hit.document.revision: hit.highlights for hit in found.hits}


def _facets(
    request: HybridSearch, metas: Sequence[Mapping[str, list[str]]]
) -> dict[str, list[FacetValue]] | None:
    """Over the hits, since by meaning every document matches a little."""
    facets = {}
    for name in request.facet_by:
        counts = Counter(value for meta in metas for value in set(meta.get(name, ())))
        ranked = sorted(counts.items(), key=lambda each: (-each[1], each[0]))
        shown = ranked[: request.facet_max_values or None]
        facets[name] = [FacetValue(value=value, count=count) for value, count in shown]
    return facets or None
