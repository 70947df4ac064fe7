"""Listings: documents by meta or key prefix, collection names, and keys."""

from dataclasses import replace
from typing import Annotated

from pydantic import Field
from pydantic.alias_generators import to_camel

from mddbd.operations.base import (
    Access,
    EmptyRequest,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.fields import (
    AnyCollection,
    ContentBudget,
    DocumentFilters,
    DocumentView,
    IncludeContent,
    KeyPrefix,
    Limit,
    MetaFields,
    Offset,
    load_views,
)
from mddbd.operations.hints import folder_notice, hint_if_unknown
from mddbd.operations.paging import CappedPage, SearchLimit, cap_limit
from storage.errors import Invalid
from storage.filters import META_PREFIX
from storage.read.documents import DocumentSort, MetaSort
from storage.read.selection import Selection


class SearchDocuments(DocumentFilters):
    collection: AnyCollection = None
    deleted: bool = Field(False, description="List deleted documents, which can be restored.")
    sort: Annotated[str | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None,
        description="key, addedAt, updatedAt or meta.NAME, descending unless asc. Default: by key, "
        "ascending.",
    )
    asc: bool = Field(False, description="Sort in ascending order.")
    limit: SearchLimit = 50
    offset: Offset = 0
    include_content: IncludeContent = True
    fields: MetaFields = None
    content_budget: ContentBudget = None
    max_folders: Annotated[int, FieldMark.INTERNAL] = 0
    query: str = Field("", description="Only *, which MDDB's integrations send to list everything.")

    @property
    def order(self) -> DocumentSort | MetaSort:
        if not self.sort:
            return DocumentSort.KEY
        if self.sort.startswith(META_PREFIX) and (name := self.sort.removeprefix(META_PREFIX)):
            return MetaSort(name)
        try:
            return DocumentSort(to_camel(self.sort))
        except ValueError:
            raise Invalid(
                f"sort should be 'key', 'addedAt', 'updatedAt' or a meta field, such as "
                f"{META_PREFIX + (self.sort[:80].removeprefix(META_PREFIX) or 'date')!r}"
            ) from None


class DocumentList(CappedPage):
    documents: list[DocumentView]
    total: int
    folders: dict[str, int]
    """Document counts of the folders in `key_prefix`, on the first of several pages."""
    default_lang: str
    hint: str | None


class ListKeys(Request):
    collection: AnyCollection = None
    key_prefix: KeyPrefix = ""
    limit: Limit = 50


class NameList(Result):
    names: list[str]


@operation(Access.READ)
async def search_documents(request: SearchDocuments, context: OperationContext) -> DocumentList:
    """List documents, filtered by meta, key prefix or language, and sorted."""
    if request.query.strip() not in ("", "*"):
        raise Invalid("query may only be *: to search the text, use full_text_search or /v1/fts")
    request, cap = cap_limit(request, "limit", context)
    order = request.order
    notice = folder_notice(request.collection, context)
    selection = replace(
        request.selection(context.readable(request.collection)), deleted=request.deleted
    )
    selection = await context.store.documents.resolve(selection)
    page = await context.store.documents.list_documents(
        selection,
        order,
        ascending=request.asc or request.sort is None,
        limit=request.limit,
        offset=request.offset,
    )
    total = await context.store.documents.count(selection)
    sorted_names = [order.name] if isinstance(order, MetaSort) else []
    views = await load_views(
        page,
        context,
        include_content=request.include_content,
        content_budget=request.content_budget,
        meta_names=request.fields and [*request.fields, *sorted_names],
    )
    hint = notice or (None if total else await hint_if_unknown(request.collection, context))
    folders = {}
    if request.max_folders and not request.offset and total > len(page):
        folders = await context.store.documents.folders(selection, request.max_folders)
    return DocumentList(
        documents=views,
        total=total,
        folders=folders,
        default_lang=context.store.options.default_language,
        limit=cap.limit,
        limit_capped=cap.limit_capped,
        hint="; ".join(filter(None, (hint, *cap.warnings))) or None,
    )


@operation(Access.READ)
async def list_collection_names(request: EmptyRequest, context: OperationContext) -> NameList:
    """List the names of the collections, in order."""
    return NameList(names=await context.collection_names())


@operation(Access.READ)
async def list_keys(request: ListKeys, context: OperationContext) -> NameList:
    """List the first keys with a prefix, once each, however many translations they have."""
    selection = Selection(context.readable(request.collection), key_prefix=request.key_prefix)
    return NameList(names=await context.store.documents.keys(selection, request.limit))
