"""Listeners: binding TCP ports and Unix sockets, and running aiohttp applications on them."""

import asyncio
import errno
import logging
import os
import socket
import ssl
import stat
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress
from pathlib import Path

from aiohttp import StreamReader, web
from aiohttp.abc import AbstractStreamWriter
from aiohttp.http import RawRequestMessage

from config.settings import Settings
from config.values import ListenAddress
from mddbd.http.connections import CONNECTIONS, Connection, Connections
from mddbd.http.proxies import TRUSTED_PROXIES, Networks, with_client_address
from storage.errors import Unavailable

logger = logging.getLogger(__name__)

_BACKLOG = 1024
_ACCEPT_BATCH = 128
_ACCEPT_RETRY_SECONDS = 0.05
_HANDSHAKE_SECONDS = 10
_SHUTDOWN_SECONDS = 2  # aiohttp waits this long twice, and Docker kills after 10 seconds.
_FAMILY_UNAVAILABLE = (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)


@contextmanager
def listening(address: ListenAddress, setting: str) -> Iterator[list[socket.socket]]:
    """Bind a socket for each of the host's addresses, all on one port, or one Unix socket.

    `setting` is the prefix of the variables that an error names, such as `MDDB_HTTP`.
    """
    path = address.socket_path
    with ExitStack() as stack:
        try:
            if path:
                listeners = [stack.enter_context(bind_unix_socket(path))]
            else:
                listeners = [stack.enter_context(listener) for listener in _bind_tcp(address)]
        except OSError as error:
            is_system_error = error.errno is not None and error.errno > 0
            reason = os.strerror(error.errno or 0) if is_system_error else error.strerror or error
            port_hint = "" if path else f", or another port with {setting}_PORT"
            raise Unavailable(
                f"cannot listen on {address}: {reason}. Choose another address with "
                f"{setting}_ADDR{port_hint}"
            ) from error
        yield listeners


@asynccontextmanager
async def serving(
    *sites: tuple[web.Application, Sequence[socket.socket]],
    tls: ssl.SSLContext | None = None,
    idle_seconds: float = 120,
    drain: Callable[[], Awaitable[object]] | None = None,
) -> AsyncIterator[None]:
    """Run each application on its sockets. All stop together, within one grace period.

    `drain` runs once no more connections are accepted. It is the last chance for a request whose
    body is still arriving, since aiohttp reads no more when it begins to shut down.
    An application without `CONNECTIONS` gets its own, with the default limits.
    """
    runners, acceptors = [], []
    try:
        for app, listeners in sites:
            runner = web.AppRunner(
                app, handler_cancellation=True, shutdown_timeout=_SHUTDOWN_SECONDS
            )
            await runner.setup()
            runners.append(runner)
            assert runner.server is not None
            _adapt_requests(runner.server, app.get(TRUSTED_PROXIES, ()))
            connections = app.get(CONNECTIONS) or Connections(Settings())
            for listener in listeners:
                acceptors.append(_Acceptor(listener, runner.server, connections, tls, idle_seconds))
        yield
    finally:
        for acceptor in acceptors:
            acceptor.close()
        if drain:
            await drain()
        await asyncio.gather(*(runner.cleanup() for runner in runners))


def _adapt_requests(server: web.Server, proxies: Networks) -> None:
    """Give each request its connection's writer in place of aiohttp's, and its client's address.

    A middleware could not set the address, since aiohttp sends signals with the original request.
    """
    make_request = server.request_factory

    def make_adapted_request(
        message: RawRequestMessage,
        payload: StreamReader,
        protocol: web.RequestHandler,
        writer: AbstractStreamWriter,
        task: "asyncio.Task[None]",
    ) -> web.BaseRequest:
        assert isinstance(protocol, Connection)
        request = make_request(message, payload, protocol, protocol.begin_request(), task)
        return with_client_address(request, proxies)

    server.request_factory = make_adapted_request


class _Acceptor:
    """Accepts connections up to the connection limit.

    asyncio's own server accepts until the process has no file descriptors left, and hides a
    connection until its TLS handshake is over.
    """

    def __init__(
        self,
        listener: socket.socket,
        server: web.Server,
        connections: Connections,
        tls: ssl.SSLContext | None,
        idle_seconds: float,
    ) -> None:
        self._listener = listener
        self._server = server
        self._connections = connections
        self._tls = None if listener.family == socket.AF_UNIX else tls
        self._idle_seconds = idle_seconds
        self._loop = asyncio.get_running_loop()
        self._handshakes: set[asyncio.Task[None]] = set()
        self._retry: asyncio.TimerHandle | None = None
        listener.setblocking(False)
        listener.listen(_BACKLOG)
        self._resume()

    def close(self) -> None:
        if self._retry:
            self._retry.cancel()
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for handshake in self._handshakes:
            # Cancel after the task's first step, which hands its socket to a transport to close.
            self._loop.call_soon(handshake.cancel)

    def _resume(self) -> None:
        self._loop.add_reader(self._listener, self._accept)

    def _pause(self) -> None:
        """Stop accepting for a moment. New clients wait in the listen backlog."""
        self._loop.remove_reader(self._listener)
        self._retry = self._loop.call_later(_ACCEPT_RETRY_SECONDS, self._resume)

    def _accept(self) -> None:
        connections = self._connections
        # Only the first of a batch is known to be waiting, so only it may displace another.
        if not (connections.has_capacity() or connections.shed()):
            self._pause()
            return
        for _ in range(_ACCEPT_BATCH):
            try:
                accepted, _ = self._listener.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                connections.warn(f"failures to accept a connection ({error.strerror})")
                connections.shed()
                self._pause()
                return
            self._start(accepted)
            if not connections.has_capacity():
                return

    def _start(self, accepted: socket.socket) -> None:
        connection = Connection(
            self._connections,
            accepted,
            self._server,
            loop=self._loop,
            access_log=None,
            keepalive_timeout=self._idle_seconds,  # This also covers the first request's headers.
            max_field_size=32 * 1024,  # Mcp-Name mirrors a resource's URI, which may be long.
        )
        self._connections.add(connection)
        handshake = self._loop.create_task(self._connect(connection, accepted))
        self._handshakes.add(handshake)
        handshake.add_done_callback(self._handshakes.discard)

    async def _connect(self, connection: Connection, accepted: socket.socket) -> None:
        timeout = min(self._idle_seconds, _HANDSHAKE_SECONDS) if self._tls else None
        try:
            await self._loop.connect_accepted_socket(
                lambda: connection, accepted, ssl=self._tls, ssl_handshake_timeout=timeout
            )
        except OSError as error:
            logger.debug("a connection failed before its first request: %s", error)
            self._connections.remove(connection)


def _bind_tcp(address: ListenAddress) -> Iterator[socket.socket]:
    resolved = socket.getaddrinfo(
        address.host or None, address.port, type=socket.SOCK_STREAM, flags=socket.AI_PASSIVE
    )
    hosts = dict.fromkeys((family, str(sockaddr[0])) for family, *_, sockaddr in resolved)
    port = address.port
    skipped = []
    for family, host in hosts:
        try:
            listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
        except OSError as error:
            # `localhost` names an IPv6 address even on machines that have IPv6 turned off.
            skipped.append(error)
            if error.errno not in _FAMILY_UNAVAILABLE or len(skipped) == len(hosts):
                raise
        else:
            port = listener.getsockname()[1]
            yield listener


@contextmanager
def bind_unix_socket(path: Path) -> Iterator[socket.socket]:
    """Listen on a Unix socket that only this user can open.

    A stale socket that a dead process left is replaced. Anything else at the path raises `OSError`.
    """
    _remove_if_stale(path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(path))
        path.chmod(0o600)  # Nobody can connect yet, since it is not listening.
        listener.listen()
        identity = _file_identity(path)
        try:
            yield listener
        finally:
            # A successor may have taken the path while this process finished its requests.
            with suppress(FileNotFoundError):
                if _file_identity(path) == identity:
                    path.unlink()


def _remove_if_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise OSError("a file that is not a socket is there")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            path.unlink()


def _file_identity(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_ino, status.st_mtime_ns
