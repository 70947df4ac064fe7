"""Lines in and out of file descriptors, without blocking the event loop.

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
