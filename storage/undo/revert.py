"""The state that a document has without its selected changes, by three-way merge, without I/O."""

from collections.abc import Mapping
from typing import NamedTuple, Self, TypeVar

from storage.documents import Meta
from storage.markdown.merge import merge_meta, merge_text
from storage.read.records import DocumentRecord
from storage.undo.history import DocumentHistory, Run, Version

_Value = TypeVar("_Value")

_NAMED_LINES = 3


class Irreversible(Exception):
    """A document's changes cannot be reversed. The message completes a sentence about it."""


class State(NamedTuple):
    """All that an undo restores of a document."""

    key: str
    text: bytes
    meta: Meta
    """The explicit meta."""
    expires_at: int | None

    @classmethod
    def from_record(cls, record: DocumentRecord) -> Self:
        return cls(record.key, record.content.text or b"", record.given_meta, record.expires_at)


def revert(
    history: DocumentHistory, current: State | None, revisions: Mapping[int, DocumentRecord]
) -> State | None:
    """Reverse a document's runs, newest first. Raises `Irreversible`."""
    state = current
    for run in reversed(history.runs):
        if run.after is None:
            state = _load(run.before, revisions)
        elif state is not None or not run.after.prior.revision:  # Else it stays deleted.
            before, after = (_load(version, revisions) for version in (run.before, run.after))
            state = before if state == after else _merge(run, before, after, state)
    return state


def _load(version: Version, revisions: Mapping[int, DocumentRecord]) -> State | None:
    if not (revision := version.prior.revision):
        return None
    if revision not in revisions:
        raise Irreversible(
            f"needs revision {revision}, which is gone: its history was truncated or purged"
        )
    state = State.from_record(revisions[revision])
    return state._replace(key=version.key, expires_at=version.prior.expires_at)


def _merge(run: Run, before: State | None, after: State | None, now: State | None) -> State | None:
    """Apply the difference from `after` to `before` to a state that has changed since."""

    def conflict(part: str) -> Irreversible:
        last = run.last_kept_change and f", last {run.last_kept_change}"
        return Irreversible(f"was later {run.kept_change}{last}, and {part}")

    def pick(base: _Value, ours: _Value, theirs: _Value, part: str) -> _Value:
        if ours != base and theirs not in (base, ours):
            raise conflict(f"both changed its {part}")
        return theirs if ours == base else ours

    if now is None or before in (after, now):
        return now
    if before is None:
        raise conflict("deleting it would lose that")
    if after is None:
        raise conflict("restoring it would replace that")
    key = pick(after.key, now.key, before.key, "key")
    expires_at = pick(after.expires_at, now.expires_at, before.expires_at, "TTL")
    meta, names = merge_meta(after.meta, now.meta, before.meta)
    if names:
        raise conflict(f"both changed the meta {names[0]!r}")
    merged = merge_text(after.text, before.text, now.text, keeps_insertions=True)
    if (text := merged.text) is None:
        lines = [str(overlap.their_lines.start) for overlap in merged.conflicts[:_NAMED_LINES]]
        raise conflict(f"the changes overlap at line {', '.join(lines)}")
    return State(key, text, meta, expires_at)
