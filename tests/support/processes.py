"""Running the `mddbd` command, and daemons, in a temporary working directory."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import dropwhile, islice
from pathlib import Path

from tests.support.fork_server import COMMAND_MODULE, ForkedProcess, can_fork, run_forked
from tests.support.waiting import TIMEOUT

COMMAND = str(Path(sys.executable).with_name("mddbd"))
FREE_PORTS = {"MDDB_HTTP_PORT": "0", "MDDB_MCP_PORT": "0"}

_PATCHED = "import mddbd.database.local\n{}\nfrom mddbd.__main__ import main\nmain()"
_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Daemon:
    process: subprocess.Popen | ForkedProcess
    rest_url: str
    mcp_url: str
    log: Path

    def rest(self, route, secret=None, /, **body):
        data = json.dumps(body).encode() if body else None
        headers = {"Authorization": f"Bearer {secret}"} if secret else {}
        request = urllib.request.Request(f"{self.rest_url}/{route}", data, headers)
        with _direct.open(request, timeout=TIMEOUT) as response:
            return json.load(response)

    def stop(self):
        self.process.terminate()
        return self.process.wait(TIMEOUT)


class Workspace(ExitStack):
    """A working directory, whose daemons end with it."""

    def __init__(self, folder, command=COMMAND):
        super().__init__()
        self.folder = folder
        self.command = command

    def environment(self, **variables):
        return {k: v for k, v in os.environ.items() if not k.startswith("MDDB_")} | variables

    def write(self, files):
        for name, content in files.items():
            (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def run(self, *arguments, stdin=b"", **variables):
        is_forked = self._can_fork(variables)
        run = run_forked if is_forked else partial(subprocess.run, capture_output=True)
        return run(
            [self.command, *arguments],
            cwd=self.folder,
            env=self.environment(**FREE_PORTS | variables),
            input=stdin,
            timeout=4 * TIMEOUT,
        )

    def json(self, *arguments, **variables):
        finished = self.run(*arguments, "--json", **variables)
        assert finished.stdout, finished.stderr
        return json.loads(finished.stdout)

    def serve(self, *arguments, patch=None, **variables):
        """Start a daemon. `patch` is Python source that it runs first, to change its own code."""
        log = self.folder / "daemon.log"
        program = [sys.executable, "-Pc", _PATCHED.format(patch)] if patch else [self.command]
        command = [*program, *arguments]
        options = {"cwd": self.folder, "env": self.environment(**FREE_PORTS | variables)}
        reading, writing = os.pipe()
        output = self.enter_context(os.fdopen(reading))
        with Path(os.devnull).open() as stdin, os.fdopen(writing, "w") as stdout:
            stderr = self.enter_context(log.open("ab"))
            if self._can_fork(variables) and not patch:
                process = ForkedProcess(COMMAND_MODULE, command, (stdin, stdout, stderr), **options)
            else:
                process = subprocess.Popen(
                    command, stdin=stdin, stdout=stdout, stderr=stderr, **options
                )
        self.enter_context(process)
        self.callback(process.terminate)
        lines = dropwhile(lambda line: " is serving " not in line, output)
        banner = "".join(islice(lines, 3))
        urls = re.findall(r'(?:https?://|unix:)[^\s"]+', banner)
        assert len(urls) == 2, log.read_text()
        return Daemon(process, *urls, log)

    def _can_fork(self, variables):
        return self.command == COMMAND and can_fork(variables)
