"""Serving of the console's static files, under a strict Content Security Policy (CSP)."""

import asyncio
import hashlib
import re
from collections.abc import Mapping
from html import escape
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from aiohttp import hdrs, web

from config.settings import Settings
from storage.errors import NotFound

_STATIC = Path(__file__).with_name("static")
_MEDIA_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HOST_NAME = re.compile(r"([A-Za-z0-9.-]+)(?::[0-9]+)?")
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; base-uri 'none'; "
    "img-src 'self' blob: data:; media-src 'self' blob:; frame-src 'self'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
    "trusted-types sanitized; connect-src 'self'"
)
_FRAME_POLICY = (
    "sandbox allow-scripts; default-src 'none'; script-src 'self'; style-src 'unsafe-inline'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'self'; img-src "
)
_FRAME_POLICIES = {
    "/console/frames/diagram.html": _FRAME_POLICY + "data:",
    "/console/frames/image.html": _FRAME_POLICY + "http: https:",
}
"""A frame has an opaque origin, so it can reach neither the console's storage nor the API."""
MERMAID_PATH = "/console/frames/mermaid.js"
_MERMAID_SHA256 = "74d7c46dabca328c2294733910a8aa1ed0c37451776e8d5295da38a2b758fb9b"
"""The digest of `dist/mermaid.min.js` in the npm package mermaid 11.16.0."""
_HEADERS = {
    hdrs.CACHE_CONTROL: "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class StaticFile(NamedTuple):
    body: bytes | None
    """None for Mermaid, which is large and seldom needed, and so is read when it is requested."""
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
        if (media_type := _MEDIA_TYPES.get(path.suffix)) and path.name != "index.html":
            name = path.relative_to(_STATIC).as_posix()
            files[f"/console/{name}"] = _static_file(path.read_bytes(), media_type)
    files[MERMAID_PATH] = StaticFile(None, "text/javascript", _MERMAID_SHA256)
    return files


def add_console(app: web.Application, files: Mapping[str, StaticFile]) -> None:
    async def serve(request: web.Request) -> web.Response:
        body, media_type, etag = files[request.path]
        headers = _HEADERS | {"Content-Security-Policy": _policy_for(request)}
        if any(candidate.value == etag for candidate in request.if_none_match or ()):
            response = web.Response(status=304, headers=headers)
        else:
            body = await asyncio.to_thread(_read_mermaid) if body is None else body
            response = web.Response(
                body=body, content_type=media_type, charset="utf-8", headers=headers
            )
        response.etag = etag
        return response

    app.add_routes(web.get(path, serve) for path in files)


def _static_file(body: bytes, media_type: str) -> StaticFile:
    return StaticFile(body, media_type, hashlib.blake2b(body, digest_size=8).hexdigest())


def _read_mermaid() -> bytes:
    """Read mermaid.js from the package that ships it, provided that it is its makers' release."""
    package = find_spec("mermaidx")
    if package and package.origin:
        script = (Path(package.origin).parent / "assets" / "mermaid.js").read_bytes()
        if hashlib.sha256(script).hexdigest() == _MERMAID_SHA256:
            return script
    raise NotFound("the package mermaidx is missing, or its mermaid.js is not the expected one")


def _policy_for(request: web.Request) -> str:
    """Allow connections to any port of this host, since a container may remap the MCP port."""
    if policy := _FRAME_POLICIES.get(request.path):
        return policy
    host = _HOST_NAME.fullmatch(request.headers.get(hdrs.HOST, ""))
    return f"{_CONTENT_SECURITY_POLICY} {host[1]}:*" if host else _CONTENT_SECURITY_POLICY
