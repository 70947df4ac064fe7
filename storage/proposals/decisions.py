"""Accepting, rejecting and withdrawing proposed changes.

A decision is a change set, which has writes only if it accepts. Its transaction also verifies the
proposal's version and replaces it, so of two decisions on one version only the first takes effect.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

from storage.db.engine import Reader, Transaction
from storage.documents import Author, DocumentRef, Write
from storage.errors import Conflict, Invalid, NotFound
from storage.options import StoreOptions
from storage.proposals import table
from storage.proposals.changes import ProposedChange, find_conflicts, to_writes
from storage.proposals.relinking import Relinker
from storage.proposals.table import ERASE_CONTENT, Item, Proposal, Proposals, Status
from storage.write.attachments import FolderMove
from storage.write.change_sets import ChangeSet, ChangeSetResult, ChangeSetWriter, quote

_NAMED_CONFLICTS = 5
_MAX_SUMMARY_LENGTH = 200


class Decision(NamedTuple):
    """What to do with a proposal's open changes. With neither keys nor items, it covers all."""

    status: Status
    comment: str = ""
    keys: Collection[str] | None = None
    items: Collection[int] | None = None
    version: str | None = None
    """The version of the proposal that the reviewer was shown."""


class Decisions:
    """Applies decisions to proposals."""

    def __init__(
        self,
        proposals: Proposals,
        database: Reader,
        change_sets: ChangeSetWriter,
        relinker: Relinker,
        options: StoreOptions,
    ) -> None:
        self._proposals = proposals
        self._database = database
        self._change_sets = change_sets
        self._relinker = relinker
        self._options = options

    async def decide(
        self, proposal: Proposal, decision: Decision, reviewer: Author
    ) -> ChangeSetResult:
        """Apply a decision, or raise and change nothing.

        The result's report is the proposal's new status, the keys that were decided, and warnings.
        """

        async def compose() -> ChangeSet:
            _check_open(proposal, decision)
            items = await self._proposals.list_items(proposal)
            changes = await self._proposals.load_changes(proposal)
            if await self._proposals.find(proposal.id) != proposal:
                raise table.Outdated
            taken = await self._select(proposal, changes, decision)
            is_whole = len(taken) == len(changes)
            if not is_whole and proposal.folder_moves and any(item.vacates_key for item in taken):
                raise Invalid(
                    "the documents of a folder move with its attachments: take all of them"
                )
            numbers = {change.item for change in taken}
            others = [item for item in items if item.item not in numbers]
            status = table.overall_status({decision.status, *(item.status for item in others)})
            record = partial(self._record, proposal, decision, reviewer, numbers, status)
            if decision.status is not Status.ACCEPTED:
                report = (status, [change.ref.key for change in taken], ())
                return ChangeSet("", [], report, in_transaction=record)
            moves = proposal.folder_moves if is_whole else []
            writes, keys, warnings = await self._plan_acceptance(taken, moves, others)
            return ChangeSet(_summarize(proposal), writes, (status, keys, warnings), moves, record)

        name, transport, *_ = proposal.author
        author = reviewer._replace(
            name=name, transport=transport, is_self_reported=proposal.author.is_self_reported
        )
        try:
            return await self._change_sets.write(proposal.collections, compose, author)
        except table.Outdated:
            _check_open(await self._proposals.find(proposal.id) or proposal, decision)
            raise _changed_error(proposal) from None

    async def _plan_acceptance(
        self, taken: list[ProposedChange], moves: list[FolderMove], others: Sequence[Item]
    ) -> tuple[list[Write], list[str], list[str]]:
        """Return the writes that apply some changes, their keys, and warnings about links."""
        rebased = await find_conflicts(self._database, taken, self._options)
        _check_no_conflicts(rebased)
        excluded = {
            DocumentRef(item.collection, item.old_key, item.lang)
            for item in others
            if item.old_key and item.status in (Status.OPEN, Status.REJECTED)
        }
        changes, updates, warnings = await self._relinker.relink(taken, rebased, moves, excluded)
        if updates:
            more = f" and {len(updates) - 1:,} more documents" * (len(updates) > 1)
            warnings.append(
                f"links to what moved were also rewritten in {updates[0].ref.key!r}{more}"
            )
        keys = [change.ref.key for change in rebased]
        return [*updates, *to_writes(changes.values())], keys, warnings

    async def _select(
        self, proposal: Proposal, changes: list[ProposedChange], decision: Decision
    ) -> list[ProposedChange]:
        """Return the changes that a decision covers, by their old, new or live keys."""
        if decision.keys is None and decision.items is None:
            return changes
        keys, items = set(decision.keys or ()), set(decision.items or ())
        if not (keys or items):
            raise Invalid("no document is named: name some, or leave the list out for all of them")
        visible = {change.item for change in changes}
        unknown: set[object] = {*keys, *(items - visible)}
        for item, _, *own_keys in await self._proposals.list_keys(proposal):
            if item in visible and not keys.isdisjoint(own_keys):
                items.add(item)
                unknown.difference_update(own_keys)
        if unknown:
            name = quote(min(map(str, unknown)))
            raise NotFound(f"proposal {proposal.id} has no open change of {name}")
        return [change for change in changes if change.item in items]

    async def _record(
        self,
        proposal: Proposal,
        decision: Decision,
        reviewer: Author,
        items: Collection[int],
        status: Status,
        transaction: Transaction,
        positions: range,
    ) -> None:
        """Record a decision in the transaction that applies it."""
        await table.verify_unchanged(transaction, proposal)
        is_closed = status is not Status.OPEN
        own_comment = "" if is_closed else decision.comment
        await transaction.execute_many(
            f"""UPDATE proposed_changes SET status = ?, comment = ?, {ERASE_CONTENT}
            WHERE proposal = ? AND item = ?""",
            [(decision.status.value, own_comment, proposal.id, item) for item in items],
        )
        # From now on, purging an added document also erases what the proposal says about it.
        await transaction.execute(
            """UPDATE proposed_changes AS c SET document = (SELECT number FROM documents d
                WHERE d.collection = c.collection AND d.key = c.new_key AND d.lang = c.lang)
            WHERE proposal = ? AND status = 'accepted' AND document IS NULL""",
            (proposal.id,),
        )
        columns = {"status": status.value}
        if is_closed:  # Any change that is still open is one of an ignored document.
            await transaction.execute(
                "DELETE FROM proposed_changes WHERE proposal = ? AND status = 'open'",
                (proposal.id,),
            )
            columns["folder_moves"] = "[]"
        if not proposal.note:  # It may be hidden, by such a change.
            columns["note"] = ""
        if decision.status is not Status.WITHDRAWN:
            columns |= {"reviewer": reviewer.name, "comment": decision.comment or proposal.comment}
        await table.update(transaction, proposal, self._options.clock(), **columns)
        await transaction.execute_many(
            "INSERT INTO reviews (revision, proposal, reviewer, note) VALUES (?, ?, ?, ?)",
            [
                (
                    position,
                    proposal.id,
                    reviewer.name,
                    proposal.note * (position == positions.start),
                )
                for position in positions
            ],
        )


def _check_open(proposal: Proposal, decision: Decision) -> None:
    if proposal.status is not Status.OPEN:
        raise Conflict(f"proposal {proposal.id} is already {proposal.status.replace('_', ' ')}")
    if decision.version not in (None, proposal.version):
        raise _changed_error(proposal)


def _changed_error(proposal: Proposal) -> Conflict:
    return Conflict(
        f"proposal {proposal.id} has changed since it was read, so nothing was decided: "
        "read it again"
    )


def _check_no_conflicts(changes: Sequence[ProposedChange]) -> None:
    if found := [f"{item.ref.key!r} {item.conflict}" for item in changes if item.conflict]:
        more = len(found) - _NAMED_CONFLICTS
        rest = f"; and {more:,} more" if more > 0 else ""
        raise Conflict(
            f"nothing was accepted, because of a conflict: {'; '.join(found[:_NAMED_CONFLICTS])}"
            f"{rest}"
        )


def _summarize(proposal: Proposal) -> str:
    first_line = next(iter(proposal.note.strip().splitlines()), "")[:_MAX_SUMMARY_LENGTH]
    return "".join(filter(str.isprintable, first_line)) or f"accept proposal {proposal.id}"
