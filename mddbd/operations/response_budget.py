"""Admission control for response memory, from before a response is built until it is sent.

A server gives each request a `Reservation`. An operation calls `reserve` before it loads much
text, and waits there while the budget is full. Outside a request, `reserve` does nothing.
"""

import asyncio
from collections.abc import Callable
from contextvars import ContextVar

from storage.errors import Overloaded

SMALL_BYTES = 64 * 1024
"""A response with at most this much text never waits. The request limit bounds their total."""

_COPIES_WHILE_BUILDING = 3  # The stored bytes, the decoded text, and the JSON.
_RECLAIM_INTERVAL_SECONDS = 0.1


class ResponseBudget:
    """The memory limit that a process's responses share, with a queue of waiting requests."""

    def __init__(self, limit: int, wait_seconds: float, drop_slow_reader: Callable[[], bool]):
        """`drop_slow_reader` releases a slow client's reservation, and returns whether it did."""
        self.limit = limit
        self.used = 0
        self._wait_seconds = wait_seconds
        self._drop_slow_reader = drop_slow_reader
        self._waiting: dict[Reservation, tuple[int, asyncio.Future[None]]] = {}
        self._is_rebalance_due = False
        self._retry: asyncio.TimerHandle | None = None
        self._serves_newest_first = False

    def can_admit(self, size: int) -> bool:
        return not self._waiting and self._fits(size)

    async def wait_for_memory(self, reservation: "Reservation", size: int) -> None:
        """Wait until the reservation holds `size` bytes. Raises `Overloaded` on timeout."""
        admitted = asyncio.get_running_loop().create_future()
        self._waiting[reservation] = size, admitted
        self.rebalance_soon()
        try:
            async with asyncio.timeout(self._wait_seconds):
                await admitted
        except TimeoutError:
            raise Overloaded(
                f"other responses hold the limit of {self.limit:,} bytes (MDDB_MAX_UNSENT_BYTES): "
                "retry, or ask for less text",
                retry_after=1,
            ) from None
        finally:
            del self._waiting[reservation]

    def rebalance_soon(self) -> None:
        if (self._waiting or self.used > self.limit) and not self._is_rebalance_due:
            self._is_rebalance_due = True
            # A timer runs after pending I/O, so a busy event loop does not make readers look slow.
            asyncio.get_running_loop().call_later(0, self._rebalance)

    def _rebalance(self) -> None:
        """Admit waiting requests, dropping slow readers for as long as memory is short."""
        self._is_rebalance_due = False
        if self._retry:
            self._retry.cancel()
        while not self._admit_waiting() or self.used > self.limit:
            if not self._drop_slow_reader():
                loop = asyncio.get_running_loop()
                self._retry = loop.call_later(_RECLAIM_INTERVAL_SECONDS, self._rebalance)
                return
            # Adaptive LIFO: a new client must not queue behind many slow readers.
            self._serves_newest_first = True
        self._serves_newest_first = False

    def _admit_waiting(self) -> bool:
        """Admit the waiting requests that fit, and return whether that was all of them."""
        waiting = self._waiting.items()
        for reservation, (size, admitted) in (
            reversed(waiting) if self._serves_newest_first else waiting
        ):
            if not admitted.done():
                if not self._fits(size):
                    return False
                reservation.resize(size)
                admitted.set_result(None)
        return True

    def _fits(self, size: int) -> bool:
        """Return whether `size` bytes fit. A response above the whole limit is served alone."""
        return self.used + size <= self.limit or not self.used


class Reservation:
    """The share of the budget that one request holds."""

    __slots__ = ("_budget", "_is_closed", "_reserving", "size")

    def __init__(self, budget: ResponseBudget) -> None:
        self.size = 0
        self._budget = budget
        self._is_closed = False
        self._reserving: asyncio.Lock | None = None

    def resize(self, size: int) -> None:
        """Record memory that is already in use, even if that exceeds the budget."""
        if size != self.size and not self._is_closed:
            self._budget.used += size - self.size
            self.size = size
            self._budget.rebalance_soon()

    def close(self) -> None:
        """Release the memory for good, since a task that outlives the request must reserve none."""
        self.resize(0)
        self._is_closed = True

    def try_reserve(self, size: int) -> bool:
        if size > self.size and not self._is_closed:
            if not self._budget.can_admit(size - self.size):
                return False
            self.resize(size)
        return True

    async def reserve(self, size: int) -> None:
        self._reserving = self._reserving or asyncio.Lock()  # A batch runs several operations.
        async with self._reserving:
            if not self.try_reserve(size):
                self.resize(0)  # Two requests that held memory while waiting would deadlock.
                await self._budget.wait_for_memory(self, size)


RESERVATION = ContextVar[Reservation | None]("reservation", default=None)


def try_reserve(text_bytes: int) -> bool:
    """Reserve memory for a response with that much text, unless that would mean waiting."""
    if text_bytes <= SMALL_BYTES or (reservation := RESERVATION.get()) is None:
        return True
    return reservation.try_reserve(text_bytes * _COPIES_WHILE_BUILDING)


async def reserve(text_bytes: int) -> None:
    """Wait for memory for a response with that much text. Raises `Overloaded`."""
    if text_bytes > SMALL_BYTES and (reservation := RESERVATION.get()):
        await reservation.reserve(text_bytes * _COPIES_WHILE_BUILDING)
