"""`mddbd users`: manage users, their passwords and their groups."""

import sys

import click

from mddbd.cli.common import (
    json_option,
    load_settings,
    load_settings_of_existing,
    printable,
    settings_options,
    warn,
)
from mddbd.cli.database import build_request, call, print_json, report
from mddbd.operations.auth import users
from mddbd.operations.auth.login import ChangePassword, change_password
from mddbd.operations.base import EmptyRequest
from storage.auth.passwords import MAX_PASSWORD_LENGTH

_MAX_LINE_BYTES = 4 * MAX_PASSWORD_LENGTH + 8


@click.group("users")
def users_command() -> None:
    """Manage users, their passwords and their groups.

    Changes take effect at once, even in a running daemon.
    """


@users_command.command("list")
@json_option
@settings_options()
@click.pass_context
def list_users(context: click.Context, as_json: bool) -> None:
    """List the users and their groups."""
    result = call(load_settings_of_existing(context), users.list_users, EmptyRequest())
    if as_json:
        print_json(result)
    elif result.users:
        click.echo("\n".join(map(_describe_user, result.users)))
    else:
        warn("there are no users: make one with `mddbd users add NAME`")


@users_command.command("add")
@click.argument("name")
@json_option
@settings_options()
@click.pass_context
def add_user(context: click.Context, name: str, as_json: bool) -> None:
    """Create a user, who has no grants yet.

    The password is read from a prompt, or from the first line of stdin if that is no terminal.
    """
    settings = load_settings(context)
    request = build_request(users.RegisterUser, {"username": name, "password": _read_password()})
    if not (settings.path.exists() or settings.database_url):
        warn(f"the user goes into a new database, {settings.path}: name another with --db")
    report(call(settings, users.register, request), f"added {name}", as_json=as_json)


@users_command.command("remove")
@click.argument("name")
@json_option
@settings_options()
@click.pass_context
def remove_user(context: click.Context, name: str, as_json: bool) -> None:
    """Delete a user, with their keys and grants."""
    request = build_request(users.UserRequest, {"username": name})
    result = call(load_settings_of_existing(context), users.delete_user, request)
    report(result, f"removed {name}", as_json=as_json)


@users_command.command("password")
@click.argument("name")
@json_option
@settings_options()
@click.pass_context
def set_password(context: click.Context, name: str, as_json: bool) -> None:
    """Set a user's password, which revokes their login tokens.

    The password is read from a prompt, or from the first line of stdin if that is no terminal.
    """
    settings = load_settings_of_existing(context)
    request = build_request(ChangePassword, {"username": name, "password": _read_password()})
    report(call(settings, change_password, request), f"set the password of {name}", as_json=as_json)


@users_command.group("groups")
def groups_command() -> None:
    """Manage groups, whose members share their grants."""


@groups_command.command("list")
@json_option
@settings_options()
@click.pass_context
def list_groups(context: click.Context, as_json: bool) -> None:
    """List the groups and their members."""
    result = call(load_settings_of_existing(context), users.list_groups, EmptyRequest())
    if as_json:
        print_json(result)
    elif result.groups:
        click.echo("\n".join(map(_describe_group, result.groups)))
    else:
        warn("there are no groups: make one with `mddbd users groups add GROUP`")


@groups_command.command("add")
@click.argument("group")
@click.argument("members", metavar="[USER]...", nargs=-1)
@click.option("--description", help="What the group is for.")
@json_option
@settings_options()
@click.pass_context
def add_group(
    context: click.Context,
    group: str,
    members: tuple[str, ...],
    description: str | None,
    as_json: bool,
) -> None:
    """Create a group, with any first members."""
    arguments = {"name": group, "members": list(members), "description": description}
    request = build_request(users.SetGroup, arguments)
    result = call(load_settings_of_existing(context), users.create_group, request)
    report(result, _describe_group(result), as_json=as_json)


@groups_command.command("remove")
@click.argument("group")
@json_option
@settings_options()
@click.pass_context
def remove_group(context: click.Context, group: str, as_json: bool) -> None:
    """Delete a group, with its grants."""
    request = build_request(users.GroupRequest, {"name": group})
    result = call(load_settings_of_existing(context), users.delete_group, request)
    report(result, f"removed {group}", as_json=as_json)


@groups_command.command("add-member")
@click.argument("group")
@click.argument("members", metavar="USER...", nargs=-1, required=True)
@json_option
@settings_options()
@click.pass_context
def add_member(context: click.Context, group: str, members: tuple[str, ...], as_json: bool) -> None:
    """Add users to a group. They stay in it whatever an identity provider claims."""
    request = build_request(users.ChangeMembers, {"name": group, "add": list(members)})
    result = call(load_settings_of_existing(context), users.change_members, request)
    report(result, _describe_group(result), as_json=as_json)


@groups_command.command("remove-member")
@click.argument("group")
@click.argument("members", metavar="USER...", nargs=-1, required=True)
@json_option
@settings_options()
@click.pass_context
def remove_member(
    context: click.Context, group: str, members: tuple[str, ...], as_json: bool
) -> None:
    """Remove users from a group."""
    request = build_request(users.ChangeMembers, {"name": group, "remove": list(members)})
    result = call(load_settings_of_existing(context), users.change_members, request)
    report(result, _describe_group(result), as_json=as_json)


def _read_password() -> str:
    """Read a password. It is never an argument, which other users could see in the process list."""
    if sys.stdin.isatty():
        return str(click.prompt("Password", hide_input=True, confirmation_prompt=True, err=True))
    try:
        return sys.stdin.buffer.readline(_MAX_LINE_BYTES).decode("utf-8-sig").rstrip("\r\n")
    except UnicodeDecodeError:
        raise click.ClickException("the password on stdin is not valid UTF-8") from None


def _describe_user(user: users.UserView) -> str:
    parts = [user.username]
    if user.admin:
        parts.append("admin")
    if user.groups:
        parts.append(f"in {', '.join(user.groups)}")
    if user.issuer:
        parts.append(f"signs in at {user.issuer} as {user.subject}")
    return printable("  ".join(parts))


def _describe_group(group: users.GroupView) -> str:
    members = ", ".join(group.members) or "no members"
    return printable("  ".join(filter(None, [group.name, members, group.description])))
