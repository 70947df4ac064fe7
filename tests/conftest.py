"""Options, markers and hooks of the whole suite, and fixtures for what it needs installed."""

import gc
import os
import shutil
import subprocess
import tomllib
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

import pytest
from aiohttp import web_app
from hypothesis import HealthCheck, settings
from packaging.requirements import Requirement

pytest.register_assert_rewrite("tests.support")
pytest_plugins = [
    "tests.support.access_databases",
    "tests.support.fixtures",
    "tests.support.jobs",
    "tests.support.postgres",
]

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _forget_applications():
    """Clear aiohttp's cache of up to 1,024 applications, which slows garbage collection."""
    yield
    web_app._cached_build_middleware.cache_clear()


@pytest.fixture(scope="session")
def outside_data():
    """The folder of other people's data: a corpus, relevance judgements and MCP's schemas."""
    folder = os.environ.get("MDDBD_TEST_DATA")
    if not (folder and Path(folder).is_dir()):
        pytest.skip("needs the outside data that ARCHITECTURE.md lists: set MDDBD_TEST_DATA to it")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def shell_tools():
    if not (shutil.which("curl") and shutil.which("jq")):
        pytest.skip("needs curl and jq")


@pytest.fixture(scope="session")
def node():
    """The path of a Node that is new enough for MCP's own tools."""
    command = shutil.which("node")
    if not command:
        pytest.skip("needs Node 22.19 or later, and there is no node on PATH")
    version = subprocess.check_output([command, "-p", "process.versions.node"], text=True).strip()
    if tuple(map(int, version.split(".")[:2])) < (22, 19):
        pytest.skip(f"needs Node 22.19 or later, and the node on PATH is {version}")
    return command


def pytest_configure(config):
    config.addinivalue_line("markers", "needs_extra(name): skip unless that extra is installed")


def pytest_collection_modifyitems(config, items):
    """Apply `needs_extra` before any fixture runs. A test must import an extra only in its body."""
    for item in items:
        for extra in [mark.args[0] for mark in item.iter_markers("needs_extra")]:
            if missing := _find_missing_packages(extra, config.inipath):
                reason = f"needs the extra `{extra}`, and {missing[0]} is not installed"
                item.add_marker(pytest.mark.skip(reason=reason))


def pytest_collection_finish():
    """Freeze imported objects, as the daemon does, so that garbage collection skips them."""
    gc.freeze()
    gc.set_threshold(10_000)


@cache
def _find_missing_packages(extra, pyproject):
    wanted = tomllib.loads(pyproject.read_text())["project"]["optional-dependencies"][extra]
    return [
        requirement.name
        for requirement in map(Requirement, wanted)
        if not any(distributions(name=requirement.name))
    ]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as a failure")
    parser.addoption(
        "--soak",
        type=float,
        default=0,
        metavar="SHARE",
        help="run tests/soak at this share of its full length, and print its figures",
    )


def pytest_terminal_summary(terminalreporter, config):
    """Print what tests have passed to `record_property`."""
    if config.getoption("--soak"):
        terminalreporter.section("figures")
        for report in terminalreporter.getreports("passed") + terminalreporter.getreports("failed"):
            if report.user_properties:
                terminalreporter.line(report.head_line)
            for name, value in report.user_properties:
                terminalreporter.line(f"    {name.replace('_', ' ')}: {value}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _failed_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _failed_if_skipped((yield), collector.config)


def _failed_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"skipped under --no-skips: {report.longrepr}"
    return report
