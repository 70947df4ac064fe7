"""An HTTP response that is plain JSON, unless something has to be sent ahead of the answer.

Reading an HTTP body that may be huge, slow or broken.
"""

import asyncio

from aiohttp import web
from aiohttp.http import HttpProcessingError

from mcp_endpoint.errors import BodyTimedOut, BodyTooLarge, BodyUnreadable
from mcp_endpoint.limits import Limit
from mcp_endpoint.protocol.jsonrpc import Reply

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_RETRY_SOON = {"Retry-After": "1"}
KEEP_ALIVE = b": keep-alive\n\n"
_KEEP_ALIVE_SECONDS = 15.0


def event(data: bytes, name: bytes = b"message") -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name, data)


class Responder:
    """Becomes an event stream at the first write, and is among `streaming` until it closes.

    Nothing is queued: a sender waits for the client, and a client that takes no event for
    `write_seconds` is disconnected. Sending to a client that has gone does nothing.
    """

    def __init__(
        self, request: web.Request, write_seconds: float, streaming: set["Responder"]
    ) -> None:
        self.headers: dict[str, str] = {}
        self._request = request
        self._write_seconds = write_seconds
        self._streaming = streaming
        self._stream: web.StreamResponse | None = None
        self._heartbeat: asyncio.Task[None] | None = None
        self._holding: asyncio.Future[None] | None = None
        self._turn = asyncio.Lock()
        self._is_let_go = False
        self._closed = False

    async def send(self, message: bytes) -> None:
        await self.write(event(message))

    async def write(self, events: bytes) -> None:
        await self._write(events)
        # A write that finds room never suspends, and a handler may send in a tight loop.
        await asyncio.sleep(0)

    async def hold(self) -> None:
        """Wait until the response is let go, or its client is disconnected."""
        if not self._is_let_go:
            self._holding = asyncio.get_running_loop().create_future()
            await self._holding

    def let_go(self) -> None:
        self._is_let_go = True
        if self._holding is not None and not self._holding.done():
            self._holding.set_result(None)

    async def finish(self, reply: Reply | None) -> web.StreamResponse:
        """Without a reply, as after a cancellation, the response is a stream that just ends."""
        if reply is not None and self._stream is None:
            return web.Response(
                body=reply.body,
                status=reply.status,
                content_type="application/json",
                headers=self.headers | _RETRY_SOON if reply.is_overload else self.headers,
            )
        return await self.end(b"" if reply is None else event(reply.body))

    async def end(self, events: bytes = b"") -> web.StreamResponse:
        await self._write(events, last=True)
        return self._open_stream()

    def accepted(self) -> web.StreamResponse:
        """The response to messages that are owed no answer."""
        return web.Response(status=202, headers=self.headers)

    def close(self) -> None:
        """Write nothing more: the connection may go on to serve another request."""
        self._closed = True
        self._streaming.discard(self)
        self.let_go()
        if self._heartbeat is not None:
            self._heartbeat.cancel()

    def disconnect(self) -> None:
        if not self._closed and (transport := self._request.transport):
            transport.abort()
        self.close()

    def _open_stream(self) -> web.StreamResponse:
        if self._stream is None:
            self._stream = web.StreamResponse(headers=_STREAM_HEADERS | self.headers)
        return self._stream

    async def _write(self, data: bytes, *, last: bool = False) -> None:
        async with self._turn:
            if self._closed:
                return
            self._streaming.add(self)
            self._heartbeat = self._heartbeat or asyncio.create_task(self._beat())
            stream = self._open_stream()
            try:
                async with asyncio.timeout(self._write_seconds):
                    await stream.prepare(self._request)
                    await (stream.write_eof(data) if last else stream.write(data))
            except (TimeoutError, ConnectionError):
                self.disconnect()
            if last:
                self.close()

    async def _beat(self) -> None:
        """Comments keep a proxy from closing a quiet stream, and find a client that has gone."""
        while not self._closed:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            await self._write(KEEP_ALIVE)


async def read_body(
    request: web.BaseRequest, max_bytes: Limit[int], max_seconds: Limit[float]
) -> bytes:
    """The body, decompressed. The application's `client_max_size` plays no part.

    Raises `BodyTooLarge`, `BodyTimedOut` or `BodyUnreadable`.
    """
    if (request.content_length or 0) > max_bytes.value:
        raise _too_large(max_bytes)
    try:
        if request.content.is_eof():  # Most bodies arrive with their headers, and need no timer.
            return await _read_capped(request, max_bytes)
        async with asyncio.timeout(max_seconds.value):
            return await _read_capped(request, max_bytes)
    except TimeoutError:
        raise BodyTimedOut(
            f"the request body did not arrive within {max_seconds.describe('seconds')}"
        ) from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise BodyUnreadable(
            "the request body does not match its Content-Encoding or Transfer-Encoding"
        ) from None


async def _read_capped(request: web.BaseRequest, max_bytes: Limit[int]) -> bytes:
    chunks = []
    size = 0
    while chunk := await request.content.readany():
        size += len(chunk)
        if size > max_bytes.value:
            raise _too_large(max_bytes)
        chunks.append(chunk)
    return b"".join(chunks)


def _too_large(max_bytes: Limit[int]) -> BodyTooLarge:
    return BodyTooLarge(f"the request body is larger than {max_bytes.describe('bytes')}")
