"""Worker processes, for CPU-bound work that in a thread would stall requests through the GIL.

A worker is a module whose `main` calls `serve`. Messages travel over its stdin and stdout as
length-prefixed pickles.
"""

import asyncio
import os
import pickle
import queue
import struct
import sys
import threading
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

_LENGTH = struct.Struct("<Q")
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; import {} as worker; worker.main()"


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

    async def send(self, message: object) -> None:
        """Send a message that has no response."""
        if self._process is None:
            self._process = await _spawn(self._module)
        requests = self._process.stdin
        assert requests is not None
        with suppress(ConnectionError):  # The next request raises `WorkerDied`.
            if not requests.is_closing():
                requests.write(_frame(message))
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
