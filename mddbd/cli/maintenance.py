"""`mddbd backup`, `mddbd restore` and `mddbd check`."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

import click

from config.settings import Settings
from mddbd.cli.options import json_option, settings_of, settings_options
from mddbd.cli.running import call, request_from, run
from mddbd.cli.terminal import print_json, printable, warn
from mddbd.operations.operation import Caller, Nothing
from mddbd.operations.server import backups
from mddbd.operations.server.backups import (
    BackupList,
    CreateBackup,
    ListBackups,
    RestoreBackup,
    Restored,
    as_text,
)
from mddbd.operations.server.checking import Checked, FaultView, check_database, repair_database
from storage.backup.folder import BackupFolder
from storage.backup.rescue import rescue
from storage.engines.ownership import AlreadyOwned
from storage.engines.sqlite import Corrupt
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
    made = call(settings, backups.create_backup, request)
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
    done = run(_rescued(settings, request)) or call(settings, backups.restore_backup, request)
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
        checked = call(settings, repair_database if repair else check_database, Nothing())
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
            return call(settings, backups.list_backups, request)
        except click.ClickException as error:
            if not isinstance(error.__cause__, Corrupt):
                raise
            trouble = error.message
    warn(trouble)
    every = run(asyncio.to_thread(BackupFolder(settings.path, settings.backup_dir).every))
    return backups.page_of(every, request)


async def _rescued(settings: Settings, request: RestoreBackup) -> Restored | None:
    """None if the database can take the restore as an operation."""
    backups.restore_backup.permit(Caller("cli", settings.mode), None)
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
