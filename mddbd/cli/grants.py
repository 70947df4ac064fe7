"""`mddbd grants`: give, list and revoke the permissions of users and groups."""

import click

from mddbd.cli.common import (
    json_option,
    load_settings_of_existing,
    printable,
    settings_options,
    warn,
)
from mddbd.cli.database import build_request, call, print_json, report
from mddbd.operations.auth import users
from mddbd.operations.auth.users import PERMISSIONS

_group_option = click.option("--group", "is_group", is_flag=True, help="NAME is a group's name.")


@click.group("grants")
def grants_command() -> None:
    """Give, list and revoke the permissions of users and groups.

    Changes take effect at once, even in a running daemon.
    """


@grants_command.command("list")
@click.argument("name", required=False)
@_group_option
@json_option
@settings_options()
@click.pass_context
def list_command(context: click.Context, name: str | None, is_group: bool, as_json: bool) -> None:
    """List all grants, or those of one user or group."""
    settings = load_settings_of_existing(context)
    if name is None:
        request = build_request(users.ListGrants, {"only_groups": is_group})
        result = call(settings, users.list_grants, request)
    elif is_group:
        group = build_request(users.ListGroupGrants, {"group": name})
        result = call(settings, users.list_group_grants, group)
    else:
        user = build_request(users.UserRequest, {"username": name})
        result = call(settings, users.list_user_grants, user)
    if as_json:
        print_json(result)
    elif result.permissions:
        click.echo("\n".join(map(_describe, result.permissions)))
    else:
        warn("there are no such grants: give one with `mddbd grants add NAME COLLECTION read`")


@grants_command.command()
@click.argument("name")
@click.argument("collection")
@click.argument("permissions", nargs=-1, required=True, type=click.Choice(PERMISSIONS))
@_group_option
@json_option
@settings_options()
@click.pass_context
def add(
    context: click.Context,
    name: str,
    collection: str,
    permissions: tuple[str, ...],
    is_group: bool,
    as_json: bool,
) -> None:
    """Add permissions on a collection, or on '*' for all, to those that NAME has there.

    `write` does not imply `read`, and `admin` on '*' makes an admin of the server. For example:

        mddbd grants add ann docs read write
    """
    grant = _change(context, name, is_group, collection, dict.fromkeys(permissions, True))
    report(grant, _describe(grant), as_json=as_json)


@grants_command.command()
@click.argument("name")
@click.argument("collection")
@click.argument("permissions", nargs=-1, type=click.Choice(PERMISSIONS))
@_group_option
@json_option
@settings_options()
@click.pass_context
def revoke(
    context: click.Context,
    name: str,
    collection: str,
    permissions: tuple[str, ...],
    is_group: bool,
    as_json: bool,
) -> None:
    """Revoke some permissions on a collection, or all of them if none is named.

    A grant on '*' or from a group is separate, and still applies.
    """
    changes = dict.fromkeys(permissions or PERMISSIONS, False)
    grant = _change(context, name, is_group, collection, changes)
    report(grant, _describe(grant), as_json=as_json)


def _change(
    context: click.Context, name: str, is_group: bool, collection: str, changes: dict[str, bool]
) -> users.GrantView:
    arguments = {"name": name, "is_group": is_group, "collection": collection, "changes": changes}
    request = build_request(users.ChangeGrant, arguments)
    return call(load_settings_of_existing(context), users.change_grant, request)


def _describe(grant: users.GrantView) -> str:
    holder = f"user {grant.username}" if grant.username else f"group {grant.group_name}"
    allowed = ", ".join(name for name in PERMISSIONS if getattr(grant, name))
    return printable(f"{holder}  {grant.collection}  {allowed or 'no permissions'}")
