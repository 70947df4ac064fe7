"""Permanently erasing a collection or its older revisions, and counting what that would erase."""

from typing import Annotated, Literal

from pydantic import Field

from mddbd.operations.base import (
    Access,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import (
    MAX_INTEGER,
    Collection,
    no_effect_warnings,
)
from mddbd.operations.hints import hint_if_unknown
from storage.documents import check_name
from storage.read.selection import Selection


class DeleteCollection(Request):
    collection: Collection
    expected_revision: Annotated[int | None, FieldMark.INTERNAL] = None


class CollectionDeleted(Result):
    status: Literal["deleted"] = "deleted"
    collection: str
    deleted_count: int


class DeleteCollectionPreview(Result):
    documents: int
    revisions: int
    latest_revision: int


@operation(Access.WRITE)
async def delete_collection(
    request: DeleteCollection, context: OperationContext
) -> CollectionDeleted:
    """Permanently erase a collection, with its config and its documents' history."""
    count = await context.store.purge_collection(
        request.collection, context.caller.author, request.expected_revision
    )
    return CollectionDeleted(collection=request.collection, deleted_count=count)


@operation(Access.READ)
async def preview_delete_collection(
    request: DeleteCollection, context: OperationContext
) -> DeleteCollectionPreview:
    """Count what deleting a collection would erase."""
    check_name("collection", request.collection)
    revisions, latest = await context.store.measure_history(request.collection)
    documents = await context.store.documents.count(Selection([request.collection]))
    return DeleteCollectionPreview(documents=documents, revisions=revisions, latest_revision=latest)


class TruncateRevisions(Request):
    collection: Collection
    keep_revs: int = Field(
        0,
        le=MAX_INTEGER,
        description=(
            "How many revisions each document keeps. At 0 only its current state stays, and "
            "deleted documents are erased."
        ),
    )
    drop_cache: bool | None = Field(None, description="No effect.")
    expected_revision: Annotated[int | None, FieldMark.INTERNAL] = None


class TruncateResult(Result):
    status: Literal["truncated"] = "truncated"
    collection: str
    erased_revisions: int
    warnings: list[str] | None
    hint: str | None


class TruncatePreview(Result):
    revisions: int
    latest_revision: int


@operation(Access.WRITE)
async def truncate_revisions(
    request: TruncateRevisions, context: OperationContext
) -> TruncateResult:
    """Permanently erase a collection's older revisions. No document's current state is lost."""
    warnings = no_effect_warnings([request], {"drop_cache": "there is no cache to drop"})
    erased = 0
    if request.keep_revs < 0:
        warnings.append("a negative number keeps every revision")
    else:
        erased = await context.store.truncate(
            request.collection, request.keep_revs, context.caller.author, request.expected_revision
        )
    return TruncateResult(
        collection=request.collection,
        erased_revisions=erased,
        warnings=warnings or None,
        hint=None if erased else await hint_if_unknown(request.collection, context),
    )


@operation(Access.READ)
async def preview_truncate(
    request: TruncateRevisions, context: OperationContext
) -> TruncatePreview:
    """Count what truncating would erase."""
    # Read the latest revision first, so that a concurrent write makes the truncation fail
    # instead of erasing more than was counted.
    latest = (await context.store.measure_history(request.collection)).latest
    keep = request.keep_revs
    excess = 0 if keep < 0 else await context.store.count_excess_revisions(request.collection, keep)
    return TruncatePreview(revisions=excess, latest_revision=latest)
