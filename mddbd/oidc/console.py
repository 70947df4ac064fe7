"""Single sign-on for the console, whose own page is the redirect URI.

The page keeps the flow in its session storage, and posts the provider's response back. No token is
ever in a URL, and the server need not know where the console is published: the provider accepts
only a redirect URI that is registered with it.
"""

from dataclasses import replace

import orjson
from aiohttp import web
from pydantic import Field

from config.settings import Settings
from mcp_endpoint import Limit
from mddbd.http import jwt
from mddbd.http.errors import json_response
from mddbd.limits import request_limits
from mddbd.oidc.sign_in import SingleSignOn
from mddbd.operations.base import Database, Request
from mddbd.rest.parsing import json_reader

_START_PATH = "/console/oidc/start"
_FINISH_PATH = "/console/oidc/finish"
_MAX_BODY_BYTES = 16 * 1024


class _Start(Request):
    redirect_uri: str = Field(max_length=2000)


class _Finish(_Start):
    flow: str = Field(repr=False)
    response: dict[str, str] = Field(repr=False)


def add_console_routes(app: web.Application, database: Database, settings: Settings) -> set[str]:
    """Add the console's routes for single sign-on. Return their paths, which must be public."""
    sign_on = SingleSignOn(database, settings)
    limits = replace(request_limits(settings), message_bytes=Limit(_MAX_BODY_BYTES))
    read_start = json_reader(_Start, limits, accepts_query=False)
    read_finish = json_reader(_Finish, limits, accepts_query=False)

    async def start(http: web.Request) -> web.Response:
        redirect = await sign_on.start((await read_start(http, settings)).redirect_uri)
        return json_response(orjson.dumps(redirect._asdict()))

    async def finish(http: web.Request) -> web.Response:
        request = await read_finish(http, settings)
        user = await sign_on.finish(http, request.redirect_uri, request.flow, request.response)
        return json_response(orjson.dumps({"token": jwt.issue(user, settings).text}))

    app.router.add_post(_START_PATH, start)
    app.router.add_post(_FINISH_PATH, finish)
    return {_START_PATH, _FINISH_PATH}
