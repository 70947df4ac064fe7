import json
import re
import urllib.request
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.support import conformance, wire
from tests.support.fleet import get_health
from tests.support.waiting import TIMEOUT, eventually_sync

DEPLOY = Path(__file__).parents[2] / "deploy" / "replicas"


def served(daemon, secret=None):
    """Return how many MCP requests a daemon has served."""
    return sum(client["requests"] for client in daemon.rest("mcp/clients", secret)["clients"])


def test_three_round_robin_replicas_pass_the_stateless_scenarios(fleet, tmp_path):
    if reason := conformance.find_missing_requirement():
        pytest.skip(reason)
    replicas = fleet.start(1, 2, 3, **conformance.SETTINGS)

    report = conformance.judge(fleet.proxy().mcp_url, [wire.STATELESS], tmp_path / "results")

    assert report.failures == []
    assert report.scenarios >= 40
    counts = [served(replica) for replica in replicas]
    assert min(counts) > sum(counts) / 4


def test_the_compose_files_settings_and_proxy_keep_a_collection_together(fleet):
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    given = services["replica-1"]["environment"] | fleet.variables
    variables = {name: re.sub(r"\$\{.*\}", "s" * 32, value) for name, value in given.items()}
    proxy_address = services["proxy"]["networks"]["default"]["ipv4_address"]
    assert variables["MDDB_TRUSTED_PROXIES"] == proxy_address
    replicas = fleet.start(1, 2, **variables | {"MDDB_TRUSTED_PROXIES": "127.0.0.1"})
    proxy = fleet.proxy(DEPLOY / "haproxy.cfg")
    token = proxy.rest("auth/login", username="admin", password="s" * 32)["token"]
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def count(collection):
        message = wire.stateless("tools/call", wire.tool("get_meta_keys", collection=collection))
        headers = wire.mirrored_headers(message) | {"Mcp-Param-Collection": collection}
        headers |= {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
        request = urllib.request.Request(proxy.mcp_url, json.dumps(message).encode(), headers)
        with direct.open(request, timeout=TIMEOUT) as response:
            assert not json.load(response)["result"].get("isError")
        return [served(replica, token) for replica in replicas]

    assert sorted([count("notes") for _ in range(6)][-1]) == [0, 6]
    assert min([count(f"team-{n}") for n in range(12)][-1]) > 0

    def get(path, **headers):
        host = urlsplit(proxy.rest_url).netloc
        with closing(
            HTTPConnection(host, timeout=TIMEOUT, source_address=("127.0.0.2", 0))
        ) as http:
            http.request("GET", path, headers={"Authorization": f"Bearer {token}", **headers})
            return json.load(http.getresponse())

    get("/v1/checksum?collection=notes", **{"X-Forwarded-For": "192.0.2.1"})
    [event] = eventually_sync(lambda: get("/v1/audit?action=get_checksum")["events"])
    assert event["ip"] == "127.0.0.2"

    assert replicas[0].stop() == 0
    assert "WARNING" not in replicas[0].log.read_text()
    eventually_sync(lambda: get_health(proxy)["status"] == "healthy")
    del replicas[0]
    [[before], *_, [after]] = [count(f"team-{n}") for n in range(12)]
    assert after == before + 11
