"""What the OAuth endpoints share: errors, request parameters, scopes and signed values."""

import hmac
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import jwt
from aiohttp import web

from config.settings import Settings
from mcp_endpoint import Limit, Limits, read_body
from mddbd.http.audit import user_agent
from mddbd.http.public_url import base_url
from mddbd.limits import request_limits
from mddbd.operations.base import Caller
from storage.auth.oauth import SCOPES, Scope
from storage.auth.permissions import ANONYMOUS, Principal

AUTHORIZE_PATH = "/authorize"
CLIENTS_PATH = "/clients"
RESOURCE_PATHS = ("/mcp", "/sse")

_MAX_BODY_BYTES = 16 * 1024
_MAX_FORM_FIELDS = 1100
_ALGORITHM = "HS256"
_IGNORED_SCOPES = frozenset({"offline_access", "openid", "profile", "email"})
_NOT_IN_DESCRIPTION = re.compile(r'[^ -~]|["\\]')
_DEFAULT_PORT = re.compile(r"(?:^(http://.*):80|^(https://.*):443)$")


class OAuthError(Exception):
    """A refusal, with one of the error codes that the OAuth specifications define."""

    def __init__(self, error: str, description: str, status: int = 400) -> None:
        super().__init__(description)
        self.error = error
        self.status = status

    @property
    def fields(self) -> dict[str, str]:
        """The error's response parameters, in the characters that RFC 6749 allows."""
        return {"error": self.error, "error_description": _NOT_IN_DESCRIPTION.sub("'", str(self))}


class Parameters:
    """The parameters of a query or a form. An empty one is absent, and a repeated one invalid."""

    def __init__(self, pairs: Iterable[tuple[str, str]]) -> None:
        self._values: dict[str, list[str]] = {}
        for name, value in pairs:
            if value:
                self._values.setdefault(name, []).append(value)

    @classmethod
    def parse(cls, encoded: str | bytes) -> "Parameters":
        try:
            text = encoded.decode() if isinstance(encoded, bytes) else encoded.encode().decode()
            return cls(parse_qsl(text, errors="strict", max_num_fields=_MAX_FORM_FIELDS))
        except ValueError:
            raise OAuthError("invalid_request", "the parameters are not a UTF-8 form") from None

    def all(self, name: str) -> list[str]:
        return self._values.get(name, [])

    def get(self, name: str) -> str | None:
        if len(values := self.all(name)) > 1:
            raise OAuthError("invalid_request", f"{name} is given more than once")
        return values[0] if values else None

    def require(self, name: str) -> str:
        if value := self.get(name):
            return value
        raise OAuthError("invalid_request", f"{name} is missing")


class Signer:
    """Signs values for one purpose, as JWTs, with a key derived from `MDDB_AUTH_JWT_SECRET`.

    The database's own secret would not do, since a backup would then be enough to forge a consent.
    """

    def __init__(self, settings: Settings, purpose: str) -> None:
        assert settings.auth_jwt_secret is not None
        secret = os.fsencode(settings.auth_jwt_secret.get_secret_value())
        self._key = hmac.digest(secret, f"oauth {purpose}".encode(), "sha256")

    def sign(self, claims: Mapping[str, Any]) -> str:
        return jwt.encode(dict(claims), self._key, _ALGORITHM, headers={"typ": None})

    def verify(self, signed: str) -> dict[str, Any] | None:
        """Return the claims, or None if the value is not ours or its `exp` has passed."""
        try:
            return jwt.decode(signed, self._key, [_ALGORITHM]) if signed.isascii() else None
        except (jwt.InvalidTokenError, RecursionError):
            return None

    def digest(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(errors="surrogatepass"), "sha256").hex()


def body_limits(settings: Settings, max_bytes: int = _MAX_BODY_BYTES) -> Limits:
    """Return the limits on a body that anyone may send."""
    return replace(request_limits(settings), message_bytes=Limit(max_bytes))


async def read_form(request: web.Request, limits: Limits) -> Parameters:
    if request.content_type != "application/x-www-form-urlencoded":
        raise OAuthError("invalid_request", "send a form, as application/x-www-form-urlencoded")
    return Parameters.parse(await read_body(request, limits.message_bytes, limits.body_seconds))


def requested_scopes(parameters: Parameters) -> list[Scope]:
    """Return the requested scopes in ascending order. Those of other servers are ignored."""
    names = set((parameters.get("scope") or "").split()) - _IGNORED_SCOPES
    known = [scope for scope in SCOPES if scope in names]
    if names and not known:
        raise OAuthError("invalid_scope", f"the scopes are {', '.join(SCOPES)}")
    return known


def check_resource(parameters: Parameters, request: web.Request, settings: Settings) -> None:
    """Refuse a request for a token that is meant for another server (RFC 8707)."""
    base = base_url(request, settings)
    own = {_canonical(base + path) for path in ("", *RESOURCE_PATHS)}
    if not own.issuperset(map(_canonical, parameters.all("resource"))):
        raise OAuthError("invalid_target", f"resource must be {base}/mcp (MDDB_PUBLIC_URL)")


def oauth_caller(request: web.Request, principal: Principal = ANONYMOUS) -> Caller:
    """Return the caller of an OAuth operation. Read mode restricts documents, not signing in."""
    return Caller(
        "oauth", "wr", principal, address=request.remote or "", client=user_agent(request)
    )


def _canonical(url: str) -> tuple[str, ...]:
    try:
        scheme, authority, path, query, fragment = urlsplit(url)
    except ValueError:
        return ()
    origin = _DEFAULT_PORT.sub(r"\1\2", f"{scheme}://{authority.lower()}")
    return origin, path.rstrip("/"), query, fragment
