"""A pytest plugin with the fixtures that several test folders share."""

import sys
from contextlib import AsyncExitStack

import aiohttp
import pytest
from argon2 import PasswordHasher, profiles

from config.settings import Settings
from config.values import ListenAddress
from mddbd.database.election import SharedDatabase
from mddbd.http.listeners import listening, serving
from mddbd.http.monitoring import Monitor
from mddbd.operations.base import Caller, EmptyRequest
from mddbd.operations.status import get_health
from mddbd.server.apps import open_mcp_app, open_rest_app
from storage import worker_process
from storage.auth import passwords
from storage.errors import Indexing, TimedOut
from storage.fulltext.indexer import worker as index_worker
from tests.support.client import Client
from tests.support.embedding_provider import FakeProvider
from tests.support.fork_server import ForkedWorker
from tests.support.postgres import url_for
from tests.support.processes import Workspace
from tests.support.storage import assert_consistent
from tests.support.waiting import eventually


@pytest.fixture(scope="session", autouse=True)
def _quick_hashing():
    """Make password hashing cheap. Daemons in their own processes still pay the real cost."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(passwords, "_HASHER", PasswordHasher.from_parameters(profiles.CHEAPEST))
        yield


@pytest.fixture(scope="session", autouse=True)
def _forked_index_workers():
    """Fork the index's worker process, except for a test that has changed the import path."""
    spawn, usual_path = worker_process._spawn, list(sys.path)

    async def spawn_or_fork(module):
        can_fork = module == index_worker.__name__ and sys.path == usual_path
        return await (ForkedWorker.spawn if can_fork else spawn)(module)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(worker_process, "_spawn", spawn_or_fork)
        yield


async def _is_ready(database):
    """Ask the database directly and not over HTTP, where tests count requests."""
    try:
        await database.call(get_health, EmptyRequest(), Caller("cli", "wr"))
    except (Indexing, TimedOut):  # A test may set a read timeout that a busy machine misses.
        return False
    return True


@pytest.fixture
async def start(tmp_path):
    """Serve REST and MCP in this process. A second call starts a guest of the first server."""
    path = tmp_path / "test.db"
    opened = set()
    async with AsyncExitStack() as servers:

        async def start(*, waits=True, **overrides):
            stack = await servers.enter_async_context(AsyncExitStack())
            url = url_for(overrides.get("path", path))
            settings = Settings(**{"path": path, "database_url": url} | overrides)
            is_new_file = not (settings.database_url or settings.path.exists())
            database = await stack.enter_async_context(SharedDatabase.open(settings))
            if is_new_file and waits:  # Or a test's first writes would race the first index build.
                await database._current._owner._context.index._indexer.until_ready()
            if settings.postgres_url == url:
                opened.add(settings.path)
            urls, monitor = [], Monitor(settings)
            for open_app in (open_rest_app, open_mcp_app):
                app = await stack.enter_async_context(open_app(database, settings, monitor))
                sockets = stack.enter_context(listening(ListenAddress("127.0.0.1", 0), "TEST"))
                await stack.enter_async_context(serving((app, sockets)))
                urls.append(f"http://127.0.0.1:{sockets[0].getsockname()[1]}")
            session = await stack.enter_async_context(aiohttp.ClientSession())
            client = Client(session, *urls, stop=stack.aclose)
            if settings.database_url and waits:
                await eventually(lambda: _is_ready(database))
            return client

        yield start
    for database_path in opened.union(tmp_path.glob("*.db")):
        assert_consistent(database_path)


@pytest.fixture
async def client(start):
    return await start()


@pytest.fixture(params=["owner", "guest"])
async def either_client(request, start):
    owner = await start()
    return owner if request.param == "owner" else await start()


@pytest.fixture
def workspace(tmp_path):
    with Workspace(tmp_path) as workspace:
        yield workspace


@pytest.fixture
async def provider():
    async with FakeProvider().serving() as provider:
        yield provider
