"""The administration commands: `mddbd backup`, `restore` and `check`."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

import click

from config.settings import Settings
from mddbd.cli.common import json_option, load_settings, printable, run, settings_options, warn
from mddbd.cli.database import build_request, call, print_json
from mddbd.operations import backup
from mddbd.operations.backup import (
    BackupList,
    CreateBackup,
    ListBackups,
    RestoreBackup,
    RestoreResult,
    path_to_text,
)
from mddbd.operations.base import Caller, EmptyRequest
from mddbd.operations.integrity import (
    IntegrityProblemView,
    IntegrityReport,
    check_database,
    repair_database,
)
from storage.backup.backups import BackupFolder
from storage.backup.offline import restore_offline
from storage.db.file_locks import AlreadyOwned
from storage.db.sqlite import DatabaseCorrupt
from storage.options import StoreOptions


@click.command("backup")
@click.argument("name", required=False)
@click.option(
    "--list", "is_listing", is_flag=True, help="List the existing backups instead of creating one."
)
@json_option
@settings_options()
@click.pass_context
def backup_command(
    context: click.Context, name: str | None, is_listing: bool, as_json: bool
) -> None:
    """Create a verified backup, and print its path.

    The backup is written to the backup directory (MDDB_BACKUP_DIR).
    """
    if name and is_listing:
        raise click.UsageError("--list takes no name")
    if is_listing:
        _print_backups(load_settings(context), as_json)
        return
    settings = _require_database(context)
    request = build_request(CreateBackup, {"to": name and _resolve_backup_name(name)})
    result = call(settings, backup.create_backup, request)
    if as_json:
        print_json(result)
    else:
        click.echo(printable(result.backup))


@click.command("restore")
@click.argument("name")
@click.option(
    "--accounts", is_flag=True, help="Also restore the backup's users, groups, API keys and grants."
)
@json_option
@settings_options()
@click.pass_context
def restore_command(context: click.Context, name: str, accounts: bool, as_json: bool) -> None:
    """Restore the database from a backup.

    The data that is replaced is kept. This also works if the database is corrupted or missing.
    """
    settings = load_settings(context)
    request = build_request(
        RestoreBackup, {"from": _resolve_backup_name(name), "accounts": accounts}
    )
    result = run(_try_offline_restore(settings, request)) or call(
        settings, backup.restore_backup, request
    )
    for warning in result.warnings or ():
        warn(warning)
    if as_json:
        print_json(result)
    else:
        kept = f", and kept what it replaced as {result.kept}" if result.kept else ""
        click.echo(printable(f"restored {name}{kept}"))


@click.command("check")
@click.option("--repair", is_flag=True, help="Rebuild any derived data that is inconsistent.")
@json_option
@settings_options()
@click.pass_context
def check_command(context: click.Context, repair: bool, as_json: bool) -> None:
    """Check the integrity of the database and its index.

    This works whether or not the database is in use.
    """
    settings = _require_database(context)
    try:
        report = call(settings, repair_database if repair else check_database, EmptyRequest())
    except click.ClickException as error:
        if not isinstance(corrupt := error.__cause__, DatabaseCorrupt):
            raise
        report = IntegrityReport(
            faults=[IntegrityProblemView(fault=f"the file {corrupt.problem}", repairable=False)]
        )
    if as_json:
        print_json(report)
    else:
        for repaired in report.repaired or ():
            click.echo(f"repaired: {printable(repaired)}")
        for problem in report.faults:
            click.echo(f"fault: {printable(problem.fault)}")
        click.echo(_summarize_check(report))
    context.exit(1 if report.faults else 0)


def _print_backups(settings: Settings, as_json: bool) -> None:
    listing = _list_backups(settings, ListBackups(limit=settings.max_page_size))
    if omitted := listing.total - len(listing.backups):
        warn(f"the oldest {omitted:,} are left out (MDDB_MAX_PAGE_SIZE)")
    if as_json:
        print_json(listing)
    else:
        for entry in listing.backups:
            click.echo(printable(entry.backup))


def _list_backups(settings: Settings, request: ListBackups) -> BackupList:
    """List backups through the owner process, which knows the backup directory in use.

    If the database is missing or corrupted, which is when the list is needed most, read the
    directory directly.
    """
    if not (problem := _missing_database_message(settings)):
        try:
            return call(settings, backup.list_backups, request)
        except click.ClickException as error:
            if not isinstance(error.__cause__, DatabaseCorrupt):
                raise
            problem = error.message
    warn(problem)
    backups = run(asyncio.to_thread(BackupFolder(settings.path, settings.backup_dir).list_all))
    return backup.paginate_backups(backups, request)


async def _try_offline_restore(settings: Settings, request: RestoreBackup) -> RestoreResult | None:
    """Restore a database that cannot be opened. Return None if a normal restore will work."""
    backup.restore_backup.check_access(Caller("cli", settings.mode), None)
    if settings.database_url:
        return None
    options = StoreOptions(
        backup_folder=settings.backup_dir, audit_is_allowed=settings.audit_enabled is not False
    )
    with suppress(AlreadyOwned):
        if result := await restore_offline(
            settings.path, request.source, options, with_accounts=request.accounts
        ):
            accounts_were_replaced = not (result.kept_current_accounts or request.accounts)
            warning = (
                "the current users, keys, grants and watched folders could not be read, so the "
                "backup's are used: revoke again whatever has been revoked since"
            )
            return RestoreResult(
                restored=request.source,
                kept=result.kept and path_to_text(result.kept),
                warnings=[warning] if accounts_were_replaced else None,
            )
    return None


def _summarize_check(report: IntegrityReport) -> str:
    if not report.faults:
        return "the database and its index are sound"
    if not all(problem.repairable for problem in report.faults):
        return "only a restore can fix this, so a repair changes nothing: run `mddbd restore NAME`"
    return "no document is damaged: run `mddbd check --repair`"


def _require_database(context: click.Context) -> Settings:
    """Load the settings, and fail if there is no database, since opening it would create one."""
    settings = load_settings(context)
    if message := _missing_database_message(settings):
        raise click.ClickException(message)
    return settings


def _missing_database_message(settings: Settings) -> str | None:
    """Return an error message if the database file is missing or empty.

    SQLite would treat a file that was truncated to zero bytes as a new, valid database.
    """
    if settings.database_url:
        return None
    if not os.path.exists(database := settings.path):  # noqa: PTH110 - unlike pathlib, it never raises
        return printable(f"there is no database at {database}: name it with --db, or restore it")
    if database.is_file() and not database.stat().st_size:
        return printable(f"there is no database at {database}, only an empty file: restore it")
    return None


def _resolve_backup_name(name: str) -> str:
    """Resolve a path against the working directory, as a shell does. Keep a bare name as it is."""
    return str(Path(name).absolute()) if os.sep in name else name
