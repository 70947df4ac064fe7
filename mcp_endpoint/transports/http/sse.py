"""The HTTP+SSE transport of 2024-11-05: one stream carries all that the server says.

A client opens the stream, and posts its messages to the address in the first event.
"""

from aiohttp import web

from mcp_endpoint.errors import InvalidRequest, UnknownSession, VerbRemoved
from mcp_endpoint.protocol.messages import Request, read_message
from mcp_endpoint.protocol.session import Channel
from mcp_endpoint.revisions import STATELESS_REVISION
from mcp_endpoint.transports.http.host import Exchange, Host, deliver_notices
from mcp_endpoint.transports.http.stream import event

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
