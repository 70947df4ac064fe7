"""Hybrid search: full-text and semantic search, fused into one ranking."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, operation
from mddbd.operations.fields import (
    DocumentView,
    IncludeContent,
    Offset,
    load_views,
    no_effect_warnings,
)
from mddbd.operations.fulltext import (
    FullTextOptions,
    best_line,
    build_query,
    check_query,
    count_facets,
)
from mddbd.operations.hints import folder_notice, hint_if_unknown
from mddbd.operations.paging import (
    CappedPage,
    Placement,
    SearchLimit,
    cap_limit,
    label_groups,
    place,
)
from mddbd.operations.passages import FacetValue, IndexWait, PassageResult, build_passage_result
from mddbd.operations.semantic.fusion import (
    MIN_CANDIDATES,
    FusionStrategy,
    fuse_passages,
    fuse_ranks,
    fuse_scores,
)
from mddbd.operations.semantic.indexing import WaitOptions, wait_for_index
from mddbd.operations.semantic.search import (
    IGNORED_VECTOR_OPTIONS,
    SQ4_WARNING,
    AlgorithmField,
    ChunkView,
    DistanceMetric,
    MetricField,
    Oversample,
    QueryEmbedding,
    SearchTiming,
    Threshold,
    VectorAlgorithm,
    embed_query,
    measure_since,
    pending_warnings,
)
from mddbd.operations.snippets import Snippet, to_plain_text, to_snippets
from mddbd.reranking.hits import DEPTH, PASSAGES_PER_HIT, rerank_hits, text_for_model
from storage.documents import Document
from storage.errors import Failure
from storage.fulltext.types import Highlight, Hit, Query, RankingAlgorithm, Restriction
from storage.semantic.types import ChunkExcerpt, ChunkHit, ChunkMatch, SearchMethod, VectorQuery

_IGNORED_OPTIONS = IGNORED_VECTOR_OPTIONS | {
    "signals": "alpha weights the two searches, and boost the documents",
    "sort": "hits are always in the order of their combined scores",
}


class HybridSort(StrEnum):
    COMBINED = "combined"


class HybridSearch(WaitOptions, FullTextOptions):
    query: str = Field(
        description='A question, or words. "Quoted phrases" are required, and -word excludes.'
    )
    top_k: SearchLimit = 10
    offset: Offset = 0
    strategy: Annotated[Literal["alpha", "rrf", "weighted"], FieldMark.BLANK_IS_ABSENT] = Field(
        "alpha",
        description="alpha or weighted: weighted sum of scores. rrf: reciprocal rank fusion.",
    )
    alpha: float = Field(
        0.5, ge=0, le=1, description="The weight of semantic search. 0: full-text only."
    )
    rrf_k: Annotated[int, FieldMark.BLANK_IS_ABSENT] = Field(
        60, le=10_000, description="For rrf: higher evens out the ranks."
    )
    threshold: Threshold = 0
    vector_algorithm: AlgorithmField = VectorAlgorithm.AUTO
    distance_metric: MetricField = DistanceMetric.COSINE
    oversample: Oversample = None
    include_content: IncludeContent = False
    signals: dict[str, Any] | None = Field(None, description="Has no effect.")
    sort: Annotated[
        Annotated[HybridSort, Field(strict=False)] | None, FieldMark.BLANK_IS_ABSENT
    ] = Field(None, description="Has no effect.")

    @property
    def fusion(self) -> FusionStrategy:
        return FusionStrategy.RRF if self.strategy == "rrf" else FusionStrategy.ALPHA


class HybridSearchHit(ChunkView):
    document: DocumentView
    combined_score: float
    fts_score: float
    vector_score: float
    matched_terms: list[str]
    highlights: list[Snippet] | None
    rank: int


class HybridSearchResult(CappedPage):
    results: list[HybridSearchHit]
    total: int
    strategy: FusionStrategy
    alpha: float | None
    rrf_k: int | None
    fts_algorithm: RankingAlgorithm
    vector_algorithm: SearchMethod | None
    """None if semantic search was not used, in which case a warning says why."""
    distance_metric: DistanceMetric
    facets: dict[str, list[FacetValue]] | None
    search_stats: SearchTiming | None
    indexing: IndexWait | None
    suggestion: str | None
    warnings: list[str] | None
    hint: str | None


class _FusedHit(NamedTuple):
    """A document of the page, with what each of the two searches found in it."""

    document: Document
    score: float
    fulltext_score: float
    vector_score: float
    keyword_hit: Hit | None
    excerpt: ChunkExcerpt | None

    @property
    def best_line(self) -> int | None:
        """The first line of the best passage that has the query's words, or else of the chunk."""
        keyword_line = best_line(self.keyword_hit) if self.keyword_hit else None
        return keyword_line or (self.excerpt.start_line if self.excerpt else None)

    def with_passages(self) -> Hit:
        hit = self.keyword_hit
        if not (hit and hit.passages):
            hit = Hit(self.document, self.score, (), ())
        passages = fuse_passages(hit.passages, self.excerpt, self.score)
        return hit._replace(score=self.score, passages=passages)


class _SemanticResult(NamedTuple):
    """The semantic half of a hybrid search. If that failed, it holds only a warning."""

    matches: Mapping[int, ChunkMatch]
    """The matches by document number, best first."""
    method: SearchMethod | None
    warnings: list[str]
    embedding: QueryEmbedding | None = None

    async def read(self, numbers: Sequence[int]) -> dict[int, ChunkHit]:
        chosen = [self.matches[number] for number in numbers if number in self.matches]
        hits = await self.embedding.index.read_hits(chosen) if self.embedding else []
        return {hit.document.number: hit for hit in hits}


@operation(Access.READ)
async def hybrid_search(
    request: HybridSearch, context: OperationContext
) -> HybridSearchResult | PassageResult:
    """Combine full-text and semantic search. Without an embedding model, use full-text only."""
    started = time.perf_counter()
    request, cap = cap_limit(request, "top_k", context, offset=request.offset)
    depth = max(MIN_CANDIDATES, request.offset + request.top_k)
    if request.group_by:  # A few groups may have all of the best hits.
        depth = context.settings.max_page_size
    check_query(request.query, context)
    hint = folder_notice(request.collection, context)
    query = build_query(request, context)
    wait = await wait_for_index(request, context.readable(request.collection), context)
    embedding_task = asyncio.create_task(_try_embed(request.query, context))
    try:
        fulltext = await context.index.search(
            replace(
                query,
                limit=depth,
                highlight=None,
                max_passages=0,
                facet_by=(),
                with_restriction=True,
            )
        )
        restriction = fulltext.restriction
        # An excluded word would pull a model towards the subject that it rules out.
        if plain_text := restriction and restriction.plain_text.strip():
            embedding = await _try_embed(plain_text, context)
        else:
            embedding = await embedding_task
    finally:
        embedding_task.cancel()
    fulltext_hits = {hit.document.number: hit for hit in fulltext.hits}
    semantic = await _search_semantic(
        request, embedding, list(fulltext_hits), restriction, depth, context
    )
    reranker = context.reranker if request.rerank and request.offset < DEPTH else None
    ranks = requested = slice(request.offset, request.offset + request.top_k)
    if reranker or request.group_by:
        ranks = slice(max(requested.stop, DEPTH) if reranker else requested.stop)
    if reranker:
        query = replace(query, max_passages=max(query.max_passages, PASSAGES_PER_HIT))
    page = await _rank_page(request, query, ranks, fulltext_hits, semantic, context)
    hits, fallback = [fused.with_passages() for fused in page], list[str]()
    if reranker:
        text = text_for_model(query, fulltext)
        hits, fallback = await rerank_hits(text, hits, context.store, reranker)
    placements: list[Placement] = []
    if request.group_by:
        placements = place([hit.document for hit in hits], request.group_by)[requested]
        hits = [hits[placement.position] for placement in placements]
    elif reranker:
        hits = hits[requested]
    by_number = {fused.document.number: fused for fused in page}
    page = [by_number[hit.document.number]._replace(score=hit.score) for hit in hits]
    # Facets count only the returned hits, since every document matches semantically a little.
    facets = count_facets(request, [hit.document for hit in page])
    suggestion = None if page else fulltext.suggestion
    warnings = [
        *(*semantic.warnings, *fulltext.notices, *fallback, *cap.warnings),
        *no_effect_warnings([request], _IGNORED_OPTIONS),
        *[SQ4_WARNING] * (request.vector_algorithm is VectorAlgorithm.SQ4),
    ]
    hint = hint or (None if page else await hint_if_unknown(request.collection, context))
    if request.wants_passages:
        return await build_passage_result(
            hits,
            request,
            context,
            offset=request.offset,
            capped_limit=cap.limit,
            facets=facets,
            suggestion=suggestion,
            indexing=wait,
            warnings=warnings,
            hint=hint,
        )
    results = await _format_hits(page, request, context)
    label_groups(results, placements)
    is_alpha = request.fusion is FusionStrategy.ALPHA
    return HybridSearchResult(
        results=results,
        total=len(results),
        strategy=request.fusion,
        alpha=request.alpha if is_alpha else None,
        rrf_k=None if is_alpha else request.rrf_k,
        fts_algorithm=request.algorithm,
        vector_algorithm=semantic.method,
        distance_metric=request.distance_metric,
        facets=facets,
        search_stats=measure_since(started, context),
        indexing=wait,
        suggestion=suggestion,
        warnings=warnings or None,
        limit=cap.limit,
        limit_capped=cap.limit_capped,
        hint=hint,
    )


async def _rank_page(
    request: HybridSearch,
    query: Query,
    ranks: slice,
    fulltext_hits: Mapping[int, Hit],
    semantic: _SemanticResult,
    context: OperationContext,
) -> list[_FusedHit]:
    """Fuse the two rankings, and return the hits at some ranks."""
    fulltext_scores = {number: hit.score for number, hit in fulltext_hits.items()}
    metric = request.distance_metric
    vector_scores = {
        number: metric.score(match.score) for number, match in semantic.matches.items()
    }
    if request.fusion is FusionStrategy.RRF:
        scores = fuse_ranks(fulltext_scores, vector_scores, request.rrf_k)
    else:
        scores = fuse_scores(fulltext_scores, vector_scores, request.alpha)
    ranked = sorted(scores, key=scores.__getitem__, reverse=True)
    if semantic.embedding:  # Each half may have found a page in a different language.
        worse = await semantic.embedding.index.find_worse_translations(ranked)
        ranked = [number for number in ranked if number not in worse]
    if request.group_by:
        documents = await context.store.documents.by_number(ranked, with_body=False)
        ranked = [documents[kept.position].number for kept in place(documents, request.group_by)]
    page = ranked[ranks]

    chunk_hits = await semantic.read(page)
    with_text = await _load_matched_text(
        query, [number for number in page if number in fulltext_hits], context
    )
    return [
        _FusedHit(
            hit.document,
            scores[number],
            fulltext_scores.get(number, 0),
            vector_scores.get(number, 0),
            with_text.get(hit.document.revision) or fulltext_hits.get(number),
            chunk_hits[number].excerpt if number in chunk_hits else None,
        )
        for number in page
        if (hit := chunk_hits.get(number) or fulltext_hits.get(number))
    ]


async def _format_hits(
    page: Sequence[_FusedHit], request: HybridSearch, context: OperationContext
) -> list[HybridSearchHit]:
    documents = [hit.document for hit in page]
    views = await load_views(
        documents,
        context,
        include_content=request.include_content,
        content_budget=request.content_budget,
        meta_names=request.fields,
    )
    citations = await context.store.sites.cite(documents)
    results = []
    for rank, (hit, view) in enumerate(zip(page, views, strict=True), request.offset + 1):
        snippets = hit.keyword_hit.highlights if hit.keyword_hit else ()
        if request.highlight and request.plain_text and hit.excerpt and not snippets:
            snippets = [_start_of(hit.excerpt, request.fragment_size)]
        results.append(
            HybridSearchHit.with_chunk(
                hit.excerpt,
                document=view,
                combined_score=hit.score,
                fts_score=hit.fulltext_score,
                vector_score=hit.vector_score,
                matched_terms=hit.keyword_hit.matched_terms if hit.keyword_hit else [],
                highlights=to_snippets(snippets, hit.document, citations),
                url=citations.url(hit.document, hit.best_line),
                rank=rank,
            )
        )
    if request.plain_text:
        await to_plain_text(
            zip(documents, (hit.highlights for hit in results), strict=True), context
        )
    return results


def _start_of(excerpt: ChunkExcerpt, size: int) -> Highlight:
    """Return a chunk's first words as the snippet of a hit that has none of the query's words."""
    text = excerpt.text
    if len(text) > size:
        text = text[:size].rpartition(" ")[0] or text[:size]
    start, line = excerpt.start_offset, excerpt.start_line
    end = min(start + len(text.encode()), excerpt.end_offset)
    heading = excerpt.headings[-1] if excerpt.headings else None
    return Highlight(text, (), start, end, line, line + text.count("\n"), heading)


async def _try_embed(query: str, context: OperationContext) -> QueryEmbedding | Failure:
    try:
        return await embed_query(query, None, context)
    except Failure as failure:
        return failure


async def _search_semantic(
    request: HybridSearch,
    embedding: QueryEmbedding | Failure,
    fulltext_numbers: Sequence[int],
    restriction: Restriction | None,
    depth: int,
    context: OperationContext,
) -> _SemanticResult:
    """Find the nearest documents, and also score those that full-text search found."""
    try:
        if isinstance(embedding, Failure):
            raise embedding
        vector, index = embedding.vector, embedding.index
        vector_query = VectorQuery(
            vector,
            request.selection(context.readable(request.collection)),
            depth,
            min_score=request.distance_metric.min_cosine(request.threshold),
            is_exact=request.vector_algorithm is VectorAlgorithm.FLAT,
            excluded=restriction.excluded if restriction else (),
            waits_for_recent_writes=not request.waits,
        )
        nearest = await index.nearest_pages(vector_query)
        others = await index.nearest(replace(vector_query, among=fulltext_numbers, excluded=()))
    except Failure as failure:
        return _SemanticResult({}, None, [f"used only full-text search, since {failure}"])
    candidates = sorted([*nearest.best, *others.best], key=lambda match: match.score)
    if restriction:
        candidates = [
            match for match in candidates if match.revision <= restriction.newest_revision
        ]
    matches = {match.document: match for match in candidates}
    ranked = sorted(matches.items(), key=lambda item: item[1].score, reverse=True)
    return _SemanticResult(
        dict(ranked), nearest.method, pending_warnings(nearest.pending), embedding
    )


async def _load_matched_text(
    query: Query, numbers: Sequence[int], context: OperationContext
) -> dict[int, Hit]:
    """Return hits with their snippets or passages, by revision. Only a page needs the text."""
    if not ((query.highlight or query.max_passages) and numbers):
        return {}
    result = await context.index.search(
        replace(query, document_numbers=numbers, limit=len(numbers), facet_by=())
    )
    return {hit.document.revision: hit for hit in result.hits}
