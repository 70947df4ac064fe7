import pytest

from tests.support import wire

LISTS = {"allowed_hosts": "Docs.example:8080", "cors_origins": "https://app.example/"}


@pytest.mark.parametrize(
    ("host", "origin", "refused_by"),
    [
        ("localhost:8080", None, None),
        ("192.0.2.7:8080", None, None),
        ("[::1]:8080", None, None),
        ("mddbd:9000", "http://mddbd:9000", None),
        ("localhost:18080", "http://localhost:18080", None),
        ("localhost:9000", "http://localhost:8080", None),
        ("localhost:8080", "http://127.0.0.1:8080", None),
        ("mddbd:9000", "http://mddbd:3000", "MDDB_CORS_ORIGINS"),
        ("localhost:8080", "http://localhost:3000", "MDDB_CORS_ORIGINS"),
        ("localhost:8080", "http://localhost", "MDDB_CORS_ORIGINS"),
        ("localhost:19000", "http://localhost:8080", "MDDB_CORS_ORIGINS"),
        ("docs.example", "https://docs.example", None),
        ("localhost", "http://127.0.0.1:6274", "MDDB_CORS_ORIGINS"),
        ("localhost", "https://app.example", None),
        ("rebound.example", "http://rebound.example", "MDDB_ALLOWED_HOSTS"),
        ("localhost.rebound.example", None, "MDDB_ALLOWED_HOSTS"),
        ("rebound.example@localhost", None, "MDDB_ALLOWED_HOSTS"),
        ("[", None, "MDDB_ALLOWED_HOSTS"),
        ("localhost", "https://other.example", "MDDB_CORS_ORIGINS"),
        ("localhost", "http://app.example", "MDDB_CORS_ORIGINS"),
        ("localhost", "http://localhost.other.example", "MDDB_CORS_ORIGINS"),
        ("localhost", "http://192.0.2.7", "MDDB_CORS_ORIGINS"),
        ("docs.example", "https://notdocs.example", "MDDB_CORS_ORIGINS"),
        ("localhost", "null", "MDDB_CORS_ORIGINS"),
    ],
)
async def test_only_allowed_origins_and_hosts_reach_either_port(start, host, origin, refused_by):
    client = await start(**LISTS)
    headers = wire.without_nones({"Host": host, "Origin": origin})
    for url, body in (
        (f"{client.rest_url}/v1/search", {}),
        (f"{client.mcp_url}/mcp", wire.request("ping")),
    ):
        answer = await client.send("POST", url, body, headers=headers)
        allowed_origin = answer.headers.get("Access-Control-Allow-Origin")
        if refused_by:
            assert (answer.status, allowed_origin) == (403, None)
            assert refused_by in answer.json["error"]
        else:
            assert (answer.status, allowed_origin) == (200, origin)


async def test_an_allowed_origin_passes_its_cors_preflight(start):
    client = await start(**LISTS)
    headers = {"Origin": "https://app.example", "Access-Control-Request-Headers": "mcp-method"}
    answer = await client.send("OPTIONS", f"{client.mcp_url}/mcp", headers=headers)
    assert (answer.status, answer.headers["Access-Control-Allow-Headers"]) == (204, "mcp-method")


async def test_a_token_admits_only_the_console_to_an_mcp_port_published_elsewhere(start):
    published = {"http_addr": ":8080", "mcp_addr": ":9000"} | LISTS
    first, second = await start(**published), await start(**published)
    console, neighbour = "http://localhost:18080", "http://localhost:8080"

    async def ask_for_token(origin):
        headers = {"Host": "localhost:18080", "Origin": origin}
        return await first.send("POST", f"{first.rest_url}/console/origin-token", headers=headers)

    async def statuses(origin, token):
        url = f"{second.mcp_url}/mcp?origin_token={token}"
        headers = {"Host": "localhost:9000", "Origin": origin}
        preflight = await second.send("OPTIONS", url, headers=headers)
        call = await second.send("POST", url, wire.request("ping"), headers=headers)
        return preflight.status, call.status

    token = (await ask_for_token(console)).json["token"]
    assert await statuses(console, token) == (204, 200)
    for origin, given in ((neighbour, token), (neighbour, ""), (console, "é"), (console, "0" * 64)):
        assert await statuses(origin, given) == (403, 403)
    for origin in (neighbour, "https://app.example"):
        assert (await ask_for_token(origin)).status == 403


@pytest.mark.parametrize(("site", "status"), [("same-origin", 200), ("same-site", 403)])
async def test_sec_fetch_site_admits_a_page_behind_a_proxy_that_rewrites_host(client, site, status):
    headers = {"Origin": "https://docs.example:8443", "Sec-Fetch-Site": site}
    assert (await client.rest("search", {}, headers=headers)).status == status
