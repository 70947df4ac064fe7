"""Finding the passages that are nearest in meaning.

What the requests and results of search by meaning share.
"""

import math
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field

from mddbd.operations.base import (
    Access,
    Mark,
    OperationContext,
    Request,
    Result,
    check_page_size,
    operation,
)
from mddbd.operations.fields import (
    AnyCollection,
    ContentBudget,
    DocumentView,
    FilterMeta,
    IncludeContent,
    KeyPrefix,
    MetaFields,
    Offset,
    OneIsAList,
    Texts,
    page_of_views,
    without_effect,
)
from mddbd.operations.fulltext import check_query
from mddbd.operations.hints import current, hint_if_unknown
from storage.documents import Document, DocumentRef, check_name
from storage.errors import Invalid
from storage.read.documents import Selection
from storage.semantic.types import Excerpt, Method, VectorQuery

if TYPE_CHECKING:
    from storage.semantic.index import VectorIndex


class Metric(StrEnum):
    """Every vector has length 1, so all three give the same order."""

    COSINE = "cosine"
    DOT_PRODUCT = "dot_product"
    EUCLIDEAN = "euclidean"

    def score(self, cosine: float) -> float:
        return 1 / (1 + math.sqrt(2 - 2 * cosine)) if self is Metric.EUCLIDEAN else cosine

    def cosine(self, threshold: float) -> float:
        """The least that reaches the threshold. 0 sets none."""
        if self is Metric.EUCLIDEAN and threshold > 0:
            return 1 - (1 / max(threshold, 1 / 4) - 1) ** 2 / 2
        return -2 if self is Metric.EUCLIDEAN else threshold or -2


class VectorAlgorithm(StrEnum):
    """All but `flat` allow the one approximate method that there is."""

    AUTO = "auto"
    FLAT = "flat"
    BQ = "bq"
    HNSW = "hnsw"
    IVF = "ivf"
    PQ = "pq"
    OPQ = "opq"
    SQ = "sq"
    QUANTIZED = "quantized"


MetricField = Annotated[
    Metric, Mark.BLANK_IS_ABSENT, Field(strict=False, description="The scale of the scores.")
]
AlgorithmField = Annotated[
    VectorAlgorithm,
    Mark.BLANK_IS_ABSENT,
    Field(strict=False, description="flat is always exact. The others are faster on much text."),
]
Threshold = Annotated[float, Field(ge=-1, le=1, description="The least score by meaning, up to 1.")]
TopK = Annotated[int, Mark.BLANK_IS_ABSENT, Field(ge=1, description="The most results to return.")]
QueryVector = Annotated[
    list[Annotated[float, Field(ge=-1e30, le=1e30)]] | None,
    Field(max_length=16_384, description="The query as a vector of the same model."),
]
Oversample = Annotated[float | None, Field(description="Has no effect.")]

NO_OVERSAMPLING = {"oversample": "enough candidates are always compared"}


class ChunkView(Result):
    chunk_index: int | None = None
    chunk_text: str | None = None
    heading: str | None = None
    heading_path: list[str] | None = None
    start_line: int | None = None
    end_line: int | None = None

    @classmethod
    def with_chunk(cls, excerpt: Excerpt | None, **fields: object) -> Self:
        if excerpt:
            fields |= {
                "chunk_index": excerpt.place,
                "chunk_text": excerpt.text,
                "heading": excerpt.headings[-1] if excerpt.headings else None,
                "heading_path": list(excerpt.headings),
                "start_line": excerpt.start_line,
                "end_line": excerpt.end_line,
            }
        return cls.model_validate(fields)


@dataclass(frozen=True, slots=True)
class QueryEmbedding:
    """A vector means nothing to another model, which may take this one's place at any time."""

    vector: Sequence[float]
    index: "VectorIndex"


async def meaning_of(
    query: str, given: Sequence[float] | None, context: OperationContext
) -> QueryEmbedding:
    index = context.embeddings.required()
    if not given:
        check_query(query, context)
        [vector] = await index.meanings_of([query])
        return QueryEmbedding(vector, index)
    if not any(given):
        raise Invalid("queryVector is all zeros, and so points nowhere")
    return QueryEmbedding(given, index)


def check_depth(offset: int, top_k: int, context: OperationContext) -> int:
    """Returns how many hits must be ranked to fill the page."""
    check_page_size(offset + top_k, context, "offset plus topK" if offset else "topK")
    return offset + top_k


def about_pending(count: int) -> list[str]:
    what = "1 document is" if count == 1 else f"{count:,} documents are"
    return [f"{what} not embedded yet, and so not found by meaning"] if count else []


_ID_PART = r"((?:[^|\\]|\\.)+)"
_ID = re.compile(rf"{_ID_PART}\|{_ID_PART}\|{_ID_PART}", re.S)


class Retrieval(StrEnum):
    PARENT = "parent"
    CHUNK = "chunk"
    WINDOW = "window"


class _Search(Request):
    query: str = Field("", description="A question, or a description of what is wanted.")
    query_vector: QueryVector = None
    top_k: TopK = 5
    offset: Offset = 0
    key_prefix: KeyPrefix = ""
    filter_meta: FilterMeta = {}
    threshold: Threshold = 0
    algorithm: AlgorithmField = VectorAlgorithm.AUTO
    distance_metric: MetricField = Metric.COSINE
    oversample: Oversample = None
    retrieval_mode: Annotated[Retrieval, Mark.BLANK_IS_ABSENT] = Field(
        Retrieval.PARENT,
        strict=False,
        description="parent: a hit for each document. chunk: for each passage, in full. "
        "window: with its neighbours too.",
    )
    window_size: Annotated[int, Mark.BLANK_IS_ABSENT] = Field(
        1, le=10, description="Neighbours on each side, for window."
    )
    mmr: bool = Field(False, description="Prefer hits that are unlike one another.")
    mmr_lambda: float = Field(0.5, ge=0, le=1, description="For mmr: 1 is all nearness, 0 variety.")
    include_content: IncludeContent = False
    fields: MetaFields = None
    content_budget: ContentBudget = None


class VectorSearch(_Search):
    collection: AnyCollection = None


class CrossSearch(_Search):
    top_k: TopK = 10
    target_collections: Annotated[Texts, OneIsAList] = Field(
        min_length=1, max_length=1000, description="The collections to search."
    )
    source_collection: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, description="The collection of a document to search with, in the place of a query."
    )
    source_doc_id: Annotated[str | None, Mark.BLANK_IS_ABSENT] = Field(
        None, max_length=5000, description="That document's id or key."
    )


class VectorSearchHit(ChunkView):
    collection: str
    document: DocumentView
    score: float
    rank: int


class Timing(Result):
    duration_ms: float


class VectorSearchResult(Result):
    results: list[VectorSearchHit]
    total: int
    model: str
    dimensions: int
    algorithm: Method
    distance_metric: Metric
    search_stats: Timing | None
    warnings: list[str] | None
    hint: str | None = None


class CrossSearchResult(VectorSearchResult):
    target_collections: list[str]
    source_collection: str | None
    source_doc_id: str | None = Field(serialization_alias="sourceDocID")


@operation(Access.READ)
async def vector_search(request: VectorSearch, context: OperationContext) -> VectorSearchResult:
    """Find the passages that are nearest in meaning to a query."""
    started = time.perf_counter()
    check_depth(request.offset, request.top_k, context)
    meaning = await meaning_of(request.query, request.query_vector, context)
    hits = await _search(
        request, meaning, context.readable(request.collection), None, started, context
    )
    if not hits.results:
        hits.hint = await hint_if_unknown(request.collection, context)
    return hits


@operation(Access.READ)
async def cross_search(request: CrossSearch, context: OperationContext) -> CrossSearchResult:
    """Search several collections by meaning, with a query or with a document."""
    started = time.perf_counter()
    check_depth(request.offset, request.top_k, context)
    for name in request.target_collections:
        check_name("collection", name)
        vector_search.permit(context.caller, name)
    source = None
    if request.source_collection or request.source_doc_id:
        source, index = await _source(request, context), context.embeddings.required()
        meaning = QueryEmbedding(await index.meaning_of(source), index)
    else:
        meaning = await meaning_of(request.query, request.query_vector, context)
    hits = await _search(request, meaning, request.target_collections, source, started, context)
    if unknown := set(request.target_collections).difference(await context.collection_names()):
        hits.hint = await hint_if_unknown(min(unknown), context)
    return CrossSearchResult(
        **dict(hits),
        target_collections=request.target_collections,
        source_collection=request.source_collection,
        source_doc_id=request.source_doc_id,
    )


async def _source(request: CrossSearch, context: OperationContext) -> Document:
    collection, name = request.source_collection, request.source_doc_id
    if not (collection and name):
        raise Invalid("a document to search with needs both its collection and its id or key")
    vector_search.permit(context.caller, collection)
    address = DocumentRef(collection, name)
    if parts := _ID.fullmatch(name):
        own, key, lang = (re.sub(r"\\(.)", r"\1", each) for each in parts.groups())
        address = DocumentRef(collection, key, lang) if own == collection else address
    return await current(address, context)


async def _search(
    request: _Search,
    meaning: QueryEmbedding,
    collections: Sequence[str] | None,
    source: Document | None,
    started: float,
    context: OperationContext,
) -> VectorSearchResult:
    vector, index, metric = meaning.vector, meaning.index, request.distance_metric
    matches = await index.nearest(
        VectorQuery(
            vector,
            Selection(collections, request.filter_meta, request.key_prefix),
            request.offset + request.top_k,
            by_document=request.retrieval_mode is Retrieval.PARENT,
            least_score=metric.cosine(request.threshold),
            is_exact=request.algorithm is VectorAlgorithm.FLAT,
            diversity=1 - request.mmr_lambda if request.mmr else 0,
            excluded=[source.number] if source else [],
        )
    )
    around = request.window_size if request.retrieval_mode is Retrieval.WINDOW else 0
    found = await index.read(matches.best[request.offset :], around)
    views = await page_of_views(
        [each.document for each in found],
        context,
        include_content=request.include_content,
        content_budget=request.content_budget,
        meta_names=request.fields,
    )
    results = [
        VectorSearchHit.with_chunk(
            excerpt, collection=view.collection, document=view, score=metric.score(score), rank=rank
        )
        for rank, ((_, score, excerpt), view) in enumerate(
            zip(found, views, strict=True), request.offset + 1
        )
    ]
    return VectorSearchResult(
        results=results,
        total=len(results),
        model=index.model.name,
        dimensions=len(vector),
        algorithm=matches.method,
        distance_metric=metric,
        search_stats=timing_since(started, context),
        warnings=about_pending(matches.pending) + without_effect([request], NO_OVERSAMPLING)
        or None,
    )


def timing_since(started: float, context: OperationContext) -> Timing | None:
    milliseconds = round((time.perf_counter() - started) * 1000, 3)
    return Timing(duration_ms=milliseconds) if context.settings.search_stats else None
