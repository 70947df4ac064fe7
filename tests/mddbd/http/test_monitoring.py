import asyncio

import pytest

from mddbd.http.monitoring import MAX_CLIENTS, McpClient, RecentClients
from mddbd.rest import status
from storage.fulltext.indexer.indexer import TextIndexer
from storage.fulltext.types import IndexStatus
from storage.store import Store
from tests.support import wire
from tests.support.accounts import AUTH, log_in, register
from tests.support.http import scrape
from tests.support.storage import tamper


async def call(client, method, params=None, meta=None):
    message = wire.stateless(method, params, meta=meta)
    url = f"{client.mcp_url}/mcp"
    return await client.send("POST", url, message, headers=wire.mirrored_headers(message))


async def test_requests_and_the_database_are_measured(either_client):
    await either_client.add(collection='say "hi"\n')
    await either_client.rest("get", {"collection": "notes", "key": "absent.md"})
    samples = await scrape(either_client)
    assert samples["mddb_http_requests_total", "POST", "/v1/add", "200"] == 1
    assert samples["mddb_http_requests_total", "POST", "/v1/get", "404"] == 1
    assert samples["mddb_http_request_duration_seconds_count", "POST", "/v1/add"] == 1
    assert samples["mddb_documents_total", 'say "hi"\n'] == 1
    assert samples["mddb_database_size_bytes",] > 0
    assert (samples["mddb_database_up",], samples["mddb_writes_failing",]) == (1, 0)


async def test_mcp_calls_are_counted_by_revision_method_and_tool(client):
    await client.tool("get_stats")
    await call(client, "tools/call", wire.tool("get_stats"))
    await call(client, "tools/call", wire.tool("get_document"))
    await client.send("POST", f"{client.mcp_url}/mcp", wire.initialize("2025-03-26"))
    samples = await scrape(client)
    assert {key[1:]: n for key, n in samples.items() if key[0] == "mddb_mcp_calls_total"} == {
        ("tools/call", "ok", wire.HANDSHAKE, "get_stats"): 1,
        ("tools/call", "ok", wire.STATELESS, "get_stats"): 1,
        ("tools/call", "tool_error", wire.STATELESS, "get_document"): 1,
        ("initialize", "ok", "2025-03-26", ""): 1,
    }
    assert samples["mddb_mcp_tool_duration_seconds_count", "get_stats"] == 2


async def test_no_metric_label_takes_client_input(start):
    admin = await log_in(await start(**AUTH))
    await admin.rest("invented")
    await admin.rest("auth/groups/invented")
    await admin.rest("stats", method="PROPFIND")
    await call(admin, "invented")
    await call(admin, "tools/call", wire.tool("invented"))
    samples = await scrape(admin)
    assert "invented" not in str(samples)
    assert samples["mddb_http_requests_total", "other", "other", "405"] == 1
    assert samples["mddb_http_requests_total", "GET", "/v1/auth/groups/{name}", "404"] == 1


async def test_public_metrics_name_no_collection(start):
    admin = await log_in(await start(**AUTH))
    await admin.add(collection="hidden")
    assert ("mddb_documents_total", "hidden") in await scrape(admin)
    samples = await scrape(await start(**AUTH, metrics_public=True))
    assert "hidden" not in str(samples)
    assert samples["mddb_database_up",] == 1


async def test_metrics_can_be_off(start):
    client = await start(metrics=False)
    assert (await client.send("GET", f"{client.rest_url}/metrics")).status == 404
    assert (await client.ok("config"))["metricsEnabled"] is False


async def test_an_operator_sees_who_still_uses_the_handshake(start):
    admin = await log_in(await start(**AUTH))
    url = f"{admin.mcp_url}/mcp"
    opened = await admin.send("POST", url, wire.initialize("2025-06-18"))
    session = {"Mcp-Session-Id": opened.headers["Mcp-Session-Id"]}
    await admin.send("POST", url, wire.request("ping"), headers=session)
    await call(admin, "tools/list", meta={wire.CLIENT_INFO: {"name": "new\n" + "x" * 999}})
    new, old = (await admin.ok("mcp/clients"))["clients"]
    assert (new["name"], new["revision"]) == ("new?" + "x" * 76, wire.STATELESS)
    assert (old["name"], old["version"], old["revision"]) == ("tester", "9", "2025-06-18")
    assert (new["usesHandshake"], old["usesHandshake"], old["requests"]) == (False, True, 2)
    assert (old["address"], old["principal"]) == ("127.0.0.1", "admin")


async def test_a_client_that_the_pin_refuses_is_listed(start):
    client = await start(mcp_protocol_version=wire.STATELESS)
    await client.send("POST", f"{client.mcp_url}/mcp", wire.initialize("2025-06-18"))
    await call(client, "tools/list")
    served, refused = (await client.ok("mcp/clients"))["clients"]
    assert (refused["name"], refused["revision"]) == ("tester", "2025-06-18")
    assert (served["refused"], refused["refused"]) == (False, True)


def test_only_the_latest_clients_are_kept():
    clients, regular = RecentClients(), McpClient(wire.HANDSHAKE, "x" * 99, "", "\udcff", "", "")
    for number in range(2 * MAX_CLIENTS):
        clients.record(regular._replace(name=str(number)))
        clients.record(regular)
    (latest, visits), *others = clients.latest_first()
    assert (latest.user_agent, visits.requests) == ("?", 2 * MAX_CLIENTS)
    assert len(others) == MAX_CLIENTS - 1


async def test_endpoints_are_those_available_to_the_caller(start):
    admin = await log_in(await start(**AUTH))
    everything = await admin.ok("endpoints")
    needs_auth = {route["path"]: route["requiresAuth"] for route in everything["http"]}
    assert (needs_auth["/v1/add"], needs_auth["/health"]) == (True, False)
    listed = (await admin.rpc("tools/list"))["result"]["tools"]
    assert [tool["name"] for tool in everything["mcp"]] == [tool["name"] for tool in listed]
    few = await (await register(admin, "other")).ok("endpoints")
    assert "add_document" not in [tool["name"] for tool in few["mcp"]]


async def test_system_info(client):
    info = await client.ok("system/info")
    assert info["numCPU"] >= 1
    assert info["memoryTotal"] > info.get("memoryUsed", 0)


@pytest.mark.parametrize(("sent", "is_kept"), [("a-1.B", True), ("a b", False), ("a" * 129, False)])
async def test_a_valid_request_id_is_echoed_and_an_invalid_one_is_replaced(client, sent, is_kept):
    for url in (f"{client.rest_url}/v1/stats", f"{client.mcp_url}/nowhere"):
        answer = await client.send("GET", url, headers={"X-Request-Id": sent})
        assert (answer.headers["X-Request-Id"] == sent) == is_kept


async def test_health_fails_when_the_database_cannot_be_read_and_names_no_path(
    either_client, tmp_path
):
    await tamper(tmp_path / "test.db", "ALTER TABLE store RENAME TO lost")
    answer, samples = await either_client.rest("health"), await scrape(either_client)
    await tamper(tmp_path / "test.db", "ALTER TABLE lost RENAME TO store")
    assert (answer.status, answer.json["status"]) == (503, "unhealthy")
    assert b"test.db" not in answer.body
    assert samples["mddb_database_up",] == 0
    assert (await either_client.ok("health"))["status"] == "healthy"


async def test_health_fails_when_the_database_does_not_answer(client, monkeypatch):
    monkeypatch.setattr(status, "HEALTH_TIMEOUT_SECONDS", 0.01)
    monkeypatch.setattr(Store, "size", lambda store: asyncio.Future())
    assert (await client.rest("health")).status == 503


async def test_health_says_that_the_index_is_being_built(client, monkeypatch):
    monkeypatch.setattr(TextIndexer, "status", IndexStatus(ready=False, documents=1, backlog=2))
    assert await client.ok("health") == {
        "status": "degraded",
        "mode": "wr",
        "problems": ["indexing"],
    }
