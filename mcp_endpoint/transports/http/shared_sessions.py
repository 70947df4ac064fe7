"""Sessions shared between replicas, so that Streamable HTTP needs no sticky routing.

The `SessionStore` is the source of truth. Each replica caches the sessions that it serves, and
checks the cached version against the store on every request.
"""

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
from mcp_endpoint.concurrency import cancel_and_wait
from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import BodyTooLarge, Overloaded, UnknownSession
from mcp_endpoint.protocol.jsonrpc import Notification, Response, encode, is_valid_id
from mcp_endpoint.protocol.session import Session, SessionRecord, SessionStamp, SessionStore
from mcp_endpoint.transports.http.resumability import SessionStreams
from mcp_endpoint.transports.http.sessions import (
    SessionEntry,
    SessionTable,
    new_session_id,
    unknown_session_error,
)
from mcp_endpoint.transports.in_flight import CANCELLED, InFlightRequests
from mcp_endpoint.versions import negotiate

logger = logging.getLogger(__name__)

MESSAGE_BYTES = 256 * 1024
"""The maximum size of a client's response that can be relayed to another replica."""

_SESSION_ID = re.compile("[0-9a-f]{32}")
_RENEWALS_PER_TIMEOUT = 20
_MAX_CHECK_INTERVAL_SECONDS = 30
_RETRY_SECONDS = 1


@dataclass(slots=True, eq=False)
class _CachedSession(SessionEntry):
    """This replica's cached copy of a stored session, as of `version`."""

    version: int = 0
    refresh_lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class SharedSessions:
    """Opens and finds sessions in a `SessionStore`, and keeps the cached copies up to date.

    To limit writes, a session in use is renewed at most once per renewal interval. A session may
    therefore outlast its idle timeout by up to two intervals.
    """

    def __init__(
        self,
        store: SessionStore,
        table: SessionTable,
        endpoint: Endpoint,
        in_flight: InFlightRequests,
    ) -> None:
        self._store = store
        self._table = table
        self._endpoint = endpoint
        self._in_flight = in_flight
        self._idle_seconds = endpoint.limits.session_idle_seconds.value
        self._renewal_seconds = self._idle_seconds / _RENEWALS_PER_TIMEOUT

    async def open(self, session: Session, principal: object) -> SessionEntry:
        """Store a new session. If that fails, as with `Overloaded`, end the session."""
        session_id, owner = new_session_id(), self._endpoint.owner_of(principal)
        try:
            await self._store.open(
                session_id, owner, _serialize_negotiated(session), self._next_expiry()
            )
        except BaseException:
            session.end()
            raise
        return self._cache(session_id, principal, session, version=1)

    async def find(self, session_id: str, principal: object) -> SessionEntry:
        """Return the principal's session, refreshing the cached copy if it is stale.

        Raises `UnknownSession` only if the store says so, and `Overloaded` for a transient failure.
        """
        summaries = await self._store.stamps(
            [session_id] if _SESSION_ID.fullmatch(session_id) else []
        )
        summary = summaries.get(session_id)
        if summary is None or summary.owner != self._endpoint.owner_of(principal):
            raise unknown_session_error()
        if self._needs_renewal(summary):
            with suppress(Overloaded):  # The next request tries again.
                await self._store.renew([session_id], self._next_expiry())
        cached = self._table.get(session_id)
        if not isinstance(cached, _CachedSession):
            cached = self._cache(session_id, principal, Session(), version=0)
        self._table.touch(cached)
        if cached.version != summary.version:
            await self._refresh(cached)
        if cached.ended.is_set():
            raise Overloaded("the session was evicted from this replica's cache: retry")
        return cached

    async def end(self, entry: SessionEntry) -> None:
        await self._store.end(entry.id)

    async def relay(self, entry: SessionEntry, message: Notification | Response) -> None:
        """Relay a response or cancellation through the store, unless its request is local."""
        session = entry.session
        if isinstance(message, Response):
            if message.id is not None and not session.has_pending_request(message.id):
                await self._relay_response(entry, message)
        elif message.method == CANCELLED:
            cancelled_id = message.params.get("requestId")
            if is_valid_id(cancelled_id) and not self._in_flight.is_running(session, cancelled_id):
                await self._store_message(entry, {"cancelled": cancelled_id})

    async def run_sync(self, app: web.Application) -> AsyncIterator[None]:
        """Keep the cache in sync while the application runs. Add this to `cleanup_ctx`."""
        sync_task = asyncio.create_task(self._sync_forever())
        yield
        await cancel_and_wait(sync_task)

    async def _relay_response(self, entry: SessionEntry, response: Response) -> None:
        try:
            await self._store_message(entry, response)
        except BodyTooLarge as error:  # Relay the error, or the handler waits until its timeout.
            await self._store_message(entry, Response(response.id, None, error.message))
            raise

    async def _store_message(self, entry: SessionEntry, message: object) -> None:
        if len(encoded := encode(message)) > MESSAGE_BYTES:
            raise BodyTooLarge(
                f"a message over {MESSAGE_BYTES:,} bytes must reach the replica that has its "
                "request: use sticky routing"
            )
        await self._store.amend(entry.id, "message", encoded.decode())

    def _cache(
        self, session_id: str, principal: object, session: Session, version: int
    ) -> _CachedSession:
        session.store_update = partial(self._store.amend, session_id)
        # Start at a random number, so that event and request ids differ between cached copies.
        session.requests_sent = first_id = secrets.randbits(56)
        streams = SessionStreams(self._table.replay, count=first_id, is_shared=True)
        cached = _CachedSession(session_id, principal, session, streams, 0, version=version)
        self._table.cache(cached)
        return cached

    async def _refresh(self, cached: _CachedSession) -> None:
        """Reload a cached session, and handle its relayed messages. Raises `UnknownSession`."""
        async with cached.refresh_lock:
            record = await self._store.load(cached.id, cached.version)
            if record is None:
                self._evict(cached)
                raise unknown_session_error()
            if record.version == cached.version:
                return
            if not cached.version:
                _restore_negotiated(cached.session, record.negotiated)
            cached.session.log_level = cast(LogLevel | None, record.log_level)
            await self._sync_subscriptions(cached, record)
            for message in record.messages if cached.version else ():
                self._in_flight.handle_one_way(_parse_relayed_message(message), cached.session)
            cached.version = record.version

    async def _sync_subscriptions(self, cached: _CachedSession, record: SessionRecord) -> None:
        """Add other replicas' subscriptions, and notify any that may have missed a change."""
        session, subscriptions = cached.session, self._endpoint.subscriptions
        assert session.revision
        context = Context(
            revision=session.revision.name,
            transport="http",
            principal=cached.principal,
            client=session.client,
            client_capabilities=session.capabilities,
        )
        new_keys = await subscriptions.synchronize(
            record.subscriptions, session.notifications, context
        )
        position = None
        try:
            position = await self._store.position() if new_keys else None
        finally:
            for key in filter(session.notifications.__contains__, new_keys):
                since = record.subscriptions[key] if isinstance(key, str) else record.position
                if since != position:
                    session.notifications.trigger(key)

    async def _sync_forever(self) -> None:
        """Check the sessions in use after every change, and all cached sessions periodically."""
        clock, mark = asyncio.get_running_loop().time, None
        interval = min(self._renewal_seconds, _MAX_CHECK_INTERVAL_SECONDS)
        next_full_check = clock() + interval
        while True:
            try:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(next_full_check):
                        mark = await self._store.until_changed(mark)
                cached_sessions = [
                    entry for entry in self._table if isinstance(entry, _CachedSession)
                ]
                if clock() < next_full_check:
                    cached_sessions = list(filter(self._table.is_in_use, cached_sessions))
                else:
                    next_full_check = clock() + interval
                await self._sync(cached_sessions)
            except Exception as error:
                logger.warning(
                    "could not sync MCP sessions with the other replicas, retrying: %s",
                    error,
                    exc_info=not isinstance(error, Overloaded),
                )
                mark = None
                await asyncio.sleep(_RETRY_SECONDS)

    async def _sync(self, cached_sessions: Sequence[_CachedSession]) -> None:
        summaries = await self._store.stamps([cached.id for cached in cached_sessions])
        due, stale = [], []
        for cached in cached_sessions:
            if (summary := summaries.get(cached.id)) is None:
                self._evict(cached)
            elif self._table.is_in_use(cached):
                if cached.version != summary.version:
                    stale.append(cached)
                if self._needs_renewal(summary):
                    due.append(cached.id)
        # A plugin may fail on one session's URI, and that must not block the other sessions.
        errors = await asyncio.gather(*map(self._refresh, stale), return_exceptions=True)
        if due:
            await self._store.renew(due, self._next_expiry())
        for error in errors:
            if error and not isinstance(error, UnknownSession):
                raise error

    def _evict(self, cached: _CachedSession) -> None:
        self._in_flight.cancel_session(cached.session)
        self._table.end(cached)

    def _needs_renewal(self, summary: SessionStamp) -> bool:
        return summary.expires_at < self._next_expiry() - self._renewal_seconds

    def _next_expiry(self) -> float:
        return time.time() + self._idle_seconds + 2 * self._renewal_seconds


def _serialize_negotiated(session: Session) -> str:
    assert session.revision
    negotiated = {
        "revision": session.revision.name,
        "client": session.client and asdict(session.client),
        "capabilities": session.capabilities,
    }
    return encode(negotiated).decode()


def _restore_negotiated(session: Session, stored: str) -> None:
    negotiated = orjson.loads(stored)
    session.revision = negotiate(negotiated["revision"])
    session.client = negotiated["client"] and ClientInfo(**negotiated["client"])
    session.capabilities = negotiated["capabilities"]


def _parse_relayed_message(stored: str) -> Notification | Response:
    message = orjson.loads(stored)
    if "cancelled" in message:
        return Notification(CANCELLED, {"requestId": message["cancelled"]})
    return Response(**message)
