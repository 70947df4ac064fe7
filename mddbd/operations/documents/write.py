"""Adding, updating and deleting documents, singly or in batches.

A batch is one commit. Its valid documents are written even if others fail.
"""

from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal, Self

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Proposable, Request, operation
from mddbd.operations.documents.merge import BaseContent, BaseRevision, merge_with_current
from mddbd.operations.fields import (
    Collection,
    DocumentRequest,
    DocumentView,
    ExpectedRevision,
    FetchedDocument,
    Key,
    Lang,
    MetaField,
    PutOptions,
    Ttl,
    check_batch_size,
    no_effect_warnings,
    normalize_ttl,
)
from mddbd.operations.hints import with_suggestion
from storage.concurrency import map_cooperatively
from storage.db.engine import Reader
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
    check_name,
    unwrap_results,
)
from storage.errors import Conflict, Failure, Invalid, NotFound, Watched
from storage.links import breakage
from storage.write.change_sets import ChangeSetResult
from storage.write.plan import check_expected_revision

_QUOTED_KEY_LENGTH = 200
_QUOTED_ERRORS = 5

_Meta = Annotated[MetaField, Field(description="Meta: names, each with its values.")]

_CHECKED_DOCUMENTS = 100


class AddDocument(PutOptions, DocumentRequest):
    content_md: str | None = Field(
        None, description="The whole Markdown text. Front matter becomes meta."
    )
    meta: _Meta = {}
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None


class UpdateDocument(FetchedDocument, DocumentRequest):
    content_md: str | None = Field(None, description="Replaces the whole text.")
    meta: MetaField | None = Field(
        None, description="Replaces all meta that does not come from front matter."
    )
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None
    base_revision: BaseRevision = None
    base_content_md: BaseContent = None


class SetTtl(FetchedDocument, DocumentRequest):
    ttl: Ttl = None
    expected_revision: ExpectedRevision = None


class DeleteDocument(FetchedDocument, DocumentRequest):
    purge: bool = Field(False, description="Also erase its history, permanently.")
    expected_revision: ExpectedRevision = None


class WrittenDocument(DocumentView, Proposable):
    """A document as it is after a write."""

    replaced: bool | None = None
    """True if the write replaced an existing document, which remains in the revision history."""
    merged: bool | None = None
    """True if the text has other changes too, which were made since the update's base."""
    warnings: list[str] | None


class DocumentDeleted(Proposable):
    status: Literal["proposed", "deleted"] = "deleted"
    collection: str
    key: str
    lang: str
    warnings: list[str] | None = None


class BatchItem(FetchedDocument):
    # A missing key fails its own item, and not the whole batch.
    key: Annotated[Key, Field(json_schema_extra={"x-required": True})] = ""
    lang: Lang = None
    expected_revision: ExpectedRevision = None


class BatchDocument(PutOptions, BatchItem):
    content_md: str | None = Field(None, description="The whole Markdown text.")
    meta: MetaField = Field(default_factory=dict, description="Meta: names, each with its values.")
    ttl: Ttl = None


class AddBatch(Request):
    collection: Collection
    documents: list[BatchDocument] = Field(
        [], fail_fast=True, description="The documents to add or replace."
    )


class DeleteBatch(Request):
    collection: Collection
    documents: list[BatchItem] = Field(fail_fast=True, description="The documents to delete.")
    purge: bool = Field(False, description="Also erase their history, permanently.")


class AddBatchResult(Proposable):
    added: int
    updated: int
    failed: int
    errors: list[str] | None
    warnings: list[str] | None


class DeleteBatchResult(Proposable):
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


@operation(Access.WRITE_ONLY, proposable=True)
async def add_document(request: AddDocument, context: OperationContext) -> WrittenDocument:
    """Add a document, or replace the whole of one that exists."""
    put = Put(
        request.ref,
        (request.content_md or "").encode(),
        request.meta,
        normalize_ttl(request.ttl),
        request.expected_revision,
        text_omitted=request.content_md is None,
    )
    result = await write_one(put, context)
    warnings = [*(format_warnings(result) or ()), *ignored_field_warnings([request])]
    return WrittenDocument.from_document(
        result.document, replaced=was_replaced(result), warnings=warnings or None
    )


@operation(Access.WRITE, proposable=True)
async def update_document(request: UpdateDocument, context: OperationContext) -> WrittenDocument:
    """Replace a document's text, meta or TTL. Omitted fields are unchanged."""
    if request.content_md is None and request.meta is None and request.ttl is None:
        raise Invalid("no fields to update: give the content, meta or ttl")
    update = Update(
        request.ref,
        KEEP if request.content_md is None else request.content_md.encode(),
        KEEP if request.meta is None else request.meta,
        KEEP if request.ttl is None else normalize_ttl(request.ttl),
        request.expected_revision,
    )
    if request.base_revision or request.base_content_md is not None:
        return await _update_merging(request, update, context)
    return to_written_document(await write_one(update, context))


async def _update_merging(
    request: UpdateDocument, update: Update, context: OperationContext
) -> WrittenDocument:
    """Write the merge of an update's text with the changes since its base, if that is a change."""
    if (edited := request.content_md) is None:
        raise Invalid("only a text is merged: give contentMd, or leave out the base")
    current = None

    async def compose() -> Write | None:
        nonlocal current
        merged = await merge_with_current(
            request.ref, edited, request.base_revision, request.base_content_md, context
        )
        current = merged.current
        check_expected_revision(request.expected_revision, current.ref, current.revision)
        text = merged.require_text()
        if text == current.body and update.meta is KEEP and update.ttl is KEEP:
            return None
        return replace(update, ref=current.ref, text=text, expected_revision=current.revision)

    if result := await find_previous_result(context):
        result = await with_link_warnings(result, context)
    else:
        result = await read_modify_write(request.ref, compose, context)
    document = result.document if result else current
    assert document is not None
    return WrittenDocument.from_document(
        document,
        merged=document.body != update.text or None,
        warnings=format_warnings(result) if result else None,
    )


@operation(Access.WRITE, proposable=True)
async def set_ttl(request: SetTtl, context: OperationContext) -> WrittenDocument:
    """Set or clear a document's expiry, without creating a revision."""
    write = SetExpiry(request.ref, normalize_ttl(request.ttl), request.expected_revision)
    return to_written_document(await write_one(write, context))


@operation(Access.WRITE_ONLY, proposable=True)
async def delete_document(request: DeleteDocument, context: OperationContext) -> DocumentDeleted:
    """Delete a document."""
    result = await write_one(Delete(request.ref, request.purge, request.expected_revision), context)
    return DocumentDeleted(
        collection=request.collection,
        key=request.key,
        lang=result.document.lang,
        warnings=format_warnings(result),
    )


@operation(Access.WRITE_ONLY, proposable=True)
async def add_batch(request: AddBatch, context: OperationContext) -> AddBatchResult:
    """Add or replace many documents."""
    check_batch(request.collection, len(request.documents), context)
    puts = await map_cooperatively(partial(to_put, request.collection), request.documents)
    results = await write_batch(puts, context)
    errors = format_batch_errors(puts, results)
    if errors and len(errors) == len(puts):
        raise Invalid(f"all documents failed: {'; '.join(errors[:_QUOTED_ERRORS])}")
    summary = BatchSummary.from_results(results)
    warnings = summary.warnings + ignored_field_warnings(request.documents)
    return AddBatchResult(
        added=summary.added,
        updated=summary.updated,
        failed=summary.failed,
        errors=errors or None,
        warnings=warnings or None,
    )


@operation(Access.WRITE_ONLY, proposable=True)
async def delete_batch(request: DeleteBatch, context: OperationContext) -> DeleteBatchResult:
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
    results = await write_batch(deletes, context)
    errors = format_batch_errors(deletes, results, ignored=(NotFound,))
    deleted = BatchSummary.from_results(results).succeeded
    return DeleteBatchResult(
        deleted=deleted,
        not_found=len(deletes) - deleted - len(errors),
        failed=len(errors),
        errors=errors,
    )


async def write_one(write: Write, context: OperationContext) -> WriteResult:
    """Make one write as the caller. A `NotFound` error gets a suggestion."""
    try:
        result = await context.store.write_one(write, context.caller.author)
    except NotFound as error:
        raise await with_suggestion(error, write.ref, context) from None
    return await with_link_warnings(result, context)


async def read_modify_write(
    ref: DocumentRef, compose: Callable[[], Awaitable[Write | None]], context: OperationContext
) -> WriteResult | None:
    """Make the write, if any, that `compose` builds on the revision that it has read.

    If another write came between, `compose` runs again inside the transaction.
    """

    async def compose_again(database: Reader) -> list[Write]:
        return list(filter(None, [await compose()]))

    store = context.store
    async with store.edit_locks.get(DocumentRef(ref.collection, ref.key)):
        if not (write := await compose()):
            return None
        with suppress(Conflict, NotFound):
            return await write_one(write, context)
        results = await store.write_atomically(ref.collection, compose_again, context.caller.author)
    return await with_link_warnings(results[0], context) if results else None


async def with_link_warnings(
    result: WriteResult, context: OperationContext, *, is_by_agent: bool = False
) -> WriteResult:
    """Add a warning about the links that a write broke, if the caller may read the collection."""
    store, collection = context.store, result.document.collection
    if store.draft or not context.caller.rights.may_read(collection):
        return result
    if breakage.is_new(result) and not (is_by_agent or context.caller.is_agent):
        return result  # A program that loads documents one by one writes many before their targets.
    warnings = [result.warning]
    with suppress(Failure):  # The write is committed, so it must not seem to have failed.
        reader = store.link_reader(collection)
        warnings += await breakage.describe(
            result, reader, store.update_filter, store.histories, store.parser.load_model
        )
    return result._replace(warning="; ".join(filter(None, warnings)) or None)


async def describe_broken_links(
    done: ChangeSetResult, context: OperationContext, *, is_by_agent: bool = False
) -> list[str]:
    """Warn once if the first documents of a committed change set have broken any links."""
    broken = []
    for result in done.results[:_CHECKED_DOCUMENTS] if done.id else ():
        result = result._replace(warning=None)
        if warning := (await with_link_warnings(result, context, is_by_agent=is_by_agent)).warning:
            broken.append(f"{result.document.key}: {warning}")
    if len(broken) > 1:
        return [f"at least {len(broken):,} of the documents broke links, such as {broken[0]}"]
    return broken


async def find_previous_result(context: OperationContext) -> WriteResult | None:
    """Return the result of an earlier attempt with the same idempotency key, if any.

    An operation that reads before it writes needs this, or a retry would see its own write.
    """
    results = await context.store.find_previous_results(context.caller.author)
    return unwrap_results(results)[0] if results else None


def to_written_document(result: WriteResult) -> WrittenDocument:
    return WrittenDocument.from_document(result.document, warnings=format_warnings(result))


def was_replaced(result: WriteResult) -> bool | None:
    """Return True if the write replaced a document, or else None, so that JSON omits the field."""
    return result.kind is ChangeKind.UPDATED or None


def format_warnings(result: WriteResult) -> list[str] | None:
    return [f"{result.document.key}: {result.warning}"] if result.warning else None


def check_batch(collection: str, size: int, context: OperationContext) -> None:
    """Check a batch's collection name and size."""
    check_name("collection", collection)
    check_batch_size(size, context.settings.max_batch_documents)


def to_put(collection: str, item: BatchDocument) -> Put:
    return Put(
        DocumentRef(collection, item.key, item.lang),
        (item.content_md or "").encode(),
        item.meta,
        normalize_ttl(item.ttl),
        item.expected_revision,
        text_omitted=item.content_md is None,
    )


def ignored_field_warnings(items: Sequence[PutOptions]) -> list[str]:
    """Return a warning for each MDDB field that an item sets and that has no effect."""
    return no_effect_warnings(items, {"save_revision": "every write saves a revision"})


async def write_batch(
    writes: Sequence[Write | Failure], context: OperationContext
) -> list[WriteResult | Failure]:
    """Make the writes in one commit, and return a result for each.

    A `Failure` in place of a write is passed through as that item's result.
    """
    valid = [write for write in writes if not isinstance(write, Failure)]
    committed = iter(await context.store.write(valid, context.caller.author))
    results = [write if isinstance(write, Failure) else next(committed) for write in writes]
    refusal = next((result for result in results if isinstance(result, Watched)), None)
    # A watched collection refuses everything but deleting the documents that have no file.
    if refusal and not BatchSummary.from_results(results).succeeded:
        raise refusal
    return results


def format_batch_errors(
    writes: Sequence[Write],
    results: Sequence[WriteResult | Failure],
    ignored: tuple[type[Failure], ...] = (),
    start: int = 0,
) -> list[str]:
    """Format the failures of a batch, except for `ignored` types, numbering items from `start`."""
    return [
        f"documents[{index}] ({write.ref.key[:_QUOTED_KEY_LENGTH]}): {result}"
        for index, (write, result) in enumerate(zip(writes, results, strict=True), start)
        if isinstance(result, Failure) and not isinstance(result, ignored)
    ]
