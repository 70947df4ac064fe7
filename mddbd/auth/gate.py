"""Closing a port to all but those with a credential."""

import logging
from collections.abc import Callable, Container

import orjson
from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from config.settings import Settings
from config.sources import BadSettings
from mddbd.auth.credentials import KEY_HEADER, Checker
from mddbd.auth.revocation import OpenRequests
from mddbd.http_errors import error_response, json_response
from mddbd.operations.access.signing_in import EnsureAdmin, ensure_admin
from mddbd.operations.operation import Database
from mddbd.operations.server.protocol_state import ENDPOINT
from storage.access.rights import NOBODY, Principal
from storage.errors import Invalid, Unauthorized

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


def close_rest(
    app: web.Application, database: Database, settings: Settings, open_paths: Container[str]
) -> None:
    def refuse(reason: str) -> web.Response:
        return error_response(Unauthorized.code, reason)

    _close(app, database, Checker.for_rest(database, settings), open_paths, refuse)


def close_mcp(app: web.Application, database: Database, settings: Settings) -> None:
    def refuse(reason: str) -> web.Response:
        error = {"code": _MCP_REFUSAL_CODE, "message": reason}
        body = orjson.dumps({"jsonrpc": "2.0", "error": error})
        if settings.mcp_api_key_enabled and reason != _MISSING:  # As in MDDB.
            return json_response(body, 403)
        response = json_response(body, 401)
        response.headers[hdrs.WWW_AUTHENTICATE] = "Bearer"
        return response

    _close(app, database, Checker.for_mcp(database, settings), (), refuse)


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
    checker: Checker,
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
