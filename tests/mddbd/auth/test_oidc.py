"""Single sign-on against a mock provider. tests/console/ has a real one, and a browser."""

import jwt
import pytest
from aiohttp import web
from pydantic import ValidationError
from yarl import URL

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.oidc import provider as provider_module
from mddbd.oidc import sign_in as sign_in_module
from mddbd.operations.auth import oauth
from mddbd.operations.base import Caller
from storage.auth.accounts import Accounts
from storage.auth.permissions import ALL_RIGHTS, Principal
from storage.errors import Unauthorized
from tests.support.accounts import AUTH, PASSWORD, log_in, register
from tests.support.events import DOCUMENT_EVENTS, WebhookReceiver, wait_for_webhook
from tests.support.identity_provider import CLIENT_ID, CLIENT_SECRET, IdentityProvider, new_key
from tests.support.oauth import OAuthClient, authorize, page_of
from tests.support.samples import call

DISCOVERY = "/.well-known/openid-configuration"


@pytest.fixture
async def idp():
    async with IdentityProvider().serving() as provider:
        yield provider


@pytest.fixture
async def server(start, idp):
    """A daemon with no admin, which saves hashing a password."""
    return await start(**AUTH | idp.settings | {"auth_admin_password": None})


@pytest.fixture
async def admin(start, idp):
    return await log_in(await start(**AUTH, **idp.settings))


async def post(client, step, **fields):
    body = {"redirectUri": "https://console.example/", **fields}
    return await client.using(None).send("POST", f"{client.rest_url}/console/oidc/{step}", body)


async def attempt(client, idp):
    started = await post(client, "start")
    if started.status != 200:
        return started
    response = idp.authorize(started.json["url"])
    return await post(client, "finish", flow=started.json["flow"], response=response)


async def sign_in(client, idp, **claims):
    idp.claims |= claims
    finished = await attempt(client, idp)
    assert finished.status == 200, finished.json
    return client.using(finished.json["token"])


async def me(client):
    user = await client.ok("auth/me")
    return user["username"], user["mayRead"]


async def add_groups(admin, *names):
    for name in names:
        await admin.rest("auth/groups", {"name": name})
        await admin.ok("auth/group-permissions", groupName=name, collection=name, read=True)


def assert_refused(response, status, reason):
    assert response.status == status, response.json
    assert reason in response.json["error"]


async def test_membership_follows_the_claim_but_keeps_what_an_admin_gave(admin, idp):
    await add_groups(admin, "eng", "ops", "legal")
    ann = await sign_in(admin, idp, groups=["unknown", "ENG", 7, "a\0b"])
    assert await me(ann) == ("ann", [])
    await sign_in(admin, idp, groups=["eng", "ops"])
    assert await me(ann) == ("ann", ["eng", "ops"])

    await admin.rest("auth/groups/legal", {"members": ["ann"]}, method="PUT")
    await admin.rest("auth/groups/ops", {"members": ["ann", "admin"]}, method="PUT")
    await sign_in(admin, idp, groups="legal")
    await sign_in(admin, idp, groups=None)
    assert await me(ann) == ("ann", ["legal"])


async def test_sign_ins_refusals_and_changes_of_membership_are_audited(admin, idp):
    await add_groups(admin, "eng")
    for groups in (["eng"], ["eng"], []):
        await sign_in(admin, idp, groups=groups)
    idp.claims["aud"] = "other"
    await attempt(admin, idp)

    changes = (await admin.ok("audit?action=account.sign_in_identity&actor=ann"))["events"]
    assert [event["detail"] for event in changes] == [
        'left=["eng"]',
        'subject="1001" joined=["eng"]',
    ]
    refusal, *logins = (await admin.ok("audit?action=auth.login"))["events"]
    assert refusal["error"] == "unauthorized"
    assert [event["actor"] for event in logins] == ["ann", "ann", "ann", "admin"]


async def test_adding_a_claimed_member_by_command_makes_it_permanent(tmp_path):
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        ann = {"issuer": "https://a.example", "subject": "1", "name": "ann", "reserved_name": ""}
        await call(database, "create_group", name="eng")
        await call(database, "sign_in_identity", **ann, groups=["eng"])
        await call(database, "change_members", name="eng", add=["ann"])
        await call(database, "sign_in_identity", **ann, groups=[])
        assert (await call(database, "get_group", name="eng")).members == ["ann"]


async def test_a_client_cannot_refresh_for_longer_than_a_sign_in_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(oauth, "_REFRESH_HOLD_SECONDS", 0)
    now, day = 1_000_000, 86400
    monkeypatch.setattr(Accounts, "now", lambda self: now)
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        ann = {"issuer": "https://a.example", "subject": "1", "name": "ann", "reserved_name": ""}
        user = await call(database, "sign_in_identity", **ann, groups=[])
        principal = Principal("ann", user.token_subject, ALL_RIGHTS, is_user=True)
        tokens = await authorize(database, Caller("python", "wr", principal), "app", "read", ["*"])

        def refresh():
            client = {"client_id": "app", "audience": ""}
            return call(database, "refresh_tokens", **client, refresh_token=tokens.refresh_token)

        now += 7 * day - 60
        tokens = await refresh()
        assert tokens.expires_in == 60
        now += 60
        with pytest.raises(Unauthorized, match="authorize again"):
            await refresh()


async def test_an_api_key_lasts_no_longer_than_a_sign_in_counts(clock, server, idp):
    ann, now, week = await sign_in(server, idp), int(clock[0]), 7 * 86400
    keys = [await ann.ok("auth/api-key", expiresAt=time) for time in (0, now + 2 * week, now + 60)]
    assert [key["expiresAt"] - now for key in keys] == [week, week, 60]

    program = ann.using(keys[0]["key"])
    assert await me(program) == ("ann", [])
    clock[0] += week
    assert (await program.rest("auth/me")).status == 401


async def test_a_webhook_lasts_no_longer_than_a_sign_in_counts(clock, start, idp, aiohttp_server):
    receiver = await WebhookReceiver(200).serve(aiohttp_server)
    admin = await log_in(await start(**AUTH, **idp.settings, outbound_allow_private=True))
    ann = await sign_in(admin, idp)
    await admin.ok("auth/permissions", username="ann", collection="notes", read=True, write=True)
    await ann.ok("webhooks", url=receiver.url, events=DOCUMENT_EVENTS, collection="notes")
    await admin.add("a.md")
    await wait_for_webhook(admin, position=1)

    clock[0] += 7 * 86400
    await admin.add("b.md")

    suspended = await wait_for_webhook(admin, state="suspended", position=1)
    assert "MDDB_OIDC_SESSION_EXPIRY" in suspended["lastError"]


async def test_only_the_issuer_and_subject_select_an_account(start, admin, idp):
    local = await register(admin, "ann", read=True)
    name, readable = await me(await sign_in(admin, idp, preferred_username="Ann", email="ann"))
    assert (name[:4], readable, await me(local)) == ("Ann-", [], ("ann", ["notes"]))
    assert await me(await sign_in(admin, idp, preferred_username="renamed")) == (name, [])
    assert await me(await sign_in(admin, idp, sub="1002")) == ("renamed", [])
    async with IdentityProvider().serving() as other:
        guest = await start(**AUTH, **other.settings)
        assert (await me(await sign_in(guest, other, preferred_username=name)))[0] != name

    login = {"username": name, "password": ""}
    assert (await admin.rest("auth/login", login)).status == 401
    assert (await admin.rest("auth/password", login | {"password": PASSWORD})).status == 400
    listed = {user["username"]: user for user in (await admin.ok("auth/users"))["users"]}
    assert (listed[name]["issuer"], listed[name]["subject"]) == (idp.issuer, "1001")
    await admin.ok("auth/permissions", username=name, collection="notes", read=True)
    await admin.rest(f"auth/users/{name}", method="DELETE")
    assert await me(await sign_in(admin, idp, sub="1001", preferred_username=name)) == (name, [])


async def test_a_new_user_gets_a_valid_name_that_is_not_reserved(server, idp):
    cases = [
        ({"preferred_username": "admin"}, "admin-"),
        ({"preferred_username": "anonymous"}, "anonymous-"),
        ({"preferred_username": "key:ci"}, "key-ci"),
        ({"preferred_username": " "}, "user"),
        ({"preferred_username": "x" * 999}, "x" * 20),
        ({"preferred_username": None, "email": "a@example.com"}, "a@example.com"),
        ({"email": "b@example.com", "email_verified": False}, "subject 6"),
    ]
    for number, (claims, prefix) in enumerate(cases):
        user = await sign_in(server, idp, sub=f"subject {number}", **claims)
        assert (await me(user))[0].startswith(prefix)


async def test_claims_may_be_nested_or_come_from_user_info(start, idp):
    admin = await log_in(await start(**AUTH, **idp.settings, oidc_groups_claim="realm.roles"))
    await add_groups(admin, "eng")
    idp.user_info = {"preferred_username": "ann", "realm": {"roles": ["eng"]}}
    assert await me(await sign_in(admin, idp, preferred_username=None)) == ("ann", ["eng"])
    idp.user_info["sub"] = "1002"
    assert_refused(await attempt(admin, idp), 401, "another user")


async def test_a_rotated_key_and_another_client_authentication_apply_at_once(server, idp):
    await sign_in(server, idp)
    assert idp.used_basic
    idp.key, idp.key_id = new_key(), "second"
    idp.metadata = {"token_endpoint_auth_methods_supported": ["client_secret_post"]}
    await sign_in(server, idp, aud=[CLIENT_ID, "api"], azp=CLIENT_ID)
    assert not idp.used_basic


async def test_another_process_in_read_mode_finishes_a_sign_in_once(start, server, idp):
    guest = await start(**AUTH | idp.settings | {"auth_admin_password": None}, api_mode="read")
    started = (await post(server, "start")).json
    assert URL(started["url"]).query["scope"] == "openid profile email"
    fields = {"flow": started["flow"], "response": idp.authorize(started["url"])}
    assert (await post(guest, "finish", **fields)).status == 200
    assert_refused(await post(guest, "finish", **fields), 401, "already used")


async def test_a_response_counts_only_in_its_own_browser_and_in_time(server, idp, monkeypatch):
    mine, theirs = [(await post(server, "start")).json for _ in range(2)]
    response = idp.authorize(theirs["url"])
    for flow in (mine["flow"], "", "9" + theirs["flow"], theirs["flow"] + "é"):
        refusal = await post(server, "finish", flow=flow, response=response)
        assert_refused(refusal, 401, "not started in this browser")
    injected = idp.authorize(mine["url"]) | {"code": response["code"]}
    assert (await post(server, "finish", flow=mine["flow"], response=injected)).status == 401
    monkeypatch.setattr(sign_in_module, "FLOW_SECONDS", -1)
    assert_refused(await attempt(server, idp), 401, "has expired")


async def test_the_consent_page_needs_both_cookies_of_the_browser_that_started(server, idp):
    async def get(url, *cookies, **params):
        options = {"headers": {"Cookie": "; ".join(cookies)}, "allow_redirects": False}
        return await server.send("GET", url, params=params, **options)

    async def leave_for_provider():
        client = OAuthClient(server)
        await client.register()
        link = page_of(await client.start()).find("a", string="Sign in with 127.0.0.1")["href"]
        sent = await get(link, client.cookie)
        cookie, _, attributes = sent.headers["Set-Cookie"].partition(";")
        assert {"HttpOnly", "SameSite=Lax"} <= set(attributes.replace(" ", "").split(";"))
        return client.cookie, cookie, sent.headers["Location"]

    *mine, url = await leave_for_provider()
    *theirs, _ = await leave_for_provider()
    callback = f"{server.mcp_url}/oidc/callback"
    for cookies, status, text in [
        ([], 403, "not started in this browser"),
        (theirs, 403, "not started in this browser"),
        ([theirs[0], mine[1]], 403, "did not open the form"),
        (mine, 200, "no access to any collection"),
    ]:
        page = await get(callback, *cookies, **idp.authorize(url))
        assert (page.status, text in page_of(page).main.text) == (status, True)
    idp.response = {"error": "<script>"}
    page = page_of(await get(callback, *mine, **idp.authorize(url)))
    assert ("(<script>)" in page.main.text, page.script) == (True, None)
    assert (await get(f"{server.mcp_url}/oidc/start", request="a;b")).status == 400


async def test_a_bad_response_or_id_token_is_refused_and_creates_no_user(server, idp):
    cases = [
        ("response", {"iss": "https://other.example"}, "`iss`"),
        ("response", {"iss": None}, "`iss`"),
        (
            "response",
            {"code": None, "error": "access_denied"},
            "refused the sign-in (access_denied",
        ),
        ("claims", {"iss": idp.issuer[:-1]}, "issuer"),
        ("claims", {"aud": "other"}, "Audience"),
        ("claims", {"aud": [CLIENT_ID, "other"]}, "another client"),
        ("claims", {"azp": "other"}, "another client"),
        ("claims", {"exp": 1}, "expired"),
        ("claims", {"iat": 4e9}, "not yet valid"),
        ("claims", {"nbf": 4e9}, "not yet valid"),
        ("claims", {"nonce": "other"}, "nonce"),
        ("claims", {"sub": ""}, "subject"),
        ("claims", {"sub": 7}, "Subject"),
        *(("claims", {name: None}, name) for name in ("iss", "sub", "aud", "exp", "iat", "nonce")),
    ]
    for part, change, reason in cases:
        original = getattr(idp, part)
        setattr(idp, part, original | change)
        assert_refused(await attempt(server, idp), 401, reason)
        setattr(idp, part, original)

    sign = idp.sign
    for signer, reason in [
        (lambda claims: jwt.encode(claims, None, "none"), "'none'"),
        (lambda claims: jwt.encode(claims, CLIENT_SECRET * 2, "HS256"), "'HS256'"),
        (lambda claims: jwt.encode(claims, new_key(), "ES256", {"kid": "first"}), "none of the"),
        (lambda claims: "garbage", "not valid"),
    ]:
        idp.sign = signer
        assert_refused(await attempt(server, idp), 401, reason)
    idp.sign = sign
    assert await me(await sign_in(server, idp, sub="1002")) == ("ann", [])


async def test_a_broken_provider_is_named_as_the_cause(server, idp, monkeypatch):
    for metadata, reason in [
        ({"issuer": idp.issuer + "/"}, "MDDB_OIDC_ISSUER must be the same"),
        ({"authorization_endpoint": "javascript:alert(1)"}, "authorization_endpoint"),
        ({"authorization_endpoint": "http://provider.example/"}, "https://"),
        ({"jwks_uri": None}, "jwks_uri"),
    ]:
        idp.metadata = metadata
        assert_refused(await attempt(server, idp), 503, reason)
    idp.metadata, idp.claims["groups"] = {}, None
    wrong_secret = {"error": "invalid_client"}
    for path, make, reason in [
        (DISCOVERY, lambda: web.Response(text="<html>"), "discovery document is not valid"),
        (DISCOVERY, lambda: web.Response(body=b" " * 2**21), "sent more than"),
        ("/jwks_uri", lambda: web.Response(status=302, headers={"Location": "/"}), "answered 302"),
        ("/token_endpoint", lambda: web.json_response(wrong_secret, status=401), "CLIENT_SECRET"),
        ("/userinfo_endpoint", lambda: web.Response(status=500), "UserInfo endpoint answered 500"),
    ]:
        idp.broken = {path: make}
        assert_refused(await attempt(server, idp), 503, reason)
    monkeypatch.setattr(provider_module, "TIMEOUT_SECONDS", 0.05)
    idp.broken = {DISCOVERY: None}
    assert_refused(await attempt(server, idp), 503, "did not answer")


async def test_a_provider_that_is_down_stops_neither_start_up_nor_passwords(start, idp):
    await idp.server.close()
    admin = await log_in(await start(**AUTH, **idp.settings))
    assert_refused(await post(admin, "start"), 503, "cannot be reached")


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"oidc_issuer": "http://login.example.com"}, "https://"),
        ({"oidc_client_id": None}, "MDDB_OIDC_CLIENT_ID"),
        ({"auth_enabled": False}, "MDDB_AUTH_ENABLED"),
    ],
)
def test_unusable_settings_are_refused(changes, reason):
    settings = {"oidc_issuer": "https://login.example.com", "oidc_client_id": CLIENT_ID}
    with pytest.raises(ValidationError, match=reason):
        Settings(**AUTH | settings | changes)
