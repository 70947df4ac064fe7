"""Undoing a part of the change log, as one new change set."""

from typing import TypedDict

from pydantic import Field

from mddbd.operations.base import Access, OperationContext, Proposable, Request, Result, operation
from mddbd.operations.fields import AnyCollection
from mddbd.operations.hints import hint_if_unknown
from mddbd.operations.log_range import AuthorName, ChangeSetId, LogPoint, find_position, narrow
from storage.concurrency import map_cooperatively
from storage.documents import ChangeKind, check_name
from storage.errors import Conflict, Invalid, NotFound
from storage.read.selection import Selection
from storage.store import Store
from storage.undo.history import SelectedChanges
from storage.undo.plan import UndoPlanner, trace_attachments
from storage.write.change_sets import ChangeSet, quote

_NAMED_AUTHORS = 10

_Row = tuple[str, str, str | None, ChangeKind, str | None, int, int]


class UndoChanges(Request):
    collection: AnyCollection = None
    since: LogPoint = Field(
        None, description="Undo all after this revision, ISO or Unix time, or age such as 10m."
    )
    author: AuthorName = None
    change_set: ChangeSetId = Field(None, description="Undo only this change set or revision.")
    change: ChangeSetId = Field(
        None, description="Undo only the change at this position, not the rest of its change set."
    )
    dry_run: bool = Field(False, description="Only show what would change.")


class RevertedDocument(Result):
    collection: str | None
    """Omitted if the request names the collection."""
    key: str
    lang: str | None
    """Omitted for the default language."""
    kind: ChangeKind
    """What the undo does to the document."""
    old_key: str | None
    lines_added: int
    lines_removed: int


class UndoResult(Proposable):
    changed: bool
    """False after a dry run, or if nothing is left to undo."""
    change_set: int | None
    """The undo's own change set, by which it can be undone in turn."""
    undone_changes: int
    total_documents: int
    moved_attachments: int | None
    documents: list[RevertedDocument]
    warnings: list[str] | None
    hint: str | None


class _Report(TypedDict):
    changes: int
    attachments: int
    rows: list[_Row]
    warnings: list[str]


@operation(Access.WRITE, proposable=True)
async def undo_changes(request: UndoChanges, context: OperationContext) -> UndoResult:
    """Reverse the changes since a revision or a time, or one change set, and keep all others."""
    store, author = context.store, request.author
    if request.collection is not None:
        check_name("collection", request.collection)
    span = await _find_span(request, store)
    selection = Selection(context.readable(request.collection))
    collections = await store.log.distinct("collection", selection, span, author)
    is_specific = bool(author or request.change_set or request.change)

    async def compose() -> ChangeSet:
        changes = SelectedChanges(span, author, keeps_file_changes=not is_specific)
        await changes.read(store.reader, collections, store.log.head, store.options)
        writes, folder_moves, outcomes, warnings = await UndoPlanner(store, changes).plan()
        report = _Report(
            changes=changes.count,
            attachments=len(trace_attachments(folder_moves)),
            rows=[(*outcome.ref, *outcome[1:]) for outcome in outcomes],
            warnings=warnings,
        )
        return ChangeSet(_summarize(request, span), writes, report, folder_moves)

    def to_view(row: _Row) -> RevertedDocument:
        collection, key, lang, kind, old_key, lines_added, lines_removed = row
        return RevertedDocument(
            collection=None if request.collection else collection,
            key=key,
            lang=None if lang == store.options.default_language else lang,
            kind=kind,
            old_key=old_key,
            lines_added=lines_added,
            lines_removed=lines_removed,
        )

    done = await store.write_change_set(
        collections, compose, context.caller.author, dry_run=request.dry_run
    )
    report: _Report = done.report
    hint = None
    if not report["changes"]:
        hint = await _explain_no_changes(request, selection, span, context)
    elif not (report["rows"] or report["attachments"]):
        hint = "nothing is left to undo: these changes cancel out, or were undone before"
    return UndoResult(
        changed=done.id is not None,
        change_set=done.id,
        undone_changes=report["changes"],
        total_documents=len(report["rows"]),
        moved_attachments=report["attachments"] or None,
        documents=await map_cooperatively(to_view, report["rows"]),
        warnings=[*report["warnings"], *done.warnings] or None,
        hint=hint,
    )


async def _find_span(request: UndoChanges, store: Store) -> range:
    """Return the positions to undo. Raises unless the log still has them all."""
    if request.change and (request.change_set or request.since):
        raise Invalid("change selects one change: leave out since and changeSet")
    if not (request.since or request.change_set or request.change):
        raise Invalid("missing field since: give a revision number or a time, or else changeSet")
    log, is_kept = store.log, True
    span = range(log.head + 1)
    if request.since:
        since, is_kept = await find_position("since", request.since, store)
        span = range(since + 1, span.stop)
    if position := request.change_set or request.change:
        if position > log.head:
            raise NotFound(f"change set {position} not found: the latest change is {log.head}")
        whole, _ = await log.change_set_at(position)
        if request.change and not await _is_move(position, store):
            whole = range(position, position + 1)
        span, is_kept = narrow(span, whole), whole.start >= await log.first_position()
    if not is_kept:
        raise Conflict(
            f"nothing was undone, since the changes before {await log.first_position()} are no "
            "longer kept (MDDB_CHANGE_RETENTION), or a backup was restored after them: start "
            "later, or use restore_revision"
        )
    return span


async def _is_move(position: int, store: Store) -> bool:
    """Whether a change is a move, which cannot be undone without the links that it rewrote."""
    span = range(position, position + 1)
    found = await store.log.list_changes(Selection(None), span, newest_first=False, limit=1)
    return any(change.old_key is not None for change in found)


def _summarize(request: UndoChanges, span: range) -> str:
    by = f" by {quote(request.author)}" if request.author else ""
    if request.change and len(span) == 1:
        return f"undo change {span.start}{by}"
    if request.change_set or request.change:
        return f"undo change set {span.start}{by}"
    return f"undo the changes{by} after revision {span.start - 1}"


async def _explain_no_changes(
    request: UndoChanges, selection: Selection, span: range, context: OperationContext
) -> str:
    if authors := await context.store.log.distinct("author", selection, span):
        named = ", ".join(map(quote, authors[:_NAMED_AUTHORS]))
        return f"there is no such change to undo: the changes in that range are by {named}"
    unknown = request.collection and await hint_if_unknown(request.collection, context)
    return unknown or "there is no such change to undo"
