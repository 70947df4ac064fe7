"""Writing one document."""

from typing import Annotated, Literal

from pydantic import Field

from mddbd.operations.fields import DocumentRequest, ExpectedRevision, MetaField, Ttl, lifetime
from mddbd.operations.lookups import with_a_way_out
from mddbd.operations.operation import Access, Result, Scope, operation
from mddbd.operations.views import DocumentView
from storage.documents import ChangeKind
from storage.errors import Invalid, NotFound
from storage.writes import KEEP, Delete, Outcome, Put, Retime, Update, Write, all_made

_Meta = Annotated[MetaField, Field(description="Names and values to file it under.")]


class AddDocument(DocumentRequest):
    content_md: str | None = Field(
        None, description="The whole Markdown text. Front matter becomes meta."
    )
    meta: _Meta = {}
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None


class UpdateDocument(DocumentRequest):
    content_md: str | None = Field(None, description="Replaces the whole text.")
    meta: MetaField | None = Field(
        None, description="Replaces all meta that does not come from front matter."
    )
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None


class SetTtl(DocumentRequest):
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None


class DeleteDocument(DocumentRequest):
    purge: bool = Field(False, description="Erase its history too, for good.")
    expected_revision: ExpectedRevision = None


class Written(DocumentView):
    replaced: bool | None = None
    """True if adding the document replaced one that existed. That one stays in its revisions."""
    warnings: list[str] | None


class Deleted(Result):
    status: Literal["deleted"] = "deleted"
    collection: str
    key: str
    lang: str


@operation(Access.WRITE_ONLY)
async def add_document(request: AddDocument, scope: Scope) -> Written:
    """Add a document, or replace the whole of one that exists."""
    put = Put(
        request.address,
        (request.content_md or "").encode(),
        request.meta,
        lifetime(request.ttl),
        request.expected_revision,
        text_omitted=request.content_md is None,
    )
    outcome = await write_one(put, scope)
    return Written.of(outcome.document, replaced=replaced(outcome), warnings=warnings_of(outcome))


@operation(Access.WRITE)
async def update_document(request: UpdateDocument, scope: Scope) -> Written:
    """Replace a document's text, meta or TTL. What is left out stays as it is."""
    if request.content_md is None and request.meta is None and request.ttl is None:
        raise Invalid("no fields to update: give the content, meta or ttl")
    update = Update(
        request.address,
        KEEP if request.content_md is None else request.content_md.encode(),
        KEEP if request.meta is None else request.meta,
        KEEP if request.ttl is None else lifetime(request.ttl),
        request.expected_revision,
    )
    return written(await write_one(update, scope))


@operation(Access.WRITE)
async def set_ttl(request: SetTtl, scope: Scope) -> Written:
    """Set or clear a document's expiry, without making a revision."""
    retime = Retime(request.address, lifetime(request.ttl), request.expected_revision)
    return written(await write_one(retime, scope))


@operation(Access.WRITE_ONLY)
async def delete_document(request: DeleteDocument, scope: Scope) -> Deleted:
    """Delete a document."""
    outcome = await write_one(
        Delete(request.address, request.purge, request.expected_revision), scope
    )
    return Deleted(collection=request.collection, key=request.key, lang=outcome.document.lang)


async def write_one(write: Write, scope: Scope) -> Outcome:
    try:
        outcome = await scope.store.write_one(write, scope.caller.author)
    except NotFound as missing:
        raise await with_a_way_out(missing, write.address, scope) from None
    return outcome


async def earlier_attempt(scope: Scope) -> Outcome | None:
    """For an operation that reads before it writes, and would be misled by its own write."""
    outcomes = await scope.store.already_made(scope.caller.author)
    return all_made(outcomes)[0] if outcomes else None


def written(outcome: Outcome) -> Written:
    return Written.of(outcome.document, warnings=warnings_of(outcome))


def replaced(outcome: Outcome) -> bool | None:
    return outcome.kind is ChangeKind.UPDATED or None


def warnings_of(outcome: Outcome) -> list[str] | None:
    return [f"{outcome.document.key}: {outcome.warning}"] if outcome.warning else None
