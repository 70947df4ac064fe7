"""Opening the two ends of a copy. A path is SQLite's file, and text is the URL of PostgreSQL."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, ExitStack, asynccontextmanager, contextmanager
from pathlib import Path

from storage.backup import files
from storage.engines import sqlite
from storage.engines.bulk import Destination, Source
from storage.engines.opening import require_the_extra
from storage.engines.ownership import AlreadyOwned, beside, is_backup, owning
from storage.errors import Conflict, NotFound

Place = Path | str


def open_source(place: Place) -> AbstractAsyncContextManager[Source]:
    """It is only read."""
    if isinstance(place, Path):
        return _source_file(place)
    require_the_extra()
    from storage.engines.postgres import copying

    return copying.source(place)


def open_target(place: Place) -> AbstractAsyncContextManager[Destination]:
    """In today's format, and to itself. What is loaded counts only if the block ends well."""
    if isinstance(place, Path):
        return _target_file(beside(place, ""))
    require_the_extra()
    from storage.engines.postgres import copying

    return copying.target(place)


@asynccontextmanager
async def _source_file(path: Path) -> AsyncIterator[Source]:
    if not await asyncio.to_thread(os.path.isfile, path):
        raise NotFound(f"there is no database at {path}")
    with _alone(path, "stop that mddbd, or run `mddbd backup` and copy the backup"):
        async with sqlite.frozen_at_rest(path) as snapshot:
            await sqlite.format_of(snapshot, path)
            yield Source(snapshot, is_in_use=False)


@asynccontextmanager
async def _target_file(path: Path) -> AsyncIterator[Destination]:
    if await asyncio.to_thread(is_backup, path):
        raise Conflict(f"the target {path} is a backup, which is never changed: name a new file")
    with _alone(path, "stop that mddbd first"):
        if await asyncio.to_thread(_is_there, path):
            async with _filling(path) as target:
                yield target
            return
        async with files.draft_in(path.parent) as draft:
            async with _filling(draft) as target:
                yield target
            try:
                await asyncio.to_thread(files.give_name, draft, path)
            except FileExistsError:
                raise Conflict(f"{path} has been made meanwhile, and is not replaced") from None


@asynccontextmanager
async def _filling(path: Path) -> AsyncIterator[Destination]:
    async with sqlite.connected(path, writes=True) as database:
        version = await sqlite.format_of(database, path)
        await asyncio.to_thread(sqlite.restrict_files, path)
        # One transaction, so that a target that is refused keeps its format.
        async with database.transaction():
            await sqlite.apply_migrations(database, version)
            yield database
        await sqlite.put_in_service(database)


def _is_there(path: Path) -> bool:
    if path.is_dir():
        raise Conflict(f"{path} is a folder: name a file")
    if path.exists():
        return True
    for log in (beside(path, "-wal"), beside(path, "-journal")):
        if log.exists() and log.stat().st_size:  # SQLite would apply it to the new file.
            raise Conflict(f"{log} is left from another database: move it away first")
    return False


@contextmanager
def _alone(path: Path, way_out: str) -> Iterator[None]:
    """Makes no lock file, since a backup's folder may be read-only, and lists what it holds."""
    with ExitStack() as stack:
        if beside(path, ".lock").exists() and not is_backup(path):
            try:
                stack.enter_context(owning(path))
            except AlreadyOwned as owned:
                raise Conflict(f"{owned}: {way_out}") from None
        yield
