"""The in-memory table of HTTP sessions, with their idle timeout and limits."""

import asyncio
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import filterfalse

from mcp_endpoint.errors import Overloaded, UnknownSession
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.session import Session
from mcp_endpoint.transports.http.resumability import ReplayLog, SessionStreams


@dataclass(slots=True, eq=False)
class SessionEntry:
    """An HTTP session with its id, principal and streams, kept until it ends or times out."""

    id: str
    principal: object
    session: Session
    streams: SessionStreams
    last_used: float
    open_streams: int = 0
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def __post_init__(self) -> None:
        self.session.id = self.id


def new_session_id() -> str:
    return secrets.token_hex(16)


def unknown_session_error() -> UnknownSession:
    """Return the error for a session id, without revealing whether another principal has it."""
    return UnknownSession("the session is unknown or has ended: send initialize again")


class SessionTable:
    """This process's sessions by id, in least recently used (LRU) order.

    Idle sessions expire lazily, when the table is next used, so it needs no timer.
    `is_busy` tells whether a session has requests in flight.
    """

    def __init__(
        self,
        limits: Limits,
        is_busy: Callable[[Session], bool],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._limits = limits
        self._is_busy = is_busy
        self._clock = clock
        self._entries: OrderedDict[str, SessionEntry] = OrderedDict()
        self._open_streams = 0
        self.replay = ReplayLog(limits)

    def __iter__(self) -> Iterator[SessionEntry]:
        return iter(self._entries.values())

    def add(self, session: Session, principal: object) -> SessionEntry:
        """Add a session under a new id. At the limit, end it and raise `Overloaded`."""
        self._expire_idle()
        if len(self._entries) >= self._limits.sessions.value:
            session.end()
            raise Overloaded(f"the server is at {self._limits.sessions.describe('sessions')}")
        entry = SessionEntry(
            new_session_id(), principal, session, SessionStreams(self.replay), self._clock()
        )
        self._entries[entry.id] = entry
        return entry

    def cache(self, entry: SessionEntry) -> None:
        """Cache a session from the shared store. At the limit, evict one that is not in use."""
        self._expire_idle()
        if len(self._entries) >= self._limits.sessions.value and (
            unused := next(filterfalse(self.is_in_use, self), None)
        ):
            self.end(unused)
        self._entries[entry.id] = entry
        self.touch(entry)

    def get(self, session_id: str) -> SessionEntry | None:
        return self._entries.get(session_id)

    def is_in_use(self, entry: SessionEntry) -> bool:
        return entry.open_streams > 0 or self._is_busy(entry.session)

    def find(self, session_id: str, principal: object) -> SessionEntry:
        """Return the principal's session and mark it as used. Raises `UnknownSession`."""
        self._expire_idle()
        entry = self._entries.get(session_id)
        if entry is None or entry.principal != principal:
            raise unknown_session_error()
        self.touch(entry)
        return entry

    def touch(self, entry: SessionEntry) -> None:
        if not entry.ended.is_set():
            entry.last_used = self._clock()
            self._entries.move_to_end(entry.id)

    @contextmanager
    def streaming(self, entry: SessionEntry) -> Iterator[None]:
        """Keep a session alive while a standalone stream is open. Raises `Overloaded`."""
        if self._open_streams >= self._limits.streams.value:
            raise Overloaded(f"the server is at {self._limits.streams.describe('open streams')}")
        self._open_streams += 1
        entry.open_streams += 1
        try:
            yield
        finally:
            self._open_streams -= 1
            entry.open_streams -= 1
            self.touch(entry)

    def end(self, entry: SessionEntry) -> None:
        if self._entries.get(entry.id) is entry:  # A newer cached entry may have replaced it.
            del self._entries[entry.id]
        entry.session.end()
        entry.streams.close()
        entry.ended.set()

    def end_all(self) -> None:
        for entry in list(self._entries.values()):
            self.end(entry)

    def _expire_idle(self) -> None:
        cutoff = self._clock() - self._limits.session_idle_seconds.value
        while (oldest := next(iter(self._entries.values()), None)) and oldest.last_used < cutoff:
            if self.is_in_use(oldest):
                self.touch(oldest)
            else:
                self.end(oldest)
