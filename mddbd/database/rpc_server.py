"""The RPC server, through which the owner process performs its guests' operations.

`rpc_protocol` describes the protocol.
"""

import asyncio
import json
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager, nullcontext
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import ValidationError

from config.settings import Settings
from mddbd import __version__
from mddbd.database.commands import begin_command, parse_arguments, result_json
from mddbd.database.rpc import CALLER_ADAPTER
from mddbd.database.rpc_protocol import (
    DAEMON_HEADER,
    INVALID_ARGUMENTS_STATUS,
    RESERVED_HEADER,
    VERSION_HEADER,
    RpcError,
    socket_path,
)
from mddbd.http.connections import CONNECTIONS, Connections
from mddbd.http.listeners import serving
from mddbd.operations.base import Database
from mddbd.operations.registry import OPERATIONS
from mddbd.operations.response_budget import RESERVATION
from storage.errors import Failure, Invalid, Unavailable
from storage.files import SOCKET_PATH_BYTES, temporary_folder


class _RpcServer:
    def __init__(
        self, database: Database, path: Path, hand_over: Callable[[], None] | None
    ) -> None:
        self._database = database
        self._path = path
        self._hand_over = hand_over
        self._readers: set[asyncio.Transport | None] = set()

    @web.middleware
    async def handle_errors(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Refuse a guest of another version, and send any `Failure` as an `RpcError`."""
        try:
            if (version := request.headers.get(VERSION_HEADER)) != __version__:
                raise Unavailable(
                    f"mddbd {__version__} has {self._path} open, and this is mddbd {version}: "
                    "stop that process, or use the same version"
                )
            return await handler(request)
        except Failure as failure:
            return web.Response(status=400, text=RpcError.from_failure(failure).model_dump_json())

    async def perform(self, request: web.Request) -> web.Response:
        operation = OPERATIONS[request.match_info["operation"]]
        caller_json, _, request_json = (await request.read()).partition(b"\n")
        caller = CALLER_ADAPTER.validate_json(caller_json)
        arguments = operation.request_type.model_validate_json(request_json)
        with nullcontext() if operation.writes else self._track_reader(request):
            result = await self._database.call(operation, arguments, caller)
        reservation = RESERVATION.get()
        headers = {RESERVED_HEADER: str(reservation.size if reservation else 0)}
        return web.Response(text=result.model_dump_json(), headers=headers)

    async def read_for_command(self, request: web.Request) -> web.Response:
        """Serve a thin client, by the steps that a command would otherwise take itself."""
        operation = OPERATIONS[request.match_info["operation"]]
        if operation.writes:  # It would need an idempotency key.
            raise Invalid(f"{operation.name} writes, and a thin client may only read")
        # Unlike pydantic, `json` accepts the undecodable bytes of a command-line argument.
        sent = json.loads(await request.read())
        try:
            settings = Settings.model_validate(sent["settings"])
            arguments = parse_arguments(operation.request_type, sent["arguments"])
        except (ValidationError, Invalid):
            return web.Response(status=INVALID_ARGUMENTS_STATUS)
        with self._track_reader(request):
            caller = await begin_command(self._database, settings, is_guest=True)
            result = await self._database.call(operation, arguments, caller)
        return web.Response(body=result_json(result))

    async def watch(self, request: web.Request) -> web.StreamResponse:
        """Serve a watch request. The response stays open for as long as the connection."""
        headers = {} if self._hand_over else {DAEMON_HEADER: "true"}
        with self._track_reader(request):
            await web.StreamResponse(headers=headers).prepare(request)
            if self._hand_over and DAEMON_HEADER in request.headers:
                self._hand_over()
            return await asyncio.Future[web.StreamResponse]()

    async def abort_readers(self, app: web.Application) -> None:
        """Abort reads at shutdown. Some are long polls, and the next owner can serve any."""
        for connection in filter(None, self._readers):
            connection.abort()

    @contextmanager
    def _track_reader(self, request: web.Request) -> Iterator[None]:
        self._readers.add(connection := request.transport)
        try:
            yield
        finally:
            self._readers.discard(connection)


@asynccontextmanager
async def serve_rpc(
    database: Database, settings: Settings, hand_over: Callable[[], None] | None
) -> AsyncIterator[None]:
    """Serve RPC until the block ends.

    `hand_over` is called when a daemon connects. It is None if this process is itself a daemon.
    """
    path = settings.local_path
    server = _RpcServer(database, path, hand_over)
    # Requests have no size limit: a guest limits its own clients, and could open the file itself.
    app = web.Application(client_max_size=sys.maxsize, middlewares=[server.handle_errors])
    app[CONNECTIONS] = Connections(Settings(max_unsent_bytes=settings.max_unsent_bytes))
    app.router.add_get("/", server.watch)
    app.router.add_post("/{operation}", server.perform)
    app.router.add_post("/commands/{operation}", server.read_for_command)
    app.on_shutdown.append(server.abort_readers)
    with _private_socket(socket_path(path)) as listener:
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
            fallback = Path(stack.enter_context(temporary_folder(SOCKET_PATH_BYTES)), "mddbd.sock")
            listener.bind(str(fallback))
            path.symlink_to(fallback)
        path.chmod(0o600)  # Nobody can connect yet, since it is not listening.
        yield listener
