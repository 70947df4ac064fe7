"""An OpenID provider that signs anyone in at once, and can be told to answer wrongly."""

import asyncio
import base64
import hashlib
import secrets
import time
from contextlib import asynccontextmanager
from urllib.parse import unquote_plus

import jwt
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from yarl import URL

CLIENT_ID = "mddbd"
CLIENT_SECRET = "a secret: 100% +odd"


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class IdentityProvider:
    """Each dict attribute overrides fields of one answer, and a None in it removes the field."""

    def __init__(self):
        self.claims = {"sub": "1001", "preferred_username": "ann", "groups": []}
        self.metadata, self.response, self.user_info = {}, {}, {}
        self.broken = {}
        """A function that makes the response, or None for no response, by path."""
        self.key, self.key_id = new_key(), "first"
        self.sign = lambda claims: jwt.encode(claims, self.key, "ES256", {"kid": self.key_id})
        self._codes = {}

    @asynccontextmanager
    async def serving(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        async with TestServer(app) as self.server:
            self.issuer = str(self.server.make_url(""))
            yield self

    @property
    def settings(self):
        return {
            "oidc_issuer": self.issuer,
            "oidc_client_id": CLIENT_ID,
            "oidc_client_secret": CLIENT_SECRET,
        }

    def authorize(self, url):
        """Return the parameters with which a browser comes back from an authorization URL."""
        request = URL(url).query
        self._codes[code := secrets.token_hex(8)] = request
        return _without_none(
            {"code": code, "state": request["state"], "iss": self.issuer} | self.response
        )

    async def _handle(self, request):
        if request.path in self.broken:
            make = self.broken[request.path]
            return make() if make else await asyncio.Future()
        match request.path:
            case "/.well-known/openid-configuration":
                names = (
                    "authorization_endpoint",
                    "token_endpoint",
                    "userinfo_endpoint",
                    "jwks_uri",
                )
                body = {name: f"{self.issuer}/{name}" for name in names} | {"issuer": self.issuer}
                body |= {"authorization_response_iss_parameter_supported": True} | self.metadata
            case "/jwks_uri":
                key = ECAlgorithm.to_jwk(self.key.public_key(), as_dict=True) | {"kid": self.key_id}
                body = {"keys": [{"kty": "EC", "crv": "malformed"}, {"kty": "unknown"}, key]}
            case "/userinfo_endpoint":
                body = {"sub": self.claims["sub"]} | self.user_info
            case "/token_endpoint":
                return self._exchange(await request.post(), request.headers.get("Authorization"))
        return web.json_response(_without_none(body))

    def _exchange(self, form, authorization):
        client = [form.get("client_id"), form.get("client_secret")]
        if authorization:
            pair = base64.b64decode(authorization.removeprefix("Basic ")).decode()
            client = list(map(unquote_plus, pair.split(":")))
        self.used_basic = bool(authorization)
        if client != [CLIENT_ID, CLIENT_SECRET]:
            return web.json_response({"error": "invalid_client"}, status=401)
        request = self._codes.pop(form["code"], {})
        digest = hashlib.sha256(form["code_verifier"].encode()).digest()
        sent = (base64.urlsafe_b64encode(digest).decode().rstrip("="), form["redirect_uri"])
        if sent != (request.get("code_challenge"), request.get("redirect_uri")):
            return web.json_response({"error": "invalid_grant"}, status=400)
        now = int(time.time())
        claims = {"iss": self.issuer, "aud": CLIENT_ID, "iat": now, "exp": now + 300}
        token = self.sign(_without_none(claims | {"nonce": request["nonce"]} | self.claims))
        return web.json_response({"id_token": token, "access_token": "opaque"})


def _without_none(fields):
    return {name: value for name, value in fields.items() if value is not None}
