"""A pytest plugin that provides PostgreSQL, and `--postgres`, which uses it in place of SQLite."""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec

import pytest

from tests.support.postgres_cluster import postgres_programs, running_postgres

_substitute_schemas = None
"""Under `--postgres`, the schemas that stand in for the current test's SQLite files."""


class Schemas:
    """One test's PostgreSQL schemas. To mddbd a schema is a database, and it is faster to make."""

    def __init__(self, cluster):
        self.cluster = cluster
        self._names = set()

    def url(self, label="only"):
        """Return the URL of the schema for `label`, creating the schema on first use."""
        name = "s" + hashlib.sha256(repr(label).encode()).hexdigest()[:16]
        if name not in self._names:
            query_postgres(self.cluster.url, f"CREATE SCHEMA {name}")
            self._names.add(name)
        return f"{self.cluster.url}&search_path={name}"

    def drop(self):
        while self._names:
            query_postgres(self.cluster.url, f"DROP SCHEMA {self._names.pop()} CASCADE")


def url_for(path):
    """Return the URL that stands in for the SQLite file `path` under `--postgres`, or else None."""
    return _substitute_schemas and _substitute_schemas.url(path)


def query_postgres(url, *statements):
    """Return each statement's rows. It blocks, so it works both in and outside an event loop."""
    from storage.db.postgres.connection import PostgresConnection, connect

    async def run_statements():
        raw = await connect(url)
        try:
            return [await PostgresConnection(raw).fetch(statement) for statement in statements]
        finally:
            await raw.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, run_statements()).result()


def installed_postgres():
    """Return the folder of PostgreSQL's programs, or skip the test."""
    if not ((programs := postgres_programs()) and find_spec("asyncpg")):
        pytest.skip("needs the `postgres` extra, and PostgreSQL 15 or later")
    return programs


@pytest.fixture(scope="session")
def cluster():
    """The shared PostgreSQL server. A test that stops PostgreSQL must run its own."""
    with running_postgres(installed_postgres(), syncs=False) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def last_cleanups():
    """Callbacks that run after the teardown of the test's other fixtures, as it is set up first."""
    with ExitStack() as cleanups:
        yield cleanups


@pytest.fixture
def postgres(cluster, last_cleanups):
    schemas = Schemas(cluster)
    # Dropping blocks the event loop, so it would deadlock with a server still in a transaction.
    last_cleanups.callback(schemas.drop)
    return schemas


@pytest.fixture(autouse=True)
def _engine(request, monkeypatch):
    if request.config.getoption("--postgres"):
        monkeypatch.setitem(globals(), "_substitute_schemas", request.getfixturevalue("postgres"))


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="open every store on PostgreSQL")


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite_only(reason): left out under --postgres")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--postgres"):
        deselected = [item for item in items if item.get_closest_marker("sqlite_only")]
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if not item.get_closest_marker("sqlite_only")]
