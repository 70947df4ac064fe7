"""The revisions of a document, and going back to one."""

from itertools import accumulate
from typing import Annotated

from pydantic import Field

from mddbd.operations.base import Access, Mark, OperationContext, Result, operation
from mddbd.operations.documents.edit import unified_diff
from mddbd.operations.documents.write import Written, earlier_attempt, write_one, written
from mddbd.operations.fields import (
    MAX_INTEGER,
    ContentBudget,
    DocumentRequest,
    ExpectedRevision,
    Limit,
    Offset,
    Revision,
)
from mddbd.operations.hints import history_of
from mddbd.operations.response_budget import reserve
from storage.documents import Document, Meta, Put
from storage.errors import Invalid
from storage.read import history

_CONTEXT_LINES = 2


class ListRevisions(DocumentRequest):
    limit: Limit = 50
    offset: Offset = 0
    diff: bool = Field(False, description="Show what each revision changed.")
    include_content: bool = Field(False, description="Return each one's whole text and meta.")
    content_budget: ContentBudget = None


class RestoreRevision(DocumentRequest):
    revision: Revision = Field(None, description="Leave out to undo a delete.")
    timestamp: Annotated[int | None, Mark.BLANK_IS_ABSENT] = Field(
        None, ge=1, le=MAX_INTEGER, description="Instead: the last revision of that Unix second."
    )
    expected_revision: ExpectedRevision = None


class RevisionView(Result):
    revision: int
    timestamp: int
    updated_at: int
    author: str
    transport: str
    size: int
    meta: Meta | None = None
    content_md: str | None = None
    diff: str | None = None


class Revisions(Result):
    collection: str
    key: str
    lang: str
    deleted: bool
    revisions: list[RevisionView]
    total: int
    next_offset: int | None


@operation(Access.READ)
async def list_revisions(request: ListRevisions, context: OperationContext) -> Revisions:
    """List a document's revisions, newest first, also after it was deleted."""
    latest, is_deleted, total = await history_of(request.address, context)
    page = await context.store.histories.page(latest, request.limit, request.offset)
    if request.diff or request.include_content:
        views = await _with_texts(page, request, context)
    else:
        views = list(map(_view, page))
    reached = request.offset + len(views)
    return Revisions(
        collection=latest.collection,
        key=latest.key,
        lang=latest.lang,
        deleted=is_deleted,
        revisions=views,
        total=total,
        next_offset=reached if reached < total else None,
    )


@operation(Access.WRITE)
async def restore_revision(request: RestoreRevision, context: OperationContext) -> Written:
    """Write a past revision's text and meta as a new revision. This also undoes a delete."""
    if outcome := await earlier_attempt(context):
        return written(outcome)
    past = await _chosen(request, context)
    expected = request.expected_revision
    if expected is None and request.revision is None and request.timestamp is None:
        expected = 0  # Undoing a delete must not replace what has been added meanwhile.
    put = Put(past.address, past.body or b"", past.meta, None, expected, verbatim=True)
    return written(await write_one(put, context))


async def _chosen(request: RestoreRevision, context: OperationContext) -> Document:
    if request.revision is not None and request.timestamp is not None:
        raise Invalid("give revision or timestamp, not both")
    latest, is_deleted, _ = await history_of(request.address, context)
    if request.timestamp is not None:
        return await context.store.histories.at_time(latest, request.timestamp)
    if request.revision is None and not is_deleted:
        raise Invalid(
            f"missing field revision: {request.address} is not deleted, so list its revisions "
            "and choose one"
        )
    return await context.store.histories.at_revision(latest, request.revision or latest.revision)


async def _with_texts(
    page: list[history.Revision], request: ListRevisions, context: OperationContext
) -> list[RevisionView]:
    """The page ends early once it has read, or holds, as much as a page may."""
    most = context.settings.max_page_bytes
    read = accumulate(each.document.size for each in page)
    room = request.content_budget or most
    await reserve(min(sum(revision.document.size for revision in page), room))
    views: list[RevisionView] = []
    older = None
    for revision, total in zip(page, read, strict=True):
        if views and (total > most or room <= 0):
            break
        document = older or await context.store.histories.at_revision(
            revision.document, revision.document.revision
        )
        view, body = _view(revision), document.body or b""
        if request.include_content:
            view.meta, view.content_md = document.meta, body.decode()
        if request.diff:
            older = await context.store.histories.before(document)
            view.diff = await unified_diff((older and older.body) or b"", body, _CONTEXT_LINES)
        room -= len(view.content_md or "") + len(view.diff or "")
        views.append(view)
    return views


def _view(revision: history.Revision) -> RevisionView:
    document, author = revision
    return RevisionView(
        revision=document.revision,
        timestamp=document.updated_at,
        updated_at=document.updated_at,
        author=author.name,
        transport=author.transport,
        size=document.size,
    )
