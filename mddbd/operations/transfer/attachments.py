"""Storing attachments: the files of an upload, and those that an import finds to be linked."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from pydantic import Field

from mddbd.operations.attachments import (
    BINARY_FIELDS,
    AttachmentView,
    check_not_watched,
    open_links,
)
from mddbd.operations.base import Access, OperationContext, Result, operation
from mddbd.operations.documents.write import check_batch
from mddbd.operations.transfer.imports import ImportRequest, ImportResult, ListImported
from storage.attachments import Attachment, media_type_of
from storage.db.engine import Transaction
from storage.documents import check_name
from storage.errors import Conflict, Failure
from storage.folders.provenance import normalize_key
from storage.read import attachments as tables
from storage.write import attachments as writes
from storage.write import idempotency
from storage.write.attachments import NewAttachment, Outcome

LOST_CONTENT_WARNING = "it replaced an attachment, whose earlier content no undo can bring back"
_PAGE_SIZE = 1000


class FindLinkedFiles(ImportRequest):
    keys: list[str] = Field(description="The files' keys, with all those of one file name.")


class LinkedFiles(Result):
    versions: dict[str, str | None]
    """The files that a document links to, each with its stored version, if it has one."""


class ImportAttachments(ImportRequest):
    model_config = BINARY_FIELDS

    contents: dict[str, bytes] = Field({}, description="The content of each file, by key.")
    removed: list[str] = Field([], description="The keys of the attachments to delete.")


class ImportedAttachments(Result):
    keys: list[str]


class Upload(NamedTuple):
    """An uploaded file that may become an attachment."""

    key: str
    content: bytes
    only_if_linked: bool


class StoredUpload(NamedTuple):
    attachment: AttachmentView
    was_replaced: bool
    is_linked: bool
    has_lost_content: bool
    """Whether it replaced other content, of which there is no history."""


@operation(Access.READ)
async def find_linked_files(request: FindLinkedFiles, context: OperationContext) -> LinkedFiles:
    """Find the files that documents would link to, if they were stored."""
    collection = request.collection
    check_name("collection", collection)
    reader = await open_links(collection, context)
    linked = await reader.linked_attachments(request.keys)
    stored = await tables.load_stored(context.store.reader, collection, linked)
    return LinkedFiles(
        versions={key: stored[key].version if key in stored else None for key in sorted(linked)}
    )


@operation(Access.WRITE)
async def import_attachments(request: ImportAttachments, context: OperationContext) -> ImportResult:
    """Store and delete a source's attachments in one commit. An uploaded one is not replaced."""
    collection = request.collection
    check_batch(collection, len(request.contents), context)
    files, errors = {}, {}
    for index, (key, content) in enumerate(request.contents.items()):
        try:
            limit = context.settings.max_attachment_bytes
            files[index] = await NewAttachment.prepare(key, content, limit)
        except Failure as failure:
            errors[index] = str(failure)

    async def save(transaction: Transaction) -> list[Outcome]:
        if files:
            check_not_watched(collection, context)
        await writes.delete(transaction, collection, request.removed)
        return await writes.save(
            transaction,
            collection,
            list(files.values()),
            request.source,
            replace_uploads=request.overwrite,
        )

    outcomes = dict(zip(files, await _commit_once(save, context), strict=True))
    counts = Counter(outcomes.values())
    return ImportResult(
        added=counts[Outcome.ADDED],
        updated=counts[Outcome.UPDATED],
        unchanged=counts[Outcome.UNCHANGED],
        kept=[index for index, outcome in outcomes.items() if outcome is Outcome.KEPT],
        errors=errors,
        warnings={
            index: LOST_CONTENT_WARNING
            for index, outcome in outcomes.items()
            if outcome is Outcome.UPDATED
        },
    )


@operation(Access.READ)
async def list_imported_attachments(
    request: ListImported, context: OperationContext
) -> ImportedAttachments:
    """List the next keys of the attachments that came from a source."""
    check_name("collection", request.collection)
    keys = await tables.list_imported_keys(
        context.store.reader, request.collection, request.source, request.after, _PAGE_SIZE
    )
    return ImportedAttachments(keys=keys)


async def store_uploads(
    collection: str, uploads: Mapping[int, Upload], context: OperationContext, *, may_replace: bool
) -> dict[int, StoredUpload | Failure]:
    """Store uploads in one commit. One that is not wanted, for lack of a link, has no result."""
    keys = [upload.key for upload in uploads.values() if media_type_of(upload.key)]
    linked: set[str] = set()
    if keys and context.caller.rights.may_read(collection):  # The results reveal what is linked.
        reader = await open_links(collection, context)
        linked = await reader.linked_attachments(keys)
    results: dict[int, StoredUpload | Failure] = {}
    files: dict[int, NewAttachment] = {}
    taken = set()
    for index, (key, content, only_if_linked) in uploads.items():
        if only_if_linked and key not in linked:
            continue
        try:
            check_not_watched(collection, context)
            if normalize_key(key) in taken:
                raise Conflict(f"an earlier file has the key {key!r}: rename one of them")
            limit = context.settings.max_attachment_bytes
            files[index] = await NewAttachment.prepare(key, content, limit)
            taken.add(normalize_key(key))
        except Failure as failure:
            results[index] = failure
    if files:
        outcomes = await _commit_once(
            lambda transaction: writes.save(
                transaction,
                collection,
                list(files.values()),
                replace_uploads=may_replace,
                replace_imports=may_replace,
            ),
            context,
        )
        for (index, file), outcome in zip(files.items(), outcomes, strict=True):
            if not may_replace and outcome is not Outcome.ADDED:
                results[index] = Conflict(
                    f"the attachment {file.key!r} exists: to replace it, expect no revision"
                )
                continue
            stored = Attachment(file.key, len(file.content), file.digest.hex())
            results[index] = StoredUpload(
                AttachmentView.from_attachment(collection, stored),
                was_replaced=outcome is not Outcome.ADDED,
                is_linked=file.key in linked,
                has_lost_content=outcome is Outcome.UPDATED,
            )
    return results


async def _commit_once(
    save: Callable[[Transaction], Awaitable[list[Outcome]]], context: OperationContext
) -> list[Outcome]:
    """Run `save` in a transaction. A request that is sent again gets the first outcomes."""
    store, author = context.store, context.caller.author
    if author.idempotency_key:  # An upload's documents are committed under the key itself.
        author = author._replace(idempotency_key=f"{author.idempotency_key}/attachments")

    async def procedure(transaction: Transaction) -> list[Outcome]:
        if (earlier := await idempotency.find(transaction, author)) is not None:
            return list(map(Outcome, earlier))
        outcomes = await save(transaction)
        await idempotency.save(transaction, [(author, outcomes)], store.options)
        return outcomes

    return await store.writer.run(procedure)
