"""Listing and reviewing proposals, and what a proposer may do with its own.

A proposal is created by an ordinary write: see `Operation.perform`.
"""

from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from mddbd.operations.base import (
    Access,
    Alias,
    Caller,
    FieldMark,
    OperationContext,
    Request,
    Result,
    operation,
)
from mddbd.operations.documents.edit import unified_diff
from mddbd.operations.documents.write import describe_broken_links
from mddbd.operations.fields import AnyCollection, FailFast, Limit, Offset, StringAsList, StringList
from mddbd.operations.response_budget import reserve
from storage.concurrency import TimeSlice
from storage.documents import ChangeKind, Meta
from storage.errors import Conflict, Forbidden, Invalid, NotFound
from storage.proposals.changes import ProposedChange, find_conflicts, kind_of
from storage.proposals.decisions import Decision
from storage.proposals.table import Item, Outdated, Proposal, Status
from storage.write.change_sets import quote

_CONTEXT_LINES = 3
_MAX_NOTE_LENGTH = 4000
_OWN_PROPOSALS = 5


def _check_text(text: str) -> str:
    if "\0" in text:
        raise Invalid("a note, a comment or an id must not contain the NUL character")
    return text


_Note = Annotated[str, Field(max_length=_MAX_NOTE_LENGTH), AfterValidator(_check_text)]
_Id = Annotated[str, Field(max_length=64), AfterValidator(_check_text)]
_Keys = Annotated[StringList | None, StringAsList]


class ListProposals(Request):
    id: Annotated[_Id | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="List only this proposal, whatever its status."
    )
    status: Annotated[
        Literal["open", "accepted", "partly_accepted", "rejected", "withdrawn", "expired", "all"],
        FieldMark.BLANK_IS_ABSENT,
        BeforeValidator(lambda status: "open" if status == "pending" else status),
    ] = Field("open", description="List the proposals with this status.")
    collection: AnyCollection = None
    diffs: bool = Field(True, description="Include each open change's diff and conflict.")
    limit: Limit = 50
    offset: Offset = 0


class ReviewProposal(Request):
    id: _Id = Field(description="The proposal's id.")
    comment: Annotated[_Note, Alias("reason")] = Field(
        "", description="A comment for the proposer."
    )
    keys: Annotated[_Keys, Alias("key"), Alias("documents")] = Field(
        None, description="Decide only these documents. The others stay open."
    )
    items: Annotated[list[int] | None, FailFast] = Field(
        None, description="Like keys, by each document's `item`, which is never ambiguous."
    )
    version: Annotated[_Id | None, FieldMark.BLANK_IS_ABSENT] = Field(
        None, description="Fail unless the proposal is still at the version that you were shown."
    )


class UpdateProposal(Request):
    note: _Note | None = Field(None, description="Tell the reviewer what you changed, and why.")
    withdraw: _Keys = Field(None, description="Keys whose changes to take back, or * for all.")


class ProposedDocument(Result):
    item: int
    collection: str
    key: str
    lang: str
    kind: ChangeKind
    old_key: str | None
    status: Status
    comment: str | None = None
    """The reviewer's comment, if it was decided apart from the others."""
    diff: str | None = None
    """What accepting would do to the live text or, in a conflict, what was proposed."""
    old_meta: Meta | None = None
    meta: Meta | None = None
    """The new explicit meta, if it changes. Front matter is in the diff."""
    ttl: int | None = None
    """The TTL that accepting sets. 0 removes one."""
    conflict: str | None = None


class AttachmentMove(Result):
    collection: str
    old_key: str
    key: str
    attachments: int


class ProposalView(Result):
    id: str
    status: Status
    author: str
    self_reported: bool | None
    """True if `author` is only the name that an unauthenticated client gave itself."""
    transport: str
    note: str
    version: str
    created_at: int
    updated_at: int
    collections: list[str]
    documents: list[ProposedDocument]
    attachment_moves: list[AttachmentMove] | None
    may_review: bool
    reviewer: str | None
    comment: str | None


class ProposalList(Result):
    proposals: list[ProposalView]
    total: int
    next_offset: int | None = None


class ReviewResult(Result):
    id: str
    status: Status
    """The proposal's status, which is `open` while some of its documents are undecided."""
    keys: list[str]
    change_set: int | None
    warnings: list[str] | None


@operation(Access.READ)
async def list_proposals(request: ListProposals, context: OperationContext) -> ProposalList:
    """List your own proposals and those that you may review, with their notes and diffs."""
    proposals = context.store.proposals
    if request.id:
        found = list(filter(None, [await proposals.find(request.id)]))
    else:
        found = await proposals.list_all(
            None if request.status == "all" else Status(request.status)
        )
    visible = [
        proposal
        for proposal in found
        if request.collection in (None, *proposal.collections)
        and _may_see(proposal, context.caller)
    ]
    views: list[ProposalView] = []
    size = 0
    for proposal in visible[request.offset :][: request.limit]:
        if size > context.settings.max_page_bytes:
            break
        views.append(
            view := await _to_view(
                proposal, context, with_conflicts=request.diffs, with_diffs=request.diffs
            )
        )
        size += sum(len(item.key) + len(item.diff or "") for item in view.documents)
        await reserve(size)
    end = request.offset + len(views)
    return ProposalList(
        proposals=views, total=len(visible), next_offset=end if end < len(visible) else None
    )


@operation(Access.SIGNED_IN, writes=True)
async def accept_proposal(request: ReviewProposal, context: OperationContext) -> ReviewResult:
    """Apply a proposal, or some of its documents, as one change set. A conflict changes nothing."""
    return await _review(request, Status.ACCEPTED, context)


@operation(Access.SIGNED_IN, writes=True)
async def reject_proposal(request: ReviewProposal, context: OperationContext) -> ReviewResult:
    """Discard a proposal, or some of its documents."""
    return await _review(request, Status.REJECTED, context)


@operation(Access.PROPOSER, writes=True, repeatable=False)
async def update_proposal(request: UpdateProposal, context: OperationContext) -> ProposalList:
    """Set your open proposal's note or withdraw changes, and list your latest proposals."""
    store, caller = context.store, context.caller
    async with store.proposals.locks.get(caller.proposer):
        if request.note is not None:
            try:
                await store.proposals.set_note(await _get_own(context), request.note)
            except Outdated:
                raise Conflict("your proposal has just changed: try again") from None
        if request.withdraw:
            keys = None if request.withdraw == ["*"] else request.withdraw
            decision = Decision(Status.WITHDRAWN, keys=keys)
            await store.decisions.decide(await _get_own(context), decision, caller.author)
    own = await store.proposals.list_all(None, caller.proposer)
    own = [proposal for proposal in own if _may_see(proposal, caller)]
    own.sort(key=lambda proposal: proposal.status is not Status.OPEN)
    views = [
        await _to_view(item, context, with_conflicts=True, with_diffs=not caller.is_agent)
        for item in own[:_OWN_PROPOSALS]
    ]
    return ProposalList(proposals=views, total=len(own))


async def _review(
    request: ReviewProposal, status: Status, context: OperationContext
) -> ReviewResult:
    caller = context.caller
    if caller.is_agent or not caller.rights.writes:
        raise Forbidden("forbidden: reviewing a proposal needs the write grant, and not over MCP")
    proposal = await context.store.proposals.find(request.id)
    if proposal is None or not _may_know_of(proposal, caller):
        raise NotFound(f"proposal not found: {quote(request.id)}")
    if not _may_review(proposal, caller):
        raise Forbidden(
            f"forbidden: {caller.name!r} needs grants to read and write every collection of the "
            "proposal"
        )
    decision = Decision(status, request.comment, request.keys, request.items, request.version)
    done = await context.store.decisions.decide(proposal, decision, caller.author)
    new_status, keys, warnings = done.report
    broken = await describe_broken_links(done, context, is_by_agent=True)
    return ReviewResult(
        id=proposal.id,
        status=new_status,
        keys=keys,
        change_set=done.id,
        warnings=[*warnings, *done.warnings, *broken] or None,
    )


async def _get_own(context: OperationContext) -> Proposal:
    if proposal := await context.store.proposals.find_open(context.caller.proposer):
        return proposal
    raise NotFound("you have no open proposal: your first write creates one")


def _may_review(proposal: Proposal, caller: Caller) -> bool:
    rights = caller.rights
    return all(rights.may_read(name) and rights.may_write(name) for name in proposal.collections)


def _may_know_of(proposal: Proposal, caller: Caller) -> bool:
    return proposal.proposer == caller.proposer or any(
        map(caller.rights.may_read, proposal.collections)
    )


def _may_see(proposal: Proposal, caller: Caller) -> bool:
    if proposal.proposer == caller.proposer:
        return all(map(caller.rights.may_read, proposal.collections))
    return _may_review(proposal, caller)


async def _to_view(
    proposal: Proposal, context: OperationContext, *, with_conflicts: bool, with_diffs: bool
) -> ProposalView:
    """Build a proposal's view. Its version is read first, so no later text passes for it."""
    store, caller = context.store, context.caller
    documents = {item.item: _describe(item) for item in await store.proposals.list_items(proposal)}
    if with_conflicts and proposal.status is Status.OPEN:
        changes = await store.proposals.load_changes(proposal)
        time_slice = TimeSlice()
        for change in await find_conflicts(store.reader, changes, store.options):
            await time_slice.pause_if_over()
            documents[change.item] = await _describe_open(change, with_diff=with_diffs)
    moves = [
        AttachmentMove(
            collection=move.collection,
            old_key=move.old_prefix,
            key=move.new_prefix,
            attachments=len(move.renames),
        )
        for move in proposal.folder_moves
    ]
    return ProposalView(
        id=proposal.id,
        status=proposal.status,
        author=proposal.author.name,
        self_reported=proposal.author.is_self_reported or None,
        transport=proposal.author.transport,
        note=proposal.note,
        version=proposal.version,
        created_at=proposal.created_at,
        updated_at=proposal.updated_at,
        collections=proposal.collections,
        # A write since the proposal was read may have added a collection that was not checked.
        documents=[item for item in documents.values() if item.collection in proposal.collections],
        attachment_moves=moves or None,
        may_review=caller.mode not in ("read", "propose") and _may_review(proposal, caller),
        reviewer=proposal.reviewer,
        comment=proposal.comment or None,
    )


def _describe(item: Item) -> ProposedDocument:
    kind = kind_of(item.old_key, item.new_key)
    return ProposedDocument(
        item=item.item,
        collection=item.collection,
        key=item.new_key or item.old_key or "",
        lang=item.lang,
        kind=kind,
        old_key=item.old_key if kind is ChangeKind.MOVED else None,
        status=item.status,
        comment=item.comment or None,
    )


async def _describe_open(change: ProposedChange, *, with_diff: bool) -> ProposedDocument:
    old, new = change.old, change.new
    keys = (old and old.key, new and new.key)
    view = _describe(Item(change.item, change.collection, change.lang, *keys, Status.OPEN, ""))
    if with_diff:
        view.diff = await unified_diff(
            old.text if old else b"", new.text if new else b"", _CONTEXT_LINES
        )
    if new and new.meta != (old_meta := old.meta if old else {}):
        view.old_meta, view.meta = old_meta, new.meta
    view.ttl = change.ttl
    view.conflict = change.conflict and f"{change.ref.key!r} {change.conflict}"
    return view
