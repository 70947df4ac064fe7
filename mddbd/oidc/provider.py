"""Requests to the identity provider.

Nothing is cached, since sign-ins are rare. A rotated key or a moved endpoint therefore applies at
once, and an outage is found before a browser is sent there. The operator chose the provider, and it
is often on a private network, so its address is exempt from the SSRF check.
"""

import logging
from base64 import b64encode
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar
from urllib.parse import quote_plus

import aiohttp
import orjson
from aiohttp import hdrs
from pydantic import AfterValidator, BaseModel, Field, RootModel, ValidationError
from yarl import URL

from config.settings import Settings
from config.values import check_secure_url
from mddbd.inference.remote import find_proxy
from storage.concurrency import QueueLimit
from storage.errors import Unauthorized, Unavailable

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10.0

_MAX_REQUESTS = 32
_MAX_RESPONSE_BYTES = 1024 * 1024

_Model = TypeVar("_Model", bound=BaseModel)
_Endpoint = Annotated[str, AfterValidator(check_secure_url)]


class Metadata(BaseModel):
    """The fields of the provider's discovery document that a sign-in uses."""

    issuer: str
    authorization_endpoint: _Endpoint
    token_endpoint: _Endpoint
    jwks_uri: _Endpoint
    userinfo_endpoint: _Endpoint | None = None
    scopes_supported: list[str] = []
    token_endpoint_auth_methods_supported: list[str] = ["client_secret_basic"]
    authorization_response_iss_parameter_supported: bool = False


class Tokens(BaseModel):
    id_token: str = Field(repr=False)
    access_token: str = Field(pattern=r"^[ -~]+$", repr=False)


class _KeySet(BaseModel):
    keys: list[dict[str, Any]]


class _UserInfo(RootModel[dict[str, Any]]):
    pass


class Provider:
    """A client of the identity provider. Raises `Unavailable` if it is down or unusable."""

    def __init__(self, settings: Settings) -> None:
        assert settings.oidc_issuer is not None
        assert settings.oidc_client_id is not None
        self.issuer = settings.oidc_issuer
        self.client_id = settings.oidc_client_id
        self._secret = settings.oidc_client_secret
        self._limit = QueueLimit(
            _MAX_REQUESTS, "too many sign-ins are waiting for the identity provider: try again"
        )

    async def discover(self) -> Metadata:
        url = f"{self.issuer.rstrip('/')}/.well-known/openid-configuration"
        metadata = await self._request("discovery document", url, Metadata)
        if metadata.issuer != self.issuer:
            raise _unavailable(
                f"its issuer is {metadata.issuer[:200]!r}, and MDDB_OIDC_ISSUER must be the same"
            )
        return metadata

    async def exchange_code(
        self, metadata: Metadata, code: str, verifier: str, redirect_uri: str
    ) -> Tokens:
        """Exchange an authorization code. Raises `Unauthorized` if the provider refuses it."""
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": verifier,
            "redirect_uri": redirect_uri,
        }
        authorization = None
        if self._secret is None:
            form["client_id"] = self.client_id
        elif "client_secret_basic" in metadata.token_endpoint_auth_methods_supported:
            # RFC 6749, section 2.3.1, has both parts form-encoded first.
            pair = f"{quote_plus(self.client_id)}:{quote_plus(self._secret.get_secret_value())}"
            authorization = f"Basic {b64encode(pair.encode()).decode()}"
        else:
            form |= {"client_id": self.client_id, "client_secret": self._secret.get_secret_value()}
        url = metadata.token_endpoint
        return await self._request("token endpoint", url, Tokens, authorization, form)

    async def fetch_keys(self, metadata: Metadata) -> list[dict[str, Any]]:
        return (await self._request("key set", metadata.jwks_uri, _KeySet)).keys

    async def fetch_user_info(self, url: str, tokens: Tokens) -> dict[str, Any]:
        authorization = f"Bearer {tokens.access_token}"
        return (await self._request("UserInfo endpoint", url, _UserInfo, authorization)).root

    async def _request(
        self,
        what: str,
        url: str,
        model: type[_Model],
        authorization: str | None = None,
        form: Mapping[str, str] | None = None,
    ) -> _Model:
        try:
            with self._limit.admit():
                status, body = await _send(url, authorization, form)
        except TimeoutError:
            raise _unavailable(f"its {what} did not answer in {TIMEOUT_SECONDS:g} s") from None
        except aiohttp.ClientSSLError as error:
            raise _unavailable(f"its {what} has no trusted TLS certificate", error) from None
        except (aiohttp.ClientError, ValueError) as error:
            raise _unavailable(f"its {what} cannot be reached", error) from None
        if len(body) > _MAX_RESPONSE_BYTES:
            raise _unavailable(f"its {what} sent more than {_MAX_RESPONSE_BYTES:,} bytes")
        if status != 200:
            code = _error_code(body)
            if code == "invalid_grant":
                raise Unauthorized("the sign-in has expired or was already used: start again")
            advice = ": check MDDB_OIDC_CLIENT_SECRET" if code == "invalid_client" else ""
            raise _unavailable(f"its {what} answered {status} {code}".rstrip() + advice)
        try:
            return model.model_validate_json(body)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            problem = ": ".join([*map(str, first["loc"]), first["msg"]])
            raise _unavailable(f"its {what} is not valid ({problem})") from None


async def _send(
    url: str, authorization: str | None, form: Mapping[str, str] | None
) -> tuple[int, bytes]:
    """Return a response's status and body, which is cut soon after it passes the size limit."""
    headers = {hdrs.ACCEPT: "application/json"}
    if authorization:
        headers[hdrs.AUTHORIZATION] = authorization
    async with aiohttp.request(
        "POST" if form else "GET",
        url,
        data=form,
        headers=headers,
        allow_redirects=False,  # A redirect could lead a secret to plain HTTP.
        proxy=find_proxy(URL(url)) if URL(url).scheme == "https" else None,
        timeout=aiohttp.ClientTimeout(total=TIMEOUT_SECONDS),
    ) as response:
        body = bytearray()
        while len(body) <= _MAX_RESPONSE_BYTES and (chunk := await response.content.readany()):
            body += chunk
        return response.status, bytes(body)


def _error_code(body: bytes) -> str:
    """Return the code of an OAuth error response, or an empty string for any other body."""
    try:
        code = orjson.loads(body)["error"]
    except (ValueError, KeyError, TypeError):
        return ""
    return code[:64] if isinstance(code, str) and code.isidentifier() else ""


def _unavailable(reason: str, cause: Exception | None = None) -> Unavailable:
    logger.warning(
        "the identity provider is unavailable: %s%s", reason, f": {cause}" if cause else ""
    )
    return Unavailable(f"the identity provider is unavailable: {reason}")
