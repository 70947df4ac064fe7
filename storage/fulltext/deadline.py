"""Keeps a search within its time, and off the event loop if it turns out to be long."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from storage.errors import Overloaded, TimedOut

_Result = TypeVar("_Result")

PYTHON_STEP = 100
"""What a turn of a Python loop costs, where NumPy handling one number costs 1."""

_COST_ON_LOOP = 1_200_000  # a few milliseconds
_THREADS = 4
_MAX_WAITING = 256


class _TooLongForLoop(Exception):
    pass


class Deadline:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._deadline = time.monotonic() + seconds
        self._allowance = float("inf")

    @property
    def remaining(self) -> float:
        """In seconds."""
        return self._deadline - time.monotonic()

    def spend(self, cost: int) -> None:
        """Call before a step, with roughly how many numbers it will handle."""
        self._allowance -= cost
        if self._allowance < 0:
            raise _TooLongForLoop
        if time.monotonic() >= self._deadline:
            raise self.timed_out()

    def allow(self, cost: float) -> None:
        self._allowance = cost

    def timed_out(self) -> TimedOut:
        return TimedOut(
            f"the search took more than {self.seconds:g} seconds: "
            "use fewer or rarer words, or raise MDDB_FTS_TIMEOUT"
        )


class SearchExecutor:
    """Tries work on the event loop, which is quickest, and starts over in a thread if it is long.

    The work must therefore be safe to abandon and repeat.
    """

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="search")
        self._waiting = 0

    async def run(self, work: Callable[[], _Result], budget: Deadline) -> _Result:
        budget.allow(_COST_ON_LOOP)
        try:
            return work()
        except _TooLongForLoop:
            budget.allow(float("inf"))
        if self._waiting >= _MAX_WAITING:
            raise Overloaded("too many long searches are waiting: try again shortly")
        self._waiting += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, work)
        finally:
            self._waiting -= 1

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
