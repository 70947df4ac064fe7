"""Searching what was said."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from mddbd.operations.fields import ContentBudget, FilterMeta, IncludeContent, Mark, Offset
from mddbd.operations.meaning import hybrid
from mddbd.operations.meaning.fields import Threshold, TopK
from mddbd.operations.meaning.searching import VectorSearch, vector_search
from mddbd.operations.memory import layout
from mddbd.operations.memory.layout import Label, Role, first
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from mddbd.operations.search.text_search import FullTextSearch, check_query, full_text_search
from mddbd.operations.views import DocumentView, check_page_size
from storage.errors import Failure, Invalid

# Otherwise a word such as "user" or "message" would find every message, by how it is filed.
_BOOKKEEPING = ("type", "sessionId", "userId", "role", "timestamp")
_WORD_OPTIONS: dict[str, Any] = {
    "fuzzy": 1,
    "field_weights": {f"meta.{name}": 0 for name in _BOOKKEEPING},
}


class RecallStrategy(StrEnum):
    HYBRID = "hybrid"
    SEMANTIC = "semantic"
    KEYWORD = "keyword"


class Recall(Request):
    collection: ClassVar[str] = layout.MESSAGES
    query: str = Field(description="A question, or words.")
    user_id: Label = Field(None, description="Keep this user's messages.")
    session_id: Label = Field(None, description="Keep this session's.")
    role: Annotated[Annotated[Role, Field(strict=False)] | None, Mark.BLANK_IS_ABSENT] = Field(
        None, description="Keep those of this role."
    )
    top_k: TopK = 10
    offset: Offset = 0
    threshold: Threshold = 0
    strategy: Annotated[RecallStrategy, Mark.BLANK_IS_ABSENT] = Field(
        RecallStrategy.HYBRID, strict=False, description="By words, by meaning, or by both."
    )
    include_content: IncludeContent = True
    filter_meta: FilterMeta = {}
    content_budget: ContentBudget = None


class Recollection(Result):
    document: DocumentView
    score: float
    rank: int
    session_id: str | None
    role: str | None
    match_strategy: RecallStrategy


class Recalled(Result):
    results: list[Recollection]
    total: int
    strategy: RecallStrategy
    """The one that was really used."""
    query: str
    suggestion: str | None
    warnings: list[str] | None


class _Found(NamedTuple):
    strategy: RecallStrategy
    scores: dict[int, float]
    """By revision, the best first."""
    warnings: Sequence[str] | None
    suggestion: str | None = None


@operation(Access.READ)
async def recall_memory(request: Recall, scope: Scope) -> Recalled:
    """Find messages by their words and their meaning. Without a model, by words."""
    check_page_size(request.offset + request.top_k, scope, "offset plus topK")
    check_query(request.query, scope)
    found = await _search(request, scope)
    wanted = list(found.scores)[request.offset :]
    messages = await scope.store.documents.at_revisions(wanted, with_body=False)
    if request.include_content:
        views = await layout.with_texts(messages, request.content_budget, scope)
    else:
        views = [DocumentView.of(each) for each in messages]
    results = [
        Recollection(
            document=view,
            score=found.scores[message.revision],
            rank=rank,
            session_id=first(view.meta, "sessionId"),
            role=first(view.meta, "role"),
            match_strategy=found.strategy,
        )
        for rank, (message, view) in enumerate(
            zip(messages, views, strict=True), request.offset + 1
        )
    ]
    return Recalled(
        results=results,
        total=len(results),
        strategy=found.strategy,
        query=request.query,
        suggestion=found.suggestion,
        warnings=list(found.warnings or ()) or None,
    )


async def _search(request: Recall, scope: Scope) -> _Found:
    depth, warnings = request.offset + request.top_k, []
    wanted: dict[str, Any] = {
        "collection": layout.MESSAGES,
        "query": request.query,
        "filter_meta": _filter(request),
        "include_content": False,
    }
    nearness: dict[str, Any] = {"top_k": depth, "threshold": request.threshold}
    if request.strategy is RecallStrategy.HYBRID:
        both = await hybrid.hybrid_search.perform(
            hybrid.HybridSearch(
                **wanted, **nearness, **_WORD_OPTIONS, strategy=hybrid.Strategy.RRF
            ),
            scope,
        )
        scores = {hit.document.revision: hit.combined_score for hit in both.results}
        used = RecallStrategy.HYBRID if both.vector_algorithm else RecallStrategy.KEYWORD
        return _Found(used, scores, both.warnings, both.suggestion)
    if request.strategy is RecallStrategy.SEMANTIC:
        try:
            near = await vector_search.perform(VectorSearch(**wanted, **nearness), scope)
        except Failure as failure:
            warnings.append(f"searched by words alone, since {failure}")
        else:
            scores = {hit.document.revision: hit.score for hit in near.results}
            return _Found(RecallStrategy.SEMANTIC, scores, near.warnings)
    hits = await full_text_search.perform(
        FullTextSearch(**wanted, **_WORD_OPTIONS, limit=depth), scope
    )
    scores = {hit.document.revision: hit.score for hit in hits.results}
    return _Found(RecallStrategy.KEYWORD, scores, warnings + (hits.warnings or []), hits.suggestion)


def _filter(request: Recall) -> dict[str, list[str]]:
    role = request.role and request.role.value
    named = layout.as_meta(userId=request.user_id, sessionId=request.session_id, role=role)
    if twice := [name for name in named if name in request.filter_meta]:
        raise Invalid(f"{twice[0]} is given twice: take it out of the filter on meta")
    return request.filter_meta | named
