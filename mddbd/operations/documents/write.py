"""Writing one document.

Writing many documents in one commit. The good ones go in though others fail.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Request, Result, operation
from mddbd.operations.fields import (
    Collection,
    DocumentRequest,
    DocumentView,
    ExpectedRevision,
    Key,
    Lang,
    MetaField,
    Ttl,
    check_batch_size,
    lifetime,
    without_effect,
)
from mddbd.operations.hints import with_suggestion
from storage.concurrency import map_cooperatively
from storage.documents import (
    KEEP,
    ChangeKind,
    Delete,
    DocumentRef,
    Put,
    SetExpiry,
    Update,
    Write,
    WriteResult,
    all_made,
    check_name,
)
from storage.errors import Failure, Invalid, NotFound, Watched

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
async def add_document(request: AddDocument, context: OperationContext) -> Written:
    """Add a document, or replace the whole of one that exists."""
    put = Put(
        request.address,
        (request.content_md or "").encode(),
        request.meta,
        lifetime(request.ttl),
        request.expected_revision,
        text_omitted=request.content_md is None,
    )
    outcome = await write_one(put, context)
    return Written.of(outcome.document, replaced=replaced(outcome), warnings=warnings_of(outcome))


@operation(Access.WRITE)
async def update_document(request: UpdateDocument, context: OperationContext) -> Written:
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
    return written(await write_one(update, context))


@operation(Access.WRITE)
async def set_ttl(request: SetTtl, context: OperationContext) -> Written:
    """Set or clear a document's expiry, without making a revision."""
    retime = SetExpiry(request.address, lifetime(request.ttl), request.expected_revision)
    return written(await write_one(retime, context))


@operation(Access.WRITE_ONLY)
async def delete_document(request: DeleteDocument, context: OperationContext) -> Deleted:
    """Delete a document."""
    outcome = await write_one(
        Delete(request.address, request.purge, request.expected_revision), context
    )
    return Deleted(collection=request.collection, key=request.key, lang=outcome.document.lang)


async def write_one(write: Write, context: OperationContext) -> WriteResult:
    try:
        outcome = await context.store.write_one(write, context.caller.author)
    except NotFound as missing:
        raise await with_suggestion(missing, write.address, context) from None
    return outcome


async def earlier_attempt(context: OperationContext) -> WriteResult | None:
    """For an operation that reads before it writes, and would be misled by its own write."""
    outcomes = await context.store.already_made(context.caller.author)
    return all_made(outcomes)[0] if outcomes else None


def written(outcome: WriteResult) -> Written:
    return Written.of(outcome.document, warnings=warnings_of(outcome))


def replaced(outcome: WriteResult) -> bool | None:
    return outcome.kind is ChangeKind.UPDATED or None


def warnings_of(outcome: WriteResult) -> list[str] | None:
    return [f"{outcome.document.key}: {outcome.warning}"] if outcome.warning else None


_QUOTED_KEY_LENGTH = 200
_QUOTED_ERRORS = 5


class Item(Request):
    # A missing key fails its own item, and not the whole batch.
    key: Annotated[Key, Field(json_schema_extra={"x-required": True})] = ""
    lang: Lang = None
    expected_revision: ExpectedRevision = None


class NewItem(Item):
    content_md: str | None = Field(None, description="The whole Markdown text.")
    meta: MetaField = Field(default_factory=dict, description="Names and values to file it under.")
    ttl: Ttl = None
    save_revision: bool | None = Field(None, description="No effect: revisions are always saved.")


class AddBatch(Request):
    collection: Collection
    documents: list[NewItem] = Field(
        [], fail_fast=True, description="The documents to add or replace."
    )


class DeleteBatch(Request):
    collection: Collection
    documents: list[Item] = Field(fail_fast=True, description="The documents to delete.")
    purge: bool = Field(False, description="Erase their history too, for good.")


class BatchAdded(Result):
    added: int
    updated: int
    failed: int
    errors: list[str] | None
    warnings: list[str] | None


class BatchDeleted(Result):
    deleted: int
    not_found: int = Field(serialization_alias="not_found")
    failed: int
    errors: list[str]


@dataclass(frozen=True, slots=True)
class BatchSummary:
    """The counts and warnings of a batch's write results."""

    succeeded: int
    added: int
    updated: int
    unchanged: int
    failed: int
    warnings: list[str]
    """At most one warning per key, however often the batch wrote that key."""

    @classmethod
    def from_results(cls, results: Sequence[WriteResult | Failure]) -> Self:
        succeeded = [result for result in results if isinstance(result, WriteResult)]
        kinds = Counter(result.kind for result in succeeded)
        warnings = {result.document.key: result.warning for result in succeeded if result.warning}
        return cls(
            succeeded=len(succeeded),
            added=kinds[ChangeKind.ADDED],
            updated=kinds[ChangeKind.UPDATED],
            unchanged=kinds[None],
            failed=len(results) - len(succeeded),
            warnings=[f"{key}: {warning}" for key, warning in warnings.items()],
        )


@operation(Access.WRITE_ONLY)
async def add_batch(request: AddBatch, context: OperationContext) -> BatchAdded:
    """Add or replace many documents."""
    check_batch(request.collection, len(request.documents), context)
    puts = await map_cooperatively(partial(put_of, request.collection), request.documents)
    outcomes = await write_each(puts, context)
    errors = errors_of(puts, outcomes)
    if errors and len(errors) == len(puts):
        raise Invalid(f"all documents failed: {'; '.join(errors[:_QUOTED_ERRORS])}")
    summary = BatchSummary.from_results(outcomes)
    warnings = summary.warnings + batch_warnings(request.documents)
    return BatchAdded(
        added=summary.added,
        updated=summary.updated,
        failed=summary.failed,
        errors=errors or None,
        warnings=warnings or None,
    )


@operation(Access.WRITE_ONLY)
async def delete_batch(request: DeleteBatch, context: OperationContext) -> BatchDeleted:
    """Delete many documents."""
    check_batch(request.collection, len(request.documents), context)
    if not request.documents:
        raise Invalid("missing documents: list the keys to delete")
    deletes = [
        Delete(
            DocumentRef(request.collection, item.key, item.lang),
            request.purge,
            item.expected_revision,
        )
        for item in request.documents
    ]
    outcomes = await write_each(deletes, context)
    errors = errors_of(deletes, outcomes, excused=(NotFound,))
    deleted = BatchSummary.from_results(outcomes).succeeded
    return BatchDeleted(
        deleted=deleted,
        not_found=len(deletes) - deleted - len(errors),
        failed=len(errors),
        errors=errors,
    )


def check_batch(collection: str, size: int, context: OperationContext) -> None:
    check_name("collection", collection)
    check_batch_size(size, context.settings.max_batch_documents)


def put_of(collection: str, item: NewItem) -> Put:
    return Put(
        DocumentRef(collection, item.key, item.lang),
        (item.content_md or "").encode(),
        item.meta,
        lifetime(item.ttl),
        item.expected_revision,
        text_omitted=item.content_md is None,
    )


def batch_warnings(items: Sequence[NewItem]) -> list[str]:
    return without_effect(items, {"save_revision": "every write saves a revision"})


async def write_each(
    writes: Sequence[Write | Failure], context: OperationContext
) -> list[WriteResult | Failure]:
    """A `Failure` in the place of a write is its own outcome."""
    sound = [each for each in writes if not isinstance(each, Failure)]
    made = iter(await context.store.write(sound, context.caller.author))
    outcomes = [each if isinstance(each, Failure) else next(made) for each in writes]
    refusal = next((each for each in outcomes if isinstance(each, Watched)), None)
    # A watched collection refuses everything but deleting the documents that have no file.
    if refusal and not BatchSummary.from_results(outcomes).succeeded:
        raise refusal
    return outcomes


def kinds_of(outcomes: Sequence[WriteResult | Failure]) -> Counter[ChangeKind | None]:
    return Counter(each.kind for each in outcomes if isinstance(each, WriteResult))


def batch_write_warnings(outcomes: Sequence[WriteResult | Failure]) -> list[str]:
    """One for each key, however often it was written."""
    written = (each for each in outcomes if isinstance(each, WriteResult))
    by_key = {each.document.key: each.warning for each in written if each.warning}
    return [f"{key}: {warning}" for key, warning in by_key.items()]


def errors_of(
    writes: Sequence[Write],
    outcomes: Sequence[WriteResult | Failure],
    excused: tuple[type[Failure], ...] = (),
    start: int = 0,
) -> list[str]:
    return [
        f"documents[{index}] ({write.address.key[:_QUOTED_KEY_LENGTH]}): {outcome}"
        for index, (write, outcome) in enumerate(zip(writes, outcomes, strict=True), start)
        if isinstance(outcome, Failure) and not isinstance(outcome, excused)
    ]
