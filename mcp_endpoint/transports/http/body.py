"""Reading an HTTP body that may be huge, slow or broken."""

import asyncio

from aiohttp import web
from aiohttp.http import HttpProcessingError

from mcp_endpoint.errors import BodyTimedOut, BodyTooLarge, BodyUnreadable
from mcp_endpoint.limits import Limit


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
