"""Agent memory: sessions, their messages, recall by search, and summaries made without a model.

All three kinds of record are ordinary documents, each kind in its own collection. The key of a
message or summary is its session's ID, then a sequence number that keeps them in order.
"""

import re
import secrets
from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.documents.read import get_document
from mddbd.operations.documents.write import format_warnings, write_one
from mddbd.operations.fields import (
    ContentBudget,
    DocumentView,
    Filter,
    FilterMeta,
    IncludeContent,
    MetaField,
    Offset,
    Ttl,
    load_views,
)
from mddbd.operations.fulltext import FullTextSearch, check_query, full_text_search
from mddbd.operations.paging import CappedPage, SearchLimit, cap_limit
from mddbd.operations.passages import PassageResult
from mddbd.operations.semantic import hybrid
from mddbd.operations.semantic.search import (
    Threshold,
    VectorSearch,
    vector_search,
)
from storage.concurrency import batched
from storage.db.engine import Reader
from storage.documents import Document, DocumentRef, Meta, Put, Timestamps, WriteResult, check_name
from storage.errors import Failure, Invalid, NotFound
from storage.read import aggregates
from storage.read.documents import DocumentReader, DocumentSort, Selection

SESSIONS = "memory_sessions"
MESSAGES = "memory_messages"
SUMMARIES = "memory_summaries"
LANG = "en"

MAX_LABEL_LENGTH = 500
_SEQUENCE_DIGITS = 20
_SEQUENCE = re.compile(rf"[0-9]{{1,{_SEQUENCE_DIGITS}}}")

DEFAULT_TTL = 30 * 86400

MAX_MESSAGES = 500
EXCERPT_BYTES = 200
_READ_BYTES = 4 * 1024 * 1024

# These get weight 0, or a word such as "user" or "message" would match every message's meta.
_RESERVED_META = ("type", "sessionId", "userId", "role", "timestamp")
_FULLTEXT_OPTIONS: dict[str, Any] = {
    "fuzzy": 1,
    "field_weights": {f"meta.{name}": 0 for name in _RESERVED_META},
}


class MessageRole(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    SYSTEM = "system"
    TOOL = "tool"


_Label = Annotated[str | None, FieldMark.BLANK_IS_ABSENT, Field(max_length=MAX_LABEL_LENGTH)]
_SessionId = Annotated[
    str, Field(min_length=1, max_length=MAX_LABEL_LENGTH, description="The session's id.")
]
_CustomMeta = Annotated[MetaField, Field(description="Your own meta names and values.")]


class StartMemorySession(Request):
    collection: ClassVar[str] = SESSIONS
    user_id: str = Field(
        min_length=1,
        max_length=MAX_LABEL_LENGTH,
        description="The user whom the memory belongs to.",
    )
    scenario: _Label = Field(None, description="The kind of conversation.")
    title: _Label = Field(None, description="The session's title.")
    meta: _CustomMeta = {}
    ttl: Annotated[Ttl, FieldMark.BLANK_IS_ABSENT] = Field(
        DEFAULT_TTL, description="Seconds until it expires, with its messages and summaries."
    )


class MemorySessionSort(StrEnum):
    CREATED_AT = "createdAt"
    UPDATED_AT = "updatedAt"


class ListMemorySessions(Request):
    collection: ClassVar[str] = SESSIONS
    user_id: _Label = Field(None, description="Keep this user's sessions.")
    scenario: _Label = Field(None, description="Keep sessions of this scenario.")
    limit: SearchLimit = 50
    offset: Offset = 0
    sort: Annotated[MemorySessionSort, FieldMark.BLANK_IS_ABSENT] = Field(
        MemorySessionSort.CREATED_AT, strict=False, description="A new message counts as an update."
    )
    asc: bool = Field(False, description="Oldest first.")


class MemorySession(Result):
    session_id: str
    user_id: str | None
    scenario: str | None
    title: str
    status: str | None
    created_at: int
    expires_at: int | None


class MemorySessionStats(MemorySession):
    updated_at: int
    message_count: int


class MemorySessionList(CappedPage):
    sessions: list[MemorySessionStats]
    total: int


class AddMemoryMessage(Request):
    collection: ClassVar[str] = MESSAGES
    session_id: _SessionId
    role: MessageRole = Field(strict=False, description="The speaker's role.")
    content: str = Field(min_length=1, description="The message's text.")
    meta: _CustomMeta = {}


class GetMemoryHistory(Request):
    collection: ClassVar[str] = MESSAGES
    session_id: _SessionId
    limit: SearchLimit = 100
    offset: Offset = 0
    content_budget: ContentBudget = None


class MemoryMessageAdded(Result):
    message_id: str
    session_id: str
    role: MessageRole
    created_at: int
    embedded: bool
    """Whether an embedding provider is configured, which embeds the message in the background."""
    warnings: list[str] | None


class MemoryHistory(CappedPage):
    session_id: str
    messages: list[DocumentView]
    total: int


class RecallStrategy(StrEnum):
    HYBRID = "hybrid"
    SEMANTIC = "semantic"
    KEYWORD = "keyword"


class RecallMemory(Request):
    collection: ClassVar[str] = MESSAGES
    query: str = Field(description="A question, or words.")
    user_id: _Label = Field(None, description="Keep this user's messages.")
    session_id: _Label = Field(None, description="Keep this session's messages.")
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


class SummarizeMemorySession(Request):
    collection: ClassVar[str] = SUMMARIES
    session_id: _SessionId
    user_id: _Label = Field(None, description="Fail unless the session is this user's.")


class MemorySummary(Result):
    summary_id: str
    key: str
    session_id: str
    summary: str
    created_at: int
    messages: int
    warnings: list[str] | None


@operation(Access.WRITE_ONLY)
async def start_memory_session(
    request: StartMemorySession, context: OperationContext
) -> MemorySession:
    """Start a session, to which messages can be added."""
    session_id = secrets.token_hex(16)
    title = request.title or f"Session {session_id[:8]}"
    meta = _merge_meta(
        request.meta,
        type="session",
        userId=request.user_id,
        status="active",
        scenario=request.scenario,
        title=title,
    )
    ref = DocumentRef(SESSIONS, session_id, LANG)
    result = await write_one(Put(ref, f"# {title}\n".encode(), meta, request.ttl), context)
    return _to_session(result.document)


@operation(Access.READ)
async def list_memory_sessions(
    request: ListMemorySessions, context: OperationContext
) -> MemorySessionList:
    """List sessions, newest first, with how many messages each has."""
    _require_read(MESSAGES, context)
    request, cap = cap_limit(request, "limit", context)
    filter_meta = _to_meta(userId=request.user_id, scenario=request.scenario)
    selection = Selection([SESSIONS], filter_meta)
    page = await aggregates.list_sessions(
        context.store.reader,
        context.store.documents,
        selection,
        MESSAGES,
        by_activity=request.sort is MemorySessionSort.UPDATED_AT,
        ascending=request.asc,
        limit=request.limit,
        offset=request.offset,
    )
    sessions = [
        MemorySessionStats(
            **dict(_to_session(document)), updated_at=updated_at, message_count=count
        )
        for document, count, updated_at in page
    ]
    return MemorySessionList(
        sessions=sessions,
        total=await context.store.documents.count(selection),
        limit=cap.limit,
        limit_capped=cap.limit_capped,
    )


@operation(Access.WRITE_ONLY)
async def add_memory_message(
    request: AddMemoryMessage, context: OperationContext
) -> MemoryMessageAdded:
    """Add a message to the end of a session."""
    _require_read(SESSIONS, context)
    session = await _get_session(request.session_id, context.store.documents)
    meta = _merge_meta(
        request.meta,
        type="message",
        sessionId=session.key,
        userId=first_value(session.meta, "userId") or "",
        role=request.role.value,
        timestamp=str(int(context.store.options.clock())),
    )
    result = await _append(MESSAGES, session, request.content, meta, context)
    return MemoryMessageAdded(
        message_id=result.document.id,
        session_id=session.key,
        role=request.role,
        created_at=result.document.added_at,
        embedded=context.embeddings.index is not None,
        warnings=format_warnings(result),
    )


@operation(Access.READ)
async def get_memory_history(request: GetMemoryHistory, context: OperationContext) -> MemoryHistory:
    """List a session's messages, oldest first."""
    request, cap = cap_limit(request, "limit", context)
    documents, selection = context.store.documents, _select_messages(request.session_id)
    page = await documents.list_documents(
        selection, DocumentSort.KEY, ascending=True, limit=request.limit, offset=request.offset
    )
    total = await documents.count(selection)
    if not total and context.caller.rights.may_read(SESSIONS):
        await _get_session(request.session_id, documents)
    views = await _load_with_text(page, request.content_budget, context)
    return MemoryHistory(
        session_id=request.session_id,
        messages=views,
        total=total,
        limit=cap.limit,
        limit_capped=cap.limit_capped,
    )


@operation(Access.READ)
async def recall_memory(request: RecallMemory, context: OperationContext) -> RecallResult:
    """Search messages with hybrid search. Without an embedding model, use full-text only."""
    request, cap = cap_limit(request, "top_k", context, offset=request.offset)
    check_query(request.query, context)
    ranking = await _search(request, context)
    revisions = list(ranking.scores)[request.offset :]
    messages = await context.store.documents.at_revisions(revisions, with_body=False)
    if request.include_content:
        views = await _load_with_text(messages, request.content_budget, context)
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


@operation(Access.WRITE_ONLY)
async def summarize_memory_session(
    request: SummarizeMemorySession, context: OperationContext
) -> MemorySummary:
    """Store a short transcript of a session: the start of each message."""
    _require_read(SESSIONS, context)
    _require_read(MESSAGES, context)
    documents = context.store.documents
    session = await _get_session(request.session_id, documents)
    user_id = first_value(session.meta, "userId")
    if request.user_id not in (None, user_id):
        raise Invalid(f"the session is not that of {request.user_id!r}: leave the user out")
    selection = _select_messages(session.key)
    latest = await documents.list_documents(
        selection, DocumentSort.KEY, ascending=False, limit=MAX_MESSAGES, offset=0
    )
    if not (lines := await _summarize_messages(latest[::-1], context)):
        raise Invalid("the session has no messages to summarize: add some first")
    warnings = []
    if len(latest) == MAX_MESSAGES and (total := await documents.count(selection)) > MAX_MESSAGES:
        warnings.append(f"only the last {MAX_MESSAGES} of {total:,} messages are in it")
    text = "\n\n".join([f"# Summary of {_one_line(session.title)}", *warnings, *lines]) + "\n"
    meta = _to_meta(
        type="summary",
        sessionId=session.key,
        userId=user_id,
        timestamp=str(int(context.store.options.clock())),
        messages=str(len(lines)),
    )
    stored = (await _append(SUMMARIES, session, text, meta, context)).document
    # Built from the stored summary, which may cover fewer messages if this request is a retry.
    return MemorySummary(
        summary_id=stored.id,
        key=stored.key,
        session_id=session.key,
        summary=(stored.body or b"").decode(),
        created_at=stored.added_at,
        messages=int(stored.meta["messages"][0]),
        warnings=warnings or None,
    )


def first_value(meta: Meta, name: str) -> str | None:
    """Return the first value of a meta field, if any."""
    return next(iter(meta.get(name, ())), None)


def _to_meta(**values: str | None) -> Meta:
    return {name: [value] for name, value in values.items() if value is not None}


def _merge_meta(custom: Meta, **reserved: str | None) -> Meta:
    """Merge the caller's meta with memory's own. A name is reserved even if its value is None."""
    if taken := [name for name in reserved if name in custom]:
        raise Invalid(f"meta must not have the name {taken[0]!r}, which memory sets: rename it")
    return custom | _to_meta(**reserved)


def _select_messages(session_id: str) -> Selection:
    return Selection([MESSAGES], key_prefix=f"{session_id}/")


def _require_read(collection: str, context: OperationContext) -> None:
    """Check read access to a collection that an operation uses besides its request's own."""
    get_document.check_access(context.caller, collection)


async def _get_session(session_id: str, documents: DocumentReader) -> Document:
    check_name("key", session_id)
    try:
        return await documents.get(DocumentRef(SESSIONS, session_id, LANG), with_body=False)
    except NotFound:
        raise NotFound(
            f"session not found: {session_id!r} may have expired, so list the sessions or start one"
        ) from None


async def _append(
    collection: str, session: Document, text: str, meta: Meta, context: OperationContext
) -> WriteResult:
    """Add a document that sorts after the session's others, and expires with it."""
    prefix = f"{session.key}/"

    async def compose(transaction: Reader) -> list[Put]:
        sequence = int(context.store.options.clock() * 1e9)
        # Chosen in the transaction and above the last one, so that order does not rely on clocks.
        last = await aggregates.last_key(transaction, collection, f"{prefix}0", f"{prefix}:")
        if digits := _SEQUENCE.match(last or "", len(prefix)):
            sequence = max(sequence, int(digits[0].ljust(_SEQUENCE_DIGITS, "0")) + 1)
        key = f"{prefix}{sequence:0{_SEQUENCE_DIGITS}}-{secrets.token_hex(12)}"
        times = Timestamps(expires_at=session.expires_at)
        return [Put(DocumentRef(collection, key, LANG), text.encode(), meta, timestamps=times)]

    [result] = await context.store.write_atomically(collection, compose, context.caller.author)
    return result


async def _load_with_text(
    messages: Sequence[Document], budget: int | None, context: OperationContext
) -> list[DocumentView]:
    """Load messages' text. The first ignores the budget, so a tool can show how it begins."""
    if budget is not None and messages:
        budget = max(budget, messages[0].size)
    return await load_views(
        messages, context, include_content=True, content_budget=budget, meta_names=None
    )


def _to_session(document: Document) -> MemorySession:
    return MemorySession(
        session_id=document.key,
        user_id=first_value(document.meta, "userId"),
        scenario=first_value(document.meta, "scenario"),
        title=document.title,
        status=first_value(document.meta, "status"),
        created_at=document.added_at,
        expires_at=document.expires_at,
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
    named = _to_meta(userId=request.user_id, sessionId=request.session_id, role=role)
    if twice := [name for name in named if name in request.filter_meta]:
        raise Invalid(f"{twice[0]} is given twice: take it out of the filter on meta")
    return request.filter_meta | named


async def _summarize_messages(messages: Sequence[Document], context: OperationContext) -> list[str]:
    """Return a line per message. Texts are read in batches, since each may be large."""
    lines: list[str] = []
    for batch in batched(messages, lambda message: message.size, _READ_BYTES):
        numbers = [message.number for message in batch]
        lines += map(_summarize_message, await context.store.documents.by_number(numbers))
    return lines


def _summarize_message(message: Document) -> str:
    excerpt = (message.body or b"")[:EXCERPT_BYTES].decode(errors="ignore")
    ellipsis = "…" if message.size > EXCERPT_BYTES else ""
    role = (first_value(message.meta, "role") or "unknown")[:EXCERPT_BYTES]
    return f"**{_one_line(role)}**: {_one_line(excerpt)}{ellipsis}"


def _one_line(text: str) -> str:
    """Collapse whitespace, so that no message can forge another message's line."""
    return " ".join(text.split())
