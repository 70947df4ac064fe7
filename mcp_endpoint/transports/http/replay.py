"""A session's event streams, which outlive their connections: `Last-Event-ID` takes one up."""

import re
from collections import OrderedDict
from weakref import WeakValueDictionary

from aiohttp import web

from mcp_endpoint.errors import InvalidRequest
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.messages import Reply
from mcp_endpoint.transports.http.stream import Responder, event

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
