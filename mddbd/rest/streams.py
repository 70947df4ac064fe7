"""The answer of `GET /v1/events`.

The answer of `POST /v1/export`, sent as it is read.
"""

import asyncio
import logging
import re
import time
from collections.abc import Mapping
from contextlib import suppress

import orjson
from aiohttp import hdrs, web

from mddbd.http.auth import is_still_admitted
from mddbd.http.change_feed import Feed, Page
from mddbd.http.monitoring import MONITOR
from mddbd.operations.changes import FollowEvents, GapEvent, LogEnd
from mddbd.operations.transfer.export import Export, Exporter, ExportPage, Format
from mddbd.rest.route import Call
from storage.errors import Failure, Invalid

logger = logging.getLogger(__name__)

MEDIA_TYPE = "text/event-stream"

_HEADERS = {
    hdrs.CONTENT_TYPE: MEDIA_TYPE,
    hdrs.CACHE_CONTROL: "no-store",
    "X-Accel-Buffering": "no",
}
_ID = re.compile(r"((?:[0-9a-f]{8}){1,2})-([0-9]{1,16})")


async def stream_events(end: LogEnd, call: Call[FollowEvents]) -> web.StreamResponse:
    monitor = call.http.app[MONITOR]
    with monitor.event_streams.joining(call.http, call.database, end) as feed:
        monitor.connections.admit_stream(call.http)
        stream = _Stream(feed, end.head, call)
        await stream.find_start()
        try:
            await stream.run()
        except (ConnectionError, Failure) as error:
            logger.info("an event stream was dropped: %s", error)
            if connection := call.http.transport:
                connection.abort()
        return stream.response


class _Stream:
    def __init__(self, feed: Feed, head: int, call: Call[FollowEvents]) -> None:
        self.response = web.StreamResponse(headers=_HEADERS)
        self._feed = feed
        self._head = head
        self._call = call
        self._start: int | None = None
        self._position = head
        self._last_id = ""
        """The event ID of `_position`."""
        self._access_version = ""
        self._heartbeat_at = 0.0

    async def find_start(self) -> None:
        self._start = await self._asked_for()
        self._position = self._head if self._start is None else self._start
        self._last_id = await self._feed.id_of(self._position)

    async def run(self) -> None:
        await self.response.prepare(self._call.http)
        if self._call.http.method == hdrs.METH_HEAD:
            return
        opening = self._gap(self._head, self._last_id) if self._start is None else b""
        await self._write(self._greeting() + opening)
        while self._call.request.follow or self._position < self._head:
            if not (page := await self._next_page()):
                break
            if data := self._render(page):
                await self._confirm_rights(page.access_version)
                await self._write(data)
            self._position, self._last_id = page.position, page.last_id
        await self.response.write_eof()

    async def _asked_for(self) -> int | None:
        """None for a position that this database never had."""
        after = self._call.request.after
        if last := self._call.http.headers.get("Last-Event-ID"):
            if not (parts := _ID.fullmatch(last)):
                raise Invalid("Last-Event-ID is not an event's id: for a position, use ?after=")
            theirs, after = parts[1], int(parts[2])
            ours = (await self._feed.id_of(after)).partition("-")[0]
            # Either lacks the commit's tag if the position had left the log when it was made.
            if not (ours.startswith(theirs) or theirs.startswith(ours)):
                return None
        return self._head if after is None else after if after <= self._head else None

    async def _next_page(self) -> Page | None:
        while True:
            if time.monotonic() < self._heartbeat_at:
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._heartbeat_at - time.monotonic()):
                        return await self._feed.page_after(self._position)
            # With an id, so that a stream of a quiet collection does not fall off the log's end.
            beat = f": keepalive {int(time.time())}\nid: {self._last_id}\n\n"
            await self._write(beat.encode())

    def _greeting(self) -> bytes:
        collection, principal = self._call.request.collection, self._call.caller.principal
        fields = {
            "status": "connected",
            "collection": collection or "",
            "mode": "readwrite" if self._may_write(collection or "*") else "read",
            "user": principal.name if principal else "",
        }
        frame = self._feed.frame(self._last_id, "connected", fields)
        # Before a gap it has no id, or a client that left in between would never hear of that.
        return frame.partition(b"\n")[2] if self._start is None else frame

    def _gap(self, position: int, event_id: str) -> bytes:
        return self._feed.frame(event_id, "gap", GapEvent(position=position).model_dump())

    def _render(self, page: Page) -> bytes:
        if not page.entries:
            return self._gap(page.position, page.last_id)
        wanted, may_read = self._call.request.collection, self._call.caller.rights.may_read
        return b"".join(
            each.for_writers if self._may_write(each.collection) else each.for_readers
            for each in page.entries
            if each.position > self._position
            and (each.collection == wanted if wanted else may_read(each.collection))
        )

    def _may_write(self, collection: str) -> bool:
        return self._call.caller.mode != "read" and self._call.caller.rights.may_write(collection)

    async def _confirm_rights(self, version: str) -> None:
        """The gate cuts off a revoked stream soon, but a change could get here sooner."""
        if version != self._access_version and not await is_still_admitted(self._call.http):
            raise ConnectionAbortedError("its rights have changed")
        self._access_version = version

    async def _write(self, data: bytes) -> None:
        await self.response.write(data)
        self._heartbeat_at = time.monotonic() + self._call.settings.sse_heartbeat


MEDIA_TYPES: Mapping[Format, str] = {"ndjson": "application/x-ndjson", "zip": "application/zip"}


async def stream_export(first: ExportPage, call: Call[Export]) -> web.StreamResponse:
    """The status is sent first, so a failure shows as a body that lacks its last chunk."""
    kind, connection = call.request.format, call.http.transport
    response = web.StreamResponse()
    response.content_type = MEDIA_TYPES[kind]
    response.headers[hdrs.CONTENT_DISPOSITION] = f'attachment; filename="export.{kind}"'
    if first.hint:
        response.headers["X-Hint"] = first.hint.encode("unicode_escape").decode()

    async def tell(message: str, code: str) -> None:
        """For a client behind a proxy that speaks HTTP/1.0, which has no last chunk to miss."""
        if kind == "ndjson":
            with suppress(ConnectionError):
                await response.write(orjson.dumps({"error": message, "code": code}) + b"\n")

    try:
        await response.prepare(call.http)
        async for chunk in Exporter(call.request, call.database, call.caller).chunks(first):
            await response.write(chunk)
        await response.write_eof()
    except ConnectionError:
        logger.info("an export was dropped: its client left")
    except Failure as failure:
        logger.warning("an export was cut short: %s", failure)
        await tell(str(failure), failure.code)
    except Exception:
        logger.exception("an export was cut short")
        await tell("internal server error: see the server's log", "internal")
    else:
        return response
    if connection:
        connection.abort()
    return response
