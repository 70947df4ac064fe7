"""Listing collections, and the request that names one."""

from typing import Literal

from pydantic import Field

from mddbd.operations.base import (
    Access,
    EmptyRequest,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import (
    Collection,
    Offset,
)
from storage.auth.permissions import ALL_COLLECTIONS
from storage.read.selection import Selection


class CollectionRequest(Request):
    """A request that names one collection."""

    collection: Collection


class CollectionPageRequest(Request):
    offset: Offset = Field(0, description="Number of collections to skip.")


class CollectionSummary(Result):
    name: str
    description: str | None
    document_count: int
    deleted_count: int
    """The deleted and expired documents that can still be restored."""
    is_watched: bool


class CollectionList(Result):
    collections: list[CollectionSummary]


@operation(Access.READ)
async def list_collections(request: EmptyRequest, context: OperationContext) -> CollectionList:
    """List the collections that have live or deleted documents, a folder, or a grant of yours."""
    store, rights = context.store, context.caller.rights

    async def count(*, deleted: bool) -> dict[str, int]:
        stats = await store.documents.collection_stats(Selection(rights.readable, deleted=deleted))
        return {each.name: each.documents for each in stats}

    live, deleted = await count(deleted=False), await count(deleted=True)
    watched = {folder.collection for folder in store.folders}
    granted = (rights.reads | rights.writes) - {ALL_COLLECTIONS}
    names = sorted(filter(rights.may_read, {*live, *deleted, *watched, *granted}))
    configs = await store.collection_configs.configs(names)
    return CollectionList(
        collections=[
            CollectionSummary(
                name=name,
                description=configs[name].get("description") if name in configs else None,
                document_count=live.get(name, 0),
                deleted_count=deleted.get(name, 0),
                is_watched=name in watched,
            )
            for name in names
        ]
    )


async def list_names_with(
    part: Literal["config", "meta_schema"],
    request: CollectionPageRequest,
    context: OperationContext,
) -> tuple[list[str], int, int | None]:
    """Return a page of the readable collections with that part, their total and the next offset."""
    names = list(
        filter(
            context.caller.rights.may_read,
            await context.store.collection_configs.list_collections_with(part),
        )
    )
    end = request.offset + context.settings.max_page_size
    return names[request.offset : end], len(names), end if end < len(names) else None
