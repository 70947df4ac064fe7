"""Cutting off the open requests of a caller whose rights are no longer what they were."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from aiohttp import web

from mddbd.auth.credentials import Pass
from mddbd.operations.access.signing_in import Admit, AwaitAccessChange, admit, await_access_change
from mddbd.operations.operation import Database
from mddbd.operations.server.protocol_state import ENDPOINT
from storage.concurrency.supervisor import supervised


@dataclass(slots=True)
class _Visit:
    request: web.Request
    holds: Pass
    is_streaming: bool = False
    is_revoked: bool = False
    expiry: asyncio.TimerHandle | None = None

    def cut_off(self) -> None:
        if connection := self.request.transport:
            connection.abort()


class OpenRequests:
    """A request that has arrived whole may still get its one answer. A stream may not go on."""

    def __init__(self, database: Database) -> None:
        self.rounds = 0
        """Rises as each round of checks begins. A request that joins later has missed that one."""
        self._database = database
        self._visits: dict[int, _Visit] = {}

    @contextmanager
    def holding(self, request: web.Request, held: Pass) -> Iterator[None]:
        visit = self._visits[id(request)] = _Visit(request, held)
        try:
            yield
        finally:
            del self._visits[id(request)]
            if visit.expiry:
                visit.expiry.cancel()

    async def on_response_prepare(self, request: web.Request, response: web.StreamResponse) -> None:
        """Only a stream begins its response while its handler still runs."""
        if visit := self._visits.get(id(request)):
            visit.is_streaming = True
            if visit.is_revoked:
                visit.cut_off()
            elif expires_at := visit.holds.expires_at:
                loop = asyncio.get_running_loop()
                visit.expiry = loop.call_later(expires_at - time.time(), visit.cut_off)

    async def is_still_good(self, request: web.Request) -> bool:
        """Asks now, for a stream that cannot wait for the next round."""
        held = self._visits[id(request)].holds
        if held.credential is None:
            return True
        found = await self._database.call(admit, Admit(credentials=[held.credential]), ENDPOINT)
        return any(each and each.principal == held.principal for each in found.admissions)

    async def watching(self, app: web.Application) -> AsyncIterator[None]:
        """For `cleanup_ctx`."""
        async with supervised("revocation", self._watch):
            yield

    async def _watch(self) -> None:
        version = ""
        try:
            while True:
                request = AwaitAccessChange(version=version)
                changed = await self._database.call(await_access_change, request, ENDPOINT)
                await self._check_all()
                version = changed.version
        except Exception:
            # Fail closed: a request whose credential cannot be checked may have been revoked.
            for visit in list(self._visits.values()):
                _revoke(visit)
            raise

    async def _check_all(self) -> None:
        self.rounds += 1
        visits = [each for each in self._visits.values() if each.holds.credential]
        credentials = list({each.holds.credential for each in visits if each.holds.credential})
        found = await self._database.call(admit, Admit(credentials=credentials), ENDPOINT)
        still_good = {
            (credential, admission.principal)
            for credential, admission in zip(credentials, found.admissions, strict=True)
            if admission
        }
        for visit in visits:
            is_open = self._visits.get(id(visit.request)) is visit
            if is_open and (visit.holds.credential, visit.holds.principal) not in still_good:
                _revoke(visit)


def _revoke(visit: _Visit) -> None:
    visit.is_revoked = True
    if visit.is_streaming or not visit.request.content.is_eof():
        visit.cut_off()
