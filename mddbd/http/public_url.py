"""The URL by which clients know the MCP port, and the OAuth URLs that derive from it."""

import re
from urllib.parse import urlsplit

from aiohttp import hdrs, web

from config.settings import Settings

WELL_KNOWN = "/.well-known/"
RESOURCE_METADATA = f"{WELL_KNOWN}oauth-protected-resource"
SERVER_METADATA = f"{WELL_KNOWN}oauth-authorization-server"

_AUTHORITY = re.compile(r"(\[[0-9a-f:.]{2,45}\]|[a-z0-9_.-]{1,253})(:[0-9]{1,5})?")


def base_url(request: web.Request, settings: Settings) -> str:
    """Return `MDDB_PUBLIC_URL`, or else the origin that the request was sent to."""
    if settings.public_url:
        return settings.public_url
    host = request.headers.get(hdrs.HOST, "").lower()
    return f"{request.scheme}://{host if _AUTHORITY.fullmatch(host) else 'localhost'}"


def base_path(settings: Settings) -> str:
    """Return the path of `MDDB_PUBLIC_URL`, which the proxy removes from each request."""
    return urlsplit(settings.public_url or "").path


def audience(settings: Settings) -> str:
    """Return the audience that access tokens are bound to, besides this database.

    It is empty without a public URL, so that a token works under any of the server's host names.
    """
    return settings.public_url or ""


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}"


def well_known_url(well_known_path: str, url: str) -> str:
    """Return where the metadata of a URL is: its path follows the well-known one (RFC 8414)."""
    return f"{origin_of(url)}{well_known_path}{urlsplit(url).path}"
