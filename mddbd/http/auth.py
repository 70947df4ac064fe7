"""Authentication middleware: from a request's credential to its principal.

Credentials are checked again whenever accounts change, and a stream is disconnected as soon as its
credential is revoked, expires or has different permissions.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

import orjson
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from config.settings import Settings
from config.sources import BadSettings
from mddbd.http.audit import record_refusal
from mddbd.http.errors import error_response, json_response
from mddbd.http.public_url import RESOURCE_METADATA, WELL_KNOWN, audience, base_url, well_known_url
from mddbd.operations.auth.login import (
    AwaitAccessChange,
    EnsureAdmin,
    VerifyCredentials,
    await_access_change,
    ensure_admin,
    verify_credentials,
)
from mddbd.operations.base import Database
from mddbd.operations.mcp_state import ENDPOINT
from storage.auth import api_keys, oauth, users
from storage.auth.accounts import Credential
from storage.auth.permissions import ANONYMOUS, UNSCOPED_GRANT, Principal, Rights
from storage.errors import Invalid, Unauthorized
from storage.supervisor import supervised

logger = logging.getLogger(__name__)

KEY_HEADER = "X-API-Key"
MIN_SECRET_BYTES = 32

_MISSING_CREDENTIALS = (
    f"missing authentication: send `Authorization: Bearer TOKEN`, or `{KEY_HEADER}: KEY`"
)
_INVALID_ACCESS_TOKEN = "invalid access token"
_MCP_AUTH_ERROR_CODE = -32001
_PRINCIPAL = web.RequestKey("principal", Principal)


class Authentication(NamedTuple):
    """The result of authenticating a request."""

    principal: Principal
    credential: Credential | None
    """The stored credential, or None for a key from the settings, which cannot be revoked."""
    expires_at: int
    """The Unix time at which the credential expires, or 0 if it never does."""


@dataclass(frozen=True, slots=True)
class Authenticator:
    """Verifies the tokens and API keys that one port accepts."""

    _database: Database
    _settings: Settings
    _accepts_key_in_query: bool
    _accepts_access_tokens: bool
    _static_keys: Mapping[str, Principal]

    @classmethod
    def for_rest(cls, database: Database, settings: Settings) -> Self:
        return cls(database, settings, False, False, {})

    @classmethod
    def for_mcp(cls, database: Database, settings: Settings) -> Self:
        static_keys = {}
        for secret, name in settings.mcp_api_keys:
            account = api_keys.hash_secret(secret.get_secret_value())
            static_keys[account] = Principal(
                users.KEY_PREFIX + name, account, Rights.from_grants([UNSCOPED_GRANT])
            )
        return cls(
            database, settings, settings.mcp_api_key_enabled, settings.auth_enabled, static_keys
        )

    def extract_secret(self, request: web.Request) -> str:
        """Return the token or API key that a request carries, or an empty string."""
        scheme, _, bearer = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        secret = request.headers.get(KEY_HEADER) or (
            bearer.strip() if scheme.lower() == "bearer" else ""
        )
        if secret or not self._accepts_key_in_query:
            return secret
        key = request.query.get("api_key", "")
        return "" if key.startswith(oauth.ACCESS_TOKEN_PREFIX) else key  # OAuth forbids that.

    async def authenticate(self, secret: str) -> Authentication:
        """Verify a token or an API key. Raises `Unauthorized`."""
        key_hash = api_keys.hash_secret(secret)
        if principal := self._static_keys.get(key_hash):
            return Authentication(principal, None, 0)
        has_users = self._settings.auth_enabled
        if has_users and secret.isascii() and secret.count(".") == 2:
            # Imported late: PyJWT may load `cryptography`, and most servers have no users.
            from mddbd.http import jwt

            credential, expires_at = jwt.verify(secret, self._settings)
            reason = "invalid token: it was signed out or the account has changed, so log in again"
        elif secret.startswith(oauth.ACCESS_TOKEN_PREFIX):
            if not self._accepts_access_tokens:
                raise Unauthorized(
                    f"{_INVALID_ACCESS_TOKEN}: it is only for an MCP port with users"
                )
            credential = Credential(access_token_hash=key_hash, audience=audience(self._settings))
            expires_at = 0
            reason = f"{_INVALID_ACCESS_TOKEN}: it is expired, revoked or for another server"
        else:
            credential, expires_at = Credential(key_hash), 0
            reason = "invalid api key: it is unknown, revoked or expired"
        result = await self._database.call(
            verify_credentials, VerifyCredentials(credentials=[credential]), ENDPOINT
        )
        [verified] = result.admissions
        if verified is None or (verified.principal.is_user and not has_users):
            raise Unauthorized(reason)
        return Authentication(verified.principal, credential, expires_at or verified.expires_at)


@dataclass(slots=True)
class _OpenRequest:
    request: web.Request
    authentication: Authentication
    is_streaming: bool = False
    is_revoked: bool = False
    expiry: asyncio.TimerHandle | None = None

    def disconnect(self) -> None:
        if connection := self.request.transport:
            connection.abort()


class OpenRequests:
    """Tracks authenticated requests in flight, to enforce revocation.

    After revocation, a request that has arrived in full still gets its response. A stream, or a
    request whose body is still arriving, is disconnected.
    """

    def __init__(self, database: Database) -> None:
        self.generation = 0
        """Counts revalidation passes. A request that is tracked after a pass began missed it."""
        self._database = database
        self._requests: dict[int, _OpenRequest] = {}

    @contextmanager
    def track(self, request: web.Request, authentication: Authentication) -> Iterator[None]:
        tracked = self._requests[id(request)] = _OpenRequest(request, authentication)
        try:
            yield
        finally:
            del self._requests[id(request)]
            if tracked.expiry:
                tracked.expiry.cancel()

    async def on_response_prepare(self, request: web.Request, response: web.StreamResponse) -> None:
        """Detect a stream: no other response begins while its handler is still running."""
        if tracked := self._requests.get(id(request)):
            tracked.is_streaming = True
            if tracked.is_revoked:
                tracked.disconnect()
            elif expires_at := tracked.authentication.expires_at:
                loop = asyncio.get_running_loop()
                tracked.expiry = loop.call_later(expires_at - time.time(), tracked.disconnect)

    def get_credential(self, request: web.Request) -> Credential | None:
        return self._requests[id(request)].authentication.credential

    async def revalidate(self, request: web.Request) -> bool:
        """Check one request's credential now, for a stream that cannot wait for the next pass."""
        authentication = self._requests[id(request)].authentication
        if authentication.credential is None:
            return True
        result = await self._database.call(
            verify_credentials, VerifyCredentials(credentials=[authentication.credential]), ENDPOINT
        )
        return any(
            verified and verified.principal == authentication.principal
            for verified in result.admissions
        )

    async def watch_revocations(self, app: web.Application) -> AsyncIterator[None]:
        """Revalidate open requests whenever accounts change. Register this in `cleanup_ctx`."""
        async with supervised("revocation", self._watch):
            yield

    async def _watch(self) -> None:
        version = ""
        try:
            while True:
                request = AwaitAccessChange(version=version)
                changed = await self._database.call(await_access_change, request, ENDPOINT)
                await self._revalidate_all()
                version = changed.version
        except Exception:
            # Fail closed: a request whose credential cannot be checked may have been revoked.
            for tracked in list(self._requests.values()):
                _revoke(tracked)
            raise

    async def _revalidate_all(self) -> None:
        self.generation += 1
        revocable = [
            (tracked, credential)
            for tracked in self._requests.values()
            if (credential := tracked.authentication.credential)
        ]
        credentials = list({credential for _, credential in revocable})
        result = await self._database.call(
            verify_credentials, VerifyCredentials(credentials=credentials), ENDPOINT
        )
        valid = {
            (credential, verified.principal)
            for credential, verified in zip(credentials, result.admissions, strict=True)
            if verified
        }
        for tracked, credential in revocable:
            is_open = self._requests.get(id(tracked.request)) is tracked
            if is_open and (credential, tracked.authentication.principal) not in valid:
                _revoke(tracked)


def _revoke(tracked: _OpenRequest) -> None:
    tracked.is_revoked = True
    if tracked.is_streaming or not tracked.request.content.is_eof():
        tracked.disconnect()


_OPEN_REQUESTS = web.AppKey("open_requests", OpenRequests)


def get_principal(request: web.Request) -> Principal | None:
    """Return the request's principal, or None if authentication is off on its port."""
    return request.get(_PRINCIPAL)


def get_credential(request: web.Request) -> Credential | None:
    """Return the stored credential of a request that was authenticated."""
    return request.app[_OPEN_REQUESTS].get_credential(request)


async def is_still_authenticated(request: web.Request) -> bool:
    """Return whether a request's credential is still valid, with unchanged permissions."""
    open_requests = request.app.get(_OPEN_REQUESTS)
    return open_requests is None or await open_requests.revalidate(request)


def require_rest_auth(
    app: web.Application, database: Database, settings: Settings, public_paths: Container[str]
) -> None:
    def reject(request: web.Request, reason: str) -> web.Response:
        return error_response(Unauthorized.code, reason)

    authenticator = Authenticator.for_rest(database, settings)
    _install_authentication(app, database, authenticator, public_paths.__contains__, reject)


def require_mcp_auth(
    app: web.Application, database: Database, settings: Settings, public_paths: Container[str]
) -> None:
    def is_public(path: str) -> bool:
        # Clients try several well-known paths, and go on to the next only after a 404.
        return path in public_paths or (settings.auth_enabled and path.startswith(WELL_KNOWN))

    def reject(request: web.Request, reason: str) -> web.Response:
        if reason == _MISSING_CREDENTIALS:
            return _mcp_refusal(401, reason, _challenge(request, settings))
        if settings.mcp_api_key_enabled and not reason.startswith(_INVALID_ACCESS_TOKEN):
            return _mcp_refusal(403, reason)  # As in MDDB.
        return _mcp_refusal(401, reason, _challenge(request, settings, "invalid_token"))

    authenticator = Authenticator.for_mcp(database, settings)
    _install_authentication(app, database, authenticator, is_public, reject)


def insufficient_scope(request: web.Request, settings: Settings, reason: str) -> web.Response:
    """Return the response that makes an OAuth client ask its user for a wider scope."""
    return _mcp_refusal(403, reason, _challenge(request, settings, "insufficient_scope"))


def _challenge(request: web.Request, settings: Settings, error: str | None = None) -> str:
    """Build `WWW-Authenticate`. It names every scope, since the user chooses among them."""
    if not settings.auth_enabled:
        return "Bearer"
    path = "/sse" if request.path in ("/sse", "/message") else "/mcp"
    fields = {
        "error": error,
        "resource_metadata": well_known_url(RESOURCE_METADATA, base_url(request, settings) + path),
        "scope": " ".join(oauth.SCOPES),
    }
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in fields.items() if value)


def _mcp_refusal(status: int, reason: str, challenge: str | None = None) -> web.Response:
    error = {"code": _MCP_AUTH_ERROR_CODE, "message": reason}
    response = json_response(orjson.dumps({"jsonrpc": "2.0", "error": error}), status)
    if challenge:
        response.headers[hdrs.WWW_AUTHENTICATE] = challenge
    return response


async def prepare_accounts(database: Database, settings: Settings) -> None:
    """Create the initial admin, and warn if the JWT secret is weak or there is no admin."""
    secret, password = settings.auth_jwt_secret, settings.auth_admin_password
    if secret and len(secret.get_secret_value()) < MIN_SECRET_BYTES:
        logger.warning(
            "MDDB_AUTH_JWT_SECRET is short enough to guess: give it %d random bytes",
            MIN_SECRET_BYTES,
        )
    request = EnsureAdmin(
        username=settings.auth_admin_username,
        password=password.get_secret_value() if password else None,
    )
    try:
        admins = await database.call(ensure_admin, request, ENDPOINT)
    except Invalid as invalid:
        raise BadSettings(
            f"MDDB_AUTH_ADMIN_USERNAME, MDDB_AUTH_ADMIN_PASSWORD: {invalid}"
        ) from None
    if not admins.count:
        logger.warning(
            "there is no admin: set MDDB_AUTH_ADMIN_PASSWORD, and an unused name in "
            "MDDB_AUTH_ADMIN_USERNAME"
        )


def _install_authentication(
    app: web.Application,
    database: Database,
    authenticator: Authenticator,
    is_public: Callable[[str], bool],
    reject: Callable[[web.Request, str], web.Response],
) -> None:
    open_requests = app[_OPEN_REQUESTS] = OpenRequests(database)

    @web.middleware
    async def authenticate_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        request[_PRINCIPAL] = ANONYMOUS
        if is_public(request.path):
            return await handler(request)
        if not (secret := authenticator.extract_secret(request)):
            await record_refusal(database, request, secret)
            return reject(request, _MISSING_CREDENTIALS)
        # Repeat if a revalidation pass began meanwhile, since it did not see this request.
        generation = None
        while generation != open_requests.generation:
            generation = open_requests.generation
            try:
                authentication = await authenticator.authenticate(secret)
            except Unauthorized as error:
                await record_refusal(database, request, secret)
                return reject(request, str(error))
        request[_PRINCIPAL] = authentication.principal
        with open_requests.track(request, authentication):
            return await handler(request)

    app.middlewares.append(authenticate_request)
    app.on_response_prepare.append(open_requests.on_response_prepare)
    app.cleanup_ctx.append(open_requests.watch_revocations)
