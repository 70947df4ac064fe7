"""The response of `GET /v1/attachment`: a file, streamed with an ETag and byte ranges."""

import logging
from urllib.parse import quote

from aiohttp import hdrs, web

from mddbd.operations.attachments import AttachmentView, GetAttachment, stream_content
from mddbd.rest.route import RouteCall
from storage.errors import Failure

logger = logging.getLogger(__name__)

_HEADERS = {
    hdrs.ACCEPT_RANGES: "bytes",
    hdrs.CACHE_CONTROL: "private, no-cache",
    # Whatever a file holds, a browser that opens it runs no script and gives it no origin.
    "Content-Security-Policy": (
        "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:; media-src 'self'"
    ),
    # An <img> sends no `Origin`, so this alone keeps another site from probing for files.
    "Cross-Origin-Resource-Policy": "same-site",
    "X-Content-Type-Options": "nosniff",
}
_DOWNLOADED_TYPES = ("image/svg+xml", "application/pdf")
"""The formats that can hold scripts. A browser saves them, although an <img> still shows SVG."""


async def stream_attachment(
    attachment: AttachmentView, call: RouteCall[GetAttachment]
) -> web.StreamResponse:
    """Stream a file. If it changes meanwhile, the connection closes short of `Content-Length`."""
    http, size = call.http, attachment.size
    response = web.StreamResponse(headers=_HEADERS)
    response.etag = attachment.version
    if any(etag.value in (attachment.version, "*") for etag in http.if_none_match or ()):
        return web.Response(status=304, headers=response.headers)
    start, end = 0, size
    if (wanted := _requested_range(http, response.headers[hdrs.ETAG])) is not None:
        start, end, _ = wanted.indices(size)
        if start >= end:
            return web.Response(status=416, headers={hdrs.CONTENT_RANGE: f"bytes */{size}"})
        response.set_status(206)
        response.headers[hdrs.CONTENT_RANGE] = f"bytes {start}-{end - 1}/{size}"
    disposition = "attachment" if attachment.media_type in _DOWNLOADED_TYPES else "inline"
    name = quote(attachment.key.rpartition("/")[2], safe="")
    response.headers[hdrs.CONTENT_DISPOSITION] = f"{disposition}; filename*=UTF-8''{name}"
    response.content_type, response.content_length = attachment.media_type, end - start
    if http.method == hdrs.METH_HEAD:
        return response

    parts = stream_content(attachment, start, end, call.database, call.caller)
    first_part = await anext(parts, b"")  # Until the headers are sent, a failure has its status.
    try:
        await response.prepare(http)
        await response.write(first_part)
        del first_part
        async for part in parts:
            await response.write(part)
        await response.write_eof()
    except (ConnectionError, Failure) as error:
        logger.info("a download was dropped: %s", error)
        if connection := http.transport:
            connection.abort()
    return response


def _requested_range(http: web.Request, etag: str) -> slice | None:
    """Return the one range that applies. HTTP lets a server ignore any other `Range` header."""
    if hdrs.RANGE not in http.headers or http.headers.get(hdrs.IF_RANGE, etag) != etag:
        return None
    try:
        return http.http_range
    except ValueError:
        return None
