"""Summing a session up, without a model."""

from collections.abc import Sequence
from itertools import accumulate, groupby
from typing import ClassVar

from pydantic import Field

from mddbd.operations.memory import layout
from mddbd.operations.memory.layout import Label, SessionId, first
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from storage.documents import Document
from storage.errors import Invalid
from storage.reading.reads import Sort

MAX_MESSAGES = 500
OPENING_BYTES = 200
_READ_BYTES = 4 * 1024 * 1024


class Summarize(Request):
    collection: ClassVar[str] = layout.SUMMARIES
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
async def summarize_memory_session(request: Summarize, scope: Scope) -> Summary:
    """Store a short transcript of a session: the opening of each message."""
    layout.require_read(layout.SESSIONS, scope)
    layout.require_read(layout.MESSAGES, scope)
    documents = scope.store.documents
    session = await layout.find_session(request.session_id, documents)
    user_id = first(session.meta, "userId")
    if request.user_id not in (None, user_id):
        raise Invalid(f"the session is not that of {request.user_id!r}: leave the user out")
    selection = layout.messages_of(session.key)
    latest = await documents.page(
        selection, Sort.KEY, ascending=False, limit=MAX_MESSAGES, offset=0
    )
    if not (lines := await _lines(latest[::-1], scope)):
        raise Invalid("the session has no messages to summarize: add some first")
    warnings = []
    if len(latest) == MAX_MESSAGES and (total := await documents.count(selection)) > MAX_MESSAGES:
        warnings.append(f"only the last {MAX_MESSAGES} of {total:,} messages are in it")
    text = "\n\n".join([f"# Summary of {_one_line(session.title)}", *warnings, *lines]) + "\n"
    meta = layout.as_meta(
        type="summary",
        sessionId=session.key,
        userId=user_id,
        timestamp=str(int(scope.store.options.clock())),
        messages=str(len(lines)),
    )
    stored = (await layout.append(layout.SUMMARIES, session, text, meta, scope)).document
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


async def _lines(messages: Sequence[Document], scope: Scope) -> list[str]:
    """Texts are read a few at a time, since each may be as large as any document."""
    lines: list[str] = []
    totals = zip(messages, accumulate(each.size for each in messages), strict=True)
    for _, some in groupby(totals, lambda pair: pair[1] // _READ_BYTES):
        lines += map(_line, await scope.store.documents.by_number(each.number for each, _ in some))
    return lines


def _line(message: Document) -> str:
    opening = (message.body or b"")[:OPENING_BYTES].decode(errors="ignore")
    cut = "…" if message.size > OPENING_BYTES else ""
    role = (first(message.meta, "role") or "unknown")[:OPENING_BYTES]
    return f"**{_one_line(role)}**: {_one_line(opening)}{cut}"


def _one_line(text: str) -> str:
    """So that no message can pass for another's line."""
    return " ".join(text.split())
