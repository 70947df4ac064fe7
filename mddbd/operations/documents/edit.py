"""Changing a part of a document."""

from contextlib import suppress
from functools import partial

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Request, Result, operation
from mddbd.operations.documents.write import earlier_attempt, warnings_of, write_one
from mddbd.operations.fields import DocumentRequest, ExpectedRevision, SectionName
from mddbd.operations.hints import current
from storage.concurrency import INLINE_BYTES, offload_if
from storage.db.engine import Reader
from storage.documents import Document, DocumentRef, Update, WriteResult
from storage.errors import Conflict, Failure, Invalid
from storage.markdown import edits, parser
from storage.markdown.edits import Action
from storage.write import prepare
from storage.write.plan import expect_revision

_CONTEXT_LINES = 1

_INLINE_DIFF_BYTES = 16 * 1024

"""A diff costs more per byte than parsing, so this is below `INLINE_BYTES`."""


class Edit(Request):
    action: Action = Field(
        strict=False,
        description="replace_section keeps only the heading. append and prepend add whole lines.",
    )

    section: SectionName = Field(None, description="As in get_document. Default: the document.")

    find: str | None = Field(None, description="For replace: exact text that occurs once.")

    text: str | None = Field(None, description="The new text.")


class EditDocument(DocumentRequest):
    edits: list[Edit] = Field(fail_fast=True, description="Made in order, all or none.")

    expected_revision: ExpectedRevision = None

    dry_run: bool = Field(False, description="Only show the diff.")


class Edited(Result):
    collection: str

    key: str

    lang: str

    revision: int

    changed: bool

    """False after a dry run, and if the edits leave the text as it was."""

    total_lines: int

    diff: str

    warnings: list[str] | None


@operation(Access.WRITE)
async def edit_document(request: EditDocument, context: OperationContext) -> Edited:
    """Change parts of a document, and leave every other byte as it is."""

    if not request.edits:
        raise Invalid("edits is empty: give at least one")

    if outcome := await earlier_attempt(context):
        before = await context.store.histories.before(outcome.document) or outcome.document

        text = outcome.document.body or b""

    else:
        async with context.store.editing.of(DocumentRef(request.collection, request.key)):
            before, text, outcome = await _edit(request, context)

    warnings = outcome and warnings_of(outcome)

    if request.dry_run and text != before.body:
        warnings = await _rehearse(before.address, text, context)

    return Edited(
        collection=before.collection,
        key=before.key,
        lang=before.lang,
        revision=(outcome.document if outcome else before).revision,
        changed=outcome is not None,
        total_lines=parser.count(text),
        diff=await unified_diff(before.body or b"", text, _CONTEXT_LINES),
        warnings=warnings,
    )


async def unified_diff(old: bytes, new: bytes, context_lines: int) -> str:
    diff = partial(edits.unified, old, new, context_lines)
    return await offload_if(len(old) + len(new) > _INLINE_DIFF_BYTES, diff)


async def _edit(
    request: EditDocument, context: OperationContext
) -> tuple[Document, bytes, WriteResult | None]:
    """Another write may come between reading and writing. The second try leaves it no room."""

    before, text = await _edited(request, context)

    if request.dry_run or text == before.body:
        return before, text, None

    with suppress(Conflict):
        update = Update(before.address, text, expected_revision=before.revision)

        return before, text, await write_one(update, context)

    async def compose(database: Reader) -> list[Update]:

        nonlocal before, text

        before, text = await _edited(request, context)

        return [] if text == before.body else [Update(before.address, text)]

    outcomes = await context.store.write_together(
        request.collection, compose, context.caller.author
    )

    return before, text, next(iter(outcomes), None)


async def _edited(request: EditDocument, context: OperationContext) -> tuple[Document, bytes]:

    steps = [edits.Edit(**dict(each)) for each in request.edits]

    before = await current(request.address, context)

    expect_revision(request.expected_revision, request.address, before.revision)

    added = sum(len(each.text or "") for each in steps)

    is_long = (before.size + added) * len(steps) > INLINE_BYTES

    return before, await offload_if(is_long, partial(edits.apply, before.body or b"", steps))


async def _rehearse(
    address: DocumentRef, text: bytes, context: OperationContext
) -> list[str] | None:
    """A dry run meets the refusals and the warnings that writing its text would."""

    check = partial(
        prepare.draft, Update(address, text), context.caller.author, context.store.options
    )

    draft = await offload_if(len(text) > INLINE_BYTES, check)

    if isinstance(draft, Failure):
        raise draft

    await context.store.folders.dry_run(draft)

    return [f"{address.key}: {draft.warning}"] if draft.warning else None
