"""Requests that run as tasks of their own, so that a later message can cancel them."""

import asyncio
from collections.abc import Sequence

from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import InvalidRequest, Overloaded
from mcp_endpoint.limits import Limit
from mcp_endpoint.protocol.jsonrpc import (
    Notification,
    Reply,
    Request,
    RequestId,
    Response,
    id_of,
    is_id,
    read_message,
    refusal,
)
from mcp_endpoint.protocol.session import Channel, Session
from mcp_endpoint.protocol.validation import Call
from mcp_endpoint.versions import Revision

CANCELLED = "notifications/cancelled"

Answering = asyncio.Task[Reply | None]
"""Gives `None`, or is cancelled, when the client is owed no answer."""


class _Run:
    """One request. Once cancelled it sends nothing more, even if its handler carries on."""

    def __init__(self, endpoint: Endpoint, call: Call, channel: Channel) -> None:
        self.request_id = call.request.id
        self._channel = channel
        self._cancelled = False
        self.task: Answering = asyncio.create_task(self._answer(endpoint, call))

    def cancel(self) -> None:
        self._cancelled = True
        self.task.cancel()

    async def _answer(self, endpoint: Endpoint, call: Call) -> Reply | None:
        reply = await endpoint.answer(call, self._channel.sending_by(self._send))
        return None if self._cancelled else reply

    async def _send(self, message: bytes) -> None:
        if not self._cancelled:
            await self._channel.send(message)


class InFlight:
    """The requests of one transport. A session can cancel only its own."""

    def __init__(self, endpoint: Endpoint, limit: Limit[int]) -> None:
        self._endpoint = endpoint
        self._limit = limit
        self._by_session: dict[Session, set[_Run]] = {}
        self._tasks: set[Answering] = set()

    def is_busy(self, session: Session) -> bool:
        return session in self._by_session

    def is_running(self, session: Session, request_id: RequestId) -> bool:
        return any(run.request_id == request_id for run in self._by_session.get(session, ()))

    def is_full(self) -> bool:
        return len(self._tasks) >= self._limit.value

    def start(self, call: Call, channel: Channel) -> Answering:
        """Raises `Overloaded`."""
        self._require_room()
        return self._start(call, channel)

    def start_batch(
        self, members: Sequence[object], revision: Revision, channel: Channel
    ) -> Answering:
        """Run the members side by side, and answer with one array. Raises `Overloaded`."""
        self._require_room()
        parts: list[Reply | Answering] = []
        for member in members:
            try:
                message = read_message(member)
            except InvalidRequest as error:
                parts.append(refusal(error, id_of(member)))
                continue
            if isinstance(message, Request):
                parts.append(self._start(Call(message, revision), channel))
            else:
                self.take_notice(message, channel.session)
        return self._track(asyncio.create_task(_join(parts)))

    def forward(self, answering: Answering, channel: Channel) -> None:
        """Send the reply on the channel when it comes. Until then it counts as a request more."""
        self._track(asyncio.create_task(deliver(answering, channel)))

    def take_notice(self, message: Notification | Response, session: Session) -> None:
        """Act on a message that is never answered. Of notifications, only one has any effect."""
        if isinstance(message, Response):
            session.receive(message)
        elif message.method == CANCELLED:
            unwanted = message.params.get("requestId")
            for run in self._by_session.get(session, ()):
                if is_id(unwanted) and run.request_id == unwanted:
                    run.cancel()

    def cancel_session(self, session: Session) -> None:
        for run in self._by_session.get(session, ()):
            run.cancel()

    async def close(self) -> None:
        """Cancel every request, and wait until each has stopped."""
        for session in self._by_session:
            self.cancel_session(session)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _require_room(self) -> None:
        if self.is_full():
            raise Overloaded(f"the server is at {self._limit.describe('requests in flight')}")

    def _start(self, call: Call, channel: Channel) -> Answering:
        run, session = _Run(self._endpoint, call, channel), channel.session
        self._by_session.setdefault(session, set()).add(run)
        run.task.add_done_callback(lambda task: self._forget(run, session))
        return self._track(run.task)

    def _track(self, task: Answering) -> Answering:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _forget(self, run: _Run, session: Session) -> None:
        self._by_session[session].remove(run)
        if not self._by_session[session]:
            del self._by_session[session]


async def outcome(task: Answering) -> Reply | None:
    """The reply, if one is owed. The request carries on if the one who waits is cancelled."""
    await asyncio.wait((task,))
    return reply_of(task)


def reply_of(ended: Answering) -> Reply | None:
    return None if ended.cancelled() else ended.result()


async def deliver(answering: Answering, channel: Channel) -> None:
    """Send the reply, if one is owed, on a channel that many requests share."""
    if reply := await outcome(answering):
        await channel.send(reply.body)
        if reply.afterword:
            await channel.send(reply.afterword)


async def _join(parts: Sequence[Reply | Answering]) -> Reply | None:
    replies = [part if isinstance(part, Reply) else await outcome(part) for part in parts]
    bodies = [reply.body for reply in replies if reply is not None]
    return Reply(b"[%b]" % b",".join(bodies)) if bodies else None
