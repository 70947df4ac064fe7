"""Summaries of memory sessions, made without a model."""

from collections.abc import Sequence
from typing import ClassVar

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Request, Result, operation
from mddbd.operations.memory.records import (
    MESSAGES,
    SESSIONS,
    SUMMARIES,
    Label,
    SessionId,
    append,
    first_value,
    get_session,
    require_read,
    select_messages,
    to_meta,
)
from storage.concurrency import batched
from storage.documents import Document
from storage.errors import Invalid
from storage.read.documents import DocumentSort

MAX_MESSAGES = 500
EXCERPT_BYTES = 200
_READ_BYTES = 4 * 1024 * 1024


class SummarizeMemorySession(Request):
    collection: ClassVar[str] = SUMMARIES
    session_id: SessionId
    user_id: Label = Field(None, description="Fail unless the session is this user's.")


class MemorySummary(Result):
    summary_id: str
    key: str
    session_id: str
    summary: str
    created_at: int
    messages: int
    warnings: list[str] | None


@operation(Access.WRITE_ONLY)
async def summarize_memory_session(
    request: SummarizeMemorySession, context: OperationContext
) -> MemorySummary:
    """Store a short transcript of a session: the start of each message."""
    require_read(SESSIONS, context)
    require_read(MESSAGES, context)
    documents = context.store.documents
    session = await get_session(request.session_id, documents)
    user_id = first_value(session.meta, "userId")
    if request.user_id not in (None, user_id):
        raise Invalid(f"the session is not that of {request.user_id!r}: leave the user out")
    selection = select_messages(session.key)
    latest = await documents.list_documents(
        selection, DocumentSort.KEY, ascending=False, limit=MAX_MESSAGES, offset=0
    )
    if not (lines := await _summarize_messages(latest[::-1], context)):
        raise Invalid("the session has no messages to summarize: add some first")
    warnings = []
    if len(latest) == MAX_MESSAGES and (total := await documents.count(selection)) > MAX_MESSAGES:
        warnings.append(f"only the last {MAX_MESSAGES} of {total:,} messages are in it")
    text = "\n\n".join([f"# Summary of {_one_line(session.title)}", *warnings, *lines]) + "\n"
    meta = to_meta(
        type="summary",
        sessionId=session.key,
        userId=user_id,
        timestamp=str(int(context.store.options.clock())),
        messages=str(len(lines)),
    )
    stored = (await append(SUMMARIES, session, text, meta, context)).document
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
