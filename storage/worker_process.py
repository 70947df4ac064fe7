"""Child processes, for work that in a thread would hold up every request through the GIL.

A child is a module with a `main`. Messages go both ways as pickles, each after its length.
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
_BOOTSTRAP = "import sys; sys.path[:] = sys.argv[1:]; import {} as child; child.main()"


class WorkerDied(Exception):
    """The child ended without an answer. The next message starts another."""

    def __init__(self, status: int) -> None:
        how = f"with status {status}" if status >= 0 else f"by signal {-status}"
        super().__init__(f"its process ended {how}")
        self.status = status


class WorkerProcess:
    """Is started when there is a message for it. For one task at a time."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._process: Process | None = None

    async def tell(self, message: object) -> None:
        """For a message that has no answer."""
        if self._process is None:
            self._process = await _spawn(self._module)
        requests = self._process.stdin
        assert requests is not None
        with suppress(ConnectionError):  # The next answer says what happened.
            if not requests.is_closing():
                requests.write(_frame(message))
                await requests.drain()

    async def ask(self, message: object) -> Any:
        """Raises `WorkerDied`. If the caller is cancelled, the child is stopped."""
        try:
            await self.tell(message)
            assert self._process is not None
            process, answers = self._process, self._process.stdout
            assert answers is not None
            (length,) = _LENGTH.unpack(await answers.readexactly(_LENGTH.size))
            return pickle.loads(await answers.readexactly(length))
        except asyncio.IncompleteReadError:
            self._process = None
            raise WorkerDied(await process.wait()) from None
        except BaseException:
            await self.stop()
            raise

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


def serve(answer: Callable[[Any], object]) -> NoReturn:
    """In the child: answers each message, unless `answer` gives None."""
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library may print.
    try:
        for message in _messages():
            if (result := answer(message)) is not None:
                answers.write(_frame(result))
                answers.flush()
    except BrokenPipeError:
        pass  # The parent has gone.
    except Exception:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


def _messages() -> Iterator[Any]:
    inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()  # The parent sends one job at a time.

    def listen() -> None:
        """Ends the process as soon as the pipe closes, as it does however the parent dies."""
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
        start_new_session=True,  # Ctrl-C is for the parent, which then stops the child.
    )


def _import_path() -> list[str]:
    """Our own path, less the working directory, which may hold someone else's `storage`."""
    home = str(Path(__file__).parents[__name__.count(".")])
    path = [entry for entry in sys.path if entry == home or not _is_working_directory(entry)]
    return path if home in path else [home, *path]


def _is_working_directory(entry: str) -> bool:
    try:
        return Path(entry).samefile(".")
    except OSError:
        return False
