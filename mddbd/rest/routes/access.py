"""The routes of users, groups, grants and keys."""

from dataclasses import replace
from typing import Any

from aiohttp import web

from config.settings import Settings
from mcp_endpoint import Limit
from mddbd.operations.access import accounts, keys, signing_in
from mddbd.operations.operation import Result
from mddbd.rest.requests import json_body
from mddbd.rest.route import JSON, Call, Route, as_array, as_object

MAX_LOGIN_BYTES = 16 * 1024
"""Anyone may send a login. This fits the longest name and password, escaped."""


class Token(Result):
    token: str
    expires_at: int


async def _read_login(http: web.Request, settings: Settings) -> signing_in.Login:
    most = Limit(MAX_LOGIN_BYTES)
    read = json_body.reader(signing_in.Login, settings, takes_a_url=False, max_bytes=most)
    return await read(http, settings)


async def _as_token(user: signing_in.SignedIn, call: Call[signing_in.Login]) -> web.Response:
    # Imported late: PyJWT may load `cryptography`, and most servers have no users.
    from mddbd.auth import tokens

    token = tokens.issue(user, call.settings)
    return await as_object(Token(token=token.text, expires_at=token.expires_at), call)


_OF_USERS: tuple[Route[Any, Any], ...] = (
    Route(
        "POST", "/v1/auth/login", signing_in.login, _as_token, read=_read_login, gives={JSON: Token}
    ),
    Route("GET", "/v1/auth/me", signing_in.get_me),
    Route("POST", "/v1/auth/password", signing_in.change_password),
    Route("POST", "/v1/auth/api-key", keys.create_api_key),
    Route("GET", "/v1/auth/api-keys", keys.list_api_keys),
    Route("DELETE", "/v1/auth/api-keys/{keyHash}", keys.delete_api_key),
    Route("POST", "/v1/auth/register", accounts.register),
    Route("GET", "/v1/auth/users", accounts.list_users),
    Route("DELETE", "/v1/auth/users/{username}", accounts.delete_user),
    Route("POST", "/v1/auth/permissions", accounts.grant_to_user),
    Route(
        "GET",
        "/v1/auth/permissions",
        accounts.list_user_grants,
        as_array("permissions"),
        gives={JSON: list[accounts.GrantView]},
    ),
    Route("POST", "/v1/auth/groups", accounts.create_group, status=201),
    Route("GET", "/v1/auth/groups", accounts.list_groups),
    Route("GET", "/v1/auth/groups/{name}", accounts.get_group),
    Route("PUT", "/v1/auth/groups/{name}", accounts.update_group),
    Route("DELETE", "/v1/auth/groups/{name}", accounts.delete_group),
    Route("POST", "/v1/auth/group-permissions", accounts.grant_to_group),
    Route("GET", "/v1/auth/group-permissions", accounts.list_group_grants),
)

AUTH_ROUTES: tuple[Route[Any, Any], ...] = (
    *(replace(route, switch="auth_enabled") for route in _OF_USERS),
    Route("POST", "/v1/mcp/keys", keys.create_key),
    Route("GET", "/v1/mcp/keys", keys.list_own_keys),
    Route("DELETE", "/v1/mcp/keys", keys.delete_key),
    Route("POST", "/v1/mcp/keys/disable", keys.disable_key),
)
