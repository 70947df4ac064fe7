"""What a guest and the owner say to each other: HTTP, on a socket beside the database.

The guest posts two lines of JSON to `/<operation>`, the caller and the request. The answer is the
result, or a `Refusal`.

A guest first gets `/`, which is its visit: the answer begins at once, and ends when the owner goes.

The database as another process, its owner, serves it.
"""

import io
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import aiohttp
from pydantic import BaseModel, TypeAdapter

from mddbd import __version__
from mddbd.operations.base import Caller, Operation, RequestT, ResultT
from mddbd.operations.response_budget import RESERVATION
from storage.db.file_locks import beside
from storage.errors import Failure, Unavailable, failure_of
from storage.write import idempotency

VERSION_HEADER = "Mddbd-Version"
DAEMON_HEADER = "Mddbd-Daemon"
"""On a visit, and on its answer: the sender is a daemon."""
RESERVED_HEADER = "Mddbd-Reserved-Bytes"
"""On a result: the memory that the owner reserved to build it, which the guest needs too."""

CALLER = TypeAdapter(Caller)


class OwnerAbsent(Exception):
    """The owner has gone, or is still starting or stopping. The call may go to the next."""


class Refusal(BaseModel):
    code: str
    message: str
    retry_after: int | None

    @classmethod
    def of(cls, failure: Failure) -> Self:
        return cls(code=failure.code, message=str(failure), retry_after=failure.retry_after)

    def failure(self) -> Failure:
        return failure_of(self.code, self.message, self.retry_after)


def socket_path(database: Path) -> Path:
    return beside(database, ".sock")


@dataclass(frozen=True, slots=True)
class RemoteDatabase:
    _session: aiohttp.ClientSession
    _visit: aiohttp.ClientResponse
    _path: Path

    @property
    def owner_is_daemon(self) -> bool:
        return DAEMON_HEADER in self._visit.headers

    async def until_the_owner_goes(self) -> None:
        with suppress(aiohttp.ClientError):
            await self._visit.read()

    async def call(
        self, operation: Operation[RequestT, ResultT], request: RequestT, caller: Caller
    ) -> ResultT:
        sent_at = time.time()
        lines = b"%b\n%b" % (CALLER.dump_json(caller), request.model_dump_json().encode())
        try:
            reply = await self._post(operation.name, lines, may_repeat=not operation.writes)
            return operation.result_type.model_validate_json(reply)
        except aiohttp.ClientConnectorError as error:
            raise OwnerAbsent from error
        except aiohttp.ClientError as error:
            # A machine that slept in between may have outlived the receipt.
            is_fresh = time.time() - sent_at < idempotency.LIFETIME_SECONDS / 2
            if not operation.writes or (operation.is_repeatable and is_fresh):
                raise OwnerAbsent from error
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
                size = int(response.headers.get(RESERVED_HEADER, 0))
                if reservation is None or reservation.try_reserve(size) or not may_repeat:
                    return await response.read()
            # A reply left unread during the wait would hold the owner's memory, so ask again.
            await reservation.reserve(size)
            may_repeat = False


@asynccontextmanager
async def visit(path: Path, *, is_daemon: bool) -> AsyncIterator[RemoteDatabase]:
    """Raises `OwnerAbsent`. A daemon's visit asks an owner that is not one to give way."""
    async with aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(_real_socket_path(path)),
        headers={VERSION_HEADER: __version__},
        timeout=aiohttp.ClientTimeout(total=None),
    ) as session:
        try:
            headers = {DAEMON_HEADER: "true"} if is_daemon else {}
            response = await session.get("http://owner/", headers=headers)
        except aiohttp.ClientError as error:
            if isinstance(error.__cause__, PermissionError):
                raise Unavailable(f"another user's mddbd has {path} open") from error
            raise OwnerAbsent from error
        async with response:
            await _check(response, path)
            yield RemoteDatabase(session, response, path)


async def _check(response: aiohttp.ClientResponse, path: Path) -> None:
    if response.status == 400:
        raise Refusal.model_validate_json(await response.read()).failure()
    if response.status != 200:
        raise Unavailable(f"the process that has {path} open failed: see its log")


def _real_socket_path(path: Path) -> str:
    return os.path.realpath(socket_path(path))
