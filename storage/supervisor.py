"""Supervision of background workers: log a failure, restart with backoff, and report it in health.

    async with supervised("jobs", runner.run):       # for the length of a block
        ...
    group.create_task(supervise("folder watcher", watcher.run))  # in a task of the caller's own

A worker needs no retry loop. It raises, and is called again from the start. It reports to the
`Supervisor` of the context in which it was started, so daemons that share a process stay apart.
A worker that hangs raises nothing, so a step that could hang runs under a `Watchdog`.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from typing import Self

from storage.errors import Failure, Unreachable

logger = logging.getLogger(__name__)

Work = Callable[[], Awaitable[object]]

FIRST_BACKOFF_SECONDS = 0.1
MAX_BACKOFF_SECONDS = 30.0
MAX_EXPECTED_BACKOFF_SECONDS = 1.0
"""The longest backoff after a `Failure`: an outage or a full disk may end at any moment."""
RECOVERY_SECONDS = 3.0
"""A restarted worker counts as failing until it has run for this long."""
BACKOFF_RESET_SECONDS = 60.0
"""A failure after a run of this length counts as the first."""

STUCK_SECONDS = 5
"""How long a step that is normally quick may go without progress."""
WATCHDOG_TICK_SECONDS = 1.0
_MIN_LOGGED_STALL_SECONDS = 60

_current = ContextVar["Supervisor | None"]("supervisor", default=None)
_watchdog = ContextVar["Watchdog | None"]("watchdog", default=None)


class Supervisor:
    """Records which workers are failing or stuck. Each daemon or other server process has one."""

    def __init__(self) -> None:
        self._failing: set[_SupervisedWorker] = set()
        self._stuck: set[Watchdog] = set()

    @property
    def failing(self) -> list[str]:
        """The names of the workers that have failed and not yet recovered."""
        return sorted({worker.name for worker in self._failing})

    @property
    def stuck(self) -> list[str]:
        """The names of the workers whose current step makes no progress."""
        return sorted({watchdog.name for watchdog in self._stuck})

    @contextmanager
    def as_current(self) -> Iterator[Self]:
        """Workers started in the block, or by tasks created in it, report to this supervisor."""
        previous = _current.get()
        _current.set(self)
        try:
            yield self
        finally:
            _current.set(previous)  # `reset` would fail if another task closed the block.


def current_supervisor() -> Supervisor:
    """The supervisor of this context. Outside any, failures are logged and reported nowhere."""
    return _current.get() or Supervisor()


async def supervise(name: str, work: Work) -> None:
    """Run `work` until it returns or the caller is cancelled, restarting it whenever it raises.

    The name labels a metric, so it names a kind of worker and holds no user's text.
    """
    await _SupervisedWorker(name, work, current_supervisor()._failing).run()


@asynccontextmanager
async def supervised(name: str, work: Work) -> AsyncIterator[None]:
    """Run `supervise` in the background. Leaving the block cancels the work and waits for it."""
    task = asyncio.create_task(supervise(name, work), name=name)
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])


class Watchdog:
    """Reports a worker as stuck while a block makes no progress. It interrupts nothing.

    Progress is a call of `heartbeat` in the block, or a new value from `progress`. A watchdog
    counts ticks and not elapsed time, so a pause of the whole process blames no worker.
    """

    def __init__(
        self,
        name: str,
        seconds: float = STUCK_SECONDS,
        progress: Callable[[], object] = lambda: None,
    ) -> None:
        self.name = name
        self._seconds = seconds
        self._progress = progress
        self._heartbeats = 0
        self._last_progress: object = (0, None)
        self._idle_ticks = 0
        self._supervisor = current_supervisor()

    def __enter__(self) -> None:
        self._outer = _watchdog.get()
        _watchdog.set(self)
        self._schedule_tick()

    def __exit__(self, *exception: object) -> None:
        _watchdog.set(self._outer)
        self._outer = None  # A task that was started in the block may keep this watchdog for long.
        self._timer.cancel()
        self._supervisor._stuck.discard(self)

    def _schedule_tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(WATCHDOG_TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        stuck, progress = self._supervisor._stuck, (self._heartbeats, self._progress())
        self._idle_ticks = self._idle_ticks + 1 if progress == self._last_progress else 0
        self._last_progress = progress
        if self._idle_ticks < self._seconds:
            stuck.discard(self)
        else:
            stuck.add(self)
        if (ticks := self._idle_ticks) == max(int(self._seconds), _MIN_LOGGED_STALL_SECONDS):
            logger.warning("the worker %r has made no progress for %d s", self.name, ticks)
        self._schedule_tick()


def heartbeat() -> None:
    """Report progress to the watchdog of this context, if there is one. Any thread may call it."""
    if watchdog := _watchdog.get():
        watchdog._heartbeats += 1


class _SupervisedWorker:
    def __init__(self, name: str, work: Work, failing: "set[_SupervisedWorker]") -> None:
        self.name = name
        self._work = work
        self._failing = failing

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        failures, last_logged = 0, ""
        try:
            while True:
                started = loop.time()
                recovery = loop.call_later(RECOVERY_SECONDS, self._failing.discard, self)
                try:
                    error = await self._attempt()
                finally:
                    recovery.cancel()
                if error is None:
                    return
                failures = 1 if loop.time() - started > BACKOFF_RESET_SECONDS else failures + 1
                causes = _leaf_exceptions(error)
                # Health reports an outage of the database by itself, and only while it lasts.
                if not all(isinstance(cause, Unreachable) for cause in causes):
                    self._failing.add(self)
                # A repeated error is logged the 1st, 2nd, 4th, 8th time, and so on.
                if repr(causes) != last_logged or failures.bit_count() == 1:
                    self._log("failed, and will be restarted", error)
                    last_logged = repr(causes)
                limit = MAX_EXPECTED_BACKOFF_SECONDS if _is_expected(error) else MAX_BACKOFF_SECONDS
                await asyncio.sleep(min(FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 16), limit))
        finally:
            self._failing.discard(self)

    async def _attempt(self) -> BaseException | None:
        """Run the work once, and return what it raised.

        It gets a task of its own, so that a request to stop is not lost if the work raises during
        its cleanup, and a `CancelledError` that leaks out of the work is not taken for one.
        """

        async def call() -> None:
            await self._work()

        task = asyncio.create_task(call(), name=self.name)
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled() and (error := task.exception()):
                self._log("failed while stopping", error)
            raise
        try:
            return task.exception()
        except asyncio.CancelledError as leaked:
            return leaked

    def _log(self, event: str, error: BaseException) -> None:
        reason = "; ".join(str(cause) or type(cause).__name__ for cause in _leaf_exceptions(error))
        if _is_expected(error):
            logger.warning("the background worker %r %s: %s", self.name, event, reason)
        else:
            logger.error(
                "the background worker %r %s: %s", self.name, event, reason, exc_info=error
            )


def _leaf_exceptions(error: BaseException) -> list[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        return [cause for member in error.exceptions for cause in _leaf_exceptions(member)]
    return [error]


def _is_expected(error: BaseException) -> bool:
    return all(isinstance(cause, Failure) for cause in _leaf_exceptions(error))
