"""Taking a collection out a page at a time."""

from itertools import accumulate
from typing import Annotated, Literal

from pydantic import Field

from mddbd.operations.fields import (
    MAX_INTEGER,
    Collection,
    ContentBudget,
    FilterMeta,
    Mark,
)
from mddbd.operations.lookups import folder_notice, hint_if_unknown
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from mddbd.operations.response_budget import reserve
from mddbd.operations.views import DocumentView
from storage.concurrency.offload import map_in_turns

_PAGE_DOCUMENTS = 500
_PAGE_BYTES = 2 * 1024 * 1024

Format = Literal["ndjson", "zip"]


class Export(Request):
    collection: Collection
    filter_meta: FilterMeta = {}
    format: Annotated[Format, Mark.BLANK_IS_ABSENT] = Field(
        "ndjson", description="A document on each line, or an archive of the texts alone."
    )
    cursor: int = Field(
        0, ge=0, le=MAX_INTEGER, description="The tool's next_cursor, to go on from there."
    )
    content_budget: ContentBudget = None


class ExportPage(Result):
    documents: list[DocumentView]
    cursors: list[int]
    """For each document, the one that goes on after it."""
    next_cursor: int | None
    hint: str | None


@operation(Access.READ)
async def export_documents(request: Export, scope: Scope) -> ExportPage:
    """Stream a collection's documents, in the order in which they were first added."""
    reader, room = scope.store.documents, request.content_budget or _PAGE_BYTES
    sizes = await reader.sizes_after(
        request.cursor, request.collection, request.filter_meta, _PAGE_DOCUMENTS
    )
    totals = zip(sizes, accumulate(sizes.values()), strict=True)
    fitting = [number for number, total in totals if total <= room]
    numbers = fitting or list(sizes)[:1]
    await reserve(sum(sizes[number] for number in numbers))
    documents = await reader.by_number(
        numbers, with_body=bool(fitting or not request.content_budget)
    )
    has_more = len(numbers) < len(sizes) or len(sizes) == _PAGE_DOCUMENTS
    is_empty = not sizes and not request.cursor
    return ExportPage(
        documents=await map_in_turns(DocumentView.of, documents),
        cursors=[each.number for each in documents],
        next_cursor=numbers[-1] if has_more else None,
        hint=await hint_if_unknown(request.collection, scope)
        if is_empty
        else folder_notice(request.collection, scope),
    )
