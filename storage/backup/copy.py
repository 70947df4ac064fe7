"""Every row of one database into an empty one, which keeps them only once they are verified.

Opening the two ends of a copy. A path is SQLite's file, and text is the URL of PostgreSQL.
"""

import asyncio
import hashlib
import marshal
import os
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    ExitStack,
    aclosing,
    asynccontextmanager,
    contextmanager,
)
from pathlib import Path
from typing import NamedTuple

from storage.concurrency import run_shielded
from storage.db import files, sqlite
from storage.db.connect import require_the_extra
from storage.db.engine import Columns, Destination, Reader, Row, Snapshot, Source, load_all, quoted
from storage.db.file_locks import AlreadyOwned, beside, is_backup, owning
from storage.db.files import create_private
from storage.db.schema import MIGRATIONS
from storage.db.sqlite import columns_after
from storage.errors import Conflict, Invalid, NotFound, Unavailable
from storage.files import SQLITE_PATH_BYTES, temporary_folder
from storage.integrity import breaches_in, damage_in

Place = Path | str


def open_source(place: Place) -> AbstractAsyncContextManager[Source]:
    """It is only read."""
    if isinstance(place, Path):
        return _source_file(place)
    require_the_extra()
    from storage.db.postgres import engine

    return engine.source(place)


def open_target(place: Place) -> AbstractAsyncContextManager[Destination]:
    """In today's format, and to itself. What is loaded counts only if the block ends well."""
    if isinstance(place, Path):
        return _target_file(beside(place, ""))
    require_the_extra()
    from storage.db.postgres import engine

    return engine.target(place)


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


_COUNTERS = ("store", "topics")
"""A database that has rows only here is empty."""
_OF_FOLDERS = "folder"
"""How the names of the tables that bind collections to this machine's folders start."""

_Count = Callable[[int], None]


class Copied(NamedTuple):
    rows: dict[str, int]
    """Of each table."""
    warnings: list[str]


async def copy(
    source: Place, target: Place, progress: Callable[[float], None] = lambda share: None
) -> Copied:
    async with open_source(source) as (original, is_in_use), _migrated(original) as snapshot:
        columns, warnings = await columns_after(MIGRATIONS), []
        if is_in_use:
            warnings.append(
                "the source is in use, so this is a snapshot: later writes are not in the copy"
            )
        async with open_target(target) as destination:
            await _check_target(destination, columns)
            if not isinstance(target, Path):
                columns = {k: v for k, v in columns.items() if not k.startswith(_OF_FOLDERS)}
                warnings += await _bindings_left(snapshot)
            rows = await _counts_in(snapshot, columns)
            count = _counting(3 * sum(rows.values()), progress)  # Loaded, and read back twice.
            await _load(snapshot, destination, columns, count)
            await _verify(snapshot, destination, columns, rows, count)
            warnings += await _mendable_faults_in(destination)
            # From here the two go their own ways, so no index of one may pass for the other's.
            await destination.execute("UPDATE store SET identity = ?", (secrets.token_hex(16),))
    return Copied(rows, warnings)


@asynccontextmanager
async def _migrated(source: Snapshot) -> AsyncIterator[Snapshot]:
    """Check the source, and yield it in the current format: if need be, as a temporary copy."""
    await _check_source(source)
    if (version := await source.format()) == len(MIGRATIONS):
        yield source
        return
    columns = await columns_after(MIGRATIONS[:version])
    scratch = temporary_folder(SQLITE_PATH_BYTES)
    try:
        create_private(path := Path(scratch.name, "source.db"))
        async with sqlite.connected(path, writes=True) as staged:
            async with staged.transaction():
                await sqlite.apply_migrations(staged, 0, version)
                await _load(source, staged, columns)
                await _verify(source, staged, columns, await _counts_in(source, columns))
                await sqlite.apply_migrations(staged, version)
            yield staged
    finally:
        await run_shielded(asyncio.to_thread(scratch.cleanup))


async def _load(
    source: Snapshot, target: Destination, columns: Columns, count: _Count = lambda rows: None
) -> None:
    for table, names in columns.items():
        await target.execute(f"DELETE FROM {table}")
        await load_all(source.batches(table, quoted(names)), target, table, names, count)


async def _check_source(source: Snapshot) -> None:
    if not (version := await source.format()):
        raise Invalid("the source holds no database of mddbd")
    if version > len(MIGRATIONS):
        raise Invalid(f"the source is in format {version}, of a newer release: upgrade mddbd")
    if damage := await damage_in(source):
        raise Invalid(f"the source is damaged ({damage}): copy a backup of it")


async def _check_target(target: Destination, tables: Iterable[str]) -> None:
    if damage := await damage_in(target):
        raise Conflict(f"the target is damaged ({damage}): name a new one")
    for table in tables:
        if table not in _COUNTERS and await target.fetch(f"SELECT 1 FROM {table} LIMIT 1"):
            raise Conflict(
                f"the target holds data (in the table {table}), and is never overwritten: name a "
                "new or empty one"
            )


async def _bindings_left(source: Reader) -> list[str]:
    return [
        f"{collection!r} follows a folder, which it cannot do on PostgreSQL: its documents are "
        "copied, and its files are no longer read or written"
        for (collection,) in await source.fetch("SELECT collection FROM folders ORDER BY 1")
    ]


async def _counts_in(database: Reader, tables: Iterable[str]) -> dict[str, int]:
    return {each: (await database.fetch(f"SELECT count(*) FROM {each}"))[0][0] for each in tables}


def _counting(total: int, progress: Callable[[float], None]) -> _Count:
    done = 0

    def count(rows: int) -> None:
        nonlocal done
        done += rows
        progress(done / total)

    return count


async def _verify(
    source: Snapshot,
    target: Snapshot,
    columns: Columns,
    rows: dict[str, int],
    count: _Count = lambda rows: None,
) -> None:
    arrived = await _counts_in(target, columns)
    for table, names in columns.items():
        theirs, ours = [await _digest_of(each, table, names, count) for each in (source, target)]
        if (rows[table], theirs) != (arrived[table], ours):
            raise Unavailable(
                f"the table {table} did not arrive as it left ({arrived[table]:,} rows of "
                f"{rows[table]:,}), so nothing was copied"
            )


async def _digest_of(database: Snapshot, table: str, columns: Sequence[str], count: _Count) -> int:
    """A sum, since the engines keep rows in different orders."""
    total = 0
    async with aclosing(database.batches(table, quoted(columns))) as batches:
        async for rows in batches:
            total += await asyncio.to_thread(sum, map(_digest_of_row, rows))
            count(len(rows))
    return total


def _digest_of_row(row: Row) -> int:
    # Later versions of the format depend on which objects are shared.
    return int.from_bytes(hashlib.sha256(marshal.dumps(row, 2)).digest())


async def _mendable_faults_in(target: Reader) -> list[str]:
    faults = await breaches_in(target)
    if loss := next((each for each in faults if not each.is_mendable), None):
        raise Invalid(
            f"the source is not sound ({loss.description}), so nothing was copied: run "
            "`mddbd check` on it"
        )
    return [f"both have {each.description}: run `mddbd check --repair`" for each in faults]
