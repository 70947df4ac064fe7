"""Similarity by embedding: zero-shot classification, duplicate detection and projection."""

import operator
import time
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import (
    Collection,
    ContentBudget,
    Filter,
    IncludeContent,
    KeyPrefix,
    Lang,
    Offset,
    StringList,
    load_views,
    no_effect_warnings,
)
from mddbd.operations.fulltext import check_query, check_query_size
from mddbd.operations.hints import get_current_document, hint_if_unknown
from mddbd.operations.semantic.search import (
    DistanceMetric,
    MetricField,
    QueryVector,
    SearchTiming,
    Threshold,
    embed_query,
    measure_since,
    pending_warnings,
)
from storage.concurrency import map_cooperatively
from storage.documents import DocumentRef
from storage.errors import Invalid
from storage.filters import parse_filter
from storage.read.aggregates import find_exact_duplicates, read_digests
from storage.read.selection import Selection
from storage.semantic.types import Clusters

_MAX_PROJECTED_CHUNKS = 2000

_OptionalString = Annotated[str | None, FieldMark.BLANK_IS_ABSENT]


class ClassifyText(Request):
    labels: StringList = Field(
        min_length=1, max_length=100, description="Words or short descriptions."
    )
    text: _OptionalString = Field(
        None, description="The text to label, unless a document is named."
    )
    collection: _OptionalString = Field(None, description="The document's collection.")
    key: _OptionalString = Field(None, description="The document's key.")
    lang: Lang = None
    top_k: Annotated[int, FieldMark.BLANK_IS_ABSENT] = Field(
        0, description="Maximum number of labels. 0: all."
    )
    threshold: Threshold = 0
    multi: bool | None = Field(None, description="Has no effect.")


class LabelScore(Result):
    label: str
    score: float


class ClassificationResult(Result):
    results: list[LabelScore]
    model: str
    dimensions: int
    warnings: list[str] | None


class DuplicateMode(StrEnum):
    BOTH = "both"
    EXACT = "exact"
    SIMILAR = "similar"
    MINHASH = "minhash"
    """Stands for `both`, with a warning."""


class FindDuplicates(Request):
    collection: Collection
    key_prefix: KeyPrefix = ""
    filter: Filter = {}
    mode: Annotated[DuplicateMode, FieldMark.BLANK_IS_ABSENT] = Field(
        DuplicateMode.BOTH,
        strict=False,
        description="exact: identical text. similar: near-duplicates by embedding.",
    )
    threshold: Annotated[float, FieldMark.BLANK_IS_ABSENT] = Field(
        0.9, gt=0, le=1, description="Minimum similarity of a similar pair."
    )
    max_docs: Annotated[int, FieldMark.BLANK_IS_ABSENT] = Field(
        5000, le=20_000, description="Maximum documents to compare by embedding, or list as exact."
    )
    offset: Offset = Field(0, description="Number of groups to skip. Exact groups come first.")
    distance_metric: MetricField = DistanceMetric.COSINE
    include_content: IncludeContent = False
    content_budget: ContentBudget = None


class DuplicateDocument(Result):
    doc_id: str
    key: str
    lang: str
    content_hash: str
    content_md: str | None
    score: float


class DuplicateGroup(Result):
    group_id: int
    type: Literal["exact", "similar"]
    score: float
    documents: list[DuplicateDocument]


class DuplicatesResult(Result):
    collection: str
    mode: DuplicateMode
    threshold: float
    distance_metric: DistanceMetric
    total_documents: int
    total_embedded: int
    exact_groups: list[DuplicateGroup]
    similar_groups: list[DuplicateGroup]
    exact_duplicates: int
    """The number of documents in exact groups."""
    similar_pairs: int
    search_stats: SearchTiming | None
    warnings: list[str] | None
    hint: str | None


class ProjectVectors(Request):
    collection: Collection
    sample: Annotated[int, FieldMark.BLANK_IS_ABSENT] = Field(
        1000, ge=1, description="Maximum number of points. It is capped at 2,000."
    )
    query: str = Field("", description="A text to place among the points.")
    query_vector: QueryVector = None


class Point(Result):
    id: str
    x: float
    y: float


class ChunkPoint(Point):
    key: str
    doc_id: str
    chunk_index: int


class ProjectionResult(Result):
    points: list[ChunkPoint] = []
    query: Point | None = None
    total: int = 0
    """The number of the collection's chunks."""
    sampled: int = 0
    dimensions: int = 0
    hint: str | None = None


@operation(Access.READ)
async def classify(request: ClassifyText, context: OperationContext) -> ClassificationResult:
    """Rank labels by their semantic similarity to a text or a document (zero-shot)."""
    index = context.embeddings.require_index()
    check_query_size("".join(request.labels), context)
    for label in request.labels:
        check_query(label, context, "label")
    if request.text is not None and request.key is None:
        check_query(request.text, context, "text")
        [vector] = await index.embed_queries([request.text])
    elif request.text is None and request.collection and request.key:
        document = await get_current_document(
            DocumentRef(request.collection, request.key, request.lang), context
        )
        vector = await index.get_document_vector(document)
    else:
        raise Invalid("give either text, or a document's collection and key")
    label_vectors = await index.embed_queries(request.labels)
    scores = await map_cooperatively(
        lambda label_vector: sum(map(operator.mul, label_vector, vector)), label_vectors
    )
    ranked = sorted(zip(request.labels, scores, strict=True), key=lambda pair: -pair[1])
    min_cosine = DistanceMetric.COSINE.min_cosine(request.threshold)
    labels = [
        LabelScore(label=label, score=min(score, 1))
        for label, score in ranked
        if score >= min_cosine
    ]
    return ClassificationResult(
        results=labels[: request.top_k or None],
        model=index.model.name,
        dimensions=len(vector),
        warnings=no_effect_warnings([request], {"multi": "every label gets its own score"}) or None,
    )


@operation(Access.READ)
async def find_duplicates(request: FindDuplicates, context: OperationContext) -> DuplicatesResult:
    """Group a collection's documents that have identical text or very similar embeddings."""
    started, store, metric = time.perf_counter(), context.store, request.distance_metric
    selection = Selection(
        [request.collection], key_prefix=request.key_prefix, conditions=parse_filter(request.filter)
    )
    numbers = await store.documents.numbers(selection)
    warnings: list[str] = []
    if request.mode is DuplicateMode.MINHASH:
        request = request.model_copy(update={"mode": DuplicateMode.BOTH})
        warnings.append("mode has no effect: minhash is taken as both")
    copies = []
    if request.mode is not DuplicateMode.SIMILAR:
        copies = await find_exact_duplicates(
            store.reader, store.documents, selection, request.max_docs
        )
        if sum(map(len, copies)) == request.max_docs < len(numbers):
            warnings.append(f"exact copies are listed only up to {request.max_docs:,} (maxDocs)")
    clusters = await _cluster_similar(request, numbers, warnings, context)

    all_groups: list[tuple[bool, dict[int, float]]] = [
        *((True, dict.fromkeys(members, 1.0)) for members in copies),
        *((False, group) for group in clusters.groups),
    ]
    page = all_groups[request.offset :]
    documents = await store.documents.by_number(
        dict.fromkeys(number for _, group in page for number in group), with_body=False
    )
    views = await load_views(
        documents,
        context,
        include_content=request.include_content,
        content_budget=request.content_budget,
        meta_names=None,
    )
    views_by_number = {
        document.number: view for document, view in zip(documents, views, strict=True)
    }
    digests = await read_digests(store.reader, documents)

    def build_group(numbered: tuple[int, tuple[bool, dict[int, float]]]) -> DuplicateGroup:
        group_id, (is_exact, scores) = numbered
        members = [
            DuplicateDocument(
                doc_id=view.id,
                key=view.key,
                lang=view.lang,
                content_hash=digests[number].hex(),
                content_md=view.content_md,
                score=1 if is_exact else metric.score(score),
            )
            for number, score in scores.items()
            if number in digests and (view := views_by_number.get(number))
        ]
        mean = 1 if is_exact else metric.score(sum(scores.values()) / len(scores))
        kind: Literal["exact", "similar"] = "exact" if is_exact else "similar"
        return DuplicateGroup(group_id=group_id, type=kind, score=mean, documents=members)

    groups = await map_cooperatively(build_group, enumerate(page, request.offset + 1))
    return DuplicatesResult(
        collection=request.collection,
        mode=request.mode,
        threshold=request.threshold,
        distance_metric=metric,
        total_documents=len(numbers),
        total_embedded=clusters.compared,
        exact_groups=[group for group in groups if group.type == "exact"],
        similar_groups=[group for group in groups if group.type == "similar"],
        exact_duplicates=sum(map(len, copies)),
        similar_pairs=clusters.pairs,
        search_stats=measure_since(started, context),
        warnings=warnings or None,
        hint=None if numbers else await hint_if_unknown(request.collection, context),
    )


@operation(Access.READ)
async def project_vectors(request: ProjectVectors, context: OperationContext) -> ProjectionResult:
    """Project a sample of a collection's chunks onto a plane, by principal component analysis."""
    if (index := context.embeddings.index) is None:
        return ProjectionResult(hint="no embedding provider is configured")
    query = None
    if request.query or request.query_vector:
        query = (await embed_query(request.query, request.query_vector, context)).vector
    size = min(request.sample, _MAX_PROJECTED_CHUNKS)
    if (projection := await index.project(request.collection, size, query)) is None:
        return ProjectionResult(hint=await hint_if_unknown(request.collection, context))
    numbers = dict.fromkeys(number for number, _ in projection.chunks)
    found = await context.store.documents.by_number(numbers, with_body=False)
    documents = {document.number: document for document in found}
    points = [
        ChunkPoint(
            id=f"{document.id}#{chunk_index}",
            key=document.key,
            doc_id=document.id,
            chunk_index=chunk_index,
            x=x,
            y=y,
        )
        for (number, chunk_index), (x, y) in projection.chunks.items()
        if (document := documents.get(number))
    ]
    return ProjectionResult(
        points=points,
        query=projection.query and Point(id="query", x=projection.query[0], y=projection.query[1]),
        total=projection.total,
        sampled=len(points),
        dimensions=projection.dimensions,
    )


async def _cluster_similar(
    request: FindDuplicates, numbers: Sequence[int], warnings: list[str], context: OperationContext
) -> Clusters:
    """Cluster near-duplicates, and append to `warnings` whatever was not compared."""
    if request.mode is DuplicateMode.EXACT:
        return Clusters([], 0, 0)
    if request.mode is DuplicateMode.BOTH and context.embeddings.index is None:
        warnings.append("only exact copies were sought, since no embedding provider is configured")
        return Clusters([], 0, 0)
    index, min_cosine = (
        context.embeddings.require_index(),
        request.distance_metric.min_cosine(request.threshold),
    )
    if len(numbers) > request.max_docs:
        warnings.append(f"only the first {request.max_docs:,} documents were compared (maxDocs)")
    clusters = await index.cluster(request.collection, numbers[: request.max_docs], min_cosine)
    warnings += pending_warnings(index.count_pending([request.collection]))
    return clusters
