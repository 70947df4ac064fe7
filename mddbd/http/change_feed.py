"""The change feed: one reader of the change log that fans out to all event streams (SSE)."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import orjson
from aiohttp import web

from config.settings import Settings
from mddbd.operations.base import Database
from mddbd.operations.changes import (
    EVENT_PAGE_SIZE,
    AwaitEvents,
    GetCommitTag,
    LogHead,
    await_events,
    get_commit_tag,
)
from mddbd.operations.mcp_state import ENDPOINT
from storage.concurrency import Signal
from storage.errors import Failure, RateLimited, Unavailable

logger = logging.getLogger(__name__)

_BUFFERED_PAGES = 16
_DELAY_SECONDS_PER_STREAM = 0.0005
"""With many streams the feed wakes less often, with more events, so that it cannot starve writes.
"""
_RETRY_AFTER_SECONDS = 5


class FeedEvent(NamedTuple):
    """An event encoded as an SSE frame, once for read-only clients and once for writers."""

    position: int
    collection: str
    for_readers: bytes
    for_writers: bytes
    needs_write_grant: bool
    """Whether it announces a proposal, which only reviewers hear of."""


class FeedPage(NamedTuple):
    """The events that follow position `after` in the change log, up to `position`."""

    after: int
    position: int
    last_id: str
    """The event ID of `position`."""
    events: list[FeedEvent]
    """The events. An empty list means a gap in the change log."""
    access_version: str


class ChangeFeed:
    """Tails the change log, and buffers the latest pages ready to send.

    A stream that has fallen behind the buffer reads its pages from the database.
    """

    def __init__(self, database: Database, end: LogHead) -> None:
        self.identity = end.identity
        self.subscribers = 0
        self._database = database
        self._position = end.head
        self._pages: deque[FeedPage] = deque(maxlen=_BUFFERED_PAGES)
        self._advanced = Signal()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self._advanced.notify_all())

    @property
    def is_stopped(self) -> bool:
        return self._task.done() or bool(self._task.cancelling())

    def stop(self) -> None:
        self._task.cancel()

    async def get_event_id(self, position: int) -> str:
        """Return the SSE event ID of a position in the change log."""
        result = await self._database.call(
            get_commit_tag, GetCommitTag(position=position), ENDPOINT
        )
        return self._format_id(position, result.tag)

    def frame(self, event_id: str, name: str, fields: object) -> bytes:
        """Encode one SSE frame."""
        head = f"id: {event_id}\nevent: {name}\ndata: "
        return head.encode() + orjson.dumps(fields) + b"\n\n"

    async def page_after(self, position: int) -> FeedPage | None:
        """Wait for the page that follows `position`. Return None if the feed has stopped.

        The page may begin before `position`.
        """
        await self._advanced.wait_until(lambda: self._position > position or self._task.done())
        if self.is_stopped:
            return None
        for page in reversed(self._pages):
            if page.after <= position:
                return page
        return await self._read(position)

    async def _run(self) -> None:
        try:
            while True:
                page = await self._read(self._position)
                self._pages.append(page)
                self._position = page.position
                self._advanced.notify_all()
                unfilled = 1 - len(page.events) / EVENT_PAGE_SIZE
                await asyncio.sleep(self.subscribers * _DELAY_SECONDS_PER_STREAM * unfilled)
        except Exception as error:
            logger.warning("event streams end: %s", error, exc_info=not isinstance(error, Failure))

    async def _read(self, after: int) -> FeedPage:
        request = AwaitEvents(identity=self.identity, after=after)
        result = await self._database.call(await_events, request, ENDPOINT)
        entries = []
        for event in result.events:
            fields = event.model_dump(by_alias=True, exclude_none=True)
            event_id = self._format_id(event.position, result.commit_tags.get(event.position, ""))
            for_readers, for_writers = (
                self.frame(event_id, event.event, fields | {"readOnly": read_only})
                for read_only in (True, False)
            )
            frames = (for_readers, for_writers, event.proposal is not None)
            entries.append(FeedEvent(event.position, event.collection, *frames))
        last_id = self._format_id(result.position, result.commit_tags.get(result.position, ""))
        return FeedPage(after, result.position, last_id, entries, result.access_version)

    def _format_id(self, position: int, commit_tag: str) -> str:
        """Build an event ID that names the database and the commit, so no other history matches."""
        return f"{self.identity[:8].lower()}{commit_tag}-{position}"


class EventStreams:
    """The open event streams of both ports. The feed runs only while there is at least one."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open: dict[int, web.Request] = {}
        self._by_address = Counter[str | None]()
        self._feed: ChangeFeed | None = None
        self._is_stopping = False

    @contextmanager
    def subscribe(
        self, request: web.Request, database: Database, end: LogHead
    ) -> Iterator[ChangeFeed]:
        """Register a stream within the limits on streams, and yield the shared feed."""
        self._check_limits(request.remote)
        feed = self._feed
        if feed is None or feed.is_stopped or feed.identity != end.identity:
            feed = self._feed = ChangeFeed(database, end)
        feed.subscribers += 1
        self._open[id(request)] = request
        self._by_address[request.remote] += 1
        try:
            yield feed
        finally:
            del self._open[id(request)]
            self._by_address[request.remote] -= 1
            if not self._by_address[request.remote]:
                del self._by_address[request.remote]
            feed.subscribers -= 1
            if not feed.subscribers:
                feed.stop()

    async def on_shutdown(self, app: web.Application) -> None:
        self._is_stopping = True
        if self._feed:
            self._feed.stop()
        for request in self._open.values():
            if (connection := request.transport) and connection.get_write_buffer_size():
                connection.abort()

    def _check_limits(self, address: str | None) -> None:
        if not self._settings.sse_enabled:
            raise Unavailable("event streams are off (MDDB_SSE_ENABLED)")
        if self._is_stopping:
            raise Unavailable("the server is stopping")
        if len(self._open) >= (limit := self._settings.sse_max_clients):
            message = (
                f"the server is at the limit of {limit:,} event streams (MDDB_SSE_MAX_CLIENTS)"
            )
            raise RateLimited(message, _RETRY_AFTER_SECONDS)
        # The clients of a Unix socket have no address.
        if address and self._by_address[address] >= (limit := self._settings.sse_max_per_ip):
            message = (
                f"this address is at the limit of {limit:,} event streams (MDDB_SSE_MAX_PER_IP)"
            )
            raise RateLimited(message, _RETRY_AFTER_SECONDS)
