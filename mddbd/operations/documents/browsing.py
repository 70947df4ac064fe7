"""One level of a collection's tree of keys."""

from pydantic import Field

from mddbd.operations.fields import Collection, Limit, Offset
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from mddbd.operations.views import DocumentView, check_page_size
from storage.reading.reads import Selection, Sort


class Browse(Request):
    collection: Collection
    key_prefix: str = Field("", description="The folder, such as guides/.")
    limit: Limit = 200
    offset: Offset = 0


class FolderView(Result):
    key_prefix: str
    document_count: int


class Level(Result):
    folders: list[FolderView]
    documents: list[DocumentView]
    next_offset: int | None
    takes_writes: bool
    """From this caller, given its grants, the mode, and any watched folder."""


@operation(Access.READ)
async def browse(request: Browse, scope: Scope) -> Level:
    """List the folders in a folder of keys, and then the documents that are directly in it."""
    check_page_size(request.limit, scope)
    reader, caller, name = scope.store.documents, scope.caller, request.collection
    end = request.offset + request.limit
    every = await reader.folders(Selection([name], key_prefix=request.key_prefix), end + 1)
    folders = list(every.items())[request.offset : end]
    room = request.limit - len(folders)
    documents = await reader.page(
        Selection([name], key_prefix=request.key_prefix, is_shallow=True),
        Sort.KEY,
        ascending=True,
        limit=room + 1,
        offset=max(0, request.offset - len(every)),
    )
    may_write = caller.mode != "read" and caller.rights.may_write(name)
    return Level(
        folders=[FolderView(key_prefix=prefix, document_count=count) for prefix, count in folders],
        documents=list(map(DocumentView.of, documents[:room])),
        next_offset=end if len(every) > end or len(documents) > room else None,
        takes_writes=may_write and (caller.write_back or name not in scope.store.folders),
    )
