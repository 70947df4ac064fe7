"""A draft takes the place of the writer for one request of a proposer.

It plans the request's writes on the overlay, as a commit would on the live documents. The outcome
is saved in the proposal, and no document changes.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from typing import NamedTuple

from storage.concurrency import INLINE_BYTES, TimeSlice, map_cooperatively, offload_if
from storage.db.engine import Reader, Transaction
from storage.documents import (
    KEEP,
    Author,
    Delete,
    DocumentRef,
    Move,
    Put,
    Update,
    Write,
    WriteResult,
    unwrap_results,
)
from storage.errors import Conflict, Failure, Forbidden
from storage.folders.manager import FolderManager
from storage.links.loader import PendingChanges
from storage.options import StoreOptions
from storage.proposals import table
from storage.proposals.changes import (
    Content,
    Overlap,
    ProposedChange,
    merge,
    rebase,
    to_writes,
)
from storage.proposals.overlay import Overlay, OverlayReader, Pending
from storage.proposals.table import Proposal, Proposals, Status
from storage.read.records import DocumentRecord, RefResolver
from storage.write import idempotency
from storage.write.attachments import FolderMove, PreparedFolderMove
from storage.write.change_sets import ChangeSetResult, Compose, raise_first_failure
from storage.write.plan import Plan
from storage.write.prepare import PreparedWrite, text_size
from storage.write.writer import Writer

_PLAN_HEAD = 2**60
"""The position from which a plan numbers new documents, so that none has a stored one's number."""


class _Planned(NamedTuple):
    results: list[WriteResult | Failure]
    changes: list[ProposedChange]


class Draft:
    """One request's reads of a proposer's pending documents, and its one write."""

    def __init__(
        self,
        proposals: Proposals,
        proposal: Proposal,
        database: Reader,
        writer: Writer,
        folders: FolderManager,
        options: StoreOptions,
    ) -> None:
        self.proposal = proposal
        """The open proposal or, with an empty version, the one that a write would create."""
        self.has_writes = False
        """Whether a write succeeded, even one that adds nothing to the proposal."""
        self._proposals = proposals
        self._database = database
        self._writer = writer
        self._folders = folders
        self._options = options
        self._now = int(options.clock())
        # Whether files are written depends on the reviewer's process, and not on the proposer's.
        self._author = proposal.author._replace(writes_files=True)
        self._overlays = OverlayReader(
            proposals, proposal, database, writer.parser, options, self._now
        )
        self._read_refs: set[DocumentRef] = set()
        """The pending documents that the request has read, and so builds its writes on."""
        self._changes: list[ProposedChange] = []
        self._folder_moves: list[FolderMove] = []

    @staticmethod
    def new_proposal(proposer: str, author: Author, now: float) -> Proposal:
        times = (int(now), int(now))
        return Proposal(
            table.new_token(), proposer, "", Status.OPEN, *times, None, "", "", [], [], author
        )

    @property
    def is_changed(self) -> bool:
        return bool(self._changes or self._folder_moves)

    async def has_open_changes(self) -> bool:
        """Whether the proposal will have anything to review, once the draft is saved."""
        if self._folder_moves or self.proposal.folder_moves:
            return True
        if any(change.has_effect for change in self._changes):
            return True
        reverted = {change.item for change in self._changes}
        return any(row[0] not in reverted for row in await self._proposals.list_keys(self.proposal))

    async def find(self, ref: DocumentRef) -> Pending | None:
        """Return a document's pending form and its change, or None if the proposal leaves it be.

        Raises `NotFound` if the proposal deletes it or moves it away.
        """
        if found := await self._overlays.find(ref):
            self._read_refs.add(found.document.ref)
        return found

    async def load_pending(self, collection: str) -> PendingChanges:
        """Return all that the proposal changes in a collection."""
        pending = await self._overlays.load_collection(collection)
        self._read_refs.update(document.ref for document in pending.documents)
        return pending

    async def write(self, writes: Sequence[Write]) -> list[WriteResult | Failure]:
        """Add writes to the draft, and return the results that they would have."""
        results, changes = await self._plan(writes, (), is_change_set=False)
        self._keep(results, changes)
        return results

    async def write_change_set(
        self, collections: Collection[str], compose: Compose, *, dry_run: bool
    ) -> ChangeSetResult:
        """Add a change set to the draft, or raise and add nothing."""
        await self._writer.rederiver.complete(sorted(collections))
        change_set = await compose()
        _check_not_moved(self.proposal, change_set.folder_moves)
        moves = [move for move in change_set.folder_moves if move.renames]
        results, changes = await self._plan(change_set.writes, moves, is_change_set=True)
        if not dry_run:
            self._keep(results, changes)
            self._folder_moves = moves
            self.has_writes |= bool(moves)
        return ChangeSetResult(None, unwrap_results(results), change_set.report)

    async def save(self, author: Author, response: object) -> None:
        """Commit the draft to its proposal, with the response for a resent request.

        Raises `table.Outdated` if the proposal has changed meanwhile.
        """

        async def save(transaction: Transaction) -> None:
            await self._proposals.save(
                transaction, self.proposal, self._changes, self._folder_moves
            )
            await idempotency.save(transaction, [(author, response)], self._options)

        await self._writer.run(save)

    def _keep(self, results: list[WriteResult | Failure], changes: list[ProposedChange]) -> None:
        assert not self.has_writes, "a second write would not see the first"
        self.has_writes = any(isinstance(result, WriteResult) for result in results)
        self._changes = changes

    async def _plan(
        self, writes: Sequence[Write], folder_moves: Sequence[FolderMove], *, is_change_set: bool
    ) -> _Planned:
        """Plan writes on the overlay. Those of a change set are all or none."""
        if any(isinstance(write, Delete) and write.purge for write in writes):
            raise Forbidden("forbidden: a purge cannot be proposed: leave out purge")
        table.check_size(
            len({write.ref for write in writes}), sum(map(text_size, writes)), self._options
        )
        await self._writer.hook.before_write({write.ref[0] for write in writes}, self._author)
        prepared_writes = await self._writer.prepare(writes, self._author)
        refs = [
            ref
            for prepared in prepared_writes
            if isinstance(prepared, PreparedWrite)
            for ref in _refs_of(prepared.write)
        ]
        overlay = await self._overlays.load(refs)
        if is_change_set and (carried := await self._carry_over(writes, overlay)) != list(writes):
            writes = carried
            prepared_writes = await self._writer.prepare(writes, self._author)

        language = self._options.default_language
        # A deleted document comes first, so that one which has taken its key replaces it.
        existing = sorted(overlay.seen.values(), key=lambda record: record.deleted_at is None)
        plan = Plan(existing, _PLAN_HEAD, self._now, language, {})
        changes: dict[int, ProposedChange] = {}

        def apply(prepared: PreparedWrite | Failure) -> WriteResult | Failure:
            if isinstance(prepared, Failure):
                return prepared
            write = self._resolve(prepared.write, overlay.resolver)
            result = plan.apply(prepared._replace(write=write))
            if isinstance(result, WriteResult) and result.kind:
                number = result.document.number
                changes[number] = self._to_change(plan.touched[number], write, overlay)
            return result

        planned = await map_cooperatively(apply, prepared_writes)
        failures = await self._check(changes, folder_moves)

        def finish(result: WriteResult | Failure) -> WriteResult | Failure:
            if isinstance(result, Failure):
                return result
            before = overlay.seen.get(number := result.document.number)
            document = result.document._replace(revision=before.revision if before else 0)
            return failures.get(number) or result._replace(document=document, position=0)

        results = list(map(finish, planned))
        if is_change_set:
            raise_first_failure(writes, results)
        valid = (change for number, change in changes.items() if number not in failures)
        return _Planned(results, [change for change in valid if change.item or change.has_effect])

    async def _carry_over(self, writes: Sequence[Write], overlay: Overlay) -> list[Write]:
        """Merge into pending documents the writes that were composed from live ones, by an undo."""
        pending = {
            DocumentRef(*overlay.stored[number][1:4]): (
                Content.from_record(overlay.stored[number]),
                change,
            )
            for number, change in overlay.changes.items()
            if number in overlay.stored
        }
        carried, time_slice = [], TimeSlice()
        for write in writes:
            await time_slice.pause_if_over()
            if write.ref in self._read_refs or write.ref not in pending:
                carried.append(write)
                continue
            live, change = pending[write.ref]
            if change.new:
                carry = partial(_merge_write, replace(write, ref=change.ref), live, change.new)
                carried.append(await offload_if(change.size > INLINE_BYTES, carry))
        return carried

    def _resolve(self, write: Write, resolver: RefResolver) -> Write:
        """Give a write's ref the spelling and the language that a commit would."""
        ref = (
            write.ref if isinstance(write, Put) and write.verbatim else resolver.resolve(write.ref)
        )
        if isinstance(write, Put):
            if ref.lang is None and (folder := self._folders.get(ref.collection)):
                ref = ref._replace(lang=folder.lang_of(ref.key))
            resolver.add(ref)
        return replace(write, ref=ref)

    def _to_change(self, record: DocumentRecord, write: Write, overlay: Overlay) -> ProposedChange:
        live = overlay.stored.get(record.number)
        if not (change := overlay.changes.get(record.number)):
            document = live and live.number
            if not live and isinstance(write, Put) and write.verbatim:
                # A restored text is a copy of the deleted document, and must be erased with it.
                deleted = (old for old in overlay.stored.values() if old[1:4] == record[1:4])
                document = next((old.number for old in deleted), None)
            old = live and Content.from_record(live)
            change = ProposedChange(0, record.collection, record.lang, document, old, None)
        if record.deleted_at is not None:
            return change._replace(new=None, ttl=None)
        if change.is_already_deleted:
            change = change._replace(old=None, is_already_deleted=False)
        ttl = None
        if record.expires_at != (live and live.expires_at):
            ttl = max(record.expires_at - self._now, 1) if record.expires_at else 0
        return change._replace(new=Content.from_record(record), ttl=ttl)

    async def _check(
        self, changes: dict[int, ProposedChange], folder_moves: Sequence[FolderMove]
    ) -> dict[int, Failure]:
        """Return the failures that accepting would meet now, such as a schema's, by number."""
        checked = {number: change for number, change in changes.items() if change.has_effect}
        replaced = {change.item for change in changes.values()}
        vacating = [
            item
            for item, _, old_key, new_key, _ in await self._proposals.list_keys(self.proposal)
            if old_key and old_key != new_key and item not in replaced
        ]
        others: list[ProposedChange] = []
        if set(vacating) & set(
            await self._overlays.find_items(change.ref for change in checked.values())
        ):
            others = await self._proposals.load_changes(self.proposal, vacating)
            others, _ = await rebase(self._database, others, self._now)
        writes = to_writes([*others, *checked.values()])
        results = await self._writer.hook.check(
            self._database,
            await self._writer.prepare(writes, self._author),
            [PreparedFolderMove(move, self._author, []) for move in folder_moves],
        )
        failures = {
            (write.ref, isinstance(write, Put) and write.expected_revision == 0): result
            for write, result in zip(writes, results, strict=True)
            if isinstance(result, Failure)
        }
        return {
            number: failure
            for number, change in checked.items()
            if (failure := failures.get((change.old_ref or change.ref, change.old is None)))
        }


def _check_not_moved(proposal: Proposal, moves: Iterable[FolderMove]) -> None:
    """Refuse a move of attachments that overlaps a pending one, since it lists the live keys."""
    for move, earlier in product(moves, proposal.folder_moves):
        taken = (earlier.old_prefix, earlier.new_prefix)
        if move.collection == earlier.collection and (
            move.old_prefix.startswith(taken)
            or any(key.startswith(move.old_prefix) for key in taken)
        ):
            raise Conflict(
                f"your proposal already moves the attachments of {taken[0]!r} to {taken[1]!r}: "
                "withdraw it, or wait for the review"
            )


def _refs_of(write: Write) -> list[DocumentRef]:
    target = [write.ref._replace(key=write.new_key)] if isinstance(write, Move) else []
    return [write.ref, *target]


def _merge_write(write: Write, live: Content, pending: Content) -> Write:
    """Merge a write that was composed from the live document with the pending change."""
    if not isinstance(write, Put | Update | Move) or write.text is KEEP:
        return write
    meta = write.meta if isinstance(write, Put) and write.meta is not KEEP else live.meta
    try:
        merged = merge(live, pending, Content(live.key, write.text, meta))
    except Overlap as overlap:
        raise Conflict(
            f"nothing was proposed, since this and your open proposal both change {overlap} of "
            f"{pending.key!r}: withdraw that document, or wait for the review"
        ) from None
    if isinstance(write, Put):
        return replace(write, text=merged.text, meta=merged.meta)
    return replace(write, text=merged.text, packed_model=None)
