"""What the two HTTP transports share: sessions, requests in flight, refusals and shutdown."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import (
    BodyTimedOut,
    BodyTooLarge,
    BodyUnreadable,
    ProtocolError,
    VerbRemoved,
)
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.headers import SESSION_HEADER, Headers
from mcp_endpoint.protocol.json_input import parse_json
from mcp_endpoint.protocol.messages import RequestId, id_of, refusal
from mcp_endpoint.protocol.session import Channel, Session
from mcp_endpoint.racing import first_of
from mcp_endpoint.transports.http.body import read_body
from mcp_endpoint.transports.http.sessions import Lease, SessionTable
from mcp_endpoint.transports.http.shared_sessions import SharedSessions
from mcp_endpoint.transports.http.stream import Responder
from mcp_endpoint.transports.in_flight import InFlight

_SHUTDOWN_GRACE_SECONDS = 1.0


class Exchange:
    """One HTTP request: who sent it, in which session, and the response so far."""

    def __init__(
        self, request: web.Request, channel: Channel, responder: Responder, limits: Limits
    ) -> None:
        self.request = request
        self.headers: Headers = lambda name: request.headers.getall(name, ())
        self.channel = channel
        self.responder = responder
        self.lease: Lease | None = None
        self._limits = limits
        self._request_id: RequestId | None = None

    async def read_json(self) -> Any:
        limits = self._limits
        body = await read_body(self.request, limits.message_bytes, limits.body_seconds)
        value = parse_json(body, limits)
        self._request_id = id_of(value)
        return value

    def join(self, lease: Lease) -> None:
        self.lease = lease
        self.channel.session = lease.session
        self.responder.headers[SESSION_HEADER] = lease.id

    async def refuse(self, error: ProtocolError) -> web.StreamResponse:
        response = await self.responder.finish(refusal(error, self._request_id))
        if isinstance(error, VerbRemoved):
            response.headers["Allow"] = "POST"
        elif isinstance(error, BodyTooLarge | BodyTimedOut | BodyUnreadable):
            response.force_close()  # The rest of the body is still on its way.
        return response


class Host:
    def __init__(
        self,
        endpoint: Endpoint,
        identify: Callable[[web.Request], object],
        admit_stream: Callable[[web.Request], None],
    ) -> None:
        self.endpoint = endpoint
        self.admit_stream = admit_stream
        self.in_flight = InFlight(endpoint, endpoint.limits.handshake_requests)
        self.sessions = SessionTable(endpoint.limits, self.in_flight.is_busy)
        self.shared: SharedSessions | None = None
        if (store := endpoint.session_store) is not None:
            self.shared = SharedSessions(store, self.sessions, endpoint, self.in_flight)
        self._identify = identify
        self._streaming: set[Responder] = set()
        self._closing = asyncio.Event()

    def handler(self, serve: Callable[[Exchange], Awaitable[web.StreamResponse]]) -> Handler:
        """For aiohttp's router. A `ProtocolError` from `serve` becomes the response."""
        limits = self.endpoint.limits

        async def handle(request: web.Request) -> web.StreamResponse:
            responder = Responder(request, limits.send_seconds.value, self._streaming)
            principal = self._identify(request)
            channel = Channel("http", principal, Session(), responder.send, self._closing)
            exchange = Exchange(request, channel, responder, limits)
            try:
                return await serve(exchange)
            except ProtocolError as error:
                return await exchange.refuse(error)
            finally:
                responder.close()
                if exchange.lease:
                    self.sessions.touch(exchange.lease)

        return handle

    def end_session(self, lease: Lease) -> None:
        self.in_flight.cancel_session(lease.session)
        self.sessions.end(lease)

    async def end_streams(self, app: web.Application) -> None:
        """Streams that only wait end at once. A streamed request gets a moment to finish."""
        self._closing.set()
        self.sessions.end_all()
        asyncio.get_running_loop().call_later(_SHUTDOWN_GRACE_SECONDS, self._disconnect_streams)

    async def cancel_requests(self, app: web.Application) -> None:
        await self.in_flight.close()

    def _disconnect_streams(self) -> None:
        for responder in list(self._streaming):
            responder.disconnect()


async def deliver_notices(lease: Lease, channel: Channel, responder: Responder) -> None:
    """Send a session's notices, until the session, the connection or the server ends."""
    await first_of(
        lease.session.mailbox.deliver(channel.notify),
        lease.ended.wait(),
        responder.hold(),
        channel.closing.wait(),
    )
