"""The change log, which everything derived from documents follows."""

import secrets
from typing import NamedTuple

from storage.concurrency import Signal
from storage.db.engine import Reader, placeholders
from storage.documents import Author, Change, ChangeKind, DocumentRef
from storage.read.documents import Selection, has_prefix


class LogTruncated(Exception):
    """The log cannot continue from that position. The follower must start over."""


class Commit(NamedTuple):
    """A point in a database's history. Two databases that both have it agree up to that point."""

    position: int
    id: int


def new_commit_id() -> int:
    """A random ID, by which a follower tells this commit from another at the same position.

    Whatever moves the head sets `store.commit_id` to a new one.
    """
    return secrets.randbits(63)


def sequence_gap(now: float) -> int:
    """How far the counter goes past an old one, when nothing says how far that one went on.

    In milliseconds, so that a later leap from the same place lands past all that followed this.
    """
    return int(now * 1000)


class ChangeLog:
    """Changes in the order of their commits. Positions count from 1 and skip nothing."""

    def __init__(self, database: Reader, identity: str, head: int) -> None:
        self._database = database
        self._advanced = Signal()
        self.identity = identity
        """Tells this database's positions from any other's."""
        self.head = head
        """The position of the last committed change."""

    async def read(self, after: int, limit: int) -> list[Change]:
        """The next changes, up to `head`. Raises `LogTruncated` if they have been trimmed away."""
        last = min(self.head, after + limit)
        if last == after:
            return []
        changes = await self._where("position > ? AND position <= ? ORDER BY position", after, last)
        if len(changes) != last - after:
            raise LogTruncated(f"the change log does not continue from position {after}")
        return changes

    async def follow(self, after: int, limit: int) -> tuple[list[Change], int]:
        """Waits for changes, and says where to go on from. With none, there is a gap to there."""
        if after > self.head:
            return [], self.head
        await self.wait_past(after)
        try:
            changes = await self.read(after, limit)
        except LogTruncated:
            last_lost = await self.first_position() - 1
            return [], last_lost if after < last_lost < self.head else self.head
        return changes, changes[-1].position

    async def page(
        self, selection: Selection, span: range, *, newest_first: bool, limit: int
    ) -> list[Change]:
        """Changes in the selection's collections, to or from keys with its prefix."""
        terms = ["position >= ? AND position < ?"]
        parameters: list[object] = [span.start, span.stop]
        if selection.collections is not None:
            terms.append(f"collection IN ({placeholders(selection.collections)})")
            parameters += selection.collections
        if selection.key_prefix:
            new, new_values = has_prefix("key", selection.key_prefix)
            old, old_values = has_prefix("old_key", selection.key_prefix)
            terms.append(f"({new} OR {old})")
            parameters += [*new_values, *old_values]
        order = "DESC" if newest_first else "ASC"
        condition = f"{' AND '.join(terms)} ORDER BY position {order} LIMIT ?"
        return await self._where(condition, *parameters, limit)

    async def first_position(self) -> int:
        """That of the oldest change that has not been trimmed away, or of the next."""
        [(first,)] = await self._database.fetch("SELECT min(position) FROM changes")
        return int(first or self.head + 1)

    async def latest_commit(self) -> Commit:
        """The newest commit in the database, which may be past `head`."""
        [row] = await self._database.fetch("SELECT head, commit_id FROM store")
        return Commit(*row)

    async def commit_ids(self, first: int, last: int) -> dict[int, int]:
        """The commit ID at each of those positions that is still in the log, or is the head."""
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

    async def moved_to(self, address: DocumentRef) -> str | None:
        """The present key of the document that last moved from that one."""
        rows = await self._database.fetch(
            """SELECT d.key FROM changes c JOIN documents d ON d.number = c.document
            WHERE c.collection = ? AND c.old_key = ? AND d.key != c.old_key
            AND d.deleted_at IS NULL ORDER BY c.position DESC LIMIT 1""",
            (address.collection, address.key),
        )
        return str(rows[0][0]) if rows else None

    async def wait_past(self, position: int) -> None:
        while self.head <= position:
            await self._advanced.wait()

    def advance(self, head: int) -> None:
        """Wake the followers, after a commit of this process or of another."""
        if head > self.head:
            self.head = head
            self._advanced.announce()

    async def _where(self, condition: str, *parameters: object) -> list[Change]:
        rows = await self._database.fetch(
            f"""SELECT position, at, kind, document, collection, key, lang, author, transport,
            old_key FROM changes WHERE {condition}""",
            parameters,
        )
        return [
            Change(position, at, ChangeKind(kind), number, collection, key, lang, Author(*who), old)
            for position, at, kind, number, collection, key, lang, *who, old in rows
        ]
