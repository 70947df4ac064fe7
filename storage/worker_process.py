"""Worker processes, for CPU-bound work that in a thread would stall requests through the GIL.

A worker is a module whose `main` calls `serve`. Messages travel over its stdin and stdout as
length-prefixed pickles.
"""

import asyncio
import math
import os
import pickle
import queue
import resource
import signal
import struct
import sys
import threading
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from storage.concurrency import Signal, run_shielded, wait_at_most
from storage.supervisor import Watchdog, supervised

_LENGTH = struct.Struct("<Q")
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; import {} as worker; worker.main()"
_GRACE_SECONDS = 5


class WorkerDied(Exception):
    """The worker process exited without responding. The next message starts a new one."""

    def __init__(self, status: int) -> None:
        how = f"with status {status}" if status >= 0 else f"by signal {-status}"
        super().__init__(f"the worker process ended {how}")
        self.status = status


class WorkerProcess:
    """A handle on a worker process, which starts on demand. Only one task may use it at a time."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: Process | None = None

    async def start(self) -> Process:
        """Start the process unless it is running. It then imports its module in the background."""
        if self._process is None:
            self._process = await _spawn(self._module)
        return self._process

    async def send(self, message: object) -> None:
        """Send a message that has no response."""
        process = await self.start()
        requests = process.stdin
        assert requests is not None
        with suppress(ConnectionError):  # The next request raises `WorkerDied`.
            if not requests.is_closing():
                requests.write(_frame(message))
                with self._watchdog(process):
                    await requests.drain()

    async def request(self, message: object) -> Any:
        """Send a message and return its response. Raises `WorkerDied`.

        Cancelling the caller stops the process.
        """
        try:
            await self.send(message)
            assert self._process is not None
            process, responses = self._process, self._process.stdout
            assert responses is not None
            with self._watchdog(process):
                (length,) = _LENGTH.unpack(await responses.readexactly(_LENGTH.size))
                return pickle.loads(await responses.readexactly(length))
        except asyncio.IncompleteReadError:
            self._process = None
            raise WorkerDied(await process.wait()) from None
        except BaseException:
            await self.stop()
            raise

    async def request_with_retry(self, message: object) -> Any:
        """Make a request that does not depend on earlier messages, and return the response.

        A process that was already running may have been killed while idle, so its death is
        retried once, in a new process. Only the death of a new process raises `WorkerDied`.
        """
        if self._process is not None:
            with suppress(WorkerDied):
                return await self.request(message)
        return await self.request(message)

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()

    def _watchdog(self, process: Process) -> Watchdog:
        """Watch a process that has work. However long that takes, it must keep using the CPU."""
        return Watchdog(f"process {self._module}", progress=lambda: _cpu_ticks(process.pid))


class WorkerPool:
    """A bounded number of worker processes, which start on demand and stop when they are idle."""

    def __init__(self, module: str, processes: int, idle_seconds: float) -> None:
        self._module = module
        self._idle_seconds = idle_seconds
        self._slots = asyncio.Semaphore(processes)
        self._idle: list[WorkerProcess] = []
        self._released = Signal()

    @asynccontextmanager
    async def running(self, name: str) -> AsyncIterator[None]:
        """Stop idle processes in a background worker with that name, and all of them at the end."""
        try:
            async with supervised(name, self._stop_when_idle):
                yield
        finally:
            await self.stop_idle()

    async def request(self, message: object, seconds: float) -> Any:
        """Wait for a free process, and return its response.

        Raises `WorkerDied`, or `TimeoutError` if the process itself takes more than `seconds`.
        """
        async with self._slots:
            worker = self._idle.pop() if self._idle else WorkerProcess(self._module)
            async with asyncio.timeout(seconds):
                response = await worker.request_with_retry(message)
            self._idle.append(worker)
            self._released.notify_all()
            return response

    async def stop_idle(self) -> None:
        """Stop the processes that have no work."""
        while self._idle:
            await run_shielded(self._idle.pop().stop())

    async def _stop_when_idle(self) -> None:
        while True:
            await self._released.wait_until(lambda: bool(self._idle))
            if not await wait_at_most(self._idle_seconds, self._released.wait()):
                await self.stop_idle()


@contextmanager
def resource_limits(seconds: float, memory_bytes: int) -> Iterator[None]:
    """Limit a worker's memory from now on, and the time that the block may take."""
    # The parent enforces the timeout. The alarm stops native code if the parent has died.
    signal.alarm(min(math.ceil(seconds) + _GRACE_SECONDS, 2**31 - 1))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sys.platform == "linux":  # Elsewhere this limit leaves mapped memory out.
        _, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
        ceiling = sys.maxsize if hard_limit == resource.RLIM_INFINITY else hard_limit
        resource.setrlimit(resource.RLIMIT_DATA, (min(memory_bytes, ceiling), hard_limit))
    try:
        yield
    finally:
        signal.alarm(0)


def serve(handle: Callable[[Any], object]) -> NoReturn:
    """Run a worker's main loop: respond to each message, unless `handle` returns None."""
    responses = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library may print.
    try:
        for message in _read_messages():
            if (result := handle(message)) is not None:
                responses.write(_frame(result))
                responses.flush()
    except BrokenPipeError:
        pass  # The parent has gone.
    except Exception:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


def _read_messages() -> Iterator[Any]:
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # The parent sends one job at a time.

    def listen() -> None:
        """Queue messages, and exit when the pipe closes, as it does however the parent dies."""
        try:
            while len(header := sys.stdin.buffer.read(_LENGTH.size)) == _LENGTH.size:
                inbox.put(sys.stdin.buffer.read(*_LENGTH.unpack(header)))
        finally:
            os._exit(0)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        yield pickle.loads(inbox.get())


def _frame(message: object) -> bytes:
    pickled = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return _LENGTH.pack(len(pickled)) + pickled


def _cpu_ticks(pid: int) -> object:
    """Return a process's CPU time, or a new value if it waits for a CPU or there is no /proc."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return object()
    return object() if fields[:1] == [b"R"] else fields[11:13]


async def _spawn(module: str) -> Process:
    return await asyncio.create_subprocess_exec(
        *(sys.executable, "-P", "-c", _BOOTSTRAP.format(module), *_import_path()),
        stdin=PIPE,
        stdout=PIPE,
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        start_new_session=True,  # Ctrl-C is for the parent, which then stops the worker.
    )


def _import_path() -> list[str]:
    """Return `sys.path` without the working directory, which may hold an unrelated `storage`."""
    package_root = str(Path(__file__).parents[__name__.count(".")])
    path = [
        entry for entry in sys.path if entry == package_root or not _is_working_directory(entry)
    ]
    return path if package_root in path else [package_root, *path]


def _is_working_directory(entry: str) -> bool:
    try:
        return Path(entry).samefile(".")
    except OSError:
        return False
