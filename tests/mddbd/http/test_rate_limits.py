import time

import pytest

from storage.auth.rate_limit import FixedWindowCounter, client_network
from tests.support import wire
from tests.support.accounts import AUTH, log_in, register


def limited(prefix, requests, burst=0, by="ip"):
    values = {"enabled": True, "requests": requests, "burst": burst, "window": "1h", "by": by}
    return {f"{prefix}_{name}": value for name, value in values.items()}


async def ping(client, **headers):
    return await client.send("POST", f"{client.mcp_url}/mcp", wire.request("ping"), headers=headers)


@pytest.mark.parametrize(
    ("proxies", "statuses"),
    [
        ("127.0.0.1,10.0.0.0/8", [200, 200, 429, 429, 429, 200, 200, 429]),
        ("10.0.0.0/8", [200] + [429] * 7),
    ],
)
async def test_only_a_trusted_proxy_names_the_client(start, proxies, statuses):
    client = await start(**limited("mcp_rate_limit", 1), trusted_proxies=proxies)
    forwarded = [
        "192.0.2.1",
        "192.0.2.2",
        "192.0.2.9, 192.0.2.1",
        "192.0.2.9, 192.0.2.1:4711, 10.1.2.3",
        "::ffff:192.0.2.2",
        "[2001:db8::1]:4711",
        "192.0.2.9, unknown",
        "",
    ]
    responses = [await ping(client, **{"X-Forwarded-For": hops}) for hops in forwarded]
    assert [response.status for response in responses] == statuses
    assert responses[0].headers["X-RateLimit-Remaining"] == "0"


async def test_rest_counts_down_and_then_refuses_whatever_a_header_claims(start):
    client = await start(**limited("rate_limit", 2, burst=1))
    responses = [
        await client.rest("stats", headers={"X-Forwarded-For": f"192.0.2.{n}"}) for n in range(4)
    ]
    assert [response.status for response in responses] == [200, 200, 200, 429]
    assert [response.headers["X-RateLimit-Remaining"] for response in responses] == [
        "2",
        "1",
        "0",
        "0",
    ]
    headers, body = responses[-1].headers, responses[-1].json
    assert (headers["X-RateLimit-Limit"], body["code"]) == ("2", "rate_limited")
    assert body["error"].startswith("rate limit exceeded")
    assert 0 < body["retryAfter"] == int(headers["Retry-After"]) <= 3600
    assert time.time() < int(headers["X-RateLimit-Reset"]) <= time.time() + 3601
    for path in ("health", "v1/health", "metrics"):
        assert (await client.send("GET", f"{client.rest_url}/{path}")).status == 200
    assert (await ping(client)).status == 200


@pytest.mark.parametrize("by", ["ip", "user"])
@pytest.mark.parametrize("path", ["v1/stats", "metrics", "nowhere"])
async def test_invalid_credentials_count_against_their_address(start, by, path):
    client = await start(**AUTH, **limited("rate_limit", 2, by=by))
    url = f"{client.rest_url}/{path}"
    statuses = [(await client.using(f"guess{n}").send("GET", url)).status for n in range(3)]
    assert statuses == [401, 401, 429]


async def test_each_user_has_a_quota_that_nobody_else_can_spend(start):
    client = await start(**AUTH, **limited("rate_limit", 3, by="user"))
    admin = await log_in(client)
    other = await register(admin, "other")
    assert [(await client.rest("stats")).status for _ in range(2)] == [401, 429]
    assert [(await admin.rest("stats")).status for _ in range(3)] == [200, 200, 429]
    assert (await other.rest("stats")).status == 200


async def test_mcp_counts_by_key_and_refuses_in_json_rpc(start):
    keys = {"mcp_api_key_enabled": True, "mcp_api_keys": "first,second"}
    client = await start(**keys, **limited("mcp_rate_limit", 1, by="api_key"))
    tried = ["first", "first", "second", "invented", "another"]
    responses = [await ping(client.using(key)) for key in tried]
    assert [response.status for response in responses] == [200, 429, 200, 403, 429]
    assert responses[1].json["error"]["code"] == -32429
    assert int(responses[1].headers["Retry-After"]) > 0


async def test_an_unverified_key_does_not_identify_a_client(start):
    client = await start(**limited("mcp_rate_limit", 1, by="api_key"))
    assert [(await ping(client.using(key))).status for key in "ab"] == [200, 429]


async def test_only_a_session_that_was_opened_has_a_quota(start):
    client = await start(**limited("mcp_rate_limit", 2, by="session"))
    opened = await client.send("POST", f"{client.mcp_url}/mcp", wire.initialize())
    tried = ["invented", "another", *[opened.headers["Mcp-Session-Id"]] * 3]
    statuses = [(await ping(client, **{"Mcp-Session-Id": session})).status for session in tried]
    assert statuses == [404, 429, 200, 200, 429]


def test_a_window_ends_and_a_new_one_begins():
    times = iter([0, 59, 60])
    windows = FixedWindowCounter(60, 10, clock=lambda: next(times))
    assert [windows.increment("a") for _ in range(3)] == [(1, 60), (2, 1), (1, 60)]


def test_windows_are_bounded():
    windows = FixedWindowCounter(60, max_keys=10)
    for client in range(100):
        windows.increment(client)
    assert (len(windows), windows.increment(99)[0]) == (10, 2)


def test_an_ipv6_network_is_one_client():
    assert (
        client_network("2001:db8::1")
        == client_network("2001:db8::2:3")
        != client_network("2001:db8:1::1")
    )
    assert client_network("fe80::1%eth0") == client_network("fe80::2")
    assert client_network("192.0.2.1") != client_network("192.0.2.2")
