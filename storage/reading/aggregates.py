"""Counting documents by their meta and their dates."""

from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from enum import StrEnum
from typing import NamedTuple

from storage.engines.engine import Reader, in_chunks, marks
from storage.reading.reads import DocumentReader, Selection

_DAY = 86400
_EPOCH = date(1970, 1, 1)
_WITH_META = "documents d JOIN document_meta m ON m.document = d.number"


class Order(StrEnum):
    COUNT = "count"
    VALUE = "value"


class Moment(StrEnum):
    ADDED_AT = "addedAt"
    UPDATED_AT = "updatedAt"


class Interval(StrEnum):
    DAY = "day"
    WEEK = "week"
    MONTH = "month"
    YEAR = "year"


_ORDERS = {Order.COUNT: "count(*) DESC, m.value", Order.VALUE: "m.value"}
_COLUMNS = {Moment.ADDED_AT: "d.added_at", Moment.UPDATED_AT: "d.updated_at"}


class Period(NamedTuple):
    start: int
    end: int
    """Unix seconds. The end is exclusive."""
    key: str


class Aggregates:
    def __init__(self, database: Reader, documents: DocumentReader) -> None:
        self._database = database
        self._documents = documents

    async def facet(
        self, selection: Selection, name: str, order: Order, *, limit: int, offset: int
    ) -> list[tuple[str, int]]:
        """Values of a name of meta, each with how many documents have it."""
        condition, parameters = self._documents.condition(selection)
        rows = await self._database.fetch(
            f"""SELECT m.value, count(*) FROM {_WITH_META} WHERE {condition} AND m.name = ?
            GROUP BY m.value ORDER BY {_ORDERS[order]} LIMIT ? OFFSET ?""",
            (*parameters, name, limit, offset),
        )
        return [(value, count) for value, count in rows]

    async def histogram(
        self, selection: Selection, moment: Moment, interval: Interval
    ) -> list[tuple[Period, int]]:
        """The periods, in UTC, that have any documents, oldest first."""
        condition, parameters = self._documents.condition(selection)
        totals: Counter[Period] = Counter()
        for days, count in await self._database.fetch(
            f"""SELECT {_COLUMNS[moment]} / {_DAY}, count(*) FROM documents d
            WHERE {condition} GROUP BY 1""",
            parameters,
        ):
            totals[_period(_EPOCH + timedelta(days), interval)] += count
        return sorted(totals.items())

    async def meta_names(self, selection: Selection, *, limit: int, offset: int) -> dict[str, int]:
        """Names of meta in order, each with how many different values it has."""
        condition, parameters = self._documents.condition(selection)
        rows = await self._database.fetch(
            f"""SELECT m.name, count(DISTINCT m.value) FROM {_WITH_META} WHERE {condition}
            GROUP BY m.name ORDER BY m.name LIMIT ? OFFSET ?""",
            (*parameters, limit, offset),
        )
        return dict(rows)

    async def meta_values(
        self, selection: Selection, names: Sequence[str], *, limit: int
    ) -> dict[str, list[str]]:
        """The first values of each name, in order."""
        condition, parameters = self._documents.condition(selection)
        values: dict[str, list[str]] = {name: [] for name in names}
        for chunk in in_chunks(names):
            for name, value in await self._database.fetch(
                f"""SELECT name, value FROM (
                    SELECT m.name, m.value,
                        row_number() OVER (PARTITION BY m.name ORDER BY m.value) AS place
                    FROM {_WITH_META} WHERE {condition} AND m.name IN ({marks(chunk)})
                    GROUP BY m.name, m.value
                ) AS numbered WHERE place <= ? ORDER BY name, value""",
                (*parameters, *chunk, limit),
            ):
                values[name].append(value)
        return values


def _period(day: date, interval: Interval) -> Period:
    match interval:
        case Interval.DAY:
            start, end, key = day, day + timedelta(1), "%Y-%m-%d"
        case Interval.WEEK:
            start = day - timedelta(day.weekday())
            end, key = start + timedelta(7), "%G-W%V"
        case Interval.MONTH:
            start = day.replace(day=1)
            end, key = (start + timedelta(31)).replace(day=1), "%Y-%m"
        case Interval.YEAR:
            start, end, key = date(day.year, 1, 1), date(day.year + 1, 1, 1), "%Y"
    return Period((start - _EPOCH).days * _DAY, (end - _EPOCH).days * _DAY, start.strftime(key))
