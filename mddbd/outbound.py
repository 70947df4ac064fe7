"""Requests to URLs that callers chose, which must not reach what only this machine can.

URLs that callers give: reading and showing them, and saying why a request to one failed.

Downloading a file that a caller names, whole or not at all.

Posting one message to a caller's URL, signed as Standard Webhooks (v1) prescribes.
"""

import asyncio
import base64
import gzip
import hmac
import io
import os
import posixpath
import socket
import time
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from io import BytesIO
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp import (
    AddrInfoType,
    ClientConnectorError,
    ClientRequest,
    ClientSession,
    ClientTimeout,
    DummyCookieJar,
    TCPConnector,
    hdrs,
)
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from yarl import URL

from config.settings import Settings
from mddbd import __version__
from storage.convert.formats import Source, format_of_download
from storage.errors import Forbidden, Invalid, TooLarge

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_NOT_PUBLIC = [
    # Some versions of Python take these for global.
    ip_network("192.0.0.0/24"),
    ip_network("192.88.99.0/24"),
    ip_network("2001::/23"),
    ip_network("2002::/16"),
    ip_network("3fff::/20"),
    ip_network("168.63.129.16/32"),  # In Azure, the machine's own host.
]


def guarded_session(settings: Settings, resolver: AbstractResolver | None = None) -> ClientSession:
    """A request raises `Forbidden` rather than connect to an address that is not public.

    It uses no proxy and keeps no cookies. Its connections are not capped, so that no server can
    make another wait: the caller bounds them, and sets the timeout.
    """
    return ClientSession(
        connector=_GuardedConnector(settings, resolver or _OwnThreadResolver()),
        cookie_jar=DummyCookieJar(),
        trust_env=False,
        headers={"User-Agent": f"mddbd/{__version__}"},
    )


def is_public(address: str) -> bool:
    try:
        parsed = ip_address(address)
    except ValueError:
        return False
    if isinstance(parsed, IPv6Address):
        if parsed.ipv4_mapped or parsed in _NAT64:
            parsed = IPv4Address(parsed.packed[-4:])
        elif parsed not in _GLOBAL_UNICAST:
            return False
    is_special = parsed.is_multicast or any(parsed in each for each in _NOT_PUBLIC)
    return parsed.is_global and not is_special


def is_exempt(host: str, settings: Settings) -> bool:
    """Whether a URL's host may lead to any address."""
    listed = map(_plain, settings.outbound_allowlist)
    return settings.outbound_allow_private or _plain(host) in listed


def refusal(host: str) -> Forbidden:
    """It does not name the address, which would tell a caller of the network."""
    return Forbidden(
        f"{host[:253]!r} is not at a public address: list it in MDDB_OUTBOUND_ALLOWLIST, "
        "or set MDDB_OUTBOUND_ALLOW_PRIVATE"
    )


def _plain(host: str) -> str:
    return host.lower().strip("[]").rstrip(".")


class _OwnThreadResolver(AbstractResolver):
    """aiohttp's uses the loop's few threads, where names that hang would hold up searches."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "resolver")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await asyncio.wrap_future(
            self._thread.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        )
        numeric = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(at[0]), port=port, family=kind, proto=proto, flags=numeric
            )
            for kind, _, proto, _, at in found
        ]

    async def close(self) -> None:
        """The thread ends when this is collected."""


@dataclass(slots=True)
class _Attempt:
    is_exempt: bool
    refused: int = 0
    opened: int = 0


# aiohttp tells a socket factory the address, and not the host that led to it.
_ATTEMPT = ContextVar[_Attempt]("attempt")


def _open_socket(target: AddrInfoType) -> socket.socket:
    """The last step before connecting, so a name cannot change its address after the check."""
    family, kind, protocol, _, address = target
    attempt = _ATTEMPT.get()
    if not (attempt.is_exempt or is_public(str(address[0]))):
        attempt.refused += 1
        raise PermissionError("the address is not public")
    attempt.opened += 1
    return socket.socket(family, kind, protocol)


class _GuardedConnector(TCPConnector):
    def __init__(self, settings: Settings, resolver: AbstractResolver) -> None:
        super().__init__(resolver=resolver, socket_factory=_open_socket, limit=0)
        self._settings = settings

    async def connect(
        self,
        req: ClientRequest,
        traces: list[Trace],
        timeout: ClientTimeout,  # noqa: ASYNC109
    ) -> Connection:
        """Is called for each redirect too."""
        host = req.url.host or ""
        attempt = _Attempt(is_exempt(host, self._settings))
        token = _ATTEMPT.set(attempt)
        try:
            return await super().connect(req, traces, timeout)
        except ClientConnectorError:
            if attempt.refused and not attempt.opened:
                raise refusal(host) from None
            raise
        finally:
            _ATTEMPT.reset(token)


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


_MAX_REDIRECTS = 10
_CHUNK_BYTES = 64 * 1024
_HEADERS = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8", "Accept-Encoding": "gzip"}


async def fetch(url: URL, settings: Settings) -> Source:
    """No failure quotes the URL, which may hold a secret."""
    try:
        async with (
            asyncio.timeout(settings.fetch_timeout),
            guarded_session(settings) as session,
            session.get(
                url,
                headers=_HEADERS,
                auto_decompress=False,  # It would take half of a stream for the whole.
                max_redirects=_MAX_REDIRECTS + 1,
                timeout=aiohttp.ClientTimeout(),
            ) as response,
        ):
            if response.status != 200:
                raise Invalid(f"fetch failed: the server answered {response.status}, and not 200")
            format_name = format_of_download(response.content_type, _extension_of(response))
            data = await _body(response, settings.max_fetch_bytes)
            # Without the query, in which a redirect may have put a token.
            base = response.url.with_user(None).with_query(None)
            return Source(format_name, data, response.charset, str(base))
    except TimeoutError:
        raise Invalid(
            f"fetch failed: it took more than {settings.fetch_timeout:g} seconds "
            "(MDDB_FETCH_TIMEOUT)"
        ) from None
    except aiohttp.TooManyRedirects:
        raise Invalid(f"fetch failed: it is redirected more than {_MAX_REDIRECTS} times") from None
    except (aiohttp.ClientError, ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Invalid(f"fetch failed: {cause_of(error)}") from None


def _extension_of(response: aiohttp.ClientResponse) -> str:
    offered = response.content_disposition and response.content_disposition.filename
    return PurePosixPath(offered or response.url.name).suffix.lstrip(".")


async def _body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    chunks, size = [], 0
    _check_size(response.content_length or 0, max_bytes)
    async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
        _check_size(size := size + len(chunk), max_bytes)
        chunks.append(chunk)
    match response.headers.get(aiohttp.hdrs.CONTENT_ENCODING, "").lower():
        case "" | "identity":
            return b"".join(chunks)
        case "gzip" | "x-gzip":
            return await asyncio.to_thread(_unzipped, b"".join(chunks), max_bytes)
        case other:
            raise Invalid(f"fetch failed: it came encoded as {other[:40]!a}, and not as gzip")


def _unzipped(data: bytes, max_bytes: int) -> bytes:
    with gzip.open(io.BytesIO(data)) as file:
        whole = file.read(max_bytes + 1)
    _check_size(len(whole), max_bytes)
    return whole


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise TooLarge(
            f"fetch failed: the file is larger than the limit of {max_bytes:,} bytes "
            "(MDDB_MAX_FETCH_BYTES)"
        )


MAX_URL_LENGTH = 2048

_SECRET_PREFIX = "whsec_"
_SECRET_BYTES = range(24, 65)


class Message(NamedTuple):
    id: str
    """The same in every attempt, so that a receiver can drop a repeat. It holds no full stop."""
    body: bytes
    """JSON."""
    headers: Mapping[str, str] = {}


class DeliveryFailed(Exception):
    """Its text holds neither the URL nor any of the answer, so it may be shown and logged."""

    def __init__(self, reason: str, status: int | None = None, retry_after: int = 0) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after = retry_after


async def send(
    session: aiohttp.ClientSession,
    url: str,
    message: Message,
    *,
    seconds: float,
    secret: str | None = None,
) -> None:
    """One attempt, through a `guarded_session`. Raises `DeliveryFailed` for any answer but 2xx."""
    now = int(time.time())
    headers = {
        **message.headers,
        hdrs.CONTENT_TYPE: "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": str(now),
    }
    if secret:
        headers["webhook-signature"] = signature(secret, message, now)
    try:
        async with session.post(
            url,
            data=BytesIO(message.body),
            headers=headers,
            allow_redirects=False,  # Most would turn the POST into a GET, and lose the message.
            timeout=aiohttp.ClientTimeout(total=seconds),
        ) as response:
            if not 200 <= (status := response.status) < 300:
                raise DeliveryFailed(f"the receiver answered {status}", status, _wait_in(response))
    except TimeoutError:
        raise DeliveryFailed(f"the receiver did not answer within {seconds:g} s") from None
    except Forbidden as refused:
        raise DeliveryFailed(str(refused)) from None
    except (aiohttp.ClientError, ValueError) as error:
        raise DeliveryFailed(cause_of(error)) from None


def signature(secret: str, message: Message, timestamp: int) -> str:
    signed = f"{message.id}.{timestamp}.".encode() + message.body
    return "v1," + base64.b64encode(hmac.digest(key_of(secret), signed, "sha256")).decode()


def key_of(secret: str) -> bytes:
    """Raises `Invalid` unless the secret has the form that receivers' libraries expect."""
    with suppress(ValueError):
        key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
        if secret.startswith(_SECRET_PREFIX) and len(key) in _SECRET_BYTES:
            return key
    raise Invalid(
        f"secret must be {_SECRET_PREFIX} and 24 to 64 random bytes in base64: "
        f"make one with `echo {_SECRET_PREFIX}$(openssl rand -base64 32)`"
    )


def check_url(url: str, settings: Settings) -> None:
    """Raises if nothing could be sent there. A name is not looked up, as its address may change."""
    if len(url) > MAX_URL_LENGTH or not url.isprintable() or " " in url:
        raise Invalid(f"give a URL of {MAX_URL_LENGTH:,} characters at most, with no spaces")
    host = checked_url(url).host or ""
    if _is_known_private(host) and not is_exempt(host, settings):
        raise refusal(host)


def _is_known_private(host: str) -> bool:
    try:
        return not is_public(str(ip_address(host)))
    except ValueError:
        return host == "localhost"


def _wait_in(response: aiohttp.ClientResponse) -> int:
    asked = response.headers.get(hdrs.RETRY_AFTER, "")
    return int(asked) if asked.isascii() and asked.isdigit() and len(asked) < 10 else 0
