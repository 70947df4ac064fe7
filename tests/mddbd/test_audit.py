"""The audit log: every operation on every transport is in it, and no text or secret is."""

import json
from dataclasses import replace

import pytest

from config.settings import Settings
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import Access, Caller
from mddbd.operations.registry import OPERATIONS
from mddbd.rest.routes import ROUTES
from mddbd.tools.toolsets import BUILTIN_TOOLS
from storage.auth.permissions import ANONYMOUS
from storage.errors import Unauthorized
from tests.support import wire
from tests.support.access_databases import SETTINGS, clone_database
from tests.support.accounts import AUTH, PASSWORD, log_in, register
from tests.support.client import ToolFailed, restore
from tests.support.samples import COLLECTION, STORED_ONLY, sample, send
from tests.support.storage import query

ONLY_IF_REFUSED = {"get_health", "require_sign_in", "inspect_server"}
WITHOUT_ACTOR = {"login", "fetch_repositories"}
ENDS_ACCESS = {"change_password", "logout"}
NOTES = {"collection": "notes"}


async def events(admin, **filters):
    response = await admin.rest("audit", params={"limit": 200} | filters)
    assert response.status == 200, response.json
    return response.json["events"]


def fields(found, *names):
    return [tuple(event.get(name) for name in names) for event in found]


@pytest.fixture
async def admin(start):
    return await log_in(await start(**AUTH, mcp_toolsets="all"))


@pytest.fixture
async def samples(access_databases, start, tmp_path):
    """An admin of the sample data, and another credential with which to read the log."""
    path = await clone_database(access_databases.full, tmp_path)
    client = (await start(path=path, **SETTINGS)).using(access_databases.keys["admin"])
    return client, client.using((await client.ok("auth/api-key", description="log"))["key"])


async def assert_recorded(auditor, operation, request, transport, since):
    """Assert that the log has the call, and return the time of its newest event."""
    found = await events(auditor, fromNanos=since + 1)
    own = [
        event
        for event in found
        if operation.name in (event.get("operation"), event["action"].removeprefix("auth."))
    ]
    if operation.name not in ONLY_IF_REFUSED:
        assert own, operation.name
        assert (own[0]["transport"], own[0]["ip"]) == (transport, "127.0.0.1"), operation.name
        assert own[0].get("actor") or operation.name in WITHOUT_ACTOR, operation.name
        if "collection" in request and operation.name != "list_audit_events":
            assert COLLECTION in [event.get("collection") for event in own], operation.name
            if "key" in request:
                assert request["key"] in [event.get("key") for event in own], operation.name
    text = json.dumps([{**event, "key": "", "hits": "", "resource": ""} for event in found])
    for secret in (STORED_ONLY, "swarm", PASSWORD, "battery staple", "mddb_live", "mcp_"):
        assert secret not in text.replace("mcp_keys", ""), operation.name
    return found[0]["ts"] if found else since


async def test_every_route_is_recorded(samples, access_databases):
    (client, auditor), since = samples, 0
    routes = {route.operation.name: route for route in ROUTES}
    del routes["fetch_repositories"]  # It needs a signature, and has its own test.
    for route in sorted(
        routes.values(), key=lambda r: (r.operation.name in ENDS_ACCESS, r.operation.writes)
    ):
        request = sample(route.operation, access_databases.own_values)
        if route.operation.name in ENDS_ACCESS:
            client = await log_in(client, "reader" if "logout" in route.path else "admin")
        await send(client, route, request)
        since = await assert_recorded(auditor, route.operation, request, "rest", since)


async def test_every_tool_is_recorded(samples, access_databases):
    (client, auditor), since = samples, 0
    for tool in sorted(BUILTIN_TOOLS, key=lambda tool: tool.operation.writes):
        request = sample(tool.operation, access_databases.own_values)
        await client.rpc("tools/call", **wire.tool(tool.name, **request))
        since = await assert_recorded(auditor, tool.operation, request, "mcp", since)


async def test_the_refusal_of_every_operation_is_recorded(tmp_path):
    guarded = [each for each in OPERATIONS.values() if each.access is not Access.ANYONE]
    async with SharedDatabase.open(Settings(path=tmp_path / "a.db")) as database:
        for operation in guarded:
            request = operation.request_type.model_construct()
            with pytest.raises(Unauthorized):
                await database.call(operation, request, Caller("rest", "wr", ANONYMOUS))
    rows = query(tmp_path / "a.db", "SELECT action, error FROM audit_events ORDER BY at")
    assert [(action.partition(".")[2], error) for action, error in rows] == [
        (operation.name, "unauthorized") for operation in guarded
    ]


@pytest.mark.parametrize("is_guest", [False, True])
async def test_an_event_names_the_user_the_client_and_the_document(start, is_guest):
    if is_guest:
        await start()  # The owner itself has no authentication.
    admin = await log_in(await start(**AUTH))
    ann = await register(admin, read=True, write=True)
    made = await ann.ok("auth/api-key", description="agent")
    agent = ann.using(made["key"])
    agent = replace(agent, headers=agent.headers | {"User-Agent": "Scribe/2"})
    await agent.add("plans/a.md", "# Merger")
    await agent.tool("get_document", **NOTES, key="Merger")
    await agent.rpc("resources/read", uri="mddb://notes/plans/a.md")
    await agent.ok("fts", query="merger")
    await agent.rest("export", NOTES)

    found = await events(admin, key="plans/a.md")
    assert fields(reversed(found), "action", "transport") == [
        ("write./v1/add", "rest"),
        ("read.get_documents", "mcp"),
        ("read.get_document", "mcp"),
        ("search.full_text_search", "rest"),
        ("read.export_documents", "rest"),
    ]
    assert set(fields(found, "actor", "client", "userAgent", "collection", "result")) == {
        ("ann", f"api-key:{made['keyHash'][:8]}", "Scribe/2", "notes", "ok")
    }
    assert "erger" not in json.dumps(await events(admin))


async def test_a_document_that_is_read_as_an_embed_is_recorded(admin):
    for key, text in {"c.md": "Inner", "b.md": "![[c]]", "a.md": "![[b]]"}.items():
        await admin.add(key, text)
    await admin.ok("get", **NOTES, key="a.md", expandEmbeds=True)
    found = await events(admin, action="read.get_documents")
    assert fields(found, "key") == [("c.md",), ("b.md",), ("a.md",)]


async def test_documents_in_groups_messages_and_diffs_are_recorded(admin):
    for key in ("a.md", "b.md"):
        await admin.add(key, "Twin")
    await admin.ok("find-duplicates", **NOTES, includeContent=True)
    await (await register(admin, read=True, propose=True)).add("a.md", "Other")
    for diffs in ("false", "true"):
        await admin.ok(f"proposals?diffs={diffs}")
    session = {"sessionId": (await admin.ok("memory/session", userId="ann"))["sessionId"]}
    await admin.ok("memory/message", **session, role="user", content="Hello")
    [message] = (await admin.ok("memory/history", **session))["messages"]

    found = await events(admin, action="find_duplicates,list_proposals,get_memory_history")
    assert fields(found, "collection", "key", "hits") == [
        ("memory_messages", message["key"], None),
        ("notes", "a.md", None),
        (None, None, None),
        ("notes", None, ["a.md", "b.md"]),
    ]


async def test_a_url_in_place_of_a_key_loses_its_secrets(admin):
    await admin.rest("get", NOTES | {"key": "https://ann:horse@example.org/a?token=horse#horse"})
    assert fields(await events(admin, **NOTES), "key") == [("https://example.org/a",)]


async def test_a_write_over_rest_has_mddbs_name_for_it(admin):
    await admin.add()
    await admin.ok("synonyms", **NOTES, term="a", synonyms=["b"])
    await admin.rest("synonyms", NOTES | {"term": "a"}, method="DELETE")
    for path, names in {
        "/v1/add": ["add_document"],
        "/v1/synonyms": ["delete_synonym", "add_synonym"],
        "/v1/delete": [],
    }.items():
        found = await events(admin, action=f"write.{path}")
        assert fields(found, "action", "operation") == [(f"write.{path}", name) for name in names]


async def test_an_upload_names_its_client_and_a_scrape_of_metrics_is_no_event(admin):
    made = await admin.ok("auth/api-key", description="agent")
    await admin.using(made["key"]).rest("backups/new.db", b"text", method="PUT")
    assert (await admin.send("GET", f"{admin.rest_url}/metrics")).status == 200
    assert fields(await events(admin, limit=1), "action", "client", "error") == [
        ("backup.upload_backup", f"api-key:{made['keyHash'][:8]}", "invalid_request")
    ]


async def test_a_proposal_is_not_a_write_until_it_is_accepted(admin):
    proposal = (await (await register(admin, read=True, propose=True)).add())["proposal"]
    await admin.ok("proposals/accept", id=proposal)
    assert fields(await events(admin, key="a.md"), "action", "actor", "detail") == [
        ("write./v1/proposals/accept", "admin", f'id="{proposal}"'),
        ("propose.add_document", "ann", f'proposal="{proposal}"'),
    ]


async def test_a_write_of_many_documents_names_each(admin):
    keys = [f"{number}.md" for number in range(120)]
    documents = [{"key": key, "contentMd": "[old](hub.md)"} for key in keys]
    await admin.ok("add-batch", **NOTES, documents=[*documents, {"key": "hub.md"}])
    await admin.ok("replace", **NOTES, find="old", text="new")
    await admin.ok("move", **NOTES, key="hub.md", newKey="centre.md")
    await admin.ok("ingest", **NOTES, documents=[{"url": "https://example.org/page.html"}])
    for action, expected in {
        "add_batch": [*keys, "hub.md"],
        "replace_text": keys,
        "move_document": [*keys, "hub.md", "centre.md"],
        "ingest_documents": ["page"],
    }.items():
        found = await events(admin, action=f"write.{action}")
        assert sorted(event["key"] for event in found) == sorted(expected), action


async def test_sign_ins_and_refusals_hold_no_mistyped_secret(admin):
    ann, nobody = await register(admin), admin.using(None)
    await nobody.rest("auth/login", {"username": "ann", "password": "wrong horse"})
    await nobody.rest("auth/login", {"username": PASSWORD, "password": "ann"})
    await ann.rest("get", NOTES | {"key": "a.md"})
    await nobody.rest("stats")
    await admin.using("a.horse.c").rest("stats")
    await admin.using("horse").rpc("tools/list")
    await nobody.rest(f"auth/users/{PASSWORD}", method="DELETE")
    assert fields(await events(admin, result="fail"), "action", "actor", "error", "key") == [
        *(
            (f"auth.{kind}", None, "unauthorized", None)
            for kind in ("missing", "apikey", "jwt", "missing")
        ),
        ("read.get_documents", "ann", "forbidden", "a.md"),
        ("auth.login", None, "unauthorized", None),
        ("auth.login", "ann", "unauthorized", None),
    ]
    signed_in = await events(admin, action="auth.login", result="ok")
    assert fields(signed_in, "actor") == [("ann",), ("admin",)]
    assert "horse" not in json.dumps(await events(admin))


async def test_a_git_webhook_is_recorded_whether_or_not_it_is_signed(start):
    admin = await log_in(await start(**AUTH, git_webhook_secret=(secret := "w" * 32)))
    for token in (secret, "wrong"):
        await admin.using(None).rest("git/webhook", {}, headers={"X-Gitlab-Token": token})
    assert fields(await events(admin, limit=2), "action", "error") == [
        ("auth.request", "unauthorized"),
        ("read.fetch_repositories", None),
    ]


async def test_a_refused_tool_that_would_ask_for_confirmation_is_recorded(start):
    admin = await log_in(await start(**AUTH, mcp_toolsets="all", mcp_confirm_destructive=True))
    with pytest.raises(ToolFailed, match="forbidden"):
        await (await register(admin, read=True)).tool("delete_collection", **NOTES)
    assert fields(await events(admin, error="forbidden"), "action") == [
        ("write.delete_collection",)
    ]


async def test_changes_to_accounts_say_what_changed_and_are_saved_at_once(admin, tmp_path):
    await register(admin, read=True)
    made = await admin.ok("mcp/keys", name="agent", collections=["notes"])
    await admin.rest("mcp/keys", {"key": made["key"]}, method="DELETE")
    sql = "SELECT action, actor, collection, detail FROM audit_events WHERE action LIKE 'acc%'"
    fingerprint = f'fingerprint="{made["fingerprint"]}"'
    assert query(tmp_path / "test.db", f"{sql} ORDER BY at") == [
        ("account.ensure_admin", "", "", 'username="admin"'),
        ("account.register", "admin", "", 'username="ann"'),
        ("account.grant_to_user", "admin", "notes", 'username="ann" read=true'),
        ("account.create_key", "admin", "", f'name="agent" collections=["notes"] {fingerprint}'),
        ("account.delete_key", "admin", "", fingerprint),
    ]


async def test_pages_and_times(admin):
    for number in range(5):
        await admin.add(f"{number}.md")
    written, seen, cursor = await events(admin, action="write"), [], ""
    while cursor is not None:
        params = {"action": "write", "limit": 2, "cursor": cursor}
        page = (await admin.rest("audit", params=params)).json
        assert (page["count"], page["dropped"]) == (len(page["events"]), 0)
        seen, cursor = seen + page["events"], page.get("nextCursor")
    assert (seen, len(seen)) == (written, 5)
    span = {"fromNanos": written[3]["ts"], "toNanos": written[1]["ts"]}
    assert await events(admin, **span, **NOTES) == written[1:4]
    assert await events(admin, **{"from": "1h", "to": "2999-01-01T00:00:00Z"}, **NOTES) == written
    assert await events(admin, to="2020-01-01T00:00:00+01:00") == []
    for bad in ({"from": "soon"}, {"cursor": "9" * 19 + "-1-1"}, {"result": "maybe"}):
        assert (await admin.rest("audit", params=bad)).status == 400


async def test_the_log_outlives_a_restore_and_a_restart_and_grows_in_read_mode(start, admin):
    await admin.ok("backup", to="early.db")
    await admin.add("late.md")
    await restore(admin, "early.db", accounts=True)
    await admin.rest("get", NOTES | {"key": "late.md"})
    await admin.stop()
    admin = await log_in(await start(**AUTH, mode="read"))
    await admin.rest("delete", NOTES | {"key": "late.md"})
    assert fields(await events(admin, key="late.md"), "error") == [
        ("read_only",),
        ("not_found",),
        (None,),
    ]
    [event] = await events(admin, action="backup.restore_backup")
    assert (event["actor"], 'from="early.db"' in event["detail"]) == ("admin", True)


@pytest.mark.parametrize("settings", [{}, AUTH | {"audit_enabled": False}])
async def test_it_is_off_without_authentication_or_when_turned_off(start, settings, tmp_path):
    client = await start(**settings)
    client = await log_in(client) if settings else client
    await client.add()
    response = await client.rest("audit")
    assert (response.status, response.json["error"]) == (404, "audit disabled")
    await client.stop()
    assert query(tmp_path / "test.db", "SELECT * FROM audit_events") == []


async def test_it_can_be_turned_on_without_authentication(start):
    client = await start(audit_enabled=True)
    await client.rest("get", NOTES | {"key": "a.md"}, headers={"X-Client-Name": "Scribe"})
    assert fields(await events(client, client="Scribe"), "actor", "key") == [(None, "a.md")]


async def test_polling_is_recorded_once_an_hour_for_each_caller(clock, admin):
    ann = await register(admin, read=True)
    for seconds in (0, 0, 0, 3600):
        clock[0] += seconds
        for route in ("stats", "vector-stats", "proposals?diffs=false&limit=1"):
            await admin.ok(route)
            await ann.ok(route)
        await ann.rest("health/causes")
    for action in ("get_stats", "vector_stats", "list_proposals"):
        assert fields(await events(admin, action=action), "actor") == [("ann",), ("admin",)] * 2
    assert len(await events(admin, action="get_health_causes", error="forbidden")) == 4


async def test_keys_of_one_name_are_told_apart(admin):
    keys = [await admin.ok("mcp/keys", name="bot") for _ in range(2)]
    assert ["warnings" in key for key in keys] == [False, True]
    for key in keys:
        await admin.using(key["key"]).add()
    found = await events(admin, actor="key:bot")
    assert fields(reversed(found), "client") == [(f"api-key:{k['fingerprint']}",) for k in keys]


async def test_turning_backups_off_is_recorded_with_its_values(admin):
    await admin.rest("backup-schedule", {"intervalSeconds": 0, "keep": 1}, method="PUT")
    [event] = await events(admin, action="set_backup_schedule")
    assert event["detail"] == "intervalSeconds=0.0 keep=1"
