"""One reader of the change log for all of a process's event streams."""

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
    PAGE,
    AwaitEvents,
    GetCommitTag,
    LogEnd,
    await_events,
    get_commit_tag,
)
from mddbd.operations.mcp_state import ENDPOINT
from storage.concurrency import Signal
from storage.errors import Failure, RateLimited, Unavailable

logger = logging.getLogger(__name__)

_KEPT_PAGES = 16
_REST_SECONDS_PER_STREAM = 0.0005
"""Many streams are woken less often, with more events, so that writers keep their share."""
_RETRY_AFTER_SECONDS = 5


class FeedEvent(NamedTuple):
    position: int
    collection: str
    for_readers: bytes
    for_writers: bytes


class Page(NamedTuple):
    after: int
    position: int
    last_id: str
    """The event ID of `position`."""
    entries: list[FeedEvent]
    """With none, there is a gap."""
    access_version: str


class Feed:
    """Keeps the latest pages, ready to send. A stream that is further behind reads its own."""

    def __init__(self, database: Database, end: LogEnd) -> None:
        self.identity = end.identity
        self.listeners = 0
        self._database = database
        self._position = end.head
        self._pages: deque[Page] = deque(maxlen=_KEPT_PAGES)
        self._has_news = Signal()
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(lambda _: self._has_news.announce())

    @property
    def is_over(self) -> bool:
        return self._task.done() or bool(self._task.cancelling())

    def stop(self) -> None:
        self._task.cancel()

    async def id_of(self, position: int) -> str:
        found = await self._database.call(get_commit_tag, GetCommitTag(position=position), ENDPOINT)
        return self._id(position, found.tag)

    def frame(self, event_id: str, name: str, fields: object) -> bytes:
        head = f"id: {event_id}\nevent: {name}\ndata: "
        return head.encode() + orjson.dumps(fields) + b"\n\n"

    async def page_after(self, position: int) -> Page | None:
        """Waits for one, which may begin earlier. None when the feed is over."""
        await self._has_news.until(lambda: self._position > position or self._task.done())
        if self.is_over:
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
                self._has_news.announce()
                share = 1 - len(page.entries) / PAGE
                await asyncio.sleep(self.listeners * _REST_SECONDS_PER_STREAM * share)
        except Exception as error:
            logger.warning("event streams end: %s", error, exc_info=not isinstance(error, Failure))

    async def _read(self, after: int) -> Page:
        request = AwaitEvents(identity=self.identity, after=after)
        found = await self._database.call(await_events, request, ENDPOINT)
        entries = []
        for event in found.events:
            fields = event.model_dump(by_alias=True, exclude_none=True)
            event_id = self._id(event.position, found.commit_tags.get(event.position, ""))
            for_readers, for_writers = (
                self.frame(event_id, event.event, fields | {"readOnly": each})
                for each in (True, False)
            )
            entries.append(FeedEvent(event.position, event.collection, for_readers, for_writers))
        last_id = self._id(found.position, found.commit_tags.get(found.position, ""))
        return Page(after, found.position, last_id, entries, found.access_version)

    def _id(self, position: int, commit_tag: str) -> str:
        """Names the database and the commit, so that no other history takes it for its own."""
        return f"{self.identity[:8].lower()}{commit_tag}-{position}"


class EventStreams:
    """Those of both ports. While there are none, nothing follows the log."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._open: dict[int, web.Request] = {}
        self._by_address = Counter[str | None]()
        self._feed: Feed | None = None
        self._is_stopping = False

    @contextmanager
    def joining(self, http: web.Request, database: Database, end: LogEnd) -> Iterator[Feed]:
        self._check_room(http.remote)
        feed = self._feed
        if feed is None or feed.is_over or feed.identity != end.identity:
            feed = self._feed = Feed(database, end)
        feed.listeners += 1
        self._open[id(http)] = http
        self._by_address[http.remote] += 1
        try:
            yield feed
        finally:
            del self._open[id(http)]
            self._by_address[http.remote] -= 1
            if not self._by_address[http.remote]:
                del self._by_address[http.remote]
            feed.listeners -= 1
            if not feed.listeners:
                feed.stop()

    async def on_shutdown(self, app: web.Application) -> None:
        self._is_stopping = True
        if self._feed:
            self._feed.stop()
        for http in self._open.values():
            if (connection := http.transport) and connection.get_write_buffer_size():
                connection.abort()

    def _check_room(self, address: str | None) -> None:
        if not self._settings.sse_enabled:
            raise Unavailable("event streams are off (MDDB_SSE_ENABLED)")
        if self._is_stopping:
            raise Unavailable("the server is stopping")
        if len(self._open) >= (most := self._settings.sse_max_clients):
            full = f"the server is at the limit of {most:,} event streams (MDDB_SSE_MAX_CLIENTS)"
            raise RateLimited(full, _RETRY_AFTER_SECONDS)
        # The clients of a Unix socket have no address.
        if address and self._by_address[address] >= (most := self._settings.sse_max_per_ip):
            full = f"this address is at the limit of {most:,} event streams (MDDB_SSE_MAX_PER_IP)"
            raise RateLimited(full, _RETRY_AFTER_SECONDS)
