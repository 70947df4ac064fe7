"""A private PostgreSQL server in a temporary folder, for the tests and the benchmarks."""

import os
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.support.ports import free_port

_START_SECONDS = 60
_TMPFS_BYTES = 8 * 1024**3
_USER = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.


def postgres_programs() -> Path | None:
    """Return the folder of PostgreSQL's programs, which Debian keeps off the PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    return max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)


class Cluster:
    def __init__(self, programs: Path, folder: Path, *, syncs: bool) -> None:
        self.password = secrets.token_hex(8)
        self.port = free_port()
        self.folder = folder
        self._programs = programs
        self._syncs = syncs

    @property
    def url(self) -> str:
        return f"postgresql://mddbd:{self.password}@127.0.0.1:{self.port}/postgres?sslmode=disable"

    def create(self) -> None:
        """Run initdb with a collation that differs from SQLite's, as on most servers."""
        (password := self.folder / "password").write_text(self.password)
        options = ["--username=mddbd", f"--pwfile={password}", "--auth=password", "--no-sync"]
        locale = ["--encoding=UTF8", "--locale=C", "--locale-provider=icu", "--icu-locale=en-US"]
        if self._launch("initdb", "--pgdata=data", *options, *locale).wait():
            raise RuntimeError(f"initdb failed: {self._log.read_text()}")

    def start(self) -> None:
        """Start the server, and wait until it accepts connections."""
        options = [f"--port={self.port}", "--unix_socket_directories=", f"--fsync={self._syncs}"]
        self.process = self._launch("postgres", "-Ddata", "--listen_addresses=127.0.0.1", *options)
        deadline = time.monotonic() + _START_SECONDS
        while self._launch("pg_isready", "--quiet", f"--dbname={self.url}").wait():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start: {self._log.read_text()}")
            time.sleep(0.02)

    def stop(self) -> None:
        """Shut down immediately, so that the next start runs crash recovery."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    @property
    def _log(self) -> Path:
        return self.folder / "log"

    def _launch(self, program: str, *arguments: str) -> "subprocess.Popen[Any]":
        with self._log.open("ab") as log:
            command = [str(self._programs / program), *arguments]
            return subprocess.Popen(command, cwd=self.folder, user=_USER, stdout=log, stderr=log)


def _find_folder_in_memory() -> Path | None:
    """Return a tmpfs with room for a cluster, where creating tables takes a third less CPU."""
    folder = Path("/dev/shm")
    has_room = os.access(folder, os.W_OK) and shutil.disk_usage(folder).free >= _TMPFS_BYTES
    return folder if has_room else None


@contextmanager
def running_postgres(programs: Path, *, syncs: bool = True) -> Iterator[Cluster]:
    # /tmp may be memory, where syncing costs nothing.
    parent = "/var/tmp" if syncs else _find_folder_in_memory()
    with tempfile.TemporaryDirectory(prefix="mddbd-postgres-", dir=parent) as folder:
        if _USER:
            shutil.chown(folder, _USER)
        cluster = Cluster(programs, Path(folder), syncs=syncs)
        cluster.create()
        cluster.start()
        try:
            yield cluster
        finally:
            cluster.stop()
