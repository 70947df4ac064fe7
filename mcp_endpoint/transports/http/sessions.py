"""The handshake sessions that an HTTP server has handed out.

A session's event streams, which outlive their connections: `Last-Event-ID` takes one up.
"""

import asyncio
import re
import secrets
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import filterfalse
from weakref import WeakValueDictionary

from aiohttp import web

from mcp_endpoint.errors import InvalidRequest, Overloaded, UnknownSession
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.jsonrpc import Reply
from mcp_endpoint.protocol.session import Session
from mcp_endpoint.transports.http.io import Responder, event

_STANDING, _REQUEST = "s", "r"
_EVENT_ID = re.compile(r"([sr][0-9]{1,18})-([0-9]{1,18})")
_EVENT_OVERHEAD_BYTES = 2048  # An event keeps its stream alive, and that its last response.
_PRIMING = b"id: %b\nretry: 1000\ndata:\n\n"


class ReplayLog:
    """The latest events of every stream. When it is full, the oldest go, whoever's they are."""

    def __init__(self, limits: Limits) -> None:
        self.size = 0
        self._limits = limits
        self._events: OrderedDict[tuple[Stream, int], bytes] = OrderedDict()

    def add(self, stream: "Stream", number: int, data: bytes) -> None:
        self._discard(stream, number - self._limits.replay_events.value)
        self._events[stream, number] = data
        self.size += len(data) + _EVENT_OVERHEAD_BYTES
        while self.size > self._limits.replay_bytes.value and len(self._events) > 1:
            self._discard(*next(iter(self._events)))

    def after(self, stream: "Stream", number: int) -> list[bytes]:
        """The stream's later events, as far as they are kept."""
        kept = (self._events.get((stream, each)) for each in self._numbers(stream, number))
        return [data for data in kept if data is not None]

    def forget(self, stream: "Stream") -> None:
        for number in self._numbers(stream, 0):
            self._discard(stream, number)

    def _numbers(self, stream: "Stream", after: int) -> range:
        before_oldest = stream.count - self._limits.replay_events.value
        return range(max(after, before_oldest) + 1, stream.count + 1)

    def _discard(self, stream: "Stream", number: int) -> None:
        if (data := self._events.pop((stream, number), None)) is not None:
            self.size -= len(data) + _EVENT_OVERHEAD_BYTES


class Streams:
    """Those of one session. Each lasts while a request, a connection or the log holds it."""

    def __init__(self, log: ReplayLog, *, count: int = 0, is_shared: bool = False) -> None:
        self.log = log
        self.is_shared = is_shared
        """Whether the client's next connection may reach another replica, which has none."""
        self.closed = False
        self._by_name: WeakValueDictionary[str, Stream] = WeakValueDictionary()
        self._count = count

    def name(self, stream: "Stream") -> str:
        self._count += 1
        name = f"{_STANDING if stream.is_standing else _REQUEST}{self._count}"
        self._by_name[name] = stream
        return name

    def find(self, event_id: str) -> tuple["Stream", int] | None:
        """The stream and the event's number, or `None` if a new standing stream will do.

        Raises `InvalidRequest` if the client would be waiting for a reply that is lost.
        """
        parts = _EVENT_ID.fullmatch(event_id)
        if parts and (stream := self._by_name.get(parts[1])):
            return stream, int(parts[2])
        if parts and event_id.startswith(_REQUEST):
            fate = "gone, or on another replica" if self.is_shared else "gone"
            raise InvalidRequest(
                f"the stream of that Last-Event-ID is {fate}: send its request again"
            )
        return None

    def close(self) -> None:
        self.closed = True
        for stream in list(self._by_name.values()):
            self.log.forget(stream)


class Stream:
    """Numbers and logs what it sends. A request's stream that sends nothing stays plain JSON.

    `primes` says whether the client knows an event without data, which only gives it an id.
    """

    def __init__(
        self, streams: Streams, responder: Responder, *, primes: bool, is_standing: bool = False
    ) -> None:
        self.is_standing = is_standing
        self.count = 0
        self._streams = streams
        self._responder = responder
        self._primes = primes
        self._name = ""
        self._concluded = False
        self._plain_reply: Reply | None = None
        self._last_event = b""

    async def open(self) -> None:
        if priming := self._priming():
            await self._responder.write(priming)

    async def send(self, message: bytes) -> None:
        await self._responder.write(self._priming() + self._event(message))

    async def release_connection(self) -> None:
        if self._primes and not self._streams.is_shared:
            await self.open()
            self._responder.let_go()

    def conclude(self, reply: Reply | None) -> None:
        """End the stream with its request's reply, whether or not anyone is connected."""
        self._concluded = True
        if not self.count:
            self._plain_reply = reply
        elif reply is not None:
            self._last_event = self._event(reply.body)
        self._responder.let_go()

    async def carry(self, responder: Responder) -> web.StreamResponse:
        """Hold a connection until the stream ends, lets it go or moves to another."""
        await responder.hold()
        if not self.count:
            return await responder.finish(self._plain_reply)
        return await responder.end(self._last_event if responder is self._responder else b"")

    async def resume(self, responder: Responder, after: int) -> bool:
        """Move to this connection, and send it what it missed. `False` if some of that is lost."""
        self._responder.disconnect()
        self._responder = responder
        missed = self._streams.log.after(self, after)
        is_whole = len(missed) >= self.count - after
        if self._concluded:
            self._last_event = b""  # It is among the missed, unless the client has it.
            responder.let_go()
        await responder.write(b"".join(missed))
        return is_whole

    def _priming(self) -> bytes:
        if self.count or not self._primes:
            return b""
        return self._logged(_PRIMING % self._next_id())

    def _event(self, message: bytes) -> bytes:
        return self._logged(b"id: %b\n%b" % (self._next_id(), event(message)))

    def _next_id(self) -> bytes:
        self._name = self._name or self._streams.name(self)
        self.count += 1
        return f"{self._name}-{self.count}".encode()

    def _logged(self, data: bytes) -> bytes:
        if not self._streams.closed:
            self._streams.log.add(self, self.count, data)
        return data


@dataclass(slots=True, eq=False)
class SessionEntry:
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
        self._leases: OrderedDict[str, SessionEntry] = OrderedDict()  # Least recently used first.
        self._open_streams = 0
        self.replay = ReplayLog(limits)

    def __iter__(self) -> Iterator[SessionEntry]:
        return iter(self._leases.values())

    def add(self, session: Session, principal: object) -> SessionEntry:
        """Raises `Overloaded`, and ends the session."""
        self._drop_idle()
        if len(self._leases) >= self._limits.sessions.value:
            session.end()
            raise Overloaded(f"the server is at {self._limits.sessions.describe('sessions')}")
        lease = SessionEntry(new_id(), principal, session, Streams(self.replay), self._clock())
        self._leases[lease.id] = lease
        return lease

    def hold(self, copy: SessionEntry) -> None:
        """Take in a session that is stored elsewhere, if need be in the place of an unused one."""
        self._drop_idle()
        if len(self._leases) >= self._limits.sessions.value and (
            unused := next(filterfalse(self.is_in_use, self), None)
        ):
            self.end(unused)
        self._leases[copy.id] = copy
        self.touch(copy)

    def get(self, session_id: str) -> SessionEntry | None:
        return self._leases.get(session_id)

    def is_in_use(self, lease: SessionEntry) -> bool:
        return lease.open_streams > 0 or self._is_busy(lease.session)

    def find(self, session_id: str, principal: object) -> SessionEntry:
        """Raises `UnknownSession`."""
        self._drop_idle()
        lease = self._leases.get(session_id)
        if lease is None or lease.principal != principal:
            raise unknown_session()
        self.touch(lease)
        return lease

    def touch(self, lease: SessionEntry) -> None:
        if not lease.ended.is_set():
            lease.last_used = self._clock()
            self._leases.move_to_end(lease.id)

    @contextmanager
    def streaming(self, lease: SessionEntry) -> Iterator[None]:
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

    def end(self, lease: SessionEntry) -> None:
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
