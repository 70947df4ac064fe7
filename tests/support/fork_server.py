"""Starts commands, daemons and worker processes by forking a server that has imported them.

Importing is most of a short process's time, and the tests start hundreds. Each still has
its own process, folder, environment, umask, standard streams and exit status. The tests of the
README, the wheel, the lowest versions and the stdio clients start the installed command itself, and
the worker processes of a daemon or a command are never forked.
"""

import asyncio
import atexit
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path

COMMAND_MODULE = "mddbd.__main__"

_STARTUP_VARIABLES = ("PYTHON", "LANG", "LC_", "TZ", "SSL_")
"""Prefixes of the variables that Python or a library reads only at start-up."""
_COMMAND_IMPORTS = (
    "mddbd.database.local",
    "mddbd.database.rpc_server",
    "mddbd.server.daemon",
)
_POLL_SECONDS = 0.005

_lock = threading.Lock()
_servers = {}


def can_fork(variables):
    """Return whether a forked process would honor these environment variables."""
    return not any(name.startswith(_STARTUP_VARIABLES) for name in variables)


class ForkedProcess:
    """Runs a module's `main`, and has the parts of `subprocess.Popen` that tests use.

    `streams` are the open files that become its stdin, stdout and stderr.
    """

    def __init__(self, module, arguments, streams, *, cwd, env):
        self.args = list(map(os.fsdecode, arguments))
        self.returncode = None
        with _lock:
            os.umask(umask := os.umask(0o077))
            self._server = _servers[module] = _servers.get(module) or _start_server(module)
            environment = {name: os.fsdecode(value) for name, value in env.items()}
            self._server.send((self.args, os.fspath(cwd), environment, umask))
            for stream in streams:
                send_handle(self._server, stream.fileno(), None)
            self.pid = self._server.recv()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.wait()

    def poll(self):
        with _lock:
            if self.returncode is None:
                self._server.send(self.pid)
                self.returncode = self._server.recv()
        return self.returncode

    def wait(self, timeout=None):
        started, pause = time.monotonic(), _POLL_SECONDS
        while self.poll() is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(pause := min(1.2 * pause, 10 * _POLL_SECONDS))
        return self.returncode

    def send_signal(self, number):
        with _lock:  # Only `poll` reaps the process, so its ID cannot have been reused.
            if self.returncode is None:
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(arguments, *, cwd, env, input, timeout, module=COMMAND_MODULE):
    """Behave like `subprocess.run` with `capture_output`, by default for the `mddbd` command."""
    with ExitStack() as stack:
        streams = [stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(3)]
        streams[0].write(input)
        streams[0].seek(0)
        with ForkedProcess(module, arguments, streams, cwd=cwd, env=env) as process:
            try:
                process.wait(timeout)
            finally:
                process.kill()
        for stream in streams:
            stream.seek(0)
        _, stdout, stderr = (stream.read() for stream in streams)
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


class ForkedWorker:
    """A worker process, with the parts of asyncio's `Process` that `WorkerProcess` uses."""

    def __init__(self, process, requests, responses):
        self.pid, self.kill, self.send_signal = process.pid, process.kill, process.send_signal
        self.stdin, self.stdout = requests[1], responses[0]
        self._writers = requests[1], responses[1]
        self._process = process

    @classmethod
    async def spawn(cls, module):
        """Start a worker. Sockets stand in for its pipes, since asyncio makes streams of those."""
        (requests, stdin), (responses, stdout) = socket.socketpair(), socket.socketpair()
        with stdin, stdout:
            streams = stdin, stdout, sys.__stderr__
            process = ForkedProcess(module, [module], streams, cwd=Path.cwd(), env=os.environ)
        return cls(
            process,
            await asyncio.open_connection(sock=requests),
            await asyncio.open_connection(sock=responses),
        )

    @property
    def returncode(self):
        return self._process.returncode

    async def wait(self):
        while self._process.poll() is None:
            await asyncio.sleep(_POLL_SECONDS)
        for writer in self._writers:
            writer.transport.abort()
        return self.returncode

    communicate = wait


def _start_server(module):
    """Start the fork server of a module. It exits when this process closes the connection."""
    ours, theirs = Pipe()
    with theirs:
        server = subprocess.Popen(
            [sys.executable, "-P", __file__, module, str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )
    atexit.register(server.wait)
    atexit.register(ours.close)
    return ours


def _preload(module):
    """Import what the module's processes will, and build the schemas of the tools."""
    gc.disable()
    importlib.import_module(module)
    if module == COMMAND_MODULE:
        for name in _COMMAND_IMPORTS:
            importlib.import_module(name)
        with suppress(ImportError):
            import asyncpg  # noqa: F401
        from config.settings import Settings
        from mddbd.cli import main
        from mddbd.tools.toolsets import BUILTIN_TOOLS

        list(main.commands.values())
        Settings()
        for tool in BUILTIN_TOOLS:
            tool.schema()
    gc.freeze()
    gc.enable()


def _serve_until_forked(client):
    """Answer requests to fork or to poll a process. This returns only in a new process."""
    while True:
        try:
            request = client.recv()
        except EOFError:
            os._exit(0)
        if isinstance(request, int):
            pid, status = os.waitpid(request, os.WNOHANG)
            client.send(os.waitstatus_to_exitcode(status) if pid else None)
            continue
        streams = [recv_handle(client) for _ in range(3)]
        pid = os.fork()
        for standard, stream in enumerate(streams):
            if not pid:
                os.dup2(stream, standard)
            os.close(stream)
        if not pid:
            return request
        client.send(pid)


def _main(module, descriptor):
    statuses = []

    @atexit.register  # The first to be registered runs last.
    def exit_without_teardown():
        """Skip the destruction of every module, which takes longer than most commands."""
        if statuses:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(*statuses)

    _preload(module)
    with Connection(int(descriptor)) as client:
        sys.argv, folder, environment, umask = _serve_until_forked(client)
    os.chdir(folder)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    try:
        sys.modules[module].main()
    except SystemExit as exiting:
        if isinstance(exiting.code, int):
            statuses.append(exiting.code)
        raise
    statuses.append(0)


if __name__ == "__main__":
    _main(*sys.argv[1:])
