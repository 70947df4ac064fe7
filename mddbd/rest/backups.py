"""Responders for backups: MDDB's form of a new one, and streamed downloads and uploads."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from urllib.parse import quote

import orjson
from aiohttp import hdrs, web

from config.settings import Settings
from mcp_endpoint import BodyTimedOut
from mddbd.http.audit import record_request
from mddbd.http.errors import json_response
from mddbd.operations.arguments import from_camel_case
from mddbd.operations.audit import identify
from mddbd.operations.backup import (
    BackupFile,
    BackupRequest,
    BackupView,
    CreateBackup,
    to_backup_view,
)
from mddbd.rest.route import RouteCall, object_response
from storage.backup.backups import receive_backup
from storage.errors import Failure, Invalid, NotFound, TooLarge, Unavailable

logger = logging.getLogger(__name__)

SQLITE = "application/vnd.sqlite3"

_CHUNK_BYTES = 1 << 20
_MIN_BYTES_PER_TIMEOUT = 64 * 1024


async def strings_response(backup: BackupView, call: RouteCall[CreateBackup]) -> web.Response:
    """Respond with every value as a string, since MDDB's CLI can parse nothing else."""
    fields = backup.model_dump(by_alias=True)
    return json_response(orjson.dumps({name: str(value) for name, value in fields.items()}))


async def read_name(http: web.Request, settings: Settings) -> BackupRequest:
    """Read the name in the path, and leave the body until access has been checked."""
    return from_camel_case(BackupRequest, dict(http.match_info))


async def send_backup(backup: BackupFile, call: RouteCall[BackupRequest]) -> web.StreamResponse:
    """Stream a backup. Once it is open, deleting it does not end the download."""
    try:
        file = await asyncio.to_thread(backup.path.open, "rb")
    except FileNotFoundError:
        raise NotFound(f"backup not found: {backup.path.name!r} was deleted just now") from None
    except OSError as error:
        raise Unavailable(f"cannot read {backup.path.name!r}: {error.strerror}") from error
    with file:
        name = quote(os.fsencode(backup.path.name), safe="")
        headers = {
            hdrs.CACHE_CONTROL: "no-store",
            hdrs.CONTENT_DISPOSITION: f"attachment; filename*=UTF-8''{name}",
        }
        response = web.StreamResponse(headers=headers)
        response.content_type, response.content_length = SQLITE, os.fstat(file.fileno()).st_size
        if call.http.method == hdrs.METH_HEAD:
            return response
        try:
            await response.prepare(call.http)
            while chunk := await asyncio.to_thread(file.read, _CHUNK_BYTES):
                await response.write(chunk)
            await response.write_eof()
        except OSError as error:
            logger.info("the download of a backup was dropped: %s", error)
            if connection := call.http.transport:
                connection.abort()
    return response


async def save_backup(target: BackupFile, call: RouteCall[BackupRequest]) -> web.Response:
    """Receive the request's body as a backup, and describe it once it is verified."""
    http, principal, error = call.http, call.caller.principal, "interrupted"
    try:
        _check_size(http.content_length or 0, call.settings)
        backup = await receive_backup(_read_chunks(http, call.settings), target.path)
        error = ""
    except Failure as failure:
        error = failure.code
        raise
    finally:
        if principal or call.settings.audits:
            detail = f"name={orjson.dumps(call.request.name).decode()}"
            action, (actor, client) = "backup.upload_backup", identify(principal)
            await record_request(
                call.database, http, action, actor=actor, client=client, error=error, detail=detail
            )
    return await object_response(to_backup_view(backup), call)


async def _read_chunks(http: web.Request, settings: Settings) -> AsyncIterator[bytes]:
    """Read the body in large chunks, under the limits on its size and on stalling."""
    size, buffer = 0, bytearray()
    while not http.content.at_eof():
        try:
            async with asyncio.timeout(settings.body_timeout):
                data = await http.content.readexactly(_MIN_BYTES_PER_TIMEOUT)
        except asyncio.IncompleteReadError as last:
            data = last.partial
        except TimeoutError:
            raise BodyTimedOut(
                f"the upload stalled for {settings.body_timeout:g} seconds (MDDB_BODY_TIMEOUT)"
            ) from None
        except (web.RequestPayloadError, ConnectionError):
            raise Invalid("the upload is cut short, or does not match its encoding") from None
        _check_size(size := size + len(data), settings)
        buffer += data
        if len(buffer) >= _CHUNK_BYTES:
            yield bytes(buffer)
            buffer.clear()
    yield bytes(buffer)


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_backup_upload_bytes:
        raise TooLarge(
            f"the backup is larger than the limit of {settings.max_backup_upload_bytes:,} bytes "
            "(MDDB_MAX_BACKUP_UPLOAD_BYTES)"
        )
