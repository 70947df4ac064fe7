"""Moving whole tables between databases of either engine, in bounded memory."""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import NamedTuple, Protocol

from storage.engines.engine import Row, Snapshot, Transaction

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
