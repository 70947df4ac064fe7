import asyncio
import json
import time
from types import SimpleNamespace

import aiohttp
import jwt
import pytest

from storage.auth import passwords
from tests.support import wire
from tests.support.accounts import AUTH, PASSWORD, SECRET, log_in, register
from tests.support.client import ToolFailed
from tests.support.waiting import TIMEOUT, eventually

A = {"collection": "notes", "key": "a.md"}
NOTES = "mddb-search://notes"


async def status(client, route="get", body=A, **options):
    return (await client.rest(route, body, **options)).status


@pytest.fixture(params=["owner", "guest"])
async def admin(request, start):
    if request.param == "guest":
        await start()
    admin = await log_in(await start(**AUTH, mcp_subscriptions=True))
    await admin.add()
    return admin


@pytest.fixture
async def owner_admin(start):
    return await log_in(await start(**AUTH))


async def test_without_auth_the_login_route_is_absent_but_keys_can_be_created(client):
    assert await status(client, "auth/login", {"username": "a", "password": "b"}) == 404
    assert (await client.ok("mcp/keys", name="ci"))["key"].startswith("mcp_")


async def test_only_health_and_login_are_public(owner_admin):
    nobody = owner_admin.using(None)
    assert (await nobody.ok("health"))["status"] == "healthy"
    for route in ("stats", "config", "no-such-route"):
        response = await nobody.rest(route)
        assert (response.status, response.headers["WWW-Authenticate"]) == (401, "Bearer")
    assert (await nobody.rpc("ping"))["error"]["code"] == -32001


async def test_with_auth_any_host_is_accepted_but_not_any_origin(owner_admin):
    assert await status(owner_admin, "stats", None, headers={"Host": "docs.example.com"}) == 200
    assert await status(owner_admin, "stats", None, headers={"Origin": "https://a.example"}) == 403


async def test_a_token_has_mddbs_claims_and_they_grant_no_permissions(owner_admin):
    ann = await register(owner_admin)
    token = ann.headers["Authorization"].split()[1]
    claims = jwt.decode(token, SECRET, ["HS256"])
    assert (claims["username"], claims["admin"], claims["exp"] - claims["iat"]) == (
        "ann",
        False,
        86400,
    )
    promoted = ann.using(jwt.encode(claims | {"admin": True}, SECRET))
    assert await status(promoted, "auth/users", None) == 403
    for bad in (
        jwt.encode(claims, "another secret" * 3),
        jwt.encode(claims, None, "none"),
        jwt.encode(claims | {"exp": int(time.time()) - 1}, SECRET),
        jwt.encode(claims | {"username": "admin"}, SECRET),
        "a.b.c",
        "mddb_live_" + "0" * 48,
    ):
        assert await status(ann.using(bad), "auth/me", None) == 401


async def test_grants_of_a_user_and_of_groups_add_up_and_writing_is_not_reading(admin):
    ann = await register(admin, write=True)
    assert (await status(ann, "add", A | {"contentMd": "new"}), await status(ann)) == (200, 403)
    assert await status(admin, "auth/groups", {"name": "a/{team}", "members": ["ann"]}) == 201
    await admin.ok("auth/group-permissions", groupName="a/{team}", collection="*", read=True)
    assert await status(ann) == 200
    assert (await ann.ok("auth/me"))["mayRead"] == ["*"]
    listed = (await admin.ok("auth/users"))["users"]
    assert [(u["username"], u["admin"], u["groups"]) for u in listed] == [
        ("admin", True, []),
        ("ann", False, ["a/{team}"]),
    ]
    emptied = {"members": [], "description": "Disbanded"}
    assert await status(admin, "auth/groups/a%2F{team}", emptied, method="PUT") == 200
    assert (await admin.ok("auth/groups/a%2F{team}"))["description"] == "Disbanded"
    assert await status(ann) == 403
    await admin.ok("auth/permissions", username="ann", collection="notes")
    assert (await admin.rest("auth/permissions", params={"username": "ann"})).json == []


async def test_changes_are_recorded_under_the_name_of_the_user_or_the_key(admin):
    key = (await admin.ok("mcp/keys", name="ci"))["key"]
    await admin.using(key).tool("add_document", **A, content_md="new")
    changes = (await admin.ok("changes"))["changes"]
    assert [(change["author"], change["transport"]) for change in changes] == [
        ("key:ci", "mcp"),
        ("admin", "rest"),
    ]


async def test_a_reused_username_inherits_nothing(admin):
    ann = await register(admin, read=True)
    key = ann.using((await ann.ok("auth/api-key", description="laptop"))["key"])
    await admin.rest("auth/groups", {"name": "team", "members": ["ann"]})
    assert (await status(ann), await status(key)) == (200, 200)
    await admin.rest("auth/users/ann", method="DELETE")
    another = await register(admin)
    assert [await status(client) for client in (ann, key, another)] == [401, 401, 403]
    assert (await admin.ok("auth/groups/team"))["members"] == []


async def test_a_new_password_revokes_the_old_tokens(owner_admin):
    ann = await register(owner_admin)
    change = {"password": "battery staple", "currentPassword": "a guess"}
    assert await status(ann, "auth/password", change) == 401
    assert await status(ann, "auth/password", change | {"username": "admin"}) == 403
    await ann.ok("auth/password", **change | {"currentPassword": PASSWORD})
    assert await status(ann, "auth/me", None) == 401
    await log_in(ann, "ann", "battery staple")


async def test_a_blank_username_does_not_bypass_the_current_password(owner_admin):
    response = await owner_admin.rest(
        "auth/password", {"username": "", "password": "battery staple"}
    )
    assert "currentPassword" in response.json["error"]
    await log_in(owner_admin)


async def test_a_reset_is_not_undone_by_a_concurrent_password_change(owner_admin, monkeypatch):
    ann, hash_ = await register(owner_admin), passwords.Passwords.hash

    async def reset_meanwhile(self, password):
        if password == "her own choice":
            await owner_admin.ok("auth/password", username="ann", password="the admin's choice")
        return await hash_(self, password)

    monkeypatch.setattr(passwords.Passwords, "hash", reset_meanwhile)
    change = {"password": "her own choice", "currentPassword": PASSWORD}
    assert await status(ann, "auth/password", change) == 401
    await log_in(ann, "ann", "the admin's choice")


async def test_the_last_admin_cannot_be_removed(owner_admin):
    async def is_refused(route, body=None, method=None):
        response = await owner_admin.rest(route, body, method=method)
        return response.status == 409 and "no admin" in response.json["error"]

    reader = {"collection": "*", "read": True}
    assert await is_refused("auth/users/admin", method="DELETE")
    assert await is_refused("auth/permissions", reader | {"username": "admin"})
    await owner_admin.rest("auth/groups", {"name": "team", "members": ["admin"]})
    await owner_admin.ok("auth/group-permissions", groupName="team", collection="*", admin=True)
    await owner_admin.ok("auth/permissions", username="admin", **reader)
    assert await is_refused("auth/groups/team", {"members": []}, "PUT")
    assert await is_refused("auth/groups/team", method="DELETE")
    assert await is_refused("auth/group-permissions", reader | {"groupName": "team"})
    assert (await owner_admin.ok("auth/me"))["admin"]


async def test_an_admin_can_revoke_a_users_key_that_has_leaked(owner_admin):
    ann = await register(owner_admin)
    key = (await ann.ok("auth/api-key", description="laptop"))["key"]
    assert await status(owner_admin, "mcp/keys", {"key": key}, method="DELETE") == 200
    assert await status(ann.using(key), "auth/me", None) == 401
    assert await ann.ok("auth/api-keys") == {"keys": []}


async def test_an_admin_lists_and_revokes_any_users_key(owner_admin):
    ann = await register(owner_admin)
    secret = (await ann.ok("auth/api-key", description="laptop"))["key"]
    assert await status(ann, "auth/api-keys?all=true", None) == 403
    [key] = (await owner_admin.rest("auth/api-keys?all=true")).json["keys"]
    assert (key["username"], key["description"]) == ("ann", "laptop")
    route = f"auth/api-keys/{key['keyHash']}"
    assert await status(owner_admin, route, None, method="DELETE") == 200
    assert await status(ann.using(secret), "auth/me", None) == 401


async def test_no_other_user_sees_or_revokes_an_api_key(owner_admin):
    ann, bob = await register(owner_admin), await register(owner_admin, "bob")
    created = await ann.ok("auth/api-key", description="laptop")
    route, by_header = f"auth/api-keys/{created['keyHash']}", {"X-API-Key": created.pop("key")}
    assert (await ann.ok("auth/api-keys"), await bob.ok("auth/api-keys")) == (
        {"keys": [created]},
        {"keys": []},
    )
    assert await status(bob, route, None, method="DELETE") == 404
    assert await status(ann.using(None), "auth/me", None, headers=by_header) == 200
    assert await status(ann, route, None, method="DELETE") == 200
    assert await status(ann.using(None), "auth/me", None, headers=by_header) == 401


async def test_an_api_key_cannot_create_another_api_key(admin):
    ann = await register(admin)
    key = ann.using((await ann.ok("auth/api-key", description="laptop"))["key"])
    refusal = await key.rest("auth/api-key", {"description": "more"})
    assert (refusal.status, "auth/login" in refusal.json["error"]) == (403, True)
    assert len((await key.ok("auth/api-keys"))["keys"]) == 1


async def test_a_key_with_no_user_is_never_an_admin_and_makes_no_keys(owner_admin):
    key = owner_admin.using((await owner_admin.ok("mcp/keys", name="ci"))["key"])
    await key.add()
    assert await status(key, "mcp/keys", {"name": "more"}) == 403
    assert await status(key, "auth/api-key", {"description": "more"}) == 403


async def test_a_read_only_key_sees_no_tools_that_write(owner_admin):
    created = await owner_admin.ok("mcp/keys", name="ci", collections="notes", readOnly=True)
    key = owner_admin.using(created["key"])
    tools = (await key.rpc("tools/list"))["result"]["tools"]
    assert {tool["annotations"]["readOnlyHint"] for tool in tools} == {True}
    with pytest.raises(ToolFailed, match="'key:ci' has no grant to write the collection 'notes'"):
        await key.tool("add_document", **A, content_md="")


@pytest.mark.parametrize("era", [wire.STATELESS, wire.HANDSHAKE])
async def test_revocation_closes_only_that_callers_streams(admin, era):
    ann = await register(admin, read=True)
    created = await admin.ok("mcp/keys", name="ci")
    async with (
        admin.subscribed([NOTES], era) as kept,
        ann.subscribed([NOTES], era) as user_stream,
        admin.using(created["key"]).subscribed([NOTES], era) as key_stream,
    ):
        await admin.ok("auth/permissions", username="ann", collection="notes", write=True)
        await admin.ok("mcp/keys/disable", key=created["fingerprint"])
        for events in (user_stream, key_stream):
            with pytest.raises(aiohttp.ClientError):
                await events.next()
        await admin.add()
        assert (await kept.next())["params"]["uri"] == NOTES


async def test_a_session_ends_when_its_permissions_change(owner_admin):
    ann, url = await register(owner_admin, read=True), f"{owner_admin.mcp_url}/mcp"
    opened = await ann.send("POST", url, wire.initialize())
    session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
    assert (await ann.send("POST", url, wire.request("ping"), headers=session)).status == 200
    assert (
        await owner_admin.send("POST", url, wire.request("ping"), headers=session)
    ).status == 404
    await owner_admin.ok("auth/permissions", username="ann", collection="notes")
    assert (await ann.send("POST", url, wire.request("ping"), headers=session)).status == 404


async def test_a_task_awaiting_confirmation_is_lost_when_its_permissions_change(start):
    switches = {"mcp_tasks": True, "mcp_confirm_destructive": True, "mcp_toolsets": "all"}
    admin = await log_in(await start(**AUTH, **switches))
    ann, url = await register(admin), f"{admin.mcp_url}/mcp"

    async def in_a_new_session(method, **params):
        opened = await ann.send("POST", url, wire.initialize(capabilities={"elicitation": {}}))
        session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
        return (await ann.send("POST", url, wire.request(method, params), headers=session)).json

    await admin.ok("auth/permissions", username="ann", collection="*", admin=True)
    restore = wire.tool("restore_backup", **{"from": (await admin.tool("create_backup"))["name"]})
    task = (await in_a_new_session("tools/call", **restore, task={}))["result"]["task"]
    await eventually(
        lambda: in_a_new_session("tasks/get", taskId=task["taskId"]),
        lambda response: response["result"]["status"] == "input_required",
    )

    await admin.ok("auth/permissions", username="ann", collection="*", read=True)
    for method in ("tasks/get", "tasks/result"):
        response = await in_a_new_session(method, taskId=task["taskId"])
        assert "unknown task" in response["error"]["message"]


async def test_a_stream_ends_with_its_token(start, monkeypatch):
    admin = await log_in(await start(**AUTH, mcp_subscriptions=True, auth_jwt_expiry="1h"))
    issued_at = jwt.decode(admin.headers["Authorization"].split()[1], SECRET, ["HS256"])["iat"]
    monkeypatch.setattr("mddbd.http.auth.time", SimpleNamespace(time=lambda: issued_at + 3599))
    async with admin.subscribed([NOTES]) as events:
        with pytest.raises(aiohttp.ClientError):
            await events.next()


async def test_a_delayed_body_does_not_bypass_a_revocation(owner_admin):
    key, body = (await owner_admin.ok("mcp/keys", name="ci"))["key"], json.dumps(A).encode()
    reader, writer = await asyncio.open_connection("127.0.0.1", owner_admin.rest_url.split(":")[2])
    head = f"POST /v1/add HTTP/1.1\r\nHost: a\r\nX-API-Key: {key}\r\nContent-Length: {len(body)}"
    writer.write(head.encode() + b"\r\n\r\n" + body[:1])
    await owner_admin.using(key).ok("auth/me")
    await owner_admin.rest("mcp/keys", {"key": key}, method="DELETE")
    assert await asyncio.wait_for(reader.read(), TIMEOUT) == b""
    writer.close()


async def test_failed_logins_are_throttled_alike_for_real_and_unknown_names(admin):
    for username in ("admin", "nobody"):
        guess = {"username": username, "password": "a guess"}
        tries = range(passwords.MAX_FAILURES_PER_USER_AND_ADDRESS + 2)
        responses = await asyncio.gather(*(admin.rest("auth/login", guess) for _ in tries))
        assert (
            sorted(response.status for response in responses)
            == [401] * (len(tries) - 2) + [429] * 2
        )
    response = await admin.rest("auth/login", {"username": "admin", "password": PASSWORD})
    assert 0 < response.json["retryAfter"] == int(response.headers["Retry-After"])
    await register(admin)


async def test_the_throttle_expires_and_a_success_is_not_counted():
    now = 0
    hasher = passwords.Passwords(lambda: now)
    hashed = await hasher.hash("caf\u00e9 au lait")
    for _ in range(passwords.MAX_FAILURES_PER_USER_AND_ADDRESS - 1):
        assert not await hasher.verify("a guess", hashed, "ann", "here")
    assert await hasher.verify("cafe\u0301 au lait", hashed, "ann", "here")
    assert not await hasher.verify("a guess", hashed, "ann", "here")
    with pytest.raises(passwords.RateLimited):
        await hasher.verify("caf\u00e9 au lait", hashed, "ann", "here")
    assert await hasher.verify("caf\u00e9 au lait", hashed, "ann", "there")
    now = passwords.WINDOW_SECONDS
    assert await hasher.verify("caf\u00e9 au lait", hashed, "ann", "here")
    hasher.close()


async def test_the_throttle_counts_an_ipv6_network_as_one_address():
    hasher = passwords.Passwords(lambda: 0)
    for host in range(passwords.MAX_FAILURES_PER_USER_AND_ADDRESS):
        assert not await hasher.verify("a guess", None, "ann", f"2001:db8::{host}")
    with pytest.raises(passwords.RateLimited):
        await hasher.verify("a guess", None, "ann", "2001:db8::ffff")
    hasher.close()


async def test_the_login_body_is_limited_since_it_needs_no_authentication(owner_admin):
    longest = {"username": "\U0001f41d" * 128, "password": "\U0001f41d" * 1024}
    assert await status(owner_admin, "auth/login", json.dumps(longest).encode()) == 401
    padded = json.dumps({"username": "admin", "password": PASSWORD}).encode() + b" " * 16_384
    for options in ({}, {"compress": "deflate"}):
        response = await owner_admin.using(None).rest("auth/login", padded, **options)
        assert (response.status, "16,384 bytes" in response.json["error"]) == (413, True)


async def test_the_admins_password_is_never_reset(start):
    await start(**AUTH)
    await log_in(await start(**AUTH | {"auth_admin_password": "another password"}))


async def test_with_auth_neither_port_takes_a_key_in_the_url(owner_admin):
    nobody, key = owner_admin.using(None), (await owner_admin.ok("mcp/keys", name="ci"))["key"]
    for url in (f"{nobody.rest_url}/v1/stats", f"{nobody.mcp_url}/mcp"):
        assert (await nobody.send("GET", url, params={"api_key": key})).status == 401


async def test_a_users_api_key_is_refused_when_only_mcp_keys_are_enabled(start, owner_admin):
    key = (await owner_admin.ok("auth/api-key", description="laptop"))["key"]
    client = (await start(mcp_api_key_enabled=True)).using(key)
    assert (await client.send("POST", f"{client.mcp_url}/mcp", wire.request("ping"))).status == 403


async def test_mcp_keys_alone_can_require_authentication_on_the_mcp_port(start):
    client = await start(mcp_api_key_enabled=True, mcp_api_keys="first:laptop, second")
    stored = (await client.ok("mcp/keys", name="ci"))["key"]
    url, ping = f"{client.mcp_url}/mcp", wire.request("ping")
    for secret, expected in {None: 401, "third": 403, "second": 200, stored: 200}.items():
        assert (await client.using(secret).send("POST", url, ping)).status == expected
    assert (await client.send("POST", url, ping, params={"api_key": "first"})).status == 200
    await client.using("first").tool("add_document", **A, content_md="")
    assert (await client.ok("changes"))["changes"][0]["author"] == "key:laptop"


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("auth/register", {"username": "admin", "password": PASSWORD}, "already exists"),
        ("auth/register", {"username": "key:ci", "password": PASSWORD}, "marks keys"),
        ("auth/register", {"username": "anonymous", "password": PASSWORD}, "no credential"),
        ("auth/register", {"username": "a\nb", "password": PASSWORD}, "printable"),
        ("auth/register", {"username": "ann", "password": "short"}, "8 to 1,024 characters"),
        ("auth/register", {"username": "a", "password": PASSWORD, "tenant": "t"}, "no tenants"),
        ("auth/permissions", {"username": "ann", "collection": "a", "read": True}, "no user 'ann'"),
        ("auth/groups", {"name": "team", "members": ["ann"]}, "no user 'ann'"),
        ("auth/api-key", {"expiresAt": 3600}, "expired already"),
        ("mcp/keys", {"name": "ci", "collections": []}, "collections is empty"),
    ],
)
async def test_bad_input_is_explained_and_changes_nothing(owner_admin, route, body, message):
    assert message in (await owner_admin.rest(route, body)).json["error"]
    assert await owner_admin.ok("auth/groups") == {"groups": []}
