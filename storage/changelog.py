"""The change log: an ordered record of every change to a document.

Everything derived from documents is a consumer of the log: the full-text and vector indexes,
webhooks, event streams and subscriptions.
"""

import secrets
from collections import Counter
from typing import Literal, NamedTuple

from storage.concurrency import Signal
from storage.db.engine import Reader, Row, placeholders
from storage.documents import Author, Change, ChangeKind, DocumentRef
from storage.read.selection import Selection, key_prefix_condition

_CHANGE_SET_AT = "FROM change_sets WHERE last_position >= {} ORDER BY last_position LIMIT 1"


class LogTruncated(Exception):
    """The log cannot continue from the requested position, so the consumer must start over."""


class Commit(NamedTuple):
    """A point in a database's history. Two databases that both have it agree up to that point."""

    position: int
    id: int


class ChangeSetEntry(NamedTuple):
    """The changes of one change set that a listing selects."""

    first: Change
    counts: Counter[ChangeKind]
    collections: list[str]
    summary: str | None


def new_commit_id() -> int:
    """Return a random ID, by which a consumer tells this commit from another at its position.

    Every transaction that moves the head sets `store.commit_id` to a new one.
    """
    return secrets.randbits(63)


def sequence_gap(now: float) -> int:
    """Return how far to advance the sequence after a restore or failover, so no number is reused.

    The gap is the time in milliseconds, so that a later jump from the same position lands beyond
    everything that was written after this one.
    """
    return int(now * 1000)


class ChangeLog:
    """The changes in commit order. Positions are consecutive, and count from 1."""

    def __init__(self, database: Reader, identity: str, head: int) -> None:
        self._database = database
        self._advanced = Signal()
        self.identity = identity
        """The database's ID, which distinguishes its positions from any other database's."""
        self.head = head
        """The position of the last committed change."""

    async def read(self, after: int, limit: int) -> list[Change]:
        """Return the next changes, up to `head`. Raises `LogTruncated` if they were trimmed."""
        last = min(self.head, after + limit)
        if last == after:
            return []
        changes = await self._fetch_changes(
            "position > ? AND position <= ? ORDER BY position", after, last
        )
        if len(changes) != last - after:
            raise LogTruncated(f"the change log does not continue from position {after}")
        return changes

    async def read_collection(self, collection: str, after: int, last: int) -> list[Change]:
        """Return those of one collection's changes up to `last` that are still in the log."""
        return await self._fetch_changes(
            "position > ? AND position <= ? AND collection = ? ORDER BY position",
            after,
            last,
            collection,
        )

    async def follow(self, after: int, limit: int) -> tuple[list[Change], int]:
        """Wait for the next changes, and return them with the position to resume from.

        An empty list means that the log has a gap, which ends at that position.
        """
        if after > self.head:
            return [], self.head
        await self.wait_past(after)
        try:
            changes = await self.read(after, limit)
        except LogTruncated:
            last_lost = await self.first_position() - 1
            return [], last_lost if after < last_lost < self.head else self.head
        return changes, changes[-1].position

    async def list_changes(
        self,
        selection: Selection,
        span: range,
        *,
        author: str | None = None,
        newest_first: bool,
        limit: int,
    ) -> list[Change]:
        """List the changes in the selection's collections whose old or new key has its prefix."""
        condition, parameters = where_clause(selection, span, author)
        order = "DESC" if newest_first else "ASC"
        return await self._fetch_changes(
            f"{condition} ORDER BY position {order} LIMIT ?", *parameters, limit
        )

    async def list_document_changes(self, number: int, before: int, limit: int) -> list[Change]:
        """List one document's changes before a position, newest first, under any of its keys."""
        # A document's number is the position at which it was first added.
        return await self._fetch_changes(
            "position >= ? AND position < ? AND document = ? ORDER BY position DESC LIMIT ?",
            *(number, before, number, limit),
        )

    async def list_change_sets(
        self,
        selection: Selection,
        span: range,
        *,
        author: str | None = None,
        newest_first: bool,
        limit: int,
    ) -> list[ChangeSetEntry]:
        """List the same changes as `list_changes`, with one entry for each change set."""
        entries: list[ChangeSetEntry] = []
        while len(entries) < limit and (
            page := await self.list_changes(
                selection, span, author=author, newest_first=newest_first, limit=limit
            )
        ):
            for change in page:
                if change.position not in span or len(entries) == limit:
                    continue
                listed = range(change.position, change.position + 1)
                entry = ChangeSetEntry(change, Counter([change.kind]), [change.collection], None)
                if change.change_set:
                    whole, summary = await self.change_set_at(change.position)
                    listed = range(max(whole.start, span.start), min(whole.stop, span.stop))
                    entry = await self._summarize(selection, listed, author, summary) or entry
                entries.append(entry)
                span = (
                    range(span.start, listed.start)
                    if newest_first
                    else range(listed.stop, span.stop)
                )
        return entries

    async def distinct(
        self,
        column: Literal["collection", "author"],
        selection: Selection,
        span: range,
        author: str | None = None,
    ) -> list[str]:
        """List the collections or the authors of the changes that `list_changes` would."""
        condition, parameters = where_clause(selection, span, author)
        rows = await self._database.fetch(
            f"SELECT DISTINCT {column} FROM changes WHERE {condition} ORDER BY 1", parameters
        )
        return [name for (name,) in rows]

    async def count_by_collection(self, after: int, last: int) -> dict[str, int]:
        """Count each collection's changes up to `last`. Raises `LogTruncated` if any is missing."""
        rows = await self._database.fetch(
            """SELECT collection, count(*) FROM changes WHERE position > ? AND position <= ?
            GROUP BY collection""",
            (after, last),
        )
        if sum(count for _, count in rows) != last - after:
            raise LogTruncated(f"the change log does not continue from position {after}")
        return dict(rows)

    async def change_set_at(self, position: int) -> tuple[range, str | None]:
        """Return the positions and the summary of the change set that has a position."""
        for first, last, summary in await self._database.fetch(
            f"SELECT first_position, last_position, summary {_CHANGE_SET_AT.format('?')}",
            (position,),
        ):
            if first <= position:
                return range(first, last + 1), summary
        return range(position, position + 1), None

    async def position_before(self, time: float) -> int | None:
        """Return the position of the last change before a Unix time, if the log has any."""
        rows = await self._database.fetch(
            """SELECT position FROM changes WHERE (at, microsecond) < (?, ?)
            ORDER BY position DESC LIMIT 1""",
            divmod(int(time * 1e6), 10**6),
        )
        return int(rows[0][0]) if rows else None

    async def first_position(self) -> int:
        """Return the position of the oldest retained change, or of the next if none is left."""
        [(first,)] = await self._database.fetch("SELECT min(position) FROM changes")
        return int(first or self.head + 1)

    async def latest_commit(self) -> Commit:
        """Return the newest commit in the database, which may be past `head`."""
        [row] = await self._database.fetch("SELECT head, commit_id FROM store")
        return Commit(*row)

    async def commit_ids(self, first: int, last: int) -> dict[int, int]:
        """Map each position in the range to its commit ID, if it is in the log or is the head."""
        rows = await self._database.fetch(
            """SELECT position, commit_id FROM changes WHERE position BETWEEN ? AND ?
            UNION SELECT head, commit_id FROM store WHERE head BETWEEN ? AND ?""",
            (first, last) * 2,
        )
        return {position: commit_id for position, commit_id in rows if commit_id}  # 0 in format 1.

    async def contains(self, commit: Commit) -> bool:
        """Whether the commit is known to be in this history. The empty database is in every one."""
        position = commit.position
        return not position or await self.commit_ids(position, position) == {position: commit.id}

    async def moved_to(self, ref: DocumentRef) -> str | None:
        """Return the current key of the document that was last moved away from the ref's key."""
        rows = await self._database.fetch(
            """SELECT d.key FROM changes c JOIN documents d ON d.number = c.document
            WHERE c.collection = ? AND c.old_key = ? AND d.key != c.old_key
            AND d.deleted_at IS NULL ORDER BY c.position DESC LIMIT 1""",
            (ref.collection, ref.key),
        )
        return str(rows[0][0]) if rows else None

    async def last_moved_from(self, ref: DocumentRef) -> DocumentRef | None:
        """Return where the document that last left the ref is now, even if it is deleted."""
        rows = await self._database.fetch(
            """SELECT d.collection, d.key, d.lang
            FROM changes c JOIN documents d ON d.number = c.document
            WHERE c.collection = ? AND c.old_key = ? AND d.is_ignored = 0
            ORDER BY coalesce(c.old_lang, c.lang) = ? DESC, c.position DESC LIMIT 1""",
            (ref.collection, ref.key, ref.lang or ""),
        )
        return DocumentRef(*rows[0]) if rows else None

    async def moved_from(self, ref: DocumentRef, *, after: int) -> list[int]:
        """Return the numbers of the documents that left the ref since a position, in order."""
        rows = await self._database.fetch(
            """SELECT document, coalesce(old_lang, lang) FROM changes
            WHERE collection = ? AND old_key = ? AND position > ? ORDER BY position""",
            (ref.collection, ref.key, after),
        )
        return [number for number, lang in rows if ref.lang in (None, lang)]

    async def wait_past(self, position: int) -> None:
        while self.head <= position:
            await self._advanced.wait()

    def advance(self, head: int) -> None:
        """Move the head and wake the consumers, after a commit by this process or another."""
        if head > self.head:
            self.head = head
            self._advanced.notify_all()

    async def _summarize(
        self, selection: Selection, span: range, author: str | None, summary: str | None
    ) -> ChangeSetEntry | None:
        condition, parameters = where_clause(selection, span, author)
        rows = await self._database.fetch(
            f"""SELECT collection, kind, count(*) FROM changes WHERE {condition}
            GROUP BY collection, kind ORDER BY min(position)""",
            parameters,
        )
        counts = Counter[ChangeKind]()
        for _, kind, count in rows:
            counts[ChangeKind(kind)] += count
        collections = sorted({collection for collection, _, _ in rows})
        first = await self.list_changes(selection, span, author=author, newest_first=False, limit=1)
        return ChangeSetEntry(first[0], counts, collections, summary) if first else None

    async def _fetch_changes(self, condition: str, *parameters: object) -> list[Change]:
        rows = await self._database.fetch(
            f"""SELECT position, at, kind, document, collection, key, lang, old_key,
            author, transport, is_self_reported,
            (SELECT first_position {_CHANGE_SET_AT.format("position")})
            FROM changes WHERE {condition}""",
            parameters,
        )
        return list(map(_change_from_row, rows))


def where_clause(
    selection: Selection, span: range, author: str | None = None
) -> tuple[str, list[object]]:
    """Return the WHERE condition on `changes` for a listing, and its parameters."""
    terms = ["position >= ? AND position < ? AND kind != 'proposed'"]
    parameters: list[object] = [span.start, span.stop]
    if selection.collections is not None:
        terms.append(f"collection IN ({placeholders(selection.collections)})")
        parameters += selection.collections
    if selection.key_prefix:
        new_term, new_values = key_prefix_condition("key", selection.key_prefix)
        old_term, old_values = key_prefix_condition("old_key", selection.key_prefix)
        terms.append(f"({new_term} OR {old_term})")
        parameters += [*new_values, *old_values]
    if author is not None:
        terms.append("author = ?")
        parameters.append(author)
    return " AND ".join(terms), parameters


def _change_from_row(row: Row) -> Change:
    position, at, kind, number, collection, key, lang, old_key = row[:8]
    name, transport, is_self_reported, first = row[8:]
    author = Author(name, transport, is_self_reported=bool(is_self_reported))
    change_set = first if first and first <= position else None
    return Change(
        position, at, ChangeKind(kind), number, collection, key, lang, author, old_key, change_set
    )
