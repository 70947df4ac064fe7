"""How memory is stored: its collections, the keys and meta of its records, and their lookup."""

import re
import secrets
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from mddbd.operations.base import FieldMark, OperationContext
from mddbd.operations.documents.read import get_document
from mddbd.operations.fields import (
    DocumentView,
    load_views,
)
from storage.db.engine import Reader
from storage.documents import Document, DocumentRef, Meta, Put, Timestamps, WriteResult, check_name
from storage.errors import NotFound
from storage.read import aggregates
from storage.read.documents import DocumentReader
from storage.read.selection import Selection

SESSIONS = "memory_sessions"
MESSAGES = "memory_messages"
SUMMARIES = "memory_summaries"
LANG = "en"

MAX_LABEL_LENGTH = 500
_SEQUENCE_DIGITS = 20
_SEQUENCE = re.compile(rf"[0-9]{{1,{_SEQUENCE_DIGITS}}}")


class MessageRole(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"
    SYSTEM = "system"
    TOOL = "tool"


Label = Annotated[str | None, FieldMark.BLANK_IS_ABSENT, Field(max_length=MAX_LABEL_LENGTH)]
SessionId = Annotated[
    str, Field(min_length=1, max_length=MAX_LABEL_LENGTH, description="The session's id.")
]


def first_value(meta: Meta, name: str) -> str | None:
    """Return the first value of a meta field, if any."""
    return next(iter(meta.get(name, ())), None)


def to_meta(**values: str | None) -> Meta:
    return {name: [value] for name, value in values.items() if value is not None}


def select_messages(session_id: str) -> Selection:
    return Selection([MESSAGES], key_prefix=f"{session_id}/")


def require_read(collection: str, context: OperationContext) -> None:
    """Check read access to a collection that an operation uses besides its request's own."""
    get_document.check_access(context.caller, collection)


async def get_session(session_id: str, documents: DocumentReader) -> Document:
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


async def load_with_text(
    messages: Sequence[Document], budget: int | None, context: OperationContext
) -> list[DocumentView]:
    """Load messages' text. The first ignores the budget, so a tool can show how it begins."""
    if budget is not None and messages:
        budget = max(budget, messages[0].size)
    return await load_views(
        messages, context, include_content=True, content_budget=budget, meta_names=None
    )
