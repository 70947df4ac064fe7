"""URLs that callers give: reading and showing them, and saying why a request to one failed."""

import os
import posixpath
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import aiohttp
from yarl import URL

from storage.errors import Invalid


def checked_url(text: str) -> URL:
    """No failure quotes it, since it may hold a secret."""
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host:
            _check_login(url.user or "", url.password or "")
            return url
    raise Invalid("give a whole URL that starts with http:// or https://")


def without_secret(text: str) -> str:
    """A user who has no password is a token."""
    url = URL(text)
    if url.password:
        return str(url.with_password("***"))
    return str(url.with_user("***")) if url.user else text


def key_in(url: str) -> str:
    """The last segment of its path, without the extension. Empty if it has none."""
    with suppress(ValueError):
        segment = urlsplit(url).path.rstrip("/").rpartition("/")[2]
        return posixpath.splitext(unquote(segment, errors="strict"))[0]
    return ""


def cause_of(error: Exception) -> str:
    """Holds neither the URL nor any of the answer, as aiohttp's own words would."""
    match error:
        case aiohttp.RedirectClientError():
            return "it is redirected to something other than an http or https URL"
        case aiohttp.ClientConnectorDNSError():
            return "the host's name is not found"
        case aiohttp.ClientConnectorCertificateError():
            return "the host's certificate is not trusted, or not for its name"
        case aiohttp.ClientSSLError():
            return "no TLS connection could be agreed with the host"
        case aiohttp.ClientConnectorError():
            detail = f": {os.strerror(error.errno)}" if error.errno else ""
            return f"the host cannot be reached{detail}"
        case ValueError():
            return "the URL is malformed"
    return "the host's answer is cut short or malformed"


def _check_login(user: str, password: str) -> None:
    """aiohttp sends them as Basic authentication, in Latin-1."""
    if ":" in user or any(each > "\xff" for each in user + password):
        raise Invalid(
            "the URL's user and password cannot be sent: keep them to Latin-1, "
            "with no colon in the user"
        )
