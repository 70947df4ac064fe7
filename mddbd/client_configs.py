"""MCP client configuration, rendered in each client's own format. This module does no I/O."""

import json
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Literal, NamedTuple

from storage.errors import Invalid

DEFAULT_NAME = "mddbd"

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


ServerTarget = StdioServer | HttpServer


class ClientApp(NamedTuple):
    """An MCP client application, and how to configure it."""

    title: str
    format: Literal["shell", "json", "toml"]
    render: Callable[[str, ServerTarget], str]
    instructions: str
    """What the user should do with the rendered configuration."""
    takes_url: bool = True
    expands_variables: bool = True
    """Whether the client expands `${name}` in its configuration, with no way to escape it."""


def _render_claude_code(name: str, server: ServerTarget) -> str:
    if isinstance(server, HttpServer):
        arguments = ["http", name, server.url]
    else:
        arguments = ["stdio", name, "--", server.command, *server.args]
    return shlex.join(["claude", "mcp", "add", "--scope", "user", "--transport", *arguments])


def _render_json(
    name: str, server: ServerTarget, *, root_key: str, with_type: tuple[type[ServerTarget], ...]
) -> str:
    kind = {"type": "http" if isinstance(server, HttpServer) else "stdio"}
    entry = (kind if isinstance(server, with_type) else {}) | server._asdict()
    return json.dumps({root_key: {name: entry}}, indent=2, ensure_ascii=False)


def _render_codex(name: str, server: ServerTarget) -> str:
    # JSON strings and lists are valid TOML, unless they hold escaped surrogates.
    fields = (
        f"{key} = {json.dumps(value, ensure_ascii=False)}"
        for key, value in server._asdict().items()
    )
    return "\n".join([f"[mcp_servers.{name}]", *fields])


CLIENTS: Mapping[str, ClientApp] = {
    "claude-code": ClientApp(
        "Claude Code",
        "shell",
        _render_claude_code,
        "Run this command, then start Claude Code. Without `--scope user`, it applies only to the "
        "current project.",
    ),
    "claude-desktop": ClientApp(
        "Claude Desktop",
        "json",
        partial(_render_json, root_key="mcpServers", with_type=()),
        "Merge this into claude_desktop_config.json (Settings > Developer > Edit Config), then "
        "quit Claude Desktop and start it again.",
        takes_url=False,
        expands_variables=False,
    ),
    "cursor": ClientApp(
        "Cursor",
        "json",
        partial(_render_json, root_key="mcpServers", with_type=(StdioServer,)),
        "Merge this into ~/.cursor/mcp.json, or into .cursor/mcp.json for one project.",
    ),
    "vscode": ClientApp(
        "VS Code",
        "json",
        partial(_render_json, root_key="servers", with_type=(StdioServer, HttpServer)),
        "Merge this into the file that the command `MCP: Open User Configuration` opens, or into "
        ".vscode/mcp.json for one project.",
    ),
    "codex": ClientApp(
        "Codex",
        "toml",
        _render_codex,
        "Add this to the end of ~/.codex/config.toml, then start Codex.",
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
    if isinstance(server, HttpServer):
        _check_url(server.url, client)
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


def _check_url(url: str, client: ClientApp) -> None:
    if not client.takes_url:
        raise Invalid(
            f"{client.title}'s configuration takes a command, and no URL: leave the URL out. "
            "A server that it starts shares its database with a running daemon"
        )
    if not _URL.fullmatch(url):
        raise Invalid(f"{url!r} is not a URL such as http://localhost:9000/mcp")
