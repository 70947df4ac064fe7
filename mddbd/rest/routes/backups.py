"""The routes of backups."""

from typing import Any

from aiohttp import hdrs, web

from config.settings import Settings
from mddbd.operations.server import backups
from mddbd.operations.server.backups import CreateBackup
from mddbd.rest.requests import json_body
from mddbd.rest.route import JSON, Route
from storage.errors import Forbidden


async def _read(http: web.Request, settings: Settings) -> CreateBackup:
    """MDDB takes the name in the URL by any method, and needs no body."""
    if http.method == hdrs.METH_GET and _may_be_from_a_page(http):
        raise Forbidden("a web page on another site may not make a backup: use POST /v1/backup")
    return await json_body.read_optional(CreateBackup, http, settings)


def _may_be_from_a_page(http: web.Request) -> bool:
    """An image or a link sends no `Origin`, by which the browser guard would know it."""
    if hdrs.ORIGIN in http.headers:
        return False
    if site := http.headers.get("Sec-Fetch-Site"):
        return site not in ("same-origin", "none")
    # Browsers send that header only to loopback and over TLS. Every one of them says "Gecko".
    return hdrs.REFERER in http.headers or "Gecko" in http.headers.get(hdrs.USER_AGENT, "")


BACKUP_ROUTES: tuple[Route[Any, Any], ...] = (
    Route("POST", "/v1/backup", backups.create_backup, read=_read, takes={JSON: CreateBackup}),
    Route(
        "GET",
        "/v1/backup",
        backups.create_backup,
        read=_read,
        own_summary="Do as POST does, for MDDB's clients. A browser on another site is refused.",
    ),
    Route("GET", "/v1/backups", backups.list_backups),
    Route("POST", "/v1/restore", backups.restore_backup),
)
