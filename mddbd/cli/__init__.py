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

from config.settings import Settings
from mddbd import __version__
from mddbd.cli.catalogue import LazyGroup
from mddbd.cli.common import load_settings, settings_options
from mddbd.late_imports import importing


@click.group(
    cls=LazyGroup,
    invoke_without_command=True,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="mddbd", message="%(prog)s %(version)s")
@settings_options(serving=True)
@click.pass_context
def main(context: click.Context) -> None:
    """A Markdown document database. With no command, it serves REST and MCP.

    Every setting can be given as an MDDB_* variable, or in a YAML file.
    """
    if context.invoked_subcommand is None:
        _serve(load_settings(context))


@main.command()
@settings_options(watching=True, with_mcp=True)
@click.pass_context
def stdio(context: click.Context) -> None:
    """Serve MCP on stdin and stdout, and open no port."""
    _serve(load_settings(context).model_copy(update={"mcp_stdio": True}))


def _serve(settings: Settings) -> None:
    with importing():
        from mddbd.cli.database import serve

        if settings.mcp_stdio:  # It has no use for REST and its metrics.
            from mddbd.server.mcp import serve_on_stdio as server
        else:
            from mddbd.server.daemon import serve_ports

            server = partial(serve_ports, announce=click.echo)
    serve(settings, server)
