"""Opening ports, and running aiohttp applications on them."""

import asyncio
import errno
import os
import socket
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from functools import partial

from aiohttp import web

from config.values import ListenAddress
from mddbd.http_errors import JsonErrorProtocol
from mddbd.service.unix_sockets import bound_to
from storage.errors import Unavailable

_BACKLOG = 1024
_HANDSHAKE_SECONDS = 10
_SHUTDOWN_SECONDS = 2  # aiohttp waits this long twice, and Docker kills after 10 seconds.
_FAMILY_IS_OFF = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


@contextmanager
def listening(address: ListenAddress, setting: str) -> Iterator[list[socket.socket]]:
    """A socket for each of the host's addresses, all on one port, or the one at its path."""
    path = address.socket_path
    with ExitStack() as stack:
        try:
            if path:
                listeners = [stack.enter_context(bound_to(path))]
            else:
                listeners = [stack.enter_context(each) for each in _bind(address)]
        except OSError as error:
            is_system_error = error.errno is not None and error.errno > 0
            reason = os.strerror(error.errno or 0) if is_system_error else error.strerror or error
            or_port = "" if path else f", or another port with {setting}_PORT"
            raise Unavailable(
                f"cannot listen on {address}: {reason}. Choose another address with "
                f"{setting}_ADDR{or_port}"
            ) from error
        yield listeners


@asynccontextmanager
async def serving(
    *sites: tuple[web.Application, Sequence[socket.socket]],
    tls: ssl.SSLContext | None = None,
    idle_seconds: float = 120,
    drain: Callable[[], Awaitable[object]] | None = None,
) -> AsyncIterator[None]:
    """Run each application on its sockets. They stop together, so their grace does not add up.

    `drain` runs once no more connections are accepted. It is the last chance for a request whose
    body is still arriving, since aiohttp reads no more when it begins to shut down.
    """
    runners, servers = [], []
    try:
        for app, listeners in sites:
            runner = web.AppRunner(
                app, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS
            )
            await runner.setup()
            runners.append(runner)
            for listener in listeners:
                servers.append(await _accept(runner, listener, tls, idle_seconds))
        yield
    finally:
        for server in servers:
            server.close()
        if drain:
            await drain()
        await asyncio.gather(*(runner.cleanup() for runner in runners))


async def _accept(
    runner: web.AppRunner, listener: socket.socket, tls: ssl.SSLContext | None, idle_seconds: float
) -> asyncio.Server:
    """aiohttp's own sites cannot limit the time of a handshake. A path needs no TLS."""
    assert runner.server is not None
    tls = None if listener.family == socket.AF_UNIX else tls
    loop = asyncio.get_running_loop()
    return await loop.create_server(
        partial(
            JsonErrorProtocol,
            runner.server,
            loop=loop,
            access_log=None,  # type: ignore[arg-type]  # It takes None, as its runner passes.
            keepalive_timeout=idle_seconds,  # It also runs until the first headers are whole.
            max_field_size=32 * 1024,  # Mcp-Name mirrors a resource's URI, which may be long.
        ),
        sock=listener,
        backlog=_BACKLOG,
        ssl=tls,
        ssl_handshake_timeout=min(idle_seconds, _HANDSHAKE_SECONDS) if tls else None,
    )


def _bind(address: ListenAddress) -> Iterator[socket.socket]:
    found = socket.getaddrinfo(
        address.host or None, address.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
    )
    hosts = dict.fromkeys((family, str(where[0])) for family, *_, where in found)
    port = address.port
    skipped = []
    for family, host in hosts:
        try:
            listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        except OSError as error:
            # `localhost` names an IPv6 address even on machines that have IPv6 turned off.
            skipped.append(error)
            if error.errno not in _FAMILY_IS_OFF or len(skipped) == len(hosts):
                raise
        else:
            port = listener.getsockname()[1]
            yield listener
