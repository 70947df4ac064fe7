"""The interface that both database engines implement, and helpers for SQL and bulk loading.

Statements are in the SQL that SQLite and PostgreSQL share, with `?` for their parameters. A number
that is compared with no column needs a `CAST`, or PostgreSQL takes it for text.

Backups, restores and copies move whole tables between engines in batches, so memory stays bounded.
"""

from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, aclosing
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from storage.errors import Unavailable

Row = tuple[Any, ...]
Parameters = Sequence[object]
Columns = Mapping[str, Sequence[str]]
"""The column names of each table."""

MAINTENANCE_LEADER_LOCK = "expiry"
"""The leader lock of the expiry sweep. It is held whenever any replica has the database in use."""

BATCH_ROWS = 1000
BATCH_BYTES = 1 << 20
"""A batch of `Snapshot.read_batches` holds at most this much, or one larger row."""

_MAX_LIST_LENGTH = 1000

_Item = TypeVar("_Item")


class Reader(Protocol):
    """Anything that can run a query: an engine, a transaction or a snapshot."""

    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]: ...


class Transaction(Reader, Protocol):
    """An open write transaction. The block that opened it commits or rolls back."""

    async def execute(self, sql: str, parameters: Parameters = ()) -> None: ...

    async def execute_many(self, sql: str, rows: Sequence[Parameters]) -> None:
        """Run a statement for each row. Its error may come from a later statement or the commit."""
        ...


class Snapshot(Reader, Protocol):
    """A consistent, read-only view of a database as of one commit."""

    async def find_corruption(self) -> str | None:
        """Describe the first corruption in the pages or indexes, or return None."""
        ...

    async def format_version(self) -> int:
        """Return the number of migrations that the database has had."""
        ...

    async def columns(self) -> dict[str, list[str]]:
        """Return the column names of each table, in their declared order."""
        ...

    def read_batches(
        self, table: str, expressions: Sequence[str]
    ) -> AsyncGenerator[list[Row], None]:
        """Evaluate the expressions for every row of a table, about a megabyte at a time."""
        ...


TableCopier = Callable[[Transaction, str, Mapping[str, str]], Awaitable[None]]
"""Copies a table from an attached database, given an SQL expression for each column."""


class Cluster(Protocol):
    """The replicas that share a database, as one of them sees the rest."""

    replica_id: int
    """The ID of this replica."""
    server_start: str
    """Identifies a run of the database server. It changes after a restart or a failover."""

    async def wait_for_notify(self) -> None:
        """Wait until another replica commits, or for one second at most."""
        ...

    async def is_alive(self, replica_id: int) -> bool:
        """Return whether the replica with this ID is still connected."""
        ...

    async def run_as_leader(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` while this replica holds the named leader lock, and cancel it on losing it.

        `storage.db.postgres.coordinator` implements the election.
        """
        ...


class Engine(Reader, Protocol):
    """An open database. `fetch` sees committed data only, and any failure raises `Unavailable`."""

    write_failure: str | None
    """Why the last transaction failed, if the database was to blame. A later write clears it."""

    @property
    def cluster(self) -> Cluster | None:
        """The other replicas, or None if only one process can have the database open."""
        ...

    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """Begin a write transaction. It is the only way to write, and excludes all others.

        The transaction is durable when the block ends, and is rolled back if the block raises.
        """
        ...

    def snapshot(self) -> AbstractAsyncContextManager[Snapshot]:
        """Open a snapshot for a long job. It blocks no other read or write."""
        ...

    async def dump_to_sqlite(self, file: Path) -> None:
        """Write a snapshot of the database into an empty file, as an SQLite database."""
        ...

    def attach(self, file: Path) -> AbstractAsyncContextManager[TableCopier]:
        """Attach an SQLite database, so that transactions can copy tables from it."""
        ...

    def corruption_error(self, detail: str) -> Unavailable:
        """Build the error that reports corruption and says how to recover."""
        ...

    async def size(self) -> int:
        """Return the size of the database in bytes."""
        ...

    async def shrink(self, slack: int) -> bool:
        """Return free space to the file system, if there is more than `slack` bytes of it.

        It works in short steps, between which others write. Return False if a reader's snapshot
        still holds the space, so that the call should be repeated.
        """
        ...


Dump = Callable[[Path], Awaitable[None]]
"""Writes a snapshot of a database into an empty file, as an SQLite database of the same format."""


class OldDatabase(NamedTuple):
    """A database that is about to be migrated. Nothing can write to it meanwhile."""

    snapshot: Snapshot
    dump_to_sqlite: Dump
    corruption_error: Callable[[str], Unavailable]


MigrationGuard = Callable[[OldDatabase], AbstractAsyncContextManager[None]]
"""Wraps the migration of an existing database, and raises on entry to prevent it."""


class CopySource(NamedTuple):
    """The database that `mddbd copy` reads, and whether a server is still writing to it."""

    snapshot: Snapshot
    is_in_use: bool


class CopyTarget(Snapshot, Transaction, Protocol):
    """A transaction that whole tables can be bulk loaded into."""

    async def load(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None: ...

    async def finish_load(self, table: str) -> None:
        """Finish a table after its last batch."""
        ...


def placeholders(values: Sequence[object]) -> str:
    """Return the placeholders of `IN (…)`. An empty list matches nothing, even with `NOT IN`."""
    return ",".join("?" * len(values)) or "NULL"


def in_chunks(values: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    """Split values into lists that are short enough for `IN (…)`."""
    for start in range(0, len(values), _MAX_LIST_LENGTH):
        yield values[start : start + _MAX_LIST_LENGTH]


def quote_columns(columns: Iterable[str]) -> list[str]:
    return [f'"{column}"' for column in columns]


async def load_table(
    batches: AsyncGenerator[list[Row], None],
    target: CopyTarget,
    table: str,
    columns: Sequence[str],
    on_rows: Callable[[int], object] = lambda rows: None,
) -> None:
    """Bulk load batches into a table, and report the row count of each to `on_rows`."""
    async with aclosing(batches):
        async for rows in batches:
            await target.load(table, columns, rows)
            on_rows(len(rows))
    await target.finish_load(table)
