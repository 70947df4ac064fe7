"""A document's history: listing its revisions or all its changes, and restoring a revision."""

from contextlib import suppress
from itertools import accumulate
from typing import Annotated

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Result, operation
from mddbd.operations.changes import CommitView, ListedChange, add_attributions, with_effects
from mddbd.operations.documents.edit import unified_diff
from mddbd.operations.documents.write import (
    WrittenDocument,
    find_previous_result,
    to_written_document,
    write_one,
)
from mddbd.operations.fields import (
    MAX_INTEGER,
    ContentBudget,
    DocumentRequest,
    ExpectedRevision,
    Limit,
    Offset,
    Revision,
)
from mddbd.operations.hints import get_history
from mddbd.operations.response_budget import reserve
from storage.documents import Change, ChangeKind, Document, DocumentRef, Meta, Put
from storage.errors import Invalid, NotFound
from storage.git import attributions
from storage.read import history

_CONTEXT_LINES = 2


class ListRevisions(DocumentRequest):
    limit: Limit = 50
    offset: Offset = 0
    diff: bool = Field(False, description="Show what each revision changed.")
    include_content: bool = Field(False, description="Return each revision's whole text and meta.")
    content_budget: ContentBudget = None


class ListHistory(DocumentRequest):
    before: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, ge=1, le=MAX_INTEGER, description="Only changes before this position."
    )
    limit: Limit = 50
    content_budget: ContentBudget = None


class RestoreRevision(DocumentRequest):
    revision: Revision = Field(None, description="The revision to restore. Omit to undo a delete.")
    timestamp: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None,
        ge=1,
        le=MAX_INTEGER,
        description="Instead of revision: the last one of this Unix second.",
    )
    expected_revision: ExpectedRevision = None


class RevisionView(Result):
    revision: int
    timestamp: int
    updated_at: int
    author: str
    self_reported: bool | None
    """True if `author` is only the name that an unauthenticated client gave itself."""
    transport: str
    reviewer: str | None = None
    """Who accepted it, if `author` proposed it."""
    proposal: str | None = None
    size: int
    commit: CommitView | None = None
    meta: Meta | None = None
    content_md: str | None = None
    diff: str | None = None


class RevisionList(Result):
    collection: str
    key: str
    lang: str
    deleted: bool
    revisions: list[RevisionView]
    total: int
    next_offset: int | None


class DocumentHistory(Result):
    collection: str
    key: str
    """The current key, which is not the requested one if the document has been moved."""
    lang: str
    deleted: bool
    revision: int
    """The latest revision."""
    total_revisions: int
    changes: list[ListedChange]
    next_before: int | None


@operation(Access.READ)
async def list_history(request: ListHistory, context: OperationContext) -> DocumentHistory:
    """List a document's changes and their effects, newest first, through moves and deletes."""
    store, limit = context.store, request.limit + 1
    latest, is_deleted, total = await _follow_moves(request.ref, context)
    before = request.before or store.log.head + 1
    # Revisions outlive the log, and only the log has moves, TTLs and deletes.
    revisions = await store.histories.list_revisions(latest._replace(revision=before - 1), limit, 0)
    logged = await store.log.list_document_changes(latest.number, before, limit)
    by_position = {change.position: change for change in (*map(_to_change, revisions), *logged)}
    changes = [by_position[position] for position in sorted(by_position, reverse=True)]
    page = list(map(ListedChange.from_change, changes[: request.limit]))
    page = await with_effects(page, changes, request.content_budget, context)
    await add_attributions(page, context)
    kept = {revision.document.revision for revision in revisions}
    for view in page:
        if view.revision not in kept:
            view.revision = None
        if view.change_set:
            whole, view.summary = await store.log.change_set_at(view.position)
            view.count = len(whole)
    return DocumentHistory(
        collection=latest.collection,
        key=latest.key,
        lang=latest.lang,
        deleted=is_deleted,
        revision=latest.revision,
        total_revisions=total,
        changes=page,
        next_before=page[-1].position if len(changes) > len(page) else None,
    )


@operation(Access.READ)
async def list_revisions(request: ListRevisions, context: OperationContext) -> RevisionList:
    """List a document's revisions, newest first, even if it is deleted."""
    latest, is_deleted, total = await get_history(request.ref, context)
    page = await context.store.histories.list_revisions(latest, request.limit, request.offset)
    if request.diff or request.include_content:
        views = await _load_views_with_text(page, request, context)
    else:
        views = list(map(_to_view, page))
    reviews = await context.store.proposals.reviews(view.revision for view in views)
    for view in views:
        if review := reviews.get(view.revision):
            view.proposal, view.reviewer = review.proposal, review.reviewer
    commits = await attributions.load(context.store.reader, (view.revision for view in views))
    for view in views:
        if commit := commits.get(view.revision):
            view.commit = CommitView.from_commit(commit)
    end = request.offset + len(views)
    return RevisionList(
        collection=latest.collection,
        key=latest.key,
        lang=latest.lang,
        deleted=is_deleted,
        revisions=views,
        total=total,
        next_offset=end if end < total else None,
    )


@operation(Access.WRITE, proposable=True)
async def restore_revision(request: RestoreRevision, context: OperationContext) -> WrittenDocument:
    """Write a past revision's text and meta as a new revision. This also undoes a delete."""
    if result := await find_previous_result(context):
        return to_written_document(result)
    past = await _find_revision(request, context)
    expected = request.expected_revision
    if expected is None and request.revision is None and request.timestamp is None:
        expected = 0  # Undoing a delete must not replace what has been added meanwhile.
    put = Put(past.ref, past.body or b"", past.meta, None, expected, verbatim=True)
    return to_written_document(await write_one(put, context))


async def _follow_moves(ref: DocumentRef, context: OperationContext) -> history.History:
    """Return the history at a key or, if there is none, that of the document that left the key."""
    with suppress(NotFound):
        return await context.store.histories.get(ref)
    if moved := await context.store.log.last_moved_from(ref):
        ref = moved
    return await get_history(ref, context)


def _to_change(revision: history.Revision) -> Change:
    """Return what a revision tells of the change that made it."""
    document, author = revision
    kind = ChangeKind.ADDED if document.revision == document.number else ChangeKind.UPDATED
    collection, key, lang = document.collection, document.key, document.lang
    return Change(
        document.revision, document.updated_at, kind, document.number, collection, key, lang, author
    )


async def _find_revision(request: RestoreRevision, context: OperationContext) -> Document:
    if request.revision is not None and request.timestamp is not None:
        raise Invalid("give revision or timestamp, not both")
    latest, is_deleted, _ = await get_history(request.ref, context)
    if request.timestamp is not None:
        return await context.store.histories.at_time(latest, request.timestamp)
    if request.revision is None and not is_deleted:
        raise Invalid(
            f"missing field revision: {request.ref} is not deleted, so list its revisions "
            "and choose one"
        )
    return await context.store.histories.at_revision(latest, request.revision or latest.revision)


async def _load_views_with_text(
    page: list[history.Revision], request: ListRevisions, context: OperationContext
) -> list[RevisionView]:
    """Build views with text or diffs. The page ends early at the byte limit, read or returned."""
    max_bytes = context.settings.max_page_bytes
    totals = accumulate(revision.document.size for revision in page)
    remaining = request.content_budget or max_bytes
    await reserve(min(sum(revision.document.size for revision in page), remaining))
    views: list[RevisionView] = []
    older = None
    for revision, total in zip(page, totals, strict=True):
        if views and (total > max_bytes or remaining <= 0):
            break
        document = older or await context.store.histories.at_revision(
            revision.document, revision.document.revision
        )
        view, body = _to_view(revision), document.body or b""
        if request.include_content:
            view.meta, view.content_md = document.meta, body.decode()
        if request.diff:
            older = await context.store.histories.previous_revision(document)
            view.diff = await unified_diff((older and older.body) or b"", body, _CONTEXT_LINES)
        remaining -= len(view.content_md or "") + len(view.diff or "")
        views.append(view)
    return views


def _to_view(revision: history.Revision) -> RevisionView:
    document, author = revision
    return RevisionView(
        revision=document.revision,
        timestamp=document.updated_at,
        updated_at=document.updated_at,
        author=author.name,
        self_reported=author.is_self_reported or None,
        transport=author.transport,
        size=document.size,
    )
