"""What differs on macOS and Windows, simulated by changing the `fcntl` module."""

import subprocess
import sys

import pytest

from storage.db import sqlite


@pytest.mark.parametrize("arguments", [[], ["--help"], ["stdio"]])
def test_without_fcntl_the_command_points_to_wsl_and_docker(arguments):
    script = "import sys; sys.modules['fcntl'] = None; from mddbd.cli import main; main()"
    finished = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True)
    [line] = finished.stderr.decode().splitlines()
    assert (finished.returncode, "WSL" in line, "Docker" in line) == (1, True, True)


@pytest.mark.parametrize(
    "command",
    [
        ["backup", "out/made"],
        ["copy", "mddb.db", "out/made"],
        ["export", "out/made", "--collection", "notes"],
    ],
    ids=lambda command: command[0],
)
def test_a_new_file_and_its_folder_are_flushed_with_fullfsync(workspace, command):
    workspace.write({"a.md": "amber", "out/.keep": ""})
    workspace.json("import", "a.md", "--collection", "notes")
    script = (
        "import fcntl, os; fcntl.F_FULLFSYNC = 51; "
        "fcntl.fcntl = lambda file, call: print(call, os.fstat(file).st_ino); "
        "from mddbd.cli import main; main()"
    )
    finished = subprocess.run(
        [sys.executable, "-c", script, *command],
        cwd=workspace.folder,
        env=workspace.environment(MDDB_BACKUP_DIR="out"),
        capture_output=True,
        text=True,
        check=True,
    )
    flushed = {f"51 {(workspace.folder / name).stat().st_ino}" for name in ("out/made", "out")}
    assert flushed <= set(finished.stdout.splitlines())


async def test_a_connection_that_writes_a_copy_flushes_fully(tmp_path):
    (path := tmp_path / "copy.db").touch()
    async with sqlite.open_connection(path, writes=True) as connection:
        assert await connection.fetch("PRAGMA fullfsync") == [(1,)]
        assert await connection.fetch("PRAGMA synchronous") == [(2,)]
