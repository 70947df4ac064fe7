"""The audit log's table: buffered recording, queries, and the limits on its size.

Recording an event only appends to a buffer, which is written at short intervals, so that a read
never waits for a commit. Each category has a cap of its own, in the buffer and in the
table, so that a flood of one kind of event pushes out no other kind.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import partial
from itertools import chain
from typing import NamedTuple

import orjson

from storage.concurrency import run_shielded, wait_at_most
from storage.db.engine import Engine, Row, Transaction, placeholders
from storage.errors import Failure, Forbidden, RateLimited, Unauthorized
from storage.options import StoreOptions
from storage.supervisor import supervised
from storage.write.writer import Writer

logger = logging.getLogger(__name__)

REFUSAL_CODES = frozenset({Unauthorized.code, Forbidden.code, RateLimited.code, "read_only"})

_FLUSH_SECONDS = 1.0
_REPLICA_FLUSH_SECONDS = 0.2
"""Shorter, since a query waits for it to see the events of the other replicas."""
_FLUSH_EVENTS = 2000
"""This many buffered events are written at once, and no more share a transaction."""
_MAX_BUFFERED_EVENTS = 50_000
_REFUSAL_CAP_DIVISOR = 10
_ROWS_PER_STATEMENT = 100
"""SQLite's thread takes the GIL again for each statement, which costs more than inserting a row."""
_EXPIRY_SECONDS = 60
_EXPIRY_ROWS = 10_000
_NANOSECONDS = 10**9
_HOUR_SECONDS = 3600
_MAX_HOURLY_EVENTS = 1000


class AuditCategory(IntEnum):
    """The groups of events that are capped apart. The values are stored."""

    READ = 1
    WRITE = 2
    ACCOUNT = 3
    """Sign-ins, changes to accounts, and backups."""
    REFUSAL = 4
    ANONYMOUS = 5
    """What anyone can cause without a credential."""


class AuditEvent(NamedTuple):
    """One entry of the audit log. An empty field does not apply. None may hold a secret."""

    action: str
    """A kind and a name, such as `read.get_document` or `auth.login`."""
    actor: str = ""
    client: str = ""
    """The verified client: an OAuth client's name, or an API key's fingerprint."""
    user_agent: str = ""
    """The name that the client gave itself."""
    address: str = ""
    transport: str = ""
    error: str = ""
    """The code of the failure, if there was one."""
    detail: str = ""
    collection: str = ""
    key: str = ""
    hits: str = ""
    """The keys that a search returned, from `pack_hits`."""

    @property
    def category(self) -> AuditCategory:
        category = _CATEGORIES.get(self.action.partition(".")[0], AuditCategory.ACCOUNT)
        if self.error and (self.error in REFUSAL_CODES or category is AuditCategory.ACCOUNT):
            return AuditCategory.REFUSAL if self.actor else AuditCategory.ANONYMOUS
        is_anonymous = not self.actor and self.transport in _PUBLIC_TRANSPORTS
        return AuditCategory.ANONYMOUS if is_anonymous else category


_CATEGORIES = {
    "read": AuditCategory.READ,
    "search": AuditCategory.READ,
    "write": AuditCategory.WRITE,
    "propose": AuditCategory.WRITE,
}
_PUBLIC_TRANSPORTS = ("http", "oauth")
_COLUMNS = ("at", "category", "number", *AuditEvent._fields)


class AuditPosition(NamedTuple):
    """The place of an event in the log, which is ordered by time."""

    at: int
    """The Unix time in nanoseconds."""
    category: int
    number: int


@dataclass(frozen=True, slots=True, kw_only=True)
class AuditQuery:
    """The conditions that an event must all meet. Times are inclusive, in Unix nanoseconds."""

    actor: str | None = None
    actions: Sequence[str] = ()
    """Each is an action, or its part before or after the dot. Any of them may match."""
    client: str | None = None
    """Matches the verified client or the user agent."""
    collection: str | None = None
    key: str | None = None
    """Matches an event's key, or one of a search's hits."""
    has_failed: bool | None = None
    error: str | None = None
    since: int | None = None
    until: int | None = None
    before: AuditPosition | None = None


def pack_hits(keys: Sequence[str]) -> str:
    """Put each key, as a JSON string, between commas, so that SQL can search for a whole key."""
    return f",{orjson.dumps(keys).decode()[1:-1]},"


def unpack_hits(hits: str) -> list[str]:
    keys: list[str] = orjson.loads(f"[{hits[1:-1]}]")
    return keys


class AuditLog:
    """Records and finds audit events. Events are written only while `running`, or by `flush`."""

    def __init__(self, engine: Engine, writer: Writer, options: StoreOptions) -> None:
        self.dropped = 0
        """The number of events that this process lost to a full buffer."""
        self._engine = engine
        self._writer = writer
        self._options = options
        self._flush_seconds = _REPLICA_FLUSH_SECONDS if engine.cluster else _FLUSH_SECONDS
        self._buffers: dict[AuditCategory, list[tuple[int, AuditEvent]]] = {
            category: [] for category in AuditCategory
        }
        self._last_time = 0
        self._hour = 0
        self._recorded_this_hour: set[AuditEvent] = set()
        self._has_events = asyncio.Event()
        self._has_many_events = asyncio.Event()
        self._flush_lock = asyncio.Lock()

    def record(self, event: AuditEvent) -> None:
        if not self._options.audit_is_allowed:
            return
        buffer = self._buffers[event.category]
        if len(buffer) >= _FLUSH_EVENTS:
            self._has_many_events.set()
            if len(buffer) >= _MAX_BUFFERED_EVENTS:
                self.dropped += 1
                return
        # Times never repeat, so a process's events keep their order under any clock.
        self._last_time = max(int(self._options.clock() * _NANOSECONDS), self._last_time + 1)
        buffer.append((self._last_time, event))
        self._has_events.set()

    def record_hourly(self, event: AuditEvent) -> None:
        """Record an event, unless an equal one was recorded this way in the same clock hour."""
        hour, recorded = int(self._options.clock() // _HOUR_SECONDS), self._recorded_this_hour
        if hour != self._hour or len(recorded) >= _MAX_HOURLY_EVENTS:
            self._hour = hour
            recorded.clear()
        if event not in recorded:
            recorded.add(event)
            self.record(event)

    async def flush(self) -> None:
        """Write the events recorded so far. If that fails, they stay in the buffer."""
        await run_shielded(self._flush())

    async def find(self, query: AuditQuery, limit: int) -> list[tuple[AuditPosition, AuditEvent]]:
        """Return the newest events that match, including those that were recorded just now."""
        with suppress(Failure):  # The stored events can be read even if the disk is full.
            await self.flush()
        if self._engine.cluster and query.before is None:
            await self._wait_for_replicas()
        conditions = _conditions(query, self._oldest_time())
        rows = await self._engine.fetch(
            f"""SELECT {", ".join(_COLUMNS)} FROM audit_events
            WHERE {" AND ".join(sql for sql, _ in conditions)}
            ORDER BY at DESC, category DESC, number DESC LIMIT {limit:d}""",
            [value for _, values in conditions for value in values],
        )
        return [(AuditPosition(*row[:3]), AuditEvent(*row[3:])) for row in rows]

    async def expire(self) -> None:
        """Delete the events that are past their retention, in short transactions."""
        oldest = self._oldest_time()
        while rows := await self._engine.fetch(
            f"SELECT at FROM audit_events WHERE at < ? ORDER BY at LIMIT {_EXPIRY_ROWS}", (oldest,)
        ):
            await self._writer.run(partial(_delete_until, rows[-1][0]), keeps_row_cache=True)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Write and expire events in the background, and write the last ones on leaving."""
        try:
            async with (
                supervised("audit log", self._flush_periodically),
                supervised("audit retention", self._expire_periodically),
            ):
                yield
        finally:
            try:
                await self.flush()
            except Failure as failure:
                lost = sum(map(len, self._buffers.values()))
                logger.error("the last %d audit events were not saved: %s", lost, failure)

    async def _wait_for_replicas(self) -> None:
        """Give the other replicas one flush interval to start writing, and one more to commit."""
        await asyncio.sleep(2 * self._flush_seconds)

    async def _flush_periodically(self) -> None:
        while True:
            if not any(self._buffers.values()):
                self._has_events.clear()
                await self._has_events.wait()
            await wait_at_most(self._flush_seconds, self._has_many_events.wait())
            self._has_many_events.clear()
            await self.flush()

    async def _expire_periodically(self) -> None:
        while self._options.audit_retention is not None:
            await self.expire()
            await asyncio.sleep(_EXPIRY_SECONDS)

    async def _flush(self) -> None:
        until = self._last_time
        async with self._flush_lock:
            while batches := {
                category: buffer[:_FLUSH_EVENTS]
                for category, buffer in self._buffers.items()
                if buffer and buffer[0][0] <= until
            }:
                await self._writer.run(partial(self._save, batches), keeps_row_cache=True)
                for category, batch in batches.items():
                    del self._buffers[category][: len(batch)]

    async def _save(
        self, batches: dict[AuditCategory, list[tuple[int, AuditEvent]]], transaction: Transaction
    ) -> None:
        for category, batch in batches.items():
            last = await append_events(transaction, category, batch)
            if (cap := self._options.audit_max_events) is None:
                continue
            if category >= AuditCategory.REFUSAL:
                cap = max(cap // _REFUSAL_CAP_DIVISOR, 1)
            if last > cap:
                await transaction.execute(
                    "DELETE FROM audit_events WHERE category = ? AND number <= ?",
                    (int(category), last - cap),
                )

    def _oldest_time(self) -> int:
        if (retention := self._options.audit_retention) is None:
            return 0
        return max(int((self._options.clock() - retention) * _NANOSECONDS), 0)


async def append_events(
    transaction: Transaction, category: AuditCategory, events: Sequence[tuple[int, AuditEvent]]
) -> int:
    """Insert events, each with its time in nanoseconds, and return the number of the last."""
    stored = int(category)
    [(last,)] = await transaction.fetch(
        "SELECT coalesce(max(number), 0) FROM audit_events WHERE category = ?", (stored,)
    )
    rows: list[Row] = [
        (at, stored, number, *event) for number, (at, event) in enumerate(events, last + 1)
    ]
    insert = f"INSERT INTO audit_events ({', '.join(_COLUMNS)}) VALUES "
    values, whole = f"({placeholders(_COLUMNS)})", len(rows) - len(rows) % _ROWS_PER_STATEMENT
    await transaction.execute_many(
        insert + ", ".join([values] * _ROWS_PER_STATEMENT),
        [
            list(chain.from_iterable(rows[start : start + _ROWS_PER_STATEMENT]))
            for start in range(0, whole, _ROWS_PER_STATEMENT)
        ],
    )
    await transaction.execute_many(insert + values, rows[whole:])
    return int(last) + len(rows)


async def _delete_until(time: int, transaction: Transaction) -> None:
    await transaction.execute("DELETE FROM audit_events WHERE at <= ?", (time,))


def _conditions(query: AuditQuery, oldest: int) -> list[tuple[str, list[object]]]:
    """Return the SQL of each condition, with its parameters."""
    conditions: list[tuple[str, list[object]]] = [("at >= ?", [max(query.since or 0, oldest)])]
    for name in ("actor", "collection", "error"):
        if (value := getattr(query, name)) is not None:
            conditions.append((f"{name} = ?", [value]))
    if names := [action.removesuffix(".") for action in query.actions]:
        parts = (
            "action",
            "substr(action, 1, instr(action, '.') - 1)",
            "substr(action, instr(action, '.') + 1)",
        )
        any_part = " OR ".join(f"{part} IN ({placeholders(names)})" for part in parts)
        conditions.append((f"({any_part})", [*names * len(parts)]))
    if query.client is not None:
        conditions.append(("(client = ? OR user_agent = ?)", [query.client, query.client]))
    if query.key is not None:
        conditions.append(("(key = ? OR instr(hits, ?) > 0)", [query.key, pack_hits([query.key])]))
    if query.has_failed is not None:
        conditions.append(("error != ''" if query.has_failed else "error = ''", []))
    if query.until is not None:
        conditions.append(("at <= ?", [query.until]))
    if query.before is not None:
        conditions.append(("(at, category, number) < (?, ?, ?)", list(query.before)))
    return conditions
