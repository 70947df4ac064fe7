"""The Streamable HTTP transport.

`Accept` and `Content-Type` are never read, so that plain curl works.

What the two HTTP transports share: sessions, requests in flight, refusals and shutdown.

The HTTP+SSE transport of 2024-11-05: one stream carries all that the server says.

A client opens the stream, and posts its messages to the address in the first event.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from aiohttp import web
from aiohttp.typedefs import Handler

from mcp_endpoint.concurrency import first_of
from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import (
    BodyTimedOut,
    BodyTooLarge,
    BodyUnreadable,
    InvalidRequest,
    ProtocolError,
    UnknownSession,
    VerbRemoved,
)
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.jsonrpc import (
    Notification,
    Request,
    RequestId,
    Response,
    id_of,
    parse_json,
    read_message,
    refusal,
)
from mcp_endpoint.protocol.session import Channel, Session
from mcp_endpoint.protocol.validation import (
    SESSION_HEADER,
    VERSION_HEADER,
    Call,
    Headers,
    is_stateless,
    single_header,
)
from mcp_endpoint.transports.http.io import KEEP_ALIVE, Responder, event, read_body
from mcp_endpoint.transports.http.sessions import SessionEntry, SessionTable, Stream
from mcp_endpoint.transports.http.shared_sessions import SharedSessions
from mcp_endpoint.transports.in_flight import Answering, InFlight, outcome, reply_of
from mcp_endpoint.versions import STATELESS_REVISION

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
        self.lease: SessionEntry | None = None
        self._limits = limits
        self._request_id: RequestId | None = None

    async def read_json(self) -> Any:
        limits = self._limits
        body = await read_body(self.request, limits.message_bytes, limits.body_seconds)
        value = parse_json(body, limits)
        self._request_id = id_of(value)
        return value

    def join(self, lease: SessionEntry) -> None:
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

    def end_session(self, lease: SessionEntry) -> None:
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


async def deliver_notices(lease: SessionEntry, channel: Channel, responder: Responder) -> None:
    """Send a session's notices, until the session, the connection or the server ends."""
    await first_of(
        lease.session.mailbox.deliver(channel.notify),
        lease.ended.wait(),
        responder.hold(),
        channel.closing.wait(),
    )


_SESSION_PARAMETER = "sessionId"


def add_sse_routes(app: web.Application, host: Host, *, folder: str) -> None:
    inbox = app.router.add_resource(f"{folder}/message")
    transport = _SseTransport(host, inbox)
    inbox.add_route("POST", host.handler(transport.post))
    app.router.add_get(f"{folder}/sse", host.handler(transport.get), allow_head=False)


class _SseTransport:
    def __init__(self, host: Host, inbox: web.Resource) -> None:
        self._host = host
        self._inbox = inbox
        self._channels: dict[str, Channel] = {}

    async def get(self, exchange: Exchange) -> web.StreamResponse:
        """The session lasts as long as this connection."""
        host, channel, responder = self._host, exchange.channel, exchange.responder
        if host.endpoint.revisions.handshake is None:
            raise VerbRemoved(
                f"this server is pinned to MCP {STATELESS_REVISION}, without HTTP+SSE"
            )
        host.admit_stream(exchange.request)
        lease = host.sessions.add(channel.session, channel.principal)
        self._channels[lease.id] = channel
        try:
            with host.sessions.streaming(lease):
                address = self._inbox.url_for().with_query({_SESSION_PARAMETER: lease.id})
                await responder.write(event(str(address).encode(), b"endpoint"))
                await deliver_notices(lease, channel, responder)
        finally:
            del self._channels[lease.id]
            host.end_session(lease)
        return await responder.end()

    async def post(self, exchange: Exchange) -> web.StreamResponse:
        """A message that is refused outright is answered here, and any other on the stream."""
        value = await exchange.read_json()
        channel = self._channel_of(exchange)
        endpoint, in_flight = self._host.endpoint, self._host.in_flight
        if isinstance(value, list):
            agreed = channel.session.revision
            revision = endpoint.admission.admit_batch(value, exchange.headers, agreed)
            in_flight.forward(in_flight.start_batch(value, revision, channel), channel)
        elif isinstance(message := read_message(value), Request):
            call = endpoint.admit(message, exchange.headers)
            in_flight.forward(in_flight.start(call, channel), channel)
        else:
            in_flight.take_notice(message, channel.session)
        return exchange.responder.accepted()

    def _channel_of(self, exchange: Exchange) -> Channel:
        session_id = exchange.request.query.get(_SESSION_PARAMETER)
        if not session_id:
            raise InvalidRequest("post to the address that the stream's first event gave")
        channel = self._channels.get(session_id)
        if channel is None or channel.principal != exchange.channel.principal:
            hint = (
                " (HTTP+SSE needs sticky routing, and /mcp does not)" if self._host.shared else ""
            )
            raise UnknownSession(
                f"the session is unknown or has ended: open the stream again{hint}"
            )
        return channel


_LAST_EVENT_HEADER = "Last-Event-ID"


def add_routes(
    app: web.Application,
    endpoint: Endpoint,
    *,
    path: str = "/mcp",
    identify: Callable[[web.Request], object] = lambda request: None,
    admit_stream: Callable[[web.Request], None] = lambda request: None,
) -> None:
    """Serve the endpoint at `path`, and end its streams when the application shuts down.

    `sse` and `message`, beside `path`, serve the older HTTP+SSE transport.
    `identify` gives a request's principal. A session serves only requests whose principal
    equals that of its `initialize`. Run the application with `handler_cancellation=True`.
    `admit_stream` is called before a long-lived stream opens, and may raise `Overloaded`.
    """
    host = Host(endpoint, identify, admit_stream)
    transport = _StreamableHttp(host)
    app.router.add_post(path, host.handler(transport.post))
    app.router.add_get(path, host.handler(transport.get), allow_head=False)
    app.router.add_delete(path, host.handler(transport.delete))
    add_sse_routes(app, host, folder=path.rpartition("/")[0])
    app.on_shutdown.append(host.end_streams)
    app.on_cleanup.append(host.cancel_requests)
    if host.shared:
        app.cleanup_ctx.append(host.shared.watching)


class _StreamableHttp:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._endpoint = host.endpoint
        self._in_flight = host.in_flight
        self._sessions = host.sessions
        self._shared = host.shared

    async def post(self, exchange: Exchange) -> web.StreamResponse:
        value = await exchange.read_json()
        if isinstance(value, list):
            return await self._serve_batch(value, exchange)
        message = read_message(value)
        if isinstance(message, Request):
            return await self._serve_request(message, exchange)
        return await self._take_notice(message, exchange)

    async def get(self, exchange: Exchange) -> web.StreamResponse:
        """A session's standing stream, or the rest of the stream that `Last-Event-ID` names."""
        lease = await self._require_session(exchange, "GET", "POST subscriptions/listen")
        self._host.admit_stream(exchange.request)
        responder = exchange.responder
        last_event_id = single_header(exchange.headers, _LAST_EVENT_HEADER)
        found = lease.streams.find(last_event_id) if last_event_id else None
        with self._sessions.streaming(lease):
            if self._shared:  # Only from now on is it told of what other replicas do to it.
                await self._shared.find(lease.id, lease.principal)
            if found:
                stream, after = found
                missed_nothing = await stream.resume(responder, after)
            else:
                stream = await self._open_standing_stream(lease, responder)
                missed_nothing = not last_event_id
            if not stream.is_standing:
                return await stream.carry(responder)
            if not missed_nothing:
                lease.session.mailbox.mark_all()
            await deliver_notices(lease, exchange.channel.sending_by(stream.send), responder)
        return await responder.end()

    async def delete(self, exchange: Exchange) -> web.StreamResponse:
        lease = await self._require_session(exchange, "DELETE", "there is no session to end")
        if self._shared:
            await self._shared.end(lease)
        self._host.end_session(lease)
        return web.Response(status=204)

    async def _serve_request(self, request: Request, exchange: Exchange) -> web.StreamResponse:
        call = self._endpoint.admit(request, exchange.headers)
        if request.method == "subscriptions/listen":
            self._host.admit_stream(exchange.request)
        era = call.revision.era
        if era.has_sessions:
            if request.method == "initialize":
                return await self._open_session(call, exchange)
            await self._resume_session(exchange)
        if era.disconnect_cancels:  # aiohttp cancels this task when the connection is lost.
            reply = await self._endpoint.answer(call, exchange.channel)
            return await exchange.responder.finish(reply)
        return await _answer(exchange, partial(self._in_flight.start, call))

    async def _serve_batch(
        self, members: Sequence[object], exchange: Exchange
    ) -> web.StreamResponse:
        if self._in_session_era(exchange):
            await self._resume_session(exchange)
        channel = exchange.channel
        revision = self._endpoint.admission.admit_batch(
            members, exchange.headers, channel.session.revision
        )
        if self._shared and exchange.lease:
            for notice in _notices_among(members):
                await self._shared.pass_on(exchange.lease, notice)
        start = partial(self._in_flight.start_batch, members, revision)
        if any(map(_is_request, members)):
            return await _answer(exchange, start)
        refusals = await outcome(start(channel))
        return (
            await exchange.responder.finish(refusals) if refusals else exchange.responder.accepted()
        )

    async def _take_notice(
        self, message: Notification | Response, exchange: Exchange
    ) -> web.StreamResponse:
        stateless = isinstance(message, Notification) and is_stateless(
            message.method, message.params
        )
        if not stateless and self._in_session_era(exchange):
            await self._resume_session(exchange)
            if self._shared and exchange.lease:
                await self._shared.pass_on(exchange.lease, message)
            self._in_flight.take_notice(message, exchange.channel.session)
        return exchange.responder.accepted()

    async def _open_session(self, call: Call, exchange: Exchange) -> web.StreamResponse:
        channel = exchange.channel
        reply = await self._endpoint.answer(call, channel)
        if channel.session.revision is not None:
            exchange.join(
                await self._shared.open(channel.session, channel.principal)
                if self._shared
                else self._sessions.add(channel.session, channel.principal)
            )
        return await exchange.responder.finish(reply)

    async def _open_standing_stream(self, lease: SessionEntry, responder: Responder) -> Stream:
        stream = Stream(lease.streams, responder, primes=_polls(lease), is_standing=True)
        await responder.write(KEEP_ALIVE)
        catalogue = self._endpoint.catalogue
        if catalogue.changing_lists or catalogue.has_topics:  # Otherwise there is nothing to miss.
            await stream.open()
        return stream

    async def _resume_session(self, exchange: Exchange) -> None:
        """Without the header, a request keeps the blank session that it began with."""
        session_id = single_header(exchange.headers, SESSION_HEADER)
        if session_id:
            principal = exchange.channel.principal
            exchange.join(
                await self._shared.find(session_id, principal)
                if self._shared
                else self._sessions.find(session_id, principal)
            )

    async def _require_session(self, exchange: Exchange, verb: str, instead: str) -> SessionEntry:
        if not self._in_session_era(exchange):
            raise VerbRemoved(f"{verb} was removed in MCP {STATELESS_REVISION}: {instead}")
        self._endpoint.admission.announced(exchange.headers)
        await self._resume_session(exchange)
        if exchange.lease is None:
            raise InvalidRequest(f"{verb} needs the {SESSION_HEADER} header that initialize gave")
        return exchange.lease

    def _in_session_era(self, exchange: Exchange) -> bool:
        """For what has no body to declare its era, the pin and the version header decide."""
        marked_stateless = STATELESS_REVISION in exchange.headers(VERSION_HEADER)
        return self._endpoint.revisions.handshake is not None and not marked_stateless


async def _answer(exchange: Exchange, start: Callable[[Channel], Answering]) -> web.StreamResponse:
    """Run a handshake request, which a lost connection does not cancel."""
    channel, responder, lease = exchange.channel, exchange.responder, exchange.lease
    if lease is None:
        return await responder.finish(await outcome(start(channel)))
    stream = Stream(lease.streams, responder, primes=_polls(lease))
    channel.send, channel.release_connection = stream.send, stream.release_connection
    start(channel).add_done_callback(lambda answering: stream.conclude(reply_of(answering)))
    return await stream.carry(responder)


def _polls(lease: SessionEntry) -> bool:
    revision = lease.session.revision
    return revision is not None and revision.has("stream polling")


def _notices_among(members: Sequence[object]) -> list[Notification | Response]:
    notices = []
    for member in members:
        with suppress(InvalidRequest):  # The batch's own answer refuses it.
            if not isinstance(message := read_message(member), Request):
                notices.append(message)
    return notices


def _is_request(member: object) -> bool:
    return isinstance(member, dict) and "method" in member and "id" in member
