"""In-flight requests. Each runs in its own asyncio task, so a later message can cancel it."""

import asyncio
from collections.abc import Sequence

from mcp_endpoint.endpoint import Endpoint
from mcp_endpoint.errors import InvalidRequest, Overloaded
from mcp_endpoint.limits import Limit
from mcp_endpoint.protocol.jsonrpc import (
    EncodedResponse,
    Notification,
    Request,
    RequestId,
    Response,
    error_response,
    get_request_id,
    is_valid_id,
    parse_message,
)
from mcp_endpoint.protocol.session import Session, TransportChannel
from mcp_endpoint.protocol.validation import ValidatedRequest
from mcp_endpoint.versions import Revision

CANCELLED = "notifications/cancelled"

ResponseTask = asyncio.Task[EncodedResponse | None]
"""An asyncio task that produces a response. If it is cancelled or returns `None`, none is sent."""


class _RunningRequest:
    """A request in flight. Once cancelled it sends nothing more, even if its handler continues."""

    def __init__(
        self, endpoint: Endpoint, call: ValidatedRequest, channel: TransportChannel
    ) -> None:
        self.id = call.request.id
        self._channel = channel
        self._cancelled = False
        self.task: ResponseTask = asyncio.create_task(self._serve(endpoint, call))

    def cancel(self) -> None:
        self._cancelled = True
        self.task.cancel()

    async def _serve(self, endpoint: Endpoint, call: ValidatedRequest) -> EncodedResponse | None:
        response = await endpoint.answer(call, self._channel.with_sender(self._send))
        return None if self._cancelled else response

    async def _send(self, message: bytes) -> None:
        if not self._cancelled:
            await self._channel.send(message)


class InFlightRequests:
    """The requests in flight on one transport. A session can cancel only its own requests."""

    def __init__(self, endpoint: Endpoint, limit: Limit[int]) -> None:
        self._endpoint = endpoint
        self._limit = limit
        self._by_session: dict[Session, set[_RunningRequest]] = {}
        self._tasks: set[ResponseTask] = set()

    def is_busy(self, session: Session) -> bool:
        return session in self._by_session

    def is_running(self, session: Session, request_id: RequestId) -> bool:
        return any(request.id == request_id for request in self._by_session.get(session, ()))

    def is_full(self) -> bool:
        return len(self._tasks) >= self._limit.value

    def start(self, call: ValidatedRequest, channel: TransportChannel) -> ResponseTask:
        """Start serving a request. Raises `Overloaded`."""
        self._check_limit()
        return self._start(call, channel)

    def start_batch(
        self, members: Sequence[object], revision: Revision, channel: TransportChannel
    ) -> ResponseTask:
        """Run a batch's members concurrently, and respond with one array. Raises `Overloaded`."""
        self._check_limit()
        parts: list[EncodedResponse | ResponseTask] = []
        for member in members:
            try:
                message = parse_message(member)
            except InvalidRequest as error:
                parts.append(error_response(error, get_request_id(member)))
                continue
            if isinstance(message, Request):
                parts.append(self._start(ValidatedRequest(message, revision), channel))
            else:
                self.handle_one_way(message, channel.session)
        return self._track(asyncio.create_task(_join_batch(parts)))

    def forward(self, response_task: ResponseTask, channel: TransportChannel) -> None:
        """Send a response in the background. The delivery counts as one more request in flight."""
        self._track(asyncio.create_task(send_response(response_task, channel)))

    def handle_one_way(self, message: Notification | Response, session: Session) -> None:
        """Handle a response or a notification. Only `notifications/cancelled` has an effect."""
        if isinstance(message, Response):
            session.receive(message)
        elif message.method == CANCELLED:
            cancelled_id = message.params.get("requestId")
            for request in self._by_session.get(session, ()):
                if is_valid_id(cancelled_id) and request.id == cancelled_id:
                    request.cancel()

    def cancel_session(self, session: Session) -> None:
        for request in self._by_session.get(session, ()):
            request.cancel()

    async def close(self) -> None:
        """Cancel every request, and wait until each has stopped."""
        for session in self._by_session:
            self.cancel_session(session)
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _check_limit(self) -> None:
        if self.is_full():
            raise Overloaded(f"the server is at {self._limit.describe('requests in flight')}")

    def _start(self, call: ValidatedRequest, channel: TransportChannel) -> ResponseTask:
        request, session = _RunningRequest(self._endpoint, call, channel), channel.session
        self._by_session.setdefault(session, set()).add(request)
        request.task.add_done_callback(lambda task: self._remove(request, session))
        return self._track(request.task)

    def _track(self, task: ResponseTask) -> ResponseTask:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    def _remove(self, request: _RunningRequest, session: Session) -> None:
        self._by_session[session].remove(request)
        if not self._by_session[session]:
            del self._by_session[session]


async def wait_for_response(task: ResponseTask) -> EncodedResponse | None:
    """Wait for the response, if there is one. Cancelling the wait does not cancel the request."""
    await asyncio.wait((task,))
    return get_response(task)


def get_response(finished: ResponseTask) -> EncodedResponse | None:
    return None if finished.cancelled() else finished.result()


async def send_response(response_task: ResponseTask, channel: TransportChannel) -> None:
    """Send the response, if there is one, on a channel that many requests share."""
    if response := await wait_for_response(response_task):
        await channel.send(response.body)
        if response.trailing_message:
            await channel.send(response.trailing_message)


async def _join_batch(parts: Sequence[EncodedResponse | ResponseTask]) -> EncodedResponse | None:
    responses = [
        part if isinstance(part, EncodedResponse) else await wait_for_response(part)
        for part in parts
    ]
    bodies = [response.body for response in responses if response is not None]
    return EncodedResponse(b"[%b]" % b",".join(bodies)) if bodies else None
