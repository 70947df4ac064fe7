"""Moving a document or a folder, with the links to it and from it rewritten."""

from contextlib import suppress
from typing import TypedDict

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Proposable, Result, operation
from mddbd.operations.documents.write import format_warnings
from mddbd.operations.fields import DocumentRequest, ExpectedRevision
from mddbd.operations.hints import with_suggestion
from storage.concurrency import map_cooperatively
from storage.documents import DOCUMENT_EXTENSIONS, ChangeKind, Move, WriteResult
from storage.errors import Invalid, NotFound
from storage.folders.navigation import MovedKey
from storage.write.change_sets import ChangeSet, ChangeSetResult, quote
from storage.write.move import MovePlanner


class MoveDocument(DocumentRequest):
    new_key: str = Field(
        description="The whole new key, with its folders and extension. Folders end in /."
    )
    expected_revision: ExpectedRevision = None


class RewrittenDocument(Result):
    key: str
    lang: str
    revision: int
    warnings: list[str] | None


class MoveResult(Proposable):
    """A moved document, with its `lang` and `revision`, or a moved folder, with its counts."""

    collection: str
    key: str
    lang: str | None = None
    old_key: str
    revision: int | None = None
    change_set: int | None = None
    moved_documents: int | None = None
    moved_attachments: int | None = None
    rewritten: list[RewrittenDocument]
    """The other documents whose links were rewritten."""
    warnings: list[str] | None


class _FolderReport(TypedDict):
    attachments: int
    warnings: list[str]


@operation(Access.WRITE, proposable=True)
async def move_document(request: MoveDocument, context: OperationContext) -> MoveResult:
    """Move a document or a folder, with its history, and rewrite the affected links."""
    store, collection = context.store, request.collection
    request.ref.check()

    async def compose() -> ChangeSet:
        # A file that is a filesystem link is rewritten through its target.
        linked = store.folders.linked_files(collection)
        reader = store.link_reader(collection, pending=await store.load_pending(collection))
        planner = MovePlanner(store.reader, reader, store.parser, store.options, linked)
        pending = await store.draft.find(request.ref) if store.draft else None
        if not pending and await _is_folder(request, context):
            return await _compose_folder_move(request, planner, context)
        move = Move(request.ref, _new_key(request), expected_revision=request.expected_revision)
        summary = f"move {quote(request.key)} to {quote(move.new_key)}"
        return ChangeSet(summary, await planner.move_document(move, pending and pending.document))

    try:
        done = await store.write_change_set([collection], compose, context.caller.author)
    except NotFound as error:
        raise await with_suggestion(error, request.ref, context) from None
    if done.report:
        return await _to_folder_result(request, done, context)
    moved, *others = done.results
    moved_key = MovedKey(request.key, moved.document.key, moved.document.meta)
    navigation_warnings = await store.folders.check_navigation(collection, [moved_key])
    return MoveResult(
        collection=collection,
        key=moved.document.key,
        lang=moved.document.lang,
        old_key=request.key,
        revision=moved.document.revision,
        rewritten=await map_cooperatively(_to_rewritten_document, others),
        warnings=[*(format_warnings(moved) or ()), *navigation_warnings] or None,
    )


async def _is_folder(request: MoveDocument, context: OperationContext) -> bool:
    """Whether the key names a folder. A document's own key may end in a slash, as a URL does."""
    if not request.key.endswith("/"):
        return False
    with suppress(NotFound):
        await context.store.documents.get(request.ref, with_body=False)
        return False
    return True


def _new_key(request: MoveDocument) -> str:
    """Return a document's new key. A file that is moved to a folder keeps its name."""
    if request.new_key.endswith("/") and request.key.lower().endswith(DOCUMENT_EXTENSIONS):
        return _new_prefix(request) + request.key.rpartition("/")[2]
    return request.new_key


def _new_prefix(request: MoveDocument) -> str:
    return "" if request.new_key == "/" else request.new_key


async def _compose_folder_move(
    request: MoveDocument, planner: MovePlanner, context: OperationContext
) -> ChangeSet:
    if not request.new_key.endswith("/"):
        raise Invalid("newKey must end in / too, since key is a folder: / alone is the root")
    if request.lang is not None or request.expected_revision:
        raise Invalid("a folder moves with all its translations: omit lang and expectedRevision")
    on_disk = await context.store.folders.list_files(request.collection, request.key)
    writes, folder_move, warnings = await planner.move_folder(
        request.collection, request.key, _new_prefix(request), on_disk
    )
    summary = f"move {quote(request.key)} to {quote(request.new_key)}"
    report = _FolderReport(attachments=len(folder_move.renames), warnings=warnings)
    return ChangeSet(summary, writes, report, [folder_move])


async def _to_folder_result(
    request: MoveDocument, done: ChangeSetResult, context: OperationContext
) -> MoveResult:
    report: _FolderReport = done.report
    moved = [result for result in done.results if result.kind is ChangeKind.MOVED]
    new_prefix = _new_prefix(request)
    keys = [MovedKey(request.key, new_prefix, {})]
    keys += (
        MovedKey(request.key + document.key.removeprefix(new_prefix), document.key, document.meta)
        for document in (result.document for result in moved)
    )
    warnings = [
        *report["warnings"],
        *await context.store.folders.check_navigation(request.collection, keys),
        *done._replace(results=moved).warnings,
    ]
    return MoveResult(
        collection=request.collection,
        key=request.new_key,
        old_key=request.key,
        change_set=done.id,
        moved_documents=len(moved),
        moved_attachments=report["attachments"],
        rewritten=await map_cooperatively(_to_rewritten_document, done.results[len(moved) :]),
        warnings=warnings or None,
    )


def _to_rewritten_document(result: WriteResult) -> RewrittenDocument:
    document, warnings = result.document, format_warnings(result)
    return RewrittenDocument(
        key=document.key, lang=document.lang, revision=document.revision, warnings=warnings
    )
