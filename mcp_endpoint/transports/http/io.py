"""HTTP I/O: writing JSON or server-sent event (SSE) responses, and reading bodies within limits."""

import asyncio
from functools import cached_property

from aiohttp import StreamReader, web
from aiohttp.http import HttpProcessingError

from mcp_endpoint.errors import BodyTimedOut, BodyTooLarge, BodyUnreadable
from mcp_endpoint.limits import Limit
from mcp_endpoint.protocol.jsonrpc import EncodedResponse

_STREAM_HEADERS = {
    "Content-Type": "text/event-stream",
    "Cache-Control": "no-cache",
    "X-Accel-Buffering": "no",
}
_RETRY_AFTER_HEADER = {"Retry-After": "1"}
KEEP_ALIVE = b": keep-alive\n\n"
_KEEP_ALIVE_SECONDS = 15.0


def format_event(data: bytes, name: bytes = b"message") -> bytes:
    """Frame one line of data as a server-sent event."""
    return b"event: %b\ndata: %b\n\n" % (name, data)


class ResponseWriter:
    """Writes an HTTP response as plain JSON, or as an SSE stream if anything is sent before it.

    The writer is in the `streaming` set from its first write until it closes. Nothing is queued:
    senders feel the client's backpressure, and a client that reads no event for `write_seconds`
    is disconnected. Sending to a disconnected client does nothing.
    """

    def __init__(
        self, request: web.Request, write_seconds: float, streaming: set["ResponseWriter"]
    ) -> None:
        self.headers: dict[str, str] = {}
        self._request = request
        self._write_seconds = write_seconds
        self._streaming = streaming
        self._stream: web.StreamResponse | None = None
        self._heartbeat: asyncio.Task[None] | None = None
        self._release_waiter: asyncio.Future[None] | None = None
        self._is_released = False
        self._closed = False

    @cached_property
    def _write_lock(self) -> asyncio.Lock:
        return asyncio.Lock()  # Most responses are plain JSON, and never need it.

    async def send(self, message: bytes) -> None:
        await self.write(format_event(message))

    async def write(self, events: bytes) -> None:
        await self._write(events)
        # Yield to the event loop: a buffered write never suspends, and a handler may loop on it.
        await asyncio.sleep(0)

    async def wait_until_released(self) -> None:
        """Wait until `release` is called, or the client is disconnected."""
        if not self._is_released:
            self._release_waiter = asyncio.get_running_loop().create_future()
            await self._release_waiter

    def release(self) -> None:
        self._is_released = True
        if self._release_waiter is not None and not self._release_waiter.done():
            self._release_waiter.set_result(None)

    async def finish(self, response: EncodedResponse | None) -> web.StreamResponse:
        """Send the final response. Without one, as after a cancellation, just end the stream."""
        if response is not None and self._stream is None:
            return web.Response(
                body=response.body,
                status=response.status,
                content_type="application/json",
                headers=self.headers | _RETRY_AFTER_HEADER
                if response.is_overload
                else self.headers,
            )
        return await self.end(b"" if response is None else format_event(response.body))

    async def end(self, events: bytes = b"") -> web.StreamResponse:
        await self._write(events, last=True)
        return self._open_stream()

    def accepted(self) -> web.StreamResponse:
        """Return 202 Accepted, the HTTP response to notifications and client responses."""
        return web.Response(status=202, headers=self.headers)

    def close(self) -> None:
        """Stop writing, because the connection may be reused for another request."""
        self._closed = True
        self._streaming.discard(self)
        self.release()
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
        async with self._write_lock:
            if self._closed:
                return
            self._streaming.add(self)
            self._heartbeat = self._heartbeat or asyncio.create_task(self._send_keep_alives())
            stream = self._open_stream()
            try:
                async with asyncio.timeout(self._write_seconds):
                    await stream.prepare(self._request)
                    await (stream.write_eof(data) if last else stream.write(data))
            except (TimeoutError, ConnectionError):
                self.disconnect()
            if last:
                self.close()

    async def _send_keep_alives(self) -> None:
        """Send SSE comments, to keep proxies from closing an idle stream and detect disconnects."""
        while not self._closed:
            await asyncio.sleep(_KEEP_ALIVE_SECONDS)
            await self._write(KEEP_ALIVE)


async def read_body(
    request: web.BaseRequest, max_bytes: Limit[int], max_seconds: Limit[float]
) -> bytes:
    """Read and decompress a request body, within limits. aiohttp's `client_max_size` is ignored.

    Raises `BodyTooLarge`, `BodyTimedOut` or `BodyUnreadable`.
    """
    if (request.content_length or 0) > max_bytes.value:
        raise _too_large_error(max_bytes)
    content = request.content
    try:
        if content.is_eof():  # Most bodies arrive with their headers, and need no timer.
            if len(body := content.read_nowait()) > max_bytes.value:
                raise _too_large_error(max_bytes)
            return body
        async with asyncio.timeout(max_seconds.value):
            return await _read_limited(content, max_bytes)
    except TimeoutError:
        raise BodyTimedOut(
            f"the request body did not arrive within {max_seconds.describe('seconds')}"
        ) from None
    except (web.RequestPayloadError, HttpProcessingError):
        raise BodyUnreadable(
            "the request body does not match its Content-Encoding or Transfer-Encoding"
        ) from None


async def _read_limited(content: StreamReader, max_bytes: Limit[int]) -> bytes:
    chunks = []
    size = 0
    while chunk := await content.readany():
        size += len(chunk)
        if size > max_bytes.value:
            raise _too_large_error(max_bytes)
        chunks.append(chunk)
    return b"".join(chunks)


def _too_large_error(max_bytes: Limit[int]) -> BodyTooLarge:
    return BodyTooLarge(f"the request body is larger than {max_bytes.describe('bytes')}")
