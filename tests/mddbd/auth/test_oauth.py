"""The OAuth server: the flow, what a token may do, how it ends, and each refusal."""

import asyncio
import base64
import sqlite3
from contextlib import closing
from types import SimpleNamespace
from urllib.parse import urljoin

import aiohttp
import pytest

from config.settings import Settings
from mddbd.oauth import clients, consent
from mddbd.operations.auth import oauth as oauth_operations
from storage.auth import oauth, passwords
from storage.backup.offline import restore_offline
from storage.errors import Unavailable
from storage.options import StoreOptions
from tests.support import wire
from tests.support.accounts import AUTH, PASSWORD, log_in, register
from tests.support.client import ToolFailed, restore
from tests.support.oauth import REDIRECT_URI, OAuthClient, hold_refreshes, page_of, redirected
from tests.support.postgres import url_for
from tests.support.storage import query
from tests.support.waiting import eventually

NOTES = "mddb-search://notes"
PUBLIC = "https://docs.example.com"
NEW = {"collection": "notes", "key": "new.md", "content_md": "New"}


@pytest.fixture
def serve(start, monkeypatch):
    """Start a server on which ann may read and write `notes`, and register a client."""
    monkeypatch.setattr(oauth_operations, "_REFRESH_HOLD_SECONDS", 0)

    async def serve(**settings):
        server = await start(**AUTH, **{"mcp_subscriptions": True} | settings)
        app = OAuthClient(server)
        await app.register()
        app.admin = await log_in(server)
        app.ann = await register(app.admin, read=True, write=True)
        return app

    return serve


@pytest.fixture
async def app(serve):
    return await serve()


async def ping(client, **options):
    return await client.send("POST", f"{client.mcp_url}/mcp", wire.request("ping"), **options)


async def works(app, tokens):
    status = (await ping(app.using(tokens))).status
    assert status in (200, 401)
    return status == 200


def refusal(response):
    assert response.headers["Cache-Control"] == "no-store"
    return response.status, response.json["error"]


def stored(tmp_path, table="oauth_authorizations"):
    return query(tmp_path / "test.db", f"SELECT * FROM {table}")


async def test_a_challenge_leads_to_the_metadata(app):
    server, base = app.server, app.server.mcp_url
    metadata_url = f"{base}/.well-known/oauth-protected-resource/mcp"
    fields = f'resource_metadata="{metadata_url}", scope="read propose write"'
    response = await ping(server, headers={"Origin": base})
    assert (response.status, response.headers["WWW-Authenticate"]) == (401, f"Bearer {fields}")
    assert "WWW-Authenticate" in response.headers["Access-Control-Expose-Headers"]
    refused = await ping(server.using("mddb_at_unknown"))
    assert refused.headers["WWW-Authenticate"] == f'Bearer error="invalid_token", {fields}'

    for url in (metadata_url, metadata_url.removesuffix("/mcp")):
        resource = (await server.send("GET", url)).json
        assert (resource["resource"], resource["authorization_servers"]) == (f"{base}/mcp", [base])
    described = (await server.send("GET", f"{base}/.well-known/oauth-authorization-server")).json
    assert (described["issuer"], described["token_endpoint"]) == (base, f"{base}/token")
    assert described["code_challenge_methods_supported"] == ["S256"]
    assert (await server.send("GET", f"{base}/.well-known/openid-configuration")).status == 404


async def test_there_is_no_oauth_without_users(start):
    server = await start(mcp_api_key_enabled=True)
    response = await server.send("GET", f"{server.mcp_url}/.well-known/oauth-protected-resource")
    assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")


async def test_the_flow_works_in_a_guest_and_names_user_and_client(app, start, tmp_path):
    if not url_for(tmp_path / "test.db"):
        app.server = await start(**AUTH)
    base = app.server.mcp_url
    page = await app.sign_in(resource=f"{base.upper()}/mcp/", scope="write offline_access")
    assert page_of(page).select_one("[name=scope][checked]")["value"] == "write"
    answer = redirected(await app.allow(page))
    assert (answer["state"], answer["iss"]) == ("a b&c", base)
    tokens = (await app.redeem(answer["code"], resource=f"{base}/mcp")).json
    assert (tokens["token_type"], tokens["expires_in"]) == ("Bearer", 3600)
    assert tokens["scope"] == "read propose write"
    await app.using(tokens).tool("add_document", **NEW)
    [change] = (await app.admin.ok("changes?after=0"))["changes"]
    assert change["author"] == "ann via Agent"

    rows = repr([stored(tmp_path), stored(tmp_path, "oauth_access_tokens")])
    family = oauth.token_family(tokens["refresh_token"])
    assert not any(secret in rows for secret in (answer["code"], tokens["access_token"], family))


async def test_the_audit_log_names_user_and_client_and_holds_no_token(app):
    tokens = await app.connect()
    await app.using(tokens).tool("add_document", **NEW)
    for _ in range(2):
        await app.refresh(tokens)
    assert not await works(app, tokens)
    log = await app.admin.rest("audit")
    events = {(one["action"], one.get("actor"), one.get("client")) for one in log.json["events"]}
    assert events >= {
        ("account.authorize_client", "ann", None),
        ("write.add_document", "ann", "Agent"),
        ("auth.replay", "ann", "Agent"),
        ("auth.oauth", None, None),
    }
    assert not any(prefix in log.body for prefix in (b"mddb_at_", b"mddb_rt_"))


async def test_the_older_sse_transport_has_its_own_metadata(app):
    url = f"{app.server.mcp_url}/sse"
    challenge = (await app.server.send("GET", url)).headers["WWW-Authenticate"]
    assert (await app.server.send("GET", challenge.split('"')[1])).json["resource"] == url
    assert (await app.start(resource=url)).status == 200


async def test_clients_connect_to_a_server_in_read_mode(app, start):
    await app.server.stop()
    app.server = await start(**AUTH, mode="read")
    assert await works(app, (await app.refresh(await app.connect())).json)


async def test_rights_are_the_consent_within_the_users_current_grants(app):
    for collection in ("notes", "other", "secret"):
        await app.admin.add(collection=collection)

    async def grant(collection, **allowed):
        await app.admin.ok("auth/permissions", username="ann", collection=collection, **allowed)

    async def readable(client):
        return [entry["name"] for entry in (await client.tool("get_stats"))["collections"]]

    page = await app.sign_in()
    assert [box["value"] for box in page_of(page).select("[name=collection]")] == ["notes"]
    refused = await app.allow(page, collections=["secret"])
    assert (refused.status, "no grant" in page_of(refused).text) == (400, True)
    some = app.using(await app.connect(collections=["notes"]))
    every = app.using(await app.connect())
    await grant("other", read=True)
    assert (await readable(some), await readable(every)) == (["notes"], ["notes", "other"])
    await grant("notes", read=True)
    with pytest.raises(ToolFailed, match="no grant to write"):
        await every.tool("add_document", **NEW)
    await grant("notes")
    assert (await readable(some), await readable(every)) == ([], ["other"])


async def test_a_client_that_may_propose_changes_nothing_until_its_user_accepts(app):
    await app.using(await app.connect(scope="propose")).tool("add_document", **NEW)
    document = {"collection": "notes", "key": "new.md"}
    assert (await app.ann.rest("get", document)).status == 404
    [proposal] = (await app.ann.ok("proposals"))["proposals"]
    assert proposal["author"] == "ann via Agent"
    await app.ann.ok("proposals/accept", id=proposal["id"])
    assert (await app.ann.ok("get", **document))["contentMd"] == "New"


async def test_the_page_offers_no_more_than_was_requested_or_is_granted(app):
    await register(app.admin, "bob", read=True)
    await register(app.admin, "cy")
    for username, scope, offered in [
        ("ann", "read propose write", ["read", "propose", "write"]),
        ("ann", "read", ["read"]),
        ("bob", "write", ["read"]),
        ("cy", None, []),
    ]:
        page = await app.sign_in(username, scope=scope)
        assert [radio["value"] for radio in page_of(page).select("[name=scope]")] == offered
        assert [
            radio["value"] for radio in page_of(page).select("[name=scope][checked]")
        ] == offered[:1]
        assert (await app.allow(page, "write")).status == (302 if "write" in offered else 400)


async def test_too_little_scope_is_a_challenge_and_an_admins_token_is_no_admin(serve):
    app = await serve(mcp_toolsets="all")
    reader, writer = [app.using(await app.connect("admin", scope)) for scope in ("read", "write")]
    call = wire.tool("add_document", **NEW)
    stateless = wire.stateless("tools/call", call)
    for message, headers in [
        (wire.request("tools/call", call), {}),
        (stateless, wire.mirrored_headers(stateless)),
    ]:
        response = await reader.send("POST", f"{reader.mcp_url}/mcp", message, headers=headers)
        challenge = response.headers["WWW-Authenticate"]
        assert (response.status, 'error="insufficient_scope"' in challenge) == (403, True)
    for client in (reader, writer):
        with pytest.raises(ToolFailed, match="admin access required"):
            await client.tool("create_backup")
    assert (await writer.rest("auth/api-key", {})).status == 401


@pytest.mark.parametrize("era", [wire.STATELESS, wire.HANDSHAKE])
@pytest.mark.parametrize("ending", ["revoke", "user", "admin", "password", "deletion", "replay"])
async def test_an_authorization_ends_with_its_streams(app, era, ending):
    first = await app.connect()
    async with app.using(first).subscribed([NOTES], era) as events:
        tokens = (await app.refresh(first)).json
        await app.admin.add()
        assert (await events.next())["params"]["uri"] == NOTES
        [connected] = (await app.ann.ok("auth/clients"))["clients"]
        route = f"auth/clients/{connected['id']}"
        await {
            "revoke": lambda: app.post("/revoke", token=tokens["refresh_token"]),
            "user": lambda: app.ann.rest(route, method="DELETE"),
            "admin": lambda: app.admin.rest(route, method="DELETE"),
            "password": lambda: app.admin.ok("auth/password", username="ann", password=PASSWORD),
            "deletion": lambda: app.admin.rest("auth/users/ann", method="DELETE"),
            "replay": lambda: app.refresh(first),
        }[ending]()
        with pytest.raises(aiohttp.ClientError):
            await events.next()
    assert (await works(app, first), await works(app, tokens)) == (False, False)
    assert refusal(await app.refresh(tokens)) == (400, "invalid_grant")
    assert (await app.admin.ok("auth/clients"))["clients"] == []


async def test_a_session_survives_a_refresh_and_belongs_to_one_authorization(app):
    tokens, other = await app.connect(), await app.connect()
    opened = await app.using(tokens).send("POST", f"{app.server.mcp_url}/mcp", wire.initialize())
    session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
    assert (await ping(app.using((await app.refresh(tokens)).json), headers=session)).status == 200
    assert (await ping(app.using(other), headers=session)).status == 404


async def test_a_webhook_is_suspended_when_its_client_is_revoked(serve):
    app = await serve(mcp_toolsets="all")
    tokens = await app.connect()
    hook = {"collection": "notes", "url": "http://receiver.invalid/", "events": ["doc.added"]}
    await app.using(tokens).tool("register_webhook", **hook)
    assert (await app.admin.ok("webhooks"))[0]["state"] == "active"
    await app.post("/revoke", token=tokens["refresh_token"])
    await app.admin.add()
    await eventually(
        lambda: app.admin.ok("webhooks"), lambda hooks: hooks[0]["state"] == "suspended"
    )


async def test_users_see_and_revoke_only_their_own_clients(app):
    bob = await register(app.admin, "bob", read=True)
    await app.connect(scope="propose", collections=["notes"])
    await app.get_code("bob", "read")  # Never redeemed, so never connected.
    [connected] = (await app.admin.ok("auth/clients?username=ann"))["clients"]
    expected = {"clientName": "Agent", "redirectHost": "127.0.0.1", "scope": "propose"}
    assert connected.items() >= (expected | {"username": "ann", "collections": ["notes"]}).items()
    assert await bob.ok("auth/clients") == {"clients": [], "hasMore": False}
    assert (await bob.rest("auth/clients?username=ann")).status == 403
    assert (await bob.rest(f"auth/clients/{connected['id']}", method="DELETE")).status == 404


async def test_tokens_expire(serve, clock, monkeypatch):
    clock[0] = int(clock[0])
    monkeypatch.setattr("mddbd.http.auth.time", SimpleNamespace(time=lambda: clock[0]))
    app = await serve(oauth_access_token_expiry="1s", oauth_refresh_token_expiry="1s")
    tokens = await app.connect()
    async with app.using(tokens).subscribed([NOTES]) as events:
        with pytest.raises(aiohttp.ClientError):
            await events.next()
    clock[0] += 1
    assert not await works(app, tokens)
    assert refusal(await app.refresh(tokens)) == (400, "invalid_grant")


async def test_a_refresh_never_widens_and_storage_is_bounded(app, tmp_path, monkeypatch):
    tokens = await app.connect(scope="propose")
    for asked, given in [("read", "read"), ("write", "read propose")] * oauth.MAX_ACCESS_TOKENS:
        tokens = (await app.refresh(tokens, scope=asked)).json
        assert tokens["scope"] == given
    assert len(stored(tmp_path, "oauth_access_tokens")) == oauth.MAX_ACCESS_TOKENS
    monkeypatch.setattr(oauth, "MAX_AUTHORIZATIONS_PER_USER", 2)
    for _ in range(3):
        await app.get_code()
    assert (len(stored(tmp_path)), await works(app, tokens)) == (2, True)


async def test_simultaneous_refreshes_are_one_and_a_later_one_is_a_replay(app, monkeypatch):
    hold_refreshes(monkeypatch, 4)
    old = await app.connect()
    new, *others = [one.json for one in await asyncio.gather(*map(app.refresh, [old] * 4))]
    assert {(one["access_token"], one["refresh_token"]) for one in others} == {
        (new["access_token"], new["refresh_token"])
    }
    assert await works(app, new)
    assert refusal(await app.refresh(old)) == (400, "invalid_grant")
    assert not await works(app, new)


async def test_an_unanswered_refresh_can_be_repeated_only_briefly(clock, app, monkeypatch):
    async def crash(transaction, refresh_token):
        raise Unavailable("the database is down")

    monkeypatch.setattr(oauth, "end_rotation", crash)
    old = await app.connect()
    for _ in range(2):
        assert refusal(await app.refresh(old)) == (503, "temporarily_unavailable")
    clock[0] += oauth_operations._MAX_ROTATION_SECONDS + 1
    assert refusal(await app.refresh(old)) == (400, "invalid_grant")


async def test_a_user_disconnects_a_client_through_the_mcp_port(app):
    own, other = await app.connect(collections=["notes"]), await app.connect("admin")
    [other_id] = [
        one["id"] for one in (await app.admin.ok("auth/clients?username=admin"))["clients"]
    ]
    first = await app.server.send("GET", f"{app.server.mcp_url}/clients")
    app.cookie = first.headers["Set-Cookie"].partition(";")[0]
    assert (await app.submit(first, disconnect=other_id)).status == 403
    page = await app.submit(first, username="ann", password=PASSWORD)
    [button] = page_of(page).select("[name=disconnect]")
    assert "notes" in button.parent.text
    for client_id in (other_id, button["value"]):
        after = await app.submit(page, disconnect=client_id)
    assert "No client" in page_of(after).main.text
    assert (await works(app, own), await works(app, other)) == (False, True)


async def test_revoking_an_access_token_leaves_the_refresh_token(app):
    tokens, stranger = await app.connect(), OAuthClient(app.server)
    await stranger.register()
    refused = await app.post("/revoke", token=tokens["access_token"], client_id=stranger.client_id)
    assert (refusal(refused), await works(app, tokens)) == ((400, "invalid_grant"), True)
    for token in (tokens["access_token"], "unknown"):
        assert (await app.post("/revoke", token=token, client_id=app.client_id)).status == 200
    assert not await works(app, tokens)
    assert refusal(await stranger.refresh(tokens)) == (400, "invalid_grant")
    assert await works(app, (await app.refresh(tokens)).json)


async def test_a_bad_token_request_gains_and_costs_nothing(app):
    code, stranger = await app.get_code(), OAuthClient(app.server)
    await stranger.register()
    for changes, expected in [
        ({"code_verifier": None}, (400, "invalid_request")),
        ({"code_verifier": "v" * 43}, (400, "invalid_grant")),
        ({"code_verifier": "é"}, (400, "invalid_grant")),
        ({"code": "\0"}, (400, "invalid_grant")),
        ({"code": [code, code]}, (400, "invalid_request")),
        ({"redirect_uri": "http://127.0.0.1:4322/callback"}, (400, "invalid_grant")),
        ({"client_id": stranger.client_id}, (400, "invalid_grant")),
        ({"client_id": "unknown"}, (401, "invalid_client")),
        ({"client_id": None}, (401, "invalid_client")),
        ({"resource": "https://other.example/mcp"}, (400, "invalid_target")),
        ({"grant_type": "client_credentials"}, (400, "unsupported_grant_type")),
        ({"code": b"\xff"}, (400, "invalid_request")),
        ({"padding": "x" * 20_000}, (413, "invalid_request")),
    ]:
        assert refusal(await app.redeem(code, **changes)) == expected, changes
    tokens = (await app.redeem(code)).json
    assert refusal(await app.redeem(code, code_verifier="v" * 43)) == (400, "invalid_grant")
    assert await works(app, tokens)
    assert refusal(await app.redeem(code)) == (400, "invalid_grant")
    assert not await works(app, tokens)


async def test_only_an_access_token_in_a_header_is_accepted(serve):
    app = await serve(mcp_api_key_enabled=True)
    page = await app.sign_in()
    form = page_of(page).find("input", {"name": "request"})["value"]
    tokens = await app.connect()
    assert (await ping(app.server, params={"api_key": tokens["access_token"]})).status == 401
    assert (await ping(app.server.using("mddb_at_expired"))).status == 401
    for secret in (tokens["refresh_token"], form, app.client_id):
        assert (await ping(app.server.using(secret))).status == 403


async def test_a_public_url_is_the_issuer_and_the_audience(serve, start):
    app = await serve(public_url="HTTPS://Docs.example.com:443/kb/mcp/")
    challenge = (await ping(app.server, headers={"Origin": PUBLIC})).headers["WWW-Authenticate"]
    assert f'"{PUBLIC}/.well-known/oauth-protected-resource/kb/mcp"' in challenge
    url = f"{app.server.mcp_url}/.well-known/oauth-authorization-server/kb"
    assert (await app.server.send("GET", url)).json["issuer"] == f"{PUBLIC}/kb"
    cookie = (await app.start()).headers["Set-Cookie"]
    assert (cookie.startswith("__Host-"), "Secure" in cookie) == (True, True)
    assert page_of(await app.start()).form["action"] == "/kb/authorize"
    local = await app.start(resource=f"{app.server.mcp_url}/mcp")
    assert redirected(local)["error"] == "invalid_target"
    page = await app.sign_in(resource=f"{PUBLIC}/kb/mcp")
    code = redirected(await app.allow(page, headers={"Origin": PUBLIC}))["code"]
    tokens = (await app.redeem(code)).json
    assert await works(app, tokens)
    bearer = {"Authorization": f"Bearer {tokens['access_token']}"}
    async with aiohttp.request("GET", f"{app.server.mcp_url}/sse", headers=bearer) as stream:
        message_url = (await stream.content.readuntil(b"sessionId")).decode().split()[-1]
    assert urljoin(f"{PUBLIC}/kb/sse", message_url) == f"{PUBLIC}/kb/message?sessionId"

    await app.server.stop()
    app.server = await start(**AUTH, public_url="https://other.example.com")
    assert not await works(app, tokens)
    assert refusal(await app.refresh(tokens)) == (400, "invalid_grant")


@pytest.mark.parametrize("url", ["docs.example.com", "http://docs.example.com", f"{PUBLIC}/?a=b"])
def test_an_unusable_public_url_is_refused(url):
    with pytest.raises(ValueError, match="https://"):
        Settings(public_url=url)


async def test_a_bad_authorization_request_is_refused(app):
    for changes, error in [
        ({"code_challenge": None}, "invalid_request"),
        ({"code_challenge_method": "plain"}, "invalid_request"),
        ({"code_challenge_method": None}, "invalid_request"),
        ({"response_type": "token"}, "unsupported_response_type"),
        ({"scope": "admin"}, "invalid_scope"),
        ({"resource": "https://other.example/mcp"}, "invalid_target"),
    ]:
        answer = redirected(await app.start(**changes))
        assert (answer["error"], answer["state"], "code" in answer) == (error, "a b&c", False)
    assert (await app.start(redirect_uri="http://127.0.0.1:9/callback")).status == 200
    for changes in [
        {"client_id": "unknown"},
        {"client_id": app.client_id[:-5] + "AAAAA"},
        {"redirect_uri": f"{REDIRECT_URI}/more"},
        {"redirect_uri": f"{REDIRECT_URI}?more"},
        {"redirect_uri": "http://127.0.0.1:1@other.example/callback"},
        {"redirect_uri": "https://other.example/callback"},
        {"state": "s" * 3000},
    ]:
        response = await app.start(**changes)
        assert (response.status, "Location" in response.headers) == (400, False), changes
        assert page_of(response).find(["form", "a"]) is None


async def test_an_error_redirects_to_no_site_without_a_click(app):
    await app.register(redirect_uris=["https://app.example/done?a=1"])
    response = await app.start(redirect_uri=None, code_challenge=None)
    assert response.status == 400
    assert page_of(response).a["href"].startswith("https://app.example/done?a=1&error=invalid_req")
    assert (await app.start(redirect_uri="https://app.example:8443/done?a=1")).status == 400


async def test_a_forged_form_is_refused(serve, tmp_path, monkeypatch):
    app = await serve(cors_origins="https://allowed.example")
    sign_in = await app.start()
    assert (await app.allow(sign_in)).status == 403
    page = await app.submit(sign_in, username="ann", password=PASSWORD)
    for headers in [
        {"Origin": "https://other.example"},
        {"Origin": "https://allowed.example"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site"},
        {"Cookie": ""},
        {"Cookie": "mddb_oauth=" + "0" * 32},
    ]:
        refused = await app.allow(page, headers=headers)
        assert (refused.status, page_of(refused).code.text) == (403, "access_denied"), headers
        assert "Access-Control-Allow-Origin" not in refused.headers
    assert (await app.submit(page, request="forged", decision="allow")).status == 400
    assert redirected(await app.submit(page, decision="deny"))["error"] == "access_denied"
    await app.admin.ok("auth/password", username="ann", password=PASSWORD)
    assert (await app.allow(page)).status == 403
    monkeypatch.setattr(consent, "_FORM_SECONDS", -1)
    assert "has expired" in page_of(await app.sign_in()).text
    assert stored(tmp_path) == []


async def test_a_consent_form_connects_one_client(app):
    page = await app.sign_in()
    first, second = [redirected(await app.allow(page))["code"] for _ in range(2)]
    assert [(await app.redeem(code)).status for code in (first, second)] == [400, 200]
    assert (await app.allow(page)).status == 409


async def test_the_pages_escape_text_and_cannot_be_framed(app):
    name = '<script>"x"</script>'
    await app.register(client_name=f"{name}\u202e\n")
    await app.admin.add(collection=name)
    for response in (await app.start(state=name), await app.sign_in("admin")):
        page = page_of(response)
        assert (page.script, page.h1.bdi.text) == (None, name)
        assert "frame-ancestors 'none'" in response.headers["Content-Security-Policy"]
    assert page.select_one("[name=collection]")["value"] == name


async def test_failed_sign_ins_share_the_limit_of_logins(app):
    page = await app.start()
    for _ in range(passwords.MAX_FAILURES_PER_USER_AND_ADDRESS):
        assert (await app.submit(page, username="ann", password="a guess")).status == 403
    limited = await app.submit(page, username="ann", password=PASSWORD)
    assert (limited.status, "Retry-After" in limited.headers) == (429, True)
    login = await app.server.rest("auth/login", {"username": "ann", "password": PASSWORD})
    assert login.status == 429


async def test_bad_registrations_are_refused(app):
    for uri in [
        "http://app.example/",
        "javascript:alert(1)",
        "https://app.example/#fragment",
        "https://trusted.example@app.example/",
        "https://app.example\\@trusted.example/",
        "https://app.example:99999/",
        "https://" + "a" * 600,
        7,
    ]:
        assert refusal(await app.register(redirect_uris=[uri])) == (400, "invalid_redirect_uri")
    for metadata in [
        {"client_name": ["Agent"]},
        {"grant_types": ["client_credentials"]},
        {"token_endpoint_auth_method": "private_key_jwt"},
    ]:
        assert refusal(await app.register(**metadata)) == (400, "invalid_client_metadata")
    for body in (b"[]", b"{"):
        response = await app.server.send("POST", f"{app.server.mcp_url}/register", body)
        assert refusal(response) == (400, "invalid_client_metadata")
    mixed = await app.register(redirect_uris=["editor://done", REDIRECT_URI])
    assert (mixed.status, mixed.json["redirect_uris"]) == (201, [REDIRECT_URI])


async def test_cursor_is_redirected_to_its_own_scheme(app):
    uri = "cursor://anysphere.cursor-mcp/oauth/callback"
    assert (await app.register(redirect_uris=[uri, f"{uri}/more"])).json["redirect_uris"] == [uri]
    page = await app.sign_in(redirect_uri=uri)
    assert "program on this computer" in page_of(page).main.text
    allowed = await app.allow(page)
    assert allowed.headers["Location"].startswith(f"{uri}?code=")
    assert (await app.redeem(redirected(allowed)["code"], redirect_uri=uri)).status == 200
    [connected] = (await app.ann.ok("auth/clients"))["clients"]
    assert connected["redirectHost"] == "cursor://anysphere.cursor-mcp"


async def test_a_flood_of_registrations_is_refused_and_disturbs_no_client(app):
    tokens, flooder = await app.connect(), OAuthClient(app.server)
    responses = [await flooder.register() for _ in range(clients.MAX_PER_MINUTE)]
    assert refusal(responses[-1]) == (429, "too_many_requests")
    assert await works(app, (await app.refresh(tokens)).json)
    assert await works(app, await app.connect())


async def test_a_client_with_a_secret_must_send_it(app):
    registered = await app.register(token_endpoint_auth_method="client_secret_basic")
    secret, code = registered.json["client_secret"], await app.get_code()
    for wrong in (None, "wrong"):
        assert refusal(await app.redeem(code, client_secret=wrong)) == (401, "invalid_client")
    tokens = (await app.redeem(code, client_secret=secret)).json
    basic = {
        "Authorization": f"Basic {base64.b64encode(f'{app.client_id}:{secret}'.encode()).decode()}"
    }
    assert (await app.refresh(tokens, client_id=None, headers=basic)).status == 200


@pytest.mark.parametrize("accounts", [False, True])
async def test_a_restore_revives_no_token(app, accounts):
    revoked, ended, live = [await app.connect(name) for name in ("admin", "ann", "admin")]
    await app.admin.ok("backup", to="earlier.db")
    await app.post("/revoke", token=revoked["refresh_token"])
    await app.admin.ok("auth/password", username="ann", password=PASSWORD)
    await restore(app.admin, "earlier.db", accounts=accounts)
    valid = [await works(app, tokens) for tokens in (revoked, ended, live)]
    assert valid == [False, False, not accounts]


async def test_restoring_a_lost_database_revives_no_token(serve, tmp_path):
    app = await serve(path=(path := tmp_path / "lost.sqlite"), database_url=None)
    await app.connect()
    await app.admin.ok("backup", to="earlier.db")
    await app.server.stop()
    path.unlink()
    await restore_offline(path, "earlier.db", StoreOptions(), with_accounts=False)
    with closing(sqlite3.connect(path)) as database:
        counts = "SELECT count(*) FROM users UNION ALL SELECT count(*) FROM oauth_authorizations"
        assert database.execute(counts).fetchall() == [(2,), (0,)]
