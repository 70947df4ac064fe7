"""The stdio transport: newline-delimited JSON-RPC, with requests served concurrently.

Reads and writes are blocking calls on threads, which work for every kind of file descriptor. The
event loop cannot watch a regular file, and making a terminal non-blocking would break the shell
that shares it.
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
from mcp_endpoint.protocol.jsonrpc import (
    Request,
    error_response,
    get_request_id,
    parse_json,
    parse_message,
)
from mcp_endpoint.protocol.session import Session, TransportChannel
from mcp_endpoint.transports.in_flight import InFlightRequests, ResponseTask, send_response

_CHUNK_BYTES = 256 * 1024
_STDIN, _STDOUT, _STDERR = 0, 1, 2

_Result = TypeVar("_Result")


async def serve_stdio(endpoint: Endpoint, *, principal: object = None) -> None:
    """Serve stdin and stdout until stdin closes and the requests in flight are answered.

    It also returns if stdout closes. For the rest of the process's life, anything else that
    is printed goes to stderr.
    """
    output = _LineWriter(_claim_stdout())
    transport = _StdioTransport(endpoint, principal, output)
    await first_of(transport.serve(), output.wait_until_broken())


class _StdioTransport:
    def __init__(self, endpoint: Endpoint, principal: object, output: "_LineWriter") -> None:
        self._endpoint = endpoint
        self._limits = endpoint.limits
        self._output = output
        self._channel = TransportChannel(
            "stdio", principal, Session(), output.write, asyncio.Event()
        )
        self._in_flight = InFlightRequests(endpoint, self._limits.stdio_requests)
        self._deliveries: set[asyncio.Task[None]] = set()

    async def serve(self) -> None:
        session = self._channel.session
        try:
            async with asyncio.TaskGroup() as group:
                notifier = group.create_task(session.notifications.deliver(self._channel.notify))
                async for line in _read_lines(_STDIN, self._limits.message_bytes.value):
                    if response_task := await self._receive(line):
                        delivery = group.create_task(send_response(response_task, self._channel))
                        self._deliveries.add(delivery)
                        delivery.add_done_callback(self._deliveries.discard)
                    # Let the request begin, so that `initialize` applies to the next line.
                    await asyncio.sleep(0)
                # No response or cancellation can arrive now, so nothing may wait for one.
                self._channel.closing.set()
                session.end()
                notifier.cancel()
        finally:
            session.end()
            await self._in_flight.close()

    async def _receive(self, line: bytes | None) -> ResponseTask | None:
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
            await self._output.write(error_response(error, get_request_id(value)).body)
            return None

    async def _start(self, value: object) -> ResponseTask | None:
        session = self._channel.session
        if isinstance(value, list):
            revision = self._endpoint.validator.validate_batch(value, None, session.revision)
            await self._wait_for_slot()
            return self._in_flight.start_batch(value, revision, self._channel)
        message = parse_message(value)
        if not isinstance(message, Request):
            self._in_flight.handle_one_way(message, session)
            return None
        call = self._endpoint.validate(message)
        await self._wait_for_slot()
        return self._in_flight.start(call, self._channel)

    async def _wait_for_slot(self) -> None:
        """Apply backpressure to a client that pipelines many requests.

        The wait has a timeout, because the cancellation that would free a slot may be further
        down the pipe.
        """
        limit = self._limits.stdio_requests
        try:
            async with asyncio.timeout(self._limits.stdio_wait_seconds.value):
                while len(self._deliveries) >= limit.value or self._in_flight.is_full():
                    await asyncio.wait(self._deliveries, return_when=asyncio.FIRST_COMPLETED)
        except TimeoutError:
            raise Overloaded(f"the server is at {limit.describe('requests in flight')}") from None


class _IoThread(Generic[_Result]):
    """Runs blocking calls in order on a daemon thread, which cannot delay the process's exit."""

    def __init__(self, name: str) -> None:
        # Each entry has a caller waiting on it, which is what bounds the queue.
        self._calls: SimpleQueue[tuple[Callable[[], _Result], Future[_Result]]] = SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    async def run(self, call: Callable[[], _Result]) -> _Result:
        """Run a call on the thread. If the caller is cancelled, it runs fully or not at all."""
        future: Future[_Result] = Future()
        self._calls.put((call, future))
        return await asyncio.wrap_future(future)

    def _work(self) -> None:
        while True:
            _run_into_future(*self._calls.get())


class _LineWriter:
    """Writes whole lines to a file descriptor, one at a time."""

    def __init__(self, descriptor: int) -> None:
        self._broken = asyncio.Event()
        self._descriptor = descriptor
        self._thread = _IoThread[None]("mcp-stdout")

    async def write(self, line: bytes) -> None:
        try:
            await self._thread.run(lambda: _write_all(self._descriptor, line + b"\n"))
        except OSError:
            self._broken.set()

    async def wait_until_broken(self) -> None:
        """Wait until a write fails, as it does once the reader has closed the pipe."""
        await self._broken.wait()


async def _read_lines(descriptor: int, max_bytes: int) -> AsyncIterator[bytes | None]:
    """Yield each line until the end of input, with `None` in place of a line that is too long."""
    thread = _IoThread[bytes]("mcp-stdin")
    pieces: list[bytes] = []
    size = 0
    while chunk := await thread.run(lambda: _read_some(descriptor)):
        *line_ends, remainder = chunk.split(b"\n")
        for line_end in line_ends:
            yield b"".join([*pieces, line_end]) if size + len(line_end) <= max_bytes else None
            pieces, size = [], 0
        size += len(remainder)
        if size <= max_bytes:
            pieces.append(remainder)
    if size:
        yield b"".join(pieces) if size <= max_bytes else None


def _claim_stdout() -> int:
    """Return a private descriptor for stdout, and redirect all other output to stderr."""
    descriptor = os.dup(_STDOUT)
    os.dup2(_STDERR, _STDOUT)
    return descriptor


def _run_into_future(call: Callable[[], _Result], future: Future[_Result]) -> None:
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
    remaining = memoryview(data)
    while remaining:
        try:
            remaining = remaining[os.write(descriptor, remaining) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
