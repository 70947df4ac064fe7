"""Search deadlines, and the executor that moves an expensive search off the event loop."""

import asyncio
import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import TypeVar

from storage.concurrency import QueueLimit
from storage.errors import TimedOut

_Result = TypeVar("_Result")

PYTHON_STEP = 100
"""The cost of one iteration of a Python loop, where NumPy handling one number costs 1."""

_MAX_INLINE_COST = 1_200_000  # a few milliseconds
_THREADS = 4
_MAX_WAITING = 256


class _InlineCostExceeded(Exception):
    """The work has exceeded the cost allowed on the event loop, and must restart in a thread."""


class Deadline:
    """A search's time limit, and its cost limit while it runs on the event loop."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self._expires_at = time.monotonic() + seconds
        self._remaining_cost = float("inf")

    @property
    def remaining(self) -> float:
        """The seconds left until the deadline."""
        return self._expires_at - time.monotonic()

    def charge(self, cost: int) -> None:
        """Account for the next step, which handles about `cost` numbers. Raise if past a limit."""
        self._remaining_cost -= cost
        if self._remaining_cost < 0:
            raise _InlineCostExceeded
        if time.monotonic() >= self._expires_at:
            raise self.timeout_error()

    def expire(self) -> None:
        """Make work that still runs in a thread stop at its next step."""
        self._expires_at = -math.inf

    def set_cost_limit(self, cost: float) -> None:
        self._remaining_cost = cost

    def timeout_error(self) -> TimedOut:
        return TimedOut(
            f"the search took more than {self.seconds:g} seconds: "
            "use fewer or rarer words, or raise MDDB_FTS_TIMEOUT"
        )


class SearchExecutor:
    """Runs work on the event loop, which is fastest, and restarts it in a thread if it is costly.

    The work must therefore be safe to abandon and repeat.
    """

    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="search")
        self._queue = QueueLimit(
            _MAX_WAITING, "too many long searches are waiting: try again shortly"
        )

    async def run(
        self, work: Callable[[], _Result], deadline: Deadline, *, is_long: bool = False
    ) -> _Result:
        """Run the work. If it `is_long`, no attempt is made on the event loop."""
        if not is_long:
            deadline.set_cost_limit(_MAX_INLINE_COST)
            with suppress(_InlineCostExceeded):
                return work()
        deadline.set_cost_limit(math.inf)
        with self._queue.admit():
            try:
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
            except asyncio.CancelledError:
                deadline.expire()
                raise

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
