"""Handshake sessions that any replica can serve. The store has the truth, and each a copy."""

import asyncio
import logging
import re
import secrets
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import cast

import orjson
from aiohttp import web

from mcp_endpoint.api.context import ClientInfo, Context, LogLevel
from mcp_endpoint.concurrency import stop
from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import BodyTooLarge, Overloaded, UnknownSession
from mcp_endpoint.protocol.jsonrpc import Notification, Response, encode, is_id
from mcp_endpoint.protocol.session import Session, SessionRecord, SessionStamp, SessionStore
from mcp_endpoint.transports.http.sessions import (
    SessionEntry,
    SessionTable,
    Streams,
    new_id,
    unknown_session,
)
from mcp_endpoint.transports.in_flight import CANCELLED, InFlight
from mcp_endpoint.versions import negotiate

logger = logging.getLogger(__name__)

MESSAGE_BYTES = 256 * 1024
"""Of an answer that has to be passed to another replica."""

_ID = re.compile("[0-9a-f]{32}")
_BEATS_IN_A_TIMEOUT = 20
_LONGEST_WAIT_SECONDS = 30
_RETRY_SECONDS = 1


@dataclass(slots=True, eq=False)
class _Copy(SessionEntry):
    version: int = 0
    updating: asyncio.Lock = field(default_factory=asyncio.Lock)


class SharedSessions:
    """Use renews a session at most once a beat, so it may outlast its timeout by two beats."""

    def __init__(
        self, store: SessionStore, table: SessionTable, endpoint: Endpoint, in_flight: InFlight
    ) -> None:
        self._store = store
        self._table = table
        self._endpoint = endpoint
        self._in_flight = in_flight
        self._idle_seconds = endpoint.limits.session_idle_seconds.value
        self._beat_seconds = self._idle_seconds / _BEATS_IN_A_TIMEOUT

    async def open(self, session: Session, principal: object) -> SessionEntry:
        """Raises `Overloaded`, and ends the session."""
        session_id, owner = new_id(), self._endpoint.owner_of(principal)
        try:
            await self._store.open(session_id, owner, _terms_of(session), self._next_expiry())
        except BaseException:
            session.end()
            raise
        return self._hold(session_id, principal, session, version=1)

    async def find(self, session_id: str, principal: object) -> SessionEntry:
        """Raises `UnknownSession` only on the store's word, and else `Overloaded`."""
        stamps = await self._store.stamps([session_id] if _ID.fullmatch(session_id) else [])
        stamp = stamps.get(session_id)
        if stamp is None or stamp.owner != self._endpoint.owner_of(principal):
            raise unknown_session()
        if self._is_due(stamp):
            with suppress(Overloaded):  # The next request tries again.
                await self._store.renew([session_id], self._next_expiry())
        copy = self._table.get(session_id)
        if not isinstance(copy, _Copy):
            copy = self._hold(session_id, principal, Session(), version=0)
        self._table.touch(copy)
        if copy.version != stamp.version:
            await self._update(copy)
        if copy.ended.is_set():
            raise Overloaded("this replica has just put the session down: try again")
        return copy

    async def end(self, lease: SessionEntry) -> None:
        await self._store.end(lease.id)

    async def pass_on(self, lease: SessionEntry, message: Notification | Response) -> None:
        """Leave an answer or a cancellation for the replica that has its request, if not this."""
        session = lease.session
        if isinstance(message, Response):
            if message.id is not None and not session.awaits(message.id):
                await self._pass_on_answer(lease, message)
        elif message.method == CANCELLED:
            unwanted = message.params.get("requestId")
            if is_id(unwanted) and not self._in_flight.is_running(session, unwanted):
                await self._leave(lease, {"cancelled": unwanted})

    async def watching(self, app: web.Application) -> AsyncIterator[None]:
        """For `cleanup_ctx`."""
        watcher = asyncio.create_task(self._watch())
        yield
        await stop(watcher)

    async def _pass_on_answer(self, lease: SessionEntry, answer: Response) -> None:
        try:
            await self._leave(lease, answer)
        except BodyTooLarge as error:  # Or the request that asked would wait in vain.
            await self._leave(lease, Response(answer.id, None, error.message))
            raise

    async def _leave(self, lease: SessionEntry, message: object) -> None:
        if len(encoded := encode(message)) > MESSAGE_BYTES:
            raise BodyTooLarge(
                f"a message over {MESSAGE_BYTES:,} bytes must reach the replica that has its "
                "request: use sticky routing"
            )
        await self._store.amend(lease.id, "message", encoded.decode())

    def _hold(self, session_id: str, principal: object, session: Session, version: int) -> _Copy:
        session.amend = partial(self._store.amend, session_id)
        # No other copy's ids of events and questions may be mistaken for this one's.
        session.requests_sent = first = secrets.randbits(56)
        streams = Streams(self._table.replay, count=first, is_shared=True)
        copy = _Copy(session_id, principal, session, streams, 0, version=version)
        self._table.hold(copy)
        return copy

    async def _update(self, copy: _Copy) -> None:
        """Raises `UnknownSession`."""
        async with copy.updating:
            record = await self._store.load(copy.id, copy.version)
            if record is None:
                self._drop(copy)
                raise unknown_session()
            if record.version == copy.version:
                return
            if not copy.version:
                _settle(copy.session, record.terms)
            copy.session.log_level = cast(LogLevel | None, record.log_level)
            await self._follow(copy, record)
            for message in record.messages if copy.version else ():
                self._in_flight.take_notice(_notice_in(message), copy.session)
            copy.version = record.version

    async def _follow(self, copy: _Copy, record: SessionRecord) -> None:
        """What was subscribed to elsewhere is notified once, if it may have changed meanwhile."""
        session, subscriptions = copy.session, self._endpoint.subscriptions
        assert session.revision
        context = Context(
            revision=session.revision.name,
            transport="http",
            principal=copy.principal,
            client=session.client,
            client_capabilities=session.capabilities,
        )
        new = await subscriptions.adopt(record.subscriptions, session.mailbox, context)
        position = None
        try:
            position = await self._store.position() if new else None
        finally:
            for key in filter(session.mailbox.__contains__, new):
                since = record.subscriptions[key] if isinstance(key, str) else record.position
                if since != position:
                    session.mailbox.mark(key)

    async def _watch(self) -> None:
        """The copies in use are checked after every change, and all of them now and then."""
        clock, mark = asyncio.get_running_loop().time, None
        wait = min(self._beat_seconds, _LONGEST_WAIT_SECONDS)
        next_round = clock() + wait
        while True:
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(next_round):
                        mark = await self._store.until_changed(mark)
                copies = [each for each in self._table if isinstance(each, _Copy)]
                if clock() < next_round:
                    copies = list(filter(self._table.is_in_use, copies))
                else:
                    next_round = clock() + wait
                await self._check(copies)
            except Exception as error:
                logger.warning(
                    "sessions are not following the other replicas: %s",
                    error,
                    exc_info=not isinstance(error, Overloaded),
                )
                mark = None
                await asyncio.sleep(_RETRY_SECONDS)

    async def _check(self, copies: Sequence[_Copy]) -> None:
        stamps = await self._store.stamps([copy.id for copy in copies])
        due, stale = [], []
        for copy in copies:
            if (stamp := stamps.get(copy.id)) is None:
                self._drop(copy)
            elif self._table.is_in_use(copy):
                if copy.version != stamp.version:
                    stale.append(copy)
                if self._is_due(stamp):
                    due.append(copy.id)
        # A plugin may fail on one session's URI, and that must not hold the others up.
        failures = await asyncio.gather(*map(self._update, stale), return_exceptions=True)
        if due:
            await self._store.renew(due, self._next_expiry())
        for failure in failures:
            if failure and not isinstance(failure, UnknownSession):
                raise failure

    def _drop(self, copy: _Copy) -> None:
        self._in_flight.cancel_session(copy.session)
        self._table.end(copy)

    def _is_due(self, stamp: SessionStamp) -> bool:
        return stamp.expires_at < self._next_expiry() - self._beat_seconds

    def _next_expiry(self) -> float:
        return time.time() + self._idle_seconds + 2 * self._beat_seconds


def _terms_of(session: Session) -> str:
    assert session.revision
    terms = {
        "revision": session.revision.name,
        "client": session.client and asdict(session.client),
        "capabilities": session.capabilities,
    }
    return encode(terms).decode()


def _settle(session: Session, stored: str) -> None:
    terms = orjson.loads(stored)
    session.revision = negotiate(terms["revision"])
    session.client = terms["client"] and ClientInfo(**terms["client"])
    session.capabilities = terms["capabilities"]


def _notice_in(stored: str) -> Notification | Response:
    message = orjson.loads(stored)
    if "cancelled" in message:
        return Notification(CANCELLED, {"requestId": message["cancelled"]})
    return Response(**message)
