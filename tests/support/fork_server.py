"""Runs a command in a process forked from one that has already imported it.

Importing is most of a short command's time, and the tests run hundreds of commands. Each still has
its own process, folder, environment, umask, standard streams and exit status. The tests of the
manual, the wheel and the lowest versions, and every daemon, start the installed command itself.
"""

import gc
import multiprocessing
import os
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

_STARTUP_VARIABLES = ("PYTHON", "LANG", "LC_", "TZ", "SSL_")
"""Prefixes of the variables that Python or a library reads only at start-up."""

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload([__name__, "mddbd.cli", "mddbd.database.local"])


def can_fork(variables):
    """Return whether a forked command would honor these environment variables, from this thread.

    `multiprocessing` can lose an exit status when several threads start processes.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    return is_main_thread and not any(name.startswith(_STARTUP_VARIABLES) for name in variables)


def run_forked(arguments, *, cwd, env, input, timeout):
    """Behave like `subprocess.run` with `capture_output`, for the `mddbd` command."""
    os.umask(umask := os.umask(0o077))
    with tempfile.TemporaryDirectory() as folder:
        streams = stdin, stdout, stderr = [Path(folder, name) for name in ("in", "out", "err")]
        stdin.write_bytes(input)
        argv = list(map(os.fsdecode, arguments))
        environment = {name: os.fsdecode(value) for name, value in env.items()}
        process = _context.Process(target=_main, args=(argv, cwd, environment, umask, streams))
        process.start()
        process.join(timeout)
        if process.is_alive():
            process.kill()
            process.join()
            raise subprocess.TimeoutExpired(argv, timeout, stdout.read_bytes(), stderr.read_bytes())
        output = stdout.read_bytes(), stderr.read_bytes()
        return subprocess.CompletedProcess(argv, process.exitcode, *output)


def _main(argv, folder, environment, umask, streams):
    from mddbd.cli import main

    gc.freeze()
    for descriptor, path in enumerate(streams):
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND if descriptor else os.O_RDONLY
        os.dup2(os.open(path, flags, 0o600), descriptor)
    sys.stdin = os.fdopen(0, closefd=False)  # `multiprocessing` has closed the original.
    os.chdir(folder)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = argv
    main(prog_name="mddbd")
