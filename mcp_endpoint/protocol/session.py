"""What is known of the client at the other end of a request.

Where handshake sessions are kept when several replicas serve them.

What a method is given, and what it gives back.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from mcp_endpoint.api.context import ClientChannel, ClientInfo, Context, LogLevel, Transport
from mcp_endpoint.api.pubsub import Mailbox
from mcp_endpoint.protocol.jsonrpc import (
    JsonObject,
    Request,
    RequestId,
    Response,
    encode_notification,
)
from mcp_endpoint.versions import Revision

Amendment = Literal["log level", "subscribe", "unsubscribe", "message"]


class SessionStamp(NamedTuple):
    """What every request asks of its session."""

    owner: str
    version: int
    """Begins at 1, and rises with each amendment."""
    expires_at: float


class SessionRecord(NamedTuple):
    version: int
    terms: str
    """JSON that only the endpoint reads."""
    log_level: str | None
    position: int
    """The store's, when the session was opened."""
    subscriptions: Mapping[str, int]
    """Each URI, with the store's position when it was subscribed to."""
    messages: Sequence[str]
    """Oldest first. The store need keep one only until every replica has had time to look."""


class SessionStore(Protocol):
    """Whatever a method has done on one replica when it returns, the next call on any finds.

    A session that has expired is as one that has ended. A store that is full, or that cannot
    answer, raises `Overloaded`: it never says that a session is gone unless it is.
    """

    async def open(self, session_id: str, owner: str, terms: str, expires_at: float) -> None: ...

    async def stamps(self, ids: Sequence[str]) -> Mapping[str, SessionStamp]:
        """Of those that have not ended."""

    async def load(self, session_id: str, after: int) -> SessionRecord | None:
        """With only the messages that came after that version."""

    async def amend(self, session_id: str, kind: Amendment, value: str) -> None:
        """Does nothing to a session that has ended."""

    async def renew(self, ids: Sequence[str], expires_at: float) -> None: ...

    async def end(self, session_id: str) -> None: ...

    async def position(self) -> int:
        """A number that rises with every change that a subscriber might be told of."""

    async def until_changed(self, mark: int | None) -> int:
        """Waits until a session has been amended or ended since it gave that mark."""


@dataclass(slots=True, eq=False)
class Session:
    """What a handshake client has settled, and what it is owed. A stateless request's is blank."""

    revision: Revision | None = None
    client: ClientInfo | None = None
    capabilities: JsonObject = field(default_factory=dict)
    log_level: LogLevel | None = None
    amend: Callable[[Amendment, str], Awaitable[None]] | None = None
    """Stores a change before it is made here, if other replicas share the session."""
    requests_sent: int = 0
    _mailbox: Mailbox | None = None
    _awaited: dict[RequestId | None, asyncio.Future[Response | None]] = field(default_factory=dict)
    _ended: bool = False

    @property
    def mailbox(self) -> Mailbox:
        """Notices that belong to no request. It is made on first use, as most never need one."""
        if self._mailbox is None:
            self._mailbox = Mailbox()
            if self._ended:
                self._mailbox.close()
        return self._mailbox

    @contextmanager
    def expecting(self) -> Iterator[tuple[RequestId, asyncio.Future[Response | None]]]:
        """An id for a request to the client, and its response: `None` if the session ends."""
        self.requests_sent += 1
        request_id = f"server-{self.requests_sent}"
        response = self._awaited[request_id] = asyncio.get_running_loop().create_future()
        if self._ended:
            response.set_result(None)
        try:
            yield request_id, response
        finally:
            del self._awaited[request_id]

    def awaits(self, request_id: RequestId) -> bool:
        return request_id in self._awaited

    def receive(self, response: Response) -> None:
        """A response that nothing waits for is dropped."""
        awaited = self._awaited.get(response.id)
        if awaited is not None and not awaited.done():
            awaited.set_result(response)

    def end(self) -> None:
        self._ended = True
        if self._mailbox is not None:
            self._mailbox.close()
        for awaited in self._awaited.values():
            if not awaited.done():
                awaited.set_result(None)


async def _keep_connection() -> None:
    pass


@dataclass(slots=True)
class Channel:
    """How a request arrived, and the way back for whatever precedes its answer."""

    transport: Transport
    principal: object
    session: Session
    send: Callable[[bytes], Awaitable[None]]
    """Sends one encoded message. Once the client has gone, it does nothing."""
    closing: asyncio.Event
    """Set when the transport is stopping, and a request that only waits should end."""
    release_connection: Callable[[], Awaitable[None]] = _keep_connection

    def sending_by(self, send: Callable[[bytes], Awaitable[None]]) -> "Channel":
        return Channel(
            self.transport,
            self.principal,
            self.session,
            send,
            self.closing,
            self.release_connection,
        )

    async def notify(self, method: str, params: JsonObject) -> None:
        await self.send(encode_notification(method, params))


class RequestLink(ClientChannel):
    """The way back to the client while its request is open."""

    __slots__ = ("channel",)

    def __init__(self, channel: Channel) -> None:
        self.channel = channel

    async def notify(self, method: str, params: JsonObject) -> None:
        await self.channel.notify(method, params)

    async def release_connection(self) -> None:
        await self.channel.release_connection()


@dataclass(slots=True)
class Invocation:
    """One request, as a method sees it."""

    request: Request
    revision: Revision
    channel: Channel
    context: Context
    afterword: bytes | None = None
    """Left by the method, to become that of the `Reply`."""

    @property
    def params(self) -> JsonObject:
        return self.request.params


Method = Callable[[Invocation], Awaitable[JsonObject]]
"""Returns a fresh result, without the members that an era adds to all of them."""

OwnerOf = Callable[[object], str]
"""Names a principal, in the same way in every process."""
