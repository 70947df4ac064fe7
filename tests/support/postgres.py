"""PostgreSQL for the tests, and `--postgres`, which puts it in the place of SQLite."""

import asyncio
import hashlib
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import pytest

from tests.support.postgres_cluster import postgres_programs, running_postgres

_in_place_of_sqlite = None


class Schemas:
    """Each is a database as far as mddbd can tell, and is quicker to make than one."""

    def __init__(self, cluster):
        self.cluster = cluster
        self._names = set()

    def url(self, label="only"):
        name = "s" + hashlib.sha256(repr(label).encode()).hexdigest()[:16]
        if name not in self._names:
            ask_postgres(self.cluster.url, f"CREATE SCHEMA {name}")
            self._names.add(name)
        return f"{self.cluster.url}&search_path={name}"

    def drop(self):
        while self._names:
            ask_postgres(self.cluster.url, f"DROP SCHEMA {self._names.pop()} CASCADE")


def url_for(path):
    """Of what stands in for that file under `--postgres`, or else None."""
    return _in_place_of_sqlite and _in_place_of_sqlite.url(path)


def ask_postgres(url, *statements):
    """The rows of each. It blocks, so that tests ask in the same way with a loop or without."""
    from storage.db.postgres.connection import Connection, connect

    async def ask():
        raw = await connect(url)
        try:
            return [await Connection(raw).fetch(each) for each in statements]
        finally:
            await raw.close()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, ask()).result()


def installed_postgres():
    if not ((programs := postgres_programs()) and find_spec("asyncpg")):
        pytest.skip("needs the `postgres` extra, and PostgreSQL 15 or later")
    return programs


@pytest.fixture(scope="session")
def cluster():
    """Shared, so a test that stops PostgreSQL runs one of its own."""
    with running_postgres(installed_postgres(), syncs=False) as cluster:
        yield cluster


@pytest.fixture
def postgres(cluster):
    schemas = Schemas(cluster)
    yield schemas
    schemas.drop()


@pytest.fixture(autouse=True)
def _engine(request, monkeypatch):
    if request.config.getoption("--postgres"):
        monkeypatch.setitem(globals(), "_in_place_of_sqlite", request.getfixturevalue("postgres"))


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="open every store on PostgreSQL")


def pytest_configure(config):
    config.addinivalue_line("markers", "sqlite_only(reason): left out under --postgres")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--postgres"):
        left_out = [each for each in items if each.get_closest_marker("sqlite_only")]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [each for each in items if not each.get_closest_marker("sqlite_only")]
