"""The command-line interface. Each command is a thin client of the operations."""

try:
    import fcntl  # noqa: F401
except ImportError:
    raise SystemExit(
        "mddbd needs Linux or macOS, since it locks files with fcntl. On Windows, run it in WSL "
        "(https://learn.microsoft.com/windows/wsl/install) or in Docker."
    ) from None

from functools import partial

import click

from mddbd import __version__
from mddbd.cli.admin import (
    backup_command,
    check_command,
    health_command,
    restore_command,
)
from mddbd.cli.change_sets import replace_command, undo_command
from mddbd.cli.common import load_settings, serve, settings_options
from mddbd.cli.connect import connect_command
from mddbd.cli.copy import copy_command
from mddbd.cli.export import export_command
from mddbd.cli.find import grep_command, ls_command
from mddbd.cli.grants import grants_command
from mddbd.cli.imports import import_command
from mddbd.cli.keys import keys_command
from mddbd.cli.read import get_command, search_command
from mddbd.cli.review import review_command
from mddbd.cli.users import users_command
from mddbd.server.mcp import serve_on_stdio


@click.group(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="mddbd", message="%(prog)s %(version)s")
@settings_options(serving=True)
@click.pass_context
def main(context: click.Context) -> None:
    """A Markdown document database. With no command, it serves REST and MCP.

    Every setting can be given as an MDDB_* variable, or in a YAML file.
    """
    if context.invoked_subcommand is None:
        settings = load_settings(context)
        if settings.mcp_stdio:
            serve(settings, serve_on_stdio)
        else:
            # Imported late: a command or a stdio server has no use for REST and its metrics.
            from mddbd.server.daemon import serve_ports

            serve(settings, partial(serve_ports, announce=click.echo))


@main.command()
@settings_options(watching=True, with_mcp=True)
@click.pass_context
def stdio(context: click.Context) -> None:
    """Serve MCP on stdin and stdout, and open no port."""
    serve(load_settings(context).model_copy(update={"mcp_stdio": True}), serve_on_stdio)


main.add_command(import_command)
main.add_command(export_command)
main.add_command(search_command)
main.add_command(grep_command)
main.add_command(ls_command)
main.add_command(get_command)
main.add_command(replace_command)
main.add_command(undo_command)
main.add_command(review_command)
main.add_command(connect_command)
main.add_command(keys_command)
main.add_command(users_command)
main.add_command(grants_command)
main.add_command(backup_command)
main.add_command(restore_command)
main.add_command(check_command)
main.add_command(copy_command)
main.add_command(health_command)
