"""The handshake sessions that an HTTP server has handed out."""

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
from mcp_endpoint.transports.http.replay import ReplayLog, Streams


@dataclass(slots=True, eq=False)
class Lease:
    """A session, held under an id by one principal until it is ended or left idle."""

    id: str
    principal: object
    session: Session
    streams: Streams
    last_used: float
    open_streams: int = 0
    ended: asyncio.Event = field(default_factory=asyncio.Event)


def new_id() -> str:
    return secrets.token_hex(16)


def unknown_session() -> UnknownSession:
    """In the same words whether or not someone else holds the id."""
    return UnknownSession("the session is unknown or has ended: send initialize again")


class SessionTable:
    """Idle sessions are dropped when the table is next used, so it needs no timer.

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
        self._leases: OrderedDict[str, Lease] = OrderedDict()  # Least recently used first.
        self._open_streams = 0
        self.replay = ReplayLog(limits)

    def __iter__(self) -> Iterator[Lease]:
        return iter(self._leases.values())

    def add(self, session: Session, principal: object) -> Lease:
        """Raises `Overloaded`, and ends the session."""
        self._drop_idle()
        if len(self._leases) >= self._limits.sessions.value:
            session.end()
            raise Overloaded(f"the server is at {self._limits.sessions.describe('sessions')}")
        lease = Lease(new_id(), principal, session, Streams(self.replay), self._clock())
        self._leases[lease.id] = lease
        return lease

    def hold(self, copy: Lease) -> None:
        """Take in a session that is stored elsewhere, if need be in the place of an unused one."""
        self._drop_idle()
        if len(self._leases) >= self._limits.sessions.value and (
            unused := next(filterfalse(self.is_in_use, self), None)
        ):
            self.end(unused)
        self._leases[copy.id] = copy
        self.touch(copy)

    def get(self, session_id: str) -> Lease | None:
        return self._leases.get(session_id)

    def is_in_use(self, lease: Lease) -> bool:
        return lease.open_streams > 0 or self._is_busy(lease.session)

    def find(self, session_id: str, principal: object) -> Lease:
        """Raises `UnknownSession`."""
        self._drop_idle()
        lease = self._leases.get(session_id)
        if lease is None or lease.principal != principal:
            raise unknown_session()
        self.touch(lease)
        return lease

    def touch(self, lease: Lease) -> None:
        if not lease.ended.is_set():
            lease.last_used = self._clock()
            self._leases.move_to_end(lease.id)

    @contextmanager
    def streaming(self, lease: Lease) -> Iterator[None]:
        """Keep a session alive while a standing stream is open. Raises `Overloaded`."""
        if self._open_streams >= self._limits.streams.value:
            raise Overloaded(f"the server is at {self._limits.streams.describe('open streams')}")
        self._open_streams += 1
        lease.open_streams += 1
        try:
            yield
        finally:
            self._open_streams -= 1
            lease.open_streams -= 1
            self.touch(lease)

    def end(self, lease: Lease) -> None:
        if self._leases.get(lease.id) is lease:  # A newer copy may have taken its place.
            del self._leases[lease.id]
        lease.session.end()
        lease.streams.close()
        lease.ended.set()

    def end_all(self) -> None:
        for lease in list(self._leases.values()):
            self.end(lease)

    def _drop_idle(self) -> None:
        cutoff = self._clock() - self._limits.session_idle_seconds.value
        while (oldest := next(iter(self._leases.values()), None)) and oldest.last_used < cutoff:
            if self.is_in_use(oldest):
                self.touch(oldest)
            else:
                self.end(oldest)
