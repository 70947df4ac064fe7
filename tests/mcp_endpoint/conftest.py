import asyncio
from collections import defaultdict
from contextlib import AsyncExitStack
from subprocess import PIPE

import aiohttp
import pytest
from aiohttp import web

from mcp_endpoint import add_routes
from tests.support import interactive_server, sample_server
from tests.support.waiting import TIMEOUT, eventually
from tests.support.wire import PROJECT_ROOT, HttpPeer, StdioPeer, endpoint_tasks, stdio_command


@pytest.fixture
async def start_http():
    """Starts a sample server on a real socket. A request's `X-User` is its principal."""
    async with AsyncExitStack() as stack:

        async def start(server=sample_server, **options):
            gates = defaultdict(sample_server.Gate)
            app = web.Application()
            endpoint = await stack.enter_async_context(server.endpoint(gates, **options))
            add_routes(app, endpoint, identify=lambda request: request.headers.get("X-User"))
            # Longer than any test waits, so that a stream which holds up shutdown shows.
            runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=TIMEOUT * 2)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            client = aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=TIMEOUT))
            return HttpPeer(await stack.enter_async_context(client), runner, gates, endpoint)

        yield start


@pytest.fixture
async def http(start_http):
    return await start_http()


@pytest.fixture
async def start_interactive(start_http):
    """Starts interactive servers, and checks at teardown that they leak no task or subscriber."""
    peers = []

    async def start(**options):
        peers.append(await start_http(interactive_server, **options))
        return peers[-1]

    yield start
    for peer in peers:
        await asyncio.wait_for(peer.stop(), TIMEOUT)
        assert peer.catalogue.resource_topics.count == peer.catalogue.list_topics.count == 0
    await eventually(lambda: not endpoint_tasks())


@pytest.fixture
async def interactive(start_interactive):
    return await start_interactive()


@pytest.fixture
async def interactive_stdio(start_stdio):
    return await start_stdio(server=interactive_server)


@pytest.fixture
async def start_stdio():
    """Starts a sample server as a process."""
    processes = []

    async def start(env=None, **options):
        process = await asyncio.create_subprocess_exec(
            *stdio_command(**options),
            stdin=PIPE,
            stdout=PIPE,
            stderr=PIPE,
            cwd=PROJECT_ROOT,
            env=env,
            limit=2**24,
        )
        processes.append(process)
        return StdioPeer(process)

    yield start
    for process in processes:
        if process.returncode is None:
            process.kill()
        process.stdin.close()
        await process.communicate()


@pytest.fixture
async def stdio(start_stdio):
    return await start_stdio()
