"""MCP client configuration, rendered in each client's own format. This module does no I/O."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Literal, NamedTuple
from urllib.parse import urlsplit

from config.settings import Settings
from config.values import is_loopback
from storage.errors import Invalid

DEFAULT_NAME = "mddbd"

Auth = Literal["none", "oauth", "key"]
"""How a client authenticates over HTTP. For OAuth it needs only the URL, and discovers the rest."""

# The names that Claude Code allows, except for a leading dash, which it would parse as a flag.
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_-]*")
_RESERVED_BY_CLAUDE_CODE = "workspace"
_URL = re.compile(r"https?://[^\s/?#]+\S*")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


class StdioServer(NamedTuple):
    """A server that the client launches as a subprocess."""

    command: str
    args: Sequence[str]


class HttpServer(NamedTuple):
    """A server that is already running, reached over HTTP."""

    url: str
    auth: Auth = "none"


ServerTarget = StdioServer | HttpServer


class ClientApp(NamedTuple):
    """An MCP client application, and how to configure it."""

    title: str
    format: Literal["shell", "json", "toml", "url"]
    render: Callable[[str, ServerTarget], str]
    instructions: str
    """What the user should do with the rendered configuration."""
    oauth_instructions: str = ""
    """How the user then signs in."""
    key_instructions: str = "Set {variable} to the key in the environment that starts {title}."
    takes_url: bool = True
    is_hosted: bool = False
    """Whether the client runs on its vendor's servers, and so needs a public URL and OAuth."""
    expands_variables: bool = True
    """Whether the client expands `${name}` in its configuration, with no way to escape it."""


def _render_claude_code(name: str, server: ServerTarget) -> str:
    if isinstance(server, HttpServer):
        arguments = ["http", name, server.url]
        if server.auth == "key":
            arguments += ["--header", f"Authorization: Bearer ${{{_key_variable(name)}}}"]
    else:
        arguments = ["stdio", name, "--", server.command, *server.args]
    return shlex.join(["claude", "mcp", "add", "--scope", "user", "--transport", *arguments])


def _render_claude_desktop(name: str, server: ServerTarget) -> str:
    return _to_json({"mcpServers": {name: server._asdict()}})


def _render_cursor(name: str, server: ServerTarget) -> str:
    if isinstance(server, HttpServer):
        entry = _http_entry(server, f"${{env:{_key_variable(name)}}}")
    else:
        entry = {"type": "stdio", **server._asdict()}
    return _to_json({"mcpServers": {name: entry}})


def _render_vscode(name: str, server: ServerTarget) -> str:
    if isinstance(server, StdioServer):
        return _to_json({"servers": {name: {"type": "stdio", **server._asdict()}}})
    key_id = f"{name}-api-key"
    entry = {"type": "http", **_http_entry(server, f"${{input:{key_id}}}")}
    prompt = {"type": "promptString", "id": key_id, "description": f"API key of {name}"}
    inputs = {"inputs": [{**prompt, "password": True}]} if server.auth == "key" else {}
    return _to_json({**inputs, "servers": {name: entry}})


def _render_codex(name: str, server: ServerTarget) -> str:
    entry = {"url": server.url} if isinstance(server, HttpServer) else server._asdict()
    if isinstance(server, HttpServer) and server.auth == "key":
        entry["bearer_token_env_var"] = _key_variable(name)
    # JSON strings and lists are valid TOML, unless they hold escaped surrogates.
    fields = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items())
    return "\n".join([f"[mcp_servers.{name}]", *fields])


def _render_url(name: str, server: ServerTarget) -> str:
    assert isinstance(server, HttpServer)
    return server.url


def _http_entry(server: HttpServer, key_reference: str) -> dict[str, object]:
    headers = {"Authorization": f"Bearer {key_reference}"}
    return {"url": server.url, **({"headers": headers} if server.auth == "key" else {})}


def _key_variable(name: str) -> str:
    """Return the variable that holds a server's key. Each has its own, so none gets another's."""
    infix = "" if name == DEFAULT_NAME else f"{name.upper().replace('-', '_')}_"
    return f"MDDBD_{infix}API_KEY"


def _to_json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


CLIENTS: Mapping[str, ClientApp] = {
    "claude-code": ClientApp(
        "Claude Code",
        "shell",
        _render_claude_code,
        "Run this command, then start Claude Code. Without `--scope user`, it applies only to the "
        "current project.",
        "To sign in, enter `/mcp` there and choose {name}.",
    ),
    "claude-desktop": ClientApp(
        "Claude Desktop",
        "json",
        _render_claude_desktop,
        "Merge this into claude_desktop_config.json (Settings > Developer > Edit Config), then "
        "quit Claude Desktop and start it again.",
        takes_url=False,
        expands_variables=False,
    ),
    "cursor": ClientApp(
        "Cursor",
        "json",
        _render_cursor,
        "Merge this into ~/.cursor/mcp.json, or into .cursor/mcp.json for one project.",
        "To sign in, connect {name} in Cursor's MCP settings.",
    ),
    "vscode": ClientApp(
        "VS Code",
        "json",
        _render_vscode,
        "Merge this into the file that the command `MCP: Open User Configuration` opens, or into "
        ".vscode/mcp.json for one project.",
        "VS Code asks you to sign in when it starts the server.",
        key_instructions="VS Code asks for the key once, and stores it.",
    ),
    "codex": ClientApp(
        "Codex",
        "toml",
        _render_codex,
        "Add this to the end of ~/.codex/config.toml, then start Codex.",
        "To sign in, run `codex mcp login {name}`.",
        expands_variables=False,
    ),
    "claude-ai": ClientApp(
        "claude.ai",
        "url",
        _render_url,
        "Open Customize > Connectors, choose Add custom connector, and enter this URL.",
        "Leave the OAuth client ID empty, choose Connect, and sign in.",
        is_hosted=True,
        expands_variables=False,
    ),
    "chatgpt": ClientApp(
        "ChatGPT",
        "url",
        _render_url,
        "Turn on developer mode in ChatGPT's settings, create an app, and enter this URL.",
        "Choose OAuth as its authentication, and sign in.",
        is_hosted=True,
        expands_variables=False,
    ),
}


def render_configuration(client: ClientApp, name: str, server: ServerTarget) -> str:
    """Render the text to paste or run. Raises `Invalid` if the client would misread it."""
    if not _NAME.fullmatch(name):
        raise Invalid(
            f"the server cannot be named {name!r}: use the letters A to Z, digits, _ and -, "
            "with no - first"
        )
    if isinstance(server, HttpServer) and (reason := explain_unsupported(client, server)):
        raise Invalid(reason)
    for word in [server.url] if isinstance(server, HttpServer) else [server.command, *server.args]:
        if _UNPRINTABLE.search(word):
            raise Invalid(f"{word!r} holds a control character, or is not UTF-8: rename it")
        if client.expands_variables and "${" in word:
            raise Invalid(f"{client.title} would read a variable in {word!r}: rename it")
    return client.render(name, server)


def default_server_name(collections: Sequence[str]) -> str:
    """Return the default server name: the only collection's, if every client accepts it."""
    name = collections[0] if len(collections) == 1 else DEFAULT_NAME
    return name if _NAME.fullmatch(name) and name != _RESERVED_BY_CLAUDE_CODE else DEFAULT_NAME


def instructions_for(client: ClientApp, name: str, server: ServerTarget) -> str:
    """Return what to do with the rendered configuration, and how to authenticate afterwards."""
    steps = {
        "none": "",
        "oauth": client.oauth_instructions,
        "key": f"{client.key_instructions} Make a key with `mddbd keys create`.",
    }
    step = steps[server.auth if isinstance(server, HttpServer) else "none"]
    filled = step.format(name=name, title=client.title, variable=f"`{_key_variable(name)}`")
    return f"{client.instructions} {filled}".rstrip()


def default_auth(settings: Settings) -> Auth:
    """Return the best way to authenticate that a daemon with these settings offers."""
    return "oauth" if settings.auth_enabled else "key" if settings.mcp_requires_auth else "none"


def explain_unsupported(client: ClientApp, server: HttpServer) -> str | None:
    """Return why a client cannot connect to a URL, or None if it can. Raises `Invalid`."""
    try:
        host = urlsplit(server.url).hostname if _URL.fullmatch(server.url) else None
    except ValueError:
        host = None
    if not host:
        raise Invalid(f"{server.url!r} is not a URL such as http://localhost:9000/mcp")
    if not client.takes_url:
        return (
            f"{client.title}'s configuration takes a command, and no URL. On the database's host, "
            "run `mddbd connect claude-desktop` with the database's `--db`. Elsewhere, add a "
            "connector as for claude.ai."
        )
    if client.is_hosted and (not server.url.startswith("https:") or is_loopback(host)):
        return (
            f"{client.title} connects from the internet, and needs a public HTTPS URL. Publish "
            "the MCP port with authentication on, and set `MDDB_PUBLIC_URL`."
        )
    if client.is_hosted and server.auth == "key":
        return f"{client.title} cannot send each user's own key. Use OAuth."
    return None
