"""`mddbd keys`: create, list and revoke API keys."""

import time

import click
from pydantic import TypeAdapter, ValidationError

from config.values import Timeout
from mddbd.cli.common import (
    json_option,
    load_settings,
    load_settings_of_existing,
    printable,
    settings_options,
    warn,
)
from mddbd.cli.database import build_request, call, print_json, report
from mddbd.operations.auth.api_keys import (
    CreateMcpKey,
    McpKeyRequest,
    McpKeyView,
    create_key,
    delete_key,
    list_mcp_keys,
)
from mddbd.operations.base import EmptyRequest
from storage.documents import check_name
from storage.errors import Failure


@click.group("keys")
def keys_command() -> None:
    """Create, list and revoke API keys.

    Changes take effect at once, even in a running daemon.
    """


@keys_command.command()
@click.option(
    "--name",
    default="agent",
    show_default=True,
    help="Name of the key. Its writes are attributed to key:NAME.",
)
@click.option(
    "--collection",
    "collections",
    multiple=True,
    help="Restrict the key to this collection. Repeatable.",
)
@click.option("--read-only", is_flag=True, help="Give the key read access only.")
@click.option("--propose", is_flag=True, help="Store the key's writes as proposals, for review.")
@click.option(
    "--expires", metavar="DURATION", help="How long the key is valid, such as 12h or 30d."
)
@json_option
@settings_options()
@click.pass_context
def create(
    context: click.Context,
    name: str,
    collections: tuple[str, ...],
    read_only: bool,
    propose: bool,
    expires: str | None,
    as_json: bool,
) -> None:
    """Create an API key, and print it once.

    The key cannot be shown again, and never has admin permission.
    """
    try:
        for collection in collections:
            check_name("collection", collection)
    except Failure as failure:
        raise click.UsageError(str(failure)) from None
    arguments = {"name": name, "collections": list(collections) or None, "read_only": read_only}
    request = build_request(
        CreateMcpKey, arguments | {"propose": propose, "expires_at": _expiry_time(expires)}
    )
    settings = load_settings(context)
    if not (settings.path.exists() or settings.database_url):
        warn(f"the key goes into a new database, {settings.path}: name another with --db")
    key = call(settings, create_key, request)
    for warning in key.warnings or ():
        warn(warning)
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
    """List the API keys and their fingerprints."""
    result = call(load_settings_of_existing(context), list_mcp_keys, EmptyRequest())
    if as_json:
        print_json(result)
    elif result.keys:
        click.echo("\n".join(map(_describe, result.keys)))
    else:
        warn("there are no keys: make one with `mddbd keys create`")


@keys_command.command()
@click.argument("key", metavar="FINGERPRINT")
@json_option
@settings_options()
@click.pass_context
def revoke(context: click.Context, key: str, as_json: bool) -> None:
    """Revoke an API key, and disconnect its open streams.

    FINGERPRINT may also be a whole key, including a user's API key.
    """
    result = call(
        load_settings_of_existing(context), delete_key, build_request(McpKeyRequest, {"key": key})
    )
    report(result, "revoked", as_json=as_json)


def _expiry_time(duration: str | None) -> int:
    if duration is None:
        return 0
    try:
        return int(time.time() + TypeAdapter[float](Timeout).validate_python(duration)) + 1
    except ValidationError:
        raise click.UsageError("--expires takes a duration such as 12h or 30d") from None


def _describe(key: McpKeyView) -> str:
    scope = ", ".join(key.collections) if key.collections is not None else "every collection"
    verbs = "reads and proposes changes to" if key.propose else "reads and writes"
    parts = [
        key.fingerprint,
        key.name,
        f"{'reads' if key.read_only else verbs} {scope}",
    ]
    if key.disabled:
        parts.append("disabled")
    if key.expires_at:
        parts.append(time.strftime("until %Y-%m-%d %H:%M UTC", time.gmtime(key.expires_at)))
    return printable("  ".join(parts))
