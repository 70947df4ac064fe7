"""Concurrency primitives that keep the event loop responsive and every queue bounded."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from storage.errors import Overloaded

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")
_Item = TypeVar("_Item")
_LockKey = TypeVar("_LockKey", bound=Hashable)
_Result = TypeVar("_Result")

INLINE_BYTES = 32 * 1024
"""The most text that is parsed on the event loop. Anything larger goes to a thread."""

_OFFLOAD_CANCELLED: ContextVar[threading.Event] = ContextVar("offload_cancelled")

_MAX_COALESCED_KEYS = 64
_TIME_SLICE_SECONDS = 0.002
"""How long cooperative work runs before it yields to the event loop."""
_PAUSE_SECONDS = 0.001
"""The pause between time slices. At 0, the loop retakes the GIL before SQLite's threads wake."""


class Coalescer(Generic[_Key, _Value]):
    """Request coalescing: concurrent lookups are batched into one call of `fetch`.

    A lookup never joins a call that has begun, so it sees everything committed before it.
    """

    def __init__(self, fetch: Callable[[Sequence[_Key]], Awaitable[Mapping[_Key, _Value]]]) -> None:
        self._fetch = fetch
        self._waiting: deque[tuple[_Key, asyncio.Future[_Value | None]]] = deque()
        self._draining: asyncio.Task[None] | None = None
        self._is_fetching_eagerly = False
        self._last_batch_size = 1

    async def get(self, key: _Key) -> _Value | None:
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((key, future))
        if self._draining is None or self._draining.done():
            self._draining = asyncio.create_task(self._drain())
        value: _Value | None = await future
        return value

    async def get_eagerly(self, key: _Key) -> _Value | None:
        """Like `get`, but while lookups come one at a time, fetch in the caller's own task.

        That saves a task and two turns of the event loop. Cancelling the caller cancels the fetch.
        """
        is_draining = self._draining is not None and not self._draining.done()
        if is_draining or self._is_fetching_eagerly or self._last_batch_size > 1:
            return await self.get(key)
        self._is_fetching_eagerly = True
        try:
            return (await self._fetch([key])).get(key)
        finally:
            self._is_fetching_eagerly = False

    async def _drain(self) -> None:
        while self._waiting:
            batch = [
                self._waiting.popleft() for _ in range(min(len(self._waiting), _MAX_COALESCED_KEYS))
            ]
            self._last_batch_size = len(batch)
            try:
                values = await self._fetch([key for key, _ in batch])
            except Exception as error:
                for _, future in batch:
                    if not future.cancelled():
                        future.set_exception(error)
            else:
                for key, future in batch:
                    if not future.cancelled():
                        future.set_result(values.get(key))


async def run_shielded(work: Awaitable[_Result]) -> _Result:
    """Run work to completion. A cancelled caller waits for it, and only then is cancelled."""
    task = asyncio.ensure_future(work)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        ended = asyncio.gather(task, return_exceptions=True)
        while not ended.done():
            with suppress(asyncio.CancelledError):  # As by a disconnect, and then by a shutdown.
                await asyncio.wait([ended])
        raise


async def wait_any(*awaitables: Awaitable[object], seconds: float | None = None) -> bool:
    """Wait for the first awaitable to finish, and cancel the rest. Return False on timeout."""
    tasks = [asyncio.ensure_future(awaitable) for awaitable in awaitables]
    try:
        done, _ = await asyncio.wait(tasks, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
    return bool(done)


class KeyedLocks(Generic[_LockKey]):
    """One lock per key. A lock exists only while a task holds it or waits for it."""

    def __init__(self) -> None:
        self._locks = WeakValueDictionary[_LockKey, asyncio.Lock]()

    def get(self, key: _LockKey) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())


async def offload_if(is_long: bool, work: Callable[[], _Result]) -> _Result:
    """Run indivisible work in a thread if it is long, and otherwise on the event loop.

    If the caller is cancelled, the work stops at its next item from `cancellable`.
    """
    if not is_long:
        return work()
    cancelled = threading.Event()

    def run() -> _Result:
        _OFFLOAD_CANCELLED.set(cancelled)  # The thread has a copy of the context.
        return work()

    try:
        return await asyncio.to_thread(run)
    finally:
        cancelled.set()


def cancellable(items: Iterable[_Item]) -> Iterator[_Item]:
    """Iterate, and raise `CancelledError` once the caller of this `offload_if` has gone."""
    cancelled = _OFFLOAD_CANCELLED.get(None)
    for item in items:
        if cancelled and cancelled.is_set():
            raise asyncio.CancelledError
        yield item


class TimeSlice:
    """Lets a long loop share the event loop, if the calls that it awaits may never suspend."""

    def __init__(self) -> None:
        self._end = time.perf_counter() + _TIME_SLICE_SECONDS

    async def pause_if_over(self) -> None:
        if time.perf_counter() > self._end:
            await asyncio.sleep(_PAUSE_SECONDS)
            self._end = time.perf_counter() + _TIME_SLICE_SECONDS


async def map_cooperatively(
    work: Callable[[_Item], _Result],
    items: Iterable[_Item],
    is_long: Callable[[_Item], bool] = lambda item: False,
) -> list[_Result]:
    """Map over many small items on the event loop, yielding to other tasks between time slices.

    Only items for which `is_long` is true go to a thread. A thread would be worse for the rest:
    whenever a request released the GIL, for a socket or inside NumPy, it would wait 5 ms to get it
    back.
    """
    results: list[_Result] = []
    slice_end = time.perf_counter() + _TIME_SLICE_SECONDS
    for item in items:
        # It pauses only between items, so single writes keep the order in which they came.
        if results and time.perf_counter() > slice_end:
            await asyncio.sleep(_PAUSE_SECONDS)
            slice_end = time.perf_counter() + _TIME_SLICE_SECONDS
        results.append(await asyncio.to_thread(work, item) if is_long(item) else work(item))
    return results


class Signal:
    """A condition variable without a lock, so that synchronous code can wake its waiters."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def notify_all(self) -> None:
        self._event.set()
        self._event.clear()

    async def wait(self) -> None:
        """Wait for the next notification."""
        await self._event.wait()

    async def wait_until(self, condition: Callable[[], bool]) -> None:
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
