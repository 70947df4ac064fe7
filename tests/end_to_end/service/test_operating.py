"""What an operator sees of a real process: its log, its health and its stop."""

import asyncio
import itertools
import json
import resource
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import aiohttp
import psutil
import pytest

from tests.support import wire
from tests.support.accounts import PASSWORD, log_in
from tests.support.client import Client
from tests.support.http import connected, half_sent, wait_for_in_flight
from tests.support.waiting import TIMEOUT, eventually

FAILING_PLUGIN = """
from mcp_endpoint import Tool

async def fail(arguments, context):
    raise RuntimeError(arguments["text"])

def register(server):
    schema = {"type": "object"}
    server.catalogue.add(Tool(name="fail", description="Fails.", input_schema=schema, handler=fail))
"""
FORGED = "one\n2026-01-01 ERROR forged\x1b[2J\u2028"


@pytest.fixture
async def serve(workspace):
    async with aiohttp.ClientSession() as session:

        def serve(**variables):
            daemon = workspace.serve(**variables)
            urls = daemon.rest_url.removesuffix("/v1"), daemon.mcp_url.removesuffix("/mcp")
            return daemon, Client(session, *urls)

        yield serve


async def fail_with(serve, workspace, **variables):
    workspace.write({"failing.py": FAILING_PLUGIN})
    daemon, client = serve(MDDB_MCP_PLUGINS="failing.py:register", **variables)
    client.headers["X-Request-Id"] = "trace-1"
    await client.rpc("tools/call", **wire.tool("fail", text=FORGED))
    await client.rest("no%0Awhere")
    await asyncio.to_thread(daemon.stop)
    return daemon.log.read_text().splitlines()


async def test_every_line_is_json_and_those_of_a_request_have_its_id(serve, workspace):
    variables = {"MDDB_LOG_FORMAT": "json", "MDDB_MCP_LOGGING_ENABLED": "1", "MDDB_UNKNOWN": "1"}
    warning, failure, request = map(json.loads, await fail_with(serve, workspace, **variables))
    assert (warning["level"], "request_id" in warning) == ("WARNING", False)
    assert (failure["request_id"], FORGED in failure["exception"]) == ("trace-1", True)
    expected = {"request_id": "trace-1", "path": "/mcp", "status": 200, "tool": "fail"}
    assert expected.items() <= request.items()


async def test_a_users_text_stays_on_one_line(serve, workspace):
    lines = await fail_with(serve, workspace, MDDB_LOG_REQUESTS="1", MDDB_LOG_LEVEL="error")
    assert r"  RuntimeError: one\n2026-01-01 ERROR forged\x1b[2J\u2028" in lines
    messages = [line for line in lines if not line.startswith("  ")]
    assert [line.endswith('request_id="trace-1"') for line in messages] == [True] * 3
    assert r'path="/v1/no\nwhere" status=404' in messages[-1]


@pytest.mark.parametrize("log_format", ["text", "json"])
async def test_no_secret_reaches_the_log(serve, log_format):
    daemon, client = serve(
        MDDB_LOG_FORMAT=log_format,
        MDDB_LOG_LEVEL="debug",
        MDDB_LOG_REQUESTS="true",
        MDDB_AUTH_ENABLED="true",
        MDDB_AUTH_JWT_SECRET="s" * 32,
        MDDB_AUTH_ADMIN_PASSWORD=PASSWORD,
        MDDB_MCP_API_KEY_ENABLED="true",
        MDDB_MCP_API_KEYS="opensesame:robot",
    )
    admin = await log_in(client)
    token = admin.headers["Authorization"].removeprefix("Bearer ")
    key = (await admin.ok("auth/api-key", description="for a test"))["key"]
    for secret in (key, token, "opensesame"):
        await admin.rest(f"nowhere/{secret}", headers={"X-Request-Id": secret})
    for secret in ("opensesame", "mistyped"):
        await client.send("POST", f"{client.mcp_url}/mcp?api_key={secret}", wire.request("ping"))
    for malformed in (
        "GET /mcp?key=mistyped HTTP/9\r\n\r\n",
        "GET /mcp HTTP/1.1\r\nX-API-Key: mistyped\x01\r\n\r\n",
        f"GET /mcp HTTP/1.1\r\nX-API-Key: mistyped{'x' * 40_000}\r\n\r\n",
        "POST /mcp HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\nmistyped\r\n",
        "mistyped\r\n\r\n",
    ):
        async with connected(client.mcp_url) as (reader, writer):
            writer.write(malformed.encode())
            await reader.readline()
    await asyncio.to_thread(daemon.stop)
    log = daemon.log.read_text()
    secrets = (key, token, PASSWORD, "$argon2", "opensesame", "mistyped")
    assert [secret for secret in secrets if secret in log] == []
    assert (log.count("it is malformed"), "key:robot" in log) == (5, True)


def test_stdio_logs_its_requests_when_asked(workspace):
    call = wire.as_bytes(wire.stateless("tools/call", wire.tool("get_stats"))) + b"\n"
    finished = workspace.run("stdio", stdin=call, MDDB_MCP_LOGGING_ENABLED="true")
    assert b'tool="get_stats" outcome="ok"' in finished.stderr


def test_commands_and_stdio_do_not_load_what_only_ports_need():
    script = (
        "import sys, mddbd.cli, mddbd.server.mcp; "
        "list(mddbd.cli.main.commands.values()); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"prometheus_client", "mddbd.rest.routes", "numpy"}.isdisjoint(loaded)


def test_a_daemon_does_not_load_what_only_users_and_folders_need():
    script = "import sys, mddbd.server.daemon, mddbd.database.local; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"jwt", "pathspec"}.isdisjoint(loaded)


@pytest.mark.skipif(sys.platform != "linux", reason="limits a running process, as only Linux can")
async def test_health_reports_failing_writes_until_one_succeeds(serve):
    daemon, client = serve()
    process, unlimited = psutil.Process(daemon.process.pid), resource.RLIM_INFINITY
    process.rlimit(resource.RLIMIT_FSIZE, (1_000_000, unlimited))
    write = {"collection": "notes", "key": "big.md", "contentMd": "word " * 400_000}
    assert (await client.rest("add", write)).status == 503
    assert await client.ok("health") == {
        "status": "degraded",
        "mode": "wr",
        "problems": ["writes_failing"],
    }
    process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    await client.add()
    assert (await client.ok("health"))["status"] == "healthy"


def test_the_health_command_fails_without_a_daemon_and_makes_no_file(workspace):
    finished = workspace.run("health")
    assert (finished.returncode, b"no mddbd answers" in finished.stderr) == (1, True)
    assert list(workspace.folder.iterdir()) == []


async def is_refused(url):
    try:
        async with connected(url):
            return False
    except ConnectionError:
        return True


async def test_shutdown_under_load_finishes_admitted_requests_and_admits_no_more(serve, workspace):
    daemon, client = serve(MDDB_MCP_SUBSCRIPTIONS="true", MDDB_SHUTDOWN_TIMEOUT="1m")
    numbers, acknowledged = itertools.count(), {"slow.md"}

    async def keep_writing(by_tool):
        with suppress(aiohttp.ClientConnectionError):
            while True:
                fields = {"collection": "notes", "key": f"{next(numbers)}.md"}
                call = wire.request(
                    "tools/call", wire.tool("add_document", **fields, content_md="x")
                )
                answer = await (
                    client.send("POST", daemon.mcp_url, call)
                    if by_tool
                    else client.rest("add", fields)
                )
                if answer.status != 200:
                    assert (answer.status, answer.headers["Retry-After"]) == (503, "1")
                    return
                acknowledged.add(fields["key"])

    async with (
        client.subscribed([]) as events,
        half_sent(f"{daemon.rest_url}/add", b'{"collection":"notes","key":"slow.md"}') as finish,
        connected(daemon.rest_url) as (probe_reader, probe),
    ):
        await wait_for_in_flight(client, "rest", 1)
        writers = asyncio.gather(*(keep_writing(n % 2) for n in range(32)))
        await eventually(lambda: len(acknowledged) > 200)
        daemon.process.terminate()
        await writers
        await eventually(lambda: is_refused(daemon.rest_url))
        probe.write(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert b" 503 " in await probe_reader.readuntil(b'"status":"stopping"')
        assert "200 OK" in await finish()
        while "result" not in await events.next():
            pass
        assert await asyncio.to_thread(daemon.process.wait, TIMEOUT) == 0
    assert daemon.log.read_text() == ""
    assert not (workspace.folder / "mddb.db-wal").exists()
    with closing(sqlite3.connect(workspace.folder / "mddb.db")) as database:
        assert {key for (key,) in database.execute("SELECT key FROM documents")} == acknowledged


async def test_a_request_that_never_ends_does_not_block_shutdown(serve):
    daemon, client = serve(MDDB_SHUTDOWN_TIMEOUT="100ms", MDDB_BODY_TIMEOUT="1h")
    async with half_sent(f"{daemon.rest_url}/add", b"{}"):
        await wait_for_in_flight(client, "rest", 1)
        assert await asyncio.to_thread(daemon.stop) == 0
    [line] = daemon.log.read_text().splitlines()
    assert "aborted after MDDB_SHUTDOWN_TIMEOUT: 1" in line
