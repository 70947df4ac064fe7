"""What `mddbd connect` prints is read by a real parser, and then used by a real client."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from tests.support.processes import COMMAND
from tests.support.waiting import eventually

CLIENTS = ["claude-code", "claude-desktop", "cursor", "vscode", "codex"]
ODD = """-my "nötes" 🌱 'n' \\ $HOME `id` #1, a=b; *"""


def parsed(client, text):
    """Return the server's name and its configuration entry."""
    if client == "claude-code":
        script = b"claude() { printf '%s\\0' \"$@\"; }\n" + text
        words = subprocess.check_output(["sh"], input=script).decode().split("\0")[:-1]
        match words:
            case ["mcp", "add", "--scope", "user", "--transport", "http", name, url]:
                return name, {"type": "http", "url": url}
            case [*_, "--transport", "http", name, url, "--header", header]:
                return name, {"type": "http", "url": url, "headers": dict([header.split(": ")])}
            case ["mcp", "add", "--scope", "user", "--transport", "stdio", name, "--", run, *args]:
                return name, {"type": "stdio", "command": run, "args": args}
        pytest.fail(f"not a command of Claude Code: {words}")
    if client == "codex":
        servers = tomllib.loads(text.decode())["mcp_servers"]
    else:
        servers = json.loads(text)["servers" if client == "vscode" else "mcpServers"]
    [(name, entry)] = servers.items()
    return name, entry


@pytest.fixture
def home(workspace):
    workspace.write({"home/notes/boiler.md": "# Boiler", f"{ODD}/a.md": "# Boiler"})
    return workspace.folder / "home"


@pytest.fixture
def run(workspace, home):
    def run(*arguments, **variables):
        return workspace.run(*arguments, **{"HOME": str(home), "XDG_DATA_HOME": ""} | variables)

    return run


@pytest.fixture
def connect(run):
    def connect(client, *arguments, **variables):
        finished = run("connect", client, *arguments, **variables)
        assert finished.returncode == 0, finished.stderr
        return parsed(client, finished.stdout)

    return connect


def started(entry, folder):
    """Start the server as a client does: in another directory, and with a minimal PATH."""
    command, args = entry["command"], entry["args"]
    return Client(StdioServerParameters(command=command, args=args, cwd=folder, env={"PATH": ""}))


async def keys_found(agent):
    found = await agent.call_tool("full_text_search", {"query": "boiler"})
    return [hit["document"]["key"] for hit in found.structured_content["results"]]


@pytest.mark.parametrize("client", CLIENTS)
async def test_the_printed_command_serves_the_database(workspace, connect, home, client):
    database = f"{ODD}/.db/it.db"
    workspace.write({f"{ODD}/settings.yaml": "mcp: {toolsets: all}"})
    assert workspace.json("import", "home/notes", "--collection", "old", "--db", database)["added"]
    flags = ["--db", database, "--mode", "read", "--config", f"{ODD}/settings.yaml"]
    name, entry = connect(client, *flags, "--name", "my_notes-2")
    assert name == "my_notes-2"
    assert entry.get("type") == (None if client in ("claude-desktop", "codex") else "stdio")
    async with started(entry, home) as agent:
        assert await keys_found(agent) == ["boiler.md"]
        tools = {tool.name for tool in (await agent.list_tools()).tools}
    assert "autocomplete" in tools
    assert "add_document" not in tools


@pytest.mark.parametrize("client", CLIENTS)
def test_flags_carry_over_with_absolute_paths(workspace, connect, home, client):
    watches = ["--watch", "notes=~/notes", "--watch", f"-é x={ODD}", "--watch", "old="]
    name, entry = connect(client, *watches, "--db", "-a.db", "--lang", "de", "--write-back")
    assert (name, entry["command"]) == ("mddbd", COMMAND)
    assert entry["args"] == [
        "stdio",
        *("--db", f"{workspace.folder}/-a.db"),
        *("--watch", f"notes={home}/notes"),
        *("--watch", f"-é x={workspace.folder}/{ODD}"),
        *("--watch", "old="),
        *("--lang", "de"),
        "--write-back",
    ]


def test_settings_from_variables_and_the_file_carry_over_too(workspace, run):
    workspace.write({"s.yaml": "watch: {folders: {notes: home/notes}, writeBack: true}"})
    variables = {"MDDB_CONFIG": "s.yaml", "MDDB_PATH": "v.db", "MDDB_MCP_STATE_KEY": "s3cret" * 8}
    finished = run("--no-write-back", "connect", "codex", **variables)
    assert parsed("codex", finished.stdout)[1]["args"] == [
        "stdio",
        *("--config", f"{workspace.folder}/s.yaml"),
        *("--db", f"{workspace.folder}/v.db"),
        *("--watch", f"notes={workspace.folder}/home/notes"),
        "--no-write-back",
    ]
    assert b"MDDB_MCP_STATE_KEY" in finished.stderr
    assert b"s3cret" not in finished.stdout + finished.stderr


async def test_a_folder_gets_its_own_database_in_the_data_directory(workspace, connect, home):
    def database(entry):
        return Path(entry["args"][entry["args"].index("--db") + 1])

    files = set(workspace.folder.rglob("*"))
    name, entry = connect("claude-code", "--watch", "notes=~/notes")
    _, same = connect("codex", "--watch", "notes=home/../home/notes/", "--name", "other")
    _, another = connect("codex", "--watch", f"notes={ODD}")
    _, moved = connect("codex", "--watch", "notes=~/notes", XDG_DATA_HOME=f"{home}/data")
    assert name == "notes"
    assert database(entry) == database(same) != database(another)
    assert database(entry).parent == home / ".local/share/mddbd"
    assert database(moved).parent == home / "data/mddbd"
    assert set(workspace.folder.rglob("*")) == files
    async with started(entry, home) as agent:
        keys = await eventually(lambda: keys_found(agent))  # The first scan may still be going.
    assert keys == ["boiler.md"]
    assert database(entry).exists()


async def test_the_database_of_an_import_is_found_also_by_python_m(workspace, home):
    assert workspace.json("import", "home/notes", "--collection", "notes")["added"]
    workspace.write({"home/config/__init__.py": "raise ImportError('the project of the client')"})
    text = subprocess.check_output(
        [sys.executable, "-m", "mddbd", "connect", "cursor"],
        cwd=workspace.folder,
        env=workspace.environment(),
    )
    async with started(parsed("cursor", text)[1], home) as agent:
        assert await keys_found(agent) == ["boiler.md"]


async def test_the_printed_url_reaches_a_daemon(workspace, connect):
    daemon = workspace.serve()
    daemon.rest("add", collection="notes", key="a.md", contentMd="boiler")
    for client in set(CLIENTS) - {"claude-desktop"}:
        _, entry = connect(client, "--url", daemon.mcp_url)
        assert entry.get("type") == ("http" if client in ("claude-code", "vscode") else None)
        async with Client(entry["url"]) as agent:
            assert await keys_found(agent) == ["a.md"]


def test_a_bare_url_follows_the_settings_and_says_how_to_start_the_daemon(run, home):
    flags = ["--url", "--watch", "notes=~/notes"]
    finished = run("connect", "vscode", *flags, MDDB_MCP_ADDR=":9100", MDDB_MCP_PORT="")
    assert parsed("vscode", finished.stdout)[1]["url"] == "http://localhost:9100/mcp"
    assert f"--watch notes={home}/notes" in finished.stderr.decode()


def test_a_key_is_referred_to_in_each_clients_own_syntax(run, connect):
    url, variable = "https://docs.example.com/mcp", "MDDBD_MY_WIKI_API_KEY"
    flags = ["--url", url, "--auth", "key", "--name", "my-wiki"]
    assert connect("codex", *flags)[1] == {"url": url, "bearer_token_env_var": variable}
    references = {"claude-code": variable, "cursor": f"env:{variable}"}
    for client, reference in references.items():
        assert connect(client, *flags)[1]["headers"] == {
            "Authorization": f"Bearer ${{{reference}}}"
        }
    finished = run("connect", "vscode", *flags)
    assert b"start it as" not in finished.stderr  # That daemon is not this machine's.
    config = json.loads(finished.stdout)
    [prompt], header = config["inputs"], config["servers"]["my-wiki"]["headers"]["Authorization"]
    assert (prompt["password"], header) == (True, f"Bearer ${{input:{prompt['id']}}}")


def test_oauth_needs_only_the_public_url_and_a_sign_in(run):
    variables = {"MDDB_AUTH_ENABLED": "true", "MDDB_AUTH_JWT_SECRET": "f00d" * 8}
    variables["MDDB_PUBLIC_URL"] = "https://docs.example.com"
    codex = run("connect", "codex", "--url", **variables)
    assert parsed("codex", codex.stdout)[1] == {"url": "https://docs.example.com/mcp"}
    assert b"codex mcp login mddbd" in codex.stderr
    assert run("connect", "chatgpt", **variables).stdout == b"https://docs.example.com/mcp\n"


def test_a_bare_url_follows_tls_and_says_that_authentication_needs_a_key(run):
    variables = {"MDDB_TLS_ENABLED": "true", "MDDB_MCP_API_KEY_ENABLED": "true"}
    finished = run("connect", "vscode", "--url", MDDB_MCP_PORT="9100", **variables)
    assert parsed("vscode", finished.stdout)[1]["url"] == "https://localhost:9100/mcp"
    assert b"mddbd keys create" in finished.stderr


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"MDDB_MCP_ADDR": "unix:mcp.sock"}, "no URL can name unix:mcp.sock"),
        ({"MDDB_MCP_ENABLED": "false"}, "MDDB_MCP_ENABLED is off"),
    ],
)
def test_a_bare_url_needs_a_port(run, variables, message):
    finished = run("connect", "vscode", "--url", MDDB_MCP_PORT="9100", **variables)
    assert (finished.returncode, finished.stdout) == (1, b"")
    assert message in finished.stderr.decode()


def test_json_holds_the_same_text_and_instructions(workspace, run):
    plain = run("connect", "codex", "--db", "new.db")
    result = workspace.json("connect", "codex", "--db", "new.db")
    assert result.pop("text") + "\n" == plain.stdout.decode()
    assert result.pop("instructions") in plain.stderr.decode()
    database = f"{workspace.folder}/new.db"
    assert result == {"client": "codex", "name": "mddbd", "format": "toml", "database": database}
    assert b"~/.codex/config.toml" in plain.stderr
    assert b"an empty one" in plain.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["claude"], "'claude-code', 'claude-desktop'"),
        (["cursor"], "name a folder with --watch"),
        (["cursor", "--watch", "notes=~/nots"], "there is no folder"),
        (["cursor", "--db", "home"], "is a folder"),
        (["cursor", "--db", "${HOME}.db"], "would read a variable"),
        (["codex", "--db", os.fsdecode(b"\xff.db")], "is not UTF-8"),
        (["claude-code", "--db", "\x1b[2J.db"], "control character"),
        (["claude-code", "--db", "a.db", "--name", "-s"], "cannot be named"),
        (["codex", "--db", "a.db", "--name", "a.b]"], "cannot be named"),
        (["claude-desktop", "--url", "http://localhost:9000/mcp"], "takes a command, and no URL"),
        (["codex", "--url", "localhost:9000"], "is not a URL"),
        (["claude-ai", "--url", "https://localhost:9000/mcp"], "needs a public HTTPS URL"),
        (["chatgpt", "--url", "https://docs.example.com/mcp", "--auth", "key"], "Use OAuth"),
        (["codex", "--url"], "takes any free port"),
    ],
)
def test_an_unusable_configuration_is_refused(run, arguments, message):
    finished = run("connect", *arguments)
    assert (finished.returncode != 0, finished.stdout) == (True, b"")
    assert message in finished.stderr.decode()
    assert b"\x1b" not in finished.stderr
