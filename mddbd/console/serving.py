"""Serving of the console's static files, under a strict Content Security Policy (CSP)."""

import hashlib
import re
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import NamedTuple

from aiohttp import hdrs, web

from config.settings import Settings

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HOST_NAME = re.compile(r"([A-Za-z0-9.-]+)(?::[0-9]+)?")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types sanitised; connect-src 'self'"
)
_HEADERS = {
    hdrs.CACHE_CONTROL: "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class StaticFile(NamedTuple):
    body: bytes
    media_type: str
    etag: str


def read_files(settings: Settings) -> dict[str, StaticFile]:
    """Read the console's files, keyed by URL path. They hold no data, so they are public."""
    if not settings.console_enabled:
        return {}
    page = (_STATIC / "index.html").read_bytes()
    if settings.auth_enabled:
        page = page.replace(b'data-sign-in="false"', b'data-sign-in="true"')
    if provider := settings.oidc_host:
        page = page.replace(b'data-provider=""', f'data-provider="{escape(provider)}"'.encode())
    files = {"/": _static_file(page, "text/html")}
    for path in _STATIC.rglob("*"):
        if media_type := _MEDIA_TYPES.get(path.suffix):
            name = path.relative_to(_STATIC).as_posix()
            files[f"/console/{name}"] = _static_file(path.read_bytes(), media_type)
    return files


def add_console(app: web.Application, files: Mapping[str, StaticFile]) -> None:
    async def serve(request: web.Request) -> web.Response:
        body, media_type, etag = files[request.path]
        headers = _HEADERS | {"Content-Security-Policy": _policy_for(request)}
        if any(candidate.value == etag for candidate in request.if_none_match or ()):
            response = web.Response(status=304, headers=headers)
        else:
            response = web.Response(
                body=body, content_type=media_type, charset="utf-8", headers=headers
            )
        response.etag = etag
        return response

    app.add_routes(web.get(path, serve) for path in files)


def _static_file(body: bytes, media_type: str) -> StaticFile:
    return StaticFile(body, media_type, hashlib.blake2b(body, digest_size=8).hexdigest())


def _policy_for(request: web.Request) -> str:
    """Allow connections to any port of this host, since a container may remap the MCP port."""
    host = _HOST_NAME.fullmatch(request.headers.get(hdrs.HOST, ""))
    return f"{_CONTENT_SECURITY_POLICY} {host[1]}:*" if host else _CONTENT_SECURITY_POLICY
