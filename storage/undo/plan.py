"""The writes that take documents and attachments from their current states to the reverted ones."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from storage.concurrency import INLINE_BYTES, batched, map_cooperatively
from storage.documents import (
    KEEP,
    ChangeKind,
    Delete,
    DocumentRef,
    Move,
    Put,
    Timestamps,
    Write,
    has_expired,
)
from storage.errors import Conflict
from storage.links.targets import LinkTarget, select_meta
from storage.markdown.diffs import count_changed_lines
from storage.read.attachments import has_any, load_stored
from storage.read.records import DocumentRecord, RefResolver
from storage.store import Store
from storage.undo.history import NAMED_KEYS, DocumentHistory, SelectedChanges
from storage.undo.revert import Irreversible, State, revert
from storage.write import attachments
from storage.write.attachments import FolderMove, Rename
from storage.write.change_sets import check_size
from storage.write.link_updates import LinkUpdater
from storage.write.move import order_moves

_BATCH_BYTES = 4 * 1024 * 1024
_BATCH_DOCUMENTS = 500
_NAMED_PROBLEMS = 5


class Outcome(NamedTuple):
    """What an undo does to one document."""

    ref: DocumentRef
    kind: ChangeKind
    old_key: str | None
    lines_added: int
    lines_removed: int


class PlannedUndo(NamedTuple):
    writes: list[Write]
    folder_moves: list[FolderMove]
    outcomes: list[Outcome]
    warnings: list[str]


@dataclass(slots=True)
class _Reversal:
    """One document on its way from its current state to the target."""

    history: DocumentHistory
    record: DocumentRecord | None
    """Its row, even if it is deleted. None if a document that moved to its key took its history."""
    current: State | None
    target: State | None
    lang: str
    """The language of the target."""

    @property
    def target_ref(self) -> DocumentRef:
        assert self.target
        return DocumentRef(self.history.collection, self.target.key, self.lang)

    @property
    def current_ref(self) -> DocumentRef:
        assert self.record
        return DocumentRef(self.record.collection, self.record.key, self.record.lang)

    @property
    def keeps_key(self) -> bool:
        return bool(self.current and self.target and self.current.key == self.target.key)

    @property
    def size(self) -> int:
        return sum(len(state.text) for state in (self.current, self.target) if state)


class UndoPlanner:
    """Plans the undo of some selected changes."""

    def __init__(self, store: Store, changes: SelectedChanges) -> None:
        self._store = store
        self._changes = changes
        self._now = store.options.clock()
        self._reversals: dict[int, _Reversal] = {}
        self._problems: list[str] = []
        self._left_alone: list[str] = []
        self._warnings: list[str] = []
        if kept := changes.kept_file_changes:
            self._warnings.append(
                f"the changes that came from files were kept ({kept:,}), the latest in "
                f"{_name_some(changes.kept_file_keys)}: to undo them too, give their change set, "
                f"or the author {changes.kept_file_author!r}"
            )

    async def plan(self) -> PlannedUndo:
        """Return the writes, or raise `Conflict` with the documents that stand in the way."""
        await self._revert_documents()
        await self._check_keys_are_free()
        if problems := self._problems:
            more = len(problems) - _NAMED_PROBLEMS
            rest = f"; and {more:,} more" if more > 0 else ""
            raise Conflict(f"nothing was undone: {'; '.join(problems[:_NAMED_PROBLEMS])}{rest}")
        folder_moves = await self._reverse_folder_moves()
        await self._update_kept_links(folder_moves)
        reversals = [item for item in self._reversals.values() if _has_effect(item)]
        outcomes = await map_cooperatively(
            _describe, reversals, lambda reversal: reversal.size > INLINE_BYTES
        )
        outcomes.sort()
        if keys := self._left_alone:
            self._warnings.append(
                f"the documents of ignored files and of symbolic links were left alone "
                f"({len(keys):,}): {_name_some(keys)}"
            )
        await self._warn_of_attachments(reversals)
        return PlannedUndo(await _to_writes(reversals), folder_moves, outcomes, self._warnings)

    async def _revert_documents(self) -> None:
        histories, documents = self._store.histories, self._changes.documents
        records = await histories.load_records(documents)
        needed = {number: history.revisions for number, history in documents.items()}
        for number, record in records.items():
            if record.deleted_at is None:
                needed[number].add(record.revision)
        sizes = await histories.revision_sizes(set[int]().union(*needed.values()))
        costs = {
            number: [sizes.get(revision, 0) for revision in needed[number]] for number in needed
        }
        total = sum(max(cost, default=0) for cost in costs.values())
        check_size(len(documents), total, self._store.options)

        for numbers in batched(costs, lambda n: sum(costs[n]), _BATCH_BYTES, _BATCH_DOCUMENTS):
            revisions = await histories.load_revisions(
                revision for number in numbers for revision in needed[number]
            )

            def revert_one(number: int, revisions: dict[int, DocumentRecord] = revisions) -> None:
                self._revert_document(number, records.get(number), revisions)

            await map_cooperatively(revert_one, numbers, lambda n: sum(costs[n]) > INLINE_BYTES)

    def _revert_document(
        self, number: int, record: DocumentRecord | None, revisions: dict[int, DocumentRecord]
    ) -> None:
        history = self._changes.documents[number]
        key, prior = history.runs[0].before
        linked = self._store.folders.linked_files(history.collection)
        # An ignore rule is no write to undo, and a linked file changes with its target.
        if record and (record.is_ignored or record.is_deleted_by_rule or record.key in linked):
            self._left_alone.append(key)
            return
        current = None
        if record and record.deleted_at is None:
            if record.revision not in revisions:
                raise Conflict("a document changed while its changes were being undone: try again")
            current = State.from_record(revisions[record.revision])
        try:
            target = revert(history, current, revisions)
        except Irreversible as problem:
            self._problems.append(f"{(record.key if record else key)!r} {problem}")
            return
        if target is None and current is None and prior.revision:
            self._warnings.append(f"{key!r} stays deleted, since a later change deleted it")
        current, target = (
            None if state and has_expired(state.expires_at, self._now) else state
            for state in (current, target)
        )
        langs = {run.before.key: run.before.prior.lang for run in history.runs}
        if record:
            langs[record.key] = record.lang
        lang = (target and langs.get(target.key)) or (record and record.lang) or prior.lang
        self._reversals[number] = _Reversal(history, record, current, target, lang or "")

    async def _check_keys_are_free(self) -> None:
        changing = [reversal for reversal in self._reversals.values() if not reversal.keeps_key]
        vacated = {reversal.current_ref for reversal in changing if reversal.current}
        arriving = [reversal for reversal in changing if reversal.target]
        refs = [reversal.target_ref for reversal in arriving]
        resolver = await RefResolver.load(self._store.reader, refs, self._store.options)
        claimed: set[DocumentRef] = set()
        for reversal, ref in zip(arriving, refs, strict=True):
            stored = resolver.resolve(ref)
            is_taken = stored.lang in resolver.live_languages(stored) and stored not in vacated
            if is_taken and await self._was_restored_as(stored, reversal):
                reversal.target = None
            elif is_taken or ref in claimed:
                self._problems.append(f"{ref.key!r} is now the key of another document")
            claimed.add(ref)

    async def _was_restored_as(self, ref: DocumentRef, reversal: _Reversal) -> bool:
        """Whether an earlier undo has brought back, as a new document, one that lost its row."""
        if reversal.record or not reversal.target:
            return False
        return (await self._store.documents.get(ref)).body == reversal.target.text

    async def _reverse_folder_moves(self) -> list[FolderMove]:
        """Return the reverse of each move, without the attachments that are no longer there."""
        store, reversed_moves = self._store, []
        present: dict[str, dict[str, bool]] = defaultdict(dict)
        for position, collection, old_prefix, new_prefix in reversed(self._changes.folder_moves):
            logged, known = (
                await attachments.load_renames(store.reader, position),
                present[collection],
            )
            on_disk = await store.folders.list_files(collection, new_prefix)
            stored = await attachments.list_under(store.reader, collection, new_prefix)
            existing, renames = {*stored, *on_disk.attachments}, []
            for old_key, key, source in reversed(logged):
                if known.get(key, key in existing):
                    known[key], known[old_key] = False, True
                    renames.append(Rename(key, old_key, source))
            if missing := len(logged) - len(renames):
                self._warnings.append(
                    f"{missing:,} of the attachments that were moved to {new_prefix!r} are no "
                    "longer there"
                )
            if renames:
                reversed_moves.append(FolderMove(collection, new_prefix, old_prefix, renames))
        return reversed_moves if trace_attachments(reversed_moves) else []

    async def _warn_of_attachments(self, reversals: Iterable[_Reversal]) -> None:
        """Name the stored attachments of the documents that go, as when an upload is undone."""
        store, deleted = self._store, defaultdict(list)
        for reversal in reversals:
            if reversal.record and reversal.target is None:
                deleted[reversal.record.collection].append(reversal.record.number)
        for collection, numbers in deleted.items():
            if collection in store.folders or not await has_any(store.reader, collection):
                continue
            linked = await store.link_reader(collection).attachments_of(numbers)
            if keys := sorted(await load_stored(store.reader, collection, linked)):
                self._warnings.append(
                    f"the attachments that the deleted documents link to stay stored as they are "
                    f"({len(keys):,}), since attachments have no history: {_name_some(keys)}. One "
                    "that nothing links to is not served"
                )

    async def _update_kept_links(self, folder_moves: Sequence[FolderMove]) -> None:
        """Have the links that kept changes added follow what the undo moves back."""
        if not (kept := self._changes.kept):
            return
        store = self._store
        for collection, new_keys in _collect_moves(self._reversals.values(), folder_moves).items():
            reader = store.link_reader(collection)
            updater = await LinkUpdater.for_moves(new_keys, reader, store.parser, store.options)
            affected = {*await updater.find_affected(), *(target.number for target in new_keys)}
            sizes = await store.documents.sizes(affected & kept)
            check_size(len(sizes), sum(sizes.values()), store.options)
            for record in (await store.histories.load_records(sizes)).values():
                if record.key not in store.folders.linked_files(collection):
                    await self._update_links_in(record, updater)
            self._warnings += filter(None, [updater.warning])

    async def _update_links_in(self, record: DocumentRecord, updater: LinkUpdater) -> None:
        reversal = self._reversals.get(record.number)
        oldest = reversal.history.runs[0].before.prior.revision if reversal else 0
        revisions = await self._store.histories.load_revisions([record.revision, oldest])
        if record.revision not in revisions:
            return
        current = State.from_record(revisions[record.revision])
        if reversal is None:
            history = DocumentHistory(record.collection)
            reversal = _Reversal(history, record, current, current, record.lang)
        if reversal.target is None:
            return
        # The restored text has the right spelling of every link that it had.
        added = await updater.paths_in(current.text)
        if oldest in revisions:
            added -= await updater.paths_in(revisions[oldest].content.text or b"")
        model = await self._store.parser.parse_model(reversal.target.text)
        text, _ = await updater.rewrite(_link_target(record), model, added)
        if text is not KEEP:
            reversal.target = reversal.target._replace(text=text)
            self._reversals[record.number] = reversal


def _name_some(keys: Sequence[str]) -> str:
    return ", ".join(map(repr, keys[:NAMED_KEYS])) + ", …" * (len(keys) > NAMED_KEYS)


def _link_target(record: DocumentRecord) -> LinkTarget:
    return LinkTarget(record.number, record.key, record.lang, select_meta(record.meta))


def _collect_moves(
    reversals: Iterable[_Reversal], folder_moves: Sequence[FolderMove]
) -> dict[str, dict[LinkTarget, str]]:
    """Return the final key of each document and attachment that moves, by collection."""
    moves: dict[str, dict[LinkTarget, str]] = defaultdict(dict)
    for reversal in reversals:
        record, target = reversal.record, reversal.target
        if record and target and reversal.current and not reversal.keeps_key:
            moves[record.collection][_link_target(record)] = target.key
    for (collection, new_key), origin in trace_attachments(folder_moves).items():
        moves[collection][LinkTarget(0, origin, "")] = new_key
    return moves


def trace_attachments(folder_moves: Sequence[FolderMove]) -> dict[tuple[str, str], str]:
    """Map the collection and final key of each attachment that ends elsewhere to its first key."""
    origins: dict[tuple[str, str], str] = {}
    for move in folder_moves:
        for old_key, new_key, _ in move.renames:
            origins[move.collection, new_key] = origins.pop((move.collection, old_key), old_key)
    return {place: origin for place, origin in origins.items() if origin != place[1]}


def _has_effect(reversal: _Reversal) -> bool:
    return reversal.current != reversal.target or bool(reversal.target and _has_bom(reversal))


def _has_bom(reversal: _Reversal) -> bool:
    """Whether a file that was deleted and created again has lost its byte order mark."""
    file_format = reversal.history.file_format
    return bool(file_format and file_format.has_bom)


def _describe(reversal: _Reversal) -> Outcome:
    current, target = reversal.current, reversal.target
    lines = count_changed_lines(current.text if current else b"", target.text if target else b"")
    if target is None:
        return Outcome(reversal.current_ref, ChangeKind.DELETED, None, *lines)
    if current is None:
        return Outcome(reversal.target_ref, ChangeKind.ADDED, None, *lines)
    if reversal.keeps_key:
        return Outcome(reversal.target_ref, ChangeKind.UPDATED, None, *lines)
    return Outcome(reversal.target_ref, ChangeKind.MOVED, current.key, *lines)


async def _to_writes(reversals: Iterable[_Reversal]) -> list[Write]:
    """Order the writes so that each key is free when it is needed."""
    deletes: list[Write] = []
    in_place: list[Write] = []
    new: list[Write] = []
    moves: dict[DocumentRef, Move] = {}

    def add(reversal: _Reversal) -> None:
        record, current, target = reversal.record, reversal.current, reversal.target
        if target is None:
            return deletes.append(Delete(reversal.current_ref))
        # A deleted document comes back where its history is, and is then moved.
        ref = reversal.current_ref if record else reversal.target_ref
        move = Move(ref, target.key, new_lang=reversal.lang)
        is_same_but_text = current and current._replace(key=target.key, text=target.text) == target
        if ref.key != target.key and is_same_but_text and not (target.meta or _has_bom(reversal)):
            move = replace(move, text=target.text)
        else:
            put = Put(
                ref,
                target.text,
                target.meta,
                timestamps=Timestamps(record and record.added_at, None, target.expires_at),
                verbatim=True,
                file_format=reversal.history.file_format,
            )
            (in_place if record else new).append(put)
        if ref.key != target.key:
            moves[ref] = move
        return None

    await map_cooperatively(add, reversals)
    return [*deletes, *in_place, *order_moves(moves), *new]
