"""Proposed changes: rebasing them by three-way merge, and the writes that apply them."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from storage.concurrency import INLINE_BYTES, map_cooperatively
from storage.db.engine import Reader, in_chunks, placeholders
from storage.documents import (
    KEEP,
    ChangeKind,
    Delete,
    DocumentRef,
    Meta,
    Move,
    Put,
    SetExpiry,
    Update,
    Write,
    has_expired,
)
from storage.markdown.merge import merge_meta, merge_text
from storage.options import StoreOptions
from storage.read import records
from storage.read.records import DocumentRecord, RefResolver
from storage.write.move import order_moves

_NAMED_LINES = 3


class Overlap(Exception):
    """Two changes of a document cannot be merged. The message says what both changed."""


class Content(NamedTuple):
    """All that a proposal may change in a document, apart from its TTL."""

    key: str
    text: bytes
    meta: Meta
    """The explicit meta."""

    @classmethod
    def from_record(cls, record: DocumentRecord) -> Self:
        return cls(record.key, record.content.text or b"", record.given_meta)


class ProposedChange(NamedTuple):
    """What a proposal does to one document."""

    item: int
    """Its number within the proposal."""
    collection: str
    lang: str
    document: int | None
    """The number of the document that it changes, or of the deleted one that it restores."""
    old: Content | None
    """The base of the merge. None if the change adds the document."""
    new: Content | None
    """None if the change deletes the document."""
    ttl: int | None = None
    """The TTL to set on acceptance, 0 to clear it, or None to keep it."""
    conflict: str | None = None
    """Why it cannot be applied to the live document. It completes a sentence about its key."""
    is_already_deleted: bool = False
    """Whether it deletes a document that someone else has since deleted."""

    @property
    def old_ref(self) -> DocumentRef | None:
        return self.old and DocumentRef(self.collection, self.old.key, self.lang)

    @property
    def new_ref(self) -> DocumentRef | None:
        return self.new and DocumentRef(self.collection, self.new.key, self.lang)

    @property
    def ref(self) -> DocumentRef:
        ref = self.new_ref or self.old_ref
        assert ref
        return ref

    @property
    def kind(self) -> ChangeKind:
        return kind_of(self.old and self.old.key, self.new and self.new.key)

    @property
    def has_effect(self) -> bool:
        return self.old != self.new or bool(self.new and self.ttl is not None)

    @property
    def vacates_key(self) -> bool:
        return self.kind in (ChangeKind.MOVED, ChangeKind.DELETED)

    @property
    def size(self) -> int:
        return sum(len(content.text) for content in (self.old, self.new) if content)


def kind_of(old_key: str | None, new_key: str | None) -> ChangeKind:
    if old_key is None:
        return ChangeKind.ADDED
    if new_key is None:
        return ChangeKind.DELETED
    return ChangeKind.UPDATED if old_key == new_key else ChangeKind.MOVED


def is_live(record: DocumentRecord, now: float) -> bool:
    return record.deleted_at is None and not has_expired(record.expires_at, now)


def merge(base: Content, ours: Content, theirs: Content) -> Content:
    """Combine two changes of one document. Raises `Overlap`, with the lines of `ours`."""
    if base.key != ours.key != theirs.key != base.key:
        raise Overlap("its key")
    meta, names = merge_meta(base.meta, ours.meta, theirs.meta)
    if names:
        raise Overlap(f"the meta {names[0]!r}")
    merged = merge_text(base.text, ours.text, theirs.text, keeps_insertions=True)
    if (text := merged.text) is None:
        lines = [str(overlap.our_lines.start) for overlap in merged.conflicts[:_NAMED_LINES]]
        raise Overlap(f"line {', '.join(lines)}")
    return Content(theirs.key if ours.key == base.key else ours.key, text, meta)


async def rebase(
    database: Reader, changes: Sequence[ProposedChange], now: float
) -> tuple[list[ProposedChange], dict[int, DocumentRecord]]:
    """Make each change's base the live document, or else set its conflict.

    Also return the live documents, by number.
    """
    rows = []
    for chunk in in_chunks([change.document for change in changes if change.old]):
        select = records.select(with_body=True)
        rows += await database.fetch(f"{select} WHERE d.number IN ({placeholders(chunk)})", chunk)
    found = await map_cooperatively(DocumentRecord.from_row, rows)
    live = {record.number: record for record in found if is_live(record, now)}
    rebased = await map_cooperatively(
        lambda change: _rebase(change, live.get(change.document or 0)),
        changes,
        lambda change: change.size > INLINE_BYTES,
    )
    return rebased, live


async def find_conflicts(
    database: Reader, changes: Sequence[ProposedChange], options: StoreOptions
) -> list[ProposedChange]:
    """Rebase changes that are to be applied together, and check that their new keys are free."""
    changes, _ = await rebase(database, changes, options.clock())
    vacated = {
        change.old_ref for change in changes if change.vacates_key and not change.is_already_deleted
    }
    resolver = await RefResolver.load(database, (change.ref for change in changes), options)

    def check(change: ProposedChange) -> ProposedChange:
        if change.kind in (ChangeKind.ADDED, ChangeKind.MOVED):
            stored = resolver.resolve(change.ref)
            if stored.lang in resolver.live_languages(stored) and stored not in vacated:
                return change._replace(conflict="is the key of another document")
        return change

    return await map_cooperatively(check, changes)


def to_writes(changes: Iterable[ProposedChange]) -> list[Write]:
    """Return the writes of the rebased changes without a conflict, each after its key is free."""
    deletes: list[Write] = []
    in_place: list[Write] = []
    added: list[Write] = []
    moves: dict[DocumentRef, Move] = {}
    for change in changes:
        old, new, ref = change.old, change.new, change.old_ref or change.ref
        if change.conflict or change.is_already_deleted:
            continue
        if new is None:
            deletes.append(Delete(ref))
            continue
        ttl = KEEP if change.ttl is None else change.ttl or None
        if old is None:
            added.append(Put(ref, new.text, new.meta, ttl, expected_revision=0, verbatim=True))
            continue
        is_moved = old.key != new.key
        if old.meta != new.meta:
            in_place.append(Put(ref, new.text, new.meta, ttl, verbatim=True))
        elif old.text != new.text and not is_moved:
            in_place.append(Update(ref, new.text, ttl=ttl))
        elif ttl is not KEEP:
            in_place.append(SetExpiry(ref, ttl))
        if is_moved:
            moves[ref] = Move(ref, new.key, new.text, new_lang=change.lang)
    return [*deletes, *in_place, *order_moves(moves), *added]


def _rebase(change: ProposedChange, record: DocumentRecord | None) -> ProposedChange:
    if (base := change.old) is None:
        return change
    if record is None and change.new is None:
        return change._replace(is_already_deleted=True)
    if record is None:
        return change._replace(conflict="has since been deleted")
    current = Content.from_record(record)
    change = change._replace(lang=record.lang)
    if change.new is None:
        if current._replace(key=base.key) == base:
            return change._replace(old=current)
        return change._replace(conflict="has since been edited, and deleting it would lose that")
    try:
        return change._replace(old=current, new=merge(base, current, change.new))
    except Overlap as overlap:
        return change._replace(conflict=f"has since been changed too, and both changed {overlap}")
