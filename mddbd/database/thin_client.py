"""An RPC client for commands that only read, which imports neither aiohttp nor any operation.

It names an operation and sends a command's arguments as they are. The owner validates them, and
responds with the JSON that the command prints. `rpc_protocol` describes the messages.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, closing, contextmanager
from pathlib import Path

from config.settings import Settings
from mddbd import __version__
from mddbd.database.rpc_protocol import (
    INVALID_ARGUMENTS_STATUS,
    VERSION_HEADER,
    OwnerUnavailable,
    connection_error,
    real_socket_path,
    response_error,
)

_Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class InvalidArguments(Exception):
    """The owner could not validate the arguments, and performed nothing."""


class ThinClient:
    def __init__(self, settings: Settings, watch: asyncio.StreamReader) -> None:
        self._settings = settings
        self._watch = watch

    async def read(
        self, operation: str, arguments: Mapping[str, object], *, binds_folders: bool = False
    ) -> bytes:
        """Return a result as JSON. Raises `Failure`, `InvalidArguments` or `OwnerUnavailable`."""
        settings, path = self._settings, self._settings.local_path
        sent: dict[str, object] = {"mode": settings.mode, "write_back": settings.write_back}
        if binds_folders:
            sent |= {
                "watch": {name: folder and str(folder) for name, folder in settings.watch.items()},
                "git": {name: url and url.get_secret_value() for name, url in settings.git.items()},
                "watch_lang": settings.watch_lang,
                "git_push_branch": settings.git_push_branch,
            }
        body = json.dumps({"settings": sent, "arguments": arguments}).encode()
        reader, writer = await _connect(path)
        with closing(writer), _translate_errors(path):
            if self._watch.at_eof():  # The new connection may be to another owner.
                raise OwnerUnavailable
            writer.write(_format_request(f"POST /commands/{operation}", body))
            return await _read_response(reader, path)


@asynccontextmanager
async def connect_thin_client(settings: Settings, seconds: float) -> AsyncIterator[ThinClient]:
    """Connect to an owner that responds in time. Raises `OwnerUnavailable` or `Failure`."""
    path = settings.local_path
    reader, writer = await _connect(path)
    with closing(writer):
        with _translate_errors(path):
            async with asyncio.timeout(seconds):
                writer.write(_format_request("GET /", b""))
                await _read_response(reader, path)
        yield ThinClient(settings, reader)


async def _connect(path: Path) -> _Connection:
    with _translate_errors(path):
        return await asyncio.open_unix_connection(real_socket_path(path))


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, asyncio.IncompleteReadError) as error:
        raise connection_error(error, path) from error


def _format_request(line: str, body: bytes) -> bytes:
    """Format an HTTP/1.0 request, whose response is never chunked."""
    head = f"{line} HTTP/1.0\r\n{VERSION_HEADER}: {__version__}\r\nContent-Length: {len(body)}"
    return f"{head}\r\n\r\n".encode() + body


async def _read_response(reader: asyncio.StreamReader, path: Path) -> bytes:
    """Return the body of a response. That of a watch request has no length, and is left unread."""
    status_line, *lines = (await reader.readuntil(b"\r\n\r\n")).rstrip().lower().split(b"\r\n")
    headers = dict(line.partition(b":")[::2] for line in lines)
    body = await reader.readexactly(int(headers.get(b"content-length", 0)))
    if (status := int(status_line.split()[1])) == INVALID_ARGUMENTS_STATUS:
        raise InvalidArguments
    if status != 200:
        raise response_error(status, body, path)
    return body
