"""The authorization code flow with PKCE, from the redirect to the provider to a signed-in user.

The server stores nothing in between, so any replica can finish a sign-in. The state, the nonce and
the code verifier are each an HMAC of the browser's flow, which fails all three if it is altered.
"""

import hmac
import secrets
import time
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from aiohttp import web
from yarl import URL

from config.settings import Settings
from mddbd.http.audit import record_request
from mddbd.http.jwt import signing_key
from mddbd.oidc import id_token
from mddbd.oidc.provider import Metadata, Provider
from mddbd.operations.auth.login import AuthenticatedUser
from mddbd.operations.auth.oidc import SignInIdentity, sign_in_identity
from mddbd.operations.base import Database
from mddbd.operations.mcp_state import ENDPOINT
from storage.auth.oauth import code_challenge
from storage.errors import Failure, Unauthorized

FLOW_SECONDS = 900


class Redirect(NamedTuple):
    url: str
    """The provider's page that the browser must open."""
    flow: str
    """What the browser must keep until it returns, out of the reach of other sites."""


class SingleSignOn:
    """Signs people in through the identity provider. Each failure has a message for them."""

    def __init__(self, database: Database, settings: Settings) -> None:
        self._database = database
        self._settings = settings
        self._provider = Provider(settings)
        self._key = hmac.digest(signing_key(settings), b"single sign-on", "sha256")

    async def start(self, redirect_uri: str, payload: str = "") -> Redirect:
        """Begin a sign-in. `get_payload` returns the payload from its flow."""
        metadata = await self._provider.discover()
        flow = f"{int(time.time()) + FLOW_SECONDS}.{secrets.token_hex(16)}.{payload}"
        parameters = {
            "response_type": "code",
            "client_id": self._provider.client_id,
            "redirect_uri": redirect_uri,
            "scope": " ".join(self._choose_scopes(metadata)),
            "state": self._derive("state", flow),
            "nonce": self._derive("nonce", flow),
            "code_challenge": code_challenge(self._derive("verifier", flow)),
            "code_challenge_method": "S256",
        }
        return Redirect(str(URL(metadata.authorization_endpoint).update_query(parameters)), flow)

    async def finish(
        self, http: web.Request, redirect_uri: str, flow: str, response: Mapping[str, str]
    ) -> AuthenticatedUser:
        """Finish and audit a sign-in, given the parameters with which the browser came back."""
        record = partial(record_request, self._database, http, "auth.login", detail='method="oidc"')
        try:
            user = await self._authenticate(redirect_uri, flow, response)
        except Failure as failure:
            await record(error=failure.code)
            raise
        await record(actor=user.username)
        return user

    async def _authenticate(
        self, redirect_uri: str, flow: str, response: Mapping[str, str]
    ) -> AuthenticatedUser:
        state = response.get("state", "")
        if not (state.isascii() and hmac.compare_digest(state, self._derive("state", flow))):
            raise Unauthorized("the sign-in was not started in this browser: start again")
        if int(flow.partition(".")[0]) <= time.time():
            raise Unauthorized("the sign-in has expired: start again")
        metadata = await self._provider.discover()
        claims = await self._fetch_claims(
            metadata, _read_code(response, metadata), flow, redirect_uri
        )
        request = SignInIdentity(
            issuer=metadata.issuer,
            subject=claims["sub"],
            name=_choose_name(claims, self._settings.oidc_username_claim),
            reserved_name=self._settings.auth_admin_username,
            groups=_read_strings(claims, self._settings.oidc_groups_claim),
        )
        return await self._database.call(sign_in_identity, request, ENDPOINT)

    async def _fetch_claims(
        self, metadata: Metadata, code: str, flow: str, redirect_uri: str
    ) -> dict[str, Any]:
        provider = self._provider
        verifier = self._derive("verifier", flow)
        tokens = await provider.exchange_code(metadata, code, verifier, redirect_uri)
        claims = id_token.verify(
            tokens.id_token,
            await provider.fetch_keys(metadata),
            issuer=provider.issuer,
            client_id=provider.client_id,
            nonce=self._derive("nonce", flow),
        )
        # In the code flow, a provider may keep every claim about the person out of the ID token.
        needed = (self._settings.oidc_username_claim, self._settings.oidc_groups_claim)
        if not metadata.userinfo_endpoint or all(_find(claims, n) is not None for n in needed):
            return claims
        user_info = await provider.fetch_user_info(metadata.userinfo_endpoint, tokens)
        if user_info.get("sub") != claims["sub"]:
            raise Unauthorized("the identity provider's UserInfo is about another user")
        return user_info | claims

    def _choose_scopes(self, metadata: Metadata) -> list[str]:
        scopes = self._settings.oidc_scopes
        if not scopes:
            # Some providers send groups only for this scope, and others refuse an unknown scope.
            scopes = ("profile", "email", *{"groups"}.intersection(metadata.scopes_supported))
        return list(dict.fromkeys(" ".join(["openid", *scopes]).split()))

    def _derive(self, purpose: str, flow: str) -> str:
        return hmac.digest(self._key, ascii((purpose, flow)).encode(), "sha256").hex()


def get_payload(flow: str) -> str:
    """Return a flow's payload. It is authentic once `finish` has accepted the flow."""
    return flow.split(".", 2)[2]


def _read_code(response: Mapping[str, str], metadata: Metadata) -> str:
    """Return the code of an authorization response, after checking its issuer (RFC 9207)."""
    is_required = metadata.authorization_response_iss_parameter_supported and "code" in response
    if response.get("iss", None if is_required else metadata.issuer) != metadata.issuer:
        raise Unauthorized("the response does not come from the identity provider (`iss`)")
    if "error" in response or not response.get("code"):
        parts = (response.get("error", "no code"), response.get("error_description"))
        reason = "".join(filter(str.isprintable, ": ".join(filter(None, parts))[:300]))
        raise Unauthorized(f"the identity provider refused the sign-in ({reason})")
    return response["code"]


def _choose_name(claims: Mapping[str, Any], username_claim: str) -> str:
    names = [username_claim, "email", "sub"]
    if claims.get("email_verified") in (False, "false"):
        names = [name for name in names if name != "email"]
    return next(value for name in names for value in _read_strings(claims, name))


def _read_strings(claims: Mapping[str, Any], name: str) -> list[str]:
    """Return the values of a claim that is a string or a list of them."""
    value = _find(claims, name)
    values = value if isinstance(value, list) else [value]
    return [item for item in values if isinstance(item, str) and item and item.isprintable()]


def _find(claims: Mapping[str, Any], name: str) -> object:
    """Return the claim with this name, or else the one at this dotted path, or None."""
    if name in claims:
        return claims[name]
    parent, _, rest = name.partition(".")
    return _find(claims[parent], rest) if isinstance(claims.get(parent), dict) else None
