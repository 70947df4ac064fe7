"""Copying a whole database into an empty one, within or between SQLite and PostgreSQL.

The target commits only after its row counts and checksums match the source's.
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
from storage.db.connect import require_postgres_extra
from storage.db.engine import (
    Columns,
    CopySource,
    CopyTarget,
    OldDatabase,
    Reader,
    Row,
    Snapshot,
    load_table,
    quote_columns,
)
from storage.db.file_locks import AlreadyOwned, hold_owner_lock, is_backup, side_path
from storage.db.files import create_private
from storage.db.schema import MIGRATIONS
from storage.db.sqlite import columns_after
from storage.errors import Conflict, Invalid, NotFound, Unavailable
from storage.files import SQLITE_PATH_BYTES, temporary_folder
from storage.integrity import find_damage, find_violations

DatabaseLocation = Path | str
"""The path of an SQLite file, or the URL of a PostgreSQL database."""
_RowCallback = Callable[[int], None]

_COUNTER_TABLES = ("store", "topics")
"""A database that has rows only in these tables counts as empty."""
_FOLDER_TABLE_PREFIX = "folder"
"""The name prefix of the tables that bind collections to this machine's folders."""


class CopyResult(NamedTuple):
    """The result of a copy."""

    rows: dict[str, int]
    """The number of rows that were copied, by table."""
    warnings: list[str]


async def copy_database(
    source: DatabaseLocation,
    target: DatabaseLocation,
    progress: Callable[[float], None] = lambda fraction: None,
) -> CopyResult:
    """Copy and verify every table. `progress` is called with the fraction that is done."""
    async with (
        _open_source(source) as (original, is_in_use),
        _in_current_format(original) as snapshot,
    ):
        columns, warnings = await columns_after(MIGRATIONS), []
        if is_in_use:
            warnings.append(
                "the source is in use, so this is a snapshot: later writes are not in the copy"
            )
        async with _open_target(target) as destination:
            await _check_target(destination, columns)
            if not isinstance(target, Path):
                columns = {
                    table: names
                    for table, names in columns.items()
                    if not table.startswith(_FOLDER_TABLE_PREFIX)
                }
                warnings += await _watched_folder_warnings(snapshot)
            rows = await _count_rows(snapshot, columns)
            on_rows = _track_progress(
                3 * sum(rows.values()), progress
            )  # Loaded, and read back twice.
            await _load(snapshot, destination, columns, on_rows)
            await _verify(snapshot, destination, columns, rows, on_rows)
            warnings += await _check_invariants(destination)
            # The databases diverge from here, so an index of one must not pass for the other's.
            await destination.execute("UPDATE store SET identity = ?", (secrets.token_hex(16),))
    return CopyResult(rows, warnings)


def _open_source(location: DatabaseLocation) -> AbstractAsyncContextManager[CopySource]:
    """Open a snapshot of the source, which is never written to."""
    if isinstance(location, Path):
        return _open_sqlite_source(location)
    require_postgres_extra()
    from storage.db.postgres import engine

    return engine.open_source(location)


def _open_target(location: DatabaseLocation) -> AbstractAsyncContextManager[CopyTarget]:
    """Open the target exclusively, in the current format. It commits only if the block succeeds."""
    if isinstance(location, Path):
        return _open_sqlite_target(side_path(location, ""))
    require_postgres_extra()
    from storage.db.postgres import engine

    return engine.open_target(location, _require_empty)


@asynccontextmanager
async def _require_empty(old: OldDatabase) -> AsyncIterator[None]:
    """A `MigrationGuard`, so that a target that is refused keeps its format."""
    version = await old.snapshot.format_version()
    await _check_target(old.snapshot, await columns_after(MIGRATIONS[:version]))
    yield


@asynccontextmanager
async def _open_sqlite_source(path: Path) -> AsyncIterator[CopySource]:
    if not await asyncio.to_thread(os.path.isfile, path):
        raise NotFound(f"there is no database at {path}")
    with _hold_existing_lock(path, "stop that mddbd, or run `mddbd backup` and copy the backup"):
        async with sqlite.open_offline_snapshot(path) as snapshot:
            await sqlite.read_format(snapshot, path)
            yield CopySource(snapshot, is_in_use=False)


@asynccontextmanager
async def _open_sqlite_target(path: Path) -> AsyncIterator[CopyTarget]:
    if await asyncio.to_thread(is_backup, path):
        raise Conflict(f"the target {path} is a backup, which is never changed: name a new file")
    with _hold_existing_lock(path, "stop that mddbd first"):
        if await asyncio.to_thread(_target_exists, path):
            async with _begin_load(path) as target:
                yield target
            return
        async with files.scratch_file(path.parent) as scratch:
            async with _begin_load(scratch) as target:
                yield target
            try:
                await asyncio.to_thread(files.publish, scratch, path)
            except FileExistsError:
                raise Conflict(f"{path} was created during the copy, and is not replaced") from None


@asynccontextmanager
async def _begin_load(path: Path) -> AsyncIterator[CopyTarget]:
    async with sqlite.open_connection(path, writes=True) as database:
        version = await sqlite.read_format(database, path)
        await asyncio.to_thread(sqlite.restrict_files, path)
        # One transaction, so that a target that is refused keeps its format.
        async with database.transaction():
            await sqlite.apply_migrations(database, version)
            yield database
        await sqlite.enable_wal(database)


def _target_exists(path: Path) -> bool:
    if path.is_dir():
        raise Conflict(f"{path} is a folder: name a file")
    if path.exists():
        return True
    for log in (side_path(path, "-wal"), side_path(path, "-journal")):
        if log.exists() and log.stat().st_size:  # SQLite would apply it to the new file.
            raise Conflict(f"{log} is left from another database: move it away first")
    return False


@contextmanager
def _hold_existing_lock(path: Path, suggestion: str) -> Iterator[None]:
    """Hold the owner lock, if the database has a lock file.

    None is created, since a backup's folder may be read-only, and its files are listed as backups.
    """
    with ExitStack() as stack:
        if side_path(path, ".lock").exists() and not is_backup(path):
            try:
                stack.enter_context(hold_owner_lock(path))
            except AlreadyOwned as owned:
                raise Conflict(f"{owned}: {suggestion}") from None
        yield


@asynccontextmanager
async def _in_current_format(source: Snapshot) -> AsyncIterator[Snapshot]:
    """Check the source, and yield it in the current format: if need be, as a temporary copy."""
    await _check_source(source)
    if (version := await source.format_version()) == len(MIGRATIONS):
        yield source
        return
    columns = await columns_after(MIGRATIONS[:version])
    scratch = temporary_folder(SQLITE_PATH_BYTES)
    try:
        create_private(path := Path(scratch.name, "source.db"))
        async with sqlite.open_connection(path, writes=True) as staged:
            async with staged.transaction():
                await sqlite.apply_migrations(staged, 0, version)
                await _load(source, staged, columns)
                await _verify(source, staged, columns, await _count_rows(source, columns))
                await sqlite.apply_migrations(staged, version)
            yield staged
    finally:
        await run_shielded(asyncio.to_thread(scratch.cleanup))


async def _load(
    source: Snapshot,
    target: CopyTarget,
    columns: Columns,
    on_rows: _RowCallback = lambda rows: None,
) -> None:
    for table, names in columns.items():
        await target.execute(f"DELETE FROM {table}")
        await load_table(
            source.read_batches(table, quote_columns(names)), target, table, names, on_rows
        )


async def _check_source(source: Snapshot) -> None:
    if not (version := await source.format_version()):
        raise Invalid("the source holds no database of mddbd")
    if version > len(MIGRATIONS):
        raise Invalid(f"the source is in format {version}, of a newer release: upgrade mddbd")
    if damage := await find_damage(source):
        raise Invalid(f"the source is damaged ({damage}): copy a backup of it")


async def _check_target(target: Snapshot, tables: Iterable[str]) -> None:
    if damage := await find_damage(target):
        raise Conflict(f"the target is damaged ({damage}): name a new one")
    for table in tables:
        if table not in _COUNTER_TABLES and await target.fetch(f"SELECT 1 FROM {table} LIMIT 1"):
            raise Conflict(
                f"the target holds data (in the table {table}), and is never overwritten: name a "
                "new or empty one"
            )


async def _watched_folder_warnings(source: Reader) -> list[str]:
    return [
        f"{collection!r} follows a folder, which PostgreSQL does not support: its documents are "
        "copied, and its files are no longer read or written"
        for (collection,) in await source.fetch("SELECT collection FROM folders ORDER BY 1")
    ]


async def _count_rows(database: Reader, tables: Iterable[str]) -> dict[str, int]:
    return {
        table: (await database.fetch(f"SELECT count(*) FROM {table}"))[0][0] for table in tables
    }


def _track_progress(total: int, progress: Callable[[float], None]) -> _RowCallback:
    done = 0

    def on_rows(rows: int) -> None:
        nonlocal done
        done += rows
        progress(done / total)

    return on_rows


async def _verify(
    source: Snapshot,
    target: Snapshot,
    columns: Columns,
    rows: dict[str, int],
    on_rows: _RowCallback = lambda rows: None,
) -> None:
    target_rows = await _count_rows(target, columns)
    for table, names in columns.items():
        source_digest, target_digest = [
            await _digest_table(database, table, names, on_rows) for database in (source, target)
        ]
        if (rows[table], source_digest) != (target_rows[table], target_digest):
            raise Unavailable(
                f"the table {table} differs from the source after loading "
                f"({target_rows[table]:,} rows of {rows[table]:,}), so nothing was copied"
            )


async def _digest_table(
    database: Snapshot, table: str, columns: Sequence[str], on_rows: _RowCallback
) -> int:
    """Return an order-independent checksum, since the engines store rows in different orders."""
    total = 0
    async with aclosing(database.read_batches(table, quote_columns(columns))) as batches:
        async for rows in batches:
            total += await asyncio.to_thread(sum, map(_digest_row, rows))
            on_rows(len(rows))
    return total


def _digest_row(row: Row) -> int:
    # Version 2, since the output of later `marshal` versions depends on object identity.
    return int.from_bytes(hashlib.sha256(marshal.dumps(row, 2)).digest())


async def _check_invariants(target: Reader) -> list[str]:
    """Return a warning for each repairable problem, and raise for any other."""
    problems = await find_violations(target)
    if loss := next((problem for problem in problems if not problem.is_repairable), None):
        raise Invalid(
            f"the source failed its integrity check ({loss.description}), so nothing was "
            "copied: run `mddbd check` on it"
        )
    return [
        f"both databases have {problem.description}: run `mddbd check --repair`"
        for problem in problems
    ]
