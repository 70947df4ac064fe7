"""Taking a collection out a page at a time, and bringing such documents back in."""

from itertools import accumulate
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field
from pydantic_core import PydanticCustomError

from mddbd.operations.documents import batches
from mddbd.operations.fields import (
    MAX_INTEGER,
    Collection,
    ContentBudget,
    FilterMeta,
    Key,
    Lang,
    Mark,
    MetaField,
)
from mddbd.operations.lookups import folder_notice, hint_if_unknown
from mddbd.operations.operation import Access, Request, Result, Scope, operation
from mddbd.operations.views import DocumentView
from storage.concurrency.offload import map_in_turns
from storage.documents import Address, ChangeKind
from storage.errors import Failure, Invalid
from storage.writes import Put, Times

_PAGE_DOCUMENTS = 500
_PAGE_BYTES = 2 * 1024 * 1024
_YEAR_5138 = 10**11

Format = Literal["ndjson", "zip"]


def _as_seconds(value: object) -> object:
    if not isinstance(value, int | float):
        return value
    if value >= _YEAR_5138:
        raise PydanticCustomError("time", "should be Unix seconds, and seems to be milliseconds")
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Time = Annotated[int | None, Mark.BLANK_IS_ABSENT, Field(ge=1), BeforeValidator(_as_seconds)]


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


class Exported(Request):
    """A line of an export."""

    key: Key
    lang: Lang = None
    content_md: str
    meta: MetaField = Field(default_factory=dict)
    added_at: _Time = None
    updated_at: _Time = None
    expires_at: _Time = None


class ImportDocuments(Request):
    collection: Collection
    documents: list[Exported]


class DocumentsImported(Result):
    added: int
    updated: int
    unchanged: int
    errors: dict[int, str]
    """By the document's place in the request, as are the warnings."""
    warnings: dict[int, str]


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


@operation(Access.WRITE)
async def import_documents(request: ImportDocuments, scope: Scope) -> DocumentsImported:
    """Make documents as an export has them, with their times."""
    collection = request.collection
    batches.check_batch(collection, len(request.documents), scope)

    def put_of(each: Exported) -> Put | Failure:
        if each.expires_at and collection in scope.store.folders:
            return Invalid(
                f"a document in {collection!r} lasts as its file does, and cannot expire"
            )
        times = Times(each.added_at or each.updated_at, each.updated_at, each.expires_at)
        address, text = Address(collection, each.key, each.lang), each.content_md.encode()
        return Put(address, text, each.meta, skip_unchanged=True, times=times)

    outcomes = await batches.write_each(await map_in_turns(put_of, request.documents), scope)
    kinds, placed = batches.kinds_of(outcomes), list(enumerate(outcomes))
    return DocumentsImported(
        added=kinds[ChangeKind.ADDED],
        updated=kinds[ChangeKind.UPDATED],
        unchanged=kinds[None],
        errors={index: str(each) for index, each in placed if isinstance(each, Failure)},
        warnings={
            index: each.warning
            for index, each in placed
            if not isinstance(each, Failure) and each.warning
        },
    )
