"""Checked copies: of the live database to keep, and of a backup to restore from."""

import asyncio
import shutil
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from storage.backup import files
from storage.backup.folder import Backup, BackupFolder, taken
from storage.checks.invariants import breaches_in, damage_in
from storage.engines import sqlite
from storage.engines.engine import Engine, Reader
from storage.engines.ownership import beside
from storage.errors import Invalid, Unavailable, Unreachable


async def save(engine: Engine, target: Path, *, is_thorough: bool = True) -> Backup:
    """Copies one commit's state. Unless thorough, it checks the copy's structure only."""
    with _explaining(f"no backup was made in {target.parent}"):
        async with files.draft_in(target.parent) as draft:
            await engine.write_out(draft)
            async with sqlite.connected(draft) as copy:
                if fault := await damage_in(copy) or (is_thorough and await _loss_in(copy)):
                    raise Unavailable(f"the copy is not sound ({fault}): run `mddbd check`")
            try:
                await asyncio.to_thread(files.give_name, draft, target)
            except FileExistsError:
                raise taken(target) from None
        return await asyncio.to_thread(Backup.at, target)


async def keep_original(backup: Path, folder: BackupFolder) -> Path:
    """Copy a backup into the backup folder, before the file itself becomes a live database."""
    with _explaining(f"{backup} was left unchanged, since no copy of it fits in {folder.path}"):
        async with files.draft_in(folder.path) as draft:
            await asyncio.to_thread(shutil.copyfile, backup, draft)
            target = await asyncio.to_thread(folder.vacancy_like, "before-first-start")
            await asyncio.to_thread(files.give_name, draft, target)
    return target


@asynccontextmanager
async def staged(backup: Path, database: Path) -> AsyncIterator[Path]:
    """A private copy in today's format, so that what is checked is what is restored."""
    with _explaining("nothing was restored", of_the_database=False):
        async with files.draft_in(staging_folder(database)) as draft:
            await asyncio.to_thread(_copy, backup, draft)
            try:
                await _make_ready(draft)
            except sqlite.Unusable as unusable:
                raise Invalid(
                    f"the backup {backup.name!r} {unusable.problem}, so nothing was restored"
                ) from None
            yield draft


def staging_folder(database: Path) -> Path:
    return beside(database, ".derived")


def _copy(backup: Path, draft: Path) -> None:
    if (log := beside(backup, "-wal")).exists() and log.stat().st_size:
        raise Invalid(
            f"some commits of {backup.name!r} are in {log.name!r}, so nothing was restored: "
            "make one file of the two with `mddbd backup --db`"
        )
    shutil.copyfile(backup, draft)


async def _make_ready(draft: Path) -> None:
    async with sqlite.connected(draft, writes=True) as copy:
        if not (version := await sqlite.format_of(copy, draft)):
            raise sqlite.Unusable(draft, "is empty", "choose another")
        if damage := await damage_in(copy):
            raise sqlite.damaged(draft, damage)
        await copy.execute("PRAGMA journal_mode = DELETE")
        await sqlite.migrate(copy, version)
        if loss := await _loss_in(copy):
            raise sqlite.damaged(draft, loss)


async def _loss_in(copy: Reader) -> str | None:
    faults = await breaches_in(copy)
    return next((each.description for each in faults if not each.is_mendable), None)


@contextmanager
def _explaining(outcome: str, *, of_the_database: bool = True) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"{outcome}: {error.strerror}") from error
    except Unavailable as failure:
        if isinstance(failure, sqlite.Corrupt | Unreachable) or not of_the_database:
            raise
        # SQLite does not say which of the two files it could not use.
        reason = failure.__cause__ if isinstance(failure.__cause__, sqlite3.Error) else failure
        raise Unavailable(f"{outcome}: {reason}") from failure
