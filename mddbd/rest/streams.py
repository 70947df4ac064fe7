"""Streamed responses: Server-Sent Events (SSE) for `GET /v1/events`, and `POST /v1/export`."""

import asyncio
import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress

import orjson
from aiohttp import hdrs, web

from mddbd.http.auth import is_still_authenticated
from mddbd.http.change_feed import ChangeFeed, FeedPage
from mddbd.http.monitoring import MONITOR
from mddbd.operations.changes import FollowEvents, GapEvent, LogHead
from mddbd.operations.transfer.export import ExportDocuments, Exporter, ExportFormat, ExportPage
from mddbd.rest.responses import set_hint_header
from mddbd.rest.route import RouteCall
from storage.errors import Failure, Invalid

logger = logging.getLogger(__name__)

EVENT_STREAM = "text/event-stream"
EXPORT_MEDIA_TYPES: Mapping[ExportFormat, str] = {
    "ndjson": "application/x-ndjson",
    "zip": "application/zip",
}

_SSE_HEADERS = {
    hdrs.CONTENT_TYPE: EVENT_STREAM,
    hdrs.CACHE_CONTROL: "no-store",
    "X-Accel-Buffering": "no",
}
_EVENT_ID = re.compile(r"((?:[0-9a-f]{8}){1,2})-([0-9]{1,16})")


async def stream_events(end: LogHead, call: RouteCall[FollowEvents]) -> web.StreamResponse:
    """Stream changes as events, from `Last-Event-ID`, `after` or the head of the change log."""
    monitor = call.http.app[MONITOR]
    with monitor.event_streams.subscribe(call.http, call.database, end) as feed:
        monitor.connections.admit_stream(call.http)
        stream = _EventStream(feed, end.head, call)
        await stream.find_start()
        try:
            await stream.run()
        except (ConnectionError, Failure) as error:
            logger.info("an event stream was dropped: %s", error)
            if connection := call.http.transport:
                connection.abort()
        return stream.response


class _EventStream:
    """One client's SSE stream, and its position in the change log."""

    def __init__(self, feed: ChangeFeed, head: int, call: RouteCall[FollowEvents]) -> None:
        self.response = web.StreamResponse(headers=_SSE_HEADERS)
        self._feed = feed
        self._head = head
        self._call = call
        self._start: int | None = None
        """The position to resume from, or None if the stream must begin with a `gap` event."""
        self._position = head
        self._last_id = ""
        """The event ID of `_position`."""
        self._access_version = ""
        self._heartbeat_at = 0.0

    async def find_start(self) -> None:
        self._start = await self._requested_position()
        self._position = self._head if self._start is None else self._start
        self._last_id = await self._feed.get_event_id(self._position)

    async def run(self) -> None:
        await self.response.prepare(self._call.http)
        if self._call.http.method == hdrs.METH_HEAD:
            return
        gap = self._gap_event(self._head, self._last_id) if self._start is None else b""
        await self._write(self._connected_event() + gap)
        while self._call.request.follow or self._position < self._head:
            if not (page := await self._next_page()):
                break
            if data := self._render(page):
                await self._recheck_access(page.access_version)
                await self._write(data)
            self._position, self._last_id = page.position, page.last_id
        await self.response.write_eof()

    async def _requested_position(self) -> int | None:
        """Return the position that the client asks for, or None if this database never had it."""
        after = self._call.request.after
        if last_id := self._call.http.headers.get("Last-Event-ID"):
            if not (parts := _EVENT_ID.fullmatch(last_id)):
                raise Invalid("Last-Event-ID is not an event's id: for a position, use ?after=")
            client_prefix, after = parts[1], int(parts[2])
            server_prefix = (await self._feed.get_event_id(after)).partition("-")[0]
            # An ID lacks the commit's tag if it was made after its position had left the log.
            if not (
                server_prefix.startswith(client_prefix) or client_prefix.startswith(server_prefix)
            ):
                return None
        if after is None:
            return self._head
        return after if after <= self._head else None

    async def _next_page(self) -> FeedPage | None:
        while True:
            if time.monotonic() < self._heartbeat_at:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._heartbeat_at - time.monotonic()):
                        return await self._feed.page_after(self._position)
            # The heartbeat has an ID, so that a client of a quiet collection can still resume
            # after the change log has been trimmed.
            heartbeat = f": keepalive {int(time.time())}\nid: {self._last_id}\n\n"
            await self._write(heartbeat.encode())

    def _connected_event(self) -> bytes:
        collection, principal = self._call.request.collection, self._call.caller.principal
        fields = {
            "status": "connected",
            "collection": collection or "",
            "mode": "readwrite" if self._may_write(collection or "*") else "read",
            "user": principal.name if principal else "",
        }
        frame = self._feed.frame(self._last_id, "connected", fields)
        # Before a gap event it has no ID, or a client that disconnected in between would miss
        # the gap.
        return frame.partition(b"\n")[2] if self._start is None else frame

    def _gap_event(self, position: int, event_id: str) -> bytes:
        return self._feed.frame(event_id, "gap", GapEvent(position=position).model_dump())

    def _render(self, page: FeedPage) -> bytes:
        if not page.events:
            return self._gap_event(page.position, page.last_id)
        wanted, rights = self._call.request.collection, self._call.caller.rights
        return b"".join(
            event.for_writers if self._may_write(event.collection) else event.for_readers
            for event in page.events
            if event.position > self._position
            and (event.collection == wanted if wanted else rights.may_read(event.collection))
            and (not event.needs_write_grant or rights.may_write(event.collection))
        )

    def _may_write(self, collection: str) -> bool:
        caller = self._call.caller
        return caller.mode not in ("read", "propose") and caller.rights.may_write(collection)

    async def _recheck_access(self, version: str) -> None:
        """Recheck the credential if permissions have changed.

        A revoked stream is disconnected soon anyway, but an event could get here sooner.
        """
        if version != self._access_version and not await is_still_authenticated(self._call.http):
            raise ConnectionAbortedError("its permissions have changed")
        self._access_version = version

    async def _write(self, data: bytes) -> None:
        await self.response.write(data)
        self._heartbeat_at = time.monotonic() + self._call.settings.sse_heartbeat


async def stream_export(
    first_page: ExportPage, call: RouteCall[ExportDocuments]
) -> web.StreamResponse:
    """Stream an export. Its status is sent first, so a failure shows as a missing final chunk."""
    export_format, connection = call.request.format, call.http.transport
    response = web.StreamResponse()
    response.content_type = EXPORT_MEDIA_TYPES[export_format]
    response.headers[hdrs.CONTENT_DISPOSITION] = f'attachment; filename="export.{export_format}"'
    set_hint_header(response, first_page.hint)

    is_line_open = False

    async def write_error(message: str, code: str) -> None:
        """End with an error line, since behind an HTTP/1.0 proxy there is no final chunk."""
        if export_format == "ndjson":
            with suppress(ConnectionError):
                line = orjson.dumps({"error": message, "code": code}) + b"\n"
                await response.write(b"\n" + line if is_line_open else line)

    try:
        await response.prepare(call.http)
        async for chunk in Exporter(call.request, call.database, call.caller).chunks(first_page):
            if chunk:
                await response.write(chunk)
                is_line_open = not chunk.endswith(b"\n")
        await response.write_eof()
    except ConnectionError:
        logger.info("an export was dropped: its client disconnected")
    except Failure as failure:
        logger.warning("an export was aborted: %s", failure)
        await write_error(str(failure), failure.code)
    except Exception:
        logger.exception("an export was aborted")
        await write_error("internal server error: see the server's log", "internal")
    else:
        return response
    if connection:
        connection.abort()
    return response
