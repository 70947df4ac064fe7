"""The answers of the health check."""

import asyncio
import logging
from typing import Any

import orjson
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from mddbd.http_errors import json_response
from mddbd.operations.server.health import PATIENCE_SECONDS, Health
from mddbd.rest.route import Call, as_object
from mddbd.service.traffic import TRAFFIC
from storage.errors import Indexing, Unavailable, Unreachable

logger = logging.getLogger(__name__)

_UNEXPLAINED = "the database cannot be read: see the server's log"


async def health_response(health: Health, call: Call[Any]) -> web.Response:
    return await as_object(health.with_local_workers(), call)


def or_unhealthy(check: Handler) -> Handler:
    """Anyone may ask, so a cause that may name a path goes to the log and not to them."""

    async def handle(http: web.Request) -> web.StreamResponse:
        if http.app[TRAFFIC].is_stopping:
            return _unwell("stopping", "the server is stopping")
        try:
            async with asyncio.timeout(PATIENCE_SECONDS):
                return await check(http)
        except Indexing as indexing:
            return _unwell("warming_up", str(indexing))
        except (Unavailable, TimeoutError) as error:
            logger.error("the health check failed: %s", str(error) or "there was no answer in time")
            cause = str(error) if isinstance(error, Unreachable) else _UNEXPLAINED
            return _unwell("unhealthy", cause)

    return handle


def _unwell(status: str, error: str) -> web.Response:
    body = {"status": status, "error": error, "code": Unavailable.code}
    response = json_response(orjson.dumps(body), 503)
    response.headers[hdrs.RETRY_AFTER] = "1"
    return response
