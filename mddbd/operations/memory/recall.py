"""Recalling messages by full-text, semantic or hybrid search."""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import (
    ContentBudget,
    DocumentView,
    Filter,
    FilterMeta,
    IncludeContent,
    Offset,
)
from mddbd.operations.fulltext import FullTextSearch, check_query, full_text_search
from mddbd.operations.memory.records import (
    MESSAGES,
    Label,
    MessageRole,
    first_value,
    load_with_text,
    to_meta,
)
from mddbd.operations.paging import CappedPage, SearchLimit, cap_limit
from mddbd.operations.passages import PassageResult
from mddbd.operations.semantic import hybrid
from mddbd.operations.semantic.search import (
    Threshold,
    VectorSearch,
    vector_search,
)
from storage.errors import Failure, Invalid

# These get weight 0, or a word such as "user" or "message" would match every message's meta.
_RESERVED_META = ("type", "sessionId", "userId", "role", "timestamp")
_FULLTEXT_OPTIONS: dict[str, Any] = {
    "fuzzy": 1,
    "field_weights": {f"meta.{name}": 0 for name in _RESERVED_META},
}


class RecallStrategy(StrEnum):
    HYBRID = "hybrid"
    SEMANTIC = "semantic"
    KEYWORD = "keyword"


class RecallMemory(Request):
    collection: ClassVar[str] = MESSAGES
    query: str = Field(description="A question, or words.")
    user_id: Label = Field(None, description="Keep this user's messages.")
    session_id: Label = Field(None, description="Keep this session's messages.")
    role: Annotated[
        Annotated[MessageRole, Field(strict=False)] | None, FieldMark.BLANK_IS_ABSENT
    ] = Field(None, description="Keep messages with this role.")
    top_k: SearchLimit = 10
    offset: Offset = 0
    threshold: Threshold = 0
    strategy: Annotated[RecallStrategy, FieldMark.BLANK_IS_ABSENT] = Field(
        RecallStrategy.HYBRID,
        strict=False,
        description="Full-text search (keyword), semantic search, or both.",
    )
    include_content: IncludeContent = True
    filter_meta: FilterMeta = {}
    filter: Filter = {}
    content_budget: ContentBudget = None


class RecallHit(Result):
    document: DocumentView
    score: float
    fts_score: float | None
    vec_score: float | None
    """With `fts_score`, the two scores that a hybrid recall combined."""
    rank: int
    session_id: str | None
    role: str | None
    match_strategy: RecallStrategy


class RecallResult(CappedPage):
    results: list[RecallHit]
    total: int
    strategy: RecallStrategy
    """The strategy actually used, which is `keyword` if semantic search was unavailable."""
    query: str
    suggestion: str | None
    warnings: list[str] | None


class _Ranking(NamedTuple):
    strategy: RecallStrategy
    scores: dict[int, float]
    """The scores by revision, best first."""
    warnings: Sequence[str] | None
    suggestion: str | None = None
    parts: Mapping[int, tuple[float, float]] = {}
    """The full-text and semantic scores by revision, if both were combined."""


@operation(Access.READ)
async def recall_memory(request: RecallMemory, context: OperationContext) -> RecallResult:
    """Search messages with hybrid search. Without an embedding model, use full-text only."""
    request, cap = cap_limit(request, "top_k", context, offset=request.offset)
    check_query(request.query, context)
    ranking = await _search(request, context)
    revisions = list(ranking.scores)[request.offset :]
    messages = await context.store.documents.at_revisions(revisions, with_body=False)
    if request.include_content:
        views = await load_with_text(messages, request.content_budget, context)
    else:
        views = [DocumentView.from_document(message) for message in messages]
    results = [
        RecallHit(
            document=view,
            score=ranking.scores[message.revision],
            fts_score=ranking.parts[message.revision][0] if ranking.parts else None,
            vec_score=ranking.parts[message.revision][1] if ranking.parts else None,
            rank=rank,
            session_id=first_value(view.meta, "sessionId"),
            role=first_value(view.meta, "role"),
            match_strategy=ranking.strategy,
        )
        for rank, (message, view) in enumerate(
            zip(messages, views, strict=True), request.offset + 1
        )
    ]
    return RecallResult(
        results=results,
        total=len(results),
        strategy=ranking.strategy,
        query=request.query,
        suggestion=ranking.suggestion,
        warnings=[*(ranking.warnings or ()), *cap.warnings] or None,
        limit=cap.limit,
        limit_capped=cap.limit_capped,
    )


async def _search(request: RecallMemory, context: OperationContext) -> _Ranking:
    depth, warnings = request.offset + request.top_k, []
    common_options: dict[str, Any] = {
        "collection": MESSAGES,
        "query": request.query,
        "filter_meta": _build_filter(request),
        "filter": request.filter,
        "include_content": False,
    }
    semantic_options: dict[str, Any] = {"top_k": depth, "threshold": request.threshold}
    if request.strategy is RecallStrategy.HYBRID:
        fused = await hybrid.hybrid_search.perform(
            hybrid.HybridSearch(
                **common_options,
                **semantic_options,
                **_FULLTEXT_OPTIONS,
                strategy="rrf",
            ),
            context,
        )
        assert not isinstance(fused, PassageResult)
        scores = {hit.document.revision: hit.combined_score for hit in fused.results}
        if not fused.vector_algorithm:
            return _Ranking(RecallStrategy.KEYWORD, scores, fused.warnings, fused.suggestion)
        parts = {hit.document.revision: (hit.fts_score, hit.vector_score) for hit in fused.results}
        return _Ranking(RecallStrategy.HYBRID, scores, fused.warnings, fused.suggestion, parts)
    if request.strategy is RecallStrategy.SEMANTIC:
        try:
            semantic = await vector_search.perform(
                VectorSearch(**common_options, **semantic_options), context
            )
        except Failure as failure:
            warnings.append(f"used only full-text search, since {failure}")
        else:
            assert not isinstance(semantic, PassageResult)
            scores = {hit.document.revision: hit.score for hit in semantic.results}
            return _Ranking(RecallStrategy.SEMANTIC, scores, semantic.warnings)
    fulltext = await full_text_search.perform(
        FullTextSearch(**common_options, **_FULLTEXT_OPTIONS, limit=depth), context
    )
    assert not isinstance(fulltext, PassageResult)
    scores = {hit.document.revision: hit.score for hit in fulltext.results}
    return _Ranking(
        RecallStrategy.KEYWORD, scores, warnings + (fulltext.warnings or []), fulltext.suggestion
    )


def _build_filter(request: RecallMemory) -> dict[str, list[str]]:
    role = request.role and request.role.value
    named = to_meta(userId=request.user_id, sessionId=request.session_id, role=role)
    if twice := [name for name in named if name in request.filter_meta]:
        raise Invalid(f"{twice[0]} is given twice: take it out of the filter on meta")
    return request.filter_meta | named
