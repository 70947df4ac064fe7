"""Each client, installed on first use, as a fixture that gives a function to run its driver.

Python `mcp` 2.x is a development dependency. `requirements.txt` and `package.json` pin the rest.
"""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.support.fork_server import run_forked
from tests.support.installing import CREATE_VENV, NPM_INSTALL, PIP_INSTALL, installed

HERE = Path(__file__).parent
DRIVERS = HERE / "drivers"


def runner(*command):
    return lambda job, **options: subprocess.run([*command, job], capture_output=True, **options)


@pytest.fixture(scope="session")
def python_1():
    folder = installed(
        "python",
        HERE / "requirements.txt",
        CREATE_VENV,
        [*PIP_INSTALL, "--requirement", "requirements.txt"],
    )
    return runner(folder / "venv/bin/python", DRIVERS / "python_1.py")


@pytest.fixture(scope="session")
def python_2():
    module = "tests.clients.drivers.python_2"
    return lambda job, **options: run_forked([module, job], module=module, **options)


@pytest.fixture(scope="session")
def node_driver(node):
    folder = installed("node", HERE / "package.json", NPM_INSTALL)
    # Node looks for a script's packages beside it.
    return lambda name: runner(node, shutil.copy(DRIVERS / name, folder))


@pytest.fixture(scope="session")
def typescript_1(node_driver):
    return node_driver("typescript_1.mjs")


@pytest.fixture(scope="session")
def typescript_2(node_driver):
    return node_driver("typescript_2.mjs")


@pytest.fixture(scope="session")
def inspector(node_driver):
    return node_driver("inspector.mjs")
