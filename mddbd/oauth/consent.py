"""The pages on which a user signs in, and then consents to a client or disconnects some.

Each form carries its signed state, which is bound to a cookie. A form from another site (CSRF)
therefore fails twice: on its origin, and for lack of that cookie.
"""

import re
import secrets
import time
from collections.abc import Awaitable, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from aiohttp import hdrs, web
from pydantic import BaseModel, ValidationError

from config.settings import Settings
from mcp_endpoint import BadInput
from mddbd.http.cors import is_same_origin
from mddbd.http.errors import STATUSES
from mddbd.http.public_url import audience, base_url, origin_of
from mddbd.oauth.clients import Client, Clients, is_document_url, is_local_uri
from mddbd.oauth.protocol import (
    AUTHORIZE_PATH,
    CLIENTS_PATH,
    OAuthError,
    Parameters,
    Signer,
    body_limits,
    check_resource,
    oauth_caller,
    read_form,
    requested_scopes,
)
from mddbd.oauth.rendering import Cookie, redirect, render_page
from mddbd.operations.auth.login import (
    AuthenticatedUser,
    Login,
    VerifyCredentials,
    login,
    verify_credentials,
)
from mddbd.operations.auth.oauth import (
    AuthorizeClient,
    ConsentOptions,
    ListConnectedClients,
    RevokeConnectedClient,
    authorize_client,
    get_consent_options,
    list_connected_clients,
    revoke_connected_client,
)
from mddbd.operations.base import Caller, Database, EmptyRequest
from mddbd.operations.mcp_state import ENDPOINT
from storage.auth.accounts import Credential
from storage.auth.oauth import SCOPES, Scope, included_scopes, redirect_host
from storage.auth.passwords import MAX_PASSWORD_LENGTH
from storage.auth.permissions import ALL_COLLECTIONS, MAX_NAME_LENGTH
from storage.errors import Failure, Forbidden, Invalid, NotFound, RateLimited, Unauthorized

_COOKIE = Cookie("mddb_oauth")
_FORM_SECONDS = 900
_MAX_FORM_BYTES = 256 * 1024
_MAX_STATE_LENGTH = 2048
_CODE_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")
_START_AGAIN = "start again from the beginning"


class ExternalSignIn(NamedTuple):
    """Another way to sign in, which the sign-in page offers as a link."""

    label: str
    path: str
    """Gets the signed request as `?request=`, and in the end passes it to `continue_as`."""


class _FormState(BaseModel):
    """What every form carries. With nothing more, signing in leads to the connected clients."""

    exp: int
    browser: str
    """An HMAC of the cookie of the browser that opened the first page."""
    issuer: str
    user: tuple[str, str] | None = None
    """The user's name and token subject, once they have signed in."""

    def page_values(self) -> dict[str, object]:
        return {"action": urlsplit(self.issuer).path + CLIENTS_PATH}


class _AuthorizationRequest(_FormState):
    """A validated authorization request."""

    id: str
    client_id: str
    client_name: str
    redirect_uri: str
    state: str | None
    code_challenge: str
    scopes: list[Scope]

    def offered_scopes(self, options: ConsentOptions) -> list[Scope]:
        """Return the scopes that are within both the request and the user's grants."""
        requested = included_scopes(self.scopes[-1]) if self.scopes else SCOPES
        return [scope for scope in requested if scope in options.scopes]

    @property
    def default_scope(self) -> Scope:
        """The scope that the client asked for. A request for them all shows no need for any."""
        return self.scopes[-1] if 0 < len(self.scopes) < len(SCOPES) else "read"

    def page_values(self) -> dict[str, object]:
        has_document = is_document_url(self.client_id)
        return {
            "action": urlsplit(self.issuer).path + AUTHORIZE_PATH,
            "client_name": self.client_name,
            "client_host": urlsplit(self.client_id).hostname if has_document else None,
            "redirect_host": redirect_host(self.redirect_uri),
            "is_local": is_local_uri(self.redirect_uri),
        }

    def response_url(self, fields: Mapping[str, str]) -> str:
        return _response_url(self.redirect_uri, self.issuer, self.state, fields)


class ConsentPages:
    """Serves the authorization endpoint, and the page of a user's connected clients."""

    def __init__(self, database: Database, settings: Settings, clients: Clients) -> None:
        self.external_sign_in: ExternalSignIn | None = None
        self._database = database
        self._settings = settings
        self._clients = clients
        self._signer = Signer(settings, "authorization request")
        self._limits = body_limits(settings, _MAX_FORM_BYTES)

    async def start(self, http: web.Request) -> web.Response:
        """Validate an authorization request, and show the sign-in page."""
        return await self._or_error_page(self._start(http))

    async def start_managing(self, http: web.Request) -> web.Response:
        """Show the sign-in page that leads to the user's connected clients."""
        cookie = self._read_cookie(http) or secrets.token_hex(16)
        return self._first_page(self._new_state(http, cookie), cookie)

    async def submit(self, http: web.Request) -> web.Response:
        """Handle the form of any page."""
        return await self._or_error_page(self._submit(http))

    async def continue_as(
        self, http: web.Request, signed_request: str, user: AuthenticatedUser
    ) -> web.Response:
        """Show the next page to a user who has signed in through `external_sign_in`."""

        async def show() -> web.Response:
            return await self._signed_in(http, self._verify(http, signed_request), user)

        return await self._or_error_page(show())

    def error_page(self, message: str, status: int = 400, **values: object) -> web.Response:
        return self._render("error", status, problem=message, **values)

    async def _or_error_page(self, work: Awaitable[web.Response]) -> web.Response:
        try:
            return await work
        except OAuthError as error:
            status = 400 if error.status == 401 else error.status
            return self.error_page(str(error), status, code=error.error)
        except BadInput as error:
            return self.error_page(error.message, error.status)
        except Failure as failure:
            return _with_retry_after(self.error_page(str(failure), STATUSES[failure.code]), failure)

    async def _start(self, http: web.Request) -> web.Response:
        query = Parameters.parse(http.rel_url.raw_query_string)
        client = await self._clients.find(query.require("client_id"), http.remote)
        redirect_uri = client.choose_redirect_uri(query.get("redirect_uri"))
        if len(state := query.get("state") or "") > _MAX_STATE_LENGTH:
            raise OAuthError("invalid_request", f"state is over {_MAX_STATE_LENGTH} characters")
        issuer = base_url(http, self._settings)
        cookie = self._read_cookie(http) or secrets.token_hex(16)
        try:
            request = self._validate(http, query, client, redirect_uri, cookie)
        except OAuthError as error:
            url = _response_url(redirect_uri, issuer, state, error.fields)
            if is_local_uri(redirect_uri):
                return redirect(url)
            # Anyone can register any site, so a redirect without a click would be an open one.
            host = redirect_host(url)
            return self.error_page(str(error), code=error.error, return_url=url, return_host=host)
        return self._first_page(request, cookie)

    def _new_state(self, http: web.Request, cookie: str) -> _FormState:
        return _FormState(
            exp=int(time.time()) + _FORM_SECONDS,
            browser=self._signer.digest(cookie),
            issuer=base_url(http, self._settings),
        )

    def _first_page(self, state: _FormState, cookie: str) -> web.Response:
        response = self._form_page("sign-in", state)
        _COOKIE.write(response, state.issuer, cookie)
        return response

    def _validate(
        self, http: web.Request, query: Parameters, client: Client, redirect_uri: str, cookie: str
    ) -> _AuthorizationRequest:
        if query.require("response_type") != "code":
            raise OAuthError("unsupported_response_type", "response_type must be code")
        challenge = query.require("code_challenge")
        if query.get("code_challenge_method") != "S256" or not _CODE_CHALLENGE.fullmatch(challenge):
            raise OAuthError("invalid_request", "code_challenge must be made by the method S256")
        check_resource(query, http, self._settings)
        return _AuthorizationRequest(
            **dict(self._new_state(http, cookie)),
            id=secrets.token_hex(12),
            client_id=client.id,
            client_name=client.name,
            redirect_uri=redirect_uri,
            state=query.get("state"),
            code_challenge=challenge,
            scopes=requested_scopes(query),
        )

    async def _submit(self, http: web.Request) -> web.Response:
        if self._is_cross_site(http):
            raise OAuthError("access_denied", "this form was sent from another site", 403)
        form = await read_form(http, self._limits)
        request = self._verify(http, form.get("request") or "")
        if request.user is None:
            return await self._sign_in(http, request, form)
        if not isinstance(request, _AuthorizationRequest):
            return await self._clients_page(
                request, await self._user_caller(http, request), form.get("disconnect")
            )
        if form.get("decision") != "allow":
            denial = OAuthError("access_denied", "the user denied the request")
            return redirect(request.response_url(denial.fields))
        return await self._allow(http, request, form)

    def _is_cross_site(self, http: web.Request) -> bool:
        """Check the origin more strictly than CORS does, which may allow other sites."""
        origin = http.headers.get(hdrs.ORIGIN)
        if origin is None and "Sec-Fetch-Site" not in http.headers:
            return False
        return not is_same_origin(http) and origin != origin_of(base_url(http, self._settings))

    def _read_cookie(self, http: web.Request) -> str | None:
        cookie = _COOKIE.read(http, base_url(http, self._settings))
        return cookie if cookie.isascii() and cookie.isalnum() else None

    def _verify(self, http: web.Request, signed_request: str) -> _FormState:
        if (claims := self._signer.verify(signed_request)) is None:
            raise OAuthError("invalid_request", f"this page has expired: {_START_AGAIN}")
        state_type = _AuthorizationRequest if "client_id" in claims else _FormState
        request, cookie = state_type(**claims), self._read_cookie(http)
        if not (cookie and secrets.compare_digest(self._signer.digest(cookie), request.browser)):
            reason = f"this browser did not open the form, or blocks its cookie: {_START_AGAIN}"
            raise OAuthError("access_denied", reason, 403)
        return request

    async def _sign_in(
        self, http: web.Request, request: _FormState, form: Parameters
    ) -> web.Response:
        username, password = (form.get("username") or "").strip(), form.get("password") or ""
        is_possible = username.isprintable() and len(username) <= MAX_NAME_LENGTH
        try:
            if not is_possible or len(password) > MAX_PASSWORD_LENGTH:
                raise Unauthorized("invalid credentials")
            credentials = Login(username=username, password=password)
            user = await self._database.call(login, credentials, oauth_caller(http))
        except Unauthorized:
            problem = "the username or password is wrong"
            return self._form_page("sign-in", request, 403, username=username, problem=problem)
        except RateLimited as limited:
            page = self._form_page("sign-in", request, 429, username=username, problem=str(limited))
            return _with_retry_after(page, limited)
        return await self._signed_in(http, request, user)

    async def _signed_in(
        self, http: web.Request, request: _FormState, user: AuthenticatedUser
    ) -> web.Response:
        request.user = (user.username, user.token_subject)
        caller = await self._user_caller(http, request)
        if isinstance(request, _AuthorizationRequest):
            return await self._consent_page(request, caller)
        return await self._clients_page(request, caller)

    async def _clients_page(
        self, state: _FormState, caller: Caller, disconnected_id: str | None = None
    ) -> web.Response:
        if disconnected_id:
            with suppress(NotFound, ValidationError):  # A reload sends the form again.
                revocation = RevokeConnectedClient(id=disconnected_id)
                await self._database.call(revoke_connected_client, revocation, caller)
        own = ListConnectedClients(username=caller.name)
        listed = await self._database.call(list_connected_clients, own, caller)
        return self._form_page("clients", state, username=caller.name, clients=listed.clients)

    async def _consent_page(
        self,
        request: _AuthorizationRequest,
        caller: Caller,
        scope: Scope | None = None,
        problem: str | None = None,
    ) -> web.Response:
        options = await self._database.call(get_consent_options, EmptyRequest(), caller)
        scopes = request.offered_scopes(options)
        return self._form_page(
            "consent",
            request,
            400 if problem else 200,
            username=caller.name,
            scopes=scopes,
            chosen_scope=min([scope or request.default_scope, *scopes[-1:]], key=SCOPES.index),
            collections=options.collections,
            problem=problem,
        )

    async def _allow(
        self, http: web.Request, request: _AuthorizationRequest, form: Parameters
    ) -> web.Response:
        caller = await self._user_caller(http, request)
        options = await self._database.call(get_consent_options, EmptyRequest(), caller)
        offered = request.offered_scopes(options)
        scope = next((scope for scope in offered if scope == form.get("scope")), None)
        if scope is None:
            return await self._consent_page(request, caller, problem="choose what it may do")
        # A ticked collection always narrows, whichever option is selected above it.
        collections = sorted(set(form.all("collection")))
        if not collections and form.get("collections") == "all":
            collections = [ALL_COLLECTIONS]
        consent = AuthorizeClient(
            id=request.id,
            client_id=request.client_id,
            client_name=request.client_name,
            redirect_uri=request.redirect_uri,
            code_challenge=request.code_challenge,
            audience=audience(self._settings),
            scope=scope,
            collections=collections,
        )
        try:
            result = await self._database.call(authorize_client, consent, caller)
        except (Forbidden, Invalid) as failure:
            return await self._consent_page(request, caller, scope, str(failure))
        return redirect(request.response_url({"code": result.code}))

    async def _user_caller(self, http: web.Request, request: _FormState) -> Caller:
        assert request.user
        credential = Credential(user_name=request.user[0], token_subject=request.user[1])
        result = await self._database.call(
            verify_credentials, VerifyCredentials(credentials=[credential]), ENDPOINT
        )
        if (verified := result.admissions[0]) is None:
            raise OAuthError("access_denied", f"your account has changed: {_START_AGAIN}", 403)
        return oauth_caller(http, verified.principal)

    def _form_page(
        self, name: str, state: _FormState, status: int = 200, **values: object
    ) -> web.Response:
        return self._render(
            name,
            status,
            signed_request=self._signer.sign(state.model_dump()),
            issuer=state.issuer,
            external=self.external_sign_in,
            **state.page_values(),
            **values,
        )

    def _render(self, name: str, status: int, /, **values: object) -> web.Response:
        return render_page(name, status, server_name=self._settings.mcp_server_name, **values)


CONSENT_PAGES = web.AppKey("consent_pages", ConsentPages)


def _response_url(uri: str, issuer: str, state: str | None, fields: Mapping[str, str]) -> str:
    query = urlencode({**fields, **({"state": state} if state else {}), "iss": issuer})
    return f"{uri}{'&' if '?' in uri else '?'}{query}"


def _with_retry_after(response: web.Response, failure: Failure) -> web.Response:
    if failure.retry_after:
        response.headers[hdrs.RETRY_AFTER] = str(failure.retry_after)
    return response
