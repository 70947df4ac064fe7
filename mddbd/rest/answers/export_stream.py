"""The answer of `POST /v1/export`, sent as it is read."""

import logging
from collections.abc import Mapping
from contextlib import suppress

import orjson
from aiohttp import hdrs, web

from mddbd.exporting import Exporter
from mddbd.operations.transfer.exports import Export, ExportPage, Format
from mddbd.rest.route import Call
from storage.errors import Failure

logger = logging.getLogger(__name__)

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
