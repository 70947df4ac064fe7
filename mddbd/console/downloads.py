"""Signed links to backups. A browser streams only a plain link to disk, and adds no header to it.

A link names one backup and the credential that asked for it, which is verified again on use. Its
key derives from the JWT secret, since the database's own secret is in every backup. A proxy logs
URLs, so a link works only with a cookie that the same response sets.
"""

import hashlib
import hmac
import secrets
import time

import jwt
import orjson
from aiohttp import web

from config.settings import Settings
from mddbd.http.audit import user_agent
from mddbd.http.auth import get_credential, get_principal
from mddbd.http.errors import json_response
from mddbd.http.jwt import signing_key
from mddbd.operations.auth.login import VerifyCredentials, inspect_server, verify_credentials
from mddbd.operations.backup import BackupRequest, download_backup
from mddbd.operations.base import Caller, Database, EmptyRequest
from mddbd.operations.mcp_state import ENDPOINT
from mddbd.rest.backups import read_name, send_backup
from mddbd.rest.route import RouteCall
from storage.auth.accounts import Credential
from storage.auth.permissions import Principal
from storage.errors import Unauthorized

LIFETIME_SECONDS = 60

_DOWNLOAD_PATH = "/console/download"
_ALGORITHM = "HS256"
_COOKIE = "mddbd_download"
_INVALID_LINK = "this link has expired or was revoked: choose Download again"


def add_download_routes(app: web.Application, database: Database, settings: Settings) -> set[str]:
    """Add the routes that sign and serve a link. Return the paths that need no authentication."""
    key = hmac.digest(signing_key(settings), b"backup download link", "sha256")
    mode = settings.api_mode or settings.mode

    async def sign(http: web.Request) -> web.Response:
        request = await read_name(http, settings)
        await database.call(inspect_server, EmptyRequest(), caller_of(http, get_principal(http)))
        credential = get_credential(http)
        assert credential
        expires_at, nonce = int(time.time()) + LIFETIME_SECONDS, secrets.token_urlsafe()
        claims = {
            "name": request.name,
            "credential": credential,
            "cookie": _digest(nonce),
            "exp": min(expires_at, credential.token_expires_at or expires_at),
        }
        response = json_response(orjson.dumps({"token": jwt.encode(claims, key, _ALGORITHM)}))
        response.set_cookie(
            _COOKIE, nonce, max_age=LIFETIME_SECONDS, httponly=True, samesite="Strict"
        )
        return response

    async def download(http: web.Request) -> web.StreamResponse:
        token = http.query.get("token", "").encode(errors="replace")
        try:
            claims = jwt.decode(token, key, [_ALGORITHM])
        except (jwt.InvalidTokenError, RecursionError):
            raise Unauthorized(_INVALID_LINK) from None
        if claims["cookie"] != _digest(http.cookies.get(_COOKIE, "")):
            raise Unauthorized("this link works only in the browser that asked for it")
        check = VerifyCredentials(credentials=[Credential(*claims["credential"])])
        [verified] = (await database.call(verify_credentials, check, ENDPOINT)).admissions
        if verified is None:
            raise Unauthorized(_INVALID_LINK)
        request, caller = BackupRequest(name=claims["name"]), caller_of(http, verified.principal)
        backup = await database.call(download_backup, request, caller)
        return await send_backup(backup, RouteCall(http, request, caller, database, settings))

    def caller_of(http: web.Request, principal: Principal | None) -> Caller:
        return Caller("rest", mode, principal, address=http.remote or "", client=user_agent(http))

    app.router.add_post("/console/download-token/{name:[^/]+}", sign)
    app.router.add_get(_DOWNLOAD_PATH, download)
    return {_DOWNLOAD_PATH}


def _digest(nonce: str) -> str:
    return hashlib.sha256(nonce.encode(errors="replace")).hexdigest()
