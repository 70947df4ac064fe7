"""What the store needs of a database.

Statements are in the SQL that SQLite and PostgreSQL share, with `?` for their parameters. A number
that is compared with no column needs a `CAST`, or PostgreSQL takes it for text.

Moving whole tables between databases of either engine, in bounded memory.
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

MAINTENANCE_LEADER_LOCK = "expiry"
"""Some replica has it for as long as any runs, which tells that the database is in use."""

_Item = TypeVar("_Item")
_MAX_LIST_LENGTH = 1000


class Reader(Protocol):
    async def fetch(self, sql: str, parameters: Parameters = ()) -> list[Row]: ...


class Transaction(Reader, Protocol):
    async def execute(self, sql: str, parameters: Parameters = ()) -> None: ...

    async def execute_many(self, sql: str, rows: Sequence[Parameters]) -> None: ...


class Snapshot(Reader, Protocol):
    """A database as one commit left it."""

    async def flaw(self) -> str | None:
        """The first thing that is wrong with its pages or indexes."""
        ...

    async def format(self) -> int:
        """How many migrations it has had."""
        ...

    async def columns(self) -> dict[str, list[str]]:
        """Of each table, in their order."""
        ...

    def batches(self, table: str, values: Sequence[str]) -> AsyncGenerator[list[Row], None]:
        """What the expressions come to for every row, about a megabyte at a time."""
        ...


TableCopier = Callable[[Transaction, str, Mapping[str, str]], Awaitable[None]]
"""Adds to a table the rows of its namesake elsewhere, with an expression for each column."""


class Cluster(Protocol):
    """The other replicas: processes that have the same database open."""

    number: int
    """This replica's own."""
    server: str
    """Changes when the server starts again, or another takes its place."""

    async def wait_for_notify(self) -> None:
        """Returns when another has committed, and after a second in any case."""
        ...

    async def is_present(self, number: int) -> bool: ...

    async def run_as_leader(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        """Does the work whenever no other replica does, and cancels it if another may."""
        ...


class Engine(Reader, Protocol):
    """`fetch` sees what is committed. A database that fails raises `Unavailable`."""

    write_failure: str | None
    """Why the last transaction failed, if the database was to blame. A later write clears it."""

    @property
    def cluster(self) -> Cluster | None:
        """None if only one process can have the database open."""
        ...

    def transaction(self) -> AbstractAsyncContextManager[Transaction]:
        """The only way to write, and one at a time in all processes.

        It is on disk when the block ends, or undone if that raises.
        """
        ...

    def frozen(self) -> AbstractAsyncContextManager[Snapshot]:
        """For one long job, which holds up no read or write."""
        ...

    async def write_out(self, file: Path) -> None:
        """Makes an SQLite database of an empty file, with all that one commit left."""
        ...

    def attached(self, file: Path) -> AbstractAsyncContextManager[TableCopier]:
        """Lets transactions take rows from an SQLite database."""
        ...

    def damaged(self, how: str) -> Unavailable:
        """The failure that says so, and what to do."""
        ...

    async def size(self) -> int:
        """The bytes that the database takes."""
        ...


def placeholders(values: Sequence[object]) -> str:
    """The placeholders of `IN (…)`. An empty list matches nothing, and so does its `NOT IN`."""
    return ",".join("?" * len(values)) or "NULL"


def in_chunks(values: Sequence[_Item]) -> Iterator[Sequence[_Item]]:
    """Lists that are short enough for `IN (…)`."""
    for start in range(0, len(values), _MAX_LIST_LENGTH):
        yield values[start : start + _MAX_LIST_LENGTH]


BATCH_ROWS = 1000
_BATCH_BYTES = 1 << 20

Columns = Mapping[str, Sequence[str]]
"""Of each table."""


class Source(NamedTuple):
    snapshot: Snapshot
    is_in_use: bool


class Destination(Snapshot, Transaction, Protocol):
    async def load(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None: ...

    async def loaded(self, table: str) -> None:
        """Follows the table's last rows."""
        ...


async def load_all(
    batches: AsyncGenerator[list[Row], None],
    destination: Destination,
    table: str,
    columns: Sequence[str],
    count: Callable[[int], object] = lambda rows: None,
) -> None:
    async with aclosing(batches):
        async for rows in batches:
            await destination.load(table, columns, rows)
            count(len(rows))
    await destination.loaded(table)


def batches_by_size(rows: Iterable[Row]) -> Iterator[list[Row]]:
    """Each row starts with the size of what it stands for. A large one ends its batch."""
    batch, total = [], 0
    for row in rows:
        batch.append(row)
        if (total := total + row[0]) >= _BATCH_BYTES:
            yield batch
            batch, total = [], 0
    if batch:
        yield batch


def quoted(columns: Iterable[str]) -> list[str]:
    return [f'"{column}"' for column in columns]
