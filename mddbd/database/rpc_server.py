"""The owner's end of the socket, where it performs its guests' operations."""

import asyncio
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from config.settings import Settings
from mddbd import __version__
from mddbd.database import rpc
from mddbd.http.connections import CONNECTIONS, Connections
from mddbd.http.listeners import serving
from mddbd.operations.base import Database
from mddbd.operations.registry import OPERATIONS
from mddbd.operations.response_budget import RESERVATION
from storage.errors import Failure, Unavailable
from storage.files import SOCKET_PATH_BYTES, temporary_folder


class _RpcServer:
    def __init__(self, database: Database, path: Path, give_way: Callable[[], None] | None) -> None:
        self._database = database
        self._path = path
        self._give_way = give_way
        self._readers: set[asyncio.Transport | None] = set()

    @web.middleware
    async def refusals(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            if (version := request.headers.get(rpc.VERSION_HEADER)) != __version__:
                raise Unavailable(
                    f"mddbd {__version__} has {self._path} open, and this is mddbd {version}: "
                    "stop the one, or use the other"
                )
            return await handler(request)
        except Failure as failure:
            return web.Response(status=400, text=rpc.Refusal.of(failure).model_dump_json())

    async def perform(self, request: web.Request) -> web.Response:
        operation = OPERATIONS[request.match_info["operation"]]
        first_line, _, second_line = (await request.read()).partition(b"\n")
        caller = rpc.CALLER.validate_json(first_line)
        arguments = operation.request_type.model_validate_json(second_line)
        with nullcontext() if operation.writes else self._reading(request):
            result = await self._database.call(operation, arguments, caller)
        reservation = RESERVATION.get()
        headers = {rpc.RESERVED_HEADER: str(reservation.size if reservation else 0)}
        return web.Response(text=result.model_dump_json(), headers=headers)

    async def welcome(self, request: web.Request) -> web.StreamResponse:
        """Does not end while the connection lasts."""
        headers = {} if self._give_way else {rpc.DAEMON_HEADER: "true"}
        with self._reading(request):
            await web.StreamResponse(headers=headers).prepare(request)
            if self._give_way and rpc.DAEMON_HEADER in request.headers:
                self._give_way()
            return await asyncio.Future[web.StreamResponse]()

    async def dismiss_readers(self, app: web.Application) -> None:
        """Some wait without end, and any can ask the next owner."""
        for connection in filter(None, self._readers):
            connection.abort()

    @contextmanager
    def _reading(self, request: web.Request) -> Iterator[None]:
        self._readers.add(connection := request.transport)
        try:
            yield
        finally:
            self._readers.discard(connection)


@asynccontextmanager
async def receiving_guests(
    database: Database, settings: Settings, give_way: Callable[[], None] | None
) -> AsyncIterator[None]:
    """`give_way` is called when a daemon visits. An owner that is a daemon has none."""
    path = settings.local_path
    reception = _RpcServer(database, path, give_way)
    # A guest has limited its own clients, and could as well have opened the file itself.
    app = web.Application(client_max_size=sys.maxsize, middlewares=[reception.refusals])
    app[CONNECTIONS] = Connections(Settings(max_unsent_bytes=settings.max_unsent_bytes))
    app.router.add_get("/", reception.welcome)
    app.router.add_post("/{operation}", reception.perform)
    app.on_shutdown.append(reception.dismiss_readers)
    with _private_socket(rpc.socket_path(path)) as listener:
        async with serving((app, [listener])):
            yield


@contextmanager
def _private_socket(path: Path) -> Iterator[socket.socket]:
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        path.unlink(missing_ok=True)  # Left by an owner that was killed.
        stack.callback(path.unlink, missing_ok=True)
        try:
            listener.bind(str(path))
        except OSError:
            # A socket's path must be short, and some shared folders cannot hold one at all.
            elsewhere = Path(stack.enter_context(temporary_folder(SOCKET_PATH_BYTES)), "mddbd.sock")
            listener.bind(str(elsewhere))
            path.symlink_to(elsewhere)
        path.chmod(0o600)  # Nobody can connect yet, since it is not listening.
        yield listener
