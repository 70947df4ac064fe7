import json
import socket

import pytest

from tests.support import wire


def test_flags_take_one_dash_or_two_and_override_the_file(workspace):
    workspace.write({"mddb.yaml": "database: {path: file.db, mode: read}"})
    daemon = workspace.serve("-c", "mddb.yaml", "-db=flag.db", "--grpc-enabled", "false")
    config = daemon.rest("config")
    assert (config["databasePath"], config["mode"]) == ("flag.db", "read")
    assert daemon.log.read_text().count("--grpc-enabled") == 1


def test_sigterm_closes_the_database_and_ends_cleanly(workspace):
    daemon = workspace.serve()
    daemon.rest("add", collection="notes", key="a.md")
    assert daemon.stop() == 0
    assert daemon.log.read_text() == ""
    assert not {"mddb.db-wal", "mddb.db.sock"} & {p.name for p in workspace.folder.iterdir()}


@pytest.mark.parametrize(
    ("variables", "port"),
    [
        ({"MDDB_MCP_ADDR": ":0"}, "MCP"),
        ({"MDDB_HTTP_ADDR": "0.0.0.0:0", "MDDB_AUTH_ENABLED": ""}, "REST"),
        ({"MDDB_HTTP_ADDR": ":0", "MDDB_MCP_API_KEY_ENABLED": "true"}, "REST"),
    ],
)
def test_listening_beyond_loopback_without_authentication_is_refused(workspace, variables, port):
    finished = workspace.run(**variables)
    [error] = finished.stderr.decode().splitlines()
    assert finished.returncode != 0
    assert f"{port} would listen" in error
    assert "MDDB_AUTH_ENABLED=true" in error
    assert "MDDB_AUTH_ENABLED=false" in error
    assert not list(workspace.folder.iterdir())


def test_turning_authentication_off_explicitly_allows_any_address(workspace):
    daemon = workspace.serve(MDDB_MCP_ADDR=":0", MDDB_AUTH_ENABLED="false")
    assert "MCP listens on :0 without authentication" in daemon.log.read_text()


def test_mcp_keys_allow_any_address_for_the_mcp_port(workspace):
    daemon = workspace.serve(MDDB_MCP_ADDR=":0", MDDB_MCP_API_KEY_ENABLED="true")
    assert daemon.log.read_text() == ""


@pytest.mark.parametrize(
    ("variables", "says"),
    [
        ({"MDDB_MCP_PROTOCOL_VERSION": "2027-01-01"}, "'2026-07-28' or '2025-11-25'"),
        ({"MDDB_PATH": "notes.md"}, "not an mddbd database"),
        ({"MDDB_PATH": "notes.md/mddb.db"}, "cannot write in"),
        ({"MDDB_HTTP_ENABLED": "0", "MDDB_MCP_ENABLED": "0"}, "both off"),
    ],
)
def test_a_startup_error_is_one_clear_line(workspace, variables, says):
    workspace.write({"notes.md": "# Notes"})
    finished = workspace.run(**variables)
    [line] = finished.stderr.decode().splitlines()
    assert (finished.returncode, says in line) == (1, True)
    assert (workspace.folder / "notes.md").read_text() == "# Notes"


def test_a_port_in_use_is_named_and_no_file_is_made(workspace):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        finished = workspace.run(MDDB_MCP_PORT=port)
    assert finished.returncode == 1
    assert f"localhost:{port}: Address already in use" in finished.stderr.decode()
    assert list(workspace.folder.iterdir()) == []


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [(("stdio",), {}), (("--mcp-stdio=true",), {}), ((), {"MDDB_MCP_STDIO": "true"})],
)
def test_stdio_serves_both_eras_and_prints_only_protocol(workspace, arguments, variables):
    messages = [wire.initialize(), wire.stateless("tools/call", wire.tool("get_stats"), id=2)]
    lines = b"".join(wire.as_bytes(message) + b"\n" for message in messages)
    finished = workspace.run(*arguments, stdin=lines, MDDB_UNKNOWN="1", **variables)
    results = {
        response["id"]: response["result"]
        for response in map(json.loads, finished.stdout.splitlines())
    }
    assert results[1]["protocolVersion"] == wire.HANDSHAKE
    assert results[2]["resultType"] == "complete"
    assert finished.returncode == 0
