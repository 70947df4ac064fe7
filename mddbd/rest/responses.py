"""Responders for the routes whose JSON response is not simply their operation's result."""

from collections.abc import Awaitable, Callable
from typing import Any

import orjson
from aiohttp import web
from pydantic import TypeAdapter

from mddbd.http.errors import json_response
from mddbd.operations.auth.login import AuthenticatedUser, Login
from mddbd.operations.base import Result
from mddbd.operations.documents.listings import DocumentList
from mddbd.operations.fields import DocumentView
from mddbd.operations.transfer.upload import UploadFiles, UploadResult
from mddbd.rest.route import RouteCall, object_response

_DOCUMENT_LIST = TypeAdapter(list[DocumentView])


class LoginResult(Result):
    """A JWT to send as a bearer token, and when it expires."""

    token: str
    expires_at: int


def array_responder(field: str) -> Callable[[Result, RouteCall[Any]], Awaitable[web.Response]]:
    """Make a responder that sends one list of the result as a bare JSON array."""

    async def respond(result: Result, call: RouteCall[Any]) -> web.Response:
        dumped = result.model_dump(include={field}, by_alias=True, exclude_none=True)
        return json_response(orjson.dumps(*dumped.values()))

    return respond


async def empty_response(_: object, call: RouteCall[Any]) -> web.Response:
    return web.Response()


async def documents_response(result: DocumentList, call: RouteCall[Any]) -> web.Response:
    """Respond with a bare array of documents, and put the total and any hint in headers."""
    body = _DOCUMENT_LIST.dump_json(result.documents, by_alias=True, exclude_none=True)
    response = json_response(body)
    response.headers["X-Total-Count"] = str(result.total)
    if result.limit_capped:
        response.headers.update({"X-Limit": str(result.limit), "X-Limit-Capped": "true"})
    set_hint_header(response, result.hint)
    return response


async def upload_response(result: UploadResult, call: RouteCall[UploadFiles]) -> web.Response:
    """Respond with the file's own result if only one was sent, and otherwise with a summary."""
    is_single = len(call.request.files) == 1
    return await object_response(
        result.results[0] if is_single and result.results else result, call
    )


async def login_response(user: AuthenticatedUser, call: RouteCall[Login]) -> web.Response:
    """Respond with a new JWT for the user."""
    # Imported late: PyJWT may load `cryptography`, and most servers have no users.
    from mddbd.http import jwt

    token = jwt.issue(user, call.settings)
    return await object_response(LoginResult(token=token.text, expires_at=token.expires_at), call)


def set_hint_header(response: web.StreamResponse, hint: str | None) -> None:
    """Send a hint as `X-Hint`, escaped to ASCII, for a response whose body has no place for it."""
    if hint:
        response.headers["X-Hint"] = hint.encode("unicode_escape").decode()
