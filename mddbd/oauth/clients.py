"""OAuth clients: metadata documents (CIMD), dynamic registration, and redirect URIs."""

import hmac
import re
import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from config.settings import Settings
from config.values import is_loopback
from mcp_endpoint import BadInput, parse_json
from mddbd import outbound
from mddbd.oauth.protocol import OAuthError, Signer, body_limits
from mddbd.operations.base import clean_client_name
from storage.auth.oauth import redirect_host
from storage.auth.rate_limit import FixedWindowCounter, client_network
from storage.concurrency import QueueLimit
from storage.errors import Forbidden, Invalid, RateLimited, TooLarge
from storage.lru import LruCache

AUTH_METHODS = ("none", "client_secret_basic", "client_secret_post")
GRANT_TYPES = ("authorization_code", "refresh_token")
MAX_PER_MINUTE = 100
"""How many registrations, and how many fetches of a metadata document, one address may cause."""

# MCP allows only HTTPS and loopback, but some versions of Cursor use this private-use scheme.
_APP_REDIRECT_URIS = ("cursor://anysphere.cursor-mcp/oauth/callback",)
_MAX_URL_LENGTH = 512
_MAX_REGISTERED_LENGTH = 1024
"""The limit on the redirect URIs of a registration together, since its client ID holds them."""
_MAX_DOCUMENT_BYTES = 16 * 1024
_FETCH_SECONDS = 5
_MAX_FETCHES = 16
_CACHE_BYTES = 2 * 1024 * 1024
_DEFAULT_CACHE_SECONDS = 300
_MAX_CACHE_SECONDS = 3600
_MAX_ADDRESSES = 10_000
# No user name, fragment, backslash or non-ASCII host, on which URL parsers disagree.
_URL = re.compile(
    r"(?P<scheme>https?)://(?P<host>\[[0-9a-fA-F:]+\]|[\w.-]+)(:(?P<port>[0-9]{1,5}))?"
    r"(?P<rest>[/?][\w.~%!$&'()*+,;=:@/?-]*)?",
    re.ASCII,
)


class Client(NamedTuple):
    id: str
    name: str
    """The name that the client gave itself."""
    redirect_uris: list[str]

    def choose_redirect_uri(self, requested: str | None) -> str:
        """Return the requested URI if it is registered. On loopback any port matches (RFC 8252)."""
        if requested is None and len(self.redirect_uris) == 1:
            return self.redirect_uris[0]
        if requested and _is_redirect_uri(requested):
            registered = map(_without_loopback_port, self.redirect_uris)
            if _without_loopback_port(requested) in registered:
                return requested
        raise OAuthError("invalid_request", "redirect_uri is not one that the client registered")


class Clients:
    """Registers clients, and finds them by their IDs.

    A registration is not stored: its client ID is its signed metadata, and its secret is an HMAC
    of that ID.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._ids = Signer(settings, "client id")
        self._secrets = Signer(settings, "client secret")
        self._documents = LruCache[tuple[Client, float]](_CACHE_BYTES)
        self._fetches = QueueLimit(_MAX_FETCHES, "too many clients are being looked up: try again")
        self._rates = FixedWindowCounter(60, _MAX_ADDRESSES)

    def register(self, metadata: object, address: str | None) -> dict[str, Any]:
        """Register a client (RFC 7591), and return its information with the metadata in effect."""
        self._check_rate("registrations", address)
        if not isinstance(metadata, dict):
            raise OAuthError("invalid_client_metadata", "send the metadata as a JSON object")
        name, redirect_uris = _parse_metadata(metadata)
        if sum(len(uri) + 3 for uri in redirect_uris) > _MAX_REGISTERED_LENGTH:
            reason = f"redirect_uris has more than {_MAX_REGISTERED_LENGTH} characters"
            raise OAuthError("invalid_redirect_uri", reason)
        method = metadata.get("token_endpoint_auth_method") or "none"
        if method not in AUTH_METHODS:
            reason = f"token_endpoint_auth_method must be one of {', '.join(AUTH_METHODS)}"
            raise OAuthError("invalid_client_metadata", reason)
        has_secret = method != "none"
        claims = {"n": name, "r": redirect_uris, "s": has_secret, "jti": secrets.token_urlsafe(6)}
        client_id = self._ids.sign(claims)
        secret = {"client_secret": self._secrets.digest(client_id), "client_secret_expires_at": 0}
        return {
            "client_id": client_id,
            "client_id_issued_at": int(time.time()),
            "client_name": name,
            "redirect_uris": redirect_uris,
            "token_endpoint_auth_method": method,
            "grant_types": GRANT_TYPES,
            "response_types": ["code"],
            **(secret if has_secret else {}),
        }

    async def find(self, client_id: str, address: str | None) -> Client:
        """Return the client with an ID, fetching its metadata document if the ID is a URL."""
        if not is_document_url(client_id):
            claims = self._registration(client_id)
            return Client(client_id, claims["n"], claims["r"])
        cached = self._documents.get(client_id)
        if cached and time.monotonic() < cached[1]:
            return cached[0]
        self._check_rate("client lookups", address)
        with self._fetches.admit():
            return await self._fetch(client_id)

    def authenticate(self, client_id: str, secret: str | None) -> None:
        """Check a client's secret, if it has one. A client with a metadata document has none."""
        if is_document_url(client_id) or not self._registration(client_id)["s"]:
            return
        expected = self._secrets.digest(client_id)
        if not (secret and secret.isascii() and hmac.compare_digest(secret, expected)):
            raise OAuthError("invalid_client", "the client secret is missing or wrong", 401)

    def _registration(self, client_id: str) -> dict[str, Any]:
        if claims := self._ids.verify(client_id):
            return claims
        reason = "client_id is neither registered here nor the HTTPS URL of a metadata document"
        raise OAuthError("invalid_client", reason, 401)

    async def _fetch(self, url: str) -> Client:
        try:
            body, max_age = await outbound.fetch_json(
                url, self._settings, seconds=_FETCH_SECONDS, max_bytes=_MAX_DOCUMENT_BYTES
            )
            client = _parse_document(url, parse_json(body, body_limits(self._settings)))
        except (Forbidden, Invalid, TooLarge, BadInput, OAuthError) as error:
            reason = f"the client's metadata document cannot be used: {error}"
            raise OAuthError("invalid_client", reason) from None
        seconds = min(_DEFAULT_CACHE_SECONDS if max_age is None else max_age, _MAX_CACHE_SECONDS)
        self._documents.put(url, (client, time.monotonic() + seconds), len(body))
        return client

    def _check_rate(self, what: str, address: str | None) -> None:
        count, seconds_left = self._rates.increment((what, client_network(address)))
        if count > MAX_PER_MINUTE:
            wait = int(seconds_left) + 1
            raise RateLimited(f"too many {what}: try again in {wait} s", wait)


def is_document_url(client_id: str) -> bool:
    """Return whether a client ID is an HTTPS URL with a path, and no dot segment in it."""
    url = _match_url(client_id)
    if url is None or url["scheme"] != "https":
        return False
    path = urlsplit(client_id).path
    return path not in ("", "/") and {".", ".."}.isdisjoint(unquote(path).split("/"))


def is_local_uri(uri: str) -> bool:
    """Return whether a redirect URI leads to a program on the browser's own machine."""
    return uri in _APP_REDIRECT_URIS or _is_loopback_uri(uri)


def _is_loopback_uri(uri: str) -> bool:
    return is_loopback(urlsplit(uri).hostname or "")


def _parse_document(url: str, document: object) -> Client:
    if not isinstance(document, dict) or document.get("client_id") != url:
        raise OAuthError("invalid_client", "its client_id is not its own URL")
    if not document.get("client_name"):
        raise OAuthError("invalid_client", "it has no client_name")
    # A client that prefers `private_key_jwt` may list `none` as an alternative.
    is_public = document.get("token_endpoint_auth_method") in (None, "none") or _lists(
        document.get("token_endpoint_auth_methods_supported"), "none"
    )
    if not is_public or "client_secret" in document:
        raise OAuthError("invalid_client", "it must allow the token_endpoint_auth_method none")
    return Client(url, *_parse_metadata(document))


def _parse_metadata(metadata: Mapping[str, Any]) -> tuple[str, list[str]]:
    """Return a client's name, and those of its redirect URIs that are allowed."""
    listed = metadata.get("redirect_uris")
    uris = list(filter(_is_redirect_uri, listed)) if isinstance(listed, list) else []
    if not uris:
        reason = "redirect_uris needs an HTTPS or loopback URL, with no user name or fragment"
        raise OAuthError("invalid_redirect_uri", reason)
    for field, needed in (("grant_types", "authorization_code"), ("response_types", "code")):
        if metadata.get(field) is not None and not _lists(metadata[field], needed):
            raise OAuthError("invalid_client_metadata", f"{field} must include {needed}")
    name = metadata.get("client_name") or ""
    if not isinstance(name, str):
        raise OAuthError("invalid_client_metadata", "client_name must be a string")
    return clean_client_name(name) or redirect_host(uris[0]), uris


def _lists(values: object, value: str) -> bool:
    return isinstance(values, list) and value in values


def _is_redirect_uri(uri: object) -> bool:
    url = _match_url(uri) if isinstance(uri, str) else None
    if url is None:
        return uri in _APP_REDIRECT_URIS
    return url["scheme"] == "https" or _is_loopback_uri(url[0])


def _match_url(text: str) -> re.Match[str] | None:
    url = _URL.fullmatch(text) if len(text) <= _MAX_URL_LENGTH else None
    try:
        return url if url and urlsplit(text).port != 0 else None
    except ValueError:  # The port is out of range, or the IPv6 address is malformed.
        return None


def _without_loopback_port(uri: str) -> str:
    if not _is_loopback_uri(uri):
        return uri
    parts = urlsplit(uri)
    return f"{parts.scheme}://{parts.hostname}{parts.path or '/'}?{parts.query}"
