"""Erasing a whole collection."""

from typing import Annotated, Literal

from mddbd.operations.fields import Collection, Mark
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from storage.documents import check_name
from storage.reading.reads import Selection


class DeleteCollection(Request):
    collection: Collection
    expected_revision: Annotated[int | None, Mark.INTERNAL] = None


class CollectionDeleted(Result):
    status: Literal["deleted"] = "deleted"
    collection: str
    deleted_count: int


class CollectionHeld(Result):
    documents: int
    revisions: int
    latest_revision: int


@operation(Access.WRITE)
async def delete_collection(request: DeleteCollection, scope: Scope) -> CollectionDeleted:
    """Erase a collection for good, with its config and the history of its documents."""
    count = await scope.store.purge_collection(
        request.collection, scope.caller.author, request.expected_revision
    )
    return CollectionDeleted(collection=request.collection, deleted_count=count)


@operation(Access.READ)
async def preview_delete_collection(request: DeleteCollection, scope: Scope) -> CollectionHeld:
    """Count what deleting a collection would erase."""
    check_name("collection", request.collection)
    revisions, latest = await scope.store.extent_of(request.collection)
    documents = await scope.store.documents.count(Selection([request.collection]))
    return CollectionHeld(documents=documents, revisions=revisions, latest_revision=latest)
