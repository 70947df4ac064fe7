"""`mddbd backup`, `mddbd restore` and `mddbd check`.

`mddbd health`, for a supervisor to run.

`mddbd keys`.
"""

import asyncio
import os
import time
from contextlib import suppress
from pathlib import Path

import click
from pydantic import TypeAdapter, ValidationError

from config.settings import Settings
from config.values import Timeout
from mddbd.cli.common import (
    call,
    json_option,
    print_json,
    printable,
    request_from,
    run,
    settings_of,
    settings_of_existing,
    settings_options,
    warn,
)
from mddbd.database.rpc import OwnerAbsent, visit
from mddbd.operations import backup
from mddbd.operations.auth.api_keys import (
    CreateKey,
    KeyView,
    OfKey,
    create_key,
    delete_key,
    list_own_keys,
)
from mddbd.operations.backup import (
    BackupList,
    Checked,
    CreateBackup,
    FaultView,
    ListBackups,
    RestoreBackup,
    Restored,
    as_text,
    check_database,
    repair_database,
)
from mddbd.operations.base import Caller, EmptyRequest
from mddbd.operations.status import PATIENCE_SECONDS, Health, get_health
from storage.backup.backups import BackupFolder
from storage.backup.offline import rescue
from storage.db.file_locks import AlreadyOwned
from storage.db.sqlite import Corrupt
from storage.documents import check_name
from storage.errors import Failure
from storage.options import StoreOptions


@click.command("backup")
@click.argument("name", required=False)
@click.option("--list", "is_listing", is_flag=True, help="List the backups, and make none.")
@json_option
@settings_options()
@click.pass_context
def backup_command(
    context: click.Context, name: str | None, is_listing: bool, as_json: bool
) -> None:
    """Make a checked copy in the backup folder. It prints the path."""
    if name and is_listing:
        raise click.UsageError("--list takes no name")
    if is_listing:
        _list(settings_of(context), as_json)
        return
    settings = _of_an_existing_database(context)
    request = request_from(CreateBackup, {"to": name and _as_given(name)})
    made = call(settings, backup.create_backup, request)
    if as_json:
        print_json(made)
    else:
        click.echo(printable(made.backup))


@click.command("restore")
@click.argument("name")
@click.option("--accounts", is_flag=True, help="Take its users, groups, keys and grants too.")
@json_option
@settings_options()
@click.pass_context
def restore_command(context: click.Context, name: str, accounts: bool, as_json: bool) -> None:
    """Go back to a backup. It keeps what it replaces, and works on a damaged or lost database."""
    settings = settings_of(context)
    request = request_from(RestoreBackup, {"from": _as_given(name), "accounts": accounts})
    done = run(_rescued(settings, request)) or call(settings, backup.restore_backup, request)
    for warning in done.warnings or ():
        warn(warning)
    if as_json:
        print_json(done)
    else:
        kept = f", and kept what it replaced as {done.kept}" if done.kept else ""
        click.echo(printable(f"restored {name}{kept}"))


@click.command("check")
@click.option("--repair", is_flag=True, help="Rebuild what is derived, where it is wrong.")
@json_option
@settings_options()
@click.pass_context
def check_command(context: click.Context, repair: bool, as_json: bool) -> None:
    """Check the database and its index, while they are in use or not."""
    settings = _of_an_existing_database(context)
    try:
        checked = call(settings, repair_database if repair else check_database, EmptyRequest())
    except click.ClickException as error:
        if not isinstance(corrupt := error.__cause__, Corrupt):
            raise
        checked = Checked(faults=[FaultView(fault=f"the file {corrupt.problem}", repairable=False)])
    if as_json:
        print_json(checked)
    else:
        for fault in checked.repaired or ():
            click.echo(f"repaired: {printable(fault)}")
        for each in checked.faults:
            click.echo(f"fault: {printable(each.fault)}")
        click.echo(_verdict(checked))
    context.exit(1 if checked.faults else 0)


def _list(settings: Settings, as_json: bool) -> None:
    listing = _listing(settings, ListBackups(limit=settings.max_page_size))
    if left_out := listing.total - len(listing.backups):
        warn(f"the oldest {left_out:,} are left out (MDDB_MAX_PAGE_SIZE)")
    if as_json:
        print_json(listing)
    else:
        for each in listing.backups:
            click.echo(printable(each.backup))


def _listing(settings: Settings, request: ListBackups) -> BackupList:
    """The owner knows the folder best, but the list is needed most when there can be no owner."""
    if not (trouble := _absence(settings)):
        try:
            return call(settings, backup.list_backups, request)
        except click.ClickException as error:
            if not isinstance(error.__cause__, Corrupt):
                raise
            trouble = error.message
    warn(trouble)
    every = run(asyncio.to_thread(BackupFolder(settings.path, settings.backup_dir).every))
    return backup.page_of(every, request)


async def _rescued(settings: Settings, request: RestoreBackup) -> Restored | None:
    """None if the database can take the restore as an operation."""
    backup.restore_backup.permit(Caller("cli", settings.mode), None)
    if settings.database_url:
        return None
    options = StoreOptions(backup_folder=settings.backup_dir)
    with suppress(AlreadyOwned):
        if done := await rescue(
            settings.path, request.source, options, with_accounts=request.accounts
        ):
            is_surprise = not (done.has_todays_accounts or request.accounts)
            warning = (
                "today's users, keys, grants and watched folders could not be read, so these are "
                "the backup's: revoke again whatever has been revoked since"
            )
            return Restored(
                restored=request.source,
                kept=done.kept and as_text(done.kept),
                warnings=[warning] if is_surprise else None,
            )
    return None


def _verdict(checked: Checked) -> str:
    if not checked.faults:
        return "the database and its index are sound"
    if not all(each.repairable for each in checked.faults):
        return "only a restore can mend this, so a repair changes nothing: run `mddbd restore NAME`"
    return "no document is harmed: run `mddbd check --repair`"


def _of_an_existing_database(context: click.Context) -> Settings:
    """Any other command would create it."""
    settings = settings_of(context)
    if absence := _absence(settings):
        raise click.ClickException(absence)
    return settings


def _absence(settings: Settings) -> str | None:
    """SQLite would take a file that has been cut to nothing for a new database, and a sound one."""
    if settings.database_url:
        return None
    if not os.path.exists(database := settings.path):  # noqa: PTH110 - unlike pathlib, it never raises
        return printable(f"there is no database at {database}: name it with --db, or restore it")
    if database.is_file() and not database.stat().st_size:
        return printable(f"there is no database at {database}, only an empty file: restore it")
    return None


def _as_given(name: str) -> str:
    """A path, as a shell completes it, starts from the working directory."""
    return str(Path(name).absolute()) if os.sep in name else name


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
        return await owner.call(get_health, EmptyRequest(), Caller("cli", settings.mode))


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
    found = call(settings_of_existing(context), list_own_keys, EmptyRequest())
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
