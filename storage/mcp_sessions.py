"""MCP's handshake sessions, kept so that any replica can serve them."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from storage.db.engine import Reader, Transaction, in_chunks, placeholders
from storage.errors import Overloaded
from storage.options import StoreOptions
from storage.write.invalidation import CacheName
from storage.write.writer import Writer

Amendment = Literal["log level", "subscribe", "unsubscribe", "message"]

# A replica reads a message within a second, so only those that nobody wants are lost.
_MESSAGE_SECONDS = 60
_MOST_MESSAGES = 1000

_LIVE = "FROM mcp_sessions WHERE id = ? AND expires_at > ?"


class Stamp(NamedTuple):
    owner: str
    version: int
    expires_at: float


class StoredSession(NamedTuple):
    version: int
    terms: str
    """Opaque here, as messages are."""
    log_level: str | None
    position: int
    """Of the change log, when it was opened."""
    subscriptions: dict[str, int]
    """The position at which each URI was subscribed to."""
    messages: list[str]


class SubscriptionLimits(NamedTuple):
    """How many subscriptions there may be."""

    in_one: int
    in_all: int


class McpSessions:
    """One that has expired is as one that has ended, whether or not its rows have gone."""

    def __init__(self, database: Reader, writer: Writer, options: StoreOptions) -> None:
        self._database = database
        self._writer = writer
        self._clock = options.clock

    async def open(
        self, session_id: str, owner: str, terms: str, expires_at: float, *, most: int
    ) -> None:
        """Raises `Overloaded` if there are that many already."""

        async def insert(transaction: Transaction) -> None:
            [(count,)] = await transaction.fetch("SELECT count(*) FROM mcp_sessions")
            if count >= most and count - await self._delete_expired(transaction) >= most:
                raise Overloaded(
                    f"the server is at the limit of {most:,} sessions (MDDB_MCP_MAX_SESSIONS)"
                )
            await transaction.execute(
                """INSERT INTO mcp_sessions VALUES (?, ?, 1, ?, ?, NULL, (SELECT head FROM store))
                ON CONFLICT (id) DO NOTHING""",
                (session_id, owner, expires_at, terms),
            )

        await self._writer.run(insert)

    async def stamps(self, ids: Sequence[str]) -> dict[str, Stamp]:
        stamps: dict[str, Stamp] = {}
        for chunk in in_chunks(ids):
            rows = await self._database.fetch(
                f"""SELECT id, owner, version, expires_at FROM mcp_sessions
                WHERE id IN ({placeholders(chunk)}) AND expires_at > ?""",
                (*chunk, self._clock()),
            )
            stamps |= {session_id: Stamp(*stamp) for session_id, *stamp in rows}
        return stamps

    async def load(self, session_id: str, after: int) -> StoredSession | None:
        """With the messages that came after that version. Its subscriptions may be newer."""
        fetch = self._database.fetch
        found = await fetch(
            f"SELECT version, terms, log_level, position {_LIVE}", (session_id, self._clock())
        )
        if not found:
            return None
        [(version, terms, log_level, position)] = found
        uris = await fetch(
            "SELECT uri, position FROM mcp_subscriptions WHERE session_id = ?", (session_id,)
        )
        messages = await fetch(
            """SELECT message FROM mcp_messages
            WHERE session_id = ? AND version > ? AND version <= ? ORDER BY version""",
            (session_id, after, version),
        )
        texts = [text for (text,) in messages]
        return StoredSession(version, terms, log_level, position, dict(uris), texts)

    async def amend(
        self, session_id: str, kind: Amendment, value: str, room: SubscriptionLimits
    ) -> None:
        """Raises `Overloaded` for a subscription that there is no room for."""

        async def amend(transaction: Transaction) -> None:
            found = await transaction.fetch(f"SELECT version {_LIVE}", (session_id, self._clock()))
            if not found:
                return
            version = found[0][0] + 1
            match kind:
                case "log level":
                    await transaction.execute(
                        "UPDATE mcp_sessions SET log_level = ? WHERE id = ?", (value, session_id)
                    )
                case "subscribe":
                    await _subscribe(transaction, session_id, value, room)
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
            await self._writer.caches.announce(transaction, CacheName.MCP_SESSIONS)

        await self._writer.run(amend)

    async def renew(self, ids: Sequence[str], expires_at: float) -> None:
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
            await self._writer.caches.announce(transaction, CacheName.MCP_SESSIONS)

        await self._writer.run(end)

    async def sweep(self) -> None:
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
            (SELECT at FROM mcp_messages ORDER BY at DESC LIMIT 1 OFFSET {_MOST_MESSAGES})""",
            (self._clock() - _MESSAGE_SECONDS,),
        )


async def _subscribe(
    transaction: Transaction, session_id: str, uri: str, room: SubscriptionLimits
) -> None:
    own = "FROM mcp_subscriptions WHERE session_id = ?"
    if await transaction.fetch(f"SELECT 1 {own} AND uri = ?", (session_id, uri)):
        return
    [(in_one, in_all)] = await transaction.fetch(
        f"SELECT (SELECT count(*) {own}), (SELECT count(*) FROM mcp_subscriptions)", (session_id,)
    )
    if in_one >= room.in_one:
        raise Overloaded(f"the client is at the limit of {room.in_one:,} subscriptions")
    if in_all >= room.in_all:
        raise Overloaded(f"the server is at the limit of {room.in_all:,} subscriptions")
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
