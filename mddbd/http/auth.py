"""Closing a port to all but those with a credential.

From a request's headers to its principal.

Cutting off the open requests of a caller whose rights are no longer what they were.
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
from mddbd.http.errors import error_response, json_response
from mddbd.operations.auth.login import (
    Admit,
    AwaitAccessChange,
    EnsureAdmin,
    admit,
    await_access_change,
    ensure_admin,
)
from mddbd.operations.base import Database
from mddbd.operations.mcp_state import ENDPOINT
from storage.auth import api_keys, users
from storage.auth.accounts import Credential
from storage.auth.permissions import NOBODY, UNSCOPED, Principal, Rights
from storage.errors import Invalid, Unauthorized
from storage.supervisor import supervised

KEY_HEADER = "X-API-Key"


class Authentication(NamedTuple):
    principal: Principal
    credential: Credential | None
    """None for a key from the settings, which nothing can revoke."""
    expires_at: int
    """0 for never."""


@dataclass(frozen=True, slots=True)
class Authenticator:
    """The credentials that one port takes."""

    _database: Database
    _settings: Settings
    _takes_keys_in_urls: bool
    _configured: Mapping[str, Principal]

    @classmethod
    def for_rest(cls, database: Database, settings: Settings) -> Self:
        return cls(database, settings, False, {})

    @classmethod
    def for_mcp(cls, database: Database, settings: Settings) -> Self:
        configured = {}
        for secret, name in settings.mcp_api_keys:
            account = api_keys.hash_of(secret.get_secret_value())
            configured[account] = Principal(users.KEY_PREFIX + name, account, Rights.of([UNSCOPED]))
        return cls(database, settings, settings.mcp_api_key_enabled, configured)

    def secret_in(self, request: web.Request) -> str:
        scheme, _, bearer = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
        return (
            request.headers.get(KEY_HEADER)
            or (bearer.strip() if scheme.lower() == "bearer" else "")
            or (request.query.get("api_key", "") if self._takes_keys_in_urls else "")
        )

    async def check(self, secret: str) -> Authentication:
        """Raises `Unauthorized`."""
        key_hash = api_keys.hash_of(secret)
        if principal := self._configured.get(key_hash):
            return Authentication(principal, None, 0)
        has_users = self._settings.auth_enabled
        if has_users and secret.isascii() and secret.count(".") == 2:
            # Imported late: PyJWT may load `cryptography`, and most servers have no users.
            from mddbd.http import jwt

            credential, expires_at = jwt.read(secret, self._settings)
            refusal = "invalid token: the account has changed, so log in again"
        else:
            credential, expires_at = Credential(key_hash), 0
            refusal = "invalid api key: it is unknown, revoked or expired"
        found = await self._database.call(admit, Admit(credentials=[credential]), ENDPOINT)
        [admission] = found.admissions
        if admission is None or (admission.principal.is_user and not has_users):
            raise Unauthorized(refusal)
        return Authentication(admission.principal, credential, expires_at or admission.expires_at)


@dataclass(slots=True)
class _Visit:
    request: web.Request
    holds: Authentication
    is_streaming: bool = False
    is_revoked: bool = False
    expiry: asyncio.TimerHandle | None = None

    def cut_off(self) -> None:
        if connection := self.request.transport:
            connection.abort()


class OpenRequests:
    """A request that has arrived whole may still get its one answer. A stream may not go on."""

    def __init__(self, database: Database) -> None:
        self.rounds = 0
        """Rises as each round of checks begins. A request that joins later has missed that one."""
        self._database = database
        self._visits: dict[int, _Visit] = {}

    @contextmanager
    def holding(self, request: web.Request, held: Authentication) -> Iterator[None]:
        visit = self._visits[id(request)] = _Visit(request, held)
        try:
            yield
        finally:
            del self._visits[id(request)]
            if visit.expiry:
                visit.expiry.cancel()

    async def on_response_prepare(self, request: web.Request, response: web.StreamResponse) -> None:
        """Only a stream begins its response while its handler still runs."""
        if visit := self._visits.get(id(request)):
            visit.is_streaming = True
            if visit.is_revoked:
                visit.cut_off()
            elif expires_at := visit.holds.expires_at:
                loop = asyncio.get_running_loop()
                visit.expiry = loop.call_later(expires_at - time.time(), visit.cut_off)

    async def is_still_good(self, request: web.Request) -> bool:
        """Asks now, for a stream that cannot wait for the next round."""
        held = self._visits[id(request)].holds
        if held.credential is None:
            return True
        found = await self._database.call(admit, Admit(credentials=[held.credential]), ENDPOINT)
        return any(each and each.principal == held.principal for each in found.admissions)

    async def watching(self, app: web.Application) -> AsyncIterator[None]:
        """For `cleanup_ctx`."""
        async with supervised("revocation", self._watch):
            yield

    async def _watch(self) -> None:
        version = ""
        try:
            while True:
                request = AwaitAccessChange(version=version)
                changed = await self._database.call(await_access_change, request, ENDPOINT)
                await self._check_all()
                version = changed.version
        except Exception:
            # Fail closed: a request whose credential cannot be checked may have been revoked.
            for visit in list(self._visits.values()):
                _revoke(visit)
            raise

    async def _check_all(self) -> None:
        self.rounds += 1
        visits = [each for each in self._visits.values() if each.holds.credential]
        credentials = list({each.holds.credential for each in visits if each.holds.credential})
        found = await self._database.call(admit, Admit(credentials=credentials), ENDPOINT)
        still_good = {
            (credential, admission.principal)
            for credential, admission in zip(credentials, found.admissions, strict=True)
            if admission
        }
        for visit in visits:
            is_open = self._visits.get(id(visit.request)) is visit
            if is_open and (visit.holds.credential, visit.holds.principal) not in still_good:
                _revoke(visit)


def _revoke(visit: _Visit) -> None:
    visit.is_revoked = True
    if visit.is_streaming or not visit.request.content.is_eof():
        visit.cut_off()


logger = logging.getLogger(__name__)

SECRET_BYTES = 32

_PRINCIPAL = web.RequestKey("principal", Principal)
_OPEN_REQUESTS = web.AppKey("open_requests", OpenRequests)
_MISSING = f"missing authentication: send `Authorization: Bearer TOKEN`, or `{KEY_HEADER}: KEY`"
_MCP_REFUSAL_CODE = -32001


def principal_of(request: web.Request) -> Principal | None:
    """None on a port that is open."""
    return request.get(_PRINCIPAL)


async def is_still_admitted(request: web.Request) -> bool:
    """Whether its credential is good at this moment, for the rights that it came with."""
    open_requests = request.app.get(_OPEN_REQUESTS)
    return open_requests is None or await open_requests.is_still_good(request)


def require_rest_auth(
    app: web.Application, database: Database, settings: Settings, open_paths: Container[str]
) -> None:
    def refuse(reason: str) -> web.Response:
        return error_response(Unauthorized.code, reason)

    _close(app, database, Authenticator.for_rest(database, settings), open_paths, refuse)


def require_mcp_auth(app: web.Application, database: Database, settings: Settings) -> None:
    def refuse(reason: str) -> web.Response:
        error = {"code": _MCP_REFUSAL_CODE, "message": reason}
        body = orjson.dumps({"jsonrpc": "2.0", "error": error})
        if settings.mcp_api_key_enabled and reason != _MISSING:  # As in MDDB.
            return json_response(body, 403)
        response = json_response(body, 401)
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
        return response

    _close(app, database, Authenticator.for_mcp(database, settings), (), refuse)


async def prepare_accounts(database: Database, settings: Settings) -> None:
    """Create the first admin, and warn of what an operator would want to know."""
    secret, password = settings.auth_jwt_secret, settings.auth_admin_password
    if secret and len(secret.get_secret_value()) < SECRET_BYTES:
        logger.warning(
            "MDDB_AUTH_JWT_SECRET is short enough to guess: give it %d random bytes", SECRET_BYTES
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
            "there is no admin: set MDDB_AUTH_ADMIN_PASSWORD, and a name that is free in "
            "MDDB_AUTH_ADMIN_USERNAME"
        )


def _close(
    app: web.Application,
    database: Database,
    checker: Authenticator,
    open_paths: Container[str],
    refuse: Callable[[str], web.Response],
) -> None:
    open_requests = app[_OPEN_REQUESTS] = OpenRequests(database)

    @web.middleware
    async def gate(request: web.Request, handler: Handler) -> web.StreamResponse:
        request[_PRINCIPAL] = NOBODY
        if request.path in open_paths:
            return await handler(request)
        if not (secret := checker.secret_in(request)):
            return refuse(_MISSING)
        rounds = None
        while rounds != open_requests.rounds:
            rounds = open_requests.rounds
            try:
                held = await checker.check(secret)
            except Unauthorized as refusal:
                return refuse(str(refusal))
        request[_PRINCIPAL] = held.principal
        with open_requests.holding(request, held):
            return await handler(request)

    app.middlewares.append(gate)
    app.on_response_prepare.append(open_requests.on_response_prepare)
    app.cleanup_ctx.append(open_requests.watching)
