"""Signing in through a real OpenID provider, in the console and at the OAuth consent page."""

import json
import os
import subprocess
import urllib.error
import urllib.request
from pathlib import Path
from urllib.parse import parse_qsl, urlencode, urlsplit

import pytest
from playwright.sync_api import expect

from tests.support import wire
from tests.support.accounts import PASSWORD, SECRET
from tests.support.identity_provider import CLIENT_ID, CLIENT_SECRET
from tests.support.oauth import s256

SIGN_IN = "Sign in with localhost"


@pytest.fixture
def visit(serve, workspace, node_modules):
    """A tab on a daemon whose provider is down until `visit.start_provider()`."""
    command = ["node", Path(__file__).with_name("provider.cjs"), CLIENT_SECRET]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = os.environ | {"NODE_PATH": str(node_modules)}
    with subprocess.Popen(command, env=environment, **options) as provider:
        visit = serve(
            MDDB_HTTP_ADDR="127.0.0.1:0",
            MDDB_MCP_ADDR="127.0.0.1:0",
            MDDB_AUTH_ENABLED="true",
            MDDB_AUTH_JWT_SECRET=SECRET,
            MDDB_AUTH_ADMIN_PASSWORD=PASSWORD,
            MDDB_OIDC_ISSUER=provider.stdout.readline().strip(),
            MDDB_OIDC_CLIENT_ID=CLIENT_ID,
            MDDB_OIDC_CLIENT_SECRET=CLIENT_SECRET,
        )
        visit.hosts.add("localhost")
        visit.base = visit.daemon.mcp_url.removesuffix("/mcp")
        visit.admin = visit.daemon.rest("auth/login", username="admin", password=PASSWORD)["token"]
        visit.add("a.md", "# Boiler", secret=visit.admin)
        visit.daemon.rest("auth/groups", visit.admin, name="eng")
        grant = {"groupName": "eng", "collection": "notes", "read": True}
        visit.daemon.rest("auth/group-permissions", visit.admin, **grant)

        def start_provider():
            uris = [visit.url, f"{visit.base}/oidc/callback"]
            print(json.dumps(uris), file=provider.stdin, flush=True)
            assert provider.stdout.readline() == "ready\n"

        visit.start_provider = start_provider
        yield visit


def authenticate(visit, login, groups):
    visit.page.get_by_label("Login").fill(login)
    visit.page.get_by_label("Groups").fill(groups)
    visit.button("Continue").click()


def test_the_console_signs_in_through_the_provider_and_signing_out_revokes_the_token(visit):
    visit.expect_failures(401, 503)
    visit.open("document", collection="notes", key="a.md")
    wanted = visit.page.url
    visit.button(SIGN_IN).click()
    visit.sees("the identity provider is unavailable")
    visit.audit()

    visit.start_provider()
    visit.button(SIGN_IN).click()
    visit.button("Cancel").click()
    visit.sees("refused the sign-in (access_denied")
    visit.button(SIGN_IN).click()
    authenticate(visit, "admin", "eng sales")
    visit.sees("Boiler")
    expect(visit.page).to_have_url(wanted)
    token = visit.page.evaluate("localStorage.getItem('mddbd.credential')")
    me = visit.daemon.rest("auth/me", token)
    assert (me["username"][:6], me["admin"], me["mayRead"]) == ("admin-", False, ["notes"])

    visit.link("MCP").click()
    visit.page.get_by_label("Codex").check()
    visit.sees("codex mcp login mddbd")
    visit.page.get_by_label("A key").check()
    visit.sees('bearer_token_env_var = "MDDBD_API_KEY"')
    visit.audit()

    with visit.page.expect_response("**/auth/logout"):
        visit.button("Sign out").click()
    visit.sees_heading("Sign in")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        visit.daemon.rest("auth/me", token)


def test_a_client_is_connected_through_the_provider_and_the_mcp_port_alone(visit):
    def post(path, body, **headers):
        response = visit.page.request.post(visit.base + path, headers=headers, **body)
        assert response.ok, response.text()
        return response.json()

    redirect_uri, verifier = f"{visit.url}console/icon.svg", "v" * 43
    registration = {"redirect_uris": [redirect_uri], "token_endpoint_auth_method": "none"}
    client_id = post("/register", {"data": registration})["client_id"]
    client = {"client_id": client_id, "redirect_uri": redirect_uri}
    challenge = {"code_challenge": s256(verifier), "code_challenge_method": "S256"}
    visit.expect_failures(503)
    visit.page.goto(f"{visit.base}/authorize?response_type=code&{urlencode(client | challenge)}")
    visit.link(SIGN_IN).click()
    visit.sees("The identity provider is unavailable")

    visit.start_provider()
    visit.page.go_back()
    visit.link(SIGN_IN).click()
    authenticate(visit, "ann", "eng")
    visit.button("Allow").click()
    visit.page.wait_for_url(f"{redirect_uri}?*")
    code = dict(parse_qsl(urlsplit(visit.page.url).query))["code"]
    grant = {"grant_type": "authorization_code", "code": code, "code_verifier": verifier}
    token = post("/token", {"form": client | grant})["access_token"]
    call = wire.request("tools/call", wire.tool("get_document", collection="notes", key="a.md"))
    assert "# Boiler" in str(post("/mcp", {"data": call}, Authorization=f"Bearer {token}"))
