"""`mddbd connect`: print the configuration that connects an MCP client to a database."""

import hashlib
import os
import shlex
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

import click

from config import sources
from config.git_urls import GitUrl
from config.settings import Settings, variable_name
from config.values import ListenAddress
from mddbd import client_configs
from mddbd.cli.common import (
    json_option,
    load_settings,
    printable,
    settings_file_flag,
    settings_options,
    warn,
)
from mddbd.cli.database import print_json
from mddbd.client_configs import CLIENTS, Auth, HttpServer, ServerTarget, StdioServer
from mddbd.operations.base import Result
from storage.errors import Failure

_SETTINGS_WITH_FLAGS = (
    "path",
    "mode",
    "mcp_mode",
    "watch",
    "git",
    "git_push_branch",
    "watch_lang",
    "write_back",
)


class ConnectReport(Result):
    client: str
    name: str
    format: str
    text: str
    instructions: str
    database: str | None


@click.command("connect")
@click.argument("client_name", metavar="CLIENT", type=click.Choice(CLIENTS, case_sensitive=False))
@click.option(
    "--name", help="Server name in the client.  [default: the watched collection's name, or mddbd]"
)
@click.option(
    "--url",
    metavar="[URL]",
    is_flag=False,
    flag_value="",
    help="Connect to a running daemon instead of launching a server. Without a value, use "
    "MDDB_PUBLIC_URL, or else the daemon on this machine.",
)
@click.option(
    "--auth",
    type=click.Choice(get_args(Auth)),
    help="How the client authenticates to a running daemon. A key is never printed.  "
    "[default: the best that the settings offer]",
)
@json_option
@settings_options(watching=True, with_mcp=True)
@click.pass_context
def connect_command(
    context: click.Context,
    /,
    client_name: str,
    name: str | None,
    url: str | None,
    auth: Auth | None,
    as_json: bool,
) -> None:
    """Print the configuration that connects an MCP client.

    CLIENT is claude-code, claude-desktop, cursor, vscode, codex, claude-ai or chatgpt. For
    example, to serve a folder:

        mddbd connect claude-code --watch notes=~/notes
    """
    client, settings, file = CLIENTS[client_name], load_settings(context), _settings_file(context)
    folders = _watched_folders(settings)
    origins: dict[str, Path | str] = {**folders, **_git_urls(settings)}
    name = client_configs.default_server_name([*origins]) if name is None else name
    database = _choose_database(settings, origins)
    flags = _server_flags(settings, origins, database, file)
    command, *leading = _launch_command()
    server: ServerTarget
    if url is None and auth is None and not client.is_hosted:
        if not settings.database_url:
            _check_database(database, origins)
        _warn_of_omitted_variables()
        server = StdioServer(command, [*leading, "stdio", *flags])
        location = settings.database_name if settings.database_url else database
        note = f"The database is {location}"
    else:
        auth = auth or ("oauth" if client.is_hosted else client_configs.default_auth(settings))
        server, database = HttpServer(url or _daemon_url(settings), auth), None
        start = shlex.join([command, *leading, *flags])
        note = "The daemon must be running."
        if flags or not url:  # Otherwise nothing is known of it, and it may be on another host.
            note += f" Settings are its own, so start it as: {start}"
    try:
        text = client_configs.render_configuration(client, name, server)
    except Failure as failure:
        raise click.ClickException(printable(str(failure))) from None

    instructions = f"{client_configs.instructions_for(client, name, server)}\n{printable(note)}"
    if as_json:
        print_json(
            ConnectReport(
                client=client_name,
                name=name,
                format=client.format,
                text=text,
                instructions=instructions,
                database=database and str(database),
            )
        )
    else:
        click.echo(f"{instructions}\n", err=True)
        click.echo(text.encode())


def _launch_command() -> list[str]:
    """Return this program's absolute command: a client has its own PATH and working directory."""
    script = Path(sys.argv[0])
    if script.name == "__main__.py":
        # Without -P, a `config` or `storage` package in the client's project would shadow ours.
        return [sys.executable, "-P", "-m", "mddbd"]
    return [str(script.parent.resolve() / script.name)]


def _settings_file(context: click.Context) -> Path | None:
    flag = settings_file_flag(context)
    named = flag or os.environ.get(sources.FILE_VARIABLE, "").strip()
    return Path(named).resolve() if named else None


def _watched_folders(settings: Settings) -> dict[str, Path]:
    folders = {name: folder for name, folder in settings.watch.items() if folder}
    for folder in folders.values():
        if not os.path.isdir(folder):  # noqa: PTH112  (`is_dir` raises if it may not look)
            raise click.ClickException(printable(f"there is no folder {folder} to watch"))
    return {name: folder.resolve() for name, folder in folders.items()}


def _git_urls(settings: Settings) -> dict[str, str]:
    """Return the repositories without their credentials, which no configuration should hold."""
    urls = {name: GitUrl.parse(url.get_secret_value()) for name, url in settings.git.items() if url}
    if any(url.credential for url in urls.values()):
        warn(
            "the configuration leaves out the credential in the git URL: give it to a git "
            "credential helper instead"
        )
    return {name: str(url) for name, url in urls.items()}


def _choose_database(settings: Settings, origins: Mapping[str, Path | str]) -> Path | None:
    """Return the database that other commands would use, or else a new path for these folders.

    The new path is in the user's data directory, because the working directory may be the watched
    folder, a repository or a synced disk.
    """
    if "path" in settings.model_fields_set or settings.path.exists() or settings.database_url:
        return settings.path.resolve()
    if not origins:
        return None
    # Two projects that both call a collection `docs` must not share it.
    identity = repr(sorted((name, str(folder)) for name, folder in origins.items()))
    digest = hashlib.sha256(identity.encode()).hexdigest()[:8]
    data = Path(os.environ.get("XDG_DATA_HOME", ""))
    data = data if data.is_absolute() else Path.home() / ".local" / "share"
    return data / "mddbd" / f"{client_configs.default_server_name([*origins])}-{digest}.db"


def _server_flags(
    settings: Settings, origins: Mapping[str, Path | str], database: Path | None, file: Path | None
) -> list[str]:
    """Return flags that reproduce the effective settings, whichever source they came from."""
    explicit = settings.model_fields_set
    values = [
        ("--config", file),
        ("--db", database),
        ("--mode", settings.mode if "mode" in explicit else None),
        ("--mcp-mode", settings.mcp_mode),
        *(("--watch", f"{name}={origins.get(name, '')}") for name in settings.watch),
        *(("--git", f"{name}={origins.get(name, '')}") for name in settings.git),
        ("--git-push-branch", settings.git_push_branch),
        ("--lang", settings.watch_lang),
    ]
    flags = [word for flag, value in values if value for word in (flag, str(value))]
    if "write_back" in explicit:
        flags.append("--write-back" if settings.write_back else "--no-write-back")
    return flags


def _check_database(database: Path | None, origins: Mapping[str, Path | str]) -> None:
    if database is None:
        raise click.ClickException(
            "there is no database here: name a folder with --watch NAME=FOLDER, a repository with "
            "--git NAME=URL, or a database with --db"
        )
    if database.is_dir():
        raise click.ClickException(
            printable(f"{database} is a folder, and --db names a file: use --watch NAME=FOLDER")
        )
    if not origins and not database.exists():
        warn(f"there is no database at {database} yet, so the agent will start with an empty one")


def _warn_of_omitted_variables() -> None:
    """Name the variables that the configuration omits, without their values: one may be secret."""
    others = map(variable_name, Settings.model_fields.keys() - _SETTINGS_WITH_FLAGS)
    if omitted := sorted(filter(os.environ.get, others)):
        warn(
            f"the configuration leaves out {', '.join(omitted)}: use a file of settings, or its env"
        )


def _daemon_url(settings: Settings) -> str:
    host, port = address = settings.mcp_address
    if not settings.mcp_enabled:
        raise click.ClickException("MDDB_MCP_ENABLED is off: turn it on, or leave --url out")
    if settings.public_url:
        return f"{settings.public_url}/mcp"
    if address.socket_path:
        raise click.ClickException(
            f"no URL can name {printable(str(address))}: give --url that of a proxy, or leave it "
            "out, since a server that the client starts shares the daemon's database"
        )
    if not port:
        raise click.ClickException("the daemon takes any free port: give --url the URL it prints")
    is_wildcard = host in ("", "0.0.0.0", "::")
    scheme = "https" if settings.tls_enabled else "http"
    return f"{scheme}://{ListenAddress('localhost' if is_wildcard else host, port)}/mcp"
