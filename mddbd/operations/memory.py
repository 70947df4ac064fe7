"""Where memory is kept, and how it is filed.

Starting and listing sessions.

Adding a session's messages, and reading them in order.

Searching what was said.

Summing a session up, without a model.
"""

import re
import secrets
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any, ClassVar, NamedTuple

from pydantic import Field

from mddbd.operations.base import (
    Access,
    Mark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.documents.read import get_document
from mddbd.operations.documents.write import warnings_of, write_one
from mddbd.operations.fields import (
    ContentBudget,
    DocumentView,
    FilterMeta,
    IncludeContent,
    Limit,
    MetaField,
    Offset,
    Ttl,
    page_of_views,
)
from mddbd.operations.fulltext import FullTextSearch, check_query, full_text_search
from mddbd.operations.semantic import hybrid
from mddbd.operations.semantic.search import (
    Threshold,
    TopK,
    VectorSearch,
    check_depth,
    vector_search,
)
from storage.concurrency import batched
from storage.db.engine import Reader
from storage.documents import Document, DocumentRef, Meta, Put, Times, WriteResult, check_name
from storage.errors import Failure, Invalid, NotFound
from storage.read import aggregates
from storage.read.documents import DocumentReader, Selection, Sort

SESSIONS = "memory_sessions"
MESSAGES = "memory_messages"
SUMMARIES = "memory_summaries"
LANG = "en"

MAX_LABEL_LENGTH = 500
_PLACE_DIGITS = 20
_PLACE = re.compile(rf"[0-9]{{1,{_PLACE_DIGITS}}}")


class Role(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    SYSTEM = "system"
    TOOL = "tool"


Label = Annotated[str | None, Mark.BLANK_IS_ABSENT, Field(max_length=MAX_LABEL_LENGTH)]
SessionId = Annotated[
    str, Field(min_length=1, max_length=MAX_LABEL_LENGTH, description="The session's id.")
]
OwnMeta = Annotated[MetaField, Field(description="Names and values of your own.")]


def first(meta: Meta, name: str) -> str | None:
    return next(iter(meta.get(name, ())), None)


def as_meta(**values: str | None) -> Meta:
    return {name: [value] for name, value in values.items() if value is not None}


def filed(own: Meta, **bookkeeping: str | None) -> Meta:
    """The caller's meta and memory's. A name that is None here is reserved all the same."""
    if taken := [name for name in bookkeeping if name in own]:
        raise Invalid(f"meta must not have the name {taken[0]!r}, which memory sets: rename it")
    return own | as_meta(**bookkeeping)


def messages_of(session_id: str) -> Selection:
    return Selection([MESSAGES], key_prefix=f"{session_id}/")


def require_read(collection: str, context: OperationContext) -> None:
    """For a collection that an operation uses besides its request's own."""
    get_document.permit(context.caller, collection)


async def find_session(session_id: str, documents: DocumentReader) -> Document:
    check_name("key", session_id)
    try:
        return await documents.get(DocumentRef(SESSIONS, session_id, LANG), with_body=False)
    except NotFound:
        raise NotFound(
            f"session not found: {session_id!r} may have expired, so list the sessions or start one"
        ) from None


async def append(
    collection: str, session: Document, text: str, meta: Meta, context: OperationContext
) -> WriteResult:
    """Add a document that sorts after the session's others, and expires with it."""
    prefix = f"{session.key}/"

    async def compose(transaction: Reader) -> list[Put]:
        place = int(context.store.options.clock() * 1e9)
        # Chosen inside the transaction and past the last, so that no clock decides the order.
        last = await aggregates.last_key(transaction, collection, f"{prefix}0", f"{prefix}:")
        if digits := _PLACE.match(last or "", len(prefix)):
            place = max(place, int(digits[0].ljust(_PLACE_DIGITS, "0")) + 1)
        key = f"{prefix}{place:0{_PLACE_DIGITS}}-{secrets.token_hex(12)}"
        times = Times(expires_at=session.expires_at)
        return [Put(DocumentRef(collection, key, LANG), text.encode(), meta, times=times)]

    [outcome] = await context.store.write_together(collection, compose, context.caller.author)
    return outcome


async def with_texts(
    messages: Sequence[Document], budget: int | None, context: OperationContext
) -> list[DocumentView]:
    """The first has its text whatever the budget, so that a tool can show how it begins."""
    if budget is not None and messages:
        budget = max(budget, messages[0].size)
    return await page_of_views(
        messages, context, include_content=True, content_budget=budget, meta_names=None
    )


DEFAULT_TTL = 30 * 86400


class StartSession(Request):
    collection: ClassVar[str] = SESSIONS
    user_id: str = Field(
        min_length=1, max_length=MAX_LABEL_LENGTH, description="Whose memory it is."
    )
    scenario: Label = Field(None, description="What kind of conversation it is.")
    title: Label = Field(None, description="A name for it.")
    meta: OwnMeta = {}
    ttl: Annotated[Ttl, Mark.BLANK_IS_ABSENT] = Field(
        DEFAULT_TTL, description="Seconds until it expires, with its messages and summaries."
    )


class SessionSort(StrEnum):
    CREATED_AT = "createdAt"
    UPDATED_AT = "updatedAt"


class ListSessions(Request):
    collection: ClassVar[str] = SESSIONS
    user_id: Label = Field(None, description="Keep this user's.")
    scenario: Label = Field(None, description="Keep those of this scenario.")
    limit: Limit = 50
    offset: Offset = 0
    sort: Annotated[SessionSort, Mark.BLANK_IS_ABSENT] = Field(
        SessionSort.CREATED_AT, strict=False, description="A new message counts as an update."
    )
    asc: bool = Field(False, description="Oldest first.")


class Session(Result):
    session_id: str
    user_id: str | None
    scenario: str | None
    title: str
    status: str | None
    created_at: int
    expires_at: int | None


class ListedSession(Session):
    updated_at: int
    message_count: int


class Sessions(Result):
    sessions: list[ListedSession]
    total: int


@operation(Access.WRITE_ONLY)
async def start_memory_session(request: StartSession, context: OperationContext) -> Session:
    """Start a session, to which messages can be added."""
    session_id = secrets.token_hex(16)
    title = request.title or f"Session {session_id[:8]}"
    meta = filed(
        request.meta,
        type="session",
        userId=request.user_id,
        status="active",
        scenario=request.scenario,
        title=title,
    )
    address = DocumentRef(SESSIONS, session_id, LANG)
    outcome = await write_one(Put(address, f"# {title}\n".encode(), meta, request.ttl), context)
    return _session(outcome.document)


@operation(Access.READ)
async def list_memory_sessions(request: ListSessions, context: OperationContext) -> Sessions:
    """List sessions, newest first, with how many messages each has."""
    require_read(MESSAGES, context)
    wanted = as_meta(userId=request.user_id, scenario=request.scenario)
    selection = Selection([SESSIONS], wanted)
    page = await aggregates.page(
        context.store.reader,
        context.store.documents,
        selection,
        MESSAGES,
        by_activity=request.sort is SessionSort.UPDATED_AT,
        ascending=request.asc,
        limit=request.limit,
        offset=request.offset,
    )
    sessions = [
        ListedSession(**dict(_session(head)), updated_at=updated_at, message_count=count)
        for head, count, updated_at in page
    ]
    return Sessions(sessions=sessions, total=await context.store.documents.count(selection))


def _session(document: Document) -> Session:
    return Session(
        session_id=document.key,
        user_id=first(document.meta, "userId"),
        scenario=first(document.meta, "scenario"),
        title=document.title,
        status=first(document.meta, "status"),
        created_at=document.added_at,
        expires_at=document.expires_at,
    )


class AddMessage(Request):
    collection: ClassVar[str] = MESSAGES
    session_id: SessionId
    role: Role = Field(strict=False, description="Who said it.")
    content: str = Field(min_length=1, description="What was said.")
    meta: OwnMeta = {}


class GetHistory(Request):
    collection: ClassVar[str] = MESSAGES
    session_id: SessionId
    limit: Limit = 100
    offset: Offset = 0
    content_budget: ContentBudget = None


class MessageAdded(Result):
    message_id: str
    session_id: str
    role: Role
    created_at: int
    embedded: bool
    """Whether a provider is set, and so will embed it in the background."""
    warnings: list[str] | None


class History(Result):
    session_id: str
    messages: list[DocumentView]
    total: int


@operation(Access.WRITE_ONLY)
async def add_memory_message(request: AddMessage, context: OperationContext) -> MessageAdded:
    """Add a message to the end of a session."""
    require_read(SESSIONS, context)
    session = await find_session(request.session_id, context.store.documents)
    meta = filed(
        request.meta,
        type="message",
        sessionId=session.key,
        userId=first(session.meta, "userId") or "",
        role=request.role.value,
        timestamp=str(int(context.store.options.clock())),
    )
    outcome = await append(MESSAGES, session, request.content, meta, context)
    return MessageAdded(
        message_id=outcome.document.id,
        session_id=session.key,
        role=request.role,
        created_at=outcome.document.added_at,
        embedded=context.embeddings.index is not None,
        warnings=warnings_of(outcome),
    )


@operation(Access.READ)
async def get_memory_history(request: GetHistory, context: OperationContext) -> History:
    """List a session's messages, oldest first."""
    documents, selection = context.store.documents, messages_of(request.session_id)
    page = await documents.page(
        selection, Sort.KEY, ascending=True, limit=request.limit, offset=request.offset
    )
    total = await documents.count(selection)
    if not total and context.caller.rights.may_read(SESSIONS):
        await find_session(request.session_id, documents)
    views = await with_texts(page, request.content_budget, context)
    return History(session_id=request.session_id, messages=views, total=total)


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
    collection: ClassVar[str] = MESSAGES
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
async def recall_memory(request: Recall, context: OperationContext) -> Recalled:
    """Find messages by their words and their meaning. Without a model, by words."""
    check_depth(request.offset, request.top_k, context)
    check_query(request.query, context)
    found = await _search(request, context)
    wanted = list(found.scores)[request.offset :]
    messages = await context.store.documents.at_revisions(wanted, with_body=False)
    if request.include_content:
        views = await with_texts(messages, request.content_budget, context)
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


async def _search(request: Recall, context: OperationContext) -> _Found:
    depth, warnings = request.offset + request.top_k, []
    wanted: dict[str, Any] = {
        "collection": MESSAGES,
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
            context,
        )
        scores = {hit.document.revision: hit.combined_score for hit in both.results}
        used = RecallStrategy.HYBRID if both.vector_algorithm else RecallStrategy.KEYWORD
        return _Found(used, scores, both.warnings, both.suggestion)
    if request.strategy is RecallStrategy.SEMANTIC:
        try:
            near = await vector_search.perform(VectorSearch(**wanted, **nearness), context)
        except Failure as failure:
            warnings.append(f"searched by words alone, since {failure}")
        else:
            scores = {hit.document.revision: hit.score for hit in near.results}
            return _Found(RecallStrategy.SEMANTIC, scores, near.warnings)
    hits = await full_text_search.perform(
        FullTextSearch(**wanted, **_WORD_OPTIONS, limit=depth), context
    )
    scores = {hit.document.revision: hit.score for hit in hits.results}
    return _Found(RecallStrategy.KEYWORD, scores, warnings + (hits.warnings or []), hits.suggestion)


def _filter(request: Recall) -> dict[str, list[str]]:
    role = request.role and request.role.value
    named = as_meta(userId=request.user_id, sessionId=request.session_id, role=role)
    if twice := [name for name in named if name in request.filter_meta]:
        raise Invalid(f"{twice[0]} is given twice: take it out of the filter on meta")
    return request.filter_meta | named


MAX_MESSAGES = 500
OPENING_BYTES = 200
_READ_BYTES = 4 * 1024 * 1024


class Summarize(Request):
    collection: ClassVar[str] = SUMMARIES
    session_id: SessionId
    user_id: Label = Field(None, description="Fail unless the session is this user's.")


class Summary(Result):
    summary_id: str
    key: str
    session_id: str
    summary: str
    created_at: int
    messages: int
    warnings: list[str] | None


@operation(Access.WRITE_ONLY)
async def summarize_memory_session(request: Summarize, context: OperationContext) -> Summary:
    """Store a short transcript of a session: the opening of each message."""
    require_read(SESSIONS, context)
    require_read(MESSAGES, context)
    documents = context.store.documents
    session = await find_session(request.session_id, documents)
    user_id = first(session.meta, "userId")
    if request.user_id not in (None, user_id):
        raise Invalid(f"the session is not that of {request.user_id!r}: leave the user out")
    selection = messages_of(session.key)
    latest = await documents.page(
        selection, Sort.KEY, ascending=False, limit=MAX_MESSAGES, offset=0
    )
    if not (lines := await _lines(latest[::-1], context)):
        raise Invalid("the session has no messages to summarize: add some first")
    warnings = []
    if len(latest) == MAX_MESSAGES and (total := await documents.count(selection)) > MAX_MESSAGES:
        warnings.append(f"only the last {MAX_MESSAGES} of {total:,} messages are in it")
    text = "\n\n".join([f"# Summary of {_one_line(session.title)}", *warnings, *lines]) + "\n"
    meta = as_meta(
        type="summary",
        sessionId=session.key,
        userId=user_id,
        timestamp=str(int(context.store.options.clock())),
        messages=str(len(lines)),
    )
    stored = (await append(SUMMARIES, session, text, meta, context)).document
    # From what is stored, which for a request that was sent again may have fewer messages.
    return Summary(
        summary_id=stored.id,
        key=stored.key,
        session_id=session.key,
        summary=(stored.body or b"").decode(),
        created_at=stored.added_at,
        messages=int(stored.meta["messages"][0]),
        warnings=warnings or None,
    )


async def _lines(messages: Sequence[Document], context: OperationContext) -> list[str]:
    """Texts are read a few at a time, since each may be as large as any document."""
    lines: list[str] = []
    for batch in batched(messages, lambda message: message.size, _READ_BYTES):
        numbers = [message.number for message in batch]
        lines += map(_line, await context.store.documents.by_number(numbers))
    return lines


def _line(message: Document) -> str:
    opening = (message.body or b"")[:OPENING_BYTES].decode(errors="ignore")
    cut = "…" if message.size > OPENING_BYTES else ""
    role = (first(message.meta, "role") or "unknown")[:OPENING_BYTES]
    return f"**{_one_line(role)}**: {_one_line(opening)}{cut}"


def _one_line(text: str) -> str:
    """So that no message can pass for another's line."""
    return " ".join(text.split())
