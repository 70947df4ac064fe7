"""Server processes in temporary directories, and their use of CPU, memory and disk."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.clients import MddbClient, ToolClient
from tests.support.ports import free_port

SCRATCH = Path(__file__).parents[1] / ".run"
"""Where servers keep their files. /tmp may be a tmpfs, where fsync costs nothing."""
LOCAL_EMBEDDINGS = {"MDDB_EMBEDDING_PROVIDER": "local"}

_START_SECONDS = 60
_IDLE_SECONDS = 3.0
_IDLE_CPU_FRACTION = 0.02


class ServerProcess:
    def __init__(
        self,
        command: Sequence[str],
        ports: Sequence[int],
        folder: Path,
        settings: Mapping[str, str],
    ) -> None:
        self._settings = settings
        self._command = command
        self._ports = ports
        self.folder = folder

    def start(self, more_settings: Mapping[str, str] = {}) -> None:
        """Start the server, and return once its ports accept connections."""
        environment = {**self._environment(), **more_settings}
        log = self.folder / "server.log"
        with log.open("wb") as output:
            self._process = subprocess.Popen(
                self._command, cwd=self.folder, env=environment, stdout=output, stderr=output
            )
        deadline = time.monotonic() + _START_SECONDS
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(ConnectionError):
                for port in self._ports:
                    socket.create_connection(("127.0.0.1", port)).close()
                return
            time.sleep(0.005)
        raise RuntimeError(f"{self._command[0]} did not start: {log.read_text()}")

    def run(self, *arguments: str) -> None:
        """Run another command of the server's program, in its folder and with its settings."""
        command = [self._command[0], *arguments]
        subprocess.run(
            command, cwd=self.folder, env=self._environment(), check=True, stdout=subprocess.DEVNULL
        )

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()

    def wait_until_idle(self) -> None:
        while True:
            before = self.cpu_seconds()
            time.sleep(_IDLE_SECONDS)
            if abs(self.cpu_seconds() - before) < _IDLE_CPU_FRACTION * _IDLE_SECONDS:
                return

    def resident_bytes(self) -> int:
        total = 0
        for process in self._process_tree():
            with suppress(psutil.NoSuchProcess):  # An idle worker has just exited.
                total += process.memory_info().rss
        return total

    def disk_bytes(self) -> int:
        return sum(path.stat().st_blocks * 512 for path in self.folder.rglob("*"))

    def cpu_seconds(self) -> float:
        total = 0.0
        for process in self._process_tree():
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])  # This includes children that have exited.
        return total

    def _environment(self) -> dict[str, str]:
        environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("MDDB_", "MEILI_"))
        }
        # An installed package has its bytecode, where a checkout would be compiled at each start.
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        return {**environment, **self._settings}

    def _process_tree(self) -> list[psutil.Process]:
        parent = psutil.Process(self._process.pid)
        return [parent, *parent.children(recursive=True)]


@contextmanager
def running(
    command: Sequence[str], ports: Sequence[int], settings: Mapping[str, str] | None = None
) -> Iterator[ServerProcess]:
    SCRATCH.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=SCRATCH) as folder:
        process = ServerProcess(command, ports, Path(folder), settings or {})
        try:
            process.start()
            yield process
        finally:
            process.stop()


class Mddbd(NamedTuple):
    process: ServerProcess
    client: MddbClient
    tools: ToolClient


@contextmanager
def serving_mddbd(settings: Mapping[str, str] | None = None) -> Iterator[Mddbd]:
    rest, mcp = free_port(), free_port()
    program = str(Path(sys.executable).with_name("mddbd"))
    command = [program, f"--http-addr=127.0.0.1:{rest}", f"--mcp-addr=127.0.0.1:{mcp}"]
    with running(command, (rest, mcp), settings) as process:
        client = MddbClient(f"http://127.0.0.1:{rest}")
        if "MDDB_AUTH_ENABLED" not in (settings or {}):
            client.call("/v1/stats", method="GET")
        yield Mddbd(process, client, ToolClient(f"http://127.0.0.1:{mcp}"))


def index_folder(database_folder: Path) -> Path:
    """Return where mddbd keeps the index of a database that has the default name."""
    return database_folder / "mddb.db.derived"
