"""Adding a session's messages, and reading them in order."""

from typing import ClassVar

from pydantic import Field

from mddbd.operations.documents.writing import warnings_of
from mddbd.operations.fields import ContentBudget, Limit, Offset
from mddbd.operations.memory import layout
from mddbd.operations.memory.layout import OwnMeta, Role, SessionId
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from mddbd.operations.views import DocumentView, check_page_size
from storage.reading.reads import Sort


class AddMessage(Request):
    collection: ClassVar[str] = layout.MESSAGES
    session_id: SessionId
    role: Role = Field(strict=False, description="Who said it.")
    content: str = Field(min_length=1, description="What was said.")
    meta: OwnMeta = {}


class GetHistory(Request):
    collection: ClassVar[str] = layout.MESSAGES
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
async def add_memory_message(request: AddMessage, scope: Scope) -> MessageAdded:
    """Add a message to the end of a session."""
    layout.require_read(layout.SESSIONS, scope)
    session = await layout.find_session(request.session_id, scope.store.documents)
    meta = layout.filed(
        request.meta,
        type="message",
        sessionId=session.key,
        userId=layout.first(session.meta, "userId") or "",
        role=request.role.value,
        timestamp=str(int(scope.store.options.clock())),
    )
    outcome = await layout.append(layout.MESSAGES, session, request.content, meta, scope)
    return MessageAdded(
        message_id=outcome.document.id,
        session_id=session.key,
        role=request.role,
        created_at=outcome.document.added_at,
        embedded=scope.embeddings.index is not None,
        warnings=warnings_of(outcome),
    )


@operation(Access.READ)
async def get_memory_history(request: GetHistory, scope: Scope) -> History:
    """List a session's messages, oldest first."""
    check_page_size(request.limit, scope)
    documents, selection = scope.store.documents, layout.messages_of(request.session_id)
    page = await documents.page(
        selection, Sort.KEY, ascending=True, limit=request.limit, offset=request.offset
    )
    total = await documents.count(selection)
    if not total and scope.caller.rights.may_read(layout.SESSIONS):
        await layout.find_session(request.session_id, documents)
    views = await layout.with_texts(page, request.content_budget, scope)
    return History(session_id=request.session_id, messages=views, total=total)
