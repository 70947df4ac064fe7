"""Single sign-on for the OAuth consent page, through the MCP port alone.

The flow is kept in a cookie, and carries the signed authorization request as its payload.
"""

import re
from collections.abc import Awaitable, Callable

from aiohttp import web

from config.settings import Settings
from mddbd.http.errors import STATUSES
from mddbd.http.public_url import base_url
from mddbd.oauth.consent import CONSENT_PAGES, ExternalSignIn
from mddbd.oauth.rendering import Cookie, redirect
from mddbd.oidc.sign_in import FLOW_SECONDS, SingleSignOn, get_payload
from mddbd.operations.base import Database
from storage.errors import Failure, Invalid

_START_PATH = "/oidc/start"
_CALLBACK_PATH = "/oidc/callback"
_COOKIE = Cookie("mddb_oidc")
_SIGNED_REQUEST = re.compile(r"[\w.-]{1,3900}", re.ASCII)  # A cookie holds 4,096 bytes.

_Handler = Callable[[web.Request], Awaitable[web.Response]]


def add_consent_routes(app: web.Application, database: Database, settings: Settings) -> set[str]:
    """Offer single sign-on on the sign-in page. Return its paths, which must be public."""
    sign_on, pages = SingleSignOn(database, settings), app[CONSENT_PAGES]
    pages.external_sign_in = ExternalSignIn(settings.oidc_host or "", _START_PATH)

    async def start(http: web.Request) -> web.Response:
        if not _SIGNED_REQUEST.fullmatch(signed_request := http.query.get("request", "")):
            raise Invalid("the request is missing or too long: connect again from the application")
        base = base_url(http, settings)
        url, flow = await sign_on.start(base + _CALLBACK_PATH, signed_request)
        response = redirect(url)
        _COOKIE.write(response, base, flow, FLOW_SECONDS)
        return response

    async def callback(http: web.Request) -> web.Response:
        base = base_url(http, settings)
        flow = _COOKIE.read(http, base)
        user = await sign_on.finish(http, base + _CALLBACK_PATH, flow, http.query)
        response = await pages.continue_as(http, get_payload(flow), user)
        _COOKIE.write(response, base, "", 0)
        return response

    def with_error_page(handler: _Handler) -> _Handler:
        async def handle(http: web.Request) -> web.Response:
            try:
                return await handler(http)
            except Failure as failure:
                status = STATUSES[failure.code]
                return pages.error_page(str(failure), 403 if status == 401 else status)

        return handle

    app.router.add_get(_START_PATH, with_error_page(start), allow_head=False)
    app.router.add_get(_CALLBACK_PATH, with_error_page(callback), allow_head=False)
    return {_START_PATH, _CALLBACK_PATH}
