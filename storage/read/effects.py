"""The effects of changes: each one's document before and after it, and where that is now."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from storage.concurrency import INLINE_BYTES, offload_if
from storage.db.engine import Reader, in_chunks, placeholders
from storage.documents import Change, ChangeKind, Meta
from storage.markdown.diffs import unified_diff
from storage.read.history import HistoryReader
from storage.read.records import DocumentRecord

_CONTEXT_LINES = 2
_REMOVALS = (ChangeKind.DELETED, ChangeKind.EXPIRED, ChangeKind.PURGED)
_IRREVERSIBLE = (ChangeKind.EXPIRED, ChangeKind.PURGED, ChangeKind.RELABELED)


class Effect(NamedTuple):
    """What one change did, apart from the texts, which `compare` loads."""

    current: DocumentRecord | None
    """The document now, even if it is deleted. None if it was purged or is hidden."""
    revisions: tuple[int, int] | None
    """The revisions before and after, with 0 for no document. None if one of them is erased."""
    size: int
    """The bytes of text that comparing the revisions loads."""
    expiries: tuple[int | None, int | None]
    """The expiry before and after. Both are None if the log does not have them."""
    old_lang: str | None
    is_undoable: bool
    """Whether an undo has what it needs. It may still conflict with a later change."""


class Comparison(NamedTuple):
    """The differences between two revisions. Meta has only the explicit fields that differ."""

    diff: str
    old_meta: Meta
    meta: Meta


class _LogRow(NamedTuple):
    old_revision: int | None = None
    old_lang: str | None = None
    old_expires_at: int | None = None
    next_position: int | None = None
    """The position of the document's next change, which records the expiry that this one left."""
    next_old_expires_at: int | None = None


async def load_effects(
    database: Reader, histories: HistoryReader, changes: Sequence[Change]
) -> list[Effect]:
    """Return the effect of each change, including one that only its revision still records."""
    logged = await _load_log_rows(database, changes)
    records = await histories.load_records({change.document for change in changes})
    rows = [logged.get(change.position, _LogRow()) for change in changes]
    pairs = [
        await _find_revisions(database, change, row)
        for change, row in zip(changes, rows, strict=True)
    ]
    sizes = {0: 0} | await histories.revision_sizes({n for pair in pairs for n in pair or ()})

    def to_effect(change: Change, row: _LogRow, pair: tuple[int, int] | None) -> Effect:
        if change.kind is ChangeKind.ATTACHMENTS_MOVED:
            return Effect(None, (0, 0), 0, (None, None), None, is_undoable=True)
        record = records.get(change.document)
        if record and record.is_ignored:
            return Effect(None, None, 0, (None, None), None, is_undoable=False)
        if pair and not all(revision in sizes for revision in pair):
            pair = None
        size = sum(sizes[revision] for revision in pair) if pair and pair[0] != pair[1] else 0
        is_logged = row.old_revision is not None
        expiries: tuple[int | None, int | None] = None, None
        if is_logged and change.kind not in _REMOVALS and (record or row.next_position):
            latest = record.expires_at if record else None
            expiries = row.old_expires_at, row.next_old_expires_at if row.next_position else latest
        is_undoable = bool(is_logged and pair and change.kind not in _IRREVERSIBLE)
        return Effect(record, pair, size, expiries, row.old_lang, is_undoable)

    return list(map(to_effect, changes, rows, pairs))


async def compare(histories: HistoryReader, before: int, after: int) -> Comparison | None:
    """Compare two revisions, of which 0 is no document. None if one is erased or hidden."""
    if before == after:
        return Comparison("", {}, {})
    found = await histories.load_revisions(wanted := {before, after} - {0})
    if len(found) < len(wanted):
        return None
    old, new = ((found[n].content.text or b"") if n else b"" for n in (before, after))
    old_meta, meta = (found[n].given_meta if n else {} for n in (before, after))
    diff = partial(unified_diff, old, new, _CONTEXT_LINES)
    return Comparison(
        await offload_if(len(old) + len(new) > INLINE_BYTES, diff),
        {name: values for name, values in old_meta.items() if meta.get(name) != values},
        {name: values for name, values in meta.items() if old_meta.get(name) != values},
    )


async def _load_log_rows(database: Reader, changes: Sequence[Change]) -> dict[int, _LogRow]:
    logged: dict[int, _LogRow] = {}
    for chunk in in_chunks(changes):
        positions = [change.position for change in chunk]
        numbers = list({change.document for change in chunk})
        rows = await database.fetch(
            f"""SELECT * FROM (
                SELECT position, old_revision, old_lang, old_expires_at,
                    lead(position) OVER later AS next_position,
                    lead(old_expires_at) OVER later AS next_old_expires_at
                FROM changes WHERE position >= ? AND document IN ({placeholders(numbers)})
                WINDOW later AS (PARTITION BY document ORDER BY position)
            ) c WHERE position IN ({placeholders(positions)})""",
            (min(positions), *numbers, *positions),
        )
        logged |= {row[0]: _LogRow(*row[1:]) for row in rows}
    return logged


async def _find_revisions(database: Reader, change: Change, row: _LogRow) -> tuple[int, int] | None:
    before = 0 if change.kind is ChangeKind.ADDED else row.old_revision
    if before is None:
        [(before,)] = await database.fetch(
            "SELECT max(revision) FROM revisions WHERE document = ? AND revision < ?",
            (change.document, change.position),
        )
    if before is None:
        return None
    if change.kind in (ChangeKind.RETIMED, ChangeKind.RELABELED):
        return before, before
    return before, 0 if change.kind in _REMOVALS else change.position
