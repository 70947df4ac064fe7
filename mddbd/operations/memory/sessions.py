"""Starting and listing memory sessions, and adding and listing their messages."""

import secrets
from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.documents.write import format_warnings, write_one
from mddbd.operations.fields import (
    ContentBudget,
    DocumentView,
    MetaField,
    Offset,
    Ttl,
)
from mddbd.operations.memory.records import (
    LANG,
    MAX_LABEL_LENGTH,
    MESSAGES,
    SESSIONS,
    Label,
    MessageRole,
    SessionId,
    append,
    first_value,
    get_session,
    load_with_text,
    require_read,
    select_messages,
    to_meta,
)
from mddbd.operations.paging import CappedPage, SearchLimit, cap_limit
from storage.documents import Document, DocumentRef, Meta, Put
from storage.errors import Invalid
from storage.read import aggregates
from storage.read.documents import DocumentSort
from storage.read.selection import Selection

DEFAULT_TTL = 30 * 86400
_CustomMeta = Annotated[MetaField, Field(description="Your own meta names and values.")]


class StartMemorySession(Request):
    collection: ClassVar[str] = SESSIONS
    user_id: str = Field(
        min_length=1,
        max_length=MAX_LABEL_LENGTH,
        description="The user whom the memory belongs to.",
    )
    scenario: Label = Field(None, description="The kind of conversation.")
    title: Label = Field(None, description="The session's title.")
    meta: _CustomMeta = {}
    ttl: Annotated[Ttl, FieldMark.BLANK_IS_ABSENT] = Field(
        DEFAULT_TTL, description="Seconds until it expires, with its messages and summaries."
    )


class MemorySessionSort(StrEnum):
    CREATED_AT = "createdAt"
    UPDATED_AT = "updatedAt"


class ListMemorySessions(Request):
    collection: ClassVar[str] = SESSIONS
    user_id: Label = Field(None, description="Keep this user's sessions.")
    scenario: Label = Field(None, description="Keep sessions of this scenario.")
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
    session_id: SessionId
    role: MessageRole = Field(strict=False, description="The speaker's role.")
    content: str = Field(min_length=1, description="The message's text.")
    meta: _CustomMeta = {}


class GetMemoryHistory(Request):
    collection: ClassVar[str] = MESSAGES
    session_id: SessionId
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
    require_read(MESSAGES, context)
    request, cap = cap_limit(request, "limit", context)
    filter_meta = to_meta(userId=request.user_id, scenario=request.scenario)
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
    require_read(SESSIONS, context)
    session = await get_session(request.session_id, context.store.documents)
    meta = _merge_meta(
        request.meta,
        type="message",
        sessionId=session.key,
        userId=first_value(session.meta, "userId") or "",
        role=request.role.value,
        timestamp=str(int(context.store.options.clock())),
    )
    result = await append(MESSAGES, session, request.content, meta, context)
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
    documents, selection = context.store.documents, select_messages(request.session_id)
    page = await documents.list_documents(
        selection, DocumentSort.KEY, ascending=True, limit=request.limit, offset=request.offset
    )
    total = await documents.count(selection)
    if not total and context.caller.rights.may_read(SESSIONS):
        await get_session(request.session_id, documents)
    views = await load_with_text(page, request.content_budget, context)
    return MemoryHistory(
        session_id=request.session_id,
        messages=views,
        total=total,
        limit=cap.limit,
        limit_capped=cap.limit_capped,
    )


def _merge_meta(custom: Meta, **reserved: str | None) -> Meta:
    """Merge the caller's meta with memory's own. A name is reserved even if its value is None."""
    if taken := [name for name in reserved if name in custom]:
        raise Invalid(f"meta must not have the name {taken[0]!r}, which memory sets: rename it")
    return custom | to_meta(**reserved)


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
