"""Partial edits of a document, with optimistic concurrency control.

The edits are applied to the text outside any transaction, and the write is conditional on the
revision that was read. If another write came between, they are applied again inside the write
transaction, which cannot conflict.
"""

from contextlib import suppress
from functools import partial

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Request, Result, operation
from mddbd.operations.documents.write import find_previous_result, format_warnings, write_one
from mddbd.operations.fields import DocumentRequest, ExpectedRevision, SectionName
from mddbd.operations.hints import get_current_document
from storage.concurrency import INLINE_BYTES, offload_if
from storage.db.engine import Reader
from storage.documents import Document, DocumentRef, Update, WriteResult
from storage.errors import Conflict, Failure, Invalid
from storage.markdown import diffs, edits
from storage.markdown.edits import EditAction, EditedText
from storage.markdown.lines import count_lines
from storage.write.plan import check_expected_revision

_CONTEXT_LINES = 1
_INLINE_DIFF_BYTES = 16 * 1024
"""A diff costs more per byte than parsing, so this is below `INLINE_BYTES`."""


class DocumentEdit(Request):
    action: EditAction = Field(
        strict=False,
        description="replace_section keeps only the heading. append and prepend add whole lines.",
    )
    section: SectionName = Field(None, description="As in get_document. Default: the document.")
    find: str | None = Field(None, description="For replace: exact text that occurs once.")
    text: str | None = Field(None, description="The new text.")


class EditDocument(DocumentRequest):
    edits: list[DocumentEdit] = Field(fail_fast=True, description="Applied in order, all or none.")
    expected_revision: ExpectedRevision = None
    dry_run: bool = Field(False, description="Only show the diff.")


class EditResult(Result):
    collection: str
    key: str
    lang: str
    revision: int
    changed: bool
    """False after a dry run, or if the edits leave the text unchanged."""
    total_lines: int
    diff: str
    warnings: list[str] | None


@operation(Access.WRITE)
async def edit_document(request: EditDocument, context: OperationContext) -> EditResult:
    """Edit parts of a document, and leave every other byte unchanged."""
    if not request.edits:
        raise Invalid("edits is empty: give at least one")
    if result := await find_previous_result(context):
        before = await context.store.histories.previous_revision(result.document) or result.document
        text = EditedText(result.document.body or b"", None)
    else:
        async with context.store.edit_locks.get(DocumentRef(request.collection, request.key)):
            before, text, result = await _apply_and_write(request, context)
    warnings = result and format_warnings(result)
    if request.dry_run and text.body != before.body:
        warnings = await _dry_run(before.ref, text, context)
    return EditResult(
        collection=before.collection,
        key=before.key,
        lang=before.lang,
        revision=(result.document if result else before).revision,
        changed=result is not None,
        total_lines=count_lines(text.body),
        diff=await unified_diff(before.body or b"", text.body, _CONTEXT_LINES),
        warnings=warnings,
    )


async def unified_diff(old: bytes, new: bytes, context_lines: int) -> str:
    """Return a unified diff, computed in a thread if the texts are long."""
    diff = partial(diffs.unified_diff, old, new, context_lines)
    return await offload_if(len(old) + len(new) > _INLINE_DIFF_BYTES, diff)


async def _apply_and_write(
    request: EditDocument, context: OperationContext
) -> tuple[Document, EditedText, WriteResult | None]:
    """Return the old document, the new text, and the write's result if there was a write.

    The first attempt uses optimistic concurrency. The second runs inside the transaction.
    """
    before, text = await _read_and_apply(request, context)
    if request.dry_run or text.body == before.body:
        return before, text, None
    with suppress(Conflict):
        update = await _to_update(before.ref, text, before.revision)
        return before, text, await write_one(update, context)

    async def compose(database: Reader) -> list[Update]:
        nonlocal before, text
        before, text = await _read_and_apply(request, context)
        return [] if text.body == before.body else [await _to_update(before.ref, text)]

    results = await context.store.write_atomically(
        request.collection, compose, context.caller.author
    )
    return before, text, next(iter(results), None)


async def _read_and_apply(
    request: EditDocument, context: OperationContext
) -> tuple[Document, EditedText]:
    """Return the current document, and its text with the edits applied."""
    parsed = [edits.Edit(**dict(edit)) for edit in request.edits]
    needs_model = any(edit.section or edit.action is not EditAction.REPLACE for edit in parsed)
    before = await get_current_document(request.ref, context, with_model=needs_model)
    check_expected_revision(request.expected_revision, request.ref, before.revision)
    parser = context.store.parser
    model = None if before.packed_model is None else await parser.load_model(before)
    text = EditedText(before.body or b"", model)
    return before, await edits.apply(text, parsed, parser.parse_model)


async def _to_update(ref: DocumentRef, text: EditedText, revision: int | None = None) -> Update:
    """Return the write of an edited text, with its model if that spares parsing it again."""
    is_long = len(text.body) > INLINE_BYTES
    packed = await offload_if(is_long, text.model.pack) if text.model else None
    return Update(ref, text.body, expected_revision=revision, packed_model=packed)


async def _dry_run(
    ref: DocumentRef, text: EditedText, context: OperationContext
) -> list[str] | None:
    """Raise the errors and return the warnings that writing the text would, without writing."""
    update = await _to_update(ref, text)
    [prepared] = await context.store.writer.prepare([update], context.caller.author)
    if isinstance(prepared, Failure):
        raise prepared
    await context.store.folders.dry_run(prepared)
    return [f"{ref.key}: {prepared.warning}"] if prepared.warning else None
