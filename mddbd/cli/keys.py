"""`mddbd keys`."""

import time

import click
from pydantic import TypeAdapter, ValidationError

from config.values import Timeout
from mddbd.cli.options import json_option, settings_of, settings_of_existing, settings_options
from mddbd.cli.running import call, request_from
from mddbd.cli.terminal import print_json, printable, warn
from mddbd.operations.access.keys import (
    CreateKey,
    KeyView,
    OfKey,
    create_key,
    delete_key,
    list_own_keys,
)
from mddbd.operations.operation import Nothing
from storage.documents import check_name
from storage.errors import Failure


@click.group("keys")
def keys_command() -> None:
    """Make, list and revoke keys. Each holds at once, in a daemon that is running too."""


@keys_command.command()
@click.option("--name", default="agent", show_default=True, help="Its writes are key:NAME's.")
@click.option("--collection", "collections", multiple=True, help="Allow only this. Repeatable.")
@click.option("--read-only", is_flag=True, help="Allow no writes.")
@click.option("--expires", metavar="DURATION", help="How long it lasts, such as 12h or 30d.")
@json_option
@settings_options()
@click.pass_context
def create(
    context: click.Context,
    name: str,
    collections: tuple[str, ...],
    read_only: bool,
    expires: str | None,
    as_json: bool,
) -> None:
    """Print a new key, this once. It is never an admin."""
    try:
        for each in collections:
            check_name("collection", each)
    except Failure as failure:
        raise click.UsageError(str(failure)) from None
    given = {"name": name, "collections": list(collections) or None, "read_only": read_only}
    request = request_from(CreateKey, given | {"expires_at": _time_after(expires)})
    settings = settings_of(context)
    if not (settings.path.exists() or settings.database_url):
        warn(f"the key goes into a new database, {settings.path}: name another with --db")
    key = call(settings, create_key, request)
    if as_json:
        print_json(key)
    else:
        click.echo(key.key)
        click.echo(f"{_describe(key)}\nIt cannot be shown again.", err=True)


@keys_command.command("list")
@json_option
@settings_options()
@click.pass_context
def list_command(context: click.Context, as_json: bool) -> None:
    """List the keys, each with its fingerprint."""
    found = call(settings_of_existing(context), list_own_keys, Nothing())
    if as_json:
        print_json(found)
    elif found.keys:
        click.echo("\n".join(map(_describe, found.keys)))
    else:
        warn("there are no keys: make one with `mddbd keys create`")


@keys_command.command()
@click.argument("key", metavar="FINGERPRINT")
@json_option
@settings_options()
@click.pass_context
def revoke(context: click.Context, key: str, as_json: bool) -> None:
    """Delete a key, and cut off its open streams.

    In place of a fingerprint it takes a whole key, which may be a user's API key.
    """
    done = call(settings_of_existing(context), delete_key, request_from(OfKey, {"key": key}))
    if as_json:
        print_json(done)
    else:
        click.echo("revoked")


def _time_after(duration: str | None) -> int:
    if duration is None:
        return 0
    try:
        return int(time.time() + TypeAdapter[float](Timeout).validate_python(duration)) + 1
    except ValidationError:
        raise click.UsageError("--expires takes a duration such as 12h or 30d") from None


def _describe(key: KeyView) -> str:
    where = ", ".join(key.collections) if key.collections is not None else "every collection"
    parts = [
        key.fingerprint,
        key.name,
        f"{'reads' if key.read_only else 'reads and writes'} {where}",
    ]
    if key.disabled:
        parts.append("disabled")
    if key.expires_at:
        parts.append(time.strftime("until %Y-%m-%d %H:%M UTC", time.gmtime(key.expires_at)))
    return printable("  ".join(parts))
