"""The requests in flight on a port: how many there may be, and letting them finish."""

import asyncio
import logging
from collections.abc import Container
from contextlib import suppress

from aiohttp import web
from aiohttp.typedefs import Handler

from mddbd.service.connections import Connections
from mddbd.service.refusals import Refuse
from storage.errors import Overloaded, Unavailable

logger = logging.getLogger(__name__)


class Traffic:
    """A request counts until its response has been sent.

    An event stream leaves the count as it begins: it may never end, and has a cap of its own.
    """

    def __init__(
        self, most: int, connections: Connections, refuse: Refuse, exempt_paths: Container[str]
    ) -> None:
        self.is_stopping = False
        self._most = most
        self._connections = connections
        self._refuse = refuse
        self._exempt_paths = exempt_paths
        self._in_flight: dict[web.RequestHandler, web.Request] = {}
        self._has_drained = asyncio.Event()

    def __len__(self) -> int:
        return len(self._in_flight)

    def install(self, app: web.Application) -> None:
        app[TRAFFIC] = self
        app.middlewares.append(self._admit)
        app.on_response_prepare.append(self._let_streams_go)

    async def drain(self, seconds: float) -> None:
        """Take no more requests, and cut off those that have not ended in time."""
        self.is_stopping = True
        if self._in_flight:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._has_drained.wait(), seconds)
        if late := list(self._in_flight.values()):
            logger.warning("requests cut off after MDDB_SHUTDOWN_TIMEOUT: %d", len(late))
            for connection in filter(None, (request.transport for request in late)):
                connection.abort()

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.path in self._exempt_paths:
            return await handler(request)
        if self.is_stopping:
            response: web.StreamResponse = self._refuse(
                Unavailable("the server is stopping, and nothing was done", retry_after=1)
            )
        elif self._connections.is_saturated and not self._drop_stalled():
            full = "nearly all connections are busy (MDDB_MAX_CONNECTIONS, or the open file limit)"
            response = self._refuse(Overloaded(f"{full}, and nothing was done", retry_after=1))
            response.force_close()
        elif len(self._in_flight) >= self._most and not self._drop_stalled():
            full = f"the server is at the limit of {self._most:,} requests (MDDB_MAX_REQUESTS)"
            response = self._refuse(Overloaded(f"{full}, and nothing was done", retry_after=1))
        else:
            self._in_flight[request.protocol] = request
            task = asyncio.current_task()  # aiohttp sends the response in this same task.
            assert task is not None
            task.add_done_callback(lambda _: self._forget(request))
            response = await handler(request)
        # A body that is not all here may be broken, and then no request can follow it.
        if self.is_stopping or not request.content.is_eof():
            response.force_close()
        return response

    async def _let_streams_go(self, request: web.Request, response: web.StreamResponse) -> None:
        if response.content_type == "text/event-stream":
            self._forget(request)

    def _drop_stalled(self) -> bool:
        """Make room by disconnecting a client that is not reading its response, if there is one."""
        for connection in self._connections.stalled():
            if (request := self._in_flight.get(connection)) is not None:
                self._connections.drop(connection, "slow readers disconnected to admit a request")
                self._forget(request)
                return True
        return False

    def _forget(self, request: web.Request) -> None:
        if self._in_flight.get(request.protocol) is request:
            del self._in_flight[request.protocol]
        if self.is_stopping and not self._in_flight:
            self._has_drained.set()


TRAFFIC = web.AppKey("traffic", Traffic)
