"""Counting documents by their meta and their dates.

Documents whose texts are the same, byte for byte.

Documents that each head a folder in another collection, as a session does its messages.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import date, timedelta
from enum import StrEnum
from itertools import groupby
from typing import NamedTuple

from storage.db.engine import Reader, in_chunks, placeholders
from storage.documents import Document
from storage.read.documents import DocumentReader, Selection, key_range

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
                    FROM {_WITH_META} WHERE {condition} AND m.name IN ({placeholders(chunk)})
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


class Copies(NamedTuple):
    digest: bytes
    documents: list[int]


async def copies_in(
    database: Reader, documents: DocumentReader, collection: str, limit: int
) -> list[Copies]:
    """The largest groups first, of `limit` documents in all. The last may be cut."""
    condition, parameters = documents.condition(Selection([collection]))
    rows = await database.fetch(
        f"""SELECT digest, number FROM (
            SELECT r.digest, d.number, count(*) OVER (PARTITION BY r.digest) AS copies
            FROM documents d JOIN revisions r ON r.revision = d.revision WHERE {condition}
        ) AS counted WHERE copies > 1 ORDER BY copies DESC, digest, number LIMIT ?""",
        (*parameters, limit),
    )
    return [
        Copies(digest, [number for _, number in group])
        for digest, group in groupby(rows, lambda row: row[0])
    ]


class Conversation(NamedTuple):
    head: Document
    messages: int
    updated_at: int
    """When the head was written or the last message added, whichever was later."""


async def page(
    database: Reader,
    documents: DocumentReader,
    heads: Selection,
    messages: str,
    *,
    by_activity: bool,
    ascending: bool,
    limit: int,
    offset: int,
) -> list[Conversation]:
    """`messages` is the collection in which a head's key, and a `/`, begin its messages' keys."""
    is_head, of_heads = documents.condition(heads)
    is_message, of_messages = documents.condition(Selection([messages]))
    own = f"FROM documents d WHERE {is_message} AND d.key >= h.key || ? AND d.key < h.key || ?"
    of_own = (*of_messages, *key_range("/"))
    direction = "ASC" if ascending else "DESC"
    # Times are whole seconds, and revisions rise with every write.
    order = ("active_at", "latest") if by_activity else ("added_at", "number")
    ordering = ", ".join(f"{column} {direction}" for column in order)
    rows = await database.fetch(
        f"""SELECT number, (SELECT count(*) {own}), active_at FROM (
            SELECT h.number AS number, h.key AS key, h.added_at AS added_at,
                CASE WHEN m.added_at > h.updated_at THEN m.added_at ELSE h.updated_at END
                    AS active_at,
                CASE WHEN m.number > h.revision THEN m.number ELSE h.revision END AS latest
            FROM (SELECT d.* FROM documents d WHERE {is_head}) AS h
            LEFT JOIN documents m ON m.number = (SELECT d.number {own} ORDER BY d.key DESC LIMIT 1)
            ORDER BY {ordering} LIMIT ? OFFSET ?
        ) AS h ORDER BY {ordering}""",
        (*of_own, *of_heads, *of_own, limit, offset),
    )
    facts = {number: rest for number, *rest in rows}
    found = await documents.by_number(facts, with_body=False)
    return [Conversation(head, *facts[head.number]) for head in found]


async def last_key(database: Reader, collection: str, start: str, end: str) -> str | None:
    """The greatest from `start` and before `end`, even of a deleted document."""
    rows = await database.fetch(
        """SELECT key FROM documents WHERE collection = ? AND key >= ? AND key < ?
        ORDER BY key DESC LIMIT 1""",
        (collection, start, end),
    )
    return str(rows[0][0]) if rows else None
