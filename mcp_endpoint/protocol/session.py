"""Session state, the session store interface, and the objects that a request is served with."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from mcp_endpoint.api.context import ClientChannel, ClientInfo, Context, LogLevel, Transport
from mcp_endpoint.api.pubsub import NotificationQueue
from mcp_endpoint.protocol.jsonrpc import (
    JsonObject,
    Request,
    RequestId,
    Response,
    encode_notification,
)
from mcp_endpoint.versions import Revision

SessionUpdate = Literal["log level", "subscribe", "unsubscribe", "message"]
"""The kinds of update to a stored session."""


class SessionStamp(NamedTuple):
    """The summary of a stored session that every request checks: owner, version and expiry."""

    owner: str
    version: int
    """The session's version, which starts at 1 and increases with each update."""
    expires_at: float


class SessionRecord(NamedTuple):
    """The full state of a stored session."""

    version: int
    negotiated: str
    """What `initialize` negotiated, as JSON that is opaque to the store."""
    log_level: str | None
    position: int
    """The store's position when the session was opened."""
    subscriptions: Mapping[str, int]
    """The subscribed URIs, each with the store's position at the time of subscribing."""
    messages: Sequence[str]
    """Responses and cancellations relayed between replicas, oldest first.

    The store may drop a message once every replica has had time to read it.
    """


class SessionStore(Protocol):
    """Shared storage that lets any replica serve a handshake session.

    A write must be visible on every replica once its method returns. An expired session counts
    as ended. A store that is full or unavailable raises `Overloaded`: it never reports a live
    session as missing.
    """

    async def open(
        self, session_id: str, owner: str, negotiated: str, expires_at: float
    ) -> None: ...

    async def stamps(self, ids: Sequence[str]) -> Mapping[str, SessionStamp]:
        """Return the summaries of the given sessions, omitting any that have ended."""

    async def load(self, session_id: str, after: int) -> SessionRecord | None:
        """Return a session, with only the messages added after version `after`."""

    async def amend(self, session_id: str, kind: SessionUpdate, value: str) -> None:
        """Apply an update and increment the version. Does nothing if the session has ended."""

    async def renew(self, ids: Sequence[str], expires_at: float) -> None: ...

    async def end(self, session_id: str) -> None: ...

    async def position(self) -> int:
        """Return a counter that increases with every change that may notify a subscriber."""

    async def until_changed(self, mark: int | None) -> int:
        """Wait until any session is updated or ended after `mark`, and return the next mark."""


@dataclass(slots=True, eq=False)
class Session:
    """A handshake client's negotiated state, pending requests and queued notifications.

    A stateless request gets an empty session.
    """

    revision: Revision | None = None
    client: ClientInfo | None = None
    capabilities: JsonObject = field(default_factory=dict)
    log_level: LogLevel | None = None
    store_update: Callable[[SessionUpdate, str], Awaitable[None]] | None = None
    """A callback that stores an update before it is applied locally, if the session is shared."""
    requests_sent: int = 0
    _notifications: NotificationQueue | None = None
    _pending_requests: dict[RequestId | None, asyncio.Future[Response | None]] = field(
        default_factory=dict
    )
    id: str | None = None
    has_ended: bool = False

    @property
    def notifications(self) -> NotificationQueue:
        """The queue of notifications outside any request. It is lazy: few sessions need one."""
        if self._notifications is None:
            self._notifications = NotificationQueue()
            if self.has_ended:
                self._notifications.close()
        return self._notifications

    @contextmanager
    def pending_request(self) -> Iterator[tuple[RequestId, asyncio.Future[Response | None]]]:
        """Yield a request id and a future of the client's response (`None` if the session ends)."""
        self.requests_sent += 1
        request_id = f"server-{self.requests_sent}"
        response = self._pending_requests[request_id] = asyncio.get_running_loop().create_future()
        if self.has_ended:
            response.set_result(None)
        try:
            yield request_id, response
        finally:
            del self._pending_requests[request_id]

    def has_pending_request(self, request_id: RequestId) -> bool:
        return request_id in self._pending_requests

    def receive(self, response: Response) -> None:
        """Resolve the pending request that a response belongs to. Any other is dropped."""
        pending = self._pending_requests.get(response.id)
        if pending is not None and not pending.done():
            pending.set_result(response)

    def end(self) -> None:
        self.has_ended = True
        if self._notifications is not None:
            self._notifications.close()
        for pending in self._pending_requests.values():
            if not pending.done():
                pending.set_result(None)


async def _keep_connection_open() -> None:
    pass


@dataclass(slots=True)
class TransportChannel:
    """A request's transport, caller and session, and a sender for messages before its response."""

    transport: Transport
    principal: object
    session: Session
    send: Callable[[bytes], Awaitable[None]]
    """A function that sends one encoded message, or does nothing if the client has disconnected."""
    closing: asyncio.Event
    """An event set when the transport shuts down, to end the requests that only wait."""
    release_connection: Callable[[], Awaitable[None]] = _keep_connection_open

    def with_sender(self, send: Callable[[bytes], Awaitable[None]]) -> "TransportChannel":
        return TransportChannel(
            self.transport,
            self.principal,
            self.session,
            send,
            self.closing,
            self.release_connection,
        )

    async def notify(self, method: str, params: JsonObject) -> None:
        await self.send(encode_notification(method, params))


class RequestChannel(ClientChannel):
    """The `ClientChannel` of a request that is still open. It sends through the transport."""

    __slots__ = ("channel",)

    def __init__(self, channel: TransportChannel) -> None:
        self.channel = channel

    async def notify(self, method: str, params: JsonObject) -> None:
        await self.channel.notify(method, params)

    async def release_connection(self) -> None:
        await self.channel.release_connection()


@dataclass(slots=True)
class Invocation:
    """A request being dispatched, with everything that a method needs to serve it."""

    request: Request
    revision: Revision
    channel: TransportChannel
    context: Context
    trailing_message: bytes | None = None
    """A message that the method may set, which becomes `EncodedResponse.trailing_message`."""

    @property
    def params(self) -> JsonObject:
        return self.request.params


Method = Callable[[Invocation], Awaitable[JsonObject]]
"""A method's implementation. It returns a new dict, to which the era adds its common members."""

OwnerOf = Callable[[object], str]
"""A function that maps a principal to its owner name, which is the same in every process."""
