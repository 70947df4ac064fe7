"""Browsing a collection's keys as folders: one folder with its documents, or a compact tree."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated

import orjson
from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import (
    Collection,
    ContentBudget,
    DocumentView,
    Filter,
    FilterMeta,
    Langs,
    Offset,
    OptionalLimit,
)
from mddbd.operations.hints import folder_notice, hint_if_unknown
from storage.filters import parse_filter
from storage.read.documents import DocumentSort
from storage.read.keys import Entry, KeyTree, find_translations
from storage.read.selection import Selection

_FOLDER_PAGE_SIZE = 200
_BYTES_PER_FOLDER = 12
"""What a folder's count and punctuation take in a tool result."""
_RESERVED_BYTES = 400
"""What the rest of a tool result may take, besides the tree."""


class BrowseDocuments(Request):
    collection: Collection
    key_prefix: str = Field("", description="The folder, such as guides/.")
    depth: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, ge=1, description="Return a tree of names with this many levels."
    )
    filter_meta: FilterMeta = {}
    filter: Filter = {}
    langs: Langs = []
    limit: OptionalLimit = Field(
        None, description="Maximum folders and documents. Default: 200, or a full page of a tree."
    )
    offset: Offset = 0
    as_tree: Annotated[bool, FieldMark.INTERNAL] = False
    """Whether to return a tree even without a depth, which then suits the tree's size."""
    content_budget: ContentBudget = None


class FolderView(Result):
    key_prefix: str
    document_count: int
    """The documents in the folder and all its subfolders."""
    names: list[str] | None = None
    """In a tree, what follows the prefix in the keys that are directly in the folder."""


class FolderListing(Result):
    folders: list[FolderView]
    """The subfolders or, in a tree, the folder itself and those below it, in key order."""
    documents: list[DocumentView] | None = None
    """The documents directly in the folder. A tree has their names instead."""
    translations: dict[str, list[str]] | None = None
    """In a tree, the languages of each key that has several."""
    next_offset: int | None
    takes_writes: bool
    """Whether the caller can write here, given its grants, the mode and any watched folder."""
    hint: str | None = None


@operation(Access.READ)
async def browse_documents(request: BrowseDocuments, context: OperationContext) -> FolderListing:
    """List a folder's subfolders and documents or, with a depth, a compact tree of names."""
    selection = Selection(
        [request.collection],
        request.filter_meta,
        request.key_prefix,
        langs=request.langs,
        conditions=parse_filter(request.filter),
    )
    list_page = _list_tree if request.depth or request.as_tree else _list_folder
    return await list_page(request, selection, context)


async def _list_folder(
    request: BrowseDocuments, selection: Selection, context: OperationContext
) -> FolderListing:
    reader, limit = context.store.documents, request.limit or _FOLDER_PAGE_SIZE
    selection = await reader.resolve(selection)
    end = request.offset + limit
    all_folders = await reader.folders(selection, end + 1)
    folders = list(all_folders.items())[request.offset : end]
    remaining = limit - len(folders)
    documents = await reader.list_documents(
        replace(selection, is_shallow=True),
        DocumentSort.KEY,
        ascending=True,
        limit=remaining + 1,
        offset=max(0, request.offset - len(all_folders)),
    )
    return FolderListing(
        folders=[FolderView(key_prefix=prefix, document_count=count) for prefix, count in folders],
        documents=list(map(DocumentView.from_document, documents[:remaining])),
        next_offset=end if len(all_folders) > end or len(documents) > remaining else None,
        takes_writes=_takes_writes(request.collection, context),
    )


async def _list_tree(
    request: BrowseDocuments, selection: Selection, context: OperationContext
) -> FolderListing:
    store, collection = context.store, request.collection
    hint = folder_notice(collection, context)
    tree = await KeyTree.open(store.reader, store.documents, selection)
    roots = await tree.find_roots(request.key_prefix)
    end = request.offset + (request.limit or context.settings.max_page_size)
    entries = await tree.entries(roots, request.depth, end + 1)
    page = entries[request.offset : end]
    keys = [entry.path for entry in page if not entry.is_folder]
    translations = await find_translations(store.reader, store.documents, collection, keys)
    if request.content_budget:
        page = _fit_entries(page, translations, request.content_budget - _RESERVED_BYTES)

    names: dict[str, list[str]] = {root: [] for root in roots if root[-1:] in ("", "/")}
    for folder, path, is_folder in page:
        if is_folder:
            names[path] = []
        else:
            names.setdefault(folder, []).append(path.removeprefix(folder))
    counts = roots | await tree.count(names.keys() - roots.keys())
    if not roots and not hint:
        unknown = await hint_if_unknown(collection, context)
        hint = unknown or "no document has that prefix or filter"
    shown = {entry.path for entry in page}
    end = request.offset + len(page)
    return FolderListing(
        folders=[
            FolderView(
                key_prefix=prefix, document_count=counts.get(prefix, 0), names=inside or None
            )
            for prefix, inside in sorted(names.items())
        ],
        translations={key: langs for key, langs in translations.items() if key in shown} or None,
        next_offset=end if len(entries) > end else None,
        takes_writes=_takes_writes(collection, context),
        hint=hint,
    )


def _fit_entries(
    entries: list[Entry], translations: Mapping[str, Sequence[str]], budget: int
) -> list[Entry]:
    """Return the leading entries that fit in a tool result, and at least one."""
    listed: set[str] = set()
    for count, (folder, path, is_folder) in enumerate(entries):
        for prefix in {folder, path if is_folder else folder} - listed:
            listed.add(prefix)
            budget -= len(orjson.dumps(prefix)) + _BYTES_PER_FOLDER
        if not is_folder:
            budget -= len(orjson.dumps([path.removeprefix(folder), *translations.get(path, ())]))
        if budget < 0:
            return entries[: max(1, count)]
    return entries


def _takes_writes(collection: str, context: OperationContext) -> bool:
    caller = context.caller
    if caller.proposes_in(collection):
        return True
    may_write = caller.mode != "read" and caller.rights.may_write(collection)
    folder = context.store.folders.get(collection)
    return may_write and (not folder or (caller.write_back and not folder.is_fixed))
