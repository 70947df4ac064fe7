import os
import signal

import pytest

from storage.worker_process import WorkerDied, WorkerProcess

WORKER = """
import os
from storage.worker_process import serve

def handle(crash_log):
    if crash_log:
        with open(crash_log, "a") as file:
            file.write("crash ")
        os._exit(3)
    return os.getpid()

def main():
    serve(handle)
"""


@pytest.fixture
async def worker(tmp_path, monkeypatch):
    (tmp_path / "sample_worker.py").write_text(WORKER)
    monkeypatch.syspath_prepend(tmp_path)
    worker = WorkerProcess("sample_worker")
    yield worker
    await worker.stop()


async def test_a_request_is_retried_if_the_worker_was_killed_while_idle(worker):
    pid = await worker.request_with_retry(None)
    assert await worker.request_with_retry(None) == pid
    os.kill(pid, signal.SIGKILL)
    assert await worker.request_with_retry(None) != pid


@pytest.mark.parametrize(("was_running", "attempts"), [(False, 1), (True, 2)])
async def test_the_death_of_a_new_process_is_not_retried(worker, tmp_path, was_running, attempts):
    if was_running:
        await worker.request_with_retry(None)
    crash_log = tmp_path / "crashes"
    with pytest.raises(WorkerDied, match="with status 3"):
        await worker.request_with_retry(crash_log)
    assert crash_log.read_text() == "crash " * attempts
