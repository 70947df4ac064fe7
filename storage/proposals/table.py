"""The tables of proposals: reading them, saving a proposer's changes, and their retention."""

import secrets
from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

import orjson

from storage.concurrency import KeyedLocks, map_cooperatively
from storage.db.engine import Parameters, Reader, Row, Transaction, in_chunks, placeholders
from storage.documents import Author, Change, ChangeKind, PriorState
from storage.errors import TooLarge
from storage.options import StoreOptions
from storage.proposals.changes import Content, ProposedChange
from storage.write import commit
from storage.write.attachments import FolderMove, Rename
from storage.write.writer import Writer

_IS_VISIBLE = """(c.document IS NULL
    OR EXISTS (SELECT 1 FROM documents WHERE number = c.document AND is_ignored = 0))"""
"""The condition on `proposed_changes c` that its document is neither purged nor ignored."""

# A note may quote a document, so it is hidden together with any of them.
_SELECT = f"""SELECT id, proposer, version, status, created_at, updated_at, reviewer, comment,
    CASE WHEN EXISTS (SELECT 1 FROM proposed_changes c WHERE proposal = id AND NOT {_IS_VISIBLE})
        THEN '' ELSE note END,
    collections, folder_moves, author, transport, is_self_reported FROM proposals"""

_IS_DUE = """(updated_at < ? OR (status = 'open' AND folder_moves = '[]' AND NOT EXISTS
    (SELECT 1 FROM proposed_changes c WHERE c.proposal = proposals.id AND c.status = 'open')))"""
"""The condition that a proposal is older than a time, or that purges have left it empty."""

_CHANGE_COLUMNS = """item, collection, lang, document, old_key, old_text, old_meta,
    new_key, new_text, new_meta, ttl"""

ERASE_CONTENT = "old_text = NULL, old_meta = NULL, new_text = NULL, new_meta = NULL"
"""The assignments for a change that is decided: its texts are in the history, or are unwanted."""


class Status(StrEnum):
    """The state of a proposal, or of one of its changes."""

    OPEN = "open"
    ACCEPTED = "accepted"
    PARTLY_ACCEPTED = "partly_accepted"
    REJECTED = "rejected"
    WITHDRAWN = "withdrawn"
    EXPIRED = "expired"


class Outdated(Exception):
    """A proposal has changed since it was read."""


class Proposal(NamedTuple):
    id: str
    proposer: str
    version: str
    """A random token that every change of the proposal replaces."""
    status: Status
    created_at: int
    updated_at: int
    reviewer: str | None
    comment: str
    note: str
    collections: list[str]
    """Every collection that it has concerned."""
    folder_moves: list[FolderMove]
    author: Author


class Item(NamedTuple):
    """A proposed change, without its texts."""

    item: int
    collection: str
    lang: str
    old_key: str | None
    new_key: str | None
    status: Status
    comment: str


class Review(NamedTuple):
    """The acceptance that made a change."""

    proposal: str
    reviewer: str
    note: str
    """The proposer's note, which only the first change of the change set has."""


class Proposals:
    """The stored proposals."""

    def __init__(self, database: Reader, writer: Writer, options: StoreOptions) -> None:
        self._database = database
        self._writer = writer
        self._options = options
        self.locks = KeyedLocks[str]()
        """Per-proposer locks that serialize its writes within this process."""

    async def find(self, proposal_id: str) -> Proposal | None:
        return next(iter(await _select(self._database, "id = ?", (proposal_id,))), None)

    async def find_open(self, proposer: str) -> Proposal | None:
        return await _find_open(self._database, proposer)

    async def list_all(self, status: Status | None, proposer: str | None = None) -> list[Proposal]:
        """List the proposals, most recently changed first."""
        wanted = {"status": status and status.value, "proposer": proposer}
        given = {column: value for column, value in wanted.items() if value is not None}
        condition = " AND ".join(f"{column} = ?" for column in given) or "1 = 1"
        order = "ORDER BY updated_at DESC, id"
        return await _select(self._database, f"{condition} {order}", list(given.values()))

    async def list_items(self, proposal: Proposal) -> list[Item]:
        rows = await self._database.fetch(
            f"""SELECT item, collection, lang, old_key, new_key, status, comment
            FROM proposed_changes c WHERE proposal = ? AND {_IS_VISIBLE} ORDER BY item""",
            (proposal.id,),
        )
        return [Item._make((*row[:5], Status(row[5]), row[6])) for row in rows]

    async def load_changes(
        self, proposal: Proposal, items: Iterable[int] | None = None
    ) -> list[ProposedChange]:
        """Load all the open changes with their texts, or only some."""
        select = f"""SELECT {_CHANGE_COLUMNS} FROM proposed_changes c
            WHERE proposal = ? AND status = 'open' AND {_IS_VISIBLE}"""
        if items is None:
            rows = await self._database.fetch(f"{select} ORDER BY item", (proposal.id,))
        else:
            rows = []
            for chunk in in_chunks(sorted(items)):
                sql = f"{select} AND item IN ({placeholders(chunk)}) ORDER BY item"
                rows += await self._database.fetch(sql, (proposal.id, *chunk))
        return await map_cooperatively(_change_from_row, rows)

    async def list_keys(self, proposal: Proposal) -> list[Row]:
        """List each open change's item, collection, old and new key, and its document's key."""
        return await self._database.fetch(
            """SELECT item, collection, old_key, new_key,
                (SELECT key FROM documents WHERE number = c.document)
            FROM proposed_changes c WHERE proposal = ? AND status = 'open'""",
            (proposal.id,),
        )

    async def reviews(self, positions: Iterable[int]) -> dict[int, Review]:
        return await load_reviews(self._database, positions)

    async def save(
        self,
        transaction: Transaction,
        proposal: Proposal,
        changes: Sequence[ProposedChange],
        folder_moves: Sequence[FolderMove],
    ) -> None:
        """Store a new proposal, which has no version, or add to an open one.

        A change with a positive `item` replaces that one. Raises `Outdated` or `TooLarge`.
        """
        current = await _find_open(transaction, proposal.proposer)
        if (current.version if current else "") != proposal.version:
            raise Outdated
        now = self._options.clock()
        if current is None:
            await self._insert(transaction, proposal)
        concerned = {change.collection for change in changes}
        concerned.update(move.collection for move in folder_moves)
        moves = [*proposal.folder_moves, *folder_moves]
        await update(
            transaction,
            proposal,
            now,
            collections=orjson.dumps(sorted({*concerned, *proposal.collections})).decode(),
            folder_moves=orjson.dumps(moves, default=list).decode(),
        )
        await self._save_changes(transaction, proposal, changes)
        await close_if_decided(transaction, proposal, has_folder_moves=bool(moves))
        await _announce(transaction, proposal, concerned.difference(proposal.collections), now)

    async def set_note(self, proposal: Proposal, note: str) -> None:
        """Replace an open proposal's note. Raises `Outdated`."""

        async def set_note(transaction: Transaction) -> None:
            await verify_unchanged(transaction, proposal)
            await update(transaction, proposal, self._options.clock(), note=note)

        await self._writer.run(set_note)

    async def sweep(self) -> None:
        """Expire the open proposals that are long untouched, and delete old closed ones."""
        now = int(self._options.clock())
        before = int(now - self._options.proposal_retention)

        async def sweep(transaction: Transaction) -> None:
            await _delete(transaction, "status != 'open' AND updated_at < ?", (before,))
            await transaction.execute(
                f"""UPDATE proposed_changes SET status = 'expired', {ERASE_CONTENT}
                WHERE status = 'open' AND proposal IN
                    (SELECT id FROM proposals WHERE updated_at < ?)""",
                (before,),
            )
            await transaction.execute(
                f"""UPDATE proposals SET status = 'expired', version = ?, folder_moves = '[]',
                updated_at = ? WHERE {_IS_DUE}""",
                (new_token(), now, before),
            )
            await transaction.execute(
                """DELETE FROM reviews
                WHERE NOT EXISTS (SELECT 1 FROM revisions r WHERE r.revision = reviews.revision)
                AND NOT EXISTS (SELECT 1 FROM changes WHERE position = reviews.revision)"""
            )

        due = f"SELECT 1 FROM proposals WHERE {_IS_DUE} LIMIT 1"
        if await self._database.fetch(due, (before,)):
            await self._writer.run(sweep)

    async def _insert(self, transaction: Transaction, proposal: Proposal) -> None:
        limit = self._options.max_proposals
        [(count,)] = await transaction.fetch("SELECT count(*) FROM proposals WHERE status = 'open'")
        if count >= limit:
            raise TooLarge(
                f"nothing was proposed, since {limit:,} proposals are waiting for review "
                "(MDDB_MAX_PROPOSALS)"
            )
        closed = "status != 'open'"
        newest = f"SELECT id FROM proposals WHERE {closed} ORDER BY updated_at DESC, id LIMIT ?"
        await _delete(transaction, f"{closed} AND id NOT IN ({newest})", (limit,))
        author = proposal.author
        await transaction.execute(
            """INSERT INTO proposals (id, proposer, author, transport, is_self_reported, version,
                status, created_at, updated_at, note, comment, collections, folder_moves)
            VALUES (?, ?, ?, ?, ?, '', 'open', ?, 0, '', '', '[]', '[]')""",
            (
                proposal.id,
                proposal.proposer,
                author.name,
                author.transport,
                int(author.is_self_reported),
                proposal.created_at,
            ),
        )

    async def _save_changes(
        self, transaction: Transaction, proposal: Proposal, changes: Sequence[ProposedChange]
    ) -> None:
        own, options = "FROM proposed_changes WHERE proposal = ?", self._options
        [(last,)] = await transaction.fetch(f"SELECT max(item) {own}", (proposal.id,))
        await transaction.execute_many(
            f"DELETE {own} AND item = ?",
            [(proposal.id, change.item) for change in changes if change.item],
        )
        kept = [change for change in changes if change.has_effect]
        rows = await map_cooperatively(
            lambda pair: (proposal.id, pair[1].item or pair[0], *_change_to_row(pair[1])),
            enumerate(kept, (last or 0) + 1),
        )
        await transaction.execute_many(
            f"""INSERT INTO proposed_changes (status, comment, proposal, {_CHANGE_COLUMNS})
            VALUES ('open', '', {placeholders(range(12))})""",
            rows,
        )
        # A purge since the draft was read must erase these copies too.
        await transaction.execute(
            f"""DELETE {own} AND document IS NOT NULL
            AND NOT EXISTS (SELECT 1 FROM documents WHERE number = proposed_changes.document)""",
            (proposal.id,),
        )
        lengths = " + ".join(
            f"coalesce(length({column}), 0)"
            for column in ("old_text", "old_meta", "new_text", "new_meta")
        )
        [(count, size)] = await transaction.fetch(
            f"""SELECT count(*), coalesce(sum({lengths}), 0)
                + (SELECT length(folder_moves) FROM proposals WHERE id = ?) {own}""",
            (proposal.id, proposal.id),
        )
        check_size(count, size, options)


def new_token() -> str:
    return secrets.token_hex(6)


def check_size(documents: int, size: int, options: StoreOptions) -> None:
    """Raise `TooLarge` past the limits of one proposal."""
    if documents > options.max_proposal_documents:
        limit = f"{options.max_proposal_documents:,} documents (MDDB_MAX_PROPOSAL_DOCUMENTS)"
    elif size > options.max_proposal_bytes:
        limit = (
            f"{options.max_proposal_bytes:,} bytes of old and new text (MDDB_MAX_PROPOSAL_BYTES)"
        )
    else:
        return
    raise TooLarge(
        f"this write was not proposed, since a proposal holds at most {limit}: propose less, or "
        "wait for the review"
    )


async def load_reviews(database: Reader, positions: Iterable[int]) -> dict[int, Review]:
    """Return the review of each change or revision that came from a proposal, by position."""
    rows = []
    for chunk in in_chunks(list(positions)):
        rows += await database.fetch(
            f"""SELECT revision, proposal, reviewer, note FROM reviews
            WHERE revision IN ({placeholders(chunk)})""",
            chunk,
        )
    return {position: Review(*review) for position, *review in rows}


async def verify_unchanged(transaction: Transaction, proposal: Proposal) -> None:
    """Raise `Outdated` unless the proposal is still at the version that was read."""
    sql = "SELECT 1 FROM proposals WHERE id = ? AND version = ?"
    if not await transaction.fetch(sql, (proposal.id, proposal.version)):
        raise Outdated


async def update(transaction: Transaction, proposal: Proposal, now: float, **columns: str) -> None:
    """Set some columns of a proposal, and give it a new version."""
    assignments = "".join(f", {column} = ?" for column in columns)
    await transaction.execute(
        f"UPDATE proposals SET version = ?, updated_at = ?{assignments} WHERE id = ?",
        (new_token(), int(now), *columns.values(), proposal.id),
    )


async def close_if_decided(
    transaction: Transaction, proposal: Proposal, *, has_folder_moves: bool = False
) -> None:
    """Close a proposal that has nothing left to review."""
    sql = "SELECT DISTINCT status FROM proposed_changes WHERE proposal = ?"
    statuses = {Status(status) for (status,) in await transaction.fetch(sql, (proposal.id,))}
    if not has_folder_moves:
        sql = "UPDATE proposals SET status = ? WHERE id = ?"
        await transaction.execute(sql, (overall_status(statuses).value, proposal.id))


def overall_status(statuses: Collection[Status]) -> Status:
    """Return the status of a proposal whose changes have these statuses."""
    if Status.OPEN in statuses:
        return Status.OPEN
    if Status.ACCEPTED in statuses:
        return Status.PARTLY_ACCEPTED if Status.REJECTED in statuses else Status.ACCEPTED
    return Status.REJECTED if Status.REJECTED in statuses else Status.WITHDRAWN


async def _announce(
    transaction: Transaction, proposal: Proposal, collections: Iterable[str], now: float
) -> None:
    """Log that the proposal now concerns some collections, which sends their events."""
    kind, author = ChangeKind.PROPOSED, proposal.author
    changes = [
        (Change(position, int(now), kind, 0, collection, proposal.id, "", author), PriorState())
        for position, collection in enumerate(
            sorted(collections), await commit.read_head(transaction) + 1
        )
    ]
    await commit.append_changes(transaction, changes, now)


async def _find_open(database: Reader, proposer: str) -> Proposal | None:
    found = await _select(database, "proposer = ? AND status = 'open'", (proposer,))
    return next(iter(found), None)


async def _select(database: Reader, condition: str, parameters: Parameters) -> list[Proposal]:
    rows = await database.fetch(f"{_SELECT} WHERE {condition}", parameters)
    return await map_cooperatively(_proposal_from_row, rows)


async def _delete(transaction: Transaction, condition: str, parameters: Parameters) -> None:
    doomed = f"FROM proposals WHERE {condition}"
    await transaction.execute(
        f"DELETE FROM proposed_changes WHERE proposal IN (SELECT id {doomed})", parameters
    )
    await transaction.execute(f"DELETE {doomed}", parameters)


def _proposal_from_row(row: Row) -> Proposal:
    collections, folder_moves, name, transport, is_self_reported = row[9:]
    moves = [
        FolderMove(collection, old, new, list(map(Rename._make, renames)), directories)
        for collection, old, new, renames, directories in orjson.loads(folder_moves)
    ]
    author = Author(name, transport, is_self_reported=bool(is_self_reported))
    return Proposal._make(
        (*row[:3], Status(row[3]), *row[4:9], orjson.loads(collections), moves, author)
    )


def _change_from_row(row: Row) -> ProposedChange:
    old, new = (
        None if key is None else Content(key, text, orjson.loads(meta))
        for key, text, meta in (row[4:7], row[7:10])
    )
    return ProposedChange(row[0], row[1], row[2], row[3], old, new, row[10])


def _change_to_row(change: ProposedChange) -> Parameters:
    """Return the values of `_CHANGE_COLUMNS` after `item`."""
    old, new = (
        (content.key, content.text, orjson.dumps(content.meta).decode()) if content else (None,) * 3
        for content in (change.old, change.new)
    )
    return change.collection, change.lang, change.document, *old, *new, change.ttl
