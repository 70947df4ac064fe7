"""Tools that tests install on first use."""

import shutil
import subprocess
import sys

from filelock import FileLock

from tests.support.wire import PROJECT_ROOT

NPM_INSTALL = ["npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]
CREATE_VENV = [sys.executable, "-m", "venv", "--without-pip", "venv"]
PIP_INSTALL = [sys.executable, "-m", "uv", "pip", "install", "--python=venv/bin/python", "--quiet"]


def installed(name, pins, *commands):
    """Return a folder in which the commands have run. They rerun if they or the pins change."""
    folder = PROJECT_ROOT / ".run" / "tools" / name
    marker = folder / "installed"
    wanted = f"{commands}\n{pins.read_text()}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):  # Tests run in several processes.
        if not marker.exists() or marker.read_text() != wanted:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            shutil.copy(pins, folder)
            for command in commands:
                subprocess.run(command, cwd=folder, check=True)
            marker.write_text(wanted)
    return folder
