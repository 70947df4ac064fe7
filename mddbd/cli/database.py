"""Running a command or a server on the database, with typed requests and results."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

import click

from config.settings import Settings
from mddbd.cli.common import printable, run, run_until_signal, warn
from mddbd.database.commands import begin_command, parse_arguments, result_json
from mddbd.database.election import SharedDatabase
from mddbd.operations.base import (
    Caller,
    Database,
    EmptyRequest,
    Operation,
    RequestT,
    Result,
    ResultT,
)
from mddbd.operations.folders import wait_for_pushes
from mddbd.server.tuning import tune_process
from storage.backup.backups import BackupFolder, preserve_original
from storage.backup.offline import open_backup_view
from storage.db.file_locks import is_backup, refuse_backup
from storage.errors import Failure

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_BACKUP_OVERRIDES: dict[str, object] = {
    "mode": "read",
    "api_mode": None,
    "mcp_mode": None,
    "watch": {},
    "git": {},
    "embedding_provider": "none",
    "backup_interval": 0,
}


def serve(settings: Settings, server: Callable[[Settings], Awaitable[None]]) -> None:
    """Run a server until SIGINT or SIGTERM, which is its normal way to stop."""

    async def open_and_serve() -> None:
        async with _protect_backup(settings, read_only=settings.is_read_only) as effective:
            await server(effective)

    tune_process()
    with suppress(asyncio.CancelledError):
        run_until_signal(open_and_serve())


def with_database(
    settings: Settings,
    work: Callable[[Database, Caller], Awaitable[_Result]],
    *,
    read_only: bool = False,
) -> _Result:
    """Open the database, run `work` on it, and close it."""

    async def open_and_work() -> _Result:
        async with open_database(settings, read_only=read_only) as (database, caller):
            return await work(database, caller)

    return run(open_and_work())


@asynccontextmanager
async def open_database(
    settings: Settings, *, read_only: bool
) -> AsyncIterator[tuple[Database, Caller]]:
    """Yield the database, as its owner or as a guest, and the command's caller."""
    async with (
        _protect_backup(settings, read_only=read_only) as settings,
        # Under a command's settings a job could lose documents to a limit, or its callback.
        SharedDatabase.open(settings, is_command=True) as database,
    ):
        caller = await begin_command(database, settings, is_guest=database.is_guest)
        yield database, caller
        if settings.write_back and not read_only:
            for name in (await database.call(wait_for_pushes, EmptyRequest(), caller)).unpushed:
                warn(f"the changes to {name!r} are stored, and will be pushed at a later time")


@asynccontextmanager
async def _protect_backup(settings: Settings, *, read_only: bool) -> AsyncIterator[Settings]:
    """Yield the settings to run with. A backup is read from a private copy, and never written."""
    if settings.database_url or not is_backup(settings.path):
        yield settings
        return
    backups = BackupFolder(settings.path, settings.backup_dir)
    if not read_only:
        refuse_backup(settings.path)
        kept = await preserve_original(settings.path, backups)
        logger.warning(
            "%s is a backup in the place of the database, and becomes live: the original is kept "
            "as %s",
            settings.path,
            kept,
        )
        yield settings
        return
    async with open_backup_view(settings.path) as view:
        logger.warning(
            "%s is a backup: a temporary copy is read, which watches no folder and embeds nothing",
            settings.path,
        )
        yield settings.on_private_copy(view, _BACKUP_OVERRIDES | {"backup_dir": backups.path})


def call(settings: Settings, operation: Operation[RequestT, ResultT], request: RequestT) -> ResultT:
    """Open the database and perform one operation."""
    return with_database(
        settings,
        lambda database, caller: database.call(operation, request, caller),
        read_only=not operation.writes,
    )


def build_request(request_type: type[RequestT], arguments: Mapping[str, object]) -> RequestT:
    """Validate a command's arguments as an operation's request. Raises `click.UsageError`."""
    try:
        return parse_arguments(request_type, arguments)
    except Failure as failure:
        raise click.UsageError(str(failure)) from None


def print_json(result: Result) -> None:
    click.echo(result_json(result))


def report(result: Result, summary: str, *, as_json: bool) -> None:
    """Print the result of a change, as JSON or as a one-line summary."""
    if as_json:
        print_json(result)
    else:
        click.echo(printable(summary))
