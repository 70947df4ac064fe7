"""The OAuth endpoints that clients call: metadata, registration, tokens and revocation."""

import re
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import unquote_plus

import orjson
from aiohttp import BasicAuth, hdrs, web
from aiohttp.typedefs import Handler

from config.settings import Settings
from mcp_endpoint import BadInput, parse_json, read_body
from mddbd.http.errors import STATUSES, json_response
from mddbd.http.public_url import RESOURCE_METADATA, SERVER_METADATA, audience, base_path, base_url
from mddbd.oauth.clients import AUTH_METHODS, GRANT_TYPES, Clients
from mddbd.oauth.consent import CONSENT_PAGES, ConsentPages
from mddbd.oauth.protocol import (
    AUTHORIZE_PATH,
    CLIENTS_PATH,
    RESOURCE_PATHS,
    OAuthError,
    Parameters,
    body_limits,
    check_resource,
    oauth_caller,
    read_form,
    requested_scopes,
)
from mddbd.operations.auth.oauth import (
    RedeemCode,
    RefreshTokens,
    RevokeToken,
    Tokens,
    redeem_code,
    refresh_tokens,
    revoke_token,
)
from mddbd.operations.base import Database
from storage.auth.oauth import SCOPES, included_scopes
from storage.errors import Failure, RateLimited, Unauthorized

# Clients of MCP 2025-03-26 assume these paths if discovery fails.
_TOKEN_PATH = "/token"
_REGISTER_PATH = "/register"
_REVOKE_PATH = "/revoke"
API_PATHS = frozenset({_TOKEN_PATH, _REGISTER_PATH, _REVOKE_PATH})
"""The paths that clients call, with no access token."""
PAGE_PATHS = frozenset({AUTHORIZE_PATH, CLIENTS_PATH})
"""The paths that browsers open, with no access token."""

_CODE_VERIFIER = re.compile(r"[A-Za-z0-9._~-]{43,128}")

_Json = Mapping[str, Any]


def add_authorization_server(app: web.Application, database: Database, settings: Settings) -> None:
    clients = Clients(settings)
    endpoints = _Endpoints(database, settings, clients)
    pages = app[CONSENT_PAGES] = ConsentPages(database, settings, clients)
    app.router.add_get(AUTHORIZE_PATH, pages.start)
    app.router.add_get(CLIENTS_PATH, pages.start_managing)
    for path in PAGE_PATHS:
        app.router.add_post(path, pages.submit)
    app.router.add_post(_REGISTER_PATH, _json_handler(endpoints.register, status=201))
    app.router.add_post(_TOKEN_PATH, _json_handler(endpoints.token))
    app.router.add_post(_REVOKE_PATH, _json_handler(endpoints.revoke))
    for prefix in {"", base_path(settings)}:
        app.router.add_get(SERVER_METADATA + prefix, _json_handler(endpoints.describe_server))
        for path in ("", *RESOURCE_PATHS):
            handler = _json_handler(endpoints.describe_resource)
            app.router.add_get(RESOURCE_METADATA + prefix + path, handler)


class _Endpoints:
    def __init__(self, database: Database, settings: Settings, clients: Clients) -> None:
        self._database = database
        self._settings = settings
        self._clients = clients
        self._limits = body_limits(settings)

    async def describe_resource(self, request: web.Request) -> _Json:
        """Return the protected resource metadata (RFC 9728)."""
        base = base_url(request, self._settings)
        return {
            "resource": base + ("/sse" if request.path.endswith("/sse") else "/mcp"),
            "resource_name": self._settings.mcp_server_name,
            "authorization_servers": [base],
            "scopes_supported": SCOPES,
            "bearer_methods_supported": ["header"],
        }

    async def describe_server(self, request: web.Request) -> _Json:
        """Return the authorization server metadata (RFC 8414)."""
        base = base_url(request, self._settings)
        return {
            "issuer": base,
            "authorization_endpoint": base + AUTHORIZE_PATH,
            "token_endpoint": base + _TOKEN_PATH,
            "registration_endpoint": base + _REGISTER_PATH,
            "revocation_endpoint": base + _REVOKE_PATH,
            "scopes_supported": SCOPES,
            "response_types_supported": ["code"],
            "response_modes_supported": ["query"],
            "grant_types_supported": GRANT_TYPES,
            "code_challenge_methods_supported": ["S256"],
            "token_endpoint_auth_methods_supported": AUTH_METHODS,
            "revocation_endpoint_auth_methods_supported": AUTH_METHODS,
            "client_id_metadata_document_supported": True,
            "authorization_response_iss_parameter_supported": True,
        }

    async def register(self, request: web.Request) -> _Json:
        limits = self._limits
        try:
            body = await read_body(request, limits.message_bytes, limits.body_seconds)
            return self._clients.register(parse_json(body, limits), request.remote)
        except BadInput as error:
            raise OAuthError("invalid_client_metadata", error.message, error.status) from None

    async def token(self, request: web.Request) -> _Json:
        form = await read_form(request, self._limits)
        grant_type = form.require("grant_type")
        if grant_type not in GRANT_TYPES:
            reason = f"grant_type must be {' or '.join(GRANT_TYPES)}"
            raise OAuthError("unsupported_grant_type", reason)
        if (client_id := self._authenticate_client(request, form)) is None:
            raise OAuthError("invalid_client", "client_id is missing", 401)
        check_resource(form, request, self._settings)
        exchange = self._refresh if grant_type == "refresh_token" else self._redeem
        tokens = await exchange(request, form, client_id)
        return {
            "access_token": tokens.access_token,
            "token_type": "Bearer",
            "expires_in": tokens.expires_in,
            "refresh_token": tokens.refresh_token,
            "scope": " ".join(included_scopes(tokens.scope)),
        }

    async def revoke(self, request: web.Request) -> _Json:
        """Revoke a token (RFC 7009). No client ID is needed, so whoever finds one can revoke it."""
        form = await read_form(request, self._limits)
        revocation = RevokeToken(
            token=form.require("token"), client_id=self._authenticate_client(request, form)
        )
        await self._database.call(revoke_token, revocation, oauth_caller(request))
        return {}

    async def _redeem(self, request: web.Request, form: Parameters, client_id: str) -> Tokens:
        if not _CODE_VERIFIER.fullmatch(verifier := form.require("code_verifier")):
            raise OAuthError("invalid_grant", "code_verifier must be 43 to 128 URL-safe characters")
        redemption = RedeemCode(
            client_id=client_id,
            audience=audience(self._settings),
            code=form.require("code"),
            code_verifier=verifier,
            redirect_uri=form.get("redirect_uri"),
        )
        return await self._database.call(redeem_code, redemption, oauth_caller(request))

    async def _refresh(self, request: web.Request, form: Parameters, client_id: str) -> Tokens:
        scopes = requested_scopes(form)
        refresh = RefreshTokens(
            client_id=client_id,
            audience=audience(self._settings),
            refresh_token=form.require("refresh_token"),
            scope=scopes[-1] if scopes else None,
        )
        return await self._database.call(refresh_tokens, refresh, oauth_caller(request))

    def _authenticate_client(self, request: web.Request, form: Parameters) -> str | None:
        """Return the ID of the client, from Basic authentication or the form, if it gave one."""
        client_id, secret = form.get("client_id"), form.get("client_secret")
        header = request.headers.get(hdrs.AUTHORIZATION, "")
        if header.lower().startswith("basic "):
            try:
                basic = BasicAuth.decode(header)
            except ValueError:
                raise OAuthError("invalid_client", "Authorization is malformed", 401) from None
            if client_id not in (None, unquote_plus(basic.login)):
                raise OAuthError("invalid_request", "client_id differs from that in Authorization")
            client_id, secret = unquote_plus(basic.login), unquote_plus(basic.password)
        if client_id is not None:
            self._clients.authenticate(client_id, secret)
        return client_id


def _json_handler(
    endpoint: Callable[[web.Request], Awaitable[_Json]], status: int = 200
) -> Handler:
    """Wrap an endpoint as a handler that sends its result, or its error, in OAuth's format."""

    async def handle(request: web.Request) -> web.Response:
        try:
            response = json_response(orjson.dumps(await endpoint(request)), status)
        except OAuthError as error:
            response = _error_response(error)
        except BadInput as error:
            response = _error_response(OAuthError("invalid_request", error.message, error.status))
        except Unauthorized as error:
            response = _error_response(OAuthError("invalid_grant", str(error)))
        except Failure as failure:
            name = (
                "too_many_requests"
                if isinstance(failure, RateLimited)
                else "temporarily_unavailable"
            )
            response = _error_response(OAuthError(name, str(failure), STATUSES[failure.code]))
            response.headers[hdrs.RETRY_AFTER] = str(failure.retry_after or 1)
        response.headers[hdrs.CACHE_CONTROL] = "no-store"
        return response

    return handle


def _error_response(error: OAuthError) -> web.Response:
    response = json_response(orjson.dumps(error.fields), error.status)
    if error.status == 401:
        response.headers[hdrs.WWW_AUTHENTICATE] = 'Basic realm="OAuth client"'
    return response
