"""Tools that tests install on first use."""

import shutil
import subprocess

from filelock import FileLock

from tests.support.wire import PROJECT_ROOT

NPM_INSTALL = ["npm", "install", "--ignore-scripts", "--no-package-lock", "--no-audit", "--no-fund"]


def installed(name, pins, *commands):
    """A folder in which the commands have run, afresh whenever they or the pins have changed."""
    folder = PROJECT_ROOT / ".run" / "tools" / name
    receipt = folder / "installed"
    wanted = f"{commands}\n{pins.read_text()}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):  # Tests run in several processes.
        if not receipt.exists() or receipt.read_text() != wanted:
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            shutil.copy(pins, folder)
            for command in commands:
                subprocess.run(command, cwd=folder, check=True)
            receipt.write_text(wanted)
    return folder
