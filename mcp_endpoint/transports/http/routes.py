"""The aiohttp routes of the Streamable HTTP transport and the deprecated HTTP+SSE transport.

`Accept` and `Content-Type` are never checked, so that plain curl works.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlencode

from aiohttp import web
from aiohttp.typedefs import Handler

from mcp_endpoint.api.entries import Tool
from mcp_endpoint.concurrency import first_of
from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import (
    BodyTimedOut,
    BodyTooLarge,
    BodyUnreadable,
    HttpMethodNotAllowed,
    InvalidRequest,
    ProtocolError,
    UnknownSession,
)
from mcp_endpoint.limits import Limits
from mcp_endpoint.protocol.jsonrpc import (
    Notification,
    Request,
    RequestId,
    Response,
    error_response,
    get_request_id,
    parse_json,
    parse_message,
)
from mcp_endpoint.protocol.session import Session, TransportChannel
from mcp_endpoint.protocol.validation import (
    SESSION_HEADER,
    VERSION_HEADER,
    Headers,
    ValidatedRequest,
    get_single_header,
    is_stateless,
)
from mcp_endpoint.transports.http.io import KEEP_ALIVE, ResponseWriter, format_event, read_body
from mcp_endpoint.transports.http.plain_json import add_plain_json_routes
from mcp_endpoint.transports.http.resumability import ResumableStream
from mcp_endpoint.transports.http.sessions import SessionEntry, SessionTable
from mcp_endpoint.transports.http.shared_sessions import SharedSessions
from mcp_endpoint.transports.in_flight import (
    InFlightRequests,
    ResponseTask,
    get_response,
    wait_for_response,
)
from mcp_endpoint.versions import STATELESS_REVISION, is_stateless_version

_SHUTDOWN_GRACE_SECONDS = 1.0
_SESSION_PARAMETER = "sessionId"
_LAST_EVENT_HEADER = "Last-Event-ID"

ToolCallChallenge = Callable[[web.Request, Tool], web.Response | None]


def add_routes(
    app: web.Application,
    endpoint: Endpoint,
    *,
    path: str = "/mcp",
    identify: Callable[[web.Request], object] = lambda request: None,
    admit_stream: Callable[[web.Request], None] = lambda request: None,
    challenge_tool_call: ToolCallChallenge = lambda request, tool: None,
    relative_message_url: bool = False,
    plain_json: bool = False,
) -> None:
    """Serve the endpoint at `path`, and end its streams when the application shuts down.

    `sse` and `message`, beside `path`, serve the older HTTP+SSE transport.
    `identify` returns a request's principal. A session serves only requests whose principal
    equals that of its `initialize`. Run the application with `handler_cancellation=True`.
    `admit_stream` is called before a long-lived stream opens, and may raise `Overloaded`.
    `challenge_tool_call` may answer a tool call with an HTTP response, such as OAuth's 403 for too
    little scope. It is not called for a batch, so a handler must still check its caller.
    `relative_message_url` makes HTTP+SSE work behind a proxy that removes a prefix from the path.
    `plain_json` also serves `/tools` and `/resources`, without JSON-RPC.
    """
    state = _HttpState(endpoint, identify, admit_stream, challenge_tool_call)
    transport = _StreamableHttpTransport(state)
    app.router.add_post(path, state.make_handler(transport.post))
    app.router.add_get(path, state.make_handler(transport.get), allow_head=False)
    app.router.add_delete(path, state.make_handler(transport.delete))
    _add_sse_routes(app, state, prefix=path.rpartition("/")[0], is_relative=relative_message_url)
    if plain_json:
        add_plain_json_routes(app, endpoint, identify, state.closing)
    app.on_shutdown.append(state.end_streams)
    app.on_cleanup.append(state.cancel_requests)
    if state.shared_sessions:
        app.cleanup_ctx.append(state.shared_sessions.run_sync)


class _Exchange:
    """One HTTP request, with its caller, its session and its response writer."""

    def __init__(
        self,
        request: web.Request,
        channel: TransportChannel,
        writer: ResponseWriter,
        limits: Limits,
    ) -> None:
        self.request = request
        self.headers: Headers = lambda name: request.headers.getall(name, ())
        self.channel = channel
        self.writer = writer
        self.session_entry: SessionEntry | None = None
        self._limits = limits
        self._request_id: RequestId | None = None

    async def read_json(self) -> Any:
        limits = self._limits
        body = await read_body(self.request, limits.message_bytes, limits.body_seconds)
        value = parse_json(body, limits)
        self._request_id = get_request_id(value)
        return value

    def attach_session(self, entry: SessionEntry) -> None:
        self.session_entry = entry
        self.channel.session = entry.session
        self.writer.headers[SESSION_HEADER] = entry.id

    async def reject(self, error: ProtocolError) -> web.StreamResponse:
        response = await self.writer.finish(error_response(error, self._request_id))
        if isinstance(error, HttpMethodNotAllowed):
            response.headers["Allow"] = "POST"
        elif isinstance(error, BodyTooLarge | BodyTimedOut | BodyUnreadable):
            response.force_close()  # The rest of the body has not been read.
        return response


class _HttpState:
    """The state that both HTTP transports share: sessions, in-flight requests and open streams."""

    def __init__(
        self,
        endpoint: Endpoint,
        identify: Callable[[web.Request], object],
        admit_stream: Callable[[web.Request], None],
        challenge_tool_call: ToolCallChallenge,
    ) -> None:
        self.endpoint = endpoint
        self.admit_stream = admit_stream
        self.in_flight = InFlightRequests(endpoint, endpoint.limits.handshake_requests)
        self.sessions = SessionTable(endpoint.limits, self.in_flight.is_busy)
        self.shared_sessions: SharedSessions | None = None
        if (store := endpoint.session_store) is not None:
            self.shared_sessions = SharedSessions(store, self.sessions, endpoint, self.in_flight)
        self._identify = identify
        self._challenge_tool_call = challenge_tool_call
        self._streaming: set[ResponseWriter] = set()
        self.closing = asyncio.Event()

    def make_handler(self, serve: Callable[[_Exchange], Awaitable[web.StreamResponse]]) -> Handler:
        """Wrap `serve` as an aiohttp handler that turns a `ProtocolError` into a response."""
        limits = self.endpoint.limits

        async def handle(request: web.Request) -> web.StreamResponse:
            writer = ResponseWriter(request, limits.send_seconds.value, self._streaming)
            principal = self._identify(request)
            channel = TransportChannel("http", principal, Session(), writer.send, self.closing)
            exchange = _Exchange(request, channel, writer, limits)
            try:
                return await serve(exchange)
            except ProtocolError as error:
                return await exchange.reject(error)
            finally:
                writer.close()
                if exchange.session_entry:
                    self.sessions.touch(exchange.session_entry)

        return handle

    def challenge(self, request: Request, exchange: _Exchange) -> web.Response | None:
        name = request.params.get("name") if request.method == "tools/call" else None
        tool = self.endpoint.catalogue.tools.find(name) if isinstance(name, str) else None
        return None if tool is None else self._challenge_tool_call(exchange.request, tool)

    def end_session(self, entry: SessionEntry) -> None:
        self.in_flight.cancel_session(entry.session)
        self.sessions.end(entry)

    async def end_streams(self, app: web.Application) -> None:
        """End idle streams at once, and give streaming requests a grace period to finish."""
        self.closing.set()
        self.sessions.end_all()
        asyncio.get_running_loop().call_later(_SHUTDOWN_GRACE_SECONDS, self._disconnect_streams)

    async def cancel_requests(self, app: web.Application) -> None:
        await self.in_flight.close()

    def _disconnect_streams(self) -> None:
        for writer in list(self._streaming):
            writer.disconnect()


async def _deliver_notifications(
    entry: SessionEntry, channel: TransportChannel, writer: ResponseWriter
) -> None:
    """Send a session's notifications until the session, the connection or the server ends."""
    await first_of(
        entry.session.notifications.deliver(channel.notify),
        entry.ended.wait(),
        writer.wait_until_released(),
        channel.closing.wait(),
    )


class _StreamableHttpTransport:
    """The Streamable HTTP transport: POST in both eras, and GET and DELETE for sessions."""

    def __init__(self, state: _HttpState) -> None:
        self._state = state
        self._endpoint = state.endpoint
        self._in_flight = state.in_flight
        self._sessions = state.sessions
        self._shared = state.shared_sessions

    async def post(self, exchange: _Exchange) -> web.StreamResponse:
        value = await exchange.read_json()
        if isinstance(value, list):
            return await self._serve_batch(value, exchange)
        message = parse_message(value)
        if isinstance(message, Request):
            return await self._serve_request(message, exchange)
        return await self._serve_one_way(message, exchange)

    async def get(self, exchange: _Exchange) -> web.StreamResponse:
        """Open a session's standalone stream, or resume the stream named by `Last-Event-ID`."""
        entry = await self._require_session(exchange, "GET", "POST subscriptions/listen")
        self._state.admit_stream(exchange.request)
        writer = exchange.writer
        last_event_id = get_single_header(exchange.headers, _LAST_EVENT_HEADER)
        resume_point = entry.streams.find(last_event_id) if last_event_id else None
        with self._sessions.streaming(entry):
            if self._shared:  # Refresh: only sessions in use are synced in the background.
                await self._shared.find(entry.id, entry.principal)
            if resume_point:
                stream, after = resume_point
                missed_nothing = await stream.resume(writer, after)
            else:
                stream = await self._open_standalone_stream(entry, writer)
                missed_nothing = not last_event_id
            if not stream.is_standalone:
                return await stream.serve_connection(writer)
            if not missed_nothing:
                entry.session.notifications.trigger_all()
            await _deliver_notifications(entry, exchange.channel.with_sender(stream.send), writer)
        return await writer.end()

    async def delete(self, exchange: _Exchange) -> web.StreamResponse:
        entry = await self._require_session(exchange, "DELETE", "there is no session to end")
        if self._shared:
            await self._shared.end(entry)
        self._state.end_session(entry)
        return web.Response(status=204)

    async def _serve_request(self, request: Request, exchange: _Exchange) -> web.StreamResponse:
        call = self._endpoint.validate(request, exchange.headers)
        if (challenge := self._state.challenge(request, exchange)) is not None:
            return challenge
        if request.method == "subscriptions/listen":
            self._state.admit_stream(exchange.request)
        era = call.revision.era
        if era.has_sessions:
            if request.method == "initialize":
                return await self._open_session(call, exchange)
            await self._load_session(exchange)
        if era.disconnect_cancels:  # aiohttp cancels this task when the connection is lost.
            response = await self._endpoint.answer(call, exchange.channel)
            return await exchange.writer.finish(response)
        return await _serve_resumable(exchange, partial(self._in_flight.start, call))

    async def _serve_batch(
        self, members: Sequence[object], exchange: _Exchange
    ) -> web.StreamResponse:
        if self._in_session_era(exchange):
            await self._load_session(exchange)
        channel = exchange.channel
        revision = self._endpoint.validator.validate_batch(
            members, exchange.headers, channel.session.revision
        )
        if self._shared and exchange.session_entry:
            for message in _one_way_messages(members):
                await self._shared.relay(exchange.session_entry, message)
        start = partial(self._in_flight.start_batch, members, revision)
        if any(map(_is_request, members)):
            return await _serve_resumable(exchange, start)
        errors = await wait_for_response(start(channel))
        return await exchange.writer.finish(errors) if errors else exchange.writer.accepted()

    async def _serve_one_way(
        self, message: Notification | Response, exchange: _Exchange
    ) -> web.StreamResponse:
        stateless = isinstance(message, Notification) and is_stateless(
            message.method, message.params
        )
        if not stateless and self._in_session_era(exchange):
            await self._load_session(exchange)
            if self._shared and exchange.session_entry:
                await self._shared.relay(exchange.session_entry, message)
            self._in_flight.handle_one_way(message, exchange.channel.session)
        return exchange.writer.accepted()

    async def _open_session(
        self, call: ValidatedRequest, exchange: _Exchange
    ) -> web.StreamResponse:
        channel = exchange.channel
        response = await self._endpoint.answer(call, channel)
        if channel.session.revision is not None:
            exchange.attach_session(
                await self._shared.open(channel.session, channel.principal)
                if self._shared
                else self._sessions.add(channel.session, channel.principal)
            )
        return await exchange.writer.finish(response)

    async def _open_standalone_stream(
        self, entry: SessionEntry, writer: ResponseWriter
    ) -> ResumableStream:
        stream = ResumableStream(
            entry.streams, writer, send_priming=_supports_priming(entry), is_standalone=True
        )
        await writer.write(KEEP_ALIVE)
        catalogue = self._endpoint.catalogue
        if catalogue.changing_lists or catalogue.has_topics:  # Otherwise there is nothing to miss.
            await stream.prime()
        return stream

    async def _load_session(self, exchange: _Exchange) -> None:
        """Attach the session named by `Mcp-Session-Id`. Without it, the session stays empty."""
        session_id = get_single_header(exchange.headers, SESSION_HEADER)
        if session_id:
            principal = exchange.channel.principal
            exchange.attach_session(
                await self._shared.find(session_id, principal)
                if self._shared
                else self._sessions.find(session_id, principal)
            )

    async def _require_session(
        self, exchange: _Exchange, http_method: str, hint: str
    ) -> SessionEntry:
        if not self._in_session_era(exchange):
            raise HttpMethodNotAllowed(
                f"{http_method} was removed in MCP {STATELESS_REVISION}: {hint}"
            )
        self._endpoint.validator.parse_version_header(exchange.headers)
        await self._load_session(exchange)
        if exchange.session_entry is None:
            raise InvalidRequest(
                f"{http_method} needs the {SESSION_HEADER} header that initialize returned"
            )
        return exchange.session_entry

    def _in_session_era(self, exchange: _Exchange) -> bool:
        """Decide the era by the pin and the version header, for input that declares none."""
        marked_stateless = any(map(is_stateless_version, exchange.headers(VERSION_HEADER)))
        return self._endpoint.revisions.handshake is not None and not marked_stateless


async def _serve_resumable(
    exchange: _Exchange, start: Callable[[TransportChannel], ResponseTask]
) -> web.StreamResponse:
    """Serve a handshake-era request, which a lost connection does not cancel."""
    channel, writer, entry = exchange.channel, exchange.writer, exchange.session_entry
    if entry is None:
        return await writer.finish(await wait_for_response(start(channel)))
    stream = ResumableStream(entry.streams, writer, send_priming=_supports_priming(entry))
    channel.send, channel.release_connection = stream.send, stream.release_connection
    start(channel).add_done_callback(
        lambda response_task: stream.finish(get_response(response_task))
    )
    return await stream.serve_connection(writer)


def _supports_priming(entry: SessionEntry) -> bool:
    revision = entry.session.revision
    return revision is not None and revision.has("stream polling")


def _one_way_messages(members: Sequence[object]) -> list[Notification | Response]:
    messages = []
    for member in members:
        with suppress(InvalidRequest):  # The batch's response reports an invalid member.
            if not isinstance(message := parse_message(member), Request):
                messages.append(message)
    return messages


def _is_request(member: object) -> bool:
    return isinstance(member, dict) and "method" in member and "id" in member


def _add_sse_routes(
    app: web.Application, state: _HttpState, *, prefix: str, is_relative: bool
) -> None:
    transport = _SseTransport(state, "message" if is_relative else f"{prefix}/message")
    app.router.add_post(f"{prefix}/message", state.make_handler(transport.post))
    app.router.add_get(f"{prefix}/sse", state.make_handler(transport.get), allow_head=False)


class _SseTransport:
    """The deprecated HTTP+SSE transport of 2024-11-05, with one stream for all server messages.

    A client opens the stream, and posts its messages to the URL in the first event.
    """

    def __init__(self, state: _HttpState, message_url: str) -> None:
        self._state = state
        self._message_url = message_url
        self._channels: dict[str, TransportChannel] = {}

    async def get(self, exchange: _Exchange) -> web.StreamResponse:
        """Open the event stream, and a session that lasts as long as its connection."""
        state, channel, writer = self._state, exchange.channel, exchange.writer
        if state.endpoint.revisions.handshake is None:
            raise HttpMethodNotAllowed(
                f"this server is pinned to MCP {STATELESS_REVISION}, without HTTP+SSE"
            )
        state.admit_stream(exchange.request)
        entry = state.sessions.add(channel.session, channel.principal)
        self._channels[entry.id] = channel
        try:
            with state.sessions.streaming(entry):
                url = f"{self._message_url}?{urlencode({_SESSION_PARAMETER: entry.id})}"
                await writer.write(format_event(url.encode(), b"endpoint"))
                await _deliver_notifications(entry, channel, writer)
        finally:
            del self._channels[entry.id]
            state.end_session(entry)
        return await writer.end()

    async def post(self, exchange: _Exchange) -> web.StreamResponse:
        """Accept a message. Validation errors are returned here, and responses on the stream."""
        value = await exchange.read_json()
        channel = self._find_channel(exchange)
        endpoint, in_flight = self._state.endpoint, self._state.in_flight
        if isinstance(value, list):
            negotiated = channel.session.revision
            revision = endpoint.validator.validate_batch(value, exchange.headers, negotiated)
            in_flight.forward(in_flight.start_batch(value, revision, channel), channel)
        elif isinstance(message := parse_message(value), Request):
            call = endpoint.validate(message, exchange.headers)
            if (challenge := self._state.challenge(message, exchange)) is not None:
                return challenge
            in_flight.forward(in_flight.start(call, channel), channel)
        else:
            in_flight.handle_one_way(message, channel.session)
        return exchange.writer.accepted()

    def _find_channel(self, exchange: _Exchange) -> TransportChannel:
        session_id = exchange.request.query.get(_SESSION_PARAMETER)
        if not session_id:
            raise InvalidRequest(
                "sessionId is missing: post to the URL in the stream's first event"
            )
        channel = self._channels.get(session_id)
        if channel is None or channel.principal != exchange.channel.principal:
            hint = (
                " (HTTP+SSE needs sticky routing, and /mcp does not)"
                if self._state.shared_sessions
                else ""
            )
            raise UnknownSession(
                f"the session is unknown or has ended: open the stream again{hint}"
            )
        return channel
