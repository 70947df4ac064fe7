"""Partial edits of a document, with optimistic concurrency control.

The edits are applied to the text outside any transaction, and the write is conditional on the
revision that was read. If another write came between, they are applied again inside the write
transaction, which cannot conflict. Edits that rename a section also write the documents that link
to it, as one change set.
"""

from contextlib import suppress
from functools import partial
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field, WithJsonSchema, model_validator
from pydantic_core import PydanticCustomError

from mddbd.operations.base import (
    Access,
    FieldMark,
    OperationContext,
    Proposable,
    Request,
    Result,
    operation,
)
from mddbd.operations.documents.write import (
    find_previous_result,
    format_warnings,
    read_modify_write,
    with_link_warnings,
)
from mddbd.operations.fields import ContentBudget, DocumentRequest, ExpectedRevision, SectionName
from mddbd.operations.hints import get_current_document, looks_mistaken
from storage.concurrency import INLINE_BYTES, offload_if
from storage.documents import (
    KEEP,
    ChangeKind,
    Document,
    DocumentRef,
    Keep,
    Meta,
    Put,
    Update,
    Write,
    WriteResult,
)
from storage.errors import Invalid, NotFound
from storage.markdown import diffs, front_matter
from storage.markdown.editing import edits
from storage.markdown.editing.edits import EditAction, EditedText
from storage.markdown.editing.properties.edit import is_within
from storage.markdown.lines import count_lines
from storage.markdown.slugs import Generator
from storage.write.change_sets import ChangeSet, quote
from storage.write.plan import check_expected_revision
from storage.write.rename import plan_relinking

_CONTEXT_LINES = 1
_INLINE_DIFF_BYTES = 16 * 1024
"""A diff costs more per byte than parsing, so this is below `INLINE_BYTES`."""
_MAX_DIFF_WITH_CONTEXT = 160
"""A tool's diff of a write has no context above this length, since a line may be a paragraph."""

_SCALAR_SCHEMAS = [{"type": name} for name in ("string", "number", "boolean")]
_PropertyValue = Annotated[
    Any,
    FieldMark.NULL_IS_VALUE,
    WithJsonSchema(
        {"anyOf": [*_SCALAR_SCHEMAS, {"type": "array", "items": {"anyOf": _SCALAR_SCHEMAS}}]}
    ),
]


class DocumentEdit(Request):
    action: EditAction = Field(
        strict=False,
        description="replace_section keeps only the heading. append and prepend add whole lines.",
    )
    section: SectionName = Field(None, description="As in get_document. Default: the document.")
    find: str | None = Field(None, description="For replace: exact text that occurs once.")
    text: str | None = Field(None, description="The new text or heading.")
    all: bool = Field(False, description="Replace every match.")
    create: bool | None = Field(
        None, description="Whether append creates a missing document. Default: unless a typo."
    )
    name: str | None = Field(None, description="A front matter property.")
    value: _PropertyValue = Field(
        None, description="Its value. A list, number or boolean can also go in text, as JSON."
    )

    @model_validator(mode="after")
    def _check_value_given(self) -> Self:
        is_given = self.text or "value" in self.model_fields_set
        if self.action is EditAction.SET_PROPERTY and not is_given:
            raise PydanticCustomError("missing_value", "is a set_property, which needs value")
        return self


class EditDocument(DocumentRequest):
    edits: list[DocumentEdit] = Field(fail_fast=True, description="Applied in order, all or none.")
    expected_revision: ExpectedRevision = None
    dry_run: bool = Field(False, description="Only show the diff.")
    content_budget: ContentBudget = None

    def has(self, *actions: EditAction) -> bool:
        return any(edit.action in actions for edit in self.edits)

    @property
    def removes_unquoted_text(self) -> bool:
        """Whether the diff may show the caller a loss that it does not expect."""
        return self.has(EditAction.REPLACE_SECTION, EditAction.DELETE_SECTION)


class RelinkedDocument(Result):
    key: str
    lang: str


class EditResult(Proposable):
    collection: str
    key: str
    lang: str
    revision: int
    changed: bool
    """False after a dry run, or if the edits leave the document unchanged."""
    created: bool | None
    """True if there was no such document."""
    replaced: int | None
    """How many matches the edits with `all` replaced."""
    total_lines: int
    diff: str
    rewritten: list[RelinkedDocument] | None
    """The other documents whose links to a renamed section were rewritten."""
    warnings: list[str] | None


class _Edited(NamedTuple):
    """A document as it was read, if it exists, and what the edits make of it."""

    before: Document | None
    text: EditedText
    meta: Meta | Keep = KEEP


class _Outcome(NamedTuple):
    edited: _Edited
    result: WriteResult | None
    """The result that the write has, or would have. None if the edits change nothing."""
    others: list[WriteResult] = []


@operation(Access.WRITE, proposable=True)
async def edit_document(request: EditDocument, context: OperationContext) -> EditResult:
    """Edit parts of a document, and leave every other byte unchanged."""
    if not request.edits:
        raise Invalid("edits is empty: give at least one")
    if request.dry_run or request.has(EditAction.RENAME_SECTION):
        outcome = await _write_change_set(request, context)
    elif result := await find_previous_result(context):
        edited = await _recover_edited(result, context)
        outcome = _Outcome(edited, await with_link_warnings(result, context))
    else:
        outcome = await _write_alone(request, context)
    return await _to_result(outcome, request)


async def unified_diff(old: bytes, new: bytes, context_lines: int) -> str:
    """Return a unified diff, computed in a thread if the texts are long."""
    diff = partial(diffs.unified_diff, old, new, context_lines)
    return await offload_if(len(old) + len(new) > _INLINE_DIFF_BYTES, diff)


async def _write_alone(request: EditDocument, context: OperationContext) -> _Outcome:
    edited = None

    async def compose() -> Write | None:
        nonlocal edited
        edited = await _read_and_apply(request, context)
        return await _to_write(edited, request.ref)

    result = await read_modify_write(request.ref, compose, context)
    assert edited is not None
    return _Outcome(edited, result)


async def _write_change_set(request: EditDocument, context: OperationContext) -> _Outcome:
    """Write the document and those that link to its renamed sections, or only check that."""
    store, edited = context.store, None

    async def compose() -> ChangeSet:
        nonlocal edited
        edited = await _read_and_apply(request, context)
        updates: list[Update] = []
        warning = None
        if edited.before and edited.text.renames and edited.text.body != edited.before.body:
            pending = await store.load_pending(request.collection)
            text, updates, warning = await plan_relinking(
                edited.before,
                edited.text,
                await _find_generator(request.collection, context),
                store.link_reader(request.collection, pending=pending),
                store.parser,
                store.options,
                store.folders.linked_files(request.collection),
            )
            edited = edited._replace(text=text)
        write = await _to_write(edited, request.ref)
        return ChangeSet(_summarize(request), [write, *updates] if write else [], warning)

    done = await store.write_change_set(
        [request.collection], compose, context.caller.author, dry_run=request.dry_run
    )
    if edited and not done.results:
        return _Outcome(edited, None)
    result, *others = done.results
    if done.report:
        result = result._replace(warning="; ".join(filter(None, [result.warning, done.report])))
    elif not request.dry_run:
        result = await with_link_warnings(result, context)
    return _Outcome(edited or await _recover_edited(result, context), result, others)


async def _find_generator(collection: str, context: OperationContext) -> Generator | None:
    if published := await context.store.sites.get(collection):
        return published.site.generator
    return (await context.store.sites.read_settings(collection)).generator


def _summarize(request: EditDocument) -> str:
    renames = (edit for edit in request.edits if edit.action is EditAction.RENAME_SECTION)
    if not (first := next(renames, None)):
        return f"edit {quote(request.key)}"
    old, new = quote(first.section or ""), quote(first.text or "")
    more = ", with other edits" if len(request.edits) > 1 else ""
    return f"rename section {old} of {quote(request.key)} to {new}{more}"


async def _recover_edited(result: WriteResult, context: OperationContext) -> _Edited:
    """Reconstruct what an earlier attempt with the same idempotency key read and wrote."""
    written, before = result.document, None
    if result.kind is not ChangeKind.ADDED:
        before = await context.store.histories.previous_revision(written) or written
    return _Edited(before, EditedText(written.body or b"", None))


async def _read_and_apply(request: EditDocument, context: OperationContext) -> _Edited:
    parsed = [edits.Edit(**dict(edit)) for edit in request.edits]
    store, with_model = context.store, edits.needs_model(parsed[0])
    before = await _read(request, context, with_model=with_model)
    check_expected_revision(
        request.expected_revision, request.ref, before.revision if before else 0
    )
    model = await store.parser.load_model(before) if before and before.packed_model else None
    text = EditedText((before and before.body) or b"", model)
    text = await edits.apply(text, parsed, store.parser.parse_model, store.options)
    names = [edit.name for edit in parsed if edit.name]
    if not before or not any(is_within(field, name) for name in names for field in before.meta):
        return _Edited(before, text)
    find_meta = partial(
        _explicit_meta, before, text.body, names, store.options.max_front_matter_bytes
    )
    return _Edited(before, text, await offload_if(before.size > INLINE_BYTES, find_meta))


async def _read(
    request: EditDocument, context: OperationContext, *, with_model: bool
) -> Document | None:
    """Return the document, or None if it is missing and the request may create it."""
    draft = context.store.draft
    if request.expected_revision == 0 or any(edit.create for edit in request.edits):
        with suppress(NotFound):
            if pending := draft and await draft.find(request.ref):
                return pending.document
            return await context.store.documents.get(request.ref, with_model=with_model)
        return None
    if pending := draft and await draft.find(request.ref):
        return pending.document
    try:
        return await get_current_document(request.ref, context, with_model=with_model)
    except NotFound as error:
        first = request.edits[0]
        if first.action is not EditAction.APPEND:
            raise
        expects_text = first.create is False or first.section or request.expected_revision
        if expects_text or await looks_mistaken(request.ref, context):
            raise NotFound(f"{error}. To create it, set create in the append") from None
        return None


def _explicit_meta(before: Document, body: bytes, names: list[str], max_bytes: int) -> Meta | Keep:
    """Return the explicit meta without the edited properties, which it would otherwise hide."""
    old = front_matter.read(before.body or b"", max_bytes).meta
    explicit = {field: values for field, values in before.meta.items() if values != old.get(field)}
    edited = {field for field in explicit for name in names if is_within(field, name)}
    if not edited:
        return KEEP
    new = front_matter.read(body, max_bytes).meta
    return {
        field: values
        for field, values in explicit.items()
        if field not in edited and old.get(field) == new.get(field)
    }


async def _to_write(edited: _Edited, ref: DocumentRef) -> Put | Update | None:
    """Return the write that is conditional on what was read, or None if nothing changed."""
    before, text, meta = edited
    if before is None:
        return Put(ref, text.body, expected_revision=0)
    if text.body == before.body and meta is KEEP:
        return None
    is_long = len(text.body) > INLINE_BYTES
    packed = await offload_if(is_long, text.model.pack) if text.model else None
    return Update(
        before.ref, text.body, meta, expected_revision=before.revision, packed_model=packed
    )


async def _to_result(outcome: _Outcome, request: EditDocument) -> EditResult:
    (before, text, _), result, others = outcome
    document = result.document if result else before
    assert document is not None
    changed = result is not None and not request.dry_run
    old = (before and before.body) or b""
    diff = await unified_diff(old, text.body, _CONTEXT_LINES)
    is_brief = request.content_budget and changed and not request.removes_unquoted_text
    if is_brief and len(diff) > _MAX_DIFF_WITH_CONTEXT:
        diff = await unified_diff(old, text.body, 0)
    warnings = [
        warning
        for item in filter(None, [result, *others])
        for warning in format_warnings(item) or ()
    ]
    return EditResult(
        collection=document.collection,
        key=document.key,
        lang=document.lang,
        revision=document.revision if changed else before.revision if before else 0,
        changed=changed,
        created=before is None or None,
        replaced=text.replaced or None,
        total_lines=count_lines(text.body),
        diff=diff,
        rewritten=[RelinkedDocument.model_validate(item.document) for item in others] or None,
        warnings=warnings or None,
    )
