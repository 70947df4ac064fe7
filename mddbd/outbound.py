"""Outbound HTTP requests to caller-supplied URLs, with SSRF protection.

Webhooks, job callbacks, `import-url` and OAuth client IDs must not reach addresses that only this
machine can reach (server-side request forgery). `_open_socket` is the SSRF check. It tests the
resolved address just before each connection, so no redirect or DNS rebinding can bypass it.

`fetch` downloads a file, whole or not at all. `send` posts one message, signed as Standard Webhooks
(v1) prescribes. No error quotes a URL, which may hold a secret.
"""

import asyncio
import base64
import gzip
import hmac
import io
import os
import posixpath
import re
import socket
import time
import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

import aiohttp
from aiohttp import hdrs
from aiohttp.abc import AbstractResolver, ResolveResult
from aiohttp.connector import Connection
from aiohttp.tracing import Trace
from yarl import URL

from config.settings import Settings
from mddbd import __version__
from storage.convert.formats import SourceFile, detect_download_format
from storage.errors import Forbidden, Invalid, TooLarge

MAX_URL_LENGTH = 2048

_GLOBAL_UNICAST = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
_NOT_PUBLIC = [
    # Some versions of Python classify these as global.
    ip_network("192.0.0.0/24"),
    ip_network("192.88.99.0/24"),
    ip_network("2001::/23"),
    ip_network("2002::/16"),
    ip_network("3fff::/20"),
    ip_network("168.63.129.16/32"),  # Azure's address for the host of a virtual machine.
]

_MAX_REDIRECTS = 10
_CHUNK_BYTES = 64 * 1024
_FETCH_HEADERS = {"Accept": "text/markdown, text/html;q=0.9, */*;q=0.8", "Accept-Encoding": "gzip"}

_SECRET_PREFIX = "whsec_"
_SECRET_BYTES = range(24, 65)


def guarded_session(
    settings: Settings, resolver: AbstractResolver | None = None
) -> aiohttp.ClientSession:
    """Create a client session with SSRF protection: a non-public address raises `Forbidden`.

    The session uses no proxy and keeps no cookies. Its connections are unlimited, so that one slow
    server cannot delay requests to another: the caller bounds concurrency and sets the timeout.
    """
    return aiohttp.ClientSession(
        connector=_GuardedConnector(settings, resolver or _DedicatedThreadResolver()),
        cookie_jar=aiohttp.DummyCookieJar(),
        trust_env=False,
        headers={"User-Agent": f"mddbd/{__version__}"},
    )


def is_public(address: str) -> bool:
    """Return whether an IP address is globally routable, and so passes the SSRF check."""
    try:
        parsed = ip_address(address)
    except ValueError:
        return False
    if isinstance(parsed, IPv6Address):
        if parsed.ipv4_mapped or parsed in _NAT64:
            parsed = IPv4Address(parsed.packed[-4:])
        elif parsed not in _GLOBAL_UNICAST:
            return False
    is_special = parsed.is_multicast or any(parsed in network for network in _NOT_PUBLIC)
    return parsed.is_global and not is_special


def is_exempt(host: str, settings: Settings) -> bool:
    """Return whether the settings exempt a host from the SSRF check."""
    listed = map(_normalize_host, settings.outbound_allowlist)
    return settings.outbound_allow_private or _normalize_host(host) in listed


def _ssrf_error(host: str) -> Forbidden:
    """Build the error for a blocked host. It omits the address, which would reveal the network."""
    return Forbidden(
        f"{host[:253]!r} is not at a public address: list it in MDDB_OUTBOUND_ALLOWLIST, "
        "or set MDDB_OUTBOUND_ALLOW_PRIVATE"
    )


def _normalize_host(host: str) -> str:
    return host.lower().strip("[]").rstrip(".")


@dataclass(slots=True)
class _ConnectAttempt:
    """The state of one connection attempt, which may try several addresses of a host."""

    is_exempt: bool
    refused: int = 0
    opened: int = 0


# aiohttp passes a socket factory the address, but not the host name that resolved to it.
_ATTEMPT = ContextVar[_ConnectAttempt]("attempt")


def _open_socket(target: aiohttp.AddrInfoType) -> socket.socket:
    """Create a socket if its address passes the SSRF check.

    This is the last step before connecting, so DNS rebinding cannot change the address afterwards.
    """
    family, kind, protocol, _, address = target
    attempt = _ATTEMPT.get()
    if not (attempt.is_exempt or is_public(str(address[0]))):
        attempt.refused += 1
        raise PermissionError("the address is not public")
    attempt.opened += 1
    return socket.socket(family, kind, protocol)


class _GuardedConnector(aiohttp.TCPConnector):
    """A connector that applies the SSRF check to every connection, including each redirect's."""

    def __init__(self, settings: Settings, resolver: AbstractResolver) -> None:
        super().__init__(resolver=resolver, socket_factory=_open_socket, limit=0)
        self._settings = settings

    async def connect(
        self,
        req: aiohttp.ClientRequest,
        traces: list[Trace],
        timeout: aiohttp.ClientTimeout,  # noqa: ASYNC109
    ) -> Connection:
        host = req.url.host or ""
        attempt = _ConnectAttempt(is_exempt(host, self._settings))
        token = _ATTEMPT.set(attempt)
        try:
            return await super().connect(req, traces, timeout)
        except aiohttp.ClientConnectorError:
            if attempt.refused and not attempt.opened:
                raise _ssrf_error(host) from None
            raise
        finally:
            _ATTEMPT.reset(token)


class _DedicatedThreadResolver(AbstractResolver):
    """A DNS resolver with a thread of its own.

    aiohttp's resolver uses the event loop's small thread pool, where hanging lookups would delay
    searches.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "resolver")

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        addresses = await asyncio.wrap_future(
            self._thread.submit(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        )
        numeric = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host,
                host=str(address[0]),
                port=port,
                family=kind,
                proto=proto,
                flags=numeric,
            )
            for kind, _, proto, _, address in addresses
        ]

    async def close(self) -> None:
        """Do nothing: the thread ends when the resolver is garbage collected."""


def parse_http_url(text: str) -> URL:
    """Parse an absolute HTTP or HTTPS URL. Raises `Invalid`."""
    with suppress(ValueError):
        url = URL(text.strip())
        if url.scheme in ("http", "https") and url.host:
            _check_userinfo(url.user or "", url.password or "")
            return url
    raise Invalid("give a whole URL that starts with http:// or https://")


def check_delivery_url(url: str, settings: Settings) -> None:
    """Validate a webhook or callback URL when it is registered.

    A host name is not resolved here, since its address may change before a request is sent.
    """
    if len(url) > MAX_URL_LENGTH or not url.isprintable() or " " in url:
        raise Invalid(f"give a URL of {MAX_URL_LENGTH:,} characters at most, with no spaces")
    host = parse_http_url(url).host or ""
    if _is_known_private(host) and not is_exempt(host, settings):
        raise _ssrf_error(host)


def _is_known_private(host: str) -> bool:
    try:
        return not is_public(str(ip_address(host)))
    except ValueError:
        return host == "localhost"


def redact_url(text: str) -> str:
    """Mask a URL's password, or its user name if it has no password, since that is a token."""
    url = URL(text)
    if url.password:
        return str(url.with_password("***"))
    return str(url.with_user("***")) if url.user else text


def key_from_url(url: str) -> str:
    """Derive a document key from a URL: its last path segment without the extension, or ""."""
    with suppress(ValueError):
        segment = urlsplit(url).path.rstrip("/").rpartition("/")[2]
        return posixpath.splitext(unquote(segment, errors="strict"))[0]
    return ""


def _describe_error(error: Exception) -> str:
    """Describe a client error. aiohttp's own message would quote the URL or the response."""
    match error:
        case aiohttp.RedirectClientError():
            return "it is redirected to something other than an http or https URL"
        case aiohttp.ClientConnectorDNSError():
            return "the host's name is not found"
        case aiohttp.ClientConnectorCertificateError():
            return "the host's certificate is not trusted, or not for its name"
        case aiohttp.ClientSSLError():
            return "the TLS handshake with the host failed"
        case aiohttp.ClientConnectorError():
            detail = f": {os.strerror(error.errno)}" if error.errno else ""
            return f"the host cannot be reached{detail}"
        case ValueError():
            return "the URL is malformed"
    return "the host's response is truncated or malformed"


def _check_userinfo(user: str, password: str) -> None:
    """Check that aiohttp can send the credentials as Basic authentication, which uses Latin-1."""
    if ":" in user or any(char > "\xff" for char in user + password):
        raise Invalid(
            "the URL's user and password cannot be sent: keep them to Latin-1, "
            "with no colon in the user"
        )


async def fetch(url: URL, settings: Settings) -> SourceFile:
    """Download a file within the limits on time, size and redirects, with SSRF protection."""
    try:
        async with (
            asyncio.timeout(settings.fetch_timeout),
            guarded_session(settings) as session,
            session.get(
                url,
                headers=_FETCH_HEADERS,
                auto_decompress=False,  # aiohttp would accept a truncated gzip stream.
                max_redirects=_MAX_REDIRECTS + 1,
                timeout=aiohttp.ClientTimeout(),
            ) as response,
        ):
            if response.status != 200:
                raise Invalid(f"fetch failed: the server answered {response.status}, and not 200")
            format_name = detect_download_format(response.content_type, _file_extension(response))
            data = await _read_body(response, settings.max_fetch_bytes)
            # The base URL omits the query, where a redirect may have put a token.
            base = response.url.with_user(None).with_query(None)
            return SourceFile(format_name, data, response.charset, str(base))
    except TimeoutError:
        raise Invalid(
            f"fetch failed: it took more than {settings.fetch_timeout:g} seconds "
            "(MDDB_FETCH_TIMEOUT)"
        ) from None
    except aiohttp.TooManyRedirects:
        raise Invalid(f"fetch failed: it is redirected more than {_MAX_REDIRECTS} times") from None
    except (aiohttp.ClientError, ValueError, EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise Invalid(f"fetch failed: {_describe_error(error)}") from None


async def fetch_json(
    url: str, settings: Settings, *, seconds: float, max_bytes: int
) -> tuple[bytes, int | None]:
    """Download a small JSON document, with SSRF protection and without following redirects.

    Return its body, and how many seconds it may be cached if the response says so.
    """
    try:
        async with (
            asyncio.timeout(seconds),
            guarded_session(settings) as session,
            session.get(
                URL(url, encoded=True),
                headers={"Accept": "application/json"},
                allow_redirects=False,
            ) as response,
        ):
            if response.status != 200:
                raise Invalid(f"the server answered {response.status}, and not 200")
            body = b""
            async for chunk in response.content.iter_chunked(max_bytes):
                if len(body := body + chunk) > max_bytes:
                    raise TooLarge(f"it is larger than {max_bytes:,} bytes")
            return body, _max_age(response.headers.get(hdrs.CACHE_CONTROL, "").lower())
    except TimeoutError:
        raise Invalid(f"the server did not answer within {seconds:g} s") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise Invalid(_describe_error(error)) from None


def _max_age(cache_control: str) -> int | None:
    if "no-store" in cache_control or "no-cache" in cache_control:
        return 0
    match = re.search(r"\bmax-age=([0-9]{1,9})", cache_control)
    return int(match[1]) if match else None


def _file_extension(response: aiohttp.ClientResponse) -> str:
    filename = response.content_disposition and response.content_disposition.filename
    return PurePosixPath(filename or response.url.name).suffix.lstrip(".")


async def _read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    chunks, size = [], 0
    _check_size(response.content_length or 0, max_bytes)
    async for chunk in response.content.iter_chunked(_CHUNK_BYTES):
        _check_size(size := size + len(chunk), max_bytes)
        chunks.append(chunk)
    match response.headers.get(hdrs.CONTENT_ENCODING, "").lower():
        case "" | "identity":
            return b"".join(chunks)
        case "gzip" | "x-gzip":
            return await asyncio.to_thread(_gunzip, b"".join(chunks), max_bytes)
        case other:
            raise Invalid(f"fetch failed: it came encoded as {other[:40]!a}, and not as gzip")


def _gunzip(data: bytes, max_bytes: int) -> bytes:
    with gzip.open(io.BytesIO(data)) as file:
        content = file.read(max_bytes + 1)
    _check_size(len(content), max_bytes)
    return content


def _check_size(size: int, max_bytes: int) -> None:
    if size > max_bytes:
        raise TooLarge(
            f"fetch failed: the file is larger than the limit of {max_bytes:,} bytes "
            "(MDDB_MAX_FETCH_BYTES)"
        )


class WebhookMessage(NamedTuple):
    """The payload of a webhook delivery or a job callback."""

    id: str
    """The ID that lets a receiver deduplicate. It is the same in every attempt, and has no dot."""
    body: bytes
    """The payload as JSON."""
    headers: Mapping[str, str] = {}


class DeliveryFailed(Exception):
    """A delivery failed. The message quotes neither URL nor response, so it is safe to log."""

    def __init__(self, reason: str, status: int | None = None, retry_after: int = 0) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after = retry_after


async def send(
    session: aiohttp.ClientSession,
    url: str,
    message: WebhookMessage,
    *,
    seconds: float,
    secret: str | None = None,
) -> None:
    """Make one delivery attempt through a `guarded_session`. Raises `DeliveryFailed` unless 2xx."""
    now = int(time.time())
    headers = {
        **message.headers,
        hdrs.CONTENT_TYPE: "application/json",
        "webhook-id": message.id,
        "webhook-timestamp": str(now),
    }
    if secret:
        headers["webhook-signature"] = sign(secret, message, now)
    try:
        async with session.post(
            url,
            data=io.BytesIO(message.body),
            headers=headers,
            allow_redirects=False,  # Most redirects turn a POST into a GET, losing the body.
            timeout=aiohttp.ClientTimeout(total=seconds),
        ) as response:
            if not 200 <= (status := response.status) < 300:
                raise DeliveryFailed(
                    f"the receiver answered {status}", status, _parse_retry_after(response)
                )
    except TimeoutError:
        raise DeliveryFailed(f"the receiver did not answer within {seconds:g} s") from None
    except Forbidden as blocked:
        raise DeliveryFailed(str(blocked)) from None
    except (aiohttp.ClientError, ValueError) as error:
        raise DeliveryFailed(_describe_error(error)) from None


def sign(secret: str, message: WebhookMessage, timestamp: int) -> str:
    """Return the `webhook-signature` header: an HMAC-SHA256 of the ID, timestamp and body."""
    signed = f"{message.id}.{timestamp}.".encode() + message.body
    return (
        "v1,"
        + base64.b64encode(hmac.digest(decode_signing_secret(secret), signed, "sha256")).decode()
    )


def decode_signing_secret(secret: str) -> bytes:
    """Decode a signing secret. Raises `Invalid` unless it is in the Standard Webhooks format."""
    with suppress(ValueError):
        key = base64.b64decode(secret.removeprefix(_SECRET_PREFIX), validate=True)
        if secret.startswith(_SECRET_PREFIX) and len(key) in _SECRET_BYTES:
            return key
    raise Invalid(
        f"secret must be {_SECRET_PREFIX} and 24 to 64 random bytes in base64: "
        f"make one with `echo {_SECRET_PREFIX}$(openssl rand -base64 32)`"
    )


def _parse_retry_after(response: aiohttp.ClientResponse) -> int:
    header = response.headers.get(hdrs.RETRY_AFTER, "")
    return int(header) if header.isascii() and header.isdigit() and len(header) < 10 else 0
