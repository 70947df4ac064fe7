"""Resumability: SSE streams that outlive their connections, and replay after `Last-Event-ID`.

An event id is a stream's name and the event's number in that stream, as in `r3-12`.
"""

import re
from collections import OrderedDict
from weakref import WeakValueDictionary

from aiohttp import web

from mcp_endpoint.errors import InvalidRequest
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.jsonrpc import EncodedResponse
from mcp_endpoint.transports.http.io import ResponseWriter, format_event

_STANDALONE_PREFIX, _REQUEST_PREFIX = "s", "r"
_EVENT_ID = re.compile(r"([sr][0-9]{1,18})-([0-9]{1,18})")
_EVENT_OVERHEAD_BYTES = 2048  # An event keeps its stream, and that stream's writer, in memory.
_PRIMING_EVENT = b"id: %b\nretry: 1000\ndata:\n\n"


class ReplayLog:
    """A bounded buffer of all streams' latest events. When full, it evicts the oldest of any."""

    def __init__(self, limits: Limits) -> None:
        self.size = 0
        self._limits = limits
        self._events: OrderedDict[tuple[ResumableStream, int], bytes] = OrderedDict()

    def add(self, stream: "ResumableStream", number: int, data: bytes) -> None:
        self._discard(stream, number - self._limits.replay_events.value)
        self._events[stream, number] = data
        self.size += len(data) + _EVENT_OVERHEAD_BYTES
        while self.size > self._limits.replay_bytes.value and len(self._events) > 1:
            self._discard(*next(iter(self._events)))

    def events_after(self, stream: "ResumableStream", number: int) -> list[bytes]:
        """Return the stream's events after the given number, omitting any that were evicted."""
        kept = (
            self._events.get((stream, later)) for later in self._retained_numbers(stream, number)
        )
        return [data for data in kept if data is not None]

    def discard_stream(self, stream: "ResumableStream") -> None:
        for number in self._retained_numbers(stream, 0):
            self._discard(stream, number)

    def _retained_numbers(self, stream: "ResumableStream", after: int) -> range:
        before_oldest = stream.count - self._limits.replay_events.value
        return range(max(after, before_oldest) + 1, stream.count + 1)

    def _discard(self, stream: "ResumableStream", number: int) -> None:
        if (data := self._events.pop((stream, number), None)) is not None:
            self.size -= len(data) + _EVENT_OVERHEAD_BYTES


class SessionStreams:
    """One session's streams, weakly held: each lasts while a request, connection or log has it."""

    def __init__(self, log: ReplayLog, *, count: int = 0, is_shared: bool = False) -> None:
        self.log = log
        self.is_shared = is_shared
        """Whether the client's next connection may reach a replica that lacks these streams."""
        self.closed = False
        self._by_name: WeakValueDictionary[str, ResumableStream] = WeakValueDictionary()
        self._count = count

    def register(self, stream: "ResumableStream") -> str:
        """Add a stream, and return the name that prefixes its event ids."""
        self._count += 1
        name = f"{_STANDALONE_PREFIX if stream.is_standalone else _REQUEST_PREFIX}{self._count}"
        self._by_name[name] = stream
        return name

    def find(self, event_id: str) -> tuple["ResumableStream", int] | None:
        """Return an event id's stream and number, or `None` if a new standalone stream will do.

        Raises `InvalidRequest` if the client would be waiting for a response that is lost.
        """
        parts = _EVENT_ID.fullmatch(event_id)
        if parts and (stream := self._by_name.get(parts[1])):
            return stream, int(parts[2])
        if parts and event_id.startswith(_REQUEST_PREFIX):
            status = "gone, or on another replica" if self.is_shared else "gone"
            raise InvalidRequest(
                f"the stream of that Last-Event-ID is {status}: send its request again"
            )
        return None

    def close(self) -> None:
        self.closed = True
        for stream in list(self._by_name.values()):
            self.log.discard_stream(stream)


class ResumableStream:
    """An SSE stream that numbers and logs its events, so that it can move to a new connection.

    A request's stream that sends nothing before its response stays plain JSON. `send_priming`
    says whether the client supports a priming event, which has an id and no data.
    """

    def __init__(
        self,
        streams: SessionStreams,
        writer: ResponseWriter,
        *,
        send_priming: bool,
        is_standalone: bool = False,
    ) -> None:
        self.is_standalone = is_standalone
        self.count = 0
        self._streams = streams
        self._writer = writer
        self._send_priming = send_priming
        self._name = ""
        self._finished = False
        self._json_response: EncodedResponse | None = None
        self._last_event = b""

    async def prime(self) -> None:
        """Send the priming event, if the client supports it and nothing has been sent yet."""
        if priming := self._make_priming_event():
            await self._writer.write(priming)

    async def send(self, message: bytes) -> None:
        await self._writer.write(self._make_priming_event() + self._make_event(message))

    async def release_connection(self) -> None:
        if self._send_priming and not self._streams.is_shared:
            await self.prime()
            self._writer.release()

    def finish(self, response: EncodedResponse | None) -> None:
        """End the stream with its request's response, whether or not a client is connected."""
        self._finished = True
        if not self.count:
            self._json_response = response
        elif response is not None:
            self._last_event = self._make_event(response.body)
        self._writer.release()

    async def serve_connection(self, writer: ResponseWriter) -> web.StreamResponse:
        """Keep a connection open until the stream ends, releases it, or moves to another."""
        await writer.wait_until_released()
        if not self.count:
            return await writer.finish(self._json_response)
        return await writer.end(self._last_event if writer is self._writer else b"")

    async def resume(self, writer: ResponseWriter, after: int) -> bool:
        """Move to a new connection and replay missed events. Returns `False` if any are lost."""
        self._writer.disconnect()
        self._writer = writer
        missed = self._streams.log.events_after(self, after)
        is_complete = len(missed) >= self.count - after
        if self._finished:
            self._last_event = b""  # It is replayed below, unless the client has it.
            writer.release()
        await writer.write(b"".join(missed))
        return is_complete

    def _make_priming_event(self) -> bytes:
        if self.count or not self._send_priming:
            return b""
        return self._record(_PRIMING_EVENT % self._next_id())

    def _make_event(self, message: bytes) -> bytes:
        return self._record(b"id: %b\n%b" % (self._next_id(), format_event(message)))

    def _next_id(self) -> bytes:
        self._name = self._name or self._streams.register(self)
        self.count += 1
        return f"{self._name}-{self.count}".encode()

    def _record(self, data: bytes) -> bytes:
        if not self._streams.closed:
            self._streams.log.add(self, self.count, data)
        return data
