"""The database as another process, its owner, serves it."""

import io
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp

from mddbd import __version__
from mddbd.database import wire
from mddbd.operations.operation import Caller, Operation, RequestT, ResultT
from mddbd.operations.response_budget import RESERVATION
from storage.errors import Unavailable
from storage.writing import receipts


@dataclass(frozen=True, slots=True)
class Guest:
    _session: aiohttp.ClientSession
    _visit: aiohttp.ClientResponse
    _path: Path

    @property
    def owner_is_daemon(self) -> bool:
        return wire.DAEMON_HEADER in self._visit.headers

    async def until_the_owner_goes(self) -> None:
        with suppress(aiohttp.ClientError):
            await self._visit.read()

    async def call(
        self, operation: Operation[RequestT, ResultT], request: RequestT, caller: Caller
    ) -> ResultT:
        sent_at = time.time()
        lines = b"%b\n%b" % (wire.CALLER.dump_json(caller), request.model_dump_json().encode())
        try:
            reply = await self._post(operation.name, lines, may_repeat=not operation.writes)
            return operation.result_type.model_validate_json(reply)
        except aiohttp.ClientConnectorError as error:
            raise wire.OwnerAbsent from error
        except aiohttp.ClientError as error:
            # A machine that slept in between may have outlived the receipt.
            is_fresh = time.time() - sent_at < receipts.LIFETIME_SECONDS / 2
            if not operation.writes or (operation.is_repeatable and is_fresh):
                raise wire.OwnerAbsent from error
            raise Unavailable(
                f"the process that had {self._path} open stopped in the middle of this write, "
                "which was made whole or not at all: check before you repeat it"
            ) from error

    async def _post(self, name: str, lines: bytes, *, may_repeat: bool) -> bytes:
        """Read the owner's reply once this process's response budget has room for it."""
        reservation = RESERVATION.get()
        while True:
            async with self._session.post(
                f"http://owner/{name}", data=aiohttp.BytesIOPayload(io.BytesIO(lines))
            ) as response:
                await _check(response, self._path)
                size = int(response.headers.get(wire.RESERVED_HEADER, 0))
                if reservation is None or reservation.try_reserve(size) or not may_repeat:
                    return await response.read()
            # A reply left unread during the wait would hold the owner's memory, so ask again.
            await reservation.reserve(size)
            may_repeat = False


@asynccontextmanager
async def visit(path: Path, *, is_daemon: bool) -> AsyncIterator[Guest]:
    """Raises `OwnerAbsent`. A daemon's visit asks an owner that is not one to give way."""
    async with aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(_real_socket_path(path)),
        headers={wire.VERSION_HEADER: __version__},
        timeout=aiohttp.ClientTimeout(total=None),
    ) as session:
        try:
            headers = {wire.DAEMON_HEADER: "true"} if is_daemon else {}
            response = await session.get("http://owner/", headers=headers)
        except aiohttp.ClientError as error:
            if isinstance(error.__cause__, PermissionError):
                raise Unavailable(f"another user's mddbd has {path} open") from error
            raise wire.OwnerAbsent from error
        async with response:
            await _check(response, path)
            yield Guest(session, response, path)


async def _check(response: aiohttp.ClientResponse, path: Path) -> None:
    if response.status == 400:
        raise wire.Refusal.model_validate_json(await response.read()).failure()
    if response.status != 200:
        raise Unavailable(f"the process that has {path} open failed: see its log")


def _real_socket_path(path: Path) -> str:
    return os.path.realpath(wire.socket_path(path))
