"""Client connections: the connection limit, load shedding and backpressure.

At the connection limit, idle and stalled connections are closed to admit new ones. A response is
written only as fast as its client reads it, and a client that stops reading is disconnected.
"""

import asyncio
import logging
import resource
import socket
import struct
import time
from collections import Counter, OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeAlias, cast

from aiohttp import web
from aiohttp.http import StreamWriter

from config.settings import Settings
from mddbd.http.errors import JsonErrorProtocol
from mddbd.operations.response_budget import RESERVATION, Reservation, ResponseBudget
from storage.errors import Overloaded

logger = logging.getLogger(__name__)

STALL_SECONDS = 1.0
"""Under overload, a client that has read nothing for this long may be disconnected."""
IDLE_GRACE_SECONDS = 0.5
"""At the connection limit, a connection that has been idle this long may be closed for another."""

_CHUNK_BYTES = 64 * 1024
"""A response is written in chunks of this size, and a client must read each within the timeout."""
_RESERVED_FILES = 256
_LOG_INTERVAL_SECONDS = 60
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)  # SO_LINGER with no time to linger.

_Buffer: TypeAlias = "bytes | bytearray | memoryview[int] | memoryview[bytes]"


class Connections:
    """Tracks the connections of every port that shares one connection limit and response budget."""

    def __init__(self, settings: Settings) -> None:
        self.send_timeout = settings.send_timeout
        self.budget = ResponseBudget(
            settings.max_unsent_bytes, settings.send_timeout, self._drop_slow_reader
        )
        self._max_connections = settings.max_connections
        self._limit = settings.max_connections
        self._open: set[Connection] = set()
        self._streaming: set[web.RequestHandler] = set()
        self._idle_since: OrderedDict[Connection, float] = OrderedDict()
        self._blocked_since: OrderedDict[Connection, float] = OrderedDict()
        self._unlogged = Counter[str]()
        self._logged_at: dict[str, float] = {}

    def has_capacity(self) -> bool:
        """Return whether one more connection fits the limit, with file descriptors to spare."""
        files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._limit = self._max_connections
        if files != resource.RLIM_INFINITY:
            reserved = min(max(_RESERVED_FILES, files // 4), files // 2)
            self._limit = min(self._limit, files - reserved)
        return len(self._open) < self._limit

    @property
    def is_saturated(self) -> bool:
        """Whether so few connections are left that they are kept for health checks and 503s."""
        return len(self._open) - len(self._idle_since) > self._limit - self._limit // 10

    def admit_stream(self, request: web.Request) -> None:
        """Count a request as a long-lived stream until its response ends. Raises `Overloaded`.

        Streams are never shed, so they may take only half of the connections.
        """
        if len(self._streaming) >= (limit := self._limit // 2):
            raise Overloaded(
                f"the server is at the limit of {limit:,} open streams, which is half of its "
                "connections (MDDB_MAX_CONNECTIONS, or the open file limit)",
                retry_after=1,
            )
        if request.protocol in self._open:
            self._streaming.add(request.protocol)

    def shed(self) -> bool:
        """Shed load: close the connection that has been idle, or else stalled, for longest."""
        for since, grace in (
            (self._idle_since, IDLE_GRACE_SECONDS),
            (self._blocked_since, STALL_SECONDS),
        ):
            oldest = next(iter(since), None)
            if oldest is not None and time.monotonic() - since[oldest] >= grace:
                self.drop(
                    oldest,
                    f"idle connections closed at the limit of {self._limit:,} connections "
                    "(MDDB_MAX_CONNECTIONS, or the open file limit)",
                )
                return True
        return False

    def stalled(self) -> list["Connection"]:
        """Return the connections whose clients have stopped reading, the earliest first."""
        before = time.monotonic() - STALL_SECONDS
        return [connection for connection, since in self._blocked_since.items() if since <= before]

    def drop(self, connection: "Connection", event: str) -> None:
        connection.abort(discard_unsent=connection in self._blocked_since)
        self.remove(connection)
        self.warn(event)

    def warn(self, event: str) -> None:
        """Log each kind of event once a minute at most, with its count since the last line."""
        self._unlogged[event] += 1
        now = time.monotonic()
        if event not in self._logged_at or now - self._logged_at[event] >= _LOG_INTERVAL_SECONDS:
            self._logged_at[event] = now
            logger.warning("%s: %d (logged once a minute)", event, self._unlogged.pop(event))

    def add(self, connection: "Connection") -> None:
        self._open.add(connection)
        self.set_idle(connection)

    def remove(self, connection: "Connection") -> None:
        self._open.discard(connection)
        self._streaming.discard(connection)
        self._idle_since.pop(connection, None)
        self._blocked_since.pop(connection, None)
        connection.reservation.close()

    def set_busy(self, connection: "Connection") -> None:
        self._idle_since.pop(connection, None)

    def set_idle(self, connection: "Connection") -> None:
        self._streaming.discard(connection)
        if connection in self._open:
            self._idle_since[connection] = time.monotonic()

    def set_blocked(self, connection: "Connection", *, is_blocked: bool) -> None:
        self._blocked_since.pop(connection, None)
        if is_blocked and connection in self._open:
            self._blocked_since[connection] = time.monotonic()

    def _drop_slow_reader(self) -> bool:
        """Drop the largest response that is stalled, or too slow to end within the timeout."""
        slow = {*self.stalled()}
        slow.update(
            connection
            for connection in self._blocked_since
            if connection.seconds_to_finish() > self.send_timeout
        )
        largest = max(slow, key=lambda connection: connection.reservation.size, default=None)
        if largest is None or not largest.reservation.size:
            return False
        self.drop(largest, "slow readers disconnected to stay within MDDB_MAX_UNSENT_BYTES")
        return True


CONNECTIONS = web.AppKey("connections", Connections)


class Connection(JsonErrorProtocol):
    """One client's socket. It counts from the moment it is accepted, before any TLS handshake."""

    __slots__ = ("_pool", "_socket", "_stream", "_transfer", "on_response_end", "reservation")

    def __init__(
        self, pool: Connections, accepted: socket.socket, server: web.Server, **options: Any
    ) -> None:
        super().__init__(server, **options)
        self.reservation = Reservation(pool.budget)
        self.on_response_end: Callable[[web.BaseRequest], None] | None = None
        """Called with each request whose response has been sent, or could not be."""
        self._pool = pool
        self._socket = accepted
        self._stream: asyncio.Transport | None = None  # aiohttp forgets its own while it closes.
        self._transfer: tuple[float, int, int] | None = None
        """The start time of the current large write, and its bytes sent and remaining."""
        # By default the kernel buffers megabytes, which hides a client's progress in reading.
        if accepted.family != socket.AF_UNIX and hasattr(socket, "TCP_NOTSENT_LOWAT"):
            with suppress(OSError):
                accepted.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * _CHUNK_BYTES)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._stream = cast(asyncio.Transport, transport)
        # A write ends only once the buffer is empty, so no bytes wait there without a timeout.
        self._stream.set_write_buffer_limits(high=1, low=0)
        super().connection_made(transport)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._pool.remove(self)
        self._stream = None
        super().connection_lost(exc)

    def resume_writing(self) -> None:
        self._pool.set_blocked(self, is_blocked=False)
        super().resume_writing()

    def abort(self, *, discard_unsent: bool) -> None:
        with suppress(OSError):
            if discard_unsent:
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            # This also ends a TLS handshake or shutdown, which the transport cannot reach.
            self._socket.shutdown(socket.SHUT_RDWR)
        if self._stream:
            self._stream.abort()

    def begin_request(self) -> StreamWriter:
        """Mark the connection busy, and return the writer for the response."""
        self._pool.set_busy(self)
        self.reservation = Reservation(self._pool.budget)
        RESERVATION.set(self.reservation)
        return _PacedWriter(self, self._loop)

    async def finish_response(
        self, request: web.BaseRequest, resp: web.StreamResponse, start_time: float | None
    ) -> tuple[web.StreamResponse, bool]:
        try:
            return await super().finish_response(request, resp, start_time)
        finally:
            if isinstance(resp, web.Response):
                resp.body = None  # aiohttp keeps the last response while a connection is idle.
            self.reservation.close()
            self._pool.set_idle(self)
            if self.on_response_end:
                self.on_response_end(request)

    def seconds_to_finish(self) -> float:
        """Estimate the time left for the current write from its rate, or 0 if too early to tell."""
        if self._transfer is None:
            return 0
        started_at, sent, remaining = self._transfer
        elapsed = time.monotonic() - started_at
        return elapsed * remaining / max(sent, 1) if elapsed >= STALL_SECONDS else 0

    async def send_in_chunks(self, data: memoryview, writer: StreamWriter) -> None:
        """Write without copying the whole into the transport's buffer, and account for it."""
        started_at = time.monotonic()
        self.reservation.resize(max(len(data), self.reservation.size))
        try:
            for sent in range(0, len(data), _CHUNK_BYTES):
                self._transfer = started_at, sent, len(data) - sent
                await writer.write(bytes(data[sent : sent + _CHUNK_BYTES]))
        finally:
            self._transfer = None
            self.reservation.resize(0)

    async def wait_until_read(self) -> None:
        """Wait for the transport's buffer to empty, or disconnect the client at the timeout."""
        pool = self._pool
        event = "clients disconnected after they stopped reading for MDDB_SEND_TIMEOUT"
        timer = self._loop.call_later(pool.send_timeout, pool.drop, self, event)
        pool.set_blocked(self, is_blocked=True)
        try:
            await self._drain_helper()
        finally:
            pool.set_blocked(self, is_blocked=False)
            timer.cancel()


class _PacedWriter(StreamWriter):
    """Applies backpressure to every response, whether it is buffered or streamed."""

    _protocol: Connection

    async def write(self, chunk: _Buffer, *, drain: bool = True, LIMIT: int = 0) -> None:  # noqa: N803
        if len(chunk) > _CHUNK_BYTES:
            await self._protocol.send_in_chunks(memoryview(chunk), self)
        else:
            await super().write(chunk, drain=drain, LIMIT=LIMIT)

    async def write_eof(self, chunk: bytes = b"") -> None:
        if len(chunk) > _CHUNK_BYTES:
            # Unlike a stream's, this handler has returned, and only the body is left in memory.
            self._protocol.reservation.resize(len(chunk))
            await self.write(chunk)
            chunk = b""
        await super().write_eof(chunk)

    async def drain(self) -> None:
        if self._protocol.writing_paused and self._protocol.connected:
            await self._protocol.wait_until_read()
