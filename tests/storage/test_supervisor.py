import asyncio

import pytest

from storage import supervisor
from storage.errors import Unavailable, Unreachable
from storage.supervisor import Supervisor, supervise, supervised
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _short_waits(monkeypatch):
    monkeypatch.setattr(supervisor, "FIRST_BACKOFF_SECONDS", 0.001)
    monkeypatch.setattr(supervisor, "RECOVERY_SECONDS", 0.2)


class Flaky:
    """Raises each of the errors in turn, and then runs until it is cancelled."""

    def __init__(self, *errors):
        self.errors = list(errors)
        self.is_running = asyncio.Event()

    async def __call__(self):
        if self.errors:
            raise self.errors.pop(0)
        self.is_running.set()
        await asyncio.Future()


@pytest.mark.parametrize(
    ("error", "has_traceback"),
    [
        (RuntimeError("a bug"), True),
        (asyncio.CancelledError(), True),
        (Unavailable("the disk is full"), False),
        (ExceptionGroup("tasks", [Unavailable("the disk is full")]), False),
    ],
)
async def test_a_failed_worker_is_logged_restarted_and_reported_until_it_recovers(
    error, has_traceback, caplog
):
    work = Flaky(error)
    with Supervisor().as_current() as supervisor:
        async with asyncio.timeout(10), supervised("flaky", work):
            await work.is_running.wait()
            assert supervisor.failing == ["flaky"]
            await eventually(lambda: not supervisor.failing)
    [record] = caplog.records
    assert "'flaky' failed" in record.message
    assert bool(record.exc_info) == has_traceback


async def test_an_outage_is_retried_but_not_reported_as_a_failing_worker():
    work = Flaky(Unreachable("no host answers"))
    with Supervisor().as_current() as supervisor:
        async with supervised("flaky", work):
            await work.is_running.wait()
            assert supervisor.failing == []


async def test_the_backoff_doubles_up_to_its_limit_and_repeats_are_logged_less_often(
    monkeypatch, caplog
):
    pauses = []

    async def note(seconds):
        pauses.append(seconds)

    monkeypatch.setattr(supervisor, "FIRST_BACKOFF_SECONDS", 1)
    monkeypatch.setattr(asyncio, "sleep", note)
    work = Flaky(*(RuntimeError("a bug") for _ in range(7)))
    async with supervised("flaky", work):
        await work.is_running.wait()
    assert pauses == [1, 2, 4, 8, 16, 30, 30]
    assert len(caplog.records) == 3


async def test_supervisors_in_one_process_do_not_see_each_others_workers():
    work = Flaky(RuntimeError("a bug"))
    with Supervisor().as_current() as first, Supervisor().as_current() as second:
        async with supervised("flaky", work):
            await work.is_running.wait()
            assert (first.failing, second.failing) == ([], ["flaky"])
        assert second.failing == []


async def test_a_worker_that_fails_while_stopping_is_not_restarted(caplog):
    started = asyncio.Event()

    async def work():
        started.set()
        try:
            await asyncio.Future()
        finally:
            raise RuntimeError("in cleanup")

    async with asyncio.timeout(10), supervised("untidy", work):
        await started.wait()
    assert "failed while stopping: in cleanup" in caplog.text


async def test_a_worker_that_returns_is_not_restarted():
    calls = []

    async def work():
        calls.append(1)

    await supervise("once", work)
    assert calls == [1]
