"""`mddbd health`: the health check for containers and service managers."""

import asyncio
import json

import click

from config.settings import Settings
from mddbd.cli.common import json_option, load_settings, printable, settings_options
from mddbd.constants import HEALTH_TIMEOUT_SECONDS
from mddbd.database.rpc_protocol import OwnerUnavailable
from mddbd.database.thin_client import connect_thin_client
from storage.errors import Failure


@click.command("health")
@settings_options()
@json_option
@click.pass_context
def health_command(context: click.Context, as_json: bool) -> None:
    """Check the health of the process that has the database open.

    This needs no port, certificate or credential, and never opens the database itself.
    """
    settings = load_settings(context)
    try:
        result = asyncio.run(asyncio.wait_for(_request_health(settings), HEALTH_TIMEOUT_SECONDS))
    except (OwnerUnavailable, TimeoutError):
        raise click.ClickException(
            printable(f"no mddbd answers for {settings.database_name}")
        ) from None
    except Failure as failure:
        raise click.ClickException(printable(str(failure))) from None
    health = json.loads(result)
    click.echo(result if as_json else " ".join([health["status"], *health.get("problems", ())]))


async def _request_health(settings: Settings) -> bytes:
    async with connect_thin_client(settings, HEALTH_TIMEOUT_SECONDS) as owner:
        return await owner.read("get_health", {})
