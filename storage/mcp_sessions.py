"""MCP sessions in the database, so that any replica can serve any session."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.errors import Overloaded
from storage.options import StoreOptions
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

SessionUpdate = Literal["log level", "subscribe", "unsubscribe", "message"]
"""The kinds of change to a stored session."""

# A replica reads a message within a second, so these limits drop only those that none wants.
_MESSAGE_SECONDS = 60
_MAX_MESSAGES = 1000

_FROM_LIVE_SESSION = "FROM mcp_sessions WHERE id = ? AND expires_at > ?"


class SessionVersion(NamedTuple):
    """What a replica needs to validate its cached copy of a session."""

    owner: str
    version: int
    expires_at: float


class StoredSession(NamedTuple):
    """A session's stored state. Each update raises `version`."""

    version: int
    handshake: str
    """The serialized result of the handshake. Storage interprets neither it nor the messages."""
    log_level: str | None
    position: int
    """The position of the change log when the session was opened."""
    subscriptions: dict[str, int]
    """The position at which each URI was subscribed to."""
    messages: list[str]


class SubscriptionLimits(NamedTuple):
    """The maximum number of subscriptions, for one session and for all together."""

    per_session: int
    total: int


class McpSessions:
    """The stored sessions. An expired one counts as ended even before its rows are deleted."""

    def __init__(self, database: Reader, writer: Writer, options: StoreOptions) -> None:
        self._database = database
        self._writer = writer
        self._clock = options.clock

    async def open(
        self, session_id: str, owner: str, handshake: str, expires_at: float, *, limit: int
    ) -> None:
        """Store a new session. Raises `Overloaded` if there are `limit` already."""

        async def insert(transaction: Transaction) -> None:
            [(count,)] = await transaction.fetch("SELECT count(*) FROM mcp_sessions")
            if count >= limit and count - await self._delete_expired(transaction) >= limit:
                raise Overloaded(
                    f"the server is at the limit of {limit:,} sessions (MDDB_MCP_MAX_SESSIONS)"
                )
            await transaction.execute(
                """INSERT INTO mcp_sessions VALUES (?, ?, 1, ?, ?, NULL, (SELECT head FROM store))
                ON CONFLICT (id) DO NOTHING""",
                (session_id, owner, expires_at, handshake),
            )

        await self._writer.run(insert)

    async def get_versions(self, ids: Sequence[str]) -> dict[str, SessionVersion]:
        """Return the current version of each of these sessions that is still live."""
        versions: dict[str, SessionVersion] = {}
        for chunk in in_chunks(ids):
            rows = await self._database.fetch(
                f"""SELECT id, owner, version, expires_at FROM mcp_sessions
                WHERE id IN ({placeholders(chunk)}) AND expires_at > ?""",
                (*chunk, self._clock()),
            )
            versions |= {session_id: SessionVersion(*fields) for session_id, *fields in rows}
        return versions

    async def load(self, session_id: str, after: int) -> StoredSession | None:
        """Load a session, with the messages that are newer than the version `after`.

        The reads are not one snapshot, so the subscriptions may be newer than the returned version.
        """
        fetch = self._database.fetch
        rows = await fetch(
            f"SELECT version, terms, log_level, position {_FROM_LIVE_SESSION}",
            (session_id, self._clock()),
        )
        if not rows:
            return None
        [(version, handshake, log_level, position)] = rows
        uris = await fetch(
            "SELECT uri, position FROM mcp_subscriptions WHERE session_id = ?", (session_id,)
        )
        messages = await fetch(
            """SELECT message FROM mcp_messages
            WHERE session_id = ? AND version > ? AND version <= ? ORDER BY version""",
            (session_id, after, version),
        )
        texts = [text for (text,) in messages]
        return StoredSession(version, handshake, log_level, position, dict(uris), texts)

    async def update(
        self, session_id: str, kind: SessionUpdate, value: str, limits: SubscriptionLimits
    ) -> None:
        """Apply one change to a live session. Raises `Overloaded` for a subscription too many."""

        async def update(transaction: Transaction) -> None:
            rows = await transaction.fetch(
                f"SELECT version {_FROM_LIVE_SESSION}", (session_id, self._clock())
            )
            if not rows:
                return
            version = rows[0][0] + 1
            match kind:
                case "log level":
                    await transaction.execute(
                        "UPDATE mcp_sessions SET log_level = ? WHERE id = ?", (value, session_id)
                    )
                case "subscribe":
                    await _subscribe(transaction, session_id, value, limits)
                case "unsubscribe":
                    await transaction.execute(
                        "DELETE FROM mcp_subscriptions WHERE session_id = ? AND uri = ?",
                        (session_id, value),
                    )
                case "message":
                    await transaction.execute(
                        "INSERT INTO mcp_messages VALUES (?, ?, ?, ?)",
                        (session_id, version, self._clock(), value),
                    )
                    await self._trim_messages(transaction)
            await transaction.execute(
                "UPDATE mcp_sessions SET version = ? WHERE id = ?", (version, session_id)
            )
            await self._writer.caches.invalidate(transaction, CacheName.MCP_SESSIONS)

        await self._writer.run(update)

    async def renew(self, ids: Sequence[str], expires_at: float) -> None:
        """Extend the expiry of live sessions. It never moves back."""

        async def renew(transaction: Transaction) -> None:
            for chunk in in_chunks(ids):
                await transaction.execute(
                    f"""UPDATE mcp_sessions SET expires_at = ?
                    WHERE id IN ({placeholders(chunk)}) AND expires_at > ? AND expires_at < ?""",
                    (expires_at, *chunk, self._clock(), expires_at),
                )

        await self._writer.run(renew)

    async def end(self, session_id: str) -> None:
        async def end(transaction: Transaction) -> None:
            await _delete(transaction, "id = ?", session_id)
            await self._writer.caches.invalidate(transaction, CacheName.MCP_SESSIONS)

        await self._writer.run(end)

    async def sweep(self) -> None:
        """Delete expired sessions and old messages."""

        async def sweep(transaction: Transaction) -> None:
            await self._delete_expired(transaction)
            await self._trim_messages(transaction)

        now = self._clock()
        if await self._database.fetch(
            """SELECT 1 FROM mcp_sessions WHERE expires_at <= ?
            UNION ALL SELECT 1 FROM mcp_messages WHERE at <= ? LIMIT 1""",
            (now, now - _MESSAGE_SECONDS),
        ):
            await self._writer.run(sweep)

    async def _delete_expired(self, transaction: Transaction) -> int:
        now = self._clock()
        [(count,)] = await transaction.fetch(
            "SELECT count(*) FROM mcp_sessions WHERE expires_at <= ?", (now,)
        )
        await _delete(transaction, "expires_at <= ?", now)
        return int(count)

    async def _trim_messages(self, transaction: Transaction) -> None:
        await transaction.execute(
            f"""DELETE FROM mcp_messages WHERE at <= ? OR at <=
            (SELECT at FROM mcp_messages ORDER BY at DESC LIMIT 1 OFFSET {_MAX_MESSAGES})""",
            (self._clock() - _MESSAGE_SECONDS,),
        )


async def _subscribe(
    transaction: Transaction, session_id: str, uri: str, limits: SubscriptionLimits
) -> None:
    from_session = "FROM mcp_subscriptions WHERE session_id = ?"
    if await transaction.fetch(f"SELECT 1 {from_session} AND uri = ?", (session_id, uri)):
        return
    [(session_count, total_count)] = await transaction.fetch(
        f"SELECT (SELECT count(*) {from_session}), (SELECT count(*) FROM mcp_subscriptions)",
        (session_id,),
    )
    if session_count >= limits.per_session:
        raise Overloaded(f"the client is at the limit of {limits.per_session:,} subscriptions")
    if total_count >= limits.total:
        raise Overloaded(f"the server is at the limit of {limits.total:,} subscriptions")
    await transaction.execute(
        "INSERT INTO mcp_subscriptions VALUES (?, ?, (SELECT head FROM store))", (session_id, uri)
    )


async def _delete(transaction: Transaction, condition: str, value: object) -> None:
    sessions = f"FROM mcp_sessions WHERE {condition}"
    for table in ("mcp_subscriptions", "mcp_messages"):
        await transaction.execute(
            f"DELETE FROM {table} WHERE session_id IN (SELECT id {sessions})", (value,)
        )
    await transaction.execute(f"DELETE {sessions}", (value,))
