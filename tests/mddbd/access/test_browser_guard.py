import pytest

from tests.mcp_endpoint import wire

LISTS = {"allowed_hosts": "Docs.example:8080", "cors_origins": "https://app.example/"}


@pytest.mark.parametrize(
    ("host", "origin", "refused_by"),
    [
        ("localhost:8080", None, None),
        ("192.0.2.7:8080", None, None),
        ("[::1]:8080", None, None),
        ("mddbd:9000", "http://mddbd:3000", None),
        ("docs.example", "https://docs.example", None),
        ("localhost", "http://127.0.0.1:6274", None),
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
async def test_only_invited_pages_reach_either_port(start, host, origin, refused_by):
    client = await start(**LISTS)
    headers = wire.without_nones({"Host": host, "Origin": origin})
    for url, body in (
        (f"{client.rest_url}/v1/search", {}),
        (f"{client.mcp_url}/mcp", wire.request("ping")),
    ):
        answer = await client.send("POST", url, body, headers=headers)
        invited = answer.headers.get("Access-Control-Allow-Origin")
        if refused_by:
            assert (answer.status, invited) == (403, None)
            assert refused_by in answer.json["error"]
        else:
            assert (answer.status, invited) == (200, origin)


async def test_an_invited_page_passes_its_preflight(start):
    client = await start(**LISTS)
    headers = {"Origin": "https://app.example", "Access-Control-Request-Headers": "mcp-method"}
    answer = await client.send("OPTIONS", f"{client.mcp_url}/mcp", headers=headers)
    assert (answer.status, answer.headers["Access-Control-Allow-Headers"]) == (204, "mcp-method")
