"""The change log: listing it by page, and long-polling it as it grows.

Event streams, webhooks and MCP subscriptions all follow the log through this module.
"""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from mddbd.operations.base import Access, FieldMark, OperationContext, Request, Result, operation
from mddbd.operations.fields import MAX_INTEGER, AnyCollection, ContentBudget, KeyPrefix, Limit
from mddbd.operations.hints import hint_if_unknown
from mddbd.operations.log_range import AuthorName, ChangeSetId, LogPoint, find_position, narrow
from mddbd.operations.response_budget import reserve
from storage.changelog import ChangeLog, ChangeSetEntry
from storage.documents import Change, ChangeKind, DocumentRef, Meta, check_name, has_expired
from storage.errors import Conflict
from storage.git import attributions
from storage.git.history import GitCommit
from storage.read import effects
from storage.read.selection import Selection

_KINDS_WITH_REVISION = (ChangeKind.ADDED, ChangeKind.UPDATED, ChangeKind.MOVED)

EVENT_PAGE_SIZE = 200
_REF_PAGE_SIZE = 500
_MAX_AUTHORS = 1000
_PAGE_DIFF_BYTES = 512 * 1024
"""A page ends after the diff that takes it past this size. No diff is cut."""

DocumentEventName = Literal[
    "doc.added", "doc.updated", "doc.deleted", "attachments.moved", "proposal.created"
]

EVENT_NAMES: Mapping[ChangeKind, DocumentEventName] = {
    ChangeKind.ADDED: "doc.added",
    ChangeKind.UPDATED: "doc.updated",
    ChangeKind.MOVED: "doc.updated",
    ChangeKind.RETIMED: "doc.updated",
    ChangeKind.RELABELED: "doc.updated",
    ChangeKind.DELETED: "doc.deleted",
    ChangeKind.EXPIRED: "doc.deleted",
    ChangeKind.PURGED: "doc.deleted",
    ChangeKind.ATTACHMENTS_MOVED: "attachments.moved",
    ChangeKind.PROPOSED: "proposal.created",
}


class ListChanges(Request):
    collection: AnyCollection = None
    key_prefix: KeyPrefix = ""
    after: int | None = Field(
        None, ge=0, le=MAX_INTEGER, description="Only changes after this position, oldest first."
    )
    before: Annotated[int | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, ge=1, le=MAX_INTEGER, description="Only changes before this position."
    )
    since: LogPoint = Field(None, description="Only changes after this revision or time.")
    until: LogPoint = Field(None, description="Only changes up to this revision or time.")
    author: AuthorName = None
    change_set: ChangeSetId = Field(None, description="List the changes of this change set.")
    group: bool = Field(False, description="List each change set as one entry.")
    diff: bool = Field(False, description="Show the effect of each entry that is one change.")
    authors: bool = Field(False, description="Also list the authors that `author` could select.")
    limit: Limit = 50
    content_budget: ContentBudget = None


class CommitView(Result):
    """The git commit that a revision came from, or was pushed in."""

    hash: str
    author: str
    date: str
    """The author date, in ISO 8601."""
    message: str

    @classmethod
    def from_commit(cls, commit: GitCommit) -> Self:
        date = datetime.fromtimestamp(commit.at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return cls(hash=commit.hash, author=commit.author, date=date, message=commit.message)


class ChangeView(Result):
    position: int
    at: int
    kind: ChangeKind
    collection: str
    key: str
    lang: str
    old_key: str | None
    revision: int | None
    author: str
    self_reported: bool | None
    """True if `author` is only the name that an unauthenticated client gave itself."""
    transport: str
    change_set: int | None
    """The ID of its change set. Omitted for a plain write of one document."""
    proposal: str | None = None

    @classmethod
    def from_change(cls, change: Change, **extra: Any) -> Self:
        return cls(
            position=change.position,
            at=change.at,
            kind=change.kind,
            collection=change.collection,
            key=change.key,
            lang=change.lang,
            old_key=change.old_key,
            revision=change.position if change.kind in _KINDS_WITH_REVISION else None,
            author=change.author.name,
            self_reported=change.author.is_self_reported or None,
            transport=change.author.transport,
            change_set=change.change_set,
            proposal=change.key if change.kind is ChangeKind.PROPOSED else None,
            **extra,
        )


class EffectView(Result):
    """What one change did to its document, and where that document is now."""

    diff: str | None
    """The unified diff of the text. Omitted if a revision that it needs has been erased."""
    old_revision: int | None
    old_meta: Meta | None
    meta: Meta | None
    """With `old_meta`, the explicit fields that changed. Front matter is part of `diff`."""
    old_expires_at: int | None
    expires_at: int | None
    """With `old_expires_at`, the expiry if it changed. An omitted one of the two means never."""
    old_lang: str | None
    current_key: str | None
    """The document's key now. Omitted if it has no history any more."""
    current_lang: str | None
    deleted: bool | None
    """True if the document is deleted now."""
    undoable: bool
    """Whether an undo has the revisions that it needs. It may still meet a conflict."""


class ListedChange(ChangeView):
    """A change or, in a grouped listing, a change set, which has the fields of its first change."""

    summary: str | None = None
    count: int | None = None
    """The number of changes that the entry stands for."""
    collections: list[str] | None = None
    """The collections of a change set that has several."""
    reviewer: str | None = None
    """Who accepted it, if `author` proposed it."""
    commit: CommitView | None = None
    effect: EffectView | None = None

    @classmethod
    def from_change_set(cls, entry: ChangeSetEntry) -> Self:
        first, counts, collections, summary = entry
        if not first.change_set:
            return cls.from_change(first)
        return cls.from_change(
            first,
            summary=summary or ", ".join(f"{count:,} {kind}" for kind, count in counts.items()),
            count=counts.total(),
            collections=collections if len(collections) > 1 else None,
        )


class ChangeList(Result):
    changes: list[ListedChange]
    head: int
    """The position of the latest change in the whole log."""
    next_after: int | None = None
    next_before: int | None = None
    authors: list[str] | None = None
    warnings: list[str] | None
    hint: str | None


class DocumentEvent(ChangeView):
    event: DocumentEventName
    at: int = Field(serialization_alias="timestamp")


class GapEvent(Result):
    """An event that tells a client that it has missed changes."""

    event: Literal["gap"] = "gap"
    position: int
    """The position from which events resume."""
    detail: str = (
        "some changes cannot be sent, since a backup was restored, the log no longer keeps them "
        "(MDDB_CHANGE_RETENTION), or this is another database: read again what you rely on"
    )


class FollowEvents(Request):
    collection: AnyCollection = None
    after: int | None = Field(
        None, ge=0, le=MAX_INTEGER, description="Start after this position. Default: from now."
    )
    follow: bool = Field(True, description="If false, end at the latest change.")


class LogHead(Result):
    """The identity of the change log, and its latest position."""

    identity: str
    head: int


class AwaitEvents(Request):
    identity: str
    after: int


class EventBatch(Result):
    events: list[DocumentEvent]
    """The next events. An empty list means a gap in the log."""
    position: int
    access_version: str
    """The version of the accounts after these changes."""
    commit_tags: dict[int, str]
    """The commit tag of each position, for building event IDs."""


class GetCommitTag(Request):
    position: int = 0


class CommitTag(Result):
    tag: str
    """The tag, or an empty string if the log no longer has the position."""


class AwaitChanges(Request):
    after: int | None = None
    """The position to wait past. If None, the call returns the latest position at once."""


class ChangedDocuments(Result):
    """The documents that were written up to a position of the change log."""

    position: int
    refs: list[DocumentRef]
    is_complete: bool
    """False if the log cannot say what changed, so that anything may have."""


@operation(Access.READ)
async def list_changes(request: ListChanges, context: OperationContext) -> ChangeList:
    """List what changed, when and by whom, newest first."""
    if request.collection is not None:
        check_name("collection", request.collection)
    log = context.store.log
    head, is_newest_first = log.head, request.after is None
    span, is_grouped = await _find_span(request, head, context)
    selection = Selection(context.readable(request.collection), key_prefix=request.key_prefix)
    author, limit = request.author, request.limit + 1
    if is_grouped:
        entries = await log.list_change_sets(
            selection, span, author=author, newest_first=is_newest_first, limit=limit
        )
        changes = [entry.first for entry in entries]
        listed = list(map(ListedChange.from_change_set, entries))
    else:
        changes = await log.list_changes(
            selection, span, author=author, newest_first=is_newest_first, limit=limit
        )
        listed = list(map(ListedChange.from_change, changes))
    page = listed[: request.limit]
    if request.diff:
        page = await with_effects(page, changes, request.content_budget, context)
    await add_attributions(page, context)
    authors = await log.distinct("author", selection, span) if request.authors else None
    next_position = page[-1].position if len(listed) > len(page) else None
    is_unknown = not page and request.collection is not None
    return ChangeList(
        changes=page,
        head=head,
        next_before=next_position if is_newest_first else None,
        next_after=None if is_newest_first else next_position,
        authors=authors and authors[:_MAX_AUTHORS],
        warnings=_gap_warnings(request.after, await log.first_position(), head),
        hint=await hint_if_unknown(request.collection, context) if is_unknown else None,
    )


@operation(Access.READ)
async def follow_events(request: FollowEvents, context: OperationContext) -> LogHead:
    """Stream each change as it is made, as server-sent events. `Last-Event-ID` resumes."""
    if request.collection is not None:
        check_name("collection", request.collection)
    return LogHead(identity=context.store.log.identity, head=context.store.log.head)


@operation(Access.ADMIN, writes=False)
async def await_events(request: AwaitEvents, context: OperationContext) -> EventBatch:
    """Wait for the next events of any collection (long poll)."""
    log = context.store.log
    if request.identity != log.identity or request.after > log.head:
        raise Conflict("the database has been replaced by another")
    events, position = await next_events(log, request.after)
    return EventBatch(
        events=events,
        position=position,
        access_version=context.store.accounts.version,
        commit_tags=await _commit_tags(log, events[0].position if events else position, position),
    )


@operation(Access.ADMIN, writes=False)
async def get_commit_tag(request: GetCommitTag, context: OperationContext) -> CommitTag:
    """Get the short form of the commit ID at a position of the log."""
    tags = await _commit_tags(context.store.log, request.position, request.position)
    return CommitTag(tag=tags.get(request.position, ""))


@operation(Access.ADMIN, writes=False)
async def await_changes(request: AwaitChanges, context: OperationContext) -> ChangedDocuments:
    """Wait for the next writes, and return which documents they touched (long poll)."""
    log = context.store.log
    changes, position = (
        ([], log.head) if request.after is None else await log.follow(request.after, _REF_PAGE_SIZE)
    )
    refs = dict.fromkeys(
        DocumentRef(change.collection, key, change.lang)
        for change in changes
        if change.document
        for key in filter(None, (change.old_key, change.key))
    )
    return ChangedDocuments(position=position, refs=[*refs], is_complete=bool(changes))


async def next_events(log: ChangeLog, after: int) -> tuple[list[DocumentEvent], int]:
    """Wait for changes as `ChangeLog.follow` does, and return them as events with a position."""
    changes, position = await log.follow(after, EVENT_PAGE_SIZE)
    return [
        DocumentEvent.from_change(change, event=EVENT_NAMES[change.kind]) for change in changes
    ], position


async def add_attributions(page: Sequence[ListedChange], context: OperationContext) -> None:
    """Add the proposal and the git commit of each entry that has one."""
    reviews = await context.store.proposals.reviews(change.position for change in page)
    for entry in page:
        if review := reviews.get(entry.position):
            entry.proposal, entry.reviewer = review.proposal, review.reviewer
    commits = await attributions.load(context.store.reader, (view.position for view in page))
    for view in page:
        commit = commits.get(view.position)
        # Files that were synced together may be from many commits, and then have no subject.
        if commit and (view.transport != "git" or view.summary in (None, commit.subject)):
            view.commit = CommitView.from_commit(commit)


async def with_effects(
    page: list[ListedChange],
    changes: Sequence[Change],
    budget: int | None,
    context: OperationContext,
) -> list[ListedChange]:
    """Add the effect of each entry that is one change. The page ends early at the byte limit."""
    store, readable = context.store, context.settings.max_page_bytes
    remaining = min(budget or _PAGE_DIFF_BYTES, readable)
    singles = [index for index, view in enumerate(page) if (view.count or 1) == 1]
    found = await effects.load_effects(store.reader, store.histories, [changes[n] for n in singles])
    await reserve(min(sum(effect.size for effect in found), remaining))
    for index, effect in zip(singles, found, strict=True):
        readable -= effect.size
        if index and (readable < 0 or remaining <= 0):
            return page[:index]
        compared = effect.revisions and await effects.compare(store.histories, *effect.revisions)
        page[index].effect = _to_effect_view(effect, compared, page[index], store.options.clock())
        remaining -= len(compared.diff) if compared else 0
    return page


def _to_effect_view(
    effect: effects.Effect, compared: effects.Comparison | None, change: ChangeView, now: float
) -> EffectView:
    diff, old_meta, meta = compared or (None, None, None)
    old_expires_at, expires_at = effect.expiries if len({*effect.expiries}) > 1 else (None, None)
    current = effect.current
    is_deleted = current and (current.deleted_at or has_expired(current.expires_at, now))
    return EffectView(
        diff=diff,
        old_revision=(effect.revisions and effect.revisions[0]) or None,
        old_meta=old_meta or None,
        meta=meta or None,
        old_expires_at=old_expires_at,
        expires_at=expires_at,
        old_lang=None if effect.old_lang == change.lang else effect.old_lang,
        current_key=current.key if current else None,
        current_lang=current.lang if current else None,
        deleted=bool(is_deleted) or None,
        undoable=effect.is_undoable,
    )


async def _find_span(
    request: ListChanges, head: int, context: OperationContext
) -> tuple[range, bool]:
    """Return the positions to list, and whether to group them. No cursor splits a group."""
    log, is_grouped = context.store.log, request.group and request.change_set is None
    start, stop = (request.after or 0) + 1, request.before or head + 1
    if is_grouped and request.after:
        start = (await log.change_set_at(request.after))[0].stop
    if is_grouped and request.before:
        stop = (await log.change_set_at(request.before))[0].start
    span = range(start, min(stop, head + 1))
    if request.since:
        since, _ = await find_position("since", request.since, context.store)
        span = narrow(span, range(since + 1, head + 1))
    if request.until:
        until, _ = await find_position("until", request.until, context.store)
        span = narrow(span, range(until + 1))
    if request.change_set:
        span = narrow(span, (await log.change_set_at(request.change_set))[0])
    return span, is_grouped


async def _commit_tags(log: ChangeLog, first: int, last: int) -> dict[int, str]:
    commit_ids = await log.commit_ids(first, last)
    return {position: f"{commit_id % 2**32:08x}" for position, commit_id in commit_ids.items()}


def _gap_warnings(after: int | None, first: int, head: int) -> list[str] | None:
    if after is not None and after > head:
        return [f"position {after} is past the latest change, {head}: it is from another database"]
    if after is not None and after + 1 < first:
        return [f"the changes before position {first} are no longer kept (MDDB_CHANGE_RETENTION)"]
    return None
