"""`mddbd health`, for a supervisor to run."""

import asyncio

import click

from config.settings import Settings
from mddbd.cli.options import json_option, settings_of, settings_options
from mddbd.cli.terminal import print_json, printable
from mddbd.database.guest import visit
from mddbd.database.wire import OwnerAbsent
from mddbd.operations.operation import Caller, Nothing
from mddbd.operations.server.health import PATIENCE_SECONDS, Health, get_health
from storage.errors import Failure


@click.command("health")
@settings_options()
@json_option
@click.pass_context
def health_command(context: click.Context, as_json: bool) -> None:
    """Ask the process that has the database open whether it works.

    This needs no port, certificate or credential, and never opens the database itself.
    """
    settings = settings_of(context)
    try:
        health = asyncio.run(asyncio.wait_for(_ask(settings), PATIENCE_SECONDS))
    except (OwnerAbsent, TimeoutError):
        raise click.ClickException(
            printable(f"no mddbd answers for {settings.database_name}")
        ) from None
    except Failure as failure:
        raise click.ClickException(printable(str(failure))) from None
    if as_json:
        print_json(health)
    else:
        click.echo(" ".join([health.status, *(health.problems or ())]))


async def _ask(settings: Settings) -> Health:
    async with visit(settings.local_path, is_daemon=False) as owner:
        return await owner.call(get_health, Nothing(), Caller("cli", settings.mode))
