"""The RPC client of a guest process. `rpc_protocol` describes the messages."""

import io
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import aiohttp
from pydantic import TypeAdapter

from mddbd import __version__
from mddbd.database.rpc_protocol import (
    DAEMON_HEADER,
    RESERVED_HEADER,
    VERSION_HEADER,
    OwnerUnavailable,
    connection_error,
    real_socket_path,
    response_error,
)
from mddbd.operations.base import Caller, Operation, RequestT, ResultT
from mddbd.operations.response_budget import RESERVATION
from storage.errors import Unavailable
from storage.write import idempotency

CALLER_ADAPTER = TypeAdapter(Caller)
_result_adapter = cache(TypeAdapter)
"""Parses a result, whose type may be a union of the formats that a request can choose."""


@dataclass(frozen=True, slots=True)
class RemoteDatabase:
    """The RPC client: a `Database` that forwards operations to the owner process."""

    _session: aiohttp.ClientSession
    _watch_response: aiohttp.ClientResponse
    _path: Path

    @property
    def owner_is_daemon(self) -> bool:
        return DAEMON_HEADER in self._watch_response.headers

    async def wait_for_owner_exit(self) -> None:
        with suppress(aiohttp.ClientError):
            await self._watch_response.read()

    async def call(
        self, operation: Operation[RequestT, ResultT], request: RequestT, caller: Caller
    ) -> ResultT:
        sent_at = time.time()
        lines = b"%b\n%b" % (CALLER_ADAPTER.dump_json(caller), request.model_dump_json().encode())
        try:
            body = await self._post(operation.name, lines, may_retry=not operation.writes)
            result: ResultT = _result_adapter(operation.result_type).validate_json(body)
            return result
        except aiohttp.ClientConnectorError as error:
            raise OwnerUnavailable from error
        except aiohttp.ClientError as error:
            # The idempotency key may have expired, if the machine slept during the call.
            is_fresh = time.time() - sent_at < idempotency.LIFETIME_SECONDS / 2
            if not operation.writes or (operation.is_repeatable and is_fresh):
                raise OwnerUnavailable from error
            raise Unavailable(
                f"the process that had {self._path} open stopped in the middle of this write, "
                "which was applied whole or not at all: check before you repeat it"
            ) from error

    async def _post(self, name: str, lines: bytes, *, may_retry: bool) -> bytes:
        """Post a call, and read the result once it fits this process's response budget."""
        reservation = RESERVATION.get()
        while True:
            async with self._session.post(
                f"http://owner/{name}", data=aiohttp.BytesIOPayload(io.BytesIO(lines))
            ) as response:
                await _raise_for_status(response, self._path)
                size = int(response.headers.get(RESERVED_HEADER, 0))
                if reservation is None or reservation.try_reserve(size) or not may_retry:
                    return await response.read()
            # A response left unread during the wait would hold the owner's memory, so ask again.
            await reservation.reserve(size)
            may_retry = False


@asynccontextmanager
async def connect_to_owner(path: Path, *, is_daemon: bool) -> AsyncIterator[RemoteDatabase]:
    """Connect to the owner, or raise `OwnerUnavailable`. A daemon also asks it to hand over."""
    async with aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(real_socket_path(path)),
        headers={VERSION_HEADER: __version__},
        timeout=aiohttp.ClientTimeout(total=None),
    ) as session:
        try:
            headers = {DAEMON_HEADER: "true"} if is_daemon else {}
            response = await session.get("http://owner/", headers=headers)
        except aiohttp.ClientError as error:
            raise connection_error(error.__cause__, path) from error
        async with response:
            await _raise_for_status(response, path)
            yield RemoteDatabase(session, response, path)


async def _raise_for_status(response: aiohttp.ClientResponse, path: Path) -> None:
    if response.status != 200:
        raise response_error(response.status, await response.read(), path)
