"""The concurrency limit of a port: load shedding with 503, and draining at shutdown."""

import asyncio
import logging
from collections.abc import Container

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from mddbd.http.connections import Connection, Connections
from mddbd.http.errors import ErrorRenderer
from storage.concurrency import wait_at_most
from storage.errors import Overloaded, Unavailable

logger = logging.getLogger(__name__)


class ConcurrencyLimiter:
    """Limits the requests in flight on a port. A request counts until its response is sent.

    An event stream stops counting when it begins, since it may never end and has its own limit.
    """

    def __init__(
        self,
        limit: int,
        connections: Connections,
        render_error: ErrorRenderer,
        exempt_paths: Container[str],
    ) -> None:
        self.is_stopping = False
        self._limit = limit
        self._connections = connections
        self._render_error = render_error
        self._exempt_paths = exempt_paths
        self._in_flight: dict[web.RequestHandler, web.Request] = {}
        self._has_drained = asyncio.Event()

    def __len__(self) -> int:
        return len(self._in_flight)

    def install(self, app: web.Application) -> None:
        app[CONCURRENCY_LIMITER] = self
        app.middlewares.append(self._admit)
        app.on_response_prepare.append(self._release_stream)

    async def drain(self, seconds: float) -> None:
        """Stop admitting requests, wait for those in flight, and disconnect any that remain."""
        self.is_stopping = True
        if self._in_flight:
            await wait_at_most(seconds, self._has_drained.wait())
        if unfinished := list(self._in_flight.values()):
            logger.warning("requests aborted after MDDB_SHUTDOWN_TIMEOUT: %d", len(unfinished))
            for connection in filter(None, (request.transport for request in unfinished)):
                connection.abort()

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in self._exempt_paths:
            return await handler(request)
        if self.is_stopping:
            response: web.StreamResponse = self._render_error(
                Unavailable("the server is stopping, and nothing was done", retry_after=1)
            )
        elif self._connections.is_saturated and not self._drop_stalled():
            reason = (
                "nearly all connections are busy (MDDB_MAX_CONNECTIONS, or the open file limit)"
            )
            response = self._render_error(
                Overloaded(f"{reason}, and nothing was done", retry_after=1)
            )
            response.force_close()
        elif len(self._in_flight) >= self._limit and not self._drop_stalled():
            reason = f"the server is at the limit of {self._limit:,} requests (MDDB_MAX_REQUESTS)"
            response = self._render_error(
                Overloaded(f"{reason}, and nothing was done", retry_after=1)
            )
        else:
            connection = request.protocol
            assert isinstance(connection, Connection)
            self._in_flight[connection] = request
            connection.on_response_end = self._release
            try:
                response = await handler(request)
            except BaseException:  # A cancelled request gets no response.
                self._release(request)
                raise
        # An incomplete body may be malformed, and then the connection cannot be reused.
        if self.is_stopping or not request.content.is_eof():
            response.force_close()
        return response

    async def _release_stream(self, request: web.Request, response: web.StreamResponse) -> None:
        if response.headers.get(hdrs.CONTENT_TYPE, "").startswith("text/event-stream"):
            self._release(request)

    def _drop_stalled(self) -> bool:
        """Free a slot by disconnecting a client that has stopped reading, if there is one."""
        for connection in self._connections.stalled():
            if (request := self._in_flight.get(connection)) is not None:
                self._connections.drop(connection, "slow readers disconnected to admit a request")
                self._release(request)
                return True
        return False

    def _release(self, request: web.BaseRequest) -> None:
        if self._in_flight.get(connection := request.protocol) is request:
            del self._in_flight[connection]
        if self.is_stopping and not self._in_flight:
            self._has_drained.set()


CONCURRENCY_LIMITER = web.AppKey("concurrency_limiter", ConcurrencyLimiter)
