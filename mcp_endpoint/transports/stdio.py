"""The stdio transport: one message a line, with requests served side by side.

Lines in and out of file descriptors, without blocking the event loop.

The event loop cannot watch a regular file, and making a terminal non-blocking would upset
the shell that shares it. Blocking calls on threads work for every kind of descriptor.
"""

import asyncio
import os
import select
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Generic, TypeVar

from mcp_endpoint.concurrency import first_of
from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import BodyTooLarge, Overloaded, ProtocolError
from mcp_endpoint.protocol.jsonrpc import Request, id_of, parse_json, read_message, refusal
from mcp_endpoint.protocol.session import Channel, Session
from mcp_endpoint.transports.in_flight import Answering, InFlight, deliver

_CHUNK_BYTES = 256 * 1024
_STDOUT, _STDERR = 1, 2

_Result = TypeVar("_Result")


class _Worker(Generic[_Result]):
    """Runs calls in order. Unlike an executor's thread, this one cannot hold up the exit."""

    def __init__(self, name: str) -> None:
        # Each entry has a caller waiting on it, which is what bounds the queue.
        self._calls: SimpleQueue[tuple[Callable[[], _Result], Future[_Result]]] = SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def run(self, call: Callable[[], _Result]) -> _Result:
        """If the caller is cancelled, the call runs either to its end or not at all."""
        future: Future[_Result] = Future()
        self._calls.put((call, future))
        return await asyncio.wrap_future(future)

    def _work(self) -> None:
        while True:
            _settle(*self._calls.get())


class LineWriter:
    """Writes whole lines, one at a time."""

    def __init__(self, descriptor: int) -> None:
        self._broken = asyncio.Event()
        self._descriptor = descriptor
        self._worker = _Worker[None]("mcp-stdout")

    async def write(self, line: bytes) -> None:
        try:
            await self._worker.run(lambda: _write_all(self._descriptor, line + b"\n"))
        except OSError:
            self._broken.set()

    async def until_broken(self) -> None:
        """Returns once nobody can read them."""
        await self._broken.wait()


async def read_lines(descriptor: int, max_bytes: int) -> AsyncIterator[bytes | None]:
    """Each line until the end of input. One that is too long is skipped, and gives `None`."""
    worker = _Worker[bytes]("mcp-stdin")
    pieces: list[bytes] = []
    size = 0
    while chunk := await worker.run(lambda: _read_some(descriptor)):
        *endings, beginning = chunk.split(b"\n")
        for ending in endings:
            yield b"".join([*pieces, ending]) if size + len(ending) <= max_bytes else None
            pieces, size = [], 0
        size += len(beginning)
        if size <= max_bytes:
            pieces.append(beginning)
    if size:
        yield b"".join(pieces) if size <= max_bytes else None


def claim_stdout() -> int:
    """A private descriptor for stdout. From now on, what anyone else prints goes to stderr."""
    descriptor = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    return descriptor


def _settle(call: Callable[[], _Result], future: Future[_Result]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)


def _read_some(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, _CHUNK_BYTES)
        except BlockingIOError:  # The parent process left it non-blocking.
            select.select([descriptor], [], [])
        except OSError:  # A terminal that hung up, or a socket that was reset.
            return b""


def _write_all(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(descriptor, rest) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


_STDIN = 0


async def serve_stdio(endpoint: Endpoint, *, principal: object = None) -> None:
    """Serve stdin and stdout until stdin closes and the requests in flight are answered.

    It also returns if stdout closes. For the rest of the process's life, anything else that
    is printed goes to stderr.
    """
    output = LineWriter(claim_stdout())
    transport = _StdioTransport(endpoint, principal, output)
    await first_of(transport.serve(), output.until_broken())


class _StdioTransport:
    def __init__(self, endpoint: Endpoint, principal: object, output: LineWriter) -> None:
        self._endpoint = endpoint
        self._limits = endpoint.limits
        self._output = output
        self._channel = Channel("stdio", principal, Session(), output.write, asyncio.Event())
        self._in_flight = InFlight(endpoint, self._limits.stdio_requests)
        self._deliveries: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        session = self._channel.session
        try:
            async with asyncio.TaskGroup() as group:
                notices = group.create_task(session.mailbox.deliver(self._channel.notify))
                async for line in read_lines(_STDIN, self._limits.message_bytes.value):
                    if answering := await self._receive(line):
                        delivery = group.create_task(deliver(answering, self._channel))
                        self._deliveries.add(delivery)
                        delivery.add_done_callback(self._deliveries.discard)
                    # Let the request begin, so that `initialize` governs the line after it.
                    await asyncio.sleep(0)
                # No answer and no cancellation can come now, so nothing may wait for one.
                self._channel.closing.set()
                session.end()
                notices.cancel()
        finally:
            session.end()
            await self._in_flight.close()

    async def _receive(self, line: bytes | None) -> Answering | None:
        value = None
        try:
            if line is None:
                limit = self._limits.message_bytes.describe("bytes")
                raise BodyTooLarge(f"the line is longer than {limit}")
            if not line or line.isspace():
                return None
            value = parse_json(line, self._limits)
            return await self._start(value)
        except ProtocolError as error:
            await self._output.write(refusal(error, id_of(value)).body)
            return None

    async def _start(self, value: object) -> Answering | None:
        session = self._channel.session
        if isinstance(value, list):
            revision = self._endpoint.admission.admit_batch(value, None, session.revision)
            await self._wait_for_room()
            return self._in_flight.start_batch(value, revision, self._channel)
        message = read_message(value)
        if not isinstance(message, Request):
            self._in_flight.take_notice(message, session)
            return None
        call = self._endpoint.admit(message)
        await self._wait_for_room()
        return self._in_flight.start(call, self._channel)

    async def _wait_for_room(self) -> None:
        """Pace a client that pipes in many requests, but never stop reading for good:
        the cancellation that would make room may be further down the pipe.
        """
        limit = self._limits.stdio_requests
        try:
            async with asyncio.timeout(self._limits.stdio_wait_seconds.value):
                while len(self._deliveries) >= limit.value or self._in_flight.is_full():
                    await asyncio.wait(self._deliveries, return_when=asyncio.FIRST_COMPLETED)
        except TimeoutError:
            raise Overloaded(f"the server is at {limit.describe('requests in flight')}") from None
