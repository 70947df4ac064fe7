"""Starting and listing sessions."""

import secrets
from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import Field

from mddbd.operations.documents.writing import write_one
from mddbd.operations.fields import Limit, Mark, Offset, Ttl
from mddbd.operations.memory import layout
from mddbd.operations.memory.layout import Label, OwnMeta, first
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from mddbd.operations.views import check_page_size
from storage.documents import Address, Document
from storage.reading import conversations
from storage.reading.reads import Selection
from storage.writes import Put

DEFAULT_TTL = 30 * 86400


class StartSession(Request):
    collection: ClassVar[str] = layout.SESSIONS
    user_id: str = Field(
        min_length=1, max_length=layout.MAX_LABEL_LENGTH, description="Whose memory it is."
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
    collection: ClassVar[str] = layout.SESSIONS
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
async def start_memory_session(request: StartSession, scope: Scope) -> Session:
    """Start a session, to which messages can be added."""
    session_id = secrets.token_hex(16)
    title = request.title or f"Session {session_id[:8]}"
    meta = layout.filed(
        request.meta,
        type="session",
        userId=request.user_id,
        status="active",
        scenario=request.scenario,
        title=title,
    )
    address = Address(layout.SESSIONS, session_id, layout.LANG)
    outcome = await write_one(Put(address, f"# {title}\n".encode(), meta, request.ttl), scope)
    return _session(outcome.document)


@operation(Access.READ)
async def list_memory_sessions(request: ListSessions, scope: Scope) -> Sessions:
    """List sessions, newest first, with how many messages each has."""
    layout.require_read(layout.MESSAGES, scope)
    check_page_size(request.limit, scope)
    wanted = layout.as_meta(userId=request.user_id, scenario=request.scenario)
    selection = Selection([layout.SESSIONS], wanted)
    page = await conversations.page(
        scope.store.reader,
        scope.store.documents,
        selection,
        layout.MESSAGES,
        by_activity=request.sort is SessionSort.UPDATED_AT,
        ascending=request.asc,
        limit=request.limit,
        offset=request.offset,
    )
    sessions = [
        ListedSession(**dict(_session(head)), updated_at=updated_at, message_count=count)
        for head, count, updated_at in page
    ]
    return Sessions(sessions=sessions, total=await scope.store.documents.count(selection))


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
