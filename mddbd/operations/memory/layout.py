"""Where memory is kept, and how it is filed."""

import re
import secrets
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated

from pydantic import Field

from mddbd.operations.documents.reading import get_document
from mddbd.operations.fields import Mark, MetaField
from mddbd.operations.operation import Scope
from mddbd.operations.views import DocumentView, page_of_views
from storage.documents import Address, Document, Meta, check_name
from storage.engines.engine import Reader
from storage.errors import Invalid, NotFound
from storage.reading import conversations
from storage.reading.reads import DocumentReader, Selection
from storage.writes import Outcome, Put, Times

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


def require_read(collection: str, scope: Scope) -> None:
    """For a collection that an operation uses besides its request's own."""
    get_document.permit(scope.caller, collection)


async def find_session(session_id: str, documents: DocumentReader) -> Document:
    check_name("key", session_id)
    try:
        return await documents.get(Address(SESSIONS, session_id, LANG), with_body=False)
    except NotFound:
        raise NotFound(
            f"session not found: {session_id!r} may have expired, so list the sessions or start one"
        ) from None


async def append(
    collection: str, session: Document, text: str, meta: Meta, scope: Scope
) -> Outcome:
    """Add a document that sorts after the session's others, and expires with it."""
    prefix = f"{session.key}/"

    async def compose(transaction: Reader) -> list[Put]:
        place = int(scope.store.options.clock() * 1e9)
        # Chosen inside the transaction and past the last, so that no clock decides the order.
        last = await conversations.last_key(transaction, collection, f"{prefix}0", f"{prefix}:")
        if digits := _PLACE.match(last or "", len(prefix)):
            place = max(place, int(digits[0].ljust(_PLACE_DIGITS, "0")) + 1)
        key = f"{prefix}{place:0{_PLACE_DIGITS}}-{secrets.token_hex(12)}"
        times = Times(expires_at=session.expires_at)
        return [Put(Address(collection, key, LANG), text.encode(), meta, times=times)]

    [outcome] = await scope.store.write_together(collection, compose, scope.caller.author)
    return outcome


async def with_texts(
    messages: Sequence[Document], budget: int | None, scope: Scope
) -> list[DocumentView]:
    """The first has its text whatever the budget, so that a tool can show how it begins."""
    if budget is not None and messages:
        budget = max(budget, messages[0].size)
    return await page_of_views(
        messages, scope, include_content=True, content_budget=budget, meta_names=None
    )
