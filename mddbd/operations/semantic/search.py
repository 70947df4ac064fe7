"""Semantic search: the chunks whose embeddings are nearest to a query's or a document's.

The fields and helpers that hybrid search and similarity share with it are here too.
"""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from mddbd.operations.base import (
    Access,
    FieldMark,
    OperationContext,
    Result,
    operation,
)
from mddbd.operations.fields import (
    AnyCollection,
    DocumentView,
    IncludeContent,
    Offset,
    StringAsList,
    StringList,
    Unlisted,
    load_views,
    no_effect_warnings,
)
from mddbd.operations.fulltext import IGNORED_OPTIONS, SearchOptions, check_query
from mddbd.operations.hints import get_current_document, hint_if_unknown
from mddbd.operations.paging import (
    Cap,
    CappedPage,
    GroupedHit,
    Placement,
    SearchLimit,
    cap_limit,
    label_groups,
    rank_groups,
)
from mddbd.operations.passages import IndexWait, PassageResult, build_passage_result
from mddbd.operations.semantic.indexing import WaitOptions, wait_for_index
from storage.documents import Document, DocumentRef, check_name
from storage.errors import Invalid
from storage.fulltext.types import Hit
from storage.semantic.types import ChunkExcerpt, ChunkHit, ChunkMatches, SearchMethod, VectorQuery

if TYPE_CHECKING:
    from storage.semantic.index import VectorIndex

_ID_PART = r"((?:[^|\\]|\\.)+)"
_DOCUMENT_ID = re.compile(rf"{_ID_PART}\|{_ID_PART}\|{_ID_PART}", re.S)


class DistanceMetric(StrEnum):
    """The scale of the scores. Vectors have unit length, so all three give the same order."""

    COSINE = "cosine"
    DOT_PRODUCT = "dot_product"
    EUCLIDEAN = "euclidean"

    def score(self, cosine: float) -> float:
        """Convert a cosine similarity to this metric's scale."""
        return 1 / (1 + math.sqrt(2 - 2 * cosine)) if self is DistanceMetric.EUCLIDEAN else cosine

    def min_cosine(self, threshold: float) -> float:
        """Return the lowest cosine similarity that reaches the threshold. 0 means no threshold."""
        if self is DistanceMetric.EUCLIDEAN and threshold > 0:
            return 1 - (1 / max(threshold, 1 / 4) - 1) ** 2 / 2
        return -2 if self is DistanceMetric.EUCLIDEAN else threshold or -2


class VectorAlgorithm(StrEnum):
    """`flat` is exact. Every other value allows the one approximate method, binary quantization."""

    AUTO = "auto"
    FLAT = "flat"
    BQ = "bq"
    HNSW = "hnsw"
    IVF = "ivf"
    PQ = "pq"
    OPQ = "opq"
    SQ = "sq"
    SQ4 = "sq4"
    QUANTIZED = "quantized"


class RetrievalMode(StrEnum):
    """What a hit represents: a document, a chunk, or a chunk with its neighbours."""

    PARENT = "parent"
    CHUNK = "chunk"
    WINDOW = "window"
    GRAPH = "graph"
    """Stands for `parent`, with a warning."""


MetricField = Annotated[
    DistanceMetric,
    FieldMark.BLANK_IS_ABSENT,
    Field(strict=False, description="The scale of the scores."),
]
AlgorithmField = Annotated[
    VectorAlgorithm,
    FieldMark.BLANK_IS_ABSENT,
    Field(
        strict=False,
        description="flat is always exact. The others are faster on large collections.",
    ),
]
Threshold = Annotated[float, Field(ge=-1, le=1, description="Minimum similarity score, up to 1.")]
QueryVector = Annotated[
    list[Annotated[float, Field(ge=-1e30, le=1e30)]] | None,
    Field(max_length=16_384, description="The query's embedding, from the same model."),
]
Oversample = Annotated[float | None, Field(description="Has no effect.")]

IGNORED_VECTOR_OPTIONS = IGNORED_OPTIONS | {"oversample": "enough candidates are always compared"}
SQ4_WARNING = "algorithm has no effect: sq4 selects the one approximate method, as the others do"
_READ_LEVEL = {"read_level": "a hybrid search also finds the documents that are not embedded yet"}
_GRAPH_WARNING = (
    "retrievalMode has no effect: graph is taken as parent, and get_links follows links"
)


class ChunkView(GroupedHit):
    """The best matching chunk of a hit, and where it is in the document."""

    chunk_index: int | None = None
    chunk_text: str | None = None
    heading: str | None = None
    heading_path: list[str] | None = None
    start_line: int | None = None
    end_line: int | None = None
    url: str | None = None
    """The public URL of the section, if the collection has a base URL."""

    @classmethod
    def with_chunk(cls, excerpt: ChunkExcerpt | None, **fields: object) -> Self:
        if excerpt:
            fields |= {
                "chunk_index": excerpt.chunk_index,
                "chunk_text": excerpt.text,
                "heading": excerpt.headings[-1] if excerpt.headings else None,
                "heading_path": list(excerpt.headings),
                "start_line": excerpt.start_line,
                "end_line": excerpt.end_line,
            }
        return cls.model_validate(fields)


@dataclass(frozen=True, slots=True)
class QueryEmbedding:
    """A query's vector, with the index of the model that it belongs to.

    The two stay together because the model may change at any time, and the vector is meaningless to
    another.
    """

    vector: Sequence[float]
    index: "VectorIndex"


class _VectorSearchOptions(WaitOptions, SearchOptions):
    query: str = Field("", description="A question, or a description of what is wanted.")
    query_vector: QueryVector = None
    top_k: SearchLimit = 5
    offset: Offset = 0
    threshold: Threshold = 0
    algorithm: AlgorithmField = VectorAlgorithm.AUTO
    distance_metric: MetricField = DistanceMetric.COSINE
    oversample: Oversample = None
    retrieval_mode: Annotated[RetrievalMode, FieldMark.BLANK_IS_ABSENT] = Field(
        RetrievalMode.PARENT,
        strict=False,
        description="parent: one hit per document. chunk: one per chunk, in full. window: with "
        "its neighbours too.",
    )
    window_size: Annotated[int, FieldMark.BLANK_IS_ABSENT] = Field(
        1, le=10, description="Neighbouring chunks on each side, for window."
    )
    mmr: bool = Field(False, description="Diversify the hits by maximal marginal relevance (MMR).")
    mmr_lambda: float = Field(
        0.5, ge=0, le=1, description="For mmr: 1 is only relevance, 0 only diversity."
    )
    include_content: IncludeContent = False
    read_level: Annotated[
        Literal["indexed", "indexedPlusPending"] | None, FieldMark.BLANK_IS_ABSENT, Unlisted
    ] = Field(None, description="Has no effect.")


class VectorSearch(_VectorSearchOptions):
    collection: AnyCollection = None


class CrossSearch(_VectorSearchOptions):
    top_k: SearchLimit = 10
    target_collections: Annotated[StringList, StringAsList] = Field(
        min_length=1, max_length=1000, description="The collections to search."
    )
    source_collection: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="The collection of a document to use as the query."
    )
    source_doc_id: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, max_length=5000, description="That document's id or key."
    )


class VectorSearchHit(ChunkView):
    collection: str
    document: DocumentView
    score: float
    rank: int


class SearchTiming(Result):
    duration_ms: float


class VectorSearchResult(CappedPage):
    results: list[VectorSearchHit]
    total: int
    model: str
    dimensions: int
    algorithm: SearchMethod
    distance_metric: DistanceMetric
    search_stats: SearchTiming | None
    indexing: IndexWait | None
    warnings: list[str] | None
    hint: str | None = None


class CrossSearchResult(VectorSearchResult):
    target_collections: list[str]
    source_collection: str | None
    source_doc_id: str | None = Field(serialization_alias="sourceDocID")


@operation(Access.READ)
async def vector_search(
    request: VectorSearch, context: OperationContext
) -> VectorSearchResult | PassageResult:
    """Run a semantic search: find the chunks most similar to a query."""
    started = time.perf_counter()
    request, cap = cap_limit(request, "top_k", context, offset=request.offset)
    collections = context.readable(request.collection)
    wait = await wait_for_index(request, collections, context)
    embedding = await embed_query(request.query, request.query_vector, context)
    return await _search(
        request, embedding, collections, None, request.collection, cap, wait, started, context
    )


@operation(Access.READ)
async def cross_search(
    request: CrossSearch, context: OperationContext
) -> CrossSearchResult | PassageResult:
    """Run a semantic search across several collections, with a query or a document."""
    started = time.perf_counter()
    request, cap = cap_limit(request, "top_k", context, offset=request.offset)
    for name in request.target_collections:
        check_name("collection", name)
        vector_search.check_access(context.caller, name)
    has_source = request.source_collection or request.source_doc_id
    source = await _get_source_document(request, context) if has_source else None
    targets = request.target_collections
    wait = await wait_for_index(
        request, [*targets, source.collection] if source else targets, context
    )
    if source:
        index = context.embeddings.require_index()
        embedding = QueryEmbedding(await index.get_document_vector(source), index)
    else:
        embedding = await embed_query(request.query, request.query_vector, context)
    unknown = min(set(targets).difference(await context.collection_names()), default=None)
    result = await _search(
        request, embedding, targets, source, unknown, cap, wait, started, context
    )
    if isinstance(result, PassageResult):
        return result
    return CrossSearchResult(
        **dict(result),
        target_collections=request.target_collections,
        source_collection=request.source_collection,
        source_doc_id=request.source_doc_id,
    )


async def _get_source_document(request: CrossSearch, context: OperationContext) -> Document:
    collection, name = request.source_collection, request.source_doc_id
    if not (collection and name):
        raise Invalid("a document to search with needs both its collection and its id or key")
    vector_search.check_access(context.caller, collection)
    ref = DocumentRef(collection, name)
    if parts := _DOCUMENT_ID.fullmatch(name):
        id_collection, key, lang = (re.sub(r"\\(.)", r"\1", part) for part in parts.groups())
        ref = DocumentRef(collection, key, lang) if id_collection == collection else ref
    return await get_current_document(ref, context)


async def _search(
    request: _VectorSearchOptions,
    embedding: QueryEmbedding,
    collections: Sequence[str] | None,
    source: Document | None,
    doubtful_collection: str | None,
    cap: Cap,
    wait: IndexWait | None,
    started: float,
    context: OperationContext,
) -> VectorSearchResult | PassageResult:
    """Run the search. The hint says why `doubtful_collection` has no hits, if it has none."""
    vector, index, metric = embedding.vector, embedding.index, request.distance_metric
    query = VectorQuery(
        vector,
        request.selection(collections),
        request.offset + request.top_k,
        by_document=request.retrieval_mode in (RetrievalMode.PARENT, RetrievalMode.GRAPH),
        min_score=metric.min_cosine(request.threshold),
        is_exact=request.algorithm is VectorAlgorithm.FLAT,
        diversity=1 - request.mmr_lambda if request.mmr else 0,
        excluded=[source.number] if source else [],
        waits_for_recent_writes=not request.waits,
    )
    matches, hits, placements, warnings = await _rank(request, query, index, context)
    warnings += [
        *pending_warnings(matches.pending),
        *cap.warnings,
        *no_effect_warnings([request], IGNORED_VECTOR_OPTIONS | _READ_LEVEL),
        *[SQ4_WARNING] * (request.algorithm is VectorAlgorithm.SQ4),
        *[_GRAPH_WARNING] * (request.retrieval_mode is RetrievalMode.GRAPH),
    ]
    has_hits = any(hit.document.collection == doubtful_collection for hit in hits)
    is_answered = has_hits if doubtful_collection else bool(hits)
    hint = None if is_answered else await hint_if_unknown(doubtful_collection, context)
    if request.wants_passages:
        passage_hits = [
            Hit(document, score, (), (), [excerpt.to_passage(score)])
            for document, score, excerpt in hits
        ]
        return await build_passage_result(
            passage_hits,
            request,
            context,
            offset=request.offset,
            capped_limit=cap.limit,
            indexing=wait,
            warnings=warnings,
            hint=hint,
        )
    views = await load_views(
        [hit.document for hit in hits],
        context,
        include_content=request.include_content,
        content_budget=request.content_budget,
        meta_names=request.fields,
    )
    citations = await context.store.sites.cite([hit.document for hit in hits])
    results = [
        VectorSearchHit.with_chunk(
            excerpt,
            collection=view.collection,
            document=view,
            score=metric.score(score),
            rank=rank,
            url=citations.url(document, excerpt.start_line),
        )
        for rank, ((document, score, excerpt), view) in enumerate(
            zip(hits, views, strict=True), request.offset + 1
        )
    ]
    label_groups(results, placements)
    return VectorSearchResult(
        results=results,
        total=len(results),
        model=index.model.name,
        dimensions=len(vector),
        algorithm=matches.method,
        distance_metric=metric,
        search_stats=measure_since(started, context),
        indexing=wait,
        warnings=warnings or None,
        limit=cap.limit,
        limit_capped=cap.limit_capped,
        hint=hint,
    )


async def _rank(
    request: _VectorSearchOptions,
    query: VectorQuery,
    index: "VectorIndex",
    context: OperationContext,
) -> tuple[ChunkMatches, list[ChunkHit], list[Placement], list[str]]:
    """Return the matches, the requested page of hits, their groups if any, and warnings."""
    has_window = request.retrieval_mode is RetrievalMode.WINDOW and not request.wants_passages
    window = request.window_size if has_window else 0
    if request.group_by is None:
        matches = await index.nearest_pages(query)
        return matches, await index.read_hits(matches.best[request.offset :], window), [], []

    async def rank(count: int) -> tuple[tuple[ChunkMatches, list[ChunkHit]], list[Document]]:
        nearest = await index.nearest_pages(replace(query, count=count))
        hits = await index.read_hits(nearest.best, window)
        return (nearest, hits), [hit.document for hit in hits]

    page = slice(request.offset, query.count)
    (matches, hits), placements, warnings = await rank_groups(rank, request.group_by, page, context)
    return matches, [hits[placement.position] for placement in placements], placements, warnings


async def embed_query(
    query: str, query_vector: Sequence[float] | None, context: OperationContext
) -> QueryEmbedding:
    """Embed the query text, unless the client gave a vector."""
    index = context.embeddings.require_index()
    if not query_vector:
        check_query(query, context)
        [vector] = await index.embed_queries([query])
        return QueryEmbedding(vector, index)
    if not any(query_vector):
        raise Invalid("queryVector is all zeros, so it has no direction")
    return QueryEmbedding(query_vector, index)


def pending_warnings(count: int) -> list[str]:
    """Return a warning if any documents are still waiting to be embedded."""
    what = "1 document is" if count == 1 else f"{count:,} documents are"
    return [f"{what} not embedded yet, and so not found by semantic search"] if count else []


def measure_since(started: float, context: OperationContext) -> SearchTiming | None:
    """Return the time elapsed since `started`, or None if search statistics are off."""
    milliseconds = round((time.perf_counter() - started) * 1000, 3)
    return SearchTiming(duration_ms=milliseconds) if context.settings.search_stats else None
