"""Moving whole tables between databases of either engine, in bounded memory."""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import aclosing
from typing import Protocol

from storage.engine import Row, Snapshot, Transaction

BATCH_ROWS = 1000
_BATCH_BYTES = 1 << 20

Columns = Mapping[str, Sequence[str]]
"""Of each table."""


class Destination(Snapshot, Transaction, Protocol):
    async def load(self, table: str, columns: Sequence[str], rows: Sequence[Row]) -> None: ...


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
