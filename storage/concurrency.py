"""Concurrency primitives that keep the event loop responsive and every queue bounded."""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from storage.errors import Overloaded

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")

INLINE_BYTES = 32 * 1024
"""The most text that is parsed on the event loop. Anything larger goes to a thread."""

_MAX_GROUP = 64


class Coalescer(Generic[_Key, _Value]):
    """A lookup never joins a call that has begun, so it sees all that was committed before it."""

    def __init__(self, fetch: Callable[[Sequence[_Key]], Awaitable[Mapping[_Key, _Value]]]) -> None:
        self._fetch = fetch
        self._waiting: deque[tuple[_Key, asyncio.Future[_Value | None]]] = deque()
        self._draining: asyncio.Task[None] | None = None

    async def get(self, key: _Key) -> _Value | None:
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append((key, answer))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        value: _Value | None = await answer
        return value

    async def _drain(self) -> None:
        while self._waiting:
            group = [self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_GROUP))]
            try:
                found = await self._fetch([key for key, _ in group])
            except Exception as error:
                for _, answer in group:
                    if not answer.cancelled():
                        answer.set_exception(error)
            else:
                for key, answer in group:
                    if not answer.cancelled():
                        answer.set_result(found.get(key))


_Result = TypeVar("_Result")


async def run_shielded(work: Awaitable[_Result]) -> _Result:
    """A caller that is cancelled waits for the work all the same."""
    running = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(running)
    except asyncio.CancelledError:
        await asyncio.gather(running, return_exceptions=True)
        raise


async def wait_any(*waits: Awaitable[object], seconds: float | None = None) -> bool:
    """The others are cancelled. False if the time ran out first."""
    tasks = [asyncio.ensure_future(each) for each in waits]
    try:
        done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    return bool(done)


_Name = TypeVar("_Name", bound=Hashable)


class Locks(Generic[_Name]):
    """A lock lasts only while somebody holds it or waits for it."""

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[_Name, asyncio.Lock]()

    def of(self, name: _Name) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())


_Item = TypeVar("_Item")


_TURN_SECONDS = 0.002
_PAUSE_SECONDS = 0.001
"""Not 0: a loop that never waits takes the GIL back before SQLite's threads can wake to it."""


async def offload_if(is_long: bool, work: Callable[[], _Result]) -> _Result:
    """For work that cannot be cut into pieces."""
    return await asyncio.to_thread(work) if is_long else work()


async def map_cooperatively(
    work: Callable[[_Item], _Result],
    items: Iterable[_Item],
    is_long: Callable[[_Item], bool] = lambda item: False,
) -> list[_Result]:
    """For many small pieces of work: they run on the loop, and pause now and then.

    A thread would be worse. Each time that a request let go of the GIL, for a socket or inside
    NumPy, it would wait 5 ms to get it back.
    """
    results = []
    turn_ends = time.perf_counter() + _TURN_SECONDS
    for item in items:
        results.append(await asyncio.to_thread(work, item) if is_long(item) else work(item))
        if time.perf_counter() > turn_ends:
            await asyncio.sleep(_PAUSE_SECONDS)
            turn_ends = time.perf_counter() + _TURN_SECONDS
    return results


class Signal:
    """Unlike with `asyncio.Condition`, announcing takes no lock, so plain functions can do it."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def announce(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self) -> None:
        """Wait for the next announcement."""
        await self._event.wait()

    async def until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._event.wait()


async def wait_at_most(seconds: float, awaitable: Awaitable[object]) -> bool:
    """Wait for the awaitable, and cancel it after `seconds`. Return whether it finished."""
    try:
        async with asyncio.timeout(seconds):
            await awaitable
    except TimeoutError:
        return False
    return True


class QueueLimit:
    """Bounds how many callers may use or wait for a resource. One more gets `Overloaded`."""

    def __init__(self, limit: int, message: str) -> None:
        self._limit = limit
        self._message = message
        self._admitted = 0

    @contextmanager
    def admit(self) -> Iterator[None]:
        if self._admitted >= self._limit:
            raise Overloaded(self._message)
        self._admitted += 1
        try:
            yield
        finally:
            self._admitted -= 1


def batched(
    items: Iterable[_Item],
    size_of: Callable[[_Item], int],
    max_bytes: int,
    max_count: int | None = None,
) -> Iterator[list[_Item]]:
    """Split items, lazily and in order, into batches of at most `max_bytes` and `max_count`.

    An item that is larger than `max_bytes` forms a batch of its own. No batch is empty.
    """
    batch: list[_Item] = []
    total = 0
    for item in items:
        size = size_of(item)
        if batch and total + size > max_bytes:
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += size
        if len(batch) == max_count:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch
