"""Every row of one database into an empty one, which keeps them only once they are verified."""

import asyncio
import hashlib
import marshal
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import aclosing, asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from storage.checks.invariants import breaches_in, damage_in
from storage.concurrency.finishing import to_the_end
from storage.copying.ends import Place, open_source, open_target
from storage.engines import sqlite
from storage.engines.bulk import Columns, Destination, load_all, quoted
from storage.engines.engine import Reader, Row, Snapshot
from storage.engines.permissions import create_private
from storage.engines.schema import MIGRATIONS
from storage.engines.sqlite import columns_after
from storage.errors import Conflict, Invalid, Unavailable
from storage.temporary import SQLITE_PATH_BYTES, temporary_folder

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
        await to_the_end(asyncio.to_thread(scratch.cleanup))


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
