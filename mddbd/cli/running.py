"""Running a command's work: its event loop, its signals and its errors."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import click

from config.settings import Settings
from config.sources import BadSettings
from mddbd.cli.terminal import printable
from mddbd.database.shared import SharedDatabase
from mddbd.operations.arguments import Dialect, validate
from mddbd.operations.collections.folders import bind_as_set, wait_for_folders
from mddbd.operations.operation import Caller, Database, Nothing, Operation, RequestT, ResultT
from mddbd.service.tuning import tune_process
from storage.backup.copies import keep_original
from storage.backup.folder import BackupFolder
from storage.backup.viewing import view_of
from storage.engines.ownership import is_backup, refuse_backup
from storage.errors import Failure

logger = logging.getLogger(__name__)

_Result = TypeVar("_Result")

_FLAG_DIALECT = Dialect(spell=lambda name: name.replace("_", "-"))
_FOR_A_BACKUP: dict[str, object] = {"watch": {}, "embedding_provider": "none"}


def serve(settings: Settings, server: Callable[[Settings], Awaitable[None]]) -> None:
    """Run a server, for which a signal is the usual way to end."""

    async def open_and_serve() -> None:
        async with _sparing_backups(settings, only_reads=settings.is_read_only) as effective:
            await server(effective)

    tune_process()
    with suppress(asyncio.CancelledError):
        _run(open_and_serve())


def with_database(
    settings: Settings,
    work: Callable[[Database, Caller], Awaitable[_Result]],
    *,
    only_reads: bool = False,
) -> _Result:
    """A command has no later chance to see the files, so it waits for a scan that it starts."""

    async def open_and_work(settings: Settings) -> _Result:
        # Under a command's settings a job could lose documents to a limit, or its callback.
        async with SharedDatabase.open(settings, is_command=True) as database:
            caller = Caller("cli", settings.mode, write_back=settings.write_back)
            await bind_as_set(database, settings)
            if settings.watch or not database.is_guest:
                await database.call(wait_for_folders, Nothing(), caller)
            return await work(database, caller)

    async def work_sparing_backups() -> _Result:
        async with _sparing_backups(settings, only_reads=only_reads) as effective:
            return await open_and_work(effective)

    return run(work_sparing_backups())


@asynccontextmanager
async def _sparing_backups(settings: Settings, *, only_reads: bool) -> AsyncIterator[Settings]:
    """Yield the settings to run with. A backup is read from a private copy, and never written."""
    if settings.database_url or not is_backup(settings.path):
        yield settings
        return
    backups = BackupFolder(settings.path, settings.backup_dir)
    if not only_reads:
        refuse_backup(settings.path)
        kept = await keep_original(settings.path, backups)
        logger.warning(
            "%s is a backup in the place of the database, and becomes live: the original is kept "
            "as %s",
            settings.path,
            kept,
        )
        yield settings
        return
    async with view_of(settings.path) as view:
        logger.warning(
            "%s is a backup: a temporary copy is read, which follows no folder and embeds nothing",
            settings.path,
        )
        yield settings.on_private_copy(view, _FOR_A_BACKUP | {"backup_dir": backups.path})


def call(settings: Settings, operation: Operation[RequestT, ResultT], request: RequestT) -> ResultT:
    return with_database(
        settings,
        lambda database, caller: database.call(operation, request, caller),
        only_reads=not operation.writes,
    )


def run(work: Coroutine[Any, Any, _Result]) -> _Result:
    """A failure becomes the cause of a `ClickException`."""
    try:
        return _run(work)
    except asyncio.CancelledError:
        raise click.Abort from None


def request_from(request_type: type[RequestT], given: Mapping[str, object]) -> RequestT:
    if any(isinstance(each, str) and not _is_unicode(each) for each in given.values()):
        raise click.UsageError("an argument is not valid UTF-8")
    try:
        present = {name: value for name, value in given.items() if value is not None}
        return validate(request_type, present, _FLAG_DIALECT)
    except Failure as failure:
        raise click.UsageError(str(failure)) from None


def _is_unicode(text: str) -> bool:
    return not any("\ud800" <= character <= "\udfff" for character in text)


def _run(work: Coroutine[Any, Any, _Result]) -> _Result:
    async def until_signalled() -> _Result:
        loop = asyncio.get_running_loop()
        task = asyncio.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            # Only once: a second signal must not cut short the closing of the database.
            loop.add_signal_handler(number, lambda: task.cancelling() or task.cancel())
        return await task

    try:
        return asyncio.run(until_signalled())
    except (Failure, BadSettings, OSError) as error:
        raise click.ClickException(printable(str(error))) from error
