"""An OAuth client and its user's browser, in plain HTTP, and authorizations made without either."""

import asyncio
import base64
import hashlib
import secrets
from dataclasses import dataclass, field
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlencode, urlsplit

from bs4 import BeautifulSoup

from mddbd.operations.auth import oauth
from tests.support.accounts import PASSWORD
from tests.support.client import Client
from tests.support.samples import call
from tests.support.waiting import TIMEOUT

REDIRECT_URI = "http://127.0.0.1:4321/callback"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def s256(verifier):
    return base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).decode().rstrip("=")


def encode(fields):
    return urlencode({name: value for name, value in fields.items() if value is not None}, True)


def page_of(response):
    return BeautifulSoup(response.body, "lxml")


def redirected(response):
    """Return the parameters with which a response sends the browser back to the client."""
    assert response.status == 302, page_of(response).main.text
    return dict(parse_qsl(urlsplit(response.headers["Location"]).query))


@dataclass
class OAuthClient:
    server: Client
    client_id: str = ""
    verifier: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    cookie: str = ""

    async def post(self, path, headers=None, **fields):
        url, headers = self.server.mcp_url + path, FORM | (headers or {})
        body = encode(fields).encode()
        return await self.server.send("POST", url, body, headers=headers, allow_redirects=False)

    async def register(self, **metadata):
        metadata = {"client_name": "Agent", "redirect_uris": [REDIRECT_URI]} | metadata
        response = await self.server.send("POST", f"{self.server.mcp_url}/register", metadata)
        self.client_id = response.json.get("client_id", self.client_id)
        return response

    async def start(self, **changes):
        query = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": REDIRECT_URI,
            "state": "a b&c",
            "code_challenge": s256(self.verifier),
            "code_challenge_method": "S256",
        }
        url = f"{self.server.mcp_url}/authorize?{encode(query | changes)}"
        response = await self.server.send("GET", url, allow_redirects=False)
        self.cookie = response.headers.get("Set-Cookie", "").partition(";")[0]
        return response

    async def submit(self, page, headers=None, **fields):
        request = page_of(page).find("input", {"name": "request"})["value"]
        headers = {"Cookie": self.cookie} | (headers or {})
        return await self.post("/authorize", headers, **{"request": request} | fields)

    async def sign_in(self, username="ann", **query):
        return await self.submit(await self.start(**query), username=username, password=PASSWORD)

    async def allow(self, page, scope="write", collections=None, headers=None):
        where = {"collection": collections} if collections else {"collections": "all"}
        return await self.submit(page, headers, decision="allow", scope=scope, **where)

    async def get_code(self, username="ann", scope="write", collections=None):
        page = await self.sign_in(username)
        return redirected(await self.allow(page, scope, collections))["code"]

    async def redeem(self, code, /, **changes):
        fields = {
            "grant_type": "authorization_code",
            "client_id": self.client_id,
            "code": code,
            "code_verifier": self.verifier,
            "redirect_uri": REDIRECT_URI,
        }
        return await self.post("/token", **fields | changes)

    async def refresh(self, tokens, **changes):
        fields = {"client_id": self.client_id, "refresh_token": tokens["refresh_token"]}
        return await self.post("/token", grant_type="refresh_token", **fields | changes)

    async def connect(self, *consent, **named):
        """Go through the whole flow, and return the token response."""
        response = await self.redeem(await self.get_code(*consent, **named))
        assert response.status == 200, response.json
        return response.json

    def using(self, tokens):
        return self.server.using(tokens["access_token"])


async def authorize(database, user, name, scope, collections):
    """Connect a client by operations alone, and return its tokens. `name` is its ID too."""
    client = {"client_id": name, "audience": ""}
    consent = {"id": name, "client_name": name, "scope": scope, "collections": collections}
    request = {"redirect_uri": REDIRECT_URI, "code_challenge": s256(name)}
    code = (await call(database, "authorize_client", user, **client, **consent, **request)).code
    return await call(database, "redeem_code", **client, code=code, code_verifier=name)


def hold_refreshes(monkeypatch, count):
    """Make the hold on a refresh's answer last until `count` refreshes are held."""
    barrier = asyncio.Barrier(count)

    def hold(seconds):
        assert seconds == oauth._REFRESH_HOLD_SECONDS
        return asyncio.wait_for(barrier.wait(), TIMEOUT)

    monkeypatch.setattr(oauth, "asyncio", SimpleNamespace(sleep=hold))
    monkeypatch.setattr(oauth, "_MAX_ROTATION_SECONDS", TIMEOUT)
